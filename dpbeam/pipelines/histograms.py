"""`dpbeam histograms`: files and a config in, synthetic files and their ledger out."""

from collections.abc import Sequence

import apache_beam as beam

from dpbeam.algorithms.histograms.budgeting import EPSILON
from dpbeam.algorithms.histograms.config import parse_config
from dpbeam.algorithms.limits import MAX_ROWS, check_at_most
from dpbeam.formats.options import WriteOptions
from dpbeam.formats.sink import Sink
from dpbeam.local.public_source import check_not_its_source
from dpbeam.pipelines.engine import Engine
from dpbeam.pipelines.inputs import Inputs, read_file, read_schema
from dpbeam.privacy.accountant import DEFAULT_DELTA
from dpbeam.privacy.ledger import Ledger
from dpbeam.transforms.filesystems import locate
from dpbeam.transforms.histograms import CombineHistograms
from dpbeam.transforms.reading import OpenTable
from dpbeam.transforms.writing import CommitTable


def histograms_of_files(
    inputs: Inputs,
    output: str,
    engine: Engine,
    *,
    config_path: str,
    epsilons: Sequence[float],
    delta: float = DEFAULT_DELTA,
    rows: int | None = None,
    seed: int | None = None,
    writing: WriteOptions | None = None,
) -> Ledger | None:
    check_at_most("--rows", rows, MAX_ROWS)
    engine.check_reachable(inputs.path, output)
    config = parse_config(read_file(config_path), config_path)
    table = OpenTable(inputs.path, inputs.reading)
    source, schema = table._source, read_schema(inputs.schema_path)
    check_not_its_source(schema, source)
    sink = Sink.open(*locate(output), writing or WriteOptions(), like=source)
    combine = CombineHistograms(
        config,
        epsilon=epsilons,
        delta=delta,
        schema=schema,
        exclude=inputs.exclude,
        person_id=inputs.person_id,
        max_rows_per_person=inputs.max_rows_per_person,
        rows=rows,
        seed=seed,
        as_text=sink.writer.as_text,
    )
    layout, _ = combine._lay_out(source.header)
    sink.writer.check([EPSILON] * (len(epsilons) > 1) + layout.header.names)
    sink.check_rows((rows or 0) * len(epsilons))
    inputs.protect(source, sink.destination, config_path)

    def build(pipeline: beam.Pipeline) -> None:
        synthetic = pipeline | table | combine
        synthetic.data | "WriteTable" >> CommitTable(sink, synthetic.ledger)

    return engine.release(build, sink.destination)
