"""Tables in files, on any of Beam's filesystems."""

import itertools
import os
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
import pyarrow as pa

from dpbeam.descriptors.header import Header
from dpbeam.formats.base import Reader, Span
from dpbeam.formats.files import FileInfo
from dpbeam.formats.folder_sink import FolderSink
from dpbeam.formats.options import ReadOptions
from dpbeam.formats.sink import Sink, check_apart
from dpbeam.formats.source import Source, Split
from dpbeam.transforms.filesystems import locate
from dpbeam.transforms.local_runner import Workspace
from dpbeam.transforms.tables import TableFacts, describe
from dpbeam.transforms.wiring import Composite, Reshuffle, apply


def _open(info: FileInfo, source: Source) -> Iterator[tuple[Reader, Span | None]]:
    reader = source.reader(info)
    spans: list[Span | None] = [*reader.spans_to_probe()]
    for span in spans or [None]:
        yield reader, span


def _probe(task: tuple[Reader, Span | None], workspace: Workspace) -> Iterator[tuple[str, Any]]:
    reader, span = task
    workspace.advance("Opening the table", 0)
    yield reader.file.path, (reader, span and reader.probe(span))


def _split(file: tuple[str, Iterable[tuple[Reader, Any]]], source: Source) -> Iterator[Split]:
    readers, probes = zip(*file[1], strict=True)
    yield from source.splits(readers[0], [probe for probe in probes if probe])


def _read(split: Split, header: Header) -> Iterator[pa.RecordBatch]:
    return split.batches(header.names)


def note_files(pipeline: beam.Pipeline, new: Source | Sink | FolderSink) -> None:
    """Refuses an output that would replace or join an input or output of the same pipeline."""
    known = vars(pipeline).setdefault("dpbeam_files", [])
    known.append(new)
    sinks = [sink for sink in known if not isinstance(sink, Source)]
    check_apart([sink.destination for sink in sinks])
    for source, sink in itertools.product(known, sinks):
        if isinstance(source, Source) and (new is source or new is sink):
            sink.destination.check(info.path for info in source.infos)
            sink.check_outside(source)


class OpenTable(Composite):
    """A file, folder or glob, as a PCollection of splits: small handles on pieces of the files.

    Every stage takes splits, and reads them afresh for its own pass. So no runner has to hold the
    table between passes, as it must with batches. Only the header is read while the graph is built.
    """

    def __init__(self, path: str | os.PathLike[str], options: ReadOptions | None = None) -> None:
        super().__init__()
        self._source = Source.open(*locate(path), options or ReadOptions())

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        note_files(begin.pipeline, self._source)
        source = self._source.without_listing()
        splits = (
            begin
            | "ListFiles" >> beam.Create(self._source.infos).with_output_types(Any)
            | "ReadHeaders" >> apply(_open, source)
            | "SpreadRanges" >> Reshuffle()
            | "ProbeRanges" >> apply(_probe, Workspace.of(begin.pipeline))
            | "GroupByFile" >> beam.GroupByKey()
            | "CutSplits" >> apply(_split, source)
            | "SpreadSplits" >> Reshuffle()
        )
        return describe(splits, TableFacts(source.header, self._source, is_splits=True))


class OpenSource(OpenTable):
    """The splits of a table whose header was read already."""

    def __init__(self, source: Source) -> None:
        Composite.__init__(self)
        self._source = source


class ReadTable(OpenTable):
    """A file, folder or glob, as Arrow batches. The cells of a CSV arrive as strings."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        options: ReadOptions | None = None,
        *,
        columns: list[str] | None = None,
        exclude: list[str] | None = None,
    ) -> None:
        super().__init__(path, options)
        self._header = self._source.header.select(columns, exclude or ())

    @property
    def table_schema(self) -> Header:
        """Pass this to a stage when steps of your own come between, and keep the columns."""
        return self._header

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        batches = super().expand(begin) | "Read" >> apply(_read, self._header)
        return describe(batches, TableFacts(self._header, self._source, is_splits=False))
