"""The five stages as one transform."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import apache_beam as beam
from apache_beam.pvalue import AsSingleton

from dpbeam.algorithms.budgeting import Subject
from dpbeam.algorithms.fitting import Fitting
from dpbeam.algorithms.focus import Marginals
from dpbeam.algorithms.model import Model, released
from dpbeam.algorithms.sampling import check_rows
from dpbeam.descriptors.column import AsText
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.header import Header
from dpbeam.descriptors.schema_files import SchemaLike, load_schema
from dpbeam.privacy.accountant import DEFAULT_DELTA, Allotment, check_budget
from dpbeam.privacy.ledger import Ledger
from dpbeam.transforms.budget import BuildLedger
from dpbeam.transforms.contributions import Gathered, gather
from dpbeam.transforms.initialization import LearnDescriptor
from dpbeam.transforms.modelling import CompressDomain, EncodeColumns, FitModel
from dpbeam.transforms.person_modelling import FitPeople, LearnTraits
from dpbeam.transforms.rare_values import SearchValues
from dpbeam.transforms.remembering import remembered
from dpbeam.transforms.rules import CountBreaches
from dpbeam.transforms.sampling import SampleRows
from dpbeam.transforms.tables import TableFacts, TableSchema, buckets_for, facts_of
from dpbeam.transforms.wiring import Composite, apply


class Learnt(NamedTuple):
    result: beam.PCollection
    """A descriptor or, for people, a Portrait."""
    receipts: list[beam.PCollection]
    people: Gathered | None = None


def learn_columns(
    table: beam.PCollection,
    facts: TableFacts,
    subject: Subject,
    budget: dict[str, Allotment],
    mechanism: str | None,
    force: bool,
) -> Learnt:
    """The stages that a synthesis shares with the learning of a schema."""
    learn = LearnDescriptor(
        budget["initialization"],
        schema=subject.schema.only(subject.header),
        columns=subject.header.names,
        table_schema=facts.header,
    )
    screening = subject.screening(budget, force=force)
    if not subject.gathering:
        learn._screening = screening
        descriptor, receipt = table | learn
        if "search" not in budget:
            return Learnt(descriptor, [receipt])
        found = table | SearchValues(budget["search"], descriptor, buckets_for(facts))
        return Learnt(found.descriptor, [receipt, found.receipt])
    people = gather(table, subject.gathering, budget["people"], facts, screening)
    descriptor, receipt = people.first_rows | learn
    portrayed = people.shelved | LearnTraits(
        budget["traits"], descriptor, people.census, subject.schema, buckets_for(facts), mechanism
    )
    return Learnt(portrayed.portrait, [people.receipt, receipt, portrayed.receipt], people)


def _descriptor(model: Model) -> Iterator[DatasetDescriptor]:
    yield model.descriptor


def _release(model: Model, header: Header, ledger: Ledger) -> Iterator[Model]:
    yield released(model, ledger, header)


class Synthesized(NamedTuple):
    data: beam.PCollection
    ledger: beam.PCollection
    model: beam.PCollection


class Synthesize(Composite):
    """A table in; synthetic Arrow batches, one Ledger and one Model out.

    The table is the splits from OpenTable, which is fastest, or a PCollection of Arrow batches,
    dicts or schema rows. Batches and dicts need `table_schema`: an Arrow schema, or a list of
    names. `as_text` is as in SampleRows, and the other arguments as in `dpbeam.synthesize`.

    Each row must be one person's, and depend on that person alone.
    """

    def __init__(
        self,
        *,
        epsilon: float,
        delta: float = DEFAULT_DELTA,
        schema: SchemaLike = None,
        columns: list[str] | None = None,
        exclude: list[str] | None = None,
        mechanism: str = "aim",
        estimator: str = "auto",
        max_model_cells: int | None = None,
        rows: int | None = None,
        target: str | None = None,
        marginals: Marginals = None,
        person_id: str | None = None,
        max_rows_per_person: int | None = None,
        weight: str | None = None,
        max_weight: float | None = None,
        force: bool = False,
        seed: int | None = None,
        table_schema: TableSchema = None,
        as_text: AsText = False,
    ) -> None:
        super().__init__()
        check_budget(epsilon, delta)
        check_rows(rows)
        self._terms = epsilon, delta, seed
        self._schema = load_schema(schema)
        self._focus = target, marginals
        self._choice = columns, exclude, person_id, max_rows_per_person, weight, max_weight
        self._force = force
        self._fitting = Fitting(
            mechanism=mechanism, estimator=estimator, max_model_cells=max_model_cells
        )
        self._rows, self._table_schema, self._as_text = rows, table_schema, as_text

    def expand(self, table: beam.PCollection) -> Synthesized:
        facts = facts_of(table, self._table_schema)
        subject = Subject.of(facts.header, self._schema, *self._choice)
        fitting = replace(self._fitting, focus=subject.focus(*self._focus))
        accountant, budget = subject.budget(fitting.mechanism, *self._terms)
        if not subject.gathering:
            table = remembered(table, facts)
        learnt = learn_columns(table, facts, subject, budget, fitting.mechanism, self._force)
        if people := learnt.people:
            fitted, receipts = people.shelved | FitPeople(accountant, learnt.result, fitting)
        else:
            # Splits are encoded inside each counting step. Anything else must be held, so hold it
            # small.
            codes = table if facts.is_splits else table | EncodeColumns(learnt.result)
            compressed = codes | CompressDomain(budget["compression"], learnt.result)
            fitted, receipt = codes | FitModel(
                budget["model"],
                compressed.compression,
                mechanism=fitting.mechanism,
                estimator=fitting.estimator,
                max_model_cells=fitting.max_model_cells,
                target=fitting.focus.target,
                marginals=dict(fitting.focus.marginals),
            )
            receipts = compressed.receipt, receipt
        if "rules" in budget:
            descriptor = fitted | "Descriptor" >> apply(_descriptor)
            rows = people.rows if people else table
            receipts += (rows | CountBreaches(budget["rules"], descriptor),)
        ledger = [*learnt.receipts, *receipts] | BuildLedger(accountant)
        model = fitted | "AddLedger" >> apply(_release, subject.header, AsSingleton(ledger))
        data = model | SampleRows(accountant, rows=self._rows, as_text=self._as_text)
        return Synthesized(data, ledger, model)
