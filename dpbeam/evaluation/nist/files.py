"""The NIST scores of tables in files."""

from dataclasses import replace
from typing import Any

from dpbeam.evaluation.distances import Table
from dpbeam.evaluation.files import _table
from dpbeam.evaluation.nist.rules import rules_of
from dpbeam.evaluation.nist.scores import score_tables
from dpbeam.formats.options import ReadOptions


def open_table(path: str, reading: ReadOptions | None = None) -> Table:
    """A file, folder or glob, in the form that `NistScorer` takes."""
    return _table(str(path), reading or ReadOptions())


def score_files(
    metric: str, real: str, synthetic: str, reading: ReadOptions | None = None
) -> dict[str, Any]:
    """`reading` describes the real table. The synthetic one is laid out as dpbeam writes it."""
    rules_of(metric)
    written = ReadOptions(skip_rows=0, header_rows=1, quotes="standard")
    if reading:
        written = replace(
            written,
            proto_descriptors=reading.proto_descriptors,
            proto_message=reading.proto_message,
        )
    return score_tables(metric, open_table(real, reading), open_table(synthetic, written))
