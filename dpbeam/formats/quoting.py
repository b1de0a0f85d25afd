"""Finds where CSV records end, given that a line break inside quotes ends nothing."""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_QUOTE = ord('"')
_BREAK = re.compile(rb"[\r\n]")


_UNCLOSED = (
    "a quote is opened and not closed. The file may be truncated. If quotes are plain text in "
    "this file, pass --quotes none."
)
_SWALLOWED = (
    "a quoted cell runs over lines that each look like a whole row. If it is one cell, pass "
    "--quotes standard. If quotes are plain text in this file, pass --quotes none."
)


class BadQuote(Exception):
    def __init__(self, offset: int, problem: str = _UNCLOSED) -> None:
        self.offset, self.problem = offset, problem


class Probe(NamedTuple):
    """A byte range, under each guess at whether it starts outside (0) or inside (1) quotes."""

    start: int
    odd_quotes: bool
    regular: tuple[bool, bool]
    first_break: tuple[int | None, int | None]


def last_break(data: bytes, stop: int | None = None) -> int:
    """The offset after the last line break, or 0. CR LF is never cut in two."""
    stop = len(data) if stop is None else stop
    feed = data.rfind(b"\n", 0, stop)
    return max(feed, data.rfind(b"\r", feed + 1, min(stop, len(data) - 1))) + 1


class Lexer:
    """With no separator, quotes mean nothing, and every line is a record.

    In a file written without quoting, one person's stray quote could pair with another's and
    swallow the rows between. Given `widths`, a record whose every line has such a width is refused.
    """

    def __init__(self, separator: str | None, widths: tuple[int, ...] = ()) -> None:
        self._widths = widths
        self.separator = separator and separator.encode()

    def _quotes(self, data: bytes) -> np.ndarray:
        if not self.separator or b'"' not in data:
            return np.zeros(0, np.intp)
        return np.flatnonzero(np.frombuffer(data, np.uint8) == _QUOTE)

    def _regular(self, padded: bytes, openers: np.ndarray, closers: np.ndarray) -> bool:
        """Whether quotes only wrap whole cells. Then their parity alone says what is inside one.

        `padded` has one more byte at each end than the data that the offsets refer to.
        """
        edge = np.zeros(256, bool)
        edge[list(b'\r\n"' + (self.separator or b""))] = True
        data = np.frombuffer(padded, np.uint8)
        return bool(edge[data[openers]].all() and edge[data[closers + 2]].all())

    def probe(self, start: int, padded: bytes) -> Probe:
        data = padded[1:-1]
        quotes = self._quotes(data)
        sides = quotes[::2], quotes[1::2]

        def first_break(inside: int) -> int | None:
            ends = np.r_[-1, quotes, len(data)]
            for gap in range(inside, len(ends) - 1, 2):
                if found := _BREAK.search(data, int(ends[gap]) + 1, int(ends[gap + 1])):
                    return start + found.end()
            return None

        regular = self._regular(padded, *sides), self._regular(padded, *sides[::-1])
        breaks = (first_break(i) if regular[i] else None for i in (0, 1))
        return Probe(start, len(quotes) % 2 == 1, regular, (next(breaks), next(breaks)))

    @functools.cached_property
    def _quoted_cell(self) -> re.Pattern[bytes]:
        edge = rb"\r\n" + re.escape(self.separator or b"")
        spaces = b"" if self.separator == b" " else b" *+"
        return re.compile(
            rb'(?<![^%s])%s("(?:[^"]++|"")*+)(?:"(%s[^%s]?)|\Z)' % (edge, spaces, spaces, edge)
        )

    def cut(self, data: bytes, final: bool) -> tuple[bytes, int]:
        """The whole records that `data` starts with, ready to parse, and the bytes they took."""
        quotes = self._quotes(data)
        if len(quotes) and not self._regular(b"\n" + data + b"\n", quotes[::2], quotes[1::2]):
            return self._cut_irregular(data, final)
        if final and len(quotes) % 2:
            raise BadQuote(int(quotes[-1]))
        end = len(data) if final else last_break(data)
        while (before := int(np.searchsorted(quotes, end))) % 2:
            end = last_break(data, int(quotes[before - 1]))
        self._check_lines(data, end, quotes)
        return data[:end], end

    def _check_lines(self, data: bytes, end: int, quotes: np.ndarray) -> None:
        """`quotes` are the offsets that open and close cells."""
        if not (self._widths and self.separator and len(quotes) and end):
            return
        array = np.frombuffer(data, np.uint8, end)
        ends = np.append(np.flatnonzero(array[:-1] == ord("\n" if b"\n" in data else "\r")), end)
        continued = quotes.searchsorted(ends) % 2 == 1
        if not continued.any():
            return
        cells = 1 + np.diff(
            np.flatnonzero(array == self.separator[0]).searchsorted(ends), prepend=0
        )
        record = np.cumsum(np.append(0, ~continued[:-1]))
        lengths = np.diff(ends, prepend=-1) - 1 - (array[ends - 1] == ord("\r"))
        unlike_a_row = ~np.isin(cells, self._widths) & (lengths > 0)
        doubtful = continued & (np.bincount(record, unlike_a_row) == 0)[record]
        if doubtful.any():
            raise BadQuote(int(ends[doubtful.argmax()]) - 1, _SWALLOWED)

    def _cut_irregular(self, data: bytes, final: bool) -> tuple[bytes, int]:
        """A quote opens a cell only at its start, spaces aside. Any other is a plain character."""
        cells = list(self._quoted_cell.finditer(data))
        end = len(data) if final else last_break(data)
        while cells and (cells[-1].end() > end or (cells[-1][2] is None and not final)):
            end = min(end, last_break(data, cells.pop().start()))
        pieces, done = [], 0
        for cell in cells:
            # A stray quote that ran on to another row's would swallow the rows between them.
            if cell[2] is None or (cell[2].strip() and _BREAK.search(cell[1])):
                raise BadQuote(cell.start())
            if cell.start(1) > cell.start():
                pieces.append(data[done : cell.start()])
                done = cell.start(1)
        self._check_lines(data, end, np.array([cell.span(1) for cell in cells], int).ravel())
        return b"".join([*pieces, data[done:end]]), end


def record_starts(probes: Sequence[Probe]) -> list[int] | None:
    """One offset at which a record starts, for each range that has one.

    None if parity cannot tell.
    """
    starts: list[int | None] = []
    inside = False
    for probe in sorted(probes):
        if not probe.regular[inside]:
            return None
        starts.append(probe.first_break[inside] if starts else probe.start)
        inside ^= probe.odd_quotes
    return [start for start in starts if start is not None]
