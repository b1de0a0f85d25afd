"""Public data for a database: some of the same tables, with the same keys, or an earlier model."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from dpbeam.algorithms.database.model import DatabaseModel, most_units_in_memory
from dpbeam.algorithms.database.plan import DatabasePlan
from dpbeam.algorithms.discovery.public_data import PublicData, namesake_in
from dpbeam.descriptors.header import Header
from dpbeam.descriptors.relational.schema import RelationalSchema, Table
from dpbeam.errors import UserError
from dpbeam.formats.source import Source
from dpbeam.local.public_data import (
    Locate,
    PublicInput,
    PublicLike,
    Rows,
    check_apart,
    local_path,
    lowest,
    most_rows,
    on_earlier,
    open_public,
    shared_header,
    tickets_of,
    worth_of,
)
from dpbeam.privacy.keys import Keys
from dpbeam.privacy.public import public_key

_TIMES_DRAWN = 3


def open_public_tables(given: PublicLike, locate: Locate = local_path) -> PublicInput | None:
    """A dict of tables or of their paths, a DatabaseModel, or the path of one."""
    if not isinstance(given, Mapping):
        return open_public(given, locate)
    opened = {name: own for name, table in given.items() if (own := open_public(table, locate))}
    paths = tuple(path for own in opened.values() for path in own.paths)
    return PublicInput("a set of tables", {n: own.content for n, own in opened.items()}, paths)


def _keys(table: Table, header: Header, columns: tuple[str, ...], title: str) -> list[str]:
    found = {name: namesake_in(header, name) for name in columns}
    for name in (name for name, own in found.items() if not own):
        raise UserError(
            f"In the public data, {title}, {table.name!r} lacks the key {name!r}. Add it, or "
            "leave that table out."
        )
    return [own.name for own in found.values() if own]


def _sampled(
    schema: RelationalSchema, tables: Mapping[str, Rows], title: str
) -> dict[str, PublicData]:
    """Whole units. A row takes its parent's ticket, so it is kept only with that."""
    found: dict[str, tuple[Header, pa.Table, np.ndarray]] = {}
    limit = 1.0
    for table in (own for own in schema.private if own.name in tables):
        header = shared_header(tables[table.name].header, table.header.names)
        own, parent = _keys(table, header, table.key, title), table.parent
        if parent and parent.table not in found:
            raise UserError(
                f"The public data, {title}, has {table.name!r} but not {parent.table!r}, which it "
                "hangs from. Add that table, with its key at least."
            )
        if parent:
            above, rows, tickets = found[parent.table]
            names = _keys(schema.tables[parent.table], above, parent.to, title)
            keys = (
                Keys.of(rows.to_batches()[0], names).cells if len(rows) else pa.nulls(0, "string")
            )
            own, tickets = _keys(table, header, parent.columns, title), np.append(tickets, 1)
        ticketed = (
            (
                batch,
                tickets[Keys.of(batch, own).among(keys)]
                if parent
                else tickets_of(Keys.of(batch, own)),
            )
            for batch in tables[table.name].batches(header.names)
        )
        *kept, below = lowest(ticketed, most_rows(len(header.fields)))
        found[table.name], limit = (header, *kept), min(limit, below)  # type: ignore[assignment]
    return {
        name: PublicData(title=title, header=header, rows=rows.filter(tickets < limit))
        for name, (header, rows, tickets) in found.items()
        if (tickets < limit).any()
    }


def _drawn(model: DatabaseModel, title: str, schema: RelationalSchema) -> dict[str, PublicData]:
    sampler = model._sampler
    most = min(most_rows(1) / max(sampler.mean_rows.values()), most_units_in_memory(sampler))
    drawn = sampler.whole(max(int(min(_TIMES_DRAWN * model.rows, most)), 1), public_key(), True)
    tables = {
        name: Rows(model.schema.tables[name].header.select(rows.column_names), rows)
        for name, rows in drawn.items()
    }
    root = sampler.tables[model.schema.unit].sampler
    units, found = worth_of(root) if root else model.rows, _sampled(schema, tables, title)
    warnings = on_earlier(title, model.ledger)
    return {
        name: replace(own, units=units, is_drawn=True, warnings=warnings * (name == schema.unit))
        for name, own in found.items()
    }


def with_public_tables(
    plan: DatabasePlan, public: PublicInput | None, private: Mapping[str, Source | pa.Table | None]
) -> DatabasePlan:
    if public is None:
        return plan
    title, schema = public.title, plan.schema
    content: Any = public.content
    if isinstance(content, DatabaseModel):
        found = _drawn(content, title, schema)
    elif isinstance(content, Mapping) and all(isinstance(own, Rows) for own in content.values()):
        for table in (own for own in schema.private if own.name in content):
            check_apart(
                content[table.name],
                private[table.name],
                table.header,
                f"{title}, in {table.name!r}",
            )
        found = _sampled(schema, content, title)
    else:
        raise UserError(
            f"The public data, {title}, is not of a database. Give tables by their names, or the "
            "model of a database."
        )
    if not found:
        raise UserError(
            f"The public data, {title}, has no rows for any private table. Name its tables as "
            f"these are: {[own.name for own in schema.private]}."
        )
    return replace(plan, public_data=found)
