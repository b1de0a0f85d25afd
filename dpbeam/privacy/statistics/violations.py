"""How many rows break each of some rules, at about the price of one count."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from dpbeam.descriptors.columns.base import Column
from dpbeam.descriptors.header import Field
from dpbeam.descriptors.lookups import Lookup
from dpbeam.descriptors.rule_checking import breaks
from dpbeam.descriptors.rules import Rule
from dpbeam.privacy.bounding import BoundedTable
from dpbeam.privacy.exact import Exact, Sensitivity
from dpbeam.privacy.statistics.base import DenseStatistic
from dpbeam.privacy.statistics.encoders import draft_of, fields_of

WEIGHT = 64
"""Of a row that counts in full."""


def clipped_counts(marks: np.ndarray, most: int) -> np.ndarray:
    """The sum of each line. A row is a column of `marks`, with at most the norm of `most` marks."""
    marks = marks.take(np.flatnonzero(marks.any(axis=0)), axis=1)
    shares = np.sqrt(most / marks.sum(axis=0)).clip(max=1)
    return marks @ (WEIGHT * shares).astype(np.int64)


@dataclass(frozen=True)
class Violations(DenseStatistic):
    """A row counts in full for each rule that it breaks, if those are no more than `most_rules`.
    Otherwise its weights are clipped to the L2 norm of so many."""

    columns: Sequence[Column]
    rules: Sequence[Rule]
    most_rules: int
    lookups: Mapping[str, Lookup] = field(default_factory=dict)
    """The tables of those that are dependencies. They are public, or paid for."""

    @property
    def fields(self) -> Sequence[Field]:
        return fields_of(self.columns)

    @property
    def _length(self) -> int:
        return len(self.rules)

    def _add(self, accumulator: np.ndarray, table: BoundedTable) -> None:
        rows = draft_of(self.columns, table).fixed()
        with np.errstate(all="ignore"):  # a warning would tell of a cell
            broken = np.array(
                [
                    breaks(rule, rows, self.lookups.get(rule.text), as_recorded=True)
                    for rule in self.rules
                ]
            )
        accumulator += clipped_counts(broken, self.most_rules)

    def _sealed(self, counts: np.ndarray) -> Exact:
        mass = WEIGHT * self.max_rows
        return Exact(counts, Sensitivity(mass * len(counts), mass**2 * self.most_rules, mass))
