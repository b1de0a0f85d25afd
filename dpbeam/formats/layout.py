"""Finds the header among a sheet's first rows.

Column names are published, so a line that shows any sign of being somebody's row is refused.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dpbeam.descriptors.cells import Cells
from dpbeam.descriptors.column import MISSING_MARKERS
from dpbeam.errors import UserError
from dpbeam.formats import limits
from dpbeam.formats.options import ReadOptions

SAMPLE_ROWS = 200
_ROWS_TO_JUDGE_BY, _CHANCE_OF_A_ROW = 20, 0.05
_BLANK, _MARKER, _WORD, _VALUE = range(4)


class Row(NamedTuple):
    line: int
    """The line that it starts on, from 1."""
    cells: list[str]

    @property
    def extent(self) -> int:
        """Its width, less the empty cells at its end."""
        return max((place + 1 for place, cell in enumerate(self.cells) if cell.strip()), default=0)


class Layout(NamedTuple):
    names: list[str]
    labels: dict[str, str]
    """The header's own text, where a blank or repeated name was replaced."""
    first_data_row: int
    """An index into the rows given."""


def _kinds(rows: list[Row], width: int) -> np.ndarray:
    texts = [
        (row.cells[i] if i < len(row.cells) else "").strip() for row in rows for i in range(width)
    ]
    shapes, places = Cells(pa.array([text or None for text in texts], pa.string())).shapes()
    kinds = np.array([{"blank": _BLANK, "text": _WORD}.get(s.kind, _VALUE) for s in shapes])[places]
    kinds[[text.lower() in MISSING_MARKERS for text in texts]] = _MARKER
    return kinds.reshape(len(rows), width)


