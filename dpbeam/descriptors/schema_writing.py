"""Writes schemas for people to read and edit."""

import dataclasses
import json
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import yaml

from dpbeam.descriptors import storage
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.header import Header
from dpbeam.descriptors.identifiers import may_identify
from dpbeam.descriptors.rules import Rule
from dpbeam.descriptors.schema import VERSION, Fingerprint, Origin, Schema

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
# The other types are boolean, datetime, time, duration, id and text. For a survey:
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
    fingerprints: tuple[Fingerprint, ...] | None,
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
        schema.fingerprints,
    )
    return (
        text + f"unknown: {_flow(schema.unknown)}\n" * bool(schema.unknown) + _rules(schema.rules)
    )


def _rules(rules: tuple[Rule, ...], facts: Iterable[Mapping[str, Any]] = ()) -> str:
    """A rule with exceptions is a comment, since a declared one holds in every row."""
    lines, found = [], {own["rule"]: own for own in facts if own["found"]}
    for rule in rules:
        own = found.get(rule.text)
        note = f"  # found; about {own['breaking']:.1%} of rows break it" if own else ""
        lines.append(f"  {'# ' * bool(own and own['exceptions'])}- {_flow(rule.entry)}{note}\n")
    return "rules:\n" * bool(rules) + "".join(lines)


def learnt_schema(
    descriptor: DatasetDescriptor,
    left_out: list[str],
    origin: Origin,
    fingerprints: tuple[Fingerprint, ...] | None = None,
    constant: Iterable[str] = (),
    facts: Iterable[Mapping[str, Any]] = (),
) -> str:
    entries = {column.name: column.entry() for column in descriptor.columns}
    for name in constant:
        entries[name]["constant"] = True
    entries |= {name: {"type": "drop"} for name in left_out}
    return _document(_LEARNT_NOTES, entries, origin, fingerprints) + _rules(descriptor.rules, facts)
