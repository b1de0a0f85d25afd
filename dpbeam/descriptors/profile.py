"""What each column needs learnt, and how its cells are read until then."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpbeam.descriptors import storage
from dpbeam.descriptors.column_spec import DATETIMES, NUMBERS, ColumnSpec
from dpbeam.descriptors.columns import CLASSES, classes_by_type
from dpbeam.descriptors.columns.base import MAX_VALUE_BYTES, Column
from dpbeam.descriptors.columns.category import place_in
from dpbeam.descriptors.header import Field, Header
from dpbeam.descriptors.parsing.cells import Cells
from dpbeam.descriptors.parsing.dates import minutes_of
from dpbeam.descriptors.schema import Schema

DEFAULT_BINS = 32
_MEASUREMENT_BYTES = 15


@dataclass(frozen=True)
class ColumnProfile:
    """What is known of a column beforehand, from the schema and its stored type."""

    field: Field
    spec: ColumnSpec
    typed_by_user: bool = False

    @classmethod
    def about(cls, field: Field, spec: ColumnSpec) -> "ColumnProfile":
        kind, typed_by_user = storage.kind_of(field.stored), spec.type is not None
        spec = replace(spec, type=spec.type or kind)
        if field.required:
            spec = replace(spec, nullable=False)
        if spec.type == "integer":
            spec = replace(spec, decimals=0)
        if kind in NUMBERS:
            spec = replace(spec, decimal_mark=".")
        elif kind in DATETIMES:
            spec = replace(spec, format=None)
        if kind == "boolean" and not spec.values:
            spec = replace(spec, values=("false", "true"))
        return cls(field, spec, typed_by_user)

    @property
    def unknown_label(self) -> str | None:
        """What the schema makes of undiscovered values: None spreads them, and "" is a blank."""
        unknown = self.spec.unknown or "redistribute"
        return {"redistribute": None, "blank": ""}.get(unknown, unknown)

    @property
    def bounded(self) -> bool:
        return self.spec.min is not None and self.spec.max is not None

    @property
    def listable(self) -> bool:
        """Whether the declared range is so short that each value can have a bin."""
        spec = self.spec
        step = spec.step or spec.type in ("integer", "date")
        if spec.min is None or spec.max is None or not step:
            return False
        return (spec.max - spec.min) / step < (spec.bins or DEFAULT_BINS)

    @property
    def _class(self) -> type[Column] | None:
        return classes_by_type().get(self.spec.type or "")

    @property
    def needs_shapes(self) -> bool:
        return self._class.needs_shapes(self) if self._class else True

    @property
    def needs_values(self) -> bool:
        return self._class.needs_values(self) if self._class else True

    @property
    def readings(self) -> tuple[str, ...]:
        """The ways of reading a cell as a quantity that the column may turn out to need."""
        classes = [] if self.listable else [self._class] if self._class else CLASSES
        return tuple(reading for own in classes for reading in own.possible_readings(self))

    def quantity(self, cells: Cells, reading: str) -> np.ndarray:
        """Each cell as a number within the declared range, or NaN."""
        spec = self.spec
        values = cells.quantity(reading, spec.format)
        if spec.special:
            values = np.where(np.isin(values, list(map(float, spec.special))), np.nan, values)
        if spec.hhmm:
            values = minutes_of(values)
        if spec.missing or spec.markers:
            marked = place_in(cells.texts, spec.missing + spec.markers) >= 0
            values = np.where(marked, np.nan, values)
        if (spec.min, spec.max) == (None, None) or (reading, spec.type) == ("clock", "datetime"):
            return values
        return np.clip(values, spec.min, spec.max)

    def may_be_values(self, cells: Cells) -> np.ndarray:
        """Which of these cells could come out as they are, if enough rows have them."""
        lengths = pc.binary_length(cells.texts).fill_null(0).to_numpy()
        worth = ~cells.blank & (lengths <= MAX_VALUE_BYTES)
        if self.spec.type in (None, "float") and (long := lengths > _MEASUREMENT_BYTES).any():
            # Floats at full precision seldom repeat, and would make as many counts as rows.
            numbers = self.quantity(cells, self.spec.decimal_mark or ".")
            worth &= ~(long & (np.abs(numbers - np.rint(numbers)) > 0))
        return worth

    def shapes(self, cells: Cells) -> tuple[pa.Array, np.ndarray]:
        """The shapes that occur, as texts, and each cell's place among them."""
        shapes, places = cells.shapes(self.spec.format)
        return pa.array([shape.to_text() for shape in shapes]), places


def profiles_of(header: Header, schema: Schema) -> tuple[ColumnProfile, ...]:
    return tuple(ColumnProfile.about(field, schema.spec(field.name)) for field in header.fields)
