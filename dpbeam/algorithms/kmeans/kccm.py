"""DP-KCCM (Ni, Qiao, Chen, Zhang and Zhong, arXiv 2010.01234): noisy Lloyd steps, then merging."""

from dataclasses import dataclass

import numpy as np

from dpbeam.algorithms.kmeans.axes import UNIT
from dpbeam.algorithms.kmeans.means import Nearest, Shares, noisy_means
from dpbeam.algorithms.kmeans.search import NUDGE, Search
from dpbeam.algorithms.kmeans.space import Space
from dpbeam.algorithms.stage import Results
from dpbeam.privacy.curator import Curator
from dpbeam.privacy.statistics.sums import ExactSums

STEPS = 12
SCHEDULES = {"rising": (1 / 24,) * 4 + (1 / 12,) * 4 + (1 / 8,) * 4, "even": (1 / 12,) * STEPS}
STARTS_A_CLUSTER = 3
_ROUNDING = 1e-7
"""A hair of the budget is lost each time that it passes to the next step."""
_TRIES_A_START, _HALVINGS = 30, 10
# The paper is silent on clusters with few rows. These are sizes, in standard deviations of noise.
_MOVES_FROM, _MOVES_HALFWAY_AT, _ALIVE_FROM, _SPLITS_FROM = 1, 4, 2.5, 12


def _scatter(
    count: int, numbers: int, margin: float, rng: np.random.Generator
) -> np.ndarray | None:
    """Points at least `margin` from the border and twice that apart, if they can be found."""
    tries = rng.uniform(margin - 1, 1 - margin, (_TRIES_A_START * count, numbers))
    chosen = np.empty((count, numbers))
    for place in range(count):
        if not len(tries):
            return None
        chosen[place], tries = tries[0], tries[1:]
        tries = tries[((tries - chosen[place]) ** 2).sum(axis=1) >= (2 * margin) ** 2]
    return chosen


def starts(space: Space, count: int, rng: np.random.Generator) -> np.ndarray:
    """Chosen without the data, with the widest margin that works. Categories get random shares."""
    low, high, best = 0.0, 1.0, rng.uniform(-1, 1, (count, space.numbers))
    for _ in range(_HALVINGS):
        margin = (low + high) / 2
        if (found := _scatter(count, space.numbers, margin, rng)) is None:
            high = margin
        else:
            low, best = margin, found
    return np.hstack([best, *(rng.dirichlet(np.ones(a.size), count) for a in space.categories)])


def merge(centres: np.ndarray, sizes: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Replace the two nearest centres by their weighted mean, until k are left."""
    centres, sizes = centres.copy(), sizes.astype(float)
    while len(centres) > k:
        norms = (centres**2).sum(axis=1)
        gaps = norms[:, None] + norms - 2 * centres @ centres.T
        np.fill_diagonal(gaps, np.inf)
        pair = list(np.unravel_index(gaps.argmin(), gaps.shape))
        centres[pair[0]] = np.average(centres[pair], axis=0, weights=sizes[pair])
        sizes[pair[0]] = sizes[pair].sum()
        centres, sizes = np.delete(centres, pair[1], axis=0), np.delete(sizes, pair[1])
    return centres, sizes


@dataclass
class Kccm(Search):
    """Each step adds Laplace((d + 1)/ε_t) to every cluster's count and sums, for d columns."""

    k: int
    schedule: str
    merging: bool
    _done: int = 0
    _epsilon: float = 0.0

    @property
    def name(self) -> str:
        return f"kccm, {self.schedule} budget, {'with' if self.merging else 'no'} merging"

    def start(self, exact: Results, curator: Curator) -> None:
        count = self.k * (STARTS_A_CLUSTER if self.merging else 1)
        self.centres = starts(self.space, count, curator.key.generator("kccm starts"))
        self.query = Nearest(self.space, self.centres, clipped=False)
        self._epsilon = curator.remaining_epsilon * (1 - _ROUNDING)

    def advance(self, exact: ExactSums, curator: Curator) -> None:
        space, query = self.space, self.query
        assert isinstance(query, Nearest)
        each = self._epsilon * SCHEDULES[self.schedule][self._done] / (len(space.axes) + 1)
        self._done += 1
        shares = Shares(each, each * space.numbers, each * len(space.categories))
        means = noisy_means(
            query, exact, UNIT * space.numbers, curator, f"step {self._done}", shares
        )
        sizes, sigma = means.sizes.values, float(means.sizes.sigma)
        trust = (sizes > _MOVES_FROM * sigma) / (
            1 + (_MOVES_HALFWAY_AT * sigma / sizes.clip(1)) ** 2
        )
        self.centres = space.confine(self.centres + trust[:, None] * (means.centres - self.centres))
        ranked, alive = np.argsort(-sizes, kind="stable"), int((sizes > _ALIVE_FROM * sigma).sum())
        if self._done < STEPS:
            rng = curator.key.generator("kccm splits", self._done)
            self._revive(ranked[::-1][: max(self.k - alive, 0)], sizes.astype(float), sigma, rng)
            self.query = Nearest(space, self.centres, clipped=False)
            return
        kept = ranked[: max(self.k, alive)]
        self.centres, self.sizes = merge(self.centres[kept], sizes[kept], self.k)
        self.query = None
        self._judge(means, curator)

    def _revive(
        self, empty: np.ndarray, sizes: np.ndarray, sigma: float, rng: np.random.Generator
    ) -> None:
        """Each of these centres takes half of the largest cluster, while that can spare it."""
        for place in empty:
            largest = sizes.argmax()
            if sizes[largest] < _SPLITS_FROM * sigma:
                break
            nudge = rng.normal(0, NUDGE, self.space.width)
            pair = self.centres[largest] + np.stack([nudge, -nudge])
            self.centres[[place, largest]] = self.space.confine(pair)
            sizes[[place, largest]] = sizes[largest] / 2
