"""Reads and writes JSON Lines: one flat object a line."""

import contextlib
import itertools
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from dpbeam.descriptors import storage
from dpbeam.descriptors.header import Field, Header
from dpbeam.descriptors.unicode import nfc
from dpbeam.errors import UserError
from dpbeam.formats.base import NESTED, StreamWriter
from dpbeam.formats.csv_writing import cell_texts, join_lines
from dpbeam.formats.files import InputFile
from dpbeam.formats.layout import SAMPLE_ROWS, shared_keys
from dpbeam.formats.options import ReadOptions
from dpbeam.formats.text_reader import BadRecord, TextReader

_LITERAL_STARTS = list(b"-0123456789tfNI")  # with Python's NaN and Infinity
_SURROGATES = re.compile(rb"(\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..", re.IGNORECASE)
"""Matches a whole pair, as group 1, or half of one."""
_BARE = np.ones(256, bool)
_BARE[list(b' \t\r\n{}[]:,"')] = False


def _quote_literals(block: bytes) -> bytes | None:
    """Put numbers and booleans in quotes, so that Arrow hands over each cell as it was spelled.

    Left to itself, Arrow would choose a type from all the block's cells together. Returns None if
    a string or an object runs on past the end of its line.
    """
    block = block.replace(b"\\\\", b"\\u005c").replace(b'\\"', b"\\u0022") + b"\n"
    data = np.frombuffer(_SURROGATES.sub(lambda found: found[1] or b"?", block), np.uint8)
    inside = np.logical_xor.accumulate(data == ord('"'))
    ends = np.flatnonzero(data == ord("\n"))
    opened, closed = (
        np.flatnonzero((data == brace) & ~inside).searchsorted(ends) for brace in b"{}"
    )
    if inside[ends].any() or (opened != closed).any():
        return None
    bare = _BARE[data] & ~inside
    edges = np.flatnonzero(np.diff(bare, prepend=False, append=False)).reshape(-1, 2)
    literals = edges[np.isin(data[edges[:, 0]], _LITERAL_STARTS)]
    return np.insert(data, literals.ravel(), ord('"')).tobytes()


def objects_in(lines: Iterable[bytes]) -> Iterator[dict[str, Any]]:
    """The lines that are JSON objects, with their keys in NFC."""
    for line in lines:
        with contextlib.suppress(ValueError, RecursionError):
            if isinstance(record := json.loads(line.decode()), dict):
                yield {nfc(key): value for key, value in record.items()}


class JsonLinesReader(TextReader):
    """Cells arrive as text: JSON types each cell, so a column's type must be learnt."""

    def __init__(self, file: InputFile, options: ReadOptions) -> None:
        super().__init__(file, options)
        records = list(itertools.islice(objects_in(self.read_head().splitlines()), SAMPLE_ROWS))
        if not records:
            raise UserError(
                f"{file.path} does not start with JSON objects, one a line. "
                "Export it as JSON Lines."
            )
        names = options.names or shared_keys(file.path, [tuple(record) for record in records])
        nested = {k for record in records for k, v in record.items() if isinstance(v, dict | list)}
        fields = (Field(name, NESTED if name in nested else None) for name in map(nfc, names))
        self.header = Header(tuple(fields), encoding=self.encoding.upper())

    def _parse(self, block: bytes, columns: list[str]) -> pa.Table | None:
        whole = len(columns) == len(self.header.fields) and not self.options.names
        spellings = [(name, unicodedata.normalize("NFD", name)) for name in columns]
        schema = pa.schema(dict.fromkeys(itertools.chain(*spellings), pa.string()))
        if not block.strip():
            return schema.empty_table().select(columns)
        if (quoted := _quote_literals(block)) is None:
            return None
        try:
            table = pyarrow.json.read_json(
                pa.BufferReader(quoted),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(quoted) + 1),
                pyarrow.json.ParseOptions(
                    explicit_schema=schema, unexpected_field_behavior="error" if whole else "ignore"
                ),
            )
        except pa.ArrowInvalid:
            return None
        return pa.table([pc.coalesce(table[a], table[b]) for a, b in spellings], columns)

    def _parse_lines(self, lines: list[bytes], first: int, columns: list[str]) -> pa.Table:
        """Halve the lines until the bad ones stand alone."""
        block = b"\n".join(lines)
        starts = Counter(line.lstrip()[:1] for line in lines)
        # Checked first, because a line that is just `null` crashes Arrow's reader.
        table = self._parse(block, columns) if starts.keys() <= {b"{", b""} else None
        if table is not None and len(table) == starts[b"{"]:
            return table
        if len(lines) > 1:
            half = len(lines) // 2
            halves = (lines[:half], first), (lines[half:], first + half)
            return pa.concat_tables([self._parse_lines(*part, columns) for part in halves])
        if self.options.on_bad_row == "skip":
            return self.with_blank_rows(self._parse_lines([], first, columns), 1)
        record = next(objects_in(lines), None)
        if record is not None and record.keys() - set(self.header.names):
            raise BadRecord(
                first,
                "it has a key that the first lines lack. "
                "List the keys to read with --names A,B,...",
            )
        problem = (
            "it is not one JSON object"
            if record is None
            else "a value is nested, or a key is repeated"
        )
        raise BadRecord(
            first,
            f"{problem}. The file may be truncated. Mend the line, or pass --on-bad-row skip.",
        )

    def parse(self, block: bytes, columns: list[str]) -> pa.Table:
        return self._parse_lines(block.splitlines(), 0, columns)


def _json_values(column: pa.Array) -> pa.Array:
    kind, texts = storage.kind_of(column.type), cell_texts(column)
    if kind == "float":  # JSON has no NaN or infinity
        texts = pc.if_else(pc.match_substring(texts, "n"), None, texts)
    elif kind not in ("integer", "boolean"):
        coded = texts.dictionary_encode()
        escaped = [json.dumps(text, ensure_ascii=False) for text in coded.dictionary.to_pylist()]
        texts = pa.array(escaped, pa.string()).take(coded.indices)
    return texts.fill_null("null")


class JsonLinesWriter(StreamWriter):
    as_text = "unless plain"

    def records(self, batch: pa.RecordBatch) -> bytes:
        parts: list[pa.Array | str] = []
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            key = json.dumps(name, ensure_ascii=False)
            parts += [f"{',' if parts else '{'}{key}:", _json_values(column)]
        return join_lines([*parts, "}"], "")
