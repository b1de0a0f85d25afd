"""The stage that looks for rules in a sample of the rows, and plans how the model keeps them."""

import math
from dataclasses import dataclass

import numpy as np

from dpbeam.algorithms.discovery.contributions import units_of
from dpbeam.algorithms.discovery.static_columns import StaticColumns
from dpbeam.algorithms.rules import across, dependencies, equations, exclusions, lattices, orders
from dpbeam.algorithms.rules.search import Search
from dpbeam.algorithms.sequences.trends import Trends
from dpbeam.algorithms.stage import Results, Stage, State, Statistics
from dpbeam.algorithms.table.compression import TablePlans
from dpbeam.algorithms.table.merging import PRESENT_SIGMAS
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.draft import Draft
from dpbeam.descriptors.rules import Order
from dpbeam.privacy.curator import Curator
from dpbeam.privacy.statistics.row_sample import RowSample

_FINDERS = (
    lattices.find_lattices,
    across.find_equations,
    orders.find_time_zones,
    equations.find_equations,
    dependencies.find_clusters,
    dependencies.find_dependencies,
    exclusions.find_missing_together,
    orders.find_orders,
    orders.find_narrow_differences,
    across.find_orders,
    dependencies.find_narrow_supports,
    exclusions.find_exclusions,
)
"""Those whose rules take a column out of the model come first."""
_SAMPLE_ROWS, _SAMPLE_CELLS, _CHANCE_ROWS = 100_000, 2_500_000, 8_000
_PICK_SHARE, _MOST_PICK_SHARE = 0.0008, 0.0025
"""Of the whole budget."""
_MANY_LOST = 0.01
_TABLE_SIGMAS, _FEWEST_TABLES = 260, 3
"""A dependency costs about as much as one count of all rows that is so many times its noise."""
_SCALES, _FEWEST_SCALES, _MOST_SCALES = 130, 80, 2_000
"""The sample's rows, in noise scales of a pick. With too few, no rule could be told from chance."""


class Chances(dict[str, float]):
    """For each rule that was found, the share of rows that would break it by chance."""


class ChildCounts(frozenset[str]):
    """The columns that hold a row's number of children. No rule works one out."""


class SearchedInPublic(frozenset[str]):
    """The columns whose rules were looked for in public data."""


def chance_rows(state: State, rows: int) -> Draft:
    """Independent draws from the noisy 1-way marginals."""
    compression, rng = state[TablePlans][-1].compression, np.random.default_rng(0)
    assert compression
    draft = compression.independent_draft(rows, rng)
    draft.settle(draft.columns, rng)
    return draft


def varied_share(chance: Draft, name: str) -> float:
    """The share of the rows that do not have this column's commonest value."""
    values = chance.amounts.get(name, chance.codes[name])
    return float(1 - np.unique(values, return_counts=True)[1].max() / chance.rows)


def _made_up(state: State) -> set[str]:
    table = state[TablePlans][-1]
    return {
        attribute.name
        for attribute, noisy in zip(table.descriptor.attributes, table.counts, strict=True)
        for code in attribute.lost & attribute.replaced.keys()
        if noisy.values[code] > max(_MANY_LOST * noisy.values.sum(), PRESENT_SIGMAS * noisy.sigma)
    }


def _drawn_from(state: State) -> dict[str, set[str]]:
    """An age may be worked out from a date of birth and the time. Nothing gives the time itself."""
    descriptor = state[DatasetDescriptor]
    held = {name: set[str]() for name in (*descriptor.inherited, *(state.get(ChildCounts) or ()))}
    if not (trends := state.get(Trends)):
        return held
    held |= {name: set() for name in trends.held(descriptor.by_name)}
    facts = {trends.order, *state[StaticColumns], *descriptor.inherited}
    return held | dict.fromkeys(trends.advancing, facts)


def _within_reach(descriptor: DatasetDescriptor, state: State) -> DatasetDescriptor:
    """Without the found rules that only a history's fixed columns could be changed to keep."""
    running, static = {*_drawn_from(state)} - {*descriptor.setters}, state.get(StaticColumns) or ()
    order = [(trends.order,)] if (trends := state.get(Trends)) else []
    return descriptor.without_rules(
        {
            rule.text
            for rule in descriptor.rules
            if rule.text in descriptor.found and rule.columns not in order
            if running.intersection(rule.columns) and running.union(static).issuperset(rule.columns)
        }
    )


@dataclass(frozen=True)
class FindRules(Stage):
    """It spends on each rule that it finds, so a table that has none pays little."""

    title = "Looking for rules"
    takes_spare = True

    whole_rho: float
    """Of the job."""
    share: float
    """The most that it takes of what is left."""
    searches: bool
    """If not, it only plans for the declared rules."""

    def _sample_rows(self, state: State) -> float:
        width = len(state[DatasetDescriptor].attributes)
        return min(units_of(state), _SAMPLE_ROWS, _SAMPLE_CELLS / max(width, 1))

    def _pick_rho(self, rows: float) -> float:
        def rho(scales: float) -> float:
            return (scales / rows) ** 2 / 8

        share = np.clip(rho(_SCALES) / self.whole_rho, _PICK_SHARE, _MOST_PICK_SHARE)
        return min(float(share) * self.whole_rho, rho(_MOST_SCALES))

    def _can_search(self, state: State) -> bool:
        rows = self._sample_rows(state)
        return self.searches and rows * math.sqrt(8 * self._pick_rho(rows)) >= _FEWEST_SCALES

    def statistics(self, state: State) -> Statistics:
        descriptor = state[DatasetDescriptor]
        if not (self._can_search(state) or descriptor.rules):
            return {}
        columns = [column for column in descriptor.columns if column.attributes]
        return {"sample": RowSample(columns, self._sample_rows(state) / units_of(state))}

    def learn(self, state: State, exact: Results, curator: Curator) -> State:
        descriptor = state[DatasetDescriptor]
        own = {column.name for column in descriptor.columns if column.attributes}
        unsearched = own.difference(state.get(SearchedInPublic) or (), descriptor.inherited)
        if self.searches and unsearched and not self._can_search(state):
            curator.warn(
                "The table is too small to find its rules at this budget, so rows may contradict "
                "themselves. Declare rules in a schema, or raise epsilon."
            )
        if not exact:
            return state.plus(Chances())
        sample, rows = exact["sample"], self._sample_rows(state)
        rho, most = self._pick_rho(rows), self.share * curator.remaining
        if rows < units_of(state) and rho < most:  # copies of one row are all in, or all out
            rows = max(curator.gaussian("rows in the sample", sample.size(), rho / 4).values[0], 1)
        tables = max(int(most / (_TABLE_SIGMAS / units_of(state)) ** 2 * 2), _FEWEST_TABLES)
        search = Search(
            descriptor,
            sample,
            float(rows),
            chance_rows(state, _CHANCE_ROWS),
            curator,
            pick_rho=rho,
            most_rho=most,
            most_tables=tables + len(descriptor.lookups),
            static=state.get(StaticColumns) or (),
            made_up=_made_up(state),
            counts=state.get(ChildCounts) or (),
            drawn_from=_drawn_from(state),
        )
        with np.errstate(all="ignore"):  # a column may hold any float
            equations.solve_declared(search)
            for rule in search.descriptor.rules:
                if isinstance(rule, Order) and rule.text not in descriptor.found:
                    orders.model_by_gaps(search, rule)
            for find in _FINDERS if self._can_search(state) else ():
                find(search)
        return state.plus(_within_reach(search.descriptor, state), Chances(search.chances))
