"""AIM: McKenna, Mullins, Sheldon and Miklau 2022, arXiv 2201.12677.

Each round picks marginals that the model gets wrong, measures them and refits. The paper picks one
a round and measures all alike. Here a few rounds pick many, and measure them only roughly. The
rest of the budget then goes to those same marginals, in the shares that leave the least noise.

Shares in proportion to cost = (weight × cells)^(2/3) do that, and leave a total L1 noise that grows
as (Σ cost)^(3/2). So a candidate has a price in noise, and is worth picking if its error is more.
"""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from dpbeam.algorithms.mechanisms.banding import affordable_bands
from dpbeam.algorithms.mechanisms.state import MEAN_ABSOLUTE_NORMAL, MechanismState
from dpbeam.algorithms.pgm.estimation import MirrorDescent, warm_start
from dpbeam.algorithms.pgm.junction_tree import JunctionTree
from dpbeam.privacy.curator import SHAVE
from dpbeam.privacy.exact import Exact

_ROUNDS, _ROUND_ITERATIONS = 6, 15
_MOST_PICKS, _FEWEST_PICKS = 3.0, 1.5
"""In all rounds, for each attribute."""
_LEAST_SELECTION_SHARE, _MOST_SELECTION_SHARE = 0.04, 0.25
_TELLING_ERROR = 0.1
"""A pick should be able to tell an L1 error of this share of the rows from none."""
_ROUGH_SHARE = 0.4
_ONE_WAY_WEIGHT = 3
"""An attribute's own counts show in all its marginals."""
_SCORING_WORK = 1_000_000_000
"""Sampled rows times candidates, in one round."""
_SCORING_ROWS = (20_000, 100_000)


def noisy_cells(expected: np.ndarray, sigma: np.ndarray | float) -> np.ndarray:
    """How much noise each cell keeps. A fit has no negative counts, so empty ones keep little."""
    return np.minimum(expected / sigma + 0.1, 1)


def _topping_up(costs: np.ndarray, spent: np.ndarray, rho: float) -> np.ndarray:
    """Shares of `rho` that bring what was `spent` nearest to the proportions of `costs`."""
    ranked = np.argsort(spent / costs)
    level = ((rho + np.cumsum(spent[ranked])) / np.cumsum(costs[ranked])).min()
    return (level * costs - spent).clip(0)


class _Schedule(NamedTuple):
    rounds: int
    picks: int
    """In a round."""
    rho: float
    """Of a pick."""

    @classmethod
    def of(cls, state: MechanismState, attributes: int) -> "_Schedule":
        """With few rows, many picks would each be at random. Make fewer, and pay more for them."""
        budget, people = state.curator.remaining, state.model.total / state.exact.mass
        sharp = (math.log(len(state.orders)) / (_TELLING_ERROR * people)) ** 2 / 2
        wanted = np.clip(
            _MOST_SELECTION_SHARE * budget / sharp,
            _FEWEST_PICKS * attributes,
            _MOST_PICKS * attributes,
        )
        rounds = min(_ROUNDS, attributes)
        picks = max(round(wanted / _ROUNDS), 1)
        share = np.clip(
            rounds * picks * sharp / budget, _LEAST_SELECTION_SHARE, _MOST_SELECTION_SHARE
        )
        return cls(rounds, picks, share * budget / (rounds * picks))


