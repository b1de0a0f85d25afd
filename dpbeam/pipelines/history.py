"""A budget across runs: one file adds up the releases made from a dataset, and enforces a cap.

A run books its budget before it starts, under a lock. So two runs at once cannot both pass the cap,
and one that is killed stays counted.
"""

import contextlib
import datetime
import hashlib
import math
import os
import re
import uuid
from collections.abc import Iterator, Sequence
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
from dpbeam.privacy.accountant import DEFAULT_DELTA, Terms
from dpbeam.privacy.conversion import rho_of
from dpbeam.privacy.filter import RenyiFilter, Total, added
from dpbeam.transforms.filesystems import is_remote, locate

_FORMAT, _VERSION = "dpbeam.history", 2
_SCHEMA = "a learnt schema"
_LOCK_SECONDS = 60
_HIDDEN = re.compile(r"/\.dpbeam-tmp-[0-9a-f]{32}(/tables/)?$")
"""Nothing else is removed, whatever an edit of the file may say."""
_ROUNDING = 1 + 1e-12
_USUAL_SERIES, _LEAST_SERIES = 2, 5
"""With no cap, the filter is made for so many times the first ε. It needs a δ, which a cap spares
only if it has room for so many more releases."""
_Cost = Annotated[float, pydantic.Field(ge=0, allow_inf_nan=False)]


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """What a retry must know of one try at a job."""

    before: str | None = None
    """A digest of what was at its outputs as it began. If that is still so, it released nothing."""
    staging: tuple[str, ...] = ()
    """Its hidden folders."""
    folder: str | None = None
    """Where it made its release, if that was to be loaded into a database."""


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
    rho: _Cost = 0.0
    pure_epsilon: _Cost = 0.0
    cohort: str | None = None
    """Whom it is about. Nobody is in two cohorts, and a release with none may have anybody."""
    job: str | None = None
    """A digest of the command's options."""
    attempt: Attempt | None = None
    ledger: str | None = None
    """A digest of the ledger that it left, once that is known."""


@dataclass(kw_only=True)
class Totals:
    __pydantic_config__ = pydantic.ConfigDict(extra="forbid")  # a mistyped cap is no cap

    unit: str | None = None
    max_epsilon: _Cost | None = None
    max_delta: _Cost | None = None
    filter: RenyiFilter | None = None
    """It is fixed before the first release in zCDP, and must never change."""
    releases: list[Entry]

    @property
    def cohorts(self) -> list[str]:
        return list(dict.fromkeys(filter(None, (entry.cohort for entry in self.releases))))

    def is_last_at_its_output(self, entry: Entry) -> bool:
        return [own for own in self.releases if own.output == entry.output][-1] == entry

    def _series(self, cohort: str | None) -> list[list[Entry]]:
        """All that a person may be in: one of this cohort or, with None, anybody."""
        names: Sequence[str | None] = [cohort] if cohort else [*self.cohorts] or [None]
        return [[e for e in self.releases if e.cohort in (name, None)] for name in names]

    def total(self, cohort: str | None = None) -> Total:
        """The tighter sum, for the people who have spent most."""
        totals = [
            min([added(own), *([self.filter.total(own)] if self.filter else [])])
            for own in self._series(cohort)
        ]
        return Total(*map(max, zip(*totals, strict=True)))

    def committed_delta(self, cohort: str | None = None) -> float:
        """The filter's counts from the start, as any series may come to need it."""
        most = max(added(own).delta for own in self._series(cohort))
        return most + (self.filter.delta if self.filter else 0)

    def left(self, cohort: str | None = None, delta: float = DEFAULT_DELTA) -> float:
        """The largest ε that one more synthesis at this δ may have."""
        if (cap := self.max_epsilon) is None:
            return math.inf

        def largest(entries: list[Entry]) -> float:
            in_zcdp = self.filter.largest(entries, cap, delta) if self.filter else 0.0
            return max(cap - added(entries).epsilon, in_zcdp, 0.0)

        return min(map(largest, self._series(cohort)))


def rounded_down(amount: float) -> str:
    """To three digits, so that a run of that size does pass."""
    if amount <= 0:
        return "0"
    unit = 10.0 ** (math.floor(math.log10(amount)) - 2)
    return f"{math.floor(amount / unit * (1 + 1e-13)) * unit:.3g}"


def _entry(id: str, output: str, cost: Origin, cohort: str | None, *, finished: bool) -> Entry:
    return Entry(
        id=id,
        time=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        output=output,
        epsilon=cost.epsilon,
        delta=cost.delta,
        seeded=cost.seeded,
        finished=finished,
        cohort=cohort,
    )


def _stopped(entry: Entry, epsilon: float, delta: float) -> Entry:
    """The steps of a run that stopped at this cost had no more rho, and no more pure ε."""
    rho = entry.rho and min(entry.rho, max(rho_of(epsilon, delta), 0.0))
    pure = min(entry.pure_epsilon, epsilon)
    return replace(entry, epsilon=epsilon, delta=delta, rho=rho, pure_epsilon=pure)


