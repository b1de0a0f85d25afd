"""Correlation within a parent: two of its rows agree more often than rows of different parents.

A synthetic parent has a usual value, taken from one of its rows. Some of its rows are assigned that
value, or one that goes with it. How many is tuned until the rows agree as often as real ones do.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from dpbeam.algorithms.relational.assignment import ANY, Assignment
from dpbeam.algorithms.table.compression import TablePlan
from dpbeam.descriptors.drawing import Chooser
from dpbeam.privacy.bounding import TELLING_ROWS
from dpbeam.privacy.curator import Curator, Noisy
from dpbeam.privacy.exact import Exact
from dpbeam.privacy.statistics.contingency import MarginalTable
from dpbeam.privacy.statistics.encoders import PairCodes, partners
from dpbeam.privacy.statistics.marginals import ExactMarginals, Marginals

_MAX_CORRELATIONS, _MAX_CODES = 6, 128
_AGREEMENT_SHARE, _TABLE_SHARE = 0.35, 0.4
_LEAST_GAP, _GAP_SIGMAS, _CELL_SIGMAS = 0.01, 2.0, 2.5


@dataclass(frozen=True)
class Correlation:
    """One attribute in which the rows of one parent agree more often than chance."""

    axis: int
    strength: float
    """The share of rows that get a target."""
    targets: np.ndarray | None = field(default=None, repr=False)
    """For each usual value, the weight of each target. By default, only the value itself."""

    @functools.cached_property
    def _chooser(self) -> Chooser:
        assert self.targets is not None
        return Chooser(self.targets.ravel(), np.full(len(self.targets), len(self.targets)))

    def apply(
        self,
        assignment: Assignment,
        values: np.ndarray,
        usual: np.ndarray,
        rng: np.random.Generator,
    ) -> Assignment:
        """`usual` is, for each slot, the row that sets its parent's usual values."""
        targets = np.full(len(usual), ANY)
        chosen = np.flatnonzero(rng.random(len(usual)) < self.strength)
        targets[chosen] = values[usual[chosen]]
        if self.targets is not None and len(chosen):
            targets[chosen] = self._chooser.choose(targets[chosen], rng) % len(self.targets)
        return assignment.matching(targets, values, rng)


def _targets(pairs: Noisy, shares: np.ndarray, total: float, agreement: float) -> np.ndarray:
    """The pairs that are clearly commoner than chance, and elsewhere the value itself."""
    doubt = _CELL_SIGMAS * pairs.sigma
    excess = (pairs.values + pairs.values.T) / 2 - total * np.outer(shares, shares)
    spread = shares * (1 - shares) + 1e-12
    guess = total * max(agreement - (shares**2).sum(), 1e-6) * spread / spread.sum()
    targets = np.where(excess > doubt, excess, 0)
    np.fill_diagonal(targets, np.maximum(targets.diagonal(), guess.clip(max=doubt)))
    return targets


class _Trial:
    """Synthetic parents to try correlations on."""

    def __init__(
        self, columns: list[np.ndarray], assignment: Assignment, sizes: np.ndarray, most: int
    ) -> None:
        self.columns, self.assignment, self._pairs = columns, assignment, partners(sizes, most)
        self._usual = usual_rows(assignment, sizes)

    def agreement(self, axis: int, assignment: Assignment | None = None) -> float:
        values = self.columns[axis][(assignment or self.assignment).rows]
        return float((values[self._pairs[0]] == values[self._pairs[1]]).mean())

    def adopt(
        self, correlation: Correlation, target: float, rng: np.random.Generator
    ) -> Correlation | None:
        """Both rows of a pair need a target, so agreement grows about as the strength squared."""
        start = self.agreement(correlation.axis)
        for last in (False, False, True):
            assignment = correlation.apply(
                self.assignment, self.columns[correlation.axis], self._usual, rng
            )
            gain = self.agreement(correlation.axis, assignment) - start
            if gain < _LEAST_GAP / 4:
                return None
            if not last:
                strength = correlation.strength * math.sqrt((target - start) / gain)
                correlation = replace(correlation, strength=min(strength, 1.0))
        self.assignment = assignment
        return correlation


def usual_rows(assignment: Assignment, sizes: np.ndarray) -> np.ndarray:
    return np.repeat(assignment.rows[np.cumsum(sizes) - sizes], sizes)


def pairs_of_rows(table: TablePlan, axes: Sequence[int]) -> Marginals:
    """Whether the two rows agree in each of `axes`; then both their codes, in each small one."""
    assert table.compression
    sizes = [table.compression.axes.sizes[axis] for axis in axes]
    agreeing = [(3 * place + 2,) for place in range(len(axes))]
    both = [(3 * place, 3 * place + 1) for place, size in enumerate(sizes) if size <= _MAX_CODES]
    return Marginals(
        MarginalTable([part for size in sizes for part in (size, size, 2)], [*agreeing, *both]),
        PairCodes(table.encoder.through(table.compression.lookups(axes))),
        max_rows=min(max(table.max_rows, 2), TELLING_ROWS),
    )


def learn_correlations(
    exact: ExactMarginals,
    axes: Sequence[int],
    names: Sequence[str],
    sample: tuple[list[np.ndarray], Assignment, np.ndarray],
    curator: Curator,
) -> tuple[Correlation, ...]:
    """Add, one by one, the correlation that `sample` lacks most. `exact` is of `pairs_of_rows`."""
    agreeing = [exact[place][1:] for place in range(len(axes))]
    counts, rho = Exact.concatenate([exact[0].total(), *agreeing]), curator.remaining
    noisy = curator.gaussian("pairs of rows that agree", counts, _AGREEMENT_SHARE * rho)
    total = float(noisy.values[0])
    if total < 4 * _GAP_SIGMAS * noisy.sigma or sample[2].max() < 2:
        return ()
    wanted = dict(zip(axes, (noisy.values[1:] / total).clip(0, 1).tolist(), strict=True))
    least = max(_LEAST_GAP, _GAP_SIGMAS * noisy.sigma / total)
    trial, rng = _Trial(*sample, exact.mass), curator.key.generator("tuning correlations")
    tables = {axes[c[0] // 3]: index for index, c in enumerate(exact.table.cliques) if len(c) == 2}
    found: list[Correlation] = []
    while wanted and len(found) < _MAX_CORRELATIONS:
        axis = max(wanted, key=lambda axis: wanted[axis] - trial.agreement(axis))
        agreement, correlation = wanted.pop(axis), Correlation(axis, 1.0)
        if agreement - trial.agreement(axis) < least:
            break
        if axis in tables:
            name, codes = f"pairs of {names[axis]!r}".replace("\\x1f", " "), trial.columns[axis]
            pairs = curator.gaussian(name, exact[tables[axis]], _TABLE_SHARE * curator.remaining)
            shares = np.bincount(codes, minlength=len(pairs.values)) / len(codes)
            correlation = replace(correlation, targets=_targets(pairs, shares, total, agreement))
        if adopted := trial.adopt(correlation, agreement, rng):
            found.append(adopted)
    return tuple(found)
