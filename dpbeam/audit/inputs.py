"""Saves a made-up table as the files that a job is given."""

import codecs
import contextlib
import gzip
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from dpbeam.descriptors.header import Header
from dpbeam.formats.text_reader import TextReader

_FULL_FILES, _BLOCKS_A_FILE, _LEAST_BLOCK_BYTES = 3, 3, 1_024
_HIDDEN_COPIES = ("_temporary/0/0", ".0")


class Form(NamedTuple):
    """How a table is stored, and what the job is told of that."""

    several: bool = False
    """In several files, each of several batches, for several workers. In memory, in chunks."""
    splits: bool = True
    """Whether those files may be cut by their bytes too."""
    guessed: bool = False
    """Whether the job must work out a CSV's separator and header."""
    line: tuple[int, bytes] | None = None
    """More bytes for a CSV, after so many of its lines."""


def is_typed(header: Header) -> bool:
    return any(own.stored is not None for own in header.fields)


def with_metadata(table: pa.Table) -> pa.Table:
    """It holds the row count, as that of pandas does."""
    return table.replace_schema_metadata({"rows": str(len(table))})


def _lines(table: pa.Table, separator: str) -> list[bytes]:
    """The header and the rows. Only cells that need quotes get them, so an inch mark is bare."""
    special = f'^\\s*"|[\\r\\n\\x{ord(separator):02x}]' + "|^$" * (table.num_columns == 1)
    columns = []
    for name in table.column_names:
        cells = pa.chunked_array([[name], *table[name].cast(pa.string()).fill_null("").chunks])
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
        columns.append(pc.if_else(pc.match_substring_regex(cells, special), quoted, cells))
    return pc.binary_join_element_wise(*columns, separator).cast(pa.binary()).to_pylist()


def _csv(table: pa.Table, header: Header, form: Form, windows: bool = False) -> bytes:
    lines = _lines(table, header.separator or ",")
    if form.line:
        lines.insert(*form.line)
    return codecs.BOM_UTF8 + b"\r\n".join(lines) if windows else b"\n".join([*lines, b""])


def _parquet(table: pa.Table, groups: int) -> bytes:
    sink, table = pa.BufferOutputStream(), with_metadata(table)
    pyarrow.parquet.write_table(table, sink, row_group_size=1 + len(table) // groups)
    return sink.getvalue().to_pybytes()


def _several(table: pa.Table, header: Header, form: Form) -> Iterator[tuple[str, bytes]]:
    """Rows are dealt in turn, so that a person is in every file. The last row has its own."""
    most = table[: max(len(table) - 1, 0)]
    parts = [most.take(np.arange(first, len(most), _FULL_FILES)) for first in range(_FULL_FILES)]
    parts[1] = parts[1].select(table.column_names[::-1])
    for number, part in enumerate([*parts, table[:0], table[len(most) :]]):
        if is_typed(header):
            extension, content = ".parquet", _parquet(part, _BLOCKS_A_FILE)
        else:
            extension, content = ".csv", _csv(part, header, form, windows=number == 1)
            if number == 2 or not form.splits:
                extension, content = ".csv.gz", gzip.compress(content, 1)
        for name in (str(number), *(_HIDDEN_COPIES if number == 0 else ())):
            yield name + extension, content


@contextlib.contextmanager
def saved(table: pa.Table, header: Header, form: Form, folder: Path) -> Iterator[Path]:
    """The path for the job. With several files, blocks shrink meanwhile to a part of each."""
    if not form.several:
        path = folder / ("table.parquet" if is_typed(header) else "table.csv")
        path.write_bytes(_parquet(table, 1) if is_typed(header) else _csv(table, header, form))
        yield path
        return
    for name, content in _several(table, header, form):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    size = max(table.nbytes // (2 * _FULL_FILES * _BLOCKS_A_FILE), _LEAST_BLOCK_BYTES)
    with mock.patch.object(TextReader, "block_bytes", size):
        yield folder
