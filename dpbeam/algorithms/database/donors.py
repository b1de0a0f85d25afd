"""Chooses a donor for each slot, from a pool of rows, to suit the slot's context. Post-processing.

The pool is a draw from a table's model, or the rows of a public table. Each step settles the class
of one attribute, and so narrows the donors that are left. All else comes with the donor, and so
still goes with the attributes that were settled.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from dpbeam.descriptors.drawing import Chooser
from dpbeam.privacy.hashing import firsts, grouped, ranks_in_runs

ANY = -1
Codes = Callable[[str], np.ndarray]
"""Each row's code of an attribute."""
_DENSE_CELLS = 1 << 21
_ROUNDS, _RAKING_ROUNDS, _PRIOR_ROWS, _CLOSE = 12, 30, 0.02, 0.004
_LEAST_LOG, _MOST_EXCESS = -14.0, 1.0


@dataclass(frozen=True, eq=False)
class Classes:
    """An attribute's codes, in a few groups."""

    name: str
    of_codes: np.ndarray = field(repr=False)

    def __len__(self) -> int:
        return int(self.of_codes.max()) + 1

    def of(self, codes: Codes) -> np.ndarray:
        return self.of_codes.take(codes(self.name))


@dataclass(frozen=True)
class Term:
    """Log-weights of a step's classes, for each class of the context or of an earlier step."""

    given: Classes | int
    logs: np.ndarray = field(repr=False)


@dataclass(frozen=True)
class Step:
    own: Classes
    terms: tuple[Term, ...] = ()
    siblings: float = 0.0
    """The correlation of siblings' normal scores. Under 0, the share of groups that are spread as
    evenly as can be."""


class Pool(NamedTuple):
    weights: np.ndarray
    """All above 0."""
    codes: Codes


class Slots(NamedTuple):
    parents: np.ndarray
    """In ascending order."""
    codes: Codes


class Aim(NamedTuple):
    """What was measured of one attribute."""

    ties: Sequence[tuple[Classes, np.ndarray]]
    """Tables with a line for each class of the context. Only their odds ratios count."""
    shares: Callable[[np.ndarray], np.ndarray]
    """From the shares that its classes have among the donors, those that they should have."""
    tune: Callable[[Callable[[float], np.ndarray]], float] | None
    """Given a way to draw the classes at any strength among siblings, it chooses one."""


