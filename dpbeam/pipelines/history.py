"""A budget across runs: one file adds up the releases made from a dataset, and enforces a cap.

A run books its budget before it starts, under a lock. So two runs at once cannot both pass the cap,
and one that is killed stays counted.
"""

import contextlib
import datetime
import hashlib
import math
import os
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import pydantic
from filelock import FileLock, Timeout

from dpbeam.descriptors.documents import in_file, read_document
from dpbeam.descriptors.schema import Origin
from dpbeam.descriptors.stored_formats import from_fields, to_fields, write_document
from dpbeam.errors import UserError
from dpbeam.formats.files import explained
from dpbeam.privacy.accountant import Terms
from dpbeam.transforms.filesystems import is_remote

_FORMAT, _VERSION = "dpbeam.history", 1
_SCHEMA = "a learnt schema"
_LOCK_SECONDS = 60
_ROUNDING = 1 + 1e-12
_Cost = Annotated[float, pydantic.Field(ge=0, allow_inf_nan=False)]


@dataclass(frozen=True, kw_only=True)
class Entry:
    id: str
    """For a learnt schema, the digest of its file, so that it is counted once."""
    time: str
    output: str
    epsilon: _Cost
    delta: _Cost
    seeded: bool
    finished: bool


@dataclass(kw_only=True)
class Totals:
    __pydantic_config__ = pydantic.ConfigDict(extra="forbid")  # a mistyped cap is no cap

    unit: str | None = None
    max_epsilon: _Cost | None = None
    max_delta: _Cost | None = None
    releases: list[Entry]

    @property
    def epsilon(self) -> float:
        return math.fsum(entry.epsilon for entry in self.releases)

    @property
    def delta(self) -> float:
        return math.fsum(entry.delta for entry in self.releases)


def _entry(id: str, output: str, cost: Origin, *, finished: bool) -> Entry:
    return Entry(
        id=id,
        time=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        output=output,
        epsilon=cost.epsilon,
        delta=cost.delta,
        seeded=cost.seeded,
        finished=finished,
    )


def digest_of(schema: bytes) -> str:
    return hashlib.sha256(schema).hexdigest()


def _parse(content: bytes, path: str) -> Totals:
    with in_file(path, "budget file"), read_document(content, _FORMAT, _VERSION) as fields:
        return from_fields(Totals, fields)


@dataclass(frozen=True, kw_only=True)
class History:
    """The caps are kept in the file. A run can lower them, but only an edit raises them."""

    path: str
    max_epsilon: float | None = None
    max_delta: float | None = None
    schema: tuple[str, Origin] | None = None
    """The digest and the cost of the learnt schema that this run uses."""

    def __post_init__(self) -> None:
        if is_remote(self.path):
            raise UserError("The budget file needs a lock. Keep it on a local or a shared disk.")
        for name, cap in (("--max-epsilon", self.max_epsilon), ("--max-delta", self.max_delta)):
            if cap is not None and not 0 <= cap < math.inf:
                raise UserError(f"{name} must be a number, 0 or more, not {cap}.")

    @contextlib.contextmanager
    def _editing(self) -> Iterator[Totals]:
        path = Path(os.path.realpath(self.path))
        try:
            with explained("update", self.path), FileLock(f"{path}.lock", timeout=_LOCK_SECONDS):
                totals = (
                    _parse(path.read_bytes(), self.path) if path.exists() else Totals(releases=[])
                )
                yield totals
                with open(staged := f"{path}.new", "w", encoding="ascii") as out:
                    out.write(write_document(_FORMAT, _VERSION, to_fields(totals), indent=2))
                    out.flush()
                    os.fsync(out.fileno())
                os.replace(staged, path)
        except Timeout:
            raise UserError(f"Another program holds the lock on {self.path}. Try again.") from None

    def _cap(self, totals: Totals, name: str) -> float:
        stored, given = getattr(totals, name), getattr(self, name)
        if stored is not None and given is not None and given > stored:
            raise UserError(
                f"{self.path} sets {name} to {stored:g}, and a run cannot raise it. If that is "
                "agreed, edit the file."
            )
        setattr(totals, name, cap := stored if given is None else given)
        return math.inf if cap is None else cap

    def rename(self, id: str, digest: str) -> None:
        """Tell that a run's output is a schema, which later runs then do not pay for again."""
        with self._editing() as totals:
            totals.releases = [replace(e, id=digest) if e.id == id else e for e in totals.releases]

    def book(self, terms: Terms, output: str) -> str:
        """Refuse the run, or record it and return its id."""
        entry = _entry(uuid.uuid4().hex, output, terms.origin, finished=False)
        with self._editing() as totals:
            if totals.releases and totals.unit != terms.unit:
                raise UserError(
                    f"The releases in {self.path} protect {totals.unit}. This run protects "
                    f"{terms.unit}. Such budgets do not add up. Check --person-id, or use another "
                    "budget file."
                )
            totals.unit, spent = terms.unit, (totals.epsilon, totals.delta)
            if self.schema and all(e.id != self.schema[0] for e in totals.releases):
                digest, origin = self.schema
                totals.releases.append(_entry(digest, _SCHEMA, origin, finished=True))
            totals.releases.append(entry)
            for (name, sign), before in zip((("epsilon", "ε"), ("delta", "δ")), spent, strict=True):
                total, cap = getattr(totals, name), self._cap(totals, f"max_{name}")
                if total > cap * _ROUNDING:
                    raise UserError(
                        f"This run would bring the total in {self.path} to {sign} = {total:g}, "
                        f"past its cap of {cap:g}; {max(cap - before, 0):g} is left. Spend less, "
                        "or draw more rows from a saved model, which is free."
                    )
        return entry.id

    def settle(
        self, id: str, *, released: bool, spent: tuple[float, float] | None = None
    ) -> Totals:
        """A run that released nothing gets its budget back, less what its refusal `spent`."""
        with self._editing() as totals:
            mine = [entry for entry in totals.releases if entry.id == id]
            done = [replace(e, finished=True) for e in mine]
            if not released:
                done = [replace(e, epsilon=spent[0], delta=spent[1]) for e in done if spent]
            totals.releases = [e for e in totals.releases if e.id != id] + done
            return totals
