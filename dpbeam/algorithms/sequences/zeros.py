"""The steps that never occur, by their noisy counts. This is post-processing."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dpbeam.algorithms.sequences.fitting import Measured
from dpbeam.algorithms.table.compression import Compression
from dpbeam.descriptors.sequences.states import States
from dpbeam.descriptors.sequences.steps import StateSteps, TimeSteps
from dpbeam.descriptors.sequences.terms import NEVER, Pull, Repeat, Table, Term

_NONE_SIGMAS, _SURE_SIGMAS, _FULL_SIGMAS = 2.0, 8.0, 3.5
_MOST_HIDDEN, _MOST_ERASED = 0.04, 0.02


def _barring(term: Term, never: np.ndarray) -> Term:
    return replace(term, logs=np.where(never, NEVER, term.logs))


def _empty_cells(counts: np.ndarray, sigma: float) -> np.ndarray:
    """Of a histogram: those that hold no more than noise. If together they may hide many rows,
    only those that lie past all the others."""
    is_full = (counts > _FULL_SIGMAS * sigma) | (counts == counts.max())
    hidden = counts[~is_full].sum() + sigma * np.sqrt(np.count_nonzero(~is_full))
    if hidden < _MOST_HIDDEN * counts[is_full].sum():
        return ~is_full
    sizes = np.arange(len(counts), 0, -1)
    goes_on = counts[::-1].cumsum()[::-1] > _NONE_SIGMAS * sigma * np.sqrt(sizes)
    return np.arange(len(counts)) > np.flatnonzero(is_full | goes_on)[-1] + 1


def with_empty_times(steps: TimeSteps, measured: Measured, is_regular: bool) -> TimeSteps:
    """Noise would give some people every first time, and every gap."""
    starts, gaps = (_empty_cells(own[-1].counts, own[-1].sigmas[0]) for own in measured.aims(steps))
    gaps = steps.timeline.gaps != 1 if is_regular else gaps
    gaps[0] = False  # whether times repeat is known better from the votes
    first = (*steps.first[:-1], _barring(steps.first[-1], starts))
    return replace(steps, first=first, later=(*steps.later[:-1], _barring(steps.later[-1], gaps)))


def _never_next(counts: np.ndarray, sigma: np.ndarray) -> np.ndarray:
    """A step that is not seen, though its reverse is, or chance would bring many."""
    before, after, total = (
        counts.sum(axis=1).clip(0),
        counts.sum(axis=0).clip(0),
        max(counts.sum(), 1),
    )
    by_chance = np.outer(before, after) / total
    rate = min((total - counts.trace()) / max(total - by_chance.trace(), 1), 1)
    likely = np.maximum(by_chance * np.where(np.eye(len(counts)), 1, rate), counts.T)
    is_clear = 2 * _NONE_SIGMAS * sigma < _MOST_ERASED * total
    return (counts < _NONE_SIGMAS * sigma) & (likely > _SURE_SIGMAS * sigma) & is_clear


def _final(counts: np.ndarray, sigma: float) -> np.ndarray:
    """The outcomes that many last rows have, and no other. The first line is of last rows."""
    others, odds = counts[1:].sum(axis=0), counts[1:].sum() / max(counts[0].sum(), sigma)
    doubt = sigma * np.sqrt(len(counts) - 1)
    is_clear = (counts[0] * min(odds, 1.5) > _SURE_SIGMAS * doubt) & (
        counts[0] > _SURE_SIGMAS / 2 * sigma
    )
    return (others < _NONE_SIGMAS * doubt) & is_clear


def with_zeros(steps: StateSteps, measured: Measured) -> StateSteps:
    # Between far amounts, a step is only rare.
    terms, are_states = [], not any(isinstance(term, Pull) for term in steps.later)
    for term, (own, sigmas, _) in zip(steps.later, measured.aims(steps)[1], strict=True):
        sigma = sigmas[0]
        if isinstance(term, Table) and term.context == "previous" and are_states:
            term = _barring(term, _never_next(*(a.reshape(term.logs.shape) for a in (own, sigmas))))
        elif isinstance(term, Table) and term.context == "after" and are_states:
            is_early = np.arange(len(term.logs))[:, None] > 0
            term = _barring(term, is_early & _final(own.reshape(term.logs.shape), sigma))
        elif isinstance(term, Repeat) and term.context == "carried":
            is_sure = (
                own[0] < _NONE_SIGMAS * sigma + _MOST_ERASED / 4 * own[1] < _MOST_ERASED * own[1]
            )
            term = _barring(term, np.array([is_sure, False]))
        terms.append(term)
    return replace(steps, later=tuple(terms))


def final_states(steps: StateSteps) -> Iterator[Term]:
    """For first rows, the zeros that keep a final state to a history's end."""
    for term in steps.later:
        if term.context == "after" and term.bars:
            yield replace(term, logs=np.where(term.logs == NEVER, NEVER, 0))


def against_direction(states: States, direction: int, compression: Compression) -> Iterator[Term]:
    """The steps in which every amount of one state lies the wrong way from those of the next."""
    column, each = compression.descriptor.by_name[states.name], np.arange(len(states))
    if len(states.edges):
        lows = highs = np.where(each < len(states.edges), each, np.nan)
    else:
        codes = np.arange(len(states.of_codes))
        binned = column.binned
        ranks = (
            np.where(codes < len(binned.binning), codes, np.nan)
            if binned
            else column.amounts_of(codes)
        )
        members = compression.merges[states.name].members
        lows, highs = (
            np.array([how.reduce(ranks[own]) for own in members]) for how in (np.fmin, np.fmax)
        )
    is_fall = lows[:, None] > highs
    yield _barring(Table.flat("previous", each, each), is_fall if direction > 0 else is_fall.T)
