"""Record a job on one table, and replay it on a neighbour with the recorded answers forced.

If only noisy answers steer the job, the replay makes the same calls and publishes the same. If the
declared sensitivities hold, no exact input moves past them. With noise that is as stated, and a
ledger that pays for each call, that is the guarantee, for this pair of tables and these answers.

The first of these holds for any two tables, however far apart. So one replay on a distant table
shows a branch on an exact figure, wherever between the two its threshold lies.
"""

import contextlib
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from dpbeam.audit import accounting
from dpbeam.audit.accounting import SLACK, Claim
from dpbeam.audit.findings import Fault, Finding
from dpbeam.audit.hooks import taping
from dpbeam.audit.jobs import Job, Runner
from dpbeam.audit.outcomes import Outcome
from dpbeam.audit.tape import Call, Limits, StepId, Tape, id_of, title_of
from dpbeam.descriptors.schema import Origin
from dpbeam.privacy.ledger import Step

_NORMS = {"discrete_gaussian": 2, "gaussian_thresholding": 2, "exponential": math.inf}
"""The others' sensitivities are in L1."""
_NEED_NO_CALL = ("gaussian_thresholding", "sampling_and_suppression")


class Plant(Protocol):
    """A change to the code, for the length of one run."""

    @property
    def in_core(self) -> bool:
        """Whether it is a mechanism's fault, under the tape, or its caller's, above it."""

    def __call__(self, table: pa.Table) -> contextlib.AbstractContextManager: ...


@dataclass(frozen=True)
class Recording:
    job: Job
    runner: Runner
    changes: dict[str, Any]
    plant: Plant | None
    tape: Tape
    outcome: Outcome

    @property
    def claim(self) -> Claim:
        """The ledger's, less what it inherited; or a refusal's; or else that of the settings."""
        ledger, refusal = self.outcome.ledger, self.outcome.refusal
        if ledger:
            if ledger.epsilon is None or ledger.delta is None:
                return Claim(math.inf, 0.0, ())
            earlier = ledger.inherited or Origin(epsilon=0, delta=0)
            delta, asked = ledger.delta - earlier.delta, self.job.asked(**self.changes)[1]
            # A small δ does not survive being added to a large one and taken off again.
            delta = asked if earlier.delta + asked == ledger.delta else delta
            return Claim(ledger.epsilon - earlier.epsilon, delta, ledger.steps)
        terms = refusal.spent if refusal and refusal.spent else self.job.asked(**self.changes)
        return Claim(*terms, tuple(self.tape.charged.values()))

    def replay(self, table: pa.Table, **changes: Any) -> "Recording":
        """Under the answers that this run was given."""
        tape = Tape(self.tape.forced or self.tape)
        outcome = _run(self.runner, table, self.changes | changes, self.plant, tape, probing=False)
        return replace(self, tape=tape, outcome=outcome)


def _run(
    runner: Runner, table: pa.Table, changes: dict, plant: Plant | None, tape: Tape, probing: bool
) -> Outcome:
    layers = [taping(tape, probing=probing)]
    if plant:
        layers.insert(0 if plant.in_core else 1, plant(table))  # type: ignore[arg-type]
    with contextlib.ExitStack() as stack:
        for layer in layers:
            stack.enter_context(layer)
        outcome = runner(table, **changes)
    if outcome.refusal:
        tape.forget_unpaid()
    return outcome


def record(
    job: Job,
    runner: Runner,
    table: pa.Table,
    *,
    plant: Plant | None = None,
    probing: bool = True,
    **changes: Any,
) -> Recording:
    tape = Tape()
    outcome = _run(runner, table, changes, plant, tape, probing)
    return Recording(job, runner, changes, plant, tape, outcome)


