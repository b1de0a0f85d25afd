"""What the two Protobuf formats share. A message is parsed whole, so they go record by record."""

import abc
import contextlib
import itertools
from collections.abc import Iterator
from typing import Any, ClassVar

import pyarrow as pa
from google.protobuf.message import DecodeError

from dpbeam.errors import UserError
from dpbeam.formats import streams
from dpbeam.formats.base import Reader, Span
from dpbeam.formats.framing import read_records

_BATCH_ROWS, _BATCH_BYTES = 1 << 15, 32 << 20


class MessageReader(Reader):
    tfrecord: ClassVar[bool]

    @abc.abstractmethod
    def message_class(self) -> Any: ...

    @abc.abstractmethod
    def batch(self, messages: list[Any], columns: list[str]) -> pa.RecordBatch: ...

    def messages(self) -> Iterator[tuple[Any, int]]:
        """Each message, and its size."""
        parse = self.message_class().FromString
        for number, record in enumerate(read_records(self.file, self.tfrecord), 1):
            try:
                yield parse(record), len(record)
                continue
            except DecodeError:
                pass
            if self.options.on_bad_row == "error":
                raise self.file.broken(f"record {number} is not a message of the expected type")
            if self.options.keep_blank_rows:
                yield self.message_class()(), 0

    def text_of(self, cell: bytes, column: str) -> str:
        encoding = self.options.encoding or "utf-8"
        with contextlib.suppress(UnicodeError):
            return cell.decode(encoding)
        raise UserError(f"{self.file.path}, column {column!r}: {streams.not_in(encoding)}")

    def read(self, part: Span | None, columns: list[str]) -> Iterator[pa.RecordBatch]:
        source = self.messages()
        while True:
            messages, size = [], 0
            for message, length in itertools.islice(source, _BATCH_ROWS):
                messages.append(message)
                if (size := size + length) > _BATCH_BYTES:
                    break
            if not messages:
                return
            yield self.batch(messages, columns)
