"""The only module that imports mbi and JAX, which take seconds. Import it late."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from dpbeam.algorithms.pgm.measurements import Measurement
from dpbeam.algorithms.pgm.model import IMPOSSIBLE, GraphicalModel
from dpbeam.privacy.statistics.contingency import Clique, shape_of

jax.config.update("jax_enable_x64", True)
with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "JAX persistent compilation cache")
    import mbi


def _clique_vector(domain: Any, names: Sequence[str], tables: Mapping[Clique, np.ndarray]) -> Any:
    named = {tuple(names[axis] for axis in c): table for c, table in tables.items()}
    factors = {c: mbi.Factor(domain.project(c), jax.numpy.asarray(t)) for c, t in named.items()}
    return mbi.CliqueVector(domain, tuple(factors), factors)


def _with_ties(model: GraphicalModel) -> dict[Clique, np.ndarray]:
    """To mbi a banded view is one more attribute, which a potential ties to its own."""
    domain, potentials = model.domain, dict(model.potentials)
    for view in sorted(
        {axis for clique in model.potentials for axis in clique} & {*domain.band_of}
    ):
        agree = domain.band_of[view][:, None] == np.arange(domain.sizes[view])
        potentials[domain.sources[view], view] = np.where(agree, 0.0, IMPOSSIBLE)
    return potentials


def _field(
    model: GraphicalModel, names: Sequence[str], potentials: Mapping[Clique, np.ndarray]
) -> tuple[Any, Any]:
    """The domain of the axes in use, and the potentials on it."""
    axes = sorted({*range(model.domain.width), *(a for clique in potentials for a in clique)})
    domain = mbi.Domain(tuple(names[a] for a in axes), tuple(model.domain.sizes[a] for a in axes))
    return domain, _clique_vector(domain, names, potentials)


def to_markov_random_field(model: GraphicalModel, attributes: Sequence[str]) -> Any:
    names = list(attributes)
    for source in model.domain.sources[len(names) :]:
        name = f"{names[source]} in bands"
        while name in names:
            name += "_"
        names.append(name)
    potentials = _with_ties(model)
    marginals = {
        clique: model.marginal(clique)
        if clique in model.potentials
        else model.marginal(clique[:1])[:, None] * (potential == 0)
        for clique, potential in potentials.items()
    }
    domain, vector = _field(model, names, potentials)
    return mbi.MarkovRandomField(
        potentials=vector, marginals=_clique_vector(domain, names, marginals), total=model.total
    )


def estimate(
    start: GraphicalModel, measurements: Sequence[Measurement], total: float, iterations: int
) -> GraphicalModel:
    """mbi's mirror descent. `total` is noisy, and each clique is measured once."""
    names = [str(axis) for axis in range(len(start.domain.sizes))]
    zeros = {m.clique: np.zeros(m.values.shape) for m in measurements}
    warm = _with_ties(GraphicalModel(start.tree, zeros | start.potentials, total))
    # mbi keeps only the potentials of measured cliques, so a tie is measured with no weight.
    ties = [Measurement(c, 0 * tie, np.inf) for c, tie in warm.items() if c not in zeros]
    linear = []
    for measurement in (*measurements, *ties):
        weights = np.sqrt(measurement.precision).ravel()
        linear.append(
            mbi.LinearMeasurement(
                measurement.values.ravel() * weights,
                tuple(names[axis] for axis in measurement.clique),
                query=mbi.WeightedQuery(weights),
            )
        )
    domain, vector = _field(start, names, warm)
    fitted = mbi.estimation.MirrorDescent().estimate(
        domain, linear, known_total=total, iters=iterations, warm_start=vector
    )
    potentials: dict[Clique, np.ndarray] = {}
    for held in fitted.potentials.cliques:
        axes, table = tuple(map(int, held)), np.asarray(fitted.potentials[held].values)
        clique = start.domain.clique(axes)
        codes = dict(zip(clique, np.indices(shape_of(clique, start.domain.sizes)), strict=True))
        if len(clique) < len(axes):  # a tie, of which only the cells that agree count
            codes[max(axes)] = start.domain.band_of[max(axes)]
        potentials[clique] = potentials.get(clique, 0) + table[tuple(codes[a] for a in axes)]
    flat = {(axis,): np.zeros(start.domain.sizes[axis]) for axis in range(start.domain.width)}
    return GraphicalModel(start.tree, flat | potentials, total)
