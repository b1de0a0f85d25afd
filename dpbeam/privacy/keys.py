"""Reads the keys of a database, and sends each row to the bucket of its unit.

A row whose foreign key does not hold the unit's key first meets its parent, in a bucket of that
key. If rows of several units hold the key, it goes to none of them.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpbeam.descriptors import storage
from dpbeam.descriptors.columns.base import MISSING_MARKERS
from dpbeam.descriptors.parsing.masks import string_buffers
from dpbeam.descriptors.relational.context import NONE
from dpbeam.descriptors.relational.schema import Table
from dpbeam.privacy.bounding import plain_columns
from dpbeam.privacy.hashing import hash_texts, runs

UNIT, KEY, BLANK_ROWS = "\x1funit", "\x1fkey", "\x1fblank rows"
"""Columns that are added on the way."""
_BLANK = ""
"""In place of the unit, where a row's own foreign key is blank. A null is any other nobody's."""
_LONGEST_MARKER = max(map(len, MISSING_MARKERS))


def _parts(column: pa.Array, markers: bool) -> tuple[pa.Array, np.ndarray]:
    """A number is one key however it is stored: a column with a blank is often saved as floats."""
    if pa.types.is_floating(column.type):
        column = column.cast(pa.float64())
        whole = pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 2.0**63))
        digits = pc.if_else(whole, column, 0.0).cast(pa.int64(), safe=False).cast(pa.string())
        column = pc.if_else(whole, digits, column.cast(pa.string()))
    texts, places = storage.distinct_cells(column, trim=True)
    data = string_buffers(texts)[1]
    if (data == ord(".")).any():
        texts = pc.replace_substring_regex(texts, r"^(-?[0-9]+)\.0+$", r"\1")
    if markers and ((data < ord("0")) | (data > ord("9"))).any():
        starts = pc.utf8_lower(pc.utf8_slice_codeunits(texts, 0, _LONGEST_MARKER + 1))
        texts = pc.if_else(pc.is_in(starts, pa.array(sorted(MISSING_MARKERS))), None, texts)
    return texts, places


class Keys(NamedTuple):
    """Some texts, which may repeat, and each row's place among them. A blank key's is null."""

    texts: pa.Array
    places: np.ndarray

    @classmethod
    def of(cls, batch: pa.RecordBatch, names: Sequence[str], *, markers: bool = True) -> "Keys":
        """With `markers`, a text such as NULL is blank too."""
        (texts, places), *others = (_parts(storage.column_of(batch, n), markers) for n in names)
        for more, own in others:
            pairs = pa.array(places.astype(np.int64) * len(more) + own).dictionary_encode()
            left, right = np.divmod(pairs.dictionary.to_numpy(), max(len(more), 1))
            # The length tells where the first part ends, whatever characters it holds.
            lengths = pc.binary_length(texts).cast(pa.string())
            parts = lengths.take(left), texts.take(left), more.take(right)
            texts, places = pc.binary_join_element_wise(*parts, " "), pairs.indices.to_numpy()
        return cls(texts, places)

    @classmethod
    def read(cls, column: pa.Array) -> "Keys":
        """From texts that were made here."""
        return cls(*storage.distinct_cells(column, trim=False))

    @property
    def cells(self) -> pa.Array:
        return self.texts.take(self.places)

    @property
    def is_blank(self) -> np.ndarray:
        return self.texts.is_null().to_numpy(zero_copy_only=False)[self.places]

    def among(self, keys: pa.Array) -> np.ndarray:
        """Each row's first place in `keys`."""
        return (
            pc.index_in(self.texts, keys, skip_nulls=True).fill_null(NONE).to_numpy()[self.places]
        )

    def numbers(self) -> np.ndarray:
        """The same for rows with the same key."""
        return self.texts.dictionary_encode().indices.fill_null(NONE).to_numpy()[self.places]


def units_of(table: Table, batch: pa.RecordBatch) -> Keys:
    return Keys.of(batch, table.unit_columns) if table.unit_columns else Keys.read(batch[UNIT])


def _spread(
    keys: Keys, batch: pa.RecordBatch, buckets: int
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Rows with no key get the number `buckets`."""
    texts = keys.texts.fill_null(_BLANK)
    bucket_of = (hash_texts(texts) % np.uint64(buckets)).astype(np.int64)
    bucket_of[pc.binary_length(texts).to_numpy() == 0] = buckets
    for bucket, rows in runs(bucket_of[keys.places]):
        yield bucket, batch.take(rows)


def holders_by_key(
    table: Table, buckets: int, batch: pa.RecordBatch
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Each key of a parent table, with the unit that holds it."""
    keys, units = Keys.of(batch, table.key), units_of(table, batch).cells
    pairs = pa.record_batch([keys.cells, units.fill_null(_BLANK)], [KEY, UNIT])
    return (part for part in _spread(keys, pairs, buckets) if part[0] < buckets)


def children_by_key(
    table: Table, buckets: int, batch: pa.RecordBatch
) -> Iterator[tuple[int, pa.RecordBatch]]:
    assert table.parent
    batch = plain_columns(batch, table.header.names)
    for bucket, part in _spread(Keys.of(batch, table.parent.columns), batch, buckets):
        if bucket < buckets:
            yield bucket, part
        else:  # they meet no parent, so any bucket will do
            yield len(part) % buckets, part


def with_units(
    table: Table, holders: Sequence[pa.Table], children: Iterator[pa.Table]
) -> Iterator[pa.RecordBatch]:
    """One bucket of a key. An orphan gets a unit of its own, which has no row, to be counted by."""
    assert table.parent
    empty = pa.schema({KEY: pa.string(), UNIT: pa.string()}).empty_table()
    held = pa.concat_tables([empty, *holders]).group_by(KEY, use_threads=False)
    held = held.aggregate([(UNIT, "min"), (UNIT, "max")])
    keys, least, most = (held[n].combine_chunks() for n in (KEY, f"{UNIT}_min", f"{UNIT}_max"))
    units = pc.if_else(pc.and_(pc.equal(least, most), pc.not_equal(least, _BLANK)), least, None)
    for batch in (own for piece in children for own in piece.combine_chunks().to_batches()):
        own = Keys.of(batch, table.parent.columns)
        places = pc.index_in(own.texts, keys, skip_nulls=True)
        orphans = pc.binary_join_element_wise(f" {table.name}", own.texts, " ").fill_null(_BLANK)
        found = pc.if_else(places.is_valid(), units.take(places), orphans)
        yield batch.append_column(UNIT, found.take(own.places))


def rows_by_unit(
    table: Table, buckets: int, batch: pa.RecordBatch
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Rows of nobody are dropped. Those whose own key is blank go on as a count."""
    batch = plain_columns(batch, table.header.names) if table.unit_columns else batch
    for bucket, part in _spread(units_of(table, batch), batch, buckets):
        if bucket < buckets:
            yield bucket, part
        else:
            blank = len(part) - (0 if table.unit_columns else part[UNIT].null_count)
            yield buckets, pa.record_batch([[blank]], [BLANK_ROWS])
