"""A column's distinct cells, read in every way that its type might turn out to need.

Each reading of a text depends on that text alone. The sensitivity of every count rests on this.
"""

import functools
import json
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dpbeam.descriptors.parsing.dates import Datetimes
from dpbeam.descriptors.parsing.durations import TICKS, Durations
from dpbeam.descriptors.parsing.masks import Masked
from dpbeam.descriptors.parsing.numbers import (
    EXACT_DIGITS,
    FREE,
    NumberMask,
    Numbers,
    decimals_needed,
)
from dpbeam.descriptors.parsing.units import without_units

NUMERALS = ("number", "measure")
MICROS_AN_HOUR = 3_600_000_000
CLOCK_STEPS = (MICROS_AN_HOUR, 900_000_000, 60_000_000, 1_000_000, 1_000, 1)
_DURATION_STEPS = (
    *(seconds * 10**6 for seconds in (604_800, 86_400, 3_600, 1_800, 900, 600, 300, 60, 1)),
    *(10**5, 10**4, 10**3, 1),
)
_MOST_DIGITS = 6


class Marks(NamedTuple):
    """A number's spelling under one choice of decimal mark."""

    thousands_mark: str
    decimals_written: int
    decimals_needed: int


class Shape(NamedTuple):
    """How a cell is spelled, without its value."""

    kind: str
    """blank, text, code (too many digits for a number), number, measure (one with a unit), moment
    or duration."""
    width: int = 0
    point: Marks | None = None
    comma: Marks | None = None
    prefix: str = ""
    suffix: str = ""
    dmy: str | None = None
    """The format, if the cell is a duration, or a valid date or time with the day first."""
    mdy: str | None = None
    clock_step: int = 0
    """In microseconds, the longest of some steps that it is a multiple of. 0 if there is none."""
    styles: tuple[str, ...] = ()
    digits: int = 0
    """Before the decimal mark, if it has a suffix that may go with its size."""
    fits: bool = False
    """Whether it is a duration in the declared format."""

    def to_text(self) -> str:
        return json.dumps(self)

    @classmethod
    def from_text(cls, text: str) -> "Shape":
        shape = cls(*json.loads(text))
        point, comma = (Marks(*marks) if marks else None for marks in (shape.point, shape.comma))
        return shape._replace(point=point, comma=comma, styles=tuple(shape.styles))


_Shapes = tuple[np.ndarray, list[Shape], np.ndarray]
"""The rows of one kind, their shapes, and each one's place among those."""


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
    is_grouped = any(own and own.thousands_mark for own in (mask.point, mask.comma))
    is_padded = padded and reading.digits > 1 and not is_grouped
    width = is_padded * (reading.digits + mask.negative)
    return Shape("number", width, point, comma, mask.prefix, mask.suffix, styles=mask.styles)


