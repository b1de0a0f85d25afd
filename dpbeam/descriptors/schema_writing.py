"""Writes schemas for people to read and edit."""

import dataclasses
import json
import sys
from typing import Any

import yaml

from dpbeam.descriptors import storage
from dpbeam.descriptors.binned_columns import BinnedColumn, MomentColumn, NumberColumn
from dpbeam.descriptors.category_column import CategoryColumn
from dpbeam.descriptors.cells import MICROS_AN_HOUR
from dpbeam.descriptors.column import Column
from dpbeam.descriptors.column_spec import RESOLUTION_NAMES
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.header import Header
from dpbeam.descriptors.identifiers import may_identify
from dpbeam.descriptors.rules import Rule
from dpbeam.descriptors.schema import VERSION, Origin, Schema
from dpbeam.descriptors.schema_files import Fingerprint, fingerprints_of

_TEMPLATE_NOTES = """\
# Whatever you declare here is taken as public, and costs no budget. The rest is learnt privately.
# So declare what you know without looking at the rows: from a codebook, a form or common sense.
#
#   age:   {type: integer, min: 0, max: 110}
#   fare:  {type: float, min: 0, max: 500, decimals: 2, missing: ["?"]}
#   sex:   {type: category, values: [F, M], nullable: false}
#   city:  {type: category}
#   day:   {type: date, format: "%d/%m/%Y", min: 2020-01-01, max: 2024-12-31}
#   notes: {type: drop}
#
# The other types are boolean, datetime, time, id and text. For a survey:
#
#   q1:    {values: agree, ordered: true}     # with, at the top:  lists: {agree: [1, 2, 3, 4, 5]}
#   hours: {type: integer, min: 0, max: 80, step: 5, special: [-9, 99]}
#   wake:  {type: time, format: hhmm}
#   race:  {type: category, parents: {Asian: [Hmong, Lao]}, unknown: blank}
#
# `dpbeam plan` shows what declaring each column is worth.
"""
_PUBLIC_NOTES = """\
# Read without noise from a table that was said to be public. Keep `origin`: each ledger
# that uses this schema then says so, and a job on that same table is refused.
# Identifiers and free text are typed as such, and none of their values is here.
"""
_LEARNT_NOTES = """\
# Learnt from the data with differential privacy, so ranges and lists may lack rare values.
# Keep `origin`: a release that uses this schema adds that cost to its own.
"""


def _flow(value: Any) -> str:
    value = json.loads(json.dumps(value, default=list))
    style = '"' if isinstance(value, str) and not value.isprintable() else None
    text = yaml.safe_dump(
        [value],
        default_flow_style=True,
        default_style=style,
        sort_keys=False,
        allow_unicode=True,
        width=sys.maxsize,
    )
    return text.strip()[1:-1]


def _document(
    notes: str,
    entries: dict[str, dict[str, Any]],
    origin: Origin | None,
    fingerprints: tuple[Fingerprint, ...],
) -> str:
    lines = [f"version: {VERSION}"]
    if origin:
        told = {k: v for k, v in dataclasses.asdict(origin).items() if v is not None}
        if fingerprints:
            told["fingerprints"] = [
                {k: list(v) for k, v in f._asdict().items()} for f in fingerprints
            ]
        lines.append(f"origin: {_flow(told)}")
    lines += ["columns:", *(f"  {_flow(name)}: {_flow(entry)}" for name, entry in entries.items())]
    return notes + "\n".join(lines) + "\n"


def template(
    header: Header, kept: Header, schema: Schema, public: dict[str, dict[str, Any]] | None = None
) -> str:
    """From the header and `schema`. `public` entries fill in for the columns that it lacks."""
    entries: dict[str, Any] = {}
    for field in header.fields:
        # A type would declare that the column identifies nobody, which only the user can say.
        kind = None if may_identify(field.name) else storage.kind_of(field.stored)
        known = (public or {}).get(field.name, {"type": kind} if kind else {})
        entries[field.name] = schema.entries.get(field.name) or known
        if field not in kept.fields:
            entries[field.name] = {"type": "drop"}
    text = _document(
        _PUBLIC_NOTES if public else _TEMPLATE_NOTES,
        entries,
        schema.origin,
        fingerprints_of(schema),
    )
    return (
        text + f"unknown: {_flow(schema.unknown)}\n" * bool(schema.unknown) + _rules(schema.rules)
    )


