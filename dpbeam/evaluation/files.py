"""Compares two tables in files."""

from typing import Any

from dpbeam.evaluation.distances import Table, compare
from dpbeam.formats.options import ReadOptions
from dpbeam.formats.source import Source
from dpbeam.pipelines.inputs import read_schema
from dpbeam.transforms.filesystems import locate


def _table(path: str, options: ReadOptions) -> Table:
    source = Source.open(*locate(path), options)
    return Table(path, source.header, source.batches)


def compare_files(
    real: str, synthetic: str, schema_path: str | None = None, reading: ReadOptions | None = None
) -> dict[str, Any]:
    """`reading` describes the real table. The synthetic one is laid out as dpbeam writes it."""
    reading = reading or ReadOptions()
    written = ReadOptions(
        skip_rows=0,
        header_rows=1,
        quotes="standard",
        proto_descriptors=reading.proto_descriptors,
        proto_message=reading.proto_message,
    )
    return compare(_table(real, reading), _table(synthetic, written), read_schema(schema_path))
