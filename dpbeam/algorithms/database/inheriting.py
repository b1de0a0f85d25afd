"""The columns of a table's context, and the stages that lend some of them to its own model.

Rules can then read them. In a history, they are also the facts that each step depends on.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dpbeam.algorithms.database.passes import Database
from dpbeam.algorithms.database.references import Popularities
from dpbeam.algorithms.discovery.static_columns import StaticColumns
from dpbeam.algorithms.pgm.measurements import estimate_total
from dpbeam.algorithms.stage import Planning, State
from dpbeam.algorithms.table.compression import Compression, TablePlans
from dpbeam.algorithms.table.merging import Merge, merge_codes
from dpbeam.descriptors.columns.base import Column
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.relational.context import Source, context_of, qualified
from dpbeam.descriptors.relational.schema import Table
from dpbeam.privacy.curator import Noisy

_MOST_FOR_RULES = 24
_FINE, _ROUGH = 1 / 3_000, 1 / 5
"""Of the rows. Lent codes are merged as under the first noise, and trusted as the second."""


class Lent(NamedTuple):
    """A column of the context."""

    column: Column
    """Under its qualified name."""
    source: Source
    shares: list[np.ndarray]
    """Of each attribute, by code, among the rows of its own table."""

    @property
    def bare_name(self) -> str:
        return self.column.name.removeprefix(qualified(self.source.alias, ""))


class Facts(frozenset[str]):
    """The columns of the context that a history depends on."""


def shares_of(merge: Merge) -> np.ndarray:
    merge = merge.apart or merge
    counts = merge.spread(merge.counts.clip(1e-9), 0)
    return counts / counts.sum()


def lent_columns(state: State, table: Table) -> dict[str, Lent]:
    """Those that vary, the nearest first. Each table's columns must have been counted."""
    database, found = state[Database], {}
    for own, (source, name) in context_of(database.schema, table).items():
        if source.kind == "public":
            public = database.public[source.table]
            if not (column := public.descriptor.by_name.get(name)):
                continue
            through = state if source.through == table.name else database.states[source.through]
            weights = through[Popularities][source.alias].weights[:-1] + 1e-12
            codes, weights = public.draft.codes, weights / weights.sum()
            shares = [np.bincount(codes[a.name], weights, a.size) for a in column.attributes]
        else:
            (plan,) = database.states[source.table][TablePlans]
            column = plan.descriptor.by_name.get(name)
            if not (column and plan.compression) or column.attributes[0].alone:
                continue
            shares = [shares_of(plan.compression.merges[a.name]) for a in column.attributes]
        if min(own.max() for own in shares) < 1 - _FINE:
            found[own.name] = Lent(replace(column, name=own.name), source, shares)
    return found


def _with_inherited(state: State, lent: Mapping[str, Lent]) -> State:
    """With these in place of any that the table had. It has no gaps yet."""
    whole, (table,) = state[DatasetDescriptor], state[TablePlans]
    assert table.compression
    own = [column for column in table.encoder.columns if column.name not in whole.inherited]
    classes = table.descriptor.columns[
        len(table.descriptor.columns) - bool(table.encoder.classes) :
    ]
    columns = [each.column for each in lent.values()]
    descriptor = replace(table.descriptor, columns=(*own, *columns, *classes), inherited=(*lent,))

    counts = dict(zip(table.descriptor.domain, table.counts, strict=True))
    merges, total = dict(table.compression.merges), estimate_total(table.compression.measurements)
    total = max(total, 1.0)
    for column, _, shares in lent.values():
        for attribute, places, part in zip(
            column.attributes, column.positions(), shares, strict=True
        ):
            merge = merge_codes(attribute, places, total * part, _FINE * total, table.bands)
            merges[attribute.name] = replace(merge, sigmas=0 * merge.sigmas + _ROUGH * total)
            counts[attribute.name] = Noisy(total * part, table.counts[0].sigma)
    merges = {name: merges[name] for name in descriptor.domain}
    table = replace(
        table,
        descriptor=descriptor,
        encoder=replace(table.encoder, columns=[*own, *columns]),
        counts=[counts[name] for name in descriptor.domain],
        compression=Compression.of(descriptor, merges, table.compression.key_tag),
    )
    kept = (column for column in whole.columns if column.name not in whole.inherited)
    whole = replace(whole, columns=(*kept, *columns), inherited=(*lent,))
    return state.plus(whole, TablePlans([table]))


def known_first(table: Table, lent: Mapping[str, Lent]) -> dict[str, Lent]:
    """A history is drawn before its own references to public rows."""
    return {
        name: own
        for name, own in lent.items()
        if not (table.order_by and own.source.through == table.name)
    }


@dataclass(frozen=True)
class InheritForRules(Planning):
    """Dates come first, and columns with the name of one of the table's own."""

    table: Table

    def plan(self, state: State) -> State:
        names = self.table.header.names
        lent = known_first(self.table, lent_columns(state, self.table))
        schema = state[Database].schema

        def is_able(own: Lent) -> bool:
            is_stored = own.bare_name in schema.tables[own.source.table].header.names
            return is_stored and own.source.kind != "sibling"

        def rank(own: Lent) -> tuple[bool, ...]:
            return own.bare_name not in names, not own.column.seconds, own.column.is_list

        chosen = sorted(filter(is_able, lent.values()), key=rank)[:_MOST_FOR_RULES]
        return _with_inherited(state, {own.column.name: own for own in chosen})


@dataclass(frozen=True)
class KeepInherited(Planning):
    """Keeps those that a rule names, and a history's facts."""

    table: Table

    def plan(self, state: State) -> State:
        named = {name for rule in state[DatasetDescriptor].rules for name in rule.columns}
        named |= state.get(Facts) or set()
        lent = {n: own for n, own in lent_columns(state, self.table).items() if n in named}
        state = _with_inherited(state, lent)
        return state.plus(StaticColumns(lent)) if self.table.order_by else state


class PoolInherited(Planning):
    """The model need know only whether each has a value. Ties see to the rest."""

    def plan(self, state: State) -> State:
        (table,) = state[TablePlans]
        assert table.compression
        merges = dict(table.compression.merges)
        for column in map(table.descriptor.by_name.__getitem__, table.descriptor.inherited):
            for part, attribute in enumerate(column.attributes):
                codes = len(column.binnings[part]) if column.binned else attribute.size
                merges[attribute.name] = merges[attribute.name].pooled(codes)
        compression = Compression.of(table.descriptor, merges, table.compression.key_tag)
        return state.plus(TablePlans([replace(table, compression=compression)]))
