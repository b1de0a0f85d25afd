"""Which column is a quasi-identifier, which is sensitive, and who a person is."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from dpbeam.descriptors import storage
from dpbeam.descriptors.axes import Axis, axis_of, texts_of
from dpbeam.descriptors.header import Field, Header
from dpbeam.descriptors.hierarchy import Hierarchy, HierarchyLike, load_hierarchy
from dpbeam.descriptors.schema import Schema
from dpbeam.descriptors.schema_files import SchemaLike, load_schema
from dpbeam.errors import UserError
from dpbeam.privacy.hashing import hash_texts


def _names(names: Sequence[str] | str | None) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(map(str, names or ()))


@dataclass(frozen=True, kw_only=True)
class Roles:
    """Which column is what. Every other column is dropped."""

    quasi_identifiers: tuple[str, ...]
    sensitive: str
    person_id: str | None
    keep: tuple[str, ...]
    time_column: str | None
    schema: Schema
    hierarchies: Mapping[str, Hierarchy]
    header: Header | None = None
    """The header of the columns named above. `bound` sets it."""

    @classmethod
    def of(
        cls,
        quasi_identifiers: Sequence[str] | str,
        sensitive: str,
        person_id: str | None = None,
        keep: Sequence[str] | str | None = None,
        schema: SchemaLike = None,
        hierarchies: Mapping[str, HierarchyLike] | None = None,
        time_column: str | None = None,
    ) -> "Roles":
        roles = cls(
            quasi_identifiers=_names(quasi_identifiers),
            sensitive=str(sensitive),
            person_id=None if person_id is None else str(person_id),
            keep=_names(keep),
            time_column=time_column,
            schema=load_schema(schema),
            hierarchies={name: load_hierarchy(h) for name, h in (hierarchies or {}).items()},
        )
        roles.schema.warn_of_rules("anonymize")
        if not roles.quasi_identifiers:
            raise UserError("No quasi-identifier is named. Give the columns to generalise.")
        roles._check()
        return roles

    @property
    def carried(self) -> tuple[str, ...]:
        return (self.sensitive, *self.keep)

    @property
    def released(self) -> tuple[str, ...]:
        return (*self.quasi_identifiers, *self.carried)

    @property
    def names(self) -> list[str]:
        """The columns to read."""
        others = (name for name in (self.person_id, self.time_column) if name is not None)
        return list(dict.fromkeys([*self.released, *others]))

    def _check(self) -> None:
        for name, count in Counter([*self.released, self.person_id]).items():
            if count > 1:
                raise UserError(
                    f"The column {name!r} is named twice among the quasi-identifiers, the "
                    "sensitive column, the person id and the kept columns. Give it one role."
                )

    def bound(self, header: Header) -> "Roles":
        """The roles among a table's columns. Case is forgiven, and an absent column refused."""
        find, find_all = header.resolve, header.resolve_all
        roles = replace(
            self,
            quasi_identifiers=tuple(find_all(self.quasi_identifiers, "--quasi-identifiers")),
            sensitive=find(self.sensitive, "--sensitive"),
            person_id=None if self.person_id is None else find(self.person_id, "--person-id"),
            keep=tuple(find_all(self.keep, "--keep")),
            time_column=self.time_column and find(self.time_column, "--time-column"),
            hierarchies={find(name, "--hierarchy"): h for name, h in self.hierarchies.items()},
        )
        roles._check()
        for name in roles.hierarchies:
            if name not in roles.released:
                raise UserError(f"{name!r} has a hierarchy, but no role. Name it, or remove that.")
        for name in roles.released:
            if self.schema.spec(name).type == "drop":
                raise UserError(f"The schema drops {name!r}. Give it a type, or leave it out here.")
        self.schema.check_names(header)
        read = header.select(roles.names)
        self.schema.only(read.select(roles.released)).select(read)  # refuses types that misfit
        return replace(roles, header=read)

    @property
    def columns(self) -> Header:
        assert self.header, "the roles are not bound to a table yet"
        return self.header

    def field(self, name: str) -> Field:
        return self.columns.fields[self.columns.names.index(name)]

    def axis(self, name: str, sample: pa.RecordBatch | None = None) -> Axis:
        cells = None if sample is None else storage.column_of(sample, name)
        spec, hierarchy = self.schema.spec(name), self.hierarchies.get(name)
        return axis_of(self.field(name), spec, hierarchy, cells, self.columns.separator)

    def people(self, batch: pa.RecordBatch) -> pa.Array | None:
        """Each row's person, null if it has no id. None if each row is a person of its own."""
        if self.person_id is None:
            return None
        missing = self.schema.spec(self.person_id).missing
        return texts_of(storage.column_of(batch, self.person_id), missing, markers=True)


def hash_people(people: pa.Array) -> np.ndarray:
    coded = people.fill_null("").dictionary_encode()
    return hash_texts(coded.dictionary)[coded.indices.to_numpy()]


def check_titles(titles: Sequence[str]) -> None:
    for title, count in Counter(titles).items():
        if count > 1:
            raise UserError(f"The output would have two columns named {title!r}. Rename one.")
