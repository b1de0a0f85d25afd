"""What the user declares about columns. It is public, and costs no budget."""

import math
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import pyarrow as pa

from dpbeam.descriptors import storage
from dpbeam.descriptors.column_spec import (
    DATETIMES,
    NUMBERS,
    ColumnSpec,
    read_flag,
    read_spec,
    read_text,
)
from dpbeam.descriptors.consistency import contradiction
from dpbeam.descriptors.documents import check_version, normalized
from dpbeam.descriptors.header import Field, Header
from dpbeam.descriptors.id_forms import IdForm
from dpbeam.descriptors.parsing.dates import is_in_digits
from dpbeam.descriptors.rules import BlankWhen, Derived, Rule, read_rules
from dpbeam.errors import RulesNotKept, UserError, did_you_mean

VERSION = 1
_NUMERAL = re.compile(r"-?[0-9]")


@dataclass(frozen=True, kw_only=True)
class Origin:
    """What it cost to learn a schema or a descriptor from the data."""

    epsilon: float
    delta: float
    seeded: bool = False
    person_id: str | None = None
    """Who was protected, if not each row."""
    public: str | None = None
    """The table that it was read from without noise, which the user called public."""

    @classmethod
    def total(cls, origins: Iterable["Origin | None"]) -> "Origin | None":
        """By basic composition. One that is used twice is counted twice."""
        given = [origin for origin in origins if origin]
        if not given:
            return None
        return cls(
            epsilon=math.fsum(origin.epsilon for origin in given),
            delta=math.fsum(origin.delta for origin in given),
            seeded=any(origin.seeded for origin in given),
            person_id=next((o.person_id for o in given if o.epsilon), None),
            public=", ".join(dict.fromkeys(o.public for o in given if o.public)) or None,
        )


class Fingerprint(NamedTuple):
    """Of a table that `schema --public` read."""

    columns: tuple[str, ...]
    rows: tuple[str, ...]
    """Each is a number of rows, a hyphen, and a digest of so many at the start of a file."""


def _with_lists(name: str, entry: Any, lists: Any) -> Any:
    """`values: agree` stands for the list of that name. It also makes the column a category."""
    if not isinstance(lists, Mapping):
        raise UserError("The schema's lists need names, as in `lists: {agree: [yes, no]}`.")
    if not (lists and isinstance(entry, Mapping)):
        return entry
    named = {
        k: v
        for k, v in entry.items()
        if k in ("values", "missing", "markers", "special") and isinstance(v, str)
    }
    for key, label in named.items():
        if label not in lists:
            hint = did_you_mean(label, map(str, lists)) or " Add it under `lists:`."
            raise UserError(
                f"In the schema, column {name!r} has {key}: {label!r}, which is no list.{hint}"
            )
    implied = {"type": "category"} if "values" in named else {}
    return {**implied, **entry, **{key: lists[label] for key, label in named.items()}}


def _read_origin(entry: Any) -> Origin:
    try:
        origin = Origin(
            epsilon=float(entry["epsilon"]),
            delta=float(entry["delta"]),
            seeded=read_flag(entry.get("seeded", False)),
            person_id=read_text(entry["person_id"]) if "person_id" in entry else None,
            public=read_text(entry["public"]) if "public" in entry else None,
        )
        if 0 <= origin.epsilon < math.inf and 0 <= origin.delta < 1:
            return origin
    except (ValueError, TypeError, KeyError):
        pass
    raise UserError("The schema's origin is damaged. Restore its epsilon and delta from a copy.")


