"""Estimates many small effects from noisy ones, by empirical Bayes. This is post-processing."""

import numpy as np

_SCALES = 2.0 ** np.arange(-1, 9)
"""Of the prior's parts, in standard deviations of the noise."""
_ROUNDS, _PRIOR_COUNT = 50, 0.2


def posterior(noisy: np.ndarray, sigma: float) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the standard deviation of each true value.

    The prior is a mixture of normals about 0, fitted to these values (Stephens 2017).
    """
    variances = 1 + _SCALES**2
    logs = -0.5 * (np.square(noisy / sigma)[:, None] / variances + np.log(variances))
    likelihoods, prior = np.exp(logs - logs.max(axis=1, keepdims=True)), np.ones(len(_SCALES))
    for _ in range(_ROUNDS):
        chances = likelihoods * prior / (likelihoods * prior).sum(axis=1, keepdims=True)
        prior = chances.sum(axis=0) + _PRIOR_COUNT
    kept = _SCALES**2 / variances
    mean, square = (chances * kept).sum(axis=1), (chances * kept**2).sum(axis=1)
    return noisy * mean, np.sqrt(sigma**2 * mean + noisy**2 * (square - mean**2).clip(0))
