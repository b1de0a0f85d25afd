"""The descriptor: everything needed to turn a table into integer codes, and codes into a table."""

import dataclasses
import functools
import os
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pydantic

from dpbeam.descriptors import storage
from dpbeam.descriptors.columns import CLASSES
from dpbeam.descriptors.columns.base import AsText, Attribute, Column
from dpbeam.descriptors.derivations import Derivation, Gap
from dpbeam.descriptors.documents import normalized, read_document
from dpbeam.descriptors.id_forms import IdForm
from dpbeam.descriptors.lookups import Lookup
from dpbeam.descriptors.rules import Derived, FixedBy, Rule, in_working_order, rule_from
from dpbeam.descriptors.schema import Origin
from dpbeam.descriptors.stored_formats import from_fields, save_text, to_fields, write_document

_FORMAT, _VERSION = "dpbeam.descriptor", 2


def _read_column(fields: dict[str, Any]) -> Column:
    if width := fields.get("unknown_digits"):  # of version 1
        stored = fields.get("stored") and storage.type_from_name(fields["stored"])
        fields = fields | {"ids": IdForm.of_digits(width, stored)}
    return from_fields({own.kind: own for own in CLASSES}[fields["kind"]], fields)


_StoredColumn = Annotated[
    Column,
    pydantic.PlainValidator(_read_column),
    pydantic.PlainSerializer(lambda column: {"kind": column.kind, **to_fields(column)}),
]
_StoredRules = Annotated[
    tuple[Rule, ...],
    pydantic.PlainValidator(lambda entries: tuple(map(rule_from, entries))),
    pydantic.PlainSerializer(lambda rules: [rule.entry for rule in rules]),
]


def batch_of_codes(names: list[str], codes: list[np.ndarray], rows: int) -> pa.RecordBatch:
    if not codes:  # a batch takes its length from its columns
        return pa.record_batch([pa.nulls(rows)], [""]).select([])
    return pa.record_batch([column.astype(np.int32, copy=False) for column in codes], names)


@dataclasses.dataclass(frozen=True)
class DatasetDescriptor:
    """Each column's type, spelling, and bins or values. It is as safe to publish as the rows."""

    columns: tuple[_StoredColumn, ...] = dataclasses.field(repr=False)
    rows: int | None = None
    """The noisy row count, if one was bought."""
    origin: Origin | None = None
    """The budget of the run that learnt it. A release in any other run adds this to its own."""
    key_tag: Annotated[str, pydantic.Field(exclude=True)] = dataclasses.field(
        default="", repr=False, compare=False
    )
    rules: _StoredRules = ()
    limits: dict[str, tuple[float | None, float | None]] = dataclasses.field(default_factory=dict)
    """The declared ranges of the columns in `rules`, which mending must not leave."""
    found: tuple[str, ...] = ()
    """The texts of the rules that were found in the rows, and not declared."""
    exceptions: dict[str, float] = dataclasses.field(default_factory=dict)
    """For some of those, the share of rows that is left to break it."""
    lookups: dict[str, Lookup] = dataclasses.field(default_factory=dict, repr=False)
    """By a rule's text."""
    derivations: tuple[Derivation, ...] = dataclasses.field(default=(), repr=False)
    """An equation that has none here sets the column that stands alone in it."""
    finer: tuple[str, ...] = ()
    """Columns that follow from one other, by more than the model sees of that: a weekday from a
    date in bins. They stay in the model, and the other is drawn to agree with them."""
    inherited: tuple[str, ...] = ()
    """In a table of a database, the columns of other tables that it reads, and cannot change."""

    @functools.cached_property
    def by_name(self) -> dict[str, Column]:
        return {column.name: column for column in self.columns}

    @property
    def gaps(self) -> list[Gap]:
        return [derivation.gap for derivation in self.derivations if derivation.gap]

    @functools.cached_property
    def setters(self) -> dict[str, tuple[str, Derived | FixedBy]]:
        """For each column that a rule sets, in working order: that rule's text, and how."""
        texts: dict[Derived | FixedBy, str] = {own.formula: own.rule for own in self.derivations}
        for rule in self.rules:
            if isinstance(rule, Derived | FixedBy) and rule.text not in texts.values():
                is_able = isinstance(rule, FixedBy) or self.by_name[rule.target].binned
                texts |= {rule: rule.text} if is_able else {}
        return {own.target: (texts[own], own) for own in in_working_order(list(texts))}

    def inputs_of(self, names: Iterable[str]) -> list[str]:
        """These columns, and all that they are worked out from."""
        found = dict.fromkeys(names)
        for target, (_, setter) in reversed(self.setters.items()):
            if target in found:
                found |= dict.fromkeys(setter.columns)
        return list(found)

    def without_rules(self, texts: Collection[str]) -> "DatasetDescriptor":
        return dataclasses.replace(
            self,
            rules=tuple(rule for rule in self.rules if rule.text not in texts),
            found=tuple(text for text in self.found if text not in texts),
            exceptions={text: own for text, own in self.exceptions.items() if text not in texts},
            lookups={text: own for text, own in self.lookups.items() if text not in texts},
            derivations=tuple(own for own in self.derivations if own.rule not in texts),
        )

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @functools.cached_property
    def attributes(self) -> list[Attribute]:
        return [attribute for column in self.columns for attribute in column.attributes]

    @property
    def domain(self) -> dict[str, int]:
        """The number of codes in each column of an encoded batch."""
        return {attribute.name: attribute.size for attribute in self.attributes}

    def encode(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Cells to codes. A cell that does not fit its column gets a code set aside for that."""
        codes = [
            c
            for column in self.columns
            for c in column.encode(storage.column_of(batch, column.name))
        ]
        return batch_of_codes(list(self.domain), codes, batch.num_rows)

    def with_column(self, column: Column) -> "DatasetDescriptor":
        """With `column` in place of the one of its name."""
        columns = (column if old.name == column.name else old for old in self.columns)
        return dataclasses.replace(self, columns=tuple(columns))

    def output_schema(self, as_text: AsText = False) -> pa.Schema:
        return pa.schema([column.output_field(as_text) for column in self.columns])

    def decode(
        self,
        codes: pa.RecordBatch,
        rng: np.random.Generator,
        *,
        as_text: AsText = False,
        first_row: int = 0,
    ) -> pa.RecordBatch:
        """Codes to cells, with a value drawn from each bin.

        Columns keep their stored types. Those that were read from untyped text get the type that
        was learnt or, with `as_text`, the spelling that they came in. Ids count on from
        `first_row`.
        """
        rows = range(first_row, first_row + codes.num_rows)
        arrays = [
            column.decode(
                [codes.column(attribute.name).to_numpy() for attribute in column.attributes],
                rows,
                rng,
                as_text,
            )
            for column in self.columns
        ]
        return pa.record_batch(arrays, schema=self.output_schema(as_text))

    def to_json(self) -> str:
        return write_document(_FORMAT, _VERSION, to_fields(self), ensure_ascii=False)

    @classmethod
    def from_json(cls, text: str) -> "DatasetDescriptor":
        with read_document(text, _FORMAT, _VERSION) as fields:
            # Cells are read in NFC, and version 1 may hold names and values that are not.
            columns = [normalized(column) for column in fields.pop("columns")]
            large = {"columns": columns, "lookups": fields.pop("lookups", {})}
            return from_fields(cls, normalized(fields) | large)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        save_text(path, self.to_json(), overwrite)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "DatasetDescriptor":
        return cls.from_json(Path(path).read_text(encoding="utf-8"))
