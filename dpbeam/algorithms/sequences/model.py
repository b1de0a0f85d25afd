"""A model of histories. All of it is post-processing.

Times come first. Then each attribute is drawn along every history, by a log-linear model of one
step. Its terms read the row's earlier attributes, the person's facts, and its own past.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from dpbeam.algorithms.sequences.drawing import TimeModel, draft_of_times, draw_chain, draw_states
from dpbeam.algorithms.sequences.persistence import Persistence
from dpbeam.algorithms.table.compression import Compression, group_name
from dpbeam.descriptors.columns.base import Column
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.draft import Draft
from dpbeam.descriptors.expressions import spelled
from dpbeam.descriptors.rules import Rule, rule_of
from dpbeam.descriptors.sequences.histories import Histories
from dpbeam.descriptors.sequences.states import Chain, States, first_contexts
from dpbeam.descriptors.sequences.terms import NEVER, Table, Term

_STEADY, _SPIKE = 0.35, 0.3
_LEAST_KEPT, _MOST_KEPT = 0.4, 0.98


class Advancing(NamedTuple):
    """How a column grows along a history, as an age or a counter does."""

    rate: float
    by_time: bool
    """If not, by the row."""
    most: float | None = None
    """As declared."""


class Rows:
    """Histories as far as they are drawn."""

    def __init__(self, compression: Compression, histories: Histories) -> None:
        self.compression, self.histories = compression, histories
        self.draft = Draft(compression.descriptor.by_name, {}, {}, histories.rows)
        self.groups: dict[str, np.ndarray] = {}
        """Each attribute's compressed codes."""
        self.times = np.zeros(0)
        self.gaps = np.zeros(0, int), np.zeros(0, int)

    def add(self, own: Draft) -> None:
        self.draft.update(own)
        for name, codes in own.codes.items():
            self.groups[name] = self.compression.merges[name].mapping[codes]

    def add_facts(self, parents: Draft, names: Iterable[str]) -> None:
        """Each row gets its person's codes of these attributes."""
        codes = {name: parents.codes[name] for name in names}
        self.add(Draft(parents.columns, codes, {}, parents.rows).take(self.histories.owners))

    def add_times(self, model: TimeModel, rng: np.random.Generator) -> None:
        line, descriptor = model.timeline, self.compression.descriptor
        column = descriptor.by_name[line.column]
        rules = [rule for rule in descriptor.rules if rule.columns == (line.column,)]
        self.times = line.times(model.draw(column, rules, self.histories, rng))
        self.gaps = self.histories.gap_classes(self.times, line.cuts)
        self.add(draft_of_times(column, self.times))


