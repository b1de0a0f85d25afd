"""What columns of quantities share: they are coded by the bin that a cell falls in."""

import abc
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pydantic

from dpbeam.descriptors import storage
from dpbeam.descriptors.caching import cached_apart
from dpbeam.descriptors.columns.base import MISSING_MARKERS, AsText, Attribute, Column
from dpbeam.descriptors.columns.binning import Binning
from dpbeam.descriptors.columns.category import place_in
from dpbeam.descriptors.parsing.cells import Cells

if TYPE_CHECKING:
    from dpbeam.descriptors.profile import ColumnProfile

RANGE_KEYS = frozenset({"min", "max", "bins", "markers"})
INFINITIES = {"inf", "+inf", "-inf", "infinity", "-infinity"}
CheckedBinning = Annotated[Binning, pydantic.AfterValidator(Binning.checked)]


class Extent(NamedTuple):
    """How one attribute is read from a cell, as in `Cells.quantity`, and where it can lie."""

    reading: str
    low: float = -np.inf
    high: float = np.inf


@dataclass(frozen=True, kw_only=True)
class BinnedColumn(Column):
    """Codes: each bin, each marker, blank (unless ruled out), unreadable, too low, too high."""

    noun: ClassVar[str]
    is_number: ClassVar[bool] = False

    binning: Annotated[CheckedBinning, pydantic.Field(alias="scale")]
    markers: tuple[str, ...] = ()
    """Texts that stand in for a value, such as `N` or `?`."""
    special: tuple[str, ...] = ()
    """The markers that are numbers, such as -200 for missing. Any spelling of one matches."""
    listed: bool = False
    """Whether the values are codes. Any that is not in the binning counts as unreadable."""
    unknown: str | None = None
    """What unreadable cells of a `listed` column come out as. None spreads them; "" is a blank."""

    @classmethod
    def needs_values(cls, profile: "ColumnProfile") -> bool:
        return not profile.listable

    @property
    def binned(self) -> "BinnedColumn":
        return self

    @property
    def binnings(self) -> tuple[Binning, ...]:
        return (self.binning,)

    def with_binnings(self, binnings: Sequence[Binning]) -> "BinnedColumn":
        return replace(self, binning=binnings[0])

    @property
    @abc.abstractmethod
    def extents(self) -> tuple[Extent, ...]:
        """Of each attribute."""

    @property
    def rival_readings(self) -> tuple[str, ...]:
        """Of the first attribute, if its spelling is not known. The likelier comes first."""
        return (self.extents[0].reading,)

    def read(self, cells: Cells, reading: str) -> np.ndarray:
        return cells.quantity(reading)

    def _read(self, cells: Cells) -> np.ndarray:
        return self.read(cells, self.extents[0].reading)

    @abc.abstractmethod
    def read_whole(self, cells: Cells, typed: bool) -> np.ndarray:
        """Each cell as one number, to compare by. `typed` cells are in Arrow's own spelling."""

    @abc.abstractmethod
    def spell(self, value: float, attribute: int = 0) -> str:
        """Such a number, or a point of an attribute's binning, for a reader of a report."""

    @abc.abstractmethod
    def write_means(self, values: np.ndarray, as_text: bool, *, guessed: bool) -> pa.Array:
        """Cells for such numbers. They keep their fractions, as far as the type has any.

        `guessed` says that the column's spelling was neither declared nor learnt.
        """

    @property
    def missing_texts(self) -> list[str | None]:
        usual = [text for text in self.markers if text.lower() in MISSING_MARKERS]
        return [*[None] * (self.nullable is not False), *self.missing, *usual]

    def _markers_entry(self) -> dict[str, Any]:
        markers = [marker for marker in self.markers if marker not in self.missing + self.special]
        return {"markers": markers} if markers else {}

    def positions(self) -> list[np.ndarray]:
        return [
            np.where(np.arange(attribute.size) < len(bins), np.arange(attribute.size), np.nan)
            for attribute, bins in zip(self.attributes, self.binnings, strict=True)
        ]

    def _meanings(self, texts: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
        cells = pa.array(texts, pa.string())
        markers = self._marker_of(Cells(cells))
        return len(self.binning) + markers[markers >= 0], self.read_amounts(cells)

    def given(self, texts: Sequence[str | None]) -> tuple[np.ndarray, Column]:
        binning, chances = self.binning, np.zeros(self.attributes[0].size)
        lows, highs, weights = np.array(binning.pieces).reshape(-1, 3).T
        of_bin, step = np.bincount(binning.bin_of(lows), weights), float(binning.lattice.step or 0)
        cells, pieces = pa.array(texts, pa.string()), {}
        for text, code, amount in zip(
            texts, self.encode(cells)[0], self.read_amounts(cells), strict=True
        ):
            if text in self.markers or (text is None and self.nullable is not False):
                chances[code] = 1
                continue
            point = float(self.points_of(np.array(amount)))
            inside = np.flatnonzero((lows <= point) & (point <= highs) & (weights > 0))
            if not len(inside) or not np.isclose(
                binning.lattice.nearest(np.array(point)), point, 1e-12
            ):
                raise self.lacks(text)
            width = (highs - lows)[inside[0]]
            # Any one float of a range has no chance to speak of, but it has a density.
            points = 1 + width / (step or 1e-9 * (binning.maximum - binning.minimum) or 1)
            pieces[point] = code, weights[inside[0]] / of_bin[code] / points
        for code, chance in pieces.values():
            chances[code] += chance
        others = [
            piece for piece in binning.pieces if not chances[binning.bin_of(np.array(piece[0]))]
        ]
        chosen = [(point, point, chance) for point, (_, chance) in pieces.items()]
        return chances, replace(
            self, binning=replace(binning, pieces=tuple(sorted(others + chosen)))
        )

    @abc.abstractmethod
    def _write(self, parts: list[np.ndarray], type: pa.DataType) -> pa.Array:
        """From a point of each attribute's binning."""

    @property
    def step(self) -> float:
        """The distance between neighbouring amounts, or 0 if they can be any float."""
        return float(self.binning.lattice.step or 0)

    @property
    def period(self) -> float:
        """If it is a time of day, the amount of a whole day."""
        return 0.0

    def written(self, amount: float) -> str:
        """As a cell of the input would have it."""
        return self._write(self._parts(np.array([amount])), pa.string())[0].as_py()

    @abc.abstractmethod
    def as_limit(self, amount: float) -> str:
        """As a comparison in a rule would have it."""

    def with_special(self, amounts: Sequence[float], kept: np.ndarray) -> "BinnedColumn":
        """With these values as codes, outside a range that has only the pieces `kept`."""
        return self

    @cached_apart
    def may_be_rounded(self) -> bool:
        """Whether a cell may stand for a nearby amount, as a whole count or a day does not."""
        return not self.is_integer and self.step != 1

    @cached_apart
    def pieces(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The least and the greatest amount of each piece of the binning, and its weight."""
        lows, highs, weights = np.array(self.binning.pieces).reshape(-1, 3).T
        rest = [[np.full(len(lows), e) for e in (b.minimum, b.maximum)] for b in self.binnings[1:]]
        ends = ([own, *(part[end] for part in rest)] for end, own in enumerate((lows, highs)))
        return *map(self._amounts, ends), weights  # type: ignore[return-value]

    def redraw_nearby(self, amounts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Others from the same pieces."""
        first, *rest = self._parts(amounts)
        return self._amounts([self.binning.draw_beside(first, rng), *rest])

    def _amounts(self, parts: list[np.ndarray]) -> np.ndarray:
        return parts[0]

    def _parts(self, amounts: np.ndarray) -> list[np.ndarray]:
        return [amounts]

    def _read_parts(self, cells: Cells) -> list[np.ndarray]:
        return [self._read(cells)]

    def points_of(self, amounts: np.ndarray) -> np.ndarray:
        """Amounts as points of `binning`."""
        return self._parts(amounts)[0]

    def nearest_amounts(self, amounts: np.ndarray) -> np.ndarray:
        """The nearest that a cell can hold."""
        return self.binning.lattice.nearest(amounts)

    def bin_of_amounts(self, amounts: np.ndarray) -> np.ndarray:
        return self.binning.bin_of(self.points_of(amounts))

    def codes_of(self, amounts: np.ndarray) -> list[np.ndarray]:
        """For each attribute."""
        parts = zip(self.binnings, self._parts(amounts), strict=False)
        return [binning.bin_of(points) for binning, points in parts]

    def read_amounts(self, cells: pa.Array) -> np.ndarray:
        texts, places = self._distinct(cells)
        return self.amounts_in(Cells(texts)).take(places)

    def amounts_in(self, cells: Cells) -> np.ndarray:
        return np.where(self._marker_of(cells) < 0, self._amounts(self._read_parts(cells)), np.nan)

    def _marker_of(self, cells: Cells) -> np.ndarray:
        return place_in(cells.texts, self.markers)

    def draw_amounts(self, codes: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
        return np.where(self.is_special(codes[0]), np.nan, self._amounts(self._draw(codes, rng)))

    def write_amounts(self, codes: np.ndarray, amounts: np.ndarray, as_text: AsText) -> pa.Array:
        output = self.output_field(as_text).type
        parts = self._parts(np.nan_to_num(amounts))
        return storage.as_stored(self._cells(codes, parts, storage.value_type(output)), output)

    def labels(self) -> list[str | None]:
        lows, highs, _ = np.array(self.binning.pieces).reshape(-1, 3).T
        bins = self.binning.bin_of(lows)
        ends = [(lows[bins == b].min(), highs[bins == b].max()) for b in range(len(self.binning))]
        spans = [
            " to ".join(dict.fromkeys(str(self.native(float(e))) for e in end)) for end in ends
        ]
        return [*spans, *self._last_labels, None, None]

    def native(self, value: float) -> Any:
        """A point of the binning as a Python number, date or time."""
        return value

    def boundaries(self) -> list[Any]:
        """The start of each bin, then the largest value."""
        return [self.native(v) for v in (*self.binning.edges, self.binning.maximum) if self.binning]

    @property
    def blank(self) -> int:
        return len(self.binning) + len(self.markers)

    @property
    def _last_labels(self) -> list[str | None]:
        """Of each marker, the blank, and an unreadable cell."""
        return [*self.markers, *[None] * (self.nullable is not False), self.unknown or None]

    @property
    def _unreadable(self) -> int:
        return self.blank + (self.nullable is not False)

    @property
    def _can_be_null(self) -> bool:
        return super()._can_be_null or not self.binning or self.unknown is not None

    @property
    def _most_values(self) -> float:
        listed = len(self.attributes) == 1 and all(
            low == high for low, high, _ in self.binning.pieces
        )
        return len(self.binning.pieces) + len(self.markers) if listed else super()._most_values

    @property
    def _numeric_labels(self) -> set[str]:
        unknown = self.unknown and re.fullmatch(r"-?[0-9]+", self.unknown)
        return {*self.special, *([unknown[0]] if unknown else [])}

    @property
    def _has_words(self) -> bool:
        """Whether some marker says more than "missing", and would be lost in a typed column."""
        silent = MISSING_MARKERS | INFINITIES | {text.lower() for text in self.missing}
        words = {*self.markers, *filter(None, [self.unknown])} - self._numeric_labels
        return any(word.lower() not in silent for word in words)

    @cached_apart
    def attributes(self) -> list[Attribute]:
        return self._attributes()

    def _attributes(self) -> list[Attribute]:
        bins, odd = len(self.binning), self._unreadable
        doubtful = {odd} | {bins + i for i, m in enumerate(self.markers) if m in self.missing}
        if self.nullable is None:
            doubtful.add(self.blank)
        outcome = "count as blank" if self.nullable else "were spread over its values"
        notes = {
            odd: f"could not be read as a {self.noun}, and {outcome}",
            odd
            + 1: "lie below its range, and were raised to it. To keep them, declare a lower min",
            odd
            + 2: "lie above its range, and were lowered to it. To keep them, declare a higher max",
        }
        replaced = {odd: self.blank if self.nullable else None, odd + 1: 0, odd + 2: bins - 1}
        if self.listed:
            del notes[odd], replaced[odd]
            replaced |= {odd: None} if self.unknown is None else {}
        lows, highs, _ = np.array(self.binning.pieces).reshape(-1, 3).T
        values = np.bincount(self.binning.bin_of(lows), 1 + (highs > lows))
        if not bins:
            notes, replaced = {}, {odd + 1: odd, odd + 2: odd}
        return [
            Attribute(
                name=self.name,
                size=odd + 3,
                doubtful=frozenset(doubtful),
                replaced=replaced,
                notes=notes,
                lost=frozenset({odd}),
                absent=frozenset(range(bins, odd) if self.listed else ()),
                coarse=frozenset({*np.flatnonzero(values > 1).tolist(), odd + 1, odd + 2}),
            )
        ]

    def encode(self, cells: pa.Array) -> list[np.ndarray]:
        texts, places = self._distinct(cells)
        return [codes.take(places) for codes in self.codes_in(Cells(texts))]

    def codes_in(self, cells: Cells) -> list[np.ndarray]:
        values = self._read(cells)
        codes = self.binning.bin_of(values).astype(np.int32)
        codes[values < self.binning.minimum] = self._unreadable + 1
        codes[values > self.binning.maximum] = self._unreadable + 2
        codes[np.isnan(values) | (not self.binning)] = self._unreadable
        if self.listed:
            known = [low for low, _, _ in self.binning.pieces]
            codes[~np.isin(self.binning.lattice.nearest(values), known)] = self._unreadable
        if self.markers:
            marker = self._marker_of(cells)
            codes[marker >= 0] = len(self.binning) + marker[marker >= 0]
        codes[cells.blank] = self.blank
        return [codes]

    def is_special(self, codes: np.ndarray) -> np.ndarray:
        """Which cells hold no amount."""
        if not self.binning:
            return np.ones(np.shape(codes), bool)
        return (codes >= len(self.binning)) & (codes <= self._unreadable)

    def _draw(self, codes: list[np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
        if not (bins := len(self.binning)):
            return [np.zeros(len(codes[0]))]
        bin_of = np.array([*range(bins), *[0] * (self._unreadable + 2 - bins), bins - 1])
        return [self.binning.draw(bin_of[codes[0]], rng)]

    def _cells(self, own: np.ndarray, parts: list[np.ndarray], type: pa.DataType) -> pa.Array:
        labels = pa.array(self._last_labels, pa.string())
        if not storage.is_text(type) and self.stored is None:
            keep = pc.is_in(
                pc.utf8_lower(labels), pa.array(sorted(INFINITIES | self._numeric_labels))
            )
            labels = pc.if_else(keep, labels, None)
        if not self.binning:
            return storage.from_text(labels, type).take(own.clip(max=len(labels) - 1))
        cells, special = self._write(parts, type), self.is_special(own)
        if not special.any():
            return cells
        others = storage.from_text(labels, type).cast(cells.type)
        marked = len(own) + (own - len(self.binning)).clip(0, len(labels) - 1)
        return pa.concat_arrays([cells, others]).take(
            np.where(special, marked, np.arange(len(own)))
        )

    def _decode(
        self, codes: list[np.ndarray], rows: range, rng: np.random.Generator, type: pa.DataType
    ) -> pa.Array:
        return self._cells(codes[0], self._draw(codes, rng), type)
