"""Does a mechanism draw the noise that its step states?

A job's own draws are often too few to tell. So each probe calls the mechanism again, as the job did
but on many cells whose counts it knows. Each returns what is wrong, or None.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import special

from dpbeam.audit import laws
from dpbeam.privacy.curator import Noisy
from dpbeam.privacy.ledger import Step
from dpbeam.privacy.sparse_counts import NoisyCells
from dpbeam.privacy.statistics.sparse_marginals import Sparse

_DRAWS, _DEEP_DRAWS = 8_000, 128_000
_SURE = 1 << 50
"""A count that passes any threshold."""
_SELECTIONS, _CANDIDATES, _GAP_SCALES = 300, 32, 2
_CROWDS, _LEVELS = 100, 16


def _misfit(draws: np.ndarray, step: Step) -> str | None:
    tail = laws.gaussian_tail if "gaussian" in step.mechanism else laws.laplace_tail
    if not laws.fits(draws, tail, step.scale):
        return (
            f"its {draws.size:,} draws have a standard deviation of {draws.std():.3g}, and do not "
            f"fit {step.mechanism} at the scale {step.scale:.3g}"
        )
    return None if laws.are_independent(draws) else "the noise of one cell follows another's"


def _passed_under(counts: np.ndarray, step: Step) -> str | None:
    if (counts < (step.threshold or 0)).any():
        return f"it released a count under its threshold of {step.threshold}"
    return None


def _about_the_threshold(step: Step) -> np.ndarray:
    """Counts that are sure to pass, in no order, and then some that may."""
    doubtful = np.linspace(1, (step.threshold or 0) + 1, 200).astype(np.int64)
    return np.concatenate([_SURE + np.arange(_DRAWS) % 3, doubtful])


def _passes_by_noise(passed: int, step: Step) -> str | None:
    """`passed` of the counts just under the threshold did so."""
    tail = laws.gaussian_tail if "gaussian" in step.mechanism else laws.laplace_tail
    if laws.is_unlikely(passed, _DRAWS, tail(1, step.scale)):
        return "counts just under its threshold do not pass as often as noise would lift them"
    return None


def dense(
    again: Callable[[np.ndarray], Noisy], exact: np.ndarray, answer: Noisy, deep: bool, step: Step
) -> str | None:
    """Noise goes by position, so a longer input continues the very stream that the job drew.

    A `deep` probe has enough draws to see the tails.
    """
    noise = again(np.zeros(exact.size + (_DEEP_DRAWS if deep else _DRAWS), np.int64)).values
    counts = np.append(exact.ravel(), np.geomspace(1, _SURE, 200).astype(np.int64)).astype(np.int64)
    noisy = counts + noise[: len(counts)]
    runs = (again(counts).values, noisy), (answer.values.ravel(), noisy[: exact.size])
    if not all(np.array_equal(*own) for own in runs):
        return "its noise does not follow from the key, the step and the cell alone"
    return _misfit(noise, step)


def selection(again: Callable[[int, np.ndarray], int], step: Step) -> str | None:
    """Half of the candidates trail the others by a fixed gap."""
    gap = math.ceil(_GAP_SCALES * step.scale)
    scores = -gap * (np.arange(_CANDIDATES) % 2)
    trailing = sum(again(attempt, scores) % 2 for attempt in range(_SELECTIONS))
    chance = float(special.expit(-gap / step.scale))
    if laws.is_unlikely(trailing, _SELECTIONS, chance):
        return (
            f"worse candidates won {trailing} times in {_SELECTIONS}, at a chance of {chance:.2g}"
        )
    return None


def threshold(
    again: Callable[[pa.Array, np.ndarray], tuple[np.ndarray, np.ndarray]], step: Step
) -> str | None:
    counts = _about_the_threshold(step)
    texts = pa.array(np.arange(len(counts))).cast(pa.string())
    kept, noisy = again(texts, counts)
    lifted, _ = again(texts[:_DRAWS], np.full(_DRAWS, (step.threshold or 0) - 1))
    if (np.diff(kept) <= 0).any():
        return "it puts the values in an order of its own, which may tell of their exact counts"
    return (
        _passed_under(noisy, step)
        or _misfit((noisy - counts[kept])[kept < _DRAWS], step)
        or _passes_by_noise(len(lifted), step)
    )


def listed(again: Callable[[str], np.ndarray], size: int, step: Step) -> str | None:
    """`again` gives the noise of a group in which nobody has any listed value."""
    groups = range(math.ceil(_DRAWS / max(size, 1)))
    return _misfit(np.concatenate([again(f"probe {group}") for group in groups]), step)


def occupied(again: Callable[[Sparse], NoisyCells], step: Step) -> str | None:
    counts = _about_the_threshold(step)
    noisy = again((np.arange(len(counts)), counts))
    draws = (noisy.counts - counts[noisy.cells])[noisy.cells < _DRAWS]
    return _passed_under(noisy.counts, step) or _misfit(draws, step)


def domain(again: Callable[[Sparse, int, np.ndarray], NoisyCells], step: Step) -> str | None:
    """A domain of empty cells that are listed, then full ones, then empty ones that are not."""
    full, size = np.arange(_DRAWS, 2 * _DRAWS), 100 * _DRAWS
    noisy = again((full, np.full(_DRAWS, _SURE)), size, np.arange(_DRAWS))
    if not np.array_equal(noisy.cells[: 2 * _DRAWS], np.arange(2 * _DRAWS)):
        return "it leaves out cells that are listed but empty, so the rest show who is there"
    empty, sure, phantoms = np.split(noisy.counts, [_DRAWS, 2 * _DRAWS])
    chance = laws.laplace_tail(noisy.threshold, step.scale)
    if laws.is_unlikely(len(phantoms), size - 2 * _DRAWS, chance):
        return "unlisted empty cells do not pass its threshold as often as noise would lift them"
    return _misfit(empty, step) or _misfit(sure - _SURE, step)


def crowds(again: Callable[[np.ndarray], np.ndarray], step: Step) -> str | None:
    """`again` is given the people in each cell."""
    k, rate = step.threshold or 0, step.scale
    few, many = math.ceil(k / rate), math.ceil((2 * k + 100) / rate)
    doubtful, sure = np.split(again(np.repeat([few, many], _CROWDS)), 2)
    if laws.is_unlikely(int(sure.sum()), many * _CROWDS, rate):
        return f"it keeps {sure.mean() / many:.3g} of the people, and not {rate:g}"
    middle = int(many * rate)
    if laws.is_unlikely(int((sure <= middle).sum()), _CROWDS, special.bdtr(middle, many, rate)):
        return "its coins are not independent"
    return _passed_under(doubtful[doubtful > 0], step)


def randomizer(apply: Callable[..., np.ndarray], own: Any) -> str | None:
    """Compares what comes of levels from the lowest to the highest, and of a cell without one."""
    rng = np.random.default_rng(0)
    levels = np.unique(np.linspace(0, own.levels - 1, _LEVELS).astype(int)).tolist()
    for variant, epsilon in enumerate(own.epsilons):
        outputs = (
            apply(own, np.full(_DRAWS, level), rng.bit_generator.random_raw(_DRAWS), variant)
            for level in (*levels, own.levels)
        )
        counts = np.array([np.bincount(out, minlength=own.levels + 1) for out in outputs])
        events = np.hstack([counts, counts.cumsum(1), _DRAWS - counts.cumsum(1)])
        shown = laws.least_ratio(events.max(0), events.min(0), _DRAWS, laws.DOUBT).max()
        if shown > epsilon:
            return f"its outputs show an ε of at least {shown:.3g}, and it states {epsilon:.3g}"
    return None
