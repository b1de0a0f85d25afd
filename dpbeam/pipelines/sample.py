"""`dpbeam sample`: a saved model in, rows and a copy of its ledger out."""

from collections.abc import Iterator

import apache_beam as beam

from dpbeam.algorithms.database.model import DatabaseModel
from dpbeam.algorithms.synthesis.model import Model
from dpbeam.algorithms.table.conditioning import Where
from dpbeam.errors import UserError
from dpbeam.formats.options import WriteOptions
from dpbeam.formats.sink import Sink
from dpbeam.pipelines.engine import Engine
from dpbeam.pipelines.inputs import read_model
from dpbeam.pipelines.table_outputs import open_output
from dpbeam.privacy.ledger import Ledger
from dpbeam.transforms.databases import SampleTables
from dpbeam.transforms.filesystems import locate
from dpbeam.transforms.sampling import SampleRows
from dpbeam.transforms.wiring import apply, singleton
from dpbeam.transforms.writing import CommitTable, CommitTables


def _load(_: bytes, path: str, ledger: Ledger) -> Iterator[Model | DatabaseModel]:
    """In a worker, since a model may be larger than a runner lets a graph be."""
    model = read_model(path)
    if model.ledger != ledger:
        raise UserError(f"{path} changed while the job ran. Run it again.")
    yield model


def _start(
    pipeline: beam.Pipeline, path: str, ledger: Ledger | None
) -> tuple[beam.PCollection, beam.PCollection]:
    """The model and its ledger."""
    loaded = pipeline | beam.Impulse() | "Load" >> apply(_load, locate(path)[1], ledger)
    return loaded, singleton(pipeline, "Ledger", ledger)


def sample_files(
    model: Model,
    path: str,
    output: str,
    engine: Engine,
    writing: WriteOptions,
    *,
    rows: int | None = None,
    where: Where | None = None,
    seed: int | None = None,
) -> Ledger | None:
    """`model` is the one at `path`."""
    engine.check_reachable(path, output)
    given = model._given_that(where)
    sink = Sink.open(*locate(output), writing, like=model._header)
    sample = SampleRows(rows=rows, where=where, seed=seed, as_text=sink.writer.as_text)
    sink.check_columns(model.descriptor.names)
    sink.check_rows(given.rows if rows is None else rows)
    sink.destination.check([locate(path)[1]])

    def build(pipeline: beam.Pipeline) -> None:
        loaded, ledger = _start(pipeline, path, model.ledger)
        loaded | sample | "WriteTable" >> CommitTable(sink, ledger)

    return engine.release(build, sink.destination)


def sample_database(
    model: DatabaseModel,
    path: str,
    output: str,
    engine: Engine,
    writing: WriteOptions,
    *,
    rows: int | None = None,
    shards: bool = False,
    seed: int | None = None,
) -> tuple[Ledger | None, str]:
    """The ledger, and the output's name as it may be shown. `model` is the one at `path`."""
    engine.check_reachable(path)
    schema = model.schema
    target = open_output(output, schema, engine, writing, shards=shards, formats=model.extensions)
    sample = SampleTables(schema.tables, rows=rows, as_text=target.as_text, seed=seed)
    target.sink.tables[schema.unit].check_rows(model.rows if rows is None else rows)
    target.check([locate(path)[1], *engine.other_inputs], {})

    def build(pipeline: beam.Pipeline) -> None:
        loaded, ledger = _start(pipeline, path, model.ledger)
        loaded | sample | "WriteTables" >> CommitTables(target.sink, ledger)

    return target.release(engine, build), target.name
