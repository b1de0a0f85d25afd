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
from dpbeam.descriptors.column import MISSING_MARKERS, Attribute, Column
from dpbeam.descriptors.date_text import FIRST_DAY, LAST_DAY, order_of, spell_moments
from dpbeam.descriptors.number_text import NumberSpelling, spell_numbers
from dpbeam.descriptors.scale import Scale
from dpbeam.descriptors.schema import EPOCH

_INFINITIES = {"inf", "+inf", "-inf", "infinity", "-infinity"}


@dataclass(frozen=True, kw_only=True)
class BinnedColumn(Column):
    """Codes: each bin, each marker, blank (unless ruled out), unreadable, too low, too high."""

    scale: Scale
    markers: tuple[str, ...] = ()
    """Texts that stand in for a value, such as `N` or `?`."""

    @abc.abstractmethod
    def _read(self, cells: Cells) -> np.ndarray: ...

    @abc.abstractmethod
    def _write(
        self,
        values: np.ndarray,
        codes: list[np.ndarray],
        rng: np.random.Generator,
        type: pa.DataType,
    ) -> pa.Array: ...

    def native(self, value: float) -> Any:
        """A point of the scale as a Python number, date or time."""
        return value

    def boundaries(self) -> list[Any]:
        """The start of each bin, then the largest value."""
        return [self.native(v) for v in (*self.scale.edges, self.scale.maximum) if self.scale]

    @property
    def _blank(self) -> int:
        return len(self.scale) + len(self.markers)

    @property
    def _unreadable(self) -> int:
        return self._blank + (self.nullable is not False)

    @property
    def _can_be_null(self) -> bool:
        return super()._can_be_null or not self.scale

    @property
    def _most_values(self) -> float:
        listed = len(self.attributes) == 1 and all(
            low == high for low, high, _ in self.scale.pieces
        )
        return len(self.scale.pieces) + len(self.markers) if listed else super()._most_values

    @property
    def _has_words(self) -> bool:
        """Whether some marker says more than "missing", and would be lost in a typed column."""
        silent = MISSING_MARKERS | _INFINITIES | {text.lower() for text in self.missing}
        return any(marker.lower() not in silent for marker in self.markers)

    @property
    def attributes(self) -> list[Attribute]:
        bins, odd = len(self.scale), self._unreadable
        doubtful = {odd} | {bins + i for i, m in enumerate(self.markers) if m in self.missing}
        if self.nullable is None:
            doubtful.add(self._blank)
        fate = "count as blank" if self.nullable else "were spread over its values"
        notes = {
            odd: f"could not be read as a {self.kind}, and {fate}",
            odd
            + 1: "lie below its range, and were raised to it. To keep them, declare a lower min",
            odd
            + 2: "lie above its range, and were lowered to it. To keep them, declare a higher max",
        }
        replaced = {odd: self._blank if self.nullable else None, odd + 1: 0, odd + 2: bins - 1}
        if not bins:
            notes, replaced = {}, {odd + 1: odd, odd + 2: odd}
        return [
            Attribute(
                name=self.name,
                size=odd + 3,
                doubtful=frozenset(doubtful),
                replaced=replaced,
                notes=notes,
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
        if self.markers:
            marker = place_in(cells.texts, self.markers)
            codes[marker >= 0] = len(self.scale) + marker[marker >= 0]
        codes[cells.blank] = self._blank
        return [codes]

    def _decode(
        self, codes: list[np.ndarray], rows: range, rng: np.random.Generator, type: pa.DataType
    ) -> pa.Array:
        bins, odd = len(self.scale), self._unreadable
        labels = pa.array([*self.markers, None], pa.string())
        if not storage.is_text(type) and self.stored is None:
            keep = pc.is_in(pc.utf8_lower(labels), pa.array(sorted(_INFINITIES)))
            labels = pc.if_else(keep, labels, None)
        own = codes[0]
        if not bins:
            return storage.from_text(labels, type).take(own.clip(max=len(self.markers)))
        bin_of = np.array([*range(bins), *[0] * (odd + 2 - bins), bins - 1])
        cells = self._write(self.scale.draw(bin_of[own], rng), codes, rng, type)
        special = (own >= bins) & (own <= odd)
        if not special.any():
            return cells
        others = storage.from_text(labels, type).cast(cells.type)
        places = np.where(
            special, len(own) + (own - bins).clip(0, len(self.markers)), np.arange(len(own))
        )
        return pa.concat_arrays([cells, others]).take(places)


@dataclass(frozen=True, kw_only=True)
class NumberColumn(BinnedColumn):
    kind = "number"

    spelling: NumberSpelling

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
        return int(value) if self.is_integer and abs(value) < 2.0**63 else value

    def _read(self, cells: Cells) -> np.ndarray:
        return cells.quantity(self.spelling.decimal_mark)

    def _write(
        self,
        values: np.ndarray,
        codes: list[np.ndarray],
        rng: np.random.Generator,
        type: pa.DataType,
    ) -> pa.Array:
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

    def _write(
        self,
        values: np.ndarray,
        codes: list[np.ndarray],
        rng: np.random.Generator,
        type: pa.DataType,
    ) -> pa.Array:
        days, hours = values.clip(FIRST_DAY, LAST_DAY), np.zeros(len(values))
        if not self.has_date:
            days, hours = hours, days
        elif self.clock:
            hours = self.clock.draw(codes[1].clip(max=len(self.clock) - 1), rng)
        moments = days.astype(np.int64), np.rint(hours * MICROS_AN_HOUR).astype(np.int64)
        if storage.is_text(type):
            return spell_moments(*moments, self.format)
        return storage.from_moments(*moments, type)
