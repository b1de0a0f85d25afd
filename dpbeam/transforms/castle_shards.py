"""Classic mode in Beam: a stateful DoFn for each shard of people, drained by timers."""

import time
from collections.abc import Iterable, Iterator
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
from dpbeam.algorithms.hashing import runs
from dpbeam.privacy.ledger import Ledger
from dpbeam.privacy.randomness import Key
from dpbeam.transforms.local_runner import Workspace
from dpbeam.transforms.routing import KEYED, SECRET, Anonymized, Keyed, Route, Routed, key_in
from dpbeam.transforms.wiring import apply, guarded

_MEASURES = "measures"


class _ToShards:
    def __init__(self, plan: ClassicPlan, shards: int, workspace: Workspace) -> None:
        self._plan, self._shards, self._workspace = plan, shards, workspace
        self._dealt = 0

    def __call__(self, batch: pa.RecordBatch | None, times: Any, malformed: int) -> Routed:
        if malformed:
            yield (0, (None, malformed)), None
        if batch is not None:
            batch = self._plan.conformed(batch)
            shards = self._plan.shards_of(batch, self._shards, self._dealt)
            self._dealt += len(batch)
            for shard, rows in runs(shards):
                parked = self._workspace.park_table(pa.Table.from_batches([batch.take(rows)]))
                yield (shard, (parked, 0)), None


_STATE = userstate.ReadModifyWriteStateSpec("clusters", beam.coders.StrUtf8Coder())
_END = userstate.TimerSpec("end", TimeDomain.WATERMARK)
_STREAM_END = userstate.TimerSpec("stream_end", TimeDomain.WATERMARK)
_QUIET = userstate.TimerSpec("quiet", TimeDomain.REAL_TIME)
_StateParam = beam.DoFn.StateParam(_STATE)
_EndParam, _QuietParam = beam.DoFn.TimerParam(_END), beam.DoFn.TimerParam(_QUIET)
_StreamEndParam = beam.DoFn.TimerParam(_STREAM_END)


class _Shards(beam.DoFn):
    """One ClassicStream for each key. All that it knows is in Beam's state between calls."""

    def __init__(self, plan: ClassicPlan, seed: int | None, workspace: Workspace) -> None:
        self._plan, self._seed, self._workspace = plan, seed, workspace

    def setup(self) -> None:
        self._last: dict[int, tuple[str, ClassicStream]] = {}

    def _load(self, shard: int, state: Any, secret: Any) -> ClassicStream:
        saved = state.read()
        text, stream = self._last.pop(shard, ("", None))
        if stream and text == saved:  # nothing was rolled back, so spare the parsing
            return stream
        key = key_in(secret, self._seed)
        if not saved:
            return ClassicStream(self._plan, key, shard)
        return ClassicStream.from_json(saved, self._plan, key, shard)

    def _save(self, shard: int, stream: ClassicStream, state: Any) -> None:
        state.write(text := stream.to_json())
        self._last[shard] = text, stream

    def _add(self, stream: ClassicStream, rows: Any, now: float | None) -> Iterator[pa.RecordBatch]:
        parked, malformed = rows
        stream.skip(malformed)
        for batch in self._workspace.fetch_table(parked).to_batches() if parked else ():
            self._workspace.advance("Anonymising", 0)
            yield from stream.add(batch, now)

    def _finish(self, shard: int, state: Any, secret: Any) -> Iterator[Any]:
        with guarded():
            stream = self._load(shard, state, secret)
            yield from stream.flush()
            self._save(shard, stream, state)
        yield TaggedOutput(_MEASURES, (shard, stream.measures))


