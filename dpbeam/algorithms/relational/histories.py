"""The stages that make each person's rows a history: they plan, measure and fit its steps."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from dpbeam.algorithms.discovery.contributions import Contributions
from dpbeam.algorithms.discovery.public_data import PublicRows
from dpbeam.algorithms.relational.stages import ROWS, facts_in, people_tree
from dpbeam.algorithms.relational.tree import GroupSizes
from dpbeam.algorithms.sequences import planning
from dpbeam.algorithms.sequences.fitting import Measured
from dpbeam.algorithms.sequences.learning import facts_of, learn_sequence
from dpbeam.algorithms.sequences.model import Rows
from dpbeam.algorithms.sequences.network import Population
from dpbeam.algorithms.sequences.trends import Trends, public_steps, reading
from dpbeam.algorithms.stage import Planning, Results, Stage, State, Statistics
from dpbeam.algorithms.table.compression import Compression, TablePlans
from dpbeam.algorithms.table.fitting import Reserved, TableModels
from dpbeam.algorithms.table.merging import PRESENT_SIGMAS
from dpbeam.algorithms.table.public_counts import known_attributes
from dpbeam.descriptors.clipping import FULL
from dpbeam.descriptors.header import Field
from dpbeam.descriptors.sequences.histories import NONE, Histories
from dpbeam.descriptors.sequences.products import Correlation, LagProducts
from dpbeam.descriptors.sequences.states import States
from dpbeam.descriptors.sequences.steps import StateSteps, TimeSteps
from dpbeam.descriptors.sequences.terms import ONE
from dpbeam.descriptors.sequences.timeline import Timeline
from dpbeam.privacy.bounding import MAX_CHOSEN_CAP, MAX_RUN
from dpbeam.privacy.curator import SHAVE, Curator
from dpbeam.privacy.statistics.sequences import ClippedSteps, Ordering

_SHARE, _MOST_SHARE = 0.46, 0.85
"""Of what the marginals would have: in a table of many changing columns, and of one."""
_ENOUGH_SIGMAS, _FEW = 1_500, 0.01
_FIRSTS_ONLY, _OF_TIMES, _OF_PRODUCTS = 0.25, 6.0, 1.3
"""Weights in the budget, beside 1 for an attribute of two values."""
_LEAST_STEPS, _BIAS_OF_CAP, _PUBLIC_STEPS_A_CELL = 0.2, 0.2, 15
_SLIGHT, _LONG_ROWS, _MOST_PRUNING = 0.025, 3_000_000, 3
"""A past takes longer to draw than all else, so a very long table keeps only the telling ones."""
_TRIAL_ROWS, _TRIAL_CELLS, _LEAST_TRIAL_ROWS = (30_000, 150_000), 6_000_000, 5_000


@dataclass(frozen=True)
class _Planned:
    """What is measured of the times, and of each attribute."""

    ordering: Ordering
    times: TimeSteps
    attributes: dict[str, StateSteps]
    rhos: dict[str, float]
    radii: dict[str, int] = field(default_factory=dict)
    products: dict[str, LagProducts] = field(default_factory=dict)
    """Of each skewed number, by the name that its budget and radius have."""

    @property
    def steps(self) -> dict[str, TimeSteps | StateSteps]:
        """The times' are under the order column's name."""
        return {self.times.timeline.column: self.times, **self.attributes}


def _products_of(name: str) -> str:
    return f"{name}\x1fproducts"


def _leads(steps: StateSteps, measured: Measured, people: Contributions) -> bool:
    """Whether its counts' noise is less than the bias that the cap may have left in the model."""
    (first,), states, sigma = steps.first, len(steps.states), measured.sigmas[0]
    noise = 2 * states * sigma / max(measured.counts[: first.size].sum(), sigma)
    return first.size == states and noise < _BIAS_OF_CAP * (1 - people.kept / people.rows)


def _with_carry(states: States, trends: Trends, compression: Compression) -> States:
    for carry in trends.carries:
        if carry.column == states.name and carry.source not in compression.descriptor.setters:
            of_carried = np.where(carry.codes == NONE, NONE, states.of_codes[carry.codes])
            return replace(states, carried_from=carry.source, of_carried=of_carried)
    return states


def _told_by(public: PublicRows, plan: _Planned, state: State) -> set[str]:
    """The names of the steps that public rows have too."""
    known, order = (
        known_attributes(public, state[TablePlans][-1].encoder),
        plan.times.timeline.column,
    )
    if not (public.has_groups and order in known):
        return set()
    sources = {name: own.states.carried_from or name for name, own in plan.attributes.items()}
    return {order, *(name for name, source in sources.items() if {name, source} <= known)}


