"""The distributions that a ledger promises, worked out without the core's code, and their tests."""

import math
from collections.abc import Callable

import numpy as np
from scipy import special

DOUBT = 1e-12
"""The chance that one test rejects noise that is right."""
_WIDE, _WIDEST_SUMMED = 16, 500

Tail = Callable[[int, float], float]
"""P[X ≥ least], for a least of 1 or more, and a scale."""


def gaussian_tail(least: int, sigma: float) -> float:
    if sigma > _WIDEST_SUMMED:
        return float(special.ndtr((0.5 - least) / sigma))
    reach = np.arange(math.ceil(10 * sigma) + 2.0)
    whole, tail = (np.exp(-(((start + reach) / sigma) ** 2) / 2).sum() for start in (0, least))
    return float(tail / (2 * whole - 1))


def laplace_tail(least: int, scale: float) -> float:
    return math.exp(-least / scale) / (1 + math.exp(-1 / scale))


def is_unlikely(hits: int, trials: int, chance: float) -> bool:
    """Whether so few, or so many, would hardly ever happen."""
    few, many = special.bdtr(hits, trials, chance), special.bdtrc(hits - 1, trials, chance)
    return bool(min(few, many) < DOUBT)


def fits(draws: np.ndarray, tail: Tail, scale: float) -> bool:
    """Whether as many draws lie beyond a few cuts, on either side and on both, as should.

    Wide noise must be odd half of the time, or a count's last bit would show through it.
    """
    for cut in {math.ceil(part * scale) for part in (0.2, 0.8, 1.6, 2.5, 3.5)}:
        above, below, chance = (draws >= cut).sum(), (draws <= -cut).sum(), tail(cut, scale)
        tests = (above, chance), (below, chance), (above + below, 2 * chance)
        if any(is_unlikely(int(hits), draws.size, own) for hits, own in tests):
            return False
    return scale < _WIDE or not is_unlikely(int((draws % 2).sum()), draws.size, 0.5)


def are_independent(draws: np.ndarray) -> bool:
    """Whether, at every lag, the signs of two draws agree about as often as they differ.

    By Azuma's inequality, right noise fails with a chance of DOUBT.
    """
    signs, size = np.sign(draws), len(draws)
    sums = np.fft.irfft(np.abs(np.fft.rfft(signs, 2 * size)) ** 2)[1:size]
    return bool((np.abs(sums) <= math.sqrt(2 * size * math.log(2 * size / DOUBT))).all())


def least_ratio(
    often: np.ndarray, seldom: np.ndarray, trials: int, doubt: float, delta: float = 0.0
) -> np.ndarray:
    """The ε that events need at least, if they came up so often on one table and on another.

    Each rate gets a Clopper-Pearson limit, and the two together fail with a chance of `doubt`.
    """
    low = special.betaincinv(np.maximum(often, 1), trials - often + 1, doubt / 2) * (often > 0)
    high = special.betaincinv(seldom + 1, np.maximum(trials - seldom, 1), 1 - doubt / 2)
    high = np.where(seldom < trials, high, 1)
    return np.log(np.maximum((low - delta) / high, 1))


def crowd_delta(k: int, rate: float, epsilon: float) -> float:
    """The exact δ of sampling a cell's people, and publishing their number if it is k or more.

    With n people, j kept is n(1 - rate)/(n - j) times as likely as with one fewer. That rises with
    j, so the worst event is a tail. The other way round, the ratio is at most 1/(1 - rate).
    """
    if epsilon < -math.log1p(-rate):
        return 1.0
    share = 1 - (1 - rate) * math.exp(-epsilon)
    people = np.arange(k, math.ceil(4 * k / share) + 1_000)
    under = np.minimum(np.maximum(np.floor(share * people).astype(int), k - 1), people - 1)
    more, fewer = (special.bdtrc(under, n, rate) for n in (people, people - 1))
    return float((more - math.exp(min(epsilon, 700)) * fewer).max())
