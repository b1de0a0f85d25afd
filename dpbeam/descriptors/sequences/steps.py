"""What is counted of the steps in some histories. Real and drawn rows go through the same code."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from dpbeam.descriptors.draft import Draft
from dpbeam.descriptors.sequences.histories import Histories
from dpbeam.descriptors.sequences.states import Chain, States, first_contexts
from dpbeam.descriptors.sequences.terms import Contexts, Entries, Term, laid_out
from dpbeam.descriptors.sequences.timeline import Timeline


class OrderedRows(NamedTuple):
    """Rows that have a time, with each person's together and in order."""

    draft: Draft
    histories: Histories
    times: np.ndarray
    chosen: np.ndarray | None = None
    """Of real rows: one of each person's, by their keyed order."""


class Counts(Protocol):
    """A vector to which each person adds something that follows from their own rows alone."""

    @property
    def size(self) -> int: ...

    def entries(self, rows: OrderedRows) -> Iterator[Entries]: ...


def _of_terms(
    terms: Sequence[Term], owners: np.ndarray, contexts: Contexts, states: np.ndarray
) -> Iterator[tuple[int, Entries]]:
    return ((term.size, term.entries(owners, contexts, states)) for term in terms)


def _scaled(parts: Iterable[Entries], scales: np.ndarray) -> Iterator[Entries]:
    return (own._replace(values=own.values * scales[own.cells]) for own in parts)


@dataclass(frozen=True)
class TimeSteps:
    """The terms of a history's first time, and then those of its gaps."""

    timeline: Timeline
    first: tuple[Term, ...]
    later: tuple[Term, ...]
    scales: np.ndarray = field(repr=False)
    """What each count is multiplied by before a person is clipped. A larger one has less noise."""

    @property
    def size(self) -> int:
        return len(self.scales)

    def entries(self, rows: OrderedRows) -> Iterator[Entries]:
        line, histories = self.timeline, rows.histories
        ticks, later = line.ticks(rows.times), histories.later
        starts = line.first_contexts(histories), line.cells_of_firsts(ticks[histories.starts])
        gaps = line.cells_of_gaps(ticks[later] - ticks[later - 1])
        steps = line.contexts(histories, later, ticks), gaps
        firsts = _of_terms(self.first, np.arange(len(histories.sizes)), *starts)
        parts = [*firsts, *_of_terms(self.later, histories.owners[later], *steps)]
        return _scaled(laid_out(parts), self.scales)


@dataclass(frozen=True)
class StateSteps:
    """The terms of an attribute's first state, and those of its later ones. Last come two counts
    of the steps that stay in a state of many values: with another value, and with the same."""

    states: States
    cuts: tuple[float, ...]
    first: tuple[Term, ...]
    later: tuple[Term, ...]
    is_wide: np.ndarray = field(repr=False)
    scales: np.ndarray = field(repr=False)
    """As of `TimeSteps`."""

    @property
    def size(self) -> int:
        return len(self.scales)

    def entries(self, rows: OrderedRows) -> Iterator[Entries]:
        (draft, histories, times, _), name = rows, self.states.name
        states, later = self.states.of(draft), histories.later
        chain = Chain.of(
            self.states, draft, histories, histories.gap_classes(times, self.cuts), states
        )
        people, owners = np.arange(len(histories.sizes)), histories.owners
        parts = [
            *_of_terms(
                self.first,
                people,
                first_contexts(histories, chain.before, chain.after),
                states[histories.starts],
            ),
            *_of_terms(self.later, owners[later], chain.contexts(later, self.later), states[later]),
        ]
        stays = later[(states[later] == states[later - 1]) & self.is_wide[states[later]]]
        values = draft.amounts.get(name, draft.codes[name])
        same = Entries.of_counts(owners[stays], values[stays] == values[stays - 1])
        return _scaled(laid_out([*parts, (2, same)]), self.scales)
