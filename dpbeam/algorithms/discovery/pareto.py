"""Fits a generalised Pareto distribution to the noisy sums of one tail. This is post-processing.

Far enough out, nearly every distribution has such a tail (Pickands 1975).
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

_SHAPES = np.arange(-0.3, 0.71, 0.1) + 1e-6
_SCALES_AN_OCTAVE = 8


class Prior(NamedTuple):
    shape: float
    """The likeliest: 0 for an exponential tail, and more for a heavier one."""
    doubt: float
    """The shape's standard deviation."""
    scale: float | None
    """The likeliest, to within an octave or so. None if any is as likely."""


class TailFit(NamedTuple):
    counts: np.ndarray
    """The posterior mean of the rows in each cell."""
    log_odds: float
    """Against a tail with no rows."""
    error: float
    """The relative standard deviation of the rows' total excess."""


def _shares(bounds: np.ndarray, prior: Prior) -> tuple[np.ndarray, np.ndarray]:
    """Of the cells between these excesses, under each scale and shape; and the priors of those."""
    least, most = np.log2([bounds[1] / 4, bounds[-1] * 8]).tolist()
    scales = 2 ** np.arange(least, most, 1 / _SCALES_AN_OCTAVE)
    shapes = _SHAPES[:, None, None]
    with np.errstate(divide="ignore", over="ignore"):
        beyond = (1 + shapes * bounds / scales[:, None]).clip(0) ** (-1 / shapes)
    shares = -np.diff(beyond).reshape(-1, len(bounds) - 1)
    octaves = np.log2(scales / (prior.scale or scales))
    priors = -0.5 * np.add.outer(((_SHAPES - prior.shape) / prior.doubt) ** 2, octaves**2).ravel()
    return shares / shares.sum(axis=1, keepdims=True), priors - np.logaddexp.reduce(priors)


def fit_among(
    shares: np.ndarray, priors: np.ndarray, vectors: np.ndarray, sums: np.ndarray, sizes: np.ndarray
) -> TailFit:
    """Each line of `shares` is a candidate. `sums` have noise of 1, and `sizes` are the cells'."""
    expected = np.einsum("ac,ck->ak", shares, vectors)
    squares = np.square(expected).sum(axis=1).clip(1e-30)
    rows = (np.einsum("ak,k->a", expected, sums) / squares).clip(0)
    logs = priors + rows**2 * squares / 2
    total = np.logaddexp.reduce(logs)
    chances, means = np.exp(logs - total), np.einsum("ac,c->a", shares, sizes)
    excess = max((chances * rows * means).sum(), 1e-9 * sizes[0], 1e-100)
    variance = (
        chances * ((rows * means / excess - 1) ** 2 + (means / excess) ** 2 / squares)
    ).sum()
    return TailFit(np.einsum("a,ac->c", chances * rows, shares), total, float(np.sqrt(variance)))


def fit_pareto(
    bounds: np.ndarray,
    vectors: np.ndarray,
    sums: np.ndarray,
    ends: Mapping[int, float],
    prior: Prior,
) -> TailFit:
    """`ends` say after how many cells the tail may be cut off, each with its prior chance."""
    fits, sizes = [], (bounds[1:] + bounds[:-1]) / 2
    for cells, chance in ends.items():
        shares, priors = _shares(bounds[: cells + 1], prior)
        shares = np.pad(shares, ((0, 0), (0, len(sizes) - cells)))
        fits.append(fit_among(shares, priors + np.log(chance), vectors, sums, sizes))
    return max(fits, key=lambda fit: fit.log_odds)
