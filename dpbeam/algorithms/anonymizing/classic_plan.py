"""What all shards of a classic release share: the columns, their types, and the ledger."""

import functools
import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace

import numpy as np
import pyarrow as pa

from dpbeam.algorithms.anonymizing.roles import check_titles, hash_people
from dpbeam.algorithms.anonymizing.settings import AnonymizationConfig, Classic
from dpbeam.descriptors import storage
from dpbeam.descriptors.axes import Axis, Quantity, plain_column, plain_type
from dpbeam.descriptors.columns.base import AsText
from dpbeam.errors import UserError
from dpbeam.privacy.accountant import one_person
from dpbeam.privacy.ledger import SEEDED, Ledger

_PREFIXES = ("min", "spc", "max")
_SAMPLE_ROWS = 1_000
"""How many of a table's first rows settle the types that nothing declares."""


@dataclass(frozen=True, kw_only=True)
class ClassicPlan(AnonymizationConfig):
    """A classic config, with its roles bound to a table."""

    method: Classic
    as_text: AsText = False
    stored: bool = False
    """Whether the rows are a whole table, which `in_secret_order` has shuffled."""
    original: bool = False
    """As in CASTLEGUARD: l counts texts, and `spc` may lie below a hierarchy's ancestor."""
    axes: tuple[Axis, ...] = ()
    """Empty until `settled`."""

    def __post_init__(self) -> None:
        check_titles(self.titles)
        for name in self.roles.hierarchies:
            if name in self.roles.carried:
                raise UserError(
                    f"{name!r} is published as it came, so its hierarchy would do nothing. "
                    "Make it a quasi-identifier, or remove the hierarchy."
                )

    @property
    def one_group(self) -> bool:
        return self.roles.person_id is not None and not self.method.many_groups

    @property
    def titles(self) -> list[str]:
        generalised = [p + name for name in self.roles.quasi_identifiers for p in _PREFIXES]
        return [*generalised, *self.roles.carried]

    def settled(self, batches: Iterable[pa.RecordBatch] = ()) -> "ClassicPlan":
        """The plan with each quasi-identifier's type: by the schema, or else by the first rows."""
        sample: list[pa.RecordBatch] = []
        for batch in batches:
            sample.append(self.conformed(batch.slice(0, _SAMPLE_ROWS - sum(map(len, sample)))))
            if sum(map(len, sample)) == _SAMPLE_ROWS:
                break
        rows = pa.concat_batches(sample) if sample else None
        axes = tuple(self.roles.axis(name, rows) for name in self.roles.quasi_identifiers)
        return replace(self, axes=axes)

    @functools.cached_property
    def input_schema(self) -> pa.Schema:
        return pa.schema({f.name: plain_type(f.stored) for f in self.roles.columns.fields})

    def conformed(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        if batch.schema == self.input_schema:
            return batch
        fields = self.roles.columns.fields
        cells = [plain_column(storage.column_of(batch, f.name), f.stored) for f in fields]
        return pa.record_batch(cells, self.input_schema)

    def carried_cells(self, carried: pa.RecordBatch) -> Iterator[pa.Array]:
        """The sensitive and kept columns. A typed output gives declared quantities a type."""
        roles, as_text = self.roles, self.as_text
        for name in roles.carried:
            cells = carried[name]
            if as_text is not True and roles.field(name).stored is None:
                axis = roles.axis(name)
                if isinstance(axis, Quantity) and axis.type(as_text) != pa.string():
                    cells = axis.write(replace(axis, low=None, high=None).read(cells), as_text)
            yield cells

    def empty(self) -> pa.RecordBatch:
        """A batch of no rows, with the output's columns."""
        axes = self.axes or self.settled().axes
        types = [a.type(self.as_text) if isinstance(a, Quantity) else pa.string() for a in axes]
        cells = [pa.array([], type) for type in types for _ in _PREFIXES]
        carried = self.carried_cells(pa.RecordBatch.from_pylist([], self.input_schema))
        return pa.record_batch([*cells, *carried], self.titles)

    def shards_of(self, batch: pa.RecordBatch, first_row: int) -> np.ndarray:
        """A person's rows all go to one shard. Without ids, rows are dealt in turn."""
        people = self.roles.people(batch)
        if people is None:
            return np.arange(first_row, first_row + len(batch)) % self.shards
        return (hash_people(people) % np.uint64(self.shards)).astype(np.int64)

    def ledger(self, *, published: bool = True) -> Ledger:
        roles, method, seeded = self.roles, self.method, self.seed is not None
        diverse = f", and {method.l} values of {roles.sensitive!r}" * (method.l > 1)
        once = ". A person's rows are all in one group" * self.one_group
        order = " Rows leave in about the order that they came." * (not self.stored)
        statement = (
            f"Each published generalisation covers at least {method.k} "
            f"{'rows' if roles.person_id is None else 'people'}{diverse}{once}. This is not "
            "differential privacy, with or without noise and sampling: the groups are drawn around "
            f"the data, and the sensitive values are exact.{order}"
        )
        warnings = [SEEDED] * (seeded and method.noise)
        if not published:
            sampled = " after sampling" * (method.noise and method.big_beta < 1)
            warnings.append(
                f"Nothing was published: the stream never held {method.k} people{diverse} within "
                f"the delay{sampled}."
            )
        if roles.person_id is not None and method.many_groups:
            warnings.append(
                f"A person may be in several groups. If their {roles.sensitive!r} stays the same, "
                "it can be found as the value that those groups share."
            )
        if roles.keep:
            warnings.append(
                f"{', '.join(map(repr, roles.keep))}: kept columns are published as they came. "
                "The guarantee is void if they help to identify someone."
            )
        if method.big_beta < 1 and not method.noise:
            warnings.append("big_beta was ignored: turning noise off turns off sampling too.")
        settings = asdict(method) | {"shards": self.shards}
        del settings["many_groups"]
        if not settings.pop("noise"):
            settings |= {"phi": None, "big_beta": 1.0}
        return Ledger(
            guarantee="k_anonymity",
            epsilon=None,
            delta=None,
            unit=one_person(roles.person_id).removesuffix(", added or removed"),
            statement=statement,
            parameters={
                n: v if v is None or type(v) is int else float(v) for n, v in settings.items()
            },
            seeded=seeded,
            assumed_public=(
                "the settings",
                *roles.columns.assumed_public,
                "each quasi-identifier's type, spelling and range",
            ),
            warnings=tuple(warnings),
            steps=(),
        )

    @functools.cached_property
    def fingerprint(self) -> str:
        """A digest of whatever a saved state must agree with."""
        axes = [
            (a.name, a.kind)
            if isinstance(a, Quantity)
            else (a.name, a.hierarchy and a.hierarchy.paths)
            for a in self.axes
        ]
        stored = [[f.name, str(f.type)] for f in self.input_schema]
        method = {"dp" if name == "noise" else name: v for name, v in asdict(self.method).items()}
        if not self.method.many_groups:  # as version 1 of the state spelt the settings
            del method["many_groups"]
        facts = [method, self.roles.person_id, self.roles.carried, axes, stored]
        return hashlib.sha256(json.dumps(facts, default=float).encode()).hexdigest()[:16]
