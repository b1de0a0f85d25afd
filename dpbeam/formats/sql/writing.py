"""Writes tables, their keys and their ledger to a database, in one transaction."""

import contextlib
import hashlib
import json
import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from dpbeam.descriptors import storage
from dpbeam.descriptors.relational.schema import Table
from dpbeam.errors import UserError
from dpbeam.formats.csv_writing import cell_texts
from dpbeam.formats.files import NOTHING_SPENT, LocalFiles, explained
from dpbeam.formats.listing import FOLDER_LEDGER
from dpbeam.formats.sql import LEDGER_TABLE
from dpbeam.formats.sql.server import Server
from dpbeam.formats.sql.types import arrow_schema, type_to_write

_DIALECTS = ("sqlite", "postgresql")
"""Those known to roll back a CREATE TABLE."""
_INSERT_CELLS = 100_000
_NUMBERS = {
    pa.int64(): r"^(0|-?[1-9][0-9]{0,17})$",
    pa.float64(): r"^-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?$",
}


class Rows(NamedTuple):
    """A table's rows, which can be read more than once."""

    schema: pa.Schema
    batches: Callable[[], Iterable[pa.RecordBatch]]


class _Extent(NamedTuple):
    has_blanks: bool = False
    longest: int = 0


def _extents(rows: Rows) -> dict[str, _Extent]:
    found = dict.fromkeys(rows.schema.names, _Extent())
    for batch in rows.batches():
        for (name, own), column in zip(found.items(), batch.columns, strict=True):
            is_text = storage.is_text(column.type)
            longest = is_text and pc.max(pc.utf8_length(cell_texts(column))).as_py()
            found[name] = _Extent(
                own.has_blanks or column.null_count > 0, max(own.longest, longest or 0)
            )
    return found


def _with_numbers(rows: Rows, untyped: Iterable[str]) -> Rows:
    """An `untyped` column of text becomes one of numbers, if all its cells are plainly that."""
    texts = (name for name in untyped if storage.is_text(rows.schema.field(name).type))
    fitting, filled = {name: list(_NUMBERS) for name in texts}, set()
    for batch in rows.batches() if fitting else ():
        for name, kinds in fitting.items():
            if len(cells := cell_texts(batch[name]).drop_null()):
                filled.add(name)
                kinds[:] = (
                    k for k in kinds if pc.all(pc.match_substring_regex(cells, _NUMBERS[k])).as_py()
                )
    schema = pa.schema(
        own.with_type(fitting[own.name][0]) if own.name in filled and fitting[own.name] else own
        for own in rows.schema
    )
    return Rows(schema, lambda: (batch.cast(schema) for batch in rows.batches()))


def _as_uuid(text: str | None) -> uuid.UUID | None:
    """A fresh key is a number. The same number gives the same UUID in every table."""
    if text is None:
        return None
    with contextlib.suppress(ValueError):
        return uuid.UUID(text)
    return uuid.UUID(bytes=hashlib.sha256(text.encode()).digest()[:16], version=4)


def _cells(column: pa.Array, kind: sa.types.TypeEngine, dialect: str) -> list[Any]:
    """As the driver takes them."""
    column = column.cast(storage.value_type(column.type))
    if pa.types.is_duration(column.type):
        column = column.cast(pa.int64())
    if isinstance(kind, sa.Uuid):
        return [_as_uuid(text) for text in cell_texts(column).to_pylist()]
    if dialect == "sqlite":
        is_wide = pa.types.is_decimal(column.type) or column.type == pa.uint64()
        return (
            cell_texts(column) if is_wide or pa.types.is_temporal(column.type) else column
        ).to_pylist()
    if isinstance(kind, sa.String):  # PostgreSQL's text cannot hold a NUL
        column = pc.replace_substring(cell_texts(column), "\0", "\ufffd")
    elif storage.is_text(column.type) and isinstance(kind, sa.Integer | sa.Float):
        column = column.cast(pa.int64() if isinstance(kind, sa.Integer) else pa.float64())
    elif getattr(column.type, "unit", None) == "ns":
        is_time = pa.types.is_time(column.type)
        column = column.cast(
            pa.time64("us") if is_time else pa.timestamp("us", column.type.tz), safe=False
        )
    return column.to_pylist()


def _copy(connection: sa.Connection, table: str, rows: Iterable[tuple[Any, ...]]) -> None:
    import psycopg

    statement = psycopg.sql.SQL("COPY {} FROM STDIN").format(psycopg.sql.Identifier(table))
    driver: Any = connection.connection
    try:
        with driver.cursor() as cursor, cursor.copy(statement) as copy:
            for row in rows:
                copy.write_row(row)
    except psycopg.Error as error:
        raise sa.exc.DBAPIError("COPY", None, error) from None


