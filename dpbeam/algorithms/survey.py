"""Pass 1: what each column needs learnt, and the exact counts that it is learnt from."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpbeam.algorithms.grid import ExactHistogram
from dpbeam.algorithms.tally import IDS, SHAPES, VALUES, TallyMerger, make_tally
from dpbeam.descriptors import storage
from dpbeam.descriptors.category_column import place_in
from dpbeam.descriptors.cells import Cells
from dpbeam.descriptors.column_spec import MOMENTS, NUMBERS, ColumnSpec
from dpbeam.descriptors.date_text import minutes_of, order_of
from dpbeam.descriptors.header import Field, Header
from dpbeam.descriptors.schema import Schema

DEFAULT_BINS = 32
MAX_VALUE_BYTES = 1_024
"""A longer text is never a category."""

ExactProfile = dict[str, ExactHistogram]
"""One column's histograms.

Cells that two rival readings agree on are kept once, under both names.
"""
_MEASUREMENT_BYTES = 15
_PROFILES_HELD = 4
_RIVALS = ((".", ","), ("dmy", "mdy"))


@dataclass(frozen=True)
class Question:
    """One column, with its declarations completed by what its stored type makes public."""

    field: Field
    spec: ColumnSpec
    typed_by_user: bool = False
    counts_ids: bool = False
    """Whether to see if this id repeats."""

    @classmethod
    def about(cls, field: Field, spec: ColumnSpec) -> "Question":
        kind, typed_by_user = storage.kind_of(field.stored), spec.type is not None
        spec = replace(spec, type=spec.type or kind)
        if field.required:
            spec = replace(spec, nullable=False)
        if spec.type == "integer":
            spec = replace(spec, decimals=0)
        if kind in NUMBERS:
            spec = replace(spec, decimal_mark=".")
        elif kind in MOMENTS:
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
    def needs_shapes(self) -> bool:
        spec, typed = self.spec, not storage.is_text(self.field.stored)
        if spec.type in NUMBERS:
            may_be_code = spec.type == "integer" and not self.bounded and _is_wide(self.field)
            return spec.decimals is None or spec.decimal_mark is None or may_be_code
        if spec.type in MOMENTS:
            return not (typed or spec.format) or (spec.type != "date" and not spec.resolution)
        return spec.type is None

    @property
    def needs_values(self) -> bool:
        if self.spec.type in ("category", "boolean"):
            return self.spec.values is None
        if self.spec.type in ("datetime", "time"):
            return storage.is_text(self.field.stored)
        return self.spec.type not in ("id", "text") and not self.listable

    @property
    def readings(self) -> tuple[str, ...]:
        """The ways of reading a cell as a quantity that the column may turn out to need."""
        spec = self.spec
        if spec.type is None:
            return (".", ",", "dmy", "mdy", "clock")
        if self.listable or spec.type not in (*NUMBERS, *MOMENTS):
            return ()
        if spec.type in NUMBERS:
            return (spec.decimal_mark,) if spec.decimal_mark else (".", ",")
        days = (order_of(spec.format),) if spec.format else ("dmy", "mdy")
        return {"date": days, "datetime": (*days, "clock"), "time": ("clock",)}[spec.type]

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


def _is_wide(field: Field) -> bool:
    return field.stored is not None and storage.value_type(field.stored).bit_width > 32


def questions_for(header: Header, schema: Schema, count_ids: bool = False) -> tuple[Question, ...]:
    questions = (Question.about(field, schema.spec(field.name)) for field in header.fields)
    return tuple(replace(q, counts_ids=count_ids and q.spec.type == "id") for q in questions)


def histogram_of(profile: ExactProfile, reading: str) -> ExactHistogram:
    return ExactHistogram.merge([h for name, h in profile.items() if reading in name.split()])


def merge_profiles(profiles: list[ExactProfile]) -> ExactProfile:
    names = {name for profile in profiles for name in profile}
    return {name: ExactHistogram.merge([p[name] for p in profiles if name in p]) for name in names}


def _profile(question: Question, cells: Cells, counts: np.ndarray) -> ExactProfile:
    read = {reading: question.quantity(cells, reading) for reading in question.readings}
    for first, second in _RIVALS:
        if first in read and second in read:
            agreed = read[first] == read[second]
            read[f"{first} {second}"] = np.where(agreed, read[first], np.nan)
            read[first], read[second] = (np.where(agreed, np.nan, read[r]) for r in (first, second))
    return {
        name: ExactHistogram.of(values, counts)
        for name, values in read.items()
        if not np.isnan(values).all()
    }


def _worth_tallying(question: Question, cells: Cells) -> np.ndarray:
    lengths = pc.binary_length(cells.texts).fill_null(0).to_numpy()
    worth = ~cells.blank & (lengths <= MAX_VALUE_BYTES)
    if question.spec.type in (None, "float") and (long := lengths > _MEASUREMENT_BYTES).any():
        # Floats at full precision seldom repeat, and would make the tally as large as the table.
        numbers = question.quantity(cells, question.spec.decimal_mark or ".")
        worth &= ~(long & (np.abs(numbers - np.rint(numbers)) > 0))
    return worth


class ExactSurveys:
    """Counts, batch after batch. A row adds 1 to at most one cell of each histogram and group."""

    def __init__(self, questions: tuple[Question, ...]) -> None:
        self._questions = questions
        self.rows = 0
        self._profiles: list[list[ExactProfile]] = [[] for _ in questions]
        self._tally = TallyMerger()

    def add(self, batch: pa.RecordBatch) -> None:
        groups = []
        for index, question in enumerate(self._questions):
            if not (
                question.needs_shapes
                or question.needs_values
                or question.readings
                or question.counts_ids
            ):
                continue
            field = question.field
            column = storage.column_of(batch, field.name)
            texts, places = storage.distinct_cells(column, trim=field.stored is None)
            cells, counts = Cells(texts), np.bincount(places, minlength=len(texts))
            if question.counts_ids:
                groups.append((index, IDS, texts, counts * _worth_tallying(question, cells)))
            profiles = self._profiles[index]
            profiles.append(_profile(question, cells, counts))
            if len(profiles) > _PROFILES_HELD:
                profiles[:] = [merge_profiles(profiles)]
            if question.needs_shapes:
                shapes, shape_of = cells.shapes(question.spec.format)
                names = pa.array([shape.to_text() for shape in shapes])
                totals = np.bincount(shape_of, counts, len(shapes)).astype(np.int64)
                groups.append((index, SHAPES, names, totals))
            if question.needs_values:
                groups.append((index, VALUES, texts, counts * _worth_tallying(question, cells)))
        self._tally.add(make_tally(groups))
        self.rows += batch.num_rows

    @property
    def tally_rows(self) -> int:
        return self._tally.rows

    def take_tally(self) -> pa.Table:
        """The tally so far. The next one starts empty."""
        tally, self._tally = self._tally, TallyMerger()
        return tally.total()

    def profiles(self) -> Iterator[tuple[int, ExactProfile]]:
        for index, profiles in enumerate(self._profiles):
            if profile := merge_profiles(profiles):
                yield index, profile
