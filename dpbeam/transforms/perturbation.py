"""Perturbs each record: one pass to learn the columns, one to encode and count, and a shuffle."""

import uuid
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.pvalue import AsIter, AsSingleton, TaggedOutput

from dpbeam.algorithms.config import from_arguments
from dpbeam.algorithms.perturbing import shuffling
from dpbeam.algorithms.perturbing.calibration import Calibration, Plan
from dpbeam.algorithms.perturbing.plan import plan_perturbation, select_columns
from dpbeam.algorithms.perturbing.record import RecordCalibration
from dpbeam.algorithms.perturbing.settings import PerturbationConfig, Perturbing
from dpbeam.algorithms.perturbing.source import SourceCalibration
from dpbeam.algorithms.stage import State
from dpbeam.algorithms.synthesis.sampling import Shard
from dpbeam.descriptors.columns.base import AsText
from dpbeam.descriptors.header import Header
from dpbeam.descriptors.schema_files import SchemaLike
from dpbeam.errors import UserError
from dpbeam.formats.source import Source, Split
from dpbeam.privacy.ledger import check_one_key
from dpbeam.privacy.randomizers import RowStreams
from dpbeam.privacy.randomness import Key
from dpbeam.transforms.budget import draw_key, key_of
from dpbeam.transforms.drawn import batches_of
from dpbeam.transforms.local_runner import Workspace
from dpbeam.transforms.reading import OpenTable
from dpbeam.transforms.sampling import Drawn
from dpbeam.transforms.stages import RunStages
from dpbeam.transforms.tables import Batcher, TableFacts, TableSchema, describe, facts_of, whole
from dpbeam.transforms.wiring import Composite, MergePerKey, apply, fold, singleton

_DEALT_BYTES = 48 << 20


class _Held(NamedTuple):
    """Prepared rows, with the identity that their noise will be labelled by."""

    part: tuple[str | int, ...]
    first: int
    parked: Any


class _Read:
    """Rows of a file are known by file, split and position.

    Other rows have no identity, so each batch is given a random one, which a shuffle then fixes.
    """

    def __init__(
        self,
        header: Header,
        workspace: Workspace,
        calibration: Calibration,
        key: Key,
    ) -> None:
        self._batcher = Batcher(header.fields, workspace, "Reading the rows")
        self._workspace = workspace
        self._calibration, self._key = calibration, key
        self._exact: Any = None

    def _hold(self, batches: Iterable[pa.RecordBatch], split: Split | None) -> Iterator[_Held]:
        part = (split.reader.file.path, *(split.part or ())) if split else (uuid.uuid4().hex,)
        first = 0
        for batch in filter(len, batches):
            prepared = self._calibration.prepare(batch)
            streams = RowStreams(self._key, part, first, len(batch))
            own = self._calibration.summarize(prepared, streams)
            self._exact = self._calibration.merge([self._exact, own]) if self._exact else own
            yield _Held(part, first, self._workspace.park_table(pa.table(prepared)))
            first += len(batch)

    def add(self, element: Any) -> Iterator[_Held]:
        return self._hold(
            self._batcher.add(element), element if isinstance(element, Split) else None
        )

    def finish(self) -> Iterator[Any]:
        yield from self._hold(self._batcher.finish(), None)
        if self._exact:
            yield TaggedOutput("summaries", (self._key.tag, self._exact))


def _calibrate(state: State, *settings: Any) -> Iterator[Calibration]:
    yield RecordCalibration(state, *settings)


def _plan(
    key: Key, calibration: Calibration, summaries: Iterable[tuple[str, Any]]
) -> Iterator[Any]:
    by_tag = dict(iter(summaries))
    check_one_key([key.tag, *by_tag])
    plan, ledger = calibration.plan(by_tag.get(key.tag), key)
    yield key.tag, plan
    yield TaggedOutput("ledger", ledger)


def _shards(plan: Plan) -> int:
    return shuffling.shard_count(plan.rows, len(plan.schema))


class _Randomize:
    def __init__(self, workspace: Workspace, planned: tuple[str, Plan], key: Key) -> None:
        check_one_key([key.tag, planned[0]])
        self._workspace, self._plan, self._key = workspace, planned[1], key
        self._waiting: list[shuffling.Lots] = []
        self._bytes = 0

    def add(self, held: _Held) -> Iterator[Any]:
        prepared = self._workspace.fetch_table(held.parked).to_batches()[0]
        streams = RowStreams(self._key, held.part, held.first, len(prepared))
        drawn = shuffling.Lots(streams.words("order"), self._plan.randomize(prepared, streams))
        self._workspace.advance("Randomising the cells", len(prepared) / max(self._plan.rows, 1))
        self._waiting.append(drawn)
        self._bytes += drawn.lots.nbytes + drawn.cells.nbytes
        if self._bytes > _DEALT_BYTES:
            yield from self.finish()

    def finish(self) -> Iterator[Any]:
        waiting, self._waiting, self._bytes = self._waiting, [], 0
        sizes = np.zeros(_shards(self._plan), np.int64)
        for shard, own in shuffling.deal(waiting, len(sizes)):
            sizes[shard] = len(own.lots)
            yield shard, (self._key.tag, self._workspace.park(own.to_bytes()))
        yield TaggedOutput("sizes", sizes)


def _every_shard(planned: tuple[str, Plan]) -> Iterator[tuple[int, tuple[str, None]]]:
    """So that a shard with no rows is written too."""
    for shard in range(_shards(planned[1])):
        yield shard, (planned[0], None)


