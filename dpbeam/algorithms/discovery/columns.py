"""The stage that learns a descriptor: each column's type, spelling, and values or bins."""

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dpbeam.algorithms.discovery import diagnostics
from dpbeam.algorithms.discovery.public_partitions import TEXTS, PublicPartitions, alarm_levels
from dpbeam.algorithms.discovery.quantities import Planner, with_binnings
from dpbeam.algorithms.discovery.rare_values import NEGLIGIBLE_SHARE, Searched, worth_searching
from dpbeam.algorithms.discovery.size_check import CountRows, NoisyRows
from dpbeam.algorithms.discovery.unique_values import Distinct, are_unique, on_unique, with_new_ids
from dpbeam.algorithms.stage import Results, Stage, State, Statistics
from dpbeam.descriptors.columns.base import Column
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.evidence import Evidence
from dpbeam.descriptors.header import Header
from dpbeam.descriptors.profile import ColumnProfile, profiles_of
from dpbeam.descriptors.schema import Origin, Schema
from dpbeam.errors import UserError
from dpbeam.privacy.accountant import Grant, Terms
from dpbeam.privacy.curator import SHAVE, Curator
from dpbeam.privacy.exact import Exact
from dpbeam.privacy.statistics.base import Statistic
from dpbeam.privacy.statistics.magnitudes import Magnitudes, Quantity
from dpbeam.privacy.statistics.value_counts import ExactValues, Labels, ValueCounts, most_frequent

ROWS_SHARE = 0.004
_SHARES = {"shapes": 0.04, "values": 0.15, "distinct": 0.008, "quantiles": 0.08, "public": 0.08}
"""The share of a whole synthesis that each step gets when every column needs it."""
_MOST_FOR_QUANTILES = 0.13
"""A small table's number columns may take this much, however many other columns are declared."""
_MARGINALS_SHARE = 0.6
"""About what the model gets. It measures some two marginals a column."""


class FirstCount(NamedTuple):
    """Of a value that was released because this count passed the threshold."""

    rows: float
    sigma: float
    threshold: float


class FirstCounts(dict[str, dict[str, FirstCount]]):
    """By column and value."""


class Learnt(NamedTuple):
    columns: list[Column]
    searched: Searched
    first: FirstCounts


@dataclass(frozen=True)
class Discovery:
    """What there is to learn about some columns, and the share of a synthesis that it is worth."""

    header: Header
    schema: Schema
    thorough: bool = False
    """Whether to count doubtful values again, and keep a reserve for a small table's quantiles."""
    order: str | None = None
    """The column that orders each person's rows."""
    may_be_ids: frozenset[str] = frozenset()
    """The columns that get new ids, if nearly all their values turn out to be unique."""

    @functools.cached_property
    def profiles(self) -> tuple[ColumnProfile, ...]:
        return profiles_of(self.header, self.schema)

    def counts_shapes(self, profile: ColumnProfile) -> bool:
        return profile.needs_shapes or (profile.wants_shapes and self._discovers)

    @functools.cached_property
    def _discovers(self) -> bool:
        """Whether the job has a threshold anyway, and forms that no earlier job has checked."""
        has_threshold = any(own.needs_shapes or own.needs_values for own in self.profiles)
        return has_threshold and not self.schema.origin

    @functools.cached_property
    def shares(self) -> dict[str, float]:
        def part(needs: Iterable[object]) -> float:
            return sum(map(bool, needs)) / len(self.profiles)

        values = part(profile.needs_values for profile in self.profiles)
        needed = {
            "shapes": part(map(self.counts_shapes, self.profiles)),
            "values": values,
            "distinct": values,
            "quantiles": part(profile.readings for profile in self.profiles),
            "public": values * self.thorough,
        }
        shares = {step: _SHARES[step] * amount for step, amount in needed.items()}
        shares["rows"] = ROWS_SHARE * any(needed.values())
        if self.thorough and shares["quantiles"]:
            shares["reserve"] = _MOST_FOR_QUANTILES - shares["quantiles"]
        return shares

    @property
    def share(self) -> float:
        return sum(self.shares.values())

    @property
    def thresholds(self) -> bool:
        """Whether it needs a δ."""
        return bool(self.shares["shapes"] or self.shares["values"])

    def stages(
        self,
        grant: Grant,
        terms: Terms,
        checks: Sequence[Stage] = (),
        *,
        least_rows: int = 0,
        feeds_model: bool = False,
    ) -> list[Stage]:
        """They share a pass. `checks` come after the row count, and before any dearer step."""
        if self.share and not grant.rho:
            raise UserError(
                f"The allotment {grant.name!r} is empty, but the schema leaves something to learn. "
                "Give it a share above 0."
            )
        terms.check_inherited(self.schema.origin)
        rho = {
            step: own and grant.rho * SHAVE * own / self.share for step, own in self.shares.items()
        }
        rest = replace(grant, rho=grant.rho - rho["rows"])
        learn = LearnColumns(rest, self, terms, rho, feeds_model)
        for counts in learn.value_counts().values():
            _ = counts.threshold  # refuses a grant without a δ, before any work
        count = [CountRows(Grant(grant.name, rho["rows"]), least_rows)] if self.share else []
        return [*count, *checks, learn]


