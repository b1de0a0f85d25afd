"""Counts statistics as a runner does, and shows the exact values behind their results."""

import functools

import numpy as np
import pyarrow as pa

from dpbeam.privacy.bounding import BoundedTable, bound, partition
from dpbeam.privacy.exact import Exact
from dpbeam.privacy.randomness import Key
from dpbeam.privacy.statistics.contingency import MarginalTable
from dpbeam.privacy.statistics.marginals import ExactMarginals

KEY = Key.draw(0)


def by_unit(unit, table, buckets=1, pieces=1, key=KEY):
    parts = {}
    for batch in table.to_batches(max(1, -(-len(table) // pieces))):
        for bucket, part in partition(unit, batch, table.column_names, buckets):
            parts.setdefault(bucket, []).append(functools.partial(pa.table, part))
    return [bound(unit, own, key) for own in parts.values()]


def merged_parts(statistic, tables, buckets=1):
    """Each table is one worker's."""
    parts = {}
    for table in tables:
        accumulator = statistic.zero()
        statistic.count(accumulator, table if type(table) is BoundedTable else BoundedTable(table))
        for number, value in statistic.parts(accumulator, buckets):
            parts.setdefault(number, []).append(value)
    return {number: statistic.merge(iter(values)) for number, values in parts.items()}


def result_of(statistic, tables, buckets=1):
    parts = merged_parts(statistic, tables, buckets).items()
    return statistic.result((number, statistic.finish(value, KEY)) for number, value in parts)


def histogram(counts, mass=1):
    return Exact.histogram(np.asarray(counts), mass)


def one_ways(*counts):
    return ExactMarginals(MarginalTable.one_ways(list(map(len, counts))), np.concatenate(counts), 1)
