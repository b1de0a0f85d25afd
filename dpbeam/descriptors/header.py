"""The public facts about a table: its columns' names and stored types."""

import dataclasses
import fnmatch
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from dpbeam.descriptors import storage
from dpbeam.descriptors.unicode import nfc
from dpbeam.errors import UserError, did_you_mean

MAX_COLUMNS, MAX_LEVELS = 1_000, 10_000


def assumed_mark(separator: str | None) -> str:
    """The decimal mark of cells that fit both, by their file's separator."""
    return "," if separator == ";" else "."


@dataclass(frozen=True)
class Field:
    name: str
    stored: pa.DataType | None = None
    """None where the file stores no types, as in a CSV. The cells then arrive as strings."""
    required: bool = False
    label: str | None = None
    """The header's own text, if that was blank or repeated and `name` stands in for it."""
    is_object: bool = dataclasses.field(default=False, compare=False)
    """Whether its cells were Python objects, each of which is read with its type."""
    levels: tuple[str, ...] = dataclasses.field(default=(), compare=False, repr=False)
    """An ordered dictionary's values, from low to high. They are private: only the order of those
    that a job has released may come out."""


@dataclass(frozen=True)
class Header:
    fields: tuple[Field, ...]
    separator: str | None = None
    """Of a CSV."""
    encoding: str | None = None

    def __post_init__(self) -> None:
        for name, count in Counter(self.names).items():
            if count > 1:
                raise UserError(f"{count} columns are named {name!r}. Give each its own name.")

    @classmethod
    def of(cls, columns: pa.Schema | Sequence[str]) -> "Header":
        """From an Arrow schema, whose metadata is dropped, or the names of untyped columns."""
        if isinstance(columns, pa.Schema):
            return cls(tuple(Field(f.name, storage.plain(f.type), not f.nullable) for f in columns))
        return cls(tuple(Field(name) for name in columns))

    @property
    def names(self) -> list[str]:
        return [field.name for field in self.fields]

    def with_levels(self, table: pa.Table) -> "Header":
        """With those of this table's ordered columns."""

        def levels(name: str) -> tuple[str, ...]:
            chunks = (storage.distinct_cells(own, trim=False)[0] for own in table[name].chunks)
            longest = max(chunks, key=len, default=pa.nulls(0)).drop_null()
            return tuple(longest[:MAX_LEVELS].to_pylist())

        fields = (
            replace(own, levels=levels(own.name)) if storage.is_ordered(own.stored) else own
            for own in self.fields
        )
        return replace(self, fields=tuple(fields))

    def published(self) -> "Header":
        """Without the levels."""
        return replace(self, fields=tuple(replace(own, levels=()) for own in self.fields))

    def check_names(self, names: Sequence[str], where: str) -> None:
        known = self.names
        for name in names:
            if name not in known:
                shown = ", ".join(map(repr, known[:20])) + (", ..." if len(known) > 20 else "")
                hint = did_you_mean(name, known) or f" Its columns are {shown}."
                raise UserError(f"{where} names {name!r}, but the table has no such column.{hint}")

    def _matching(self, name: str) -> list[str]:
        """By name first. Letter case and outer spaces are forgiven where only one column fits."""
        known, loose = self.names, nfc(name).strip().casefold()
        if name in known:
            return [name]
        if len(alike := [n for n in known if nfc(n).strip().casefold() == loose]) == 1:
            return alike
        if span := re.fullmatch(r"#?([0-9]{1,9})(?:-([0-9]{1,9}))?", loose):
            first, last = int(span[1]), int(span[2] or span[1])
            if not 1 <= first <= last <= len(known):
                raise UserError(f"There is no column {name}. Positions run from 1 to {len(known)}.")
            return known[first - 1 : last]
        is_glob = any(sign in name for sign in "*?[")
        return [n for n in known if is_glob and fnmatch.fnmatchcase(n.casefold(), loose)] or [name]

    def resolve_all(self, names: Sequence[str], where: str) -> list[str]:
        """Each may be a name, a position, a range of positions or a glob."""
        names = [names] if isinstance(names, str) else names
        resolved = [found for name in names for found in self._matching(str(name))]
        self.check_names(resolved, where)
        return resolved

    def resolve(self, name: str, where: str) -> str:
        if len(found := self.resolve_all([name], where)) > 1:
            raise UserError(f"{where} takes one column, and {name!r} fits {len(found)}. Name one.")
        return found[0]

    def select(self, columns: Sequence[str] | None = None, exclude: Sequence[str] = ()) -> "Header":
        """The columns that a job works on, in the table's order."""
        kept = set(self.names if columns is None else self.resolve_all(columns, "--columns"))
        kept -= set(self.resolve_all(exclude, "--exclude"))
        fields = tuple(field for field in self.fields if field.name in kept)
        if not fields:
            raise UserError("No column is left to work on. Leave at least one in.")
        if len(fields) > MAX_COLUMNS:
            raise UserError(
                f"The table has {len(fields):,} columns, and the limit is {MAX_COLUMNS:,}. "
                "Choose some with --columns."
            )
        for field in fields:
            if field.stored is not None and not storage.is_supported(field.stored):
                kind = "nested" if pa.types.is_nested(field.stored) else f"of type {field.stored}"
                raise UserError(
                    f"Column {field.name!r} is {kind}, which dpbeam cannot model. "
                    f"Flatten it, or leave it out with --exclude {field.name!r}."
                )
        return replace(self, fields=fields)

    @property
    def assumed_public(self) -> tuple[str, ...]:
        facts = ["column names"]
        if any(field.stored is not None for field in self.fields):
            facts.append("stored column types")
        if any(storage.is_ordered(own.stored) for own in self.fields):
            facts.append("which of two values comes first in an ordered category")
        if self.separator is not None:
            facts.append(f"the separator ({self.separator!r}) and the line that holds the header")
        if self.encoding is not None:
            facts.append(f"the encoding ({self.encoding})")
        return tuple(facts)
