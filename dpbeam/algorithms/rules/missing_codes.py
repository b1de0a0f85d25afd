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
_HEAVY, _MOSTLY = 0.05, 0.7
_NINES = re.compile(r"9+[0-9](\.9*)?")


def _outlying(column: BinnedColumn) -> Iterator[tuple[float, np.ndarray]]:
    """Single values that are far from the rest, or are its only negative ones. Each comes with the
    pieces at that end, where noise may have put a few rows beside it."""
    lows, highs, weights = column.pieces
    if len(lows) < _LEAST_PIECES:
        return
    ranges = np.flatnonzero((highs > lows) | (weights < _HEAVY * weights.sum()))
    quartiles = np.searchsorted(
        weights[ranges].cumsum(), weights[ranges].sum() * np.array([0.25, 0.75])
    )
    spread = np.ptp(lows[ranges[quartiles]]) if len(ranges) else np.inf
    apart, places = np.flatnonzero(lows[1:] - highs[:-1] > spread), np.arange(len(lows))
    ends = [lows < 0, *((places <= gap) & (lows < 0) for gap in apart[:1])]
    ends += [places > gap for gap in apart[-1:]]
    for end in ends:
        points = end & (lows == highs)
        codes = [low for low in lows[points].tolist() if low < 0 or _NINES.fullmatch(f"{low:.15g}")]
        is_plain = weights[points].sum() > _MOSTLY * weights[end].sum() and not end.all()
        if is_plain and len(codes) == points.sum() <= _MOST_CODES:
            yield from ((code, end) for code in codes)


@dataclass(frozen=True)
class SetMissingCodesApart(Planning):
    """They become `special` values: each has a code of its own, and arithmetic passes over it."""

    schema: Schema

    def plan(self, state: State) -> State:
        descriptor = state[DatasetDescriptor]
        binned = [column.binned for column in descriptor.columns if column.binned]
        numbers = [c for c in binned if c.is_number and not (c.listed or c.period)]
        numbers = [c for c in numbers if (spec := self.schema.spec(c.name)).min is spec.max is None]
        outlying = {column.name: dict(_outlying(column)) for column in numbers}
        users = Counter(value for values in outlying.values() for value in values)
        for column in numbers:
            if shared := [value for value in outlying[column.name] if users[value] > 1]:
                ends = np.logical_or.reduce([outlying[column.name][value] for value in shared])
                codes = [value for value, end in outlying[column.name].items() if ends[end].all()]
                descriptor = descriptor.with_column(column.with_special(codes, ~ends))
        return state.plus(descriptor)
