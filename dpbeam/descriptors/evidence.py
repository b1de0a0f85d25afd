"""A column's type, from the shapes and values that were released of it. This is post-processing."""

from collections import Counter
from collections.abc import Callable, Mapping

import pyarrow as pa

from dpbeam.descriptors.columns import CLASSES, classes_by_type
from dpbeam.descriptors.columns.base import MISSING_MARKERS, Column
from dpbeam.descriptors.parsing.cells import Cells, Shape
from dpbeam.descriptors.profile import ColumnProfile

_MAX_MARKERS = 8
_COMPACT = "%Y%m%d"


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
        shapes, values = shapes or {}, values or {}
        self.profile, self.spec, self.values = profile, profile.spec, values
        self.separator, self.warn = separator, warn
        found, places = Cells(pa.array(list(values), pa.string())).shapes(self.spec.format)
        self._shape_of = {text: found[place] for text, place in zip(values, places, strict=True)}
        # Released values show their shapes too, even ones that were too rare to be released.
        of_values: Counter[Shape] = Counter()
        for text, count in values.items():
            of_values[self._shape_of[text]] += count
        self.shapes = Counter({Shape.from_text(text): n for text, n in shapes.items()}) | of_values

    def as_order(self) -> None:
        """The column orders rows, so long whole numbers that seldom repeat are times, not codes."""
        self.orders_rows, codes = True, dict(self.of_kind("code"))
        common = sum(n for text, n in self.values.items() if self._shape_of[text] in codes)
        if 2 * common < sum(codes.values()):
            found, (whole,) = Cells(pa.array(["1"])).shapes(None)
            self.shapes[found[whole]] += sum(map(self.shapes.pop, codes))

    def rows(self, *kinds: str) -> int:
        return sum(count for shape, count in self.shapes.items() if shape.kind in kinds)

    def of_kind(self, kind: str) -> list[tuple[Shape, int]]:
        return [(shape, count) for shape, count in self.shapes.items() if shape.kind == kind]

    def _words(self) -> dict[str, int]:
        return {text: n for text, n in self.values.items() if self._shape_of[text].kind == "text"}

    @property
    def markers(self) -> tuple[str, ...]:
        """The texts that stand in for a value, if the column is a quantity."""
        spec = self.spec
        return tuple(dict.fromkeys([*spec.missing, *spec.markers, *spec.special, *self._words()]))

    @property
    def numbers_like_dates(self) -> int:
        """The cells of eight digits that happen to be dates, if they are among other numbers."""
        compact = sum(n for shape, n in self.of_kind("moment") if shape.dmy == _COMPACT)
        return compact if self.rows("number") > 0.05 * compact else 0

    def month_first_lead(self) -> int:
        """Cells that are dates only with the month first, less those only with the day first."""
        return sum(n * (bool(s.mdy) - bool(s.dmy)) for s, n in self.of_kind("moment"))

    def _likeliest(self) -> type[Column]:
        """The type of quantity that most cells are, unless too many are something else."""
        rows, words = {own: own.rows_like(self) for own in CLASSES}, self._words()
        best = max(rows, key=rows.__getitem__)
        other = self.rows("text", "code") - sum(words.values()) + sum(rows.values()) - rows[best]
        telling = [text for text in words if text.lower() not in MISSING_MARKERS]
        if not rows[best] or other > 0.2 * rows[best] or len(telling) > _MAX_MARKERS:
            return classes_by_type()["category"]
        return best

    def column(self) -> Column:
        """The column, its bins still to be filled in."""
        spec, field = self.spec, self.profile.field
        nullable = True if spec.nullable is None and self.rows("blank") else spec.nullable
        own = classes_by_type()[spec.type] if spec.type else self._likeliest()
        return own.infer(
            self, name=field.name, stored=field.stored, nullable=nullable, missing=spec.missing
        )