def _check_steps(tape: Tape, steps: tuple[Step, ...]) -> Iterator[Finding]:
    stated = {id_of(step): step for step in steps}
    called = {id_of(c.step) for c in tape.calls.values()}
    for call in tape.calls.values():
        title, step = title_of(id_of(call.step)), stated.get(id_of(call.step))
        if step is None:
            yield Finding(Fault.LEDGER, f"{title} was taken, and is not in the ledger")
        # A ledger may restate a step for a replaced row. Its cost is checked against that.
        elif replace(call.step, sensitivity=step.sensitivity, rho=step.rho) != step:
            yield Finding(Fault.LEDGER, f"{title} was taken as {call.step}, and is given as {step}")
    for own, step in stated.items():
        if not (own in called or step.mechanism in _NEED_NO_CALL or accounting.is_local(step)):
            yield Finding(Fault.UNKNOWN, f"{title_of(own)} was taken by no known mechanism")
    by_part: dict[Any, Any] = defaultdict(float)
    for (part, _), cells in tape.cells().items():
        by_part[part] += cells.epsilons
    dearest = max((np.max(own, initial=0) for own in by_part.values()), default=0)
    if dearest > (paid := math.fsum(s.epsilon for s in steps if accounting.is_local(s))) * SLACK:
        text = f"a row's cells were randomised at ε = {dearest:.6g}, and {paid:.6g} was paid"
        yield Finding(Fault.LEDGER, text)


def check_recording(first: Recording) -> Iterator[Finding]:
    """What one run shows by itself."""
    tape, claim, ledger = first.tape, first.claim, first.outcome.ledger
    yield from tape.findings
    yield from tape.misused_randomness()
    yield from _check_steps(tape, claim.steps)
    yield from accounting.check_claim(claim, tape.limits)
    if ledger:
        yield from accounting.check_budgets(ledger, claim)
        origin, asked = first.job.schema.origin, first.job.asked(**first.changes)
        if any(own > most * SLACK for own, most in zip(claim[:2], asked, strict=True)):
            yield Finding(Fault.LEDGER, f"it spent (ε, δ) = {claim[:2]}, and was given {asked}")
        if origin and origin.epsilon > (ledger.inherited.epsilon if ledger.inherited else 0):
            yield Finding(Fault.LEDGER, "it leaves out what the schema has cost")
    for name, content in first.outcome.published.items():
        if any(key in content or key.hex().encode() in content for key in tape.keys):
            yield Finding(Fault.OUTPUT, f"{name} holds the key")


def _gaps(before: Call | None, after: Call | None) -> np.ndarray:
    old, new = (call.exact if call else Counter() for call in (before, after))
    if isinstance(old, Counter) and isinstance(new, Counter):
        return np.array([new[cell] - old[cell] for cell in {*old, *new}], float)
    return (np.asarray(new, np.int64) - np.asarray(old, np.int64)).ravel().astype(float)


def _is_same(before: Call | None, after: Call | None) -> bool:
    if before and after:
        return (before.step, before.public) == (after.step, after.public)
    return all(call.public is None for call in (before, after) if call)


def gaps_between(first: Tape, second: Tape) -> dict[StepId, dict[Any, np.ndarray]]:
    """How the exact input moved, in each part of each step that both runs took alike."""
    gaps: dict[StepId, dict[Any, np.ndarray]] = defaultdict(dict)
    for place in first.calls | second.calls:
        if _is_same(*(calls := (first.calls.get(place), second.calls.get(place)))):
            gaps[place[0]][place[1]] = _gaps(*calls)
    return gaps


def _threshold_move(parts: dict[Any, np.ndarray], step: Step, limits: Limits, rows: int) -> float:
    """δ rests on each group by itself: on its norm, and on how many of its values can move."""
    by_group = defaultdict(list)
    for (group, _), gaps in parts.items():
        by_group[group].append(gaps)
    groups = [gaps for own in by_group.values() if (gaps := np.concatenate(own)).any()]
    shares = [len(groups) / limits.groups]
    for gaps in groups:
        shares.append(float(np.linalg.norm(gaps)) * math.sqrt(limits.groups) / step.sensitivity)
        shares.append(np.abs(gaps).max() / limits.weight)
        shares.append(np.count_nonzero(gaps) / (limits.values * rows))
    return max(shares)


