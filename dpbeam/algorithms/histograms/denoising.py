"""Tells counts from discrete Laplace noise. This is post-processing."""

import functools
import math
from collections.abc import Mapping

import numpy as np

_COST_OF_NOISE = 3
"""A count is worth keeping while under a third of the mass at its level could be noise."""
_MARGIN = 8
"""What is kept is this many times the mass that noise would put there, and its deviation too."""
_FITTING_ROUNDS, _NEWTON_STEPS = 4, 6


def standing_out(counts: np.ndarray, scale: float, cells: int | None = None) -> np.ndarray:
    """Which of the noisy `counts` to keep: all from some cut-off, and perhaps none.

    They are the highest of `cells` counts. Each cut-off is judged by the mass that would pass it
    if every cell were empty.
    """
    levels, times = np.unique(counts[counts > 0], return_counts=True)
    levels = levels.astype(float)
    kept = np.cumsum((levels * times)[::-1])[::-1]
    ratio = math.exp(-1 / scale)
    passing = float(cells or len(counts)) * np.exp(-levels / scale) / (1 + ratio)
    size = levels + ratio / -math.expm1(-1 / scale)
    sound = kept >= _MARGIN * size * np.maximum(passing, np.sqrt(passing))
    if not sound.any():
        return np.zeros(len(counts), bool)
    gains = np.where(sound, kept - _COST_OF_NOISE * size * passing, -np.inf)
    return counts >= levels[np.argmax(gains)]


def standing_out_by_stratum(counts: np.ndarray, scale: float, strata: np.ndarray) -> np.ndarray:
    """A cut-off for each stratum, so that likely cells need not clear the bar of unlikely ones."""
    keep = np.zeros(len(counts), bool)
    for stratum in np.unique(strata):
        members = strata == stratum
        keep[members] = standing_out(counts[members], scale)
    return keep


def _not_negative(seen: np.ndarray) -> np.ndarray:
    """The mean of a quantity that is 0 or more, given its value under Laplace noise of scale 1."""
    seen = seen.clip(0)
    return (2 * seen + np.exp(-seen)) / (2 - np.exp(-seen))


def shares_of(counts: np.ndarray, scale: float, total: float) -> np.ndarray:
    """One column's distribution. The counts that do not stand out share what `total` leaves."""
    keep = standing_out(counts, scale)
    weights = np.where(keep, counts, 0.0)
    if not keep.all():
        # What is left is a difference of noisy figures. Taking it for 0 would wipe out rare values.
        doubt = math.sqrt(2 * max(keep.sum(), 1))
        left = doubt * _not_negative(np.array((total - weights.sum()) / scale / doubt))
        leanings = _not_negative(counts[~keep] / scale)
        weights[~keep] = scale * leanings * min(left / leanings.sum(), 1)
    return weights / weights.sum()


def back_off(
    kept: Mapping[str, np.ndarray],
    counts: np.ndarray,
    group_of: np.ndarray,
    expected: np.ndarray,
    wanted: Mapping[str, np.ndarray],
) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    """Splits each group's `expected` rows into a floor of independent columns, and cells above it.

    The floor is as high as the rows that the `kept` cells leave unplaced ask for, and its columns
    are fitted so that the whole has the counts `wanted`. Returns each kept cell's rows above the
    floor, each group's rows in the floor, and the floor's distribution for each column.
    """
    by_group = functools.partial(np.bincount, group_of, minlength=len(expected))
    floor = {name: column / column.sum() for name, column in wanted.items()}
    for _ in range(_FITTING_ROUNDS):
        under = np.prod([shares[kept[name]] for name, shares in floor.items()], axis=0)
        heights = expected
        for _ in range(_NEWTON_STEPS):  # until each group has the rows that it should
            above = (counts - heights[group_of] * under).clip(0)
            excess = by_group(above) + heights - expected
            slope = (1 - by_group(under * (above > 0))).clip(1e-6)
            heights = (heights - excess / slope).clip(0, expected)
        above = (counts - heights[group_of] * under).clip(0)
        placed = above * (expected / (by_group(above) + heights))[group_of]
        for name, column in wanted.items():
            left = (column - np.bincount(kept[name], placed, len(column))).clip(0) + column * 1e-9
            floor[name] = left / left.sum()
    return above, heights, floor
