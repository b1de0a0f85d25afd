"""Finds where CSV records end, given that a line break inside quotes ends nothing."""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_QUOTE = ord('"')
_BREAK = re.compile(rb"\r\n?|\n")
_MOST_LINES_OF_PROSE = 20


_UNCLOSED = (
    "a quote is opened and not closed. The file may be truncated. If quotes are plain text in "
    "this file, pass --quotes none."
)
_SWALLOWED = (
    "a quoted cell runs over lines that look like whole rows. If it is one cell, pass "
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
    swallow the rows between. Given a `width`, a cell whose lines could be such rows is refused.
    `ragged` says that rows of other widths may lie among them, and `spaced` that the file puts
    spaces after its separators.
    """

    def __init__(
        self, separator: str | None, width: int = 0, ragged: bool = False, spaced: bool = False
    ) -> None:
        self._width, self._ragged, self._spaced = width, ragged, spaced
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
                # With the byte after the gap, so that CR LF is not cut in two.
                found = _BREAK.search(padded, int(ends[gap]) + 2, int(ends[gap + 1]) + 2)
                if found and found.start() <= ends[gap + 1]:
                    return start + found.end() - 1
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
        """Refuses a cell if, without its first line, its other lines would be read as rows.

        `quotes` are the offsets that open and close cells.
        """
        if not (self._width and self.separator and len(quotes) and end):
            return
        array = np.frombuffer(data, np.uint8, end)
        breaks = np.flatnonzero(array <= ord("\r"))
        breaks = breaks[(array[breaks] == ord("\n")) | (array[breaks] == ord("\r"))]
        if not (quotes.searchsorted(breaks) % 2).any():
            return
        padded = np.append(array, np.uint8(ord("\n")))
        quotes = quotes[quotes < end]
        doubled = quotes[1:-1:2] + 1 == quotes[2::2]
        edges = quotes[~np.r_[False, doubled.repeat(2), False]]
        starts, stops = np.r_[0, breaks + 1], np.r_[breaks, end]
        cell = edges.searchsorted(starts)  # odd for a line that starts inside quotes
        closers = np.append(edges, end)[cell]
        continued, is_last = cell % 2 == 1, closers < stops

        # Without the first line, a separator inside the cell would end a cell of its own.
        marks = np.flatnonzero(array == self.separator[0])
        line_of, cell_of = breaks.searchsorted(marks), edges.searchsorted(marks)
        freed = (cell_of % 2 == 1) & (cell_of == cell[line_of])
        prose = (cell_of % 2 == 1) & (padded[marks + 1] == ord(" ")) & (not self._spaced)
        blank = np.zeros(256, bool)
        blank[list(b' \t\r\n"\x1a' + self.separator)] = True
        filled = np.r_[-1, np.flatnonzero(~blank[array])]
        last_filled = filled[filled.searchsorted(stops) - 1]

        def count(among: np.ndarray) -> np.ndarray:
            return np.bincount(line_of[among], minlength=len(starts))

        cuts = freed | (cell_of % 2 == 0)
        empty, least = last_filled < starts, self._width - 1
        fits = ~empty & (count(cuts) >= least)
        fits &= count(cuts & (marks < last_filled[line_of])) <= least
        # The last line may be only the start of a row, if a quote on it could open a cell.
        goes_on = np.r_[continued[1:], False] | np.isin(
            padded[closers - 1], list(b"\r\n " + self.separator)
        )
        unfit = continued & ~(fits | empty | (is_last & goes_on))
        # A separator with a space after it is prose. So is a last line that has none of its own
        # in the cell, unless the first line is a whole row too.
        first_lines = breaks.searchsorted(np.append(edges, end)[cell - 1])
        whole = count(~prose) >= least
        rowlike = continued & fits & (count(cuts & ~prose) >= least)
        rowlike &= ~is_last | (count(freed) > 0) | whole[first_lines]

        def in_cell(lines: np.ndarray) -> np.ndarray:
            return np.bincount(cell, lines)[cell]

        doubtful = rowlike | (continued & (in_cell(fits) > _MOST_LINES_OF_PROSE))
        if not self._ragged:
            doubtful &= in_cell(unfit) == 0
        if doubtful.any():
            raise BadQuote(int(edges[cell[doubtful.argmax()] - 1]), _SWALLOWED)

    def _cut_irregular(self, data: bytes, final: bool) -> tuple[bytes, int]:
        """A quote opens a cell only at its start, spaces aside. Any other is a plain character."""
        cells = list(self._quoted_cell.finditer(data))
        end = len(data) if final else last_break(data)
        while cells and (cells[-1].end() > end or (cells[-1][2] is None and not final)):
            end = min(end, last_break(data, cells.pop().start()))
        pieces, done = [], 0
        for cell, following in zip(cells, [*cells[1:], None], strict=False):
            # A stray quote that ran on to another row's would swallow the rows between them.
            if cell[2] is None or (cell[2].strip() and _BREAK.search(cell[1])):
                raise BadQuote(cell.start())
            # If it ran on to a quote that opens a cell, the one that closes that is left over.
            if self._width and cell[1].rstrip(b" ").endswith((b"\r", b"\n", self.separator or b"")):
                gap = data[cell.end() : following.start() if following else end]
                if b'"' in gap and _BREAK.search(cell[1]):
                    raise BadQuote(cell.start(), _SWALLOWED)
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
