"""What CSV and JSON Lines share: a text file, cut into blocks of whole records."""

import abc
import codecs
import contextlib
from collections.abc import Generator, Iterator, Sequence

import pyarrow as pa

from dpbeam.descriptors.unicode import marked_encoding
from dpbeam.errors import UserError
from dpbeam.formats import limits, streams
from dpbeam.formats.base import Reader, Span
from dpbeam.formats.files import InputFile
from dpbeam.formats.layout import SAMPLE_ROWS
from dpbeam.formats.options import ReadOptions
from dpbeam.formats.quoting import BadQuote, Lexer, Probe, last_break, record_starts

_HEAD_BYTES = 1 << 20
_BYTES_A_COLUMN = 800_000
_BLOCK_BYTES = (8 << 20, 32 << 20)
_MAX_PARTS = 20_000
_OTHER_FORMATS = {
    b"PAR1": "Parquet",
    b"PK\x03\x04": "a zip archive or xlsx",
    b"\xd0\xcf\x11\xe0": "xls",
}


class BadRecord(Exception):
    """`lines` says how many lines of its block come before it."""

    def __init__(self, lines: int, problem: str) -> None:
        self.lines, self.problem = lines, problem


def count_lines(data: bytes) -> int:
    return data.count(b"\n") + data.count(b"\r") - data.count(b"\r\n")


