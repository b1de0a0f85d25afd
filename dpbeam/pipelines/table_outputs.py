"""Where a database's tables go: a folder, or a database."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import apache_beam as beam

from dpbeam.descriptors.columns.base import AsText
from dpbeam.descriptors.header import Header
from dpbeam.descriptors.relational.schema import RelationalSchema
from dpbeam.errors import UserError
from dpbeam.formats.folder_sink import FolderSink
from dpbeam.formats.options import WriteOptions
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
    def __init__(
        self,
        url: str,
        schema: RelationalSchema,
        overwrite: bool,
        source: Database | None,
        engine: Engine,
    ) -> None:
        from dpbeam.formats.sql.server import Server
        from dpbeam.formats.sql.writing import SqlSink
        from dpbeam.pipelines.loading import Loading

        server, self._source = Server(url), source.server if source else None
        alike = self._source and self._source.dialect == server.dialect
        declared = {n: own.types for n, own in source.reflected.items()} if source and alike else {}
        self._target = SqlSink(server, schema.tables, overwrite, declared)
        # Any name will do for a table, but not for a file.
        self._numbers = {name: str(number) for number, name in enumerate(schema.tables)}
        like = dict.fromkeys(self._numbers.values(), Header(()))
        self._loading, options = Loading(self._target, engine), WriteOptions(format="parquet")
        sink = FolderSink.open(*locate(self._loading.path), options, like, shards=True)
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

    def release(self, engine: Engine, build: Build, *more: Destination) -> Ledger | None:
        engine.output_name = self.name
        folders = {name: own.destination.path for name, own in self.sink.tables.items()}
        run = functools.partial(super().release, engine, build, *more)
        return self._loading.release(run, folders)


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
        if (
            shards
            or writing.format
            or writing.separator
            or writing.encoding
            or writing.partition_by
        ):
            raise UserError("A database has no files. Leave out --shards and the --output options.")
        found: FolderOutput
        found = DatabaseOutput(output, schema, writing.overwrite, source, engine)
    else:
        check_no_bare_file(output)
        sources = source.sources if source else {}
        like = {name: sources.get(name) or own.header for name, own in schema.tables.items()}
        sink = FolderSink.open(*locate(output), writing, like, shards=shards, formats=formats)
        found = FolderOutput(output.rstrip("/") + "/", sink, schema)
    engine.check_reachable(found.sink.destination.path)
    return found
