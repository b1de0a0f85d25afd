"""PrivacyHistos' way to combine columns: their digits, side by side in one integer."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from dpbeam.errors import UserError

FIRST_BIN = 10
"""The code of a number that is 0 or less."""
_MAX_DIGITS = 18


class Digits(NamedTuple):
    """Where a column stands in the combined code."""

    column: str
    start: int
    end: int
    bins: int
    """0 for a category."""
    declared: bool = True
    """Whether the width is public, and was not read from the table."""


def upper_ends(edges: Sequence[Fraction]) -> list[float]:
    """Each bin's upper end. The last takes everything above the top_value."""
    return [*map(float, edges[:-1]), np.inf]


def bin_codes(values: np.ndarray, edges: Sequence[Fraction]) -> np.ndarray:
    return FIRST_BIN + np.searchsorted(upper_ends(edges), values)


def lay_out(
    name: str, columns: Sequence[str], bins: Mapping[str, int], largest: Mapping[str, int]
) -> list[Digits]:
    """A code starts with a 1 wherever its first digit could otherwise be 0."""
    widths = [
        len(str(FIRST_BIN + bins[column] - 1 if column in bins else largest[column]))
        for column in columns
    ]
    start, layout = int(columns[0] not in bins or widths[0] > len(str(FIRST_BIN))), []
    for column, width in zip(columns, widths, strict=True):
        layout.append(Digits(column, start, start + width, bins.get(column, 0)))
        start += width
    if start > _MAX_DIGITS:
        raise UserError(
            f"Combination {name!r} is too large to code: it takes {start} digits, and the limit is "
            f"{_MAX_DIGITS}. Split it, starting with its widest column, "
            f"{columns[widths.index(max(widths))]!r}."
        )
    return layout


def join_digits(layout: Sequence[Digits], parts: Mapping[str, np.ndarray]) -> np.ndarray:
    codes = np.full(len(parts[layout[0].column]), layout[0].start, np.int64)
    for column, start, end, *_ in layout:
        codes = codes * 10 ** (end - start) + parts[column].astype(np.int64)
    return codes


def split_digits(layout: Sequence[Digits], codes: np.ndarray) -> dict[str, np.ndarray]:
    length = layout[-1].end
    return {d.column: codes // 10 ** (length - d.end) % 10 ** (d.end - d.start) for d in layout}
