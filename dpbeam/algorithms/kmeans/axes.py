"""One column as a direction of the space: its cells to fixed point, and centres back to cells."""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpbeam.descriptors import storage
from dpbeam.descriptors.columns.base import MISSING_MARKERS, Column
from dpbeam.descriptors.columns.binned import BinnedColumn
from dpbeam.descriptors.columns.category import place_in
from dpbeam.descriptors.parsing.cells import Cells
from dpbeam.privacy.statistics.sums import UNIT

BLANK = -(1 << 15)
FITS, MISSING, UNREADABLE, OUTSIDE, AMBIGUOUS = range(5)
"""What can be wrong with a cell."""
_DIGITS = 4
_LAST_SECOND = 1 - 1 / 86_400


@dataclass(frozen=True, kw_only=True)
class RangeAxis:
    """Numbers, dates or times. `low` and `high` are in the units of `ColumnSpec.min`."""

    column: BinnedColumn
    low: float
    high: float
    readings: tuple[str, ...]
    """As in `Cells.quantity`. There are two, the likelier first, if the spelling is not known."""

    @property
    def name(self) -> str:
        return self.column.name

    @property
    def _is_timestamp(self) -> bool:
        return len(self.column.binnings) > 1

    @property
    def _top(self) -> float:
        return self.high + self._is_timestamp * _LAST_SECOND

    @property
    def levels(self) -> float:
        """How many values a cell can take."""
        whole = self.column.is_integer
        return self.high - self.low + 1 if whole or self.low == self._top else math.inf

    def _beyond(self, values: np.ndarray) -> np.ndarray:
        gaps = np.abs(values / 2 - values.clip(self.low, self._top) / 2)
        return np.where(np.isnan(values), np.inf, gaps)

    def _read(self, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
        """Each text's value, and whether it has two. The bounds settle most rival readings."""
        values, *rivals = (self.column.read(cells, reading) for reading in self.readings)
        ambiguous = np.zeros(len(values), bool)
        for rival in rivals:
            own, other = self._beyond(values), self._beyond(rival)
            ambiguous = (own == 0) & (other == 0) & (values != rival)
            values = np.where(other < own, rival, values)
        if not self.column.is_number:
            values = np.where(ambiguous, np.nan, values)
        if self._is_timestamp:
            values = values + np.nan_to_num(self.column.read(cells, "clock")) / 24
        return values, ambiguous

    def _fix(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        low, top, blank = self.low, self._top, ~np.isfinite(values)
        inside = np.where(blank, low, values).clip(low, top)
        shares = (inside / 2 - low / 2) / (top / 2 - low / 2 or 1)
        fixed = (np.rint(shares.clip(0, 1) * (2 * UNIT)) - UNIT).astype(np.int16)
        flaws = (inside != values) * np.uint8(OUTSIDE)
        fixed[blank], flaws[blank] = BLANK, MISSING
        return fixed, flaws

    def encode(self, cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        """Each cell in fixed point, and its flaw. Both depend on that cell alone."""
        column = self.column
        is_number = pa.types.is_integer(cells.type) or pa.types.is_float64(cells.type)
        if is_number and column.is_number and not column.markers:
            return self._fix(cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
        texts, places = storage.distinct_cells(cells, trim=True)
        read = Cells(texts)
        values, ambiguous = self._read(read)
        marked = read.blank | (place_in(texts, column.markers) >= 0)
        fixed, flaws = self._fix(np.where(marked, np.nan, values))
        if (unread := np.flatnonzero(np.isnan(values) & ~marked)).size:
            lowered = pc.utf8_lower(texts.take(unread))
            flaws[unread[place_in(lowered, sorted(MISSING_MARKERS)) < 0]] = UNREADABLE
        flaws[ambiguous & ~marked] = AMBIGUOUS
        return fixed.take(places), flaws.take(places)

    def unscale(self, positions: np.ndarray) -> np.ndarray:
        shares = (positions + 1) / 2
        return (self.low * (1 - shares) + self._top * shares).clip(self.low, self._top)

    def decode(self, positions: np.ndarray, as_text: bool) -> pa.Array:
        """A mean of whole numbers keeps its fraction. Digits finer than fixed point are cut."""
        values, half = self.unscale(positions), self.high / 2 - self.low / 2
        if self.column.is_number:
            digits = max(0, _DIGITS - math.floor(math.log10(half))) if half else 17
            values = np.array([round(v, digits) for v in values.tolist()]).clip(self.low, self.high)
        return self.column.write_means(values, as_text, guessed=len(self.readings) > 1)


@dataclass(frozen=True)
class CategoryAxis:
    """A direction for each value, and a last one for blanks and all other values."""

    column: Column
    declared: bool = False
    """Whether the schema gave its values, so that any other is a flaw."""

    @property
    def name(self) -> str:
        return self.column.name

    @property
    def size(self) -> int:
        return len(self.column.values or ()) + 1

    def encode(self, cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        [codes] = dataclasses.replace(self.column, nullable=True).encode(cells)
        unlisted = (codes == self.size) & self.declared
        return codes.clip(max=self.size - 1).astype(np.int16), unlisted * np.uint8(OUTSIDE)

    def decode(self, shares: np.ndarray, as_text: bool) -> pa.Array:
        """The commonest value of each cluster."""
        column = self.column
        kind = column.output_field(as_text).type
        labels = storage.from_text(pa.array([*(column.values or ()), None], pa.string()), kind)
        return labels.take(shares.argmax(axis=1))
