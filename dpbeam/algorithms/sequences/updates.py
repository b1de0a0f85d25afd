"""One step of proportional fitting for each kind of term. This is post-processing.

A term's counts are compared within each class of contexts, so only how a context goes on is fitted.
A noisy count moves its log-weight as far as a normal prior on that allows.
"""

import functools
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dpbeam.algorithms.sequences.drawing import weighed
from dpbeam.descriptors.sequences.terms import NEVER, ONE, Contexts, Pull, Repeat, Table, Term

_PRIOR = {"table": 1.0, "repeat": 2.5}
"""The standard deviation of a log-weight."""
_MOST_STEP, _MOST_PULL, _RAKES = 2.0, 400.0, 3


class Aim(NamedTuple):
    """The counts that a term should give, and their noise."""

    counts: np.ndarray
    sigmas: np.ndarray
    bias: np.ndarray | float = 1.0
    """What clipping multiplies each expected count by."""


def _by_context(
    contexts: np.ndarray, count: int, weights: np.ndarray, chances: np.ndarray
) -> np.ndarray:
    """The weighted sum of the rows' chances in each context, and last of those with none."""
    from scipy.sparse import csc_array

    entries = weights, np.where(contexts < 0, count, contexts), np.arange(len(contexts) + 1)
    return (csc_array(entries, (count + 1, len(contexts))) @ chances).astype(float)


def _summed(values: np.ndarray, classes: np.ndarray) -> np.ndarray:
    sums = np.zeros((classes.max() + 1, *values.shape[1:]))
    np.add.at(sums, classes, values)
    return sums


@functools.singledispatch
def expected(
    term: Term, chances: np.ndarray, contexts: Contexts, weights: np.ndarray
) -> np.ndarray:
    """Its counts over rows with these chances, which add up to 1."""
    raise NotImplementedError


@expected.register
def _(term: Table, chances: np.ndarray, contexts: Contexts, weights: np.ndarray) -> np.ndarray:
    sums = _by_context(contexts[term.context], len(term.lines), weights, chances)[:-1]
    return ONE * _summed(_summed(sums, term.lines).T, term.outcomes).T


@expected.register
def _(term: Repeat, chances: np.ndarray, contexts: Contexts, weights: np.ndarray) -> np.ndarray:
    met = chances[np.arange(len(chances)), contexts[f"{term.context} of"]]
    both = np.column_stack([1 - met, met]).clip(0)
    return ONE * _summed(
        _by_context(contexts[term.context], len(term.lines), weights, both)[:-1], term.lines
    )


@expected.register
def _(term: Pull, chances: np.ndarray, contexts: Contexts, weights: np.ndarray) -> np.ndarray:
    sums = _by_context(contexts[term.context], len(term.factors) - 1, weights, chances)
    return ONE / 2 * np.array([(sums * term.differences).sum(), (sums * term.squares).sum()])


def _pull_step(
    term: Pull, chances: np.ndarray, contexts: Contexts, weights: np.ndarray, aim: Aim
) -> float:
    """Newton's, for the ratio of its two counts."""
    own, (differences, squares), sigma = contexts[term.context], aim.counts, aim.sigmas[0]
    if squares < 4 * sigma:
        return -float(term.logs[0])
    now = expected(term, chances, contexts, weights)
    gaps = term.differences.astype(np.float32)[own]
    variances = (
        np.einsum("rs,rs,rs->r", chances, gaps, gaps) - np.einsum("rs,rs->r", chances, gaps) ** 2
    )
    slope = ONE / 2 * float((weights * variances).sum()) / max(now[1], 1e-9)
    now, pull = now * aim.bias, float(term.logs[0])
    gap, doubt = now[0] / max(now[1], 1e-9) - differences / squares, (sigma / squares) ** 2
    least = -0.3 if differences > squares + 2 * sigma else 0.0
    prior = (2 + 2 * abs(pull)) ** 2
    step = (slope * gap / doubt - pull / prior) / (slope**2 / doubt + 1 / prior)
    return (
        float(np.clip(pull + np.clip(step, -1 - pull / 2, 1 + abs(pull)), least, _MOST_PULL)) - pull
    )


