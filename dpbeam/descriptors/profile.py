"""What each column needs learnt, and how its cells are read until then."""

import re
from collections import Counter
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
from dpbeam.descriptors.parsing.cells import Cells, Shape
from dpbeam.descriptors.parsing.dates import minutes_of
from dpbeam.descriptors.parsing.patterns import outlines
from dpbeam.descriptors.python_types import NAMES, types_of
from dpbeam.descriptors.schema import Schema

DEFAULT_BINS = 32
_MEASUREMENT_BYTES = 15
_MAY_HOLD_DATES = (pa.int32(), pa.uint32(), pa.int64(), pa.uint64(), pa.float64())
_OUTLINED = "="


def read_label(label: str) -> tuple[Shape, str, str]:
    """What `ColumnProfile.shapes` says of a cell: its shape, any outline, and its Python type."""
    label, _, python_type = label.partition("\t")
    if label.startswith(_OUTLINED):
        return Shape("text"), label[1:], python_type or "str"
    return Shape.from_text(label), "", python_type or "str"


@dataclass(frozen=True)
class ColumnProfile:
    """What is known of a column beforehand, from the schema and its stored type."""

    field: Field
    spec: ColumnSpec
    typed_by_user: bool = False
    may_be_date: bool = False
    """Whether it is stored as a number, and may hold dates such as 20240131."""

    @classmethod
    def about(cls, field: Field, spec: ColumnSpec, *, is_number: bool = False) -> "ColumnProfile":
        """`is_number` says that a stored number, or a duration's count of ticks, is just that."""
        kind, typed_by_user = storage.kind_of(field.stored), spec.type is not None
        stored, may_be_date = storage.value_type(field.stored or pa.string()), False
        if pa.types.is_duration(stored) and (spec.type or is_number or "duration") == "duration":
            spec = replace(spec, type="duration", format=stored.unit)
        elif kind in NUMBERS and not (typed_by_user or is_number):
            may_be_date = stored in _MAY_HOLD_DATES
        if storage.is_ordered(field.stored) and not typed_by_user:
            spec, may_be_date = replace(spec, type="category"), False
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
        return cls(field, spec, typed_by_user, may_be_date)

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
    def wants_shapes(self) -> bool:
        return self.field.is_object or bool(self._class and self._class.wants_shapes(self))

    @property
    def units(self) -> tuple[str, str]:
        """The declared prefix and suffix."""
        return self.spec.prefix or "", self.spec.suffix or ""

    @property
    def needs_values(self) -> bool:
        return self._class.needs_values(self) if self._class else True

    @property
    def readings(self) -> tuple[str, ...]:
        """The ways of reading a cell as a quantity that the column may turn out to need."""
        classes = [] if self.listable else [self._class] if self._class else CLASSES
        classes = classes + [classes_by_type()["date"]] * self.may_be_date
        return tuple(reading for own in classes for reading in own.possible_readings(self))

    def quantity(self, cells: Cells, reading: str) -> np.ndarray:
        """Each cell as a number within the declared range, or NaN."""
        spec = self.spec
        is_mark = reading in (".", ",")
        values = (
            cells.measures(reading, self.units) if is_mark else cells.quantity(reading, spec.format)
        )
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

    def shapes_in(self, cells: Cells) -> tuple[list[Shape], np.ndarray]:
        if self.spec.type == "duration":
            return cells.shapes_of_durations(self.spec.format)
        return cells.shapes(self.spec.format, self.units)

    def shapes(self, cells: Cells) -> tuple[pa.Array, np.ndarray]:
        """Labels for the forms that occur, and each cell's place among them."""
        shapes, places = self.shapes_in(cells)
        labels = pa.array([shape.to_text() for shape in shapes])
        if self.spec.type in (None, "id") and (is_text := places == 0).any():
            rows, texts, among = outlines(cells._masked, is_text)
            places[rows] = len(labels) + among
            labels = pa.concat_arrays([labels, pc.binary_join_element_wise(_OUTLINED, texts, "")])
        if self.field.is_object and (types := types_of(cells.untrimmed)).any():
            pairs, places = np.unique(places * len(NAMES) + types, return_inverse=True)
            names = pa.array(NAMES).take(pairs % len(NAMES))
            own = labels.take(pairs // len(NAMES))
            labels = pc.if_else(
                pairs % len(NAMES) > 0, pc.binary_join_element_wise(own, names, "\t"), own
            )
        return labels, places

    def count_shapes(self, cells: Cells, rows: np.ndarray) -> Counter[str]:
        """Of public cells, given the rows that have each."""
        labels, places = self.shapes(cells)
        counts, found = np.bincount(places, rows, len(labels)).astype(int), Counter[str]()
        for label, count in zip(
            labels.filter(counts > 0).to_pylist(), counts[counts > 0], strict=True
        ):
            found[label] += int(count)
        return found


def profiles_of(header: Header, schema: Schema) -> tuple[ColumnProfile, ...]:
    """A rule with a number in it counts a column in the numbers that it is stored as."""
    numbered = (rule for rule in schema.rules if re.search(r"(?<![\w.])\d", rule.text))
    names = {name for rule in numbered for name in rule.columns}
    return tuple(
        ColumnProfile.about(own, schema.spec(own.name), is_number=own.name in names)
        for own in header.fields
    )
