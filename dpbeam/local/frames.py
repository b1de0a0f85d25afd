"""pandas and Arrow tables in, and the same kind out."""

import sys
from typing import Any

import pyarrow as pa

from dpbeam.descriptors.header import Header
from dpbeam.descriptors.storage import text_of
from dpbeam.descriptors.unicode import nfc
from dpbeam.errors import UserError

BATCH_ROWS = 1 << 17


def is_frame(table: Any) -> bool:
    return "pandas" in sys.modules and isinstance(table, sys.modules["pandas"].DataFrame)


def _column_of(series: Any) -> tuple[pa.Array, bool]:
    """A pandas column, and whether its dtype says what it holds.

    Arrow would guess an `object` column's type from its cells, which are private. So those are
    read as text, like a CSV's, and their type is learnt under the budget.
    """
    if series.dtype == "category":
        if series.cat.categories.dtype != object:
            values = pa.array(series)  # the width of its indices would tell how many there are
            return values.cast(pa.dictionary(pa.int32(), values.type.value_type)), True
        series = series.astype(object)
    if series.dtype == object:
        return pa.array(
            series.map(text_of, na_action="ignore"), pa.string(), from_pandas=True
        ), False
    try:
        return pa.array(series.array, from_pandas=True), True
    except (pa.ArrowException, UnicodeError):
        return _column_of(series.astype(object))


def to_arrow(table: Any) -> tuple[pa.Table, Header]:
    """The cells and the public header. A frame's index is left out."""
    if isinstance(table, pa.RecordBatch):
        table = pa.Table.from_batches([table])
    if isinstance(table, pa.Table):
        table = table.rename_columns([nfc(name) for name in table.column_names])
        return table, Header.of(table.schema)
    if not is_frame(table):
        raise UserError(
            f"Expected a pandas DataFrame or an Arrow table, not {type(table).__name__}. "
            "For a file, use the dpbeam command or dpbeam.transforms."
        )
    names = [nfc(str(name)) for name in table.columns]
    header = Header.of(names)
    columns = [_column_of(table.iloc[:, place]) for place in range(len(names))]
    cells = pa.table([values for values, _ in columns], names)
    typed = Header.of(cells.schema).fields
    known = [is_typed for _, is_typed in columns]
    fields = (a if use else b for a, b, use in zip(typed, header.fields, known, strict=True))
    return cells, Header(tuple(fields))


def like(output: pa.Table, original: Any) -> Any:
    """`output` as the kind of table that `original` is, with its labels and dtypes."""
    if not is_frame(original):
        return output
    import pandas as pd

    labels = {nfc(str(label)): label for label in original.columns}
    columns = {}
    for name in output.column_names:
        dtype, cells = original[labels[name]].dtype, output[name]
        if dtype == "category":
            # The input's categories are private, so these are built from the output.
            columns[labels[name]] = (
                cells.cast(getattr(cells.type, "value_type", cells.type))
                .to_pandas()
                .astype("category")
            )
        elif pd.api.types.is_object_dtype(dtype):
            columns[labels[name]] = cells.to_pandas(integer_object_nulls=True).astype(object)
        elif hasattr(dtype, "__from_arrow__"):
            columns[labels[name]] = pd.Series(dtype.__from_arrow__(cells))
        else:
            columns[labels[name]] = cells.to_pandas()
    return pd.DataFrame(columns)
