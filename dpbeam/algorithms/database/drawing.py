"""Draws whole units, table by table, each row beside its context. This is post-processing."""

import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pyarrow as pa

from dpbeam.algorithms.database.donors import ANY, Choice, Pool, Slots
from dpbeam.algorithms.database.public import PublicTable
from dpbeam.algorithms.database.tables import ReferenceModel, RelatedTable
from dpbeam.algorithms.relational.tree import GroupSizes
from dpbeam.algorithms.synthesis.sampling import Unfinished
from dpbeam.descriptors.draft import Draft
from dpbeam.descriptors.relational import context
from dpbeam.descriptors.relational.context import NONE, Linkage, Source, qualified
from dpbeam.descriptors.relational.declarations import Reference
from dpbeam.descriptors.relational.schema import RelationalSchema, Table
from dpbeam.privacy.hashing import firsts

_LEAST_POOL, _POOL_CELLS, _FEW_STEPS = (40_000, 150_000), 6_000_000, 3
"""Each step leaves a slot fewer donors, so many steps need many."""


def _taken(values: np.ndarray, rows: np.ndarray, blank: float) -> np.ndarray:
    return np.append(values, blank).astype(values.dtype).take(rows)


def _codes(draft: Draft, attribute: str, rows: np.ndarray) -> np.ndarray:
    """Where there is no row, they are those of a blank cell."""
    column = draft.columns[attribute.partition("\x1f")[0]]
    part = [own.name for own in column.attributes].index(attribute)
    return _taken(draft.codes[attribute], rows, column.codes_of_blank[part])


class RowPool:
    """A draw from one table's model, for donors."""

    def __init__(self, own: RelatedTable, rows: int, rng: np.random.Generator) -> None:
        merges = own.model.compression.merges
        columns = self.columns = dict(zip(merges, own.model.graph.sample(rows, rng), strict=True))

        def codes(name: str) -> np.ndarray:
            """One original code stands for each compressed one."""
            compressed, originals = np.unique(merges[name].mapping, return_index=True)
            codes = np.arange(len(merges[name].members))
            return originals.take(np.searchsorted(compressed, codes), mode="clip").take(
                columns[name]
            )

        self.pool = Pool(np.ones(rows), functools.cache(codes))


