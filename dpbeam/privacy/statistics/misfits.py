"""How many rows have a cell that does not fit, in each of some columns, for the price of one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from dpbeam.descriptors.header import Field
from dpbeam.descriptors.parsing.cells import Cells
from dpbeam.privacy.bounding import BoundedTable
from dpbeam.privacy.exact import Exact, Sensitivity
from dpbeam.privacy.statistics.base import DenseStatistic
from dpbeam.privacy.statistics.violations import WEIGHT, clipped_counts


@dataclass(frozen=True)
class Misfits(DenseStatistic):
    """A row with k such cells gives each of their columns WEIGHT/√k, rounded down."""

    tests: Sequence[tuple[Field, Callable[[Cells], np.ndarray]]]
    """Each says which cells do not fit, from each cell alone."""
    max_rows: int = field(default=1, init=False)

    @property
    def fields(self) -> Sequence[Field]:
        return [own for own, _ in self.tests]

    @property
    def _length(self) -> int:
        return len(self.tests)

    def _add(self, accumulator: np.ndarray, table: BoundedTable) -> None:
        columns = ((table.distinct(own), test) for own, test in self.tests)
        misfits = np.array([test(own.cells).take(own.places) for own, test in columns])
        accumulator += clipped_counts(misfits, 1)

    def _sealed(self, counts: np.ndarray) -> Exact:
        return Exact(counts, Sensitivity.of_norm(WEIGHT, len(counts)))
