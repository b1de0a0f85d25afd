"""Reads CSV and TSV. Every cell arrives as text: what it means is learnt under the budget."""

import contextlib
import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dpbeam.descriptors.header import Field, Header
from dpbeam.errors import UserError
from dpbeam.formats import streams
from dpbeam.formats.files import InputFile
from dpbeam.formats.layout import SAMPLE_ROWS, Row, find_layout, unnamed_column
from dpbeam.formats.options import ReadOptions
from dpbeam.formats.quoting import Lexer
from dpbeam.formats.text_reader import BadRecord, TextReader, count_lines

_SEPARATORS = ",;\t|"
_SPARE_CELLS = 20_000
"""A row may end in this many empty cells that the header does not have."""
_CACHED_BYTES = 1 << 20
"""Arrow goes over its blocks once for each column, which is quick if they fit the CPU's cache."""
_EXCEL_HINT = re.compile(rb'"?sep=([^\r\n"])"?[\r\n]')


def _rows(lines: list[bytes], separator: str, first: int = 0, quoted: bool = True) -> Iterator[Row]:
    texts = (streams.to_utf8(line).decode() for line in lines[first:])
    records = csv.reader(
        texts,
        delimiter=separator,
        skipinitialspace=separator != " ",
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
    )
    line = first + 1
    try:
        for cells in records:
            yield Row(line, cells)
            line = first + records.line_num + 1
    except csv.Error:  # a cell too long for the csv module ends the sample, not the file
        yield Row(line, [])


def _sample(lines: list[bytes], separator: str, first: int, quoted: bool) -> list[Row]:
    return list(itertools.islice(_rows(lines, separator, first, quoted), SAMPLE_ROWS))


def _find_separator(lines: list[bytes], first: int, usual: str, quoted: bool) -> str:
    """The one that cuts the most lines into the same number of cells."""

    def evenness(separator: str) -> tuple[float, bool, int]:
        widths = [len(row.cells) for row in _sample(lines, separator, first, quoted) if row.extent]
        count, width = max(
            ((n, width) for width, n in Counter(widths).items() if width > 1), default=(0, 1)
        )
        in_first_line = bool(widths) and widths[0] > 1
        share = count / max(len(widths), 1)
        return (
            (share if share >= 0.5 or in_first_line else 0),
            separator == usual and in_first_line,
            width,
        )

    scores = {separator: evenness(separator) for separator in _SEPARATORS}
    best = max(_SEPARATORS, key=scores.__getitem__)
    return best if scores[best][0] else usual


def _filled(cells: pa.ChunkedArray) -> np.ndarray:
    return pc.not_equal(pc.utf8_trim_whitespace(cells), "").to_numpy()


def _empty_rows(table: pa.Table) -> np.ndarray:
    rows = np.flatnonzero(~_filled(table.column(0)))
    for column in table.columns[1:]:
        if len(rows):
            rows = rows[~_filled(column.take(rows))]
    return rows


class CsvReader(TextReader):
    usual_separator = ","

    def __init__(self, file: InputFile, options: ReadOptions) -> None:
        super().__init__(file, options)
        head, self._quoted = self.read_head(), options.quotes != "none"
        hint = _EXCEL_HINT.match(head)
        lines = head.splitlines(keepends=True)
        first = max(options.skip_rows or 0, bool(hint))
        self._separator = options.separator or (
            hint[1].decode("ascii", "replace")
            if hint
            else _find_separator(lines, first, self.usual_separator, self._quoted)
        )
        rows = _sample(lines, self._separator, first, self._quoted)
        names, labels, first_row = find_layout(file.path, rows, options)
        data_line = rows[first_row].line if first_row < len(rows) else len(lines) + 1
        header_bytes = b"".join(lines[rows[max(first_row - 1, 0)].line - 1 : data_line - 1])
        if self._quoted and header_bytes.count(b'"') % 2 and count_lines(header_bytes.rstrip()):
            raise UserError(
                f"{file.path}: a quote in the header is opened and not closed. Close it."
            )
        self.data_start += sum(map(len, lines[: data_line - 1]))
        fields = tuple(Field(name, label=labels.get(name)) for name in names)
        self.header = Header(fields, self._separator, self.encoding)
        widths = Counter(len(row.cells) for row in rows[first_row:] if len(row.cells) >= len(names))
        self._usual_width = widths.most_common(1)[0][0] if widths else len(names)
        doubted = () if options.quotes else (len(names), self._usual_width)
        self.lexer = Lexer(self._separator if self._quoted else None, doubted)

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
        # The leading line break stops Arrow from taking a cell's first bytes for a BOM.
        data = b"\n" + block if block.startswith(b"\xef") else block
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=size),
            pyarrow.csv.ParseOptions(
                delimiter=self._separator,
                newlines_in_values=size > len(data),
                quote_char=self._quoted and '"',
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                include_columns=[names[place] for place in places],
                check_utf8=False,
            ),
        )
        return table, others

    def _parse_width(self, block: bytes, width: int, places: list[int]) -> tuple[pa.Table, list]:
        """As `_split`, less empty rows and those with a value under no name."""
        named = len(self.header.fields)
        table, others = self._split(block, width, [*places, *range(named, width)])
        dropped = np.zeros(len(table), bool)
        for column in table.columns[len(places) :]:
            dropped |= _filled(column)
        if dropped.any() and self.options.on_bad_row == "error":
            raise self._first_bad_record(block)
        # In a table of one column, an empty cell is a missing value rather than an empty row.
        if named > 1 and len(_empty_rows(table)):
            dropped[_empty_rows(self._split(block, width, list(range(named)))[0])] = True
        table = table.select(range(len(places)))
        return table.filter(~dropped) if dropped.any() else table, others

    def _first_bad_record(self, block: bytes) -> BadRecord:
        named = len(self.header.fields)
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
        table, others = self._parse_width(block, self._usual_width, places)
        tables = [table]
        by_width: dict[int, list[str]] = {}
        for row in others:
            if row.text.strip(f' \t"\x1a{self._separator}'):
                by_width.setdefault(row.actual_columns, []).append(row.text)
        for width, texts in by_width.items():
            try:
                if len(names) <= width <= len(names) + _SPARE_CELLS:
                    tables.append(self._parse_width("\n".join(texts).encode(), width, places)[0])
                    continue
            except BadRecord:
                pass
            if self.options.on_bad_row == "error":
                raise self._first_bad_record(block)
        return pa.concat_tables(tables).rename_columns(columns)


class TsvReader(CsvReader):
    usual_separator = "\t"
