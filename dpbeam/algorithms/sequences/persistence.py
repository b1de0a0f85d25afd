"""Holds a skewed number to its measured correlation with its previous value. Post-processing.

That correlation rests on the few rows with the largest amounts, which a model of steps sees least
well. So those amounts are dealt out again among their rows, each within its band.
"""

from dataclasses import dataclass, field

import numpy as np

from dpbeam.descriptors.sequences.histories import NONE, Histories
from dpbeam.descriptors.sequences.products import Correlation

FAR = 20.0
"""In standard deviations. An amount further out counts as this."""
_LEAST_STEPS, _NEAR, _HALVINGS, _PASSES = 1_000, 0.01, 7, 3
_MODEL_ERROR = 0.25


class _Series:
    """Some histories' amounts as standard scores, with 0 for a blank."""

    def __init__(self, amounts: np.ndarray, histories: Histories) -> None:
        is_given = ~np.isnan(amounts)
        is_step = is_given[1:] & is_given[:-1] & (histories.places[1:] > 0)
        self._steps, self.scores = np.flatnonzero(is_step), np.zeros(len(amounts))
        self._linked = np.pad(is_step, 1)
        if len(self._steps) >= _LEAST_STEPS and (spread := (given := amounts[is_given]).std()):
            self.scores[is_given] = ((given - given.mean()) / spread).clip(-FAR, FAR)

    def _pairs(self) -> tuple[np.ndarray, np.ndarray]:
        return self.scores.take(self._steps), self.scores[1:].take(self._steps)

    def correlation(self) -> float:
        """NaN if there is too little to tell it."""
        if not self.scores.any():
            return np.nan
        before, now = (own - own.mean() for own in self._pairs())
        product, *squares = (
            np.einsum("r,r", *own) for own in ((before, now), (before, before), (now, now))
        )
        return float(product / np.sqrt(np.prod(squares))) if all(squares) else np.nan

    def error(self) -> float:
        """About how far the correlation would differ in another draw."""
        before, now = self._pairs()
        squares = (before**2 + now**2) / 2
        return float(
            np.sqrt(np.square(before * now - self.correlation() * squares).sum()) / squares.sum()
        )

    def around(self, rows: np.ndarray) -> np.ndarray:
        """The mean of the scores before and after each of these rows."""
        before, after = (self.scores.take(rows + shift, mode="clip") for shift in (-1, 1))
        return (before * self._linked[rows] + after * self._linked[rows + 1]) / 2


def _nearest_order(
    series: _Series, rows: np.ndarray, bands: np.ndarray, wanted: float
) -> np.ndarray:
    """Rank each band's rows by their score plus a multiple of their neighbours', and find the
    multiple by bisection. `rows` go by band and then by score; so does the answer, by new score."""
    scores, around, gap = series.scores[rows], series.around(rows), wanted - series.correlation()
    best, least, low, high = rows, abs(gap), 0.0, 2 * np.sign(gap)
    for _ in range(_HALVINGS):
        multiple = (low + high) / 2
        order = rows[np.argsort(scores + multiple * around + 6 * FAR * bands, kind="stable")]
        series.scores[order] = scores
        left = wanted - series.correlation()
        if abs(left) < least:
            best, least = order, abs(left)
        if least < _NEAR:
            break
        low, high = (multiple, high) if left * gap > 0 else (low, multiple)
    series.scores[best] = scores
    return best


@dataclass(frozen=True)
class Persistence:
    correlation: float
    bands: np.ndarray = field(repr=False)
    """Of each state, or NONE if its rows keep their amounts."""

    def sources(self, amounts: np.ndarray, states: np.ndarray, histories: Histories) -> np.ndarray:
        """For each row, the one whose amount it takes."""
        series, sources = _Series(amounts, histories), np.arange(len(amounts))
        if not abs(self.correlation - series.correlation()) > _NEAR:
            return sources
        rows = np.flatnonzero((bands := self.bands[states]) != NONE)
        order = ranked = rows[np.lexsort([amounts[rows], bands[rows]])]
        for _ in range(_PASSES):
            order = _nearest_order(series, order, bands[ranked], self.correlation)
            if abs(self.correlation - series.correlation()) < 2 * _NEAR:
                break
        sources[order] = ranked
        return sources


def correlation_to_hold(
    measured: Correlation, amounts: np.ndarray, histories: Histories, slack: float
) -> float | None:
    """Between what was measured and what the model's own amounts show, as the noise allows. None
    if the model comes within `slack` of it by itself, draw after draw."""
    series = _Series(amounts, histories)
    if np.isnan(drawn := series.correlation()):
        return None
    gap = (measured.value - drawn) * _MODEL_ERROR**2 / (_MODEL_ERROR**2 + measured.error**2)
    return float(np.clip(drawn + gap, -1, 1)) if abs(gap) + 2 * series.error() > slack else None