class Drawing:
    """Some units, as far as they are drawn."""

    def __init__(
        self,
        schema: RelationalSchema,
        public: Mapping[str, PublicTable],
        units: int,
        rng: np.random.Generator,
        *,
        fits: bool = False,
    ) -> None:
        """`fits` is as in `Calibration.apply`."""
        self.schema, self.public, self.rng, self._fits = schema, public, rng, fits
        self.linkage, self.rows = Linkage(schema), {schema.unit: units}
        self.drafts: dict[str, Draft] = {}
        self.within: dict[tuple[str, Reference], np.ndarray] = {}
        """For each reference within the unit, the row that it points at."""
        self._sizes: dict[str, np.ndarray] = {}
        """How many children each parent has, though a trial may draw fewer."""

    def units_of(self, name: str) -> np.ndarray:
        return self.linkage.ancestors(name, self.schema.unit, np.arange(self.rows[name]))

    def _draft_of(self, source: Source) -> Draft:
        is_public = source.kind == "public"
        return self.public[source.table].draft if is_public else self.drafts[source.table]

    def _sources(self, table: Table) -> dict[str, Source]:
        columns = context.context_of(self.schema, table)
        return {field.name: source for field, (source, _) in columns.items()}

    def slots(self, table: Table, rows: np.ndarray | None = None) -> Slots:
        """All of a table's rows; or these, as if they had no siblings."""
        name, sources = table.name, self._sources(table)
        parents = self.linkage.parents.get(name) if rows is None else None
        places = np.arange(self.rows[name]) if rows is None else rows
        rows_of = functools.cache(lambda source: self.linkage.rows_of(source, name, places))

        def codes(attribute: str) -> np.ndarray:
            if not (source := sources.get(attribute.partition("\x1f")[0])):
                return self.drafts[name].codes[attribute][places]
            bare = attribute.removeprefix(qualified(source.alias, ""))
            return _codes(self._draft_of(source), bare, rows_of(source))

        return Slots(np.arange(len(places)) if parents is None else parents, codes)

    def _inherited(self, table: Table, own: RelatedTable) -> Draft:
        descriptor, codes = own.model.compression.descriptor, self.slots(table).codes
        draft, sources = (
            Draft(descriptor.by_name, {}, {}, self.rows[table.name]),
            self._sources(table),
        )
        for name in descriptor.inherited:
            column, source = descriptor.by_name[name], sources[name]
            draft.codes |= {a.name: codes(a.name) for a in column.attributes}
            if column.binned:
                above, bare = self._draft_of(source), name.removeprefix(qualified(source.alias, ""))
                above.settle([bare], self.rng)
                rows = self.linkage.rows_of(source, table.name, np.arange(draft.rows))
                draft.amounts[name] = _taken(above.amounts[bare], rows, np.nan)
        return draft

    def _sizes_of(self, table: Table, own: RelatedTable) -> np.ndarray:
        """What each parent's row says, as far as the table's keys allow."""
        assert table.parent
        parent, name = table.parent.table, context.count_field(table).name
        if not self.rows[parent]:
            return np.zeros(0, np.int64)
        self.drafts[parent].settle([name], self.rng)
        sizes = np.nan_to_num(self.drafts[parent].amounts[name]).astype(np.int64)
        if own.child and own.child.sequence:
            sizes = sizes.clip(max=len(own.child.sizes.weights))
        for reference in table.within_unit:
            if not table.may_be_blank(reference):
                sizes *= np.isin(self.units_of(parent), self.units_of(reference.table))
        return sizes.clip(0, table.max_rows_per_parent)

    def open(
        self, table: Table, own: RelatedTable, most: int | None = None, *, as_counted: bool = False
    ) -> None:
        """Makes a child's slots: up to `most` of each parent or, `as_counted`, of one in a unit."""
        if not table.parent:
            return
        sizes = self._sizes[table.name] = self._sizes_of(table, own)
        if as_counted:
            units, tickets = self.units_of(table.parent.table), self.rng.random(len(sizes))
            sizes = sizes * np.isin(
                np.arange(len(sizes)), context.one_group_of_each(units, sizes, tickets)
            )
        self._link(table, np.repeat(np.arange(len(sizes)), sizes.clip(0, most)))

    def _link(self, table: Table, parents: np.ndarray) -> None:
        assert table.parent
        sizes = np.bincount(parents, minlength=self.rows[table.parent.table])
        samples = np.cumsum(sizes) - sizes + (self.rng.random(len(sizes)) * sizes).astype(np.int64)
        self.linkage.parents[table.name], self.rows[table.name] = parents, len(parents)
        self.linkage.samples[table.name] = np.where(sizes, samples, NONE)

    def public_choice(self, table: Table, own: ReferenceModel) -> tuple[Choice, np.ndarray]:
        """With its matches made; and the public row of each donor."""
        (source,) = (s for s in context.public_sources(self.schema, table) if s.alias == own.alias)
        donors, draft = np.flatnonzero(own.weights), self._draft_of(source)
        rows = np.where(donors < len(own.weights) - 1, donors, NONE)

        def codes(attribute: str) -> np.ndarray:
            return _codes(draft, attribute.removeprefix(qualified(own.alias, "")), rows)

        slots = self.slots(table)
        choice = Choice(Pool(own.weights[donors], codes), slots, self.rng)
        for match in own.matches:
            is_held = self.rng.random(len(slots.parents)) < match.share
            wanted = np.where(is_held, slots.codes(match.given), ANY)
            choice.match(wanted, _taken(match.offered, rows, ANY))
        return choice, rows

    def refer(self, own: ReferenceModel, choice: Choice, rows: np.ndarray) -> None:
        donors = choice.donors()
        donors = choice.apart(donors, rows != NONE) if own.is_distinct else donors
        self.linkage.public[own.alias] = rows[donors]

    def _refer_to_public(self, table: Table, references: Sequence[ReferenceModel]) -> None:
        for own in references:
            choice, rows = self.public_choice(table, own)
            choice.take(own.steps)
            self.refer(own, choice, rows)

    def size_classes(self, table: Table, sizes: GroupSizes, rows: np.ndarray) -> np.ndarray:
        classes = np.searchsorted(sizes.classes, self._sizes[table.name], "right") - 1
        return classes[self.linkage.parents[table.name][rows]]

    def row_pool(self, table: Table, own: RelatedTable, steps: int) -> RowPool:
        is_plain = not (table.parent or steps or own.model.compression.descriptor.inherited)
        least = np.clip(_POOL_CELLS // len(own.model.compression.merges), *_LEAST_POOL)
        least = least if steps > _FEW_STEPS else _LEAST_POOL[0] * (not is_plain)
        return RowPool(own, max(self.rows[table.name], int(least)), self.rng)

    def row_choice(
        self, table: Table, own: RelatedTable, pool: RowPool, rows: np.ndarray | None = None
    ) -> Choice:
        """With donors that agree on what the model has of the context: the group's size, and
        whether an inherited column has a value."""
        slots, compression = self.slots(table, rows), own.model.compression
        choice, descriptor = Choice(pool.pool, slots, self.rng), compression.descriptor
        wanted = {
            a.name: slots.codes(a.name)
            for name in descriptor.inherited
            for a in descriptor.by_name[name].attributes
            if compression.domain[a.name] > 1
        }
        if own.child:
            places = np.arange(len(slots.parents)) if rows is None else rows
            wanted[own.child.sizes.attribute] = self.size_classes(table, own.child.sizes, places)
        for name, codes in wanted.items():
            choice.match(compression.merges[name].mapping.take(codes), pool.columns[name])
        return choice

    def _unordered(self, table: Table, own: RelatedTable) -> Callable[[np.ndarray | None], Draft]:
        pool = self.row_pool(table, own, len(own.ties.steps))

        def draw(rows: np.ndarray | None) -> Draft:
            choice = self.row_choice(table, own, pool, rows)
            choice.take(own.ties.steps)
            donors = choice.donors()
            columns = [codes.take(donors) for codes in pool.columns.values()]
            return own.model.compression.uncompress(columns, self.rng)

        return draw

    def _ordered(
        self, table: Table, own: RelatedTable, inherited: Draft
    ) -> Callable[[np.ndarray | None], Draft]:
        assert own.child and own.child.sequence
        starts = np.flatnonzero(firsts(self.linkage.parents[table.name]))
        parents, sizes = inherited.take(starts), np.diff(starts, append=inherited.rows)
        parents.codes[own.child.sizes.attribute] = self.size_classes(table, own.child.sizes, starts)
        draft, again = own.child.sequence.draw(own.model.compression, parents, sizes, self.rng)
        return lambda rows: draft.copy() if rows is None else again(rows)

    def draw_columns(self, table: Table, own: RelatedTable) -> None:
        if not own.sampler:
            return
        if not self.rows[table.name]:
            self.drafts[table.name] = Draft.empty(own.sampler.descriptor.columns)
            return
        inherited, is_history = self._inherited(table, own), own.child and own.child.sequence
        draw = self._ordered(table, own, inherited) if is_history else self._unordered(table, own)

        def calibrated(rows: np.ndarray | None) -> Draft:
            draft = draw(rows)
            draft.update(inherited.copy() if rows is None else inherited.take(rows))
            return own.model.calibrate(draft, self.rng, is_whole=rows is None, fits=self._fits)

        rows = Unfinished(len(own.sampler.root.nodes) - 1, calibrated(None), calibrated)
        self.drafts[table.name] = own.sampler.finish(rows, self.rng)

    def _refer_within(self, table: Table, reference: Reference) -> np.ndarray:
        """Any row of that table in the same unit."""
        sizes = np.bincount(self.units_of(reference.table), minlength=self.rows[self.schema.unit])
        units = self.units_of(table.name)
        rows = (np.cumsum(sizes) - sizes)[units] + self.rng.integers(sizes[units].clip(1))
        is_given = sizes[units] > 0
        if table.may_be_blank(reference):
            draft, name = self.drafts[table.name], context.presence_field(reference).name
            is_given &= draft.codes[name] == draft.columns[name].encode(pa.array([True]))[0][0]
        return np.where(is_given, rows, NONE)

    def _drop_repeated_keys(self, table: Table) -> None:
        """For a key that has no fresh number in it."""
        name, parts = table.name, [self.linkage.parents[table.name]]
        aliases = [source.alias for source in context.public_sources(self.schema, table)]
        chosen = dict(zip(table.to_public, map(self.linkage.public.get, aliases), strict=True))
        chosen |= {own: self.within[name, own] for own in table.within_unit}
        parts += [rows for own, rows in chosen.items() if {*own.columns} <= {*table.key}]  # type: ignore[misc]
        for column in (own.name for own in table.modelled if own.name in table.key):
            (draft := self.drafts[name]).settle([column], self.rng)
            parts.append(np.nan_to_num(draft.amounts.get(column, draft.codes[column]), nan=np.inf))
        order = np.lexsort(parts)
        kept = np.sort(order[np.logical_or.reduce([firsts(own[order]) for own in parts])])
        if len(kept) < len(order):
            self._link(table, parts[0][kept])
            self.drafts |= {name: self.drafts[name].take(kept)} if name in self.drafts else {}
            self.linkage.public |= {own: self.linkage.public[own][kept] for own in aliases}
            self.within |= {(name, own): self.within[name, own][kept] for own in table.within_unit}

    def add(self, table: Table, own: RelatedTable, most: int | None = None) -> None:
        """The tables before it must be there. A trial may draw only `most` rows of each parent."""
        self.open(table, own, most)
        references = own.ties.references
        if not self.rows[table.name]:
            self.linkage.public |= {each.alias: np.zeros(0, np.int64) for each in references}
            references = ()
        self._refer_to_public(table, () if table.order_by else references)
        self.draw_columns(table, own)
        self._refer_to_public(table, references if table.order_by else ())
        for reference in table.within_unit:
            self.within[table.name, reference] = self._refer_within(table, reference)
        if table.parent and table.key and not table.numbered and self.rows[table.name]:
            self._drop_repeated_keys(table)

    def counted_weights(self, table: Table, cap: int) -> np.ndarray:
        """In proportion to each row's chance of being one that the statistics read."""
        if not table.parent:
            return np.ones(self.rows[table.name])
        parents, units = self.linkage.parents[table.name], self.units_of(table.parent.table)
        sizes = np.bincount(parents, minlength=len(units))
        groups = np.bincount(units, sizes > 0)[units]
        return (np.minimum(cap / sizes.clip(1), 1) / groups.clip(1))[parents]
