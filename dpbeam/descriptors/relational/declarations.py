"""What the user declares about a database, as in a TABLES.yaml. It is public."""

import os
import posixpath
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from dpbeam.descriptors.column_spec import read_flag
from dpbeam.descriptors.documents import check_version, in_file, load_yaml, normalized, read_local
from dpbeam.descriptors.schema import Schema
from dpbeam.descriptors.schema_files import load_schema
from dpbeam.errors import UserError, did_you_mean

VERSION = 1
_MAX_TABLES = 200
_SECTIONS = ("version", "unit", "tables")
_OF_TABLE = (
    *("path", "key", "references", "public"),
    *("order_by", "schema", "exclude", "max_rows_per_parent"),
)
_OF_REFERENCE = ("columns", "table", "to")


@dataclass(frozen=True)
class Reference:
    """A foreign key."""

    columns: tuple[str, ...]
    table: str
    to: tuple[str, ...] = ()
    """The columns of that table. By default, its key."""


@dataclass(frozen=True, kw_only=True)
class TableSpec:
    path: str | None = None
    """As it was written: relative to the file that holds it."""
    key: tuple[str, ...] = ()
    references: tuple[Reference, ...] = ()
    public: bool = False
    order_by: str | None = None
    schema: Schema = field(default_factory=Schema)
    exclude: tuple[str, ...] = ()
    max_rows_per_parent: int | None = None


@dataclass(frozen=True)
class Relations:
    tables: Mapping[str, TableSpec]
    unit: str | None = None

    def check_name(self, name: str, where: str) -> None:
        if name not in self.tables:
            hint = did_you_mean(name, self.tables) or f" The tables are {list(self.tables)}."
            raise UserError(f"{where} names {name!r}, but there is no such table.{hint}")

    def overridden(self, unit: str | None, public: Iterable[str] | str | None) -> "Relations":
        """With the options of a command or a call."""
        tables = dict(self.tables)
        for name in [public] if isinstance(public, str) else public or ():
            self.check_name(name, "--public-table")
            tables[name] = replace(tables[name], public=True)
        return Relations(tables, unit or self.unit)


RelationsLike: TypeAlias = Relations | Mapping[str, Any] | str | os.PathLike[str]


def check_table_count(count: int) -> None:
    if count > _MAX_TABLES:
        raise UserError(f"There are {count:,} tables, and the limit is {_MAX_TABLES}.")


def _entries(entry: Any, known: tuple[str, ...], what: str) -> Mapping[str, Any]:
    if not isinstance(entry, Mapping):
        raise UserError(f"{what} needs entries such as `{known[1]}: ...`. See docs/databases.md.")
    for name in (str(name) for name in entry if name not in known):
        hint = did_you_mean(name, known) or f" It takes {', '.join(known)}."
        raise UserError(f"{what} has an unknown entry {name!r}.{hint}")
    return entry


def _names(entry: Any, what: str) -> tuple[str, ...]:
    names = [entry] if isinstance(entry, str) and entry else entry or ()
    if not isinstance(names, list | tuple) or not all(isinstance(n, str | int) for n in names):
        raise UserError(f"{what} must be a name, or a list of names such as [a, b].")
    return tuple(map(str, names))


def _name(entry: Any, what: str) -> str | None:
    if len(names := _names(entry, what)) > 1:
        raise UserError(f"{what} takes one name, and has {len(names)}.")
    return names[0] if names else None


def _reference(entry: Any, table: str) -> Reference:
    what = f"A reference of {table!r}"
    entry = _entries(entry, _OF_REFERENCE, what)
    columns, target = _names(entry.get("columns"), what), _name(entry.get("table"), what)
    if not (columns and target):
        raise UserError(f"{what} needs both parts, as in `{{columns: [id], table: people}}`.")
    return Reference(columns, target, _names(entry.get("to"), what))


def _table(name: str, entry: Any, schema_at: Callable[[str], Schema]) -> TableSpec:
    entry = _entries(entry or {}, _OF_TABLE, f"The table {name!r}")
    references, cap = entry.get("references") or (), entry.get("max_rows_per_parent")
    if cap is not None and not (str(cap).isdecimal() and int(cap) > 0):
        raise UserError(
            f"max_rows_per_parent of {name!r} must be a whole number from 1, not {cap!r}. "
            "Leave it out to have a cap chosen privately."
        )
    try:
        public = read_flag(entry.get("public", False))
    except ValueError:
        raise UserError(f"`public` of {name!r} must be true or false.") from None
    schema = entry.get("schema") or None
    return TableSpec(
        path=_name(entry.get("path"), f"The path of {name!r}"),
        key=_names(entry.get("key"), f"The key of {name!r}"),
        references=tuple(
            _reference(own, name)
            for own in (references if isinstance(references, list | tuple) else [references])
        ),
        public=public,
        order_by=_name(entry.get("order_by"), f"order_by of {name!r}"),
        schema=schema_at(schema) if isinstance(schema, str) else load_schema(schema),
        exclude=_names(entry.get("exclude"), f"`exclude` of {name!r}"),
        max_rows_per_parent=cap and int(cap),
    )


def _relations(document: Any, schema_at: Callable[[str], Schema]) -> Relations:
    if isinstance(document, Mapping):
        check_version("list of tables", document.get("version", VERSION), VERSION)
    tables = _entries(document, _SECTIONS, "The list of tables").get("tables")
    if not (tables and isinstance(tables, Mapping)):
        raise UserError(
            "It needs a `tables:` section with an entry for each table, such as "
            "`people: {path: people.csv, key: [id]}`."
        )
    return Relations(
        {str(name): _table(str(name), entry, schema_at) for name, entry in tables.items()},
        _name(document.get("unit"), "`unit`"),
    )


def beside(file: str, path: str) -> str:
    """A path that `file` holds, as seen from here."""
    return path if "://" in path else posixpath.join(posixpath.dirname(file), path)


def parse_relations(content: bytes, name: str, read_schema: Callable[[str], Schema]) -> Relations:
    with in_file(name, "list of tables"):
        return _relations(load_yaml(content), lambda path: read_schema(beside(name, path)))


def load_relations(source: RelationsLike) -> Relations:
    """From a local TABLES.yaml, or from the same content as a dict."""
    if isinstance(source, Relations):
        return source
    if isinstance(source, Mapping):
        return _relations(normalized(source), load_schema)
    return parse_relations(read_local(source, "list of tables"), os.fspath(source), load_schema)
