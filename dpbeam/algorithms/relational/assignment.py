"""Foreign-key assignment: hands drawn rows out to parents. No row is changed, so no marginal is."""

from typing import NamedTuple

import numpy as np

from dpbeam.privacy.hashing import firsts, grouped, ranks_in_runs

ANY = -1


class Assignment(NamedTuple):
    """Slot i of the parents holds row `rows[i]`. Rows move only within a group of like rows."""

    rows: np.ndarray
    groups: np.ndarray

    @classmethod
    def of(cls, count: int) -> "Assignment":
        return cls(np.arange(count), np.zeros(count, np.int64))

    def matching(
        self, targets: np.ndarray, values: np.ndarray, rng: np.random.Generator
    ) -> "Assignment":
        """Give as many slots as can be a row with their target value, or with ANY.

        Rows that nobody asked for go to the other slots of their group, at random.
        """
        count, width = len(self.rows), max(int(values.max()), int(targets.max())) + 2
        offered = self.groups * width + values[self.rows]
        asked = self.groups * width + targets % width
        shuffled = rng.permutation(count)
        givers, takers = grouped(offered, shuffled), grouped(asked, rng.permutation(count))
        offers, asks = offered[givers], asked[takers]
        places = np.searchsorted(offers, asks) + ranks_in_runs(firsts(asks))
        met = offers[places.clip(max=count - 1)] == asks
        met &= places < count

        sources, free = np.empty(count, np.int64), np.ones(count, bool)
        sources[takers[met]] = taken = givers[places[met]]
        free[taken] = False
        sources[takers[~met]] = grouped(self.groups, shuffled[free[shuffled]])
        groups = np.empty(count, np.int64)
        groups[givers] = np.cumsum(firsts(offers)) - 1
        return Assignment(self.rows[sources], groups[sources])
