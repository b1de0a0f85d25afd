"""A column of dates, times or both."""

import datetime
import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from dpbeam.descriptors import storage
from dpbeam.descriptors.caching import cached_apart
from dpbeam.descriptors.columns.base import Attribute, Column
from dpbeam.descriptors.columns.binned import RANGE_KEYS, BinnedColumn, CheckedBinning, Extent
from dpbeam.descriptors.columns.binning import Binning
from dpbeam.descriptors.parsing.cells import MICROS_AN_HOUR, Cells, Shape
from dpbeam.descriptors.parsing.dates import FIRST_DAY, LAST_DAY, order_of
from dpbeam.errors import UserError

if TYPE_CHECKING:
    from dpbeam.descriptors.evidence import Evidence
    from dpbeam.descriptors.profile import ColumnProfile

EPOCH = datetime.date(1970, 1, 1)
RESOLUTIONS = {
    "hour": 3_600_000_000,
    "quarter_hour": 900_000_000,
    "minute": 60_000_000,
    "second": 1_000_000,
    "millisecond": 1_000,
    "microsecond": 1,
}
_HOUR, _DAY = 3_600, 86_400
_LAST_HOUR = math.nextafter(24, 0)
_KEYS = RANGE_KEYS | {"format"}
_ISO = {"date": "%Y-%m-%d", "datetime": "%Y-%m-%d %H:%M:%S", "time": "%H:%M:%S"}


def _padded(format: str) -> str:
    return format.replace("%-", "%")


def _fits(shape: Shape, format: str) -> bool:
    """Padding, a zone's offset and the length of a name or a fraction do not count."""

    def outline(own: str | None) -> str:
        return re.sub(r"(?<=%)[-^1-9]|\.0$|[0-9]", "", own or "").lower()

    return outline(format) in map(outline, (shape.dmy, shape.mdy))


def _is_in_numbers(profile: "ColumnProfile") -> bool:
    return storage.has_format(stored := profile.field.stored) and not storage.is_text(stored)


def _format(evidence: "Evidence") -> str:
    orders = ("mdy", "dmy") if evidence.month_first else ("dmy", "mdy")
    ballots = [
        (format, count)
        for shape, count in evidence.of_kind("moment")
        if shape not in evidence.in_digits or evidence.digits_are_dates or evidence.spec.type
        for format in dict.fromkeys(getattr(shape, order) for order in orders)
        if format
    ]
    if not ballots:
        usual = _ISO.get(evidence.spec.type or "", _ISO["date"])
        return re.sub("[-: ]", "", usual) if _is_in_numbers(evidence.profile) else usual
    totals: Counter[str] = Counter()
    for format, count in ballots:
        totals[_padded(format)] += count
    best, *rest = totals.most_common(2)
    winner = best[0]
    if rest and rest[0][1] == best[1] and order_of(rest[0][0]) != order_of(winner):
        evidence.warn(
            f"The dates in {evidence.profile.field.name!r} fit both day first and month first, "
            f"and were read as '{winner}'. If that is wrong, declare format: '{rest[0][0]}'."
        )
    # A field is unpadded if any cell has it so: 11/12/2024 cannot show that.
    for format, _ in ballots:
        if _padded(format) == best[0]:
            for token in re.findall("%-.", format):
                winner = winner.replace(_padded(token), token)
    return winner


