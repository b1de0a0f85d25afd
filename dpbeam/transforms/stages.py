"""Runs a job's stages on Beam. A pass counts each bundle, merges the parts, and learns."""

import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import AsIter, AsSingleton, TaggedOutput

from dpbeam.algorithms.stage import Counter, Job, Name, Pass, State
from dpbeam.descriptors.header import Field
from dpbeam.local.public_source import check_not_its_source
from dpbeam.privacy.bounding import BoundedTable
from dpbeam.privacy.ledger import check_one_key
from dpbeam.privacy.randomness import Key
from dpbeam.privacy.statistics.base import Part
from dpbeam.transforms.bounding import ParkedTable, ParkedUnits, bounded
from dpbeam.transforms.budget import BuildLedger, key_of
from dpbeam.transforms.local_runner import Parked, Workspace
from dpbeam.transforms.remembering import remembered
from dpbeam.transforms.tables import Batcher, TableFacts, buckets_for
from dpbeam.transforms.wiring import Composite, apply, fold

_FAN_IN = 32
"""Parts with one number are merged in so many groups first, so that no worker gets them all."""


class _ParkedPart(NamedTuple):
    parked: Parked


class _Parts:
    """Sends parts of statistics through a shuffle, each marked with the state that asked for it."""

    def __init__(self, workspace: Workspace, state: State) -> None:
        self._workspace, self._state = workspace, state

    def _sent(self, name: Name, number: int, value: Any, group: int = 0) -> tuple[Any, Any]:
        if isinstance(value, pa.Table):
            value = _ParkedPart(self._workspace.park_table(value))
        return (self._state.token, *name, number, group), value

    def _received(self, value: Any) -> Any:
        return self._workspace.fetch_table(value.parked) if type(value) is _ParkedPart else value


class _Count(_Parts):
    def __init__(
        self, step: Pass, any_field: Field, buckets: int, workspace: Workspace, state: State
    ) -> None:
        super().__init__(workspace, state)
        statistics = step.statistics(state)
        self._step, self._counter, self._idle = step, Counter(statistics, buckets), not statistics
        self._batcher = Batcher(self._counter.fields or [any_field], workspace, step.title)

    def _flush(self, only_full: bool) -> Iterator[Any]:
        for part in self._counter.flush(only_full=only_full):
            yield self._sent(*part, 0 if self._workspace.token else random.randrange(_FAN_IN))

    def _count(self, tables: Iterable[BoundedTable]) -> Iterator[Any]:
        for table in tables:
            self._counter.count(table)
            if stage := self._step.recoding:
                recoded = stage.recode(self._state, table)
                yield TaggedOutput(
                    "tables", ParkedTable.of(recoded, self._workspace, self._state.key_tag)
                )
            yield from self._flush(only_full=True)

    def add(self, element: Any) -> Iterator[Any]:
        if self._idle:
            return iter(())
        if not isinstance(element, ParkedUnits):
            return self._count(map(BoundedTable, self._batcher.add(element)))
        check_one_key([self._state.key_tag, element.key_tag])
        self._workspace.advance(self._step.title, element.share)
        return self._count([element.load()])

    def finish(self) -> Iterator[Any]:
        yield from self._count(map(BoundedTable, self._batcher.finish()))
        yield from self._flush(only_full=False)


class _Merge(_Parts):
    """With the key, it is the last merge, and finishes each part."""

    def __init__(
        self, step: Pass, workspace: Workspace, state: State, key: Key | None = None
    ) -> None:
        super().__init__(workspace, state)
        self._statistics, self._key = step.statistics(state), key
        check_one_key([state.key_tag, key.tag if key else state.key_tag])

    def add(self, group: tuple[Any, Iterable[Any]]) -> Iterator[Any]:
        (token, place, name, number, _), values = group
        check_one_key([self._state.token, token])
        statistic = self._statistics[place, name]
        merged = statistic.merge(map(self._received, values))
        yield self._sent(
            (place, name), number, statistic.finish(merged, self._key) if self._key else merged
        )

    def finish(self) -> Iterable[Any]:
        return ()


