"""A database's job, as one of a single table of people. Each person is a unit.

A row of that table has the columns of every private table, and gives a row to each. Keys are made
from the person's id and that row's own cells. So one more person is one more unit, with repeated
keys and with parents that have no child.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import dpbeam
from dpbeam.audit.jobs import Job
from dpbeam.descriptors.column_spec import ColumnSpec
from dpbeam.descriptors.header import Field, Header
from dpbeam.descriptors.relational.context import qualified
from dpbeam.descriptors.relational.declarations import Reference, Relations
from dpbeam.descriptors.relational.schema import RelationalSchema, Table
from dpbeam.descriptors.schema import Schema
from dpbeam.formats.source import Source
from dpbeam.local import frames
from dpbeam.local.public_data import PublicInput, Rows
from dpbeam.pipelines.databases import Database
from dpbeam.privacy.hashing import hash_texts, scramble
from dpbeam.privacy.keys import Keys

NAME, _UNIT = "synthesize-tables", "the unit"
_PARENTS, _LEAVES, _ONE_IN = 3, 900, 6


def _branch(table: Table) -> str:
    return f"which row of {table.name}"


def _target(table: Table, reference: Reference) -> str:
    return f"which row {table.name} refers to by {', '.join(reference.columns)}"


def _hashes(flat: pa.RecordBatch, name: str, count: int) -> np.ndarray:
    texts, places = Keys.of(flat, [name])
    return (scramble(hash_texts(texts.fill_null(""))) % np.uint64(count)).astype(int)[places]


def split(
    flat: pa.RecordBatch, schema: RelationalSchema, public: Mapping[str, pa.Table]
) -> dict[str, pa.Table]:
    """The private tables."""
    unit = Keys.of(flat, [_UNIT])
    # A neighbour's rows are copies, with and without spaces round the id. They get two parents.
    is_padded = (
        pc.not_equal(flat[_UNIT], unit.cells).fill_null(False).to_numpy(zero_copy_only=False)
    )
    cells = {
        name: {n: own[n].combine_chunks() for n in own.column_names} for name, own in public.items()
    }
    paths, kept, tables = {"": unit.cells}, {"": ~unit.is_blank}, {}
    for table in schema.private:
        name, above = table.name, table.parent.table if table.parent else ""
        own = cells[name] = {f.name: flat[qualified(name, f.name)] for f in table.modelled}
        paths[name], kept[name] = paths[above], kept[above]
        if table.parent:
            branches = _hashes(flat, _branch(table), _ONE_IN * _LEAVES)
            branches = np.where(is_padded, _ONE_IN * (_LEAVES + branches) + 1, branches)
            paths[name] = pc.binary_join_element_wise(
                paths[above], pa.array(branches.astype(str)), "/"
            )
            kept[name] = kept[above] & (branches % _ONE_IN > 0)
        own |= dict.fromkeys(table.numbered, paths[name])
        for reference in filter(None, (table.parent, *table.to_ancestors, *table.references)):
            keys = [cells[reference.table][column] for column in reference.to]
            if reference in table.to_public:
                rows = _hashes(flat, _target(table, reference), len(keys[0]) + 1)
                keys = [key.take(pa.array(rows, mask=rows == len(key))) for key in keys]
            for column, key in zip(reference.columns, keys, strict=True):
                own.setdefault(column, key)
        batch = pa.record_batch({column: own[column] for column in table.header.names})
        if table.parent and table.key:  # its children would be nobody's
            kept[name] = kept[name] & ~Keys.of(batch, table.key).is_blank
        tables[name] = pa.table(batch.filter(kept[name]) if table.parent else batch)
    return tables


def _synthesize(
    table: Any,
    *,
    database: RelationalSchema,
    public: Mapping[str, pa.Table],
    relations: Relations,
    public_data: PublicInput | None,
    epsilon: float,
    delta: float,
    mechanism: str,
    find_rules: bool,
    force: bool,
    seed: int | None,
) -> dpbeam.TablesSynthesis:
    flat, _ = frames.to_arrow(table)
    batch = pa.record_batch([own.combine_chunks() for own in flat.columns], flat.column_names)
    tables: dict[str, Any] = {**public, **split(batch, database, public)}
    if frames.is_frame(table):
        tables = {name: own.to_pandas().astype(object) for name, own in tables.items()}
    settings: dict[str, Any] = {"mechanism": mechanism, "find_rules": find_rules, "force": force}
    settings["public_data"] = public_data
    return dpbeam.synthesize_tables(
        tables, relations=relations, epsilon=epsilon, delta=delta, seed=seed, **settings
    )


def _whole(source: Source, fields: Sequence[Field]) -> pa.Table:
    empty = pa.schema({own.name: own.stored or pa.string() for own in fields}).empty_table()
    batches = [*source.batches(empty.column_names)]
    return pa.Table.from_batches(batches) if batches else empty


def job_of_database(
    database: Database, settings: Mapping[str, Any], public_data: PublicInput | None
) -> Job:
    """It reads the public tables and the public data, and the headers of the others."""
    if public_data and isinstance(public_data.content, Mapping):
        tables = public_data.content.items()
        read = {n: Rows(own.header, _whole(own.content, own.header.fields)) for n, own in tables}
        public_data = public_data._replace(content=read)
    schema, public = database.schema, {}
    with database.read(own.name for own in schema.public) as sources:
        for name, source in sources.items():
            public[name] = _whole(source, schema.tables[name].header.fields)
    flat, specs, declared = [Field(_UNIT)], {}, {}
    for table in schema.tables.values():
        spec = database.relations.tables[table.name]
        declared[table.name] = replace(spec, exclude=(), schema=spec.schema.only(table.header))
    for table in schema.private:
        for own in table.modelled:
            flat.append(replace(own, name=qualified(table.name, own.name), label=None))
            if own.name in declared[table.name].schema.columns:
                specs[flat[-1].name] = declared[table.name].schema.spec(own.name)
        choices = {_target(table, own): _LEAVES for own in table.to_public}
        if table.parent:
            choices[_branch(table)] = _PARENTS if schema.children(table.name) else _LEAVES
        flat += map(Field, choices)
        specs |= {n: ColumnSpec(type="integer", min=1, max=most) for n, most in choices.items()}
    relations = Relations(declared, schema.unit)
    known = functools.partial(
        _synthesize, database=schema, public=public, relations=relations, public_data=public_data
    )
    levels = 1 + max(len([*schema.ancestors(table)]) for table in schema.private)
    settings = {**settings, "levels": levels}
    return Job.of_call(
        known, Header(tuple(flat)), NAME, **settings, person_id=_UNIT, schema=Schema(specs)
    )