def moves(first: Recording, second: Recording) -> dict[Step, float]:
    """How far each step's exact input moved, as a share of what the step allows."""
    gaps, shares = gaps_between(first.tape, second.tape), {}
    for step in first.claim.steps:
        if not (parts := gaps.get(id_of(step))):
            continue
        # Windows each have the whole guarantee. The parts of any other step share it.
        apart = step.mechanism == "sampling_and_suppression"
        vectors = parts.values() if apart else [np.concatenate(list(parts.values()))]
        norm = _NORMS.get(step.mechanism, 1)
        sizes = [float(np.linalg.norm(np.append(own, 0), norm)) for own in vectors]
        shares[step] = max(sizes) / step.sensitivity
        if limits := first.tape.limits.get(id_of(step)):
            own = _threshold_move(parts, step, limits, 1 + first.job.replaces)
            shares[step] = max(shares[step], own)
    return shares


def _changed_rows(old: np.ndarray, new: np.ndarray, shuffled: bool) -> int:
    """If a secret shuffle follows, a row that has only moved is the same."""
    changed = (old != new).any(axis=1)
    if not shuffled:
        return int(changed.sum())
    before, after = (Counter(map(bytes, rows[changed])) for rows in (old, new))
    return (after - before).total()


def _compare_rows(first: Tape, second: Tape, distance: float) -> Iterator[Finding]:
    before, after, by_part = first.cells(), second.cells(), defaultdict(list)
    for stream in before | after:
        old, new = before.get(stream), after.get(stream)
        if not (old and new and np.array_equal(old.epsilons, new.epsilons)):
            yield Finding(Fault.CALLS, f"the cells {stream[1]} were not randomised alike")
        elif not np.array_equal(old.variants, new.variants):
            yield Finding(Fault.CALLS, f"the randomiser of {stream[1]} follows true cells")
        else:
            by_part[stream[0]].append((old.exact, new.exact))
    shuffled = any(stream[1] == ("order",) for stream, _, _ in first.words.values())
    tables = ([*map(np.column_stack, zip(*own, strict=True))] for own in by_part.values())
    if (changed := sum(_changed_rows(old, new, shuffled) for old, new in tables)) > distance:
        yield Finding(Fault.SENSITIVITY, f"the true cells of {changed:,} rows changed")


def compare_outputs(first: Recording, second: Recording) -> Iterator[Finding]:
    before, after = first.outcome.published, second.outcome.published
    if names := [name for name in before | after if before.get(name) != after.get(name)]:
        why = f" ({second.outcome.refusal})" * ("the refusal" in names and "the refusal" in after)
        yield Finding(Fault.OUTPUT, f"{', '.join(names)} changed{why}")


def compare(first: Recording, second: Recording, distance: float = 1) -> Iterator[Finding]:
    """Of two tables that differ by `distance` people."""
    for place in first.tape.calls | second.tape.calls:
        if not _is_same(first.tape.calls.get(place), second.tape.calls.get(place)):
            yield Finding(Fault.CALLS, f"{title_of(place[0])} was not taken alike in both runs")
            break  # all that follows differs too
    for step, share in moves(first, second).items():
        if share > distance + 1e-9:
            text = f"the input of {title_of(id_of(step))} moved by {share:.4g} sensitivities"
            yield Finding(Fault.SENSITIVITY, f"{text}, and may by {distance}")
    for name, digest in () if distance else first.tape.digests.items():
        if second.tape.digests.get(name) != digest:
            yield Finding(Fault.SENSITIVITY, f"the same cells of {name!r} were read differently")
    yield from _compare_rows(first.tape, second.tape, distance)
    yield from second.tape.findings
    yield from compare_outputs(first, second)


def restated(first: Recording) -> list[StepId]:
    """The steps that were taken as for an added row, and are in the ledger for a replaced one."""
    charged = first.tape.charged
    return [id_of(step) for step in first.claim.steps if charged.get(id_of(step), step) != step]


def check_rising(first: Recording, larger: Recording) -> Iterator[Finding]:
    """Those steps are priced on the premise that one more row lowers no count."""
    gaps = gaps_between(first.tape, larger.tape)
    for step in restated(first):
        if any((own < 0).any() for own in gaps.get(step, {}).values()):
            yield Finding(Fault.SENSITIVITY, f"one more row lowered a count of {title_of(step)}")
