"""Sums of points in fixed point, by group, and votes on the cells that were no points."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from dpbeam.descriptors.header import Field
from dpbeam.privacy.bounding import BoundedTable
from dpbeam.privacy.exact import Exact, Sensitivity
from dpbeam.privacy.statistics.base import DenseStatistic

UNIT = 1 << 14
"""1 in fixed point. A number's range runs from -UNIT to UNIT."""
RINGS = 14
VOTES = 12
"""A row shares so many votes among its flawed cells, so wide tables cost no more."""
_RING_RATIO = 2**0.5
_WHOLE = 1 << 10
"""A weight of 1, in fixed point."""


def matrix_of(batch: pa.RecordBatch) -> np.ndarray:
    """A line for each column."""
    return np.stack([column.to_numpy() for column in batch.columns])


class Points(Protocol):
    """A table whose columns are `numbers` numbers in fixed point, and then codes of categories."""

    @property
    def fields(self) -> Sequence[Field]: ...

    @property
    def numbers(self) -> int: ...

    @property
    def width(self) -> int:
        """The numbers, and each value of each category."""

    @property
    def blocks(self) -> Sequence[slice]:
        """Where each category lies in that width."""

    def chunks(self, points: np.ndarray, centres: int, least: int) -> Iterator[Any]:
        """Each has the `numbers`, `blanks` and `codes` of some rows."""

    def encode(self, batch: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray]:
        """From the cells of the input: the points, and the kind of each cell's flaw, or 0."""


class Grouping(Protocol):
    """Puts each point in one group, by that point alone."""

    @property
    def groups(self) -> int: ...

    @property
    def anchors(self) -> np.ndarray:
        """What numbers are measured from, in fixed point: a line for each group, or one for all."""

    def group_of(self, chunk: Any) -> np.ndarray: ...


def ring_edges(numbers: int) -> np.ndarray:
    """Rising L1 lengths. The last is the longest that any offset can have."""
    return np.ceil(2 * UNIT * numbers / _RING_RATIO ** np.arange(RINGS)[::-1]).astype(np.int64)