@dataclass(frozen=True)
class Schema:
    """Declarations for some or all columns. Build one with `dpbeam.load_schema`."""

    columns: Mapping[str, ColumnSpec] = field(default_factory=dict)
    origin: Origin | None = None
    rules: tuple[Rule, ...] = ()
    unknown: str | None = None
    """For every column that does not give its own."""
    lenient: bool = False
    """Whether it may describe columns that the table lacks, as a codebook does."""
    entries: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)
    """Each column's declarations as they were written."""
    fingerprints: tuple[Fingerprint, ...] | None = field(default=None, repr=False)
    """Of the tables that its origin calls public. None if it records only their names."""

    @classmethod
    def from_dict(cls, document: Any) -> "Schema":
        if isinstance(document, Mapping):  # first, as a newer schema may have other sections
            check_version("schema", document.get("version", VERSION), VERSION)
        if isinstance(document, Mapping) and {"rules", "unknown"} & set(document):
            document = {**document, "columns": document.get("columns") or {}}
        if not isinstance(document, Mapping) or not isinstance(document.get("columns"), Mapping):
            raise UserError(
                "A schema needs a `columns:` section with an entry for each column, such as "
                "`age: {type: integer, min: 0, max: 110}`. `dpbeam schema` writes a template."
            )
        if extra := set(document) - {"columns", "version", "origin", "rules", "lists", "unknown"}:
            raise UserError(
                f"The schema has an unknown section {min(extra)!r}. Move it under `columns:`."
            )
        lists = document.get("lists") or {}
        entries = {str(k): _with_lists(str(k), e, lists) for k, e in document["columns"].items()}
        entries = normalized(entries)  # a list may be named by many columns, so is counted again
        columns = {name: read_spec(name, entry) for name, entry in entries.items()}
        unknown = read_spec("*", {k: v for k, v in document.items() if k == "unknown"}).unknown
        origin = _read_origin(document["origin"]) if "origin" in document else None
        return cls(
            columns, origin, read_rules(document.get("rules") or ()), unknown, entries=entries
        )

    def spec(self, name: str) -> ColumnSpec:
        spec = self.columns.get(name, ColumnSpec())
        return (
            replace(spec, unknown=self.unknown) if spec.unknown is None and self.unknown else spec
        )

    def check_names(self, header: Header) -> None:
        if not (self.lenient and set(self.columns) & set(header.names)):
            header.check_names(list(self.columns), "The schema")

    def select(
        self, header: Header, columns: list[str] | None = None, exclude: list[str] | None = None
    ) -> Header:
        """The header of the columns to work on. Refuses a schema that does not fit the table."""
        self.check_names(header)
        dropped = [name for name in header.names if self.spec(name).type == "drop"]
        exclude = [exclude] if isinstance(exclude, str) else exclude
        chosen = header.select(columns, [*(exclude or ()), *dropped])
        for column in chosen.fields:
            _check_fit(column, self.spec(column.name))
        for rule in self.rules:
            header.check_names(rule.columns, f"The rule {rule.text!r}")
            _check_rule(rule, self, header)
        if clash := contradiction(self.only(chosen).rules, self.spec):
            texts, within = " and ".join(repr(rule.text) for rule in clash), ""
            if not contradiction(clash, lambda name: ColumnSpec(type=self.spec(name).type)):
                within = " within the declared ranges and values"
            raise UserError(
                f"No row can keep the schema's rule{'s' * (len(clash) > 1)} {texts}{within}. "
                "Correct or remove one."
            )
        return chosen

    def warn_of_rules(self, job: str) -> None:
        """For a job that keeps none."""
        _warn(self.rules, f"`{job}` keeps no rule, and `synthesize` does")

    def warn_of_rules_beyond(self, header: Header) -> None:
        """For a job that keeps the rules about the columns that it has."""
        kept = self.only(header).rules
        _warn(
            [rule for rule in self.rules if rule not in kept], "it names a column that is left out"
        )
        for name, spec in self.columns.items():
            if spec.values and not spec.ordered and not any(map(_NUMERAL.match, spec.values)):
                reason = f"{name!r} holds no amounts. Declare its values as ordered"
                _warn([rule for rule in kept if name in rule.amounts], reason)

    def only(self, header: Header) -> "Schema":
        """This schema without the columns that `header` lacks."""
        names = set(header.names)
        columns = {name: spec for name, spec in self.columns.items() if name in names}
        rules = tuple(rule for rule in self.rules if names >= set(rule.columns))
        return replace(self, columns=columns, rules=rules)


def _warn(rules: Sequence[Rule], reason: str) -> None:
    if rules:
        texts = ", ".join(repr(rule.text) for rule in rules)
        warnings.warn(f"The output may break {texts}: {reason}.", RulesNotKept, stacklevel=1)


def _check_rule(rule: Rule, schema: Schema, header: Header) -> None:
    def refuse(name: str, problem: str) -> UserError:
        return UserError(f"The rule {rule.text!r} cannot hold, as {name!r} {problem}")

    for name in rule.columns:
        if schema.spec(name).type in ("id", "text"):
            raise refuse(name, "is not modelled. Give it another type, or remove the rule.")
    if rule.target is None:
        return
    spec, stored = schema.spec(rule.target), header.fields[header.names.index(rule.target)]
    if isinstance(rule, BlankWhen) and (spec.nullable is False or stored.required):
        raise refuse(rule.target, "is never blank. Make it nullable, or remove the rule.")
    if isinstance(rule, Derived) and spec.type in ("category", "boolean"):
        raise refuse(rule.target, "is no number or date. Declare it as one.")


def _check_fit(column: Field, spec: ColumnSpec) -> None:
    kind = storage.kind_of(column.stored)
    fitting = {kind, None, "category", *((*NUMBERS, "id", "boolean") if kind in NUMBERS else ())}
    if kind == "category" and column.stored != pa.null():
        fitting.add("id")
    if kind == "integer":
        fitting.remove("float")
    if kind in NUMBERS:
        is_duration = pa.types.is_duration(storage.value_type(column.stored))
        fitting |= {"duration"} if is_duration else {*DATETIMES} if spec.format else set()
        is_spelt = spec.format and not is_duration and not is_in_digits(spec.format)
        if is_spelt or (spec.pattern and not IdForm(spec.pattern).is_number):
            raise UserError(
                f"The schema gives {column.name!r} the form {spec.format or spec.pattern!r}, but "
                f"the table stores it as {column.stored}. Give a form that is digits alone."
            )
    if kind is not None and spec.type not in fitting:
        raise UserError(
            f"The schema makes {column.name!r} a {spec.type}, but the table stores it as "
            f"{column.stored}. Declare it as {kind} or category, or drop it."
            + " If its digits are dates, give their format, such as '%Y%m%d'."
            * (kind in NUMBERS and spec.type in DATETIMES)
        )
