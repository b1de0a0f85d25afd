"""The files that a job starts from: the table, and perhaps a schema."""

from dataclasses import dataclass, field

from dpbeam.algorithms.database.model import DatabaseModel, read_any
from dpbeam.algorithms.synthesis.model import Model
from dpbeam.descriptors.schema import Schema
from dpbeam.descriptors.schema_files import parse_schema
from dpbeam.formats.files import explained
from dpbeam.formats.options import ReadOptions
from dpbeam.formats.sink import Destination
from dpbeam.formats.source import Source
from dpbeam.transforms.filesystems import locate
from dpbeam.transforms.reading import OpenTable


def read_file(path: str) -> bytes:
    files, located = locate(path)
    with explained("read", path), files.open(located) as stream:
        return stream.read()


def read_model(path: str) -> Model | DatabaseModel:
    return read_any(read_file(path), path)


def read_schema(path: str | None) -> Schema:
    return parse_schema(read_file(path), path) if path is not None else Schema()


@dataclass(frozen=True, kw_only=True)
class Inputs:
    path: str
    reading: ReadOptions = field(default_factory=ReadOptions)
    schema_path: str | None = None

    def open(self) -> tuple[OpenTable, Source]:
        """Reads headers, and no more."""
        table = OpenTable(self.path, self.reading)
        return table, table._source

    def protect(self, source: Source, destination: Destination, *more: str) -> None:
        others = [locate(path)[1] for path in (self.schema_path, *more) if path]
        destination.check([*(info.path for info in source.infos), *others])
