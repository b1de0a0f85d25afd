"""Counts several marginals at once, as sums over one joint table.

Counting a row costs about the same in any table that fits the CPU's cache. A table on five small
axes gives ten triples for the price of one, if it has far fewer cells than there are rows.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

_MOST_CELLS, _ROWS_A_CELL = 1 << 16, 8


def room_for(rows: int) -> int:
    """How many cells a joint table may have. A power of 4, so that few plans serve all batches."""
    return min(4 ** int(math.log(max(rows / _ROWS_A_CELL, 1), 4)), _MOST_CELLS)


class Joint(NamedTuple):
    axes: tuple[int, ...]
    members: list[int]
    """The places of the cliques that it gives."""

    def histogram(
        self, sizes: Sequence[int], columns: Sequence[np.ndarray], weights: np.ndarray | None
    ) -> np.ndarray:
        """`columns` must be unsigned. Narrow types fit more rows in each instruction."""
        shape = [sizes[axis] for axis in self.axes]
        cells = math.prod(shape)
        index = columns[self.axes[0]].astype(np.min_scalar_type(cells))
        for axis in self.axes[1:]:
            index *= sizes[axis]
            index += columns[axis]
        return np.bincount(index.astype(np.intp), weights, cells).reshape(shape)

    def marginal(self, counts: np.ndarray, clique: tuple[int, ...]) -> np.ndarray:
        return np.einsum(counts, range(len(self.axes)), [self.axes.index(a) for a in clique])


class _Wanted:
    """The cliques that no joint table gives yet."""

    def __init__(self, cliques: Sequence[tuple[int, ...]]) -> None:
        self.places: dict[frozenset[int], list[int]] = defaultdict(list)
        for place, clique in enumerate(cliques):
            self.places[frozenset(clique)].append(place)
        self._longest = max(map(len, cliques), default=0)
        self._completing: dict[frozenset[int], set[int]] = defaultdict(set)
        for axes in self.places:
            for axis in axes:
                self._completing[axes - {axis}].add(axis)

    def _subsets(self, axes: Sequence[int], longest: int) -> Iterator[frozenset[int]]:
        for length in range(1, longest + 1):
            yield from map(frozenset, itertools.combinations(axes, length))

    def gains(self, axes: Sequence[int]) -> Counter[int]:
        """For each further axis, how many cliques it would complete."""
        subsets = self._subsets(axes, self._longest - 1)
        return Counter(itertools.chain.from_iterable(self._completing.get(s, ()) for s in subsets))

    def take(self, axes: Sequence[int]) -> list[int]:
        taken = [subset for subset in self._subsets(axes, self._longest) if subset in self.places]
        for subset in taken:
            for axis in subset:
                self._completing[subset - {axis}].remove(axis)
        return [place for subset in taken for place in self.places.pop(subset)]


def cover(sizes: Sequence[int], cliques: Sequence[tuple[int, ...]], room: int) -> list[Joint]:
    """Joint tables that give each clique once, of at most `room` cells unless it has more."""
    wanted, joints = _Wanted(cliques), []
    by_size = sorted(cliques, key=lambda clique: -math.prod([sizes[axis] for axis in clique]))
    for clique in by_size:
        if frozenset(clique) not in wanted.places:
            continue
        axes, members = list(clique), wanted.take(clique)
        while (spare := room // math.prod([sizes[axis] for axis in axes])) > 1:
            gains = wanted.gains(axes).items()
            able = [(gain, -sizes[a], a) for a, gain in gains if 1 < sizes[a] <= spare]
            if not able:
                break
            axes.append(max(able)[-1])
            members += wanted.take(axes)
        joints.append(Joint(tuple(sorted(axes, key=sizes.__getitem__)), members))
    return joints
