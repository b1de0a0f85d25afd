"""A public table, and its columns as other tables' models read them. Nothing here is noised."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from dpbeam.algorithms.discovery.binning import evenly_binned, make_binning
from dpbeam.algorithms.discovery.quantiles import Pieces, Range
from dpbeam.descriptors import storage
from dpbeam.descriptors.column_spec import ColumnSpec
from dpbeam.descriptors.columns.base import MAX_VALUE_BYTES, MAX_VALUES, Column
from dpbeam.descriptors.columns.binned import BinnedColumn
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.draft import Draft
from dpbeam.descriptors.evidence import Evidence
from dpbeam.descriptors.header import Field
from dpbeam.descriptors.parsing.cells import Cells
from dpbeam.descriptors.profile import DEFAULT_BINS, ColumnProfile
from dpbeam.descriptors.relational.context import fields_of
from dpbeam.descriptors.relational.schema import RelationalSchema, Table
from dpbeam.descriptors.schema import Schema
from dpbeam.errors import UserError
from dpbeam.privacy.bounding import plain

MAX_PUBLIC_ROWS = 2_000_000
_MOST_PIECES, _MOST_UNIQUE, _HOURS = 256, 256, 24


def _with_binning(column: BinnedColumn, cells: Cells, counts: np.ndarray) -> Column | None:
    points = column.points_of(column.amounts_in(cells))
    given = np.isfinite(points)
    values, places = np.unique(points[given], return_inverse=True)
    if len(values) < 2:
        return None
    weights = np.bincount(places, counts[given])
    starts = np.unique(np.linspace(0, len(values), _MOST_PIECES, endpoint=False).astype(int))
    highs = values[np.append(starts[1:], len(values)) - 1]
    pieces = Pieces(values[starts], highs, np.add.reduceat(weights, starts))
    first = make_binning(pieces, Range(column.binning.lattice), DEFAULT_BINS)
    rest = evenly_binned(column, values[0], values[-1], (1, _HOURS)).binnings[1:]
    return column.with_binnings([first, *rest])


def _column(own: Field, cells: pa.Array, spec: ColumnSpec, separator: str | None) -> Column | None:
    """None for one that cannot tell rows that are alike: a constant, or a long list of names."""
    texts, places = storage.distinct_cells(cells, trim=own.stored is None)
    counts, profile = np.bincount(places, minlength=len(texts)), ColumnProfile.about(own, spec)
    distinct = Cells(texts)
    common = np.argsort(-counts, kind="stable")[:MAX_VALUES]
    values = {
        text: count
        for text, count in zip(texts.take(common).to_pylist(), counts[common].tolist(), strict=True)
        if text and count and len(text) <= MAX_VALUE_BYTES
    }
    column = Evidence(profile, separator, profile.count_shapes(distinct, counts), values).column()
    if column.binned:
        return _with_binning(column.binned, distinct, counts)
    is_telling = 1 < len(column.values or ()) <= max(len(cells) / 2, _MOST_UNIQUE)
    return column if is_telling else None


def check_public_rows(name: str, rows: int) -> None:
    if rows > MAX_PUBLIC_ROWS:
        raise UserError(
            f"The public table {name!r} has over {MAX_PUBLIC_ROWS:,} rows, which is the limit, as "
            "each worker holds a copy. Keep fewer of them.",
            (0.0, 0.0),
        )


@dataclass(frozen=True)
class PublicTable:
    rows: pa.RecordBatch = field(repr=False)
    descriptor: DatasetDescriptor
    """Of the columns that the rows which refer to it may depend on."""

    @classmethod
    def of(
        cls,
        schema: RelationalSchema,
        table: Table,
        declared: Schema,
        batches: Sequence[pa.RecordBatch],
    ) -> "PublicTable":
        check_public_rows(table.name, sum(map(len, batches)))
        cells = {
            own.name: pa.concat_arrays(
                [plain(storage.column_of(batch, own.name)) for batch in batches]
                or [plain(pa.array([], own.stored or pa.string()))]
            )
            for own in table.header.fields
        }
        rows, columns = pa.record_batch(cells), []
        keys = {*table.key, *(name for own in table.references for name in own.columns)}
        is_used = any(r.table == table.name for own in schema.private for r in own.to_public)
        for own in fields_of(schema, table) if is_used and len(rows) else ():
            spec = ColumnSpec(type="category") if own.name in keys else declared.spec(own.name)
            columns.append(_column(own, rows[own.name], spec, table.header.separator))
        return cls(rows, DatasetDescriptor(tuple(filter(None, columns))))

    @functools.cached_property
    def draft(self) -> Draft:
        return Draft.read(self.descriptor.columns, self.rows)

    def __reduce__(self) -> tuple:
        return PublicTable, (self.rows, self.descriptor)
