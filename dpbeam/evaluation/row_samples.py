"""A uniform sample of a table's own cells, for the checks that need whole rows."""

import base64
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpbeam.descriptors import storage

_PRIORITY, WEIGHT = "\x1fpriority", "\x1fweight"


def with_priorities(batch: pa.RecordBatch, priorities: np.ndarray, rows: int) -> pa.Table:
    """The `rows` with the lowest, in types that any two batches share."""
    chosen = np.argpartition(priorities, min(rows, len(priorities) - 1))[:rows]
    columns = (column.take(chosen) for column in batch.columns)
    plain = [own.cast(storage.value_type(storage.plain(own.type))) for own in columns]
    return pa.table([*plain, priorities[chosen]], [*batch.schema.names, _PRIORITY])


def lowest(samples: Iterable[pa.Table], rows: int) -> pa.Table:
    """It is the same however the samples were grouped, and in random order."""
    table = pa.concat_tables(samples, promote_options="permissive")
    return table.take(pc.sort_indices(table[_PRIORITY])[:rows])


def weights_of(sample: pa.Table) -> np.ndarray:
    return sample[WEIGHT].to_numpy() if WEIGHT in sample.column_names else np.ones(len(sample))


def to_text(sample: pa.Table) -> str:
    sink = pa.BufferOutputStream()
    table = sample.select([name for name in sample.column_names if name != _PRIORITY])
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return base64.b64encode(sink.getvalue()).decode()


def from_text(text: str) -> pa.Table:
    return pa.ipc.open_stream(base64.b64decode(text)).read_all().combine_chunks()
