"""The ties that a table may have, and the statistics that count them."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dpbeam.algorithms.database.classes import affordable_classes, lent_classes, own_classes
from dpbeam.algorithms.database.donors import Classes
from dpbeam.algorithms.database.inheriting import Lent, lent_columns, shares_of
from dpbeam.algorithms.database.passes import Database
from dpbeam.algorithms.discovery.contributions import Contributions, cap_of
from dpbeam.algorithms.discovery.size_check import NoisyRows
from dpbeam.algorithms.stage import State
from dpbeam.algorithms.table.compression import TablePlans
from dpbeam.descriptors.columns.base import Column
from dpbeam.descriptors.relational.context import public_sources
from dpbeam.descriptors.relational.schema import Table
from dpbeam.privacy.statistics.contingency import MarginalTable
from dpbeam.privacy.statistics.encoders import PairCodes, RowCodes
from dpbeam.privacy.statistics.marginals import Marginals

OWN = ""
"""In place of an alias, for the table's own columns."""
_MOST_TIES, _FINER, _MOST_CLASSES = 12_000, 3, 40

_SLIGHT, _LONG_ROWS, _MOST_PRUNING = 0.02, 2_000_000, 4
"""A tie takes longer to draw than a column, so a very long table keeps only the telling ones."""


class Axis(NamedTuple):
    classes: Classes
    alias: str | None
    """Of the choice that settles it. None if it is known before the table is drawn."""
    bare_name: str
    of_codes: np.ndarray
    """About the share of the rows with each code."""
    is_fine: bool
    """Whether the attribute has a coarser axis too. A fine table pays where it is sparse."""

    @property
    def shares(self) -> np.ndarray:
        return np.bincount(self.classes.of_codes, self.of_codes)


