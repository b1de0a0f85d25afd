"""Columns as the axes that rows are generalised along: quantities, and words."""

import functools
import re
from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpbeam.descriptors import storage
from dpbeam.descriptors.column_spec import DATETIMES, NUMBERS, ColumnSpec
from dpbeam.descriptors.columns.base import MISSING_MARKERS, AsText
from dpbeam.descriptors.columns.category import place_in
from dpbeam.descriptors.header import Field, assumed_mark
from dpbeam.descriptors.hierarchy import Hierarchy
from dpbeam.descriptors.parsing.cells import Cells, Shape
from dpbeam.descriptors.parsing.dates import FIRST_DAY, LAST_DAY, order_of
from dpbeam.descriptors.parsing.numbers import MAX_DECIMALS, NumberSpelling, spell_numbers
from dpbeam.errors import UserError

SECONDS_A_DAY = 86_400
_LARGEST = 1e100
_LEAST_SHARE = 0.8  # of an undeclared column's cells must read as one kind of quantity
_FORMATS = {"date": "%Y-%m-%d", "datetime": "%Y-%m-%d %H:%M:%S", "time": "%H:%M:%S"}
_NATURAL = {
    "integer": pa.int64(),
    "float": pa.float64(),
    "date": pa.date32(),
    "datetime": pa.timestamp("us"),
    "time": pa.time64("us"),
}
_ZONE = re.compile(r"%\w ?([+-])(\d\d):?(\d\d)?$")


def plain_column(column: pa.Array, stored: pa.DataType | None) -> pa.Array:
    """The column in `plain_type`, without its dictionary, which holds other rows' values."""
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    if stored is None and column.type != pa.string():
        texts, places = storage.distinct_cells(column, trim=False)
        return texts.take(places)
    return column.cast(plain_type(stored))


def plain_type(stored: pa.DataType | None) -> pa.DataType:
    stored = pa.string() if stored is None else storage.value_type(stored)
    return {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}.get(stored, stored)


def texts_of(column: pa.Array, missing: tuple[str, ...] = (), *, markers: bool = False) -> pa.Array:
    """Each cell's text, trimmed. It is null if blank, `missing` or, with `markers`, such as NA."""
    texts, places = storage.distinct_cells(column, trim=True)
    if missing:
        texts = pc.if_else(place_in(texts, missing) >= 0, None, texts)
    if markers:
        texts = pc.if_else(place_in(pc.utf8_lower(texts), [*MISSING_MARKERS]) >= 0, None, texts)
    return texts.take(places)


def numbers_of(cells: Cells, mark: str) -> np.ndarray:
    """Each cell as a number with the decimal `mark` or, failing that, with the other. Or NaN."""
    values = cells.quantity(mark)
    return np.where(np.isnan(values), cells.quantity("," if mark == "." else "."), values)


@dataclass(frozen=True, kw_only=True)
class Words:
    """An axis of categories."""

    name: str
    missing: tuple[str, ...] = ()
    values: tuple[str, ...] | None = None
    hierarchy: Hierarchy | None = None

    def read(self, column: pa.Array) -> pa.Array:
        return texts_of(column, self.missing)


