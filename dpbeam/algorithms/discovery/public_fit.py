"""The stages that take columns from public data where they fit, and learn the others."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from dpbeam.algorithms.discovery.columns import FirstCounts, LearnColumns, Learnt
from dpbeam.algorithms.discovery.diagnostics import about
from dpbeam.algorithms.discovery.public_columns import disagreement, noun_of
from dpbeam.algorithms.discovery.public_data import PublicRows
from dpbeam.algorithms.discovery.rare_values import Searched, may_be_searched
from dpbeam.algorithms.discovery.size_check import NoisyRows
from dpbeam.algorithms.discovery.tails import KnownTails
from dpbeam.algorithms.stage import Results, Stage, State, Statistics
from dpbeam.descriptors.columns.base import Column
from dpbeam.privacy.accountant import Grant
from dpbeam.privacy.curator import SHAVE, Curator
from dpbeam.privacy.statistics.misfits import Misfits
from dpbeam.privacy.statistics.violations import WEIGHT

_SURE_SIGMAS, _LIKELY_SIGMAS, _ENOUGH_SIGMAS, _FEWEST_SIGMAS = 3.5, 1.0, 4_000, 10
_OF_A_LIST, _OF_A_RANGE, _OF_ANOTHER_LIST = 0.15, 0.02, 0.6
"""Shares of the rows that may not fit. A list that lacks fewer values is mended by the search."""
_PUBLIC_NOISE, _USUAL_UNITS = 0.2, 5_000
"""A public table's counts are off by this many roots of its units, and it has some bias too."""


class MisfitShares(dict[str, tuple[float, float]]):
    """By column: the noisy share of the rows that the public one does not fit, and its noise."""


def _to_learn(public: PublicRows) -> list[str]:
    profiles = {name: own.profile for name, own in public.columns.items()}
    return [n for n, own in profiles.items() if own.needs_shapes or own.needs_values or own.readings]


@dataclass(frozen=True)
class CheckPublicColumns(Stage):
    """Reads one row of each unit. It comes after the row count."""

    title = "Comparing with the public data"

    @property
    def reads_table(self) -> bool:
        return bool(self.grant.rho)

    def statistics(self, state: State) -> Statistics:
        columns = map(state[PublicRows].columns.__getitem__, _to_learn(state[PublicRows]))
        tests = [(own.profile.field, own.misfits) for own in columns]
        return {"misfits": Misfits(tests)} if tests else {}

    def learn(self, state: State, exact: Results, curator: Curator) -> State:
        public = state[PublicRows]
        curator.warn(*public.warnings)
        curator.report(assumed_public=(f"{public.title}, which was given as public data",))
        if not exact:
            return state.plus(MisfitShares())
        rows = max(state[NoisyRows], 1)
        rho = min(curator.remaining * SHAVE, (_ENOUGH_SIGMAS / rows) ** 2 / 2)
        noisy = curator.gaussian("cells that the public data lacks", exact["misfits"], rho)
        shares, sigma = noisy.values / WEIGHT / rows, noisy.sigma / WEIGHT / rows
        if sigma * _FEWEST_SIGMAS > 1:
            curator.warn(
                f"The table is too small for this budget: with roughly {about(rows)} units, little "
                "of it shows through the noise, so the output mostly follows the public data."
            )
        names = _to_learn(public)
        return state.plus(MisfitShares({n: (s, sigma) for n, s in zip(names, shares, strict=True)}))


@dataclass(frozen=True)
class LearnOtherColumns(LearnColumns):
    """It spends only on the columns that it has to learn."""

    def _adopted(self, state: State) -> dict[str, Column]:
        """A large table learns its own bins better than a small or distant one could tell them."""
        public, rows, adopted = state[PublicRows], state[NoisyRows], {}
        error = _PUBLIC_NOISE * math.sqrt(1 / public.units + 1 / _USUAL_UNITS)
        sigma = math.sqrt(len(self.plan.profiles) / (2 * self.grant.rho / 2 or math.inf))
        for name, (share, noise) in state[MisfitShares].items():
            own = public.columns[name]
            is_list = own.column.is_list
            most = max((_OF_A_LIST if is_list else _OF_A_RANGE), _SURE_SIGMAS * noise)
            if share < most and (is_list or sigma > error * rows):
                adopted[name] = own.scaled(rows)
        return adopted

    def _of_the_rest(self, state: State) -> LearnColumns | None:
        """Fewer columns get more each, as in the second search."""
        adopted, plan = self._adopted(state), self.plan
        if not (fields := tuple(own for own in plan.header.fields if own.name not in adopted)):
            return None
        rest = replace(plan, header=replace(plan.header, fields=fields))
        part = len(fields) / len(plan.header.fields)
        rho = {
            step: own and own * math.sqrt(min(part * rest.shares.get(step, 0) / plan.shares[step], 1))
            for step, own in self.rho.items()
        }
        grant = replace(self.grant, rho=sum(own for step, own in rho.items() if step != "rows"))
        return LearnColumns(grant, rest, self.terms, rho, self.feeds_model)

    def statistics(self, state: State) -> Statistics:
        return rest.statistics(state) if (rest := self._of_the_rest(state)) else {}

    def _beside_public(self, column: Column, state: State, curator: Curator) -> Column:
        """One that was learnt. A list gains the public values, unless it is another list."""
        if column.name not in state[MisfitShares]:
            return column
        theirs = state[PublicRows].columns[column.name].column
        share, noise = state[MisfitShares][column.name]
        if noun_of(theirs) != noun_of(column) and (column.binned or column.values):
            curator.warn(disagreement(column.name, noun_of(theirs), noun_of(column)))
        elif share > max(_OF_A_LIST, _SURE_SIGMAS * noise):
            curator.warn(
                f"In {column.name!r}, {min(share, 1):.0%} of the cells or more have a value or a "
                "spelling that the public data lacks, so it was learnt from the budget."
            )
        if column.values is None or theirs.values is None or share > _OF_ANOTHER_LIST:
            return column
        return column.with_values({own: 1 for own in theirs.values if own not in column.values})

    def columns(self, state: State, exact: Results, curator: Curator) -> Learnt:
        adopted, rest = self._adopted(state), self._of_the_rest(state)
        learnt = rest.columns(state, exact, curator) if rest else Learnt([], Searched(), FirstCounts())
        found = {own.name: self._beside_public(own, state, curator) for own in learnt.columns}
        lacking = {
            name
            for name, (share, noise) in state[MisfitShares].items()
            if name in adopted and adopted[name].is_list and share > _LIKELY_SIGMAS * noise
            if may_be_searched(state[PublicRows].columns[name].profile)
        }
        columns = [(found | adopted)[name] for name in self.plan.header.names]
        return Learnt(columns, Searched(learnt.searched | lacking), learnt.first)

    def learn(self, state: State, exact: Results, curator: Curator) -> State:
        return super().learn(state, exact, curator).plus(KnownTails(self._adopted(state)))


def beside_public(stages: Sequence[Stage], grant: Grant) -> list[list[Stage]]:
    """The passes that take the place of one that ends by learning every column."""
    (*before, learn), check = stages, CheckPublicColumns(grant)
    assert isinstance(learn, LearnColumns)
    if not learn.reads_table:
        return [[*before, check, learn]]
    return [[*before, check], [LearnOtherColumns(**vars(learn))]]
