"""The stage that counts how often each row of a public table is referred to."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dpbeam.algorithms.database.passes import Database
from dpbeam.algorithms.database.public import PublicTable
from dpbeam.algorithms.discovery.contributions import cap_of
from dpbeam.algorithms.discovery.diagnostics import about
from dpbeam.algorithms.discovery.public_data import PublicRows
from dpbeam.algorithms.discovery.smoothing import smoothed
from dpbeam.algorithms.mechanisms.banding import banded
from dpbeam.algorithms.pgm.priors import Expected, posteriors
from dpbeam.algorithms.pgm.simplex import onto_simplex
from dpbeam.algorithms.stage import Results, Stage, State, Statistics
from dpbeam.algorithms.table.merging import PRESENT_SIGMAS
from dpbeam.descriptors.relational.context import public_sources, row_field
from dpbeam.descriptors.relational.declarations import Reference
from dpbeam.descriptors.relational.schema import Table
from dpbeam.errors import UserError
from dpbeam.privacy.bounding import TELLING_ROWS
from dpbeam.privacy.curator import SHAVE, Curator, Noisy
from dpbeam.privacy.exact import Exact
from dpbeam.privacy.joining import DANGLING
from dpbeam.privacy.keys import Keys
from dpbeam.privacy.statistics.base import Statistic
from dpbeam.privacy.statistics.contingency import MarginalTable
from dpbeam.privacy.statistics.databases import RepeatedNumbers, WholeNumbers
from dpbeam.privacy.statistics.marginals import Marginals

_REPEATS_SHARE, _COLUMNS_SHARE, _MANY_ROWS, _BANDS = 0.1, 0.5, 100, 16
_STRAYS, _STRAY_SIGMAS, _LEAST_WEIGHT, _RAKING_ROUNDS = 0.01, 2.5, 0.02, 5


class Popularity(NamedTuple):
    weights: np.ndarray
    """About how many rows refer to each public row, and then how many to none."""
    is_distinct: bool
    """Whether no two siblings refer to one row."""


class Popularities(dict[str, Popularity]):
    """By alias."""


def _bands(public: PublicTable) -> list[np.ndarray]:
    """For each attribute, each row's band."""
    found = []
    for column in public.descriptor.columns:
        for attribute, places in zip(column.attributes, column.positions(), strict=True):
            codes = public.draft.codes[attribute.name]
            order, starts = banded(np.bincount(codes, minlength=attribute.size), places, _BANDS)
            ranks = np.argsort(order)[codes]
            found.append(np.searchsorted(starts[1:], ranks, "right") if starts else codes)
    return [np.unique(own, return_inverse=True)[1] for own in found]


def _raked(weights: np.ndarray, bands: list[np.ndarray], noisy: Noisy) -> np.ndarray:
    """Each row's own count is so noisy that those of its bands say more."""
    ends = np.cumsum([own.max() + 1 for own in bands])[:-1]
    counts = [
        onto_simplex(own, weights.sum()) + noisy.sigma / 8 for own in np.split(noisy.values, ends)
    ]
    for own, wanted in [*zip(bands, counts, strict=True)] * _RAKING_ROUNDS:
        weights = weights * (wanted / np.bincount(own, weights).clip(1e-12))[own]
    return weights


@dataclass(frozen=True)
class CountReferences(Stage):
    """Each row within the cap is in one cell of a histogram, and each unit in one of another."""

    title = "Counting the references to public tables"

    table: Table

    def _targets(self, state: State) -> Mapping[str, tuple[Reference, PublicTable]]:
        database = state[Database]
        pairs = zip(public_sources(database.schema, self.table), self.table.to_public, strict=True)
        return {source.alias: (own, database.public[source.table]) for source, own in pairs}

    def statistics(self, state: State) -> Statistics:
        statistics: dict[str, Statistic] = {}
        for alias, (_, public) in self._targets(state).items():
            own, sizes = row_field(alias), [len(public.rows) - DANGLING]
            table, encoder = MarginalTable.one_ways(sizes), WholeNumbers([own], sizes, DANGLING)
            statistics[f"rows {alias}"] = Marginals(table, encoder, max_rows=cap_of(state))
            if self.table.parent:
                statistics[f"repeats {alias}"] = RepeatedNumbers(own, max_rows=TELLING_ROWS)
        return statistics

    def _weights(
        self,
        name: str,
        own: Reference,
        public: PublicTable,
        exact: Exact,
        curator: Curator,
        theirs: Expected | None,
    ) -> np.ndarray:
        """`theirs` are the counts in public data."""
        bands = _bands(public) if len(public.rows) > _MANY_ROWS else []
        rho = curator.remaining * SHAVE
        noisy = curator.gaussian(name, exact, rho * (1 - _COLUMNS_SHARE * bool(bands)))
        (dangling, blank), counts = noisy.values[:2], noisy.values[2:].astype(float)
        least = PRESENT_SIGMAS * noisy.sigma
        may_be_blank = self.table.may_be_blank(own)
        if dangling > least:
            curator.warn(
                f"About {about(dangling)} rows have {list(own.columns)} that name no row of "
                f"{own.table!r}. They come out {'blank' if may_be_blank else 'as its other rows'}."
            )
        none = may_be_blank * float(blank * (blank > least) + dangling * (dangling > least))
        named = ~Keys.of(public.rows, own.to, markers=False).is_blank
        if not (named.any() or may_be_blank):
            raise UserError(f"The public table {own.table!r} has no row to refer to. Fill it.")
        if not named.any():
            return np.append(0 * counts, 1.0)
        total = max(counts.sum(), noisy.sigma)
        if bands:
            parts = [exact[2:].regroup(own, own.max() + 1) for own in bands]
            by_band = curator.gaussian(
                f"{name}, in bands", Exact.concatenate(parts), rho * _COLUMNS_SHARE
            )
            total = max(by_band.values.sum() / len(bands), by_band.sigma)
        if theirs and theirs.counts.any():
            theirs = theirs._replace(counts=theirs.counts * total / theirs.counts.sum())
            weights = onto_simplex(posteriors([(counts, noisy.sigma, theirs)])[0].values, total)
        else:
            weights = onto_simplex(smoothed(counts, noisy.sigma, in_order=False), total)
        weights += _LEAST_WEIGHT * min(noisy.sigma, total / len(counts))
        return np.append((_raked(weights, bands, by_band) if bands else weights) * named, none)

    def learn(self, state: State, exact: Results, curator: Curator) -> State:
        found, targets = Popularities(), self._targets(state)
        rho = self.grant.rho * SHAVE / len(targets)
        for alias, (reference, public) in targets.items():
            own = curator.allot(self.grant.name, rho)
            is_distinct = False
            if self.table.parent:
                kinds = exact[f"repeats {alias}"]
                noisy = own.gaussian(f"siblings that repeat {alias!r}", kinds, _REPEATS_SHARE * rho)
                apart, repeating = noisy.values
                strays = _STRAYS * apart + _STRAY_SIGMAS * noisy.sigma
                is_distinct = bool(repeating < strays < apart / 4)
                is_distinct |= {*self.table.key} == {*self.table.parent.columns, *reference.columns}
            name, counts = f"references to {alias!r}", exact[f"rows {alias}"][0]
            given, theirs = state.get(PublicRows), None
            if given and row_field(alias).name in given.others:
                result = given.result(self.statistics(state)[f"rows {alias}"])
                theirs = Expected(given.table.opened(result[0])[2:], given.worth(cap_of(state)))
            weights = self._weights(name, reference, public, counts, own, theirs)
            found[alias] = Popularity(weights, is_distinct)
        return state.plus(found)