def _gather(
    group: tuple[int, Iterable[tuple[str, Any]]],
    as_text: AsText,
    workspace: Workspace,
    planned: tuple[str, Plan],
    key: Key,
    dealt: Iterable[np.ndarray],
) -> Iterator[Drawn]:
    number, (tags, parked), plan = group[0], zip(*group[1], strict=True), planned[1]
    check_one_key([key.tag, planned[0], *tags])
    workspace.advance("Shuffling the rows", 0)
    schema, sizes = plan.schema, sum(dealt, np.zeros(_shards(plan), np.int64))
    parts = [shuffling.Lots.from_bytes(workspace.fetch(own), schema) for own in parked if own]
    rows = shuffling.in_order(parts, schema)
    if (sizes.sum(), sizes[number]) != (plan.rows, len(rows)):
        raise UserError("The runner lost or doubled some rows, so nothing was released. Run again.")
    first = int(sizes[:number].sum())
    shard = Shard(number, len(sizes), first, first + len(rows))
    yield Drawn(shard, key.tag, plan.decode(rows, key, first, as_text))
    workspace.advance("Shuffling the rows", 1 / shard.of)


def _epsilons(planned: tuple[str, Plan]) -> Iterator[dict[str, tuple[float, ...]]]:
    yield planned[1].epsilons


class _Reopen(OpenTable):
    def __init__(self, source: Source) -> None:
        Composite.__init__(self)
        self._source = source


def _with_blank_rows(table: beam.PCollection, facts: TableFacts) -> beam.PCollection:
    """The row count is published, so it must not tell that a row was blank or malformed."""
    if facts.source is None or facts.source.options.keep_blank_rows:
        return table
    source = replace(facts.source, options=replace(facts.source.options, keep_blank_rows=True))
    splits = table.pipeline | "KeepBlankRows" >> _Reopen(source)
    return describe(splits, facts._replace(source=source, is_splits=True))


class Perturbed(NamedTuple):
    data: beam.PCollection
    ledger: beam.PCollection
    epsilons: beam.PCollection


class Perturb(Composite):
    """A labelled table in; its randomised and shuffled rows, one Ledger and the split of ε out.

    The table, `table_schema` and `as_text` are as in Synthesize, and the other arguments as in
    `dpbeam.perturb`. A seed gives the same rows again only on the splits from OpenTable.

    Each element must be one person's row, and depend on that person alone.
    """

    def __init__(
        self,
        *,
        label: str,
        epsilon: float,
        delta: float = Perturbing.delta,
        schema: SchemaLike = None,
        columns: list[str] | None = None,
        exclude: list[str] | None = None,
        mi_weight: float = Perturbing.mi_weight,
        correlation_threshold: float = Perturbing.correlation_threshold,
        noise_type: str = Perturbing.noise_type,
        favor: str = Perturbing.favor,
        calibration: str = Perturbing.calibration,
        learning_share: float = Perturbing.learning_share,
        seed: int | None = None,
        table_schema: TableSchema = None,
        as_text: AsText = False,
    ) -> None:
        super().__init__()
        self._config = from_arguments(PerturbationConfig, locals())
        self._table_schema, self._as_text = table_schema, as_text

    def _calibration(
        self, table: beam.PCollection, facts: TableFacts
    ) -> tuple[beam.PCollection, beam.PCollection]:
        """The key, and the Calibration."""
        config, pipeline = self._config, table.pipeline
        header, label = select_columns(config, facts.header)
        if config.calibration == "source":
            source = SourceCalibration(header, label, config)
            return draw_key(pipeline, config.seed), singleton(pipeline, "Calibration", source)
        job, spending = plan_perturbation(config, facts.header)
        state = table | RunStages(job, facts)
        calibration = state | "Calibrate" >> apply(_calibrate, label, config, spending)
        return key_of(pipeline, job.accountant), calibration

    def expand(self, table: beam.PCollection) -> Perturbed:
        table = _with_blank_rows(table, facts_of(table, self._table_schema))
        facts, workspace = facts_of(table, self._table_schema), Workspace.of(table.pipeline)
        header = select_columns(self._config, facts.header)[0]
        key, calibration = self._calibration(table, facts)
        known = AsSingleton(calibration), AsSingleton(key)
        reading = fold(_Read, header, workspace, *known).with_outputs("summaries", main="held")
        read = whole(table) | "Read" >> reading
        kind = SourceCalibration if self._config.calibration == "source" else RecordCalibration
        summaries = read.summaries | MergePerKey(kind.merge)
        planning = apply(_plan, known[0], AsIter(summaries)).with_outputs("ledger", main="plan")
        plan, ledger = key | "MakePlan" >> planning
        sides = workspace, AsSingleton(plan), AsSingleton(key)
        dealt = (
            read.held
            | "FixIdentities" >> beam.Reshuffle()
            | "Randomize" >> fold(_Randomize, *sides).with_outputs("sizes", main="rows")
        )
        drawn = (
            (dealt.rows, plan | "ListShards" >> apply(_every_shard))
            | "Join" >> beam.Flatten()
            | "Shuffle" >> beam.GroupByKey()
            | "Gather" >> apply(_gather, self._as_text, *sides, AsIter(dealt.sizes))
        )
        data = batches_of(drawn)
        return Perturbed(data, ledger, plan | "Epsilons" >> apply(_epsilons))
