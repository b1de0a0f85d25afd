"""Fits the terms of times and of attributes to noisy counts. This is post-processing.

Each round draws histories from the terms so far, and refits the terms with those pasts held.
The drawn histories are clipped as the real ones were, which takes the clip's bias out.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dpbeam.algorithms.sequences.drawing import TimeModel, draft_of_times, weighed
from dpbeam.algorithms.sequences.model import Rows, Variable, contexts_of
from dpbeam.algorithms.sequences.updates import Aim, expected, normalised, raked, updated
from dpbeam.descriptors.clipping import FULL, clipped_sum
from dpbeam.descriptors.sequences.states import Chain
from dpbeam.descriptors.sequences.steps import OrderedRows, StateSteps, TimeSteps
from dpbeam.descriptors.sequences.terms import ONE, Contexts, Table, Term

_ROUNDS, _SWEEPS, _ALONE_SWEEPS = 9, 2, 6
_PRIOR_ROWS, _LASTING = 25, 1.5
_SLIGHT = 0.012
"""A term is left out if it moves less of the rows' chances than this."""


class Measured(NamedTuple):
    """Noisy counts, as of people with a weight of 1, and the radius that they were clipped to."""

    counts: np.ndarray
    sigmas: np.ndarray
    radius: int
    leads: bool = False
    """Whether they tell the attribute's own distribution better than the model of capped rows."""

    def aims(self, steps: TimeSteps | StateSteps) -> tuple[list[Aim], list[Aim]]:
        """Of the terms of first rows, and of later ones."""
        terms = [*steps.first, *steps.later]
        aims = [*map(Aim, _split(self.counts, terms), _split(self.sigmas, terms))]
        return aims[: len(steps.first)], aims[len(steps.first) : -1]


def _split(counts: np.ndarray, terms: Sequence[Term]) -> list[np.ndarray]:
    """Each term's, and last what follows them."""
    return np.split(counts, np.cumsum([term.size for term in terms]))


class _Calibrated:
    """Some terms, with their aims, and what clipping has done to their counts so far."""

    def __init__(self, terms: Sequence[Term], aims: Sequence[Aim]) -> None:
        self.terms, self._aims = list(terms), list(aims)
        self._sums = [np.zeros((2, term.size)) for term in terms]

    def compare(
        self,
        drawn: Sequence[np.ndarray],
        chances: np.ndarray,
        contexts: Contexts,
        weights: np.ndarray,
    ) -> None:
        """`drawn` are the clipped counts of histories that had these chances."""
        for place, (term, sums) in enumerate(zip(self.terms, self._sums, strict=True)):
            own = expected(term, chances, contexts, weights)
            sums *= 0.75
            sums += drawn[place], own.ravel()
            bias = np.divide(*(sums + ONE * _PRIOR_ROWS)).reshape(own.shape)
            self._aims[place] = self._aims[place]._replace(bias=bias)

    def sweep(self, chances: np.ndarray, contexts: Contexts, weights: np.ndarray) -> None:
        for place, aim in enumerate(self._aims):
            self.terms[place] = updated(self.terms[place], chances, contexts, weights, aim)


def _clipped(
    steps: TimeSteps | StateSteps, rows: OrderedRows, radius: int
) -> tuple[list[np.ndarray], np.ndarray]:
    """As the statistic counts them; and each person's weight."""
    people = len(rows.histories.sizes)
    counts, weights = clipped_sum(steps.entries(rows), people, steps.size, radius)
    return _split(counts / FULL / steps.scales, [*steps.first, *steps.later]), (
        weights / FULL
    ).astype(np.float32)


def _both(steps: TimeSteps | StateSteps, measured: Measured) -> tuple[_Calibrated, _Calibrated]:
    first, later = measured.aims(steps)
    return _Calibrated(steps.first, first), _Calibrated(steps.later, later)


def fit_times(
    steps: TimeSteps,
    measured: Measured,
    least_gap: int,
    clock: np.ndarray,
    rows: Rows,
    rng: np.random.Generator,
) -> TimeModel:
    """`clock` has the shares that the times of day should have, if there are any."""
    (first, later), line, histories = _both(steps, measured), steps.timeline, rows.histories
    model = TimeModel(line, least_gap, steps.first, steps.later, np.ones(len(clock), np.float32))
    column, rest = rows.draft.columns[line.column], histories.later
    for _ in range(_ROUNDS):
        ticks = model.draw(column, (), histories, rng)
        draft = draft_of_times(column, times := line.times(ticks))
        drawn, weights = _clipped(steps, OrderedRows(draft, histories, times), measured.radius)
        parts = (
            (first, drawn, model.first_room(histories), line.first_contexts(histories), weights),
            (
                later,
                drawn[len(steps.first) :],
                model.later_room(histories, rest, ticks),
                line.contexts(histories, rest, ticks),
                weights[histories.owners[rest]],
            ),
        )
        for own, counts, (*_, shares), contexts, of_rows in parts:
            chances = normalised(weighed(own.terms, contexts, shares))
            own.compare(counts, chances, contexts, of_rows)
            for _ in range(_SWEEPS):
                own.sweep(chances, contexts, of_rows)
        model = replace(model, first=tuple(first.terms), later=tuple(later.terms))
        if len(clock):
            now = np.bincount(draft.codes_of(line.column)[1], minlength=len(clock)) / draft.rows
            ratios = model.clock * ((clock + 1e-3) / (now + 1e-3)).clip(0.4, 2.5) ** 0.7
            model = replace(model, clock=(ratios / ratios.max()).astype(np.float32))
    return model


