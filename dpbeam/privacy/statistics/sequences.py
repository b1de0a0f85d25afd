"""Counts of the steps in people's histories, with each person clipped in the L2 norm."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dpbeam.descriptors.clipping import FULL, clipped_sum
from dpbeam.descriptors.columns.base import Column
from dpbeam.descriptors.derivations import Gap
from dpbeam.descriptors.header import Field
from dpbeam.descriptors.sequences.histories import Histories
from dpbeam.descriptors.sequences.steps import Counts, OrderedRows
from dpbeam.descriptors.sequences.timeline import times_of
from dpbeam.privacy.bounding import BoundedTable
from dpbeam.privacy.exact import Exact, Sensitivity
from dpbeam.privacy.hashing import grouped
from dpbeam.privacy.statistics.base import DenseStatistic
from dpbeam.privacy.statistics.encoders import draft_of, fields_of


@dataclass(frozen=True, eq=False)
class Ordering:
    """Reads people's rows in the order of one column. A row with no time is left out, and rows
    with one time stay in their keyed order."""

    column: Column
    columns: Sequence[Column]
    person: Field
    gaps: Sequence[Gap] = ()
    rate: float = 1.0
    """The share of people that is read, by a hash of their ids."""

    @property
    def fields(self) -> Sequence[Field]:
        return [self.person, *fields_of(self.columns)]

    def __call__(self, table: BoundedTable) -> OrderedRows:
        table = table.sampled(self.person, self.rate)
        draft = draft_of(self.columns, table)
        for gap in self.gaps:
            draft.columns = {**draft.columns, gap.column.name: gap.column}
            draft.codes[gap.column.name] = gap.encode(draft)
            draft.amounts[gap.column.name] = gap.amounts(draft)
        times = times_of(self.column, draft)
        timed = np.flatnonzero(~np.isnan(times))
        order = grouped(table.owners, timed[np.argsort(times[timed], kind="stable")])
        sizes = np.bincount(table.owners[timed], minlength=len(table.held))
        histories = Histories(sizes[sizes > 0], (table.held == table.sizes)[sizes > 0])
        places = np.empty(len(times), np.int64)
        places[order] = np.arange(len(order))
        return OrderedRows(
            draft.take(order), histories, times[order], places[timed[histories.starts]]
        )


@dataclass(frozen=True)
class ClippedSteps(DenseStatistic):
    """The sum of each person's vector, scaled to a norm of at most `radius` and times FULL.

    So its sensitivity does not grow with a person's rows.
    """

    ordering: Ordering
    counts: Counts
    radius: int

    @property
    def fields(self) -> Sequence[Field]:
        return self.ordering.fields

    @property
    def _length(self) -> int:
        return self.counts.size

    def _add(self, accumulator: np.ndarray, table: BoundedTable) -> None:
        with np.errstate(all="ignore"):  # a warning would tell of a cell
            rows = table.once(self.ordering, lambda: self.ordering(table))
            if people := len(rows.histories.sizes):
                entries = self.counts.entries(rows)
                accumulator += clipped_sum(entries, people, self._length, self.radius)[0]

    def _sealed(self, counts: np.ndarray) -> Exact:
        return Exact(counts, Sensitivity.of_norm(FULL * self.radius, len(counts)))
