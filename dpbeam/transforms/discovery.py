"""The stages that learn about a table, for your own pipeline: people, types, values and bins."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import AsSingleton

from dpbeam.algorithms.discovery.columns import Discovery
from dpbeam.algorithms.discovery.contributions import CountContributions, cap_of
from dpbeam.algorithms.discovery.identifiers import CheckIdentifiers, identifiers_share
from dpbeam.algorithms.stage import Job, State
from dpbeam.descriptors import storage
from dpbeam.descriptors.column_spec import QUANTITIES, ColumnSpec
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.header import Header
from dpbeam.descriptors.identifiers import suspects
from dpbeam.descriptors.schema import Schema
from dpbeam.descriptors.schema_files import SchemaLike, load_schema
from dpbeam.errors import UserError
from dpbeam.privacy.accountant import Allotment
from dpbeam.privacy.curator import SHAVE
from dpbeam.privacy.unit import PrivacyUnit
from dpbeam.transforms.bounding import ParkedTable, by_person
from dpbeam.transforms.stages import RunStages, receipts_of, value_of
from dpbeam.transforms.tables import People, TableFacts, TableSchema, describe, facts_of
from dpbeam.transforms.wiring import Composite, apply


def _capped_rows(parked: ParkedTable, header: Header, state: State) -> Iterator[pa.RecordBatch]:
    rows = parked.load().capped(cap_of(state)).rows
    columns = [storage.as_stored(rows[f.name], f.stored or pa.string()) for f in header.fields]
    yield pa.record_batch(columns, header.names)


def _cap(state: State) -> Iterator[int]:
    yield cap_of(state)


class BoundedRows(NamedTuple):
    data: beam.PCollection
    cap: beam.PCollection
    receipt: beam.PCollection


class BoundContributions(Composite):
    """A table in; Arrow batches out, with at most `max_rows_per_person` rows of each person.

    The rows are as private as the table. They are a uniform choice, and rows without an id are
    dropped. The allotment buys the cap, if none is given, and a noisy figure for the rows dropped.
    Its accountant must have the same `person_id`. The stages that take `data` then protect people.
    """

    def __init__(
        self,
        allotment: Allotment,
        *,
        person_id: str,
        max_rows_per_person: int | None = None,
        schema: SchemaLike = None,
        columns: list[str] | None = None,
        table_schema: TableSchema = None,
    ) -> None:
        super().__init__()
        self._allotment, self._table_schema, self._columns = allotment, table_schema, columns
        self._schema = load_schema(schema)
        self._person_id, self._max_rows = person_id, max_rows_per_person

    def expand(self, table: beam.PCollection) -> BoundedRows:
        facts, accountant = facts_of(table, self._table_schema), self._allotment.accountant
        unit = PrivacyUnit.of(facts.header, self._schema, self._person_id, self._max_rows)
        terms = accountant.terms
        if terms.person_id != unit.person_id:
            raise UserError(
                f"This accountant protects {terms.unit}. Make it with person_id={unit.person_id!r}."
            )
        header = facts.header.select(self._columns and [*self._columns, str(unit.person_id)])
        stage = CountContributions(self._allotment.claim().check(), terms, unit.max_rows)
        job = Job(accountant, unit, header, [[stage]], self._schema, shares_budget=True)
        people = People(accountant, by_person(table, facts, job))
        state = table | RunStages(job, facts._replace(people=people))
        data = people.buckets | "Read" >> apply(_capped_rows, header, AsSingleton(state))
        describe(data, TableFacts(header, facts.source, people=people._replace(known=(state,))))
        return BoundedRows(data, state | "Cap" >> apply(_cap), receipts_of(state))


class LearntDescriptor(NamedTuple):
    descriptor: beam.PCollection
    receipt: beam.PCollection


class LearnDescriptor(Composite):
    """A table in; one DatasetDescriptor out. It learns whatever `schema` does not declare.

    The allotment needs a share of δ, unless nothing is left to discover. `table_schema` names the
    columns of a PCollection that does not come from OpenTable or ReadTable.
    """

    def __init__(
        self,
        allotment: Allotment,
        *,
        schema: SchemaLike = None,
        columns: list[str] | None = None,
        exclude: list[str] | None = None,
        table_schema: TableSchema = None,
    ) -> None:
        super().__init__()
        self._allotment, self._schema = allotment, load_schema(schema)
        self._columns, self._exclude, self._table_schema = columns, exclude, table_schema

    def _declarations(self, facts: TableFacts) -> Schema:
        return self._schema

    def expand(self, table: beam.PCollection) -> Any:
        facts, accountant = facts_of(table, self._table_schema), self._allotment.accountant
        schema, grant = self._declarations(facts), self._allotment.claim()
        header = schema.select(facts.header, self._columns, self._exclude)
        discovery, checks = Discovery(header, schema), []
        found = [] if facts.people else suspects(facts.header, self._schema)
        if found := [suspect for suspect in found if suspect.named or discovery.share]:
            if not grant.rho:
                raise UserError(
                    f"Column {found[0].field.name!r} may identify people, and the allotment "
                    f"{grant.name!r} has nothing to check that with. Give it a share above 0, or "
                    "declare another type for the column."
                )
            share = identifiers_share(found) / (identifiers_share(found) + discovery.share)
            checks.append(CheckIdentifiers(grant.part(share * SHAVE), found))
            grant = dataclasses.replace(grant.part(1 - share), delta=grant.delta)
        stages = discovery.stages(grant, accountant.terms, checks)
        job = Job(accountant, PrivacyUnit(), header, [stages], self._schema, shares_budget=True)
        state = table | RunStages(job, facts)
        return LearntDescriptor(value_of(state, DatasetDescriptor), receipts_of(state))


def _categories(descriptor: DatasetDescriptor) -> Iterator[dict[str, list[str]]]:
    yield {c.name: list(c.values) for c in descriptor.columns if c.values is not None}


class SelectedCategories(NamedTuple):
    categories: beam.PCollection
    receipt: beam.PCollection


class SelectCategories(LearnDescriptor):
    """DP partition selection alone. A table in; one dict out, from column to its common values.

    `schema` serves only to say that a column which looks like an identifier is none.
    """

    def __init__(
        self,
        allotment: Allotment,
        columns: list[str],
        *,
        schema: SchemaLike = None,
        table_schema: TableSchema = None,
    ) -> None:
        super().__init__(allotment, schema=schema, columns=columns, table_schema=table_schema)

    def _declarations(self, facts: TableFacts) -> Schema:
        return Schema(
            dict.fromkeys(facts.header.select(self._columns).names, ColumnSpec(type="category"))
        )

    def expand(self, table: beam.PCollection) -> SelectedCategories:
        descriptor, receipt = super().expand(table)
        return SelectedCategories(descriptor | "Categories" >> apply(_categories), receipt)


def _quantiles(descriptor: DatasetDescriptor) -> Iterator[dict[str, list[Any]]]:
    yield {c.name: c.binned.boundaries() if c.binned else [] for c in descriptor.columns}


class Quantiles(NamedTuple):
    quantiles: beam.PCollection
    receipt: beam.PCollection


class ComputeQuantiles(LearnDescriptor):
    """DP quantiles alone. A table in; one dict out, from column to the boundaries of its bins.

    The boundaries are the start of each bin, then the largest value. They are numbers, dates or
    times. A spike takes a bin of its own, so there may be fewer than `bins`. The list is empty for
    a column in which no numbers or dates could be found.
    """

    def __init__(
        self,
        allotment: Allotment,
        columns: list[str],
        *,
        bins: int = 32,
        schema: SchemaLike = None,
        table_schema: TableSchema = None,
    ) -> None:
        super().__init__(allotment, schema=schema, columns=columns, table_schema=table_schema)
        if not bins >= 1:
            raise UserError(f"bins must be 1 or more, not {bins!r}.")
        self._bins = bins

    def _declarations(self, facts: TableFacts) -> Schema:
        specs = {name: self._schema.spec(name) for name in facts.header.select(self._columns).names}
        for name, spec in specs.items():
            if spec.type not in (None, *QUANTITIES):
                raise UserError(
                    f"Column {name!r} is a {spec.type}, which has no quantiles. Leave it out."
                )
        binned = {
            name: dataclasses.replace(spec, bins=spec.bins or self._bins)
            for name, spec in specs.items()
        }
        return Schema(binned, self._schema.origin)

    def expand(self, table: beam.PCollection) -> Quantiles:
        descriptor, receipt = super().expand(table)
        return Quantiles(descriptor | "Quantiles" >> apply(_quantiles), receipt)
