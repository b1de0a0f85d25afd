"""Writes batches as one file, or a folder of shards, that appears whole or not at all."""

import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import AsIter

from dpbeam.algorithms.synthesis.model import Model
from dpbeam.algorithms.synthesis.sampling import Shard
from dpbeam.errors import UserError
from dpbeam.formats.options import WriteOptions
from dpbeam.formats.sink import Part, Sink
from dpbeam.privacy.ledger import Ledger, check_one_key
from dpbeam.transforms.filesystems import locate
from dpbeam.transforms.lineage import Lineage
from dpbeam.transforms.local_runner import Workspace
from dpbeam.transforms.reading import note_files
from dpbeam.transforms.sampling import Drawn
from dpbeam.transforms.wiring import Composite, Reshuffle, apply


class _Staged(NamedTuple):
    part: Part
    shard: Shard | None = None
    key_tag: str = ""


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


def _shard_of(drawn: Drawn) -> Iterator[tuple[Shard, str]]:
    yield drawn.shard, drawn.key_tag


def _check_ledger(_: bytes, models: Iterable[Model], ledgers: Iterable[Ledger]) -> Iterator[Ledger]:
    """For rows drawn from a model that this pipeline did not fit."""
    own, given = [model.ledger for model in models], list(iter(ledgers))
    if len(own) != 1 or own != given:
        raise UserError(
            "That is not these rows' own ledger, so nothing was released. Draw from one model, "
            "and pass its `ledger`."
        )
    yield from given


def _commit(
    _: bytes,
    sink: Sink,
    workspace: Workspace,
    staged: Iterable[_Staged],
    ledgers: Iterable[Ledger] | None,
    *drawn: Iterable[tuple[Shard, str]],
) -> Iterator[str]:
    """`drawn` tells of the shards that steps of the user's own have made these parts from."""
    workspace.advance("Writing the output", 0)
    # Paths are random, so unnumbered batches keep nothing of the order that they came in.
    ordered = sorted(staged, key=lambda item: (item.shard or (), item.part.path))
    ledger = None if ledgers is None else next(iter(ledgers), None)
    if ledgers is not None and ledger is None:
        raise UserError(
            "No ledger reached WriteTable, so nothing was released. "
            "Pass it the output of BuildLedger, or a job's `ledger`, unfiltered."
        )
    own = [(item.shard, item.key_tag) for item in ordered if item.shard]
    for shards in filter(None, [own, *map(sorted, drawn)]):
        check_one_key(filter(None, [ledger.key_tag if ledger else "", *(tag for _, tag in shards)]))
        if [shard.number for shard, _ in shards] != list(range(shards[0][0].of)):
            raise UserError(
                "The runner lost or doubled a shard, so nothing was released. Run again."
            )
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
    """Writes rows under a ledger that the caller vouches for."""

    def __init__(self, sink: Sink, ledger: beam.PCollection | None) -> None:
        super().__init__()
        self._sink, self._ledger = sink, ledger

    def expand(self, batches: beam.PCollection) -> beam.PCollection:
        return self._write(batches, self._ledger)

    def _write(
        self, batches: beam.PCollection, ledger: beam.PCollection | None, *drawn: beam.PCollection
    ) -> beam.PCollection:
        sink, workspace = self._sink, Workspace.of(batches.pipeline)
        staged = getattr(batches, "dpbeam_drawn", batches) | "WriteParts" >> apply(
            _stage, sink, workspace
        )
        ledgers = None if ledger is None else AsIter(ledger)
        shards = [AsIter(own | f"Shards{n}" >> apply(_shard_of)) for n, own in enumerate(drawn)]
        return (
            batches.pipeline
            | "Start" >> beam.Impulse()
            | "Commit" >> apply(_commit, sink, workspace, AsIter(staged), ledgers, *shards)
            # The parts must outlive every retry of the commit.
            | "Checkpoint" >> Reshuffle()
            | "Tidy" >> apply(_tidy, sink)
        )


class WriteTable(CommitTable):
    """Arrow batches in; the path out, once it is written. A path that ends in / is a folder.

    Nothing appears until `ledger` has been checked and written beside it. It must be the rows' own,
    whatever steps came between. One job's rows get that job's ledger even if none is passed.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        options: WriteOptions | None = None,
        *,
        ledger: beam.PCollection | None = None,
    ) -> None:
        if not isinstance(ledger, beam.PCollection | None):
            raise UserError("WriteTable takes a PCollection as its ledger, such as a job's.")
        sink = Sink.open(*locate(path), options or WriteOptions())
        sink.destination.check(inputs=())
        super().__init__(sink, ledger)

    def expand(self, batches: beam.PCollection) -> beam.PCollection:
        lineage, pipeline = Lineage.of(batches), batches.pipeline
        note_files(pipeline, self._sink)
        ledger = lineage.only_ledger() if self._ledger is None else self._ledger
        if ledger is None:
            return self._write(batches, None)
        lineage.check_under(ledger)
        for models in lineage.models:
            check = apply(_check_ledger, AsIter(models), AsIter(ledger))
            ledger = pipeline | "StartCheck" >> beam.Impulse() | "CheckLedger" >> check
        direct = hasattr(batches, "dpbeam_drawn")
        return self._write(batches, ledger, *([] if direct else lineage.drawn))
