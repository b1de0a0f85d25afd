"""Rows as they come: from files or standard input, past any malformed record."""

import codecs
import csv
import io
import itertools
import queue
import re
import threading
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import BinaryIO, NamedTuple

import pyarrow as pa

from dpbeam.descriptors.header import Field
from dpbeam.descriptors.unicode import marked_encoding, nfc
from dpbeam.errors import UserError
from dpbeam.formats import limits, streams
from dpbeam.formats.files import FileInfo, Files, explained
from dpbeam.formats.json_lines import JsonLinesReader, objects_in
from dpbeam.formats.layout import SAMPLE_ROWS
from dpbeam.formats.options import ReadOptions
from dpbeam.formats.quoting import BadQuote, last_break
from dpbeam.formats.registry import Format, format_of
from dpbeam.formats.source import Source
from dpbeam.formats.text_reader import BadRecord, TextReader, count_lines

STANDARD_INPUT = "Standard input"
TICK_SECONDS = 0.1
CHUNK_BYTES = 256 << 10
_CHUNKS_AHEAD = 8
_BREAK = re.compile(rb"\r\n?|\n")
_NOT_TEXT = (b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"PAR1", b"PK\x03\x04")


class Arrival(NamedTuple):
    """Rows that were read, and a count of malformed records. With neither, only time has passed."""

    batch: pa.RecordBatch | None = None
    malformed: int = 0
    share: float = 0.0
    """About how much of the input it is, where that is known."""


def _keys(lines: Iterable[bytes]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(key for record in objects_in(lines) for key in record))


def json_numbers(source: Source) -> set[str]:
    """The keys under which the first records of JSON Lines hold only numbers that fit a float."""
    reader = source.reader(source.infos[0])
    lines = reader.read_head().splitlines() if isinstance(reader, JsonLinesReader) else []
    cells = [cell for record in objects_in(lines[:SAMPLE_ROWS]) for cell in record.items()]
    fits = [(k, type(v) in (int, float) and abs(v) < 1e15) for k, v in cells if v is not None]
    return {key for key, fit in fits if fit} - {key for key, fit in fits if not fit}


def open_source(
    files: Files, pattern: str, options: ReadOptions, keys: tuple[str, ...] = ()
) -> Source:
    """As `Source.open`, but JSON records may differ in their keys, as no key is published.

    With `keys`, those are the columns of JSON Lines, and no record has a say in them.
    """
    try:
        source = Source.open(files, pattern, replace(options, names=options.names or ("",)))
    except UserError:
        return Source.open(files, pattern, options)
    reader = source.reader(source.infos[0])
    if not isinstance(reader, JsonLinesReader):
        return Source.open(files, pattern, options)
    names = options.names or keys or _keys(reader.read_head().splitlines()[:SAMPLE_ROWS])
    names = tuple(map(nfc, names))
    header = replace(source.header, fields=tuple(map(Field, names)))
    return replace(source, options=replace(options, names=names), header=header)


