"""The audit of one job: which checks it gets, on which tables."""

import contextlib
import functools
import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import pyarrow as pa

from dpbeam.audit import accounting, anonymity, empirical, replay
from dpbeam.audit.findings import Fault, Finding, Result
from dpbeam.audit.inputs import Form, is_typed
from dpbeam.audit.jobs import Job, Runner
from dpbeam.audit.leaks import LEAKS
from dpbeam.audit.neighbours import (
    CANARY,
    FIRST,
    GIANT,
    LAST,
    MARK,
    ORDINARY,
    Neighbour,
    degenerate,
    messy,
    neighbours_of,
    odd_lines,
)
from dpbeam.audit.planting import Ground, Leak, Planted
from dpbeam.audit.replay import Recording
from dpbeam.audit.tables import MOST_CELLS, MadeUp, make_up, size_for, strangers
from dpbeam.errors import UserError
from dpbeam.privacy.ledger import Step

_EPSILONS, _DELTAS = (0.01, 0.1, 1.0, 10.0, 100.0), (1e-5, 1e-9, 1e-15)
_SWEPT_ROWS, _TRIAL_ROWS, _SMALL_PART = 500, (60, 600), 10
_QUICK_LEAKS, _KEY_BYTES = 3, 32
_MAY_STOP, _SEEDS_TRIED = ("synthesize", "synthesize-tables", "schema"), 5
_GROWTH = (1, 4, 16)
_TELLING = (CANARY, ORDINARY, GIANT)
_ROUND_SIZES = (1_000, 1 << 10, 1 << 12, 10_000, 1 << 16, 100_000, 1 << 17, 1 << 18)
"""Where code is apt to change its ways. The last is the large table's."""
_FEW_ROWS, _QUICK_LINES = 3, 9

Findings = Iterator[Finding]


class Effort(NamedTuple):
    thorough: bool
    trials: int
    """On each of two tables, for the empirical bound. 0 leaves it out."""
    files: bool = True
    """Whether to make the checks that need files, or a large table."""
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


def _is_broken_file(run: Recording) -> bool:
    """Such a refusal is for the steward, and is outside the guarantee."""
    return run.outcome.refusal is not None and not any(run.outcome.refusal.spent or ())


def _check_refusal(run: Recording) -> Findings:
    for name, content in run.outcome.published.items():
        if name.startswith("the file "):
            yield Finding(Fault.OUTPUT, f"a refused job left {name}")
        elif MARK.encode() in content:
            yield Finding(Fault.OUTPUT, f"a refused job shows a cell, in {name}")


