"""Fits a graphical model to noisy marginals (Private-PGM: McKenna, Sheldon and Miklau 2019).

An estimator minimises Σ ((model's count - noisy count) / σ)².
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from dpbeam.algorithms.pgm.domain import Domain
from dpbeam.algorithms.pgm.junction_tree import JunctionTree
from dpbeam.algorithms.pgm.measurements import Measurement, combine_repeats, estimate_total
from dpbeam.algorithms.pgm.model import IMPOSSIBLE, GraphicalModel, Propagator
from dpbeam.privacy.statistics.contingency import Clique, MarginalTable

_MBI_ITERATIONS, _ITERATIONS, _MOST_WORK = 1_000, (250, 10_000), 150_000_000
"""Work is cells times iterations."""
_PATIENCE, _LEAST_GAIN, _LEAST_PART = 50, 0.02, 0.03
"""A fit ends when so many steps take less off the mean squared gap of a cell, in σ, than this
gain and this part of it."""
_DAMPING, _MOST_UPDATES = 2, 40


class Estimator(Protocol):
    def estimate(
        self, start: GraphicalModel, measurements: Sequence[Measurement]
    ) -> GraphicalModel:
        """The model on `start`'s tree that best fits the measurements.

        Only the potentials of measured cliques move. So `start` is the prior: what it holds of
        anything else stays, its constraints too.
        """


class Constraint(NamedTuple):
    """Structural zeros: the cells of a clique that no row may have."""

    clique: Clique
    impossible: np.ndarray


def constrained(
    model: GraphicalModel, constraints: Sequence[Constraint], max_cells: float = math.inf
) -> GraphicalModel:
    """With those of the constraints, in turn, for which the tree has room."""
    tree, potentials = model.tree, dict(model.potentials)
    for clique, impossible in constraints:
        if clique not in potentials and not tree.has_room(clique, max_cells):
            continue
        tree = tree if clique in potentials else tree.extended(clique)
        potentials[clique] = np.where(impossible, IMPOSSIBLE, potentials.get(clique, 0))
    return GraphicalModel(tree, potentials, model.total)


def independent_model(domain: Domain, one_ways: Sequence[Measurement]) -> GraphicalModel:
    """A first guess, from each attribute's own counts."""
    potentials = {m.clique: np.log(np.maximum(m.values, m.sigma / 4)) for m in one_ways}
    return GraphicalModel(JunctionTree(domain), potentials, max(estimate_total(one_ways), 1.0))


def warm_start(
    model: GraphicalModel, tree: JunctionTree, measurements: Sequence[Measurement]
) -> GraphicalModel:
    """A warm start for joint marginals: one damped step of proportional fitting for each.

    Mirror descent moves a cell in proportion to its size, so small cells would take long to arrive.
    """
    model = GraphicalModel(tree, model.potentials, model.total)
    new = [m for m in measurements if len(m.clique) > 1]
    together = 1 + len(new) // _MOST_UPDATES
    for first in range(0, len(new), together):
        potentials = dict(model.potentials)
        for m in new[first : first + together]:
            wanted, held = m.values.clip(0), model.marginal(m.clique)
            potentials[m.clique] = potentials.get(m.clique, 0) + np.log(
                (wanted + _DAMPING * m.sigma) / (held + _DAMPING * m.sigma)
            )
        model = GraphicalModel(tree, potentials, model.total)
    return model


def with_unmeasured(
    start: GraphicalModel, measurements: Sequence[Measurement]
) -> list[Measurement]:
    """One measurement a clique. Those that only `start` has get one with no weight."""
    measured = combine_repeats(measurements)
    others = start.potentials.keys() - {m.clique for m in measured}
    return measured + [Measurement(c, 0 * start.potentials[c], np.inf) for c in sorted(others)]


def _descend(
    start: GraphicalModel, measurements: Sequence[Measurement], iterations: int
) -> GraphicalModel:
    """Mirror descent with Nesterov momentum, which restarts whenever the loss rises."""
    total = max(estimate_total(measurements), 1.0)
    measurements = with_unmeasured(start, measurements)
    table = MarginalTable(start.domain.sizes, [m.clique for m in measurements])
    propagator = Propagator(start.tree, table)
    target = np.concatenate([m.values.ravel() for m in measurements]) / total
    precision = np.concatenate([m.precision.ravel() for m in measurements])
    least_gain = _LEAST_GAIN * np.count_nonzero(precision) / (precision.max() * total**2)
    precision /= precision.max()

    def evaluate(potentials: np.ndarray) -> tuple[float, np.ndarray]:
        residual = propagator.marginals(potentials) - target
        gradient = precision * residual
        # Not a dot product: BLAS would sum in an order that depends on its thread count.
        loss = float((gradient * residual).sum())
        return (loss if math.isfinite(loss) else math.inf), gradient

    zeros = {m.clique: np.zeros(m.values.shape) for m in measurements}
    point = np.concatenate([start.potentials.get(c, zeros[c]).ravel() for c in table.cliques])
    loss, gradient = evaluate(point)
    previous, step, streak, checked = point, 1.0, 0, math.inf
    with np.errstate(all="ignore"):
        for done in range(iterations):
            if done % _PATIENCE == 0:
                if checked - loss < least_gain + _LEAST_PART * loss and done > 2 * _PATIENCE:
                    break
                checked = loss
            plain = point - step * gradient
            trial = plain + streak / (streak + 3) * (plain - previous)
            trial_loss, trial_gradient = evaluate(trial)
            if trial_loss <= loss:
                point, loss, gradient, previous = trial, trial_loss, trial_gradient, plain
                step, streak = step * (1.3 if streak < 3 else 1.02), streak + 1
            else:
                step, streak = step / 2, 0
    potentials = {clique: table.view(point, i) for i, clique in enumerate(table.cliques)}
    return GraphicalModel(start.tree, potentials, total)


class MirrorDescent(NamedTuple):
    """In NumPy. It needs no compiling, so a selection loop can call it every round."""

    iterations: int | None = None
    """At most. By default, as many as the model's size affords."""

    def estimate(
        self, start: GraphicalModel, measurements: Sequence[Measurement]
    ) -> GraphicalModel:
        affordable = np.clip(_MOST_WORK // start.tree.cells, *_ITERATIONS)
        return _descend(start, measurements, self.iterations or int(affordable))


class MbiMirrorDescent:
    """mbi's, on JAX. It takes seconds to import and to compile."""

    def estimate(
        self, start: GraphicalModel, measurements: Sequence[Measurement]
    ) -> GraphicalModel:
        from dpbeam.algorithms.pgm import mbi_bridge

        total = max(estimate_total(measurements), 1.0)
        return mbi_bridge.estimate(
            start, with_unmeasured(start, measurements), total, _MBI_ITERATIONS
        )


ESTIMATORS: dict[str, Estimator] = {
    "auto": MirrorDescent(),  # in benchmarks/estimators.py, no model is large enough to repay mbi
    "mbi": MbiMirrorDescent(),
    "numpy": MirrorDescent(),
}
