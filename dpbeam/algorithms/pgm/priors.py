"""Pools counts with what a prior expects of them, by empirical Bayes. This is post-processing.

The counts themselves say how far the prior is to be trusted, so a biased one does little harm.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, logsumexp, softmax

_BIASES = np.append(0, 10.0 ** np.arange(-4, 1.1, 0.5))
"""A prior with such a bias is as far off as a sample of 1/bias rows would be."""
_UNSEEN, _EVEN = 0.5, 0.05
"""A cell that the prior leaves empty may hold this many of its rows, or this part of a mean one's
bias."""
_OUTLIERS, _OUTLYING = 0.01, 0.1
"""So many cells may be off by this share of the rows, however good the prior is elsewhere."""
_ROUNDS, _PRIOR_COUNT = 20, 0.15
_SHAPES = 2.0 ** np.arange(-3, 11)
_ZERO = 1e-9


class Expected(NamedTuple):
    """What a prior says of some counts."""

    counts: np.ndarray
    units: float
    """It is worth a sample of so many, if it has no bias."""


class Posterior(NamedTuple):
    values: np.ndarray
    sigmas: np.ndarray
    units: float
    """What the prior turned out to be worth."""


class _Mixture:
    """For each bias, the likelihood of some noisy counts and the posterior of the true ones."""

    def __init__(self, noisy: np.ndarray, sigma: np.ndarray | float, prior: Expected) -> None:
        self._shape, self._mean, self._units = noisy.shape, prior.counts.ravel(), prior.units
        total = max(float(np.abs(self._mean).sum()), 1.0)
        shares, self._gaps = np.abs(self._mean) / total, (noisy - prior.counts).ravel()
        self._noise = np.broadcast_to(np.square(sigma), noisy.shape).ravel()
        usual = (shares + _UNSEEN / prior.units) / prior.units
        usual = total**2 * (usual + _BIASES[:, None] * (shares + _EVEN / len(shares)))
        self._variances = np.array([usual, usual + (_OUTLYING * total) ** 2])
        outliers = min(_OUTLIERS, 0.3 / len(shares))
        spread = self._variances + self._noise
        logs = np.log([1 - outliers, outliers])[:, None, None]
        self._logs = logs - (self._gaps**2 / spread + np.log(spread)) / 2
        self.likelihoods = logsumexp(self._logs, axis=0).sum(axis=1)

    def posterior(self, chances: np.ndarray) -> Posterior:
        """`chances` are of each bias, given the counts."""
        weights = softmax(self._logs, axis=0) * chances[:, None]
        gains = self._variances / (self._variances + self._noise)
        gain, square = ((weights * gains**power).sum(axis=(0, 1)) for power in (1, 2))
        variances = gain * self._noise + self._gaps**2 * (square - gain**2).clip(0)
        values, sigmas = self._mean + gain * self._gaps, np.sqrt(variances)
        units = float(np.exp(-chances @ np.log(1 / self._units + _BIASES)))
        return Posterior(values.reshape(self._shape), sigmas.reshape(self._shape), units)


def posteriors(
    counts: Sequence[tuple[np.ndarray, np.ndarray | float, Expected]],
) -> list[Posterior]:
    """Of each (noisy counts, σ, prior). A bias that many of them show is likelier in the rest."""
    if not (mixtures := [_Mixture(*own) for own in counts]):
        return []
    likelihoods, weights = np.array([own.likelihoods for own in mixtures]), np.ones(len(_BIASES))
    for _ in range(_ROUNDS if len(mixtures) > 1 else 1):
        chances = softmax(likelihoods + np.log(weights), axis=-1)
        weights = chances.sum(axis=0) + _PRIOR_COUNT
    return [own.posterior(row) for own, row in zip(mixtures, chances, strict=True)]


def pooled_gaps(
    noisy: np.ndarray, sigma: float, expected: np.ndarray, units: float
) -> tuple[np.ndarray, float]:
    """As `posteriors`, for figures of which one row has a variance of 1. With their error."""
    gaps, variances = noisy - expected, 1 / units + _BIASES
    spread = variances + sigma**2
    chances = softmax(-(np.square(gaps).sum() / spread + gaps.size * np.log(spread)) / 2)
    gain = float(chances @ (variances / spread))
    return expected + gain * gaps, sigma * gain**0.5


def shrunk(counts: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """A sample's counts, moved toward those `expected` as far as chance could explain the gaps.

    Each is Poisson, and its mean is off by a factor from a gamma distribution of fitted shape.
    """
    seen, mean, shapes = counts.ravel(), expected.ravel() + _ZERO, _SHAPES[:, None]
    logs = gammaln(seen + shapes) - gammaln(shapes) + shapes * np.log(shapes)
    chances = softmax((logs - (seen + shapes) * np.log(mean + shapes)).sum(axis=1))
    factors = (chances[:, None] * (seen + shapes) / (mean + shapes)).sum(axis=0)
    return (mean * factors).reshape(counts.shape)
