"""pandas, Polars and Arrow tables in, and the same kind out."""

import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from dpbeam.descriptors.axes import plain_type
from dpbeam.descriptors.columns.base import Column
from dpbeam.descriptors.header import Header
from dpbeam.descriptors.python_types import typed_text_of
from dpbeam.descriptors.storage import is_ordered, text_of, trimmed
from dpbeam.descriptors.unicode import nfc
from dpbeam.errors import UserError
from dpbeam.privacy.bounding import plain

BATCH_ROWS = 1 << 17


def is_frame(table: Any) -> bool:
    return "pandas" in sys.modules and isinstance(table, sys.modules["pandas"].DataFrame)


def _is_polars(table: Any) -> bool:
    polars = sys.modules.get("polars")
    return bool(polars and isinstance(table, polars.DataFrame | polars.LazyFrame))


def _streamed(table: Any) -> pa.Table:
    """Any Arrow stream. The width of a dictionary's indices would tell how many values it has."""
    own = pa.table(table.lazy().collect() if _is_polars(table) else table)
    return own.cast(
        pa.schema(
            f.with_type(pa.dictionary(pa.int32(), plain_type(f.type), f.type.ordered))
            if pa.types.is_dictionary(f.type)
            else f
            for f in own.schema
        )
    )


def _as_polars(output: pa.Table, original: Any) -> Any:
    import polars as pl

    labels = {nfc(name): name for name in original.collect_schema()}
    frame = pl.DataFrame(output.replace_schema_metadata(None))
    for own in (own for own in output.schema if is_ordered(own.type)):
        found = pa.chunked_array(
            [part.dictionary for part in output[own.name].chunks], own.type.value_type
        )
        kind = original.collect_schema().get(labels.get(own.name))
        levels = kind.categories.to_list() if isinstance(kind, pl.Enum) else []
        ranks = {text: rank for rank, text in enumerate(levels)}
        texts = sorted(found.unique().to_pylist(), key=lambda text: ranks.get(text, len(ranks)))
        frame = frame.cast({own.name: pl.String}).cast({own.name: pl.Enum(texts)})
    return frame.rename({name: labels[name] for name in frame.columns if name in labels})


def as_kind_of(output: pa.Table, original: Any) -> Any:
    """In the library of `original`, with no regard to its dtypes. Any other stream gives Arrow."""
    if _is_polars(original):
        return _as_polars(output, original)
    return output.to_pandas() if is_frame(original) else output


def _texts(series: Any, text: Callable[[object], str]) -> pa.Array:
    cells = np.frompyfunc(text, 1, 1)(series.to_numpy(object))
    return pa.array(cells, pa.string(), mask=series.isna().to_numpy())


def _column_of(series: Any, text: Callable[[object], str]) -> tuple[pa.Array, bool]:
    """A pandas column, and whether its dtype says what it holds.

    Arrow would guess an `object` column's type from its cells, which are private. So those are
    read as text, like a CSV's, and their type is learnt under the budget.
    """
    if series.dtype == "category":
        values, is_typed = _column_of(series.cat.categories.to_series(), text)
        # The width of the indices would tell how many categories there are.
        codes = series.cat.codes.to_numpy(np.int32)
        indices, values = pa.array(codes, mask=codes < 0), plain(values)
        if not (is_typed or series.cat.ordered):
            return values.take(indices), False
        values = values if is_typed else trimmed(values)
        return pa.DictionaryArray.from_arrays(indices, values, ordered=series.cat.ordered), True
    if series.dtype == object:
        return _texts(series, text), False
    if series.dtype == "interval":  # as bytes, they are a list of values and no more
        return _texts(series, text_of).cast(pa.binary()), True
    try:
        values = pa.array(series.array, from_pandas=True)
    except (pa.ArrowException, UnicodeError, TypeError):
        return _column_of(series.astype(object), text)
    return (values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values), True


def to_arrow(table: Any, *, python_types: bool = False) -> tuple[pa.Table, Header]:
    """The cells and the header. A frame's index is left out.

    With `python_types`, each cell of an `object` column also tells its type.
    """
    if isinstance(table, pa.RecordBatch):
        table = pa.Table.from_batches([table])
    if not (is_frame(table) or isinstance(table, pa.Table)) and (
        _is_polars(table) or hasattr(table, "__arrow_c_stream__")
    ):
        try:
            table = _streamed(table)
        except pa.ArrowException:
            raise UserError("That Arrow stream holds no table, or could not be read.") from None
    if isinstance(table, pa.Table):
        table = table.rename_columns([nfc(name) for name in table.column_names])
        return table, Header.of(table.schema).with_levels(table)
    if not is_frame(table):
        raise UserError(
            "Expected a pandas or Polars DataFrame, or an Arrow table or stream, not "
            f"{type(table).__name__}. For a file, use the dpbeam command or dpbeam.transforms."
        )
    names = [nfc(str(name)) for name in table.columns]
    header = Header.of(names)
    text = typed_text_of() if python_types else text_of
    columns = [_column_of(table.iloc[:, place], text) for place in range(len(names))]
    cells = pa.table([values for values, _ in columns], names)
    typed = Header.of(cells.schema).fields
    known = [is_typed for _, is_typed in columns]
    untyped = (replace(own, is_object=python_types) for own in header.fields)
    fields = (a if use else b for a, b, use in zip(typed, untyped, known, strict=True))
    return cells, Header(tuple(fields)).with_levels(cells)


def _series(cells: pa.ChunkedArray, real: Any, python_type: str | None) -> Any:
    """In the dtype of `real`, which is a Series or an Index."""
    import pandas as pd

    from dpbeam.local.objects import objects_of

    dtype = real.dtype
    if dtype == "category":
        # The input's categories are private, so these are built from the output.
        values = cells.cast(getattr(cells.type, "value_type", cells.type))
        drawn = _series(values, dtype.categories, python_type)
        if dtype.ordered and dtype.categories.dtype == object:
            levels = {nfc(text_of(own)).strip(): own for own in dtype.categories}
            drawn = drawn.map(lambda text: levels.get(text, text), na_action="ignore")
        drawn = drawn.astype("category")
        if not dtype.ordered:
            return drawn
        ranks = dtype.categories.get_indexer(own := drawn.cat.categories) % (
            len(dtype.categories) + 1
        )
        return drawn.cat.reorder_categories(own[np.argsort(ranks, kind="stable")], ordered=True)
    if dtype == "interval":
        return objects_of(cells, "Interval", real).astype(dtype)
    if python_type:
        return objects_of(cells, python_type, real).astype(dtype, errors="ignore")
    if pd.api.types.is_object_dtype(dtype):
        return cells.to_pandas(integer_object_nulls=True).astype(object)
    if hasattr(dtype, "__from_arrow__"):
        return pd.Series(dtype.__from_arrow__(cells))
    return cells.to_pandas()


def like(output: pa.Table, original: Any, learnt: Iterable[Column] = ()) -> Any:
    """`output` as the kind of table that `original` is, with its labels and dtypes.

    Those of the columns `learnt` that have a Python type must be in text.
    """
    if not is_frame(original):
        return as_kind_of(output, original)
    import pandas as pd

    labels = {nfc(str(label)): label for label in original.columns}
    types = {column.name: column.python_type for column in learnt}
    return pd.DataFrame(
        {
            labels[name]: _series(output[name], original[labels[name]], types.get(name))
            for name in output.column_names
        }
    )
