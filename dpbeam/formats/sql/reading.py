"""A database's tables: their columns and keys, and their rows as Arrow batches."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import sqlalchemy as sa

from dpbeam.descriptors import storage
from dpbeam.descriptors.header import Field, Header
from dpbeam.descriptors.relational.declarations import Reference, TableSpec, check_table_count
from dpbeam.descriptors.unicode import nfc
from dpbeam.errors import UserError
from dpbeam.formats.files import NOTHING_SPENT, Files, explained
from dpbeam.formats.options import ReadOptions
from dpbeam.formats.source import Source
from dpbeam.formats.sql import LEDGER_TABLE
from dpbeam.formats.sql.server import Server
from dpbeam.formats.sql.types import SqliteType, arrow_schema, reading_of

_FIRST_ROWS, _BATCH_CELLS, _BATCH_BYTES = 16, 250_000, 16 << 20


@dataclass(frozen=True)
class SqlTable:
    header: Header
    spec: TableSpec
    """Its primary and foreign keys. It is never public."""
    types: Mapping[str, sa.types.TypeEngine] = field(compare=False)
    query: sa.Select = field(compare=False)


def _names(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(map(nfc, names))


def _reference(key: Mapping[str, Any], tables: list[str]) -> Reference:
    """SQLite keeps a table's name in whatever letter case the key was declared with."""
    name = ".".join(filter(None, [key["referred_schema"], key["referred_table"]]))
    if name not in tables:
        name = next((own for own in tables if own.lower() == name.lower()), name)
    return Reference(_names(key["constrained_columns"]), nfc(name), _names(key["referred_columns"]))


def _table(connection: sa.Connection, found: sa.Inspector, name: str, every: list[str]) -> SqlTable:
    columns, dialect = found.get_columns(name), connection.dialect.name
    types = {column["name"]: column["type"] for column in columns}
    if dialect == "sqlite":
        declared = connection.exec_driver_sql(
            "SELECT name, type FROM pragma_table_xinfo(?)", (name,)
        )
        types = {own: SqliteType(kind) for own, kind in declared if own in types}
    table = sa.table(
        sa.quoted_name(name, True), *(sa.column(sa.quoted_name(own, True)) for own in types)
    )
    readings = [
        reading_of(c, kind, dialect) for c, kind in zip(table.c, types.values(), strict=True)
    ]
    fields = (
        Field(nfc(column["name"]), reading.stored, required=not column["nullable"])
        for column, reading in zip(columns, readings, strict=True)
    )
    references = [_reference(own, every) for own in found.get_foreign_keys(name)]
    header = Header(tuple(fields))
    places = {own.lower(): place for place, own in enumerate(header.names)}
    spec = TableSpec(
        key=_names(found.get_pk_constraint(name)["constrained_columns"]),
        references=tuple(sorted(references, key=lambda r: places.get(r.columns[0].lower(), 0))),
    )
    query = sa.select(*(own.cells.label(f"c{n}") for n, own in enumerate(readings)))
    return SqlTable(header, spec, {nfc(own): kind for own, kind in types.items()}, query)


def reflect(connection: sa.Connection) -> dict[str, SqlTable]:
    """The tables of the default schema, but for a ledger's. No row is read."""
    found, skipped = sa.inspect(connection), {LEDGER_TABLE}
    if connection.dialect.name == "sqlite":  # such as the parts of a full-text index
        listed = connection.exec_driver_sql("PRAGMA main.table_list")
        skipped |= (
            {own.name for own in listed if own.type != "table"} if listed.returns_rows else set()
        )
    if connection.dialect.name == "postgresql":  # their rows are read through their parent
        heirs = "SELECT relname FROM pg_inherits JOIN pg_class c ON c.oid = inhrelid"
        skipped |= {*connection.scalars(sa.text(f"{heirs} WHERE pg_table_is_visible(c.oid)"))}
    names = sorted(set(found.get_table_names()) - skipped)
    check_table_count(len(names))
    with warnings.catch_warnings(action="ignore", category=sa.exc.SAWarning):  # of unknown types
        return {nfc(name): _table(connection, found, name, names) for name in names}


def batches(connection: sa.Connection, name: str, table: SqlTable) -> Iterator[pa.RecordBatch]:
    schema, size = arrow_schema(table.header), _FIRST_ROWS
    most = max(_BATCH_CELLS // len(schema), 1)
    try:
        options = {"stream_results": True, "max_row_buffer": most}
        with connection.execute(table.query, execution_options=options) as result:
            while rows := result.fetchmany(size):
                cells = zip(zip(*rows, strict=True), table.header.fields, strict=True)
                columns = [storage.from_cells(own, field.stored) for own, field in cells]
                yield (batch := pa.record_batch(columns, schema))
                size = max(min(most, 8 * size, size * _BATCH_BYTES // (batch.nbytes + 1)), 1)
        return
    except sa.exc.SQLAlchemyError as error:  # its message may quote a cell
        kind = type(getattr(error, "orig", error)).__name__
    raise UserError(
        f"Reading the table {name!r} failed with {kind}. Check the connection, your right to read "
        "that table, and that the database is not damaged.",
        NOTHING_SPENT,
    )


def snapshot(
    server: Server, tables: Mapping[str, SqlTable], files: Files, folder: str
) -> dict[str, Source]:
    """Copies `tables`, as they were at one moment, to Parquet files in `folder`.

    A transaction cannot be shared among workers, and they must not be given a password.
    """
    sources = {}
    with server.transaction() as connection:
        now = reflect(connection)
        for number, (name, table) in enumerate(tables.items()):
            if now.get(name) != table:
                raise UserError(f"The table {name!r} was altered as the job began. Run it again.")
            path = f"{folder}/{number}.parquet"
            with (
                explained("write a temporary file in", folder),
                files.create(path) as out,
                pq.ParquetWriter(out, arrow_schema(table.header), write_statistics=False) as writer,
            ):
                for batch in batches(connection, name, table):
                    writer.write_batch(batch)
            sources[name] = replace(Source.open(files, path, ReadOptions()), header=table.header)
    return sources
