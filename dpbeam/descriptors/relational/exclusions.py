"""Leaves tables and columns out of a database, with the references that need them."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from dpbeam.descriptors.header import Header
from dpbeam.descriptors.relational.declarations import Relations, TableSpec
from dpbeam.errors import UserError


def _without(
    spec: TableSpec, header: Header, names: list[str], gone: Mapping[str, bool]
) -> TableSpec:
    """`gone` tells whether each table that is left out was public."""

    def resolved(columns: Iterable[str]) -> set[str]:
        return {*header.resolve_all([*columns], "A key")}

    excluded = {*header.resolve_all(names, "--exclude")}
    kept = [
        r for r in spec.references if r.table not in gone and not excluded & resolved(r.columns)
    ]
    lost = (r for r in spec.references if r not in kept and not gone.get(r.table))
    needed = resolved([*spec.key, *(name for own in kept for name in own.columns)])
    # The rest of a lost reference would be modelled as data, and may hold real keys.
    excluded |= resolved(name for own in lost for name in own.columns) - needed
    return replace(spec, references=tuple(kept), exclude=(*spec.exclude, *sorted(excluded)))


def without(relations: Relations, headers: Mapping[str, Header], names: Iterable[str]) -> Relations:
    """Each name is TABLE or TABLE.COLUMN."""
    gone, columns = {}, {name: list[str]() for name in relations.tables}
    for name in names:
        if name not in columns and (able := [t for t in columns if name.startswith(f"{t}.")]):
            table = max(able, key=len)
            columns[table].append(name.removeprefix(f"{table}."))
        else:
            relations.check_name(name, "--exclude, which takes TABLE or TABLE.COLUMN,")
            gone[name] = relations.tables[name].public
    tables = {}
    for name in (name for name in columns if name not in gone):
        try:
            tables[name] = _without(relations.tables[name], headers[name], columns[name], gone)
        except UserError as error:
            raise UserError(f"In {name!r}: {error}") from None
    if not tables:
        raise UserError("--exclude leaves no table. Leave at least one in.")
    return replace(relations, tables=tables)