def contexts_of(
    axes: Mapping[str, tuple[int, ...]], compression: Compression, groups: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Each row's cell among some axes of the model, for each name."""
    domain, names, contexts = compression.axes, compression.names_of_axes, {}
    codes = {
        axis: groups[names[axis]]
        if axis < domain.width
        else domain.band_of[axis].take(groups[names[axis]])
        for axis in set().union(*axes.values())
    }
    for name, own in axes.items():
        cells = (
            codes[own[0]].astype(np.int64, copy=False)
            if own
            else np.zeros(len(next(iter(groups.values()))), np.int64)
        )
        for axis in own[1:]:
            cells = cells * domain.sizes[axis] + codes[axis]
        contexts[name] = cells
    return contexts


@dataclass(frozen=True)
class Variable:
    """How one attribute is drawn."""

    states: States
    axes: dict[str, tuple[int, ...]]
    """For each context that is a cell of the row's earlier attributes, their axes."""
    alone: tuple[Term, ...] = field(repr=False)
    """The terms of a row by itself."""
    first: tuple[Term, ...] = field(default=(), repr=False)
    """What a history's first row has beside those."""
    later: tuple[Term, ...] = field(default=(), repr=False)
    """All the terms of its other rows. With none, every row is drawn by itself."""
    same: float = 0.0
    """The chance that a row which stays in a state keeps the very value."""
    stays: float = 0.0
    """The share of steps that stay in a state, beyond those that would by chance."""
    direction: int = 0
    """1 if its amounts never fall, and -1 if they never rise."""
    is_sorted: bool = False
    """Whether its amounts are put in that order, as its states alone would not."""
    advancing: Advancing | None = None
    persistence: Persistence | None = None

    @property
    def is_frozen(self) -> bool:
        """Whether a row's value cannot change without its neighbours'."""
        return bool(self.advancing or self.is_sorted)

    @property
    def is_steady(self) -> bool:
        """Whether moving values among the rows would cut them off from their past. A shift keeps
        neighbours together, but breaks the ties within a common value at random."""
        has_spike = self.states.shares.max() > _SPIKE and self.stays > _STEADY / 3
        is_bound = self.direction or self.states.carried_from
        return bool(is_bound or self.lasts > _STEADY or has_spike)

    @property
    def lasts(self) -> float:
        """From 0 to 1: how much of a row's value is its past's."""
        return max(self.stays, self.persistence.correlation if self.persistence else 0)

    @property
    def shares(self) -> np.ndarray:
        return self.states.shares.astype(np.float32)

    def chain(self, rows: Rows, given: Mapping[str, np.ndarray], rng: np.random.Generator) -> Chain:
        states, own = np.zeros(rows.histories.rows, np.int16), self.states
        chain = Chain.of(own, rows.draft, rows.histories, rows.gaps, states)
        first = (*self.alone, *self.first)
        draw_chain(chain, first, self.later, given, self.shares, rng)
        return chain

    def draw(self, rows: Rows, rng: np.random.Generator) -> Draft:
        """Its values along whole histories."""
        given, starts = contexts_of(self.axes, rows.compression, rows.groups), rows.histories.starts
        if self.later:
            return self.along(self.chain(rows, given, rng).states, rows, rng)
        states = draw_states(self.alone, given, self.shares, rng)
        if self.first:
            contexts = first_contexts(rows.histories, *rows.gaps)
            contexts |= {name: own[starts] for name, own in given.items()}
            states[starts] = draw_states((*self.alone, *self.first), contexts, self.shares, rng)
        return self.along(states, rows, rng)

    def allows(self, states: np.ndarray, rows: Rows, places: np.ndarray) -> np.ndarray:
        """Whether the rows at these places may have these states, between their neighbours."""
        histories, able = rows.histories, np.ones(len(places), bool)
        drawn = self.states.of(rows.draft)
        before, after = drawn[places - 1], drawn.take(places + 1, mode="wrap")
        for term in (own for own in self.later if isinstance(own, Table) and own.bars):
            never = (term.logs < NEVER / 2)[term.lines][:, term.outcomes]
            if term.context == "after":
                able &= ~never[rows.gaps[1][places], states]
            else:
                able &= ~(never[before, states] & (histories.places[places] > 0))
                able &= ~(never[states, after] & (histories.left[places] > 0))
        return able

    def cells(
        self, states: np.ndarray, compression: Compression, rng: np.random.Generator
    ) -> Draft:
        """A value from each of these states."""
        own, columns = self.states, compression.descriptor.by_name
        name, column = own.name, columns.get(own.name)
        if not len(own.edges):
            codes = compression.merges[name].expand(own.groups[states], rng)
            draft = Draft(columns, {name: codes}, {}, len(states))
            draft.settle([name] * bool(column and len(column.attributes) == 1), rng)
            return draft
        assert column and column.binned
        ranges = replace(column.binned.binning, edges=tuple(own.edges.tolist()))
        amounts = ranges.draw(states.clip(max=len(ranges) - 1), rng)
        others = np.arange(len(own.of_codes))[len(column.binned.binning) :]
        of_states = np.zeros(len(own), np.int64)
        of_states[own.of_codes[others[::-1]]] = others[::-1]
        is_amount = states < len(ranges)
        codes = np.where(is_amount, column.binned.bin_of_amounts(amounts), of_states[states])
        return Draft(
            columns, {name: codes}, {name: np.where(is_amount, amounts, np.nan)}, len(codes)
        )

    def _advance(self, draft: Draft, rows: Rows, rng: np.random.Generator) -> None:
        """From each person's first amount. Where in a year of age they start is left to chance."""
        name, histories, how = self.states.name, rows.histories, self.advancing
        column, given = draft.columns[name].binned, np.flatnonzero(~np.isnan(draft.amounts[name]))
        assert column and how
        grown = how.rate * (rows.times if how.by_time else histories.places)
        bases = np.zeros(len(histories.sizes))
        bases[histories.owners[given[::-1]]] = (draft.amounts[name] - grown)[given[::-1]]
        bases += column.step * rng.uniform(-0.499, 0.499, len(bases))
        draft.set_amounts(
            name,
            given,
            (bases[histories.owners] + grown)[given].clip(
                None, np.inf if how.most is None else how.most
            ),
        )

    def along(self, states: np.ndarray, rows: Rows, rng: np.random.Generator) -> Draft:
        """Values for whole histories."""
        draft, name = self.cells(states, rows.compression, rng), self.states.name
        if self.same:
            is_kept = (states == np.roll(states, 1)) & (rows.histories.places > 0)
            is_kept &= rng.random(len(states)) < self.same
            draft = draft.take(np.maximum.accumulate(np.arange(len(states)) * ~is_kept))
        if self.advancing:
            self._advance(draft, rows, rng)
        elif self.is_sorted:
            given = np.flatnonzero(~np.isnan(amounts := draft.amounts[name]))
            order = np.lexsort([self.direction * amounts[given], rows.histories.owners[given]])
            draft.put(given, draft.take(given[order]))
        elif self.persistence:
            draft = draft.take(
                self.persistence.sources(draft.amounts[name], states, rows.histories)
            )
        return draft


def _end_spells(name: str, rows: Rows, rng: np.random.Generator) -> None:
    """Each ends as the next begins. A last one that has an end lasts as long as some other."""
    draft, is_last = rows.draft, rows.histories.left == 0
    draft.settle([name], rng)
    lengths = np.roll(rows.times, -1) - rows.times
    lengths[is_last] = rng.choice([0] if is_last.all() else lengths[~is_last], is_last.sum())
    places = np.flatnonzero(~(is_last & np.isnan(draft.amounts[name])))
    ends = draft_of_times(draft.columns[name], (rows.times + lengths)[places])
    draft.only([name]).put(places, ends)


def _next(name: str) -> str:
    return f"{name}\x1fnext"


@dataclass(frozen=True)
class SequenceModel:
    time: TimeModel
    variables: tuple[Variable, ...]
    """In the order in which they are drawn."""
    ends: tuple[str, ...] = ()
    """The columns that are never later than the next row's time."""
    spells: tuple[str, ...] = ()
    """And those that are that time."""

    @property
    def _carried(self) -> set[str]:
        """Both columns of each pair in which one always is the other's previous value."""
        exact = (
            v for v in self.variables if any(t.bars and t.context == "carried" for t in v.later)
        )
        return {name for v in exact for name in (v.states.name, v.states.carried_from or "")}

    @property
    def frozen(self) -> tuple[str, ...]:
        """The columns that no rule may change."""
        order = self.time.timeline.column
        return (
            order,
            _next(order),
            *self.spells,
            *(own.states.name for own in self.variables if own.is_frozen),
        )

    @property
    def steady(self) -> set[str]:
        """Those that would lose their past if values were moved among the rows."""
        return {*self.frozen, *(own.states.name for own in self.variables if own.is_steady)}

    def _following(self, descriptor: DatasetDescriptor) -> Column:
        column = descriptor.by_name[self.time.timeline.column]
        return replace(column, name=_next(column.name))

    def with_ends(self, descriptor: DatasetDescriptor) -> tuple[DatasetDescriptor, list[Rule]]:
        """With the next row's time as a column, and the rules that read it."""
        column = self._following(descriptor)
        rules = [rule_of(f"{spelled(name)} <= {spelled(column.name)}") for name in self.ends]
        columns, found = (
            (*descriptor.columns, column),
            (*descriptor.found, *(r.text for r in rules)),
        )
        return replace(descriptor, columns=columns, found=found), rules

    def _drawn_again(self, rows: Rows, places: np.ndarray, rng: np.random.Generator) -> Draft:
        """Other rows for these places, which make no step that never occurs."""
        draft, compression = rows.draft.take(places), rows.compression
        groups, fixed = {name: own[places] for name, own in rows.groups.items()}, self._carried
        for own in (v for v in self.variables if v.states.name not in (*fixed, *self.frozen)):
            name = own.states.name
            # What never occurs in a part of a column is not told as a rule, so it gives way first.
            is_bound = "\x1f" not in name and any(term.bars for term in own.later)
            # A correlation that rests on a few large amounts is the sooner lost.
            lasts = own.lasts**0.5 if own.persistence else own.lasts
            kept = _MOST_KEPT if is_bound else np.clip(lasts, _LEAST_KEPT, _MOST_KEPT)
            changed = np.flatnonzero(rng.random(len(places)) >= kept)
            given = {
                key: c[changed] for key, c in contexts_of(own.axes, compression, groups).items()
            }
            states = draw_states(own.alone, given, own.shares, rng)
            if is_bound:
                able = own.allows(states, rows, places[changed])
                changed, states = changed[able], states[able]
            cells = own.cells(states, compression, rng)
            draft.codes[name][changed] = cells.codes[name]
            groups[name][changed] = own.states.groups[states]
            if name in cells.amounts:
                draft.amounts[name][changed] = cells.amounts[name]
        # A timestamp's amount follows from both its attributes, so it is drawn last.
        for name in {*draft.amounts} - {*self.frozen, *self._settled_with_states(compression)}:
            del draft.amounts[name]
        draft.codes |= {group_name(name): groups[name] for name in compression.finer_sources}
        return draft

    def _settled_with_states(self, compression: Compression) -> list[str]:
        return [c.name for c in compression.descriptor.columns if len(c.attributes) == 1]

    def draw(
        self, compression: Compression, parents: Draft, sizes: np.ndarray, rng: np.random.Generator
    ) -> tuple[Draft, Callable[[np.ndarray], Draft]]:
        """Histories of these sizes, and a way to draw some of their rows again."""
        rows = Rows(compression, Histories(sizes))
        drawn = {own.states.name for own in self.variables}
        rows.add_facts(
            parents, (n for n in compression.merges if n in parents.codes and n not in drawn)
        )
        rows.add_times(self.time, rng)
        for own in self.variables:
            rows.add(own.draw(rows, rng))
        draft = rows.draft
        draft.codes |= {group_name(n): rows.groups[n].copy() for n in compression.finer_sources}
        for name in self.spells:
            _end_spells(name, rows, rng)
        if self.ends:
            following = self._following(compression.descriptor)
            draft.columns = {**draft.columns, following.name: following}
            draft.update(draft_of_times(following, np.roll(rows.times, -1)))
            draft.amounts[following.name][rows.histories.left == 0] = np.nan
        return draft, lambda places: self._drawn_again(rows, places, rng)
