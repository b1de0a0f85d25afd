"""The forms that a table takes in a pipeline: splits, Arrow batches, dicts or schema rows."""

import abc
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import apache_beam as beam
import pyarrow as pa
from apache_beam.transforms import trigger, window
from apache_beam.typehints import schemas

from dpbeam.descriptors.header import Field, Header
from dpbeam.descriptors.storage import from_cells
from dpbeam.errors import UserError
from dpbeam.formats.source import Source, Split
from dpbeam.privacy.accountant import Accountant
from dpbeam.transforms.local_runner import Workspace

TableSchema: TypeAlias = pa.Schema | Sequence[str] | Header | None
_BATCH_CELLS = 500_000
_BYTES_A_BUCKET = 16 << 20
_FEWEST_BUCKETS, _MOST_BUCKETS = 16, 16_384
_BUCKETS_OF_UNKNOWN_SIZE = 256
_FROM_BEAM = {
    "BYTE": pa.int8(),
    "INT16": pa.int16(),
    "INT32": pa.int32(),
    "INT64": pa.int64(),
    "FLOAT": pa.float32(),
    "DOUBLE": pa.float64(),
    "STRING": pa.string(),
    "BOOLEAN": pa.bool_(),
    "BYTES": pa.binary(),
}


class Handle(abc.ABC):
    """An element that stands for rows kept elsewhere, and can be read any number of times."""

    share: float

    @abc.abstractmethod
    def batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]: ...


Handle.register(Split)


class People(NamedTuple):
    """What lies behind a table that BoundContributions gave."""

    accountant: Accountant
    buckets: beam.PCollection
    """Of whole people."""
    known: tuple[beam.PCollection, ...] = ()
    """The state that has their cap."""


class TableFacts(NamedTuple):
    """What is known of a PCollection while the graph is built."""

    header: Header
    source: Source | None = None
    is_splits: bool = False
    people: People | None = None


def describe(table: beam.PCollection, facts: TableFacts) -> beam.PCollection:
    table.dpbeam_facts = facts
    return table


def known_facts(table: beam.PCollection) -> TableFacts | None:
    return getattr(table, "dpbeam_facts", None)


def _header_of_rows(table: beam.PCollection) -> Header:
    try:
        fields = schemas.schema_from_element_type(table.element_type).fields
    except (TypeError, ValueError):
        raise UserError(
            "The columns of this PCollection are not known. Pass table_schema: an Arrow schema, or "
            "a list of names. They are public, so they cannot be taken from the rows."
        ) from None
    atomic = schemas.schema_pb2.AtomicType.Name
    return Header(tuple(Field(f.name, _FROM_BEAM.get(atomic(f.type.atomic_type))) for f in fields))


def facts_of(table: beam.PCollection, table_schema: TableSchema) -> TableFacts:
    if known := known_facts(table):
        return known
    if isinstance(table_schema, Header):
        return TableFacts(table_schema)
    return TableFacts(_header_of_rows(table) if table_schema is None else Header.of(table_schema))


def buckets_for(facts: TableFacts, fewest: int = _FEWEST_BUCKETS) -> int:
    """Enough that each bucket of an id-like column fits a worker. No result depends on it."""
    if facts.source is None:
        return _BUCKETS_OF_UNKNOWN_SIZE
    packed = facts.source.format.compression or facts.header.encoding is None
    return min(
        max(facts.source.size * (5 if packed else 1) // _BYTES_A_BUCKET, fewest), _MOST_BUCKETS
    )


def whole(table: beam.PCollection) -> beam.PCollection:
    """The table in one window. A release is made once, from all of it."""
    if not table.is_bounded:
        raise UserError("This stage needs a bounded PCollection. Write the stream to files first.")
    windowing = table.windowing
    if windowing.is_default():
        return table
    once = (window.GlobalWindows, window.FixedWindows, window.Sessions)
    if type(windowing.windowfn) not in once or windowing.triggerfn != trigger.DefaultTrigger():
        raise UserError(
            "These windows or triggers may repeat a row, and a repeated row is not protected. "
            "Apply this stage before the windowing."
        )
    return table | "OneWindow" >> beam.WindowInto(window.GlobalWindows())


class Batcher:
    """Turns a bundle's elements, of any form, into batches. It records no sizes."""

    def __init__(self, fields: Sequence[Field], workspace: Workspace, stage: str) -> None:
        self._fields, self._workspace, self._stage = fields, workspace, stage
        self._rows: list[Any] = []

    def add(self, element: Any) -> Iterator[pa.RecordBatch]:
        if isinstance(element, Handle):
            for batch in element.batches([field.name for field in self._fields]):
                self._workspace.advance(self._stage, 0)
                yield batch
            self._workspace.advance(self._stage, element.share)
        elif isinstance(element, pa.RecordBatch):
            yield element
        elif isinstance(element, pa.Table):
            yield from element.to_batches()
        else:
            self._rows.append(element)
            if len(self._rows) * len(self._fields) >= _BATCH_CELLS:
                yield from self.finish()

    def finish(self) -> Iterator[pa.RecordBatch]:
        rows, self._rows = self._rows, []
        if not all(isinstance(row, Mapping) or hasattr(row, "_asdict") for row in rows):
            raise UserError(
                "A table's elements must be Arrow batches, dicts or schema rows. "
                "Map them to one of those."
            )
        if rows := [row if isinstance(row, Mapping) else row._asdict() for row in rows]:
            columns = [
                from_cells([row.get(f.name) for row in rows], f.stored) for f in self._fields
            ]
            yield pa.record_batch(columns, [field.name for field in self._fields])
