"""Recognises a table that was read without noise, by digests of each file's first rows.

Cells are compared by value, so another name, format or order of columns hides nothing.
"""

import hashlib
import json
import posixpath
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from dpbeam.descriptors import storage
from dpbeam.descriptors.axes import texts_of
from dpbeam.descriptors.schema import Fingerprint, Schema
from dpbeam.descriptors.spellings import respelt
from dpbeam.errors import UserError
from dpbeam.formats.files import NOTHING_SPENT
from dpbeam.formats.source import Source, Split

_FEW_ROWS, _MANY_ROWS = 20, 1_000
_Rows = list[tuple[str | None, ...]]


def _first_rows(
    batches: Iterable[pa.RecordBatch], names: Sequence[str], separator: str | None
) -> _Rows:
    """Less blank ones, which some readers drop."""
    rows: _Rows = []
    for batch in batches:
        batch = batch.slice(0, 2 * _MANY_ROWS)
        texts = (texts_of(storage.column_of(batch, name), markers=True) for name in names)
        rows += filter(any, zip(*(respelt(own, separator) for own in texts), strict=True))
        if len(rows) >= _MANY_ROWS:
            break
    return rows[:_MANY_ROWS]


def _of_each_file(source: Source | pa.Table, names: Sequence[str]) -> Iterator[_Rows]:
    if not isinstance(source, Source):
        yield _first_rows(source.to_batches(_MANY_ROWS), names, None)
        return
    for info in source.infos:
        batches = Split(source.reader(info), None, 0).batches(list(names))
        yield _first_rows(batches, names, source.header.separator)


def _digest(rows: _Rows) -> str:
    return f"{len(rows)}-{hashlib.sha256(json.dumps(rows).encode()).hexdigest()[:16]}"


def _names_of(table: Source | pa.Table) -> list[str]:
    return table.header.names if isinstance(table, Source) else table.column_names


def fingerprint_of(source: Source | pa.Table, names: Sequence[str]) -> Fingerprint:
    digests = []
    for rows in filter(None, _of_each_file(source, names)):
        digests.append(_digest(rows))
        # So few tell a shortened copy too, unless they are so alike that any table may start so.
        if len(set(rows[:_FEW_ROWS])) == _FEW_ROWS:
            digests.append(_digest(rows[:_FEW_ROWS]))
    return Fingerprint(tuple(names), tuple(dict.fromkeys(digests)))


def _matches(fingerprint: Fingerprint, table: Source | pa.Table) -> bool:
    names, digests = fingerprint.columns, set(fingerprint.rows)
    starts = _of_each_file(table, names) if set(names) <= set(_names_of(table)) else ()
    sizes = {int(digest.partition("-")[0]) for digest in digests}
    return any(_digest(rows[:size]) in digests for rows in starts for size in sizes)


def starts_alike(
    public: Source | pa.Table, private: Source | pa.Table, names: Sequence[str]
) -> bool:
    """In these columns, which both have. Rows that are mostly alike may start any table."""
    starts = [rows for rows in _of_each_file(public, names) if rows]
    if all(len(set(rows)) < min(_FEW_ROWS, len(rows)) for rows in starts):
        return False
    return _matches(fingerprint_of(public, names), private)


def check_not_its_source(schema: Schema, table: Source | pa.Table | None) -> None:
    """Refuses to protect a table with a schema that was read from it without noise.

    None stands for rows that cannot be seen beforehand.
    """
    if table is None or not (schema.origin and schema.origin.public):
        return
    if schema.fingerprints is not None:
        same = any(_matches(fingerprint, table) for fingerprint in schema.fingerprints)
    else:  # it records only a name
        paths = [info.path for info in table.infos] if isinstance(table, Source) else []
        same = schema.origin.public in map(posixpath.basename, paths)
    if same:
        raise UserError(
            f"The schema was read without noise from {schema.origin.public!r}, and that is this "
            "table, or a part of it. Its exact values and ranges would void the guarantee. Learn "
            "one with `dpbeam schema --epsilon`, or declare only what is public.",
            NOTHING_SPENT,
        )
