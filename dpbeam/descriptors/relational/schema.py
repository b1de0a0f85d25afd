"""The relational schema: declarations that were checked against the tables' headers.

The private tables form a tree. Each row hangs from one parent, and so from one row of the unit.
"""

import functools
import graphlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from dpbeam.descriptors import storage
from dpbeam.descriptors.column_spec import DATETIMES
from dpbeam.descriptors.header import Field, Header
from dpbeam.descriptors.relational.declarations import (
    Reference,
    Relations,
    TableSpec,
    check_table_count,
)
from dpbeam.errors import UserError

_TIMES = "(date|time|timestamp|year|quarter|month|week|day|wave|period)"
_WITH_ITS_COLUMNS = "with its columns: --exclude TABLE.COLUMN does both"
_OF_TIMES = re.compile(rf"(?i)(?<![a-z]){_TIMES}(?![a-z])|{_TIMES}$|_at$")


@dataclass(frozen=True, kw_only=True)
class Table:
    name: str
    header: Header
    """Its columns in the output."""
    key: tuple[str, ...] = ()
    references: tuple[Reference, ...] = ()
    """As declared, each with its `to`."""
    public: bool = False
    parent: Reference | None = None
    to_ancestors: tuple[Reference, ...] = ()
    """References that repeat what the parent tells already."""
    within_unit: tuple[Reference, ...] = ()
    """References to other private rows, which hold the unit's key and so cannot leave it."""
    to_public: tuple[Reference, ...] = ()
    unit_columns: tuple[str, ...] = ()
    """Those that hold the unit's key, if it can be told without looking at the parent."""
    numbered: tuple[str, ...] = ()
    """The columns of its key that get fresh numbers."""
    order_by: str | None = None
    max_rows_per_parent: int | None = None

    @property
    def modelled(self) -> tuple[Field, ...]:
        references = (*self.references, *self.to_ancestors)
        keys = {*self.numbered, *(name for own in references for name in own.columns)}
        return tuple(field for field in self.header.fields if field.name not in keys)

    def field(self, name: str) -> Field:
        return self.header.fields[self.header.names.index(name)]

    def own_columns(self, reference: Reference) -> tuple[str, ...]:
        """Those of a reference that the parent does not settle."""
        above = (own for own in (self.parent, *self.to_ancestors) if own)
        settled = {name for own in above for name in own.columns}
        return tuple(name for name in reference.columns if name not in settled)

    def may_be_blank(self, reference: Reference) -> bool:
        return not any(self.field(n).required or n in self.key for n in self.own_columns(reference))


@dataclass(frozen=True)
class RelationalSchema:
    unit: str
    tables: Mapping[str, Table]
    """The public ones, and then each private one after those that it refers to."""

    @classmethod
    def of(cls, relations: Relations, headers: Mapping[str, Header]) -> "RelationalSchema":
        """Refuses what cannot be released under one guarantee."""
        check_table_count(len(headers))
        for name in relations.tables.keys() ^ headers.keys():
            lacks = "has no rows given" if name in relations.tables else "is not in `relations`"
            raise UserError(f"The table {name!r} {lacks}. Name the same tables in both.")
        tables = {name: _checked(name, relations, headers) for name in relations.tables}
        order, unit = _in_order(tables), _unit(relations, tables)
        done = {name: table for name, table in tables.items() if table.public}
        for name in order:
            linked = _linked(tables[name], relations.tables[name], cls(unit, done))
            done[name] = _keyed(linked, relations.tables[name])
        return cls(unit, done)

    @functools.cached_property
    def private(self) -> list[Table]:
        return [table for table in self.tables.values() if not table.public]

    @property
    def public(self) -> list[Table]:
        return [table for table in self.tables.values() if table.public]

    def children(self, name: str) -> list[Table]:
        return [table for table in self.private if table.parent and table.parent.table == name]

    def ancestors(self, table: Table) -> Iterator[Table]:
        """From its parent up."""
        while table.parent:
            table = self.tables[table.parent.table]
            yield table


def _kind(field: Field) -> str | None:
    """A column of whole numbers that has a blank is often stored as floats."""
    if field.stored is None:
        return None
    kind = storage.kind_of(field.stored) or "text"
    return "number" if kind in ("integer", "float") else kind


def _resolved(names: tuple[str, ...], header: Header, where: str) -> tuple[str, ...]:
    resolved = tuple(header.resolve(name, where) for name in names)
    if len(set(resolved)) < len(resolved):
        raise UserError(f"{where} names a column twice. Name each once.")
    return resolved