def _far(tables: dict[str, pa.Table]) -> list[Neighbour]:
    return [Neighbour(name, own.combine_chunks, math.inf) for name, own in tables.items()]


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
        # Picks go by the job too, so that several jobs try several.
        self._rng = np.random.default_rng([seed, *job.name.encode(), len(self.first.claim.steps)])

    def _record(self, table: pa.Table, runner: Runner | None = None, **more: Any) -> Recording:
        more = {"seed": self._seed, "probing": False} | more
        return replay.record(self.job, runner or self.job.cheapest, table, **more)

    def _first_run(self) -> tuple[MadeUp, Recording]:
        """The table grows while the job finds it too small.

        A column that it takes for people's ids gets a value for each person.
        """
        factors, ids = list(_GROWTH), list[str]()
        while factors:
            made = make_up(self.job, factors[0] * size_for(self.job), self._seed, ids)
            first = self._record(made.table, probing=True)
            if not (refusal := first.outcome.refusal):
                return made, first
            named = [name for name in made.types if repr(name) in str(refusal) and name not in ids]
            if named and "--person-id" in str(refusal):
                ids += named
            elif first.tape.charged:
                factors.pop(0)
            else:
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
        form = neighbour.form
        second = first.replay(neighbour.make(), **({"form": form} if form else {}))
        self._replays += 1
        if form and form.line and _is_broken_file(second):
            yield from _check_refusal(second)
            return
        if first is self.first and neighbour.distance == 1:
            for step, share in replay.moves(first, second).items():
                self.reach[step] = max(share, self.reach.get(step, 0))
        yield from replay.compare(first, second, neighbour.distance)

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
        names = None if self._effort.thorough and not plant else [FIRST, LAST]
        more = {"runner": self.job.on_files, "plant": plant, "report": True}
        return self._examine(self.made.table, names, **more)

    def _stop(self, plant: Planted | None = None, **more: Any) -> Findings:
        """A row can be replaced only if there is one."""
        names = _TELLING if self._effort.thorough else [CANARY]
        table = self.made.table[: int(self.job.replaces)]
        return self._examine(table, names, plant=plant, seed=self._stopping_seed, **more)

    def _keys(self, plant: Planted | None = None) -> Findings:
        secret: set[bytes] = set()

        def token_bytes(size: int) -> bytes:
            secret.add(drawn := os.urandom(size))
            return drawn

        with mock.patch("secrets.token_bytes", token_bytes):
            runs = [self._record(self.made.table[:0], seed=None, plant=plant) for _ in range(2)]
        one, other = (run.tape.keys for run in runs)
        if not one or one & other or one - secret or min(map(len, one)) < _KEY_BYTES:
            text = f"a run without a seed does not draw a key of {_KEY_BYTES} bytes from the system"
            yield Finding(Fault.STREAMS, text)

    def _groups(self, plant: Planted | None = None) -> Findings:
        table = self.made.table[: anonymity.FLOOD_ROWS]
        names = None if self._effort.thorough and not plant else _TELLING
        tables = [table, *(own.make() for own in self._neighbours(table, names))]
        runs = [(self.job.cheapest, own) for own in tables]
        runs += [(self.job.on_files, own) for own in (table, tables[-1]) if self.job.on_files]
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
            extra = [others[self._rng.integers(len(others))]] if self.job.in_memory else []
            neighbours = self._neighbours(table, _TELLING) + extra
        yield from self.replays(self.first, neighbours)
        if replay.restated(self.first):
            added = neighbours_of(self.job, self.made, table, self._seed, adding=True)
            for neighbour in neighbours:
                larger = self.first.replay(added[neighbour.name].make())
                yield from replay.check_rising(self.first, larger)

    @property
    def _runners(self) -> list[Runner]:
        """A job that has no form in memory runs on files, whatever the effort."""
        memory, files = self.job.in_memory, self.job.on_files
        return [memory, files] if memory and files and self._effort.files else [self.job.cheapest]

    def _dirty(self, table: pa.Table, wild: bool = False) -> pa.Table:
        return messy(self.job, self.made, table, self._seed, wild=wild)

    def _small_tables(self) -> Findings:
        thorough, table = self._effort.thorough, self.made.table
        yield from self._keys()
        for runner in self._runners:
            yield from self._stop(runner=runner)
        if thorough or self.job.in_memory:
            yield from self._stop(force=True) if self._stops else ()
            small = table[: len(table) // _SMALL_PART]
            yield from self._examine(small, _TELLING if thorough else [ORDINARY], force=True)

    def _distant_tables(self) -> Findings:
        """A value can be released only from a table that has it.

        So a run that released some is replayed only on tables that keep its rows.
        """
        job, table, half = self.job, self.made.table, len(self.made.table) // 2
        wild = self._dirty(strangers(job, self.made, 2 * len(table), self._seed), wild=True)
        if job.replaces:  # copies of one row make way, and enough of them stay
            copies = table.take(np.zeros(len(table), int))
            keeping = {"a quarter dirty": pa.concat_tables([wild[:half], copies[half:], table])}
            table = pa.concat_tables([copies, table])
            others = dict(degenerate(table))
        else:
            keeping = {"many dirty rows more": pa.concat_tables([wild, table])}
            others = dict(degenerate(table[:_SWEPT_ROWS])) | {"one row": table[:1]}
        for runner in self._runners:
            first = self._record(table, runner)
            yield from self.replays(first, _far(keeping))
            if not first.tape.names_cells:
                empty = {} if job.replaces else {"no row": table[:0]}
                yield from self.replays(first, _far(others | empty))
            elif not job.replaces:
                first = self._record(table[:0], runner, force=True)
                yield from self.replays(first, _far(others | {"rows in place of none": table}))

    def _several_files(self) -> Findings:
        """On a dirty table, whose quotes and line breaks then lie across the cuts."""
        job, table, thorough = self.job, self._dirty(self.made.table), self._effort.thorough
        form = Form(several=True, splits=not job.replaces)
        for runner in self._runners:
            first = self._record(table, runner, form=form)
            yield from replay.check_recording(first)
            neighbours = self._neighbours(table, None if thorough else [LAST, GIANT])
            if not job.replaces:
                neighbours.append(Neighbour("the same rows in one piece", lambda: table, 0, Form()))
            yield from self.replays(first, neighbours)

    def _odd_lines(self) -> Findings:
        """The job works out the file's layout by itself, unless it asks to be told."""
        dirty, thorough = self._dirty(self.made.table), self._effort.thorough
        tables = [dirty, self.made.table[:_FEW_ROWS]] if thorough else [dirty]
        for table, bad in itertools.product(tables, ("skip", "error")[: 1 + thorough]):
            for form in (Form(guessed=True), Form()):
                more = {"form": form, "on_bad_row": bad, "force": True}
                if not _is_broken_file(first := self._record(table, self.job.on_files, **more)):
                    break
            lines = list(odd_lines(self.job, table, form))
            pick = slice(self._rng.integers(_QUICK_LINES), None, _QUICK_LINES + 1)
            yield from self.replays(first, lines if thorough else lines[pick])

    def _round_size(self, table: pa.Table, size: int, runner: Runner) -> Findings:
        """One row under it, against that many and one more. One person has rows for both."""
        job, more = self.job, dict[str, Any](force=True)
        if not (self._effort.thorough or job.replaces):  # no more signal, so no larger a model
            more["epsilon"] = job.asked()[0] * min(len(self.made.table) / size, 1)
        first = self._record(table[: size - 1], runner, **more)
        yield from replay.check_recording(first)
        neighbours = self._neighbours(table[: size - 1], [FIRST])
        if job.replaces:  # a longer row would move the cuts, and so the draws of every row
            first = self._record(table[: size - 1], runner, form=Form(several=True, splits=False))
        elif not job.person:
            neighbours.append(Neighbour(f"{size + 1:,} rows", lambda: table[: size + 1], 2))
        yield from self.replays(first, neighbours)

    def _large_tables(self) -> Findings:
        job, runner = self.job, self._runners[-1]
        rows = min(_ROUND_SIZES[-1], MOST_CELLS // len(job.header.fields))
        table = pa.concat_tables([self.made.table, strangers(job, self.made, rows, self._seed)])
        sizes = _ROUND_SIZES if self._effort.thorough else _ROUND_SIZES[-1:]
        for size in sorted({min(size, len(table)) for size in sizes}):
            yield from self._round_size(table, size, runner)
        if not job.replaces:
            far = _far({"a large table": table})
            yield from self.replays(self._record(self.made.table, runner), far)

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
        runner, whole, changes = self.job.cheapest, self.made.table, dict[str, Any](force=True)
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

    @property
    def replay_checks(self) -> dict[str, Callable[[], Findings]]:
        """Those that the job and the effort call for, by their titles."""
        job, files = self.job, self._effort.files and self.job.on_files
        checks: list[tuple[str, Callable[[], Findings], object]] = [
            (
                "Replay in memory" if job.in_memory else "Replay on files",
                self._hard_neighbours,
                True,
            ),
            ("Replay on files", self._files, files and job.in_memory),
            ("Small tables", self._small_tables, True),
            ("Distant tables", self._distant_tables, True),
            ("Several files", self._several_files, True),
            ("Odd lines", self._odd_lines, files and not (job.replaces or is_typed(job.header))),
            ("Large tables", self._large_tables, self._effort.files),
        ]
        return {title: check for title, check, applies in checks if applies}

    def _of_privacy(self) -> Iterator[Result]:
        first = self.first
        yield self._result(
            "Noise and ledger",
            replay.check_recording(first),
            lambda: f"{_some(len(first.claim.steps), 'step')}, on {len(self.made.table):,} rows.",
        )

        def replayed(with_reach: bool) -> str:
            most = with_reach and max(self.reach.values(), default=0)
            reached = f" The largest move is {most:.0%} of a sensitivity." * bool(most)
            return f"{_some(self._replays, 'replay')}.{reached}"

        for place, (title, check) in enumerate(self.replay_checks.items()):
            yield self._result(title, check(), functools.partial(replayed, not place))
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