class _Picker:
    """What has been picked so far, and what was spent on it."""

    def __init__(self, state: MechanismState) -> None:
        self.state, domain, cliques = state, state.domain, state.table.cliques
        self._budget = state.curator.remaining
        self._sigma = state.sigma_for(self._budget)
        self._place = {clique: index for index, clique in enumerate(cliques)}
        self._covered = np.zeros(len(cliques), bool)
        self._spent: dict[int, float] = {}
        """On each pick that no other covers."""
        self._costs = np.ones(len(cliques))
        # A pair is padded with an attribute that is not there.
        self._ends = np.array([(*domain.attributes(c), -1, -1)[:3] for c in cliques])

        varying = np.unique(self._ends[state.orders > 1, :2])
        self.attributes = len(varying)
        bands = affordable_bands(state.model.total, self._sigma * math.sqrt(2 * self.attributes))
        sizes = np.minimum(np.array(domain.sizes)[varying], bands)
        self._foreseen = _MOST_PICKS * self.attributes * np.mean(sizes ** (2 / 3)) ** 2

    @property
    def _total_cost(self) -> float:
        return max(self._costs[list(self._spent)].sum(), self._foreseen)

    def _sigmas(self) -> np.ndarray:
        """About the noise that each candidate would end with."""
        costs = (self.state.weights * self.state.table.cells) ** (2 / 3)
        return self._sigma * np.sqrt(self._total_cost / costs)

    def appraise(self, rng: np.random.Generator) -> Exact:
        """Weight × the model's error, less the price."""
        state = self.state
        table, candidates, total = state.table, state.candidates, state.model.total
        rows = int(np.clip(min(0.6 * total, _SCORING_WORK / len(table.cliques)), *_SCORING_ROWS))
        sample = state.model.sample(rows, rng)
        sample = state.domain.with_bands(sample) if candidates.counts_bands else sample
        expected = candidates.completed(candidates.count(sample))
        expected = expected * (total / rows)
        cells = table.sum_each(noisy_cells(expected, np.repeat(self._sigmas(), table.cells)))
        self._costs = (state.weights * cells) ** (2 / 3)
        prices = self._sigma * math.sqrt(self._total_cost) * self._costs
        # Both the sample and the table have errors of chance, which must not pass for the model's.
        chance = table.sum_each(np.sqrt(expected)) * math.sqrt(1 + total / rows)
        floors = MEAN_ABSOLUTE_NORMAL * np.hypot(prices, state.weights * chance)
        return state.exact.errors(expected) * state.weights - np.rint(floors).astype(np.int64)

    def _cover(self, index: int) -> None:
        domain, clique = self.state.domain, self.state.table.cliques[index]
        for choice in itertools.product(*({None, a, domain.coarsest[a]} for a in clique)):
            inner = self._place.get(tuple(axis for axis in choice if axis is not None))
            if inner is not None:
                self._covered[inner] = True
                self._spent.pop(inner, None)

    def pick(
        self, name: str, scores: Exact, schedule: _Schedule, room: float
    ) -> tuple[list[int], JunctionTree]:
        """Marginals that form a forest: one that closed a loop might repeat what the others tell.

        A score of 0 stands for stopping.
        """
        state, cliques = self.state, self.state.table.cliques
        tree, chosen = state.model.tree, []
        fitted = functools.cache(lambda index: state.model.tree.has_room(cliques[index], room))
        groups = np.append(np.arange(state.domain.width), -1)
        for number in range(1, schedule.picks + 1):
            a, b, c = groups[self._ends].T
            apart = (a != b) & (a != c) & (b != c)
            (offered,) = np.nonzero(apart & ~self._covered)

            def allowed(
                place: int, offered: np.ndarray = offered, tree: JunctionTree = tree
            ) -> bool:
                if place == len(offered):
                    return True
                return fitted(offered[place]) and tree.has_room(cliques[offered[place]], room)

            place = state.curator.select(
                f"{name}.{number}",
                scores[offered].with_zero(),
                schedule.rho,
                allowed=allowed,
            )
            if place == len(offered):
                break
            index = int(offered[place])
            chosen.append(index)
            self._cover(index)
            tree = tree.extended(cliques[index])
            joined = groups[list(state.domain.attributes(cliques[index]))]
            groups[np.isin(groups, joined)] = joined[0]
        return chosen, tree

    def measure_roughly(self, chosen: list[int], tree: JunctionTree, rounds: int) -> None:
        state, costs = self.state, self._costs[chosen]
        shares = costs / max(self._total_cost, costs.sum() * rounds / 1.5)
        rhos = _ROUGH_SHARE * self._budget * shares
        self._spent |= dict(zip(chosen, rhos.tolist(), strict=True))
        measured = [state.measure(index, self._spent[index]) for index in chosen]
        start = warm_start(state.model, tree, measured)
        state.model = MirrorDescent(_ROUND_ITERATIONS).estimate(start, state.measurements)

    def finish(self) -> None:
        """Measure the picks again, and each attribute that they do not hold in full."""
        state, sigmas, spent = self.state, self._sigmas(), dict(self._spent)
        for axis, first in enumerate(state.measurements[: state.domain.width]):
            if state.domain.sizes[axis] > 1 and not self._covered[axis]:
                spent[axis] = state.sigma_for(1.0) ** 2 * float(first.precision.mean())
        cells = [
            noisy_cells(state.model.marginal(state.table.cliques[i]), sigmas[i]).sum()
            * state.weights[i]
            * (_ONE_WAY_WEIGHT if state.orders[i] == 1 else 1)
            for i in spent
        ]
        left = state.curator.remaining * SHAVE
        rhos = _topping_up(np.array(cells) ** (2 / 3), np.array([*spent.values()]), left)
        for index, rho in zip(spent, rhos.tolist(), strict=True):
            if rho > left * 1e-4:
                state.measure(index, rho)


class Aim:
    max_order = 3
    count_error = 0.6

    def run(self, state: MechanismState) -> None:
        if state.orders.max() == 1:
            return state.measure_once([], state.model.tree)
        picker, curator = _Picker(state), state.curator
        schedule = _Schedule.of(state, picker.attributes)
        taken = state.model.tree.cells if state.model.tree.cliques else 0
        for number in range(1, schedule.rounds + 1):
            scores = picker.appraise(curator.key.generator(curator.grant.name, "scoring", number))
            room = taken + (state.max_cells - taken) * number / schedule.rounds
            chosen, tree = picker.pick(f"selection {number}", scores, schedule, room)
            if chosen:
                picker.measure_roughly(chosen, tree, schedule.rounds)
        return picker.finish()


MECHANISM = Aim()
