"""Safe mode in Beam: count each window's people by a shuffle, then sample and threshold."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.pvalue import AsIter, AsSingleton
from apache_beam.transforms import window
from apache_beam.utils.windowed_value import PaneInfoTiming

from dpbeam.algorithms.anonymizing.roles import hash_people
from dpbeam.algorithms.anonymizing.safe_counts import ExactWindowCounts
from dpbeam.algorithms.anonymizing.safe_plan import OUTPUT_ROWS, SafePlan
from dpbeam.algorithms.synthesis.sampling import Shard
from dpbeam.privacy.hashing import runs, scramble
from dpbeam.privacy.ledger import Ledger
from dpbeam.privacy.randomness import Key
from dpbeam.transforms.budget import key_of
from dpbeam.transforms.drawn import batches_of
from dpbeam.transforms.local_runner import Workspace
from dpbeam.transforms.routing import KEYED, SECRET, Anonymized, Keyed, Route, Routed, key_in
from dpbeam.transforms.sampling import Drawn
from dpbeam.transforms.wiring import apply, guarded

_CELL_BUCKETS = 16


def _to_buckets(
    plan: SafePlan, buckets: int, timed: bool, workspace: Workspace, batch: Any, times: Any, _: int
) -> Routed:
    """A person's entries go to one bucket. If `timed`, each goes at the time of its window."""
    if batch is None:
        return
    entries = plan.entries(batch, times)
    parts: list[tuple[pa.Table, float | None]] = [(entries, None)]
    if timed:
        windows, lateness = entries["window"].to_numpy(), plan.method.lateness or 0
        parts = [
            (entries.filter(windows == w), int(plan.start_of(w)) + lateness)
            for w in np.unique(windows)
        ]
    for part, at in parts:
        for bucket, rows in _shared_out(part, buckets):
            yield (bucket, workspace.park_table(rows)), at


def _entries(table: beam.PCollection, plan: SafePlan, buckets: int) -> beam.PCollection:
    workspace = Workspace.of(table.pipeline)
    cut = functools.partial(_to_buckets, plan, buckets, not table.is_bounded, workspace)
    return table | "FindCells" >> beam.ParDo(Route(plan.roles, cut, workspace))


def _shared_out(table: pa.Table, buckets: int) -> Iterator[tuple[int, pa.Table]]:
    if "person" in table.column_names:
        hashes = hash_people(table["person"].combine_chunks())
    else:
        windows, cells = (table[name].to_numpy().view(np.uint64) for name in ("window", "cell"))
        hashes = scramble(scramble(windows) + cells)
    for bucket, rows in runs((hashes % np.uint64(buckets)).astype(np.int64)):
        yield bucket, table.take(rows)


class _FirstPane(beam.DoFn):
    """A window is counted once. A second pane would be a second release, with the same coins."""

    def process(self, group: Keyed, pane: Any = beam.DoFn.PaneInfoParam) -> Iterator[Keyed]:
        if pane.index <= 0 and pane.timing != PaneInfoTiming.LATE:
            yield group


def _grouped(keyed: beam.PCollection, label: str) -> beam.PCollection:
    keyed.element_type = KEYED
    groups = keyed | label >> beam.GroupByKey()
    return groups if groups.is_bounded else groups | f"{label}Once" >> beam.ParDo(_FirstPane())


def _exact(group: Keyed, workspace: Workspace) -> pa.Table:
    counts = ExactWindowCounts()
    for parked in group[1]:
        workspace.advance("Counting people", 0)
        counts.add(workspace.fetch_table(parked))
    return counts.take()


def _count(group: Keyed, buckets: int, workspace: Workspace) -> Iterator[Keyed]:
    for bucket, counts in _shared_out(_exact(group, workspace), buckets):
        yield bucket, workspace.park_table(counts)


def _release(group: Keyed, plan: SafePlan, workspace: Workspace, key: Key) -> Iterator[pa.Table]:
    if len(released := plan.release(_exact(group, workspace), key)):
        yield released


def _merge(group: Keyed, workspace: Workspace) -> Iterator[Keyed]:
    yield 0, _exact(group, workspace)


class _ReleaseWindow(beam.DoFn):
    """Keeps the key in its state: Flink cannot checkpoint what waits for a side input."""

    def __init__(self, plan: SafePlan) -> None:
        self._plan = plan

    def process(self, element: Keyed, secret: Any = SECRET) -> Iterator[pa.RecordBatch]:
        plan, key = self._plan, key_in(secret, self._plan.seed)
        with guarded():
            if element[1] is not None:
                yield from map(plan.rows, plan.pieces([plan.release(element[1], key)]))


def publish_stream(table: beam.PCollection, plan: SafePlan) -> Anonymized:
    pipeline, method = table.pipeline, plan.method
    workspace = Workspace.of(pipeline)
    # Shifted by the lateness, so that each window fires once, when that too has passed.
    offset = ((method.start or 0) + (method.lateness or 0)) % (method.window or 1)
    fixed = window.FixedWindows(method.window, offset)
    entries = _entries(table, plan, plan.shards) | "Window" >> beam.WindowInto(fixed)
    counts = _grouped(entries, "GroupByPerson") | "Count" >> apply(_count, 1, workspace)
    windows = (
        _grouped(counts, "GroupByWindow")
        | "Merge" >> apply(_merge, workspace).with_output_types(KEYED)
        | "Unwindow" >> beam.WindowInto(window.GlobalWindows())
    )
    # Drawn at the start, the key is in a checkpoint by the time that the first window closes.
    start = pipeline | "DrawKey" >> beam.Create([(0, None)]).with_output_types(KEYED)
    both = (windows, start) | "WithKey" >> beam.Flatten()
    both.element_type = KEYED
    data = both | "Release" >> beam.ParDo(_ReleaseWindow(plan))
    return Anonymized(data, pipeline | "Ledger" >> beam.Create([plan.ledger()]), None)


def _plan_pieces(key: Key, plan: SafePlan, released: Iterable[pa.Table]) -> Iterator[Any]:
    pieces: list[Any] = list(plan.pieces(released)) or [None]
    for number, piece in enumerate(pieces):
        start = number * OUTPUT_ROWS
        yield Shard(number, len(pieces), start, start + OUTPUT_ROWS), key.tag, piece


def _draw(task: tuple[Shard, str, pa.Table | None], plan: SafePlan) -> Iterator[Drawn]:
    shard, key_tag, piece = task
    yield Drawn(shard, key_tag, plan.empty() if piece is None else plan.rows(piece))


def _safe_ledger(key: Key, plan: SafePlan, released: Iterable[pa.Table]) -> Iterator[Ledger]:
    yield plan.ledger(published=any(True for _ in released), key_tag=key.tag)


def publish_table(table: beam.PCollection, plan: SafePlan, buckets: int) -> Anonymized:
    """Safe mode, over a bounded table in the global window."""
    workspace, key = Workspace.of(table.pipeline), key_of(table.pipeline, plan.accountant)
    entries = _entries(table, plan, buckets)
    counts = _grouped(entries, "GroupByPerson") | "Count" >> apply(_count, _CELL_BUCKETS, workspace)
    released = _grouped(counts, "GroupByCell") | "Release" >> apply(
        _release, plan, workspace, AsSingleton(key)
    )
    drawn = (
        key
        | "PlanPieces" >> apply(_plan_pieces, plan, AsIter(released))
        | "SpreadPieces" >> beam.Reshuffle()
        | "Rows" >> apply(_draw, plan)
    )
    data = batches_of(drawn)
    return Anonymized(data, key | "Ledger" >> apply(_safe_ledger, plan, AsIter(released)), None)
