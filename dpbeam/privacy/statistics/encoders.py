"""The records that marginals count: rows, pairs of one unit's rows, and facts about whole units."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from dpbeam.descriptors import storage
from dpbeam.descriptors.columns.base import Column
from dpbeam.descriptors.derivations import Gap
from dpbeam.descriptors.draft import Draft
from dpbeam.descriptors.header import Field
from dpbeam.descriptors.lookups import Partition, keys_of
from dpbeam.errors import UserError
from dpbeam.privacy.bounding import BoundedTable


def fields_of(columns: Sequence[Column]) -> list[Field]:
    return [Field(column.name, column.stored) for column in columns if column.attributes]


def _codes_of(column: Column, table: BoundedTable) -> list[np.ndarray]:
    cells = storage.column_of(table.rows, column.name)
    return table.once(("codes", id(column)), lambda: column.encode(cells))


def distinct_draft(column: Column, table: BoundedTable) -> tuple[Draft, np.ndarray]:
    """The column's distinct cells as rules read them, and each row's place among them."""
    distinct = table.distinct(Field(column.name, column.stored))
    draft = table.once(("draft", id(column)), lambda: Draft.of_cells(column, distinct.cells))
    return draft, distinct.places


def draft_of(columns: Iterable[Column], table: BoundedTable) -> Draft:
    """These columns of the table, as rules read them."""
    draft = Draft({column.name: column for column in columns}, {}, {}, len(table.rows))
    for column in draft.columns.values():
        distinct, places = distinct_draft(column, table)
        draft.update(distinct.take(places.astype(np.intp)))
    return draft


def size_classes(table: BoundedTable, starts: Sequence[int]) -> np.ndarray:
    """Each unit's class, by its number of rows. `starts` has the least size in each class."""
    return np.searchsorted(starts, table.sizes, side="right") - 1


def _given_codes(batch: pa.RecordBatch, columns: Sequence[Column]) -> list[np.ndarray]:
    """Refuses a batch that these columns cannot have made."""
    sizes = {a.name: a.size for column in columns for a in column.attributes}
    if batch.schema.names == list(sizes) and all(
        codes.type == pa.int32()
        and not codes.null_count
        and codes.to_numpy().view(np.uint32).max(initial=0) < size
        for codes, size in zip(batch.columns, sizes.values(), strict=True)
    ):
        return [codes.to_numpy() for codes in batch.columns]
    raise UserError(
        "This stage takes encoded batches. Pass the table through EncodeColumns first, with the "
        "same descriptor."
    )


@dataclass(frozen=True)
class RowCodes:
    """A record for each row: its attributes' codes, its unit's class of size, and its gaps."""

    columns: Sequence[Column]
    classes: Sequence[int] = ()
    lookups: Sequence[tuple[int, np.ndarray]] | None = None
    """If given, the record has a code for each: the place of an attribute, and its new codes."""
    encoded: bool = False
    """Whether the table holds the codes already."""
    gaps: Sequence[Gap] = ()

    @property
    def fields(self) -> Sequence[Field]:
        return fields_of(self.columns)

    def through(self, lookups: Sequence[tuple[int, np.ndarray]]) -> "RowCodes":
        narrow = [(i, codes.astype(np.min_scalar_type(codes.max()))) for i, codes in lookups]
        return replace(self, lookups=narrow)

    def __call__(self, table: BoundedTable) -> list[np.ndarray]:
        if self.encoded:
            codes = _given_codes(table.rows, self.columns)
        else:
            codes = [own for c in self.columns if c.attributes for own in _codes_of(c, table)]
        if len(self.classes):
            codes.append(size_classes(table, self.classes)[table.owners])
        for gap in self.gaps:
            read = (column for column in self.columns if column.name in gap.formula.columns)
            codes.append(gap.encode(draft_of(read, table)))
        return codes if self.lookups is None else [new.take(codes[i]) for i, new in self.lookups]


def partners(held: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of rows: a unit's first `most`, each with the next, in a ring."""
    used = np.where(held > 1, held.clip(max=most), 0)
    starts, lengths = np.repeat(np.cumsum(held) - held, used), np.repeat(used, used)
    ranks = np.arange(len(starts)) - np.repeat(np.cumsum(used) - used, used)
    return starts + ranks, starts + (ranks + 1) % lengths


@dataclass(frozen=True)
class PairCodes:
    """A record for each pair of partners: for each of their codes, both sides and if they agree."""

    rows: RowCodes

    @property
    def fields(self) -> Sequence[Field]:
        return self.rows.fields

    def __call__(self, table: BoundedTable) -> list[np.ndarray]:
        sides = partners(table.held, table.max_rows)
        pairs = ([codes[side] for side in sides] for codes in self.rows(table))
        return [codes for left, right in pairs for codes in (left, right, left == right)]


@dataclass(frozen=True)
class UnitSizes:
    """A record for each unit: its number of rows less 1, up to `most` rows."""

    most: int
    fields: Sequence[Field] = ()

    def __call__(self, table: BoundedTable) -> list[np.ndarray]:
        return [table.sizes.clip(max=self.most) - 1]


@dataclass(frozen=True)
class PartitionCells:
    """A record for each row: the key of its `sources`, and its cell of `target`."""

    columns: Sequence[Column]
    sources: Sequence[Partition]
    target: Partition

    @property
    def fields(self) -> Sequence[Field]:
        return fields_of(self.columns)

    def __call__(self, table: BoundedTable) -> list[np.ndarray]:
        columns = {column.name: column for column in self.columns}

        def cells(own: Partition) -> np.ndarray:
            distinct, places = distinct_draft(columns[own.column], table)
            return own.cells(distinct).take(places)

        return [keys_of([*map(cells, self.sources)], self.sources, columns), cells(self.target)]