def _with_schema(releases: list[Entry], digest: str, cost: Origin) -> list[Entry]:
    """It is counted once. If it is new, nothing tells whose rows it was learnt from."""
    if any(entry.id == digest for entry in releases):
        return releases
    return [*releases, _entry(digest, _SCHEMA, cost, None, finished=True)]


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
    cohort: str | None = None
    schema: tuple[str, Origin] | None = None
    """The digest and the cost of the learnt schema that this run uses."""
    job: str | None = None

    def __post_init__(self) -> None:
        if is_remote(self.path):
            raise UserError("The budget file needs a lock. Keep it on a local or a shared disk.")
        if self.cohort is not None and not self.cohort.strip():
            raise UserError("--cohort needs a name, such as 2027. Or leave it out.")
        for name, cap in (("--max-epsilon", self.max_epsilon), ("--max-delta", self.max_delta)):
            if cap is not None and not 0 <= cap < math.inf:
                raise UserError(f"{name} must be a number, 0 or more, not {cap}.")

    @contextlib.contextmanager
    def _editing(self) -> Iterator[Totals]:
        path = Path(os.path.realpath(self.path))
        try:
            with explained("update", self.path), FileLock(f"{path}.lock", timeout=_LOCK_SECONDS):
                yield (totals := self.totals())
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

    def _filter_for(self, totals: Totals, entry: Entry, terms: Terms) -> RenyiFilter | None:
        cap, delta = totals.max_epsilon, terms.delta - terms.threshold_delta
        if totals.max_delta is not None:
            room = totals.max_delta - totals.committed_delta() - entry.delta
            if room < _LEAST_SERIES * entry.delta:
                return None
        left = _USUAL_SERIES * entry.epsilon if cap is None else cap - totals.total().epsilon
        return RenyiFilter.tight_at(max(left, entry.epsilon), delta)

    @contextlib.contextmanager
    def running_alone(self) -> Iterator[None]:
        """Surrounds a job. A booking of it that is still open is then of a try that has ended."""
        path = f"{os.path.realpath(self.path)}.{str(self.job)[:16]}.lock"
        try:
            with explained("update", self.path):
                (lock := FileLock(path, timeout=0)).acquire()
        except UserError:
            if not os.path.exists(path):
                raise
            raise UserError("This very job is running already. Wait for it to end.") from None
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                os.remove(path)
            lock.release()

    def totals(self) -> Totals:
        with explained("read", self.path):
            path = Path(self.path)
            return _parse(path.read_bytes(), self.path) if path.exists() else Totals(releases=[])

    def last_of_job(self) -> Entry | None:
        own = [entry for entry in self.totals().releases if self.job and entry.job == self.job]
        return own[-1] if own else None

    def earlier_try(self) -> Attempt | None:
        """Of this job, if it did not get as far as its output."""
        return own.attempt if (own := self.last_of_job()) and not own.ledger else None

    def note_ledger(self, ledger: str) -> Totals:
        """Tell that this job's output is in place, under that ledger."""
        with self._editing() as totals:
            for place in [n for n, own in enumerate(totals.releases) if own.job == self.job][-1:]:
                done = {"finished": True, "ledger": digest_of(ledger.encode()), "attempt": None}
                totals.releases[place] = replace(totals.releases[place], **done)  # type: ignore[arg-type]
            return totals

    def _without_lost_try(self, releases: list[Entry], attempt: Attempt) -> list[Entry]:
        """One that was killed or crashed, and left nothing, gives its booking to the retry."""

        def is_lost(entry: Entry) -> bool:
            own = entry.attempt
            is_open = self.job and entry.job == self.job and not entry.finished
            return bool(is_open and own and own.before and own.before == attempt.before)

        for lost in (entry.attempt for entry in releases if is_lost(entry) and entry.attempt):
            for path in (*lost.staging, *filter(None, [lost.folder])):
                if _HIDDEN.search(path):
                    with explained("remove", path):
                        locate(path)[0].remove(path)
        return [entry for entry in releases if not is_lost(entry)]

    def book(self, terms: Terms, output: str, attempt: Attempt | None = None) -> str:
        """Refuse the run, or record it and return its id."""
        cohort = self.cohort
        entry = _entry(uuid.uuid4().hex, output, terms.origin, cohort, finished=False)
        entry = replace(entry, job=self.job, attempt=attempt if self.job else None)
        with self._editing() as totals:
            if attempt:
                totals.releases = self._without_lost_try(totals.releases, attempt)
            if totals.releases and totals.unit != terms.unit:
                raise UserError(
                    f"The releases in {self.path} protect {totals.unit}. This run protects "
                    f"{terms.unit}. Such budgets do not add up. Check --person-id, or use another "
                    "budget file."
                )
            totals.unit = terms.unit
            max_epsilon, max_delta = (self._cap(totals, n) for n in ("max_epsilon", "max_delta"))
            left = totals.left(cohort, terms.delta), max_delta - totals.committed_delta(cohort)
            if not terms.rho:
                left = max_epsilon - totals.total(cohort).epsilon, left[1]
            if self.schema:
                totals.releases = _with_schema(totals.releases, *self.schema)
            if terms.rho and not totals.filter:
                totals.filter = self._filter_for(totals, entry, terms)
            if totals.filter:
                entry = replace(entry, rho=terms.rho, pure_epsilon=terms.pure_epsilon)
            totals.releases.append(entry)
            after = totals.total(cohort).epsilon, totals.committed_delta(cohort)
            for sign, total, cap, own in zip(
                "εδ", after, (max_epsilon, max_delta), left, strict=True
            ):
                if total > cap * _ROUNDING:
                    raise UserError(
                        f"This run would bring the total in {self.path} to {sign} = {total:.4g}, "
                        f"past its cap of {cap:g}; {rounded_down(own)} is left. Spend less, "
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
                done = [replace(_stopped(e, *spent), job=None) for e in done if spent]
            totals.releases = [e for e in totals.releases if e.id != id] + done
            return totals
