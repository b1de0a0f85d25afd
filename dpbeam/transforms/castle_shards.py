"""Classic mode in Beam: each shard of people is shuffled whole, or is kept in Beam's state."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import AsIter, TaggedOutput
from apache_beam.transforms import userstate, window
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.utils.timestamp import Timestamp

from dpbeam.algorithms.anonymizing.classic_plan import ClassicPlan
from dpbeam.algorithms.anonymizing.classic_stream import ClassicStream
from dpbeam.algorithms.anonymizing.measures import Measures
from dpbeam.formats.feeds import Arrival
from dpbeam.local.secret_order import in_secret_order
from dpbeam.privacy.hashing import runs
from dpbeam.privacy.ledger import Ledger
from dpbeam.privacy.randomness import Key
from dpbeam.transforms.local_runner import Parked, Workspace
from dpbeam.transforms.routing import KEYED, SECRET, Anonymized, Keyed, Route, Routed, key_in
from dpbeam.transforms.wiring import apply, guarded

_MEASURES = "measures"


class _ToShards:
    """Parks each shard's rows of a batch. Shard 0 counts the malformed records."""

    def __init__(self, plan: ClassicPlan, workspace: Workspace) -> None:
        self._plan, self._workspace, self._dealt = plan, workspace, 0

    def __call__(self, batch: pa.RecordBatch | None, times: Any, malformed: int) -> Routed:
        if malformed:
            yield (0, (None, malformed)), None
        if batch is not None:
            batch = self._plan.conformed(batch)
            shards = self._plan.shards_of(batch, self._dealt)
            self._dealt += len(batch)
            for shard, rows in runs(shards):
                parked = self._workspace.park_table(pa.Table.from_batches([batch.take(rows)]))
                yield (shard, (parked, 0)), None


def _fetched(parts: Iterable[tuple[Parked | None, int]], workspace: Workspace) -> Iterator[Arrival]:
    for parked, malformed in parts:
        yield Arrival(None, malformed)
        for batch in workspace.fetch_table(parked).to_batches() if parked else ():
            workspace.advance("Anonymising", 0)
            yield Arrival(batch)


def _whole_shard(element: Keyed, plan: ClassicPlan, workspace: Workspace) -> Iterator[Any]:
    shard, parts = element
    stream = ClassicStream(plan, key := Key.draw(plan.seed), shard)
    with guarded():
        for batch, malformed, _ in in_secret_order(_fetched(parts, workspace), plan, key, shard):
            workspace.advance("Anonymising", 0)
            yield from stream.add(batch, malformed=malformed)
        yield from stream.flush()
    yield TaggedOutput(_MEASURES, (shard, stream.measures))


_STREAM_END = userstate.TimerSpec("stream_end", TimeDomain.WATERMARK)
_QUIET = userstate.TimerSpec("quiet", TimeDomain.REAL_TIME)
_StateParam = beam.DoFn.StateParam(
    userstate.ReadModifyWriteStateSpec("clusters", beam.coders.StrUtf8Coder())
)
_GroupsParam = beam.DoFn.StateParam(userstate.BagStateSpec("homes", beam.coders.StrUtf8Coder()))
_EndParam, _QuietParam = beam.DoFn.TimerParam(_STREAM_END), beam.DoFn.TimerParam(_QUIET)


