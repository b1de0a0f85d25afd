"""A column of numbers."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from fractions import Fraction
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpbeam.descriptors import storage
from dpbeam.descriptors.caching import cached_apart
from dpbeam.descriptors.columns.base import MAX_LISTED, Column
from dpbeam.descriptors.columns.binned import INFINITIES, RANGE_KEYS, BinnedColumn, Extent
from dpbeam.descriptors.columns.binning import Binning
from dpbeam.descriptors.columns.category import CategoryColumn
from dpbeam.descriptors.columns.number_spellings import (
    are_labels,
    fits,
    has_measures,
    spelling_of,
    why_codes,
)
from dpbeam.descriptors.parsing.cells import NUMERALS, Cells, Shape
from dpbeam.descriptors.parsing.dates import hhmm_of, minutes_of
from dpbeam.descriptors.parsing.numbers import NumberSpelling, spell_numbers

if TYPE_CHECKING:
    from dpbeam.descriptors.evidence import Evidence
    from dpbeam.descriptors.profile import ColumnProfile

_KEYS = RANGE_KEYS | {"special", "step"} | {own.name for own in fields(NumberSpelling)}
_OF_FRACTIONS = frozenset({"decimals", "min_decimals", "bare_point", "bare_whole"})
_FEW_WIDER = 0.02


@dataclass(frozen=True, kw_only=True)
class NumberColumn(BinnedColumn):
    kind = noun = "number"
    is_number = True
    types = MappingProxyType({"integer": _KEYS - _OF_FRACTIONS, "float": _KEYS})

    spelling: NumberSpelling
    hhmm: bool = False
    """Whether cells are times such as 517. The binning then counts minutes since midnight."""

    @classmethod
    def needs_shapes(cls, profile: "ColumnProfile") -> bool:
        spec, stored = profile.spec, profile.field.stored
        is_wide = not storage.is_text(stored) and storage.value_type(stored).bit_width > 32
        may_be_code = spec.type == "integer" and not profile.bounded and is_wide
        is_spelt = spec.decimals is not None and spec.decimal_mark is not None
        return not is_spelt or may_be_code or profile.may_be_date

    @classmethod
    def wants_shapes(cls, profile: "ColumnProfile") -> bool:
        return any(profile.units) and storage.is_text(profile.field.stored)

    @classmethod
    def possible_readings(cls, profile: "ColumnProfile") -> tuple[str, ...]:
        return (profile.spec.decimal_mark,) if profile.spec.decimal_mark else (".", ",")

    @classmethod
    def shapes_like(cls, evidence: "Evidence") -> set[Shape]:
        """A few numbers with a unit, among many without, are words such as `10+`."""
        if evidence.digits_are_dates and not evidence.profile.typed_by_user:
            return set()
        kinds = NUMERALS if has_measures(evidence) else ("number",)
        return {shape for shape, _ in evidence.of_kind(*kinds)} | evidence.in_digits

    @classmethod
    def infer(cls, evidence: "Evidence", **common: Any) -> Column:
        spec, coded = evidence.spec, evidence.rows("code") > evidence.rows("number")
        if spec.type == "integer" and coded and not evidence.profile.bounded:
            return CategoryColumn.infer(evidence, **common)
        spelling = spelling_of(evidence)
        may_be_texts = not spec.type and evidence.is_spelt
        if may_be_texts and are_labels(evidence, spelling):
            return CategoryColumn.infer(evidence, **common)
        if may_be_texts and (why := why_codes(evidence, spelling)):
            evidence.warn(
                f"The numbers in {common['name']!r} were kept as codes, since {why}. If they are "
                "quantities, declare type: float."
            )
            return CategoryColumn.infer(evidence, **common)
        if spec.prefix or spec.suffix or spec.units:
            evidence.check_form(lambda shape: fits(shape, spelling))
        step = None if spelling.decimals is None else Fraction(1, 10**spelling.decimals)
        return cls(
            **common,
            markers=evidence.markers(cls),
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
        spelling = asdict(self.spelling) | {"literals": list(self.spelling.literals)}
        spelling["units"] = [own._asdict() for own in self.spelling.units]
        told = {
            key: own
            for key, own in spelling.items()
            if (own and (key, own) != ("negative", "minus")) or (own == 0 and "decimals" in key)
            if not (whole and key in _OF_FRACTIONS)
        }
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
        is_fixed = self.binning and self.binning.maximum <= self._widest
        return (Extent(self.spelling.decimal_mark, high=self._widest if is_fixed else np.inf),)

    @property
    def _widest(self) -> float:
        """The largest number that fits its width."""
        return 10.0**self.spelling.width - (self.step or 1) if self.spelling.width else np.inf

    def with_binnings(self, binnings: Sequence[Binning]) -> BinnedColumn:
        """Padded numbers stay within their width, unless many real ones are wider."""
        (binning,), widest = binnings, self._widest
        lows, _, weights = np.array(binning.pieces).reshape(-1, 3).T
        if binning.maximum > widest and weights[lows > widest].sum() < _FEW_WIDER * weights.sum():
            *pieces, (low, high, weight) = (binning := binning.only(lows <= widest)).pieces
            last = (low, min(high, widest), weight)
            binning = replace(binning, pieces=(*pieces, last), maximum=last[1])
        return replace(self, binning=binning)

    @property
    def rival_readings(self) -> tuple[str, ...]:
        return self.spelling.decimal_mark, ".,".replace(self.spelling.decimal_mark, "")

    def read_whole(self, cells: Cells, typed: bool) -> np.ndarray:
        return self.read(cells, "." if typed else self.spelling.decimal_mark)

    def read(self, cells: Cells, reading: str) -> np.ndarray:
        own = self.spelling
        return (
            cells.measures(reading, (own.prefix, own.suffix))
            if own.has_words
            else cells.quantity(reading)
        )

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
        if self._has_words or self.spelling.width or self.spelling.has_words:
            return pa.string()
        is_short = max(-self.binning.minimum, self.binning.maximum) < 2.0**63
        finite = not INFINITIES & {marker.lower() for marker in self.markers}
        return pa.int64() if self.is_integer and is_short and finite else pa.float64()

    @property
    def _is_plain(self) -> bool:
        spelling = self.spelling
        dressed = spelling.prefix or spelling.suffix or spelling.units or spelling.thousands_mark
        return spelling.decimal_mark == "." and spelling.negative == "minus" and not dressed

    def native(self, value: float) -> float:
        if self.hhmm:
            return int(hhmm_of(np.array(value)))
        return int(value) if self.is_integer and abs(value) < 2.0**63 else value

    def _read(self, cells: Cells) -> np.ndarray:
        values = super()._read(cells)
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
        if not storage.is_text(type):
            return storage.from_numbers(values, type)
        texts, literals = spell_numbers(values, self.spelling), self.spelling.literals
        for text, amount in zip(literals, self._literal_amounts, strict=True):
            texts = pc.if_else(values == amount, text, texts)
        return texts

    @cached_apart
    def _literal_amounts(self) -> np.ndarray:
        cells = Cells(pa.array(self.spelling.literals, pa.string()))
        return cells.measures(self.spelling.decimal_mark)
