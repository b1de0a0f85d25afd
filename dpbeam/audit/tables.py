"""The made-up table that a job is audited on. It follows from the header and the settings."""

import datetime
import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpbeam.algorithms.discovery.made_up import made_up_rows
from dpbeam.algorithms.histograms.config import load_config
from dpbeam.audit.jobs import Job
from dpbeam.descriptors import storage
from dpbeam.descriptors.column_spec import ColumnSpec
from dpbeam.descriptors.header import Field, Header
from dpbeam.descriptors.parsing.cells import Cells
from dpbeam.descriptors.rule_checking import comparison_in
from dpbeam.descriptors.rules import Exclusion, FixedBy, RealDate
from dpbeam.descriptors.schema import Schema

_CATEGORY, _INTEGER = ColumnSpec(type="category"), ColumnSpec(type="integer", min=1, max=900)
_IN_TURN = (
    _INTEGER,
    _CATEGORY,
    ColumnSpec(type="float", min=0, max=500, decimals=2),
    ColumnSpec(type="date"),
    ColumnSpec(type="category", values=("no", "yes")),
    ColumnSpec(type="float", min=41.87, max=41.89, decimals=6),
    ColumnSpec(type="datetime"),
)
"""What text columns hold where nothing says, so that each way of learning a column is tried."""
_PARTS_OF_A_DATE = ((2_000, 2_020), (1, 12), (1, 28))
_PEOPLE_AT_EPSILON_1, _PEOPLE = 3_000, (1_500, 60_000)
MOST_CELLS, _MOST_REPLACED_CELLS = 4_000_000, 125_000
"""A row's draws go by its split of the file, so where rows are replaced the file has only one."""
_RARE_SHARE, _CROWDED_SHARE, _CROWDS, _WINDOWS = 0.15, 0.6, 3, 2
_SOME_SECOND = 1_600_000_000


@dataclass(frozen=True)
class MadeUp:
    table: pa.Table
    types: dict[str, str]
    """What each column holds, as a schema would call it."""
    newcomer: pa.Array | None = None
    """An id that no row has."""


def _implied(job: Job) -> dict[str, ColumnSpec]:
    """What a column must hold for the settings to make sense."""
    given, specs = job.settings, {}
    for rule in job.schema.rules:
        if isinstance(rule, RealDate):
            for name, (low, high) in zip(rule.columns[::-1], _PARTS_OF_A_DATE[::-1], strict=False):
                specs[name] = replace(_INTEGER, min=low, max=high)
        elif isinstance(rule, Exclusion):
            for test in (test for case in rule.cases for test in case if any(test.values)):
                values = (*filter(None, test.values), "this", "that")
                compares = any(map(comparison_in, test.values))
                specs[test.column] = _INTEGER if compares else replace(_CATEGORY, values=values)
        elif not isinstance(rule, FixedBy):
            specs |= dict.fromkeys(rule.columns, _INTEGER)
    for name in filter(None, map(job.column, ("label", "sensitive"))):
        specs[name] = _CATEGORY
    for name, hierarchy in (given.get("hierarchies") or {}).items():
        values = tuple(getattr(hierarchy, "paths", hierarchy))
        specs[job.header.resolve(name, "--hierarchy")] = replace(_CATEGORY, values=values)
    if job.layout:
        config = load_config(given["config"])
        specs |= {name: _CATEGORY for name in job.header.names if name.endswith("_c")}
        specs |= {name: replace(_CATEGORY, values=own) for name, own in config.domain.items()}
        for name, edges in config.edges.items():
            specs[name] = ColumnSpec(type="float", min=float(edges[0]), max=float(edges[-1]))
    if (weight := job.column("weight")) and (cap := given.get("max_weight")):
        specs[weight] = ColumnSpec(type="float" if cap < 10 else "integer", min=0, max=1.2 * cap)
    return specs


def _spec(job: Job, field: Field, implied: ColumnSpec | None, usual: ColumnSpec) -> ColumnSpec:
    spec, stored = job.schema.spec(field.name), storage.kind_of(field.stored)
    is_fixed = field.stored is not None and pa.types.is_fixed_size_binary(field.stored)
    if field.name == job.person or (is_fixed and not spec.values):  # no word would fit it
        return ColumnSpec(type="id")
    if spec.type == "drop":
        spec = ColumnSpec()
    if spec.type is None and stored is None:
        return implied or usual
    if implied and implied.values and not spec.values and spec.type in (None, "category"):
        return implied
    if implied and (spec.type or stored) in ("integer", "float") and spec.max is None:
        spec = replace(spec, min=implied.min if spec.min is None else spec.min, max=implied.max)
    return replace(spec, type=spec.type or stored)


def size_for(job: Job) -> int:
    """So many people that values are found and marginals are chosen, as on a real table."""
    epsilon = job.asked()[0] if job.settings.get("epsilon") else 1
    people = _PEOPLE_AT_EPSILON_1 * math.sqrt(len(job.released)) / epsilon
    most = (_MOST_REPLACED_CELLS if job.replaces else MOST_CELLS) // len(job.header.fields)
    return min(int(np.clip(people, *_PEOPLE)), most)