@dataclass(frozen=True, kw_only=True)
class Quantity:
    """A number; a date in days since 1970; a datetime in seconds since then, or a time in seconds.

    A cell's reading depends on that cell alone.
    """

    name: str
    kind: str
    stored: pa.DataType | None = None
    missing: tuple[str, ...] = ()
    low: float | None = None
    high: float | None = None
    bins: int | None = None
    spelling: NumberSpelling = field(default_factory=NumberSpelling)
    format: str | None = None

    @classmethod
    def declared(cls, column: Field, spec: ColumnSpec, kind: str) -> "Quantity":
        low, high = spec.min, spec.max
        if kind == "integer":
            low, high = low and float(np.ceil(low)), high and float(np.floor(high))
        elif kind == "datetime":
            low = None if low is None else low * SECONDS_A_DAY
            high = None if high is None else (high + 1) * SECONDS_A_DAY - 1
        elif kind == "time":
            low, high = low and round(low * 3600), high and round(high * 3600)
        spelt = ("decimal_mark", "thousands_mark", "prefix", "suffix", "width", "min_decimals")
        given = {name: value for name in spelt if (value := getattr(spec, name))}
        return cls(
            name=column.name,
            kind=kind,
            stored=column.stored,
            missing=(*spec.missing, *spec.markers),
            low=low,
            high=high,
            bins=spec.bins,
            spelling=NumberSpelling(decimals=0 if kind == "integer" else spec.decimals, **given),
            format=spec.format,
        )

    def _read_texts(self, cells: Cells) -> np.ndarray:
        if self.kind in NUMBERS:
            return numbers_of(cells, self.spelling.decimal_mark)
        own = self.format if storage.has_format(self.stored) else None
        datetimes = cells.datetimes(order_of(own or ""), own)
        if self.kind == "time":
            return datetimes.micros / 1e6
        if self.kind == "date":
            return datetimes.days
        return datetimes.days * SECONDS_A_DAY + np.nan_to_num(datetimes.micros) / 1e6

    def read(self, column: pa.Array) -> np.ndarray:
        """NaN for a cell that is blank or unreadable. One outside the declared range is clamped."""
        plain = pa.types.is_integer(column.type) or column.type == pa.float64()
        if plain and self.kind in NUMBERS and not self.missing:
            values = column.to_numpy(zero_copy_only=False).astype(float)
        else:
            texts, places = storage.distinct_cells(column, trim=True)
            values = self._read_texts(Cells(texts))
            values = np.where(place_in(texts, self.missing) >= 0, np.nan, values)[places]
        values[np.abs(values) > _LARGEST] = np.nan
        return self.clamp(np.rint(values) if self.kind == "integer" else values)

    def clamp(self, values: np.ndarray) -> np.ndarray:
        limits = {
            "date": (FIRST_DAY, LAST_DAY),
            "datetime": (FIRST_DAY * SECONDS_A_DAY, (LAST_DAY + 1) * SECONDS_A_DAY - 1),
            "time": (0, SECONDS_A_DAY - 1e-6),
        }.get(self.kind, (-np.inf, np.inf))
        low, high = self.low, self.high
        return values.clip(limits[0] if low is None else low, limits[1] if high is None else high)

    def type(self, as_text: AsText) -> pa.DataType:
        if self.stored is not None:
            return plain_type(self.stored)
        spelling = self.spelling
        plain = self.kind in NUMBERS and not (spelling.prefix or spelling.suffix)
        typed = not as_text or (as_text == "unless plain" and plain)
        return _NATURAL[self.kind] if typed and not spelling.width else pa.string()

    def _spell(self, values: np.ndarray) -> pa.Array:
        """The numbers as text. No digit is dropped, or a range might not cover its rows."""
        spelling = self.spelling
        fixed = replace(spelling, decimals=max(spelling.decimals or 0, spelling.min_decimals))
        short = np.round(values, fixed.decimals or 0) == values
        if short.all():
            return spell_numbers(values, fixed)
        free = spell_numbers(values, replace(spelling, decimals=None))
        return pc.if_else(short, spell_numbers(values, fixed), free)

    def write(self, values: np.ndarray, as_text: AsText) -> pa.Array:
        """The inverse of `read`."""
        type, blank = self.type(as_text), np.isnan(values)
        values = np.where(blank, 0.0, values)
        as_text = storage.is_text(type)
        if self.kind in NUMBERS:
            cells = self._spell(values) if as_text else storage.from_numbers(values, type)
        else:
            seconds = values * SECONDS_A_DAY if self.kind == "date" else values
            days, micros = np.divmod(np.rint(seconds * 1e6).astype(np.int64), storage.MICROS_A_DAY)
            cells = storage.from_datetimes(days, micros, type, self.format or _FORMATS[self.kind])
        return (pc.if_else(blank, None, cells) if blank.any() else cells).cast(type)


Axis = Words | Quantity


def _decimal_mark(shapes: Counter[Shape], separator: str | None) -> str:
    point, comma = (sum(n for s, n in shapes.items() if getattr(s, m)) for m in ("point", "comma"))
    return assumed_mark(separator) if point == comma else "." if point > comma else ","


def _number_as_spelt(axis: Quantity, shapes: Counter[Shape], mark: str) -> Quantity:
    usual = shapes.most_common(1)[0][0]
    marks = [m for shape in shapes if (m := shape.point if mark == "." else shape.comma)]
    padded = any(m.decimals_needed < m.decimals_written <= MAX_DECIMALS for m in marks)
    spelling = NumberSpelling(
        decimals=axis.spelling.decimals,
        min_decimals=min(m.decimals_written for m in marks) if padded else 0,
        decimal_mark=mark,
        prefix=usual.prefix,
        suffix=usual.suffix,
        width=max(shape.width for shape in shapes),
    )
    return replace(axis, spelling=spelling)


