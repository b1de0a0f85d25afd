"""Stage 1: learn types, categories and bins, in one pass over the table."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import AsIter, AsSingleton, TaggedOutput

from dpbeam.algorithms.initialization import Initialization, learn_descriptor
from dpbeam.algorithms.screening import Screening
from dpbeam.algorithms.survey import ExactSurveys, merge_profiles
from dpbeam.algorithms.tally import ExactSelection, TallyMerger, select_from, split_tally
from dpbeam.algorithms.traits import Traits
from dpbeam.descriptors.binned_columns import BinnedColumn
from dpbeam.descriptors.category_column import CategoryColumn
from dpbeam.descriptors.column_spec import MOMENTS, NUMBERS, ColumnSpec
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.schema import Schema
from dpbeam.descriptors.schema_files import SchemaLike, load_schema
from dpbeam.errors import UserError
from dpbeam.privacy.accountant import Allotment
from dpbeam.privacy.ledger import check_one_key
from dpbeam.privacy.randomness import Key
from dpbeam.transforms.budget import key_of
from dpbeam.transforms.local_runner import Workspace
from dpbeam.transforms.tables import (
    Batcher,
    TableFacts,
    TableSchema,
    bound_of,
    buckets_for,
    facts_of,
    whole,
)
from dpbeam.transforms.wiring import Composite, MergePerKey, apply, fold, unzip

_TALLY_ROWS_HELD = 1_000_000


class _Survey:
    def __init__(self, plan: Initialization, buckets: int, workspace: Workspace) -> None:
        self._batcher = Batcher(plan.header.fields, workspace, "Learning the columns")
        self._surveys = ExactSurveys(plan.questions)
        self._buckets, self._workspace = buckets, workspace

    def _spill_tally(self) -> Iterator[TaggedOutput]:
        for bucket, tally in split_tally(self._surveys.take_tally(), self._buckets):
            yield TaggedOutput("tallies", (bucket, self._workspace.park_table(tally)))

    def _count(self, batches: Iterable[pa.RecordBatch]) -> Iterator[TaggedOutput]:
        for batch in batches:
            self._surveys.add(batch)
            if self._surveys.tally_rows > _TALLY_ROWS_HELD:
                yield from self._spill_tally()

    def add(self, element: Any) -> Iterator[TaggedOutput]:
        return self._count(self._batcher.add(element))

    def finish(self) -> Iterator[Any]:
        yield from self._count(self._batcher.finish())
        yield from self._spill_tally()
        yield TaggedOutput("rows", self._surveys.rows)
        yield from self._surveys.profiles()


def _select(
    bucket: tuple[int, Iterable[Any]], plan: Initialization | Traits, workspace: Workspace, key: Key
) -> Iterator[tuple[tuple[int, int, str], ExactSelection]]:
    merger = TallyMerger()
    for parked in bucket[1]:
        merger.add(workspace.fetch_table(parked))
    for group, selection in select_from(merger.total(), plan.thresholds(), key).items():
        yield (*group, key.tag), selection


class SelectValues(Composite):
    """Buckets of tallies in; what passes the plan's thresholds out, for `selections_of`."""

    def __init__(self, plan: Initialization | AsSingleton, key: beam.PCollection) -> None:
        super().__init__()
        self._plan, self._key = plan, key

    def expand(self, tallies: beam.PCollection) -> beam.PCollection:
        workspace = Workspace.of(tallies.pipeline)
        return (
            tallies
            | "GroupBuckets" >> beam.GroupByKey()
            | "Select" >> apply(_select, self._plan, workspace, AsSingleton(self._key))
            | "Merge" >> MergePerKey(ExactSelection.merge)
        )


def selections_of(selected: Iterable[Any], key: Key) -> dict[tuple[int, int], ExactSelection]:
    tagged = dict(iter(selected))
    check_one_key([key.tag, *(tag for _, _, tag in tagged)])
    return {(column, what): selection for (column, what, _), selection in tagged.items()}


def _learn(
    key: Key,
    plan: Initialization,
    rows: Iterable[int] = (),
    profiles: Iterable[Any] = (),
    selections: Iterable[Any] = (),
) -> Iterator[Any]:
    selected = selections_of(selections, key)
    yield learn_descriptor(plan, sum(rows), dict(iter(profiles)), selected, key)


class LearntDescriptor(NamedTuple):
    descriptor: beam.PCollection
    receipt: beam.PCollection


class LearnDescriptor(Composite):
    """A table in; one DatasetDescriptor out. It learns whatever `schema` does not declare.

    The allotment needs a share of δ, unless nothing is left to discover. `table_schema` names the
    columns of a PCollection that does not come from OpenTable or ReadTable.
    """

    _screening: Screening | None = None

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
        facts = facts_of(table, self._table_schema)
        schema = self._declarations(facts)
        header = schema.select(facts.header, self._columns, self._exclude)
        plan = Initialization.plan(header, schema, self._allotment, self._screening)
        key, workspace = (
            key_of(table.pipeline, self._allotment.accountant),
            Workspace.of(table.pipeline),
        )
        counts = []
        if plan.reads_data:
            if first_rows := bound_of(table, self._allotment.accountant).first_rows:
                table = first_rows()
            # Each bucket costs a draw of noise for each column, however few values it holds.
            buckets = buckets_for(facts, fewest=1)
            survey = whole(table) | "Survey" >> fold(
                _Survey, plan, buckets, workspace
            ).with_outputs("rows", "tallies", main="profiles")
            selections = survey.tallies | SelectValues(plan, key)
            profiles = survey.profiles | "MergeProfiles" >> MergePerKey(merge_profiles)
            counts = [AsIter(survey.rows), AsIter(profiles), AsIter(selections)]
        return LearntDescriptor(
            *unzip(key | "Learn" >> apply(_learn, plan, *counts), "Descriptor", "Receipt")
        )


def _categories(descriptor: DatasetDescriptor) -> Iterator[dict[str, list[str]]]:
    yield {c.name: list(c.values) for c in descriptor.columns if isinstance(c, CategoryColumn)}


class SelectedCategories(NamedTuple):
    categories: beam.PCollection
    receipt: beam.PCollection


class SelectCategories(LearnDescriptor):
    """DP partition selection alone. A table in; one dict out, from column to its common values."""

    def __init__(
        self, allotment: Allotment, columns: list[str], *, table_schema: TableSchema = None
    ) -> None:
        super().__init__(allotment, columns=columns, table_schema=table_schema)

    def _declarations(self, facts: TableFacts) -> Schema:
        return Schema(
            dict.fromkeys(facts.header.select(self._columns).names, ColumnSpec(type="category"))
        )

    def expand(self, table: beam.PCollection) -> SelectedCategories:
        descriptor, receipt = super().expand(table)
        return SelectedCategories(descriptor | "Categories" >> apply(_categories), receipt)


def _quantiles(descriptor: DatasetDescriptor) -> Iterator[dict[str, list[Any]]]:
    yield {
        c.name: c.boundaries() if isinstance(c, BinnedColumn) else [] for c in descriptor.columns
    }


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
            if spec.type not in (None, *NUMBERS, *MOMENTS):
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
