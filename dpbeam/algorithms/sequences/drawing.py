"""Draws times and states, one step of every history at once. This is post-processing."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from dpbeam.algorithms.sequences.weighing import Weigher
from dpbeam.descriptors.caching import cached_apart
from dpbeam.descriptors.columns.base import Column
from dpbeam.descriptors.columns.binning import Binning
from dpbeam.descriptors.draft import Draft
from dpbeam.descriptors.functions import DAY, HOUR
from dpbeam.descriptors.rule_checking import breaks
from dpbeam.descriptors.rules import Rule
from dpbeam.descriptors.sequences.histories import Histories
from dpbeam.descriptors.sequences.states import (
    REPEATS,
    Chain,
    first_contexts,
    level_of,
    looks_back,
    repeats,
)
from dpbeam.descriptors.sequences.terms import Contexts, Term
from dpbeam.descriptors.sequences.timeline import Timeline, codes_in_order

_CHUNK_CELLS, _MANY, _TRIES = 1 << 17, 100, 60
_NEARLY_ALL, _ROWS_A_CASE = 0.99, 4

_Room = tuple[np.ndarray, np.ndarray, np.ndarray]


def weighed(terms: Iterable[Term], contexts: Contexts, chances: np.ndarray) -> np.ndarray:
    for term in terms:
        term.weigh(chances, contexts)
    return chances


def choose(chances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One state for each line of chances."""
    running = np.array(chances.T, order="C")
    if len(chances) < _MANY:
        np.cumsum(running, axis=0, out=running)
    else:  # several times as fast
        for before, line in itertools.pairwise(running):
            line += before
    shares = rng.random(len(chances), np.float32) * np.float32(1 - 1e-6)
    is_passed = (running[:-1] <= shares * running[-1]).view(np.uint8)
    return is_passed.sum(axis=0, dtype=np.min_scalar_type(len(running))).astype(np.int64)


