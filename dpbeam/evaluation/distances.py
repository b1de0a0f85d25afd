"""Total variation distance (TVD) over the 1-, 2- and 3-way marginals, and its baselines."""

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, xlog1py, xlogy

from dpbeam.evaluation.blocks import Block
from dpbeam.privacy.statistics.contingency import Clique, MarginalTable, cells_of

REAL, SYNTHETIC, HOLDOUT = "real", "synthetic", "holdout"
ORDERS = (1, 2, 3)
MAX_MARGINALS = 20_000
"""Of one order. Past this, a fixed random choice of them is scored."""
WORST = 5
"""Of each order, how many marginals are looked into."""
_CELLS_A_TASK = 8_000_000
_WORK_A_TASK, _TASKS_FOR_SPEED = 20_000_000, 12
"""Rows times marginals. Each further task costs another copy of the codes."""


class Gap(NamedTuple):
    """The cell of a marginal where the two tables' shares differ most."""

    codes: tuple[int, ...]
    real: float
    synthetic: float


class Score(NamedTuple):
    clique: Clique
    tvd: float
    floor: float
    independent: float
    holdout: float | None
    gap: Gap | None = None
    counts: tuple[np.ndarray, np.ndarray] | None = None
    """Real and synthetic, where they were asked for."""


class Size(NamedTuple):
    rows: int = 0
    weight: float = 0
    """Of all rows together. Without weights, each has 1."""
    squares: float = 0

    def plus(self, block: Block) -> "Size":
        if (weights := block.weights) is None:
            return Size(self.rows + block.rows, self.weight + block.rows, self.squares + block.rows)
        sums = float(weights.sum()), float(np.square(weights).sum())
        return Size(self.rows + block.rows, self.weight + sums[0], self.squares + sums[1])

    def draws(self, weight: float) -> int:
        """How many rows of equal weight would be as precise as those that have `weight` (Kish)."""
        return max(round(weight * self.weight / self.squares), 1)


def distance(real: np.ndarray, other: np.ndarray, other_total: float) -> float:
    """`other` need hold only the cells that `real` does. Integers make equal shares give 0."""
    total = real.sum().item()
    shared = np.minimum(real * other_total, other * total).sum().item()
    return max(1 - shared / (total * other_total), 0.0)


def sampling_floor(real: np.ndarray, draws: int) -> float:
    """The expected TVD of `draws` rows drawn from `real` with replacement.

    Each cell's count is binomial, and de Moivre's formula gives its mean absolute deviation.
    """
    counts, cells = np.unique(real[real > 0], return_counts=True)
    shares = (counts / real.sum()).clip(max=1)
    above = np.floor(shares * draws) + 1
    ways = gammaln(draws + 1) - gammaln(above + 1) - gammaln(draws - above + 1)
    chances = np.exp(ways + xlogy(above, shares) + xlog1py(draws - above + 1, -shares))
    return float((cells * above * chances).sum() / draws)


def _if_independent(counts: np.ndarray, cells: np.ndarray, shape: tuple[int, ...]) -> float:
    """The TVD from the product of the table's own 1-way marginals."""
    shares, product = counts / counts.sum(), np.ones(len(cells))
    for codes in np.unravel_index(cells, shape):
        product *= np.bincount(codes, shares)[codes]
    return float((shares - product).clip(0).sum())


def cliques_of(width: int, order: int) -> list[Clique]:
    if math.comb(width, order) <= MAX_MARGINALS:
        return list(itertools.combinations(range(width), order))
    rng, chosen = np.random.default_rng(0), set[Clique]()
    while len(chosen) < MAX_MARGINALS:
        chosen.add(tuple(sorted(rng.choice(width, order, replace=False).tolist())))
    return sorted(chosen)


