"""How a job's numbered shards reach WriteTable, while its user sees plain batches."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import pyarrow as pa

from dpbeam.transforms.wiring import apply


def _batch(drawn: Any) -> Iterator[pa.RecordBatch]:
    yield drawn.batch


def batches_of(drawn: beam.PCollection) -> beam.PCollection:
    """Each Drawn's batch. WriteTable looks behind them, to keep the order and check every shard."""
    batches = drawn | "Batches" >> apply(_batch)
    batches.dpbeam_drawn = drawn
    return batches