def _chosen(
    weigher: Weigher, states: np.ndarray, start: int, contexts: Contexts, rng: np.random.Generator
) -> None:
    """Fill in the states of the weigher's rows from `start` on, which have these contexts."""
    size = max(_CHUNK_CELLS // weigher.states, 1)
    for first in range(0, len(states), size):
        stop = min(first + size, len(states))
        own = contexts if len(states) <= size else {n: c[first:stop] for n, c in contexts.items()}
        states[first:stop] = choose(weigher(slice(start + first, start + stop), own), rng)


def draw_states(
    terms: Sequence[Term], contexts: Contexts, shares: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """From tables alone. `shares` are the states' before any term."""
    states = np.zeros(len(next(iter(contexts.values()))), np.int64)
    if len(shares) > 1:
        _chosen(Weigher(terms, contexts, shares), states, 0, {}, rng)
    return states


def draw_chain(
    chain: Chain,
    first: Sequence[Term],
    later: Sequence[Term],
    given: Contexts,
    shares: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Fill in its states. `given` has the contexts that come from each row's other attributes.

    Rows are laid out step by step, so a row's past is at its own place in the earlier steps.
    """
    histories, names = chain.histories, {term.context for term in later}
    contexts = first_contexts(histories, chain.before, chain.after)
    contexts |= {name: own[histories.starts] for name, own in given.items()}
    chain.states[histories.starts] = draw_states(first, contexts, shares, rng)
    if not histories.steps:
        return
    rows, past = (
        np.concatenate(histories.steps),
        [chain.states[histories.longest_first].astype(int)],
    )
    known = chain.known(rows, names)
    weigher = Weigher(later, known | {name: own.take(rows) for name, own in given.items()}, shares)
    carried = {name: own for name, own in known.items() if name.startswith("carried")}
    states, pace, start = np.empty(len(rows), int), chain.pace(rows), 0
    totals, tallies = np.zeros((2, len(past[0]))), np.ascontiguousarray(chain.tallies.T)
    backs = looks_back(np.arange(len(histories.steps)) + 1)
    for step, earlier, far, depth in zip(histories.steps, *backs, strict=True):
        span, previous = slice(start, start + (count := len(step))), past[-1][: len(step)]
        contexts = {name: own[span] for name, own in carried.items()} | {"previous": previous}
        if names & REPEATS:
            contexts |= repeats(
                previous, past[earlier][:count], past[far][:count], depth, pace[span]
            )
        if "level" in names:
            totals = totals[:, :count] + tallies.take(previous, axis=1)
            contexts["level"] = level_of(totals[0], totals[1])
        _chosen(weigher, states[span], start, contexts, rng)
        past.append(states[span])
        start += count
    chain.states[rows] = states


def draft_of_times(column: Column, times: np.ndarray) -> Draft:
    if binned := column.binned:
        amounts = binned.nearest_amounts(times)
        codes = dict(
            zip((a.name for a in column.attributes), binned.codes_of(amounts), strict=True)
        )
        return Draft({column.name: column}, codes, {column.name: amounts}, len(times))
    own = np.array(codes_in_order(column)).take(times.astype(int), mode="clip")
    return Draft({column.name: column}, {column.name: own}, {}, len(times))


def _hours_of(column: Column) -> Binning | None:
    """A timestamp's times of day, if some have no rows."""
    if len(column.binnings) < 2 or not (clock := column.binnings[1]):
        return None
    covered = sum(high - low + float(clock.step or 0) for low, high, _ in clock.pieces)
    return clock if covered < 24 * _NEARLY_ALL else None


@dataclass(frozen=True)
class TimeModel:
    """A history's first time, and then each gap, given the room that is left and the last gap."""

    timeline: Timeline
    least_gap: int
    """1 tick if no person has a time twice, or else 0."""
    first: tuple[Term, ...]
    later: tuple[Term, ...]
    density: np.ndarray = field(repr=False)
    """Of the rows, along the range in equal parts. Before any term, a history's times are a sorted
    sample from it."""
    clock: np.ndarray = field(repr=False)
    """Where a part has many ticks of a timestamp, a weight for each bin of the time of day."""

    @cached_apart
    def _log_beyond(self) -> np.ndarray:
        beyond = np.append(self.density[::-1].cumsum()[::-1], 0) / self.density.sum()
        return np.log(beyond.clip(1e-12))

    def _log_share_from(self, ticks: np.ndarray) -> np.ndarray:
        logs, length = self._log_beyond, self.timeline.length
        if len(self.density) == length:
            return logs.take(ticks, mode="clip")
        return np.interp(ticks, np.linspace(0, length, len(logs)), logs)

    def _step(
        self,
        column: Column,
        rules: Sequence[Rule],
        starts: np.ndarray,
        ends: np.ndarray,
        chances: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        """A tick from one cell of each line; and whether that keeps the rules."""
        hours = _hours_of(column)
        if not (rules or len(self.clock) or hours):
            cells = np.arange(len(chances)), choose(chances, rng)
            lows, highs = starts[cells], ends[cells]
            return lows + (rng.random(len(lows)) * (highs - lows)).astype(int), np.array(True)
        ticks = rng.integers(starts, np.maximum(ends, starts + 1))
        offers = draft_of_times(column, self.timeline.times(ticks.ravel()))
        able = np.ones(chances.shape, bool)
        for rule in rules:
            able &= ~breaks(rule, offers).reshape(able.shape)
        if hours:
            lows, highs, _ = np.array(hours.pieces).T
            own = offers.amounts[column.name].reshape(able.shape) % DAY / HOUR + 1e-9
            able &= (own >= lows[0]) & (
                own <= highs[np.searchsorted(lows[1:], own, "right")] + 2e-9
            )
        if len(self.clock):
            chances = chances * self.clock[offers.codes_of(column.name)[1]].reshape(able.shape)
        cells = np.arange(len(ticks)), choose(chances * np.where(able, 1, 1e-20), rng)
        return ticks[cells], able[cells]

    def room(
        self, cells: np.ndarray, end: int, before: np.ndarray, left: np.ndarray, least: int
    ) -> _Room:
        """Where each cell starts and ends after the ticks `before`, so as to leave room for the
        rows that are `left`; and its chance before any term. A history too long for the range
        takes the least gap."""
        limits = np.maximum(self.timeline.length - left * self.least_gap - before, least + 1)
        edges = before[:, None] + np.minimum(np.append(cells, end).clip(least), limits[:, None])
        logs = self._log_share_from(edges)
        beyond = np.exp(((logs - logs[:, :1]) * (left[:, None] + 1)).astype(np.float32))
        starts, ends = edges[:, :-1], edges[:, 1:]
        return starts, ends, np.maximum(beyond[:, :-1] - beyond[:, 1:], 1e-9) * (ends > starts)

    def first_room(self, histories: Histories) -> _Room:
        line, sizes = self.timeline, histories.sizes
        return self.room(line.firsts, line.length, 0 * sizes, sizes - 1, 0)

    def later_room(self, histories: Histories, rows: np.ndarray, ticks: np.ndarray) -> _Room:
        line, left = self.timeline, histories.left[rows]
        return self.room(line.gaps, max(line.length, 2), ticks[rows - 1], left, self.least_gap)

    def _rooms(self, histories: Histories) -> Callable[[np.ndarray, np.ndarray], _Room]:
        """As `later_room`, weighed. On a short timeline, the same few cases come again and again,
        so each is worked out once."""
        line, longest = self.timeline, int(histories.sizes.max(initial=0))

        def worked_out(rows: np.ndarray, ticks: np.ndarray) -> _Room:
            starts, ends, chances = self.later_room(histories, rows, ticks)
            return starts, ends, weighed(self.later, line.contexts(histories, rows, ticks), chances)

        if _ROWS_A_CASE * line.length * longest > histories.rows:
            return worked_out
        before, left = np.divmod(np.arange(line.length * longest), longest)
        room = self.room(line.gaps, max(line.length, 2), before, left, self.least_gap)
        cases = [*map(np.ascontiguousarray, room)]
        known = {"any": 0 * left, "room": line.rooms(before, left)}
        weighed([term for term in self.later if term.context in known], known, cases[2])
        others = [term for term in self.later if term.context not in known]

        def looked_up(rows: np.ndarray, ticks: np.ndarray) -> _Room:
            if (before := ticks[rows - 1]).max() >= line.length:
                return worked_out(rows, ticks)
            lines = before * longest + histories.left[rows]
            starts, ends, chances = (own.take(lines, axis=0) for own in cases)
            contexts = {"previous": line.last_gaps(histories, rows, ticks)}
            return starts, ends, weighed(others, contexts, chances)

        return looked_up

    def draw(
        self, column: Column, rules: Sequence[Rule], histories: Histories, rng: np.random.Generator
    ) -> np.ndarray:
        """Each row's tick. `rules` are those about this column alone."""
        ticks, line = np.zeros(histories.rows, np.int64), self.timeline

        def fill(
            rows: np.ndarray, starts: np.ndarray, ends: np.ndarray, chances: np.ndarray
        ) -> None:
            for _ in range(_TRIES):
                ticks[rows], able = self._step(column, rules, starts, ends, chances, rng)
                if able.all():
                    return
                rows, starts, ends, chances = (own[~able] for own in (rows, starts, ends, chances))
                # At the end of the range, the next time that keeps them may lie past it.
                ends = ends + (ends - starts + 1) * (chances > 0) // 4 + (chances > 0)

        starts, ends, chances = self.first_room(histories)
        weighed(self.first, line.first_contexts(histories), chances)
        fill(histories.starts, starts, ends, chances)
        room_of = self._rooms(histories)
        for rows in histories.steps:
            fill(rows, *room_of(rows, ticks))
        return ticks