def _rules(rules: tuple[Rule, ...]) -> str:
    return "rules:\n" * bool(rules) + "".join(f"  - {_flow(rule.entry)}\n" for rule in rules)


def _binned_entry(column: BinnedColumn) -> dict[str, Any]:
    entry: dict[str, Any] = {"type": None}
    if column.scale:
        ends = {"min": column.scale.minimum, "max": column.scale.maximum}
        natives = {key: column.native(value) for key, value in ends.items()}
        entry |= {k: v if isinstance(column, NumberColumn) else str(v) for k, v in natives.items()}
    if markers := [
        marker for marker in column.markers if marker not in column.missing + column.special
    ]:
        entry["markers"] = markers
    if isinstance(column, NumberColumn):
        whole, step = column.is_integer, column.scale.lattice.step
        entry |= {"special": list(column.special)} if column.special else {}
        if step and step * 10 ** (column.spelling.decimals or 0) != 1:
            entry["step"] = f"{float(step):.12f}".rstrip("0").rstrip(".")
        if column.hhmm:
            times = {
                k: f"{entry[k] // 100:02}:{entry[k] % 100:02}"
                for k in ("min", "max")
                if entry.get(k, 2400) < 2400
            }
            rest = {k: v for k, v in entry.items() if k not in ("min", "max")}
            return rest | times | {"type": "time", "format": "hhmm", "width": column.spelling.width}
        unused = ("decimals", "min_decimals") if whole else ("width",)
        spelling = {k: v for k, v in dataclasses.asdict(column.spelling).items() if k not in unused}
        told = {k: v for k, v in spelling.items() if v or (v == 0 and "decimals" in k)}
        return entry | {"type": "integer" if whole else "float"} | told
    assert isinstance(column, MomentColumn)
    clock = column.clock if column.has_date else column.scale
    entry["type"] = "date" if clock is None else "datetime" if column.has_date else "time"
    if storage.is_text(column.stored):
        entry["format"] = column.format
    if clock is not None and clock.lattice.step:
        entry["resolution"] = RESOLUTION_NAMES[int(clock.lattice.step * MICROS_AN_HOUR)]
    return entry


def entry_of(column: Column) -> dict[str, Any]:
    entry: dict[str, Any] = {"type": column.kind}
    if isinstance(column, BinnedColumn):
        entry = _binned_entry(column)
    elif isinstance(column, CategoryColumn) and column.values:
        entry = {
            "type": "boolean" if column.ignore_case else "category",
            "values": list(column.values),
        }
        if column.unknown is not None:
            entry["unknown"] = column.unknown or "blank"
        if column.ordered:
            entry["ordered"] = True
        for child, parent in column.parents:
            entry.setdefault("parents", {}).setdefault(parent, []).append(child)
    elif isinstance(column, CategoryColumn) and column.is_free_text:
        entry = {"type": "text"}
    if column.missing:
        entry["missing"] = list(column.missing)
    return entry if column.nullable is None else entry | {"nullable": column.nullable}


def learnt_schema(
    descriptor: DatasetDescriptor,
    left_out: list[str],
    origin: Origin,
    fingerprints: tuple[Fingerprint, ...] = (),
    constant: tuple[str, ...] = (),
) -> str:
    entries = {column.name: entry_of(column) for column in descriptor.columns}
    for name in constant:
        entries[name]["constant"] = True
    entries |= {name: {"type": "drop"} for name in left_out}
    return _document(_LEARNT_NOTES, entries, origin, fingerprints) + _rules(descriptor.rules)
