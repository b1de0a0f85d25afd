"""The states that one attribute passes through in a history, and what a step depends on."""

from collections.abc import Iterable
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


class Chain(NamedTuple):
    """One attribute's states along some histories. Those of later rows may still be to draw."""

    histories: Histories
    before: np.ndarray
    after: np.ndarray
    """As `Histories.gap_classes`."""
    states: np.ndarray
    totals: np.ndarray
    """Of `States.tallies`, over each row's earlier ones."""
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
        return cls(histories, *gaps, states, histories.totals_before(own.tallies[states]), carried)

    def _repeats(self, rows: np.ndarray, previous: np.ndarray) -> dict[str, np.ndarray]:
        states, places = self.states, self.histories.places.take(rows)
        earlier = np.where(places > 1, states[rows - 2], NONE)
        far = np.where(places > 2, states[rows - places + (np.maximum(places - 3, 0) >> 1)], NONE)
        has_earlier, has_far, stayed, far_agrees = (
            places > 1,
            places > 2,
            earlier == previous,
            far == previous,
        )
        # No step yet; a change; a stay; either of them beside a far row that agrees; or a stay
        # beside one that does not.
        run = has_earlier * (1 + stayed + 2 * far_agrees + 3 * (stayed & has_far & ~far_agrees))
        returns = has_earlier & ~stayed
        is_long = self.histories.left.take(rows) + places >= _LONG
        return {
            "stay": 4 * run + 2 * (self.before[rows] > 1) + is_long,
            "stay of": previous,
            "run": np.where(stayed, previous, NONE),
            "run of": previous,
            "earlier": np.where(returns, earlier, NONE),
            "earlier of": earlier,
            "far": np.where(has_far & ~far_agrees & (far != earlier), returns, NONE),
            "far of": far,
        }

    def contexts(self, rows: np.ndarray, terms: Iterable[Term]) -> dict[str, np.ndarray]:
        """Those of these terms, for rows that are not their person's first. It reads only earlier
        states. One that asks whether a state comes again has that under its name and ` of`."""
        names, previous = {term.context for term in terms}, self.states[rows - 1]
        contexts = {"previous": previous}
        contexts |= {name: getattr(self, name)[rows] for name in names & {"before", "after"}}
        if names & {"stay", "run", "earlier", "far"}:
            contexts |= self._repeats(rows, previous)
        if "level" in names:
            total, count = self.totals[rows].T
            levels = np.rint(4 * (total / (count + _PRIOR_ROWS) - LEVELS[0])).astype(int)
            contexts["level"] = np.minimum(np.maximum(levels, 0), len(LEVELS) - 1)
        if self.carried is not None:
            carried = self.carried[rows - 1]
            contexts |= {"carried": np.minimum(carried, 0), "carried of": carried}
        return contexts
