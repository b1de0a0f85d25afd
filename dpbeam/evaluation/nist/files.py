"""The NIST scores of tables in files."""

from dataclasses import replace
from typing import Any

from dpbeam.evaluation.files import as_written
from dpbeam.evaluation.nist.codes import Table
from dpbeam.evaluation.nist.scores import score_tables
from dpbeam.formats.options import ReadOptions
from dpbeam.formats.source import Source
from dpbeam.transforms.filesystems import locate


def _open(path: str, reading: ReadOptions) -> Table:
    source = Source.open(*locate(path), replace(reading, unescape_formulas=True))
    return Table(path, source.header, source.batches)


def score_files(metric: str, real: str, synthetic: str, reading: ReadOptions) -> dict[str, Any]:
    """`reading` describes the real table. The synthetic one is laid out as dpbeam writes it."""
    return score_tables(metric, _open(real, reading), _open(synthetic, as_written(reading)))
