"""A database's tables: their columns and keys, and their rows as Arrow batches."""

import contextlib
import posixpath
import uuid
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import sqlalchemy as sa

from dpbeam.descriptors import storage
from dpbeam.descriptors.header import Field, Header
from dpbeam.descriptors.relational.declarations import Reference, TableSpec, check_table_count
from dpbeam.descriptors.unicode import nfc
from dpbeam.errors import UserError, did_you_mean
from dpbeam.formats.files import NOTHING_SPENT, Files, explained
from dpbeam.formats.options import ReadOptions
from dpbeam.formats.parquet import UNTYPED
from dpbeam.formats.source import Source
from dpbeam.formats.sql import LEDGER_TABLE, adbc
from dpbeam.formats.sql.server import Server
from dpbeam.formats.sql.types import SqliteType, arrow_schema, reading_of, type_described

_FIRST_ROWS, _BATCH_CELLS, _BATCH_BYTES = 16, 250_000, 16 << 20
_NAMES_SHOWN = 20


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


def _read(source: sa.FromClause, columns: Sequence[Mapping[str, Any]], dialect: str) -> SqlTable:
    """`columns` are as an inspector gives them."""
    names = [nfc(own["name"]) for own in columns]
    readings = [
        reading_of(c, own["type"], dialect) for c, own in zip(source.c, columns, strict=True)
    ]
    fields = (
        Field(name, reading.stored, required=not own["nullable"])
        for name, own, reading in zip(names, columns, readings, strict=True)
    )
    query = sa.select(*(own.cells.label(f"c{n}") for n, own in enumerate(readings)))
    types = {nfc(own["name"]): own["type"] for own in columns}
    return SqlTable(Header(tuple(fields)), TableSpec(), types, query)


def _clauses(columns: Sequence[Mapping[str, Any]]) -> list[sa.ColumnClause]:
    return [sa.column(sa.quoted_name(own["name"], True)) for own in columns]


def _declared_in_sqlite(connection: sa.Connection, name: str) -> dict[str, SqliteType]:
    declared = connection.exec_driver_sql("SELECT name, type FROM pragma_table_xinfo(?)", (name,))
    return {own: SqliteType(kind) for own, kind in declared}


def _without_keys(connection: sa.Connection, name: str, schema: str | None = None) -> SqlTable:
    with warnings.catch_warnings(action="ignore", category=sa.exc.SAWarning):  # of unknown types
        columns: list[Any] = sa.inspect(connection).get_columns(name, schema)
    if connection.dialect.name == "sqlite":
        types = _declared_in_sqlite(connection, name)
        columns = [own | {"type": types[own["name"]]} for own in columns]
    place = sa.quoted_name(schema, True) if schema else None
    table = sa.table(sa.quoted_name(name, True), *_clauses(columns), schema=place)
    return _read(table, columns, connection.dialect.name)


def table_named(connection: sa.Connection, name: str | None, server: str) -> SqlTable:
    """A table or a view, perhaps as SCHEMA.NAME. With None, the only table that there is."""
    found, (schema, _, last) = sa.inspect(connection), (name or "").partition(".")

    def names_in(schema: str | None) -> list[str]:
        names = [*found.get_table_names(schema), *found.get_view_names(schema)]
        with contextlib.suppress(NotImplementedError):
            names += found.get_materialized_view_names(schema)
        return sorted({*names} - {LEDGER_TABLE})

    names, place = names_in(None), None
    if last and name not in names and schema in found.get_schema_names():
        names, place, name = names_in(schema), schema, last
    alike = [own for own in names if name is None or nfc(own).casefold() == nfc(name).casefold()]
    if len(alike := [own for own in alike if own == name] or alike) == 1:
        return _without_keys(connection, alike[0], place)
    listed = ", ".join(map(repr, names[:_NAMES_SHOWN])) + ", ..." * (len(names) > _NAMES_SHOWN)
    start = (
        f"{server} has no table {name!r}."
        if name
        else "Name a table with --table, or give --query."
    )
    hint = did_you_mean(name or "", names) or (f" It has {listed}." if names else " It has none.")
    raise UserError(start + hint)


