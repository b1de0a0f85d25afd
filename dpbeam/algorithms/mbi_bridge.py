"""The only module that imports mbi and JAX, which take seconds. Import it late."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from dpbeam.algorithms.graphical_model import GraphicalModel
from dpbeam.algorithms.marginals import Clique, Measurement

jax.config.update("jax_enable_x64", True)
with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "JAX persistent compilation cache")
    import mbi


def _clique_vector(domain: Any, tables: Mapping[Clique, np.ndarray]) -> Any:
    named = {tuple(domain.attributes[axis] for axis in c): table for c, table in tables.items()}
    factors = {c: mbi.Factor(domain.project(c), jax.numpy.asarray(t)) for c, t in named.items()}
    return mbi.CliqueVector(domain, tuple(factors), factors)


def to_markov_random_field(model: GraphicalModel, names: Sequence[str]) -> Any:
    domain = mbi.Domain(tuple(names), model.tree.sizes)
    return mbi.MarkovRandomField(
        potentials=_clique_vector(domain, model.potentials),
        marginals=_clique_vector(domain, {c: model.marginal(c) for c in model.potentials}),
        total=model.total,
    )


def descend(
    start: GraphicalModel, measurements: Sequence[Measurement], total: float, iterations: int
) -> GraphicalModel:
    """mbi's mirror descent. `total` is noisy, and each clique is measured once."""
    names = [str(axis) for axis in range(len(start.tree.sizes))]
    domain = mbi.Domain(tuple(names), start.tree.sizes)
    linear = []
    for measurement in measurements:
        weights = np.sqrt(measurement.precision).ravel()
        linear.append(
            mbi.LinearMeasurement(
                measurement.values.ravel() * weights,
                tuple(names[axis] for axis in measurement.clique),
                query=mbi.WeightedQuery(weights),
            )
        )
    warm = {
        m.clique: start.potentials.get(m.clique, np.zeros(m.values.shape)) for m in measurements
    }
    fitted = mbi.estimation.MirrorDescent().estimate(
        domain, linear, known_total=total, iters=iterations, warm_start=_clique_vector(domain, warm)
    )
    potentials = {}
    for clique in fitted.potentials.cliques:
        ordered = tuple(sorted(clique, key=int))
        table = fitted.potentials[clique].transpose(ordered).values
        potentials[tuple(map(int, ordered))] = np.asarray(table)
    return GraphicalModel(start.tree, potentials, total)
