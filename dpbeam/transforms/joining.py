"""Makes related tables into buckets of whole units, by shuffles of Arrow batches."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import AsSingleton

from dpbeam.algorithms.database.passes import Database
from dpbeam.descriptors.relational.schema import RelationalSchema, Table
from dpbeam.privacy import keys
from dpbeam.privacy.joining import BoundedDatabase, Faults, View, join
from dpbeam.privacy.randomness import Key
from dpbeam.privacy.unit import PrivacyUnit
from dpbeam.transforms.bounding import ParkedTable, ParkedUnits, Piece, Spread, fetch_batch
from dpbeam.transforms.local_runner import Parked, Workspace
from dpbeam.transforms.tables import whole
from dpbeam.transforms.wiring import apply, fold

_HOLDERS, _CHILDREN = "holders", "children"


class _Views(Mapping[str, View]):
    """Each is fetched when a statistic asks for it."""

    def __init__(self, parked: Mapping[str, tuple[ParkedTable, Parked]]) -> None:
        self._parked = parked

    def __getitem__(self, name: str) -> View:
        table, above = self._parked[name]
        return View(table.load(), functools.partial(fetch_batch, table.workspace, above))

    def __contains__(self, name: object) -> bool:
        return name in self._parked

    def __iter__(self) -> Iterator[str]:
        return iter(self._parked)

    def __len__(self) -> int:
        return len(self._parked)


@dataclass(frozen=True, repr=False)
class _ParkedDatabase(ParkedUnits):
    views: Mapping[str, tuple[ParkedTable, Parked]]
    faults: Mapping[str, Faults]

    def load(self) -> BoundedDatabase:
        return BoundedDatabase(_Views(self.views), self.faults)


def _by_tag(pieces: Iterable[Piece]) -> dict[str, list[Parked]]:
    parts: dict[str, list[Parked]] = {}
    for tag, _, part in pieces:
        parts.setdefault(tag, []).append(part)
    return parts


def _locate(
    bucket: tuple[int, Iterable[Piece]], table: Table, workspace: Workspace
) -> Iterator[pa.RecordBatch]:
    parts = _by_tag(bucket[1])
    holders, children = (
        map(workspace.fetch_table, parts.get(t, ())) for t in (_HOLDERS, _CHILDREN)
    )
    return keys.with_units(table, [*holders], children)


def _join(
    bucket: tuple[int, Iterable[Piece]],
    orders: Mapping[str, PrivacyUnit],
    buckets: int,
    workspace: Workspace,
    database: Database,
    key: Key,
) -> Iterator[_ParkedDatabase]:
    workspace.advance("Joining the tables", 1 / buckets)
    pieces = {name: [*map(workspace.fetch_table, own)] for name, own in _by_tag(bucket[1]).items()}
    public = {name: own.rows for name, own in database.public.items()}
    joined = join(database.schema, pieces, public, orders, key)
    views = {
        name: (ParkedTable.of(table, workspace, key.tag), workspace.park_table(pa.table(above())))
        for name, (table, above) in joined.views.items()
    }
    yield _ParkedDatabase(key.tag, 1 / buckets, views, joined.faults)


def by_unit(
    tables: Mapping[str, beam.PCollection],
    schema: RelationalSchema,
    orders: Mapping[str, PrivacyUnit],
    buckets: int,
    database: beam.PCollection,
    key: beam.PCollection,
) -> beam.PCollection:
    """A table that does not hold the unit's key takes one shuffle more, to meet its parent."""
    workspace, located = Workspace.of(key.pipeline), dict[str, beam.PCollection]()

    def spread(
        rows: beam.PCollection, label: str, partition: Callable[..., Any], table: Table, tag: str
    ) -> beam.PCollection:
        by_key, fields = functools.partial(partition, table, buckets), list(table.header.fields)
        title = f"Grouping the rows of {table.name!r}"
        return rows | label >> fold(Spread, by_key, fields, title, workspace, tag)

    pieces = []
    for number, table in enumerate(schema.private):
        rows = tables[table.name] | f"Whole{number}" >> _Whole()
        if table.parent and not table.unit_columns:
            parent = schema.tables[table.parent.table]
            rows = (
                (
                    spread(
                        located[parent.name], f"Keys{number}", keys.holders_by_key, parent, _HOLDERS
                    ),
                    spread(rows, f"References{number}", keys.children_by_key, table, _CHILDREN),
                )
                | f"BothSides{number}" >> beam.Flatten()
                | f"GroupByParent{number}" >> beam.GroupByKey()
                | f"Locate{number}" >> apply(_locate, table, workspace)
            )
        located[table.name] = rows
        pieces.append(spread(rows, f"Spread{number}", keys.rows_by_unit, table, table.name))
    return (
        pieces
        | "AllTables" >> beam.Flatten()
        | "GroupByUnit" >> beam.GroupByKey()
        | "Join"
        >> apply(_join, orders, buckets, workspace, AsSingleton(database), AsSingleton(key))
    )


class _Whole(beam.PTransform):
    """Gives each table's step its own label."""

    def expand(self, table: beam.PCollection) -> beam.PCollection:
        return whole(table)
