"""Between zCDP and (ε, δ), by Corollary 13 of Canonne, Kamath and Steinke (2020)."""

import math

import numpy as np

# Every Rényi order gives a valid bound, so a finite list can lose tightness but not soundness.
_ORDERS_LESS_ONE = np.geomspace(1e-5, 1e9, 40_000)
_ROUNDING_MARGIN = 1e-9


def _offsets(delta: float) -> np.ndarray:
    """ε - order·rho, at each order."""
    less_one = _ORDERS_LESS_ONE
    return (-math.log(delta) - np.log1p(less_one)) / less_one - np.log1p(1 / less_one)


def epsilon_of(rho: float, delta: float) -> float:
    """An ε for which rho-zCDP implies (ε, δ)-DP."""
    return max(0.0, float(np.min((1 + _ORDERS_LESS_ONE) * rho + _offsets(delta))))


def rho_of(epsilon: float, delta: float) -> float:
    """A rho, all but the largest, for which rho-zCDP implies (ε, δ)-DP."""
    best = np.max((epsilon - _offsets(delta)) / (1 + _ORDERS_LESS_ONE))
    return float(best) * (1 - _ROUNDING_MARGIN)
