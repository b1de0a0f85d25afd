"""One table from files whose columns and types have drifted apart, or lie in folders' names."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from dpbeam.descriptors import storage
from dpbeam.descriptors.header import Field, Header
from dpbeam.errors import UserError
from dpbeam.formats.base import NESTED, Reader, Span


def _wider(one: pa.DataType, other: pa.DataType) -> pa.DataType | None:
    """A type that holds the values of both."""
    if one == other or pa.null() in (one, other):
        return other if one == pa.null() else one
    types = [storage.value_type(own or pa.string()) for own in (one, other)]
    if not all(map(storage.is_supported, types)):
        return NESTED
    if all(map(storage.is_text, types)):
        return pa.string()
    if all(map(pa.types.is_timestamp, types)) and bool(types[0].tz) == bool(types[1].tz):
        # Nanoseconds would not reach the year 9999.
        return pa.timestamp("us", types[0].tz if types[0].tz == types[1].tz else "UTC")
    if pa.uint64() in types and any(map(pa.types.is_signed_integer, types)):
        return pa.decimal128(20, 0)
    try:
        schemas = [pa.schema({"": own}) for own in types]
        return pa.unify_schemas(schemas, promote_options="permissive")[0].type
    except pa.ArrowException:
        return None


def unified(headers: Mapping[str, Header]) -> Header:
    """Of typed files, by their paths. It has every column of any, in a type that holds them all."""
    (first, start), found = next(iter(headers.items())), dict[str, tuple[Field, str]]()
    paths = {own: path for path, own in [*headers.items()][::-1]}
    for header in dict.fromkeys(headers.values()):
        path = paths[header]
        names = {*header.names}
        if 2 * len(names & {*start.names}) < min(len(names), len(start.names)):
            raise UserError(
                f"{path} and {first} have few columns in common. Read only files of the same table."
            )
        for own in header.fields:
            known, origin = found.setdefault(own.name.casefold(), (own, path))
            if known.name != own.name and known.name not in names:
                raise UserError(
                    f"{origin} has a column {known.name!r}, and {path} has {own.name!r}. Give it "
                    "one name in all files."
                )
            key = own.name.casefold() if known.name == own.name else f"\0{own.name}"
            known, origin = found.setdefault(key, (own, path))
            if (stored := _wider(known.stored, own.stored)) is None and known.stored != own.stored:
                raise UserError(
                    f"The column {own.name!r} is {known.stored} in {origin}, and {own.stored} in "
                    f"{path}. No type holds both. Write those files again with one type, or name "
                    "one kind with a narrower glob."
                )
            found[key] = replace(known, stored=stored), origin
    always = set.intersection(*({f.name for f in h.fields if f.required} for h in paths))
    fields = (own for own, _ in found.values())
    return replace(start, fields=tuple(replace(own, required=own.name in always) for own in fields))


class ConformingReader(Reader):
    """Gives a file the table's columns. One that it lacks is its partition's value, or blank."""

    def __init__(self, reader: Reader, header: Header, values: Mapping[str, Any]) -> None:
        super().__init__(reader.file, reader.options)
        self._reader, self.header, self._values = reader, header, values

    def spans_to_probe(self) -> list[Span]:
        return self._reader.spans_to_probe()

    def probe(self, span: Span) -> Any:
        return self._reader.probe(span)

    def parts(self, probes: Sequence[Any]) -> list[Span | None]:
        return self._reader.parts(probes)

    def _column(self, batch: pa.RecordBatch, field: Field) -> pa.Array:
        kind = field.stored or pa.string()
        if field.name not in batch.schema.names:
            value = pa.array([self._values.get(field.name)], storage.value_type(kind))
            return storage.as_stored(pa.repeat(value[0], len(batch)), kind)
        own = batch[field.name]
        if field.stored is None or storage.value_type(own.type) == storage.value_type(kind):
            return own
        own = own.storage if isinstance(own, pa.ExtensionArray) else own
        return storage.as_stored(own.cast(storage.value_type(kind), safe=False), kind)

    def read(self, part: Span | None, columns: list[str]) -> Iterator[pa.RecordBatch]:
        held, fields = self._reader.header.names, {own.name: own for own in self.header.fields}
        for batch in self._reader.read(part, [n for n in columns if n in held] or held[:1]):
            yield pa.record_batch([self._column(batch, fields[name]) for name in columns], columns)