@dataclass(frozen=True)
class LearnColumns(Stage):
    """Reads one row of each unit."""

    title = "Learning the columns"

    plan: Discovery
    terms: Terms
    rho: dict[str, float]
    """Of each step."""
    feeds_model: bool
    """Whether a model of rows follows, and gets what this does not need."""

    @property
    def reads_table(self) -> bool:
        return bool(self.plan.share)

    def value_counts(self) -> dict[str, ValueCounts]:
        profiles = dict(enumerate(self.plan.profiles))
        shapes = {
            i: Labels(p.field, p.shapes) for i, p in profiles.items() if self.plan.counts_shapes(p)
        }
        values = {
            i: Labels.where(p.field, p.may_be_values) for i, p in profiles.items() if p.needs_values
        }
        steps = {
            "shapes": (shapes, "types and spellings", ()),
            "values": (values, "common values", TEXTS),
        }
        return {
            step: ValueCounts(
                labels, Grant(self.grant.name, self.rho[step], self.grant.delta / 2), name, listed
            )
            for step, (labels, name, listed) in steps.items()
            if labels
        }

    def statistics(self, state: State) -> Statistics:
        profiles = enumerate(self.plan.profiles)
        quantities = {
            i: Quantity(p.field, p.readings, p.quantity) for i, p in profiles if p.readings
        }
        statistics: dict[str, Statistic] = {**self.value_counts()}
        return statistics | ({"magnitudes": Magnitudes(quantities)} if quantities else {})

    def _values(
        self, exact: ExactValues, rows: int, curator: Curator
    ) -> tuple[dict[int, dict[str, int]], FirstCounts]:
        """Each column's released values, with those of the public list."""
        values = exact.release(curator)
        public = PublicPartitions(exact.release_listed(curator))
        public.count_again([exact.listed(i) for i in values], rows, self.rho["public"], curator)
        first, passed = FirstCounts(), (exact.threshold.sigma, exact.threshold.threshold)
        level = np.mean(alarm_levels(len(values)))
        listed = zip(values, public.counts, public.found(), public.sigmas[:, 0], strict=True)
        for index, counts, found, sigma in listed:
            more = {TEXTS[place]: round(counts[place]) for place in np.flatnonzero(found)}
            own = {text: FirstCount(count, *passed) for text, count in values[index].items()}
            own |= {text: FirstCount(count, sigma, level * sigma) for text, count in more.items()}
            first[self.plan.profiles[index].field.name] = own
            values[index] = most_frequent([*values[index].items(), *more.items()])
        return values, first

    def _review(
        self,
        columns: list[Column],
        evidence: list[Evidence],
        exact: ExactValues,
        rows: int,
        curator: Curator,
    ) -> Searched:
        """Give unique values new ids, warn of lost ones, and name the columns to search again."""
        asking = [i for i, profile in enumerate(self.plan.profiles) if profile.needs_values]
        distinct = Exact.concatenate([exact.distinct(index) for index in asking])
        noisy = curator.gaussian("distinct values", distinct, self.rho["distinct"])
        threshold, searched = exact.threshold.threshold, set()
        may_search = self.feeds_model and threshold > NEGLIGIBLE_SHARE * rows
        for index, count in zip(asking, noisy.values.tolist(), strict=True):
            column = columns[index]
            profile = self.plan.profiles[index]
            least, distinct_values = count - 2 * noisy.sigma, Distinct(count, noisy.sigma, rows)
            if are_unique(column, evidence[index], distinct_values):
                if column.name in self.plan.may_be_ids:
                    columns[index] = with_new_ids(column, evidence[index], distinct_values)
                curator.warn(*on_unique(columns[index], profile))
                continue
            if self.terms.person_id:
                is_searched = column.values is not None
            else:
                is_searched = may_search and worth_searching(profile, column, least, rows)
            searched |= {column.name} if is_searched else set()
            if not is_searched:
                curator.warn(*diagnostics.on_values(column, evidence[index], rows, threshold))
        return Searched(searched)

    def _planner(self, rows: int, values: ExactValues | None, curator: Curator) -> Planner:
        left = curator.remaining - (curator.grant.rho - self.grant.rho)
        most, columns = left - self.rho["distinct"], len(self.plan.profiles)
        for_marginals = _MARGINALS_SHARE * self.terms.rho
        return Planner(
            rows=rows,
            sigma_of_values=values.threshold.sigma if values else 0.0,
            sigma_of_marginals=math.sqrt(columns / for_marginals) if for_marginals else math.inf,
            least_rho=self.rho["quantiles"] if self.feeds_model else most,
            most_rho=most,
        )

    def columns(self, state: State, exact: Results, curator: Curator) -> Learnt:
        header, profiles, counted = self.plan.header, self.plan.profiles, exact.get("values")
        rows = int(state[NoisyRows]) if self.reads_table else 0
        shapes = exact["shapes"].release(curator) if "shapes" in exact else {}
        values, first = self._values(counted, rows, curator) if counted else ({}, FirstCounts())
        evidence = [
            Evidence(profile, header.separator, shapes.get(i), values.get(i), curator.warn)
            for i, profile in enumerate(profiles)
        ]
        month_first = sum(item.month_first_lead() for item in evidence) > 0
        for item in evidence:
            item.month_first = month_first
            if item.profile.field.name == self.plan.order:
                item.as_order()
        columns = [item.column() for item in evidence]
        planner = self._planner(rows, counted, curator)
        columns = with_binnings(profiles, columns, values, exact, curator, planner)
        searched = (
            self._review(columns, evidence, counted, rows, curator) if counted else Searched()
        )
        units = "people" if self.terms.person_id else "rows"
        curator.warn(*diagnostics.on_table(columns, rows, counted and counted.threshold, units))
        return Learnt(columns, searched, first)

    def learn(self, state: State, exact: Results, curator: Curator) -> State:
        (columns, searched, first), header = self.columns(state, exact, curator), self.plan.header
        if not (self.terms.person_id or self.plan.schema.origin or self.plan.schema.lenient):
            curator.warn(*diagnostics.on_unchecked_ids(self.plan.profiles))
        schema, public = self.plan.schema.only(header), header.assumed_public
        if schema.columns and not schema.origin:
            public += (f"the schema's declarations for {list(schema.columns)}",)
        public += ("the schema's rules",) * bool(schema.rules)
        curator.report(assumed_public=public, inherited=schema.origin)
        ruled = {name: schema.spec(name) for rule in schema.rules for name in rule.columns}
        descriptor = DatasetDescriptor(
            tuple(columns),
            int(state[NoisyRows]) if self.reads_table else None,
            Origin.total([self.terms.origin if self.reads_table else None, schema.origin]),
            curator.key.tag,
            schema.rules,
            {n: (s.min, s.max) for n, s in ruled.items() if (s.min, s.max) != (None, None)},
        )
        return state.plus(descriptor, searched, first)
