"""A summary for few columns: noisy counts on a grid, cut finer wherever it shows rows."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dpbeam.algorithms.kmeans.axes import BLANK, UNIT
from dpbeam.algorithms.kmeans.inspection import Inspection
from dpbeam.algorithms.kmeans.search import Summary
from dpbeam.algorithms.kmeans.space import Space, fixed
from dpbeam.algorithms.pgm.simplex import onto_simplex
from dpbeam.descriptors.header import Field
from dpbeam.privacy.bounding import BoundedTable
from dpbeam.privacy.curator import Curator
from dpbeam.privacy.statistics.contingency import MarginalTable
from dpbeam.privacy.statistics.marginals import ExactMarginals, Marginals
from dpbeam.privacy.statistics.sums import matrix_of

MAX_BITS = 20
_MAX_BITS_AN_AXIS = 10
_COARSE_SHARE = 0.4
_COARSE_SIGMAS, _FINE_SIGMAS = 2.0, 1.0
"""A box is cut until its parts average so many standard deviations of their noise."""
_MAX_COARSE_BITS, _MAX_FINE_CELLS = 8, 1 << 13
_SURE_SIGMAS = 2
_CAUTION = (0.5, 0.9)


def _most_bits(space: Space) -> list[int]:
    levels = [min(axis.levels, 1 << _MAX_BITS_AN_AXIS) for axis in space.ranges]
    return [math.ceil(math.log2(n)) for n in (*levels, *(a.size for a in space.categories))]


def bits_needed(space: Space) -> int:
    """To cut each number in four, and tell all values of each category apart."""
    most = _most_bits(space)
    return sum(min(bits, 2) for bits in most[: space.numbers]) + sum(most[space.numbers :])


@dataclass(frozen=True)
class Grid:
    """Counts rows by cell. Each bit of a cell's number halves one axis, the coarsest cuts first.

    So any prefix of the bits names a box. A blank number is placed at `fill`.
    """

    space: Space
    fill: np.ndarray

    @functools.cached_property
    def _cuts(self) -> list[int]:
        """The axis that each bit halves. Categories and flags part rows furthest, so go first."""
        numbers = self.space.numbers
        turns = sorted(
            (turn if axis < numbers and bits > 1 else -1, turn, axis)
            for axis, bits in enumerate(_most_bits(self.space))
            for turn in range(bits)
        )
        return [axis for _, _, axis in turns[:MAX_BITS]]

    def _places(self, axis: int) -> list[int]:
        return [len(self._cuts) - 1 - bit for bit, cut in enumerate(self._cuts) if cut == axis]

    def _bin_of(self, axis: int, values: np.ndarray, bits: int) -> np.ndarray:
        if axis < self.space.numbers:
            return ((values + UNIT << bits) // (2 * UNIT)).clip(0, (1 << bits) - 1)
        return (values << bits) // self.space.categories[axis - self.space.numbers].size

    @functools.cached_property
    def _lookups(self) -> list[np.ndarray]:
        """For each axis, the bits that each of its values gives a cell. Negative ones wrap."""
        lookups = []
        for axis in range(len(self.space.axes)):
            values = np.arange(1 << 16).astype(np.int16).astype(np.int32)
            places = self._places(axis)
            if axis < self.space.numbers:
                values[BLANK] = fixed(self.fill[0, axis])
            bins = self._bin_of(axis, values, len(places)) % (1 << len(places))
            spread = np.zeros(1 << len(places), np.int32)
            for bit, place in enumerate(reversed(places)):
                spread |= (np.arange(len(spread), dtype=np.int32) >> bit & 1) << place
            lookups.append(spread[bins])
        return lookups

    @property
    def fields(self) -> list[Field]:
        return self.space.fields

    def __call__(self, table: BoundedTable) -> list[np.ndarray]:
        lines = zip(self._lookups, matrix_of(table.rows), strict=True)
        return [np.asarray(sum(lookup[line] for lookup, line in lines))]

    def statistic(self, cap: int) -> Marginals:
        return Marginals(MarginalTable.one_ways([1 << len(self._cuts)]), self, max_rows=cap)

    def _middles(self, axis: int, bits: int) -> np.ndarray:
        """The mean of the values that each bin of an axis can hold."""
        space = self.space
        if axis < space.numbers:
            levels = space.ranges[axis].levels
            middles = (np.arange(1 << bits)[:, None] + 0.5) / (1 << bits) * 2 - 1
            if levels > 1 << _MAX_BITS_AN_AXIS:
                return middles
            spots = np.linspace(-1, 1, int(levels))[:, None]
            values = fixed(spots[:, 0]).astype(np.int64)
        else:
            size = space.categories[axis - space.numbers].size
            middles = np.full((1 << bits, size), 1 / size)
            spots = np.eye(size)
            values = np.arange(size)
        bins, sums = self._bin_of(axis, values, bits), np.zeros_like(middles)
        np.add.at(sums, bins, spots)
        counts = np.bincount(bins, minlength=1 << bits)[:, None]
        return np.divide(sums, counts, out=middles, where=counts > 0)

    def positions(self, starts: np.ndarray, spans: np.ndarray) -> np.ndarray:
        """The middle of each box, which is the 2**span cells from its start."""
        columns = []
        for axis in range(len(self.space.axes)):
            places = self._places(axis)
            bins, known = np.zeros((2, len(starts)), np.int64)
            for place in places:
                bins = np.where(place >= spans, bins * 2 + (starts >> place & 1), bins)
                known += place >= spans
            levels = [self._middles(axis, bits) for bits in range(len(places) + 1)]
            columns.append(np.concatenate(levels)[(1 << known) - 1 + bins])
        return np.hstack(columns)


def _bits(rows: float, rows_a_part: float, most: int) -> int:
    return min(round(math.log2(max(rows / rows_a_part, 1))), most)


def _stands_out(counts: np.ndarray, variances: np.ndarray, caution: float) -> np.ndarray:
    return counts > np.sqrt(variances) * max(caution * math.log(2 * len(counts)), 1)


def _resolve(
    counts: np.ndarray, variance: float, span: int, caution: float
) -> Iterator[tuple[int, int, float]]:
    """Start, span and rows of each part that stands out, then of runs of the rest that do."""
    variances = np.full(len(counts), variance)
    while True:
        kept = _stands_out(counts, variances, caution)
        yield from ((int(part) << span, span, counts[part]) for part in np.flatnonzero(kept))
        if len(counts) == 1:
            return
        counts, variances = ((x * ~kept).reshape(-1, 2).sum(axis=1) for x in (counts, variances))
        span += 1


def summarize_grid(
    grid: Grid, exact: ExactMarginals, inspection: Inspection, curator: Curator, epsilon: float
) -> Summary:
    """Counts coarse boxes, then parts of each. One row moves one count of each round, by 1."""
    depth, signal = int(math.log2(len(exact[0]))), epsilon / exact.mass
    sigmas = math.sqrt(2) / (signal * np.array([_COARSE_SHARE, 1 - _COARSE_SHARE]))
    bits = _bits(inspection.rows, _COARSE_SIGMAS * sigmas[0], min(depth, _MAX_COARSE_BITS))
    cells, span = np.arange(1 << depth), depth - bits
    boxes = exact[0].regroup(cells >> span, 1 << bits)
    coarse = curator.laplace("grid: coarse", boxes, epsilon * _COARSE_SHARE)

    rows_a_part = max(_FINE_SIGMAS * sigmas[1], inspection.rows / _MAX_FINE_CELLS)
    cuts = np.array(
        [_bits(rows - _SURE_SIGMAS * coarse.sigma, rows_a_part, span) for rows in coarse.values]
    )
    ends = np.cumsum(1 << cuts)
    part_of = (ends - (1 << cuts))[cells >> span] + (
        cells % (1 << span) >> span - cuts[cells >> span]
    )
    counts = exact[0].regroup(part_of, int(ends[-1]))
    fine = curator.laplace("grid: fine", counts, epsilon * (1 - _COARSE_SHARE))
    parts = np.split(fine.values.astype(float), ends[:-1])

    precisions = 1 / coarse.sigma**2, 1 / (fine.sigma**2 * (1 << cuts))
    sums, variances = np.array([own.sum() for own in parts]), 1 / (precisions[0] + precisions[1])
    totals = (coarse.values * precisions[0] + sums * precisions[1]) * variances
    # An empty box that passes for a full one may take a centre. A small table must risk that.
    caution = float(np.interp(math.log2(inspection.rows * signal), (8, 10.5), _CAUTION))
    found = []
    for box in np.flatnonzero(_stands_out(totals, variances, caution)):
        agreeing = parts[box] + (totals[box] - sums[box]) / len(parts[box])
        own = list(_resolve(agreeing, fine.sigma**2, span - cuts[box], caution)) or [(0, span, 1.0)]
        starts, spans, rows = map(np.array, zip(*own, strict=True))
        found.append(((box << span) + starts, spans, onto_simplex(rows, totals[box])))
    if not found:
        return Summary(grid.fill, np.array([inspection.rows]))
    starts, spans, rows = map(np.concatenate, zip(*found, strict=True))
    return Summary(grid.positions(starts, spans)[rows > 0], rows[rows > 0])
