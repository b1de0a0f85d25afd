"""A synthesis of related tables as one transform, and the drawing of its rows."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.pvalue import AsIter, AsSingleton, TaggedOutput
from apache_beam.utils.shared import Shared

from dpbeam.algorithms.database.config import DatabaseConfig
from dpbeam.algorithms.database.model import DatabaseModel, model_of
from dpbeam.algorithms.database.passes import Database
from dpbeam.algorithms.database.plan import DatabasePlan
from dpbeam.algorithms.database.public import PublicTable, check_public_rows
from dpbeam.algorithms.database.public_data import with_public_rows
from dpbeam.algorithms.database.sampling import AsTexts
from dpbeam.algorithms.limits import check_rows
from dpbeam.algorithms.stage import State
from dpbeam.algorithms.synthesis.sampling import Shard
from dpbeam.descriptors.relational.context import PARENT
from dpbeam.descriptors.relational.declarations import RelationsLike
from dpbeam.errors import UserError
from dpbeam.formats.source import Split
from dpbeam.local.public_data import PublicLike
from dpbeam.local.public_database import open_public_tables, with_public_tables
from dpbeam.local.public_source import check_not_its_source
from dpbeam.privacy.accountant import DEFAULT_DELTA, Accountant
from dpbeam.privacy.ledger import Ledger, check_one_key
from dpbeam.privacy.randomness import Key
from dpbeam.transforms.budget import BuildLedger, draw_key, key_of
from dpbeam.transforms.drawn import batches_of
from dpbeam.transforms.filesystems import locate
from dpbeam.transforms.joining import by_unit
from dpbeam.transforms.local_runner import Workspace
from dpbeam.transforms.sampling import Drawn
from dpbeam.transforms.stages import receipts_of, run_passes, start_state
from dpbeam.transforms.tables import Batcher, TableSchema, buckets_for, facts_of, whole
from dpbeam.transforms.wiring import Composite, Reshuffle, apply

_FEWEST_BUCKETS, _MOST_BUCKETS = 8, 32_768


def _in_order(elements: Iterable[Any]) -> list[Any]:
    """The splits of a file are read from its start."""
    return sorted(
        elements,
        key=lambda own: (own.reader.file.path, own.part or ()) if isinstance(own, Split) else (),
    )


def _database(
    _: Key,
    plan: DatabasePlan,
    workspace: Workspace,
    *tables: Iterable[Any],
) -> Iterator[Database]:
    public, schema, specs = {}, plan.schema, plan.config.relations.tables
    for table, elements in zip(schema.public, tables, strict=True):
        batcher, batches = Batcher(table.header.fields, workspace, "Reading the public tables"), []
        for batch in (own for element in _in_order(elements) for own in batcher.add(element)):
            batches.append(batch)
            check_public_rows(table.name, sum(map(len, batches)))
        batches += batcher.finish()
        public[table.name] = PublicTable.of(schema, table, specs[table.name].schema, batches)
    yield with_public_rows(Database(schema, public), plan)


def _model(state: State, ledger: Ledger) -> Iterator[DatabaseModel]:
    yield model_of(state, ledger)


def _plan(model: DatabaseModel, names: Sequence[str], rows: int | None) -> Iterator[Shard]:
    if {*names} != model.schema.tables.keys():
        raise UserError(f"The model has the tables {list(model.schema.tables)}. Name just those.")
    return model._sampler.shards(rows)


class _Draw:
    """The model is fetched once for each worker process, and shared by its threads."""

    def __init__(
        self, names: Sequence[str], as_text: AsTexts, workspace: Workspace, same_run: bool
    ) -> None:
        self._names, self._same_run = list(names), same_run
        self._as_text, self._workspace, self._shared = as_text, workspace, Shared()

    def __call__(self, shard: Shard, models: Iterable[DatabaseModel], key: Key) -> Iterator[Any]:
        model = self._model = self._shared.acquire(lambda: next(iter(models)), tag=key.tag)
        if self._same_run:
            check_one_key([key.tag, model._key_tag])
        self._workspace.advance("Drawing rows", 0)
        tag, drawn = model._key_tag or key.tag, model._sampler.draw(shard, key, self._as_text)
        outputs = {name: Drawn(shard, tag, batch) for name, batch in drawn.items()}
        for name, own in model._sampler.public.items() if not shard.number else ():
            outputs[name] = Drawn(Shard(0, 1, 0, len(own.rows)), tag, own.rows)
        for name, output in outputs.items():
            yield TaggedOutput(str(self._names.index(name)), output)
        self._workspace.advance("Drawing rows", 1 / shard.of)


class _Batches(Composite):
    def expand(self, drawn: beam.PCollection) -> beam.PCollection:
        return batches_of(drawn)


class SampleTables(Composite):
    """A DatabaseModel in; a dict from each of `names` to its Arrow batches out. It costs no budget.

    `rows` counts those of the unit's table. The other arguments are as in SampleRows, but that
    `as_text` may be a dict with an entry for each table.
    """

    def __init__(
        self,
        names: Iterable[str],
        accountant: Accountant | None = None,
        *,
        rows: int | None = None,
        as_text: AsTexts = False,
        seed: int | None = None,
    ) -> None:
        super().__init__()
        check_rows(rows)
        self._names, self._accountant = list(names), accountant
        self._rows, self._as_text, self._seed = rows, as_text, seed

    def expand(self, model: beam.PCollection) -> dict[str, beam.PCollection]:
        pipeline, accountant, names = model.pipeline, self._accountant, self._names
        key = key_of(pipeline, accountant) if accountant else draw_key(pipeline, self._seed)
        draw = _Draw(names, self._as_text, Workspace.of(pipeline), bool(accountant))
        tags = [*map(str, range(len(names)))]
        drawn = (
            model
            | "PlanShards" >> apply(_plan, names, self._rows)
            | "SpreadShards" >> Reshuffle()
            | "Draw" >> apply(draw, AsIter(model), AsSingleton(key)).with_outputs(*tags)
        )
        return {n: drawn[t] | f"Table{t}" >> _Batches() for n, t in zip(names, tags, strict=True)}


class SynthesizedTables(NamedTuple):
    data: dict[str, beam.PCollection]
    ledger: beam.PCollection
    model: beam.PCollection


class SynthesizeTables(Composite):
    """A dict of related tables in; a dict of synthetic Arrow batches, one Ledger and one
    DatabaseModel out.

    Each table takes any form that Synthesize does, and `table_schemas` has the `table_schema` of
    each that needs one. `as_text` is as in SampleTables, and the other arguments as in
    `dpbeam.synthesize_tables`.
    """

    def __init__(
        self,
        *,
        relations: RelationsLike,
        epsilon: float,
        delta: float = DEFAULT_DELTA,
        unit: str | None = None,
        public_tables: Iterable[str] | None = None,
        rows: int | None = None,
        mechanism: str = "aim",
        estimator: str = "auto",
        max_model_cells: int | None = None,
        public_data: PublicLike = None,
        find_rules: bool = True,
        force: bool = False,
        seed: int | None = None,
        table_schemas: Mapping[str, TableSchema] | None = None,
        as_text: AsTexts = False,
    ) -> None:
        super().__init__()
        self._config = DatabaseConfig.of(locals())
        self._table_schemas, self._as_text = table_schemas or {}, as_text
        self._public = public_data

    def expand(self, tables: Mapping[str, beam.PCollection]) -> SynthesizedTables:
        if not (isinstance(tables, Mapping) and tables):
            raise UserError("SynthesizeTables takes a dict from each table's name to its rows.")
        config, pipeline = self._config, next(iter(tables.values())).pipeline
        facts = {name: facts_of(own, self._table_schemas.get(name)) for name, own in tables.items()}
        plan = DatabasePlan(config, {name: own.header for name, own in facts.items()})
        sources = {name: own.source for name, own in facts.items()}
        plan = with_public_tables(plan, open_public_tables(self._public, locate), sources)
        job, schema = plan.job(), plan.schema
        declared = {name: own.schema for name, own in config.relations.tables.items()}
        for table in schema.private:
            check_not_its_source(declared[table.name], facts[table.name].source)
        sizes = [(buckets_for(facts[t.name], 1), facts[t.name].source) for t in schema.private]
        most, known = max(count for count, _ in sizes), sum(count for count, own in sizes if own)
        buckets = min(max(known, most, _FEWEST_BUCKETS), _MOST_BUCKETS)

        key, workspace = key_of(pipeline, job.accountant), Workspace.of(pipeline)
        public = [AsIter(whole(tables[own.name])) for own in schema.public]
        database = key | "ReadPublic" >> apply(_database, replace(plan), workspace, *public)
        units = by_unit(tables, schema, job.orders, buckets, database, key)
        state = run_passes(job.passes, units, key, start_state(key, [database]), PARENT, most)
        ledger = [receipts_of(state)] | BuildLedger(job.accountant)
        model = state | "Model" >> apply(_model, AsSingleton(ledger))
        sample = SampleTables(
            schema.tables, job.accountant, rows=config.rows, as_text=self._as_text
        )
        return SynthesizedTables(model | sample, ledger, model)
