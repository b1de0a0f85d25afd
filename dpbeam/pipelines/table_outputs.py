"""Where a database's tables go: a folder, or a database."""

import contextlib
import functools
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import apache_beam as beam
import pyarrow.parquet as pq

from dpbeam.descriptors.columns.base import AsText
from dpbeam.descriptors.header import Header
from dpbeam.descriptors.relational.schema import RelationalSchema
from dpbeam.errors import UserError
from dpbeam.formats.files import explained
from dpbeam.formats.folder_sink import FolderSink
from dpbeam.formats.options import ReadOptions, WriteOptions
from dpbeam.formats.sink import Destination
from dpbeam.formats.source import Source
from dpbeam.formats.sql import is_url
from dpbeam.pipelines.databases import Database, check_no_bare_file
from dpbeam.pipelines.engine import Engine
from dpbeam.privacy.ledger import Ledger
from dpbeam.transforms.filesystems import locate

Build = Callable[[beam.Pipeline], object]


class FolderOutput:
    def __init__(self, name: str, sink: FolderSink, schema: RelationalSchema) -> None:
        self.name, self.sink, self._schema = name, sink, schema
        for table, own in sink.tables.items():
            own.writer.check(schema.tables[table].header.names)

    @property
    def as_text(self) -> dict[str, AsText]:
        return {name: own.writer.as_text for name, own in self.sink.tables.items()}

    @property
    def place(self) -> Destination | None:
        """Where it is among files."""
        return self.sink.destination

    def check(self, inputs: Sequence[str], public: Mapping[str, Source]) -> None:
        """Refuses, before any budget is spent, what would lose something or cannot be written."""
        self.sink.destination.check(inputs)

    def release(self, engine: Engine, build: Build, *more: Destination) -> Ledger | None:
        """`build` must commit the tables to `sink`."""
        return engine.release(build, self.sink.destination, *more)


class DatabaseOutput(FolderOutput):
    """The workers release a temporary folder, and this process loads it. So they need no URL."""

    def __init__(
        self,
        url: str,
        schema: RelationalSchema,
        overwrite: bool,
        source: Database | None,
        shared: str | None,
    ) -> None:
        from dpbeam.formats.sql.server import Server
        from dpbeam.formats.sql.writing import SqlSink

        server, self._source = Server(url), source.server if source else None
        alike = self._source and self._source.dialect == server.dialect
        declared = {n: own.types for n, own in source.reflected.items()} if source and alike else {}
        self._target = SqlSink(server, schema, overwrite, declared)
        # Any name will do for a table, but not for a file.
        self._numbers = {name: str(number) for number, name in enumerate(schema.tables)}
        like = dict.fromkeys(self._numbers.values(), Header(()))
        files, folder = locate(shared or tempfile.gettempdir())
        self._folder = Destination.at(files, f"{folder.rstrip('/')}/release")
        options, path = WriteOptions(format="parquet"), f"{self._folder.staging}/tables/"
        sink = FolderSink.open(files, path, options, like, shards=True)
        tables = {name: sink.tables[number] for name, number in self._numbers.items()}
        super().__init__(server.name, replace(sink, tables=tables), schema)

    @property
    def as_text(self) -> dict[str, AsText]:
        """A column that keeps its declared type keeps its spelling too."""
        return dict.fromkeys(self.sink.tables, bool(self._target.declared))

    @property
    def place(self) -> Destination | None:
        path = self._target.server.path
        return Destination.at(*locate(path)) if path else None

    def check(self, inputs: Sequence[str], public: Mapping[str, Source]) -> None:
        from dpbeam.formats.sql.types import arrow_schema
        from dpbeam.formats.sql.writing import Rows

        headers = {name: self._schema.tables[name].header for name in public}
        rows = {
            name: Rows(arrow_schema(own), functools.partial(public[name].batches, own.names))
            for name, own in headers.items()
        }
        self._target.check(rows, inputs, self._source)

    def _load(self, ledger: Ledger) -> None:
        from dpbeam.formats.sql.writing import Rows

        tables, files = {}, self._folder.files
        for name, sink in self.sink.tables.items():
            first, *_ = infos = files.under(sink.destination.path)
            source = replace(Source.open(files, first.path, ReadOptions()), infos=tuple(infos))
            with explained("read", first.path), files.open(first.path) as stream:
                schema = pq.read_schema(stream)
            tables[name] = Rows(schema, functools.partial(source.batches, schema.names))
        self._target.commit(tables, ledger.to_json())

    def _discard(self) -> None:
        with contextlib.suppress(OSError):
            self._folder.discard()

    def release(self, engine: Engine, build: Build, *more: Destination) -> Ledger | None:
        place = self.sink.destination
        try:
            ledger = engine.release(build, place, *more, name=self.name)
        except BaseException:
            self._discard()
            raise
        try:
            if ledger:
                self._load(ledger)
        except UserError as error:  # a release cannot be made again
            order = ", ".join(f"{number} is {name!r}" for name, number in self._numbers.items())
            raise UserError(
                f"{error} The release was kept as Parquet in {place.path} ({order})."
            ) from None
        self._discard()
        return ledger


def open_output(
    output: str,
    schema: RelationalSchema,
    engine: Engine,
    writing: WriteOptions,
    *,
    shards: bool = False,
    source: Database | None = None,
    formats: Mapping[str, str] | None = None,
) -> FolderOutput:
    """Each table follows its file in `source`, or else its extension among `formats`."""
    if is_url(output):
        if shards or writing.format or writing.separator or writing.encoding:
            raise UserError("A database has no files. Leave out --shards and the --output options.")
        found: FolderOutput
        found = DatabaseOutput(output, schema, writing.overwrite, source, engine.shared_folder)
    else:
        check_no_bare_file(output)
        sources = source.sources if source else {}
        like = {name: sources.get(name) or own.header for name, own in schema.tables.items()}
        sink = FolderSink.open(*locate(output), writing, like, shards=shards, formats=formats)
        found = FolderOutput(output.rstrip("/") + "/", sink, schema)
    engine.check_reachable(found.sink.destination.path)
    return found