def _reference(
    name: str, own: Reference, relations: Relations, headers: Mapping[str, Header]
) -> Reference:
    where = f"The reference from {name!r} to {own.table!r}"
    relations.check_name(own.table, f"A reference of {name!r}")
    target, header = relations.tables[own.table], headers[own.table]
    key = _resolved(target.key, header, f"The key of {own.table!r}")
    columns = _resolved(own.columns, headers[name], where)
    to = _resolved(own.to, header, where) or (columns if {*columns} == {*key} else key)
    if not to:
        raise UserError(f"{where} needs a key to point at. Give {own.table!r} a `key`.")
    if len(columns) != len(to):
        raise UserError(f"{where} has the columns {list(columns)}, but that key is {list(to)}.")
    if relations.tables[name].public and not target.public:
        raise UserError(
            f"The public table {name!r} refers to the private table {own.table!r}, so a copy of it "
            "would release real keys. Make it private."
        )
    if {*to} == {*key}:
        columns, to = tuple(columns[to.index(part)] for part in key), key
    elif not target.public:
        raise UserError(f"{where} points at {list(to)}. Make that the key of {own.table!r}.")
    for mine, theirs in zip(columns, to, strict=True):
        (one,), (other,) = headers[name].select([mine]).fields, header.select([theirs]).fields
        if len({_kind(one), _kind(other)} - {None}) > 1:
            raise UserError(
                f"{where} joins {mine!r}, of type {one.stored}, to {theirs!r}, of type "
                f"{other.stored}. Store both as one type."
            )
    return Reference(columns, own.table, to)


def _checked(name: str, relations: Relations, headers: Mapping[str, Header]) -> Table:
    spec, whole = relations.tables[name], headers[name]
    key = _resolved(spec.key, whole, f"The key of {name!r}")
    references = (_reference(name, own, relations, headers) for own in spec.references)
    table = Table(
        name=name,
        header=whole,
        key=key,
        references=tuple(dict.fromkeys(references)),
        public=spec.public,
        max_rows_per_parent=spec.max_rows_per_parent,
    )
    try:
        header = spec.schema.select(whole, None, list(spec.exclude))
        order_by = spec.order_by and whole.resolve(spec.order_by, "order_by")
    except UserError as error:
        raise UserError(f"In {name!r}: {error}") from None
    targets = (
        _reference(other, own, relations, headers)
        for other, of in relations.tables.items()
        for own in of.references
        if own.table == name
    )
    keys = [*key, *(n for own in table.references for n in own.columns)]
    for column in (*keys, *(n for own in targets for n in own.to)):
        if column not in header.names:
            raise UserError(f"{column!r} is part of a key of {name!r}, so it cannot be left out.")
    return replace(table, header=header, order_by=order_by)


def _private_targets(table: Table, tables: Mapping[str, Table]) -> list[str]:
    return [own.table for own in table.references if not tables[own.table].public]


def _in_order(tables: Mapping[str, Table]) -> list[str]:
    graph = {name: _private_targets(own, tables) for name, own in tables.items() if not own.public}
    try:
        return list(graphlib.TopologicalSorter(graph).static_order())
    except graphlib.CycleError as error:
        raise UserError(
            f"The keys form a cycle: {' to '.join(map(repr, error.args[1][::-1]))}. Leave one of "
            f"those references out, {_WITH_ITS_COLUMNS}."
        ) from None


def _unit(relations: Relations, tables: Mapping[str, Table]) -> str:
    tops = [n for n, own in tables.items() if not (own.public or _private_targets(own, tables))]
    if relations.unit is not None:
        relations.check_name(relations.unit, "The unit")
    elif len(tops) != 1:
        found = f"{' and '.join(map(repr, tops))} hang from no other" if tops else "None is private"
        raise UserError(
            f"{found}. Name with --unit the table whose rows are the people or households to "
            "protect, and with --public-table each table that is about nobody."
        )
    unit = relations.unit or tops[0]
    if tables[unit].public:
        raise UserError(f"{unit!r} is the unit, so it cannot be public. Choose one or the other.")
    for name in (name for name in tops if name != unit):
        raise UserError(
            f"The private table {name!r} does not hang from the unit {unit!r}. Give it a reference "
            f"that leads there, leave it out with --exclude, or choose another unit. If it is "
            f"about nobody, pass --public-table {name!r}: it is then copied as it is."
        )
    if not tables[unit].key:
        raise UserError(f"The unit {unit!r} needs a key, to tell its rows apart. Declare one.")
    return unit


def _unit_columns(reference: Reference, above: RelationalSchema) -> tuple[str, ...]:
    """The columns of a reference that hold the unit's key, if any do."""
    mine = dict(zip(reference.to, reference.columns, strict=True))
    theirs = above.tables[reference.table].unit_columns
    return tuple(mine[name] for name in theirs) if mine.keys() >= {*theirs} else ()


def _implied(table: Table, spec: TableSpec, above: RelationalSchema) -> Iterator[Reference]:
    """A column that is named as an ancestor's foreign key holds real keys, declared or not."""
    free = {f.name for f in table.modelled if spec.schema.spec(f.name).type in (None, "id")}
    for ancestor in above.ancestors(table):
        if ancestor.parent and free >= {*ancestor.parent.columns}:
            free -= {*ancestor.parent.columns}
            yield ancestor.parent