@dataclass(frozen=True, kw_only=True)
class DatetimeColumn(BinnedColumn):
    """A date, a time or both. `binning` counts days since 1970, or hours for a time alone.

    A timestamp's time of day is a second attribute, binned by `clock`, so that daily patterns
    survive bins that are weeks wide.
    """

    kind, noun = "moment", "date or time"
    types = MappingProxyType(
        {"date": _KEYS, "datetime": _KEYS | {"resolution"}, "time": _KEYS | {"resolution"}}
    )

    format: str
    declared_format: str | None = None
    has_date: bool = True
    clock: CheckedBinning | None = None

    @classmethod
    def needs_shapes(cls, profile: "ColumnProfile") -> bool:
        spec, typed = profile.spec, not storage.has_format(profile.field.stored)
        return not (typed or spec.format) or (spec.type != "date" and not spec.resolution)

    @classmethod
    def wants_shapes(cls, profile: "ColumnProfile") -> bool:
        return bool(profile.spec.format)

    @classmethod
    def needs_values(cls, profile: "ColumnProfile") -> bool:
        if profile.spec.type == "date":
            return super().needs_values(profile)
        return storage.has_format(profile.field.stored)

    @classmethod
    def possible_readings(cls, profile: "ColumnProfile") -> tuple[str, ...]:
        spec = profile.spec
        days = (order_of(spec.format),) if spec.format else ("dmy", "mdy")
        return {"date": days, "time": ("clock",)}.get(spec.type or "", (*days, "clock"))

    @classmethod
    def shapes_like(cls, evidence: "Evidence") -> set[Shape]:
        shapes = {shape for shape, _ in evidence.of_kind("moment")}
        return shapes if evidence.digits_are_dates else shapes - evidence.in_digits

    @classmethod
    def infer(cls, evidence: "Evidence", **common: Any) -> Column:
        spec = evidence.spec
        format = spec.format or _format(evidence)
        if spec.format:
            evidence.check_form(lambda shape: _fits(shape, format))
        has_clock = bool(re.search("%-?[HI]", format))
        type = spec.type if spec.type in cls.types else None
        type = type or (
            "time" if not re.search("%[Yy]", format) else "datetime" if has_clock else "date"
        )
        steps = [shape.clock_step for shape, _ in evidence.of_kind("moment")]
        step = spec.resolution or min(steps, default=1_000_000)
        clock = Binning(step=Fraction(step, MICROS_AN_HOUR))
        return cls(
            **common,
            markers=evidence.markers(cls),
            format=format,
            declared_format=spec.format,
            has_date=type != "time",
            binning=clock if type == "time" else Binning(step=Fraction(1)),
            clock=clock if type == "datetime" else None,
        )

    def _entry(self) -> dict[str, Any]:
        clock = self.clock if self.has_date else self.binning
        entry = {"type": "date" if clock is None else "datetime" if self.has_date else "time"}
        ends = {"min": self.binning.minimum, "max": self.binning.maximum} if self.binning else {}
        entry |= {key: str(self.native(end)) for key, end in ends.items()} | self._markers_entry()
        if storage.has_format(self.stored):
            entry["format"] = self.format
        if clock is not None and clock.step:
            names = {micros: name for name, micros in RESOLUTIONS.items()}
            entry["resolution"] = names[int(clock.step * MICROS_AN_HOUR)]
        return entry

    @property
    def binnings(self) -> tuple[Binning, ...]:
        return (self.binning,) if self.clock is None else (self.binning, self.clock)

    def with_binnings(self, binnings: Sequence[Binning]) -> "DatetimeColumn":
        return replace(self, **dict(zip(("binning", "clock"), binnings, strict=False)))  # type: ignore[arg-type]

    @property
    def extents(self) -> tuple[Extent, ...]:
        days = (Extent(order_of(self.format)),) * self.has_date
        return (*days, Extent("clock", 0.0, _LAST_HOUR))[: len(self.binnings)]

    @property
    def rival_readings(self) -> tuple[str, ...]:
        return ("dmy", "mdy") if self.has_date else ("clock",)

    @property
    def seconds(self) -> int:
        return _DAY if self.has_date and self.clock is None else 1

    def read(self, cells: Cells, reading: str) -> np.ndarray:
        return cells.quantity(reading, self.declared_format)

    def read_whole(self, cells: Cells, typed: bool) -> np.ndarray:
        hours = self.read(cells, "clock")
        return self._read(cells) + np.nan_to_num(hours) / 24 if self.has_date else hours

    def spell(self, value: float, attribute: int = 0) -> str:
        is_clock = attribute or not self.has_date
        seconds = (
            min(value * _HOUR, _DAY - 1)
            if is_clock
            else min(max(value, FIRST_DAY), LAST_DAY) * _DAY
        )
        moment = datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=round(seconds))
        date, time = moment.isoformat().removesuffix(":00").split("T")
        return time if is_clock else date if time == "00:00" else f"{date} {time}"

    def write_means(self, values: np.ndarray, as_text: bool, *, guessed: bool) -> pa.Array:
        if not self.has_date:
            days, hours, kind = np.zeros(len(values)), values, pa.time64("us")
        elif self.clock is not None:
            days, hours, kind = np.floor(values), values % 1 * 24, pa.timestamp("us")
        else:
            days, hours, kind = np.rint(values), np.zeros(len(values)), pa.date32()
        seconds = np.rint(hours * 3_600).clip(0, 86_399).astype(np.int64)
        moments = (
            days.clip(FIRST_DAY, LAST_DAY).astype(np.int64),
            seconds * (MICROS_AN_HOUR // 3_600),
        )
        kind = pa.string() if as_text else kind
        kind = kind if storage.is_text(self.stored) else self.stored
        return storage.from_datetimes(*moments, kind, self.format)

    def given(self, texts: Sequence[str | None]) -> tuple[np.ndarray, Column]:
        for text, amount in zip(
            texts, self.read_amounts(pa.array(texts, pa.string())), strict=True
        ):
            if self.clock and amount % _DAY > 0:
                raise UserError(
                    f"A timestamp can be held to a day only. Leave the time out of {text!r}."
                )
        return super().given(texts)

    def _attributes(self) -> list[Attribute]:
        if not self.clock:
            return super()._attributes()
        none = len(self.clock)
        clock = Attribute(name=f"{self.name}\x1ftime", size=none + 1, replaced={none: None})
        return [*super()._attributes(), clock]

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

    def codes_in(self, cells: Cells) -> list[np.ndarray]:
        codes = super().codes_in(cells)
        if self.clock:
            hours = self.read(cells, "clock")
            bins = np.where(np.isnan(hours), len(self.clock), self.clock.bin_of(hours))
            codes.append(bins.astype(np.int32))
        return codes

    @property
    def step(self) -> float:
        clock = self.clock if self.has_date else self.binning
        return float((clock.lattice.step or 0) * _HOUR) if clock else _DAY

    @property
    def period(self) -> float:
        return 0.0 if self.has_date else float(_DAY)

    def as_limit(self, amount: float) -> str:
        return self.spell(amount / (_DAY if self.has_date else _HOUR))

    @cached_apart
    def may_be_rounded(self) -> bool:
        return self.step != self.seconds

    def _days_and_hours(self, parts: list[np.ndarray]) -> list[np.ndarray]:
        zeros = np.zeros(len(parts[0]))
        return [*parts, zeros][:2] if self.has_date else [zeros, parts[0]]

    def _amounts(self, parts: list[np.ndarray]) -> np.ndarray:
        days, hours = self._days_and_hours(parts)
        return days * _DAY + np.rint(hours * MICROS_AN_HOUR) / 1e6

    def _parts(self, amounts: np.ndarray) -> list[np.ndarray]:
        if not self.has_date:
            return [self.binning.lattice.nearest(amounts / _HOUR)]
        days, seconds = np.divmod(amounts, _DAY)
        return [days, self.clock.lattice.nearest(seconds / _HOUR)] if self.clock else [days]

    def _read_parts(self, cells: Cells) -> list[np.ndarray]:
        if not self.clock:
            return super()._read_parts(cells)
        return [self._read(cells), np.nan_to_num(self.read(cells, "clock"))]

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
        return storage.from_datetimes(*moments, type, self.format)
