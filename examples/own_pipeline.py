"""A pipeline of your own, made of dpbeam's stages.

    python examples/own_pipeline.py people.csv synthetic.parquet [Beam's options]

It drops the minors, divides the budget its own way, and keeps the descriptor as well as the rows.
"""

import argparse

import apache_beam as beam
import pyarrow as pa
import pyarrow.compute as pc
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions

import dpbeam
from dpbeam import transforms as t

SCHEMA = {"columns": {"age": {"type": "integer", "min": 18, "max": 100}}}


def adults(batch: pa.RecordBatch) -> pa.RecordBatch:
    """A step before the stages must treat each row by itself, or the guarantee is lost."""
    ages = batch["age"].cast(pa.string())
    return batch.filter(pc.invert(pc.match_substring_regex(ages, r"^(\d|1[0-7])$")))


def save(descriptor: dpbeam.DatasetDescriptor, path: str, _: dpbeam.Ledger) -> None:
    """Takes the ledger, so as to run only once that has been checked."""
    with FileSystems.create(path) as file:
        file.write(descriptor.to_json().encode())


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("input", help="a table with an `age` column")
    parser.add_argument("output")
    arguments, beam_arguments = parser.parse_known_args()

    accountant = dpbeam.Accountant(epsilon=1.0, delta=1e-9)
    with beam.Pipeline(options=PipelineOptions(beam_arguments)) as pipeline:
        read = t.ReadTable(arguments.input)
        table = pipeline | read | beam.Map(adults)

        learnt = table | t.LearnDescriptor(
            accountant.allot("columns", 0.3, delta_share=1),
            schema=SCHEMA,
            table_schema=read.table_schema,
        )
        codes = table | t.EncodeColumns(learnt.descriptor)
        compressed = codes | t.CompressDomain(accountant.allot("values", 0.15), learnt.descriptor)
        fitted = codes | t.FitModel(
            accountant.allot("pairs", 0.55), compressed.compression, mechanism="mst"
        )
        ledger = [learnt.receipt, compressed.receipt, fitted.receipt] | t.BuildLedger(accountant)

        fitted.model | t.SampleRows(accountant) | t.WriteTable(arguments.output, ledger=ledger)
        learnt.descriptor | beam.Map(
            save, f"{arguments.output}.descriptor.json", beam.pvalue.AsSingleton(ledger)
        )


if __name__ == "__main__":
    main()