def _learn(
    key: Key, step: Pass, workspace: Workspace, state: State, finished: Iterable[Any] = ()
) -> Iterator[State]:
    check_one_key([state.key_tag, key.tag])
    parts: dict[Name, list[Part]] = {}
    for (token, place, name, number, _), value in finished:
        check_one_key([state.token, token])
        parts.setdefault((place, name), []).append(
            (number, _Parts(workspace, state)._received(value))
        )
    state = replace(state, progress=lambda done: workspace.advance("Fitting the model", done))
    yield step.advance(state, step.statistics(state), parts, key).sealed(key)


def _start(key: Key, given: Sequence[object], *known: Any) -> Iterator[State]:
    state = State().plus(*given)
    for value in known:
        state = (
            state.plus(*value.values.values()) if isinstance(value, State) else state.plus(value)
        )
    yield state.sealed(key)


def start_state(
    key: beam.PCollection, known: Sequence[beam.PCollection], given: Sequence[object] = ()
) -> beam.PCollection:
    """Each of `known` holds one value, or a State that holds several. `given` are plain values."""
    return key | "Start" >> apply(_start, given, *map(AsSingleton, known))


def run_passes(
    passes: Sequence[Pass],
    table: beam.PCollection,
    key: beam.PCollection,
    state: beam.PCollection,
    any_field: Field,
    buckets: int,
) -> beam.PCollection:
    """The State after the last pass. `any_field` is read where the statistics need none."""
    workspace = Workspace.of(table.pipeline)
    for number, step in enumerate(passes, 1):
        before, finished = AsSingleton(state), []
        if step.reads_table:
            count = fold(_Count, step, any_field, buckets, workspace, before)
            if step.recoding:
                parts, table = table | f"Count{number}" >> count.with_outputs(
                    "tables", main="parts"
                )
            else:
                parts = table | f"Count{number}" >> count
            if not workspace.token:  # the local runner has one bundle for each worker
                parts |= f"GroupLeaves{number}" >> beam.GroupByKey()
                parts |= f"MergeLeaves{number}" >> fold(_Merge, step, workspace, before)
            parts |= f"Group{number}" >> beam.GroupByKey()
            parts |= f"Merge{number}" >> fold(_Merge, step, workspace, before, AsSingleton(key))
            finished.append(AsIter(parts))
        state = key | f"Learn{number}" >> apply(_learn, step, workspace, before, *finished)
    return state


class RunStages(Composite):
    """A table in; the State after the job's last stage out. It starts from the `known` values."""

    def __init__(self, job: Job, facts: TableFacts, known: Sequence[beam.PCollection] = ()) -> None:
        super().__init__()
        self._job, self._facts, self._known = job, facts, known

    def expand(self, table: beam.PCollection) -> beam.PCollection:
        job, facts = self._job, self._facts
        check_not_its_source(job.schema, facts.source)
        key = key_of(table.pipeline, job.accountant)
        table, counted = bounded(table, facts, job)
        reading = [step for step in job.passes if step.reads_table]
        if not job.unit.person and len(reading) > 1 and not reading[0].recoding:
            table = remembered(table, facts)
        state = start_state(key, [*counted, *self._known], job.known)
        # Each bucket costs a draw of noise for each column, however few values it holds.
        buckets = buckets_for(facts, fewest=1)
        return run_passes(job.passes, table, key, state, job.header.fields[0], buckets)


def _value(state: State, kind: type) -> Iterator[Any]:
    yield state[kind]


def value_of(state: beam.PCollection, kind: type) -> beam.PCollection:
    return state | kind.__name__ >> apply(_value, kind)


def _receipts(state: State) -> Iterator[Any]:
    yield state.receipts


def receipts_of(state: beam.PCollection) -> beam.PCollection:
    return state | "Receipts" >> apply(_receipts)


def ledger_of(state: beam.PCollection, job: Job) -> beam.PCollection:
    """For a job that spends its accountant's whole budget."""
    return [receipts_of(state)] | BuildLedger(job.accountant)
