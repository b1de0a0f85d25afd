"""A column's type, from the shapes and values that were released of it. This is post-processing."""

import functools
from collections import Counter
from collections.abc import Callable, Mapping

import pyarrow as pa

from dpbeam.descriptors import storage
from dpbeam.descriptors.columns import CLASSES, classes_by_type
from dpbeam.descriptors.columns.base import MISSING_MARKERS, Column, vote
from dpbeam.descriptors.id_forms import IdForm
from dpbeam.descriptors.parsing.cells import Cells, Shape
from dpbeam.descriptors.parsing.dates import is_in_digits
from dpbeam.descriptors.parsing.patterns import literal, pattern_of
from dpbeam.descriptors.profile import ColumnProfile, read_label

_MAX_MARKERS, _MAX_NUMBERS = 8, 3
_STRAYS, _NOISE = 0.05, 0.1
_PATTERNED = 0.3
"""The least share of an id's cells that must show its pattern."""


class Evidence:
    """All that was released about one column. With none, the declarations decide."""

    month_first = False
    """Settles a tie between the two orders of a date."""
    orders_rows = False

    def __init__(
        self,
        profile: ColumnProfile,
        separator: str | None,
        shapes: Mapping[str, int] | None = None,
        values: Mapping[str, int] | None = None,
        warn: Callable[[str], None] = lambda warning: None,
    ) -> None:
        """`shapes` are counts of the labels of `ColumnProfile.shapes`."""
        shapes, values = shapes or {}, values or {}
        self.profile, self.spec, self.values = profile, profile.spec, values
        self.separator, self.warn = separator, warn
        found, places = profile.shapes_in(Cells(pa.array(list(values), pa.string())))
        self.shape_of = {text: found[place] for text, place in zip(values, places, strict=True)}
        counted, types, self._outlines = Counter[Shape](), Counter[str](), Counter[str]()
        for label, count in shapes.items():
            shape, outline, python_type = read_label(label)
            counted[shape] += count
            self._outlines.update({outline: count} if outline else {})
            types.update({python_type: count} if shape.kind != "blank" else {})
        self.python_type = vote(types.items(), None) if profile.field.is_object else None
        # Released values show their shapes too, even ones that were too rare to be released.
        self._of_values: Counter[Shape] = Counter()
        for text, count in values.items():
            self._of_values[self.shape_of[text]] += count
        self.shapes, self._is_counted = counted | self._of_values, bool(counted)

    def as_order(self) -> None:
        """The column orders rows, so long whole numbers that seldom repeat are times, not codes."""
        self.orders_rows, codes = True, dict(self.of_kind("code"))
        if 2 * sum(self._of_values[shape] for shape in codes) < sum(codes.values()):
            found, (whole,) = Cells(pa.array(["1"])).shapes(None)
            self.shapes[found[whole]] += sum(map(self.shapes.pop, codes))

    def rows(self, *kinds: str) -> int:
        return sum(count for _, count in self.of_kind(*kinds))

    def of_kind(self, *kinds: str) -> list[tuple[Shape, int]]:
        return [(shape, count) for shape, count in self.shapes.items() if shape.kind in kinds]

    @property
    def filled(self) -> int:
        return self.shapes.total() - self.rows("blank")

    @property
    def is_spelt(self) -> bool:
        """Whether the cells are texts, whose spelling may matter, and not values of some type."""
        return storage.is_text(self.profile.field.stored) and self.python_type in (None, "str")

    def _words(self, own: type[Column]) -> dict[str, int]:
        """The values that are no quantity of this type."""
        shapes = own.shapes_like(self)
        return {text: n for text, n in self.values.items() if self.shape_of[text] not in shapes}

    def markers(self, own: type[Column]) -> tuple[str, ...]:
        """The texts that stand in for a value, if the column is a quantity of this type."""
        spec, words = self.spec, self._words(own)
        if spec.type:  # a cell of another type is then only a misfit
            is_date = own is classes_by_type()["date"]
            kinds = ("text", "measure", *["number"] * (is_date and self.digits_are_dates))
            words = {text: n for text, n in words.items() if self.shape_of[text].kind in kinds}
        return tuple(dict.fromkeys([*spec.missing, *spec.markers, *spec.special, *words]))

    @functools.cached_property
    def in_digits(self) -> set[Shape]:
        """Of the cells that are both numbers and dates, as 20240131 is."""
        return {s for s, _ in self.of_kind("moment") if is_in_digits(s.dmy or s.mdy or "")}

    @functools.cached_property
    def digits_are_dates(self) -> bool:
        """They are, if any other numbers are few, or are a few codes such as 0 or 99999999."""
        dates = sum(self.shapes[shape] for shape in self.in_digits)
        codes = [n for text, n in self.values.items() if self.shape_of[text].kind == "number"]
        coded = sum(codes) if len(codes) <= _MAX_NUMBERS else 0
        allowed = _STRAYS * dates + min(_NOISE * coded, dates / 2)
        return dates > 0 and self.rows("number") - coded <= allowed

    def month_first_lead(self) -> int:
        """Cells that are dates only with the month first, less those only with the day first."""
        return sum(n * (bool(s.mdy) - bool(s.dmy)) for s, n in self.of_kind("moment"))

    def check_form(self, fits: Callable[[Shape], bool]) -> None:
        """Warns if most cells are not in the form that the schema declares."""
        excused = {*self.spec.missing, *self.spec.markers, *self.spec.special}
        excused |= {*(self.spec.literals or ())}
        excused |= {text for text in self.values if text.lower() in MISSING_MARKERS}
        rows = self.filled - sum(self.values.get(text, 0) for text in excused)
        fitting = sum(count for shape, count in self.shapes.items() if fits(shape))
        if self._is_counted and 2 * fitting < rows > _STRAYS * self.filled:
            self.warn_of_form()

    def warn_of_form(self) -> None:
        self.warn(
            f"Most cells of {self.profile.field.name!r} do not fit the form that the schema "
            "declares, which the output has. Mend the declaration, or leave the form out of it."
        )

    def id_form(self) -> IdForm | None:
        """The form of its cells, if they are ids and more than plain numbers."""
        stored, usual = self.profile.field.stored, vote(self.shapes.items(), Shape("blank"))
        if self.python_type not in (None, "str", "int", "UUID", "IPv4Address"):
            return None
        if self._outlines.total() > _PATTERNED * self.filled:
            return IdForm(pattern) if (pattern := pattern_of(self._outlines)) else None
        if 2 * self.rows("code") > self.filled:
            return IdForm.of_digits(
                vote(((s.width, n) for s, n in self.of_kind("code")), 0), stored
            )
        width = vote(((s.width, n) for s, n in self.of_kind("number", "measure") if s.width), 0)
        if not (width or usual.prefix or usual.suffix):
            return None
        return IdForm(f"{literal(usual.prefix)}[0-9]{{{width or 1}}}{literal(usual.suffix)}", 1)

    def declared_id_form(self) -> IdForm | None:
        spec = self.spec
        if spec.pattern is None and spec.start is None:
            return None
        form = IdForm(spec.pattern, spec.start)
        if spec.type == "id" and self.filled and not form.is_like(self.id_form() or IdForm()):
            self.warn_of_form()
        return form

    def _likeliest(self) -> type[Column]:
        """The type of quantity that most cells are, unless too many are something else."""
        rows = {own: sum(map(self.shapes.__getitem__, own.shapes_like(self))) for own in CLASSES}
        best = max(rows, key=rows.__getitem__)
        words = self._words(best)
        other = self.filled - rows[best] - sum(words.values())
        telling = [text for text in words if text.lower() not in MISSING_MARKERS]
        if not rows[best] or other > 0.2 * rows[best] or len(telling) > _MAX_MARKERS:
            return classes_by_type()["category"]
        return best

    def column(self) -> Column:
        """The column, its bins still to be filled in."""
        spec, field = self.spec, self.profile.field
        nullable = True if spec.nullable is None and self.rows("blank") else spec.nullable
        type = "date" if self.profile.may_be_date and self.digits_are_dates else spec.type
        own = classes_by_type()[type] if type else self._likeliest()
        return own.infer(
            self,
            name=field.name,
            stored=field.stored,
            nullable=nullable,
            missing=spec.missing,
            python_type=self.python_type,
        )