def _times(job: Job, field: Field, rows: int, rng: np.random.Generator) -> pa.Array:
    given = job.settings
    start = given.get("start")
    first = datetime.datetime.fromisoformat(start).timestamp() if start else _SOME_SECOND
    windows = rng.integers(min(given.get("max_windows") or _WINDOWS, _WINDOWS), size=rows)
    seconds = (first + (windows + 0.5) * given["window"]).astype(np.int64)
    if storage.kind_of(field.stored) in ("date", "datetime"):
        seconds = pa.array(seconds, pa.timestamp("s"))
    return pa.array(seconds).cast(storage.value_type(field.stored or pa.string()), safe=False)


def _with_rare_values(cells: pa.Array, rng: np.random.Generator) -> pa.Array:
    """Their counts run from 1 to above a threshold."""
    ranks = pa.array(rng.zipf(1.4, len(cells))).cast(pa.string())
    rare = pc.binary_join_element_wise("rare", ranks, " ")
    mixed = pc.if_else(rng.random(len(cells)) < _RARE_SHARE, rare, cells.cast(pa.string()))
    return storage.as_stored(mixed, cells.type)


def _following(earlier: pa.Array, type: str | None, rng: np.random.Generator) -> pa.Array | None:
    """Text cells that keep a rule with `earlier`: a table, an equation, or a close order."""
    if type == "category":
        return pc.binary_join_element_wise(earlier, "too", " ")
    if type not in ("integer", "float"):
        return None
    more = 7 if type == "integer" else rng.integers(0, 300, len(earlier)) / 100
    return pa.array((Cells(earlier).quantity(".") + more).round(2)).cast(pa.string())


def _with_rules(
    columns: dict[str, Any], specs: dict[str, ColumnSpec], rng: np.random.Generator
) -> None:
    """Each second column of a type follows the one before, so that a search finds rules."""
    waiting: dict[str | None, pa.Array] = {}
    for name, spec in specs.items():
        if columns[name].type == pa.string() and not (spec.values or spec.min or spec.max):
            if (earlier := waiting.pop(spec.type, None)) is None:
                waiting[spec.type] = columns[name]
            else:
                columns[name] = _following(earlier, spec.type, rng) or columns[name]


def make_up(job: Job, people: int, seed: int, ids: Collection[str] = ()) -> MadeUp:
    """People have from 1 to 25 rows, with constant and correlated columns. No cell is blank.

    No two people share a value in the columns `ids`.
    """
    rng, implied = np.random.default_rng(seed), _implied(job)
    fields = [f for f in job.header.fields if f.stored is None or storage.is_supported(f.stored)]
    places = {name: place for place, name in enumerate(job.released)}
    specs = {
        f.name: _spec(job, f, implied.get(f.name), _IN_TURN[places.get(f.name, 0) % len(_IN_TURN)])
        for f in fields
    } | dict.fromkeys(ids, ColumnSpec(type="id"))
    sizes = np.ones(people, int)
    if job.person:
        sizes += rng.integers(5, size=people) + 20 * (rng.random(people) < 0.05)
    owners = rng.permutation(np.repeat(np.arange(people), sizes))
    rows = len(owners)
    batches = made_up_rows(Header(tuple(fields)), Schema(specs), rows + 1, seed)
    drawn = pa.Table.from_batches(batches).combine_chunks()

    # Safe mode publishes only crowds. The first row is in one.
    crowded = rng.random(rows) < _CROWDED_SHARE * (job.settings.get("mode") == "safe")
    columns: dict[str, Any] = {}
    for place, field in enumerate(job.header.fields):
        if field.name not in specs:
            columns[field.name] = pa.nulls(rows, field.stored)
            continue
        cells, spec = drawn[field.name].chunk(0), specs[field.name]
        if spec.type == "category" and not spec.values and storage.is_text(field.stored):
            cells = _with_rare_values(cells, rng)
        is_open = cells.type == pa.string() and (spec.min, spec.max) == (None, None)
        if job.column("order_by") and spec.type == "integer" and is_open:
            # Only a skewed number has its products counted.
            cells = pa.array(np.floor(1.06 ** Cells(cells).quantity("."))).cast(pa.string())
        is_id = field.name in (job.person, *ids)
        alike = 1 if place % 3 == 1 or is_id else 0.5 * bool(job.person)
        picks = np.where(rng.random(rows) < alike, owners, np.arange(rows))
        if not is_id and crowded.any():
            picks = np.where(crowded | (np.arange(rows) == 0), owners % _CROWDS, picks)
        columns[field.name] = cells.take(picks)
        if field.name == job.column("time_column"):
            columns[field.name] = _times(job, field, rows, rng)
    if job.name in ("synthesize", "synthesize-tables", "schema"):
        _with_rules(columns, specs, rng)
    required = {f.name for f in fields if f.required and not columns[f.name].null_count}
    layout = pa.schema(pa.field(n, cells.type, n not in required) for n, cells in columns.items())
    return MadeUp(
        pa.table(list(columns.values()), schema=layout),
        {name: str(spec.type) for name, spec in specs.items()},
        drawn[job.person].chunk(0)[people : people + 1] if job.person else None,
    )


def strangers(job: Job, made: MadeUp, rows: int, seed: int) -> pa.Table:
    """Up to so many rows, of people who are not in `made`."""
    ids = [name for name, type in made.types.items() if type == "id" and name != job.person]
    if not job.person:
        return make_up(job, rows, seed + 1, ids).table
    known = pa.chunked_array([*made.table[job.person].chunks, made.newcomer])
    table = make_up(job, rows // 3 + len(known), seed + 1, ids).table
    return table.filter(pc.invert(pc.is_in(table[job.person], known)))[:rows]
