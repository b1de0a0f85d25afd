"""Marginals: exact counts of them, and noisy measurements."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dpbeam.algorithms.joint_counts import Joint, cover, room_for

Clique = tuple[int, ...]
"""Axes, in the order of their attributes."""

_CHUNK_ROWS, _CHUNK_CODES = 1 << 19, 1 << 25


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


def pooled(*estimates: tuple[np.ndarray, float | np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """From several (counts, σ) for the same cells, the mean with the least noise, and its σ."""
    precision = np.asarray(sum(1 / np.square(sigma) for _, sigma in estimates))
    mean = sum(values / np.square(sigma) for values, sigma in estimates) / precision
    return np.asarray(mean), precision**-0.5


def estimate_total(measurements: Sequence[Measurement]) -> float:
    """The row count that the measurements imply, each weighted by its precision."""
    weights = [1 / (1 / m.precision).sum() for m in measurements]
    return float(np.average([m.values.sum() for m in measurements], weights=weights))


def narrowed(columns: Sequence[np.ndarray], sizes: Sequence[int]) -> list[np.ndarray]:
    pairs = zip(columns, sizes, strict=False)
    return [column.astype(np.min_scalar_type(size - 1), copy=False) for column, size in pairs]


class MarginalTable:
    """Several marginals, laid end to end in one vector."""

    def __init__(self, sizes: Sequence[int], cliques: Sequence[Clique]) -> None:
        self.sizes, self.cliques = tuple(sizes), list(cliques)
        self.cells = np.array([cells_of(clique, sizes) for clique in cliques], np.int64)
        self.starts = np.cumsum(self.cells) - self.cells
        self.length = int(self.cells.sum())
        self.chunk_rows = min(_CHUNK_ROWS, _CHUNK_CODES // max(len(sizes), 1))
        self._covers: dict[int, list[Joint]] = {}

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
        length = len(columns[0])
        cuts = np.linspace(0, length, max(length // self.chunk_rows, 1) + 1, dtype=int)
        for rows in itertools.starmap(slice, itertools.pairwise(cuts)):
            chunk = narrowed([column[rows] for column in columns], self.sizes)
            each = None if weights is None else weights[rows].astype(float)
            for joint in self._joints(room_for(len(chunk[0]))):
                counted = joint.tally(self.sizes, chunk, each).astype(counts.dtype, copy=False)
                for index in joint.members:
                    self.view(counts, index)[...] += joint.marginal(counted, self.cliques[index])
        return counts

    def _joints(self, room: int) -> list[Joint]:
        if room not in self._covers:
            self._covers[room] = cover(self.sizes, self.cliques, room)
        return self._covers[room]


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
        self._waiting.append(narrowed(columns, self._table.sizes))
        self._rows += len(columns[0])
        if self._rows >= self._table.chunk_rows:
            self.counts()

    def counts(self) -> np.ndarray:
        if self._waiting:
            columns = [np.concatenate(parts) for parts in zip(*self._waiting, strict=True)]
            weights = np.concatenate(self._weights) if self._weights else None
            self._table.count(columns, self._counts, weights)
            self._waiting, self._weights, self._rows = [], [], 0
        return self._counts
