"""Reads CSV and TSV. Every cell arrives as text: what it means is learnt under the budget."""

import codecs
import contextlib
import csv
import itertools
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dpbeam.descriptors.header import Field, Header
from dpbeam.errors import UserError
from dpbeam.formats.csv_writing import unescaped
from dpbeam.formats.files import InputFile
from dpbeam.formats.fillers import is_filler, possible_fillers
from dpbeam.formats.layout import Row, find_layout, unnamed_column
from dpbeam.formats.options import ReadOptions
from dpbeam.formats.quoting import BadQuote, Lexer
from dpbeam.formats.separators import EXCEL_HINT, find_separator
from dpbeam.formats.text_reader import BadRecord, TextReader

_CACHED_BYTES = 1 << 20
"""Arrow goes over its blocks once for each column, which is quick if they fit the CPU's cache."""


def _rows(lines: list[bytes], separator: str, first: int = 0, quoted: bool = True) -> Iterator[Row]:
    records = csv.reader(
        (line.decode().removeprefix("\ufeff") for line in lines[first:]),
        delimiter=separator,
        skipinitialspace=separator != " ",
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
    )
    while (line := first + records.line_num) < len(lines):
        with contextlib.suppress(csv.Error):  # a cell too long for the csv module
            cells = next(records)
            yield Row.of(line + 1, first + records.line_num, cells)


def _filled(cells: pa.ChunkedArray) -> np.ndarray:
    return pc.not_equal(pc.utf8_trim_whitespace(cells), "").to_numpy()


