"""Arrow's stored types: to the text that every cell is read from, and back from values."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpbeam.descriptors.parsing.dates import spell_datetimes
from dpbeam.descriptors.parsing.numbers import texts_of_floats
from dpbeam.descriptors.unicode import nfc_texts
from dpbeam.errors import UserError

_types = pa.types
MICROS_A_DAY = 86_400_000_000


def plain(stored: pa.DataType) -> pa.DataType:
    """An extension type's storage. Its parameters could hold anything."""
    return stored.storage_type if isinstance(stored, pa.BaseExtensionType) else stored


def value_type(stored: pa.DataType) -> pa.DataType:
    return stored.value_type if _types.is_dictionary(stored) else stored


def is_text(stored: pa.DataType | None) -> bool:
    if stored is None:
        return True
    return value_type(stored) in (pa.string(), pa.large_string(), pa.string_view())


def is_ordered(stored: pa.DataType | None) -> bool:
    return stored is not None and _types.is_dictionary(stored) and stored.ordered


def _is_bytes(stored: pa.DataType) -> bool:
    variable = (pa.binary(), pa.large_binary(), pa.binary_view())
    return stored in variable or _types.is_fixed_size_binary(stored)


def kind_of(stored: pa.DataType | None) -> str | None:
    """The schema type that a stored type settles. None for text, which may spell anything."""
    if stored is None or is_text(stored):
        return None
    stored = value_type(stored)
    tests = {
        "integer": _types.is_integer(stored) or _types.is_duration(stored),
        "float": _types.is_floating(stored) or _types.is_decimal(stored),
        "boolean": _types.is_boolean(stored),
        "date": _types.is_date(stored),
        "datetime": _types.is_timestamp(stored),
        "time": _types.is_time(stored),
        "category": _is_bytes(stored) or _types.is_null(stored),
    }
    return next((kind for kind, fits in tests.items() if fits), None)


def is_supported(stored: pa.DataType) -> bool:
    return is_text(stored) or kind_of(stored) is not None


def type_from_name(name: str) -> pa.DataType:
    """The inverse of str() on a supported type."""
    if found := re.fullmatch(r"dictionary<values=(.+), indices=(\w+), ordered=([01])>", name):
        return pa.dictionary(type_from_name(found[2]), type_from_name(found[1]), found[3] == "1")
    if found := re.fullmatch(r"timestamp\[(\w+), tz=(.+)\]", name):
        return pa.timestamp(found[1], found[2])
    if found := re.fullmatch(r"(decimal\d+)\((\d+), (-?\d+)\)", name):
        return getattr(pa, found[1])(int(found[2]), int(found[3]))
    if found := re.fullmatch(r"fixed_size_binary\[(\d+)\]", name):
        return pa.binary(int(found[1]))
    return pa.type_for_alias(name)


def text_of(cell: object) -> str:
    """Any Python value as text that Arrow can hold: half of a surrogate pair becomes `?`."""
    return str(cell).encode(errors="replace").decode()


def from_cells(cells: Sequence[Any], stored: pa.DataType | None) -> pa.Array:
    """Python values as a column. A cell that it cannot hold is missing."""
    if stored is None:
        cells, stored = [cell if cell is None else text_of(cell) for cell in cells], pa.string()
    try:
        return pa.array(cells, stored)
    except (pa.ArrowException, OverflowError, TypeError, ValueError):
        if len(cells) == 1:
            return pa.nulls(1, stored)
    half = len(cells) // 2
    return pa.concat_arrays([from_cells(cells[:half], stored), from_cells(cells[half:], stored)])


def column_of(batch: pa.RecordBatch, name: str) -> pa.Array:
    if batch.schema.get_field_index(name) < 0:
        raise UserError(f"A batch lacks the column {name!r}. Give every batch the same columns.")
    return batch.column(name)


def distinct_cells(column: pa.Array, *, trim: bool) -> tuple[pa.Array, np.ndarray]:
    """The column as a list of texts and each row's place in it. A missing cell's text is null.

    A text depends on its own cell alone, and is in NFC. The list may hold repeats, and texts that
    no row uses.
    """
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    if not _types.is_dictionary(column.type):
        if _types.is_null(column.type) or _types.is_decimal(column.type):
            column = column.cast(pa.string())
        elif _types.is_float16(column.type):
            column = column.cast(pa.float32())
        column = column.dictionary_encode()
    texts, places = nfc_texts(_as_text(column.dictionary)), column.indices
    texts = trimmed(texts) if trim else texts
    if places.null_count:
        places = places.cast(pa.int32()).fill_null(len(texts))
        texts = pa.concat_arrays([texts, pa.nulls(1, pa.string())])
    return texts, places.to_numpy()


def trimmed(texts: pa.Array) -> pa.Array:
    texts = pc.utf8_trim_whitespace(texts)
    return pc.if_else(pc.equal(texts, ""), None, texts)


