"""Makes a table into bounded ones. For people, that takes a shuffle of Arrow batches."""

import abc
import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import AsSingleton

from dpbeam.algorithms.stage import Job
from dpbeam.descriptors.header import Field
from dpbeam.errors import UserError
from dpbeam.privacy.bounding import BoundedTable, bound, partition
from dpbeam.privacy.randomness import Key
from dpbeam.privacy.unit import PrivacyUnit
from dpbeam.transforms.budget import key_of
from dpbeam.transforms.local_runner import Parked, Workspace
from dpbeam.transforms.tables import Batcher, TableFacts, buckets_for, whole
from dpbeam.transforms.wiring import apply, fold

Partition = Callable[[pa.RecordBatch], Iterable[tuple[int, pa.RecordBatch]]]
Piece = tuple[str, int, Parked]
"""Of a shuffle: its tag, its size in memory, and its rows."""
_HELD_BYTES, _PIECE_BYTES = 48 << 20, 128 << 20


def fetch_batch(workspace: Workspace, parked: Parked) -> pa.RecordBatch:
    table = workspace.fetch_table(parked)
    columns = [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]
    return pa.record_batch(columns, table.column_names)


@dataclass(frozen=True, repr=False)
class ParkedUnits(abc.ABC):
    """Whole units. Under the local runner, their rows wait in a temporary file."""

    key_tag: str
    share: float

    @abc.abstractmethod
    def load(self) -> BoundedTable: ...


@dataclass(frozen=True, repr=False)
class ParkedTable(ParkedUnits):
    workspace: Workspace
    rows: Parked
    sizes: Parked | None
    """None if each row is a unit."""

    @classmethod
    def of(
        cls, table: BoundedTable, workspace: Workspace, key_tag: str, share: float = 0.0
    ) -> "ParkedTable":
        sizes = None
        if table.sizes is not table.held:
            sizes = workspace.park_table(pa.table({"held": table.held, "sizes": table.sizes}))
        return cls(key_tag, share, workspace, workspace.park_table(pa.table(table.rows)), sizes)

    def load(self) -> BoundedTable:
        rows = fetch_batch(self.workspace, self.rows)
        if self.sizes is None:
            return BoundedTable(rows)
        return BoundedTable(
            rows, *(c.to_numpy() for c in self.workspace.fetch_table(self.sizes).columns)
        )


class Spread:
    """Holds small pieces back, so that each part of the shuffle is worth sending."""

    def __init__(
        self,
        partition: Partition,
        fields: list[Field],
        title: str,
        workspace: Workspace,
        tag: str = "",
    ) -> None:
        """`tag` goes with each part, and tells it from those of other tables."""
        self._batcher = Batcher(fields, workspace, title)
        self._partition, self._workspace, self._tag = partition, workspace, tag
        self._held: dict[int, list[pa.RecordBatch]] = {}
        self._bytes = 0

    def _send(self) -> Iterator[tuple[int, Piece]]:
        held, self._held, self._bytes = self._held, {}, 0
        for bucket, parts in held.items():
            table = pa.Table.from_batches(parts).combine_chunks()
            yield bucket, (self._tag, table.nbytes, self._workspace.park_table(table))

    def _spread(self, batches: Iterable[pa.RecordBatch]) -> Iterator[Any]:
        for batch in batches:
            for bucket, part in self._partition(batch):
                self._held.setdefault(bucket, []).append(part)
            self._bytes += batch.nbytes
            if self._bytes > _HELD_BYTES:
                yield from self._send()

    def add(self, element: Any) -> Iterator[Any]:
        return self._spread(self._batcher.add(element))

    def finish(self) -> Iterator[Any]:
        yield from self._spread(self._batcher.finish())
        yield from self._send()


def _bound(
    bucket: tuple[int, Iterable[Piece]],
    unit: PrivacyUnit,
    buckets: int,
    workspace: Workspace,
    key: Key,
) -> Iterator[ParkedTable]:
    def load(parts: list[Parked]) -> pa.Table:
        return pa.concat_tables(map(workspace.fetch_table, parts))

    workspace.advance("Ordering each person's rows", 1 / buckets)
    pieces: dict[int, list[Parked]] = {}
    filled = 0
    for _, size, part in bucket[1]:
        pieces.setdefault(filled // _PIECE_BYTES, []).append(part)
        filled += size
    table = bound(unit, [functools.partial(load, parts) for parts in pieces.values()], key)
    yield ParkedTable.of(table, workspace, key.tag, 1 / buckets)


def by_person(table: beam.PCollection, facts: TableFacts, job: Job) -> beam.PCollection:
    """Buckets of whole people, each a ParkedTable."""
    unit, buckets, workspace = job.unit, buckets_for(facts), Workspace.of(table.pipeline)
    key = AsSingleton(key_of(table.pipeline, job.accountant))
    fields = unit.columns(job.header)
    by_id = functools.partial(partition, unit, names=[own.name for own in fields], buckets=buckets)
    return (
        whole(table)
        | "Spread" >> fold(Spread, by_id, fields, "Grouping each person's rows", workspace)
        | "GroupBuckets" >> beam.GroupByKey()
        | "Order" >> apply(_bound, unit, buckets, workspace, key)
    )


def bounded(
    table: beam.PCollection, facts: TableFacts, job: Job
) -> tuple[beam.PCollection, list[beam.PCollection]]:
    """Elements that hold whole units of the job's accountant, and any state that has their cap."""
    if (people := facts.people) and people.accountant is job.accountant:
        return people.buckets, list(people.known)
    if people and not job.unit.person:
        raise UserError(
            "This table was bounded by person. Spend from that step's accountant, or give a whole "
            "job its own person_id."
        )
    if job.unit.person_id != job.accountant.terms.person_id:
        raise UserError(
            "This accountant protects people, so a stage must take its table straight from "
            "BoundContributions or EncodeColumns. Put steps of your own before those."
        )
    return (by_person(table, facts, job) if job.unit.person else whole(table)), []
