"""Bins taken from the real table, which put both tables on one footing."""

import itertools
import math
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpbeam.descriptors import storage
from dpbeam.descriptors.columns.base import MISSING_MARKERS
from dpbeam.descriptors.columns.category import place_in
from dpbeam.descriptors.evidence import Evidence
from dpbeam.descriptors.parsing.cells import Cells
from dpbeam.descriptors.profile import ColumnProfile
from dpbeam.formats.limits import MAX_RECORD_BYTES
from dpbeam.privacy.hashing import hash_texts

MAX_LISTED = 100
QUANTILES = 32
_PICTURE_BARS, _PICTURE_TAIL = 48, 0.005
_BLANK_HASH = 0xFFF8_0000_0000_0001
"""The bits of a NaN, so no number has them."""


class Label(NamedTuple):
    text: str
    is_ours: bool = False
    """Whether these are our words, such as "blank", and not a cell's."""


class Binned(NamedTuple):
    """A column of one batch, in its bins."""

    codes: np.ndarray
    histogram: np.ndarray
    """Rows below, between and above the picture's `edges`."""
    hashes: np.ndarray | None
    """64 bits a row, the same for the same value however it is spelled."""


def _even_edges(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Round steps over all but the tails. A picture of quantile bins would be flat."""
    tails = [_PICTURE_TAIL, 1 - _PICTURE_TAIL]
    low, high = np.quantile(values, tails, weights=counts, method="inverted_cdf").tolist()
    if low == high:
        low, high = float(values.min()), float(values.max())
    low, high = max(low, -1e300), min(high, 1e300)
    least = max((high - low) / _PICTURE_BARS, float((values % 1 == 0).all()), 1e-300)
    power = math.floor(math.log10(least))
    digit = next(digit for digit in (1, 2, 5, 10) if digit * 10.0**power >= least)
    first, last = (math.floor(end / (digit * 10.0**power)) for end in (low, high))
    return np.unique([float(f"{step * digit}e{power}") for step in range(first, last + 2)])


class ColumnBins:
    """A bin for each of the 100 commonest values, or 32 quantiles for a quantity with more.

    Blanks have a bin, and so has everything else. Numbers and dates are compared by value, so the
    two tables may be in different formats.
    """

    def __init__(
        self,
        profile: ColumnProfile,
        texts: pa.Array,
        counts: np.ndarray,
        separator: str | None,
        quantiles: int | None = None,
    ) -> None:
        """`texts` are the distinct cells of a sample, and `counts` their rows.

        With `quantiles`, no quantity has more bins than that.
        """
        self.name, cells = profile.field.name, Cells(texts)
        seen = profile.count_shapes(cells, counts)

        def commonest(among: np.ndarray) -> dict[str, int]:
            rows = np.flatnonzero(among & ~cells.blank & (counts > 0))
            rows = rows[np.argsort(-counts[rows], kind="stable")[:MAX_LISTED]]
            return dict(zip(texts.take(rows).to_pylist(), counts[rows].tolist(), strict=True))

        evidence = Evidence(profile, separator, seen, commonest(counts > 0))
        self.column = evidence.column()
        values = self._quantities(cells, typed=not storage.is_text(profile.field.stored))
        readable = ~np.isnan(values) & (counts > 0)
        self._words = list(
            dict.fromkeys(self._folded(pa.array(commonest(~readable), pa.string())).to_pylist())
        )
        self._points = np.unique(values[readable])
        self._listed = len(self._points) <= (quantiles or MAX_LISTED)
        self.edges = np.zeros(0)
        if not self._listed:
            self.edges = _even_edges(values[readable], counts[readable])
            shares = np.linspace(0, 1, quantiles or QUANTILES, endpoint=False)[1:]
            cuts = np.quantile(
                values[readable], shares, weights=counts[readable], method="inverted_cdf"
            )
            self._points = np.unique(cuts)
        self.size = len(self._points) + 1 + len(self._words) + 2

    def _folded(self, texts: pa.Array) -> pa.Array:
        return pc.utf8_lower(texts) if self.column.ignore_case else texts

    def _quantities(self, cells: Cells, typed: bool) -> np.ndarray:
        binned = self.column.binned
        return binned.read_whole(cells, typed) if binned else np.full(len(cells.texts), np.nan)

    def amounts(self, column: pa.Array, typed: bool) -> np.ndarray:
        """Each row's quantity. NaN for a word, a blank, or a code such as -999."""
        if not (binned := self.column.binned):
            return np.full(len(column), np.nan)
        texts, places = storage.distinct_cells(column, trim=True)
        cells = Cells(texts)
        values = np.where(binned._marker_of(cells) < 0, binned.read_whole(cells, typed), np.nan)
        return (values + 0.0).take(places)

    @property
    def is_number(self) -> bool:
        binned = self.column.binned
        return bool(binned and binned.is_number and not binned.period)

    @property
    def ordered(self) -> int:
        """How many of the first bins hold quantities, which are in order."""
        return len(self._points) + (not self._listed)

    def spell(self, value: float) -> str:
        assert self.column.binned
        return self.column.binned.spell(value)

    def labels(self) -> list[Label]:
        points = [self.spell(point) for point in self._points.tolist()]
        if self._listed:
            quantities = [*points, ""]
        else:
            spans = [f"over {a} to {b}" for a, b in itertools.pairwise(points)]
            quantities = [f"up to {points[0]}", *spans, f"over {points[-1]}"]
        rest = [Label("any other value", True), Label("blank", True)]
        return [*map(Label, quantities + self._words), *rest]

    def read(
        self,
        column: pa.Array,
        typed: bool,
        weights: np.ndarray | None = None,
        *,
        hashed: bool = False,
    ) -> Binned:
        texts, places = storage.distinct_cells(column, trim=True)
        cells, folded = Cells(texts), self._folded(texts)
        values = self._quantities(cells, typed)
        is_word = np.isnan(values)
        codes = np.searchsorted(self._points, values)
        other, blank = self.size - 2, self.size - 1
        if self._listed:
            codes[np.append(self._points, np.nan)[codes] != values] = other
        words = place_in(folded, self._words)
        codes = np.where(is_word, np.where(words < 0, other, len(self._points) + 1 + words), codes)
        codes[cells.blank | (place_in(texts, self.column.missing) >= 0)] = blank
        if self.column.values is None:
            codes[place_in(pc.utf8_lower(texts), sorted(MISSING_MARKERS)) >= 0] = blank

        histogram = np.zeros(len(self.edges) + 1)
        if len(self.edges):
            drawn = codes < self.ordered
            bars = np.searchsorted(self.edges, values[drawn], side="right")
            np.add.at(histogram, bars, np.bincount(places, weights, len(texts))[drawn])
        bits = None
        if hashed:
            bits = (values + 0.0).view(np.uint64)
            if is_word.any():
                bits[is_word] = hash_texts(folded.fill_null("").filter(is_word), MAX_RECORD_BYTES)
            bits[codes == blank] = _BLANK_HASH
            bits = bits.take(places)
        return Binned(codes.astype(np.uint8).take(places), histogram, bits)
