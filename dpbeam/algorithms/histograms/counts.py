"""The exact counts of each combination, in one pass. Only occupied cells are held."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dpbeam.algorithms.histograms.config import Combination
from dpbeam.algorithms.histograms.layout import Layout, check_size
from dpbeam.algorithms.people import People
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.storage import column_of
from dpbeam.privacy.sparse_counts import ExactCells

MAX_FOLLOWED_CELLS = 500_000
_PARTS_HELD = 16
SIZE = "\x1frows"
"""An attribute of each person: the band that their number of rows is in."""
_SIZE_ENDS = np.unique(np.rint(2 ** (np.arange(64) / 4)))

Codes = dict[str, np.ndarray]


class Axes:
    """Numbers the cells of some attributes' joint domain."""

    def __init__(self, sizes: Mapping[str, int]) -> None:
        self.sizes = dict(sizes)
        self.size = math.prod(self.sizes.values())

    def only(self, names: Iterable[str]) -> "Axes":
        return Axes({name: self.sizes[name] for name in names})

    def pack(self, codes: Codes, rows: int) -> np.ndarray:
        cells = np.zeros(rows, np.int64)
        for name, size in self.sizes.items():
            cells *= size
            cells += codes[name]
        return cells

    def unpack(self, cells: np.ndarray) -> Codes:
        codes = {}
        for name, size in reversed(self.sizes.items()):
            cells, rest = np.divmod(cells, size)
            codes[name] = rest.astype(np.int32)
        return codes


def size_codes(sizes: np.ndarray) -> np.ndarray:
    return np.searchsorted(_SIZE_ENDS, sizes)


def axes_of(descriptor: DatasetDescriptor) -> Axes:
    return Axes(descriptor.domain | {SIZE: len(_SIZE_ENDS) + 1})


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


def tally(cells: np.ndarray, counts: np.ndarray | None = None) -> ExactCells:
    """Adds up the counts of equal cells. Without counts, each is one row."""
    if counts is None:
        return ExactCells(*np.unique(cells, return_counts=True))
    order = np.argsort(cells, kind="stable")
    starts = np.flatnonzero(np.diff(cells[order], prepend=-1))
    return ExactCells(cells[order[starts]], np.add.reduceat(counts[order], starts))


def merge_cells(parts: Sequence[ExactCells]) -> ExactCells:
    none = np.zeros(0, np.int64)
    return tally(
        np.concatenate([none, *(part.cells for part in parts)]),
        np.concatenate([none, *(part.counts for part in parts)]),
    )


Counts = Mapping[tuple[int, int], ExactCells]
"""By the place of the combination, and of the table among its `tables`."""


class ExactHistograms:
    """A person adds at most `cap` to a table's counts, and 1 to those of a per_person one."""

    def __init__(self, layout: Layout, descriptor: DatasetDescriptor, cap: int) -> None:
        self._descriptor, self._cap, axes = descriptor, cap, axes_of(descriptor)
        self._tables = {
            (place, part): (axes.only(names), shape.combination.per_person)
            for place, shape in enumerate(shapes_of(layout, descriptor))
            for part, names in enumerate(shape.tables)
        }
        self._parts: dict[tuple[int, int], list[ExactCells]] = {key: [] for key in self._tables}

    def add(self, rows: People | pa.RecordBatch) -> None:
        """Whole people, or a batch in which each row is a person."""
        people = rows.capped(self._cap) if isinstance(rows, People) else None
        batch = people.rows if people else rows
        codes = {
            attribute.name: part
            for column in self._descriptor.columns
            if column.attributes
            for attribute, part in zip(
                column.attributes, column.encode(column_of(batch, column.name)), strict=True
            )
        }
        levels = {False: (codes, len(codes[next(iter(codes))]))}
        if people:
            firsts = {name: column[people.starts] for name, column in codes.items()}
            levels[True] = firsts | {SIZE: size_codes(people.sizes)}, len(people.sizes)
        for key, (axes, per_person) in self._tables.items():
            parts = self._parts[key]
            parts.append(tally(axes.pack(*levels[per_person])))
            if len(parts) > _PARTS_HELD:
                parts[:] = [merge_cells(parts)]

    def counts(self) -> Counts:
        return {key: merge_cells(parts) for key, parts in self._parts.items()}
