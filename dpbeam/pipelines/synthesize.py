"""`dpbeam synthesize`: files in, synthetic files and their ledger out."""

from collections.abc import Iterator

import apache_beam as beam

from dpbeam.algorithms.synthesis.config import SynthesisConfig
from dpbeam.algorithms.synthesis.model import Model, to_json
from dpbeam.algorithms.synthesis.plan import SynthesisPlan
from dpbeam.errors import UserError
from dpbeam.formats.options import WriteOptions
from dpbeam.formats.sink import Destination, Sink, check_apart
from dpbeam.pipelines.engine import Engine
from dpbeam.pipelines.inputs import Inputs
from dpbeam.privacy.ledger import Ledger
from dpbeam.transforms.filesystems import locate
from dpbeam.transforms.local_runner import Workspace
from dpbeam.transforms.synthesis import Synthesize
from dpbeam.transforms.wiring import apply
from dpbeam.transforms.writing import CommitTable


def _model_destination(path: str, output: Destination) -> Destination:
    destination = Destination.at(*locate(path), overwrite=output.overwrite)
    if destination.is_folder:
        raise UserError("A model is a file of its own, beside the output. Try model.json.")
    check_apart([output, destination])
    return destination


def _save(model: Model, destination: Destination, workspace: Workspace) -> Iterator[str]:
    """The file holds its own ledger, so it may appear before the rows do."""
    assert model.ledger is not None
    with workspace.writing():
        destination.pledge(model.ledger.key_tag)
        destination.publish(destination.stage([to_json(model).encode()]), None)
    yield destination.path


def synthesize_files(
    inputs: Inputs,
    output: str,
    engine: Engine,
    config: SynthesisConfig,
    writing: WriteOptions | None = None,
    save_model: str | None = None,
) -> Ledger | None:
    engine.check_reachable(inputs.path, output, *filter(None, [save_model]))
    table, source = inputs.open()
    header = SynthesisPlan(config, source.header).header
    sink = Sink.open(*locate(output), writing or WriteOptions(), like=source)
    synthesize = Synthesize(**vars(config), as_text=sink.writer.as_text)
    sink.writer.check(header.names)
    sink.check_rows(config.rows or 0)
    inputs.protect(source, sink.destination)
    saved = [] if save_model is None else [_model_destination(save_model, sink.destination)]
    for destination in saved:
        inputs.protect(source, destination)

    def build(pipeline: beam.Pipeline) -> None:
        synthetic = pipeline | table | synthesize
        synthetic.data | "WriteTable" >> CommitTable(sink, synthetic.ledger)
        for destination in saved:
            synthetic.model | "SaveModel" >> apply(_save, destination, Workspace.of(pipeline))

    return engine.release(build, sink.destination, *saved)
