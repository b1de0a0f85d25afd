"""Marginals on domains too large to list. Only occupied cells are held."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dpbeam.descriptors.header import Field
from dpbeam.privacy.bounding import BoundedTable
from dpbeam.privacy.exact import Exact
from dpbeam.privacy.statistics.base import Encoder, Part, Statistic

Codes = dict[str, np.ndarray]
_PARTS_HELD = 16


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


Sparse = tuple[np.ndarray, np.ndarray]
"""Distinct cells in order, and their counts."""


def total_by_cell(cells: np.ndarray, counts: np.ndarray) -> Sparse:
    order = np.argsort(cells, kind="stable")
    starts = np.flatnonzero(np.diff(cells[order], prepend=-1))
    return cells[order[starts]], np.add.reduceat(counts[order], starts)


def add_sparse(parts: Iterable[Sparse]) -> Sparse:
    total, parts = (np.zeros(0, np.int64), np.zeros(0, np.int64)), iter(parts)
    while more := list(itertools.islice(parts, _PARTS_HELD)):
        total = total_by_cell(*map(np.concatenate, zip(total, *more, strict=True)))
    return total


def counts_at(sparse: Sparse, cells: np.ndarray) -> np.ndarray:
    places = np.searchsorted(sparse[0], cells)
    return np.where(np.append(sparse[0], -1)[places] == cells, np.append(sparse[1], 0)[places], 0)


class ExactCells:
    """The occupied cells of a histogram on `axes`, to which a unit adds at most `mass`."""

    def __init__(self, axes: Axes, sparse: Sparse, mass: int) -> None:
        self.axes, (self._cells, self._counts), self.mass = axes, sparse, mass

    def _at(self, cells: np.ndarray) -> np.ndarray:
        return counts_at((self._cells, self._counts), cells)

    def at(self, cells: np.ndarray) -> Exact:
        """The counts of these cells, each once and in order."""
        return Exact.histogram(self._at(np.unique(cells)), self.mass)

    def recoded(self, axes: Axes, lookups: Codes) -> "ExactCells":
        """With each code looked up. A row with one that gives -1 is not counted."""
        codes = {name: lookups[name][own] for name, own in self.axes.unpack(self._cells).items()}
        fits = np.logical_and.reduce([own >= 0 for own in codes.values()])
        cells = axes.pack(codes, len(fits))
        return ExactCells(axes, total_by_cell(cells[fits], self._counts[fits]), self.mass)

    def _dense(self, names: Sequence[str], counts: np.ndarray) -> np.ndarray:
        axes = self.axes.only(names)
        cells = axes.pack(self.axes.unpack(self._cells), len(counts))
        return np.bincount(cells, counts, axes.size).astype(np.int64)

    def marginal(self, names: Sequence[str]) -> Exact:
        return Exact.histogram(self._dense(names, self._counts), self.mass)

    def in_two_digits(self, base: int) -> Exact:
        """Of two axes: the first against the high digit of the second, then against its low one."""
        rows, size = self.axes.sizes.values()
        first, second = np.divmod(self._cells, size)
        tables = (
            np.bincount(first * base + digit, self._counts, rows * base).astype(np.int64)
            for digit in np.divmod(second, base)
        )
        return Exact.concatenate([Exact.histogram(table, self.mass) for table in tables])

    def outside_majority(self, counted: np.ndarray) -> Exact:
        """Of two axes: the rows whose first code is `counted`, and that lack the second code which
        is commonest with it. One more row adds 0 or 1."""
        first = self._cells // (self.axes.size // len(counted))
        most = np.zeros(len(counted), np.int64)
        np.maximum.at(most, first, self._counts)
        outside = self._counts[counted[first]].sum() - most[counted].sum()
        return Exact.histogram(np.array([outside]), self.mass)

    def outside(self, allowed: np.ndarray) -> Exact:
        """The rows in the cells that are not `allowed`, a table with these axes."""
        outside = self._counts[~allowed.ravel()[self._cells]].sum(keepdims=True)
        return Exact.histogram(outside, self.mass)

    def split(self, names: Sequence[str], by: str, parts: np.ndarray, whole: int) -> Exact:
        """Two marginals. A row gives the first the part of its code of `by`, and the second the
        rest of `whole`."""
        first = parts.clip(0, whole)[self.axes.unpack(self._cells)[by]]
        both = [self._dense(names, self._counts * own) for own in (first, whole - first)]
        return Exact.histogram(np.array(both), self.mass * whole)


@dataclass(frozen=True)
class SparseMarginal(Statistic):
    """`encoder` gives a code for each of `axes`."""

    axes: Axes
    encoder: Encoder

    @property
    def fields(self) -> Sequence[Field]:
        return self.encoder.fields

    def zero(self) -> list[Sparse]:
        return []

    def _add(self, accumulator: list[Sparse], table: BoundedTable) -> None:
        codes = self.encoder(table)
        cells = self.axes.pack(dict(zip(self.axes.sizes, codes, strict=True)), len(codes[0]))
        if self.axes.size <= len(cells):
            counts = np.bincount(cells)
            accumulator.append((used := np.flatnonzero(counts), counts[used]))
        else:
            accumulator.append(np.unique(cells, return_counts=True))
        if len(accumulator) >= _PARTS_HELD:
            accumulator[:] = [add_sparse(accumulator)]

    def parts(self, accumulator: list[Sparse], buckets: int) -> Iterator[Part]:
        yield 0, add_sparse(accumulator)

    def merge(self, values: Iterable[Sparse]) -> Sparse:
        return add_sparse(values)

    def result(self, parts: Iterable[Part]) -> ExactCells:
        return ExactCells(self.axes, add_sparse(sparse for _, sparse in parts), self.max_rows)
