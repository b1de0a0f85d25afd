"""Chooses a donor for each slot, from a pool of rows, to suit the slot's context. Post-processing.

The pool is a draw from a table's model, or the rows of a public table. Each step settles the class
of one attribute, and so narrows the donors that are left. All else comes with the donor, and so
still goes with the attributes that were settled.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from dpbeam.descriptors.drawing import Chooser
from dpbeam.privacy.hashing import firsts, grouped, ranks_in_runs

ANY = -1
Codes = Callable[[str], np.ndarray]
"""Each row's code of an attribute."""
_DENSE_CELLS = 1 << 21
_ROUNDS, _RAKING_ROUNDS, _PRIOR_ROWS, _MOST_LOG = 12, 30, 0.02, 14.0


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


class _Cells(NamedTuple):
    """The slots that a step cannot tell apart."""

    of_slots: np.ndarray
    given: list[np.ndarray]
    """Each cell's class, for each term."""
    shares: np.ndarray
    """Of the step's classes, among the donors that are left to each cell."""

    def weighted(self, terms: Sequence[Term]) -> np.ndarray:
        chances = self.shares.copy()
        for term, given in zip(terms, self.given, strict=True):
            chances *= np.exp(term.logs).take(given, axis=0)
        return chances / chances.sum(axis=1, keepdims=True)


class Choice:
    """The donors that are still open to each slot: those of its group."""

    def __init__(self, pool: Pool, slots: Slots, rng: np.random.Generator) -> None:
        self._pool, self._slots, self._rng = pool, slots, rng
        self._of_pool = np.zeros(len(pool.weights), np.int64)
        self._of_slots, self._groups = np.zeros(len(slots.parents), np.int64), 1
        self._matched = self._of_pool
        self._drawn: list[np.ndarray] = []
        """Each slot's class, for each step so far."""

    def _donors(self, groups: np.ndarray) -> np.ndarray:
        order = grouped(self._of_pool, np.arange(len(self._of_pool)))
        chooser = Chooser(self._pool.weights[order], np.bincount(self._of_pool))
        return order[chooser.choose(groups, self._rng)]

    def donors(self) -> np.ndarray:
        """A donor is used as seldom as its weight allows."""
        return self._donors(self._of_slots)

    def _narrow(self, wanted: np.ndarray, offered: np.ndarray, size: int) -> None:
        """A slot that wants ANY, or what its group does not have, goes with some donor."""
        keys, of_pool = _numbered(self._of_pool * size + offered, self._groups * size)
        asked = np.where(wanted == ANY, ANY, self._of_slots * size + wanted)
        if self._groups * size <= _DENSE_CELLS:
            lookup = np.full(self._groups * size + 1, ANY, np.int32)
            lookup[keys] = np.arange(len(keys))
            of_slots = lookup.take(asked).astype(np.int64)
        else:
            of_slots = np.searchsorted(keys, asked).clip(max=len(keys) - 1)
            of_slots[keys[of_slots] != asked] = ANY
        if len(unmet := np.flatnonzero(of_slots == ANY)):
            of_slots[unmet] = of_pool[self._donors(self._of_slots[unmet])]
        self._of_pool, self._of_slots, self._groups = of_pool, of_slots, len(keys)

    def match(self, wanted: np.ndarray, offered: np.ndarray) -> None:
        """Each slot keeps the donors with its own code. A donor that offers ANY suits none."""
        size = max(int(wanted.max()), int(offered.max())) + 2
        self._narrow(wanted, offered % size, size)
        self._matched = self._of_pool

    def _cells(self, own: Classes, terms: Sequence[Classes | int]) -> _Cells:
        size, offered = len(own), own.of(self._pool.codes)
        supply = np.bincount(
            self._of_pool * size + offered, self._pool.weights, self._groups * size
        )
        cells, count, classes = self._of_slots, self._groups, []
        for given in terms:
            if isinstance(given, int):  # the group tells it
                classes.append(self._drawn[given])
                continue
            classes.append(given.of(self._slots.codes))
            if count * len(given) > _DENSE_CELLS:
                distinct, cells = _numbered(cells, count)
                count = len(distinct)
            cells, count = cells * len(given) + classes[-1], count * len(given)
        distinct, cells = _numbered(cells, count)
        examples = np.empty(len(distinct), np.int64)
        examples[cells] = np.arange(len(cells))
        shares = supply.reshape(-1, size)[self._of_slots[examples]]
        of_cells = [own[examples] for own in classes]
        return _Cells(cells, of_cells, shares / shares.sum(axis=1, keepdims=True))

    def _classes(self, cells: _Cells, chances: np.ndarray, siblings: float) -> np.ndarray:
        count, size = chances.shape
        if not siblings:
            chooser = Chooser(chances.ravel(), np.full(count, size))
            return chooser.choose(cells.of_slots, self._rng) - cells.of_slots * size
        tickets = _tickets(siblings, self._slots.parents, self._rng).clip(1e-9, 1 - 1e-9)
        classes = np.zeros(len(tickets), np.int64)
        for ends in chances.cumsum(axis=1).T[:-1]:
            classes += ends.take(cells.of_slots) < tickets
        return classes

    def _settle(self, step: Step, cells: _Cells) -> None:
        classes = self._classes(cells, cells.weighted(step.terms), step.siblings)
        self._narrow(classes, step.own.of(self._pool.codes), len(step.own))
        self._drawn.append(classes)

    def take(self, steps: Iterable[Step]) -> None:
        for step in steps:
            self._settle(step, self._cells(step.own, [term.given for term in step.terms]))

    def fit(self, own: Classes, aim: Aim, earlier: Sequence[Classes], counted: np.ndarray) -> Step:
        """Takes the step that meets the aim in the `counted` slots, by proportional fitting.

        The attribute keeps its odds ratios with each `earlier` one.
        """
        ties = aim.ties
        givens: list[Classes | int] = [*range(len(earlier) * bool(ties)), *(c for c, _ in ties)]
        lines = [len(earlier[given] if isinstance(given, int) else given) for given in givens]
        cells = self._cells(own, givens)
        slots = np.bincount(cells.of_slots[counted], minlength=len(cells.shares))[:, None] + 1e-3
        size = len(own)
        places = [(given[:, None] * size + np.arange(size)).ravel() for given in cells.given]

        def counts(place: int, chances: np.ndarray) -> np.ndarray:
            flat = np.bincount(places[place], (slots * chances).ravel(), lines[place] * size)
            return flat.reshape(-1, size)

        targets = [counts(place, cells.shares) for place in range(len(givens))]
        if ties:
            shares = targets[0].sum(axis=0) / slots.sum()
            shares = aim.shares(shares)
            tables = [*targets[: -len(ties)], *(table for _, table in ties)]
            targets = [
                _raked(table, target.sum(axis=1), shares * slots.sum())
                for table, target in zip(tables, targets, strict=True)
            ]
        logs, chances = [np.zeros(target.shape) for target in targets], cells.shares.copy()
        for place in [*range(len(givens))] * _ROUNDS:
            change = np.log((targets[place] + _PRIOR_ROWS) / (counts(place, chances) + _PRIOR_ROWS))
            change = (logs[place] + change).clip(-_MOST_LOG, _MOST_LOG) - logs[place]
            logs[place] += change
            chances *= np.exp(change).take(cells.given[place], axis=0)
            chances /= chances.sum(axis=1, keepdims=True)
        step = Step(own, tuple(Term(g, own.round(4)) for g, own in zip(givens, logs, strict=True)))
        if aim.tune:
            step = replace(step, siblings=aim.tune(lambda own: self._classes(cells, chances, own)))
        self._settle(step, cells)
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
