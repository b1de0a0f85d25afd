"""CASTLEGUARD's own interface: pandas Series in, one at a time, and a callback for each one out.

It is k-anonymous, and not differentially private, whatever `dp` says. As in the original, a person
may be in several groups, whose sensitive values can be intersected; any text counts towards l;
`spc` may lie below a hierarchy's ancestor; and rows leave in about the order that they came.
`dpbeam.anonymize` has none of these faults, is much faster, and has a differentially private mode.
"""

import dataclasses
import numbers
import pickle
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa

from dpbeam.algorithms.anonymizing.classic_plan import ClassicPlan
from dpbeam.algorithms.anonymizing.classic_stream import ClassicStream
from dpbeam.algorithms.anonymizing.measures import Measures
from dpbeam.algorithms.anonymizing.roles import Roles
from dpbeam.algorithms.anonymizing.settings import Classic
from dpbeam.descriptors.column_spec import NUMBERS
from dpbeam.descriptors.header import Field, Header
from dpbeam.descriptors.hierarchy import HierarchyLike
from dpbeam.descriptors.schema_files import SchemaLike
from dpbeam.descriptors.storage import text_of
from dpbeam.errors import UserError
from dpbeam.privacy.ledger import Ledger
from dpbeam.privacy.randomness import Key

__all__ = ["CASTLE", "Parameters"]

_AS_IT_CAME = "\0sensitive"


@dataclass
class Parameters:
    """Attributes may be set one by one. CASTLE reads them once, when it is made."""

    k: int = Classic.k
    """The least number of people in a published group."""
    delta: int = Classic.max_delay
    """How many later tuples one may wait for, and so the most that are held."""
    beta: int = Classic.beta
    """The most clusters that are open at once."""
    mu: int = Classic.mu
    """How many of the latest groups set τ, the loss that a cluster may grow to."""
    l: int = Classic.l  # noqa: E741
    """The least number of sensitive values in a published group."""
    phi: float = Classic.phi
    """Noise has the scale range/phi."""
    big_beta: float = Classic.big_beta
    """The chance of keeping a tuple."""
    dp: bool = Classic.noise
    """Whether to sample, and to add noise."""


def _method_of(params: Parameters) -> Classic:
    fields = dataclasses.asdict(params)
    return Classic(
        max_delay=fields.pop("delta"), noise=fields.pop("dp"), many_groups=True, **fields
    )


def _is_blank(cell: Any) -> bool:
    return pd.isna(cell) is True


def _number(cell: Any) -> float | None:
    try:
        return float(cell)
    except (TypeError, ValueError, OverflowError):
        return None


def _text(cell: Any) -> str | None:
    """A row of a frame turns whole numbers to floats, and 7.0 must not pass for another 7."""
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    return None if _is_blank(cell) else text_of(cell)