def share_out(cliques: Sequence[Clique], sizes: Sequence[int], rows: int) -> list[list[Clique]]:
    """Tasks that each fit a worker's memory, and enough of them to keep several busy."""
    most = max(_WORK_A_TASK // rows, -(-len(cliques) // _TASKS_FOR_SPEED))
    tasks: list[list[Clique]] = [[]]
    held = 0
    for clique in cliques:
        cells = cells_of(clique, sizes)
        if tasks[-1] and (len(tasks[-1]) >= most or held + cells > _CELLS_A_TASK):
            tasks.append([])
            held = 0
        tasks[-1].append(clique)
        held += cells
    return tasks


def worst_of(scores: Iterable[Score], order: int) -> list[Score]:
    """By the error above the floor. By the error alone, the largest marginals would always win."""
    ranked = sorted((s for s in scores if len(s.clique) == order), key=lambda s: s.floor - s.tvd)
    return ranked[:WORST]


class Scorer:
    """Counts some marginals in each table, and scores them."""

    def __init__(self, sizes: Sequence[int], cliques: Sequence[Clique]) -> None:
        self._cliques = cliques
        self._axes = sorted({axis for clique in cliques for axis in clique})
        place = {axis: index for index, axis in enumerate(self._axes)}
        self._table = MarginalTable(
            [sizes[axis] for axis in self._axes], [tuple(place[a] for a in c) for c in cliques]
        )
        self._counts: dict[str, np.ndarray] = {}
        self.sizes: dict[str, Size] = {}

    def add(self, role: str, block: Block) -> None:
        if role not in self._counts:
            kind = np.int64 if block.weights is None else np.float64
            self._counts[role] = np.zeros(self._table.length, kind)
        columns = [block.codes[axis] for axis in self._axes]
        self._table.count(columns, self._counts[role], block.weights)
        self.sizes[role] = self.sizes.get(role, Size()).plus(block)

    def _views(self, index: int) -> Mapping[str, np.ndarray]:
        return {role: self._table.view(counts, index) for role, counts in self._counts.items()}

    def _score(self, index: int, with_counts: bool) -> Score:
        views = self._views(index)
        cells = np.flatnonzero(views[REAL])
        held = {role: view.take(cells) for role, view in views.items()}
        real, drawn = held.pop(REAL), self.sizes[SYNTHETIC]
        distances = {
            role: distance(real, other, self.sizes[role].weight) for role, other in held.items()
        }
        return Score(
            self._cliques[index],
            distances[SYNTHETIC],
            sampling_floor(real, drawn.draws(drawn.weight)),
            _if_independent(real, cells, views[REAL].shape),
            distances.get(HOLDOUT),
            counts=(views[REAL].copy(), views[SYNTHETIC].copy()) if with_counts else None,
        )

    def _gap(self, index: int) -> Gap:
        real, synthetic = (
            self._views(index)[role] / self.sizes[role].weight for role in (REAL, SYNTHETIC)
        )
        cell = np.unravel_index(np.abs(real - synthetic).argmax(), real.shape)
        return Gap(tuple(map(int, cell)), float(real[cell]), float(synthetic[cell]))

    def scores(self, with_counts: Collection[Clique] = ()) -> list[Score]:
        scores = [self._score(i, clique in with_counts) for i, clique in enumerate(self._cliques)]
        worst = {score.clique for order in ORDERS for score in worst_of(scores, order)}
        return [
            score._replace(gap=self._gap(index)) if score.clique in worst else score
            for index, score in enumerate(scores)
        ]


def score_all(
    sizes: Sequence[int],
    cliques: Sequence[Clique],
    rows: int,
    blocks: Callable[[], Iterable[tuple[str, Block]]],
) -> list[Score]:
    """In one process. `blocks` gives every table's, by role, and is called once for each task."""
    scores = []
    for task in share_out(cliques, sizes, rows):
        scorer = Scorer(sizes, task)
        for role, block in blocks():
            scorer.add(role, block)
        scores += scorer.scores()
    return scores
