"""The tables that are counted for each combination, by the descriptor's attributes."""

from typing import NamedTuple

import numpy as np

from dpbeam.algorithms.histograms.config import Combination
from dpbeam.algorithms.histograms.layout import Layout, check_size
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.privacy.statistics.encoders import RowCodes
from dpbeam.privacy.statistics.sparse_marginals import Axes, SparseMarginal

MAX_FOLLOWED_CELLS = 500_000
SIZE = "\x1frows"
"""An attribute of each person: the band that their number of rows is in."""
_SIZE_STARTS = np.append(1, np.unique(np.rint(2 ** (np.arange(64) / 4))) + 1)


def size_codes(sizes: np.ndarray) -> np.ndarray:
    return np.searchsorted(_SIZE_STARTS, sizes, side="right") - 1


def axes_of(descriptor: DatasetDescriptor) -> Axes:
    return Axes(descriptor.domain | {SIZE: len(_SIZE_STARTS)})


class Shape(NamedTuple):
    """A combination, by attributes: a timestamp has two."""

    combination: Combination
    given: tuple[str, ...]
    drawn: tuple[str, ...]
    follows: tuple[str, ...]
    by: str | None
    """What is ranked. For the first per_person combination, that is SIZE, which follows it."""

    @property
    def tables(self) -> list[tuple[str, ...]]:
        """What is counted: the combination, then perhaps its link."""
        return [self.given + self.drawn, *([(*self.follows, self.by)] if self.by else [])]


def shapes_of(layout: Layout, descriptor: DatasetDescriptor) -> list[Shape]:
    parts = {c.name: [attribute.name for attribute in c.attributes] for c in descriptor.columns}
    shapes, seen, axes = list[Shape](), set[str](), axes_of(descriptor)
    for combination in layout.combinations:
        name, link = combination.name, combination.link
        names = [part for column in combination.columns for part in parts[column]]
        follows = tuple(part for column in (link.follows if link else ()) for part in parts[column])
        check_size(f"Combination {name!r}", axes.only(names).sizes)
        check_size(f"What {name!r} follows", axes.only(follows).sizes, MAX_FOLLOWED_CELLS)
        given, drawn = (tuple(n for n in names if (n in seen) == old) for old in (True, False))
        by = link.by if link else None
        if combination.per_person and not shapes:
            follows, by = drawn, SIZE
            while axes.only(follows).size > MAX_FOLLOWED_CELLS:
                follows = follows[:-1]
        shapes.append(Shape(combination, given, drawn, follows, by))
        seen.update(names)
    return shapes


def counts_of(names: tuple[str, ...], descriptor: DatasetDescriptor, cap: int) -> SparseMarginal:
    """The joint counts of these attributes, in up to `cap` rows of each person."""
    axes = axes_of(descriptor).only(names)
    columns = [c for c in descriptor.columns if any(a.name in names for a in c.attributes)]
    read = [*(attribute.name for column in columns for attribute in column.attributes), SIZE]
    lookups = [(read.index(name), np.arange(size)) for name, size in axes.sizes.items()]
    encoder = RowCodes(columns, _SIZE_STARTS.tolist() if SIZE in names else ())
    return SparseMarginal(axes, encoder.through(lookups), max_rows=cap)
