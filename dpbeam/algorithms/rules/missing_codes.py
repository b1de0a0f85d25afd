"""Numbers that several columns use for a missing value, such as -200. This is post-processing."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dpbeam.algorithms.stage import Planning, State
from dpbeam.descriptors.columns.binned import BinnedColumn
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.schema import Schema

_LEAST_PIECES, _MOST_CODES = 8, 4


def _outlying(column: BinnedColumn) -> Iterator[float]:
    """Single values at an end, that are far from the rest or are its only negative ones."""
    lows, highs, weights = column.pieces
    if len(lows) < _LEAST_PIECES:
        return
    negative = lows < 0
    if 0 < negative.sum() <= _MOST_CODES and (lows == highs)[negative].all():
        yield from lows[negative].tolist()
        return
    shares = np.cumsum(weights[1:-1]) / weights[1:-1].sum()
    spread = np.ptp(lows[1:-1][np.searchsorted(shares, [0.25, 0.75])])
    if lows[0] == highs[0] < min(lows[1] - 2 * spread, 0):
        yield float(lows[0])
    is_nines = re.fullmatch(r"9+[0-9](\.9*)?", f"{lows[-1]:.15g}")
    if is_nines and lows[-1] == highs[-1] > highs[-2] + spread:
        yield float(lows[-1])


@dataclass(frozen=True)
class SetMissingCodesApart(Planning):
    """They become `special` values: each has a code of its own, and arithmetic passes over it."""

    schema: Schema

    def plan(self, state: State) -> State:
        descriptor = state[DatasetDescriptor]
        binned = [column.binned for column in descriptor.columns if column.binned]
        numbers = [c for c in binned if c.is_number and not (c.listed or c.period)]
        numbers = [c for c in numbers if (spec := self.schema.spec(c.name)).min is spec.max is None]
        outlying = {column.name: list(_outlying(column)) for column in numbers}
        users = Counter(value for values in outlying.values() for value in values)
        for column in numbers:
            if shared := [value for value in outlying[column.name] if users[value] > 1]:
                descriptor = descriptor.with_column(column.with_special(shared))
        return state.plus(descriptor)
