"""How a column is worked out from others, where a rule takes it out of the model."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pydantic

from dpbeam.descriptors.columns.number import NumberColumn
from dpbeam.descriptors.draft import Draft
from dpbeam.descriptors.rule_checking import value_of
from dpbeam.descriptors.rules import Derived, rule_of

_Formula = Annotated[
    Derived,
    pydantic.PlainValidator(lambda entry: rule_of(entry) if isinstance(entry, str) else entry),
    pydantic.PlainSerializer(lambda rule: rule.entry),
]


def gap_name(target: str) -> str:
    return f"{target}\x1fgap"


@dataclass(frozen=True)
class Gap:
    """The distance between the sides of an order. The model has it in place of one column."""

    column: NumberColumn
    formula: _Formula

    def amounts(self, draft: Draft) -> np.ndarray:
        gaps = value_of(self.formula.right, self.formula.columns[1:], draft)
        return self.column.binning.lattice.nearest(gaps)

    def encode(self, draft: Draft) -> np.ndarray:
        """A gap outside the bins counts in the nearest. A row that has none is unreadable."""
        binning, gaps = self.column.binning, self.amounts(draft)
        return np.where(np.isnan(gaps), self.column.blank, binning.bin_of(gaps)).astype(np.int32)


@dataclass(frozen=True)
class Derivation:
    rule: str
    """The text of the rule that it keeps."""
    formula: _Formula
    gap: Gap | None = None
    """If the formula reads one."""
