"""Combined histograms: count the combinations that a config names, noise them, and draw rows."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.pvalue import AsIter, AsSingleton, TaggedOutput

from dpbeam.algorithms.census import Census, add_sizes, count_sizes
from dpbeam.algorithms.histograms.budgeting import HistogramBudget, Run, read_epsilons, split_budget
from dpbeam.algorithms.histograms.config import ConfigLike, load_config
from dpbeam.algorithms.histograms.counts import ExactHistograms, merge_cells
from dpbeam.algorithms.histograms.layout import Layout
from dpbeam.algorithms.histograms.measuring import measure_histograms
from dpbeam.algorithms.histograms.model import (
    HistogramModel,
    Order,
    Release,
    draw_order,
    key_tags_of,
    plan_orders,
)
from dpbeam.algorithms.histograms.population import count_population, settle_cap
from dpbeam.algorithms.sampling import check_rows
from dpbeam.descriptors.column import AsText
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.header import Header
from dpbeam.descriptors.schema_files import SchemaLike, load_schema
from dpbeam.privacy.accountant import DEFAULT_DELTA, Grant, Terms
from dpbeam.privacy.ledger import check_one_key
from dpbeam.privacy.randomness import Key
from dpbeam.transforms.budget import BuildLedger, key_of
from dpbeam.transforms.contributions import Shelved, gather
from dpbeam.transforms.drawn import batches_of
from dpbeam.transforms.initialization import LearnDescriptor
from dpbeam.transforms.local_runner import Workspace
from dpbeam.transforms.sampling import Drawn
from dpbeam.transforms.tables import Batcher, TableSchema, facts_of, whole
from dpbeam.transforms.wiring import Composite, MergePerKey, apply, fold, unzip

_COUNTING, _DRAWING = "Counting the combinations", "Drawing rows"


class _Count:
    """Counts a bundle of people, or of rows. It also counts how many rows each person has."""

    def __init__(
        self,
        layout: Layout,
        workspace: Workspace,
        learnt: DatasetDescriptor,
        cap: int,
    ) -> None:
        self._counter = ExactHistograms(layout, layout.complete(learnt), cap)
        self._batcher = Batcher(layout.measured.fields, workspace, _COUNTING)
        self._workspace, self._sizes = workspace, add_sizes([])

    def _add_rows(self, batches: Iterable[pa.RecordBatch]) -> None:
        for batch in batches:
            self._counter.add(batch)
            self._sizes = add_sizes([self._sizes, np.array([len(batch)])])

    def add(self, element: Any) -> Iterable[Any]:
        if isinstance(element, Shelved):
            people = element.people()
            self._counter.add(people)
            self._sizes = add_sizes([self._sizes, count_sizes(people)])
            self._workspace.advance(_COUNTING, element.share)
        else:
            self._add_rows(self._batcher.add(element))
        return ()

    def finish(self) -> Iterator[Any]:
        self._add_rows(self._batcher.finish())
        yield TaggedOutput("sizes", (0, self._sizes))
        yield from self._counter.counts().items()


def _choose_cap(census: Census, epsilon: float) -> Iterator[int]:
    yield settle_cap(census, None, epsilon).cap


def _count_population(
    key: Key, cap: int | None, grant: Grant, terms: Terms, sizes: Iterable[Any]
) -> Iterator[Any]:
    yield count_population(add_sizes([part for _, part in sizes]), cap, grant, terms, key)


def _measure(
    key: Key,
    layout: Layout,
    terms: tuple[int | None, float, Grant],
    learnt: DatasetDescriptor,
    census: Census,
    counts: Iterable[Any],
) -> Iterator[Any]:
    check_one_key([key.tag, learnt.key_tag])
    exact = dict(iter(counts))
    yield measure_histograms(layout, layout.complete(learnt), census, exact, *terms, key)


def _join(_: Key, *releases: Release) -> Iterator[HistogramModel]:
    yield HistogramModel(releases)


def _plan(key: Key, rows: int | None, model: HistogramModel) -> Iterator[Order]:
    return plan_orders(model, rows, key)


def _draw(
    order: Order, as_text: AsText, workspace: Workspace, model: HistogramModel, key: Key
) -> Iterator[Drawn]:
    check_one_key([key.tag, *key_tags_of(model)])
    workspace.advance(_DRAWING, 0)
    yield Drawn(order.shard, key.tag, draw_order(model, order, key, as_text))
    workspace.advance(_DRAWING, 1 / order.shard.of)


def _measure_run(
    parts: beam.PCollection,
    layout: Layout,
    run: Run,
    learnt: beam.PCollection,
    census: beam.PCollection | None,
) -> list[beam.PCollection]:
    """The release, then the receipts. Without a `census`, the run takes its own."""
    accountant, label, receipts = run.histograms.accountant, run.label, []
    key, descriptor = key_of(parts.pipeline, accountant), AsSingleton(learnt)
    cap = run.sample_size or 1
    if census is not None and not run.sample_size:
        cap = AsSingleton(census | "ChooseCap" >> apply(_choose_cap, run.epsilon))
    counted = parts | f"Count{label}" >> fold(
        _Count, layout, Workspace.of(parts.pipeline), descriptor, cap
    ).with_outputs("sizes", main="cells")
    if census is None:
        sizes = counted.sizes | f"AddSizes{label}" >> MergePerKey(add_sizes)
        population = key | f"CountPopulation{label}" >> apply(
            _count_population,
            run.sample_size,
            run.population.claim(),
            accountant.terms,
            AsIter(sizes),
        )
        census, receipt = unzip(population, f"Census{label}", f"CensusReceipt{label}")
        receipts.append(receipt)
    cells = counted.cells | f"AddCounts{label}" >> MergePerKey(merge_cells)
    terms = run.sample_size, run.epsilon, run.histograms.claim()
    measured = key | f"Measure{label}" >> apply(
        _measure, layout, terms, descriptor, AsSingleton(census), AsIter(cells)
    )
    return [*unzip(measured, f"Release{label}", f"Receipt{label}"), *receipts]


class CombinedHistograms(NamedTuple):
    data: beam.PCollection
    ledger: beam.PCollection
    model: beam.PCollection


class CombineHistograms(Composite):
    """A table in; synthetic Arrow batches, one Ledger and one model out.

    The table, `table_schema` and `as_text` are as in Synthesize, and the other arguments as in
    `dpbeam.histograms`. Each element must depend on one person alone.
    """

    def __init__(
        self,
        config: ConfigLike,
        *,
        epsilon: float | Sequence[float],
        delta: float = DEFAULT_DELTA,
        schema: SchemaLike = None,
        exclude: list[str] | None = None,
        person_id: str | None = None,
        max_rows_per_person: int | None = None,
        rows: int | None = None,
        seed: int | None = None,
        table_schema: TableSchema = None,
        as_text: AsText = False,
    ) -> None:
        super().__init__()
        check_rows(rows)
        self._terms = read_epsilons(epsilon), delta, seed
        self._config = load_config(config).overridden(person_id, max_rows_per_person)
        self._schema, self._exclude = load_schema(schema), exclude
        self._rows, self._table_schema, self._as_text = rows, table_schema, as_text

    def _lay_out(self, header: Header) -> tuple[Layout, HistogramBudget]:
        layout = Layout.of(self._config, header, self._schema, self._exclude)
        return layout, split_budget(self._config, layout, self._schema, *self._terms)

    def expand(self, table: beam.PCollection) -> CombinedHistograms:
        facts = facts_of(table, self._table_schema)
        layout, (accountant, runs, gathering) = self._lay_out(facts.header)
        key, releases, receipts = key_of(table.pipeline, accountant), [], []
        if gathering:
            people = gather(table, gathering, runs[0].population, facts)
            parts, firsts, census = people.shelved, people.first_rows, people.census
            receipts.append(people.receipt)
        else:
            parts, firsts, census = whole(table), table, None
        for run in runs:
            learnt = firsts | f"LearnDescriptor{run.label}" >> LearnDescriptor(
                run.initialization,
                schema=run.schema,
                columns=layout.measured.names,
                table_schema=self._table_schema,
            )
            release, *spent = _measure_run(
                parts, layout, run, learnt.descriptor, census if run is runs[0] else None
            )
            releases.append(AsSingleton(release))
            receipts += [learnt.receipt, *spent]

        model = key | "Model" >> apply(_join, *releases)
        drawn = (
            key
            | "PlanShards" >> apply(_plan, self._rows, AsSingleton(model))
            | "SpreadShards" >> beam.Reshuffle()
            | "Draw"
            >> apply(
                _draw,
                self._as_text,
                Workspace.of(table.pipeline),
                AsSingleton(model),
                AsSingleton(key),
            )
        )
        data = batches_of(drawn)
        return CombinedHistograms(data, receipts | BuildLedger(accountant), model)
