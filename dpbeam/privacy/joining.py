"""Joins one bucket of whole units, and bounds what each unit shows of each table.

In a child table, a unit shows the children of one parent, which a keyed hash chooses among its
parents that have any. So each such table is one of people, with that group as the person.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dpbeam.descriptors import storage
from dpbeam.descriptors.header import Field
from dpbeam.descriptors.relational import context
from dpbeam.descriptors.relational.context import NONE, PARENT, Linkage
from dpbeam.descriptors.relational.schema import RelationalSchema, Table
from dpbeam.errors import UserError
from dpbeam.privacy.bounding import (
    MAX_CHOSEN_CAP,
    BoundedTable,
    hash_rows,
    keyed_order,
    packed,
    ranks_in_run,
)
from dpbeam.privacy.hashing import firsts, hash_texts, ranks_in_runs, scramble
from dpbeam.privacy.keys import (
    BLANK_ROWS,
    KEY,
    UNIT,
    Keys,
    children_by_key,
    holders_by_key,
    rows_by_unit,
    units_of,
    with_units,
)
from dpbeam.privacy.randomness import Key
from dpbeam.privacy.unit import PrivacyUnit

DANGLING = -2
"""In place of a public row's number, where the key is not blank and names none."""
_BATCH_ROWS = 1 << 17
_NO_KEYS = pa.array([], pa.string())


class Faults(NamedTuple):
    """What was wrong with the keys of one table. A unit moves each count by at most 1."""

    blank: int = 0
    """Rows with a blank key, or a blank reference to their parent."""
    orphans: int = 0
    """Units, present or not, with a row whose parent is missing."""
    repeats: int = 0
    """Units with one key in several rows."""


class View(NamedTuple):
    table: BoundedTable
    above: Callable[[], pa.RecordBatch]
    """Gives the context that siblings share: a row for each unit."""


class BoundedDatabase(BoundedTable):
    """Whole units. A statistic of one table reads its view."""

    def __init__(self, views: Mapping[str, View], faults: Mapping[str, Faults]) -> None:
        super().__init__(pa.record_batch([]))
        self.views, self.faults = views, faults

    def afresh(self) -> "BoundedDatabase":
        return BoundedDatabase(self.views, self.faults)

    def view(self, name: str, fields: Iterable[Field], max_rows: int) -> BoundedTable | None:
        """With the columns of the context that are among `fields`."""
        if name not in self.views:
            return None
        view = self.once(name, lambda: (v := self.views[name])._replace(table=v.table.afresh()))
        table, own = view.table.capped(max_rows), {*view.table.rows.schema.names}
        names = tuple(dict.fromkeys(field.name for field in fields if field.name not in own))

        def joined() -> BoundedTable:
            above = self.once((name, "above"), view.above).select(names).take(table.owners)
            return table.with_rows(
                _beside(table.rows, dict(zip(names, above.columns, strict=True)))
            )

        return table.once(("beside", names), joined) if names else table


def _beside(rows: pa.RecordBatch, more: Mapping[str, pa.Array]) -> pa.RecordBatch:
    return pa.record_batch([*rows.columns, *more.values()], [*rows.schema.names, *more])


def _places(rows: np.ndarray) -> pa.Array:
    return pa.array(rows, mask=rows < 0)


class _Rows(NamedTuple):
    """The rows of a table that hang from a unit, by parent and then in their keyed order."""

    batch: pa.RecordBatch
    """As they came."""
    order: np.ndarray
    hashes: np.ndarray
    keys: pa.Array | None
    """Of each row in `order`, if other tables refer to them."""
    more: dict[str, pa.Array]
    """Its counts of children, and the like."""

    def cells(self, name: str, rows: np.ndarray) -> pa.Array:
        if name in self.more:
            return self.more[name].take(_places(rows))
        return self.batch[name].take(pa.array(self.order).take(_places(rows)))


