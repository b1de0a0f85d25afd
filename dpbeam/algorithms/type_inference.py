"""A column's type and spelling, from its released shapes and values. This is post-processing."""

import dataclasses
import re
from collections import Counter
from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import Any, TypeVar

import pyarrow as pa

from dpbeam.algorithms.survey import Question
from dpbeam.descriptors import storage
from dpbeam.descriptors.binned_columns import MomentColumn, NumberColumn
from dpbeam.descriptors.category_column import CategoryColumn
from dpbeam.descriptors.cells import MICROS_AN_HOUR, Cells, Shape
from dpbeam.descriptors.column import MISSING_MARKERS, Column, IdColumn
from dpbeam.descriptors.column_spec import MOMENTS, NUMBERS
from dpbeam.descriptors.date_text import order_of
from dpbeam.descriptors.number_text import FREE, NumberSpelling
from dpbeam.descriptors.scale import Lattice, Scale

T = TypeVar("T")
UNKNOWN, PLACEHOLDER = "Unknown (rare)", "[text]"
_MAX_MARKERS, _CODE_LENGTH = 8, 1
_COMPACT = "%Y%m%d"
_BOOLEANS = ({"true", "false"}, {"yes", "no"}, {"y", "n"}, {"t", "f"})
_ISO = {"date": "%Y-%m-%d", "datetime": "%Y-%m-%d %H:%M:%S", "time": "%H:%M:%S"}


def _vote(ballots: Iterable[tuple[T, int]], default: T) -> T:
    totals: Counter[T] = Counter()
    for choice, count in ballots:
        totals[choice] += count
    return totals.most_common(1)[0][0] if totals else default


def label_beside(values: Iterable[str]) -> str:
    """What undiscovered values are called: never the same as a real one."""
    label, taken = UNKNOWN, {value.casefold() for value in values}
    while label.casefold() in taken:
        label += "*"
    return label


def _padded(format: str) -> str:
    return format.replace("%-", "%")