@dataclass(frozen=True)
class PlanSteps(Planning):
    """It sets their budget aside, before the marginals take the rest."""

    person: Field

    def plan(self, state: State) -> State:
        table, people, trends = state[TablePlans][-1], state[Contributions], state.get(Trends)
        assert table.compression
        if not trends:
            return state
        compression, descriptor = table.compression, table.descriptor
        order = descriptor.by_name[trends.order]
        settled = {*facts_in(state), *(own.name for own in order.attributes), *descriptor.setters}
        moving = [a.name for a in descriptor.attributes if a.name not in settled and not a.alone]
        sources = {carry.source for carry in trends.carries}
        moving = [name for name in moving if compression.domain[name] > 1 or name in sources]
        ordering = reading(state, trends.order, self.person, table.encoder.columns)
        ordering = replace(ordering, gaps=table.encoder.gaps)

        # More states need more budget. What follows by itself needs only its start.
        weights = {name: math.log2(max(compression.domain[name], 2)) ** 0.7 for name in moving}
        weights |= {name: _FIRSTS_ONLY for name in trends.advancing if name in weights}
        weights[trends.order] = _FIRSTS_ONLY if trends.is_regular else _OF_TIMES
        several = people.weights[1:]
        steps = ordering.rate * (people.rows - people.people)
        length = (people.rows - people.weights[0]) / several.sum() if several.sum() > 0 else 2
        rho = state.spare.rho * (_SHARE + (_MOST_SHARE - _SHARE) / max(len(moving), 1))
        rho *= min(max(steps / ordering.rate / people.rows / _LEAST_STEPS, 0.1), 1)
        bound = {*trends.advancing, *trends.directions, *trends.spells}
        bound |= {name for carry in trends.carries for name in (carry.column, carry.source)}
        skewed = [
            n for n in moving if n not in bound and planning.is_skewed(descriptor.by_name.get(n))
        ]
        each = rho * _OF_PRODUCTS / (sum(weights.values()) + _OF_PRODUCTS * len(skewed))
        far = planning.far_of(ordering.rate * several.sum(), each)
        skewed = skewed if far else []
        weights |= {_products_of(name): _OF_PRODUCTS for name in skewed}
        rhos = {name: rho * own / sum(weights.values()) for name, own in weights.items()}

        line = planning.timeline_of(order, descriptor.rules, trends.is_regular, trends.cuts)
        cells = {name: planning.affordable_cells(steps, length, own) for name, own in rhos.items()}
        if (public := state.get(PublicRows)) and public.has_groups:
            theirs = (public.table.held.mean() - 1) * public.units / _PUBLIC_STEPS_A_CELL
            known = known_attributes(public, table.encoder) & cells.keys()
            cells |= {name: max(cells[name], theirs) for name in known}
        plan = _Planned(ordering, planning.time_steps(line, cells[trends.order]), {}, rhos)
        for name in moving:
            states = _with_carry(
                planning.states_of(compression, name, finely=True), trends, compression
            )
            facts = trends.cuts, cells[name]
            plan.attributes[name] = planning.state_steps(
                states, compression, *facts, moves=name not in trends.advancing
            )
        for name, own in plan.steps.items():
            radius = planning.radius_of(len(own.later), length)
            # Where the noise is slight, fewer people need be clipped.
            slack = steps * math.sqrt(2 * rhos[name]) * ONE / radius / _ENOUGH_SIGMAS
            plan.radii[name] = math.ceil(radius * np.clip(slack, 1, 4))
        for name in skewed:
            key, states = _products_of(name), plan.attributes[name].states
            plan.products[key] = planning.lag_products(states, descriptor.by_name[name], far)
            plan.radii[key] = plan.products[key].radius(max(length - 1, 1))
        return state.plus(plan, Reserved(people=rho))


