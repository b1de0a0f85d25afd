"""A column's distinct cells, read in every way that its type might turn out to need.

Each reading of a text depends on that text alone. The sensitivity of every count rests on this.
"""

import functools
import json
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dpbeam.descriptors.parsing.dates import Datetimes
from dpbeam.descriptors.parsing.masks import Masked
from dpbeam.descriptors.parsing.numbers import (
    EXACT_DIGITS,
    FREE,
    NumberMask,
    Numbers,
    decimals_needed,
)

MICROS_AN_HOUR = 3_600_000_000
CLOCK_STEPS = (MICROS_AN_HOUR, 900_000_000, 60_000_000, 1_000_000, 1_000, 1)


class Marks(NamedTuple):
    """A number's spelling under one choice of decimal mark."""

    thousands_mark: str
    decimals_written: int
    decimals_needed: int


class Shape(NamedTuple):
    """How a cell is spelled, without its value."""

    kind: str
    """blank, text, code (too many digits for a number), number or moment."""
    width: int = 0
    point: Marks | None = None
    comma: Marks | None = None
    prefix: str = ""
    suffix: str = ""
    dmy: str | None = None
    """The format, if the cell is a valid date or time with the day first."""
    mdy: str | None = None
    clock_step: int = 0

    def to_text(self) -> str:
        return json.dumps(self)

    @classmethod
    def from_text(cls, text: str) -> "Shape":
        shape = cls(*json.loads(text))
        point, comma = (Marks(*marks) if marks else None for marks in (shape.point, shape.comma))
        return shape._replace(point=point, comma=comma)


def _number_shape(mask: NumberMask, padded: bool, needed: tuple[int, int]) -> Shape:
    reading = mask.point or mask.comma
    assert reading
    whole = not (reading.decimals or mask.exponent or reading.thousands_mark)
    if whole and mask.plain and reading.digits > EXACT_DIGITS:
        return Shape("code", reading.digits)
    point, comma = (
        Marks(r.thousands_mark, 0 if mask.exponent else FREE if n == FREE else r.decimals, n)
        if r and n >= 0
        else None
        for r, n in zip((mask.point, mask.comma), needed, strict=True)
    )
    width = reading.digits if padded and whole and reading.digits > 1 else 0
    return Shape("number", width, point, comma, mask.prefix, mask.suffix)


class Cells:
    def __init__(self, texts: pa.Array) -> None:
        self.texts = texts
        self.blank = texts.is_null().to_numpy(zero_copy_only=False)
        self._datetimes: dict[tuple[str, str | None], Datetimes] = {}

    @functools.cached_property
    def _masked(self) -> Masked:
        return Masked(self.texts)

    @functools.cached_property
    def numbers(self) -> Numbers:
        return Numbers(self._masked)

    def datetimes(self, order: str, format: str | None = None) -> Datetimes:
        if (order, format) not in self._datetimes:
            self._datetimes[order, format] = Datetimes(self._masked, order, format)
        return self._datetimes[order, format]

    def quantity(self, reading: str, format: str | None = None) -> np.ndarray:
        """Each cell as a number, or NaN.

        `reading` is a decimal mark; `dmy` or `mdy`, for days since 1970; or `clock`, for hours
        since midnight.
        """
        if reading in (".", ","):
            return self.numbers.values(reading)
        if reading == "clock":
            day_first = self.datetimes("dmy", format).micros
            micros = np.where(np.isnan(day_first), self.datetimes("mdy", format).micros, day_first)
            return micros / MICROS_AN_HOUR
        return self.datetimes(reading, format).days

    def shapes(self, format: str | None = None) -> tuple[list[Shape], np.ndarray]:
        """The shapes that occur, perhaps with repeats, and each cell's place among them."""
        shapes = [Shape("text"), Shape("blank")]
        places = self.blank.astype(np.int64)
        for rows, found, among in (self._number_shapes(), self._datetime_shapes(format)):
            places[rows] = len(shapes) + among
            shapes += found
        return shapes, places

    def _number_shapes(self) -> tuple[np.ndarray, list[Shape], np.ndarray]:
        readings = [self.numbers.values(mark) for mark in ".,"]
        rows = np.flatnonzero(~(np.isnan(readings[0]) & np.isnan(readings[1])))
        point, comma = (np.where(np.isnan(v[rows]), -1, decimals_needed(v[rows])) for v in readings)
        features = [self._masked.mask_of[rows], self.numbers.leading_zero[rows], point, comma]
        kinds, among = _distinct_rows(features)
        found = [_number_shape(self.numbers.masks[m], bool(z), (p, c)) for m, z, p, c in kinds]
        return rows, found, among

    def _datetime_shapes(self, format: str | None) -> tuple[np.ndarray, list[Shape], np.ndarray]:
        dmy, mdy = self.datetimes("dmy", format), self.datetimes("mdy", format)
        rows = np.flatnonzero((dmy.format_of >= 0) | (mdy.format_of >= 0))
        micros = np.nan_to_num(np.fmax(dmy.micros[rows], mdy.micros[rows])).astype(np.int64)
        steps = np.argmax([micros % step == 0 for step in CLOCK_STEPS], axis=0)
        kinds, among = _distinct_rows([dmy.format_of[rows], mdy.format_of[rows], steps])
        found = [
            Shape(
                "moment",
                dmy=dmy.formats[d] if d >= 0 else None,
                mdy=mdy.formats[m] if m >= 0 else None,
                clock_step=CLOCK_STEPS[step],
            )
            for d, m, step in kinds
        ]
        return rows, found, among


def _distinct_rows(features: list[np.ndarray]) -> tuple[list[list[int]], np.ndarray]:
    """The distinct combinations of small integers from -1 up, and each row's place among them."""
    if not len(features[0]):
        return [], np.zeros(0, np.int64)
    sizes = [int(feature.max()) + 2 for feature in features]
    packed = np.ravel_multi_index([feature.astype(np.int64) + 1 for feature in features], sizes)
    encoded = pa.array(packed).dictionary_encode()
    kinds = np.transpose(np.unravel_index(encoded.dictionary.to_numpy(), sizes)) - 1
    return kinds.tolist(), encoded.indices.to_numpy().astype(np.int64)
