"""The central counts that the split of ε rests on, and their noisy release.

Sensitivities here are for replacing one row, so the number of rows is public.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dpbeam.algorithms.perturbing.levels import Axis, Levels
from dpbeam.algorithms.perturbing.splitting import pearson
from dpbeam.algorithms.verdicts import about
from dpbeam.privacy.curator import Curator

_FEATURE_CELLS, _LABEL_CELLS = 256, 32
_SCORE = 8
"""A position is rounded to a whole number from minus this to this."""
_CHUNK_ROWS = 1 << 16  # a sum of so many products of scores is exact in float32
_CORRELATION_SHARE = 0.25
_SIGMAS = 3.5
_NOTABLE_SHARE = 0.01


class Statistics(NamedTuple):
    """All that is released. Each list has one entry for each axis."""

    levels: list[Levels]
    cells: list[np.ndarray]
    """Each level's row in `tables`."""
    tables: list[np.ndarray]
    """Estimated shares of rows, by cell and label."""
    correlations: np.ndarray


def _simplest_shares(noisy: np.ndarray, sigma: float) -> np.ndarray:
    """Shrinks a table towards independence by as much as noise could explain (James and Stein)."""
    down, across = (noisy.sum(axis).clip(0) + sigma for axis in (1, 0))
    apart = np.outer(down, across) / down.sum()
    gap = noisy - noisy.mean(1, keepdims=True) - apart + apart.mean(1, keepdims=True)
    gap -= gap.mean(0)
    freedom = (len(down) - 1) * (len(across) - 1)
    by_chance = (freedom + 2 * math.sqrt(2 * freedom)) * sigma**2
    kept = 1 - by_chance / np.square(gap).sum() if np.square(gap).sum() > by_chance else 0
    table = (apart + kept * bool(freedom) * gap).clip(0)
    return table / table.sum()


@dataclass
class Counting:
    """What to count: each axis against the label, and the products of features' positions."""

    axes: list[Axis]
    label: int

    def __post_init__(self) -> None:
        self._cells = [
            axis.cells(_LABEL_CELLS if place == self.label else _FEATURE_CELLS)
            for place, axis in enumerate(self.axes)
        ]
        classes = int(self._cells[self.label].max()) + 1
        self._shapes = [(int(cells.max()) + 1, classes) for cells in self._cells]
        self._ends = np.cumsum([math.prod(shape) for shape in self._shapes])
        self._scores = {
            place: np.rint(axis.positions() * _SCORE).astype(np.float32)
            for place, axis in enumerate(self.axes)
            if axis.bins > 1 and place != self.label
        }
        self._upper = np.triu_indices(len(self._scores) + 1)

    @property
    def length(self) -> int:
        return int(self._ends[-1]) + len(self._upper[0])

    def count(self, codes: list[np.ndarray]) -> np.ndarray:
        exact = np.zeros(self.length, np.int64)
        *tables, products = np.split(exact, self._ends)
        for first in range(0, len(codes[0]), _CHUNK_ROWS):
            chunk = [column[first : first + _CHUNK_ROWS].astype(np.intp) for column in codes]
            labels = self._cells[self.label].take(chunk[self.label])
            for table, cells, column in zip(tables, self._cells, chunk, strict=True):
                joint = (cells * self._shapes[0][1]).take(column) + labels
                table += np.bincount(joint, minlength=len(table))
            scores = np.full((len(self._scores) + 1, len(labels)), _SCORE, np.float32)
            for row, (place, of_code) in enumerate(self._scores.items(), 1):
                scores[row] = of_code.take(chunk[place])
            products += (scores @ scores.T)[self._upper].astype(np.int64)
        return exact

    def _correlations(self, exact: np.ndarray, rows: int, curator: Curator) -> np.ndarray:
        """Those that stand clear of the noise. The others are 0.

        Two rows have scores u and v, each m long. Then uuᵀ - vvᵀ has a squared norm of at most
        |u|⁴ + |v|⁴ ≤ 2m²S⁴, and its upper triangle holds half of that and half of the diagonal.
        """
        found, size = np.zeros((len(self.axes), len(self.axes))), len(self._scores) + 1
        if size < 3:
            return found
        rho, squared = curator.remaining * _CORRELATION_SHARE, _SCORE**4 * (size**2 + size)
        noisy = curator.gaussian("products of features", exact, rho, cells=squared)
        means = np.zeros((size, size))
        means[self._upper] = means.T[self._upper] = noisy.values / max(rows, 1)
        covariance = means[1:, 1:] - np.outer(means[0, 1:], means[0, 1:]) / _SCORE**2
        clear = np.abs(covariance) > _SIGMAS * noisy.sigma / max(rows, 1)
        found[np.ix_(list(self._scores), list(self._scores))] = pearson(covariance * clear)
        return found

    def measure(self, exact: np.ndarray, rows: int, curator: Curator) -> Statistics:
        correlations = self._correlations(exact[self._ends[-1] :], rows, curator)
        # A replaced row leaves one cell of each table, and enters another.
        noisy = curator.gaussian(
            "each column against the label",
            exact[: self._ends[-1]],
            curator.remaining,
            cells=2 * len(self.axes),
        )
        flat = np.split(noisy.values, self._ends[:-1])
        tables = [part.reshape(shape) for part, shape in zip(flat, self._shapes, strict=True)]
        levels = []
        for axis, cells, table in zip(self.axes, self._cells, tables, strict=True):
            counts = table.sum(1)[cells]
            present = counts > _SIGMAS * noisy.sigma * math.sqrt(table.shape[1])
            levels.append(axis.levels(set(np.flatnonzero(present).tolist())))
            for code, note in axis.attribute.notes.items():
                if present[code] and counts[code] > _NOTABLE_SHARE * rows:
                    curator.warn(f"About {about(counts[code])} cells of {axis.title} {note}.")
        used = [
            np.unique(cells[own.codes], return_inverse=True)
            for cells, own in zip(self._cells, levels, strict=True)
        ]
        classes = used[self.label][0]
        shares = [
            _simplest_shares(table[np.ix_(kept, classes)].astype(float), noisy.sigma)
            for table, (kept, _) in zip(tables, used, strict=True)
        ]
        return Statistics(levels, [places for _, places in used], shares, correlations)