class Evidence:
    """All that was released about one column."""

    def __init__(
        self,
        question: Question,
        shapes: dict[str, int],
        values: dict[str, int],
        separator: str | None,
        warn: Callable[[str], None],
    ) -> None:
        self.question, self.spec, self.values = question, question.spec, values
        self._separator, self._warn = separator, warn
        self._is_text = storage.is_text(question.field.stored)
        found, places = Cells(pa.array(list(values), pa.string())).shapes(self.spec.format)
        self._shape_of = {text: found[place] for text, place in zip(values, places, strict=True)}
        # Released values show their shapes too, even ones that were too rare to be released.
        of_values: Counter[Shape] = Counter()
        for text, count in values.items():
            of_values[self._shape_of[text]] += count
        self.shapes = Counter({Shape.from_text(text): n for text, n in shapes.items()}) | of_values

    def rows(self, *kinds: str) -> int:
        return sum(count for shape, count in self.shapes.items() if shape.kind in kinds)

    def _of_kind(self, kind: str) -> list[tuple[Shape, int]]:
        return [(shape, count) for shape, count in self.shapes.items() if shape.kind == kind]

    def _words(self) -> dict[str, int]:
        return {text: n for text, n in self.values.items() if self._shape_of[text].kind == "text"}

    def _guess_type(self) -> str:
        compact = sum(n for shape, n in self._of_kind("moment") if shape.dmy == _COMPACT)
        numbers, moments = self.rows("number"), self.rows("moment")
        if numbers > 0.05 * compact:  # eight-digit numbers, of which some happen to be dates
            numbers, moments = numbers + compact, moments - compact
        words = self._words()
        other = self.rows("text", "code") - sum(words.values()) + min(numbers, moments)
        telling = [text for text in words if text.lower() not in MISSING_MARKERS]
        quantities = max(numbers, moments)
        if not quantities or other > 0.2 * quantities or len(telling) > _MAX_MARKERS:
            return "category"
        return "float" if numbers >= moments else "moment"

    def column(self, month_first: bool = False) -> Column:
        """The column, its bins still to be filled in.

        `month_first` settles a tie between orders.
        """
        spec, field = self.spec, self.question.field
        nullable = True if spec.nullable is None and self.rows("blank") else spec.nullable
        common: dict[str, Any] = {
            "name": field.name,
            "stored": field.stored,
            "nullable": nullable,
            "missing": spec.missing,
        }
        type = spec.type or self._guess_type()
        if (
            type == "integer"
            and not self.question.bounded
            and self.rows("code") > self.rows("number")
        ):
            type = "category"
        if type == "id":
            return IdColumn(**common)
        if type == "text":
            return CategoryColumn(**common, unknown=PLACEHOLDER, is_free_text=True)
        if type in ("category", "boolean"):
            return self._category(common)
        markers = [*spec.missing, *spec.markers, *spec.special, *self._words()]
        common["markers"] = tuple(dict.fromkeys(markers))
        return self._number(common) if type in NUMBERS else self._moment(common, month_first)

    def _category(self, common: dict) -> CategoryColumn:
        spec = self.spec
        listed = spec.values or sorted(self.values, key=lambda text: -self.values[text])
        folded = {value.lower() for value in listed if value not in spec.missing}
        answers = {value for value in folded if value not in MISSING_MARKERS}
        boolean = spec.type == "boolean" or any(answers and answers <= pair for pair in _BOOLEANS)
        if boolean and not spec.values:  # the commonest spelling of each stands for the rest
            listed = list({value.lower(): value for value in reversed(listed)}.values())
        family = [name for pair in spec.parents for name in pair]
        values = tuple(dict.fromkeys([*(spec.values or sorted(listed)), *family, *spec.missing]))
        column = CategoryColumn(
            **common,
            values=values,
            declared=bool(spec.values),
            ignore_case=boolean,
            ordered=len(spec.values or ()) if spec.ordered else 0,
            parents=spec.parents,
        )
        if spec.unknown is not None:
            return dataclasses.replace(column, unknown=self.question.unknown_label)
        if self.rows("code") > self.rows("text", "number", "moment"):
            width = _vote(((shape.width, n) for shape, n in self._of_kind("code")), 0)
            return dataclasses.replace(column, unknown_digits=width)
        # Among codes, or yes and no, a label would pass for a new answer and spoil the type.
        is_coded = listed and (boolean or all(len(value) <= _CODE_LENGTH for value in listed))
        if spec.values or not self._is_text or is_coded:
            return column
        return dataclasses.replace(column, unknown=label_beside(values))

    def _decimal_mark(self) -> str:
        shapes = self._of_kind("number")
        point = sum(count for shape, count in shapes if shape.point)
        comma = sum(count for shape, count in shapes if shape.comma)
        if point != comma:
            return "." if point > comma else ","
        mark = "," if self._separator == ";" else "."
        both = [s.point if mark == "." else s.comma for s, _ in shapes if s.point != s.comma]
        if grouped := next(
            (marks.thousands_mark for marks in both if marks and marks.thousands_mark), ""
        ):
            self._warn(
                f"Column {self.question.field.name!r} has numbers like 1{grouped}234, which were "
                f"read as thousands. If they are decimals, declare decimal_mark: '{grouped}'."
            )
        return mark

    def _number(self, common: dict) -> NumberColumn:
        spec = self.spec
        mark = spec.decimal_mark or self._decimal_mark()
        shapes = [(s, s.point if mark == "." else s.comma, n) for s, n in self._of_kind("number")]
        marks = [(marks, count) for _, marks, count in shapes if marks]
        needed = max((m.decimals_needed for m, _ in marks), default=0 if self.shapes else FREE)
        width = _vote(((s.width, n) for s, _, n in shapes if s.width), 0)
        learnt = NumberSpelling(
            decimals=None if needed == FREE else needed,
            min_decimals=min(
                (min(m.decimals_written, FREE - 1) for m, _ in marks), default=spec.decimals or 0
            ),
            decimal_mark=mark,
            thousands_mark=_vote(((m.thousands_mark, n) for m, n in marks if m.thousands_mark), ""),
            prefix=_vote(((s.prefix, n) for s, _, n in shapes), ""),
            suffix=_vote(((s.suffix, n) for s, _, n in shapes), ""),
            width=width,
        )
        names = (field.name for field in dataclasses.fields(learnt))
        declared = {name: getattr(spec, name) for name in names if getattr(spec, name) is not None}
        if spec.type == "integer":
            declared["min_decimals"] = 0
        spelling = dataclasses.replace(learnt, **declared)
        step = None if spelling.decimals is None else Fraction(1, 10**spelling.decimals)
        scale = Scale(lattice=Lattice(spec.step or step))
        return NumberColumn(
            **common, spelling=spelling, scale=scale, special=spec.special, hhmm=spec.hhmm
        )

    def month_first_lead(self) -> int:
        """Cells that are dates only with the month first, less those only with the day first."""
        return sum(n * (bool(s.mdy) - bool(s.dmy)) for s, n in self._of_kind("moment"))

    def _format(self, month_first: bool) -> str:
        orders = ("mdy", "dmy") if month_first else ("dmy", "mdy")
        ballots = [
            (format, count)
            for shape, count in self._of_kind("moment")
            for format in dict.fromkeys(getattr(shape, order) for order in orders)
            if format
        ]
        if not ballots:
            return _ISO.get(self.spec.type or "", _ISO["date"])
        totals: Counter[str] = Counter()
        for format, count in ballots:
            totals[_padded(format)] += count
        best, *rest = totals.most_common(2)
        winner = best[0]
        if rest and rest[0][1] == best[1] and order_of(rest[0][0]) != order_of(winner):
            self._warn(
                f"The dates in {self.question.field.name!r} fit both day first and month first, "
                f"and were read as '{winner}'. If that is wrong, declare format: '{rest[0][0]}'."
            )
        # A field is unpadded if any cell has it so: 11/12/2024 cannot show that.
        for format, _ in ballots:
            if _padded(format) == best[0]:
                for token in re.findall("%-.", format):
                    winner = winner.replace(_padded(token), token)
        return winner

    def _moment(self, common: dict, month_first: bool) -> MomentColumn:
        spec = self.spec
        format = spec.format or self._format(month_first)
        has_clock = bool(re.search("%-?[HI]", format))
        type = spec.type if spec.type in MOMENTS else None
        type = type or (
            "time" if not re.search("%[Yy]", format) else "datetime" if has_clock else "date"
        )
        steps = [shape.clock_step for shape, _ in self._of_kind("moment")]
        step = spec.resolution or min(steps, default=1_000_000)
        clock = Scale(lattice=Lattice(Fraction(step, MICROS_AN_HOUR)))
        return MomentColumn(
            **common,
            format=format,
            declared_format=spec.format,
            has_date=type != "time",
            scale=clock if type == "time" else Scale(lattice=Lattice(Fraction(1))),
            clock=clock if type == "datetime" else None,
        )
