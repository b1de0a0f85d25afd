"""Contribution bounding: each unit's rows together, in an order that a keyed hash of them decides.

A cap keeps the first rows of that order. So the choice is uniform, and depends on nobody else.
Of a history that is too long to hold, a run of consecutive rows is kept.
"""

import functools
import hashlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpbeam.descriptors import storage
from dpbeam.descriptors.columns.base import MAX_VALUE_BYTES, MISSING_MARKERS
from dpbeam.descriptors.columns.category import place_in
from dpbeam.descriptors.header import Field
from dpbeam.descriptors.parsing.cells import Cells
from dpbeam.privacy.hashing import firsts, grouped, hash_texts, ranks_in_runs, runs, scramble
from dpbeam.privacy.randomness import Key
from dpbeam.privacy.unit import MAX_CAP, PrivacyUnit

T = TypeVar("T")
MAX_CHOSEN_CAP = 1_024
MAX_RUN = MAX_CAP
"""A statistic with this bound reads all that is held of a person."""
TELLING_ROWS = 64
"""Facts about a person, which cost the same however many rows show them, are read from so many."""


@dataclass(frozen=True)
class DistinctCells:
    """A column as its distinct cells, each row's place among them, and each one's rows."""

    cells: Cells
    places: np.ndarray

    @functools.cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.places, minlength=len(self.cells.texts))


class BoundedTable:
    """Whole units: each one's rows are together, in their keyed order. Only statistics read it.

    `held` says how many of `rows` are each unit's, and `sizes` how many it has in the whole table.
    Without them, each row is a unit.
    """

    def __init__(
        self, rows: pa.RecordBatch, held: np.ndarray | None = None, sizes: np.ndarray | None = None
    ) -> None:
        ones = np.broadcast_to(np.int64(1), rows.num_rows)
        self.rows, self.held = rows, ones if held is None else held
        self.sizes = self.held if sizes is None else sizes
        self.max_rows = 1 if held is None else int(held.max(initial=1))
        self._known: dict[Hashable, Any] = {}

    @functools.cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.held) - self.held

    @functools.cached_property
    def owners(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.held)), self.held)

    def once(self, name: Hashable, compute: Callable[[], T]) -> T:
        """Lets the statistics of one pass share their work."""
        if name not in self._known:
            self._known[name] = compute()
        return self._known[name]

    def capped(self, cap: int) -> "BoundedTable":
        def cut() -> BoundedTable:
            held = self.held.clip(max=cap)
            rows = np.repeat(self.starts - (np.cumsum(held) - held), held) + np.arange(held.sum())
            return BoundedTable(self.rows.take(rows), held, self.sizes)

        return self if self.max_rows <= cap else self.once(("capped", cap), cut)

    def sampled(self, person: Field, rate: float) -> "BoundedTable":
        """About this share of the units, each chosen by a hash of its own id."""
        if rate >= 1:
            return self
        ids, places = storage.distinct_cells(self.rows[person.name].take(self.starts), trim=True)
        kept = (hash_texts(ids, salt=1) >> np.uint64(32) < rate * 2**32)[places]
        return BoundedTable(self.rows.filter(kept[self.owners]), self.held[kept], self.sizes[kept])

    def distinct(self, field: Field) -> DistinctCells:
        def read() -> DistinctCells:
            column = storage.column_of(self.rows, field.name)
            texts, places = storage.distinct_cells(column, trim=False)
            own = storage.trimmed(texts) if field.stored is None else texts
            return DistinctCells(Cells(own, texts), places)

        return self.once(field, read)

    def afresh(self) -> "BoundedTable":
        """Without what the statistics of a pass have shared."""
        return self.with_rows(self.rows)

    def with_rows(self, rows: pa.RecordBatch) -> "BoundedTable":
        """The same units, with each row replaced by one that follows from it alone."""
        if self.max_rows == 1 and self.sizes is self.held:
            return BoundedTable(rows)
        return BoundedTable(rows, self.held, self.sizes)


def plain(column: pa.Array) -> pa.Array:
    """In a type that can be taken from, and joined to other batches' columns."""
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    views = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}
    return column.cast(views.get(column.type, column.type))


def plain_columns(batch: pa.RecordBatch, names: list[str]) -> pa.RecordBatch:
    return pa.record_batch([plain(storage.column_of(batch, name)) for name in names], names)


def packed(table: pa.Table) -> pa.RecordBatch:
    """Texts are hashed once, here, rather than in each later pass."""
    columns = [column.combine_chunks() for column in table.columns]
    columns = [c.dictionary_encode() if storage.is_text(c.type) else c for c in columns]
    return pa.record_batch(columns, table.column_names)


def hash_rows(batch: pa.RecordBatch, salt: int) -> np.ndarray:
    """Of whole cells, and salted, since a tie would be settled by other people's rows."""
    hashes = np.zeros(batch.num_rows, np.uint64)
    for place, column in enumerate(batch.columns):
        texts, places = storage.distinct_cells(column, trim=False)
        of_text = hash_texts(texts.fill_null("\0"), MAX_VALUE_BYTES, salt)
        for long in np.flatnonzero(
            pc.binary_length(texts).fill_null(0).to_numpy() > MAX_VALUE_BYTES
        ):
            digest = hashlib.blake2b(texts[long].as_py().encode(), digest_size=8, key=b"%d" % salt)
            of_text[long] = int.from_bytes(digest.digest())
        hashes += scramble(of_text + scramble(np.array([place + 1], np.uint64))).take(places)
    return hashes


