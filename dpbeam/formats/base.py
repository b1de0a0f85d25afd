"""What each format provides."""

import abc
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, ClassVar

import pyarrow as pa

from dpbeam.descriptors.columns.base import AsText
from dpbeam.descriptors.header import Header
from dpbeam.formats import streams
from dpbeam.formats.files import InputFile
from dpbeam.formats.options import ReadOptions, WriteOptions

Span = tuple[int, int]
NESTED = pa.list_(pa.null())
"""Stands for any nested column, in formats that have no Arrow type for it."""


class Reader(abc.ABC):
    """One file. Making a reader reads the header; the reader then travels to workers."""

    header: Header

    def __init__(self, file: InputFile, options: ReadOptions) -> None:
        self.file, self.options = file, options

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.file.path!r})"

    def spans_to_probe(self) -> list[Span]:
        """Byte ranges that must be looked at before the file can be cut into parts."""
        return []

    def probe(self, span: Span) -> Any:
        raise NotImplementedError

    def parts(self, probes: Sequence[Any]) -> list[Span | None]:
        """Pieces that can be read apart, and hold each row once. None is the whole file."""
        return [None]

    @abc.abstractmethod
    def read(self, part: Span | None, columns: list[str]) -> Iterator[pa.RecordBatch]: ...


@dataclass(frozen=True)
class Writer(abc.ABC):
    """Workers turn batches into parts, and parts are then joined into a file."""

    as_text: ClassVar[AsText] = False
    max_rows: ClassVar[int | None] = None

    options: WriteOptions
    compression: str | None = None
    labels: tuple[tuple[str, str], ...] = ()
    """The header's own text, for columns whose blank or repeated name was replaced."""

    def check(self, names: Sequence[str]) -> None:  # noqa: B027
        """Refuse, before any budget is spent, columns that cannot be written."""

    def titles(self, schema: pa.Schema) -> list[str]:
        return [dict(self.labels).get(name, name) for name in schema.names]

    @abc.abstractmethod
    def encode(self, batch: pa.RecordBatch) -> bytes: ...

    @abc.abstractmethod
    def join(self, schema: pa.Schema, parts: Iterable[bytes], out: BinaryIO) -> None: ...


class StreamWriter(Writer):
    """For formats whose parts are simply laid end to end."""

    def head(self, schema: pa.Schema) -> bytes:
        return b""

    @abc.abstractmethod
    def records(self, batch: pa.RecordBatch) -> bytes: ...

    def encode(self, batch: pa.RecordBatch) -> bytes:
        return streams.compress(self.records(batch) if len(batch) else b"", self.compression)

    def join(self, schema: pa.Schema, parts: Iterable[bytes], out: BinaryIO) -> None:
        out.write(streams.compress(self.head(schema), self.compression))
        for part in parts:
            out.write(part)


class WholeFileWriter(Writer):
    """For formats that one process must write from start to end. Parts travel as Arrow streams."""

    @abc.abstractmethod
    def write(self, schema: pa.Schema, tables: Iterable[pa.Table], out: BinaryIO) -> None: ...

    def encode(self, batch: pa.RecordBatch) -> bytes:
        sink = pa.BufferOutputStream()
        options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        with pa.ipc.new_stream(sink, batch.schema, options=options) as stream:
            stream.write_batch(batch)
        return sink.getvalue().to_pybytes()

    def join(self, schema: pa.Schema, parts: Iterable[bytes], out: BinaryIO) -> None:
        self.write(schema, (pa.ipc.open_stream(part).read_all() for part in parts), out)
