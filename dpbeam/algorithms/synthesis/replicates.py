"""Models that the same release might have given, had its noise fallen otherwise.

This is the parametric bootstrap: the model stands in for the real table. It is post-processing.
"""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from dpbeam.algorithms.pgm.estimation import MirrorDescent
from dpbeam.algorithms.pgm.measurements import combine_repeats
from dpbeam.algorithms.synthesis.sampling import Sampler
from dpbeam.algorithms.table.calibration import moments_of
from dpbeam.algorithms.table.model import TableModel
from dpbeam.algorithms.table.moment_fitting import calibration_for

_MOST_WORK, _ITERATIONS = 12_000_000, (20, 150)
_TRIAL_ROWS = (10_000, 40_000)


def _refitted(model: TableModel, rng: np.random.Generator) -> TableModel:
    """To its own marginals, with new noise."""
    graph, measurements = model.graph, []
    for own in combine_repeats(model.measurements):
        noise = own.sigma * rng.standard_normal(own.values.shape)
        measurements.append(replace(own, values=graph.marginal(own.clique) + noise))
    if measurements:
        iterations = int(np.clip(_MOST_WORK // graph.tree.cells, *_ITERATIONS))
        graph = MirrorDescent(iterations).estimate(graph, measurements)
    return replace(model, graph=graph, calibrations=())


def replicate(sampler: Sampler, names: set[str], rng: np.random.Generator) -> Sampler:
    """It is right in the columns `names`. Moments of others alone are left out, for speed."""
    rows = int(np.clip(sampler.rows, *_TRIAL_ROWS))
    for level, node in enumerate(sampler.root.nodes):
        model = _refitted(node.model, rng)
        sampler = replace(sampler, root=sampler.root.with_model(level, model))
        for own in node.model.calibrations:
            if names.isdisjoint(own.space.columns):
                continue
            draft = sampler.trial(level, rows, own.space.columns, rng).draft
            noise = np.triu(own.errors * rng.standard_normal(own.errors.shape))
            gap = own.target + noise + np.triu(noise, 1).T - moments_of(own.space, draft)
            movable = {shift.column: shift.shares > 0 for shift in own.shifts}
            facts = own.errors[-1, 0], movable, draft, model.guard, rng
            again = calibration_for(own.space, gap, *facts, shrinks=False)
            again = replace(again, every=own.every)
            model = replace(model, calibrations=(*model.calibrations, again))
            sampler = replace(sampler, root=sampler.root.with_model(level, model))
    return sampler


def _measured_together(model: TableModel) -> Iterator[Iterable[str]]:
    names = model.compression.names_of_axes
    yield from ([names[axis] for axis in own.clique] for own in model.measurements)
    for own in model.calibrations:
        for pair in np.argwhere(np.triu(own.reach.is_free)):
            yield [name for place in pair for name in own.space.features[place].columns]


def never_measured(sampler: Sampler, relations: Iterable[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """Those that no marginal or moment holds. A rule's inputs stand for the column that it sets."""
    descriptor, models = sampler.descriptor, (node.model for node in sampler.root.nodes)
    together = itertools.chain.from_iterable(map(_measured_together, models))
    held = [{name.partition("\x1f")[0] for name in names} for names in together]

    def is_held(relation: tuple[str, ...]) -> bool:
        choices = itertools.product(*(descriptor.inputs_of([name]) for name in relation))
        return any(set(choice) <= names for choice in choices for names in held)

    return [relation for relation in relations if not is_held(relation)]
