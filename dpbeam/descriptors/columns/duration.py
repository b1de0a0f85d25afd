"""A column of lengths of time."""

import datetime
import math
from collections import Counter
from dataclasses import dataclass, field
from fractions import Fraction
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from dpbeam.descriptors import storage
from dpbeam.descriptors.columns.base import Column
from dpbeam.descriptors.columns.binned import RANGE_KEYS, Extent
from dpbeam.descriptors.columns.binning import Binning
from dpbeam.descriptors.columns.number import NumberColumn
from dpbeam.descriptors.parsing import durations
from dpbeam.descriptors.parsing.cells import Cells, Shape
from dpbeam.descriptors.parsing.numbers import NumberSpelling

if TYPE_CHECKING:
    from dpbeam.descriptors.evidence import Evidence
    from dpbeam.descriptors.profile import ColumnProfile


def _as_duration(shape: Shape) -> tuple[str, int] | None:
    """Its format and its step in microseconds. A time of day may be one, and so may `45 min`."""
    format = shape.dmy or ""
    if shape.kind == "duration" or (format.lstrip("%-").startswith("H:") and format[-1] in "MSf"):
        return format, shape.clock_step
    unit = shape.kind == "measure" and not shape.prefix and durations.unit_of(shape.suffix)
    if unit and shape.point and not shape.point.decimals_written:
        return f"%{'-' * (not shape.width)}{unit}{shape.suffix}", durations.SECONDS[unit] * 10**6
    return None


@dataclass(frozen=True, kw_only=True)
class DurationColumn(NumberColumn):
    """A number of seconds."""

    kind = noun = "duration"
    types = MappingProxyType({"duration": RANGE_KEYS | {"format", "step"}})

    spelling: NumberSpelling = field(default_factory=NumberSpelling)
    format: str
    declared_format: str | None = None

    @classmethod
    def needs_shapes(cls, profile: "ColumnProfile") -> bool:
        return not (profile.spec.format and profile.spec.step)

    @classmethod
    def possible_readings(cls, profile: "ColumnProfile") -> tuple[str, ...]:
        return ("duration",)

    @classmethod
    def shapes_like(cls, evidence: "Evidence") -> set[Shape]:
        return set(filter(_as_duration, evidence.shapes)) if evidence.rows("duration") else set()

    @classmethod
    def infer(cls, evidence: "Evidence", **common: Any) -> Column:
        spec, formats, steps = evidence.spec, Counter[str](), []
        for shape, count in evidence.shapes.items():
            if own := _as_duration(shape):
                formats[own[0]] += count
                steps.append(Fraction(own[1], 10**6) or Fraction(1, 10**9))
        format = spec.format or durations.merged_format(formats or {durations.USUAL_FORMAT: 1})
        step = Fraction(math.gcd(*(int(own * 10**9) for own in steps)) or 10**9, 10**9)
        step = spec.step or max(step, durations.finest_step(format))
        if spec.format:
            evidence.check_form(lambda shape: shape.kind == "duration" and shape.fits)
        return cls(
            **common,
            markers=evidence.markers(cls),
            binning=Binning(step=step),
            format=format,
            declared_format=spec.format,
        )

    def _entry(self) -> dict[str, Any]:
        ends = {"min": self.binning.minimum, "max": self.binning.maximum} if self.binning else {}
        entry = {key: self.as_limit(own) for key, own in (ends | {"step": self.step}).items()}
        format = {"format": self.format} if storage.is_text(self.stored) else {}
        return {"type": "duration", **entry, **self._markers_entry(), **format}

    @property
    def extents(self) -> tuple[Extent, ...]:
        return (Extent("duration"),)

    @property
    def rival_readings(self) -> tuple[str, ...]:
        return ("duration",)

    def read(self, cells: Cells, reading: str) -> np.ndarray:
        return cells.quantity("duration", self.declared_format)

    def read_whole(self, cells: Cells, typed: bool) -> np.ndarray:
        return self._read(cells)

    def spell(self, value: float, attribute: int = 0) -> str:
        return "-" * (value < 0) + str(self.native(abs(value)))

    def native(self, value: float) -> Any:
        return datetime.timedelta(seconds=min(max(value, -durations.LONGEST), durations.LONGEST))

    def write_means(self, values: np.ndarray, as_text: bool, *, guessed: bool) -> pa.Array:
        return self._write([values], storage.value_type(self.stored or pa.string()))

    @property
    def is_integer(self) -> bool:
        return False

    @property
    def _natural_type(self) -> pa.DataType:
        return pa.string()

    @property
    def _is_plain(self) -> bool:
        return False

    def _write(self, parts: list[np.ndarray], type: pa.DataType) -> pa.Array:
        if self.format not in durations.TICKS:
            return durations.spell_durations(parts[0], self.format)
        # In whole steps, since a float cannot count the nanoseconds of a year.
        per_second = durations.TICKS[self.format]
        step = max(round(self.step * per_second), 1)
        most = math.floor((2**63 - 2_048) / step) - 1
        ticks = np.rint(parts[0] * per_second / step).clip(-most, most).astype(np.int64) * step
        return pa.array(ticks).cast(type)