def _numbered(keys: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct keys, all under `size`, and each one's place among them."""
    if size > _DENSE_CELLS:
        return np.unique(keys, return_inverse=True)
    places = np.zeros(size, np.int32)
    places[keys] = 1
    distinct = np.flatnonzero(places)
    places[distinct] = np.arange(len(distinct))
    return distinct, places.take(keys).astype(np.int64)


def _tickets(strength: float, parents: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each is uniform by itself, so no tie and no marginal is changed."""
    is_first = firsts(parents)
    owners, count = np.cumsum(is_first) - 1, int(is_first.sum())
    if strength > 0:
        shared, own = rng.standard_normal(count)[owners], rng.standard_normal(len(owners))
        return ndtr(strength**0.5 * shared + (1 - strength) ** 0.5 * own)
    order = grouped(owners, rng.permutation(len(owners)))
    even = np.empty(len(owners))
    even[order] = (ranks_in_runs(is_first) + rng.random(count)[owners]) / np.bincount(owners)[
        owners
    ]
    return np.where((rng.random(count) < -strength)[owners], even, rng.random(len(owners)))


def _raked(table: np.ndarray, lines: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """With these margins, and its own odds ratios."""
    table = table + 1e-9 * (table.sum() + 1)
    for _ in range(_RAKING_ROUNDS):
        table *= columns / table.sum(axis=0).clip(1e-300)
        table *= (lines / table.sum(axis=1).clip(1e-300))[:, None]
    return table


class _Split(NamedTuple):
    """The groups of donors, each cut into a part for each class that it has."""

    of_pool: np.ndarray
    groups: np.ndarray
    """Of each part, in ascending order."""
    classes: np.ndarray


class _Options(NamedTuple):
    """The parts that are open to each cell: the slots that a step cannot tell apart."""

    cells: np.ndarray
    """Of each slot."""
    sizes: np.ndarray
    """How many options each cell has."""
    parts: np.ndarray
    examples: np.ndarray
    """For each option, one slot of its cell."""

    def shares(self, weights: np.ndarray) -> np.ndarray:
        totals = np.add.reduceat(weights, np.cumsum(self.sizes) - self.sizes)
        return weights / np.repeat(totals, self.sizes)

    def at(self, weights: np.ndarray, tickets: np.ndarray) -> np.ndarray:
        """For each slot, the part that lies so far through the weights of its cell."""
        ends, running = np.cumsum(self.sizes), np.cumsum(self.shares(weights))
        low, left = (ends - self.sizes).take(self.cells), self.sizes.take(self.cells)
        slots = np.flatnonzero(left > 1)
        found, left, aims = low[slots], left[slots], (self.cells + tickets)[slots]
        for _ in range(int(self.sizes.max() - 1).bit_length()):  # each is a bisection
            half = left >> 1
            found += half * (running.take(found + half - 1) <= aims)
            left -= half
        low[slots] = found
        return self.parts.take(low)


def _fitted(
    options: _Options,
    chances: np.ndarray,
    slots: np.ndarray,
    places: Sequence[np.ndarray],
    shapes: Sequence[tuple[int, int]],
    aim: Aim,
) -> tuple[list[np.ndarray], np.ndarray]:
    """Each term's log-weights, and the options' chances under them. The ties' terms come last.

    `slots` and each of `places` go on past the options, with the slots that have no choice.
    """

    def counts(term: int) -> np.ndarray:
        weights = slots.copy()
        weights[: len(chances)] *= chances
        return np.bincount(places[term], weights, math.prod(shapes[term])).reshape(shapes[term])

    starts, logs = [*map(counts, range(len(shapes)))], [*map(np.zeros, shapes)]
    columns = starts[0].sum() * aim.shares(starts[0].sum(axis=0) / starts[0].sum())
    tables = [*starts[: -len(aim.ties)], *(table for _, table in aim.ties)]
    targets = [
        _raked(own, start.sum(axis=1), columns) for own, start in zip(tables, starts, strict=True)
    ]
    # Noisy tables conflict. Weights that grew to cancel would not do so among other donors.
    ceilings = [
        np.log((target + 1) / (start + 1)).clip(0) + _MOST_EXCESS
        for target, start in zip(targets, starts, strict=True)
    ]
    for _ in range(_ROUNDS):
        worst = 0.0
        for term, target in enumerate(targets):
            change = np.log((target + _PRIOR_ROWS) / ((held := counts(term)) + _PRIOR_ROWS))
            change = (logs[term] + change).clip(_LEAST_LOG, ceilings[term]) - logs[term]
            logs[term] += change
            chances = options.shares(chances * np.exp(change).take(places[term][: len(chances)]))
            worst = max(worst, np.abs(target - held).sum() / target.sum())
        if worst < _CLOSE:
            break
    for own, start in zip(logs, starts, strict=True):  # a pair that no donor had stays rare
        np.copyto(own, own.min(axis=0), where=(start == 0) & start.any(axis=1, keepdims=True))
    return logs, chances


class Choice:
    """The donors that are still open to each slot: those of its group."""

    def __init__(self, pool: Pool, slots: Slots, rng: np.random.Generator) -> None:
        self._pool, self._slots, self._rng = pool, slots, rng
        self._of_pool = np.zeros(len(pool.weights), np.int64)
        self._of_slots, self._groups = np.zeros(len(slots.parents), np.int64), 1
        self._matched = self._of_pool
        self._drawn: list[np.ndarray] = []
        """Each group's class, for each step so far."""

    def _donors(self, groups: np.ndarray) -> np.ndarray:
        order = grouped(self._of_pool, np.arange(len(self._of_pool)))
        chooser = Chooser(self._pool.weights[order], np.bincount(self._of_pool))
        return order[chooser.choose(groups, self._rng)]

    def donors(self) -> np.ndarray:
        """A donor is used as seldom as its weight allows."""
        return self._donors(self._of_slots)

    def _split(self, offered: np.ndarray, size: int) -> _Split:
        keys, of_pool = _numbered(self._of_pool * size + offered, self._groups * size)
        return _Split(of_pool, *np.divmod(keys, size))

    def _narrow(self, split: _Split, parts: np.ndarray) -> None:
        self._of_pool, self._of_slots, self._groups = split.of_pool, parts, len(split.groups)
        self._drawn = [classes.take(split.groups) for classes in self._drawn]

    def match(self, wanted: np.ndarray, offered: np.ndarray) -> None:
        """Each slot keeps the donors with its own code. A donor that offers ANY suits none.

        A slot that wants ANY, or what its group does not have, goes with some donor.
        """
        size = max(int(wanted.max()), int(offered.max())) + 2
        split = self._split(offered % size, size)
        keys, asked = split.groups * size + split.classes, self._of_slots * size + wanted
        parts = np.searchsorted(keys, asked).clip(max=len(keys) - 1)
        if len(unmet := np.flatnonzero((keys.take(parts) != asked) | (wanted == ANY))):
            parts[unmet] = split.of_pool[self._donors(self._of_slots[unmet])]
        self._narrow(split, parts)
        self._matched = self._of_pool

    def _options(self, split: _Split, contexts: np.ndarray, count: int) -> _Options:
        """`contexts` has a number under `count` for each slot."""
        widths = np.bincount(split.groups)
        contexts = contexts * (widths > 1).take(self._of_slots)
        keys, cells = _numbered(self._of_slots * count + contexts, self._groups * count)
        groups, examples = keys // count, np.empty(len(keys), np.int64)
        examples[cells], sizes = np.arange(len(cells)), widths.take(groups)
        shifts = (np.cumsum(widths) - widths).take(groups) - (np.cumsum(sizes) - sizes)
        parts = np.repeat(shifts, sizes) + np.arange(sizes.sum())
        return _Options(cells, sizes, parts, np.repeat(examples, sizes))

    def _contexts(self, givens: Iterable[Classes]) -> tuple[np.ndarray, list[np.ndarray], int]:
        """A number for each slot's classes together; each number's classes; and how many."""
        contexts, classes, count = np.zeros(len(self._of_slots), np.int64), list[np.ndarray](), 1
        for given in givens:
            size = len(given)
            keys, contexts = _numbered(contexts * size + given.of(self._slots.codes), count * size)
            classes, count = [*(own.take(keys // size) for own in classes), keys % size], len(keys)
        return contexts, classes, count

    def _parts(self, options: _Options, weights: np.ndarray, siblings: float) -> np.ndarray:
        """Where cells are large, their slots are rounded to the weights."""
        if siblings:
            tickets = _tickets(siblings, self._slots.parents, self._rng)
        elif len(weights) > len(options.cells):
            tickets = self._rng.random(len(options.cells))
        else:
            chooser = Chooser(weights, options.sizes)
            return options.parts.take(chooser.choose(options.cells, self._rng))
        return options.at(weights, tickets)

    def _settle(self, split: _Split, parts: np.ndarray) -> None:
        self._narrow(split, parts)
        self._drawn.append(split.classes)

    def take(self, steps: Iterable[Step]) -> None:
        for step in steps:
            size, split = len(step.own), self._split(step.own.of(self._pool.codes), len(step.own))
            weights, outer = np.bincount(split.of_pool, self._pool.weights), []
            for term in step.terms:
                if isinstance(term.given, int):
                    lines = self._drawn[term.given].take(split.groups)
                    weights *= np.exp(term.logs).take(lines * size + split.classes)
                else:
                    outer.append((term.given, term.logs))
            contexts, classes, count = self._contexts(given for given, _ in outer)
            options = self._options(split, contexts, count)
            weights = weights.take(options.parts)
            if outer:
                logs = sum(own[lines] for (_, own), lines in zip(outer, classes, strict=True))
                places = contexts.take(options.examples) * size + split.classes.take(options.parts)
                weights *= np.exp(logs).take(places)
            self._settle(split, self._parts(options, weights, step.siblings))

    def fit(self, own: Classes, aim: Aim, earlier: Sequence[Classes], counted: np.ndarray) -> Step:
        """Takes the step that meets the aim in the `counted` slots, by proportional fitting.

        The attribute keeps its odds ratios with each `earlier` one.
        """
        size, split = len(own), self._split(own.of(self._pool.codes), len(own))
        contexts, classes, count = self._contexts(given for given, _ in aim.ties)
        options = self._options(split, contexts, count)
        chances = options.shares(np.bincount(split.of_pool, self._pool.weights)[options.parts])
        terms = []
        if aim.ties:
            # A slot with one option is in a cell with other contexts, and counts in its own.
            is_open = options.sizes[options.cells[counted]] > 1
            counts = np.bincount(options.cells[counted[is_open]], minlength=len(options.sizes))
            slots = np.append(np.repeat(counts, options.sizes) + 1e-3, np.ones((~is_open).sum()))
            fixed = (np.cumsum(options.sizes) - options.sizes)[options.cells[counted[~is_open]]]
            parts = options.parts[np.append(np.arange(len(chances)), fixed)]
            seen = contexts[np.append(options.examples, counted[~is_open])]
            lines = [drawn[split.groups[parts]] for drawn in self._drawn]
            lines += [given[seen] for given in classes]
            places = [given * size + split.classes[parts] for given in lines]
            shapes = [(len(given), size) for given in (*earlier, *(g for g, _ in aim.ties))]
            logs, chances = _fitted(options, chances, slots, places, shapes, aim)
            givens: list[Classes | int] = [*range(len(earlier)), *(g for g, _ in aim.ties)]
            terms = [Term(given, each.round(4)) for given, each in zip(givens, logs, strict=True)]

        def drawn_at(siblings: float) -> np.ndarray:
            return split.classes.take(self._parts(options, chances, siblings))

        step = Step(own, tuple(terms), aim.tune(drawn_at) if aim.tune else 0.0)
        self._settle(split, self._parts(options, chances, step.siblings))
        return step

    def apart(self, donors: np.ndarray, able: np.ndarray) -> np.ndarray:
        """Siblings with one donor move to its neighbours, as far as the matches leave them room.

        Only the donors that are `able` count.
        """
        pool = np.flatnonzero(able)
        pool = pool[np.lexsort([self._of_pool[pool], self._matched[pool]])]
        ranks = np.zeros(len(able), np.int64)
        ranks[pool] = np.arange(len(pool))
        slots = np.flatnonzero(able[donors])
        if not len(slots):
            return donors
        slots = grouped(self._slots.parents * len(pool) + ranks[donors], slots)
        places, groups = ranks[donors[slots]], self._matched[donors[slots]]
        is_first = firsts(self._slots.parents[slots]) | firsts(groups)
        runs, before = np.cumsum(is_first) - 1, ranks_in_runs(is_first)
        sizes = np.bincount(self._matched[pool])
        ends, offsets = np.cumsum(sizes)[groups], runs * (len(pool) + len(slots))
        places = np.maximum.accumulate(places - before + offsets) - offsets + before
        places = np.minimum(places, ends - np.bincount(runs)[runs] + before)
        moved = donors.copy()
        moved[slots] = pool[np.where(places < ends - sizes[groups], ranks[donors[slots]], places)]
        return moved
