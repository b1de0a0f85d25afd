"""A sample of whole units, by a hash of the unit's key, and how its rows are linked."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from dpbeam.descriptors.relational.declarations import Reference
from dpbeam.descriptors.relational.schema import RelationalSchema, Table
from dpbeam.evaluation.database.coding import (
    BLANK,
    Chunk,
    CodedTable,
    KeyColumns,
    ends_of,
    key_of,
    places_in,
)
from dpbeam.privacy.hashing import firsts, grouped

_MOST_ROWS, _MOST_BYTES = 2_000_000, 200_000_000


class Pairs(NamedTuple):
    """Rows of two tables that go together: each table's bins, and the rows' places in it."""

    left: np.ndarray
    left_rows: np.ndarray
    right: np.ndarray
    right_rows: np.ndarray

    @classmethod
    def of(
        cls, left: np.ndarray, left_rows: np.ndarray, right: np.ndarray, right_rows: np.ndarray
    ) -> "Pairs":
        """Without those that lack a row."""
        both = (left_rows >= 0) & (right_rows >= 0)
        return cls(left, left_rows[both], right, right_rows[both])

    def sizes(self) -> np.ndarray:
        """How many pairs each row on the left is in."""
        return np.bincount(self.left_rows, minlength=self.left.shape[1])

    def shuffled(self, rng: np.random.Generator) -> "Pairs":
        return self._replace(left_rows=rng.permutation(self.left_rows))


def _once_each(table: CodedTable, chunk: Chunk, key: KeyColumns) -> Chunk:
    """In the order of their hashes. Of the rows with one key, the first stands for all."""
    hashes = chunk.hashes[table.keys.index(key)]
    order = np.argsort(hashes, kind="stable")
    return chunk.take(order[firsts(hashes[order]) | (hashes[order] == BLANK)])


class UnitSample:
    """Orphans hang from no unit, and so are left out."""

    def __init__(self, schema: RelationalSchema, tables: Mapping[str, CodedTable]) -> None:
        self._schema, self._tables = schema, tables
        private = [tables[own.name] for own in schema.private]
        rows = sum(own.rows for own in private)
        size = sum(own.rows * (2 * len(own.bins) + 8 * len(own.keys)) for own in private)
        self.share = min(1.0, _MOST_ROWS / (rows or 1), _MOST_BYTES / (size or 1))
        self._held: dict[str, Chunk] = {}
        for table in schema.private:
            coded = tables[table.name]
            kept = coded.joined(own.take(self._is_kept(table, own)) for own in coded.chunks())
            self._held[table.name] = _once_each(coded, kept, key_of(table)) if table.key else kept

    def _hashes(self, name: str, key: KeyColumns, chunk: Chunk | None = None) -> np.ndarray:
        return (chunk or self._held[name]).hashes[self._tables[name].keys.index(key)]

    def _is_kept(self, table: Table, chunk: Chunk) -> np.ndarray:
        if table.parent is None:
            hashes = self._hashes(table.name, key_of(table), chunk)
            return (hashes != BLANK) & (hashes <= self.share * 2.0**64)
        mine, theirs = ends_of(table.parent, self._schema)
        parents = self._hashes(table.parent.table, theirs)
        return places_in(parents, self._hashes(table.name, mine, chunk)) >= 0

    def _targets(self, table: Table, reference: Reference) -> tuple[Chunk, np.ndarray]:
        """The rows that may be pointed at, and each row's place among them, or -1."""
        mine, theirs = ends_of(reference, self._schema)
        pointers, name = self._hashes(table.name, mine), reference.table
        if theirs.is_public:
            coded, wanted = self._tables[name], np.unique(pointers)
            used = (
                own.take(places_in(wanted, self._hashes(name, theirs, own)) >= 0)
                for own in coded.chunks()
            )
            held = _once_each(coded, coded.joined(used), theirs)
        else:
            held = self._held[name]
        return held, places_in(self._hashes(name, theirs, held), pointers)

    def _with_own_rows(self, table: Table, above: Chunk, places: np.ndarray) -> Pairs:
        return Pairs.of(above.coarse, places, self._held[table.name].coarse, np.arange(len(places)))

    def pointing(self, table: Table, reference: Reference) -> Pairs:
        """Each row, on the right, with the row that it points at."""
        return self._with_own_rows(table, *self._targets(table, reference))

    def pointers(self, table: Table, reference: Reference) -> np.ndarray:
        """The hashes of those of its foreign keys that find a row."""
        hashes = self._hashes(table.name, ends_of(reference, self._schema)[0])
        return hashes[self._targets(table, reference)[1] >= 0]

    def _parents(self, table: Table) -> tuple[Chunk, np.ndarray]:
        assert table.parent
        return self._targets(table, table.parent)

    def with_grandparents(self, table: Table) -> Pairs:
        above, places = self._parents(next(self._schema.ancestors(table)))
        return self._with_own_rows(table, above, places[self._parents(table)[1]])

    def through(self, table: Table, reference: Reference) -> Pairs:
        """Each row's parent, with the other row that it points at."""
        (parents, left), (others, right) = self._parents(table), self._targets(table, reference)
        return Pairs.of(parents.coarse, left, others.coarse, right)

    def siblings(self, one: Table, other: Table, rng: np.random.Generator) -> Pairs:
        """Each row of `other`, with another row of its parent's in `one`, drawn at random."""
        (above, mine), (_, theirs) = self._parents(one), self._parents(other)
        sizes = np.bincount(mine, minlength=above.coarse.shape[1])
        order, starts = grouped(mine, np.arange(len(mine))), np.cumsum(sizes) - sizes
        rows = np.flatnonzero(sizes[theirs] > (one is other))
        size, start = sizes[theirs[rows]], starts[theirs[rows]]
        ranks = rng.integers(size - (one is other))
        if one is other:
            ranks += ranks >= np.argsort(order)[rows] - start
        left, right = (self._held[own.name].coarse for own in (one, other))
        return Pairs(left, order[start + ranks], right, rows)
