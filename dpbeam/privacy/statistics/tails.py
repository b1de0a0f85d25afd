"""Sums over the rows at the ends of number columns, at about the price of one count for all."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dpbeam.descriptors.columns.binned import BinnedColumn
from dpbeam.descriptors.header import Field
from dpbeam.privacy.bounding import BoundedTable
from dpbeam.privacy.exact import Exact, Sensitivity
from dpbeam.privacy.statistics.base import DenseStatistic
from dpbeam.privacy.statistics.encoders import distinct_draft, fields_of

UNIT = 64
"""1 in fixed point, of a cell's vector and of a row's weight."""


class TailCells(NamedTuple):
    """One end of a column. A row there adds the vector of its cell."""

    column: BinnedColumn
    sign: int
    """-1 for the low end, whose amounts are negated."""
    starts: np.ndarray
    """Of each cell, rising. The last has no end."""
    vectors: np.ndarray
    """Of whole numbers, a line for each cell."""


class ExactTails(NamedTuple):
    ends: Sequence[TailCells]
    sums: Exact


@dataclass(frozen=True)
class TailSums(DenseStatistic):
    """It reads one row of each unit. That row's vectors, end to end, are clipped to `radius`."""

    ends: Sequence[TailCells]
    radius: int
    max_rows: int = field(default=1, init=False)

    @property
    def fields(self) -> Sequence[Field]:
        return fields_of([*{end.column.name: end.column for end in self.ends}.values()])

    @property
    def _length(self) -> int:
        return sum(end.vectors.shape[1] for end in self.ends)

    def _add(self, accumulator: np.ndarray, table: BoundedTable) -> None:
        squares, found = np.zeros(len(table.rows), np.int64), []
        for column, sign, starts, vectors in self.ends:
            distinct, places = distinct_draft(column, table)
            amounts = sign * distinct.amounts[column.name]
            rows = np.flatnonzero((amounts >= starts[0]).take(places))
            cells = (np.searchsorted(starts, amounts, side="right") - 1)[places[rows]]
            squares[rows] += np.square(vectors).sum(axis=1)[cells]
            found.append((rows, cells))
        weights = (UNIT * self.radius / np.sqrt(squares + 1.0)).clip(max=UNIT).astype(np.int64)
        accumulator += np.concatenate(
            [
                np.bincount(cells, weights[rows], len(end.starts)).astype(np.int64) @ end.vectors
                for end, (rows, cells) in zip(self.ends, found, strict=True)
            ]
        )

    def _sealed(self, counts: np.ndarray) -> ExactTails:
        return ExactTails(
            self.ends, Exact(counts, Sensitivity.of_norm(UNIT * self.radius, len(counts)))
        )
