"""Writes batches as one file, or a folder of shards, that appears whole or not at all."""

import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import AsIter

from dpbeam.algorithms.sampling import Shard
from dpbeam.errors import UserError
from dpbeam.formats.options import WriteOptions
from dpbeam.formats.sink import Part, Sink
from dpbeam.privacy.ledger import Ledger, check_one_key
from dpbeam.transforms.filesystems import locate
from dpbeam.transforms.local_runner import Workspace
from dpbeam.transforms.sampling import Drawn
from dpbeam.transforms.wiring import Composite, Reshuffle, apply


class _Staged(NamedTuple):
    part: Part
    shard: Shard | None = None
    key_tag: str | None = None


def _stage(
    element: Drawn | pa.RecordBatch | pa.Table, sink: Sink, workspace: Workspace
) -> list[_Staged]:
    with workspace.writing():
        if isinstance(element, Drawn):
            return [_Staged(sink.write_part(element.batch), element.shard, element.key_tag)]
        if isinstance(element, pa.RecordBatch):
            return [_Staged(sink.write_part(element))]
        if isinstance(element, pa.Table):
            return [_Staged(sink.write_part(batch)) for batch in element.to_batches()]
    raise UserError(
        f"WriteTable takes Arrow batches, not {type(element).__name__}. Convert them first."
    )


def _commit(
    _: bytes,
    sink: Sink,
    workspace: Workspace,
    staged: Iterable[_Staged],
    ledgers: Iterable[Ledger] | None,
) -> Iterator[str]:
    workspace.advance("Writing the output", 0)
    # Paths are random, so unnumbered batches keep nothing of the order that they came in.
    ordered = sorted(staged, key=lambda item: (item.shard or (), item.part.path))
    ledger = None if ledgers is None else next(iter(ledgers), None)
    if ledgers is not None and ledger is None:
        raise UserError(
            "No ledger reached WriteTable, so nothing was released. "
            "Pass it the output of BuildLedger, or a job's `ledger`, unfiltered."
        )
    check_one_key(
        filter(None, [ledger.key_tag if ledger else None, *(item.key_tag for item in ordered)])
    )
    shards = [item.shard for item in ordered if item.shard]
    if shards and [shard.number for shard in shards] != list(range(shards[0].of)):
        raise UserError("The runner lost or doubled a shard, so nothing was released. Run again.")
    with workspace.writing():
        if ledger:
            sink.destination.pledge(ledger.key_tag)
        sink.commit([item.part for item in ordered], ledger.to_json() if ledger else None)
    workspace.advance("Writing the output", 1)
    yield sink.destination.path


def _tidy(path: str, sink: Sink) -> Iterator[str]:
    sink.destination.discard()
    yield path


class CommitTable(Composite):
    def __init__(self, sink: Sink, ledger: beam.PCollection | None) -> None:
        super().__init__()
        self._sink, self._ledger = sink, ledger

    def expand(self, batches: beam.PCollection) -> beam.PCollection:
        sink, pipeline = self._sink, batches.pipeline
        staged = getattr(batches, "dpbeam_drawn", batches) | "WriteParts" >> apply(
            _stage, sink, Workspace.of(pipeline)
        )
        ledgers = None if self._ledger is None else AsIter(self._ledger)
        return (
            pipeline
            | "Start" >> beam.Impulse()
            | "Commit" >> apply(_commit, sink, Workspace.of(pipeline), AsIter(staged), ledgers)
            # The parts must outlive every retry of the commit.
            | "Checkpoint" >> Reshuffle()
            | "Tidy" >> apply(_tidy, sink)
        )


class WriteTable(CommitTable):
    """Arrow batches in; the path out, once it is written. A path that ends in / is a folder.

    With `ledger`, nothing appears until the ledger has been checked and written beside it.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        options: WriteOptions | None = None,
        *,
        ledger: beam.PCollection | None = None,
    ) -> None:
        sink = Sink.open(*locate(path), options or WriteOptions())
        sink.destination.check(inputs=())
        super().__init__(sink, ledger)
