"""pandas and Arrow tables in, and the same kind out."""

import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from dpbeam.descriptors.columns.base import Column
from dpbeam.descriptors.header import Header
from dpbeam.descriptors.python_types import typed_text_of
from dpbeam.descriptors.storage import text_of, trimmed
from dpbeam.descriptors.unicode import nfc
from dpbeam.errors import UserError
from dpbeam.privacy.bounding import plain

BATCH_ROWS = 1 << 17


def is_frame(table: Any) -> bool:
    return "pandas" in sys.modules and isinstance(table, sys.modules["pandas"].DataFrame)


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
    if isinstance(table, pa.Table):
        table = table.rename_columns([nfc(name) for name in table.column_names])
        return table, Header.of(table.schema).with_levels(table)
    if not is_frame(table):
        raise UserError(
            f"Expected a pandas DataFrame or an Arrow table, not {type(table).__name__}. "
            "For a file, use the dpbeam command or dpbeam.transforms."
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
        return output
    import pandas as pd

    labels = {nfc(str(label)): label for label in original.columns}
    types = {column.name: column.python_type for column in learnt}
    return pd.DataFrame(
        {
            labels[name]: _series(output[name], original[labels[name]], types.get(name))
            for name in output.column_names
        }
    )
