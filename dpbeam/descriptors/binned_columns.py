"""Columns of numbers, dates and times, coded by the bin that a cell falls in."""

import abc
import datetime
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpbeam.descriptors import storage
from dpbeam.descriptors.category_column import place_in
from dpbeam.descriptors.cells import MICROS_AN_HOUR, Cells
from dpbeam.descriptors.column import MISSING_MARKERS, AsText, Attribute, Column
from dpbeam.descriptors.column_spec import EPOCH
from dpbeam.descriptors.date_text import (
    FIRST_DAY,
    LAST_DAY,
    hhmm_of,
    minutes_of,
    order_of,
    spell_moments,
)
from dpbeam.descriptors.number_text import NumberSpelling, spell_numbers
from dpbeam.descriptors.scale import Scale

_HOUR, _DAY = 3_600, 86_400
_INFINITIES = {"inf", "+inf", "-inf", "infinity", "-infinity"}


@dataclass(frozen=True, kw_only=True)
class BinnedColumn(Column):
    """Codes: each bin, each marker, blank (unless ruled out), unreadable, too low, too high."""

    scale: Scale
    markers: tuple[str, ...] = ()
    """Texts that stand in for a value, such as `N` or `?`."""
    special: tuple[str, ...] = ()
    """The markers that are numbers, such as -200 for missing. Any spelling of one matches."""
    listed: bool = False
    """Whether the values are codes. Any that is not among the scale's counts as unreadable."""
    unknown: str | None = None
    """What unreadable cells of a `listed` column come out as. None spreads them; "" is a blank."""

    @abc.abstractmethod
    def _read(self, cells: Cells) -> np.ndarray: ...

    @abc.abstractmethod
    def _write(self, parts: list[np.ndarray], type: pa.DataType) -> pa.Array:
        """From a point of each attribute's scale."""

    @property
    def step(self) -> float:
        """The distance between neighbouring amounts, or 0 if they can be any float."""
        return float(self.scale.lattice.step or 0)

    def _amounts(self, parts: list[np.ndarray]) -> np.ndarray:
        return parts[0]

    def _parts(self, amounts: np.ndarray) -> list[np.ndarray]:
        return [amounts]

    def _read_parts(self, cells: Cells) -> list[np.ndarray]:
        return [self._read(cells)]

    def points_of(self, amounts: np.ndarray) -> np.ndarray:
        """Amounts as points of `scale`."""
        return self._parts(amounts)[0]

    def nearest_amounts(self, amounts: np.ndarray) -> np.ndarray:
        """The nearest that a cell can hold."""
        return self.scale.lattice.nearest(amounts)

    def bin_of_amounts(self, amounts: np.ndarray) -> np.ndarray:
        return self.scale.bin_of(self.points_of(amounts))

    def read_amounts(self, cells: pa.Array) -> np.ndarray:
        texts, places = self._distinct(cells)
        amounts = self._amounts(self._read_parts(Cells(texts)))
        return np.where(self._marker_of(Cells(texts)) < 0, amounts, np.nan).take(places)

    def _marker_of(self, cells: Cells) -> np.ndarray:
        return place_in(cells.texts, self.markers)

    def draw_amounts(self, codes: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
        return np.where(self._is_special(codes[0]), np.nan, self._amounts(self._draw(codes, rng)))

    def write_amounts(self, codes: np.ndarray, amounts: np.ndarray, as_text: AsText) -> pa.Array:
        output = self.output_field(as_text).type
        parts = self._parts(np.nan_to_num(amounts))
        return storage.as_stored(self._cells(codes, parts, storage.value_type(output)), output)

    def labels(self) -> list[str | None]:
        lows, highs, _ = np.array(self.scale.pieces).reshape(-1, 3).T
        bins = self.scale.bin_of(lows)
        ends = [(lows[bins == b].min(), highs[bins == b].max()) for b in range(len(self.scale))]
        spans = [
            " to ".join(dict.fromkeys(str(self.native(float(e))) for e in end)) for end in ends
        ]
        return [*spans, *self._last_labels, None, None]

    def native(self, value: float) -> Any:
        """A point of the scale as a Python number, date or time."""
        return value

    def boundaries(self) -> list[Any]:
        """The start of each bin, then the largest value."""
        return [self.native(v) for v in (*self.scale.edges, self.scale.maximum) if self.scale]

    @property
    def blank(self) -> int:
        return len(self.scale) + len(self.markers)

    @property
    def _last_labels(self) -> list[str | None]:
        """Of each marker, the blank, and an unreadable cell."""
        return [*self.markers, *[None] * (self.nullable is not False), self.unknown or None]

    @property
    def _unreadable(self) -> int:
        return self.blank + (self.nullable is not False)

    @property
    def _can_be_null(self) -> bool:
        return super()._can_be_null or not self.scale or self.unknown is not None

    @property
    def _most_values(self) -> float:
        listed = len(self.attributes) == 1 and all(
            low == high for low, high, _ in self.scale.pieces
        )
        return len(self.scale.pieces) + len(self.markers) if listed else super()._most_values

    @property
    def _numeric_labels(self) -> set[str]:
        unknown = self.unknown and re.fullmatch(r"-?[0-9]+", self.unknown)
        return {*self.special, *([unknown[0]] if unknown else [])}

    @property
    def _has_words(self) -> bool:
        """Whether some marker says more than "missing", and would be lost in a typed column."""
        silent = MISSING_MARKERS | _INFINITIES | {text.lower() for text in self.missing}
        words = {*self.markers, *filter(None, [self.unknown])} - self._numeric_labels
        return any(word.lower() not in silent for word in words)

    @property
    def attributes(self) -> list[Attribute]:
        bins, odd = len(self.scale), self._unreadable
        doubtful = {odd} | {bins + i for i, m in enumerate(self.markers) if m in self.missing}
        if self.nullable is None:
            doubtful.add(self.blank)
        fate = "count as blank" if self.nullable else "were spread over its values"
        notes = {
            odd: f"could not be read as a {self.kind}, and {fate}",
            odd
            + 1: "lie below its range, and were raised to it. To keep them, declare a lower min",
            odd
            + 2: "lie above its range, and were lowered to it. To keep them, declare a higher max",
        }
        replaced = {odd: self.blank if self.nullable else None, odd + 1: 0, odd + 2: bins - 1}
        if self.listed:
            del notes[odd], replaced[odd]
            replaced |= {odd: None} if self.unknown is None else {}
        lows, highs, _ = np.array(self.scale.pieces).reshape(-1, 3).T
        values = np.bincount(self.scale.bin_of(lows), 1 + (highs > lows))
        if not bins:
            notes, replaced = {}, {odd + 1: odd, odd + 2: odd}
        return [
            Attribute(
                name=self.name,
                size=odd + 3,
                doubtful=frozenset(doubtful),
                replaced=replaced,
                notes=notes,
                lost=frozenset({odd}),
                absent=frozenset(range(bins, odd) if self.listed else ()),
                coarse=frozenset({*np.flatnonzero(values > 1).tolist(), odd + 1, odd + 2}),
            )
        ]

    def encode(self, cells: pa.Array) -> list[np.ndarray]:
        texts, places = self._distinct(cells)
        return [codes.take(places) for codes in self._encode_distinct(Cells(texts))]

    def _encode_distinct(self, cells: Cells) -> list[np.ndarray]:
        values = self._read(cells)
        codes = self.scale.bin_of(values).astype(np.int32)
        codes[values < self.scale.minimum] = self._unreadable + 1
        codes[values > self.scale.maximum] = self._unreadable + 2
        codes[np.isnan(values) | (not self.scale)] = self._unreadable
        if self.listed:
            known = [low for low, _, _ in self.scale.pieces]
            codes[~np.isin(self.scale.lattice.nearest(values), known)] = self._unreadable
        if self.markers:
            marker = self._marker_of(cells)
            codes[marker >= 0] = len(self.scale) + marker[marker >= 0]
        codes[cells.blank] = self.blank
        return [codes]

    def _is_special(self, codes: np.ndarray) -> np.ndarray:
        return (codes >= len(self.scale)) & (codes <= self._unreadable) | (not self.scale)

    def _draw(self, codes: list[np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
        if not (bins := len(self.scale)):
            return [np.zeros(len(codes[0]))]
        bin_of = np.array([*range(bins), *[0] * (self._unreadable + 2 - bins), bins - 1])
        return [self.scale.draw(bin_of[codes[0]], rng)]

    def _cells(self, own: np.ndarray, parts: list[np.ndarray], type: pa.DataType) -> pa.Array:
        labels = pa.array(self._last_labels, pa.string())
        if not storage.is_text(type) and self.stored is None:
            keep = pc.is_in(
                pc.utf8_lower(labels), pa.array(sorted(_INFINITIES | self._numeric_labels))
            )
            labels = pc.if_else(keep, labels, None)
        if not self.scale:
            return storage.from_text(labels, type).take(own.clip(max=len(labels) - 1))
        cells, special = self._write(parts, type), self._is_special(own)
        if not special.any():
            return cells
        others = storage.from_text(labels, type).cast(cells.type)
        marked = len(own) + (own - len(self.scale)).clip(0, len(labels) - 1)
        return pa.concat_arrays([cells, others]).take(
            np.where(special, marked, np.arange(len(own)))
        )

    def _decode(
        self, codes: list[np.ndarray], rows: range, rng: np.random.Generator, type: pa.DataType
    ) -> pa.Array:
        return self._cells(codes[0], self._draw(codes, rng), type)


@dataclass(frozen=True, kw_only=True)
class NumberColumn(BinnedColumn):
    kind = "number"

    spelling: NumberSpelling
    hhmm: bool = False
    """Whether cells are times such as 517. The scale then counts minutes since midnight."""

    @property
    def is_integer(self) -> bool:
        if kind := storage.kind_of(self.stored):
            return kind == "integer"
        return self.spelling.decimals == 0 and not self.spelling.min_decimals

    @property
    def _natural_type(self) -> pa.DataType:
        if self._has_words or self.spelling.width:
            return pa.string()
        fits = max(-self.scale.minimum, self.scale.maximum) < 2.0**63
        finite = not _INFINITIES & {marker.lower() for marker in self.markers}
        return pa.int64() if self.is_integer and fits and finite else pa.float64()

    @property
    def _is_plain(self) -> bool:
        spelling = self.spelling
        dressed = spelling.prefix or spelling.suffix or spelling.thousands_mark
        return spelling.decimal_mark == "." and not dressed

    def native(self, value: float) -> float:
        if self.hhmm:
            return int(hhmm_of(np.array(value)))
        return int(value) if self.is_integer and abs(value) < 2.0**63 else value

    def _read(self, cells: Cells) -> np.ndarray:
        values = cells.quantity(self.spelling.decimal_mark)
        return minutes_of(values) if self.hhmm else values

    def _marker_of(self, cells: Cells) -> np.ndarray:
        markers = super()._marker_of(cells)
        for text in self.special:
            markers[cells.quantity(self.spelling.decimal_mark) == float(text)] = self.markers.index(
                text
            )
        return markers

    def nearest_amounts(self, amounts: np.ndarray) -> np.ndarray:
        amounts = super().nearest_amounts(amounts.clip(0, 24 * 60) if self.hhmm else amounts)
        if self.stored is not None and pa.types.is_integer(
            stored := storage.value_type(self.stored)
        ):
            return storage.from_numbers(amounts, stored).to_numpy().astype(float)
        return amounts

    def _write(self, parts: list[np.ndarray], type: pa.DataType) -> pa.Array:
        values = hhmm_of(parts[0]) if self.hhmm else parts[0]
        if storage.is_text(type):
            return spell_numbers(values, self.spelling)
        return storage.from_numbers(values, type)


@dataclass(frozen=True, kw_only=True)
class MomentColumn(BinnedColumn):
    """A date, a time or both. `scale` counts days since 1970, or hours for a time alone.

    A timestamp's time of day is a second attribute, binned by `clock`, so that daily patterns
    survive bins that are weeks wide.
    """

    kind = "date or time"

    format: str
    declared_format: str | None = None
    has_date: bool = True
    clock: Scale | None = None

    @property
    def attributes(self) -> list[Attribute]:
        if not self.clock:
            return super().attributes
        none = len(self.clock)
        clock = Attribute(name=f"{self.name}\x1ftime", size=none + 1, replaced={none: None})
        return [*super().attributes, clock]

    @property
    def _natural_type(self) -> pa.DataType:
        if self._has_words:
            return pa.string()
        if not self.has_date:
            return pa.time64("us")
        if self.clock is None:
            return pa.date32()
        zone = re.search(r"(Z|UTC|GMT)$|%\w ?([+-][01]\d):?([0-5]\d)?$", self.format)
        if not zone:
            return pa.timestamp("us")
        return pa.timestamp("us", "UTC" if zone[1] else f"{zone[2]}:{zone[3] or '00'}")

    @property
    def _is_plain(self) -> bool:
        return False

    def native(self, value: float) -> datetime.date | datetime.time:
        if self.has_date:
            return EPOCH + datetime.timedelta(min(max(value, FIRST_DAY), LAST_DAY))
        micros = min(round(value * MICROS_AN_HOUR), storage.MICROS_A_DAY - 1)
        return (datetime.datetime.min + datetime.timedelta(microseconds=micros)).time()

    def _read(self, cells: Cells) -> np.ndarray:
        reading = order_of(self.format) if self.has_date else "clock"
        return cells.quantity(reading, self.declared_format)

    def _encode_distinct(self, cells: Cells) -> list[np.ndarray]:
        codes = super()._encode_distinct(cells)
        if self.clock:
            hours = cells.quantity("clock", self.declared_format)
            bins = np.where(np.isnan(hours), len(self.clock), self.clock.bin_of(hours))
            codes.append(bins.astype(np.int32))
        return codes

    @property
    def step(self) -> float:
        clock = self.clock if self.has_date else self.scale
        return float((clock.lattice.step or 0) * _HOUR) if clock else _DAY

    def _days_and_hours(self, parts: list[np.ndarray]) -> list[np.ndarray]:
        zeros = np.zeros(len(parts[0]))
        return [*parts, zeros][:2] if self.has_date else [zeros, parts[0]]

    def _amounts(self, parts: list[np.ndarray]) -> np.ndarray:
        days, hours = self._days_and_hours(parts)
        return days * _DAY + np.rint(hours * MICROS_AN_HOUR) / 1e6

    def _parts(self, amounts: np.ndarray) -> list[np.ndarray]:
        if not self.has_date:
            return [self.scale.lattice.nearest(amounts / _HOUR)]
        days, seconds = np.divmod(amounts, _DAY)
        return [days, self.clock.lattice.nearest(seconds / _HOUR)] if self.clock else [days]

    def _read_parts(self, cells: Cells) -> list[np.ndarray]:
        if not self.clock:
            return super()._read_parts(cells)
        return [self._read(cells), np.nan_to_num(cells.quantity("clock", self.declared_format))]

    def nearest_amounts(self, amounts: np.ndarray) -> np.ndarray:
        ends = (FIRST_DAY * _DAY, LAST_DAY * _DAY) if self.has_date else (0, _DAY - self.step)
        return (np.rint(amounts / self.step) * self.step).clip(*ends)

    def _draw(self, codes: list[np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
        parts = super()._draw(codes, rng)
        if self.clock:
            parts.append(self.clock.draw(codes[1].clip(max=len(self.clock) - 1), rng))
        return parts

    def _write(self, parts: list[np.ndarray], type: pa.DataType) -> pa.Array:
        days, hours = self._days_and_hours(parts)
        days = days.clip(FIRST_DAY, LAST_DAY)
        moments = days.astype(np.int64), np.rint(hours * MICROS_AN_HOUR).astype(np.int64)
        if storage.is_text(type):
            return spell_moments(*moments, self.format)
        return storage.from_moments(*moments, type)
