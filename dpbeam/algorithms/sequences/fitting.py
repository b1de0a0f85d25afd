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
from dpbeam.algorithms.sequences.updates import Aim, expected, misfit, normalised, raked, updated
from dpbeam.descriptors.clipping import FULL, clipped_sum
from dpbeam.descriptors.columns.base import Column
from dpbeam.descriptors.sequences.states import Chain, first_contexts
from dpbeam.descriptors.sequences.steps import OrderedRows, StateSteps, TimeSteps
from dpbeam.descriptors.sequences.terms import ONE, Contexts, Table, Term
from dpbeam.descriptors.sequences.timeline import Timeline

_ROUNDS, _SWEEPS, _ALONE_SWEEPS = 9, 2, 6
_PRIOR_ROWS, _LASTING, _PACE, _PARTS = 25, 1.5, 0.7, 4_096
_SLIGHT = 0.012
"""A term is left out if it moves less of the rows' chances than this."""


class Measured(NamedTuple):
    """Noisy counts, as of people with a weight of 1, and the radius that they were clipped to."""

    counts: np.ndarray
    sigmas: np.ndarray
    radius: int
    leads: bool = False
    """Whether they tell the attribute's own distribution better than the model of capped rows."""
    least: float = 0.0
    """The share of its rows that an attribute's past must move, if it is to have one."""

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
        self._places = [*range(len(terms))]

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
            sums += drawn[self._places[place]], own.ravel()
            bias = np.divide(*(sums + ONE * _PRIOR_ROWS)).reshape(own.shape)
            self._aims[place] = self._aims[place]._replace(bias=bias)

    def keep_news(self, drawn: Sequence[np.ndarray], least: float) -> None:
        """Leave out the terms whose counts are about those of histories that have no past, as
        `drawn` had none. All go if no term is off by more than `least`."""
        misfits = [*map(misfit, self.terms, self._aims, drawn)]
        is_news = max(misfits, default=0) > least
        places = [i for i, own in enumerate(misfits) if own > _SLIGHT or self.terms[i].bars]
        self._places = places = places * is_news
        self.terms, self._aims = [self.terms[i] for i in places], [self._aims[i] for i in places]
        self._sums = [self._sums[i] for i in places]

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


def _along(column: Column, line: Timeline) -> list[np.ndarray]:
    """For each attribute that the density can tell, its code in each part of the range."""
    count = min(line.length, _PARTS)
    ticks = ((np.arange(count) + 0.5) * line.length / count).astype(np.int64)
    codes = draft_of_times(column, line.times(ticks)).codes_of(column.name)
    return codes if count == line.length else codes[:1]


def fit_times(
    steps: TimeSteps,
    measured: Measured,
    least_gap: int,
    shares: Sequence[np.ndarray],
    rows: Rows,
    rng: np.random.Generator,
) -> TimeModel:
    """`shares` has those that the codes of each of the order column's attributes should have."""
    (first, later), line, histories = _both(steps, measured), steps.timeline, rows.histories
    column, rest = rows.draft.columns[line.column], histories.later
    along = _along(column, line)
    density = np.prod(
        [(own[c] + 1e-4) / np.bincount(c)[c] for own, c in zip(shares, along, strict=False)], 0
    )
    clock = np.ones(len(shares[-1]) * (len(along) < len(shares)), np.float32)
    model = TimeModel(line, least_gap, steps.first, steps.later, density / density.sum(), clock)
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
        for own, counts, (*_, chances), contexts, of_rows in parts:
            normalised(weighed(own.terms, contexts, chances))
            own.compare(counts, chances, contexts, of_rows)
            for _ in range(_SWEEPS):
                own.sweep(chances, contexts, of_rows)
        model = replace(model, first=tuple(first.terms), later=tuple(later.terms))
        now = (
            np.bincount(own, minlength=len(s)) / draft.rows
            for own, s in zip(draft.codes_of(line.column), shares, strict=True)
        )
        ratios = [
            ((a + 1e-3) / (b + 1e-3)).clip(0.4, 2.5) ** _PACE
            for a, b in zip(shares, now, strict=True)
        ]
        density = model.density * np.prod([r[c] for r, c in zip(ratios, along, strict=False)], 0)
        clock = (model.clock * ratios[-1]).astype(np.float32) if len(clock) else clock
        model = replace(model, density=density / density.sum(), clock=clock)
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


def _mattering(variable: Variable, terms: Sequence[Term], contexts: Contexts) -> list[Term]:
    """Of these later terms, those that rule out a step, or without which the chances would move
    much. They go one at a time, as two may each be needless only beside the other."""
    kept = variable.later
    chances = _chances(variable, kept, contexts)
    for term in (term for term in reversed(terms) if not term.bars):
        others = tuple(own for own in kept if own is not term)
        without = _chances(variable, others, contexts)
        if np.abs(without - chances).sum() / 2 <= _SLIGHT * len(chances):
            kept, chances = others, without
    return [term for term in terms if any(own is term for own in kept)]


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

    is_ruled = bool(barred["later"]) or any(term.bars for term in steps.later)

    def assembled() -> Variable:
        terms = (*own, *barred["later"], *later.terms)
        return replace(variable, first=(*barred["first"], *first.terms), later=terms)

    def simulated(variable: Variable) -> tuple[Chain, list[np.ndarray], np.ndarray]:
        chain = variable.chain(rows, given, rng)
        draft = rows.draft.only(filter(None, [variable.states.carried_from]))
        draft.update(variable.along(chain.states, rows, rng))
        return chain, *_clipped(steps, OrderedRows(draft, histories, rows.times), measured.radius)

    for number in range(_ROUNDS):
        chain, drawn, weights = simulated(variable := assembled())
        if not number:
            later.keep_news(drawn[len(steps.first) :], -np.inf if is_ruled else measured.least)
            variable = assembled()
        if not later.terms and number > 1:
            break
        contexts = first_contexts(histories, *rows.gaps) | of_firsts
        chances = _chances(variable, (*variable.alone, *variable.first), contexts)
        first.compare(drawn, chances, contexts, weights)
        for _ in range(_SWEEPS):
            first.sweep(chances, contexts, weights)
        if not later.terms:
            continue
        firsts = [expected(term, chances, contexts, np.ones_like(weights)) for term in own]
        contexts, weights = (
            chain.contexts(rest, variable.later) | of_rest,
            weights[histories.owners[rest]],
        )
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
        return replace(assembled(), later=assembled().later * bool(steps.later and barred["later"]))
    later.terms = _mattering(assembled(), later.terms, contexts)
    real, by_chance = measured.counts[-2:].clip(0), drawn[-1][1] / max(drawn[-1].sum(), 1)
    same = (real[1] - by_chance * real.sum()) / max((1 - by_chance) * real.sum(), 1e-9)
    is_clear = real[1] - by_chance * real.sum() > 2 * measured.sigmas[-1]
    return replace(assembled(), same=float(min(same, 1) * is_clear), stays=_stays(chain))
