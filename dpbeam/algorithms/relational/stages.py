"""The stages that model people as two tables: one of persons, and one of their capped rows.

A person is one row of the first, so facts about them cost a sensitivity of 1. The second repeats
those facts beside each row, so that rows can depend on them.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from dpbeam.algorithms.discovery.contributions import Contributions
from dpbeam.algorithms.discovery.static_columns import StaticColumns
from dpbeam.algorithms.mechanisms.state import MEAN_ABSOLUTE_NORMAL
from dpbeam.algorithms.pgm.domain import sum_out
from dpbeam.algorithms.pgm.measurements import combine_repeats
from dpbeam.algorithms.relational.correlation import learn_correlations, pairs_of_rows
from dpbeam.algorithms.relational.tree import Child, GroupSizes, Node
from dpbeam.algorithms.stage import Planning, Results, Stage, State, Statistics
from dpbeam.algorithms.table.compression import TablePlan, TablePlans
from dpbeam.algorithms.table.fitting import TableModels
from dpbeam.algorithms.table.model import TRIAL_ROWS, TableModel
from dpbeam.descriptors.columns.base import Column
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.privacy.curator import Curator
from dpbeam.privacy.statistics.encoders import RowCodes

PERSONS, ROWS = "persons", "rows"
_PERSONS_SHARE = (0.1, 0.9)
"""From one static column of many, to all of them."""
_CLASSES = (2, 8)
_WEAKEST_LINK = 0.02


def _classes(sizes: Contributions, rho: float) -> tuple[int, ...]:
    """Classes of sizes, each with a like share of people and rows together."""
    count = int(np.clip(math.sqrt(sizes.people * math.sqrt(rho)) / 6, *_CLASSES))
    of_rows = sizes.weights * sizes.sizes
    mass = sizes.weights / sizes.weights.sum() + of_rows / of_rows.sum()
    used = np.flatnonzero(mass)
    classes = ((np.cumsum(mass) - mass / 2)[used] / 2 * count).astype(int)
    return (1, *(used[1:][np.diff(classes) > 0] + 1).tolist())


@dataclass(frozen=True)
class PlanPeople(Planning):
    """Plans the two tables, and shares the budget between them by how many columns are static."""

    person_id: str
    rho: float
    """About what the two will have."""

    def plan(self, state: State) -> State:
        whole, found, static = state[DatasetDescriptor], state[Contributions], state[StaticColumns]
        sizes = GroupSizes(f"{self.person_id}\x1frows", found.weights, _classes(found, self.rho))

        def table(name: str, columns: list[Column], max_rows: int, share: float) -> TablePlan:
            return TablePlan(
                name=name,
                descriptor=replace(whole, columns=(*columns, sizes.column), rows=sizes.rows),
                encoder=RowCodes(columns, sizes.classes),
                max_rows=max_rows,
                share=share,
            )

        modelled = [column for column in whole.columns if column.attributes]
        own = [column for column in modelled if column.name in static]
        least, most = _PERSONS_SHARE
        width = sum(len(column.attributes) for column in own)
        share = width and least + (most - least) * (width / len(whole.attributes)) ** 1.5
        tables = table(PERSONS, own, 1, share), table(ROWS, modelled, found.cap, 1 - share)
        return state.plus(sizes, TablePlans(tables if own else tables[1:]))


def _links(model: TableModel, facts: list[str]) -> tuple[str, ...]:
    """The facts that some measured marginal ties to a changing column, the strongest first.

    Each link narrows the rows that a parent can be handed, which costs those with many rows their
    correlations. So a tie counts only as far as it exceeds the marginal's noise.
    """
    names, strengths = model.compression.names_of_axes, dict.fromkeys(facts, 0.0)
    for measured in combine_repeats(model.measurements):
        clique = measured.clique
        own = [place for place, axis in enumerate(clique) if names[axis] in facts]
        for place in own if len(own) < len(clique) else ():
            shares = model.graph.marginal(clique) / model.graph.total
            # Given the clique's other facts: a fact may matter only beside them.
            rest = tuple(other for other in range(len(clique)) if other not in own)
            of_facts = shares.sum(rest, keepdims=True)
            apart = of_facts / of_facts.sum(place, keepdims=True).clip(1e-300)
            gap = np.abs(shares - apart * np.expand_dims(sum_out(shares, (place,)), place)).sum()
            noise = np.minimum(MEAN_ABSOLUTE_NORMAL * measured.sigma / model.graph.total, shares)
            tie = math.sqrt(max(gap**2 - noise.sum() ** 2, 0)) / 2
            strengths[names[clique[place]]] = max(strengths[names[clique[place]]], tie)
    ranked = sorted(facts, key=lambda name: -strengths[name])
    return tuple(name for name in ranked if strengths[name] > _WEAKEST_LINK)


def facts_in(state: State) -> list[str]:
    """The attributes of the persons' table."""
    (*persons, rows), static = state[TablePlans], state[StaticColumns]
    if persons:
        return list(persons[0].descriptor.domain)
    inherited = (column for column in rows.descriptor.columns if column.name in static)
    return [*(a.name for own in inherited for a in own.attributes), state[GroupSizes].attribute]


def people_tree(state: State, person_id: str) -> Node:
    """The persons, and their rows tied to the facts about them."""
    models, sizes, names = state[TableModels], state[GroupSizes], state[DatasetDescriptor].names
    own = tuple(name for name in names if name in (person_id, *state[StaticColumns]))
    rows = Node(tuple(name for name in names if name not in own), models[ROWS])
    child = Child(rows, sizes, _links(models[ROWS], facts_in(state)))
    return Node(own, models.get(PERSONS) or sizes.alone(), (child,))


@dataclass(frozen=True)
class JoinTables(Planning):
    """Makes the tree, with rows that are no more alike in one person than in others."""

    person_id: str

    def plan(self, state: State) -> State:
        return state.plus(people_tree(state, self.person_id))


@dataclass(frozen=True)
class LinkTables(Stage):
    """Makes the tree: ties the rows to their persons, and measures how alike one's rows are."""

    title = "Comparing each person's rows"

    person_id: str

    def _changing(self, state: State) -> list[int]:
        compression, facts = state[TablePlans][-1].compression, facts_in(state)
        assert compression
        sizes = enumerate(compression.domain.items())
        return [axis for axis, (name, size) in sizes if name not in facts and size > 1]

    def statistics(self, state: State) -> Statistics:
        axes = self._changing(state)
        return {"pairs": pairs_of_rows(state[TablePlans][-1], axes)} if axes else {}

    def learn(self, state: State, exact: Results, curator: Curator) -> State:
        root = people_tree(state, self.person_id)
        (child,), persons, sizes = root.children, root.model, state[GroupSizes]
        if exact:
            # As many rows as a shard has: how well targets are met depends on that.
            count, rng = max(min(sizes.rows, TRIAL_ROWS), 1), curator.key.generator("trial people")
            parents = persons.draft(min(max(round(count / sizes.mean(persons)), 1), count), rng)
            groups = sizes.draw(parents, count, rng)
            linked = child.draw_linked(parents, np.repeat(np.arange(len(groups)), groups), rng)
            attributes = list(child.node.model.compression.domain)
            found = learn_correlations(
                exact["pairs"], self._changing(state), attributes, (*linked, groups), curator
            )
            child = replace(child, correlations=found)
        return state.plus(replace(root, children=(child,)))
