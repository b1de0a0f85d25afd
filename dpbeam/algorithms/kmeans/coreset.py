"""The coreset method: a noisy summary, k-means on it, and clipped Lloyd steps on the table.

Every choice follows from the settings and from noisy counts. docs/clustering-methods.md names the
tables that the constants were chosen on.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dpbeam.algorithms.kmeans.axes import UNIT
from dpbeam.algorithms.kmeans.elbow import bend, fit_summary
from dpbeam.algorithms.kmeans.grid import MAX_BITS, Grid, bits_needed, summarize_grid
from dpbeam.algorithms.kmeans.hash_tree import HashTree, prune
from dpbeam.algorithms.kmeans.inspection import Inspection, inspect
from dpbeam.algorithms.kmeans.means import Means, Nearest, Shares, noisy_means
from dpbeam.algorithms.kmeans.search import NUDGE, Search, Summary
from dpbeam.algorithms.stage import Results
from dpbeam.privacy.curator import Curator
from dpbeam.privacy.statistics.sums import ExactSums, ring_edges

PASSES = 4
"""At most: the mean, the summary and two steps."""
# Each is a share of the budget that is left when its turn comes.
_INSPECTION, _MEAN_RANGE, _SUMMARY, _FIRST_STEP = 0.06, (0.03, 0.25), 0.5, 0.35
# Shares of one measurement.
_TREE_SHAPE, _RADIUS, _SIZES = 0.12, 0.05, 0.1
# The signal, for each column, that places the mean, a leaf, and a centre twice over.
_FOR_THE_MEAN, _FOR_A_LEAF, _FOR_TWO_STEPS = 20, 13, 40
_MAX_LEAVES = 512
_CLIPPED_SCALES = 6


def _shrink(means: Means, prior: np.ndarray) -> np.ndarray:
    """Move each coordinate from its prior only as far as moves like it stand out from the noise."""
    moves, variances = means.centres - prior, means.errors**2
    excess = moves**2 - variances
    by_column = np.average(excess, axis=0, weights=1 / variances)
    expected = (excess.clip(0) + by_column.clip(0) + excess.mean(axis=1, keepdims=True).clip(0)) / 3
    return prior + moves * expected / (expected + variances)


@dataclass
class Coreset(Search):
    """With `k` None, it is chosen at the bend of the summary's elbow curve."""

    k: int | None
    kind: str | None = None
    """Of summary: "grid" or "tree". By default a grid, if the columns fit one."""
    inspection: Inspection = field(init=False)
    _stage: str = "mean"
    _steps: int = 0
    _done: int = 0

    @property
    def name(self) -> str:
        return f"coreset, from a {self.kind}"

    def advance(self, exact: Any, curator: Curator) -> None:
        {"mean": self._centre, "summary": self._summarize, "step": self._refine}[self._stage](
            exact, curator
        )

    def _signal(self, curator: Curator) -> float:
        """Rows for each column, in scales of the noise that all that is left would put on them."""
        return self.inspection.rows * curator.remaining_epsilon / self.cap / len(self.space.axes)

    def _leaves(self, curator: Curator) -> float:
        wanted = max(self._signal(curator) / _FOR_A_LEAF, 2 * (self.k or 4))
        return min(wanted, max(_MAX_LEAVES, self.k or 0))

    def _radius(self, exact: ExactSums, curator: Curator, name: str, epsilon: float) -> int:
        """The least that clips few rows, where few is what the noise on the sums would hide."""
        edges, rows = ring_edges(self.space.numbers), self.inspection.rows
        noisy = curator.laplace(f"{name}: distances", exact.rings(), epsilon * _RADIUS).values
        scale = len(self.space.axes) * self.cap / epsilon
        few, within = min(_CLIPPED_SCALES * len(exact.sizes()) * scale, rows / 2), noisy.cumsum()
        fitting = edges[(within[-1] - within <= few) & (within >= rows / 4)]
        return int(fitting.min(initial=edges[-1]))

    def _measure(self, exact: ExactSums, curator: Curator, name: str, epsilon: float) -> Means:
        """Numbers and categories share ε so that the sum of their squared errors is least."""
        space, query = self.space, self.query
        assert isinstance(query, Nearest)
        rest, radius = epsilon * (1 - _SIZES), UNIT * space.numbers
        if query.clipped and space.numbers:
            rest, radius = rest - epsilon * _RADIUS, self._radius(exact, curator, name, epsilon)
        numbers = space.numbers * (radius / UNIT) ** 2
        categories = (space.width - space.numbers) * len(space.categories) ** 2
        parts = np.cbrt([numbers, categories])
        shares = Shares(epsilon * _SIZES, *(rest * parts / parts.sum()).tolist())
        return noisy_means(query, exact, radius, curator, name, shares)

    def start(self, exact: Results, curator: Curator) -> None:
        self.inspection = inspect(
            self.space, exact, curator, curator.remaining_epsilon * _INSPECTION
        )
        self.kind = self.kind or ("grid" if bits_needed(self.space) <= MAX_BITS else "tree")
        self.centres = self.space.middle
        if self.kind == "tree" or self.inspection.has_blanks:
            self._stage, self.query = "mean", Nearest(self.space, self.centres, clipped=False)
        else:
            self._ask_for_summary(curator)

    def _centre(self, exact: Any, curator: Curator) -> None:
        share = float(np.clip(_FOR_THE_MEAN / self._signal(curator), *_MEAN_RANGE))
        means = self._measure(exact, curator, "mean", curator.remaining_epsilon * share)
        self.centres = self.space.confine(means.centres)
        self._ask_for_summary(curator)

    def _ask_for_summary(self, curator: Curator) -> None:
        self._stage = "summary"
        if self.kind == "grid":
            self.query = Grid(self.space, self.centres)
        else:
            rng = curator.key.generator("hash planes")
            self.query = HashTree.grow(self.space, self.centres, self._leaves(curator), rng)

    def _summarize_tree(self, exact: ExactSums, curator: Curator, epsilon: float) -> Summary:
        least = self.inspection.rows / self._leaves(curator)
        nodes = prune(exact, least, curator, epsilon * _TREE_SHAPE)
        means = self._measure(nodes, curator, "tree", epsilon * (1 - _TREE_SHAPE))
        sizes, points = means.sizes.values, self.space.confine(_shrink(means, self.centres))
        kept = sizes >= min(max(2 * means.sizes.sigma, least / 4), sizes.max())
        return Summary(points[kept], sizes[kept].clip(1).astype(float))

    def _summarize(self, exact: Any, curator: Curator) -> None:
        epsilon = curator.remaining_epsilon * _SUMMARY
        if isinstance(self.query, Grid):
            self.summary = summarize_grid(self.query, exact, self.inspection, curator, epsilon)
        else:
            self.summary = self._summarize_tree(exact, curator, epsilon)
        self.k = self.k or bend(self.summary)
        self._steps = 1 + (self._signal(curator) >= _FOR_TWO_STEPS * self.k)
        self._ask_for_step(fit_summary(self.summary, self.k).centres, curator)

    def _ask_for_step(self, centres: np.ndarray, curator: Curator) -> None:
        # A summary of under k points gives twins, and the second would never get a row.
        twins = np.ones(len(centres), bool)
        twins[np.unique(centres, axis=0, return_index=True)[1]] = False
        nudges = curator.key.generator("twins", self._done).normal(0, NUDGE, centres.shape)
        self.centres = self.space.confine(centres + nudges * twins[:, None])
        self._stage, self.query = "step", Nearest(self.space, self.centres)

    def _refine(self, exact: Any, curator: Curator) -> None:
        self._done += 1
        last = self._done == self._steps
        epsilon = curator.remaining_epsilon * (1 if last else _FIRST_STEP)
        means = self._measure(exact, curator, f"step {self._done}", epsilon)
        centres = self.space.confine(_shrink(means, self.centres))
        if last:
            self.query, self.centres, self.sizes = None, centres, means.sizes.values
            self._judge(means, curator)
        else:
            self._ask_for_step(centres, curator)
