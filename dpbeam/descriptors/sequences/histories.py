"""Where each row stands among its person's, when those are together and in order."""

import functools
from collections.abc import Sequence

import numpy as np

NONE = -1
"""The context of a row that a term says nothing of."""


class Histories:
    """Each person has one row or more. One who is not `whole` has a run of a longer history."""

    def __init__(self, sizes: np.ndarray, is_whole: np.ndarray | None = None) -> None:
        self.sizes, self.starts = sizes, np.cumsum(sizes) - sizes
        self.owners = np.repeat(np.arange(len(sizes)), sizes)
        self.places = (np.arange(len(self.owners)) - self.starts[self.owners]).astype(np.int32)
        self.left = sizes.astype(np.int32)[self.owners] - 1 - self.places
        """How many rows come after it."""
        self.is_whole = (
            np.ones(len(self.owners), bool) if is_whole is None else is_whole[self.owners]
        )

    @property
    def rows(self) -> int:
        return len(self.owners)

    @property
    def later(self) -> np.ndarray:
        """The rows that have one before them."""
        return np.flatnonzero(self.places)

    @functools.cached_property
    def steps(self) -> list[np.ndarray]:
        """Everyone's second row, then everyone's third, and so on. The longest history comes first,
        so those that go on are the first of the step before."""
        starts, going_on = self.longest_first, len(self.sizes) - np.bincount(self.sizes).cumsum()
        return [starts[:count] + place for place, count in enumerate(going_on[1:-1], 1)]

    @functools.cached_property
    def longest_first(self) -> np.ndarray:
        """Everyone's first row, in the order of `steps`."""
        return self.starts[np.argsort(-self.sizes, kind="stable")]

    def totals_before(self, values: np.ndarray) -> np.ndarray:
        """Over each row's earlier ones. Sums must be exact, or other people's would show."""
        running = np.cumsum(values, axis=0) - values
        return running - running[self.starts][self.owners]

    def any_of(self, is_so: np.ndarray) -> np.ndarray:
        """For each person."""
        return np.bincount(self.owners[is_so], minlength=len(self.sizes)) > 0

    def gap_classes(
        self, times: np.ndarray, cuts: Sequence[float]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Of the gap before each row, and of that after it. 0 is the history's end."""
        with np.errstate(all="ignore"):
            classes = 1 + np.searchsorted(cuts, np.diff(times, prepend=0), side="right")
        classes, ends = classes.astype(np.int8), np.where(self.is_whole, 0, NONE).astype(np.int8)
        before = np.where(self.places > 0, classes, ends)
        return before, np.where(self.left > 0, np.roll(classes, -1), ends)
