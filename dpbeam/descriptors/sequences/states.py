"""The states that one attribute passes through in a history, and what a step depends on."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dpbeam.descriptors.draft import Draft
from dpbeam.descriptors.sequences.histories import NONE, Histories

LEVELS = np.arange(-12, 13) / 4
"""A person's level is their mean normal score so far, to the nearest of these."""
STAYS, _LONG = 24, 6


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

    def of(self, draft: Draft) -> np.ndarray:
        states = self.of_codes[draft.codes[self.name]]
        if not len(self.edges):
            return states
        amounts = draft.amounts[self.name]
        return np.where(
            np.isnan(amounts), states, np.searchsorted(self.edges[1:], amounts, "right")
        )


class Chain(NamedTuple):
    """One attribute's states along some histories. Those of later rows may still be to draw."""

    histories: Histories
    before: np.ndarray
    after: np.ndarray
    """As `Histories.gap_classes`."""
    states: np.ndarray
    totals: np.ndarray
    """Of the scores of each row's earlier ones."""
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
        return cls(histories, *gaps, states, histories.totals_before(own.scores[states]), carried)

    def first_contexts(self) -> dict[str, np.ndarray]:
        rows = self.histories.starts
        return {"any": self.before[rows], "after": self.after[rows]}

    def contexts(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Of rows that are not their person's first. It reads only earlier states.

        A context that asks whether a state comes again has that state under its name and ` of`.
        """
        histories, states = self.histories, self.states
        places, before, previous = histories.places[rows], self.before[rows], states[rows - 1]
        earlier = np.where(places > 1, states[rows - 2], NONE)
        far = np.where(places > 2, states[rows - places + ((places - 3) >> 1).clip(0)], NONE)
        # No step yet; a change; a stay; and either of those two beside a far row that agrees.
        run = (earlier != NONE) * (1 + (earlier == previous) + 2 * (far == previous))
        run = np.where((run == 2) & (far != NONE), 5, run)
        level = np.rint(4 * self.totals[rows] / places).astype(int).clip(-12, 12) + 12
        returns = (earlier != NONE) & (earlier != previous)
        is_far = (far != NONE) & (far != previous) & (far != earlier)
        contexts = {
            "before": before,
            "after": self.after[rows],
            "previous": previous,
            "earlier": np.where(returns, earlier, NONE),
            "stay": 4 * run + 2 * (before > 1) + (histories.lengths[rows] > _LONG),
            "stay of": previous,
            "run": np.where(earlier == previous, previous, NONE),
            "run of": previous,
            "earlier of": earlier,
            "far": np.where(is_far, returns, NONE),
            "far of": far,
            "level": np.where(places > 1, level, NONE),
        }
        if self.carried is not None:
            carried = self.carried[rows - 1]
            contexts |= {"carried": np.where(carried == NONE, NONE, 0), "carried of": carried}
        return contexts
