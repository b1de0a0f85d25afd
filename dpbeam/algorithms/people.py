"""Brings each person's rows together, in an order that a keyed hash of those rows decides.

A cap keeps the first rows of that order. So the choice is uniform, and depends on nobody else.
"""

import functools
import hashlib
import numbers
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpbeam.algorithms.hashing import firsts, grouped, hash_texts, ranks_in_runs, runs, scramble
from dpbeam.algorithms.survey import MAX_VALUE_BYTES
from dpbeam.descriptors import storage
from dpbeam.descriptors.category_column import place_in
from dpbeam.descriptors.column import MISSING_MARKERS
from dpbeam.descriptors.header import Field, Header
from dpbeam.descriptors.schema import Schema
from dpbeam.errors import UserError
from dpbeam.privacy.randomness import Key

MAX_CHOSEN_CAP = 1_024
MAX_CAP = 65_536
TELLING_ROWS = 64
"""Facts about a person, which cost the same however many rows show them, are read from so many."""


@dataclass(frozen=True, repr=False)
class People:
    """Whole people: each one's rows are together, in their keyed order. Exact."""

    rows: pa.RecordBatch
    held: np.ndarray
    """How many of `rows` are each person's."""
    sizes: np.ndarray
    """How many rows each person has in the table."""

    @functools.cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.held) - self.held

    @functools.cached_property
    def owners(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.held)), self.held)

    @functools.cached_property
    def ranks(self) -> np.ndarray:
        return np.arange(len(self.owners)) - self.starts[self.owners]

    def capped(self, cap: int) -> "People":
        if self.held.max(initial=0) <= cap:
            return self
        return People(self.rows.filter(self.ranks < cap), self.held.clip(max=cap), self.sizes)


def _plain(column: pa.Array) -> pa.Array:
    """In a type that can be taken from, and joined to other batches' columns."""
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    views = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}
    return column.cast(views.get(column.type, column.type))


def _packed(table: pa.Table) -> pa.RecordBatch:
    """Texts are hashed once, here, rather than in each later pass."""
    columns = [column.combine_chunks() for column in table.columns]
    columns = [c.dictionary_encode() if storage.is_text(c.type) else c for c in columns]
    return pa.record_batch(columns, table.column_names)


def _hash_rows(batch: pa.RecordBatch, salt: int) -> np.ndarray:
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


@dataclass(frozen=True, kw_only=True)
class Gathering:
    """The public plan: who a person is, which columns travel, and the cap if the user gave one."""

    header: Header
    person: Field
    missing: tuple[str, ...] = ()
    cap: int | None = None

    @classmethod
    def plan(
        cls,
        header: Header,
        person_id: str,
        max_rows_per_person: int | None = None,
        columns: Sequence[str] | None = None,
        schema: Schema | None = None,
    ) -> "Gathering":
        """`header` is the whole table's. The person's id travels even if `columns` lacks it."""
        check_cap(person_id, max_rows_per_person)
        header.check_names([person_id], "--person-id")
        chosen = header.select(columns and [*columns, person_id])
        return cls(
            header=chosen,
            person=chosen.fields[chosen.names.index(person_id)],
            missing=(schema or Schema()).spec(person_id).missing,
            cap=max_rows_per_person and int(max_rows_per_person),
        )

    def _ids(self, column: pa.Array) -> tuple[pa.Array, np.ndarray]:
        """As `distinct_cells`. Spaces round an id do not make it another person's."""
        return storage.distinct_cells(column, trim=True)

    def spread(self, batch: pa.RecordBatch, buckets: int) -> Iterator[tuple[int, pa.RecordBatch]]:
        """Each person goes to one bucket. A row without an id goes to none."""
        names = self.header.names
        batch = pa.record_batch([_plain(storage.column_of(batch, n)) for n in names], names)
        ids, places = self._ids(batch[self.person.name])
        ids = ids.fill_null("")
        nobody = place_in(pc.utf8_lower(ids), ["", *MISSING_MARKERS]) >= 0
        nobody |= place_in(ids, self.missing) >= 0
        bucket_of = np.where(nobody, buckets, (hash_texts(ids) % np.uint64(buckets)).astype(int))
        for bucket, rows in runs(bucket_of[places]):
            if bucket < buckets:
                yield bucket, batch.take(rows)

    def gather(self, pieces: Sequence[Callable[[], pa.Table]], key: Key) -> People:
        """One bucket, in pieces. Of all but the last piece only a few bytes a row are held."""
        ids: list[pa.Array] = []
        owners, hashes = [], []
        salt = int(key.generator("order of a person's rows").integers(2**63))
        for piece in pieces:
            batch = _packed(piece())
            texts, places = self._ids(batch[self.person.name])
            owners.append(places.astype(np.int64) + sum(len(earlier) for earlier in ids))
            ids.append(texts)
            hashes.append(_hash_rows(batch, salt))
        person_of = pa.concat_arrays(ids).dictionary_encode().indices.to_numpy()
        owner = person_of[np.concatenate(owners)]
        order = _keyed_order(owner, scramble(np.concatenate(hashes)))

        ceiling = max(self.cap or MAX_CHOSEN_CAP, TELLING_ROWS)
        is_first = firsts(owner[order])
        sizes = np.diff(np.flatnonzero(is_first), append=len(order))
        order = order[ranks_in_runs(is_first) < ceiling]
        if len(pieces) > 1:
            kept = np.zeros(len(owner), bool)
            kept[order] = True
            masks = np.split(kept, np.cumsum([len(part) for part in owners])[:-1])
            parts = [piece().filter(mask) for piece, mask in zip(pieces, masks, strict=True)]
            batch, order = _packed(pa.concat_tables(parts)), (np.cumsum(kept) - 1)[order]
        return People(batch.take(order), sizes.clip(max=ceiling), sizes)


def _keyed_order(owners: np.ndarray, hashes: np.ndarray) -> np.ndarray:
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


def check_cap(person_id: str | None, cap: int | None) -> None:
    if cap is None:
        return
    if person_id is None:
        raise UserError(
            "--max-rows-per-person needs to know who a person is. "
            "Name that column with --person-id."
        )
    if not (isinstance(cap, numbers.Integral) and 1 <= cap <= MAX_CAP):
        raise UserError(
            f"--max-rows-per-person must be a whole number from 1 to {MAX_CAP:,}, not {cap!r}. "
            "Leave it out to have it chosen privately."
        )


def in_pieces(parts: Iterable[tuple[int, object]], most_bytes: int) -> list[list]:
    """Parts, each with its size, grouped into pieces of about `most_bytes`."""
    pieces: list[list] = []
    filled = most_bytes
    for size, part in parts:
        if filled >= most_bytes:
            pieces.append([])
            filled = 0
        pieces[-1].append(part)
        filled += size
    return pieces
