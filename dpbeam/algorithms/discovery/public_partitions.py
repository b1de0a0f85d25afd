"""Public partitions: values that anyone could guess. Finding one needs no δ threshold.

Every text on it gets a noisy count, used or not. One is kept if noise would hardly reach that
count, which is a matter of accuracy alone. Later rounds count again where there is still doubt.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from dpbeam.algorithms.pgm.measurements import pooled
from dpbeam.descriptors.columns.base import MISSING_MARKERS
from dpbeam.privacy.curator import Curator, Noisy
from dpbeam.privacy.exact import Exact

_ANSWERS = (
    "yes|no|maybe|don't know|not sure|refused|prefer not to say|unknown|other|not applicable",
    "y|n",
    "true|false",
    "t|f",
    "m|f",
    "male|female",
    "a|b|c|d|e",
    "low|medium|high",
    "never|rarely|sometimes|often|usually|always",
    "strongly disagree|disagree|neutral|neither agree nor disagree|agree|strongly agree",
    "very poor|poor|fair|good|very good|excellent",
    "very dissatisfied|dissatisfied|neutral|satisfied|very satisfied",
)
_CALENDAR = (
    "january|february|march|april|may|june|july|august|september|october|november|december",
    "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec",
    "monday|tuesday|wednesday|thursday|friday|saturday|sunday",
    "mon|tue|wed|thu|fri|sat|sun",
)
_CASES = (str.lower, str.upper, str.capitalize, str.title)
_WORDS = [list(map(case, kin.split("|"))) for kin in (*_ANSWERS, *_CALENDAR) for case in _CASES]
_RUNS = [
    [str(number) for number in range(-9, 121)],
    [f"{number}.0" for number in range(-1, 21)],
    [f"{number:02}" for number in range(13)],
]
_MARKERS = [case(marker) for marker in sorted(MISSING_MARKERS) for case in _CASES]
_SENTINELS = ["NaN", "-99", "-999", "997", "998", "999", "9999"]
TEXTS = tuple(dict.fromkeys(t for texts in (*_RUNS, *_WORDS, _MARKERS, _SENTINELS) for t in texts))

_FALSE_ALARM, _NEAR_A_COLUMN = 0.002, 3
"""The chance, in a table, of keeping a text that no row has: once for far ones, once for near."""
_ROWS_A_SIGMA = 500
"""At this noise, a value with 1% of the rows stands five standard deviations high."""
_SECOND_ROUND_SHARE, _DOUBT_SIGMAS, _MOST_CODES = 0.65, 1.5, 32


def _neighbours() -> np.ndarray:
    """Finding one text makes its neighbours likely: the next numbers, or answers of its kind."""
    place, near = {text: i for i, text in enumerate(TEXTS)}, np.zeros((len(TEXTS),) * 2, bool)
    for family in (*_WORDS, *(run[i : i + 2] for run in _RUNS for i in range(len(run)))):
        places = [place[text] for text in family]
        near[np.ix_(places, places)] = True
    return near


_NEAR = _neighbours()


def alarm_levels(columns: int) -> tuple[float, float]:
    """In standard deviations: for any text, and for a neighbour of one that was found."""
    far, near = (
        -NormalDist().inv_cdf(_FALSE_ALARM / columns / n) for n in (len(TEXTS), _NEAR_A_COLUMN)
    )
    return far, near


def wanted_rho(sigma: float, rows: float, columns: int) -> float:
    """What it would cost to count `columns` again, until 1% of the rows stands out."""
    return max(columns * ((_ROWS_A_SIGMA / max(rows, 1)) ** 2 - sigma**-2) / 2, 0.0)


class PublicPartitions:
    """Noisy counts of `TEXTS`, a row for each column."""

    def __init__(self, first: Noisy) -> None:
        self.counts = first.values.astype(float)
        self.sigmas = np.full((len(self.counts), 1), first.sigma)

    def _near(self, found: np.ndarray) -> np.ndarray:
        return np.array([_NEAR[row].any(axis=0) for row in found])

    def found(self) -> np.ndarray:
        far, near = (self.counts > z * self.sigmas + 1 for z in alarm_levels(len(self.counts)))
        while (more := near & ~far & self._near(far)).any():
            far |= more
        return far

    def _in_doubt(self, rows: int, last: bool) -> np.ndarray:
        found, likely = self.found(), self.counts > _DOUBT_SIGMAS * self.sigmas
        coded = ((self.counts * found).sum(axis=1) > rows / 2) & (found.sum(axis=1) <= _MOST_CODES)
        # In a small table, even the commonest answer may not have shown itself yet.
        unseen = rows < 3 * alarm_levels(len(found))[0] * self.sigmas[:, 0]
        if not last:
            return coded | unseen
        return (coded | unseen) & (
            (likely & ~found & self._near(found)).any(axis=1) | ~found.any(axis=1)
        )

    def count_again(self, exact: Sequence[Exact], rows: int, rho: float, curator: Curator) -> None:
        """Spend up to `rho`."""
        for number, share in ((2, _SECOND_ROUND_SHARE), (3, 1.0)):
            chosen = np.flatnonzero(self._in_doubt(rows, last=share == 1))
            cost = min(
                rho * share, wanted_rho(self.sigmas[chosen].max(initial=1e-9), rows, len(chosen))
            )
            if cost <= rho / 20:
                continue
            name = f"guessed values, round {number}"
            again = curator.gaussian(
                name, Exact.concatenate([exact[i] for i in chosen.tolist()]), cost
            )
            self.counts[chosen], self.sigmas[chosen] = pooled(
                (self.counts[chosen], self.sigmas[chosen]),
                (again.values.reshape(len(chosen), -1), again.sigma),
            )
            rho -= cost


def best_sigma(sigma: float, rows: int, columns: int, rho: float) -> float:
    """The noise after all rounds, if `columns` take part in each."""
    return 1 / math.sqrt(sigma**-2 + 2 * min(rho, wanted_rho(sigma, rows, columns)) / columns)
