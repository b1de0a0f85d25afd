"""Reads and writes Excel workbooks. The format holds a million rows, and is read row by row."""

import contextlib
import datetime
import itertools
import math
import re
import warnings
from collections.abc import Generator, Iterable, Iterator
from typing import Any, BinaryIO

import pyarrow as pa

from dpbeam.descriptors import storage
from dpbeam.descriptors.header import Field, Header
from dpbeam.descriptors.parsing.numbers import EXACT_DIGITS
from dpbeam.errors import UserError, did_you_mean
from dpbeam.formats import limits
from dpbeam.formats.base import Reader, Span, WholeFileWriter
from dpbeam.formats.csv_writing import cell_texts
from dpbeam.formats.files import InputFile
from dpbeam.formats.fillers import is_filler
from dpbeam.formats.layout import SAMPLE_ROWS, Row, find_layout, unnamed_column
from dpbeam.formats.options import ReadOptions
from dpbeam.formats.workbook_parts import CheckedParts

_BATCH_CELLS, _BATCH_CHARACTERS = 500_000, 32 << 20
_EXACT_INTEGER = 10**EXACT_DIGITS
_FIRST_YEAR = 1900


def _text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime):
        timed = "h" in cell.number_format.lower() or value.time() != datetime.time()
        return str(value if timed else value.date())
    if isinstance(value, int) and re.fullmatch("00+", cell.number_format):
        return str(value).zfill(len(cell.number_format))
    return f"{value:.15g}" if isinstance(value, float) else str(value)


class XlsxReader(Reader):
    """Cells arrive as text, as from a CSV: a workbook types each cell, not each column."""

    def __init__(self, file: InputFile, options: ReadOptions) -> None:
        super().__init__(file, options)
        first = options.skip_rows or 0
        with contextlib.closing(self._rows(first, check=True)) as rows:
            names, labels, self._lines_above, _ = find_layout(file.path, rows, options, first)
        self.header = Header(tuple(Field(name, label=labels.get(name)) for name in names))

    def _sheet(self, stream: BinaryIO, check: bool) -> Any:
        from openpyxl.reader.excel import ExcelReader

        reader = ExcelReader(stream, read_only=True, data_only=True, keep_links=False)
        if check:
            reader.archive = CheckedParts(stream, self.file)
        with warnings.catch_warnings(action="ignore"):
            reader.read()
        book = reader.wb
        sheets, wanted = {sheet.title: sheet for sheet in book.worksheets}, self.options.sheet
        if wanted is None:
            used = [
                sheet
                for sheet in sheets.values()
                if any(any(row) for row in sheet.iter_rows(max_row=SAMPLE_ROWS, values_only=True))
            ]
            if len(used) <= 1:
                return (used or book.worksheets)[0]
        if wanted not in sheets:
            raise UserError(
                f"{self.file.path} has the sheets {', '.join(map(repr, sheets))}. Choose one with "
                f"--sheet.{did_you_mean(wanted or '', sheets)}"
            )
        return sheets[wanted]

    def _rows(self, first: int, check: bool = False) -> Generator[Row, None, None]:
        characters = 0
        with self.file.open() as stream:
            try:
                sheet = self._sheet(stream, check)
                if check:
                    sheet.parent._archive.check_formulas(sheet._worksheet_path)
                sheet.reset_dimensions()
                for line, cells in enumerate(sheet.iter_rows(min_row=first + 1), first + 1):
                    if not (cells or self.options.keep_blank_rows):
                        continue
                    texts = ["" if cell.value is None else _text(cell) for cell in cells]
                    characters += sum(map(len, texts))  # many cells may share one long text
                    limits.check_expansion(self.file.path, self.file.info.size, characters)
                    yield Row.of(line, line, texts)
                return
            except UserError:
                raise
            except Exception as error:  # openpyxl lets through, or wraps, whatever is raised in it
                if isinstance(error.__cause__, UserError):
                    raise error.__cause__ from None
            raise self.file.broken("it cannot be read as an xlsx workbook")

    def _records(self, places: list[int]) -> Iterator[list[str]]:
        named = len(self.header.fields)
        for row in self._rows(self._lines_above):
            extent = row.extent
            if extent > named and self.options.on_bad_row == "error":
                raise UserError(f"{self.file.path}, row {row.line}: {unnamed_column(extent)}")
            cells = row.cells[:named] + [""] * (named - len(row.cells))
            if 0 < extent <= named and not (named > 1 and is_filler(cells)):
                yield [cells[place] for place in places]
            elif self.options.keep_blank_rows:
                yield [""] * len(places)

    def read(self, part: Span | None, columns: list[str]) -> Iterator[pa.RecordBatch]:
        records = self._records([self.header.names.index(name) for name in columns])
        while True:
            chunk, size = [], 0
            for record in itertools.islice(records, _BATCH_CELLS // len(columns)):
                chunk.append(record)
                if (size := size + sum(map(len, record))) > _BATCH_CHARACTERS:
                    break
            if not chunk:
                return
            yield pa.record_batch([pa.array(cells) for cells in zip(*chunk, strict=True)], columns)


def _sheet_values(column: pa.Array) -> list[Any]:
    """Values that Excel holds exactly.

    The others, such as early dates and long codes, go as text.
    """
    texts = cell_texts(column).to_pylist()
    if storage.kind_of(column.type) in (None, "category") or pa.types.is_duration(column.type):
        return texts

    def fits(value: Any) -> bool:
        if isinstance(value, datetime.date):
            return value.year >= _FIRST_YEAR and getattr(value, "tzinfo", None) is None
        if isinstance(value, float):
            return math.isfinite(value)
        return not isinstance(value, int) or abs(value) < _EXACT_INTEGER

    values = column.to_pylist()
    if pa.types.is_float32(column.type):
        values = [text and float(text) for text in texts]
    return [value if fits(value) else text for value, text in zip(values, texts, strict=True)]


class XlsxWriter(WholeFileWriter):
    max_rows = limits.MAX_SHEET_ROWS - 1

    def write(self, schema: pa.Schema, tables: Iterable[pa.Table], out: BinaryIO) -> None:
        import openpyxl
        from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

        book = openpyxl.Workbook(write_only=True)
        sheet = book.create_sheet("synthetic")

        def cell(value: Any) -> Any:
            if not isinstance(value, str):
                return value
            text = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\ufffd", value))
            text.data_type = "s"  # never a formula or an error, whatever it starts with
            return text

        sheet.append([cell(title) for title in self.titles(schema)])
        for batch in (batch for table in tables for batch in table.to_batches()):
            for row in zip(*map(_sheet_values, batch.columns), strict=True):
                sheet.append([cell(value) for value in row])
        book.save(out)
