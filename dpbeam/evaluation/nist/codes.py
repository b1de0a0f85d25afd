"""A contest table as small integers: a byte for most cells."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpbeam.descriptors import storage
from dpbeam.descriptors.axes import numbers_of
from dpbeam.descriptors.columns.base import MISSING_MARKERS
from dpbeam.descriptors.columns.category import place_in
from dpbeam.descriptors.header import Header, assumed_mark
from dpbeam.descriptors.parsing.cells import Cells
from dpbeam.descriptors.parsing.numbers import EXACT_DIGITS
from dpbeam.errors import UserError, did_you_mean
from dpbeam.evaluation.nist.rules import Rules

EPSILON = "epsilon"
"""The column that tells apart the runs of one submission."""
_MAX_VALUES, _MAX_GROUP_VALUES = 1_000, 10_000


class Table(NamedTuple):
    name: str
    header: Header
    batches: Callable[[list[str]], Iterable[pa.RecordBatch]]


class Coded(NamedTuple):
    codes: np.ndarray
    labels: pa.Array
    """What each code stands for: numbers in order, then other texts, then a blank."""

    def among(self, labels: pa.Array) -> np.ndarray:
        """The codes as places in `labels`. A value that is not there gets the place after them."""
        places = pc.index_in(self.labels, labels).fill_null(len(labels)).to_numpy()
        return _narrow(places, len(labels)).take(self.codes)


def _narrow(codes: np.ndarray, largest: int) -> np.ndarray:
    return codes.astype(np.min_scalar_type(largest))


def _numbers(texts: pa.Array, separator: str | None) -> np.ndarray:
    try:
        return texts.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return numbers_of(Cells(texts), assumed_mark(separator))


class _Categories:
    """Codes a category. `8`, `08` and `8.0` are one value, however each table stores it."""

    def __init__(self, separator: str | None) -> None:
        self._separator = separator
        self._texts: list[pa.Array] = []
        self._places: list[np.ndarray] = []

    def add(self, texts: pa.Array, places: np.ndarray) -> None:
        self._texts.append(texts)
        self._places.append(_narrow(places, len(texts)))

    def finish(self) -> Coded:
        spelled = pa.concat_arrays(self._texts).dictionary_encode(null_encoding="encode")
        numbers = _numbers(spelled.dictionary, self._separator) + 0.0
        numbers = pa.array(numbers, mask=~(np.abs(numbers) < 10.0**EXACT_DIGITS))
        names = pc.coalesce(numbers.cast(pa.string()), spelled.dictionary)
        order = [("number", "ascending"), ("name", "ascending")]
        labels = pa.table({"number": numbers, "name": names}).sort_by(order)["name"].unique()
        code_of = _narrow(pc.index_in(names, labels).to_numpy(), len(labels))
        ends = np.cumsum([len(texts) for texts in self._texts])
        parts = np.split(code_of.take(spelled.indices.to_numpy()), ends[:-1])
        codes = np.concatenate([a.take(b) for a, b in zip(parts, self._places, strict=True)])
        # A dictionary column may list values that no row has.
        used = np.zeros(len(labels), bool)
        used[codes] = True
        if not used.all():
            codes = _narrow((np.cumsum(used) - 1).clip(0), len(labels)).take(codes)
        return Coded(codes, labels.filter(used))


class _Bins:
    """Codes a number by the contest's bins. A missing one has a bin of its own."""

    def __init__(self, table: Table, name: str, rules: Rules) -> None:
        self._table, self._name, self._edges = table, name, np.array(rules.edges[name])
        self._left = rules.closed == "left"
        self._codes: list[np.ndarray] = []

    def add(self, texts: pa.Array, places: np.ndarray) -> None:
        numbers = _numbers(texts, self._table.header.separator)
        bins = np.searchsorted(self._edges, numbers, side="right" if self._left else "left")
        absent = np.isnan(numbers)
        words = pc.utf8_lower(texts.filter(absent).drop_null())
        if (place_in(words, sorted(MISSING_MARKERS)) < 0).any():
            raise UserError(
                f"In {self._table.name}, column {self._name!r} holds text that is not a number. "
                "Correct those cells, or blank them."
            )
        bins[absent] = len(self._edges) + 1
        self._codes.append(bins.astype(np.uint8).take(places))

    def finish(self) -> Coded:
        return Coded(np.concatenate(self._codes), pa.array(range(len(self._edges) + 2)))


def check_columns(table: Table, rules: Rules) -> None:
    for name in rules.columns:
        if name not in table.header.names:
            hint = did_you_mean(name, set(table.header.names) - set(rules.columns))
            raise UserError(
                f"{rules.name} scores the column {name!r}, and {table.name} has none."
                + (f"{hint} If so, rename it." if hint else " Give it the contest's columns.")
            )
    table.header.select(rules.columns)


def read_codes(table: Table, rules: Rules, *, by_epsilon: bool = False) -> dict[str, Coded]:
    check_columns(table, rules)
    names = rules.columns + [EPSILON] * (by_epsilon and EPSILON in table.header.names)
    columns: dict[str, _Bins | _Categories] = {
        name: _Bins(table, name, rules)
        if name in rules.edges
        else _Categories(table.header.separator)
        for name in names
    }
    rows = 0
    for batch in table.batches(names):
        rows += len(batch)
        for name, column in columns.items():
            column.add(*storage.distinct_cells(batch.column(name), trim=True))
    if not rows:
        raise UserError(f"{table.name} has no rows, so there is nothing to compare.")
    coded = {name: columns.pop(name).finish() for name in names}
    for name, (_, labels) in coded.items():
        most = _MAX_GROUP_VALUES if name == "PUMA" else _MAX_VALUES
        if len(labels) > most and name != rules.person:
            raise UserError(
                f"In {table.name}, column {name!r} has over {most:,} values, but {rules.name} "
                "takes it for a short list of categories. Check that it is the right column."
            )
    return coded
