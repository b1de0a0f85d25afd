"""Hive partitions: folders such as `year=2024/`, which hold a column's value in their name."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from urllib.parse import quote, unquote

import numpy as np
import pyarrow as pa

from dpbeam.descriptors.unicode import nfc
from dpbeam.errors import UserError
from dpbeam.formats.csv_writing import cell_texts

PARTITION = re.compile(r"[^=.][^=]*=.*", re.DOTALL)
_NULL = "__HIVE_DEFAULT_PARTITION__"


def values_in(path: str) -> dict[str, str | None]:
    """Of a file, by its path under the table's folder. They stay texts: their type is private."""
    if not (names := [*filter(PARTITION.fullmatch, posixpath.dirname(path).split("/"))]):
        return {}
    import pyarrow.dataset as ds

    try:
        pairs = dict(name.split("=", 1) for name in names)
        keys = pa.schema((unquote(key, errors="strict"), pa.string()) for key in pairs)
        folders = "".join(f"/{key}={value}" for key, value in pairs.items())
        found = ds.get_partition_keys(ds.HivePartitioning(keys).parse(f"{folders}/"))
    except (pa.ArrowException, UnicodeError):
        raise UserError(f"A folder's name in {path} is not UTF-8. Rename it.") from None
    return {nfc(key): found.get(key) for key in keys.names}


def _escaped(text: str, safe: str = "") -> str:
    """Readers pass over a name that starts with _ or a point, and give `_NULL` a meaning."""
    return re.sub(r"^[_.]", lambda found: f"%{ord(found[0]):02X}", quote(text, safe=safe))


def partitioned(
    batch: pa.RecordBatch, names: Sequence[str]
) -> Iterator[tuple[str, pa.RecordBatch]]:
    """Each partition's folder, with its rows and their other columns."""
    keys = pa.table([cell_texts(batch[name]) for name in names], [*map(str, range(len(names)))])
    numbered = keys.append_column("row", pa.array(np.arange(len(batch))))
    groups = numbered.group_by(keys.column_names, use_threads=False).aggregate([("row", "list")])
    rest = batch.drop_columns(names)
    # DuckDB does not decode a name, so only what must be is escaped there.
    titles = [
        re.sub("(%[89A-F].)+", lambda own: unquote(own[0]), _escaped(name, " ")) for name in names
    ]
    for *values, rows in zip(*map(groups.column, [*keys.column_names, "row_list"]), strict=True):
        texts = (_escaped(own.as_py()) if own.is_valid else _NULL for own in values)
        folder = "".join(f"{key}={text}/" for key, text in zip(titles, texts, strict=True))
        yield folder, rest.take(rows.values)
