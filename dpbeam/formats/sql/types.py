"""A column's SQL type: the Arrow type that it is read as, and the type that it is written with."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import sqlalchemy as sa

from dpbeam.descriptors import storage
from dpbeam.descriptors.header import Header

_PLAIN_NAME = re.compile(r"([A-Za-z_][A-Za-z0-9_ ]*(\([0-9, ]+\))?)?")
_AFFINITIES = (
    (("INT",), pa.int64()),
    (("CHAR", "CLOB", "TEXT"), pa.string()),
    (("BLOB",), pa.binary()),
    (("REAL", "FLOA", "DOUB"), pa.float64()),
)
_NUMERIC = 1700
_BY_OID: dict[int, sa.types.TypeEngine] = {
    16: sa.Boolean(),
    17: sa.LargeBinary(),
    700: sa.Float(),
    701: sa.Double(),
    20: sa.BigInteger(),
    21: sa.SmallInteger(),
    23: sa.Integer(),
    1082: sa.Date(),
    1083: sa.Time(),
    1114: sa.DateTime(),
    1184: sa.DateTime(timezone=True),
}
"""PostgreSQL's own numbers for its types."""
_MOST_DIGITS = 38
_PYTHONS_DATES = ("0001-01-02", "9999-12-30")


class SqliteType(sa.types.UserDefinedType):
    """A type by its declared name, since SQLite takes any."""

    cache_ok = True

    def __init__(self, name: str) -> None:
        self.name = name

    def get_col_spec(self, **_: Any) -> str:
        quoted = '"' + self.name.replace('"', '""') + '"'
        return self.name if _PLAIN_NAME.fullmatch(self.name) else quoted


class Reading(NamedTuple):
    stored: pa.DataType | None
    """None where the type is learnt from the cells' text, as a CSV's is."""
    cells: sa.ColumnElement
    """What to select. A cell that does not fit `stored` is null."""


def arrow_schema(header: Header) -> pa.Schema:
    return pa.schema((own.name, own.stored or pa.string()) for own in header.fields)


def _sqlite_reading(column: sa.ColumnElement, declared: str) -> Reading:
    """By SQLite's own rules of affinity. A DATE or a BOOLEAN may be spelled in any way."""
    found = (kind for words, kind in _AFFINITIES if any(w in declared.upper() for w in words))
    stored = next(found, None)
    if stored in (pa.int64(), pa.float64()):
        holds = "integer" if stored == pa.int64() else "real"
        return Reading(stored, sa.case((sa.func.typeof(column) == holds, column)))
    if stored is None:  # SQLite's own text of a float has only 15 digits
        is_real = sa.func.typeof(column) == "real"
        return Reading(None, sa.case((is_real, column), else_=sa.cast(column, sa.TEXT)))
    return Reading(stored, sa.cast(column, sa.BLOB if stored == pa.binary() else sa.TEXT))


def _stored(kind: sa.types.TypeEngine, dialect: str) -> pa.DataType | None:
    if isinstance(kind, sa.Integer):
        if getattr(kind, "unsigned", False):
            return pa.uint64()
        if dialect == "postgresql" and not isinstance(kind, sa.BigInteger):
            return pa.int16() if isinstance(kind, sa.SmallInteger) else pa.int32()
        return pa.int64()
    if isinstance(kind, sa.Float):
        return pa.float64()
    if isinstance(kind, sa.Numeric):
        digits, scale = kind.precision or 0, kind.scale or 0
        is_exact = 0 <= scale <= digits and 0 < digits <= _MOST_DIGITS
        return pa.decimal128(digits, scale) if is_exact else pa.float64()
    if isinstance(kind, sa.DateTime):
        return pa.timestamp("us", "UTC" if kind.timezone else None)
    if isinstance(kind, sa.Time):
        return None if kind.timezone else pa.time64("us")
    others = {sa.Boolean: pa.bool_(), sa.Date: pa.date32(), sa.LargeBinary: pa.binary()}
    return next((stored for own, stored in others.items() if isinstance(kind, own)), None)


def type_described(column: Sequence[Any], dialect: str) -> sa.types.TypeEngine:
    """Of a query's column, as a cursor describes it. One that is not known is read as text."""
    _, code, _, _, digits, scale, *_ = column
    if dialect != "postgresql":
        return sa.types.NullType()
    return sa.Numeric(digits, scale) if code == _NUMERIC else _BY_OID.get(code, sa.types.NullType())


def reading_of(column: sa.ColumnElement, kind: sa.types.TypeEngine, dialect: str) -> Reading:
    if isinstance(kind, SqliteType):
        return _sqlite_reading(column, kind.name)
    stored = _stored(kind, dialect)
    if stored is None:
        is_text = isinstance(kind, sa.String) and not isinstance(kind, sa.CHAR)
        return Reading(pa.string(), column if is_text else sa.cast(column, sa.Text))
    if stored == pa.float64():
        # By way of its text, a single-precision 0.1 is 0.1 to every driver.
        is_single = dialect == "postgresql" and not isinstance(kind, sa.Double)
        column = sa.cast(sa.cast(column, sa.Text), sa.Double) if is_single else column
        return Reading(stored, sa.type_coerce(column, sa.Numeric(asdecimal=False)))
    # PostgreSQL has infinite dates and the time 24:00, at which its drivers stop.
    if dialect == "postgresql" and pa.types.is_temporal(stored):
        ends = ("00:00", "23:59:59.999999") if pa.types.is_time(stored) else _PYTHONS_DATES
        low, high = (sa.literal_column(f"'{end}'", kind) for end in ends)
        return Reading(stored, sa.case((column.between(low, high), column)))
    return Reading(stored, sa.type_coerce(column, kind))


def _for_arrow(stored: pa.DataType, dialect: str) -> sa.types.TypeEngine:
    stored = storage.value_type(stored)
    if pa.types.is_decimal(stored):
        return sa.Numeric(stored.precision, stored.scale)
    if stored == pa.uint64():
        return sa.Numeric(20, 0)
    kinds: dict[str | None, sa.types.TypeEngine] = {
        "integer": sa.Integer() if dialect == "sqlite" else sa.BigInteger(),
        "float": sa.REAL() if dialect == "sqlite" else sa.Double(),
        "boolean": sa.Boolean(),
        "date": sa.Date(),
        "datetime": sa.DateTime(timezone=bool(getattr(stored, "tz", None))),
        "time": sa.Time(),
        "category": sa.Text() if pa.types.is_null(stored) else sa.LargeBinary(),
    }
    return kinds.get(storage.kind_of(stored), sa.Text())


def type_to_write(
    stored: pa.DataType, declared: sa.types.TypeEngine | None, longest: int, dialect: str
) -> sa.types.TypeEngine:
    """The `declared` type, where it is sure to hold new values. No text is over `longest`."""
    if isinstance(declared, SqliteType | sa.Uuid):
        return declared
    if isinstance(declared, sa.String):
        fits = longest <= (declared.length or longest) and not isinstance(declared, sa.Enum)
        return declared if fits else sa.Text()
    if declared is not None and _stored(declared, dialect) == stored:
        return declared
    return _for_arrow(stored, dialect)