def _as_text(values: pa.Array) -> pa.Array:
    stored = values.type
    if _is_bytes(stored):
        cells = values.to_pylist()
        return pa.array([c if c is None else c.decode("latin-1") for c in cells], pa.string())
    if _types.is_float64(stored):
        return texts_of_floats(values)
    if _types.is_timestamp(stored) and stored.tz:
        values = pc.local_timestamp(values)
    elif _types.is_duration(stored):
        values = values.cast(pa.int64())
    elif is_text(stored) and not _is_valid(values):
        cells = values.cast(pa.large_binary()).to_pylist()
        values = pa.array([c if c is None else c.decode(errors="replace") for c in cells])
    return values.cast(pa.string())


def _is_valid(values: pa.Array) -> bool:
    try:
        values.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def from_text(texts: pa.Array, stored: pa.DataType) -> pa.Array:
    """A short list of texts as `stored`. One that the type cannot hold becomes null."""
    if is_text(stored):
        return texts.cast(pa.large_string() if stored == pa.large_string() else pa.string())
    stored = pa.binary() if value_type(stored) == pa.binary_view() else value_type(stored)
    return pa.concat_arrays([_one_from_text(text, stored) for text in texts.to_pylist()])


def _one_from_text(text: str | None, stored: pa.DataType) -> pa.Array:
    try:
        if text is None or _types.is_null(stored):
            return pa.nulls(1, stored)
        if _is_bytes(stored):
            return pa.array([text.encode("latin-1")], stored)
        if _types.is_timestamp(stored):
            return localize(pa.array([text]).cast(pa.timestamp(stored.unit)), stored)
        if _types.is_time(stored):
            return pa.array([f"1970-01-01 {text}"]).cast(pa.timestamp(stored.unit)).cast(stored)
        if _types.is_duration(stored):
            return pa.array([int(text)], stored)
        return pa.array([text]).cast(stored)
    except (ValueError, OverflowError, pa.ArrowNotImplementedError):
        return pa.nulls(1, stored)


def localize(wall_clock: pa.Array, stored: pa.DataType) -> pa.Array:
    if not stored.tz:
        return wall_clock
    return pc.assume_timezone(wall_clock, stored.tz, ambiguous="earliest", nonexistent="latest")


def from_numbers(values: np.ndarray, stored: pa.DataType) -> pa.Array:
    """Finite floats as a number type, held within its range."""
    stored = value_type(stored)
    if _types.is_decimal(stored):
        top = 10.0 ** (stored.precision - stored.scale)
        top = min(top - 10.0**-stored.scale, top * (1 - 1e-15))
        return pa.array(values.clip(-top, top)).cast(stored, safe=False)
    dtype: Any = np.dtype(np.int64 if _types.is_duration(stored) else stored.to_pandas_dtype())
    if dtype.kind == "f":
        largest = float(np.finfo(dtype).max)
        return pa.array(values.clip(-largest, largest).astype(dtype))
    limits = np.iinfo(dtype)
    top = np.floor(np.nextafter(float(limits.max + 1), 0))
    return pa.array(np.rint(values).clip(float(limits.min), top).astype(dtype)).cast(stored)


def has_format(stored: pa.DataType | None) -> bool:
    """Whether dates are spelled in it: as text, or as the digits of a number."""
    return stored is None or not _types.is_temporal(value_type(stored))


def from_datetimes(
    days: np.ndarray, micros: np.ndarray, stored: pa.DataType, format: str
) -> pa.Array:
    """Days since 1970 and microseconds since midnight, as a column."""
    stored = value_type(stored)
    if has_format(stored):
        texts = spell_datetimes(days, micros, format)
        return texts if is_text(stored) else from_numbers(texts.cast("f8").to_numpy(), stored)
    if _types.is_date(stored):
        return pa.array(days.astype(np.int32)).cast(pa.date32()).cast(stored)
    if _types.is_time(stored):
        return pa.array(micros).cast(pa.time64("us")).cast(stored, safe=False)
    if stored.unit == "ns":
        days = days.clip(-106_749, 106_749)  # the years 1677 to 2262
    wall_clock = pa.array(days * MICROS_A_DAY + micros).cast(pa.timestamp("us"))
    return localize(wall_clock.cast(pa.timestamp(stored.unit), safe=False), stored)


def take(cells: pa.Array, rows: Any) -> pa.Array:
    """As `cells.take`, which Arrow lacks for views."""
    plain = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}.get(cells.type)
    return cells.cast(plain).take(rows).cast(cells.type) if plain else cells.take(rows)


def with_room(stored: pa.DataType, values: float) -> pa.DataType:
    """`stored`, with wider indices if it is a dictionary that could not number so many values."""
    if (
        _types.is_dictionary(stored)
        and stored.bit_width < 32
        and values > 2 ** (stored.bit_width - 1)
    ):
        return pa.dictionary(pa.int32(), stored.value_type, stored.ordered)
    return stored


def as_stored(values: pa.Array, stored: pa.DataType) -> pa.Array:
    """The last cast. A dictionary is built afresh, from the values given."""
    values = values.cast(value_type(stored))
    return values.dictionary_encode().cast(stored) if _types.is_dictionary(stored) else values
