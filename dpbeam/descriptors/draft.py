"""Some columns of a batch, between codes and cells: the form in which rules read and mend rows."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from dpbeam.descriptors import storage
from dpbeam.descriptors.columns.base import AsText, Column
from dpbeam.descriptors.parsing.cells import Cells


class Draft:
    """Each attribute's codes and, for the columns in `amounts`, each row's very value.

    An amount is a number, or a date or time in seconds. It is NaN where the cell holds none.
    """

    def __init__(
        self,
        columns: Mapping[str, Column],
        codes: dict[str, np.ndarray],
        amounts: dict[str, np.ndarray],
        rows: int,
    ) -> None:
        self.columns, self.codes, self.amounts, self.rows = columns, codes, amounts, rows
        self.known: dict[Any, Any] | None = None
        """If the rows no longer change, what was worked out of them."""

    @classmethod
    def read(cls, columns: Iterable[Column], batch: pa.RecordBatch) -> "Draft":
        draft = cls({column.name: column for column in columns}, {}, {}, batch.num_rows)
        for name, column in draft.columns.items():
            texts, places = column._distinct(storage.column_of(batch, name))
            draft.update(cls.of_cells(column, Cells(texts)).take(places))
        return draft

    @classmethod
    def of_cells(cls, column: Column, cells: Cells) -> "Draft":
        binned, names = column.binned, [attribute.name for attribute in column.attributes]
        codes = binned.codes_in(cells) if binned else column.encode(cells.texts)
        amounts = {column.name: binned.amounts_in(cells)} if binned else {}
        by_name = dict(zip(names, codes, strict=True))
        return cls({column.name: column}, by_name, amounts, len(cells.texts))

    @classmethod
    def empty(cls, columns: Iterable[Column]) -> "Draft":
        own = {column.name: column for column in columns}
        codes = {
            a.name: np.zeros(0, np.int32) for column in own.values() for a in column.attributes
        }
        return cls(own, codes, {name: np.zeros(0) for name in own if own[name].binned}, 0)

    def update(self, other: "Draft") -> None:
        """Take on the columns of a draft of the same rows."""
        self.codes.update(other.codes)
        self.amounts.update(other.amounts)

    def codes_of(self, name: str) -> list[np.ndarray]:
        return [self.codes[attribute.name] for attribute in self.columns[name].attributes]

    def settle(self, names: Iterable[str], rng: np.random.Generator) -> None:
        """Draw the values of these columns, where that is still to do."""
        for name in names:
            if (column := self.columns[name].binned) and name not in self.amounts:
                self.amounts[name] = column.draw_amounts(self.codes_of(name), rng)

    def amount(self, name: str) -> np.ndarray:
        column = self.columns[name]
        return self.amounts[name] if column.binned else column.amounts_of(self.codes[name])

    def only(self, names: Iterable[str]) -> "Draft":
        """Some columns, whose arrays are shared."""
        names = list(names)
        codes = {a.name: self.codes[a.name] for n in names for a in self.columns[n].attributes}
        amounts = {name: self.amounts[name] for name in names if name in self.amounts}
        return Draft(self.columns, codes, amounts, self.rows)

    def take(self, rows: np.ndarray) -> "Draft":
        codes, amounts = (
            {k: v.take(rows) for k, v in d.items()} for d in (self.codes, self.amounts)
        )
        return Draft(self.columns, codes, amounts, len(rows))

    def copy(self) -> "Draft":
        codes, amounts = ({k: v.copy() for k, v in d.items()} for d in (self.codes, self.amounts))
        return Draft(self.columns, codes, amounts, self.rows)

    def fixed(self) -> "Draft":
        """The same rows, for as long as they do not change."""
        draft = Draft(self.columns, self.codes, self.amounts, self.rows)
        draft.known = {}
        return draft

    def set_amounts(self, name: str, rows: np.ndarray | slice, amounts: np.ndarray) -> None:
        """Give some rows the nearest amounts that the column can hold."""
        column = self.columns[name].binned
        assert column
        self.amounts[name][rows] = nearest = column.nearest_amounts(amounts)
        self.codes[name][rows] = column.bin_of_amounts(nearest)

    def put(self, rows: np.ndarray, other: "Draft") -> None:
        for mine, theirs in ((self.codes, other.codes), (self.amounts, other.amounts)):
            for name in mine:
                mine[name][rows] = theirs[name]

    def cells(self, name: str, rows: range, rng: np.random.Generator, as_text: AsText) -> pa.Array:
        column = self.columns[name]
        if name in self.amounts and column.binned:
            return column.binned.write_amounts(self.codes[name], self.amounts[name], as_text)
        return column.decode(self.codes_of(name), rows, rng, as_text)
