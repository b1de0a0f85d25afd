"""What may be asked of a sample: how many of its rows break each of some candidate rules.

Every count here rises by 0 or 1 when a row is added. The sensitivity of a search rests on that.
"""

import abc
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dpbeam.descriptors.draft import Draft
from dpbeam.descriptors.expressions import Expression
from dpbeam.descriptors.lookups import Partition, count_keys, keys_of
from dpbeam.descriptors.rule_checking import breaks, has_result, passes, value_of
from dpbeam.descriptors.rules import Derived, Exclusion, Rule, Test

_DENSE_CELLS_A_ROW = 8
_CHUNK_ROWS = 8_192


class Predicate(abc.ABC):
    """A candidate rule, perhaps with a constant or a table that is left open."""

    @abc.abstractmethod
    def breaking(self, rows: Draft) -> int:
        """The fewest rows that break it, however that is filled in."""

    def breaking_up_to(self, rows: Draft, most: int) -> int:
        return min(self.breaking(rows), most)

    @property
    def needed(self) -> tuple[str, ...]:
        """It says little or nothing of a row that lacks a value in one of these columns."""
        return ()


@dataclass(frozen=True)
class OfExpression(Predicate):
    expression: Expression
    names: tuple[str, ...]

    @property
    def needed(self) -> tuple[str, ...]:
        return self.names


@dataclass(frozen=True)
class Holds(Predicate):
    rule: Rule
    as_recorded: bool = True

    @property
    def needed(self) -> tuple[str, ...]:
        return () if isinstance(self.rule, Exclusion) else self.rule.columns

    def breaking(self, rows: Draft) -> int:
        broken = breaks(self.rule, rows, as_recorded=self.as_recorded)
        if isinstance(self.rule, Derived) and not self.as_recorded:
            broken = broken & has_result(self.rule, rows)
        return int(np.count_nonzero(broken))


@dataclass(frozen=True)
class Between(OfExpression):
    """An expression in the columns `names` lies between two constants."""

    low: float
    high: float

    def breaking(self, rows: Draft) -> int:
        values = value_of(self.expression, self.names, rows)
        return int(np.count_nonzero(values < self.low) + np.count_nonzero(values > self.high))


@dataclass(frozen=True)
class Close(OfExpression):
    """The first column is within a constant and a share of itself from an expression."""

    absolute: float
    relative: float

    def breaking(self, rows: Draft) -> int:
        own, values = (value_of(e, self.names, rows) for e in (self.names[0], self.expression))
        gaps = np.abs(own - values)
        beyond = gaps > self.absolute + self.relative * np.abs(own)
        return int(np.count_nonzero(beyond & (gaps < np.inf)))


@dataclass(frozen=True)
class Narrow(OfExpression):
    """An expression lies in some range that is `width` wide. Rows with no finite value keep it."""

    width: float

    def breaking(self, rows: Draft) -> int:
        return self.breaking_up_to(rows, rows.rows)

    def breaking_up_to(self, rows: Draft, most: int) -> int:
        values = value_of(self.expression, self.names, rows)
        values = np.sort(values[np.isfinite(values)])
        ends, held = values + self.width, len(values) - most
        if held > 0 and not (values[held:] <= ends[:most]).any():
            return most
        inside = np.searchsorted(values, ends, side="right") - np.arange(len(values))
        return min(len(values) - int(inside.max(initial=0)), most)


def _cells(partition: Partition, rows: Draft) -> tuple[np.ndarray, np.ndarray]:
    """Each row's cell, and whether it has a value."""
    known = {} if rows.known is None else rows.known
    if partition not in known:
        has_value = rows.columns[partition.column].has_value(rows.codes[partition.column])
        known[partition] = partition.cells(rows).astype(np.int64), has_value
    return known[partition]