class TextReader(Reader):
    """Offsets count bytes after decompression and transcoding.

    Only plain files are cut in parts.
    """

    lexer = Lexer(None)

    def __init__(self, file: InputFile, options: ReadOptions) -> None:
        super().__init__(file, options)
        self._compression = streams.compression_of(file)
        self._encoding: str | None = None
        self.data_start = 0
        with contextlib.closing(self.chunks(_HEAD_BYTES)) as source:
            start = next(source, b"")
        for magic, name in _OTHER_FORMATS.items():
            if start.startswith(magic):
                raise UserError(f"{file.path} is {name}, not text. Rename it, or pass --format.")
        self.encoding = options.encoding or marked_encoding(start)
        if self.encoding not in ("utf-8", "utf-8-sig"):
            self._encoding = self.encoding
        elif b"\0" in start[:64].partition(b"\n")[0]:
            raise UserError(
                f"{file.path}, line 1: this is not UTF-8 text. If it is UTF-16, pass --encoding "
                "utf-16-le or utf-16-be. If it is not a text file, pass --format."
            )

    def check_encoding(self, block: bytes, offset: int) -> None:
        """A block that starts at `offset` must be text, even if bad rows are skipped."""
        if (bad := streams.first_undecodable(block)) is not None:
            line = self._line_at(offset) + count_lines(block[:bad])
            raise UserError(f"{self.file.path}, line {line}: {streams.not_in(self.encoding)}")

    @property
    def block_bytes(self) -> int:
        return min(max(_BYTES_A_COLUMN * len(self.header.fields), _BLOCK_BYTES[0]), _BLOCK_BYTES[1])

    def chunks(
        self, size: int, start: int = 0, stop: int | None = None
    ) -> Generator[bytes, None, None]:
        if not (self._compression or self._encoding):
            yield from streams.chunks(self.file, None, size, start, stop)
            return
        source = streams.chunks(self.file, self._compression, size)
        for chunk in streams.transcoded(source, self._encoding) if self._encoding else source:
            yield chunk[start:]
            start = max(0, start - len(chunk))

    def read_head(self) -> bytes:
        """Whole lines, enough for a sample even if one is very long. Skips a byte order mark."""
        head, enough = b"", SAMPLE_ROWS + (self.options.skip_rows or 0)
        with contextlib.closing(self.chunks(_HEAD_BYTES)) as source:
            for chunk in source:
                head += chunk
                end = last_break(head)
                if len(head) - end > limits.MAX_RECORD_BYTES:
                    place = f"line {count_lines(head) + 1}"
                    raise limits.record_too_long(self.file.path, place, "Check the file's format.")
                full = len(head) > 2 * limits.MAX_RECORD_BYTES or count_lines(head) > 2 * enough
                if len(head) >= _HEAD_BYTES and full:
                    head = head[:end]
                    break
        self.check_encoding(head, 0)
        if head.startswith(codecs.BOM_UTF8):
            self.data_start = len(codecs.BOM_UTF8)
        return head[self.data_start :]

    def spans_to_probe(self) -> list[Span]:
        size = self.file.info.size
        step = max(self.block_bytes, size // _MAX_PARTS)
        if self._compression or self._encoding or size - self.data_start <= step:
            return []
        return [(start, min(start + step, size)) for start in range(self.data_start, size, step)]

    def probe(self, span: Span) -> Probe:
        start, stop = span
        first, last = start == self.data_start, stop == self.file.info.size
        padded = b"".join(self.chunks(stop - start + 2, start - (not first), stop + (not last)))
        return self.lexer.probe(start, b"\n" * first + padded + b"\n" * last)

    def parts(self, probes: Sequence[Probe]) -> list[Span | None]:
        starts = record_starts(probes)
        if not starts:
            return [None]
        return list(zip(starts, [*starts[1:], self.file.info.size], strict=True))

    @abc.abstractmethod
    def parse(self, block: bytes, columns: list[str]) -> pa.Table:
        """Whole records in UTF-8, as columns of strings. Raises BadRecord."""

    def with_blank_rows(self, table: pa.Table, records: int) -> pa.Table:
        """Where the row count is public, a blank row stands for each record that was dropped."""
        if not self.options.keep_blank_rows:
            return table
        blanks = [pa.nulls(records - len(table), pa.string())] * table.num_columns
        return pa.concat_tables([table, pa.table(blanks, table.column_names)])

    def _line_at(self, offset: int) -> int:
        """Only errors need line numbers, so only they pay for counting."""
        lines, previous = 1, b""
        for chunk in self.chunks(_HEAD_BYTES):
            kept = chunk[:offset]
            lines += count_lines(kept) - (previous.endswith(b"\r") and kept.startswith(b"\n"))
            if len(kept) < len(chunk):
                return lines - (kept.endswith(b"\r") and chunk[offset : offset + 1] == b"\n")
            offset, previous = offset - len(chunk), chunk
        return lines

    def _blocks(self, start: int, stop: int | None) -> Iterator[tuple[int, bytes]]:
        rest, size = b"", self.block_bytes
        if stop is not None and stop - start > size:
            # Equal blocks: a last one of a few rows would cost each pass as much as a full one.
            size = -((start - stop) // round((stop - start) / size))
        source = self.chunks(size, start, stop)
        while True:
            chunk = next(source, None)
            data = rest + (chunk or b"")
            try:
                block, taken = self.lexer.cut(data, final=chunk is None)
            except BadQuote as bad:
                line = self._line_at(start + bad.offset)
                raise UserError(f"{self.file.path}, line {line}: {bad.problem}") from None
            yield start, block
            start, rest = start + taken, data[taken:]
            if len(rest) > limits.MAX_RECORD_BYTES:
                place = f"line {self._line_at(start)}"
                raise limits.record_too_long(
                    self.file.path, place, "Look there for an unclosed quote."
                )
            if chunk is None:
                return

    def read(self, part: Span | None, columns: list[str]) -> Iterator[pa.RecordBatch]:
        for offset, block in self._blocks(*(part or (self.data_start, None))):
            if not block:
                continue
            self.check_encoding(block, offset)
            try:
                table = self.parse(block, columns)
            except BadRecord as bad:
                place = f"{self.file.path}, line {self._line_at(offset) + bad.lines}"
                problem = bad.problem
            else:
                yield from table.to_batches()
                continue
            raise UserError(f"{place}: {problem}")
