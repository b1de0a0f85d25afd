"""The axes of a model: each attribute, and a coarse view of each large one, in bands.

A band is a run of neighbouring codes. A marginal on bands has few cells, so it takes little noise
and little room in the junction tree.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from dpbeam.privacy.statistics.contingency import Clique


class Domain:
    """Axes 0 to `width` - 1 are the attributes. The banded views follow.

    `bands` has, for each attribute, the first code of each of its bands, or nothing.
    """

    def __init__(self, sizes: Sequence[int], bands: Sequence[Sequence[int]] = ()) -> None:
        self.width = len(sizes)
        banded = [attribute for attribute, starts in enumerate(bands) if starts]
        self.sources = (*range(self.width), *banded)
        """The attribute of each axis."""
        self.sizes = (*sizes, *(len(bands[attribute]) for attribute in banded))
        views = {attribute: self.width + place for place, attribute in enumerate(banded)}
        self.coarsest = tuple(views.get(axis, axis) for axis in range(len(self.sizes)))
        """Each axis's banded view, or itself."""
        self.starts = {view: np.array(bands[attribute]) for attribute, view in views.items()}
        self.band_of = {
            view: np.searchsorted(starts[1:], np.arange(sizes[self.sources[view]]), side="right")
            for view, starts in self.starts.items()
        }

    def clique(self, axes: Iterable[int]) -> Clique:
        """In order of attribute. An attribute stands for its own bands."""
        finest = {self.sources[axis]: axis for axis in sorted(axes, reverse=True)}
        return tuple(finest[attribute] for attribute in sorted(finest))

    def attributes(self, clique: Clique) -> Clique:
        return tuple(self.sources[axis] for axis in clique)

    def cells(self, clique: Clique) -> int:
        return math.prod([self.sizes[axis] for axis in clique])

    def covers(self, outer: Clique, inner: Clique) -> bool:
        """Whether a marginal on `outer` gives that on `inner`."""
        return all(axis in outer or self.sources[axis] in outer for axis in inner)

    def with_bands(self, columns: Sequence[np.ndarray]) -> list[np.ndarray]:
        """From a column of codes for each attribute, one for each axis."""
        views = (
            bands.astype(np.min_scalar_type(bands[-1])).take(columns[self.sources[view]])
            for view, bands in self.band_of.items()
        )
        return [*columns, *views]


def sum_out(table: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    """Leading axes first: each sum then runs along long, contiguous rows."""
    for done, axis in enumerate(axes):
        table = np.add.reduce(table, axis - done)
    return table


class Projection:
    """Between tables on `outer`, and tables on a clique that it covers."""

    def __init__(self, domain: Domain, outer: Clique, inner: Clique) -> None:
        wanted = domain.attributes(inner)
        kept = [domain.sources[axis] in wanted for axis in outer]
        self._domain = domain
        self._dropped = tuple(place for place, is_kept in enumerate(kept) if not is_kept)
        self._shape = [domain.sizes[a] if k else 1 for a, k in zip(outer, kept, strict=True)]
        self._banded = [(place, axis) for place, axis in enumerate(inner) if axis not in outer]

    def total(self, table: np.ndarray) -> np.ndarray:
        table = sum_out(table, self._dropped)
        for place, view in self._banded:
            table = np.add.reduceat(table, self._domain.starts[view], place)
        return table

    def spread(self, table: np.ndarray) -> np.ndarray:
        """In a shape that broadcasts against a table on `outer`."""
        for place, view in self._banded:
            table = table.take(self._domain.band_of[view], place)
        return table.reshape(self._shape)