def _pairs(sources: Sequence[Partition], target: Partition, rows: Draft) -> tuple[np.ndarray, int]:
    """The pairs of key and target, of the rows whose sources have values; and the target's size."""
    cells, given = zip(*(_cells(source, rows) for source in sources), strict=True)
    size = target.size(rows.columns[target.column])
    pairs = keys_of(cells, sources, rows.columns) * size + _cells(target, rows)[0]
    return pairs[np.logical_and.reduce(given)], size


@dataclass(frozen=True)
class Determines(Predicate):
    """Each combination of the sources has one cell of the target. Rows outside their group's
    majority break it."""

    sources: tuple[Partition, ...]
    target: Partition

    @property
    def needed(self) -> tuple[str, ...]:
        return tuple(own.column for own in (self.target, *self.sources))

    def breaking(self, rows: Draft) -> int:
        (pairs, size), keys = (
            _pairs(self.sources, self.target, rows),
            count_keys(self.sources, rows.columns),
        )
        if keys * size <= _DENSE_CELLS_A_ROW * len(pairs):
            counts = np.bincount(pairs, minlength=keys * size).reshape(keys, size)
            return len(pairs) - int(counts.max(axis=1).sum())
        pairs, counts = np.unique(pairs, return_counts=True)
        starts = np.flatnonzero(np.diff(pairs // size, prepend=-1))
        return int(counts.sum() - np.maximum.reduceat(counts, starts).sum()) if len(pairs) else 0


@dataclass(frozen=True)
class Confines(Predicate):
    """The amounts of each value of the source lie in one run of the target's ranges."""

    source: Partition
    target: Partition
    lengths: tuple[int, ...]
    """Of the run, for each cell of the source."""

    @property
    def needed(self) -> tuple[str, ...]:
        return self.target.column, self.source.column

    def breaking(self, rows: Draft) -> int:
        (pairs, size), ranges = _pairs([self.source], self.target, rows), len(self.target.lows)
        counts = np.bincount(pairs, minlength=len(self.lengths) * size).reshape(-1, size)
        running = np.pad(counts[:, :ranges].cumsum(axis=1), ((0, 0), (1, 0)))
        ends = (np.arange(ranges) + np.array(self.lengths)[:, None]).clip(max=ranges)
        runs = np.take_along_axis(running, ends, axis=1) - running[:, :ranges]
        return int(running[:, -1].sum() - runs.max(axis=1).sum())


def is_given(name: str, rows: Draft) -> np.ndarray:
    known = {} if rows.known is None else rows.known
    if (key := ("is given", name)) not in known:
        column = rows.columns[name]
        known[key] = (
            ~np.isnan(rows.amount(name)) if column.binned else column.has_value(rows.codes[name])
        )
    return known[key]


@dataclass(frozen=True)
class Supported(Predicate):
    """A rule on columns that are never given together would hold in every row. So the rows that
    have `column`, and lack another that is needed, break it too, once they pass an `allowance`."""

    inner: Predicate
    column: str
    allowance: int

    def breaking(self, rows: Draft) -> int:
        return self.breaking_up_to(rows, rows.rows)

    def breaking_up_to(self, rows: Draft, most: int) -> int:
        if (count := self.inner.breaking_up_to(rows, most)) == most:
            return most
        whole = np.logical_and.reduce([is_given(name, rows) for name in self.inner.needed])
        lacking = int(np.count_nonzero(is_given(self.column, rows) & ~whole))
        return min(max(count, lacking - self.allowance), most)


def rows_meeting_both(tests: Sequence[Test], rows: Draft) -> np.ndarray:
    """For each two of the tests and their negations, which follow them in the same order."""
    both = np.zeros((len(tests), len(tests)), np.int64)
    met = np.array([passes(test, rows) for test in tests])
    for first in range(0, rows.rows, _CHUNK_ROWS):
        chunk = met[:, first : first + _CHUNK_ROWS].astype(np.float32)  # such small sums are exact
        both += (chunk @ chunk.T).astype(np.int64)
    each = both.diagonal()[:, None]
    return np.block([[both, each - both], [each.T - both, rows.rows - each - each.T + both]])
