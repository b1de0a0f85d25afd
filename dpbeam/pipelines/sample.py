"""`dpbeam sample`: a saved model in, rows and a copy of its ledger out."""

from collections.abc import Callable, Iterator

import apache_beam as beam

from dpbeam.algorithms.synthesis.model import Model
from dpbeam.algorithms.table.conditioning import Where
from dpbeam.errors import UserError
from dpbeam.formats.options import WriteOptions
from dpbeam.formats.sink import Sink
from dpbeam.pipelines.engine import Engine
from dpbeam.pipelines.inputs import read_model
from dpbeam.privacy.ledger import Ledger
from dpbeam.transforms.filesystems import locate
from dpbeam.transforms.sampling import SampleRows
from dpbeam.transforms.wiring import apply, singleton
from dpbeam.transforms.writing import CommitTable


def _load(_: bytes, path: str, ledger: Ledger) -> Iterator[Model]:
    """In a worker, since a model may be larger than a runner lets a graph be."""
    model = read_model(path)
    if model.ledger != ledger:
        raise UserError(f"{path} changed while the job ran. Run it again.")
    yield model


def sample_files(
    path: str,
    output: str,
    engine: Engine,
    *,
    rows: int | None = None,
    where_among: Callable[[list[str]], Where] | None = None,
    seed: int | None = None,
    writing: WriteOptions | None = None,
) -> Ledger | None:
    """`where_among` is told the model's columns, and gives the values to condition on."""
    engine.check_reachable(path, output)
    model = read_model(path)
    where = where_among(model.descriptor.names) if where_among else None
    given = model._given_that(where)
    sink = Sink.open(*locate(output), writing or WriteOptions(), like=model._header)
    sample = SampleRows(rows=rows, where=where, seed=seed, as_text=sink.writer.as_text)
    sink.writer.check(model.descriptor.names)
    sink.check_rows(given.rows if rows is None else rows)
    sink.destination.check([locate(path)[1]])

    def build(pipeline: beam.Pipeline) -> None:
        loaded = pipeline | beam.Impulse() | "Load" >> apply(_load, locate(path)[1], model.ledger)
        ledger = singleton(pipeline, "Ledger", model.ledger)
        loaded | sample | "WriteTable" >> CommitTable(sink, ledger)

    return engine.release(build, sink.destination)
