"""Groups an attribute's codes into a few bands, by their noisy counts. This is post-processing."""

import math
import re

import numpy as np

from dpbeam.algorithms.binning import even_runs
from dpbeam.descriptors.binned_columns import BinnedColumn, MomentColumn
from dpbeam.descriptors.category_column import CategoryColumn
from dpbeam.descriptors.column import Attribute, Column

_FEWEST_BANDS, _MOST_BANDS = 4, 8
_CELL_SIGMAS = 9
_WORTH_BANDING = 1.5
"""Bands must be this many times fewer than the codes."""
_BANDS_BESIDE_ORDER = 3
_NUMERAL = re.compile(r"-?[0-9]{1,15}(\.[0-9]{1,15})?")


def affordable_bands(rows: float, sigma: float) -> int:
    """As many as leave the average cell of a pair well above the noise `sigma`."""
    affordable = math.sqrt(max(rows, 0) / (_CELL_SIGMAS * sigma))
    return int(np.clip(affordable, _FEWEST_BANDS, _MOST_BANDS))


def positions_of(column: Column, attribute: Attribute) -> np.ndarray:
    """Where each code lies on a line, or NaN. Categories that are numerals lie by their value.

    That order may mean nothing. It only suggests which codes are alike; noisy counts decide.
    """
    positions = np.full(attribute.size, np.nan)
    if isinstance(column, BinnedColumn):
        is_clock = isinstance(column, MomentColumn) and attribute.name != column.name
        bins = attribute.size - 1 if is_clock else len(column.scale)
        positions[:bins] = np.arange(bins)
    elif attribute.ordered:
        positions[: attribute.ordered] = np.arange(attribute.ordered)
    elif isinstance(column, CategoryColumn):
        for code, value in enumerate(column.values):
            if _NUMERAL.fullmatch(value) and code not in attribute.absent:
                positions[code] = float(value)
    return positions


def banded(
    counts: np.ndarray, positions: np.ndarray, bands: int
) -> tuple[np.ndarray, tuple[int, ...]]:
    """An order for the codes, and where each band starts in it. No bands, if they save too little.

    Codes on the line form runs of like weight. Of the others, the largest stay apart.
    """
    order = np.lexsort([-counts, positions])
    lined = int(np.count_nonzero(~np.isnan(positions)))
    starts = even_runs(counts[order[:lined]].clip(1), np.ones(lined, bool), bands)
    apart = max(_BANDS_BESIDE_ORDER, bands + 1 - len(starts))
    starts += range(lined, len(counts))[:apart]
    if len(counts) < _WORTH_BANDING * len(starts) or len(starts) < 2:
        return np.arange(len(counts)), ()
    return order, tuple(starts)
