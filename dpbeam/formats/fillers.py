"""Rows of a sheet that are nobody's: empty ones, rules of dashes, and totals.

Each is known by its own cells alone. A row of totals must go, as everybody's values are in it.
"""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpbeam.descriptors.parsing.masks import string_buffers

_PADDING = " \t\r\n\u00a0-"
_LABELS = ("total", "totals", "subtotal", "grand total", "sum", "summe", "gesamt")
_SPELT = {
    spell(w) + end
    for w in _LABELS
    for spell in (str, str.upper, str.title, str.capitalize)
    for end in ("", ":")
}
_FIRST_BYTES = np.isin(np.arange(256), [text.encode()[0] for text in (*_SPELT, *_PADDING)])
_NUMBER = re.compile(r"[-($€£ ]*[0-9][0-9.,'\s]*[)$€£%]?")


def is_filler(cells: Sequence[str]) -> bool:
    """Totals are a label such as `Total`, and then only numbers and blanks, with some of each."""
    first, *others = (cell.strip(_PADDING) for cell in cells)
    filled = list(filter(None, others))
    if first in _SPELT:
        return 0 < len(filled) < len(others) and all(map(_NUMBER.fullmatch, filled))
    return not (first or filled)


def possible_fillers(table: pa.Table) -> np.ndarray:
    """The rows that may be, by some of their columns. The table's own first must come first."""
    column = table.column(0)  # a chunked array's own `combine_chunks` always copies
    offsets, data = string_buffers(
        column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    )
    may = offsets[:-1] == offsets[1:]
    if len(data):
        may |= _FIRST_BYTES.take(data.take(offsets[:-1], mode="clip"))
    rows = np.flatnonzero(may)
    first = pc.utf8_trim(table.column(0).take(rows), _PADDING)
    labelled = rows[pc.is_in(first, pa.array(_SPELT)).to_numpy()]
    rows = rows[pc.equal(first, "").to_numpy()]
    for column in table.columns[1:]:
        if len(rows):
            rows = rows[pc.equal(pc.utf8_trim(column.take(rows), _PADDING), "").to_numpy()]
    return np.r_[rows, labelled]
