"""Where rows go as they are published: a table that appears at the end, a pipe, or a folder."""

import contextlib
from typing import BinaryIO, Protocol

import pyarrow as pa

from dpbeam.formats import streams
from dpbeam.formats.base import StreamWriter
from dpbeam.formats.files import explained
from dpbeam.formats.sink import SUCCESS, Destination, Part, Sink

_PART_ROWS = 1 << 16


class Outlet(Protocol):
    """Takes a stream's published rows, and its ledger as JSON."""

    def open(self, ledger: str) -> None:
        """Called before any row."""

    def write(self, batch: pa.RecordBatch) -> None: ...

    def close(self, empty: pa.RecordBatch, ledger: str) -> None:
        """`empty` gives the columns, in case no row was written."""

    def tidy(self) -> None:
        """Removes what was staged, however the stream ended."""


class WholeTable:
    """A table that appears at the end, whole or not at all."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._parts: list[Part] = []
        self._batches: list[pa.RecordBatch] = []
        self._rows = 0

    def open(self, ledger: str) -> None:
        pass

    def write(self, batch: pa.RecordBatch) -> None:
        self._batches.append(batch)
        self._rows += len(batch)
        if self._rows >= _PART_ROWS:
            self.staged()

    def staged(self) -> list[Part]:
        if self._batches:
            self._parts.append(self._sink.write_part(pa.concat_batches(self._batches)))
            self._batches, self._rows = [], 0
        return self._parts

    def close(self, empty: pa.RecordBatch, ledger: str) -> None:
        self._sink.commit(self.staged() or [self._sink.write_part(empty)], ledger)

    def tidy(self) -> None:
        with contextlib.suppress(OSError):
            self._sink.destination.discard()


class Pipe:
    """A pipe, which gets each batch at once. The ledger goes to a file, if one is named."""

    def __init__(self, stream: BinaryIO, writer: StreamWriter, ledger: Destination | None) -> None:
        self._stream, self._writer, self._ledger = stream, writer, ledger
        self._begun = False

    def open(self, ledger: str) -> None:
        if place := self._ledger:
            with explained("write", place.path):
                place.files.rename(place.stage([ledger.encode()]), place.path)
                place.discard()

    def write(self, batch: pa.RecordBatch) -> None:
        writer = self._writer
        head = (
            b"" if self._begun else streams.compress(writer.head(batch.schema), writer.compression)
        )
        self._begun = True
        try:
            self._stream.write(head + writer.encode(batch))
            self._stream.flush()
        except BrokenPipeError:
            raise
        except OSError:
            with explained("write", "standard output"):
                raise

    def close(self, empty: pa.RecordBatch, ledger: str) -> None:
        self.open(ledger)
        if not self._begun:
            self.write(empty)

    def tidy(self) -> None:
        pass


class GrowingFolder(WholeTable):
    """A folder that gets the ledger, then a whole file for each batch, and at last `_SUCCESS`."""

    def __init__(self, sink: Sink) -> None:
        super().__init__(sink)
        self._written = 0

    def open(self, ledger: str) -> None:
        with explained("write", self._sink.destination.path):
            self._sink.destination.begin(ledger)

    def write(self, batch: pa.RecordBatch) -> None:
        place, part = self._sink.destination, self._sink.write_part(batch)
        with explained("write", place.path):
            place.files.rename(
                part.path, f"{place.path}part-{self._written:09}.{self._sink.extension}"
            )
        self._written += 1

    def close(self, empty: pa.RecordBatch, ledger: str) -> None:
        place = self._sink.destination
        if not self._written:
            self.write(empty)
        with explained("write", place.path):
            place.put_ledger(ledger)
            place.files.rename(place.stage([b"\n"]), place.path + SUCCESS)
