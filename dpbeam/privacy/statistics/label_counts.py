"""What a perturbation counts. Its neighbours replace a row, so these sensitivities are for that."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dpbeam.descriptors.header import Field
from dpbeam.privacy.bounding import BoundedTable
from dpbeam.privacy.exact import Exact, Sensitivity
from dpbeam.privacy.statistics.base import DenseStatistic

MAX_SCORE = 8
_CHUNK_ROWS = 1 << 16  # a sum of so many products of scores is exact in float32


@dataclass(frozen=True)
class LabelCounts(DenseStatistic):
    """Of a table of codes: each column against the label, and the products of columns' scores."""

    cells: Sequence[np.ndarray]
    """For each column, each code's row in its table."""
    label: int
    scores: Mapping[int, np.ndarray]
    """For some columns, each code's score. It is rounded, and clipped at MAX_SCORE."""

    @property
    def fields(self) -> Sequence[Field]:
        return ()

    @functools.cached_property
    def shapes(self) -> list[tuple[int, int]]:
        return [(int(own.max()) + 1, int(self.cells[self.label].max()) + 1) for own in self.cells]

    @functools.cached_property
    def ends(self) -> np.ndarray:
        return np.cumsum([math.prod(shape) for shape in self.shapes])

    @functools.cached_property
    def upper(self) -> tuple[np.ndarray, ...]:
        """The pairs whose products are added up. Score 0 is a constant MAX_SCORE."""
        return np.triu_indices(len(self.scores) + 1)

    @property
    def _length(self) -> int:
        return int(self.ends[-1]) + len(self.upper[0])

    def _add(self, accumulator: np.ndarray, table: BoundedTable) -> None:
        *tables, products = np.split(accumulator, self.ends)
        codes = [column.to_numpy() for column in table.rows.columns]
        for first in range(0, len(table.rows), _CHUNK_ROWS):
            chunk = [column[first : first + _CHUNK_ROWS].astype(np.intp) for column in codes]
            labels = self.cells[self.label].take(chunk[self.label])
            for counts, cells, column in zip(tables, self.cells, chunk, strict=True):
                joint = (cells * self.shapes[0][1]).take(column) + labels
                counts += np.bincount(joint, minlength=len(counts))
            scores = np.full((len(self.scores) + 1, len(labels)), MAX_SCORE, np.float32)
            for row, (place, own) in enumerate(self.scores.items(), 1):
                of_code = np.rint(own).clip(-MAX_SCORE, MAX_SCORE).astype(np.float32)
                scores[row] = of_code.take(chunk[place])
            products += (scores @ scores.T)[self.upper].astype(np.int64)

    def _sealed(self, counts: np.ndarray) -> tuple[Exact, Exact]:
        """The tables, end to end, and the products.

        A replaced row leaves one cell of each table, and enters another. The two rows have scores
        u and v, each m long and at most S. Then uuᵀ - vvᵀ has a squared norm of at most
        |u|⁴ + |v|⁴ ≤ 2m²S⁴, and its upper triangle holds half of that and half of the diagonal.
        """
        tables, products = np.split(counts, self.ends[-1:])
        moved, size, most = 2 * len(self.cells), len(self.scores) + 1, 2 * MAX_SCORE**2
        of_products = Sensitivity(most * len(products), MAX_SCORE**4 * (size**2 + size), most)
        return Exact(tables, Sensitivity(moved, moved, 1)), Exact(products, of_products)
