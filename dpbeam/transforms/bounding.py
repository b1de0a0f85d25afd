"""Makes a table into bounded ones. For people, that takes a shuffle of Arrow batches."""

import functools
from collections.abc import Iterable, Iterator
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

_HELD_BYTES, _PIECE_BYTES = 48 << 20, 128 << 20


@dataclass(frozen=True, repr=False)
class ParkedTable:
    """A bounded table. Under the local runner, its rows wait in a temporary file."""

    workspace: Workspace
    rows: Parked
    sizes: Parked | None
    """None if each row is a unit."""
    key_tag: str
    share: float

    @classmethod
    def of(
        cls, table: BoundedTable, workspace: Workspace, key_tag: str, share: float = 0.0
    ) -> "ParkedTable":
        sizes = None
        if table.sizes is not table.held:
            sizes = workspace.park_table(pa.table({"held": table.held, "sizes": table.sizes}))
        return cls(workspace, workspace.park_table(pa.table(table.rows)), sizes, key_tag, share)

    def load(self) -> BoundedTable:
        table = self.workspace.fetch_table(self.rows)
        rows = pa.record_batch([c.combine_chunks() for c in table.columns], table.column_names)
        if self.sizes is None:
            return BoundedTable(rows)
        return BoundedTable(
            rows, *(c.to_numpy() for c in self.workspace.fetch_table(self.sizes).columns)
        )


class _Spread:
    """Holds small pieces back, so that each part of the shuffle is worth sending."""

    def __init__(
        self, unit: PrivacyUnit, fields: list[Field], buckets: int, workspace: Workspace
    ) -> None:
        self._batcher = Batcher(fields, workspace, "Grouping each person's rows")
        self._unit, self._names = unit, [field.name for field in fields]
        self._buckets, self._workspace = buckets, workspace
        self._held: dict[int, list[pa.RecordBatch]] = {}
        self._bytes = 0

    def _send(self) -> Iterator[tuple[int, tuple[int, Any]]]:
        held, self._held, self._bytes = self._held, {}, 0
        for bucket, parts in held.items():
            table = pa.Table.from_batches(parts).combine_chunks()
            yield bucket, (table.nbytes, self._workspace.park_table(table))

    def _spread(self, batches: Iterable[pa.RecordBatch]) -> Iterator[Any]:
        for batch in batches:
            for bucket, part in partition(self._unit, batch, self._names, self._buckets):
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
    bucket: tuple[int, Iterable[tuple[int, Parked]]],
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
    for size, part in bucket[1]:
        pieces.setdefault(filled // _PIECE_BYTES, []).append(part)
        filled += size
    table = bound(unit, [functools.partial(load, parts) for parts in pieces.values()], key)
    yield ParkedTable.of(table, workspace, key.tag, 1 / buckets)


def by_person(table: beam.PCollection, facts: TableFacts, job: Job) -> beam.PCollection:
    """Buckets of whole people, each a ParkedTable."""
    unit, buckets, workspace = job.unit, buckets_for(facts), Workspace.of(table.pipeline)
    key = AsSingleton(key_of(table.pipeline, job.accountant))
    return (
        whole(table)
        | "Spread" >> fold(_Spread, unit, unit.columns(job.header), buckets, workspace)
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