class _ClusterStream(beam.DoFn):
    """One ClassicStream for each key. All that it knows is in Beam's state between calls.

    Each published person's group goes to a bag, so that it is written only once.
    """

    def __init__(self, plan: ClassicPlan, workspace: Workspace) -> None:
        self._plan, self._workspace = plan, workspace

    def setup(self) -> None:
        self._last: dict[int, tuple[str, ClassicStream]] = {}

    def _load(self, shard: int, state: Any, groups: Any, secret: Any) -> ClassicStream:
        saved = state.read()
        text, stream = self._last.pop(shard, ("", None))
        if stream and text == saved:  # nothing was rolled back, so spare the parsing
            return stream
        key = key_in(secret, self._plan.seed)
        if not saved:
            return ClassicStream(self._plan, key, shard)
        return ClassicStream.from_json(saved, self._plan, key, shard, groups.read())

    def _run(
        self,
        step: Callable[[ClassicStream], Iterable[pa.RecordBatch]],
        shard: int,
        state: Any,
        groups: Any,
        secret: Any,
        quiet: Any,
    ) -> Iterator[Any]:
        with guarded():
            stream = self._load(shard, state, groups, secret)
            known = stream.people_published
            yield from step(stream)
        if (since := stream.waiting_since()) is not None:
            quiet.set(Timestamp(since + self._plan.wait_seconds))
        else:
            quiet.clear()
        if stream.people_published > known:
            groups.add(stream.assignments_json(known))
        state.write(text := stream.to_json())
        self._last[shard] = text, stream
        yield TaggedOutput(_MEASURES, (shard, stream.measures))

    def process(
        self,
        element: Keyed,
        state: Any = _StateParam,
        groups: Any = _GroupsParam,
        secret: Any = SECRET,
        end: Any = _EndParam,
        quiet: Any = _QuietParam,
    ) -> Iterator[Any]:
        def add(stream: ClassicStream) -> Iterable[pa.RecordBatch]:
            now = time.time()
            for batch, malformed, _ in _fetched([element[1]], self._workspace):
                yield from stream.add(batch, now, malformed)

        yield from self._run(add, element[0], state, groups, secret, quiet)
        end.set(window.GlobalWindow().max_timestamp())

    @userstate.on_timer(_QUIET)
    def when_quiet(
        self,
        shard: Any = beam.DoFn.KeyParam,
        state: Any = _StateParam,
        groups: Any = _GroupsParam,
        secret: Any = SECRET,
        quiet: Any = _QuietParam,
    ) -> Iterator[Any]:
        def expire(stream: ClassicStream) -> Iterable[pa.RecordBatch]:
            # The runner's clock has said that the oldest is due, whatever ours says.
            return stream.expire(
                max(stream.waiting_since() or 0, time.time() - self._plan.wait_seconds)
            )

        yield from self._run(expire, shard, state, groups, secret, quiet)

    @userstate.on_timer(_STREAM_END)
    def at_end(
        self,
        shard: Any = beam.DoFn.KeyParam,
        state: Any = _StateParam,
        groups: Any = _GroupsParam,
        secret: Any = SECRET,
        quiet: Any = _QuietParam,
    ) -> Iterator[Any]:
        yield from self._run(ClassicStream.flush, shard, state, groups, secret, quiet)


def _ledger(
    _: bytes, plan: ClassicPlan, finals: Iterable[tuple[int, Measures]]
) -> Iterator[Ledger]:
    yield plan.ledger(published=any(measures.published for _, measures in finals))


def cluster_shards(table: beam.PCollection, plan: ClassicPlan) -> Anonymized:
    pipeline = table.pipeline
    workspace = Workspace.of(pipeline)
    route = beam.ParDo(Route(plan.roles, _ToShards(plan, workspace), workspace))
    keyed = table | "ShareOut" >> route.with_output_types(KEYED)
    if table.is_bounded:
        keyed |= "WholeShards" >> beam.GroupByKey()
        step = beam.FlatMap(_whole_shard, plan, workspace).with_output_types(Any)
    else:
        step = beam.ParDo(_ClusterStream(plan, workspace))
    data, measures = keyed | "Cluster" >> step.with_outputs(_MEASURES, main="data")
    if not table.is_bounded:
        return Anonymized(data, pipeline | "Ledger" >> beam.Create([plan.ledger()]), measures)
    # A writer needs the columns even if no row comes.
    columns = pipeline | "Columns" >> beam.Create([plan.empty()]).with_output_types(Any)
    start = pipeline | "Start" >> beam.Impulse()
    ledgers = start | "Ledger" >> apply(_ledger, plan, AsIter(measures))
    return Anonymized((data, columns) | "Rows" >> beam.Flatten(), ledgers, measures)