class _Join:
    def __init__(
        self, schema: RelationalSchema, public: Mapping[str, pa.RecordBatch], key: Key
    ) -> None:
        self._schema, self._public, self._key = schema, public, key
        self._linkage = Linkage(schema)
        self._tables: dict[str, _Rows] = {}
        self._dropped: dict[str, pa.Array] = {}
        """The keys of the other rows, whose children are no orphans."""
        self.faults: dict[str, Faults] = {}

    def _salt(self, *label: str) -> int:
        return int(self._key.generator(*label).integers(2**63))

    def _parents(self, table: Table, batch: pa.RecordBatch) -> tuple[np.ndarray, int]:
        """Each row's parent, and how many units have an orphan. The unit's own get a number."""
        if not table.parent:
            return Keys.of(batch, table.key).numbers(), 0
        own, above = Keys.of(batch, table.parent.columns), self._tables.get(table.parent.table)
        parents = own.among(above.keys if above else _NO_KEYS)
        if not len(lost := np.flatnonzero(parents == NONE)):
            return parents, 0
        others = self._dropped.get(table.parent.table, _NO_KEYS)
        orphans = lost[Keys(own.texts, own.places[lost]).among(others) == NONE]
        return parents, len(np.unique(units_of(table, batch.take(orphans)).numbers()))

    def _without_repeats(
        self, table: Table, keys: Keys, parents: np.ndarray, order: np.ndarray
    ) -> tuple[np.ndarray, int]:
        """A unit keeps the first of its rows with one key. A blank key repeats none."""
        numbers = keys.numbers()[order]
        twice = np.flatnonzero((numbers != NONE) & (np.bincount(numbers + 1)[numbers + 1] > 1))
        if not len(twice):
            return order, 0
        units = parents[order[twice]]
        if table.parent:
            units = self._linkage.ancestors(table.parent.table, self._schema.unit, units)
        later = np.ones(len(twice), bool)
        later[np.unique([units, numbers[twice]], axis=1, return_index=True)[1]] = False
        return np.delete(order, twice[later]), len(np.unique(units[later]))

    def add(self, table: Table, rows: pa.Table) -> None:
        batch, name = packed(rows), table.name
        parents, orphans = self._parents(table, batch)
        cells = batch.select([n for n in batch.schema.names if n != UNIT])
        hashes = scramble(hash_rows(cells, self._salt("order of the rows", name)))
        order, repeats, keys = np.flatnonzero(parents != NONE), 0, None
        order = order[keyed_order(parents[order], hashes[order])]
        if table.key:
            own = Keys.of(batch, table.key)
            order, repeats = self._without_repeats(table, own, parents, order)
        if cap := table.max_rows_per_parent:
            order = order[ranks_in_runs(firsts(parents[order])) < cap]
        if any(r.table == name for other in self._schema.private for r in other.references):
            keys, self._dropped[name] = (own.texts.take(own.places[order]), own.texts)
        self.faults[name] = Faults(0, orphans, repeats)
        self._tables[name] = _Rows(batch, order, hashes[order], keys, {})
        if table.parent:
            self._linkage.parents[name] = parents[order].astype(np.int64)
        self._check_one_unit(table)
        self._refer(table)

    def _check_one_unit(self, table: Table) -> None:
        rows = self._tables[table.name]
        for reference in table.to_ancestors if len(rows.order) else ():
            own, places = Keys.of(rows.batch, reference.columns), np.arange(len(rows.order))
            ancestors = self._linkage.ancestors(table.name, reference.table, places)
            named = own.among(self._tables[reference.table].keys)[rows.order]
            if ((named != ancestors) & ~own.is_blank[rows.order]).any():
                assert table.parent
                raise UserError(
                    f"A row of {table.name!r} belongs to two units: its {list(reference.columns)} "
                    f"names another row of {reference.table!r} than its "
                    f"{list(table.parent.columns)} leads to. Correct it, or leave one reference "
                    "out with its columns: --exclude TABLE.COLUMN does both.",
                    (0.0, 0.0),
                )

    def _refer(self, table: Table) -> None:
        rows = self._tables[table.name]
        for reference in filter(table.may_be_blank, table.within_unit):
            target = self._tables.get(reference.table)
            keys = target.keys if target else _NO_KEYS
            found = Keys.of(rows.batch, reference.columns).among(keys)[rows.order]
            rows.more[context.presence_field(reference).name] = pa.array(found != NONE)
        sources = context.public_sources(self._schema, table)
        for reference, source in zip(table.to_public, sources, strict=True):
            keys = Keys.of(self._public[source.table], reference.to, markers=False).cells
            found = Keys.of(rows.batch, reference.columns, markers=False).among(keys)
            if (found == NONE).any():
                found[(found == NONE) & ~Keys.of(rows.batch, reference.columns).is_blank] = DANGLING
            self._linkage.public[source.alias] = found[rows.order].astype(np.int64)

    def _count_children(self) -> None:
        for table in self._schema.private:
            if table.parent and (above := self._tables.get(table.parent.table)):
                parents = self._linkage.parents.get(table.name, np.zeros(0, np.int64))
                sizes = np.bincount(parents, minlength=len(above.order))
                above.more[context.count_field(table).name] = pa.array(sizes)
                self._linkage.samples[table.name] = np.where(sizes, np.cumsum(sizes) - sizes, NONE)

    def _context(self, table: Table, rows: np.ndarray, *, shared: bool) -> dict[str, pa.Array]:
        cells = {}
        for field, (source, name) in context.context_of(self._schema, table).items():
            if (source.through != table.name) != shared:
                continue
            places = self._linkage.rows_of(source, table.name, rows)
            if source.kind == "public":
                column = self._public[source.table][name]
                if len(column) < len(places) and storage.is_text(column.type):
                    column = column.dictionary_encode()
                cells[field.name] = column.take(_places(places))
            elif other := self._tables.get(source.table):
                cells[field.name] = other.cells(name, places)
            else:
                cells[field.name] = pa.nulls(len(rows), field.stored or pa.string())
        return cells

    def _shown(self, table: Table, order: PrivacyUnit) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows of a child that its units show, each one's unit, and the sizes of the groups."""
        assert table.parent
        above, own = self._tables[table.parent.table], self._tables[table.name]
        sizes = above.more[context.count_field(table).name].to_numpy()
        units = self._linkage.ancestors(
            table.parent.table, self._schema.unit, np.arange(len(sizes))
        )
        tickets = scramble(above.hashes ^ np.uint64(self._salt("the parent shown", table.name)))
        chosen = context.one_group_of_each(units, sizes, tickets)
        starts, sizes = self._linkage.samples[table.name][chosen], sizes[chosen]
        owners = np.repeat(np.arange(len(chosen)), sizes)
        ranks = np.arange(len(owners)) - (np.cumsum(sizes) - sizes)[owners]
        rows = starts[owners] + ranks
        if order.order and len(long := np.flatnonzero(sizes[owners] > MAX_CHOSEN_CAP)):
            pieces, lengths = [lambda: pa.table(own.batch)], sizes[sizes > MAX_CHOSEN_CAP]
            ranks[long] = ranks_in_run(
                order, pieces, own.order[rows[long]], lengths, MAX_CHOSEN_CAP
            )
        kept = ranks < MAX_CHOSEN_CAP
        return rows[kept], units[chosen][owners[kept]], sizes

    def _view(self, table: Table, order: PrivacyUnit) -> View:
        own, root = self._tables[table.name], self._tables[self._schema.unit]
        rows = units = np.arange(len(own.order))
        if table.parent:
            rows, units, sizes = self._shown(table, order)
        cells = {f.name: own.cells(f.name, rows) for f in context.fields_of(self._schema, table)}
        cells |= self._context(table, rows, shared=False)
        for source in context.public_sources(self._schema, table):
            cells[context.row_field(source.alias).name] = self._linkage.public[source.alias][rows]
        if own.keys is not None and table.parent:
            cells[KEY] = own.keys.take(rows)
        cells[PARENT.name] = hash_texts(root.keys).view(np.int64)[units] if root.keys else units
        batch = pa.record_batch(cells)
        if not table.parent:
            return View(BoundedTable(batch), lambda: pa.record_batch([]))
        bounded = BoundedTable(batch, sizes.clip(max=MAX_CHOSEN_CAP), sizes)
        above = pa.record_batch(self._context(table, rows[bounded.starts], shared=True))
        return View(bounded, lambda: above)

    def views(self, orders: Mapping[str, PrivacyUnit]) -> dict[str, View]:
        self._count_children()
        filled = (name for name, own in self._tables.items() if len(own.order))
        return {name: self._view(self._schema.tables[name], orders[name]) for name in filled}