class _Records:
    """Cuts text into records, and parses them.

    With `by_line`, a record is a line. A stray quote can then neither hold up a live stream nor
    swallow other people's rows. A line that is not in `encoding` is malformed.
    """

    def __init__(
        self, reader: TextReader, columns: list[str], by_line: bool, encoding: str
    ) -> None:
        self._reader, self._columns, self._by_line = reader, columns, by_line
        self._encoding = encoding
        self._strict = reader.options.on_bad_row == "error"
        self._rest, self._overlong = b"", False
        self._lines = self._malformed = 0
        self._separator = (reader.header.separator or "").encode()
        if reader.lexer.separator:
            edge = re.escape(self._separator)
            cell = rb'(?: *"(?:[^"]|"")*+"|(?! *"))[^%s]*+' % edge
            self._whole_line = re.compile(rb"%s(?:%s%s)*+" % (cell, edge, cell))

    def _drop(self, lines_before: int, problem: str, fatal: bool = False) -> None:
        if self._strict or fatal:
            place = f"{self._reader.file.path}, record {self._lines + lines_before + 1}"
            raise UserError(f"{place}: {problem}")
        self._malformed += 1

    def _cut_lines(self, data: bytes, final: bool) -> tuple[bytes, bytes]:
        end = len(data) if final else last_break(data)
        block = data[:end]
        if self._reader.lexer.separator and b'"' in block:
            lines = block.splitlines()
            for place, line in enumerate(lines):
                if b'"' in line and not self._whole_line.fullmatch(line):
                    self._drop(place, "a quote is not closed on its line. Pass --on-bad-row skip.")
                    lines[place] = b""
            block = self._reader.lexer.cut(b"\n".join(lines) + b"\n", final=True)[0]
        return block, data[end:]

    def _cut_records(self, data: bytes, final: bool) -> tuple[bytes, bytes]:
        while True:
            try:
                block, taken = self._reader.lexer.cut(data, final)
                if len(data) - taken <= limits.MAX_RECORD_BYTES or not _BREAK.search(data, taken):
                    return block, data[taken:]
                raise BadQuote(taken)
            except BadQuote as bad:
                start, end = last_break(data, bad.offset), _BREAK.search(data, bad.offset)
                self._drop(count_lines(data[:start]), bad.problem)
                data = data[:start] + (data[end.end() :] if end else b"")

    def _decodable(self, block: bytes) -> bytes:
        """Less the lines that are not text. Only a stream that must go on can do without them."""
        lines = block.splitlines()
        for place, line in enumerate(lines):
            if streams.first_undecodable(line) is not None:
                problem = streams.not_in(self._encoding)
                self._drop(place, problem, fatal=not self._by_line)
                lines[place] = b""
        return b"\n".join(lines) + b"\n"

    def _count(self, block: bytes, parsed: int) -> int:
        """How many records the block has, empty ones aside."""
        if count_lines(block) + (not block.endswith((b"\n", b"\r"))) == parsed:
            return parsed
        if self._reader.lexer.separator and b'"' in block:
            rows = csv.reader(io.StringIO(block.decode(), None), delimiter=self._separator.decode())
            try:
                return sum(1 for row in rows if "".join(row).strip())
            except csv.Error:  # a cell too long for the csv module
                pass
        return sum(1 for line in block.splitlines() if line.strip(b" \t\x1a" + self._separator))

    def add(self, chunk: bytes, final: bool = False) -> Iterator[Arrival]:
        if self._overlong:
            end = _BREAK.search(chunk)
            chunk, self._overlong = (chunk[end.end() :], False) if end else (b"", True)
        cut = self._cut_lines if self._by_line else self._cut_records
        block, self._rest = cut(self._rest + chunk, final)
        if len(self._rest) > limits.MAX_RECORD_BYTES:
            self._drop(count_lines(block), "it is too long. Check the format.")
            self._rest, self._overlong = b"", True
        if streams.first_undecodable(block) is not None:
            block = self._decodable(block)
        batches: list[pa.RecordBatch] = []
        if block.strip():
            try:
                batches = self._reader.parse(block, self._columns).to_batches()
            except BadRecord as bad:
                self._drop(bad.lines, bad.problem)
            parsed = sum(map(len, batches))
            self._malformed += max(self._count(block, parsed) - parsed, 0)
        self._lines += count_lines(block)
        yield from map(Arrival, batches)
        malformed, self._malformed = self._malformed, 0
        yield Arrival(None, malformed)


def read_files(source: Source, columns: list[str]) -> Iterator[Arrival]:
    """Each file in turn, in the order of its rows."""
    for info in source.infos:
        reader = source.reader(info)
        if not isinstance(reader, TextReader) or reader.options.on_bad_row == "error":
            yield from map(Arrival, reader.read(None, columns))
            yield Arrival(share=info.size / source.size)
            continue
        records = _Records(reader, columns, by_line=False, encoding=reader.encoding)
        for chunk in reader.chunks(CHUNK_BYTES, reader.data_start):
            yield from records.add(chunk)
            yield Arrival(share=0 if source.format.compression else len(chunk) / source.size)
        yield from records.add(b"", final=True)


class _Head:
    """The first lines of a stream, as a file that a reader can take its header from."""

    def __init__(self, content: bytes) -> None:
        self._content = content

    def info(self, path: str) -> FileInfo:
        return FileInfo(path, len(self._content), "")

    def open(self, path: str) -> BinaryIO:
        return io.BytesIO(self._content)


def _not_text(name: str) -> UserError:
    return UserError(
        f"{name} must be plain CSV, TSV or JSON Lines. Decompress or convert it first."
    )