class Candidates:
    """Each axis that a choice settles, with each that is known by then; and with itself, among
    siblings. All of it follows from noisy counts."""

    def __init__(self, state: State, table: Table, rho: float) -> None:
        """`rho` is about what one tie will be measured with."""
        self.table, self.cap, people = table, cap_of(state), state.get(Contributions)
        self.rows = max(people.kept if people else int(state[NoisyRows]), 1)
        whole = people.rows if people else self.rows
        self.least_error = _SLIGHT * float(np.clip(whole / _LONG_ROWS, 1, _MOST_PRUNING))
        """In L1, as a share of the rows."""
        self.sigma = self.cap / math.sqrt(2 * rho)
        self.lent, count = lent_columns(state, table), affordable_classes(self.rows, self.sigma)
        aliases = [source.alias for source in public_sources(state[Database].schema, table)]
        self.choices = [OWN, *aliases] if table.order_by else [*aliases, OWN]
        """In the order in which they are made."""
        self.axes: list[Axis] = []
        """Those that are known sooner come first."""
        self._count, self.encoder = count, RowCodes([own.column for own in self.lent.values()])
        for plan in state.get(TablePlans) or ():
            assert plan.compression
            descriptor, merges = plan.descriptor, plan.compression.merges
            own = [c for c in plan.encoder.columns if c.name not in descriptor.inherited]
            self.encoder = RowCodes([*own, *self.encoder.columns], gaps=plan.encoder.gaps)
            for column in [*own, *(gap.column for gap in plan.encoder.gaps)]:
                for part, (name, merge) in enumerate(
                    (a.name, merges[a.name]) for a in column.attributes
                ):
                    if not column.attributes[part].alone:
                        classes = functools.partial(own_classes, column, part, merge)
                        self._add(classes, OWN, name, shares_of(merge))
        for lent in self.lent.values():
            alias = lent.source.alias if lent.source.through == table.name else None
            for part, shares in enumerate(lent.shares):
                self._add(
                    functools.partial(lent_classes, lent, part), alias, lent.bare_name, shares
                )
        self.axes.sort(key=self._rank)

    def _add(
        self, classes: Callable[[int], Classes], alias: str | None, name: str, shares: np.ndarray
    ) -> None:
        coarse, fine = classes(self._count), classes(min(_FINER * self._count, _MOST_CLASSES))
        self.axes += [Axis(coarse, alias, name, shares, False)] * (len(coarse) > 1)
        self.axes += [Axis(fine, alias, name, shares, True)] * (len(fine) > 1.5 * len(coarse))

    def _rank(self, axis: Axis) -> int:
        return -1 if axis.alias is None else self.choices.index(axis.alias)

    def pairs(self, *, facts: bool = False) -> list[tuple[int, int]]:
        """The known axis comes first. With `facts`, the pairs of a history and its context; a
        history has no other ties of its own columns."""
        settled = [
            place
            for place, axis in enumerate(self.axes)
            if axis.alias is not None and (axis.alias == OWN and bool(self.table.order_by)) == facts
        ]
        pairs = [
            (given, own)
            for given, axis in enumerate(self.axes)
            for own in settled
            if self._rank(axis) < self._rank(self.axes[own])
        ]
        names = [axis.classes.name for axis in self.axes if axis.is_fine]
        finest = [axis.is_fine or axis.classes.name not in names for axis in self.axes]
        coarse = [pair for pair in pairs if not any(self.axes[p].is_fine for p in pair)]
        fine = [
            p
            for p in pairs
            if all(finest[own] for own in p) and any(self.axes[o].is_fine for o in p)
        ]
        return [*coarse[:_MOST_TIES], *fine[: _MOST_TIES // _FINER] * (not facts)]

    @functools.cached_property
    def among_siblings(self) -> list[int]:
        is_history = bool(self.table.order_by)
        axes = enumerate(
            self.axes if self.table.parent and self.table.max_rows_per_parent != 1 else ()
        )
        settled = ((p, a) for p, a in axes if a.alias or (a.alias == OWN and not is_history))
        return [place for place, axis in settled if not axis.is_fine]

    def _codes(self, axes: Sequence[Axis]) -> RowCodes:
        wanted = {axis.classes.name.partition("\x1f")[0] for axis in axes}
        gaps = [
            gap for gap in self.encoder.gaps if any(a.classes.name == gap.column.name for a in axes)
        ]
        wanted |= {name for gap in gaps for name in gap.formula.columns}
        columns = [c for c in self.encoder.columns if c.name in wanted]
        names = [a.name for c in [*columns, *(gap.column for gap in gaps)] for a in c.attributes]
        lookups = [(names.index(axis.classes.name), axis.classes.of_codes) for axis in axes]
        return RowCodes(columns, gaps=gaps).through(lookups)

    def layout(self, pairs: Sequence[tuple[int, int]]) -> MarginalTable:
        return MarginalTable([len(axis.classes) for axis in self.axes], pairs)

    def of_pairs(self, pairs: Sequence[tuple[int, int]]) -> Marginals:
        return Marginals(self.layout(pairs), self._codes(self.axes), max_rows=self.cap)

    def of_siblings(self) -> Marginals:
        """Whether two siblings agree, in each of `among_siblings`."""
        axes = [self.axes[place] for place in self.among_siblings]
        sizes = [part for axis in axes for part in (*[len(axis.classes)] * 2, 2)]
        table = MarginalTable(sizes, [(3 * place + 2,) for place in range(len(axes))])
        return Marginals(table, PairCodes(self._codes(axes)), max_rows=max(self.cap, 2))

    def namesakes(self) -> list[tuple[Lent, Lent]]:
        """Each column that is known first, with one of a public table that has its name."""
        lists = [own for own in self.lent.values() if len(own.column.attributes) == 1]
        ranks = {alias: place for place, alias in enumerate(self.choices)}
        return [
            (given, own)
            for own in lists
            for given in lists
            if own.source.through == self.table.name and given.source.kind != "sibling"
            if ranks.get(given.source.alias, -1) < ranks[own.source.alias]
            if given.bare_name == own.bare_name
        ]


def coded_alike(given: Lent, own: Lent) -> tuple[Column, Column]:
    return given.column, replace(given.column, name=own.column.name, stored=own.column.stored)


def are_namesakes(one: Axis, other: Axis) -> bool:
    return one.bare_name == other.bare_name
