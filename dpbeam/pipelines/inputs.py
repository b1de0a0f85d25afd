"""The files that a job starts from: the table, and perhaps a schema."""

from dataclasses import dataclass, field

from dpbeam.algorithms.budgeting import Subject
from dpbeam.algorithms.model import Model, from_json
from dpbeam.descriptors.header import Header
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


def read_model(path: str) -> Model:
    return from_json(read_file(path), path)


def read_schema(path: str | None) -> Schema:
    return parse_schema(read_file(path), path) if path is not None else Schema()


@dataclass(frozen=True, kw_only=True)
class Inputs:
    path: str
    reading: ReadOptions = field(default_factory=ReadOptions)
    schema_path: str | None = None
    columns: list[str] | None = None
    exclude: list[str] | None = None
    person_id: str | None = None
    max_rows_per_person: int | None = None
    weight: str | None = None
    max_weight: float | None = None

    def open(self) -> tuple[OpenTable, Source, Schema, Header]:
        """Reads headers, and no more."""
        table, schema = OpenTable(self.path, self.reading), read_schema(self.schema_path)
        source = table._source
        return table, source, schema, schema.select(source.header, self.columns, self.exclude)

    def subject(self, source: Source, schema: Schema) -> Subject:
        choice = self.columns, self.exclude, self.person_id, self.max_rows_per_person
        return Subject.of(source.header, schema, *choice, self.weight, self.max_weight)

    def protect(self, source: Source, destination: Destination, *more: str) -> None:
        others = [locate(path)[1] for path in (self.schema_path, *more) if path]
        destination.check([*(info.path for info in source.infos), *others])