def _on(contexts: Contexts, rows: np.ndarray) -> dict[str, np.ndarray]:
    return {name: own[rows] for name, own in contexts.items()}


def _chances(variable: Variable, terms: Sequence[Term], contexts: Contexts) -> np.ndarray:
    count = len(next(iter(contexts.values())))
    return normalised(weighed(terms, contexts, np.tile(variable.shares, (count, 1))))


def fit_alone(variable: Variable, shares: Sequence[np.ndarray], given: Contexts) -> Variable:
    """Its terms for a row by itself, so that each context's rows get their `shares`."""
    terms, chances = list(variable.alone), _chances(variable, variable.alone, given)
    for _ in range(_ALONE_SWEEPS):
        for place, term in enumerate(terms):
            assert isinstance(term, Table)
            terms[place] = raked(term, chances, given, shares[place])
    return replace(variable, alone=tuple(terms))


def _matters(term: Term, chances: np.ndarray, contexts: Contexts) -> bool:
    """Whether it moves the chances much, or rules out a step."""
    again = normalised(weighed([term], contexts, chances.copy()))
    return bool(term.logs.min() < -20 or np.abs(again - chances).sum() / 2 > _SLIGHT * len(chances))


def _stays(chain: Chain) -> float:
    """As `Variable.stays`."""
    states, later = chain.states, chain.histories.later
    stays = (states[later] == states[later - 1]).sum() / max(len(later), 1)
    by_chance = np.square(np.bincount(states) / len(states)).sum()
    return float(max(stays - by_chance, 0) / max(1 - by_chance, 1e-9))


def fit_steps(
    variable: Variable,
    steps: StateSteps,
    measured: Measured,
    shares: Sequence[np.ndarray],
    barred: Mapping[str, Sequence[Term]],
    rows: Rows,
    rng: np.random.Generator,
) -> Variable:
    """With its terms for first and for later rows. `barred` has fixed ones for each."""
    (first, later), histories = _both(steps, measured), rows.histories
    given, rest = contexts_of(variable.axes, rows.compression, rows.groups), histories.later
    own = [term for term in variable.alone if isinstance(term, Table)]
    of_firsts, of_rest = _on(given, histories.starts), _on(given, rest)

    def assembled() -> Variable:
        terms = (*own, *barred["later"], *later.terms) if later.terms else ()
        return replace(variable, first=(*barred["first"], *first.terms), later=terms)

    for _ in range(_ROUNDS if later.terms else 2):
        chain = (variable := assembled()).chain(rows, given, rng)
        draft = rows.draft.only(filter(None, [variable.states.carried_from]))
        draft.update(variable.along(chain.states, rows, rng))
        drawn, weights = _clipped(steps, OrderedRows(draft, histories, rows.times), measured.radius)
        contexts = chain.first_contexts() | of_firsts
        chances = _chances(variable, (*variable.alone, *variable.first), contexts)
        first.compare(drawn, chances, contexts, weights)
        for _ in range(_SWEEPS):
            first.sweep(chances, contexts, weights)
        if not later.terms:
            continue
        firsts = [expected(term, chances, contexts, np.ones_like(weights)) for term in own]
        contexts, weights = chain.contexts(rest) | of_rest, weights[histories.owners[rest]]
        chances = _chances(variable, variable.later, contexts)
        later.compare(drawn[len(steps.first) :], chances, contexts, weights)
        for _ in range(_SWEEPS):
            later.sweep(chances, contexts, weights)
        # A change of odds in one step builds up over the steps for which a state lasts.
        stays, last = _stays(chain), len(own) - 1
        for place, term in enumerate(own):
            how = {"is_free": measured.leads or place < last, "pace": 1 / (1 + _LASTING * stays)}
            own[place] = raked(term, chances, contexts, shares[place], firsts[place], **how)  # type: ignore[arg-type]
    if not later.terms:
        return assembled()
    later.terms = [term for term in later.terms if _matters(term, chances, contexts)]
    real, by_chance = measured.counts[-2:].clip(0), drawn[-1][1] / max(drawn[-1].sum(), 1)
    same = (real[1] - by_chance * real.sum()) / max((1 - by_chance) * real.sum(), 1e-9)
    is_clear = real[1] - by_chance * real.sum() > 2 * measured.sigmas[-1]
    return replace(assembled(), same=float(min(same, 1) * is_clear), stays=_stays(chain))