def _insert(connection: sa.Connection, table: sa.Table, rows: Rows) -> None:
    dialect, size = connection.dialect.name, max(_INSERT_CELLS // len(table.c), 1)
    for batch in rows.batches():
        for start in range(0, len(batch), size):
            columns = zip(batch.slice(start, size).columns, table.c, strict=True)
            cells = zip(
                *(_cells(own, column.type, dialect) for own, column in columns), strict=True
            )
            if dialect == "sqlite":  # five times as fast
                connection.exec_driver_sql(str(table.insert().compile(connection)), list(cells))
            elif connection.dialect.driver == "psycopg":  # and so is this
                _copy(connection, table.name, cells)
            else:
                keys = table.c.keys()
                connection.execute(
                    table.insert(), [dict(zip(keys, row, strict=True)) for row in cells]
                )


def _columns(table: sa.Table, names: Iterable[str]) -> list[sa.Column]:
    by_name = {column.name: column for column in table.c}
    return [by_name[name] for name in names]


def _is_sqlite(path: str) -> bool:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return file.read(6) == b"SQLite"
    return False


def _ledger_table(metadata: sa.MetaData) -> sa.Table:
    columns = (sa.Column(name, sa.Text, nullable=False) for name in ("ledger", "tables"))
    return sa.Table(LEDGER_TABLE, metadata, *columns)


@dataclass(frozen=True)
class SqlSink:
    server: Server
    tables: Mapping[str, Table]
    overwrite: bool = False
    declared: Mapping[str, Mapping[str, sa.types.TypeEngine]] = field(default_factory=dict)
    """The input's types, by table and column, if it is a database of the same kind."""
    shares_input: bool = False
    """Whether the job reads this database too. Only a release is then ever replaced."""

    def __post_init__(self) -> None:
        if self.server.dialect not in _DIALECTS:
            raise UserError(
                f"dpbeam cannot write {self.server.name} whole or not at all. Write to SQLite, "
                "PostgreSQL or a folder."
            )
        if LEDGER_TABLE in map(str.lower, self.tables):
            raise UserError(f"{LEDGER_TABLE!r} is the name of the ledger's table. Rename yours.")

    def _untyped(self, name: str) -> list[str]:
        """Columns whose cells come as text, and that neither a model nor the input gave a type."""
        table = self.tables[name]
        if declared := self.declared.get(name):
            return [own for own in table.header.names if getattr(declared[own], "name", None) == ""]
        return [own.name for own in table.header.fields if table.public and own.stored is None]

    def _define(self, metadata: sa.MetaData, table: Table, rows: Rows) -> sa.Table:
        extents, declared = _extents(rows), self.declared.get(table.name, {})
        # A column may have any name, so its parameter goes by its place.
        columns = [
            sa.Column(
                own.name,
                type_to_write(
                    own.type, declared.get(own.name), extent.longest, self.server.dialect
                ),
                key=f"c{place}",
                nullable=extent.has_blanks
                or not (table.field(own.name).required or own.name in table.key),
                autoincrement=False,
                quote=True,
            )
            for place, (own, extent) in enumerate(zip(rows.schema, extents.values(), strict=True))
        ]
        made = sa.Table(table.name, metadata, *columns, quote=True)
        pointed_at = (
            own.to
            for other in self.tables.values()
            for own in other.references
            if own.table == table.name
        )
        for names in filter(None, dict.fromkeys([table.key, *pointed_at])):
            key = _columns(made, names)
            is_primary = names == table.key and not any(column.nullable for column in key)
            made.append_constraint(
                (sa.PrimaryKeyConstraint if is_primary else sa.UniqueConstraint)(*key)
            )
        return made

    def _link(self, made: Mapping[str, sa.Table]) -> None:
        for name, table in self.tables.items():
            for own in table.references:
                mine, theirs = _columns(made[name], own.columns), _columns(made[own.table], own.to)
                for column, target in zip(mine, theirs, strict=True):
                    if column.name not in self.declared.get(name, ()):
                        column.type = target.type
                made[name].append_constraint(sa.ForeignKeyConstraint(mine, theirs))

    def _releases(self, connection: sa.Connection) -> list[tuple[str, str, list[str]]]:
        """Each row of the ledgers' table, and the tables that it lists."""
        if not sa.inspect(connection).has_table(LEDGER_TABLE):
            return []
        rows, found = connection.execute(_ledger_table(sa.MetaData()).select()).all(), []
        for ledger, listed in rows:
            with contextlib.suppress(ValueError, TypeError):
                found.append((ledger, listed, [str(name) for name in json.loads(listed)]))
        return found

    def ledger(self) -> str | None:
        """Of the release that has these tables, if the database holds one."""
        if (path := self.server.path) and not _is_sqlite(path):
            return None
        with self.server.transaction() as connection:
            held = {*sa.inspect(connection).get_table_names()}
            own = self._releases(connection)
        return next((text for text, _, names in own if {*names} == {*self.tables} <= held), None)

    def _clear(self, connection: sa.Connection) -> None:
        """Drops the tables that are in the way, and all of any release that one belongs to."""
        fold = str.lower if self.server.path else str
        held = {fold(name): name for name in sa.inspect(connection).get_table_names()}
        mine, releases = {*map(fold, self.tables)}, self._releases(connection)
        releases = [own for own in releases if mine & {*map(fold, own[2])}]
        covered = {fold(name) for _, _, names in releases for name in names}
        taken = [held[name] for name in sorted(mine & held.keys())]
        if self.shares_input and (others := [name for name in taken if fold(name) not in covered]):
            raise UserError(
                f"The table {others[0]!r} of {self.server.name} is no release, and may be the "
                "input. Name another with --output-table.",
                NOTHING_SPENT,
            )
        if (taken or releases) and not self.overwrite:
            what = f"a table {taken[0]!r}" if taken else f"that name's ledger in {LEDGER_TABLE}"
            raise UserError(
                f"{self.server.name} has {what} already. A release cannot be made "
                "again, and its ledger records what was spent. Choose another database or table, "
                "or replace it with --overwrite.",
                NOTHING_SPENT,
            )
        ledgers = _ledger_table(sa.MetaData())
        for _, listed, _ in releases:
            connection.execute(ledgers.delete().where(ledgers.c.tables == listed))
        if not (taken := taken + [held[name] for name in sorted(covered & held.keys())]):
            return
        quoted = list(
            map(connection.dialect.identifier_preparer.quote_identifier, dict.fromkeys(taken))
        )
        # PostgreSQL drops tables that refer to each other only together.
        for group in quoted if self.server.path else [", ".join(quoted)]:
            connection.exec_driver_sql(f"DROP TABLE {group}")

    def _fill(self, connection: sa.Connection, tables: Mapping[str, Rows], ledger: str) -> None:
        self._clear(connection)
        tables = {name: _with_numbers(own, self._untyped(name)) for name, own in tables.items()}
        metadata, is_sqlite = sa.MetaData(), bool(self.server.path)
        made = {
            name: self._define(metadata, own, tables[name]) for name, own in self.tables.items()
        }
        self._link(made)
        # Public tables may refer to each other, so keys are checked once all the rows are in.
        for name, table in made.items():
            keys: list[sa.ForeignKeyConstraint] | None = None if is_sqlite else []
            connection.execute(sa.schema.CreateTable(table, include_foreign_key_constraints=keys))
            _insert(connection, table, tables[name])
        for name, table in made.items():
            if not is_sqlite:
                for key in table.foreign_key_constraints:
                    connection.execute(sa.schema.AddConstraint(key))
            elif broken := connection.exec_driver_sql(
                "SELECT parent FROM pragma_foreign_key_check(?) LIMIT 1", (name,)
            ).scalar():
                raise UserError(
                    f"Some rows of {name!r} refer to no row of {broken!r}, so {self.server.name} "
                    "was not written. Mend that table, or write a folder."
                )
        beside = _ledger_table(metadata)
        beside.create(connection, checkfirst=True)
        connection.execute(beside.insert().values(ledger=ledger, tables=json.dumps([*made])))

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sa.Connection]:
        """A file that it made stays only if something was committed to it."""
        path = self.server.path
        is_new = bool(path) and not os.path.lexists(str(path))
        if path:
            with explained("write", path):
                os.makedirs(os.path.dirname(path), exist_ok=True)
        try:
            with self.server.transaction(writing=True) as connection:
                yield connection
        finally:
            if path and is_new and os.path.isfile(path) and not os.path.getsize(path):
                os.remove(path)

    def check(
        self, public: Mapping[str, Rows], inputs: Iterable[str], source: Server | None
    ) -> None:
        """Rehearses the write, with the `public` tables' rows and no others, and rolls it back."""
        files, path = LocalFiles(), self.server.path
        if not self.shares_input and (
            (source and source.identity() == self.server.identity())
            or (path and files.identity(path) in map(files.identity, inputs))
        ):
            raise UserError(f"The output {self.server.name} is the input. Choose another database.")
        if path and files.info(os.path.join(os.path.dirname(path), FOLDER_LEDGER)):
            raise UserError(f"{path} is inside another release's folder. Choose a path outside it.")
        empty = {name: Rows(arrow_schema(own.header), tuple) for name, own in self.tables.items()}
        with self._transaction() as connection:
            self._fill(connection, empty | dict(public), "")

    def commit(self, tables: Mapping[str, Rows], ledger: str) -> None:
        with self._transaction() as connection:
            self._fill(connection, tables, ledger)
            connection.commit()
