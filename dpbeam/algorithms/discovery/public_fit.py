"""The stages that take columns from public data where they fit, and learn the others."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dpbeam.algorithms.discovery.columns import FirstCounts, LearnColumns, Learnt
from dpbeam.algorithms.discovery.contributions import units_of
from dpbeam.algorithms.discovery.diagnostics import about
from dpbeam.algorithms.discovery.public_columns import PublicColumn, disagreement, noun_of
from dpbeam.algorithms.discovery.public_data import Adopted, PublicRows
from dpbeam.algorithms.discovery.rare_values import Searched, may_be_searched, rho_to_find
from dpbeam.algorithms.stage import Results, Stage, State, Statistics
from dpbeam.descriptors.columns.base import MAX_LISTED, Column
from dpbeam.descriptors.profile import ColumnProfile
from dpbeam.privacy.accountant import Grant
from dpbeam.privacy.curator import SHAVE, Curator
from dpbeam.privacy.ledger import AS_PUBLIC
from dpbeam.privacy.statistics.contingency import MarginalTable
from dpbeam.privacy.statistics.encoders import RowCodes
from dpbeam.privacy.statistics.marginals import ExactMarginals, Marginals
from dpbeam.privacy.statistics.misfits import Misfits
from dpbeam.privacy.statistics.violations import WEIGHT

_SURE_SIGMAS, _LIKELY_SIGMAS, _ENOUGH_SIGMAS, _FEWEST_SIGMAS = 3.5, 1.0, 4_000, 10
_OF_A_LIST, _OF_A_RANGE, _OF_ANOTHER_LIST = 0.15, 0.02, 0.6
"""Shares of the rows that may not fit. A list that lacks fewer values is mended by the search."""
_BINS_SHARE, _FAR_BINS, _FAR_SIGMAS = 0.35, 0.15, 3
_CHANCE_DISTANCE, _PUBLIC_NOISE = 0.4, 0.2
"""Of a sample of one row: its distance from k even bins, over √k; and the error of a value."""
_LEAST_POINTS, _FEWER_POWER, _OF_A_MEAN_VALUE = 0.25, 0.75, 0.2


class Fit(NamedTuple):
    """How well a public column fits the private one, by noisy counts."""

    misfits: float
    """The share of the rows that have a value or a spelling that it lacks."""
    sigma: float
    distance: float = 0.0
    """Of the two tables' counts in its bins, in total variation."""
    distance_sigma: float = 0.0

    def least_distance(self, sigmas: float) -> float:
        return max(self.distance - sigmas * self.distance_sigma, 0)

    def lacks(self, share: float) -> bool:
        return self.misfits > max(share, _SURE_SIGMAS * self.sigma)


class Fits(dict[str, Fit]):
    """Of each public column that has something to tell."""


def _to_learn(public: PublicRows) -> dict[str, PublicColumn]:
    return {
        name: own
        for name, own in public.columns.items()
        if own.profile.needs_shapes or own.profile.needs_values or own.profile.readings
    }


def _in_bins(public: PublicRows) -> Marginals | None:
    columns = [own.column for own in _to_learn(public).values() if not own.column.is_list]
    sizes = [attribute.size for column in columns for attribute in column.attributes]
    return Marginals(MarginalTable.one_ways(sizes), RowCodes(columns)) if columns else None


@dataclass(frozen=True)
class CheckPublicColumns(Stage):
    """Reads one row of each unit. It comes after the row count."""

    title = "Comparing with the public data"

    @property
    def reads_table(self) -> bool:
        return bool(self.grant.rho)

    def statistics(self, state: State) -> Statistics:
        public = state[PublicRows]
        tests = [(own.profile.field, own.misfits) for own in _to_learn(public).values()]
        statistics = {"misfits": Misfits(tests) if tests else None, "bins": _in_bins(public)}
        return {name: own for name, own in statistics.items() if own}

    def _distances(
        self, public: PublicRows, exact: ExactMarginals, rows: int, curator: Curator, rho: float
    ) -> dict[str, tuple[float, float]]:
        statistic = _in_bins(public)
        assert statistic and isinstance(statistic.encoder, RowCodes)
        theirs = public.table.opened(public.result(statistic).together())
        errors = exact.errors(theirs * rows / len(public.table.held))
        noisy = curator.gaussian("distances from the public bins", errors, rho)
        distances, sigma = noisy.values / (2 * rows), noisy.sigma / (2 * rows)
        names = [column.name for column in statistic.encoder.columns for _ in column.attributes]
        return {name: (distances[np.array(names) == name].max(), sigma) for name in names}

    def learn(self, state: State, exact: Results, curator: Curator) -> State:
        public = state[PublicRows]
        curator.warn(*public.warnings)
        curator.report(assumed_public=(public.title + AS_PUBLIC,))
        if not exact:
            return state.plus(Fits())
        rows, distances = units_of(state), {}
        rho = min(curator.remaining * SHAVE, (_ENOUGH_SIGMAS / rows) ** 2 / 2)
        if "bins" in exact:
            distances = self._distances(public, exact["bins"], rows, curator, _BINS_SHARE * rho)
        name, rho = "cells that the public data lacks", (1 - _BINS_SHARE) * rho
        noisy = curator.gaussian(name, exact["misfits"], rho)
        shares, sigma = noisy.values / WEIGHT / rows, noisy.sigma / WEIGHT / rows
        if sigma * _FEWEST_SIGMAS > 1:
            curator.warn(
                f"The table is too small for this budget: with roughly {about(rows)} units, little "
                "of it shows through the noise, so the output mostly follows the public data."
            )
        fits = zip(_to_learn(public), shares.tolist(), strict=True)
        return state.plus(Fits({n: Fit(own, sigma, *distances.get(n, ())) for n, own in fits}))


