"""A schema's entries from a table that is already public. Nothing here is noised."""

import dataclasses
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from dpbeam.algorithms.discovery.public_columns import identifies
from dpbeam.descriptors import storage
from dpbeam.descriptors.column_spec import ColumnSpec
from dpbeam.descriptors.columns.binned import BinnedColumn
from dpbeam.descriptors.evidence import Evidence
from dpbeam.descriptors.header import Field, Header
from dpbeam.descriptors.parsing.cells import Cells
from dpbeam.descriptors.profile import DEFAULT_BINS, ColumnProfile

_MOST_COUNTED, _MOST_VALUES = 5_000, 1_000
_LONG_TEXT, _FEW_ROWS = 80, 20


class _Summary:
    def __init__(self, field: Field) -> None:
        self._profile = ColumnProfile.about(field, ColumnSpec())
        self._values: Counter[str] = Counter()
        self._shapes: Counter[str] = Counter()
        self._ends: dict[str, list[float]] = {}
        self._counted = self._blank = 0
        """`_counted` is of the filled cells that `_values` has seen."""

    def add(self, column: pa.Array) -> None:
        texts, places = storage.distinct_cells(column, trim=self._profile.field.stored is None)
        counts = np.bincount(places, minlength=len(texts))
        cells, counts = Cells(texts.filter(counts > 0)), counts[counts > 0]
        self._shapes += self._profile.count_shapes(cells, counts)
        self._blank += int(counts[cells.blank].sum())
        if len(self._values) <= _MOST_COUNTED:
            for text, count in zip(cells.texts.to_pylist(), counts.tolist(), strict=True):
                if text is not None:
                    self._values[text] += count
                    self._counted += count
        for reading in self._profile.readings:
            if len(
                values := (values := self._profile.quantity(cells, reading))[np.isfinite(values)]
            ):
                self._ends.setdefault(reading, []).extend([values.min(), values.max()])

    def _with_range(self, column: BinnedColumn) -> BinnedColumn:
        if not (ends := self._ends.get(column.extents[0].reading)):
            return column
        low, high = float(min(ends)), float(max(ends))
        binning = dataclasses.replace(column.binning, edges=(low,), minimum=low, maximum=high)
        return dataclasses.replace(column, binning=binning)

    def entry(self, separator: str | None) -> dict[str, Any]:
        values, field = dict(self._values.most_common(_MOST_COUNTED)), self._profile.field
        evidence = Evidence(self._profile, separator, self._shapes, values)
        if identifies(field, list(values)):
            return {"type": "id"}
        column = evidence.column()
        column = dataclasses.replace(column, nullable=bool(self._blank) or None)
        distinct, enough = len(self._values), self._counted >= _FEW_ROWS
        whole = column.is_integer
        if whole or not column.binned:
            unique = enough and distinct > (0.99 if whole else 0.5) * self._counted
            wordy = np.mean([" " in value for value in values] or [False]) > 0.5
            long = max(map(len, values), default=0) > _LONG_TEXT
            if unique or (not whole and (distinct > _MOST_VALUES or long)):
                is_text = storage.is_text(field.stored) and (wordy or long)
                return {"type": "text" if is_text else "id"}
        if whole and distinct <= DEFAULT_BINS:
            numbers = Cells(pa.array(list(values), pa.string())).quantity(".")
            return {"type": "category", "values": [list(values)[i] for i in np.argsort(numbers)]}
        entry = (self._with_range(column.binned) if column.binned else column).entry()
        return {key: value for key, value in entry.items() if key != "unknown"}


def read_public(header: Header, batches: Iterable[pa.RecordBatch]) -> dict[str, dict[str, Any]]:
    """Identifiers and free text are typed as such, so that none of their values is copied."""
    summaries = {field.name: _Summary(field) for field in header.fields}
    for batch in batches:
        for name, summary in summaries.items():
            summary.add(storage.column_of(batch, name))
    return {name: summary.entry(header.separator) for name, summary in summaries.items()}
