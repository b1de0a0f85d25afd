"""Finds the header among a sheet's first rows.

No one row may change how the others are read. So a choice stands only if the sample, less any one
of its rows, leads to the same choice or to a refusal. Then two files that differ by a row, and are
both read, are read alike.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple, TypeVar

from dpbeam.descriptors.unicode import nfc
from dpbeam.errors import UserError
from dpbeam.formats import limits
from dpbeam.formats.column_names import Evidence, weigh
from dpbeam.formats.options import ReadOptions

SAMPLE_ROWS = 200
_MARGIN, _MARGIN_UNDER_A_TITLE = 1, 2
T = TypeVar("T")


class Row(NamedTuple):
    line: int
    """The line that it starts on, from 1."""
    last_line: int
    cells: list[str]
    extent: int
    """Its width, less the empty cells at its end."""

    @classmethod
    def of(cls, line: int, last_line: int, cells: list[str]) -> "Row":
        filled = (place + 1 for place, cell in enumerate(cells) if cell and not cell.isspace())
        return cls(line, last_line, cells, max(filled, default=0))


class Layout(NamedTuple):
    names: list[str]
    labels: dict[str, str]
    """The header's own text, where a blank or repeated name was replaced."""
    lines_above: int
    """How many lines come before the data."""
    usual_width: int
    """Of the rows, with any empty cells at their end."""


def less_each(sample: list[T]) -> Iterator[list[T]]:
    """The sample without each of its items in turn."""
    for place, item in enumerate(sample):
        if item not in sample[place + 1 : place + 2]:
            yield sample[:place] + sample[place + 1 :]


def _under_title(rows: list[Row]) -> list[Row]:
    """The sample from its header on. A title is at most half as wide as most rows."""
    counts = Counter(row.extent for row in rows[:SAMPLE_ROWS])
    usual = max(counts, key=lambda extent: (counts[extent], extent))
    first = next(i for i, row in enumerate(rows) if row.extent == usual or 2 * row.extent > usual)
    return rows[first:SAMPLE_ROWS]


def _weigh(rows: list[Row]) -> Evidence:
    return weigh([row.cells for row in rows], rows[0].extent)


def _doubt(rows: list[Row], titled: bool, options: ReadOptions) -> str | None:
    """Why the first of `rows` cannot be taken for the header, if it cannot."""
    line = rows[0].line
    if options.header_rows is None:
        evidence = _weigh(rows)
        if evidence.margin < _MARGIN and (evidence.row or not titled):
            looks = "this looks like data" if evidence.row else "nothing tells this line from data"
            return (
                f"line {line}: {looks}, and column names are published. If it is the header, "
                "pass --header-rows 1. If the file has none, pass --header-rows 0 (and --names "
                "A,B,...). If the header is lower, pass --skip-rows N."
            )
        if evidence.two_rows:
            return _second_header(rows[1])
    if not titled or (options.names and options.header_rows):
        return None
    last = rows[(options.header_rows or 1) - 1 :]
    return None if last and _weigh(last).margin >= _MARGIN_UNDER_A_TITLE else _title(rows[0])


def _second_header(row: Row) -> str:
    return (
        f"line {row.line}: this looks like a second row of the header. Pass --header-rows 2 to "
        "join the two, --header-rows 1 if it is data, or --skip-rows N if it is the only header."
    )


def _title(row: Row) -> str:
    return (
        f"line {row.line}: the header might start here, under a title, or on the first line. "
        f"Pass --skip-rows {row.line - 1} or --skip-rows 0 to say which."
    )


def _from_header(path: str, sample: list[Row], options: ReadOptions) -> list[Row]:
    def choose(rows: list[Row]) -> list[Row]:
        return _under_title(rows) if options.skip_rows is None else rows[:SAMPLE_ROWS]

    chosen = choose(sample)
    doubt = _doubt(chosen, chosen[0] is not sample[0], options)
    for fewer in filter(None, less_each(sample)):
        if options.header_rows and chosen[0] not in fewer:
            continue  # the user has said that this line is no row
        other = choose(fewer)
        if doubt or other[0].cells == chosen[0].cells:
            continue
        if not _doubt(other, other[0] is not fewer[0], options):
            lower = max(chosen[0], other[0])
            doubt = _title(lower) if chosen[0] in fewer else _second_header(lower)
    if doubt:
        raise UserError(f"{path}, {doubt}")
    return chosen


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


def find_layout(path: str, rows: Iterable[Row], options: ReadOptions, first: int) -> Layout:
    """`rows` start after the `first` lines, which are known to hold no header and no data."""
    sample = list(islice((row for row in rows if row.extent), SAMPLE_ROWS + 1))
    if not sample:
        raise UserError(f"{path} has no header line. A table needs one, even if it has no rows.")
    limits.check_columns(path, max(len(row.cells) for row in sample))
    header: list[Row] = []
    if options.header_rows != 0:
        sample, count = _from_header(path, sample, options), options.header_rows or 1
        header, sample = sample[:count], sample[count:]
    widths = Counter(len(row.cells) for row in sample)
    if options.names is not None:
        titles = list(options.names)
    elif header:
        titles = _titles(header)
    elif len(widths) > 1:
        raise UserError(f"{path} has no header, and rows of several widths. Pass --names A,B,...")
    else:
        titles = [f"column_{place + 1}" for place in range(max(widths))]
    titles = [nfc(title) for title in titles]
    names = _unique(titles)
    labels = {name: title for name, title in zip(names, titles, strict=True) if name != title}
    usual = next((width for width, _ in widths.most_common() if width >= len(names)), len(names))
    return Layout(names, labels, header[-1].last_line if header else first, usual)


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