class Cells:
    def __init__(self, texts: pa.Array, untrimmed: pa.Array | None = None) -> None:
        self.texts, self.untrimmed = texts, texts if untrimmed is None else untrimmed
        self.blank = texts.is_null().to_numpy(zero_copy_only=False)
        self._datetimes: dict[tuple[str, str | None], Datetimes] = {}
        self._durations: dict[str | None, Durations] = {}
        self._unitless: dict[tuple[str, str], tuple[np.ndarray, Cells, dict]] = {}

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

    def durations(self, format: str | None = None) -> Durations:
        if format not in self._durations:
            self._durations[format] = Durations(self._masked, format)
        return self._durations[format]

    def _without_units(self, units: tuple[str, str]) -> tuple[np.ndarray, "Cells", dict]:
        if units not in self._unitless:
            rows, texts, of_mask = without_units(self._masked, {*self.numbers.masks}, *units)
            self._unitless[units] = rows, Cells(texts), of_mask
        return self._unitless[units]

    def measures(self, mark: str, units: tuple[str, str] = ("", "")) -> np.ndarray:
        """Each cell as a number, with or without a unit. `units` are a known prefix and suffix."""
        values, (rows, bare, _) = self.numbers.values(mark), self._without_units(units)
        if len(rows):
            values = values.copy()
            values[rows] = bare.numbers.values(mark)
        return values

    def quantity(self, reading: str, format: str | None = None) -> np.ndarray:
        """Each cell as a number, or NaN.

        `reading` is a decimal mark; `dmy` or `mdy`, for days since 1970; `clock`, for hours
        since midnight; or `duration`, for seconds.
        """
        if reading in (".", ","):
            return self.numbers.values(reading)
        if reading == "duration" and format in TICKS:
            return self.numbers.values(".") / TICKS[format]
        if reading == "duration":
            return self.durations(format).seconds
        if reading == "clock":
            day_first = self.datetimes("dmy", format).micros
            micros = np.where(np.isnan(day_first), self.datetimes("mdy", format).micros, day_first)
            return micros / MICROS_AN_HOUR
        return self.datetimes(reading, format).days

    def shapes(
        self, format: str | None = None, units: tuple[str, str] = ("", "")
    ) -> tuple[list[Shape], np.ndarray]:
        """The shapes that occur, perhaps with repeats, and each cell's place among them."""
        numbers = self._measure_shapes(units), self._number_shapes()
        return self._overlaid(self._duration_shapes(None), *numbers, self._datetime_shapes(format))

    def shapes_of_durations(self, format: str | None) -> tuple[list[Shape], np.ndarray]:
        """For a column that is known to have those."""
        return self._overlaid(self._duration_shapes(format))

    def _overlaid(self, *kinds: _Shapes) -> tuple[list[Shape], np.ndarray]:
        """A cell of several kinds gets the last."""
        shapes = [Shape("text"), Shape("blank")]
        places = self.blank.astype(np.int64)
        for rows, found, among in kinds:
            places[rows] = len(shapes) + among
            shapes += found
        return shapes, places

    def _measure_shapes(self, units: tuple[str, str]) -> _Shapes:
        rows, bare, of_mask = self._without_units(units)
        if not len(rows):
            return rows, [], rows
        read, numbers, among = bare._number_shapes()
        sizes = np.fmin(*(np.abs(bare.numbers.values(mark)[read]) for mark in ".,"))
        digits = np.log10(sizes.clip(1)).astype(int).clip(max=_MOST_DIGITS - 1) + 1
        kinds, among = _distinct_rows([among, self._masked.mask_of[rows[read]], digits])
        found = [
            numbers[number]._replace(kind="measure", prefix=a, suffix=b, digits=size * bool(b))
            for number, mask, size in kinds
            for a, b in [of_mask[mask]]
        ]
        return rows[read], found, among

    def _duration_shapes(self, format: str | None) -> _Shapes:
        seconds = self.quantity("duration", format)
        rows = np.flatnonzero(~np.isnan(seconds))
        micros = np.rint(seconds[rows] * 1e6)
        is_finer = np.abs(seconds[rows] * 1e6 - micros) > np.fmax(1e-4, np.abs(micros) * 1e-15)
        fitting = [(micros % step == 0) & ~is_finer for step in _DURATION_STEPS]
        steps, lengths = np.argmax([*fitting, np.ones(len(rows))], axis=0), (*_DURATION_STEPS, 0)
        if format in TICKS:
            return rows, [Shape("duration", clock_step=own, fits=True) for own in lengths], steps
        read = self.durations(format)
        kinds, among = _distinct_rows([read.layout_of[rows], steps])
        found = [
            Shape("duration", dmy=own.format, clock_step=lengths[step], fits=own.is_declared)
            for own, step in ((read.layouts[layout], step) for layout, step in kinds)
        ]
        return rows, found, among

    def _number_shapes(self) -> _Shapes:
        readings = [self.numbers.values(mark) for mark in ".,"]
        rows = np.flatnonzero(~(np.isnan(readings[0]) & np.isnan(readings[1])))
        point, comma = (np.where(np.isnan(v[rows]), -1, decimals_needed(v[rows])) for v in readings)
        features = [self._masked.mask_of[rows], self.numbers.leading_zero[rows], point, comma]
        kinds, among = _distinct_rows(features)
        found = [_number_shape(self.numbers.masks[m], bool(z), (p, c)) for m, z, p, c in kinds]
        return rows, found, among

    def _datetime_shapes(self, format: str | None) -> _Shapes:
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
