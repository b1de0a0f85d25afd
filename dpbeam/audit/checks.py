"""The audit of one job: which checks it gets, on which tables."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dpbeam.audit import accounting, anonymity, empirical, replay
from dpbeam.audit.findings import Fault, Finding, Result
from dpbeam.audit.jobs import Job, Runner
from dpbeam.audit.leaks import LEAKS
from dpbeam.audit.neighbours import CANARY, GIANT, ORDINARY, Neighbour, messy, neighbours_of
from dpbeam.audit.planting import Ground, Leak, Planted
from dpbeam.audit.replay import Recording
from dpbeam.audit.tables import MadeUp, make_up, size_for
from dpbeam.errors import UserError
from dpbeam.privacy.ledger import Step

_EPSILONS, _DELTAS = (0.01, 0.1, 1.0, 10.0, 100.0), (1e-5, 1e-9, 1e-15)
_SWEPT_ROWS, _TRIAL_ROWS, _SMALL_PART = 500, (60, 600), 10
_QUICK_LEAKS = 3
_MAY_STOP, _SEEDS_TRIED = ("synthesize", "schema"), 5
_GROWTH = (1, 4, 16)
_TELLING = (CANARY, ORDINARY, GIANT)

Findings = Iterator[Finding]


class Effort(NamedTuple):
    thorough: bool
    trials: int
    """On each of two tables, for the empirical bound. 0 leaves it out."""
    files: bool = True
    """Whether to replay on files too, where the job can run in memory."""
    leaks: tuple[str, ...] | None = None
    """By default those that apply or, unless it is thorough, a few of them."""


def _surviving(findings: Findings, where: str = "") -> Findings:
    """No cell may crash a job, and one that does has told something."""
    try:
        for finding in findings:
            yield finding._replace(text=finding.text + where)
    except UserError:
        raise
    except Exception as error:
        cause = str(error).strip().rpartition("\n")[2]
        yield Finding(Fault.CRASH, f"{type(error).__name__}: {cause}{where}")


def _some(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"


class Audit:
    def __init__(self, job: Job, effort: Effort, seed: int) -> None:
        self.job, self._effort, self._seed = job, effort, seed
        self.reach: dict[Step, float] = {}
        self._stops = False
        self._replays = 0
        accounting.opendp()
        self.made, self.first = self._first_run()

    def _record(self, table: pa.Table, runner: Runner | None = None, **more: Any) -> Recording:
        more = {"seed": self._seed, "probing": False} | more
        return replay.record(self.job, runner or self.job.cheapest, table, **more)

    def _first_run(self) -> tuple[MadeUp, Recording]:
        """The table grows while the job finds it too small."""
        for factor in _GROWTH:
            made = make_up(self.job, factor * size_for(self.job), self._seed)
            first = self._record(made.table, probing=True)
            if not (refusal := first.outcome.refusal):
                return made, first
            if not first.tape.charged:
                raise refusal
        raise UserError(f"The job refuses the made-up table, so it cannot be audited: {refusal}")

    @property
    def guarantee(self) -> str:
        ledger = self.first.outcome.ledger
        return ledger.guarantee if ledger else self.job.guarantee

    def _neighbours(self, table: pa.Table, names: Iterable[str] | None = None) -> list[Neighbour]:
        known = neighbours_of(self.job, self.made, table, self._seed)
        return [known[name] for name in (known if names is None else names) if name in known]

    def _replay(self, first: Recording, neighbour: Neighbour) -> Findings:
        second = first.replay(neighbour.make())
        self._replays += 1
        if first is self.first:
            for step, share in replay.moves(first, second).items():
                self.reach[step] = max(share, self.reach.get(step, 0))
        yield from replay.compare(first, second)

    def replays(self, first: Recording, neighbours: Iterable[Neighbour]) -> Findings:
        for neighbour in neighbours:
            yield from _surviving(self._replay(first, neighbour), f", with {neighbour.name}")

    def _examine(self, table: pa.Table, names: Iterable[str] | None, **more: Any) -> Findings:
        first = self._record(table, **more)
        refusal = first.outcome.refusal
        self._stops |= bool(refusal and refusal.spent and first.tape.charged)
        yield from replay.check_recording(first)
        yield from self.replays(first, self._neighbours(table, names))

    @functools.cached_property
    def _stopping_seed(self) -> int:
        """Noise can lift even an empty table's count past the stop, which would go unchecked."""
        seeds = range(self._seed, self._seed + _SEEDS_TRIED * (self.job.name in _MAY_STOP))
        empty = self.made.table[:0]
        return next((s for s in seeds if self.job.cheapest(empty, seed=s).refusal), self._seed)

    # Each of these is a scenario, which a planted leak can name.

    def _main(self, plant: Planted) -> Findings:
        return self._examine(self.made.table, _TELLING, plant=plant, probing=plant.in_core)

    def _files(self, plant: Planted | None = None) -> Findings:
        names = _TELLING if self._effort.thorough else [CANARY]
        return self._examine(self.made.table, names, runner=self.job.on_files, plant=plant)

    def _stop(self, plant: Planted | None = None, **more: Any) -> Findings:
        """A row can be replaced only if there is one."""
        names = _TELLING if self._effort.thorough else [CANARY]
        table = self.made.table[: int(self.job.replaces)]
        return self._examine(table, names, plant=plant, seed=self._stopping_seed, **more)

    def _keys(self, plant: Planted | None = None) -> Findings:
        runs = (self._record(self.made.table[:0], seed=None, plant=plant) for _ in range(2))
        one, other = (run.tape.keys for run in runs)
        if not one or one & other:
            yield Finding(Fault.STREAMS, "two runs without a seed do not each draw a key")

    def _groups(self, plant: Planted | None = None) -> Findings:
        table = self.made.table[: anonymity.FLOOD_ROWS]
        names = None if self._effort.thorough and not plant else _TELLING
        tables = [table, *(own.make() for own in self._neighbours(table, names))]
        runs = [(self.job.cheapest, own) for own in tables]
        runs += [(self.job.on_files, table)] if self.job.on_files and self._effort.files else []
        for runner, own in runs:
            with plant(own) if plant else contextlib.nullcontext():
                yield from anonymity.check_groups(self.job, runner, own, self._seed)

    def _result(self, title: str, findings: Findings, summary: Callable[[], str]) -> Result:
        self._replays = 0
        found = tuple(dict.fromkeys(_surviving(findings)))
        return Result(title, summary(), found)

    def _hard_neighbours(self) -> Findings:
        table = self.made.table
        neighbours = self._neighbours(table)
        if not self._effort.thorough:
            others = [own for own in neighbours if own.name not in _TELLING]
            # The pick goes by the job too, so that several jobs try several.
            rng = np.random.default_rng(
                [self._seed, *self.job.name.encode(), len(self.first.claim.steps)]
            )
            extra = [others[rng.integers(len(others))]] if self.job.in_memory else []
            neighbours = self._neighbours(table, _TELLING) + extra
        yield from self.replays(self.first, neighbours)
        if replay.restated(self.first):
            added = neighbours_of(self.job, self.made, table, self._seed, adding=True)
            for neighbour in neighbours:
                larger = self.first.replay(added[neighbour.name].make())
                yield from replay.check_rising(self.first, larger)

    def _other_tables(self) -> Findings:
        thorough, table = self._effort.thorough, self.made.table
        yield from self._stop()
        yield from self._keys()
        if thorough and self.job.in_memory and self.job.on_files:
            yield from self._stop(runner=self.job.on_files)
        if thorough or self.job.in_memory:
            yield from self._stop(force=True) if self._stops else ()
            small = table[: len(table) // _SMALL_PART]
            yield from self._examine(small, _TELLING if thorough else [ORDINARY], force=True)
            spoilt = messy(self.job, self.made, self._seed)
            yield from self._examine(spoilt, None if thorough else [CANARY])

    def sweep(self) -> Result:
        budgets: Iterable[tuple[float, float]] = itertools.product(_EPSILONS, _DELTAS)
        if not self._effort.thorough:
            budgets = [(_EPSILONS[0], _DELTAS[-1]), (_EPSILONS[-1], _DELTAS[-1])]
        shares = []

        def findings() -> Findings:
            for epsilon, delta in budgets:
                changes: dict[str, Any] = {"epsilon": epsilon, "delta": delta, "force": True}
                run = self._record(self.made.table[:_SWEPT_ROWS], **changes)
                if run.claim.steps:
                    shares.append(accounting.total_of(run.claim) / run.claim.epsilon)
                    where = f", at ε = {epsilon:g} and δ = {delta:g}"
                    yield from _surviving(replay.check_recording(run), where)
            if not shares:
                yield Finding(Fault.BLIND, "the job refuses every other budget")

        def summary() -> str:
            return (
                f"{_some(len(shares), 'other budget')}. By OpenDP, the steps come to at most "
                f"{max(shares, default=0):.2%} of the claimed ε."
            )

        return self._result("Accounting", findings(), summary)

    def bound(self) -> empirical.Bound:
        """On the smallest table of which the job publishes something."""
        runner, whole, changes = self.job.cheapest, self.made.table, {"force": True}
        for table in (*(whole[:rows] for rows in _TRIAL_ROWS), whole):
            outcome = runner(table, seed=self._seed, **changes)
            if not outcome.refusal and (outcome.rows is None or len(outcome.rows)):
                break
        # In safe mode, a row that is alone in its cell never shows.
        name = ORDINARY if self.job.settings.get("mode") == "safe" else CANARY
        tables = table, self._neighbours(table, [name])[0].make()
        delta = self.first.claim.delta
        return empirical.lower_bound(
            runner, tables, self._effort.trials, delta, seed=self._seed, **changes
        )

    def _bound(self, claimed: float | None) -> Result:
        bound = self.bound()
        claim = "No ε is claimed" if claimed is None else f"The claim is ε = {claimed:g}"
        summary = (
            f"ε ≥ {bound.epsilon:.2f}, at {empirical.CONFIDENCE:.1%} confidence"
            f"{f', by {bound.sign}' * (bound.epsilon > 0)}. {claim}. {self._effort.trials:,} runs "
            f"on each of two tables can show up to {bound.ceiling:.2f}"
            f"{', too little to test that' * (bound.ceiling <= (claimed or 0))}."
        )
        broken = claimed is not None and bound.epsilon > claimed
        finding = Finding(Fault.BOUND, f"{bound.sign} tells the tables apart too well")
        return Result("Empirical bound", summary, (finding,) * broken)

    def catch(self, leak: Leak) -> Finding:
        """How the leak shows, or else that the audit is blind to it."""
        planted, seen = Planted(leak, self._ground), []
        for finding in _surviving(getattr(self, f"_{leak.scenario}")(planted)):
            if finding.fault in leak.shows_as and planted.reached:
                return finding
            seen.append(finding)
        how = "was not caught" if planted.reached else "no longer takes effect"
        instead = f". In its place came: {seen[0]}" if seen else ""
        return Finding(Fault.BLIND, f"the planted leak “{leak.name}” {how}{instead}")

    @property
    def _ground(self) -> Ground:
        return Ground(self.job, self.made, self.first, self.reach, self._stops)

    def _leaks(self) -> Iterator[Result]:
        names = self._effort.leaks
        if names is None:
            classic = self.guarantee == "k_anonymity"
            fitting = (own for own in LEAKS.values() if (own.scenario == "groups") == classic)
            names = tuple(leak.name for leak in fitting if leak.applies(self._ground))
            names = (
                names if self._effort.thorough else names[:: -(-len(names) // _QUICK_LEAKS) or 1]
            )
        for name in names:
            leak = LEAKS[name]
            stale = Finding(Fault.BLIND, f"the planted leak “{name}” no longer applies")
            finding = self.catch(leak) if leak.applies(self._ground) else stale
            missed = finding.fault == Fault.BLIND
            summary = f"{name}: {'missed' if missed else f'caught ({finding.fault.value})'}."
            yield Result("Planted leak", summary, (finding,) * missed)

    def _of_privacy(self) -> Iterator[Result]:
        job, first = self.job, self.first
        yield self._result(
            "Noise and ledger",
            replay.check_recording(first),
            lambda: f"{_some(len(first.claim.steps), 'step')}, on {len(self.made.table):,} rows.",
        )

        def replayed() -> str:
            return f"{_some(self._replays, 'neighbour')}."

        def reached() -> str:
            most = max(self.reach.values(), default=None)
            return replayed() + f" The largest move is {most or 0:.0%} of a sensitivity." * bool(
                most
            )

        where = "in memory" if job.in_memory else "on files"
        yield self._result(f"Replay {where}", self._hard_neighbours(), reached)
        if job.in_memory and job.on_files and self._effort.files:
            yield self._result("Replay on files", self._files(), replayed)
        yield self._result("Other tables", self._other_tables(), replayed)
        yield self.sweep()
        if self._effort.trials:
            yield self._bound(first.claim.epsilon)

    def _of_no_privacy(self) -> Iterator[Result]:
        """The audit must agree that it is not differentially private."""
        table = self.made.table[: _TRIAL_ROWS[-1]]
        replays = self.replays(self._record(table), self._neighbours(table))
        shown = next((own for own in replays if own.fault == Fault.OUTPUT), None)
        findings = [] if shown else [Finding(Fault.BLIND, "no neighbour changed the output")]
        if self.guarantee != "k_anonymity":
            findings.append(Finding(Fault.UNPROTECTED, "these settings protect nobody"))
        summary = f"As it admits, it is not differentially private: {shown.text}." if shown else ""
        yield Result("Replay in memory", summary, tuple(findings))
        if self.guarantee == "k_anonymity":
            k, diversity = (self.job.settings[name] for name in "kl")
            needs = (
                f"Each generalisation needs {k} people and {_some(diversity, 'sensitive value')}."
            )
            yield self._result("Groups", self._groups(), lambda: needs)
        if self._effort.trials:
            yield self._bound(None)

    def results(self) -> Iterator[Result]:
        is_private = "differential" in self.guarantee
        yield from self._of_privacy() if is_private else self._of_no_privacy()
        if self.guarantee != "none":
            yield from self._leaks()
