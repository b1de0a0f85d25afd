"""Bins taken from the real table, which put both tables on one footing."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpbeam.algorithms.survey import Question
from dpbeam.algorithms.type_inference import Evidence
from dpbeam.descriptors import storage
from dpbeam.descriptors.binned_columns import MomentColumn, NumberColumn
from dpbeam.descriptors.category_column import CategoryColumn, place_in
from dpbeam.descriptors.cells import Cells
from dpbeam.descriptors.column import MISSING_MARKERS
from dpbeam.descriptors.date_text import order_of

MAX_LISTED = 100
QUANTILES = 32


class ColumnBins:
    """A bin for each of the 100 commonest values, or 32 quantiles for a quantity with more.

    Blanks have a bin, and so has everything else. Numbers and dates are compared by value, so the
    two tables may be in different formats.
    """

    def __init__(self, question: Question, sample: pa.Array, separator: str | None) -> None:
        texts, places = storage.distinct_cells(sample, trim=True)
        cells, counts = Cells(texts), np.bincount(places, minlength=len(texts))
        shapes, shape_of = cells.shapes(question.spec.format)
        seen: Counter[str] = Counter()
        for shape, count in zip(shapes, np.bincount(shape_of, counts, len(shapes)), strict=True):
            seen[shape.to_text()] += int(count)

        def commonest(among: np.ndarray) -> dict[str, int]:
            rows = np.flatnonzero(among & ~cells.blank & (counts > 0))
            rows = rows[np.argsort(-counts[rows], kind="stable")[:MAX_LISTED]]
            return dict(zip(texts.take(rows).to_pylist(), counts[rows].tolist(), strict=True))

        evidence = Evidence(question, +seen, commonest(counts > 0), separator, lambda warning: None)
        self._column = evidence.column()
        values = self._quantities(cells, typed=not storage.is_text(question.field.stored))
        readable = ~np.isnan(values) & (counts > 0)
        self._words = list(
            dict.fromkeys(self._folded(pa.array(commonest(~readable), pa.string())).to_pylist())
        )
        self._points = np.unique(values[readable])
        self._listed = len(self._points) <= MAX_LISTED
        if not self._listed:
            shares = np.arange(1, QUANTILES) / QUANTILES
            cuts = np.quantile(
                values[readable], shares, weights=counts[readable], method="inverted_cdf"
            )
            self._points = np.unique(cuts)
        self.size = len(self._points) + 1 + len(self._words) + 2

    def _folded(self, texts: pa.Array) -> pa.Array:
        fold = isinstance(self._column, CategoryColumn) and self._column.ignore_case
        return pc.utf8_lower(texts) if fold else texts

    def _quantities(self, cells: Cells, typed: bool) -> np.ndarray:
        column = self._column
        if isinstance(column, NumberColumn):
            return cells.quantity("." if typed else column.spelling.decimal_mark)
        if not isinstance(column, MomentColumn):
            return np.full(len(cells.texts), np.nan)
        hours = cells.quantity("clock", column.declared_format)
        if not column.has_date:
            return hours
        return (
            cells.quantity(order_of(column.format), column.declared_format)
            + np.nan_to_num(hours) / 24
        )

    def codes(self, column: pa.Array, typed: bool) -> np.ndarray:
        texts, places = storage.distinct_cells(column, trim=True)
        cells = Cells(texts)
        values = self._quantities(cells, typed)
        codes = np.searchsorted(self._points, values)
        other, blank = self.size - 2, self.size - 1
        if self._listed:
            codes[np.append(self._points, np.nan)[codes] != values] = other
        words = place_in(self._folded(texts), self._words)
        codes = np.where(
            np.isnan(values), np.where(words < 0, other, len(self._points) + 1 + words), codes
        )
        codes[cells.blank | (place_in(texts, self._column.missing) >= 0)] = blank
        if not isinstance(self._column, CategoryColumn):
            codes[place_in(pc.utf8_lower(texts), sorted(MISSING_MARKERS)) >= 0] = blank
        return codes.astype(np.uint8).take(places)