class _Bounded(_Shards):
    def process(
        self,
        element: Keyed,
        state: Any = _StateParam,
        secret: Any = SECRET,
        end: Any = _EndParam,
    ) -> Iterator[Any]:
        with guarded():
            stream = self._load(element[0], state, secret)
            yield from self._add(stream, element[1], None)
            self._save(element[0], stream, state)
        end.set(window.GlobalWindow().max_timestamp())

    @userstate.on_timer(_END)
    def at_end(
        self, shard: Any = beam.DoFn.KeyParam, state: Any = _StateParam, secret: Any = SECRET
    ) -> Iterator[Any]:
        yield from self._finish(shard, state, secret)


class _Unbounded(_Shards):
    def __init__(self, plan: ClassicPlan, seed: int | None, workspace: Workspace, wait: float):
        super().__init__(plan, seed, workspace)
        self._wait = wait

    def _pause(self, shard: int, stream: ClassicStream, state: Any, quiet: Any) -> TaggedOutput:
        if (since := stream.waiting_since()) is not None:
            quiet.set(Timestamp(since + self._wait))
        else:
            quiet.clear()
        self._save(shard, stream, state)
        return TaggedOutput(_MEASURES, (shard, stream.measures))

    def process(
        self,
        element: Keyed,
        state: Any = _StateParam,
        secret: Any = SECRET,
        end: Any = _StreamEndParam,
        quiet: Any = _QuietParam,
    ) -> Iterator[Any]:
        with guarded():
            stream = self._load(element[0], state, secret)
            yield from self._add(stream, element[1], time.time())
            yield self._pause(element[0], stream, state, quiet)
        end.set(window.GlobalWindow().max_timestamp())

    @userstate.on_timer(_QUIET)
    def when_quiet(
        self,
        shard: Any = beam.DoFn.KeyParam,
        state: Any = _StateParam,
        secret: Any = SECRET,
        quiet: Any = _QuietParam,
    ) -> Iterator[Any]:
        with guarded():
            stream = self._load(shard, state, secret)
            if (since := stream.waiting_since()) is not None:
                # The runner's clock has said that the oldest is due, whatever ours says.
                yield from stream.expire(max(since, time.time() - self._wait))
            yield self._pause(shard, stream, state, quiet)

    @userstate.on_timer(_STREAM_END)
    def at_end(
        self,
        shard: Any = beam.DoFn.KeyParam,
        state: Any = _StateParam,
        secret: Any = SECRET,
        quiet: Any = _QuietParam,
    ) -> Iterator[Any]:
        quiet.clear()
        yield from self._finish(shard, state, secret)


def _classic_ledger(
    _: bytes, plan: ClassicPlan, seeded: bool, shards: int, finals: Iterable[tuple[int, Measures]]
) -> Iterator[Ledger]:
    yield plan.ledger(seeded, published=any(m.published for _, m in finals), shards=shards)


def cluster_shards(
    table: beam.PCollection, plan: ClassicPlan, seed: int | None, shards: int, wait: float
) -> Anonymized:
    pipeline = table.pipeline
    workspace = Workspace.of(pipeline)
    route = beam.ParDo(Route(plan.roles, _ToShards(plan, shards, workspace), workspace))
    step: _Shards = _Unbounded(plan, seed, workspace, wait)
    if table.is_bounded:
        step = _Bounded(plan, seed, workspace)
    keyed = table | "ShareOut" >> route.with_output_types(KEYED)
    data, measures = keyed | "Cluster" >> beam.ParDo(step).with_outputs(_MEASURES, main="data")
    if not table.is_bounded:
        ledger = plan.ledger(seed is not None, shards=shards)
        return Anonymized(data, pipeline | "Ledger" >> beam.Create([ledger]), measures)
    # A writer needs the columns even if no row comes.
    empty = ClassicStream(plan, Key.draw()).empty()
    columns = pipeline | "Columns" >> beam.Create([empty]).with_output_types(Any)
    ledgers = (
        pipeline
        | "Start" >> beam.Impulse()
        | "Ledger" >> apply(_classic_ledger, plan, seed is not None, shards, AsIter(measures))
    )
    return Anonymized((data, columns) | "Rows" >> beam.Flatten(), ledgers, measures)