def join(
    schema: RelationalSchema,
    pieces: Mapping[str, Sequence[pa.Table]],
    public: Mapping[str, pa.RecordBatch],
    orders: Mapping[str, PrivacyUnit],
    key: Key,
) -> BoundedDatabase:
    """From what `rows_by_unit` sent to one bucket. `orders` tell how times are read."""
    joined, blank = _Join(schema, public, key), {}
    for table in (own for own in schema.private if own.name in pieces):
        rows = pa.concat_tables(pieces[table.name])
        if rows.column_names == [BLANK_ROWS]:
            blank[table.name] = Faults(blank=int(rows[BLANK_ROWS].to_numpy().sum()))
        else:
            joined.add(table, rows)
    return BoundedDatabase(joined.views(orders), joined.faults | blank)


def by_unit(
    schema: RelationalSchema, tables: Mapping[str, pa.Table], count: int
) -> list[dict[str, list[pa.Table]]]:
    """About so many buckets of whole units."""
    located: dict[str, list[pa.RecordBatch]] = {}
    buckets: dict[int, dict[str, list[pa.Table]]] = {}
    for table in (own for own in schema.private if own.name in tables):
        batches = tables[table.name].to_batches(_BATCH_ROWS)
        if table.parent and not table.unit_columns:
            parent = schema.tables[table.parent.table]
            holders = [p for own in located[parent.name] for _, p in holders_by_key(parent, 1, own)]
            children = (p for own in batches for _, p in children_by_key(table, 1, own))
            batches = [*with_units(table, [*map(pa.table, holders)], map(pa.table, children))]
        located[table.name] = batches
        for bucket, part in (p for own in batches for p in rows_by_unit(table, count, own)):
            buckets.setdefault(bucket, {}).setdefault(table.name, []).append(pa.table(part))
    return [*buckets.values()]
