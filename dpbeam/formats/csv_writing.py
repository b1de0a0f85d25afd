"""Writes CSV and TSV, quoting only the cells that need it."""

import codecs
import operator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dpbeam.descriptors import storage
from dpbeam.descriptors.parsing.masks import string_buffers
from dpbeam.descriptors.parsing.numbers import texts_of_floats
from dpbeam.descriptors.parsing.units import PREFIX, UNIT
from dpbeam.errors import UserError
from dpbeam.formats.base import StreamWriter

_FORMULA = r"[\t\r]|[\s\p{Z}]*[=+\-@\x{ff1d}\x{ff0b}\x{ff0d}\x{ff20}]"
_UNIT = r"(\p{Zs}?((R|US)?\p{Sc}|EUR|USD|GBP|CHF|kr|zł|Kč|%)\p{Zs}?)?"
_DIGITS = r"[.,]?[0-9][0-9.,'\x{2019}\p{Zs}]*([eE][+-]?[0-9]+)?"
_MEASURE = rf"{_DIGITS}\p{{Zs}}?{UNIT}|({PREFIX}){_DIGITS}"
_DURATION = r"([0-9]+ days?,? \+?)?[0-9]+(:[0-9]{2}){1,2}(\.[0-9]+)?"
_HARMLESS = rf"^ *(-|[+-]({_UNIT}{_DIGITS}{_UNIT}|{_MEASURE}|{_DURATION}|inf|Infinity)) *$"
_SAFE_STARTS = bytes(set(range(256)) - set(b"=+-@ \t\n\f\r\xc2\xe1\xe2\xe3\xef"))


def escaped(texts: pa.Array) -> pa.Array:
    """With an apostrophe before each text that a spreadsheet would run. A number is not one."""
    offsets, data = string_buffers(texts)
    firsts = data.take(offsets[:-1], mode="clip") if len(data) else data
    if not firsts.tobytes().translate(None, _SAFE_STARTS):
        return texts
    # A column of plain numbers, whose only signs are leading ones, needs no closer look.
    signs = np.count_nonzero((firsts == ord("-")) & (offsets[:-1] < offsets[1:]))
    others = np.count_nonzero((data < ord(".")) | (data > ord("9")) | (data == ord("/")))
    if others == signs:
        return texts
    risky = pc.and_not(
        pc.match_substring_regex(texts, f"^({_FORMULA})"),
        pc.match_substring_regex(texts, _HARMLESS),
    )
    return pc.if_else(risky, pc.binary_join_element_wise("'", texts, ""), texts)


def unescaped(texts: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(texts, f"^'({_FORMULA})", r"\1", max_replacements=1)


def cell_texts(column: pa.Array) -> pa.Array:
    """Any column as strings, with nulls kept."""
    if storage.is_text(column.type):
        return column.cast(pa.string())
    if storage.kind_of(column.type) == "category":
        texts, places = storage.distinct_cells(column, trim=False)
        return texts.take(places)
    column = column.cast(storage.value_type(column.type))
    texts = texts_of_floats(column) if column.type == pa.float64() else column.cast(pa.string())
    if storage.kind_of(column.type) in ("datetime", "time"):
        return pc.replace_substring_regex(texts, r"\.0+(Z|[+-][0-9]+)?$", r"\1")
    return texts


def join_lines(parts: list[pa.Array | str], separator: str) -> bytes:
    """Each row's parts, joined, and a line break after each row."""
    parts = [*parts[:-1], pc.binary_join_element_wise(parts[-1], "\n", "", null_handling="replace")]
    lines = pc.binary_join_element_wise(*parts, separator, null_handling="replace")
    return string_buffers(lines)[1].tobytes()


def _join_bare(cells: list[pa.Array], separator: str) -> bytes:
    """Arrow's writer takes half the time, but can quote only all texts or none."""
    sink, table = pa.BufferOutputStream(), pa.table(cells, list(map(str, range(len(cells)))))
    options = pyarrow.csv.WriteOptions(
        include_header=False, delimiter=separator, quoting_style="none"
    )
    pyarrow.csv.write_csv(table, sink, options)
    return sink.getvalue().to_pybytes()


class CsvWriter(StreamWriter):
    as_text = True
    usual_separator = ","

    @property
    def _separator(self) -> str:
        return self.options.separator or self.usual_separator

    def _quoted(self, texts: pa.Array, alone: bool) -> pa.Array:
        if self.options.escape_formulas:
            texts = escaped(texts)
        data = string_buffers(texts)[1].tobytes()
        if not alone and not any(char.encode() in data for char in f'"\r\n{self._separator}'):
            return texts
        # A lone empty cell is quoted, or its row would read as an empty line.
        texts = texts.fill_null("")
        special = rf'["\r\n\x{ord(self._separator):02x}]' + "|^$" * alone
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(texts, '"', '""'), '"', "")
        return pc.if_else(pc.match_substring_regex(texts, special), quoted, texts)

    def _lines(self, columns: list[pa.Array], first: bool) -> bytes:
        texts = [cell_texts(column) for column in columns]
        cells = [self._quoted(column, len(columns) == 1) for column in texts]
        join = _join_bare if all(map(operator.is_, cells, texts)) else join_lines
        data, encoding = join(cells, self._separator), self.options.encoding
        if encoding in (None, "utf-8"):
            return data
        encoder = codecs.getincrementalencoder(str(encoding))()
        mark = encoder.encode("")  # the byte order mark, if the encoding has one
        try:
            return mark * first + encoder.encode(data.decode(), final=True)
        except UnicodeEncodeError:
            raise UserError(
                f"The output has a character that {encoding} cannot hold. Write UTF-8 instead."
            ) from None

    def head(self, schema: pa.Schema) -> bytes:
        return self._lines([pa.array([title]) for title in self.titles(schema)], first=True)

    def records(self, batch: pa.RecordBatch) -> bytes:
        return self._lines(batch.columns, first=False)


class TsvWriter(CsvWriter):
    usual_separator = "\t"
