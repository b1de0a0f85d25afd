"""The cells of drawn tables. Keys get fresh numbers, and references the keys of their rows."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from dpbeam.algorithms.database.drawing import Drawing
from dpbeam.algorithms.synthesis.sampling import Shard
from dpbeam.descriptors import storage
from dpbeam.descriptors.columns.base import AsText, Column
from dpbeam.descriptors.columns.identifier import IdColumn
from dpbeam.descriptors.header import Field
from dpbeam.descriptors.id_forms import IdForm
from dpbeam.descriptors.relational.context import NONE, public_sources
from dpbeam.descriptors.relational.schema import Table
from dpbeam.privacy.hashing import firsts, ranks_in_runs


def _as_field(cells: pa.Array, field: Field, as_text: AsText) -> pa.Array:
    """The cells of a key, in the type of a column that refers to it."""
    if field.stored is None:
        return cells.cast(pa.string()) if as_text is True else cells
    cells = cells.cast(storage.value_type(cells.type))
    try:
        return storage.as_stored(cells, storage.with_room(field.stored, len(cells)))
    except pa.ArrowInvalid:  # a public key that the column cannot hold, which no row refers to
        return storage.as_stored(
            storage.from_text(cells.cast(pa.string()), field.stored), field.stored
        )


def _ids(table: Table, name: str, numbers: np.ndarray, as_text: AsText) -> pa.Array:
    output = IdColumn(name=name, stored=table.field(name).stored).output_field(as_text).type
    return storage.as_stored(IdForm().cells(numbers - 1, name, storage.value_type(output)), output)


def _in_turn(rows: int, shard: Shard) -> np.ndarray:
    return np.arange(rows) * shard.of + shard.number + 1


def _numbers(drawing: Drawing, table: Table, shard: Shard) -> np.ndarray:
    """From 1 within each parent, if the key has the parent's. Else shards take turns."""
    rows = np.arange(drawing.rows[table.name])
    if not table.parent:
        return shard.start + rows + 1
    if {*table.parent.columns} <= {*table.key}:
        return ranks_in_runs(firsts(drawing.linkage.parents[table.name])) + 1
    return _in_turn(len(rows), shard)


def _drawn(
    drawing: Drawing, table: Table, column: Column, shard: Shard, as_text: AsText
) -> pa.Array:
    in_turn = range(shard.number, shard.of * drawing.rows[table.name], shard.of)
    if not column.attributes:
        return column.decode([], in_turn, drawing.rng, as_text)
    if not (draft := drawing.drafts[table.name]).rows:
        return pa.array([], column.output_field(as_text).type)
    draft.columns = {**draft.columns, column.name: column}
    return draft.cells(column.name, in_turn, drawing.rng, as_text)


def batch_of(
    drawing: Drawing,
    table: Table,
    columns: Mapping[str, Column],
    written: Mapping[str, pa.RecordBatch],
    shard: Shard,
    as_text: AsText,
) -> pa.RecordBatch:
    """`written` has the tables that it refers to."""
    name, linkage = table.name, drawing.linkage
    cells = {
        own.name: _drawn(drawing, table, columns[own.name], shard, as_text)
        for own in table.modelled
    }
    for column in table.numbered:
        cells[column] = _ids(table, column, _numbers(drawing, table, shard), as_text)
    above, every = filter(None, [table.parent, *table.to_ancestors]), np.arange(drawing.rows[name])
    targets = {own: linkage.ancestors(name, own.table, every) for own in above}
    targets |= {own: drawing.within[name, own] for own in table.within_unit}
    for own, source in zip(table.to_public, public_sources(drawing.schema, table), strict=True):
        targets[own] = linkage.public[source.alias]
    for reference, rows in targets.items():
        for mine, theirs in zip(reference.columns, reference.to, strict=True):
            if mine not in cells:
                keys = _as_field(written[reference.table][theirs], table.field(mine), as_text)
                cells[mine] = storage.take(keys, pa.array(rows, mask=rows == NONE))
    fields = (
        pa.field(own.name, cells[own.name].type, not own.required) for own in table.header.fields
    )
    return pa.record_batch([cells[own] for own in table.header.names], schema=pa.schema(fields))