def _as_list(profile: ColumnProfile, column: Column) -> Column:
    """Only the values that were found, if they hold enough of the rows to have been a list's."""
    if not (binned := column.binned) or not binned.is_number or binned.listed or profile.bounded:
        return column
    lows, highs, weights = binned.pieces
    if weights[lows == highs].sum() <= _LEAST_POINTS * weights.sum():
        return column
    points = binned.binning.only(lows == highs)
    points = replace(points, edges=tuple(low for low, _, _ in points.pieces[:MAX_LISTED]))
    return replace(binned, binning=points, listed=True, unknown=profile.unknown_label)


@dataclass(frozen=True)
class LearnOtherColumns(LearnColumns):
    """It spends only on the columns that it has to learn."""

    def _is_good(self, own: PublicColumn, fit: Fit, state: State) -> bool:
        """A large table learns its own bins better than a small or distant one could tell them."""
        if own.column.is_list:
            return not fit.lacks(_OF_A_LIST)
        bins = len(own.column.binnings[0])
        error = fit.least_distance(_LIKELY_SIGMAS) / _CHANCE_DISTANCE / bins**0.5
        error = max(error, state[PublicRows].units ** -0.5)
        sigma = math.sqrt(len(self.plan.profiles) / self.grant.rho)
        is_closer = _PUBLIC_NOISE * error * units_of(state) < sigma
        is_far = fit.least_distance(_FAR_SIGMAS) > _FAR_BINS or fit.lacks(_OF_A_RANGE)
        return is_closer and not is_far

    def _adopted(self, state: State) -> dict[str, Column]:
        columns, fits = state[PublicRows].columns, state[Fits].items()
        good = (name for name, fit in fits if self._is_good(columns[name], fit, state))
        return {name: columns[name].scaled(units_of(state)) for name in good}

    def _of_the_rest(self, state: State) -> LearnColumns | None:
        """Fewer columns get more each. Their values get what the others save, if they need it."""
        adopted, plan = self._adopted(state), self.plan
        if not (fields := tuple(own for own in plan.header.fields if own.name not in adopted)):
            return None
        rest = replace(plan, header=replace(plan.header, fields=fields))
        part, rho = len(fields) / len(plan.header.fields), {}
        for step, own in self.rho.items():
            needed = own and min(part * rest.shares.get(step, 0) / plan.shares[step], 1)
            rho[step] = own * needed**_FEWER_POWER * (step != "rows")
        # What a list lacks is likely to be as many values as it has.
        columns, fits = state[PublicRows].columns, state[Fits].items()
        shares = [
            fit.misfits / len({*columns[name].column.labels()})
            for name, fit in fits
            if columns[name].column.is_list and name not in adopted
        ]
        if rho["values"] and shares:
            saved = (self.grant.rho * SHAVE - sum(rho.values())) * (1 - part)
            wanted = (
                rho_to_find(_OF_A_MEAN_VALUE * min(shares) * units_of(state), len(fields))
                - rho["values"]
            )
            rho["values"] += max(min(saved, wanted), 0)
        grant = replace(self.grant, rho=sum(rho.values()))
        return LearnColumns(grant, rest, self.terms, rho, self.feeds_model)

    def statistics(self, state: State) -> Statistics:
        return rest.statistics(state) if (rest := self._of_the_rest(state)) else {}

    def _beside_public(self, column: Column, state: State, curator: Curator) -> Column:
        """One that was learnt. A list gains the public values, unless it is another list."""
        if not (fit := state[Fits].get(column.name)):
            return column
        own = state[PublicRows].columns[column.name]
        if not (any(column.binnings) or column.values or fit.lacks(_OF_ANOTHER_LIST)):
            return own.scaled(units_of(state))  # nothing was found, so it is the best there is
        if noun_of(own.column) != noun_of(column) and (column.binned or column.values):
            curator.warn(disagreement(column.name, noun_of(own.column), noun_of(column)))
            return column
        if fit.lacks(_OF_A_LIST):
            curator.warn(
                f"In {column.name!r}, {min(fit.misfits, 1):.0%} of the cells or more have a value "
                "or a spelling that the public data lacks, so it was learnt from the budget."
            )
        if column.values is None or own.column.values is None:
            return _as_list(own.profile, column) if own.column.is_list else column
        more = {text: 1 for text in own.column.values if text not in column.values}
        return column.with_values(more) if fit.misfits < _OF_ANOTHER_LIST else column

    def columns(self, state: State, exact: Results, curator: Curator) -> Learnt:
        columns, learnt = self._adopted(state), Learnt([], Searched(), FirstCounts())
        if rest := self._of_the_rest(state):
            learnt = rest.columns(state, exact, curator)
        columns |= {own.name: self._beside_public(own, state, curator) for own in learnt.columns}
        lacking = {
            name
            for name, fit in state[Fits].items()
            if columns[name].is_list and fit.misfits > _LIKELY_SIGMAS * fit.sigma
            if state[PublicRows].columns[name].column.is_list
            if may_be_searched(state[PublicRows].columns[name].profile)
        }
        ordered = [columns[name] for name in self.plan.header.names]
        return Learnt(ordered, Searched(learnt.searched | lacking), learnt.first)

    def learn(self, state: State, exact: Results, curator: Curator) -> State:
        adopted = self._adopted(state)
        return super().learn(state, exact, curator).plus(Adopted(adopted))


def beside_public(stages: Sequence[Stage], grant: Grant) -> list[list[Stage]]:
    """The passes that take the place of one that ends by learning every column."""
    (*before, learn), check = stages, CheckPublicColumns(grant)
    assert isinstance(learn, LearnColumns)
    if not learn.reads_table:
        return [[*before, check, learn]]
    return [[*before, check], [LearnOtherColumns(**vars(learn))]]
