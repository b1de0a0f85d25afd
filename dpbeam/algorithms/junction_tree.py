"""Junction trees by greedy elimination. Sets of attributes are held as bit masks."""

import functools
import heapq
import math
from collections.abc import Iterable, Iterator, Sequence

from dpbeam.algorithms.marginals import Clique, cells_of

_MAX_WIDTH_TO_SEARCH = 40


def _mask(clique: Iterable[int]) -> int:
    return sum(1 << axis for axis in clique)


@functools.lru_cache(maxsize=1 << 16)
def _members(mask: int) -> Clique:
    members = []
    while mask:
        lowest = mask & -mask
        members.append(lowest.bit_length() - 1)
        mask ^= lowest
    return tuple(members)


def _eliminate(links: list[int], axis: int) -> int:
    """Join the axis's neighbours to each other, take it out, and return its clique."""
    clique = links[axis]
    for other in _members(clique):
        links[other] = (links[other] | clique) & ~(1 << axis)
    return clique


def _greedy(links: list[int], sizes: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Eliminate first what adds no edge, then what makes the smallest table."""

    def cost(axis: int) -> tuple[bool, int, int]:
        clique = links[axis]
        members = _members(clique)
        return (
            any(clique & ~links[m] for m in members),
            math.prod([sizes[m] for m in members]),
            axis,
        )

    costs = {axis: cost(axis) for axis in range(len(sizes))}
    heap = sorted(costs.values())
    while costs:
        entry = heapq.heappop(heap)
        axis = entry[2]
        if costs.get(axis) != entry:
            continue
        del costs[axis]
        clique = _eliminate(links, axis)
        yield axis, clique
        for other in _members(clique & ~(1 << axis)):
            costs[other] = cost(other)
            heapq.heappush(heap, costs[other])


class JunctionTree:
    """`nodes` cover every clique and attribute. Parents come first; a root's parent is None."""

    def __init__(
        self, sizes: Sequence[int], cliques: Iterable[Clique] = (), order: Sequence[int] = ()
    ) -> None:
        self.sizes, self.cliques = tuple(sizes), tuple(cliques)
        links = [1 << axis for axis in range(len(sizes))]
        for clique in self.cliques:
            mask = _mask(clique)
            for axis in clique:
                links[axis] |= mask
        if order:
            steps = [(axis, _eliminate(links, axis)) for axis in order]
        else:
            steps = list(_greedy(links, sizes))
        self.order = [axis for axis, _ in steps]
        position = {axis: step for step, axis in enumerate(self.order)}

        masks: list[int] = []
        self.parents: list[int | None] = []
        home: dict[int, int] = {}
        for axis, mask in reversed(steps):
            rest = mask & ~(1 << axis)
            parent = home[min(_members(rest), key=position.__getitem__)] if rest else None
            if parent is not None and masks[parent] == rest:
                masks[parent], home[axis] = mask, parent
            else:
                home[axis] = len(masks)
                masks.append(mask)
                self.parents.append(parent)
        self._masks, self._home, self._position = masks, home, position
        self.nodes = [_members(mask) for mask in masks]
        self.separators = [
            () if parent is None else _members(mask & masks[parent])
            for mask, parent in zip(masks, self.parents, strict=True)
        ]
        self.cells = sum(cells_of(node, sizes) for node in self.nodes)

    def node_holding(self, clique: Clique) -> int | None:
        node = self._home[min(clique, key=self._position.__getitem__)]
        return None if _mask(clique) & ~self._masks[node] else node

    def _root(self, axis: int) -> int:
        node = self._home[axis]
        while (parent := self.parents[node]) is not None:
            node = parent
        return node

    def extended(self, clique: Clique) -> "JunctionTree":
        """A tree that covers `clique` too."""
        cliques = (*self.cliques, clique)
        if self.node_holding(clique) is not None:
            return JunctionTree(self.sizes, cliques, self.order)
        trees = JunctionTree(self.sizes, cliques), JunctionTree(self.sizes, cliques, self.order)
        return min(trees, key=lambda tree: tree.cells)

    def has_room(self, clique: Clique, max_cells: float) -> bool:
        """Whether `extended(clique)` stays within `max_cells`. On wide tables, an estimate."""
        if self.node_holding(clique) is not None:
            return True
        least = self.cells + cells_of(clique, self.sizes)
        if least > max_cells:
            return False
        if len(self.sizes) <= _MAX_WIDTH_TO_SEARCH:
            return self.extended(clique).cells <= max_cells
        if len({self._root(axis) for axis in clique}) == len(clique):
            return True
        return self._cells_by_carrying(clique, max_cells) <= max_cells

    def _cells_by_carrying(self, clique: Clique, limit: float) -> int:
        """The size under the present order: the new edge's fill climbs from node to parent."""
        carried, cells = _mask(clique), self.cells
        last = None
        while carried & (carried - 1) and cells <= limit:
            axis = min(_members(carried), key=self._position.__getitem__)
            node = self._home[axis]
            mask = self._masks[node]
            if not carried & ~mask:
                break
            if node != last:
                cells += cells_of(_members(mask | carried), self.sizes)
            last = node
            carried = _mask(
                m for m in _members(mask | carried) if self._position[m] > self._position[axis]
            )
        return cells
