"""Lets the local runner parse a text table once, however many passes a job makes over it."""

import contextlib
import uuid
from collections.abc import Iterator
from dataclasses import dataclass

import apache_beam as beam
import numpy as np
import pyarrow as pa

from dpbeam.errors import UserError
from dpbeam.formats.source import Split
from dpbeam.transforms.local_runner import Parked, Workspace
from dpbeam.transforms.tables import Handle, TableFacts, describe
from dpbeam.transforms.wiring import apply


def _compact(column: pa.Array) -> pa.Array:
    """Every pass starts by finding a column's distinct cells, so that is kept too."""
    coded = column.dictionary_encode()
    narrow = pa.from_numpy_dtype(np.min_scalar_type(-len(coded.dictionary) - 1))
    return pa.DictionaryArray.from_arrays(coded.indices.cast(narrow), coded.dictionary, safe=False)


@dataclass(frozen=True)
class _Remembered(Handle):
    split: Split
    workspace: Workspace
    name: str
    share: float

    def _park(self, batch: pa.RecordBatch) -> Parked | None:
        """Without room, a later pass simply reads the input again."""
        with contextlib.suppress(UserError):
            if self.workspace.has_room():
                return self.workspace.park_table(pa.table(batch), from_bytes=0)
        return None

    def batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        held, kept = self.workspace.notes.get(self.name, ((), None))
        if kept is not None and set(columns) <= set(held):
            for parked in kept:
                yield from self.workspace.fetch_table(parked).select(columns).to_batches()
            return
        kept = []
        for batch in self.split.batches(columns):
            if kept is not None:
                batch = pa.record_batch([_compact(c) for c in batch.columns], batch.schema.names)
                kept = [*kept, parked] if (parked := self._park(batch)) else None
            yield batch
        self.workspace.notes[self.name] = columns, kept


def _remember(split: Split, workspace: Workspace) -> Iterator[Handle]:
    yield _Remembered(split, workspace, uuid.uuid4().hex, split.share)


def remembered(table: beam.PCollection, facts: TableFacts) -> beam.PCollection:
    """The same table. Under any other runner, or in a format that is quick to read, it is as is."""
    workspace = Workspace.of(table.pipeline)
    if not (workspace.token and facts.is_splits and facts.header.encoding):
        return table
    return describe(table | "Remember" >> apply(_remember, workspace), facts)
