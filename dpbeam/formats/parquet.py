"""Reads Parquet by row group, and writes it. No metadata of an input ever reaches an output."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from dpbeam.descriptors import storage
from dpbeam.descriptors.header import Header
from dpbeam.descriptors.unicode import nfc
from dpbeam.formats import limits
from dpbeam.formats.base import Reader, Span, WholeFileWriter
from dpbeam.formats.files import InputFile
from dpbeam.formats.options import ReadOptions

_BATCH_ROWS, _BATCH_BYTES = 1 << 17, 64 << 20
_PART_BYTES = 8 << 20
_READ_BUFFER = 1 << 20
UNTYPED = {b"dpbeam.type": b"none"}
"""Marks a column of texts whose type is to be learnt, as a CSV's is."""
_FAILURES = (pa.ArrowException, OSError, UnicodeDecodeError)


def _dictionary_columns(row_group: Any, wanted: set[str]) -> list[str]:
    """Read as dictionaries, a long text that many rows share is held once."""
    chunks = (row_group.column(place) for place in range(row_group.num_columns))
    return [
        chunk.path_in_schema
        for chunk in chunks
        if chunk.path_in_schema in wanted
        and chunk.physical_type == "BYTE_ARRAY"
        and any("DICTIONARY" in encoding for encoding in chunk.encodings)
        and not any("DELTA" in encoding for encoding in chunk.encodings)
    ]


class ParquetReader(Reader):
    def __init__(self, file: InputFile, options: ReadOptions) -> None:
        super().__init__(file, options)
        with file.open() as stream:
            parquet = self._open(stream)
            limits.check_columns(file.path, parquet.metadata.num_columns)
            metadata, schema = parquet.metadata, parquet.schema_arrow
            groups = [metadata.row_group(group) for group in range(metadata.num_row_groups)]
            # A run of one value takes almost no room, however long. So a row counts as a byte.
            size = sum(max(group.total_byte_size, group.num_rows) for group in groups)
            limits.check_expansion(file.path, file.info.size, size)
            self._stored_names = {nfc(name): name for name in schema.names}
            self.header = Header.of(pa.schema(f.with_name(nfc(f.name)) for f in schema))
            is_untyped = [UNTYPED.items() <= (own.metadata or {}).items() for own in schema]
            fields = zip(self.header.fields, is_untyped, strict=True)
            self.header = Header(tuple(replace(f, stored=None) if own else f for f, own in fields))
            if ordered := [own.name for own in schema if storage.is_ordered(own.type)]:
                self.header = self.header.with_levels(self._first_rows(parquet, ordered))

    def _first_rows(self, parquet: pq.ParquetFile, names: list[str]) -> pa.Table:
        """A row group's dictionary has the levels, in order."""
        try:
            batches = itertools.islice(parquet.iter_batches(1, columns=names), 1)
            table = pa.Table.from_batches(
                batches, pa.schema(map(parquet.schema_arrow.field, names))
            )
            return table.rename_columns([*map(nfc, names)])
        except _FAILURES:
            pass
        raise self.file.broken("its first row group cannot be read")

    def _open(self, stream: BinaryIO, **options: Any) -> pq.ParquetFile:
        try:
            return pq.ParquetFile(
                stream,
                buffer_size=_READ_BUFFER,
                pre_buffer=False,
                page_checksum_verification=True,
                coerce_int96_timestamp_unit="us",  # nanoseconds end in the year 2262
                **options,
            )
        except _FAILURES:
            pass
        raise self.file.broken("it has no readable Parquet footer")

    def parts(self, probes: Sequence[Any]) -> list[Span | None]:
        """Runs of row groups."""
        with self.file.open() as stream:
            metadata = self._open(stream).metadata
        parts: list[Span | None] = []
        first = size = 0
        for group in range(metadata.num_row_groups):
            size += metadata.row_group(group).total_byte_size
            if size >= _PART_BYTES or group == metadata.num_row_groups - 1:
                parts.append((first, group + 1))
                first, size = group + 1, 0
        return parts

    def _batch_rows(self, metadata: Any, group: int) -> int:
        rows, size = metadata.row_group(group).num_rows, metadata.row_group(group).total_byte_size
        if size > rows * limits.MAX_RECORD_BYTES > 0:
            raise limits.record_too_long(
                self.file.path, f"row group {group}", "Export it without the large column."
            )
        return max(1, min(_BATCH_ROWS, rows * _BATCH_BYTES // max(size, 1)))

    def read(self, part: Span | None, columns: list[str]) -> Iterator[pa.RecordBatch]:
        names = [self._stored_names[name] for name in columns]
        with self.file.open() as stream:
            metadata = self._open(stream).metadata
            for group in range(*(part or (metadata.num_row_groups,))):
                coded = _dictionary_columns(metadata.row_group(group), set(names))
                parquet = self._open(stream, metadata=metadata, read_dictionary=coded)
                size = self._batch_rows(metadata, group)
                try:
                    for batch in parquet.iter_batches(size, [group], names, use_threads=False):
                        batch = batch.select(names).rename_columns(columns)
                        yield batch.replace_schema_metadata(None)
                    continue
                except _FAILURES:
                    pass
                raise self.file.broken(f"row group {group} cannot be read")


class ParquetWriter(WholeFileWriter):
    def write(self, schema: pa.Schema, tables: Iterable[pa.Table], out: BinaryIO) -> None:
        with pq.ParquetWriter(out, schema) as writer:
            for table in tables:
                if len(table):
                    writer.write_table(table)
