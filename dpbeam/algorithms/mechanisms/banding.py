"""Groups an attribute's codes into a few bands, by their noisy counts. This is post-processing."""

import math

import numpy as np

from dpbeam.algorithms.discovery.binning import even_runs

_FEWEST_BANDS, _MOST_BANDS = 4, 8
_CELL_SIGMAS = 9
_WORTH_BANDING = 1.5
"""Bands must be this many times fewer than the codes."""
_BANDS_BESIDE_ORDER = 3


def affordable_bands(rows: float, sigma: float) -> int:
    """As many as leave the average cell of a pair well above the noise `sigma`."""
    affordable = math.sqrt(max(rows, 0) / (_CELL_SIGMAS * sigma))
    return int(np.clip(affordable, _FEWEST_BANDS, _MOST_BANDS))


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
