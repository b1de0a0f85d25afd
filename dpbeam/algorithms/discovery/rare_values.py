"""A second search for values, by the units that the first left without theirs.

The first search shares a row among all its columns, and reads one row of each person. Here a unit
backs only the values that the descriptor lacks. Most rows lack one at most, so each counts almost
in full, in all columns at once. A person backs several values of each column.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import pyarrow.compute as pc

from dpbeam.algorithms.discovery.public_data import Adopted
from dpbeam.algorithms.discovery.size_check import NoisyRows
from dpbeam.algorithms.stage import Results, Stage, State, Statistics
from dpbeam.descriptors.column_spec import DATETIMES
from dpbeam.descriptors.columns.base import MAX_LISTED, MAX_VALUE_BYTES, Column
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.header import Field
from dpbeam.descriptors.parsing.cells import Cells
from dpbeam.descriptors.profile import ColumnProfile
from dpbeam.privacy.accountant import Grant
from dpbeam.privacy.bounding import TELLING_ROWS
from dpbeam.privacy.curator import SHAVE, Curator
from dpbeam.privacy.statistics.value_counts import WEIGHT, LabelledUnits, Labels, SetUnion

_LEAST_ROWS_A_VALUE = 10
NEGLIGIBLE_SHARE = 0.0005
"""There is no second search if the first finds every value with this share of the rows."""
_CHECK_SHARE, _FEW_NAMES, _FEW_NUMBERS = 0.07, 0.8, 15
"""Of the grant, and then of the units that one value needs."""
_LEAST_FOR_PEOPLE = 0.2
"""Of the grant, for one column of many."""
_THRESHOLD_SIGMAS, _NOT_RARE = 7, 0.015


class Searched(frozenset[str]):
    """The columns whose values get a second search."""


class _NothingToFind:
    pass


def rho_to_find(rows: float, columns: int) -> float:
    """About what it costs to find every value that has so many rows, in so many columns."""
    return columns * (_THRESHOLD_SIGMAS / max(rows, 1)) ** 2 / 2


def may_be_searched(profile: ColumnProfile) -> bool:
    """Whether the column may turn out to be a list of values that nobody declared."""
    spec = profile.spec
    unbounded = spec.min is None and spec.max is None
    return profile.needs_values and unbounded and spec.type not in DATETIMES


def worth_searching(profile: ColumnProfile, column: Column, distinct: float, rows: int) -> bool:
    """A column of near-unique values has nothing to find, and would dilute every row."""
    return may_be_searched(profile) and column.is_list and distinct < rows / _LEAST_ROWS_A_VALUE


def _is_short_scale(column: Column) -> bool:
    """Its rare values are small numbers, which the public list has looked for already."""
    return any(own.maximum - own.minimum < MAX_LISTED for own in column.binnings)


def _lacking(column: Column) -> Labels:
    """The values that `column` has no code for."""

    def is_lacking(cells: Cells) -> np.ndarray:
        lengths = pc.binary_length(cells.texts).fill_null(MAX_VALUE_BYTES + 1).to_numpy()
        lost = np.isin(column.encode(cells.texts)[0], list(column.attributes[0].lost))
        return lost & (lengths <= MAX_VALUE_BYTES)

    return Labels.where(Field(column.name, column.stored), is_lacking)


@dataclass(frozen=True)
class FindRareValues(Stage):
    """Spends more of its grant, the more columns there are to search."""

    title = "Looking for rarer values"

    by_person: bool = False
    is_last: bool = False
    """Whether no model follows, to use what this leaves."""
    max_rows: int = 1
    """Of a unit, where one norm covers all columns."""

    def _columns(self, state: State) -> dict[int, Column]:
        columns = state[DatasetDescriptor].columns
        return dict(enumerate(column for column in columns if column.name in state[Searched]))

    def grant_for(self, searched: float) -> Grant:
        """What it spends on searching this share of the columns."""
        least = _LEAST_FOR_PEOPLE
        share = least + (1 - least) * searched if self.by_person else math.sqrt(searched)
        share = 1 if self.is_last else share
        return replace(self.grant, rho=self.grant.rho * share * SHAVE)

    def union(self, state: State) -> SetUnion | None:
        if not (labels := {i: _lacking(column) for i, column in self._columns(state).items()}):
            return None
        width = len(state[DatasetDescriptor].columns)
        grant = self.grant_for(len(labels) / width)
        if adopted := state.get(Adopted):  # it may take what those columns have saved
            most = self.grant_for(min((len(labels) + len(adopted)) / width, 1)).rho
            wanted = rho_to_find(_NOT_RARE * state[NoisyRows], len(labels) if self.by_person else 1)
            grant = replace(grant, rho=max(grant.rho, min(wanted, most)))
        if self.by_person:
            return SetUnion(labels, grant, "values that many people use", max_rows=TELLING_ROWS)
        return SetUnion(labels, grant, "rarer values", across_columns=True, max_rows=self.max_rows)

    def with_check(self) -> tuple["CountLacking", "FindRareValues"]:
        """A stage for an earlier pass, and this one with the rest of the grant."""
        rho = self.grant.rho * SHAVE
        search = replace(self, grant=replace(self.grant, rho=(1 - _CHECK_SHARE) * rho))
        return CountLacking(Grant(self.grant.name, _CHECK_SHARE * rho), search), search

    def statistics(self, state: State) -> Statistics:
        union = None if state.get(_NothingToFind) else self.union(state)
        return {"values": union} if union else {}

    def learn(self, state: State, exact: Results, curator: Curator) -> State:
        descriptor, columns = state[DatasetDescriptor], self._columns(state)
        found: dict[int, dict[str, float]] = {number: {} for number in columns}
        for group, values in exact["values"].release(curator).items() if exact else ():
            for text, noisy in values.items():
                number, value = (group, text) if self.by_person else text.split(":", 1)
                found[int(number)][value] = round(noisy / WEIGHT, 3)
        for column, values in zip(columns.values(), found.values(), strict=True):
            descriptor = descriptor.with_column(column.with_values(values))
        return state.plus(descriptor)


@dataclass(frozen=True)
class CountLacking(Stage):
    """It calls the search off where too few units lack a value for any to be found."""

    title = "Looking for rarer values"

    search: FindRareValues

    def statistics(self, state: State) -> Statistics:
        if not (union := self.search.union(state)):
            return {}
        is_short = {i: _is_short_scale(own) for i, own in self.search._columns(state).items()}
        lists = [
            [own for i, own in union.labels.items() if is_short[i] == kind]
            for kind in (False, True)
        ]
        return {"lacking": LabelledUnits(lists, max_rows=union.max_rows)}

    def learn(self, state: State, exact: Results, curator: Curator) -> State:
        if not (union := self.search.union(state)):
            return state
        noisy = curator.gaussian(
            "units that lack a value", exact["lacking"], self.grant.rho * SHAVE
        )
        (names, numbers), needed = noisy.values, union.threshold.threshold / WEIGHT
        is_worth = names > _FEW_NAMES * needed or numbers > _FEW_NUMBERS * needed
        return state if is_worth else state.plus(_NothingToFind())