def _count_step(term: Term, now: np.ndarray, aim: Aim) -> np.ndarray:
    counts, sigma = aim.counts.reshape(now.shape), aim.sigmas.reshape(now.shape)
    is_open = term.logs > NEVER / 2
    now = now * aim.bias * is_open
    totals = now.sum(axis=1, keepdims=True)
    # Cells that are expected to be empty add only noise to their context's total.
    real = (counts * ((now > 0.002 * totals) | (counts > 3 * sigma))).sum(axis=1, keepdims=True)
    now *= real.clip(0) / totals.clip(1e-30)
    seen = np.maximum(now, counts - 2 * sigma)
    gain = seen**2 / (seen**2 + (sigma / _PRIOR[term.kind]) ** 2) * (totals > 0)
    ratios = np.log((counts.clip(0) + sigma / 10) / (now + sigma / 10))
    logs = term.logs * is_open
    logs = logs - (logs * now).sum(axis=1, keepdims=True) / now.sum(axis=1, keepdims=True).clip(
        1e-30
    ) * (term.kind == "repeat")
    step = (gain * ratios - (1 - gain) * logs / 2).clip(-_MOST_STEP, _MOST_STEP)
    # A step that is only rare must not drift so low that it passes for a rule.
    return np.maximum(step, NEVER / 3 - term.logs) * is_open


def misfit(term: Term, aim: Aim, drawn: np.ndarray) -> float:
    """The share of the rows whose outcome would have to change, beyond what noise explains; or half
    the change in a correlation."""
    if isinstance(term, Pull):
        squares = max(aim.counts[1], 1e-9)
        gap = abs(aim.counts[0] - drawn[0] / max(drawn[1], 1e-9) * squares) - 2 * aim.sigmas[0]
        return float(gap / squares / 2)
    counts, sigmas, drawn = (own.reshape(term.logs.shape) for own in (*aim[:2], drawn))
    shares = drawn / drawn.sum(axis=1, keepdims=True).clip(1e-9)
    totals = counts.sum(axis=1, keepdims=True).clip(0)
    gaps = np.abs(counts - shares * totals) - sigmas
    # A rare value's past matters too, so the commonest outcome's rows count for less.
    varied = 1 - drawn.sum(axis=0).max() / max(drawn.sum(), 1e-9) * (term.context == "previous")
    return float(gaps.clip(0).sum() / 2 / max(totals.sum() * min(3 * varied, 1), 1e-9))


def normalised(chances: np.ndarray) -> np.ndarray:
    chances += np.float32(1e-37)
    chances /= np.einsum("rs->r", chances)[:, None]
    return chances


def updated(
    term: Term, chances: np.ndarray, contexts: Contexts, weights: np.ndarray, aim: Aim
) -> Term:
    """The term, nearer to its aim. The rows' chances are moved with it."""
    if isinstance(term, Pull):
        new = replace(term, logs=term.logs + _pull_step(term, chances, contexts, weights, aim))
        chances *= (new.factors / term.factors).take(contexts[term.context], axis=0)
        normalised(chances)
        return new
    step = _count_step(term, expected(term, chances, contexts, weights), aim)
    normalised(weighed([replace(term, logs=step)], contexts, chances))
    return replace(term, logs=term.logs + step)


def raked(
    term: Table,
    chances: np.ndarray,
    contexts: Contexts,
    shares: np.ndarray,
    rest: np.ndarray | float = 0.0,
    *,
    is_free: bool = False,
    pace: float = 1.0,
) -> Table:
    """As `updated`, toward exact `shares` in each context. Other rows have the counts `rest`.

    If the attribute's own distribution `is_free`, only the odds between contexts are fitted.
    """
    now = expected(term, chances, contexts, np.ones(len(chances), np.float32)) + rest
    wanted = shares * now.sum(axis=1, keepdims=True)
    for _ in range(_RAKES * is_free):
        wanted *= now.sum(axis=0) / wanted.sum(axis=0).clip(1e-30)
        wanted *= now.sum(axis=1, keepdims=True) / wanted.sum(axis=1, keepdims=True).clip(1e-30)
    slack = ONE * np.where(shares > 0, 0.5, 0.02)
    step = pace * np.log((wanted + slack) / (now + slack)) * shares.any(axis=1, keepdims=True)
    step = (term.logs + step.clip(-2 * _MOST_STEP, _MOST_STEP)).clip(-14, 8) - term.logs
    replace(term, logs=step).weigh(chances, contexts)
    normalised(chances)
    return replace(term, logs=term.logs + step)
