"""Junction trees by greedy elimination. Sets of axes are held as bit masks.

An attribute always brings its banded view into a set, where the view then takes no room.
"""

import functools
import heapq
from collections.abc import Iterable, Iterator, Sequence

from dpbeam.algorithms.pgm.domain import Domain
from dpbeam.privacy.statistics.contingency import Clique

_MAX_WIDTH_TO_SEARCH = 40


@functools.lru_cache(maxsize=1 << 16)
def _members(mask: int) -> tuple[int, ...]:
    members = []
    while mask:
        lowest = mask & -mask
        members.append(lowest.bit_length() - 1)
        mask ^= lowest
    return tuple(members)


@functools.lru_cache(maxsize=1 << 16)
def _mask(domain: Domain, clique: Clique) -> int:
    return sum({1 << member for axis in clique for member in (axis, domain.coarsest[axis])})


@functools.lru_cache(maxsize=1 << 16)
def _cells(domain: Domain, mask: int) -> int:
    return domain.cells(domain.clique(_members(mask)))


def _eliminate(links: list[int], axis: int) -> int:
    """Join the axis's neighbours to each other, take it out, and return its clique."""
    clique = links[axis]
    for other in _members(clique):
        links[other] = (links[other] | clique) & ~(1 << axis)
    return clique


def _greedy(links: list[int], domain: Domain) -> Iterator[tuple[int, int]]:
    """Eliminate first what adds no edge, then what makes the smallest table."""

    def cost(axis: int) -> tuple[bool, int, int]:
        clique = links[axis]
        for member in _members(clique):
            if clique & ~links[member]:
                return True, _cells(domain, clique), axis
        return False, _cells(domain, clique), axis

    costs = {axis: cost(axis) for axis in range(len(links))}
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
    """`nodes` cover every clique and axis. Parents come first; a root's parent is None."""

    def __init__(
        self, domain: Domain, cliques: Iterable[Clique] = (), order: Sequence[int] = ()
    ) -> None:
        self.domain, self.cliques = domain, tuple(cliques)
        links = [1 << axis for axis in range(len(domain.sizes))]
        for clique in (*((attribute,) for attribute in range(domain.width)), *self.cliques):
            mask = _mask(domain, clique)
            for axis in _members(mask):
                links[axis] |= mask
        if order:
            steps = [(axis, _eliminate(links, axis)) for axis in order]
        else:
            steps = list(_greedy(links, domain))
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
        self.cells = sum(_cells(domain, mask) for mask in masks)

    @functools.cached_property
    def nodes(self) -> list[Clique]:
        return [self.domain.clique(_members(mask)) for mask in self._masks]

    @functools.cached_property
    def separators(self) -> list[Clique]:
        """What each node shares with its parent."""
        return [
            () if parent is None else self.domain.clique(_members(mask & self._masks[parent]))
            for mask, parent in zip(self._masks, self.parents, strict=True)
        ]

    def _first(self, mask: int) -> int:
        return min(_members(mask), key=self._position.__getitem__)

    def node_holding(self, clique: Clique) -> int | None:
        mask = _mask(self.domain, clique)
        node = self._home[self._first(mask)]
        return None if mask & ~self._masks[node] else node

    def _root(self, axis: int) -> int:
        node = self._home[axis]
        while (parent := self.parents[node]) is not None:
            node = parent
        return node

    def extended(self, clique: Clique) -> "JunctionTree":
        """A tree that covers `clique` too."""
        cliques = (*self.cliques, clique)
        kept = JunctionTree(self.domain, cliques, self.order)
        if self.node_holding(clique) is not None:
            return kept
        return min(JunctionTree(self.domain, cliques), kept, key=lambda tree: tree.cells)

    def has_room(self, clique: Clique, max_cells: float) -> bool:
        """Whether `extended(clique)` stays within `max_cells`. On wide tables, an estimate."""
        if self.node_holding(clique) is not None:
            return True
        if self.cells + self.domain.cells(clique) > max_cells:
            return False
        if len({self._root(axis) for axis in clique}) == len(clique):
            return True
        if self._cells_by_carrying(clique, max_cells) <= max_cells:
            return True
        if self.domain.width > _MAX_WIDTH_TO_SEARCH:
            return False
        return JunctionTree(self.domain, (*self.cliques, clique)).cells <= max_cells

    def _cells_by_carrying(self, clique: Clique, limit: float) -> int:
        """The size under the present order: the new edge's fill climbs from node to parent."""
        carried, cells = _mask(self.domain, clique), self.cells
        last = None
        while carried & (carried - 1) and cells <= limit:
            axis = self._first(carried)
            node = self._home[axis]
            mask = self._masks[node]
            if not carried & ~mask:
                break
            if node != last:
                cells += _cells(self.domain, mask | carried)
            last, done = node, self._position[axis]
            carried = sum(1 << m for m in _members(mask | carried) if self._position[m] > done)
        return cells
