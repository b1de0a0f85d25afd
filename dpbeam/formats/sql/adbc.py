"""Reads PostgreSQL straight into Arrow batches, if ADBC's driver is installed."""

import contextlib
import importlib.util
import sys
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql

from dpbeam.descriptors import storage
from dpbeam.formats.sql.server import Server

_LIBPQ_DRIVERS = ("psycopg", "psycopg2")
"""Their URLs mean the same to ADBC."""
_BATCH_BYTES = 8 << 20


def failures() -> tuple[type[Exception], ...]:
    """What reading may raise, by either way."""
    manager = sys.modules.get("adbc_driver_manager")
    own = (manager.Error, pa.ArrowException, OSError) if manager else ()
    return (sa.exc.SQLAlchemyError, *own)


@contextlib.contextmanager
def beside(server: Server, connection: sa.Connection) -> Iterator[Any]:
    """A cursor that sees the snapshot of `connection`, or None."""
    is_able = server.dialect == "postgresql" and connection.dialect.driver in _LIBPQ_DRIVERS
    if not (is_able and importlib.util.find_spec("adbc_driver_postgresql")):
        yield None
        return
    from adbc_driver_postgresql import dbapi

    snapshot = connection.scalar(sa.select(sa.func.pg_export_snapshot()))
    with dbapi.connect(server.libpq_url(), autocommit=True) as own, own.cursor() as cursor:
        cursor.adbc_statement.set_options(**{"adbc.postgresql.use_copy": "false"})
        cursor.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        cursor.execute(f"SET TRANSACTION SNAPSHOT '{snapshot}'")
        options = {"use_copy": "true", "batch_size_hint_bytes": str(_BATCH_BYTES)}
        cursor.adbc_statement.set_options(**{f"adbc.postgresql.{k}": v for k, v in options.items()})
        yield cursor


def _is_text_on_the_way(stored: pa.DataType) -> bool:
    """PostgreSQL's own types are many, and its decimals hold more than Arrow's do."""
    return storage.is_text(stored) or pa.types.is_decimal(stored)


def _as_stored(cells: pa.Array, stored: pa.DataType) -> pa.Array:
    cells = cells.storage if isinstance(cells, pa.ExtensionArray) else cells
    if pa.types.is_decimal(stored):
        cells = pc.if_else(pc.equal(cells, "NaN"), None, cells)
    return cells.cast(stored)


def batches(cursor: Any, query: sa.Select, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    columns = (
        sa.cast(own, sa.Text).label(own.name) if _is_text_on_the_way(stored) else own
        for own, stored in zip(query.selected_columns, schema.types, strict=True)
    )
    dialect = postgresql.dialect(paramstyle="named")
    text = query.with_only_columns(*columns).compile(
        dialect=dialect, compile_kwargs={"literal_binds": True}
    )
    cursor.execute(str(text))
    for batch in cursor.fetch_record_batch():
        cells = zip(batch.columns, schema.types, strict=True)
        yield pa.record_batch([_as_stored(*own) for own in cells], schema)