def _under(parent: Reference, table: Table, spec: TableSpec, above: RelationalSchema) -> Table:
    """With this parent, and each other private reference by its kind."""
    others = [r for r in table.references if r != parent and not above.tables[r.table].public]
    table = replace(table, parent=parent, unit_columns=_unit_columns(parent, above))
    further = [ancestor.name for ancestor in above.ancestors(table)][1:]
    repeated = {own.table: own for own in others[::-1] if own.table in further}
    table = replace(table, to_ancestors=(*repeated.values(), *_implied(table, spec, above)))
    return replace(table, within_unit=tuple(r for r in others if r not in table.to_ancestors))


def _with_parent(table: Table, spec: TableSpec, above: RelationalSchema) -> Table:
    """A reference that cannot be blank comes first, the deepest of them; else the first listed.
    One is passed over if another could then leave the unit."""

    def rank(own: Reference) -> int:
        is_sure = all(name in table.key or table.field(name).required for name in own.columns)
        return is_sure * (-1 - len([*above.ancestors(above.tables[own.table])]))

    def leaving(own: Table) -> list[Reference]:
        mine = own.unit_columns
        return [r for r in own.within_unit if not mine or _unit_columns(r, above) != mine]

    private = sorted((r for r in table.references if not above.tables[r.table].public), key=rank)
    if not (options := [_under(own, table, spec, above) for own in private]):
        return replace(table, unit_columns=table.key)
    for own in leaving(chosen := min(options, key=lambda option: bool(leaving(option)))):
        raise UserError(
            f"A row of {table.name!r} can belong to two units: one through "
            f"{list(private[0].columns)} to {private[0].table!r}, and another through "
            f"{list(own.columns)} to {own.table!r}. Leave one reference out, "
            f"{_WITH_ITS_COLUMNS}. Only the unit that stays is then protected in those rows."
        )
    return chosen


def _linked(table: Table, spec: TableSpec, above: RelationalSchema) -> Table:
    table = _with_parent(table, spec, above)
    public = [own for own in table.references if above.tables[own.table].public]
    taken: set[str] = set()
    for own in (*table.within_unit, *public):
        columns = table.own_columns(own)
        is_whole = columns == own.columns or (columns and own in table.within_unit)
        if not (_is_inherited(own, table, above) or (is_whole and taken.isdisjoint(columns))):
            raise UserError(
                f"The reference from {table.name!r} to {own.table!r} shares a column with another. "
                "Leave one of them out."
            )
        taken |= {*columns}
    return replace(table, to_public=tuple(own for own in public if table.own_columns(own)))


def _is_inherited(reference: Reference, table: Table, above: RelationalSchema) -> bool:
    """Whether the parent has the same reference to a public table, in columns of its key."""
    if not table.parent:
        return False
    theirs = dict(zip(table.parent.columns, table.parent.to, strict=True))
    same = replace(reference, columns=tuple(theirs.get(name, "") for name in reference.columns))
    return same in above.tables[table.parent.table].references


def _keyed(table: Table, spec: TableSpec) -> Table:
    """A time in a child's key is data. Any other column that is the key's alone is numbered."""
    own = [field for field in table.modelled if field.name in table.key]
    has_parent = bool(table.parent and {*table.parent.columns} <= {*table.key})

    def is_data(field: Field) -> bool:
        declared, stored = spec.schema.spec(field.name).type, storage.kind_of(field.stored)
        if declared or field.name == table.order_by:
            return declared != "id"
        return stored in DATETIMES or bool(_OF_TIMES.search(field.name))

    data = [field.name for field in own if is_data(field)]
    numbered = tuple(field.name for field in own if field.name not in data)
    if not (numbered or has_parent):
        numbered, data = tuple(data), []
    if table.key and not (numbered or has_parent):
        raise UserError(
            f"The key of {table.name!r} holds neither its parent's key nor a column of its own, so "
            "new rows cannot keep it unique. Add a column that numbers the rows."
        )
    times = [name for name in data if _OF_TIMES.search(name) and not numbered]
    table = replace(table, numbered=numbered, order_by=table.order_by or next(iter(times), None))
    if not table.parent and (table.order_by or table.max_rows_per_parent):
        raise UserError(
            f"{table.name!r} is the unit, and has no parent. Leave out its order_by and "
            "max_rows_per_parent."
        )
    if table.order_by and table.order_by not in [field.name for field in table.modelled]:
        raise UserError(
            f"order_by of {table.name!r} names {table.order_by!r}, which gets fresh ids or is "
            "left out. Name a time, a date or a position."
        )
    if table.parent and table.key and {*table.key} <= {*table.parent.columns}:
        return replace(table, max_rows_per_parent=1)
    return table
