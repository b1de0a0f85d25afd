"""Marginals: exact counts of them, and noisy measurements."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

Clique = tuple[int, ...]
"""Axes, in the order of their attributes."""

_CHUNK_ROWS = 1 << 16


def shape_of(clique: Clique, sizes: Sequence[int]) -> tuple[int, ...]:
    return tuple(sizes[axis] for axis in clique)


def cells_of(clique: Clique, sizes: Sequence[int]) -> int:
    return math.prod(shape_of(clique, sizes))


@dataclass(frozen=True)
class Measurement:
    """A noisy marginal. `sigma` is the noise's standard deviation: one figure, or one a cell."""

    clique: Clique
    values: np.ndarray
    sigma: float | np.ndarray

    @property
    def precision(self) -> np.ndarray:
        return np.broadcast_to(1 / np.square(self.sigma), self.values.shape)


def estimate_total(measurements: Sequence[Measurement]) -> float:
    """The row count that the measurements imply, each weighted by its precision."""
    weights = [1 / (1 / m.precision).sum() for m in measurements]
    return float(np.average([m.values.sum() for m in measurements], weights=weights))


class MarginalTable:
    """Several marginals, laid end to end in one vector."""

    def __init__(self, sizes: Sequence[int], cliques: Sequence[Clique]) -> None:
        self.sizes, self.cliques = tuple(sizes), list(cliques)
        self.cells = np.array([cells_of(clique, sizes) for clique in cliques], np.int64)
        self.starts = np.cumsum(self.cells) - self.cells
        self.length = int(self.cells.sum())

    def view(self, vector: np.ndarray, index: int) -> np.ndarray:
        flat = vector[self.starts[index] : self.starts[index] + self.cells[index]]
        return flat.reshape(shape_of(self.cliques[index], self.sizes))

    def sum_each(self, vector: np.ndarray) -> np.ndarray:
        return np.add.reduceat(vector, self.starts)

    def count(
        self,
        columns: Sequence[np.ndarray],
        into: np.ndarray | None = None,
        weights: np.ndarray | None = None,
    ) -> np.ndarray:
        """Add the rows to `into`. Each row adds 1, or its weight, to one cell of each marginal."""
        counts = np.zeros(self.length, np.int64) if into is None else into
        layout = list(zip(self.cliques, self.starts.tolist(), self.cells.tolist(), strict=True))
        for first in range(0, len(columns[0]), _CHUNK_ROWS):
            chunk = [column[first : first + _CHUNK_ROWS].astype(np.intp) for column in columns]
            index = np.empty_like(chunk[0])
            each = None if weights is None else weights[first : first + _CHUNK_ROWS].astype(float)
            prefix: Clique | None = None
            for clique, start, cells in layout:
                # Cliques come sorted, so neighbours share the work on their common prefix.
                if clique[:-1] != prefix:
                    prefix, scaled_for = clique[:-1], 0
                    base = np.zeros_like(index)
                    for axis in prefix:
                        base *= self.sizes[axis]
                        base += chunk[axis]
                last = clique[-1]
                if self.sizes[last] != scaled_for:
                    scaled_for = self.sizes[last]
                    scaled = base * scaled_for
                np.add(scaled, chunk[last], out=index)
                counts[start : start + cells] += np.bincount(index, each, cells).astype(
                    counts.dtype, copy=False
                )
        return counts


class ExactCounter:
    """Counts batch after batch, holding back small ones until they are worth a pass."""

    def __init__(self, table: MarginalTable) -> None:
        self._table = table
        self._counts = np.zeros(table.length, np.int64)
        self._waiting: list[Sequence[np.ndarray]] = []
        self._weights: list[np.ndarray] = []
        self._rows = 0

    def add(self, columns: Sequence[np.ndarray], weights: np.ndarray | None = None) -> None:
        if weights is not None:
            self._weights.append(weights)
        self._waiting.append(columns)
        self._rows += len(columns[0])
        if self._rows >= _CHUNK_ROWS // 2:
            self.counts()

    def counts(self) -> np.ndarray:
        if self._waiting:
            columns = [np.concatenate(parts) for parts in zip(*self._waiting, strict=True)]
            weights = np.concatenate(self._weights) if self._weights else None
            self._table.count(columns, self._counts, weights)
            self._waiting, self._weights, self._rows = [], [], 0
        return self._counts
