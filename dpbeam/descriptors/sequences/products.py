"""The two sums whose ratio tells a number's correlation with its previous value."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dpbeam.descriptors.sequences.steps import OrderedRows
from dpbeam.descriptors.sequences.terms import Entries

_USUAL, _OF_SQUARES = 0.6, 0.3
"""The products are counted less this share of the squares, and the squares are scaled down. Both
shorten a person's vector, and most for one whose amounts last, who would be clipped hardest."""
_UNIT, _LARGEST = 256, 2**30


class Correlation(NamedTuple):
    """An estimate, and its standard error."""

    value: float
    error: float


@dataclass(frozen=True)
class LagProducts:
    """Over the steps between two amounts: the sum of their products, and of their mean squares.

    An amount is taken in units of `spread` from `centre`, and as no more than `far` of them.
    """

    name: str
    centre: float
    spread: float
    far: float

    @property
    def size(self) -> int:
        return 2

    def radius(self, steps: float) -> int:
        """About the norm of a history with so many steps, all between far amounts."""
        return math.ceil(_UNIT * _OF_SQUARES * steps * self.far**2)

    def entries(self, rows: OrderedRows) -> Iterator[Entries]:
        histories, amounts = rows.histories, rows.draft.amounts[self.name]
        scores = ((amounts - self.centre) / self.spread).clip(-self.far, self.far)
        later = histories.later
        later = later[~np.isnan(scores[later] + scores[later - 1])]
        now, before, people = scores[later], scores[later - 1], np.arange(len(histories.sizes))
        squares = (now**2 + before**2) / 2
        for cell, own in enumerate((now * before - _USUAL * squares, _OF_SQUARES * squares)):
            sums = np.rint(_UNIT * np.bincount(histories.owners[later], own, len(people)))
            values = sums.clip(-_LARGEST, _LARGEST).astype(np.int64)
            yield Entries(people, np.full(len(people), cell), values)

    @staticmethod
    def correlation(sums: np.ndarray, sigma: float) -> Correlation:
        """From the two sums, each with noise of this size."""
        squares = max(sums[1], sigma)
        ratio = float(sums[0] / squares)
        error = _OF_SQUARES * sigma / squares * math.hypot(1, ratio)
        return Correlation(_USUAL + _OF_SQUARES * ratio, float(error))
