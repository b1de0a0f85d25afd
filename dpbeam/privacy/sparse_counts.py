"""Discrete Laplace noise for histograms that are given by their occupied cells alone."""

import decimal
import math
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

import numpy as np

from dpbeam.privacy.curator import SHAVE, Curator
from dpbeam.privacy.randomness import Lanes
from dpbeam.privacy.samplers import DiscreteLaplace, draw_laplace
from dpbeam.privacy.statistics.sparse_marginals import ExactCells

_PHANTOMS = 300
"""About how many unlisted cells may reach the threshold by noise alone."""
_WORD = 2**63
_GUARD_DIGITS = 60


@dataclass(frozen=True)
class NoisyCells:
    """Cells in order, with counts that have paid for their release."""

    cells: np.ndarray
    counts: np.ndarray
    scale: float
    threshold: int


def _noise(
    curator: Curator,
    name: str,
    epsilon: float,
    sensitivity: int,
    threshold_for: Callable[[float], int],
    delta: float = 0.0,
) -> tuple[Fraction, int]:
    scale = DiscreteLaplace(sensitivity / Fraction(epsilon * SHAVE)).scale
    threshold = threshold_for(float(scale))
    mechanism = "laplace_thresholding" if delta else "discrete_laplace"
    cost = {"epsilon": float(sensitivity / scale), "delta": delta, "threshold": threshold or None}
    curator.record(name, mechanism, sensitivity, float(scale), **cost)
    return scale, threshold


def _draw(
    curator: Curator,
    name: str,
    cells: np.ndarray,
    scale: Fraction,
    refused: Callable[[np.ndarray], np.ndarray] | None = None,
) -> np.ndarray:
    """Noise for each cell, by the cell's identity, on condition that it is not `refused`."""
    labels = cells.astype("<i8").view("V8").tolist()
    source = curator.key.lanes_by_value(labels, curator.grant.name, name)
    draws, pending = np.zeros(len(cells), np.int64), np.arange(len(cells))
    while len(pending):
        draws[pending] = draw_laplace(source, pending, scale)
        pending = pending[refused(draws[pending])] if refused else pending[:0]
    return draws


class _Gaps:
    """How many cells lie before the next one whose noise reaches the threshold.

    That is floor(ln U / ln(1 - p)) for a uniform U. U's digits are drawn until every value that
    they leave open gives the same floor, with room for the rounding. So the law is exact.
    """

    def __init__(self, source: Lanes, scale: Fraction, threshold: int) -> None:
        self._source, self._scale, self._threshold = source, scale, threshold
        self._log_miss: dict[int, Decimal] = {}

    def _log_of_miss(self, digits: int) -> Decimal:
        if digits not in self._log_miss:
            # 1 - p must keep as many digits of p as the rest of the arithmetic has.
            with decimal.localcontext(decimal.Context(digits + int(self._threshold / self._scale))):
                rate = Decimal(self._scale.denominator) / self._scale.numerator
                reach = (-rate * self._threshold).exp() / (1 + (-rate).exp())
                self._log_miss[digits] = (1 - reach).ln()
        return self._log_miss[digits]

    def draw(self, most: int) -> int:
        """The gap, or `most` if it is longer."""
        low, unit, digits = 0, 1, _GUARD_DIGITS
        while True:
            low = low * _WORD + int(self._source.below(_WORD, np.zeros(1, int))[0])
            unit, digits = unit * _WORD, digits + 20
            if not low:
                continue
            with decimal.localcontext(decimal.Context(digits)):
                log_miss, slack = self._log_of_miss(digits), Decimal(10) ** (20 - digits)
                log_low = (Decimal(low) / unit).ln()
                longest = (log_low - slack) / log_miss
                shortest = (log_low + Decimal(1) / low + slack) / log_miss  # ln(1 + x) <= x
            if (gap := min(max(math.floor(shortest), 0), most)) == min(math.floor(longest), most):
                return gap


def _reaching(source: Lanes, size: int, scale: Fraction, threshold: int) -> np.ndarray:
    """The cells whose noise is `threshold` or more. No count is looked at."""
    gaps, cells, cell = _Gaps(source, scale, threshold), [], -1
    while (cell := cell + 1 + gaps.draw(size)) < size:
        cells.append(cell)
    return np.array(cells, np.int64)


def noise_domain(
    curator: Curator,
    name: str,
    exact: ExactCells,
    epsilon: float,
    *,
    listed: np.ndarray,
) -> NoisyCells:
    """Noise on every cell of the domain, empty or not, in pure ε.

    Out come all of `listed`, which is public, distinct and in order, and those other cells whose
    noisy count reaches a threshold. That is post-processing, and spares drawing most of the noise:
    an empty cell comes out only if its own noise reaches the threshold. So the set of cells with
    such noise is drawn first. They get the tail, which is the threshold plus a draw that is not
    negative. Every other occupied cell gets a draw that is under the threshold.
    """
    size = exact.axes.size

    def threshold_for(scale: float) -> int:
        if len(listed) == size:
            return 0
        return max(1, math.ceil(scale * math.log(size / _PHANTOMS)))

    scale, threshold = _noise(curator, name, epsilon, exact.mass, threshold_for)
    key, stage = curator.key, curator.grant.name
    cells = listed.astype(np.int64)
    noise = draw_laplace(key.lanes(len(cells), stage, name), np.arange(len(cells)), scale)
    if threshold:
        reaching = _reaching(key.lanes(1, stage, name, "gaps"), size, scale, threshold)
        high = reaching[~np.isin(reaching, listed)]
        low = exact._cells[~np.isin(exact._cells, np.concatenate([cells, high]))]
        above = threshold + _draw(curator, name, high, scale, lambda draws: draws < 0)
        below = _draw(curator, name, low, scale, lambda draws: draws >= threshold)
        cells, noise = np.concatenate([cells, high, low]), np.concatenate([noise, above, below])
    counts = exact._at(cells) + noise
    out = np.flatnonzero((counts >= threshold) | (np.arange(len(cells)) < len(listed)))
    out = out[np.argsort(cells[out])]
    return NoisyCells(cells[out], counts[out], float(scale), threshold)


def noise_occupied(
    curator: Curator,
    name: str,
    exact: ExactCells,
    epsilon: float,
    delta: float,
) -> NoisyCells:
    """Noise on the occupied cells, for a domain that is not known. It is (ε, δ)-DP.

    With m the sensitivity, one person fills at most m cells that were empty, each with at most m.
    Such a cell reaches the threshold T with probability under exp(-(T - m)/scale), which is δ/m.
    """
    most = exact.mass

    def threshold_for(scale: float) -> int:
        return most + 1 + math.ceil(scale * math.log(most / delta))

    scale, threshold = _noise(curator, name, epsilon, exact.mass, threshold_for, delta)
    counts = exact._counts + _draw(curator, name, exact._cells, scale)
    out = counts >= threshold
    return NoisyCells(exact._cells[out], counts[out], float(scale), threshold)
