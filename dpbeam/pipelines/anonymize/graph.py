"""Runs safe mode, or several classic shards, from files to files as a Beam graph."""

import contextlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import NamedTuple

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import AsIter

from dpbeam.algorithms.anonymizing.classic_plan import ClassicPlan
from dpbeam.algorithms.anonymizing.classic_stream import ClassicStream
from dpbeam.algorithms.anonymizing.measures import Measures
from dpbeam.algorithms.anonymizing.safe_plan import SafePlan
from dpbeam.errors import UserError
from dpbeam.formats import feeds
from dpbeam.formats.files import explained
from dpbeam.formats.outlets import WholeTable
from dpbeam.formats.sink import Destination, Part, Sink
from dpbeam.formats.source import Source
from dpbeam.local.secret_order import in_secret_order
from dpbeam.pipelines.anonymize.job import STAGE, Job, Outcome
from dpbeam.pipelines.anonymize.opening import open_stored, plan_and_sink
from dpbeam.pipelines.engine import Engine
from dpbeam.privacy.ledger import check_one_key
from dpbeam.privacy.randomness import Key
from dpbeam.transforms.local_runner import Workspace
from dpbeam.transforms.reading import OpenTable
from dpbeam.transforms.safe_windows import publish_table
from dpbeam.transforms.tables import TableFacts, buckets_for
from dpbeam.transforms.wiring import apply
from dpbeam.transforms.writing import CommitTable


class _StagedShard(NamedTuple):
    shard: int
    key_tag: str
    parts: list[Part]
    measures: Measures


def _keyed_shards(_: bytes, plan: ClassicPlan) -> Iterator[tuple[int, Key]]:
    key = Key.draw(plan.seed)
    return ((shard, key) for shard in range(plan.shards))


def _run_shard(
    task: tuple[int, Key], plan: ClassicPlan, source: Source, sink: Sink, workspace: Workspace
) -> Iterator[_StagedShard]:
    """Each shard reads the whole input. That is far quicker than clustering its own part of it,
    and a seed then gives the same rows on any runner."""
    shard, key = task
    stream, table = ClassicStream(plan, key, shard), WholeTable(sink)

    def write(batches: Iterable[pa.RecordBatch]) -> None:
        for batch in batches:
            with workspace.writing():
                table.write(batch)

    def own() -> Iterator[feeds.Arrival]:
        seen = 0
        for batch, malformed, _ in feeds.read_files(source, plan.roles.columns.names):
            if batch is not None:
                batch, first, seen = plan.conformed(batch), seen, seen + len(batch)
                batch = batch.filter(plan.shards_of(batch, first) == shard)
            yield feeds.Arrival(batch, 0 if shard else malformed)

    for batch, malformed, share in in_secret_order(own(), plan, key, shard):
        workspace.advance(STAGE, share / plan.shards)
        write(stream.add(batch, malformed=malformed))
    write(stream.flush())
    with workspace.writing():
        parts = table.staged()
    yield _StagedShard(shard, key.tag, parts, stream.measures)


def _commit(
    _: bytes, plan: ClassicPlan, sink: Sink, workspace: Workspace, done: Iterable[_StagedShard]
) -> Iterator[None]:
    shards, place = sorted(done, key=lambda item: item.shard), sink.destination
    check_one_key(item.key_tag for item in shards)
    if [item.shard for item in shards] != list(range(plan.shards)):
        raise UserError("The runner lost or doubled a shard, so nothing was released. Run again.")
    measures = Measures.total(item.measures for item in shards)
    ledger = plan.ledger(published=bool(measures.published))
    parts = [part for item in shards for part in item.parts]
    with workspace.writing():
        place.pledge(shards[0].key_tag)
        with explained("write", place.path), place.files.create(_measures_path(place)) as out:
            out.write(json.dumps(asdict(measures)).encode())
        sink.commit(parts or [sink.write_part(plan.empty())], ledger.to_json())
    yield None


def _measures_path(place: Destination) -> str:
    """The measures stay out of the ledger, so they come home by a file of their own."""
    return f"{place.staging}-measures"


def anonymize_on_beam(job: Job, engine: Engine) -> Outcome:
    engine.check_reachable(job.input, job.output)
    source = open_stored(job)
    plan, sink = plan_and_sink(job, source)
    place = sink.destination
    if isinstance(plan, SafePlan):
        if engine.history:  # the engine books the terms of the accountant that the graph uses
            plan.accountant.terms = plan.in_all_windows()

        def build_safe(pipeline: beam.Pipeline) -> None:
            table = pipeline | OpenTable(job.input, source.options)
            published = publish_table(table, plan, buckets_for(TableFacts(source.header, source)))
            published.data | "WriteTable" >> CommitTable(sink, published.ledger)

        return Outcome(engine.release(build_safe, place), totals=engine.totals)

    def build_classic(pipeline: beam.Pipeline) -> None:
        workspace, start = Workspace.of(pipeline), pipeline | "Start" >> beam.Impulse()
        done = (
            start
            | "DrawKey" >> apply(_keyed_shards, plan)
            | "SpreadShards" >> beam.Reshuffle()
            | "Cluster" >> apply(_run_shard, plan, source, sink, workspace)
        )
        start | "Commit" >> apply(_commit, plan, sink, workspace, AsIter(done))

    try:
        if (ledger := engine.release(build_classic, place)) is None:
            return Outcome(None)
        with explained("read", _measures_path(place)), place.files.open(_measures_path(place)) as f:
            return Outcome(ledger, Measures(**json.loads(f.read())))
    finally:
        with contextlib.suppress(OSError):
            place.files.remove(_measures_path(place))