def _datetime_as_spelt(axis: Quantity, shapes: Counter[Shape]) -> Quantity:
    dmy, mdy = (sum(n for s, n in shapes.items() if getattr(s, o)) for o in ("dmy", "mdy"))
    if dmy == mdy and any(shape.dmy != shape.mdy for shape in shapes):
        raise UserError(
            f"The first dates of {axis.name!r} could be day first or month first. Declare the "
            "column in a schema, with a format such as '%d/%m/%Y'."
        )
    formats = [f for shape in shapes if (f := shape.mdy if mdy > dmy else shape.dmy)]
    # The one with the most fields, and of those the one that pads the least.
    return replace(axis, format=max(formats, key=lambda f: (f.count("%"), f.count("%-"))))


def _kind_of(shape: Shape) -> str:
    if shape.kind != "moment":
        return {"number": "float"}.get(shape.kind, "category")
    format = shape.dmy or shape.mdy or ""
    return ("datetime" if "%M" in format else "date") if "%y" in format.lower() else "time"


def axis_of(
    column: Field,
    spec: ColumnSpec,
    hierarchy: Hierarchy | None = None,
    sample: pa.Array | None = None,
    separator: str | None = None,
) -> Axis:
    """A column's axis: by the schema, then the stored type, and last the spelling of `sample`."""
    kind = "category" if hierarchy else spec.type or storage.kind_of(column.stored)
    shapes: Counter[Shape] = Counter()
    if sample is not None and storage.is_text(column.stored):
        texts = texts_of(sample, (*spec.missing, *spec.markers), markers=True).drop_null()
        found, places = Cells(texts).shapes(spec.format)
        shapes.update(found[place] for place in places)
    if kind is None:
        # A word that keeps recurring among numbers, such as N, is one more way to write a blank.
        fillers = texts.filter([found[p].kind == "text" for p in places]) if shapes else []
        odd = len(fillers) if len(fillers) > 1 and len(pc.unique(fillers)) == 1 else 0
        kinds = Counter(map(_kind_of, shapes.elements()))
        if kinds["datetime"]:
            kinds["datetime"] += kinds.pop("date", 0)
        kind = max((*DATETIMES, "float"), key=kinds.__getitem__)
        if kinds[kind] < max(_LEAST_SHARE * (shapes.total() - odd), 1):
            kind = "category"
    if kind not in (*NUMBERS, *DATETIMES):
        values = spec.values or (("false", "true") if kind == "boolean" else None)
        return Words(name=column.name, missing=spec.missing, values=values, hierarchy=hierarchy)
    axis = Quantity.declared(column, spec, kind)
    wanted = "number" if kind in NUMBERS else "moment"
    shapes = Counter({shape: n for shape, n in shapes.items() if shape.kind == wanted})
    if kind in DATETIMES:
        return _datetime_as_spelt(axis, shapes) if shapes and not spec.format else axis
    if axis.spelling != NumberSpelling(decimals=axis.spelling.decimals):
        return axis
    mark = spec.decimal_mark or _decimal_mark(shapes, separator)
    if shapes:
        return _number_as_spelt(axis, shapes, mark)
    return replace(axis, spelling=replace(axis.spelling, decimal_mark=mark))


@functools.lru_cache(maxsize=256)
def _offset(format: str) -> int:
    found = _ZONE.search(format)
    return int(f"{found[1]}1") * (int(found[2]) * 3600 + int(found[3] or 0) * 60) if found else 0


def instants_of(column: pa.Array, format: str | None = None) -> np.ndarray:
    """Seconds since 1970, or NaN. A number is such seconds, and a time without a zone is UTC."""
    if pa.types.is_timestamp(column.type):
        ticks = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}[column.type.unit]
        whole, part = np.divmod(column.cast(pa.int64()).fill_null(0).to_numpy(), ticks)
        seconds = whole + np.floor(part / ticks * 1e3) / 1e3
        return np.where(column.is_null().to_numpy(zero_copy_only=False), np.nan, seconds)
    texts, places = storage.distinct_cells(column, trim=True)
    cells = Cells(texts)
    datetimes = cells.datetimes(order_of(format or ""), format)
    offsets = np.array([*map(_offset, datetimes.formats), 0])[datetimes.format_of]
    seconds = datetimes.days * SECONDS_A_DAY + np.nan_to_num(datetimes.micros) / 1e6 - offsets
    is_day = pc.equal(pc.binary_length(texts), 8).fill_null(False).to_numpy(zero_copy_only=False)
    numbers = cells.quantity(".")
    is_count = np.isnan(seconds) | (~np.isnan(numbers) & ~is_day & (format is None))
    return np.where(is_count, numbers, seconds)[places]
