"""An exact histogram of any floats, on a public grid, in bounded space.

A float's bits order it, so a prefix of them names a cell: the exponent and 10 more bits give 1,024
cells to each doubling. That is too coarse for latitudes or one year's dates, so four finer levels
follow. Each keeps only a ring of 4,096 cells, and wraps round. A ring is read only over ranges
that share none of its cells, so a row counts in at most one of them.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dpbeam.descriptors.header import Field
from dpbeam.descriptors.parsing.cells import Cells
from dpbeam.privacy.bounding import BoundedTable
from dpbeam.privacy.exact import Exact
from dpbeam.privacy.statistics.base import Part, Statistic
from dpbeam.privacy.statistics.sparse_marginals import Sparse, add_sparse, total_by_cell
from dpbeam.privacy.statistics.value_counts import ExactValues

MANTISSA_BITS = 52
LEVELS = (10, 16, 22, 28, 34)
"""Bits of the mantissa that each level keeps."""
RING = 4_096
_SIGN_SHIFT, _LEVEL_SHIFT = 22, 23
_ZERO_CELL = len(LEVELS) << _LEVEL_SHIFT
_RIVALS = ((".", ","), ("dmy", "mdy"))
_BATCHES_HELD = 4


def magnitude(bits: np.ndarray) -> np.ndarray:
    """The non-negative floats with these bits."""
    return np.ascontiguousarray(bits, np.int64).view(np.float64)


def cell_width(level: int) -> int:
    return 1 << (MANTISSA_BITS - LEVELS[level])


def level_of(bits: int) -> int:
    """The coarsest level that has a cell starting at these bits, or else the finest."""
    return next((i for i in range(len(LEVELS)) if not bits % cell_width(i)), len(LEVELS) - 1)


def on_grid(values: np.ndarray, counts: np.ndarray) -> Sparse:
    """NaN is left out. Counts may be negative, to take rows out of another histogram."""
    parts = [(np.array([_ZERO_CELL]), counts[values == 0].sum(keepdims=True))]
    for negative, chosen in enumerate((values > 0, values < 0)):
        if not chosen.any():
            continue
        bits, weights = np.abs(values[chosen]).view(np.int64), counts[chosen]
        for level, kept in enumerate(LEVELS):
            cells = bits >> (MANTISSA_BITS - kept)
            cells = cells % RING if level else cells
            first = cells.min()
            totals = np.bincount(cells - first, weights)
            used = np.flatnonzero(totals)
            base = level << _LEVEL_SHIFT | negative << _SIGN_SHIFT
            parts.append((base + first + used, totals[used].astype(np.int64)))
    return total_by_cell(*map(np.concatenate, zip(*parts, strict=True)))


def _collide(firsts: np.ndarray, lengths: np.ndarray) -> bool:
    """Whether these runs of cells pass over some cell of a ring twice."""
    order = np.argsort(places := firsts % RING)
    return bool((np.diff(places[order], append=places.min() + RING) < lengths[order]).any())


class ExactHistogram:
    """One quantity on the grid. A unit has at most `mass` rows in it."""

    def __init__(self, sparse: Sparse, mass: int) -> None:
        (self._cells, self._counts), self._mass = sparse, mass

    def _between(self, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        running = np.concatenate([[0], np.cumsum(self._counts)])
        before, upto = (running[np.searchsorted(self._cells, ends)] for ends in (starts, stops))
        return upto - before

    def _count(self, negative: bool, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        if not len(starts):
            return np.zeros(0, np.int64)
        level = level_of(int(np.bitwise_or.reduce(starts | stops)))
        width = cell_width(level)
        first, length = starts // width, (stops - starts) // width
        is_cut = ((starts | stops) % width).any()
        if is_cut or (starts[1:] < stops[:-1]).any() or (level and _collide(first, length)):
            raise RuntimeError("ranges that overlap or cut a cell would count a row twice")
        base = level << _LEVEL_SHIFT | negative << _SIGN_SHIFT
        if level == 0:
            return self._between(base + first, base + first + length)
        first = first % RING
        end = first + length
        wrapped = self._between(np.full(len(end), base), base + (end - RING).clip(0))
        return self._between(base + first, base + end.clip(max=RING)) + wrapped

    def count(self, below: np.ndarray, above: np.ndarray) -> Exact:
        """The rows in each range of bits below zero, in each above it, and then at zero.

        Ranges are rows of (start, stop): sorted, aligned to the grid, and disjoint there.
        """
        zeros = self._counts[self._cells == _ZERO_CELL].sum(keepdims=True)
        counts = [self._count(True, *below.T), self._count(False, *above.T), zeros]
        return Exact.histogram(np.concatenate(counts), self._mass)

    def total(self) -> Exact:
        counted = (self._cells == _ZERO_CELL) | (self._cells < 1 << _LEVEL_SHIFT)
        return Exact.histogram(self._counts[counted].sum(keepdims=True), self._mass)


class Quantity(NamedTuple):
    """The ways of reading a column as numbers. Each must follow from one cell alone."""

    field: Field
    readings: Sequence[str]
    read: Callable[[Cells, str], np.ndarray]


_Grids = dict[str, Sparse]
"""By reading. Cells that two rival readings agree on are kept once, under both names."""


def _merged(grids: Iterable[_Grids]) -> _Grids:
    grids = list(grids)
    names = {name for own in grids for name in own}
    return {name: add_sparse(own[name] for own in grids if name in own) for name in names}


@dataclass(frozen=True, repr=False)
class ExactMagnitudes:
    _statistic: "Magnitudes"
    _grids: Mapping[int, _Grids]

    def histogram(
        self, column: int, values: ExactValues | None, reading: str, texts: Sequence[str]
    ) -> ExactHistogram:
        """Of the rows that have none of `texts`, which `values` released for the same column."""
        quantity = self._statistic.quantities[column]
        if reading not in quantity.readings:
            raise RuntimeError("rows would be taken out of a histogram that they never entered")
        grids = self._grids.get(column, {}).items()
        parts = [sparse for name, sparse in grids if reading in name.split()]
        if values and texts:
            read = quantity.read(Cells(pa.array(texts, pa.string())), reading)
            parts.append(on_grid(read, -values._counts_of(column, texts)))
        return ExactHistogram(add_sparse(parts), self._statistic.max_rows)


@dataclass(frozen=True)
class Magnitudes(Statistic):
    """A histogram on the grid for each reading of each column."""

    quantities: Mapping[int, Quantity]

    @property
    def fields(self) -> Sequence[Field]:
        return [quantity.field for quantity in self.quantities.values()]

    def zero(self) -> dict[int, list[_Grids]]:
        return {column: [] for column in self.quantities}

    def _add(self, accumulator: dict[int, list[_Grids]], table: BoundedTable) -> None:
        for column, quantity in self.quantities.items():
            distinct = table.distinct(quantity.field)
            cells, counts = distinct.cells, distinct.counts
            read = {reading: quantity.read(cells, reading) for reading in quantity.readings}
            for pair in (pair for pair in _RIVALS if set(pair) <= set(read)):
                agreed = read[pair[0]] == read[pair[1]]
                read[" ".join(pair)] = np.where(agreed, read[pair[0]], np.nan)
                read |= {reading: np.where(agreed, np.nan, read[reading]) for reading in pair}
            held = accumulator[column]
            held.append({r: on_grid(v, counts) for r, v in read.items() if not np.isnan(v).all()})
            if len(held) > _BATCHES_HELD:
                held[:] = [_merged(held)]

    def parts(self, accumulator: dict[int, list[_Grids]], buckets: int) -> Iterator[Part]:
        return ((column, _merged(held)) for column, held in accumulator.items() if any(held))

    def merge(self, values: Iterable[_Grids]) -> _Grids:
        return functools.reduce(lambda total, more: _merged([total, more]), values)

    def result(self, parts: Iterable[Part]) -> ExactMagnitudes:
        return ExactMagnitudes(self, dict(iter(parts)))
