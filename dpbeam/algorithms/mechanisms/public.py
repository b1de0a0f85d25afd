"""Runs a mechanism on public rows, and then on private ones with that model as its prior.

As in JAM-PGM (Fuentes et al. 2024), each marginal is either copied or measured, by a private
choice. A fit moves only what was measured, so it is the one of least divergence from the prior.
"""

import functools
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit

from dpbeam.algorithms.mechanisms.state import MechanismState
from dpbeam.algorithms.pgm.estimation import MirrorDescent, independent_model, warm_start
from dpbeam.algorithms.pgm.junction_tree import JunctionTree
from dpbeam.algorithms.pgm.measurements import Measurement, pooled
from dpbeam.algorithms.pgm.model import GraphicalModel
from dpbeam.algorithms.pgm.priors import Expected, posteriors, shrunk
from dpbeam.privacy.exact import Exact
from dpbeam.privacy.statistics.contingency import Clique

_CHOICE_SHARE, _USUAL_TRUST, _TRUST_WEIGHT, _ROUNDS = 0.06, 0.9, 4, 10
_LEAST_VARIANCE, _RAKING_ITERATIONS = 1.0, 60


def _expected(model: GraphicalModel, clique: Clique) -> np.ndarray:
    if model.tree.node_holding(clique) is None:
        model = GraphicalModel(model.tree.extended(clique), model.potentials, model.total)
    return model.marginal(clique)


class SampleState(MechanismState):
    """Of public rows. Their counts have no noise, but the errors of any sample."""

    def __init__(self, *arguments: Any, weight: float, **options: Any) -> None:
        """A count of 1 is worth `weight` independent rows."""
        super().__init__(*arguments, **options)
        self._weight, self._taken = weight, {own.clique: own for own in self.measurements}

    def measure(self, index: int, rho: float) -> Measurement:
        clique = self.table.cliques[index]
        counts = self.curator.gaussian("", self.exact[index], rho).values * self._weight
        if clique not in self._taken:
            counts = shrunk(counts, _expected(self.model, clique) * self._weight)
            self.measurements.append(sampled(clique, counts / self._weight, self._weight))
            self._taken[clique] = self.measurements[-1]
        return self._taken[clique]


def sampled(clique: Clique, counts: np.ndarray, weight: float) -> Measurement:
    return Measurement(clique, counts, np.sqrt(counts * weight + _LEAST_VARIANCE) / weight)


class Prior(NamedTuple):
    """What public rows tell of a table."""

    model: GraphicalModel
    measurements: Sequence[Measurement]
    axes: Collection[int]
    """The attributes that they have."""
    units: float
    """They are worth a sample of so many."""

    @property
    def joints(self) -> list[Clique]:
        return [own.clique for own in self.measurements if len(own.clique) > 1]

    def without(self, cliques: Collection[Clique]) -> "Prior":
        if not cliques:
            return self
        kept = [own for own in self.measurements if own.clique not in cliques]
        domain, joints = self.model.domain, [own for own in kept if len(own.clique) > 1]
        trees = (
            JunctionTree(domain, [own.clique for own in joints], order)
            for order in ((), self.model.tree.order)
        )
        start = independent_model(domain, kept[: domain.width])
        start = warm_start(start, min(trees, key=lambda tree: tree.cells), joints)
        return self._replace(model=MirrorDescent().estimate(start, kept), measurements=kept)

    def raked(self, one_ways: Sequence[Measurement], total: float) -> GraphicalModel:
        """The nearest model that has these counts of each attribute."""
        counts = {own.clique[0]: np.maximum(own.values, own.sigma / 4) for own in one_ways}
        model = GraphicalModel(self.model.tree, self.model.potentials, total).tilted(counts)
        return MirrorDescent(_RAKING_ITERATIONS).estimate(model, one_ways)


def trusted(prior: Prior, state: MechanismState) -> Prior:
    """Without the marginals that fit the private rows worse than independence does.

    `state` is a fresh one, with no prior.
    """
    if not (joints := prior.joints):
        return prior
    table, model = state.table, prior.raked(state.measurements, state.model.total)
    places = np.array([*map(table.cliques.index, joints)])
    copied, apart = np.zeros(table.length), state.independent_counts()
    for place, clique in zip(places, joints, strict=True):
        table.view(copied, place)[...] = model.marginal(clique)
    errors = Exact.concatenate([state.exact.errors(own)[places] for own in (copied, apart)])
    rho = _CHOICE_SHARE * state.curator.remaining
    noisy = state.curator.gaussian("errors of the public marginals", errors, rho)
    # The gain is about + or - the distance between the two, as one or the other is right.
    gains, distances = np.diff(noisy.values.reshape(2, -1), axis=0)[0], np.abs(copied - apart)
    evidence, trust = gains * table.sum_each(distances)[places] / noisy.sigma**2, _USUAL_TRUST
    for _ in range(_ROUNDS):
        chances = expit(evidence + logit(trust))
        trust = (chances.sum() + _TRUST_WEIGHT * _USUAL_TRUST) / (len(joints) + _TRUST_WEIGHT)
    return prior.without({own for own, chance in zip(joints, chances, strict=True) if chance < 0.5})


class PriorState(MechanismState):
    """Each noisy marginal is pooled with what the model expected, so noise does not wipe it out."""

    def __init__(self, *arguments: Any, public: Prior, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._public = public
        self._earlier: dict[Clique, tuple[int, Measurement, np.ndarray]] = {}
        """Of each that was measured: its place, its noisy counts, and those expected."""

    def _knows(self, clique: Clique) -> bool:
        return len(clique) > 1 and {*self.domain.attributes(clique)} <= {*self._public.axes}

    def measure(self, index: int, rho: float) -> Measurement:
        noisy, clique = super().measure(index, rho), self.table.cliques[index]
        if not self._knows(clique):
            return noisy
        if earlier := self._earlier.get(clique):
            (place, first, expected), _ = earlier, self.measurements.pop()
            noisy = Measurement(clique, *pooled(*((m.values, m.sigma) for m in (first, noisy))))
        else:
            place, expected = len(self.measurements) - 1, _expected(self.model, clique)
        self._earlier[clique] = place, noisy, expected
        (own,) = posteriors([(noisy.values, noisy.sigma, Expected(expected, self._public.units))])
        self.measurements[place] = Measurement(clique, own.values, own.sigmas)
        return self.measurements[place]

    @functools.cached_property
    def copied(self) -> list[Clique]:
        """Once the mechanism has run: the prior's marginals that no measurement holds."""
        measured = [own.clique for own in self.measurements]
        joints = self._public.joints
        return [c for c in joints if not any(self.domain.covers(own, c) for own in measured)]