class CsvReader(TextReader):
    usual_separator = ","

    def __init__(self, file: InputFile, options: ReadOptions) -> None:
        super().__init__(file, options)
        head, self._quoted = self.read_head(), options.quotes != "none"
        lines, first = head.splitlines(keepends=True), options.skip_rows or 0
        hint = EXCEL_HINT.match(head[:16].decode(errors="ignore"))
        first = max(first, bool(hint))
        self._separator = options.separator or find_separator(
            file.path,
            b"".join(lines[first:]).decode(),
            self.usual_separator,
            hint and hint[1],
            self._quoted,
        )
        rows = _rows(lines, self._separator, first, self._quoted)
        if self._quoted and options.header_rows is None:
            for top in itertools.islice(_rows(lines, self._separator, first), 1):
                self._check_header(lines[first : top.last_line], 0)
        names, labels, above, self._usual_width = find_layout(file.path, rows, options, first)
        if options.unescape_formulas:
            names = unescaped(pa.array(names)).to_pylist()
        fields = tuple(Field(name, label=labels.get(name)) for name in names)
        self.header = Header(fields, self._separator, self.encoding.upper())
        self.data_start += sum(map(len, lines[:above]))
        self.lexer = Lexer(
            self._separator if self._quoted else None,
            width=0 if options.quotes else len(names),
            ragged=options.on_bad_row == "skip",
            spaced=f"{self._separator} ".encode() in re.sub(rb'"[^"]*"', b"", head),
        )
        if self._quoted:
            self._check_header(lines[first:above], len(names))

    def _check_header(self, lines: list[bytes], width: int) -> None:
        """A stray quote must not make rows, or the real header, part of a name or a title."""
        trusted = self.options.quotes == "standard"
        with contextlib.suppress(BadQuote):
            Lexer(self._separator, 0 if trusted else width).cut(b"".join(lines), final=True)
            # Rows of another width show that too, unless they are skipped.
            cells = (cell for row in _rows(lines, self._separator) for cell in row.cells)
            later = (line for cell in cells for line in cell.splitlines()[1:])
            if (
                trusted
                or self.options.on_bad_row == "error"
                or self._separator not in "".join(later)
            ):
                return
        raise UserError(
            f"{self.file.path}: a quote in the header, or above it, is opened and not closed on "
            "its line. Close it, or pass --quotes standard or --quotes none."
        )

    def _split(self, block: bytes, width: int, places: list[int]) -> tuple[pa.Table, list]:
        """The cells at `places` of the rows with `width` cells, and all other rows."""
        if len(block) > _CACHED_BYTES and b'"' not in block:
            # Arrow refuses a record that is longer than its own blocks.
            with contextlib.suppress(pa.ArrowInvalid):
                table, others = self._split_by(_CACHED_BYTES, block, width, places)
                return table.combine_chunks(), others
        return self._split_by(len(block) + 2, block, width, places)

    def _split_by(
        self, size: int, block: bytes, width: int, places: list[int]
    ) -> tuple[pa.Table, list]:
        others = []

        def set_aside(row: pyarrow.csv.InvalidRow) -> str:
            others.append(row)
            return "skip"

        names = [str(place) for place in range(width)]
        # Arrow drops one byte order mark, which must not be the first cell's own.
        data = codecs.BOM_UTF8 + block if block.startswith(codecs.BOM_UTF8) else block
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=size),
            pyarrow.csv.ParseOptions(
                delimiter=self._separator,
                newlines_in_values=size > len(data),
                quote_char=self._quoted and '"',
                ignore_empty_lines=not (self.options.keep_blank_rows and width == 1),
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                include_columns=[names[place] for place in places],
                check_utf8=False,
            ),
        )
        return table, others

    def _parse_width(
        self, block: bytes, width: int, places: list[int]
    ) -> tuple[pa.Table, list, int]:
        """As `_split`, less fillers and rows with a value under no name. Also counts them all."""
        named = len(self.header.fields)
        wanted = sorted({0, *places})
        table, others = self._split(block, width, [*wanted, *range(named, width)])
        dropped = np.zeros(len(table), bool)
        for column in table.columns[len(wanted) :]:
            dropped |= _filled(column)
        if dropped.any() and self.options.on_bad_row == "error":
            raise self._first_bad_record(block)
        # In a table of one column, an empty cell is a missing value rather than an empty row.
        if named > 1 and len(rows := possible_fillers(table)):
            whole = table if len(wanted) == named else self._split(block, width, [*range(named)])[0]
            cells = (column.take(rows).to_pylist() for column in whole.columns[:named])
            dropped[rows] |= np.array([is_filler(row) for row in zip(*cells, strict=True)])
        table = table.select([str(place) for place in places])
        return table.filter(~dropped) if dropped.any() else table, others, len(table)

    def _first_bad_record(self, block: bytes) -> BadRecord:
        named = len(self.header.fields)
        row = Row.of(1, 1, [])
        for row in _rows(block.splitlines(keepends=True), self._separator, 0, self._quoted):
            if named < row.extent <= self._usual_width:
                return BadRecord(row.line - 1, unnamed_column(row.extent))
            if row.extent > named or (row.extent and len(row.cells) < named):
                break
        return BadRecord(
            row.line - 1,
            f"this row has {len(row.cells) or 'the wrong number of'} cells, and the header has "
            f"{named}. The file may be truncated, or a cell may hold an unquoted "
            f"{self._separator!r}. Mend the row, or pass --on-bad-row skip.",
        )

    def parse(self, block: bytes, columns: list[str]) -> pa.Table:
        names = self.header.names
        place_of = {name: place for place, name in enumerate(names)}
        places = [place_of[name] for name in columns]
        table, others, count = self._parse_width(block, self._usual_width, places)
        tables, trimmed = [table], []
        for row in others:
            count += bool(row.text.strip(" \x1a"))
            if not row.text.strip(f' \t"\x1a{self._separator}'):
                continue
            spare = row.actual_columns - len(names)
            text, *ends = row.text.rsplit(self._separator, max(spare, 0))
            if spare >= 0 and all(end.strip() in ("", '""') for end in ends):
                trimmed.append(text)
            elif self.options.on_bad_row == "error":
                raise self._first_bad_record(block)
        if trimmed:
            tables.append(self._parse_width("\n".join(trimmed).encode(), len(names), places)[0])
        table = pa.concat_tables(tables).rename_columns(columns)
        if self.options.unescape_formulas and b"'" in block:
            table = pa.table([unescaped(cells) for cells in table.columns], columns)
        return self.with_blank_rows(table, count)


class TsvReader(CsvReader):
    usual_separator = "\t"
