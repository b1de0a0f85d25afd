"""The number of rows, and of cells that do not fit, counted while the table is read."""

import math
from typing import NamedTuple

import numpy as np

from dpbeam.algorithms.discovery.diagnostics import about
from dpbeam.algorithms.kmeans.axes import AMBIGUOUS, MISSING, OUTSIDE, UNREADABLE, CategoryAxis
from dpbeam.algorithms.kmeans.space import Space
from dpbeam.algorithms.stage import Results
from dpbeam.privacy.curator import Curator
from dpbeam.privacy.statistics.sums import VOTES

_FALSE_ALARM = 1e-3
_NOTABLE = 0.01
_NOTES = {
    UNREADABLE: "could not be read, and count as blank. Check its type, format and decimal_mark",
    OUTSIDE: "lie outside its bounds, and were moved to them. To keep them, widen min and max",
    AMBIGUOUS: "can be read in two ways. Declare its decimal_mark, or for dates its format",
}
_UNLISTED = "are not among its values, and count as blank. To keep them apart, list them"


class Inspection(NamedTuple):
    """Noisy."""

    rows: float
    sigma: float
    has_blanks: bool


def inspect(space: Space, exact: Results, curator: Curator, epsilon: float) -> Inspection:
    """Warns of each column with many misfits."""
    counted = curator.laplace("row count", exact["rows"], epsilon / 2)
    votes = curator.laplace("cells that do not fit", exact["flaws"], epsilon / 2)
    rows = max(float(counted.values[0]), 1.0)
    alarm = votes.sigma / math.sqrt(2) * math.log(votes.values.size / (2 * _FALSE_ALARM))
    notable = votes.values > max(alarm, VOTES * _NOTABLE * rows)
    for place, kind in np.argwhere(notable):
        axis, cells = space.axes[place], min(votes.values[place, kind] / VOTES, rows)
        if kind + 1 != MISSING:
            note = _UNLISTED if isinstance(axis, CategoryAxis) else _NOTES[kind + 1]
            curator.warn(f"In column {axis.name!r}, about {about(cells)} cells or more {note}.")
    blanks = notable[: space.numbers, [MISSING - 1, UNREADABLE - 1, AMBIGUOUS - 1]].any()
    return Inspection(rows, float(counted.sigma), bool(blanks))