def _heads_values(rows: list[Row], kinds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which columns hold numbers or dates, and where the first row has a word of its own."""
    below = kinds[1:]
    numeric = (below == _VALUE).sum(axis=0) > (below == _WORD).sum(axis=0)
    own = kinds[0] == _WORD
    for place in np.flatnonzero(own):
        word = rows[0].cells[place].strip()
        others = (
            row.cells[place].strip()
            for row in rows[1:]
            if place < len(row.cells) and row.cells != rows[0].cells
        )
        own[place] = word not in others
    return numeric, own


def _is_surely_header(rows: list[Row]) -> bool:
    if not rows:
        return False
    numeric, own = _heads_values(rows, _kinds(rows, rows[0].extent))
    return bool((numeric & own).any())


def _could_be_a_row(rows: list[Row]) -> bool:
    """Whether rows often have what the first has: in every column, a text that no other row has.

    In a column, that happens about as often as a text below occurs only once (Good and Turing).
    """
    below, chance = rows[1:], 1.0
    for place in range(rows[0].extent):
        texts = Counter("".join(row.cells[place : place + 1]).strip() for row in below)
        chance *= (1 + sum(count == 1 for count in texts.values())) / (1 + len(below))
    return len(below) >= _ROWS_TO_JUDGE_BY and chance > _CHANCE_OF_A_ROW


def _title_or_header(path: str, line: int) -> UserError:
    return UserError(
        f"{path}: the header might start on line {line}, under a title, or on the first line. "
        f"Pass --skip-rows {line - 1} or --skip-rows 0 to say which."
    )


def _check_header(path: str, rows: list[Row], skipped: bool) -> None:
    line, width = rows[0].line, rows[0].extent
    kinds = _kinds(rows, width)
    numeric, own = _heads_values(rows, kinds)
    certain = (numeric & own).any()
    recurring = (kinds[0] == _WORD) & ~own
    if (kinds[0] == _VALUE).any() or recurring.any() or (not certain and _MARKER in kinds[0]):
        raise UserError(
            f"{path}, line {line}: this looks like data, not column names, and column names are "
            "published. If the file has no header, pass --header-rows 0 (and --names A,B,...). "
            "If this is the header, pass --header-rows 1. If it is lower, pass --skip-rows N."
        )
    if skipped and not certain:
        raise _title_or_header(path, line)
    if not certain and _could_be_a_row(rows):
        raise UserError(
            f"{path}, line {line}: nothing tells this line from the rows under it, and column "
            "names are published. If it is the header, pass --header-rows 1. If the file has "
            "none, pass --header-rows 0 (and --names A,B,...)."
        )
    if len(rows) > 3:
        numeric, own = _heads_values(rows[1:], kinds[1:])
        if own[numeric].any() and _VALUE not in kinds[1]:
            raise UserError(
                f"{path}, line {rows[1].line}: this looks like a second row of the header. Pass "
                "--header-rows 2 to join the two, or --header-rows 1 if it is data."
            )


def _titles(rows: list[Row]) -> list[str]:
    """Several header rows are joined. A blank above a name continues the heading on its left."""
    width = max((row.extent for row in rows), default=0)
    grid = [[cell.strip() for cell in (row.cells + [""] * width)[:width]] for row in rows]
    for upper in grid[:-1]:
        for place in range(1, width):
            if not upper[place] and grid[-1][place]:
                upper[place] = upper[place - 1]
    return [" ".join(filter(None, parts)) for parts in zip(*grid, strict=True)]


def _unique(titles: list[str]) -> list[str]:
    names, taken, used = [], set(titles), set()
    for place, title in enumerate(titles, 1):
        name, count = title, 1
        while not name or name in used or (name != title and name in taken):
            count += 1
            name = f"{title}_{count}" if title else f"column_{place}" + "_" * (count - 2)
        used.add(name)
        names.append(name)
    return names


def find_layout(path: str, rows: list[Row], options: ReadOptions) -> Layout:
    filled = [row for row in rows if row.extent and row.line > (options.skip_rows or 0)]
    if not filled:
        raise UserError(f"{path} has no header line. A table needs one, even if it has no rows.")
    limits.check_columns(path, max(len(row.cells) for row in filled))
    skipped = 0
    if options.skip_rows is None and options.header_rows != 0:
        counts = Counter(row.extent for row in filled)
        usual = max(counts, key=lambda extent: (counts[extent], extent))
        while filled[skipped].extent < usual and filled[skipped].extent <= max(1, usual // 2):
            skipped += 1
    filled = filled[skipped:]
    header_rows = 1 if options.header_rows is None else options.header_rows
    if options.header_rows is None:
        _check_header(path, filled, bool(skipped))
    elif skipped and options.names is None and not _is_surely_header(filled[header_rows - 1 :]):
        raise _title_or_header(path, filled[0].line)

    titles = _titles(filled[:header_rows])
    if options.names is not None:
        titles = list(options.names)
    elif not header_rows:
        if len({len(row.cells) for row in filled}) > 1:
            raise UserError(
                f"{path} has no header, and rows of several widths. Pass --names A,B,..."
            )
        titles = [f"column_{place + 1}" for place in range(len(filled[0].cells))]
    names = _unique(titles)
    labels = {name: title for name, title in zip(names, titles, strict=True) if name != title}
    if not header_rows:
        return Layout(names, labels, rows.index(filled[0]))
    return Layout(names, labels, rows.index(filled[:header_rows][-1]) + 1)


def shared_keys(path: str, records: list[tuple[str, ...]]) -> tuple[str, ...]:
    """The columns of a file of records. They are published, so no one record may decide them."""
    limits.check_columns(path, len(records[0]))
    if len(set(records)) > 1:
        counts = Counter(key for record in records for key in record)
        usual = ",".join(key for key, count in counts.items() if 4 * count > len(records) + 4)
        raise UserError(
            f"The records of {path} differ in their keys, or in their order. Column names are "
            f"published, so list the ones to read, as in --names {usual or 'A,B'}"
        )
    return records[0]


def unnamed_column(place: int) -> str:
    return (
        f"column {place} holds a value, but has no name. Name it in the header, or pass "
        "--names A,B,... To drop such rows, pass --on-bad-row skip."
    )
