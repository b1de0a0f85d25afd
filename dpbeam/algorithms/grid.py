"""An exact histogram of any floats, on a public grid, in bounded space.

A float's bits order it, so a prefix of them names a cell: the exponent and 10 more bits give 1,024
cells to each doubling. That is too coarse for latitudes or one year's dates, so four finer levels
follow. Each keeps only a ring of 4,096 cells, and wraps round. A ring is read only over a window
that is shorter than itself, so a row counts in at most one of the cells that are read.
"""

from collections.abc import Sequence

import numpy as np

MANTISSA_BITS = 52
LEVELS = (10, 16, 22, 28, 34)
"""Bits of the mantissa that each level keeps."""
RING = 4_096
_SIGN_SHIFT, _LEVEL_SHIFT = 22, 23
_ZERO_CELL = len(LEVELS) << _LEVEL_SHIFT


def magnitude(bits: np.ndarray) -> np.ndarray:
    """The non-negative floats with these bits."""
    return np.ascontiguousarray(bits, np.int64).view(np.float64)


def cell_width(level: int) -> int:
    return 1 << (MANTISSA_BITS - LEVELS[level])


def finest_level(window: int) -> int:
    """The finest level that does not wrap within `window` consecutive floats."""
    return max(i for i in range(len(LEVELS)) if i == 0 or window <= RING * cell_width(i))


def _total_by_cell(cells: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    order = np.argsort(cells, kind="stable")
    cells = cells[order]
    starts = np.flatnonzero(np.diff(cells, prepend=-1))
    return cells[starts], np.add.reduceat(counts[order], starts)


class ExactHistogram:
    def __init__(self, cells: np.ndarray, counts: np.ndarray) -> None:
        self._cells, self._counts = cells.astype(np.int32), counts.astype(np.int64)

    def __repr__(self) -> str:
        return "ExactHistogram(private)"

    @classmethod
    def of(cls, values: np.ndarray, counts: np.ndarray) -> "ExactHistogram":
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
        return cls(*_total_by_cell(*map(np.concatenate, zip(*parts, strict=True))))

    @classmethod
    def merge(cls, parts: Sequence["ExactHistogram"]) -> "ExactHistogram":
        if not parts:
            return cls.of(np.zeros(0), np.zeros(0, np.int64))
        cells = np.concatenate([part._cells for part in parts])
        return cls(*_total_by_cell(cells, np.concatenate([part._counts for part in parts])))

    def _between(self, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        running = np.concatenate([[0], np.cumsum(self._counts)])
        before, upto = (running[np.searchsorted(self._cells, ends)] for ends in (starts, stops))
        return upto - before

    @property
    def zeros(self) -> int:
        return int(self._counts[self._cells == _ZERO_CELL].sum())

    @property
    def total(self) -> int:
        return self.zeros + int(self._counts[self._cells < 1 << _LEVEL_SHIFT].sum())

    def count(self, negative: bool, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        """Rows of one sign in each range of bits. The ranges are sorted, disjoint and aligned."""
        if not len(starts):
            return np.zeros(0, np.int64)
        level = finest_level(int(stops[-1] - starts[0]))
        width = cell_width(level)
        if ((starts | stops) % width).any() or (starts[1:] < stops[:-1]).any():
            raise RuntimeError("ranges that overlap or cut a cell would count a row twice")
        base = level << _LEVEL_SHIFT | negative << _SIGN_SHIFT
        first, length = starts // width, (stops - starts) // width
        if level == 0:
            return self._between(base + first, base + first + length)
        first = first % RING
        end = first + length
        wrapped = self._between(np.full(len(end), base), base + (end - RING).clip(0))
        return self._between(base + first, base + end.clip(max=RING)) + wrapped