def table_of_query(connection: sa.Connection, query: str, server: Server) -> SqlTable:
    """It runs as a subquery, in a transaction that cannot write."""
    query, dialect = query.strip().rstrip(";") + "\n", connection.dialect.name
    text = sa.text(query.replace(":", "\\:"))
    try:
        nothing = (
            sa.select(sa.text("*")).select_from(text.columns().subquery("q")).where(sa.false())
        )
        with connection.execute(nothing) as result:
            described = list(result.cursor.description)
        types: list[Any] = [type_described(own, dialect) for own in described]
        if dialect == "sqlite":  # only a view tells its columns' declared types
            view = f"dpbeam_{uuid.uuid4().hex}"
            connection.exec_driver_sql(f"CREATE TEMP VIEW {view} AS SELECT * FROM ({query})")
            declared = _declared_in_sqlite(connection, view).values()
            types = [SqliteType("" if own.name == "BLOB" else own.name) for own in declared]
    except sa.exc.SQLAlchemyError as error:
        raise UserError(
            f"{server.name} refused the query: {server.reason(error)}. Give one SELECT."
        ) from None
    pairs = zip(described, types, strict=True)
    columns = [{"name": own[0], "type": kind, "nullable": True} for own, kind in pairs]
    Header.of([own["name"] for own in columns])  # refuses a name that is there twice
    return _read(text.columns(*_clauses(columns)).subquery("q"), columns, dialect)


def _table(connection: sa.Connection, found: sa.Inspector, name: str, every: list[str]) -> SqlTable:
    table = _without_keys(connection, name)
    references = [_reference(own, every) for own in found.get_foreign_keys(name)]
    places = {own.lower(): place for place, own in enumerate(table.header.names)}
    spec = TableSpec(
        key=_names(found.get_pk_constraint(name)["constrained_columns"]),
        references=tuple(sorted(references, key=lambda r: places.get(r.columns[0].lower(), 0))),
    )
    return replace(table, spec=spec)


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
    with warnings.catch_warnings(action="ignore", category=sa.exc.SAWarning):
        return {nfc(name): _table(connection, found, name, names) for name in names}


def _fetched(connection: sa.Connection, table: SqlTable) -> Iterator[pa.RecordBatch]:
    schema, size = arrow_schema(table.header), _FIRST_ROWS
    most = max(_BATCH_CELLS // len(schema), 1)
    options = {"stream_results": True, "max_row_buffer": most}
    with connection.execute(table.query, execution_options=options) as result:
        while rows := result.fetchmany(size):
            cells = zip(zip(*rows, strict=True), table.header.fields, strict=True)
            columns = [storage.from_cells(own, field.stored) for own, field in cells]
            yield (batch := pa.record_batch(columns, schema))
            size = max(min(most, 8 * size, size * _BATCH_BYTES // (batch.nbytes + 1)), 1)


def batches(
    server: Server, connection: sa.Connection, name: str, table: SqlTable
) -> Iterator[pa.RecordBatch]:
    """As `connection` sees the table."""
    try:
        with adbc.beside(server, connection) as cursor:
            schema = arrow_schema(table.header)
            yield from (
                adbc.batches(cursor, table.query, schema) if cursor else _fetched(connection, table)
            )
        return
    except adbc.failures() as error:  # its message may quote a cell
        kind = type(getattr(error, "orig", error)).__name__
    raise UserError(
        f"Reading {name} failed with {kind}. Check the connection, your right to read it, and "
        "that the database is not damaged.",
        NOTHING_SPENT,
    )


def copy_to(files: Files, path: str, header: Header, rows: Iterable[pa.RecordBatch]) -> None:
    """As a Parquet file that has just that header."""
    schema = pa.schema(
        own.with_metadata(UNTYPED) if field.stored is None else own
        for own, field in zip(arrow_schema(header), header.fields, strict=True)
    )
    with (
        explained("write a temporary file in", posixpath.dirname(path)),
        files.create(path) as out,
        pq.ParquetWriter(out, schema, write_statistics=False) as writer,
    ):
        for batch in rows:
            writer.write_batch(batch)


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
            rows = batches(server, connection, f"the table {name!r}", table)
            copy_to(files, path, table.header, rows)
            sources[name] = replace(Source.open(files, path, ReadOptions()), header=table.header)
    return sources
