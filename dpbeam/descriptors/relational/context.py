"""A table's context: the rows of other tables that each of its rows is modelled beside.

They are its ancestors, the public rows that it or they refer to, and one row of each earlier table
with the same parent as one of those. Real rows and drawn ones find them in the same way.
"""

import itertools
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from dpbeam.descriptors.header import Field
from dpbeam.descriptors.relational.declarations import Reference
from dpbeam.descriptors.relational.schema import RelationalSchema, Table

NONE = -1
"""In place of a row's number, where there is no such row."""
PARENT = Field("(parent)", pa.int64())
"""Tells the groups of siblings apart."""
_MOST_PUBLIC_COLUMNS, _MOST_COLUMNS = 12, 160


class Source(NamedTuple):
    alias: str
    """It leads the names of its columns, as in `students.region`."""
    table: str
    kind: Literal["ancestor", "sibling", "public"]
    through: str
    """The table, or the ancestor, whose rows lead to it."""


def qualified(alias: str, name: str) -> str:
    return f"{alias}.{name}"


def count_field(child: Table) -> Field:
    """A parent's number of children."""
    return Field(f"count({child.name})", pa.int64(), required=True)


def presence_field(reference: Reference) -> Field:
    """Whether a reference within the unit points at a row."""
    return Field(f"has({', '.join(reference.columns)})", pa.bool_(), required=True)


def row_field(alias: str) -> Field:
    """The number of the public row."""
    return Field(f"({alias})", pa.int64(), required=True)


def fields_of(schema: RelationalSchema, table: Table) -> list[Field]:
    """What the model of a private table has. Of a public one, what other models may read."""
    if table.public:
        fields = sorted(table.header.fields, key=lambda field: field.name in table.key)
        return fields[:_MOST_PUBLIC_COLUMNS]
    optional = filter(table.may_be_blank, table.within_unit)
    counts = map(count_field, schema.children(table.name))
    return [*table.modelled, *map(presence_field, optional), *counts]


def public_sources(schema: RelationalSchema, table: Table) -> list[Source]:
    """One for each of `table.to_public`."""
    targets = [own.table for other in schema.private for own in other.to_public]
    return [
        Source(
            own.table if targets.count(own.table) == 1 else ".".join([table.name, *own.columns]),
            own.table,
            "public",
            table.name,
        )
        for own in table.to_public
    ]


def sources_above(schema: RelationalSchema, table: Table) -> list[Source]:
    """Those that siblings share, the nearest first."""
    if not table.parent:
        return []
    parent = schema.tables[table.parent.table]
    earlier = itertools.takewhile(lambda own: own.name != table.name, schema.children(parent.name))
    return [
        Source(parent.name, parent.name, "ancestor", parent.name),
        *public_sources(schema, parent),
        *(Source(own.name, own.name, "sibling", parent.name) for own in earlier),
        *sources_above(schema, parent),
    ]


def context_of(schema: RelationalSchema, table: Table) -> dict[Field, tuple[Source, str]]:
    """Each column of the context, with its source and its name there."""
    columns = (
        (replace(field, name=qualified(source.alias, field.name), label=None), (source, field.name))
        for source in (*public_sources(schema, table), *sources_above(schema, table))
        for field in fields_of(schema, schema.tables[source.table])
    )
    return dict(itertools.islice(columns, _MOST_COLUMNS))


class Linkage:
    """Which rows of a database go with which. A table's rows are in the order of their parents."""

    def __init__(self, schema: RelationalSchema) -> None:
        self._schema = schema
        self.parents: dict[str, np.ndarray] = {}
        """For each child table, each row's parent."""
        self.samples: dict[str, np.ndarray] = {}
        """For each child table, one row of each parent."""
        self.public: dict[str, np.ndarray] = {}
        """For each alias, the public row of each row that refers to it."""

    def ancestors(self, table: str, ancestor: str, rows: np.ndarray) -> np.ndarray:
        while table != ancestor:
            parent = self._schema.tables[table].parent
            assert parent
            table, rows = parent.table, self.parents[table][rows]
        return rows

    def rows_of(self, source: Source, table: str, rows: np.ndarray) -> np.ndarray:
        """The source's row for each of these rows of a table."""
        rows = self.ancestors(table, source.through, rows)
        if source.kind == "ancestor":
            return rows
        return (self.public if source.kind == "public" else self.samples)[source.alias][rows]


def one_group_of_each(units: np.ndarray, sizes: np.ndarray, tickets: np.ndarray) -> np.ndarray:
    """For each unit, its parent with children that has the least ticket. `units` ascend."""
    able = np.flatnonzero(sizes)
    order = able[np.lexsort([tickets[able], units[able]])]
    return order[np.diff(units[order], prepend=NONE) > 0]