def _ids(batch: pa.RecordBatch, unit: PrivacyUnit) -> tuple[pa.Array, np.ndarray]:
    """As `distinct_cells`. Spaces round an id do not make it another person's."""
    return storage.distinct_cells(batch[unit.person_id], trim=True)


def partition(
    unit: PrivacyUnit, batch: pa.RecordBatch, names: list[str], buckets: int
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Each person goes to one bucket, with the columns `names`. A row with no id is dropped."""
    batch = plain_columns(batch, names)
    ids, places = _ids(batch, unit)
    ids = ids.fill_null("")
    nobody = place_in(pc.utf8_lower(ids), ["", *MISSING_MARKERS]) >= 0
    nobody |= place_in(ids, unit.missing) >= 0
    bucket_of = np.where(nobody, buckets, (hash_texts(ids) % np.uint64(buckets)).astype(int))
    for bucket, rows in runs(bucket_of[places]):
        if bucket < buckets:
            yield bucket, batch.take(rows)


def bound(unit: PrivacyUnit, pieces: Sequence[Callable[[], pa.Table]], key: Key) -> BoundedTable:
    """One bucket, in pieces. Of all but the last piece only a few bytes a row are held."""
    ids: list[pa.Array] = []
    owners, hashes = [], []
    salt = int(key.generator("order of a person's rows").integers(2**63))
    for piece in pieces:
        batch = packed(piece())
        texts, places = _ids(batch, unit)
        owners.append(places.astype(np.int64) + sum(len(earlier) for earlier in ids))
        ids.append(texts)
        hashes.append(hash_rows(batch, salt))
    person_of = pa.concat_arrays(ids).dictionary_encode().indices.to_numpy()
    owner = person_of[np.concatenate(owners)]
    order = keyed_order(owner, scramble(np.concatenate(hashes)))

    ceiling = max(unit.max_rows or MAX_CHOSEN_CAP, TELLING_ROWS)
    is_first = firsts(owner[order])
    sizes = np.diff(np.flatnonzero(is_first), append=len(order))
    ranks = ranks_in_runs(is_first)
    if unit.order and len(long := np.flatnonzero(np.repeat(sizes > ceiling, sizes))):
        ranks[long] = ranks_in_run(unit, pieces, order[long], sizes[sizes > ceiling], ceiling)
    order = order[ranks < ceiling]
    if len(pieces) > 1:
        kept = np.zeros(len(owner), bool)
        kept[order] = True
        masks = np.split(kept, np.cumsum([len(part) for part in owners])[:-1])
        parts = [piece().filter(mask) for piece, mask in zip(pieces, masks, strict=True)]
        batch, order = packed(pa.concat_tables(parts)), (np.cumsum(kept) - 1)[order]
    return BoundedTable(batch.take(order), sizes.clip(max=ceiling), sizes)


def _readings(unit: PrivacyUnit, piece: pa.Table, rows: np.ndarray) -> np.ndarray:
    """Each way to read these rows' times. The column's own is not yet learnt."""
    assert unit.order
    column = piece[unit.order.name].take(rows).combine_chunks()
    texts, places = storage.distinct_cells(column, trim=True)
    cells = Cells(texts)
    hours, *days = (cells.quantity(own, unit.order_format) for own in ("clock", "dmy", "mdy"))
    dates = [24 * own + np.nan_to_num(hours) for own in days]
    return np.array([*map(cells.quantity, ".,"), *dates, hours])[:, places]


def ranks_in_run(
    unit: PrivacyUnit,
    pieces: Sequence[Callable[[], pa.Table]],
    rows: np.ndarray,
    sizes: np.ndarray,
    length: int,
) -> np.ndarray:
    """Under `length` for a run of each person's consecutive rows, which their keyed order places.

    `rows` are in that order. Each person's times are read in the way that most of them can be.
    """
    ascending, parts, first = np.argsort(rows), [], 0
    for piece in (load() for load in pieces):
        own = rows[ascending] - first
        parts.append(_readings(unit, piece, own[(own >= 0) & (own < len(piece))]))
        first += len(piece)
    readings = np.concatenate(parts, axis=1)[:, np.argsort(ascending)]
    owners, starts = np.repeat(np.arange(len(sizes)), sizes), np.cumsum(sizes) - sizes
    best = np.add.reduceat(~np.isnan(readings), starts, axis=1, dtype=np.int64).argmax(axis=0)
    in_time = grouped(
        owners, np.argsort(readings[best[owners], np.arange(len(rows))], kind="stable")
    )
    ranks = np.argsort(in_time) - starts[owners]
    offsets = ranks[starts] * (sizes - length + 1) // sizes
    return (ranks - offsets[owners]) % sizes[owners]


def keyed_order(owners: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """Copies of one row are numbered, so that each has its own chance, like any other row."""
    order = grouped(owners, np.argsort(hashes))
    copies = ranks_in_runs(firsts(hashes[order]) | firsts(owners[order]))
    if not copies.any():
        return order
    # Unlike rows can share a hash too. The sort would order those by other people's rows.
    tied = np.flatnonzero(copies + np.append(copies[1:], 0))
    order[tied] = order[tied][np.lexsort((order[tied], tied - copies[tied]))]
    hashes = hashes.copy()
    hashes[order] = np.where(
        copies, scramble(hashes[order] + copies.astype(np.uint64)), hashes[order]
    )
    return grouped(owners, np.argsort(hashes))
