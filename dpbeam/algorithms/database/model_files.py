"""A database's model as one JSON document. It holds its public tables, and no code."""

import base64
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, NamedTuple

import pyarrow as pa
import pydantic

from dpbeam.algorithms.database.donors import Classes, Step, Term
from dpbeam.algorithms.database.public import PublicTable
from dpbeam.algorithms.database.sampling import DatabaseSampler
from dpbeam.algorithms.database.tables import Match, ReferenceModel, RelatedTable, Ties
from dpbeam.algorithms.synthesis.model_files import (
    StoredDescriptor,
    StoredLedger,
    StoredNode,
    pop_checksum,
    with_checksum,
)
from dpbeam.algorithms.synthesis.sampling import Sampler
from dpbeam.algorithms.synthesis.stored_arrays import Array, Integers, Stored
from dpbeam.descriptors.columns.base import StoredType
from dpbeam.descriptors.documents import read_document
from dpbeam.descriptors.header import Field, Header
from dpbeam.descriptors.relational.declarations import Reference
from dpbeam.descriptors.relational.schema import RelationalSchema, Table
from dpbeam.descriptors.stored_formats import write_document
from dpbeam.privacy.ledger import Ledger

FORMAT, _VERSION = "dpbeam.database_model", 1


def _packed(rows: pa.RecordBatch) -> str:
    sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_stream(sink, rows.schema, options=options) as stream:
        stream.write_batch(rows)
    return base64.b64encode(sink.getvalue()).decode()


def _unpacked(packed: Any) -> pa.RecordBatch:
    if not isinstance(packed, str):
        return packed
    try:
        rows = pa.ipc.open_stream(base64.b64decode(packed)).read_next_batch()
        rows.validate(full=True)
    except (pa.ArrowException, OSError, StopIteration):
        raise ValueError("a public table cannot be unpacked") from None
    return rows


class _Field(Stored):
    name: str
    stored: StoredType
    required: bool
    label: str | None


class _Header(Stored):
    fields: list[_Field]
    separator: str | None


class _Keys(Stored):
    name: str
    header: _Header
    key: tuple[str, ...]
    references: tuple[Reference, ...]
    public: bool
    parent: Reference | None
    to_ancestors: tuple[Reference, ...]
    within_unit: tuple[Reference, ...]
    to_public: tuple[Reference, ...]
    unit_columns: tuple[str, ...]
    numbered: tuple[str, ...]
    order_by: str | None
    max_rows_per_parent: int | None

    def table(self) -> Table:
        fields = tuple(Field(**dict(own)) for own in self.header.fields)
        return replace(Table(**dict(self)), header=Header(fields, self.header.separator))


class _Public(Stored):
    rows: Annotated[Any, pydantic.PlainValidator(_unpacked), pydantic.PlainSerializer(_packed)]
    descriptor: StoredDescriptor


class _Classes(Stored):
    name: str
    of_codes: Integers


class _Term(Stored):
    given: _Classes | int
    logs: Array


class _Step(Stored):
    own: _Classes
    terms: list[_Term]
    siblings: float

    def step(self) -> Step:
        own, terms = Classes(**dict(self.own)), []
        for given, logs in ((term.given, term.logs) for term in self.terms):
            known = given if isinstance(given, int) else Classes(**dict(given))
            terms.append(Term(known, logs.reshape(-1, len(own))))
        return Step(own, tuple(terms), self.siblings)


class _Match(Stored):
    given: str
    offered: Integers
    share: float


class _Reference(Stored):
    alias: str
    weights: Array
    is_distinct: bool
    matches: list[_Match]
    steps: list[_Step]

    def model(self) -> ReferenceModel:
        matches = tuple(Match(**dict(own)) for own in self.matches)
        steps = tuple(own.step() for own in self.steps)
        return ReferenceModel(self.alias, self.weights, self.is_distinct, matches, steps)


class _Ties(Stored):
    references: list[_Reference]
    steps: list[_Step]


class _Sampler(Stored):
    descriptor: StoredDescriptor
    root: StoredNode


class _Related(Stored):
    sampler: _Sampler | None
    ties: _Ties
    cap: int

    def table(self) -> RelatedTable:
        sampler = (
            Sampler(self.sampler.descriptor, self.sampler.root.node()) if self.sampler else None
        )
        references = tuple(own.model() for own in self.ties.references)
        return RelatedTable(
            sampler, Ties(references, tuple(s.step() for s in self.ties.steps)), self.cap
        )


class _Model(Stored):
    ledger: StoredLedger
    unit: str
    units: int
    keys: list[_Keys]
    extensions: dict[str, str]
    public: dict[str, _Public]
    tables: dict[str, _Related]


class Contents(NamedTuple):
    sampler: DatabaseSampler
    ledger: Ledger
    extensions: Mapping[str, str]


def to_json(contents: Contents) -> str:
    sampler, ledger, extensions = contents
    given = {"ledger": ledger, "extensions": extensions, "keys": [*sampler.schema.tables.values()]}
    fields = _Model.model_validate(vars(sampler) | given | {"unit": sampler.schema.unit})
    return write_document(FORMAT, _VERSION, with_checksum(fields.model_dump()))


def from_json(content: bytes | str) -> Contents:
    with read_document(content, FORMAT, _VERSION) as fields:
        pop_checksum(fields)
        stored = _Model.model_validate(fields)
        schema = RelationalSchema(stored.unit, {own.name: own.table() for own in stored.keys})
        public = {own.name: PublicTable(**dict(stored.public[own.name])) for own in schema.public}
        tables = {own.name: stored.tables[own.name].table() for own in schema.private}
        sampler = DatabaseSampler(schema, public, tables, stored.units)
        return Contents(sampler, stored.ledger, stored.extensions)