@dataclass(frozen=True, repr=False)
class ExactSums:
    """Each array has a line for each group, and a unit has at most `rows` rows in them."""

    _counts: np.ndarray
    """Rows, by ring."""
    _offsets: np.ndarray
    """Sums of the rows' offsets from their anchor, by ring and number column."""
    _blanks: np.ndarray
    """Rows without a value, by number column."""
    _values: np.ndarray
    """Rows with each value of each category."""
    rows: int
    categories: int

    def sizes(self) -> Exact:
        return Exact.histogram(self._counts.sum(axis=1), self.rows)

    def rings(self) -> Exact:
        return Exact.histogram(self._counts.sum(axis=0), self.rows)

    def values(self) -> Exact:
        norms = self.categories * self.rows, self.categories * self.rows**2
        return Exact(self._values, Sensitivity(*norms, self.rows))

    def merged(self, starts: Sequence[int]) -> "ExactSums":
        """Runs of groups as one. They must share their anchor."""
        arrays = self._counts, self._offsets, self._blanks, self._values
        counts, offsets, blanks, values = (np.add.reduceat(array, starts) for array in arrays)
        return ExactSums(counts, offsets, blanks, values, self.rows, self.categories)

    def clipped(self, radius: int, coarse: int) -> tuple[Exact, float]:
        """Sums of offsets and counts of blanks, in units of `coarse`; and what a blank counts for.

        A ring beyond the radius is scaled down to it. A row with b blanks in p numbers then has an
        offset of at most radius·(p - b)/p, and each blank counts for radius/p. So one row moves the
        whole by at most `radius` in L1, and by 1 more for each of its p cells if sums are rounded.
        """
        _, rings, numbers = self._offsets.shape
        edges = ring_edges(numbers) if rings > 1 else np.array([UNIT * numbers])
        weights, blank = np.minimum(_WHOLE, _WHOLE * radius // edges), _WHOLE * radius // numbers
        total = np.stack([np.einsum("grp,r->gp", self._offsets, weights), self._blanks * blank])
        rounds = coarse > 1 or bool((weights < _WHOLE).any()) or rings > 1
        mass = self.rows * (-(-radius // coarse) + numbers * rounds)
        return Exact.histogram(total // (_WHOLE * coarse), mass), blank / (_WHOLE * coarse)


@dataclass(frozen=True)
class Sums(DenseStatistic):
    """If `clipped`, numbers are summed as offsets from their anchor, and apart for each ring of L1
    length. A radius to clip at can then be chosen after the pass. Otherwise the anchor is 0."""

    space: Points
    grouping: Grouping
    clipped: bool

    @property
    def fields(self) -> Sequence[Field]:
        return self.space.fields

    @property
    def _shapes(self) -> list[tuple[int, ...]]:
        numbers, rings = self.space.numbers, RINGS if self.clipped else 1
        shapes = [(rings,), (rings, numbers), (numbers,), (self.space.width - numbers,)]
        return [(self.grouping.groups, *shape) for shape in shapes]

    @property
    def _length(self) -> int:
        return int(sum(map(np.prod, self._shapes)))

    def _sealed(self, counts: np.ndarray) -> ExactSums:
        parts = np.split(counts, np.cumsum([np.prod(shape) for shape in self._shapes])[:-1])
        rings, offsets, blanks, values = map(np.reshape, parts, self._shapes)
        return ExactSums(rings, offsets, blanks, values, self.max_rows, len(self.space.blocks))

    def _ring_of(self, offsets: np.ndarray, blanks: np.ndarray | None) -> np.ndarray:
        """A row with blanks is placed as if they were as far off as its other numbers."""
        numbers = self.space.numbers
        lengths = np.abs(offsets).sum(axis=0).astype(np.int64)
        if blanks is not None:
            lengths = -(-lengths * numbers // (numbers - blanks.sum(axis=0)).clip(1))
        return np.searchsorted(ring_edges(numbers), lengths)

    def _add(self, accumulator: np.ndarray, table: BoundedTable) -> None:
        views, space, anchors = self._sealed(accumulator), self.space, self.grouping.anchors.T
        counts, sums, blanks, values = views._counts, views._offsets, views._blanks, views._values
        for chunk in space.chunks(matrix_of(table.rows), anchors.shape[1], max(counts.size, 256)):
            cells = groups = self.grouping.group_of(chunk)
            offsets = chunk.numbers
            if self.clipped:
                offsets = offsets - (
                    anchors.take(groups, axis=1) if anchors.shape[1] > 1 else anchors
                )
                if chunk.blanks is not None:
                    offsets[chunk.blanks] = 0
                cells = groups * RINGS + self._ring_of(offsets, chunk.blanks)
            counts += np.bincount(cells, minlength=counts.size).reshape(counts.shape)
            for place, line in enumerate(offsets):
                total = np.bincount(cells, line, counts.size)
                sums[:, :, place] += total.astype(np.int64).reshape(counts.shape)
            for place, line in enumerate(() if chunk.blanks is None else chunk.blanks):
                blanks[:, place] += np.bincount(groups[line], minlength=len(counts))
            for block, codes in zip(space.blocks, chunk.codes, strict=True):
                np.add.at(values, (groups, block.start - space.numbers + codes), 1)


@dataclass(frozen=True)
class Votes(DenseStatistic):
    """For each column, the votes for each of `kinds` of flaw. It reads the cells of the input."""

    space: Points
    kinds: int

    @property
    def fields(self) -> Sequence[Field]:
        return self.space.fields

    @property
    def _length(self) -> int:
        return len(self.fields) * self.kinds

    def _add(self, accumulator: np.ndarray, table: BoundedTable) -> None:
        flaws = table.once("points", lambda: self.space.encode(table.rows))[1]
        flaws = flaws[:, flaws.any(axis=0)]
        # Each flawed cell gets an equal part, and the first ones get what is left over.
        each, over = np.divmod(VOTES, (flaws > 0).sum(axis=0))
        places = (flaws > 0).cumsum(axis=0, dtype=np.int16)
        lines = accumulator.reshape(-1, self.kinds)
        for line, kinds, place in zip(lines, flaws, places, strict=True):
            line += np.bincount(kinds, each + (place <= over), self.kinds + 1)[1:].astype(np.int64)

    def _sealed(self, counts: np.ndarray) -> Exact:
        return Exact.histogram(counts.reshape(-1, self.kinds), VOTES * self.max_rows)
