"""A table as its cells' bins and its keys' hashes, in a temporary file that is read many times."""

import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa

from dpbeam.descriptors import storage
from dpbeam.descriptors.profile import ColumnProfile
from dpbeam.descriptors.relational.declarations import Reference
from dpbeam.descriptors.relational.schema import RelationalSchema, Table
from dpbeam.evaluation.bins import ColumnBins
from dpbeam.evaluation.samples import sample_values
from dpbeam.formats.files import explained
from dpbeam.formats.limits import MAX_RECORD_BYTES
from dpbeam.formats.source import Source
from dpbeam.privacy.hashing import hash_texts, scramble
from dpbeam.privacy.keys import Keys

BLANK = 0
"""The hash of a blank key."""
_DECILES = 10
_SAMPLE_CELLS, _KEYS_HELD = 8_000_000, 8_000_000


class KeyColumns(NamedTuple):
    names: tuple[str, ...]
    is_public: bool
    """Whether they name a public row. A text such as NA is then a key, and not a blank."""


def ends_of(reference: Reference, schema: RelationalSchema) -> tuple[KeyColumns, KeyColumns]:
    is_public = schema.tables[reference.table].public
    return KeyColumns(reference.columns, is_public), KeyColumns(reference.to, is_public)


def key_of(table: Table) -> KeyColumns:
    return KeyColumns(table.key, table.public)


def keys_of(table: Table, schema: RelationalSchema) -> list[KeyColumns]:
    """Its key, its foreign keys, and the columns that other tables point at."""
    found = [key_of(table), *(ends_of(own, schema)[0] for own in table.references)]
    for other in schema.private:
        found += [ends_of(own, schema)[1] for own in other.references if own.table == table.name]
    return [own for own in dict.fromkeys(found) if own.names]


class Bins(NamedTuple):
    fine: ColumnBins
    coarse: ColumnBins
    """With numbers cut at their deciles, for ties."""


def choose_bins(source: Source, profiles: Sequence[ColumnProfile]) -> list[Bins]:
    """None for a table with no rows."""
    if not profiles:
        return []
    batches = source.batches([profile.field.name for profile in profiles])
    samples, _ = sample_values(batches, _SAMPLE_CELLS // len(profiles), np.random.default_rng(0))
    chosen = []
    for profile, values in zip(profiles, samples, strict=False):
        seen = profile, values.texts, values.counts, source.header.separator
        fine = ColumnBins(*seen)
        is_coarse = fine.ordered <= _DECILES
        chosen.append(Bins(fine, fine if is_coarse else ColumnBins(*seen, quantiles=_DECILES)))
    return chosen


class Chunk(NamedTuple):
    """Each has a line for each key or column."""

    hashes: np.ndarray
    fine: np.ndarray
    coarse: np.ndarray

    def take(self, rows: np.ndarray) -> "Chunk":
        return Chunk(*(part[:, rows] for part in self))


def _hashes(batch: pa.RecordBatch, columns: KeyColumns) -> np.ndarray:
    keys = Keys.of(batch, columns.names, markers=not columns.is_public)
    hashes = scramble(hash_texts(keys.texts.fill_null(""), MAX_RECORD_BYTES, salt=1))
    return np.where(keys.is_blank, np.uint64(BLANK), hashes[keys.places])


class CodedTable:
    def __init__(
        self,
        keys: Sequence[KeyColumns],
        pointers: Collection[str],
        bins: Sequence[Bins],
        file: IO[bytes],
    ) -> None:
        self.keys, self.bins, self.rows = list(keys), bins, 0
        self._file, self._chunks = file, 0
        self.plain = [line for line, name in enumerate(self.names) if name not in pointers]
        """The lines of its columns, without the `pointers`: its keys into public tables."""

    def fill(self, source: Source) -> None:
        typed = {own.name: not storage.is_text(own.stored) for own in source.header.fields}
        names = [*(name for own in self.keys for name in own.names), *self.names]
        for batch in filter(len, source.batches(list(dict.fromkeys(names or [*typed][:1])))):
            chunk = self._blank(len(batch))
            for line, own in enumerate(self.keys):
                chunk.hashes[line] = _hashes(batch, own)
            for line, (fine, coarse) in enumerate(self.bins):
                cells = batch[fine.name], typed[fine.name]
                chunk.fine[line] = codes = fine.read(*cells).codes
                chunk.coarse[line] = codes if coarse is fine else coarse.read(*cells).codes
            with explained("write a temporary file in", tempfile.gettempdir()):
                for part in chunk:
                    np.save(self._file, part)
            self.rows, self._chunks = self.rows + len(batch), self._chunks + 1

    @property
    def names(self) -> list[str]:
        return [own.fine.name for own in self.bins]

    def _blank(self, rows: int) -> Chunk:
        codes = (np.zeros((len(self.bins), rows), np.uint8) for _ in range(2))
        return Chunk(np.zeros((len(self.keys), rows), np.uint64), *codes)

    def chunks(self) -> Iterator[Chunk]:
        self._file.seek(0)
        for _ in range(self._chunks):
            yield Chunk(*(np.load(self._file) for _ in Chunk._fields))

    def joined(self, chunks: Iterable[Chunk]) -> Chunk:
        parts = zip(self._blank(0), *chunks, strict=True)
        return Chunk(*(np.concatenate(own, axis=1) for own in parts))

    def hashes(self, key: KeyColumns) -> Iterator[np.ndarray]:
        return (chunk.hashes[self.keys.index(key)] for chunk in self.chunks())

    def _buckets(self) -> int:
        return self.rows // _KEYS_HELD + 1

    def _distinct(self, key: KeyColumns, bucket: int) -> np.ndarray:
        held = [np.zeros(0, np.uint64)]
        held += (np.unique(_in_bucket(own, bucket, self._buckets())) for own in self.hashes(key))
        return np.unique(np.concatenate(held))

    def blanks(self, key: KeyColumns) -> int:
        return sum(int((own == BLANK).sum()) for own in self.hashes(key))

    def repeats(self, key: KeyColumns) -> int:
        """Rows whose key an earlier row has."""
        distinct = sum(len(self._distinct(key, bucket)) for bucket in range(self._buckets()))
        return self.rows - self.blanks(key) - distinct

    def orphans(self, key: KeyColumns, children: "CodedTable", foreign: KeyColumns) -> int:
        """Rows of `children` whose key is not blank, and is no row's here."""
        count = 0
        for bucket in range(self._buckets()):
            held = self._distinct(key, bucket)
            for own in children.hashes(foreign):
                count += int((places_in(held, _in_bucket(own, bucket, self._buckets())) < 0).sum())
        return count


def _in_bucket(hashes: np.ndarray, bucket: int, buckets: int) -> np.ndarray:
    return hashes[(hashes != BLANK) & (hashes % np.uint64(buckets) == bucket)]


def places_in(ascending: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """Each hash's first place, or -1."""
    if not len(ascending):
        return np.full(len(hashes), -1)
    places = np.searchsorted(ascending, hashes).clip(max=len(ascending) - 1)
    return np.where((ascending[places] == hashes) & (hashes != BLANK), places, -1)
