"""The marginals that a mechanism may choose from."""

import functools
import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np

from dpbeam.algorithms.pgm.domain import Domain, Projection
from dpbeam.privacy.statistics.contingency import Clique, MarginalTable, shape_of

_MAX_PAIR_CELLS, _MAX_TRIPLE_CELLS = 250_000, 20_000
_MAX_CELLS = 24_000_000
_MAX_PAIRS, _MAX_TRIPLES = 25_000, 400
_MAX_NARROW_WIDTH = 40
"""A wider table has no triples but those asked for, and no pairs of an attribute with bands."""


def _counted(
    domain: Domain,
    max_order: int,
    wanted: Sequence[Clique],
    alone: Collection[int],
    minor: Collection[int],
) -> list[Clique]:
    varying = [a for a in range(domain.width) if domain.sizes[a] > 1 and a not in alone]
    coarse = [domain.coarsest[a] for a in varying if a not in minor] * (
        domain.width <= _MAX_NARROW_WIDTH
    )
    chosen: list[Clique] = [(axis,) for axis in range(domain.width)]
    room = _MAX_CELLS
    kinds = [
        (2, varying, _MAX_PAIR_CELLS, _MAX_PAIRS),
        (3, coarse, _MAX_TRIPLE_CELLS, _MAX_TRIPLES),
    ]
    for order, axes, max_cells, max_count in kinds[: max_order - 1]:
        first = {c for c in wanted if len(c) == order and set(c) <= set(varying)}
        cliques = {*first, *itertools.combinations(axes, order)}
        sized = sorted((c not in first, domain.cells(c), c) for c in cliques)
        kept = []
        for plain, cells, clique in sized[:max_count]:
            if cells <= min(max_cells if plain else _MAX_PAIR_CELLS, room):
                kept.append(clique)
                room -= cells
        chosen += sorted(kept)
    return chosen


class Candidates(MarginalTable):
    """What is counted: each attribute, then pairs of them, then triples at their coarsest.

    Where those are too many, it keeps `wanted` and the smallest. With triples come the pairs of
    bands, which are sums over the pairs that were counted. A `minor` attribute is in no triple.
    The joint marginals of those that are `lacking` are left out, and no others take their place.
    """

    def __init__(
        self,
        domain: Domain,
        max_order: int,
        wanted: Sequence[Clique] = (),
        alone: Collection[int] = (),
        minor: Collection[int] = (),
        lacking: Collection[int] = (),
    ) -> None:
        cliques = _counted(domain, max_order, wanted, alone, minor)
        cliques = [c for c in cliques if len(c) == 1 or {*domain.attributes(c)}.isdisjoint(lacking)]
        super().__init__(domain.sizes, cliques)
        self.domain, self._has_bands = domain, max_order > 2
        self.counts_bands = len(self.cliques[-1]) > 2
        """Whether `count` needs a column for each banded view too."""

    def _coarser(self, pair: Clique) -> Iterable[Clique]:
        coarsest = tuple(self.domain.coarsest[axis] for axis in pair)
        if self.domain.width > _MAX_NARROW_WIDTH:
            return {coarsest} - {pair}
        return sorted({*itertools.product(*zip(pair, coarsest, strict=True))} - {pair})

    @functools.cached_property
    def _sums(self) -> list[tuple[Clique, int, Projection]]:
        return [
            (coarser, index, Projection(self.domain, pair, coarser))
            for index, pair in enumerate(self.cliques)
            if len(pair) == 2 and self._has_bands
            for coarser in self._coarser(pair)
        ]

    @functools.cached_property
    def offered(self) -> MarginalTable:
        """All that is counted, then the pairs of bands."""
        return MarginalTable(self.sizes, [*self.cliques, *(clique for clique, *_ in self._sums)])

    def completed(self, counts: np.ndarray) -> np.ndarray:
        """From a vector of `count`, one for `offered`."""
        sums = (to.total(self.view(counts, index)).ravel() for _, index, to in self._sums)
        return np.concatenate([counts, *sums])

    def groupings(self) -> Iterator[tuple[int, np.ndarray]]:
        """For each pair of bands: the pair that was counted, and the band of each of its cells."""
        for clique, index, to in self._sums:
            cells = np.arange(self.domain.cells(clique)).reshape(shape_of(clique, self.sizes))
            yield index, to.spread(cells)
