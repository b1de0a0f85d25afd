"""Between zCDP and (ε, δ), by Corollary 13 of Canonne, Kamath and Steinke (2020)."""

import math

import numpy as np

# Every Rényi order gives a valid bound, so a finite list can lose tightness but not soundness.
_ORDERS_LESS_ONE = np.geomspace(1e-5, 1e9, 40_000)
_ROUNDING_MARGIN = 1e-9


def _offsets(delta: float, less_one: np.ndarray = _ORDERS_LESS_ONE) -> np.ndarray:
    """ε - order·rho, at each order."""
    return (-math.log(delta) - np.log1p(less_one)) / less_one - np.log1p(1 / less_one)


def epsilon_of(rho: float, delta: float) -> float:
    """An ε for which rho-zCDP implies (ε, δ)-DP."""
    return max(0.0, float(np.min((1 + _ORDERS_LESS_ONE) * rho + _offsets(delta))))


def rho_of(epsilon: float, delta: float) -> float:
    """A rho, all but the largest, for which rho-zCDP implies (ε, δ)-DP."""
    best = np.max((epsilon - _offsets(delta)) / (1 + _ORDERS_LESS_ONE))
    return float(best) * (1 - _ROUNDING_MARGIN)


def best_order(epsilon: float, delta: float) -> float:
    """The Rényi order at which (ε, δ) allows the largest rho."""
    orders = 1 + _ORDERS_LESS_ONE
    return float(orders[np.argmax((epsilon - _offsets(delta)) / orders)])


def epsilon_at(order: float, rho: float, delta: float) -> float:
    """As `epsilon_of`, by that one order. It is linear in rho, so it is never cut off at 0."""
    return order * rho + max(float(_offsets(delta, np.array(order - 1))), 0.0)
