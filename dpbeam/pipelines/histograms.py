"""`dpbeam histograms`: files and a config in, synthetic files and their ledger out."""

import apache_beam as beam

from dpbeam.algorithms.histograms.model import EPSILON
from dpbeam.algorithms.histograms.plan import HistogramsConfig, plan_histograms, read_epsilons
from dpbeam.formats.options import WriteOptions
from dpbeam.formats.sink import Sink
from dpbeam.pipelines.engine import Engine
from dpbeam.pipelines.inputs import Inputs
from dpbeam.privacy.ledger import Ledger
from dpbeam.transforms.filesystems import locate
from dpbeam.transforms.histograms import CombineHistograms
from dpbeam.transforms.writing import CommitTable


def histograms_of_files(
    inputs: Inputs,
    output: str,
    engine: Engine,
    config: HistogramsConfig,
    config_path: str,
    writing: WriteOptions | None = None,
) -> Ledger | None:
    engine.check_reachable(inputs.path, output)
    table, source = inputs.open()
    sink = Sink.open(*locate(output), writing or WriteOptions(), like=source)
    combine = CombineHistograms(**vars(config), as_text=sink.writer.as_text)
    header = plan_histograms(config, source.header).header
    releases = len(read_epsilons(config.epsilon))
    sink.check_columns([EPSILON] * (releases > 1) + header.names)
    sink.check_rows((config.rows or 0) * releases)
    inputs.protect(source, sink.destination, config_path)

    def build(pipeline: beam.Pipeline) -> None:
        synthetic = pipeline | table | combine
        synthetic.data | "WriteTable" >> CommitTable(sink, synthetic.ledger)

    return engine.release(build, sink.destination)
