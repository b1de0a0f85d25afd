"""`dpbeam perturb`: labelled files in, their randomised rows and a ledger out."""

from dataclasses import replace

import apache_beam as beam

from dpbeam.algorithms.perturbing.plan import select_columns
from dpbeam.algorithms.perturbing.settings import PerturbationConfig
from dpbeam.errors import UserError
from dpbeam.formats.options import WriteOptions
from dpbeam.formats.sink import Sink
from dpbeam.pipelines.engine import Engine
from dpbeam.pipelines.inputs import Inputs
from dpbeam.privacy.ledger import Ledger
from dpbeam.privacy.replacement import origin_when_replacing
from dpbeam.transforms.filesystems import locate
from dpbeam.transforms.perturbation import Perturb
from dpbeam.transforms.writing import CommitTable


def perturb_files(
    inputs: Inputs,
    output: str,
    engine: Engine,
    config: PerturbationConfig,
    writing: WriteOptions | None = None,
) -> Ledger | None:
    engine.check_reachable(inputs.path, output)
    if engine.history and config.calibration == "source":
        raise UserError(
            "The source calibration has no ε to add to a budget file. Leave --budget-file out."
        )
    if engine.history and engine.history.schema:
        digest, origin = engine.history.schema
        engine.history = replace(engine.history, schema=(digest, origin_when_replacing(origin)))
    inputs = replace(inputs, reading=replace(inputs.reading, keep_blank_rows=True))
    table, source = inputs.open()
    header, _ = select_columns(config, source.header)
    sink = Sink.open(*locate(output), writing or WriteOptions(), like=source)
    perturb = Perturb(**vars(config), as_text=sink.writer.as_text)
    sink.check_columns(header.names)
    inputs.protect(source, sink.destination)

    def build(pipeline: beam.Pipeline) -> None:
        perturbed = pipeline | table | perturb
        perturbed.data | "WriteTable" >> CommitTable(sink, perturbed.ledger)

    return engine.release(build, sink.destination)