class CASTLE:
    """Anonymises a stream of rows, and calls `callback` with each row that it publishes.

    Args:
        callback: Gets a Series with `min`, `spc` and `max` of each header, and the sensitive value.
        headers: The quasi-identifiers.
        sensitive_attr: The column that `l` counts. It is published as it came.
        person_id: By default it is `pid`. If the first row has no `pid`, each row is a person.
        schema, hierarchies, seed: As in `dpbeam.anonymize`.
    """

    def __init__(
        self,
        callback: Callable[[pd.Series], object],
        headers: Sequence[str],
        sensitive_attr: str,
        params: Parameters | None = None,
        *,
        person_id: str | None = None,
        schema: SchemaLike = None,
        hierarchies: Mapping[str, HierarchyLike] | None = None,
        seed: int | None = None,
    ) -> None:
        self._callback, self._seed = callback, seed
        self._method = _method_of(params or Parameters())
        names = headers if isinstance(headers, str) else list(headers)
        self._roles = Roles.of(names, sensitive_attr, person_id, None, schema, hierarchies)
        self._stream: ClassicStream | None = None
        self._rows: list[list[Any]] = []
        self._due: deque[pd.Series] = deque()

    def _open(self, row: dict[str, Any]) -> ClassicStream:
        """The first row gives the columns."""
        roles = self._roles
        if roles.person_id is None and "pid" in row:
            roles = dataclasses.replace(roles, person_id="pid")
        roles = roles.bound(Header.of(list(row)))

        def field(name: str) -> Field:
            cell = row[name]
            is_number = isinstance(cell, numbers.Real) and not isinstance(cell, bool)
            generalised = name in roles.quasi_identifiers and name not in roles.hierarchies
            measured = generalised and roles.schema.spec(name).type in (None, *NUMBERS)
            typed = measured and is_number and not _is_blank(cell)
            return Field(name, pa.float64() if typed else None)

        # The sensitive value may be any object, so it travels twice: as text, and as itself.
        header = Header((*map(field, roles.columns.names), Field(_AS_IT_CAME, pa.binary())))
        self._roles = roles
        roles = dataclasses.replace(roles, keep=(_AS_IT_CAME,), header=header)
        plan = ClassicPlan(roles=roles, method=self._method, original=True)
        self._index = pd.Index(plan.titles[:-1])
        return ClassicStream(plan, Key.draw(self._seed))

    def insert(self, element: pd.Series | Mapping[str, Any]) -> None:
        """Add a row. One that lacks a column of the first row is counted as malformed."""
        row = (
            {str(name): cell for name, cell in element.items()} if hasattr(element, "items") else {}
        )
        if self._stream is None:
            if not row:
                raise UserError("insert takes a pandas Series or a dict, with named columns.")
            self._stream = self._open(row)
        fields = self._roles.columns.fields
        if any(field.name not in row for field in fields):
            self._stream.skip(1)
            return
        cells: list[Any] = [
            (_text if type == pa.string() else _number)(row[field.name])
            for field, type in zip(fields, self._stream.plan.input_schema.types[:-1], strict=True)
        ]
        self._rows.append([*cells, pickle.dumps(row[self._roles.sensitive])])
        # Until something is due, rows can gather here, and go in as one batch.
        self._call_back(self._pushed() if len(self._rows) > self._stream.room else ())

    def _pushed(self) -> list[pa.RecordBatch]:
        rows, self._rows = self._rows, []
        if not (self._stream and rows):
            return []
        columns = list(map(list, zip(*rows, strict=True)))
        batch = pa.record_batch(columns, schema=self._stream.plan.input_schema)
        return list(self._stream.add(batch))

    def cycle(self) -> None:
        """Publish or suppress the oldest row now, without waiting for its delay to run out."""
        self._call_back([*self._pushed(), *self._stream.cycle()] if self._stream else ())

    def flush(self) -> None:
        """Publish or suppress every row that waits. Call it at the end of the stream."""
        self._call_back([*self._pushed(), *self._stream.flush()] if self._stream else ())
        if self._stream and not self.measures.published:
            warnings.warn(next(w for w in self.ledger.warnings if "published" in w), stacklevel=2)

    def _call_back(self, batches: Iterable[pa.RecordBatch]) -> None:
        """If the callback raises, the rows behind it wait for the next call."""
        for batch in batches:
            *columns, _, originals = (column.to_pylist() for column in batch.columns)
            for *cells, original in zip(*columns, originals, strict=True):
                self._due.append(pd.Series([*cells, pickle.loads(original)], self._index))
        while self._due:
            self._callback(self._due.popleft())

    @property
    def measures(self) -> Measures:
        """Information loss, rows suppressed and delay, so far. They are exact, and not private."""
        self._pushed()  # none of these is due
        return self._stream.measures if self._stream else Measures()

    @property
    def ledger(self) -> Ledger:
        roles = self._roles if self._stream else self._roles.bound(Header.of(self._roles.names))
        plan = ClassicPlan(roles=roles, method=self._method, seed=self._seed)
        return plan.ledger(published=bool(self.measures.published))
