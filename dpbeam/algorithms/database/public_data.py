"""Joins public data as the private tables are joined, so that the same statistics count it."""

from collections.abc import Mapping

import pyarrow as pa

from dpbeam.algorithms.database.passes import Database
from dpbeam.algorithms.database.plan import DatabasePlan
from dpbeam.algorithms.discovery.public_data import PublicData, PublicRows
from dpbeam.algorithms.stage import State
from dpbeam.descriptors.relational import context
from dpbeam.descriptors.relational.schema import RelationalSchema, Table
from dpbeam.errors import UserError
from dpbeam.privacy.bounding import MAX_CHOSEN_CAP
from dpbeam.privacy.joining import by_unit, join
from dpbeam.privacy.public import public_key


def _has(schema: RelationalSchema, data: Mapping[str, PublicData], table: Table) -> set[str]:
    """What it tells of one table: cells, counts of children, and references to public rows."""
    if table.name not in data:
        return set()
    names = {name for name in table.header.names if data[table.name].namesake(name)}
    children = (own for own in schema.children(table.name) if own.name in data)
    optional = (own for own in table.within_unit if own.table in data and names >= {*own.columns})
    references = zip(table.to_public, context.public_sources(schema, table), strict=True)
    return names | {
        *(context.count_field(own).name for own in children),
        *(context.presence_field(own).name for own in optional),
        *(context.row_field(own.alias).name for r, own in references if names >= {*r.columns}),
    }


def _others(schema: RelationalSchema, data: Mapping[str, PublicData], table: Table) -> set[str]:
    found = _has(schema, data, table) - {*table.header.names}
    for field, (source, name) in context.context_of(schema, table).items():
        is_public = source.kind == "public"
        known = _has(schema, data, schema.tables[source.through if is_public else source.table])
        found |= (
            {field.name}
            if (context.row_field(source.alias).name if is_public else name) in known
            else set()
        )
    return found


def with_public_rows(database: Database, plan: DatabasePlan) -> Database:
    """Each table that public data has starts with those rows in its state."""
    schema, data, states = plan.schema, plan.public_data, {}
    if not data:
        return database
    tables = {
        own.name: pa.table(data[own.name].aligned(own.header.fields))
        for own in schema.private
        if own.name in data
    }
    listed = {name: own.rows for name, own in database.public.items()}
    orders = {name: own.unit for name, own in plan.tables.items()}
    try:
        pieces = next(iter(by_unit(schema, tables, 1)), {})
        joined = join(schema, pieces, listed, orders, public_key())
    except UserError as error:
        raise UserError(f"In the public data: {error}", error.spent) from None
    for name, own in ((name, plan.tables[name]) for name in tables):
        view = joined.view(name, context.context_of(schema, own.of), MAX_CHOSEN_CAP)
        if view is None:
            raise UserError(
                f"In the public data, no row of {name!r} hangs from a unit. Check its keys.",
                (0.0, 0.0),
            )
        profiles = own.discovery.profiles if own.has_columns else ()
        others = frozenset(_others(schema, data, own.of))
        facts = {"has_groups": True, "order": own.of.order_by, "others": others}
        states[name] = State().plus(PublicRows.of(data[name], view, profiles, **facts))  # type: ignore[arg-type]
    return Database(schema, database.public, states)
