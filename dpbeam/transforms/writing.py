"""Writes batches as a file, shards or a folder of tables, which appears whole or not at all."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import AsIter

from dpbeam.algorithms.synthesis.model import Model
from dpbeam.algorithms.synthesis.sampling import Shard
from dpbeam.descriptors.header import Header
from dpbeam.errors import UserError
from dpbeam.formats.folder_sink import FolderSink
from dpbeam.formats.options import WriteOptions
from dpbeam.formats.sink import Destination, Part, Sink
from dpbeam.formats.sql import is_url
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


def _only(ledgers: Iterable[Ledger] | None) -> Ledger | None:
    ledger = None if ledgers is None else next(iter(ledgers), None)
    if ledgers is not None and ledger is None:
        raise UserError(
            "No ledger reached WriteTable, so nothing was released. "
            "Pass it the output of BuildLedger, or a job's `ledger`, unfiltered."
        )
    return ledger


def _check_shards(runs: Iterable[list[tuple[Shard, str]]], ledger: Ledger | None) -> None:
    """Each run is one table's shards, in order. All must be there, and from one key."""
    tags = [ledger.key_tag if ledger else ""]
    for shards in filter(None, runs):
        tags += [tag for _, tag in shards]
        check_one_key(filter(None, tags))
        if [shard.number for shard, _ in shards] != list(range(shards[0][0].of)):
            raise UserError(
                "The runner lost or doubled a shard, so nothing was released. Run again."
            )


def _commit(
    _: bytes,
    sink: Sink | FolderSink,
    workspace: Workspace,
    ledgers: Iterable[Ledger] | None,
    *sides: Iterable[Any],
) -> Iterator[str]:
    """`sides` are each table's parts, and then the shards that the user's steps made them from."""
    workspace.advance("Writing the output", 0)
    count, ledger = len(_sinks_of(sink)), _only(ledgers)
    # Paths are random, so unnumbered batches keep nothing of the order that they came in.
    tables = [sorted(own, key=lambda s: (s.shard or (), s.part.path)) for own in sides[:count]]
    numbered = [[(item.shard, item.key_tag) for item in own if item.shard] for own in tables]
    _check_shards([*numbered, *map(sorted, sides[count:])], ledger)
    parts = [[item.part for item in own] for own in tables]
    text = ledger.to_json() if ledger else None
    with workspace.writing():
        if ledger:
            sink.destination.pledge(ledger.key_tag)
        if isinstance(sink, FolderSink):
            sink.commit(parts, text)
        else:
            sink.commit(parts[0], text)
    workspace.advance("Writing the output", 1)
    yield sink.destination.path


def _tidy(path: str, destination: Destination) -> Iterator[str]:
    destination.discard()
    yield path


def _sinks_of(sink: Sink | FolderSink) -> list[Sink]:
    return list(sink.tables.values()) if isinstance(sink, FolderSink) else [sink]


def _write(
    sink: Sink | FolderSink,
    tables: Sequence[beam.PCollection],
    ledger: beam.PCollection | None,
    drawn: Iterable[beam.PCollection] = (),
) -> beam.PCollection:
    pipeline = tables[0].pipeline
    workspace = Workspace.of(pipeline)
    staged = [
        getattr(batches, "dpbeam_drawn", batches)
        | f"WriteParts{n or ''}" >> apply(_stage, own, workspace)
        for n, (batches, own) in enumerate(zip(tables, _sinks_of(sink), strict=True))
    ]
    ledgers = None if ledger is None else AsIter(ledger)
    shards = [own | f"Shards{n}" >> apply(_shard_of) for n, own in enumerate(drawn)]
    return (
        pipeline
        | "Start" >> beam.Impulse()
        | "Commit" >> apply(_commit, sink, workspace, ledgers, *map(AsIter, staged + shards))
        # The parts must outlive every retry of the commit.
        | "Checkpoint" >> Reshuffle()
        | "Tidy" >> apply(_tidy, sink.destination)
    )


def _write_checked(
    sink: Sink | FolderSink, tables: Sequence[beam.PCollection], given: beam.PCollection | None
) -> beam.PCollection:
    """Under the rows' own ledger, as the graph tells it."""
    lineage, pipeline = Lineage.of(*tables), tables[0].pipeline
    note_files(pipeline, sink)
    ledger = lineage.only_ledger() if given is None else given
    if ledger is None:
        return _write(sink, tables, None)
    lineage.check_under(ledger)
    for models in lineage.models:
        check = apply(_check_ledger, AsIter(models), AsIter(ledger))
        ledger = pipeline | "StartCheck" >> beam.Impulse() | "CheckLedger" >> check
    direct = [getattr(batches, "dpbeam_drawn", None) for batches in tables]
    return _write(sink, tables, ledger, [own for own in lineage.drawn if own not in direct])


def _check_is_pcollection(ledger: object, transform: str) -> None:
    if not isinstance(ledger, beam.PCollection | None):
        raise UserError(f"{transform} takes a PCollection as its ledger, such as a job's.")


class CommitTable(Composite):
    """Writes rows under a ledger that the caller vouches for."""

    def __init__(self, sink: Sink, ledger: beam.PCollection | None) -> None:
        super().__init__()
        self._sink, self._ledger = sink, ledger

    def expand(self, batches: beam.PCollection) -> beam.PCollection:
        return _write(self._sink, [batches], self._ledger)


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
        _check_is_pcollection(ledger, "WriteTable")
        sink = Sink.open(*locate(path), options or WriteOptions())
        sink.destination.check(inputs=())
        super().__init__(sink, ledger)

    def expand(self, batches: beam.PCollection) -> beam.PCollection:
        return _write_checked(self._sink, [batches], self._ledger)


class CommitTables(Composite):
    """Writes a folder of tables under a ledger that the caller vouches for."""

    def __init__(self, sink: FolderSink, ledger: beam.PCollection | None) -> None:
        super().__init__()
        self._sink, self._ledger = sink, ledger

    def expand(self, tables: Mapping[str, beam.PCollection]) -> beam.PCollection:
        return _write(self._sink, [tables[name] for name in self._sink.tables], self._ledger)


class WriteTables(Composite):
    """A dict from each table's name to its Arrow batches in; the folder's path out, once written.

    Each table is `NAME.csv`, or in the format of `options`. With `shards` it is a folder of shards.
    All appear together, under one `ledger`, which is as in WriteTable.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        options: WriteOptions | None = None,
        *,
        shards: bool = False,
        ledger: beam.PCollection | None = None,
    ) -> None:
        super().__init__()
        _check_is_pcollection(ledger, "WriteTables")
        if is_url(os.fspath(path)):
            raise UserError(
                "WriteTables writes a folder, since a database's password must stay out of a "
                "pipeline. Name a folder, or use `dpbeam synthesize-tables`."
            )
        self._place, self._options = locate(path), options or WriteOptions()
        self._shards, self._ledger = shards, ledger

    def expand(self, tables: Mapping[str, beam.PCollection]) -> beam.PCollection:
        if not (isinstance(tables, Mapping) and tables):
            raise UserError("WriteTables takes a dict of tables, such as SynthesizeTables' `data`.")
        like = dict.fromkeys(tables, Header(()))
        sink = FolderSink.open(*self._place, self._options, like, shards=self._shards)
        sink.destination.check(inputs=())
        return _write_checked(sink, list(tables.values()), self._ledger)