@dataclass(frozen=True)
class LinkSteps(Stage):
    """Makes the tree, with histories for children."""

    title = "Counting each person's steps"
    takes_spare = True

    person_id: str
    has_max: bool
    """Whether the order column has one that was declared."""

    def statistics(self, state: State) -> Statistics:
        if not (plan := state.get(_Planned)):
            return {}
        return {
            name: ClippedSteps(plan.ordering, own, plan.radii[name], max_rows=MAX_RUN)
            for name, own in (*plan.steps.items(), *plan.products.items())
        }

    def _sizes(self, state: State, line: Timeline, curator: Curator) -> GroupSizes:
        """No more rows than there are times. Only positions go on past those that were seen."""
        table, trends, sizes = state[TablePlans][-1], state[Trends], state[GroupSizes]
        column, names = table.descriptor.by_name[line.column], [*table.descriptor.domain]
        noisy = table.counts[names.index(line.column)]
        blanks = noisy.values[column.blank_codes].sum()
        if has_blanks := blanks > max(PRESENT_SIGMAS * noisy.sigma, _FEW * noisy.values.sum()):
            curator.warn(
                f"About {blanks / noisy.values.sum():.0%} of the rows have no {line.column!r}. "
                "They count in no step, and every synthetic row has one. Filter them out first if "
                "they are of another kind."
            )
        goes_on = trends.is_regular and column.binned and not (self.has_max or has_blanks)
        return sizes.up_to(line.length) if trends.is_unique and not goes_on else sizes

    def _trial(self, state: State, plan: _Planned, rng: np.random.Generator) -> Rows:
        root, compression = people_tree(state, self.person_id), state[TableModels][ROWS].compression
        sizes, facts = state[GroupSizes], facts_in(state)
        widest = max(
            *compression.domain.values(), *(len(a.states) for a in plan.attributes.values()), 1
        )
        count = np.clip(_TRIAL_ROWS[1] / max(len(plan.attributes), 1), *_TRIAL_ROWS)
        count = max(min(count, _TRIAL_CELLS / widest, 2 * sizes.rows), _LEAST_TRIAL_ROWS)
        parents = root.model.draft(max(round(count / sizes.mean(root.model)), 1), rng)
        rows = Rows(compression, Histories(sizes.of_parents(parents, rng).clip(max=MAX_CHOSEN_CAP)))
        rows.add_facts(parents, facts)
        return rows

    def learn(self, state: State, exact: Results, curator: Curator) -> State:
        if not (plan := state.get(_Planned)):
            return state.plus(people_tree(state, self.person_id))
        state = state.plus(self._sizes(state, plan.times.timeline, curator))
        root = people_tree(state, self.person_id)
        trends, (child,), people = state[Trends], root.children, state[Contributions]
        least = float(np.clip(people.rows / _LONG_ROWS, 1, _MOST_PRUNING)) * _SLIGHT
        part = min(curator.remaining * SHAVE / sum(plan.rhos.values()), 1) * SHAVE

        public = state.get(PublicRows)
        known = _told_by(public, plan, state) if public else set()

        def measured(name: str) -> Measured:
            title, scales = (
                f"steps of {name!r}".replace("\\x1f", " "),
                FULL * plan.steps[name].scales,
            )
            noisy = curator.gaussian(title, exact[name], part * plan.rhos[name])
            counts, sigmas, steps = noisy.values / scales, noisy.sigma / scales, plan.steps[name]
            if public and name in known:
                stops = np.cumsum([term.size for term in (*steps.first, *steps.later)]).tolist()
                theirs = public_steps(public, self.statistics(state)[name], state) / scales / ONE
                counts, sigmas = public.pooled(
                    counts / ONE, sigmas / ONE, theirs, [*stops, len(counts)]
                )
                counts, sigmas = counts * ONE, sigmas * ONE
            return Measured(counts, sigmas, plan.radii[name])

        times, attributes = (plan.times, measured(trends.order)), {}
        for name, steps in plan.attributes.items():
            own = measured(name)
            attributes[name] = steps, own._replace(leads=_leads(steps, own, people), least=least)
        correlations: dict[str, tuple[LagProducts, Correlation]] = {}
        for key, products in plan.products.items():
            title = f"products of consecutive {products.name!r}".replace("\\x1f", " ")
            noisy = curator.gaussian(title, exact[key], part * plan.rhos[key])
            correlations[products.name] = products, products.correlation(noisy.values, noisy.sigma)
        rng, model = curator.key.generator("trial histories"), child.model_under(root.model)
        population = Population(model.compression, model.graph, rng)
        trial = self._trial(state, plan, rng)
        sequence = learn_sequence(population, trial, trends, times, attributes, correlations, rng)
        curator.report(across_rows=tuple(facts_of(sequence, trends, model.compression)))
        # Rows that are turned down at random would break their histories.
        node = replace(child.node, model=replace(child.node.model, acceptance={}))
        child = replace(child, node=node, links=(), sequence=sequence)
        return state.plus(replace(root, children=(child,)))
