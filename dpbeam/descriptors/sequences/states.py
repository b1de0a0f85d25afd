"""The states that one attribute passes through in a history, and what a step depends on."""

from collections.abc import Iterable, Set
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dpbeam.descriptors.draft import Draft
from dpbeam.descriptors.sequences.histories import NONE, Histories
from dpbeam.descriptors.sequences.terms import Term

LEVELS = np.arange(-12, 13) / 4
"""A person's level is their mean normal score so far, shrunk toward 0, to the nearest of these."""
STAYS, _LONG, _PRIOR_ROWS = 24, 6, 0.6


@dataclass(frozen=True)
class States:
    """A number's are narrow ranges, and then its other codes. Otherwise they are the model's."""

    name: str
    of_codes: np.ndarray = field(repr=False)
    """The state of each of the descriptor's codes."""
    groups: np.ndarray = field(repr=False)
    """The compressed code of each state."""
    shares: np.ndarray = field(repr=False)
    """Of the rows, by noisy counts."""
    edges: np.ndarray = field(repr=False)
    """Where each range starts."""
    scores: np.ndarray = field(repr=False)
    """The normal score of each state, in sixteenths so that sums are exact. 0 if it has none."""
    carried_from: str | None = None
    """A column whose value in the previous row often is this one's."""
    of_carried: np.ndarray = field(default_factory=lambda: np.zeros(0, int), repr=False)
    """The state for each code of that column."""

    def __len__(self) -> int:
        return len(self.groups)

    @property
    def tallies(self) -> np.ndarray:
        """For each state: its score, and 1 if it has any."""
        return np.column_stack([self.scores, np.arange(len(self)) < len(self.edges)])

    def of(self, draft: Draft) -> np.ndarray:
        states = self.of_codes[draft.codes[self.name]]
        if not len(self.edges):
            return states
        amounts = draft.amounts[self.name]
        return np.where(
            np.isnan(amounts), states, np.searchsorted(self.edges[1:], amounts, "right")
        )


def first_contexts(
    histories: Histories, before: np.ndarray, after: np.ndarray
) -> dict[str, np.ndarray]:
    """Of each person's first row."""
    return {"any": before[histories.starts], "after": after[histories.starts]}


def _patterns() -> tuple[np.ndarray, ...]:
    """The contexts that follow from each pattern of `repeats`."""
    depth, is_twice, as_far, as_earlier = np.indices((3, 2, 2, 2)).reshape(4, -1)
    has_earlier, has_far = depth > 0, depth > 1
    stayed, far_agrees = has_earlier & (as_earlier > 0), has_far & (as_far > 0)
    # No step yet; a change; a stay; either of them beside a far row that agrees; or a stay
    # beside one that does not.
    run = has_earlier * (1 + stayed + 2 * far_agrees + 3 * (stayed & has_far & ~far_agrees))
    returns = has_earlier & ~stayed
    return (
        4 * run,
        stayed,
        returns,
        np.where(has_far & ~far_agrees & (is_twice == 0), returns, NONE),
    )


_RUNS, _STAYED, _RETURNS, _FARS = _patterns()
REPEATS = frozenset({"stay", "run", "earlier", "far"})


def looks_back(places: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For rows at these places: the place before the previous one, a far one, and how many of
    those two there are. The first place stands in for one that is lacking."""
    return (places - 2).clip(0), (places - 3).clip(0) >> 1, (places - 1).clip(max=2)


def repeats(
    previous: np.ndarray, earlier: np.ndarray, far: np.ndarray, depth: np.ndarray, pace: np.ndarray
) -> dict[str, np.ndarray]:
    """The contexts that ask whether a state comes again. Each has that under its name and ` of`."""
    pattern = (earlier == previous) + 2 * (far == previous) + 4 * (far == earlier) + 8 * depth
    return {
        "stay": _RUNS[pattern] + pace,
        "stay of": previous,
        "run": np.where(_STAYED[pattern], previous, NONE),
        "run of": previous,
        "earlier": np.where(_RETURNS[pattern], earlier, NONE),
        "earlier of": earlier,
        "far": _FARS[pattern],
        "far of": far,
    }


def level_of(total: np.ndarray, count: np.ndarray) -> np.ndarray:
    levels = np.rint(4 * (total / (count + _PRIOR_ROWS) - LEVELS[0])).astype(int)
    return np.minimum(np.maximum(levels, 0), len(LEVELS) - 1)


class Chain(NamedTuple):
    """One attribute's states along some histories. Those of later rows may still be to draw."""

    histories: Histories
    before: np.ndarray
    after: np.ndarray
    """As `Histories.gap_classes`."""
    states: np.ndarray
    tallies: np.ndarray
    """As `States.tallies`."""
    carried: np.ndarray | None

    @classmethod
    def of(
        cls,
        own: States,
        draft: Draft,
        histories: Histories,
        gaps: tuple[np.ndarray, np.ndarray],
        states: np.ndarray,
    ) -> "Chain":
        carried = own.of_carried[draft.codes[own.carried_from]] if own.carried_from else None
        return cls(histories, *gaps, states, own.tallies, carried)

    def pace(self, rows: np.ndarray) -> np.ndarray:
        """Whether the gap before each row is a long one, and whether its history is."""
        is_long = self.histories.left[rows] + self.histories.places[rows] >= _LONG
        return 2 * (self.before[rows] > 1) + is_long

    def known(self, rows: np.ndarray, names: Set[str]) -> dict[str, np.ndarray]:
        """Those of these contexts that read none of its states."""
        contexts = {name: getattr(self, name)[rows] for name in names & {"before", "after"}}
        if self.carried is not None:
            carried = self.carried[rows - 1]
            contexts |= {"carried": np.minimum(carried, 0), "carried of": np.maximum(carried, 0)}
        return contexts

    def contexts(self, rows: np.ndarray, terms: Iterable[Term]) -> dict[str, np.ndarray]:
        """Those of these terms, for rows that are not their person's first. It reads only earlier
        states."""
        names, previous = {term.context for term in terms}, self.states[rows - 1]
        contexts = self.known(rows, names) | {"previous": previous}
        if names & REPEATS:
            *back, depth = looks_back(places := self.histories.places[rows])
            earlier, far = (self.states[rows - places + own] for own in back)
            contexts |= repeats(previous, earlier, far, depth, self.pace(rows))
        if "level" in names:
            totals = self.histories.totals_before(self.tallies[self.states])
            contexts["level"] = level_of(*totals[rows].T)
        return contexts
