"""Reads and writes the user's own Protobuf messages, length-delimited or in a TFRecord file."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import pyarrow as pa
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError

from dpbeam.descriptors import storage
from dpbeam.descriptors.header import Field, Header
from dpbeam.errors import UserError, did_you_mean
from dpbeam.formats.base import NESTED, StreamWriter
from dpbeam.formats.csv_writing import cell_texts
from dpbeam.formats.files import InputFile
from dpbeam.formats.framing import frame_records
from dpbeam.formats.messages import MessageReader
from dpbeam.formats.options import ReadOptions

_TIMESTAMP = pa.timestamp("us", "UTC")
_MAX_MICROS = 2**62
_STORED = {
    FieldDescriptor.CPPTYPE_INT32: pa.int32(),
    FieldDescriptor.CPPTYPE_INT64: pa.int64(),
    FieldDescriptor.CPPTYPE_UINT32: pa.uint32(),
    FieldDescriptor.CPPTYPE_UINT64: pa.uint64(),
    FieldDescriptor.CPPTYPE_DOUBLE: pa.float64(),
    FieldDescriptor.CPPTYPE_FLOAT: pa.float32(),
    FieldDescriptor.CPPTYPE_BOOL: pa.bool_(),
    FieldDescriptor.CPPTYPE_ENUM: pa.string(),
    FieldDescriptor.CPPTYPE_STRING: pa.string(),
}


@functools.lru_cache(maxsize=8)
def _message_class(descriptors: bytes | None, name: str | None) -> Any:
    how = "Make one with: protoc --include_imports --descriptor_set_out=FILE your.proto"
    if not descriptors:
        raise UserError(
            f"Protobuf needs the messages' descriptor set, as --proto-descriptors FILE. {how}"
        )
    pool = descriptor_pool.DescriptorPool()
    try:
        files = descriptor_pb2.FileDescriptorSet.FromString(descriptors).file
        for file in files:
            pool.Add(file)
        own = [f"{files[-1].package}.{m.name}".lstrip(".") for m in files[-1].message_type]
    except (DecodeError, TypeError, IndexError):
        raise UserError(f"The descriptor set is damaged, or lacks its imports. {how}") from None
    try:
        chosen = name or (own[0] if len(own) == 1 else "")
        return message_factory.GetMessageClass(pool.FindMessageTypeByName(chosen))
    except KeyError:
        raise UserError(
            f"The descriptor set has the messages {', '.join(own)}. Choose one with "
            f"--proto-message.{did_you_mean(name or '', own)}"
        ) from None


def _stored(field: Any) -> pa.DataType:
    repeated = (
        field.is_repeated if hasattr(field, "is_repeated") else field.label == field.LABEL_REPEATED
    )
    if repeated:
        return NESTED
    if field.message_type:
        return _TIMESTAMP if field.message_type.full_name == "google.protobuf.Timestamp" else NESTED
    return pa.binary() if field.type == field.TYPE_BYTES else _STORED[field.cpp_type]


def _cells(messages: list[Any], field: Any, text_of: Callable[[bytes, str], str]) -> pa.Array:
    name, stored = field.name, _stored(field)
    cells = [
        getattr(m, name) if not field.has_presence or m.HasField(name) else None for m in messages
    ]
    if field.enum_type:
        names = {value.number: value.name for value in field.enum_type.values}
        cells = [None if cell is None else names.get(cell, str(cell)) for cell in cells]
    elif stored == _TIMESTAMP:
        micros = [cell and cell.seconds * 10**6 + cell.nanos // 1000 for cell in cells]
        cells = [None if cell is None or abs(cell) > _MAX_MICROS else cell for cell in micros]
    elif stored == pa.string():  # proto2 lets a string hold any bytes
        cells = [text_of(c, name) if isinstance(c, bytes) else c for c in cells]
    return pa.array(cells, stored)


class ProtobufReader(MessageReader):
    tfrecord = False

    def __init__(self, file: InputFile, options: ReadOptions) -> None:
        super().__init__(file, options)
        fields = self.message_class().DESCRIPTOR.fields
        self.header = Header(tuple(Field(f.name, _stored(f), not f.has_presence) for f in fields))

    def message_class(self) -> Any:
        return _message_class(self.options.proto_descriptors, self.options.proto_message)

    def batch(self, messages: list[Any], columns: list[str]) -> pa.RecordBatch:
        fields = messages[0].DESCRIPTOR.fields_by_name
        return pa.record_batch(
            [_cells(messages, fields[name], self.text_of) for name in columns], columns
        )


class FramedProtobufReader(ProtobufReader):
    tfrecord = True


def _field_values(column: pa.Array, field: Any) -> list[Any]:
    """A cell that the field cannot hold, such as `Unknown` in an enum, leaves the field unset."""
    stored = _stored(field)
    if column.type != stored or field.enum_type:
        coded = cell_texts(column).dictionary_encode()
        if field.enum_type:
            numbers = {
                text: v.number for v in field.enum_type.values for text in (v.name, str(v.number))
            }
            return (
                pa.array([numbers.get(text) for text in coded.dictionary.to_pylist()], pa.int32())
                .take(coded.indices)
                .to_pylist()
            )
        if stored == _TIMESTAMP and storage.kind_of(column.type) in ("date", "datetime"):
            column = column.cast(stored, safe=False)
        else:
            column = storage.from_text(coded.dictionary, stored).take(coded.indices)
    return (column.cast(pa.int64()) if stored == _TIMESTAMP else column).to_pylist()


class ProtobufWriter(StreamWriter):
    tfrecord: ClassVar[bool] = False

    def _class(self) -> Any:
        return _message_class(self.options.proto_descriptors, self.options.proto_message)

    def check(self, names: Sequence[str]) -> None:
        message = self._class().DESCRIPTOR
        for name in names:
            if (
                name not in message.fields_by_name
                or _stored(message.fields_by_name[name]) == NESTED
            ):
                raise UserError(
                    f"The message {message.full_name} has no plain field {name!r}. Add one, or "
                    f"leave the column out with --exclude {name!r}."
                )

    def records(self, batch: pa.RecordBatch) -> bytes:
        cls = self._class()
        messages = [cls() for _ in range(len(batch))]
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            field = cls.DESCRIPTOR.fields_by_name[name]
            for message, cell in zip(messages, _field_values(column, field), strict=True):
                if cell is not None and field.message_type:
                    getattr(message, name).FromMicroseconds(cell)
                elif cell is not None:
                    setattr(message, name, cell)
        return frame_records((m.SerializePartialToString() for m in messages), self.tfrecord)


class FramedProtobufWriter(ProtobufWriter):
    tfrecord = True