def in_utf8(chunks: Iterator[bytes], encoding: str | None) -> Iterator[bytes]:
    first = next(chunks, b"")
    encoding = encoding or marked_encoding(first)
    chunks = itertools.chain([first], chunks)
    return chunks if encoding in ("utf-8", "utf-8-sig") else streams.transcoded(chunks, encoding)


class Lines:
    """CSV, TSV or JSON Lines, a record a line. Making one waits for the header.

    The header alone settles how the text is read, so no record can change how another is. An empty
    chunk says that time has passed.
    """

    def __init__(
        self, chunks: Iterator[bytes], name: str, options: ReadOptions, keys: tuple[str, ...]
    ) -> None:
        if options.format and not is_text(format_of("", options.format, "--format")):
            raise _not_text(name)
        self._chunks, self._read, head = chunks, b"", None
        while head is None:
            chunk = next(chunks, None)
            self._read = (self._read + (chunk or b"")).removeprefix(codecs.BOM_UTF8)
            if self._read.startswith(_NOT_TEXT) or len(self._read) > limits.MAX_RECORD_BYTES:
                raise _not_text(name)
            chosen = options.format or ("jsonl" if self._read.lstrip()[:1] == b"{" else "csv")
            whole = self._read if chunk is None else self._read[: last_break(self._read)]
            head = _header_of(whole.splitlines(keepends=True), chosen, options)
            if head is None and chunk is None:
                raise UserError(f"{name} ended before a header or a record. Check what writes it.")
        self._encoding = options.encoding or "utf-8"
        if (bad := streams.first_undecodable(head)) is not None:
            place = f"{name}, line {count_lines(head[:bad]) + 1}"
            raise UserError(f"{place}: {streams.not_in(self._encoding)}")
        header_rows = 1 if options.header_rows is None else options.header_rows
        options = replace(options, format=chosen, encoding=None, header_rows=header_rows)
        self.source = open_source(_Head(head), name, options, keys)  # type: ignore[arg-type]

    def arrivals(self, columns: list[str]) -> Iterator[Arrival]:
        reader = self.source.reader(self.source.infos[0])
        assert isinstance(reader, TextReader)
        records = _Records(reader, columns, reader.options.quotes != "standard", self._encoding)
        yield from records.add(self._read[reader.data_start :])
        for chunk in self._chunks:
            yield from records.add(chunk) if chunk else [Arrival()]
        yield from records.add(b"", final=True)


def is_text(format: Format) -> bool:
    return format.name in ("csv", "tsv", "jsonl") and not format.compression


def _header_of(lines: list[bytes], format: str, options: ReadOptions) -> bytes | None:
    if format_of("", format, "--format").name == "jsonl":
        return next((line for line in lines if _keys([line])), None)
    filled = 0
    for count, line in enumerate(lines, 1):
        if count > (options.skip_rows or 0) and not line.startswith((b"sep=", b'"sep=')):
            filled += bool(line.strip(b" \t\r\n,;"))
        if filled >= (options.header_rows or 1):
            return b"".join(lines[:count])
    return None


def _ticking(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """All that has come since the last call, or after a short wait, nothing."""
    ahead: queue.Queue[bytes | Exception | None] = queue.Queue(_CHUNKS_AHEAD)

    def listen() -> None:
        try:
            for chunk in chunks:
                ahead.put(chunk)
            ahead.put(None)
        except Exception as error:
            ahead.put(error)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        try:
            items = [ahead.get(timeout=TICK_SECONDS)]
        except queue.Empty:
            items = []
        items += [ahead.get() for _ in range(ahead.qsize())]
        yield b"".join(item for item in items if isinstance(item, bytes))
        if items and isinstance(items[-1], Exception):
            with explained("read", STANDARD_INPUT):
                raise items[-1]
        if items and items[-1] is None:
            return


def standard_input(stream: BinaryIO, options: ReadOptions, keys: tuple[str, ...] = ()) -> Lines:
    # A thread that waits inside a buffered reader would stop Python from exiting.
    read = getattr(stream, "raw", stream).read
    chunks = in_utf8(iter(lambda: read(CHUNK_BYTES), b""), options.encoding)
    return Lines(_ticking(chunks), STANDARD_INPUT, options, keys)
