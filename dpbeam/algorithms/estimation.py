"""Fits a graphical model to noisy marginals (Private-PGM: McKenna, Sheldon and Miklau 2019).

Both estimators minimise Σ ((model's count - noisy count) / σ)² by mirror descent. This one needs
no compiling, so a selection loop can call it every round.
"""

import math
from collections.abc import Sequence

import numpy as np

from dpbeam.algorithms.domain import Domain
from dpbeam.algorithms.graphical_model import GraphicalModel, Propagator
from dpbeam.algorithms.junction_tree import JunctionTree
from dpbeam.algorithms.marginals import Clique, MarginalTable, Measurement, estimate_total, pooled

ESTIMATORS = ("auto", "mbi", "numpy")
"""`auto` is `numpy`: in benchmarks/estimators.py, no model is large enough to repay mbi."""
FINAL_ITERATIONS = 500
_FINAL_WORK, _FEWEST_ITERATIONS = 45_000_000, 250
"""Cells times iterations."""
_DAMPING, _MOST_NUDGES = 2, 40


def combine_repeats(measurements: Sequence[Measurement]) -> list[Measurement]:
    """One measurement a clique. The loss changes only by a constant."""
    by_clique: dict[Clique, list[Measurement]] = {}
    for measurement in measurements:
        by_clique.setdefault(measurement.clique, []).append(measurement)
    return [
        Measurement(clique, *pooled(*((m.values, m.sigma) for m in repeats)))
        for clique, repeats in by_clique.items()
    ]


def independent_model(domain: Domain, one_ways: Sequence[Measurement]) -> GraphicalModel:
    """A first guess, from each attribute's own counts."""
    potentials = {m.clique: np.log(np.maximum(m.values, m.sigma / 4)) for m in one_ways}
    return GraphicalModel(JunctionTree(domain), potentials, max(estimate_total(one_ways), 1.0))


def nudged(
    model: GraphicalModel, tree: JunctionTree, measurements: Sequence[Measurement]
) -> GraphicalModel:
    """A warm start for new cliques: one damped step of proportional fitting for each.

    Mirror descent moves a cell in proportion to its size, so small cells would take long to arrive.
    """
    model = GraphicalModel(tree, model.potentials, model.total)
    new = [m for m in measurements if m.clique not in model.potentials]
    together = 1 + len(new) // _MOST_NUDGES
    for first in range(0, len(new), together):
        potentials = dict(model.potentials)
        for m in new[first : first + together]:
            wanted, held = m.values.clip(0), model.marginal(m.clique)
            potentials[m.clique] = np.log(
                (wanted + _DAMPING * m.sigma) / (held + _DAMPING * m.sigma)
            )
        model = GraphicalModel(tree, potentials, model.total)
    return model


def descend(
    start: GraphicalModel, measurements: Sequence[Measurement], iterations: int
) -> GraphicalModel:
    """Mirror descent with Nesterov momentum, which restarts whenever the loss rises."""
    total = max(estimate_total(measurements), 1.0)
    measurements = combine_repeats(measurements)
    table = MarginalTable(start.domain.sizes, [m.clique for m in measurements])
    propagator = Propagator(start.tree, table)
    target = np.concatenate([m.values.ravel() for m in measurements]) / total
    precision = np.concatenate([m.precision.ravel() for m in measurements])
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
    previous, step, streak = point, 1.0, 0
    with np.errstate(all="ignore"):
        for _ in range(iterations):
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


def final_fit(
    start: GraphicalModel, measurements: Sequence[Measurement], estimator: str
) -> GraphicalModel:
    if estimator == "mbi":
        from dpbeam.algorithms import mbi_bridge

        total = max(estimate_total(measurements), 1.0)
        return mbi_bridge.descend(start, combine_repeats(measurements), total, 2 * FINAL_ITERATIONS)
    iterations = np.clip(_FINAL_WORK // start.tree.cells, _FEWEST_ITERATIONS, FINAL_ITERATIONS)
    return descend(start, measurements, int(iterations))
