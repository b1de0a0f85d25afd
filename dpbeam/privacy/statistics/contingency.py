"""Contingency tables: how several marginals are laid out in one vector, and counted into it."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from dpbeam.privacy.statistics.joint_counts import Joint, cover, room_for

Clique = tuple[int, ...]
"""Axes, in the order of their attributes."""

_CHUNK_ROWS, _CHUNK_CODES = 1 << 19, 1 << 25


def shape_of(clique: Clique, sizes: Sequence[int]) -> tuple[int, ...]:
    return tuple(sizes[axis] for axis in clique)


def cells_of(clique: Clique, sizes: Sequence[int]) -> int:
    return math.prod(shape_of(clique, sizes))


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

    @classmethod
    def one_ways(cls, sizes: Sequence[int]) -> "MarginalTable":
        return cls(sizes, [(axis,) for axis in range(len(sizes))])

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
                counted = joint.histogram(self.sizes, chunk, each).astype(counts.dtype, copy=False)
                for index in joint.members:
                    self.view(counts, index)[...] += joint.marginal(counted, self.cliques[index])
        return counts

    def _joints(self, room: int) -> list[Joint]:
        if room not in self._covers:
            self._covers[room] = cover(self.sizes, self.cliques, room)
        return self._covers[room]
