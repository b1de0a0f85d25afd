"""The shape of the noise on a column of bins: P(bin y comes out | bin x went in).

Noise is added to the bin's number, and the sum is held to the range. These are targets, in floats.
`privacy.randomizers.Channel` turns them into integers, and proves the ε.
"""

import math

import numpy as np
from scipy.optimize import brentq
from scipy.special import log_ndtr, ndtr

_HUGE = 60.0
"""A Channel's integers cannot tell a larger ε from this one."""
_SHAVE = 1 - 1e-7


def _from_cdf(below_each_edge: np.ndarray) -> np.ndarray:
    return np.diff(below_each_edge, prepend=0, append=1).clip(0)


def _laplace(bins: int, epsilon: float) -> np.ndarray:
    """The geometric mechanism, with the whole range as its sensitivity."""
    decay, places = epsilon / (bins - 1), np.arange(bins)
    kernel = np.exp(-decay * np.abs(places[:, None] - places))
    kernel[:, 1:-1] *= -math.expm1(-decay)
    return kernel / (1 + math.exp(-decay))


def _gaussian(bins: int, epsilon: float) -> np.ndarray:
    """Held to a range, Gaussian noise has a finite likelihood ratio, which is largest at an end."""

    def excess(log_sigma: float) -> float:
        sigma = math.exp(log_sigma)
        return log_ndtr(0.5 / sigma) - log_ndtr((1.5 - bins) / sigma) - epsilon

    sigma = math.exp(brentq(excess, -20, 40, xtol=1e-10))
    return _from_cdf(ndtr((np.arange(bins - 1) + 0.5 - np.arange(bins)[:, None]) / sigma))


def _piecewise(bins: int, epsilon: float) -> np.ndarray:
    """Uniform on a window near the value, or else anywhere (Wang et al., arXiv 1907.00782)."""
    half = min(epsilon, _HUGE) / 2
    window = 2 / math.expm1(half)
    reach, values = 1 + window, np.linspace(-1, 1, bins)
    edges = (values[1:] + values[:-1]) / 2
    starts = (reach + 1) / 2 * values[:, None] - window / 2
    near, anywhere = ((edges - starts) / window).clip(0, 1), (edges + reach) / (2 * reach)
    return _from_cdf(-math.expm1(-half) * near + math.exp(-half) * anywhere)


_SHAPES = {"laplace": _laplace, "gaussian": _gaussian, "piecewise": _piecewise}


def kernel_of(noise_type: str, bins: int, others: int, epsilon: float) -> np.ndarray:
    """For two or more `bins`, followed by `others` that have no place among them, such as a blank.

    Those are treated as in randomised response: each is e^ε times as likely to come from itself as
    from anything else.
    """
    epsilon *= _SHAVE
    among = _SHAPES[noise_type](bins, epsilon)
    if not others:
        return among
    odds = math.exp(min(epsilon, _HUGE))
    least = among.max(0) / odds
    stray = max(1 - least.sum(), 0) / (odds - 1 + others * (1 - least.sum()))
    kernel = np.full((bins + others, bins + others), stray)
    kernel[:bins, :bins] = among * (1 - others * stray)
    kernel[bins:, :bins] = least * (1 - others * stray)
    kernel[bins:, bins:] += np.eye(others) * stray * (odds - 1)
    return kernel
