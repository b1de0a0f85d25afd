"""`dpbeam synthesize`: files in, synthetic files and their ledger out."""

import apache_beam as beam

from dpbeam.algorithms.synthesis.config import SynthesisConfig
from dpbeam.algorithms.synthesis.model import to_json
from dpbeam.algorithms.synthesis.plan import SynthesisPlan
from dpbeam.formats.options import WriteOptions
from dpbeam.formats.sink import Sink
from dpbeam.local.public_data import open_public
from dpbeam.pipelines.engine import Engine
from dpbeam.pipelines.inputs import Inputs
from dpbeam.pipelines.saving import model_destination, save_model
from dpbeam.privacy.ledger import Ledger
from dpbeam.transforms.filesystems import locate
from dpbeam.transforms.local_runner import Workspace
from dpbeam.transforms.synthesis import Synthesize
from dpbeam.transforms.wiring import apply
from dpbeam.transforms.writing import CommitTable


def synthesize_files(
    inputs: Inputs,
    output: str,
    engine: Engine,
    config: SynthesisConfig,
    writing: WriteOptions | None = None,
    model_path: str | None = None,
    public_path: str | None = None,
) -> Ledger | None:
    engine.check_reachable(inputs.path, output, *filter(None, [model_path]))
    table, source = inputs.open()
    header = SynthesisPlan(config, source.header).header
    sink = Sink.open(*locate(output), writing or WriteOptions(), like=source)
    public = open_public(public_path, locate, source)
    engine.other_inputs += public.paths if public else ()
    synthesize = Synthesize(**vars(config), public_data=public, as_text=sink.writer.as_text)
    sink.check_columns(header.names)
    sink.check_rows(config.rows or 0)
    inputs.protect(source, sink.destination)
    place = sink.destination
    saved = [] if model_path is None else [model_destination(model_path, place, place.overwrite)]
    for destination in saved:
        inputs.protect(source, destination)

    def build(pipeline: beam.Pipeline) -> None:
        synthetic = pipeline | table | synthesize
        synthetic.data | "WriteTable" >> CommitTable(sink, synthetic.ledger)
        for destination in saved:
            save = apply(save_model, to_json, destination, Workspace.of(pipeline))
            synthetic.model | "SaveModel" >> save

    return engine.release(build, sink.destination, *saved)
