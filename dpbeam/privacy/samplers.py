"""Exact samplers in integer arithmetic, after Canonne, Kamath and Steinke (2020).

Each runs the paper's rejection loop on many lanes at once. No float touches a draw.
"""

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from dpbeam.errors import UserError
from dpbeam.privacy.randomness import Lanes

_PRECISION_BITS = 16  # scales are rounded up to this many bits, to keep products within int64
_MIN_SCALE = Fraction(1, 8)
_MAX_SCALE = 2**27
_SAFE_TO_SQUARE = 2**31


def _round_up(value: Fraction) -> Fraction:
    shift = max(0, _PRECISION_BITS - math.floor(math.log2(value)))
    return Fraction(math.ceil(value * 2**shift), 2**shift)


def _check(scale: Fraction | int) -> None:
    if scale > _MAX_SCALE:
        raise UserError("The budget is too small to draw noise for. Raise epsilon.")


def _exp_of_fraction(
    source: Lanes, lanes: np.ndarray, numerators: np.ndarray, denominator: int
) -> np.ndarray:
    """True with probability exp(-numerator/denominator), for ratios in [0, 1] (Algorithm 1)."""
    outcome = np.empty(len(lanes), bool)
    active = np.arange(len(lanes))
    k = 1
    while len(active):
        outcome[active] = k % 2 == 1
        active = active[source.below(denominator * k, lanes[active]) < numerators[active]]
        k += 1
    return outcome


def _exp_of_minus_one(source: Lanes, lanes: np.ndarray) -> np.ndarray:
    return _exp_of_fraction(source, lanes, np.ones(len(lanes), np.int64), 1)


def bernoulli_exp(
    source: Lanes, lanes: np.ndarray, numerators: np.ndarray, denominator: int
) -> np.ndarray:
    """True with probability exp(-numerator/denominator). Numerators may be Python integers."""
    wholes = numerators // denominator
    remainders = (numerators % denominator).astype(np.int64)
    outcome = _exp_of_fraction(source, lanes, remainders, denominator)
    active = np.flatnonzero(outcome & (wholes > 0))
    passed = 0
    while len(active):
        survived = _exp_of_minus_one(source, lanes[active])
        outcome[active[~survived]] = False
        passed += 1
        active = active[survived & (wholes[active] > passed)]
    return outcome


def draw_laplace(source: Lanes, lanes: np.ndarray, scale: Fraction) -> np.ndarray:
    """Algorithm 2."""
    t, s = scale.numerator, scale.denominator
    draws = np.empty(len(lanes), np.int64)
    pending = np.arange(len(lanes))
    while len(pending):
        remainders = source.below(t, lanes[pending])
        kept = _exp_of_fraction(source, lanes[pending], remainders, t)
        trying = pending[kept]
        wholes = np.zeros(len(trying), np.int64)
        active = np.arange(len(trying))
        while len(active):
            active = active[_exp_of_minus_one(source, lanes[trying[active]])]
            wholes[active] += 1
        magnitudes = (remainders[kept] + t * wholes) // s
        negative = source.below(2, lanes[trying]) == 1
        draws[trying] = np.where(negative, -magnitudes, magnitudes)
        pending = np.concatenate([pending[~kept], trying[negative & (magnitudes == 0)]])
    return draws


class DiscreteLaplace:
    """P(x) ∝ exp(-|x|/scale) on the integers. `scale` is at least the one asked for."""

    def __init__(self, scale: Fraction) -> None:
        _check(scale)
        self.scale = _round_up(max(scale, _MIN_SCALE**2))

    def sample(self, source: Lanes) -> np.ndarray:
        return draw_laplace(source, np.arange(len(source)), self.scale)


class DiscreteGaussian:
    """P(x) ∝ exp(-x²/(2·variance)) on the integers. `variance` is at least the one asked for."""

    def __init__(self, variance: Fraction) -> None:
        variance = max(variance, _MIN_SCALE**2)
        self._proposal_scale = math.isqrt(math.floor(variance)) + 1
        _check(self._proposal_scale)
        self._peak = _round_up(variance / self._proposal_scale)
        self.variance = self._peak * self._proposal_scale
        self.sigma = math.sqrt(self.variance)

    def sample(self, source: Lanes) -> np.ndarray:
        """Algorithm 3: keep a Laplace proposal y with probability exp(-(|y| - peak)²/2σ²)."""
        a, b, t = self._peak.numerator, self._peak.denominator, self._proposal_scale
        draws = np.empty(len(source), np.int64)
        pending = np.arange(len(source))
        while len(pending):
            draws[pending] = draw_laplace(source, pending, Fraction(t))
            gaps = np.abs(draws[pending]) * b - a
            if np.abs(gaps).max() >= _SAFE_TO_SQUARE:
                gaps = gaps.astype(object)
            pending = pending[~bernoulli_exp(source, pending, gaps * gaps, 2 * t * a * b)]
        return draws


class Softmax:
    """P(i) ∝ exp(score[i]/scale) for integer scores. `scale` is at least the one asked for."""

    def __init__(self, scale: Fraction) -> None:
        self.scale = _round_up(max(scale, _MIN_SCALE**2))

    def sample(
        self,
        fresh_lanes: Callable[[int], Lanes],
        scores: np.ndarray,
        allowed: Callable[[int], bool],
    ) -> int:
        """Propose uniformly, and accept with probability exp((score - best)/scale).

        Only indices that `allowed` admits can win. It is asked about as few as possible.
        """
        ranked = np.argsort(-scores, kind="stable")
        first = next((place for place, i in enumerate(ranked) if allowed(int(i))), None)
        if first is None:
            raise ValueError("no candidate is allowed")
        ranked = ranked[first:]
        gaps = scores[ranked[0]] - scores[ranked]
        if int(gaps[-1]) * self.scale.denominator >= 2**62:
            gaps = gaps.astype(object)
        gaps = gaps * self.scale.denominator
        while True:
            source = fresh_lanes(2 * len(ranked))
            lanes = np.arange(len(source))
            proposals = source.below(len(ranked), lanes)
            accepted = bernoulli_exp(source, lanes, gaps[proposals], self.scale.numerator)
            for index in ranked[proposals[accepted]]:
                if allowed(int(index)):
                    return int(index)
