"""Marginals of a table's codes. A record adds 1, or its weight, to one cell of each."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from dpbeam.descriptors.header import Field
from dpbeam.descriptors.weighting import STEPS, Weighting
from dpbeam.privacy.bounding import BoundedTable
from dpbeam.privacy.exact import Exact, Sensitivity
from dpbeam.privacy.statistics.base import DenseStatistic, Encoder, Part
from dpbeam.privacy.statistics.contingency import MarginalTable, narrowed

SHARES = 4_096
"""A whole, in fixed point."""


class ExactMarginals:
    """The marginals of `table`, to each of which a unit adds at most `mass`."""

    def __init__(self, table: MarginalTable, counts: np.ndarray, mass: int) -> None:
        self.table, self._counts, self.mass = table, counts, mass

    def __getitem__(self, index: int) -> Exact:
        return Exact.histogram(self.table.view(self._counts, index), self.mass)

    def _one_from_each(self, values: np.ndarray) -> Exact:
        count, mass = len(self.table.cliques), self.mass
        return Exact(values, Sensitivity(count * mass, count * mass**2, mass))

    def together(self) -> Exact:
        """All of them, laid out as in `table`."""
        return self._one_from_each(self._counts)

    def errors(self, expected: np.ndarray) -> Exact:
        """Each one's L1 distance from public counts, which are rounded first."""
        gaps = np.rint(expected).astype(np.int64)
        gaps -= self._counts
        return self._one_from_each(self.table.sum_each(np.abs(gaps, out=gaps)))

    def conditional_errors(self, expected: np.ndarray) -> Exact:
        """Each one's L1 distance, times SHARES, from its line totals shared out as in `expected`.

        A line runs along the last axis. A record adds SHARES to one cell, and shares that add up to
        at most SHARES to its line, so it moves the distance by at most twice that.
        """
        table, mass = self.table, 2 * SHARES * self.mass
        widths = np.array([table.sizes[clique[-1]] for clique in table.cliques])
        widths = np.repeat(widths, table.cells // widths)
        starts, expected = np.cumsum(widths) - widths, expected.clip(0) + 1e-9
        totals, lines = (
            np.repeat(np.add.reduceat(own, starts), widths) for own in (expected, self._counts)
        )
        shares = np.floor(SHARES * (1 - 1e-9) * expected / totals).astype(np.int64)
        gaps, count = np.abs(SHARES * self._counts - lines * shares), len(table.cliques)
        return Exact(table.sum_each(gaps), Sensitivity(count * mass, count * mass**2, mass))

    def extended(
        self, table: MarginalTable, coarser: Iterable[tuple[int, np.ndarray]]
    ) -> "ExactMarginals":
        """For a `table` with more marginals. Each adds up the cells of one of these, in groups."""
        sizes = table.cells[len(self.table.cliques) :].tolist()
        more = (
            self[index].regroup(groups, size)._values
            for (index, groups), size in zip(coarser, sizes, strict=True)
        )
        return ExactMarginals(table, np.concatenate([self._counts, *more]), self.mass)


@dataclass
class _Counts:
    """Small batches are held back until they are worth a pass."""

    vector: np.ndarray
    waiting: list[list[np.ndarray]] = field(default_factory=list)
    rows: int = 0


@dataclass(frozen=True)
class Marginals(DenseStatistic):
    table: MarginalTable
    encoder: Encoder
    weighting: Weighting | None = None

    @property
    def fields(self) -> Sequence[Field]:
        return [*self.encoder.fields, *([self.weighting.field] if self.weighting else [])]

    @property
    def _length(self) -> int:
        return self.table.length

    def zero(self) -> _Counts:
        return _Counts(super().zero())

    def _add(self, accumulator: _Counts, table: BoundedTable) -> None:
        columns = narrowed(self.encoder(table), self.table.sizes)
        weights = [self.weighting.encode(table.rows)] if self.weighting else []
        accumulator.waiting.append([*columns, *weights])
        accumulator.rows += len(columns[0])
        if accumulator.rows >= self.table.chunk_rows:
            self._flush(accumulator)

    def _flush(self, accumulator: _Counts) -> None:
        if accumulator.waiting:
            columns = [np.concatenate(parts) for parts in zip(*accumulator.waiting, strict=True)]
            weights = columns.pop() if self.weighting else None
            self.table.count(columns, accumulator.vector, weights)
            accumulator.waiting, accumulator.rows = [], 0

    def parts(self, accumulator: _Counts, buckets: int) -> Iterator[Part]:
        self._flush(accumulator)
        return super().parts(accumulator.vector, buckets)

    def _sealed(self, counts: np.ndarray) -> ExactMarginals:
        return ExactMarginals(self.table, counts, self.max_rows * (STEPS if self.weighting else 1))


@dataclass(frozen=True)
class RowCount(DenseStatistic):
    """The number of rows within the bound. With a bound of 1, that is the number of units."""

    @property
    def fields(self) -> Sequence[Field]:
        return ()

    @property
    def _length(self) -> int:
        return 1

    def _add(self, accumulator: np.ndarray, table: BoundedTable) -> None:
        accumulator += table.rows.num_rows

    def _sealed(self, counts: np.ndarray) -> Exact:
        return Exact.histogram(counts, self.max_rows)


@dataclass(frozen=True)
class Changes(DenseStatistic):
    """How many units have several rows, and then in how many each column changes.

    A unit counts once in each, however many rows it is read from.
    """

    columns: Sequence[Field]

    @property
    def fields(self) -> Sequence[Field]:
        return self.columns

    @property
    def _length(self) -> int:
        return 1 + len(self.columns)

    def _add(self, accumulator: np.ndarray, table: BoundedTable) -> None:
        accumulator[0] += np.count_nonzero(table.held > 1)
        for place, column in enumerate(self.columns, 1):
            cells = table.distinct(column).places
            differs = cells != cells[table.starts][table.owners]
            accumulator[place] += np.count_nonzero(np.logical_or.reduceat(differs, table.starts))

    def _sealed(self, counts: np.ndarray) -> Exact:
        return Exact(counts, Sensitivity(len(counts), len(counts), 1))
