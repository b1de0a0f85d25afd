"""From a model of rows and the noisy counts of steps to a model of histories. Post-processing."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from dpbeam.algorithms.sequences import zeros
from dpbeam.algorithms.sequences.fitting import Measured, fit_alone, fit_steps, fit_times
from dpbeam.algorithms.sequences.model import Rows, SequenceModel, Variable, contexts_of
from dpbeam.algorithms.sequences.network import Population
from dpbeam.algorithms.sequences.persistence import Persistence, correlation_to_hold
from dpbeam.algorithms.sequences.planning import far_bands, states_of
from dpbeam.algorithms.sequences.trends import Trends
from dpbeam.algorithms.table.compression import Compression
from dpbeam.descriptors.sequences.products import Correlation, LagProducts
from dpbeam.descriptors.sequences.steps import StateSteps, TimeSteps
from dpbeam.descriptors.sequences.terms import NEVER, Pull, Table

_MOST_NAMED, _SELDOM_SAME = 4, 0.25


def _persistence(steps: StateSteps, measured: Measured) -> float:
    """From 0 for an attribute that forgets its past, to 1. One with no steps to take has 2."""
    found = [0.0 if steps.later else 2.0]
    for term, (own, sigmas, _) in zip(steps.later, measured.aims(steps)[1], strict=True):
        if isinstance(term, Pull):
            found.append(1 - own[0] / max(own[1], 4 * sigmas[0]) if own[1] > 0 else 0)
        elif term.context == "stay":
            usual = np.square(steps.states.shares).sum()
            found.append((own[1::2].sum() / max(own.sum(), 1) - usual) / max(1 - usual, 0.02))
    return float(np.clip(max(found), 0, 2))


def _held_to(
    variable: Variable,
    products: LagProducts,
    measured: Correlation,
    slack: float,
    rows: Rows,
    rng: np.random.Generator,
) -> Variable:
    """Amounts that are dealt out again would break a run of one value, or a rule."""
    if variable.same * variable.stays > _SELDOM_SAME or any(term.bars for term in variable.later):
        return variable
    amounts = variable.draw(rows, rng).amounts[products.name]
    if (wanted := correlation_to_hold(measured, amounts, rows.histories, slack)) is None:
        return variable
    bands = far_bands(variable.states, products, rows.compression)
    return replace(variable, persistence=Persistence(wanted, bands))


def learn_sequence(
    population: Population,
    rows: Rows,
    trends: Trends,
    times: tuple[TimeSteps, Measured],
    attributes: Mapping[str, tuple[StateSteps, Measured]],
    correlations: Mapping[str, tuple[LagProducts, Correlation]],
    rng: np.random.Generator,
) -> SequenceModel:
    """`rows` are trial histories, which have only their people's facts so far."""
    compression, (steps, measured) = rows.compression, times
    names = (own.name for own in compression.descriptor.by_name[trends.order].attributes)
    shares = [compression.merges[name].spread(population.shares(name), 0) for name in names]
    steps = zeros.with_empty_times(steps, measured, trends.is_regular)
    time = fit_times(steps, measured, int(trends.is_unique), shares, rows, rng)
    rows.add_times(time, rng)

    # What lasts comes first, so that it is not drawn given what is fleeting.
    ranks = {name: _persistence(*own) for name, own in attributes.items()}
    for name, (own, _) in attributes.items():
        if source := own.states.carried_from:
            ranks[name] = min(ranks[name], ranks[source] - 1e-6)
    variables, descriptor = [], compression.descriptor
    declared = {n for r in descriptor.rules if r.text not in descriptor.found for n in r.columns}
    for name in sorted(
        (n for n in compression.merges if n not in rows.groups), key=lambda n: -ranks.get(n, -1)
    ):
        states = (
            attributes[name][0].states
            if name in ranks
            else states_of(compression, name, finely=False)
        )
        variable, shares = population.variable(states, rows.groups)
        given = contexts_of(variable.axes, compression, rows.groups)
        variable = fit_alone(variable, shares, given)
        if name in ranks:
            own, measured = attributes[name]
            own = own if name in declared else zeros.with_zeros(own, measured)
            direction = trends.directions.get(name, 0)
            variable = replace(variable, direction=direction, advancing=trends.advancing.get(name))
            variable = replace(
                variable, is_sorted=bool(direction) and name in trends.held(descriptor.by_name)
            )
            against = (
                [*zeros.against_direction(states, direction, compression)] if direction else []
            )
            barred = {"first": [*zeros.final_states(own)], "later": against}
            variable = fit_steps(variable, own, measured, shares, barred, rows, rng)
            if name in correlations:
                variable = _held_to(variable, *correlations[name], 2 * measured.least, rows, rng)
        rows.add(variable.draw(rows, rng))
        variables.append(variable)
    return SequenceModel(time, tuple(variables), trends.ends, trends.spells)


def _values(variable: Variable, compression: Compression, states: np.ndarray) -> str:
    own = variable.states
    labels, members = (
        compression.descriptor.by_name[own.name].labels(),
        compression.merges[own.name].members,
    )
    texts = list(
        dict.fromkeys(labels[code] or "blank" for g in own.groups[states] for code in members[g])
    )
    return " or ".join(texts[:_MOST_NAMED]) + " or others" * (len(texts) > _MOST_NAMED)


def _of_zeros(variable: Variable, compression: Compression) -> Iterator[str]:
    name, carried_from = repr(variable.states.name), variable.states.carried_from
    terms = variable.later[len(variable.alone) + bool(variable.direction) :]
    afters = (t for t in terms if isinstance(t, Table) and t.context == "after")
    is_final = sum((own.logs[-1] < NEVER / 2)[own.outcomes] for own in afters) > 0
    for term in terms:
        if not (never := term.logs < NEVER / 2).any():
            continue
        if not isinstance(term, Table):
            yield f"{name} is the previous row's {carried_from!r}"
        elif term.context == "after":
            values = _values(variable, compression, never[-1][term.outcomes])
            yield f"a history ends once {name} is {values}"
        elif not variable.direction:
            for line in np.setdiff1d(np.flatnonzero(never.any(axis=1)), term.lines[is_final]):
                ends = (
                    _values(variable, compression, own)
                    for own in (term.lines == line, never[line][term.outcomes])
                )
                yield "{} never goes from {} to {}".format(name, *ends)


def facts_of(model: SequenceModel, trends: Trends, compression: Compression) -> Iterator[str]:
    """What the histories keep across rows, in words."""
    order = repr(trends.order)
    if trends.is_regular:
        yield f"{order} rises by one step from each row to the next"
    elif trends.is_unique:
        yield f"no person has one {order} twice"
    yield from (f"{name!r} is no later than the next row's {order}" for name in model.ends)
    yield from (f"{name!r} is the next row's {order}" for name in model.spells)
    for own in (
        own for own in model.variables if own.states.name in compression.descriptor.by_name
    ):
        name = repr(own.states.name)
        if own.advancing:
            limit = ", up to its declared max" * (own.advancing.most is not None)
            yield f"{name} advances with {order if own.advancing.by_time else 'each row'}{limit}"
        elif own.direction:
            yield f"{name} never {'falls' if own.direction > 0 else 'rises'}"
        if "\x1f" not in own.states.name:
            yield from _of_zeros(own, compression)
