"""The number of rows, and of cells that do not fit, counted while the table is read."""

import math
from typing import NamedTuple

import numpy as np

from dpbeam.algorithms.kmeans.axes import AMBIGUOUS, MISSING, OUTSIDE, UNREADABLE, CategoryAxis
from dpbeam.algorithms.kmeans.space import Space
from dpbeam.algorithms.kmeans.sums import Exact
from dpbeam.algorithms.verdicts import about
from dpbeam.privacy.curator import Curator

_VOTES = 12
"""A row shares so many votes among its flawed cells, so wide tables cost no more."""
_FALSE_ALARM = 1e-3
_NOTABLE = 0.01
_NOTES = {
    UNREADABLE: "could not be read, and count as blank. Check its type, format and decimal_mark",
    OUTSIDE: "lie outside its bounds, and were moved to them. To keep them, widen min and max",
    AMBIGUOUS: "can be read in two ways. Declare its decimal_mark, or for dates its format",
}
_UNLISTED = "are not among its values, and count as blank. To keep them apart, list them"


def no_flaws(space: Space) -> Exact:
    return np.zeros(1, np.int64), np.zeros((len(space.axes), AMBIGUOUS), np.int64)


def add_flaws(exact: Exact, flaws: np.ndarray) -> None:
    rows, votes = exact
    rows += flaws.shape[1]
    flaws = flaws[:, flaws.any(axis=0)]
    flawed = flaws > 0
    # Each flawed cell gets an equal part, and the first ones get what is left over.
    each, over = np.divmod(_VOTES, flawed.sum(axis=0))
    for line, kinds, place in zip(votes, flaws, flawed.cumsum(axis=0, dtype=np.int16), strict=True):
        line += np.bincount(kinds, each + (place <= over), AMBIGUOUS + 1)[1:].astype(np.int64)


class Inspection(NamedTuple):
    """Noisy."""

    rows: float
    sigma: float
    has_blanks: bool


def inspect(space: Space, exact: Exact, curator: Curator, epsilon: float) -> Inspection:
    """Warns of each column with many misfits."""
    counted = curator.laplace("row count", exact[0], epsilon / 2)
    votes = curator.laplace("cells that do not fit", exact[1], epsilon / 2, sensitivity=_VOTES)
    rows = max(float(counted.values[0]), 1.0)
    alarm = votes.sigma / math.sqrt(2) * math.log(exact[1].size / (2 * _FALSE_ALARM))
    notable = votes.values > max(alarm, _VOTES * _NOTABLE * rows)
    for place, kind in np.argwhere(notable):
        axis, cells = space.axes[place], min(votes.values[place, kind] / _VOTES, rows)
        if kind + 1 != MISSING:
            note = _UNLISTED if isinstance(axis, CategoryAxis) else _NOTES[kind + 1]
            curator.warn(f"In column {axis.name!r}, about {about(cells)} cells or more {note}.")
    blanks = notable[: space.numbers, [MISSING - 1, UNREADABLE - 1, AMBIGUOUS - 1]].any()
    return Inspection(rows, float(counted.sigma), bool(blanks))
