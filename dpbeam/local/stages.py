"""Runs a job's stages on a table in memory."""

import functools
from collections.abc import Iterable

import pyarrow as pa

from dpbeam.algorithms.stage import Counter, Job, Name, Pass, State
from dpbeam.local.frames import BATCH_ROWS
from dpbeam.local.public_source import check_not_its_source
from dpbeam.privacy.bounding import BoundedTable, bound, partition
from dpbeam.privacy.randomness import Key
from dpbeam.privacy.statistics.base import Part

_BUCKET_BYTES, _MOST_BUCKETS = 32 << 20, 4_096


def buckets_in_memory(size: int) -> int:
    """For so many bytes."""
    return min(1 + size // _BUCKET_BYTES, _MOST_BUCKETS)


def _bounded(job: Job, table: pa.Table, key: Key) -> list[BoundedTable]:
    batches = table.to_batches(BATCH_ROWS)
    if not job.unit.person:
        return [BoundedTable(batch) for batch in batches]
    count = buckets_in_memory(table.nbytes)
    names = job.unit.columns(job.header)
    buckets: dict[int, list[pa.RecordBatch]] = {}
    for batch in batches:
        for bucket, part in partition(job.unit, batch, [field.name for field in names], count):
            buckets.setdefault(bucket, []).append(part)
    pieces = (functools.partial(pa.Table.from_batches, buckets.pop(b)) for b in list(buckets))
    return [bound(job.unit, [piece], key) for piece in pieces]


def run_job(job: Job, table: pa.Table, key: Key) -> State:
    check_not_its_source(job.schema, table)
    return run_passes(job.passes, _bounded(job, table, key), State().plus(*job.known), key)


def run_passes(passes: Iterable[Pass], tables: list[BoundedTable], state: State, key: Key) -> State:
    for step in passes:
        statistics = step.statistics(state)
        counter = Counter(statistics)
        for place, own in enumerate(tables if statistics else ()):
            own = own.afresh()
            counter.count(own)
            if step.recoding:
                tables[place] = step.recoding.recode(state, own)
        parts: dict[Name, list[Part]] = {name: [] for name in statistics}
        for name, number, value in counter.flush():
            parts[name].append((number, statistics[name].finish(value, key)))
        state = step.advance(state, statistics, parts, key)
    return state
