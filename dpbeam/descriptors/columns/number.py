"""A column of numbers."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from fractions import Fraction
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from dpbeam.descriptors import storage
from dpbeam.descriptors.columns.base import MAX_LISTED, Column, vote
from dpbeam.descriptors.columns.binned import INFINITIES, RANGE_KEYS, BinnedColumn, Extent
from dpbeam.descriptors.columns.binning import Binning
from dpbeam.descriptors.columns.category import CategoryColumn
from dpbeam.descriptors.header import assumed_mark
from dpbeam.descriptors.parsing.cells import Cells
from dpbeam.descriptors.parsing.dates import hhmm_of, minutes_of
from dpbeam.descriptors.parsing.numbers import FREE, NumberSpelling, spell_numbers

if TYPE_CHECKING:
    from dpbeam.descriptors.evidence import Evidence
    from dpbeam.descriptors.profile import ColumnProfile

_KEYS = RANGE_KEYS | {"decimal_mark", "thousands_mark", "prefix", "suffix", "special", "step"}


def _decimal_mark(evidence: "Evidence") -> str:
    shapes = evidence.of_kind("number")
    point = sum(count for shape, count in shapes if shape.point)
    comma = sum(count for shape, count in shapes if shape.comma)
    if point != comma:
        return "." if point > comma else ","
    mark = assumed_mark(evidence.separator)
    both = [s.point if mark == "." else s.comma for s, _ in shapes if s.point != s.comma]
    if grouped := next(
        (marks.thousands_mark for marks in both if marks and marks.thousands_mark), ""
    ):
        evidence.warn(
            f"Column {evidence.profile.field.name!r} has numbers like 1{grouped}234, which were "
            f"read as thousands. If they are decimals, declare decimal_mark: '{grouped}'."
        )
    return mark


@dataclass(frozen=True, kw_only=True)
class NumberColumn(BinnedColumn):
    kind = noun = "number"
    is_number = True
    types = MappingProxyType(
        {"integer": _KEYS | {"width"}, "float": _KEYS | {"decimals", "min_decimals"}}
    )

    spelling: NumberSpelling
    hhmm: bool = False
    """Whether cells are times such as 517. The binning then counts minutes since midnight."""

    @classmethod
    def needs_shapes(cls, profile: "ColumnProfile") -> bool:
        spec, stored = profile.spec, profile.field.stored
        is_wide = not storage.is_text(stored) and storage.value_type(stored).bit_width > 32
        may_be_code = spec.type == "integer" and not profile.bounded and is_wide
        return spec.decimals is None or spec.decimal_mark is None or may_be_code

    @classmethod
    def possible_readings(cls, profile: "ColumnProfile") -> tuple[str, ...]:
        return (profile.spec.decimal_mark,) if profile.spec.decimal_mark else (".", ",")

    @classmethod
    def rows_like(cls, evidence: "Evidence") -> int:
        return evidence.rows("number") + evidence.numbers_like_dates

    @classmethod
    def infer(cls, evidence: "Evidence", **common: Any) -> Column:
        spec, coded = evidence.spec, evidence.rows("code") > evidence.rows("number")
        if spec.type == "integer" and coded and not evidence.profile.bounded:
            return CategoryColumn.infer(evidence, **common)
        mark = spec.decimal_mark or _decimal_mark(evidence)
        shapes = [
            (s, s.point if mark == "." else s.comma, n) for s, n in evidence.of_kind("number")
        ]
        marks = [(marks, count) for _, marks, count in shapes if marks]
        needed = max((m.decimals_needed for m, _ in marks), default=0 if evidence.shapes else FREE)
        width = vote(((s.width, n) for s, _, n in shapes if s.width), 0)
        learnt = NumberSpelling(
            decimals=None if needed == FREE else needed,
            min_decimals=min(
                (min(m.decimals_written, FREE - 1) for m, _ in marks), default=spec.decimals or 0
            ),
            decimal_mark=mark,
            thousands_mark=vote(((m.thousands_mark, n) for m, n in marks if m.thousands_mark), ""),
            prefix=vote(((s.prefix, n) for s, _, n in shapes), ""),
            suffix=vote(((s.suffix, n) for s, _, n in shapes), ""),
            width=width,
        )
        names = (field.name for field in fields(learnt))
        declared = {name: getattr(spec, name) for name in names if getattr(spec, name) is not None}
        if spec.type == "integer":
            declared["min_decimals"] = 0
        spelling = replace(learnt, **declared)
        step = None if spelling.decimals is None else Fraction(1, 10**spelling.decimals)
        return cls(
            **common,
            markers=evidence.markers,
            spelling=spelling,
            binning=Binning(step=spec.step or step),
            special=spec.special,
            hhmm=spec.hhmm,
        )

    def _entry(self) -> dict[str, Any]:
        ends = {"min": self.binning.minimum, "max": self.binning.maximum} if self.binning else {}
        entry: dict[str, Any] = {
            "type": None,
            **{key: self.native(end) for key, end in ends.items()},
        }
        entry |= self._markers_entry()
        whole, step = self.is_integer, self.binning.lattice.step
        entry |= {"special": list(self.special)} if self.special else {}
        if step and step * 10 ** (self.spelling.decimals or 0) != 1:
            entry["step"] = f"{float(step):.12f}".rstrip("0").rstrip(".")
        if self.hhmm:
            times = {
                k: f"{entry[k] // 100:02}:{entry[k] % 100:02}"
                for k in ("min", "max")
                if entry.get(k, 2400) < 2400
            }
            rest = {k: v for k, v in entry.items() if k not in ("min", "max")}
            return rest | times | {"type": "time", "format": "hhmm", "width": self.spelling.width}
        unused = ("decimals", "min_decimals") if whole else ("width",)
        spelling = {k: v for k, v in asdict(self.spelling).items() if k not in unused}
        told = {k: v for k, v in spelling.items() if v or (v == 0 and "decimals" in k)}
        return entry | {"type": "integer" if whole else "float"} | told

    @property
    def is_list(self) -> bool:
        return self.listed

    def with_values(self, found: Mapping[str, float]) -> "NumberColumn":
        """The commonest get a bin each, while there is room. The others join a neighbour's."""
        binning = self.binning
        points = binning.lattice.nearest(self.read_amounts(pa.array(list(found), pa.string())))
        rows = {low: weight for low, _, weight in binning.pieces}
        new = {
            p: n for p, n in zip(points.tolist(), found.values(), strict=True) if math.isfinite(p)
        }
        apart = [point for point in new if point not in rows][: max(MAX_LISTED - len(binning), 0)]
        pieces = tuple((point, point, weight) for point, weight in sorted((new | rows).items()))
        least, greatest = pieces[0][0], pieces[-1][0]
        edges = (least, *sorted({*binning.edges, *apart})[1:])
        ends = {"minimum": min(least, binning.minimum), "maximum": max(greatest, binning.maximum)}
        return replace(self, binning=replace(binning, edges=edges, pieces=pieces, **ends))  # type: ignore[arg-type]

    def with_special(self, amounts: Sequence[float], kept: np.ndarray) -> "NumberColumn":
        texts = tuple(map(self.written, amounts))
        if not self._is_plain:
            return self
        markers, special = (*self.markers, *texts), (*self.special, *texts)
        return replace(self, markers=markers, special=special, binning=self.binning.only(kept))

    @property
    def period(self) -> float:
        return 24.0 * 60 * self.hhmm

    def as_limit(self, amount: float) -> str:
        return np.format_float_positional(amount + 0.0, trim="-")

    @property
    def extents(self) -> tuple[Extent, ...]:
        high = 10.0**self.spelling.width - 1 if self.spelling.width else np.inf
        return (Extent(self.spelling.decimal_mark, high=high),)

    @property
    def rival_readings(self) -> tuple[str, ...]:
        return self.spelling.decimal_mark, ".,".replace(self.spelling.decimal_mark, "")

    def read_whole(self, cells: Cells, typed: bool) -> np.ndarray:
        return cells.quantity("." if typed else self.spelling.decimal_mark)

    def spell(self, value: float, attribute: int = 0) -> str:
        return f"{value + 0.0:.15g}"

    def write_means(self, values: np.ndarray, as_text: bool, *, guessed: bool) -> pa.Array:
        spelling = replace(self.spelling, decimals=None, min_decimals=0, width=0)
        spelling = replace(spelling, decimal_mark=".") if guessed else spelling
        return spell_numbers(values, spelling) if as_text else pa.array(values)

    @property
    def is_integer(self) -> bool:
        if kind := storage.kind_of(self.stored):
            return kind == "integer"
        return self.spelling.decimals == 0 and not self.spelling.min_decimals

    @property
    def _natural_type(self) -> pa.DataType:
        if self._has_words or self.spelling.width:
            return pa.string()
        fits = max(-self.binning.minimum, self.binning.maximum) < 2.0**63
        finite = not INFINITIES & {marker.lower() for marker in self.markers}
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
