"""Reads and writes TFRecord files of `tf.Example`, without TensorFlow."""

import functools
import itertools
from typing import Any

import pyarrow as pa
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from dpbeam.descriptors import storage
from dpbeam.descriptors.header import Field, Header
from dpbeam.descriptors.unicode import nfc
from dpbeam.errors import UserError
from dpbeam.formats.base import NESTED, StreamWriter
from dpbeam.formats.csv_writing import cell_texts
from dpbeam.formats.files import InputFile
from dpbeam.formats.framing import frame_records
from dpbeam.formats.layout import SAMPLE_ROWS, shared_keys
from dpbeam.formats.messages import MessageReader
from dpbeam.formats.options import ReadOptions

_STORED = {"bytes_list": pa.string(), "float_list": pa.float32(), "int64_list": pa.int64()}


@functools.cache
def example_class() -> Any:
    """A message with tf.Example's field numbers, and so its wire format."""
    proto = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")

    def add(message: Any, name: str, number: int, kind: int | str, **more: Any) -> None:
        typed = (
            {"type": proto.TYPE_MESSAGE, "type_name": kind}
            if isinstance(kind, str)
            else {"type": kind}
        )
        message.field.add(
            name=name, number=number, **{"label": proto.LABEL_OPTIONAL, **typed, **more}
        )

    feature = file.message_type.add(name="Feature")
    feature.oneof_decl.add(name="kind")
    scalars = (proto.TYPE_BYTES, proto.TYPE_FLOAT, proto.TYPE_INT64)
    for number, (kind, scalar) in enumerate(zip(_STORED, scalars, strict=True), 1):
        add(
            file.message_type.add(name=f"List{number}"),
            "value",
            1,
            scalar,
            label=proto.LABEL_REPEATED,
        )
        add(feature, kind, number, f".List{number}", oneof_index=0)
    features = file.message_type.add(name="Features")
    entry = features.nested_type.add(name="FeatureEntry", options={"map_entry": True})
    add(entry, "key", 1, proto.TYPE_STRING)
    add(entry, "value", 2, ".Feature")
    add(features, "feature", 1, ".Features.FeatureEntry", label=proto.LABEL_REPEATED)
    add(file.message_type.add(name="Example"), "features", 1, ".Features")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


def _features(example: Any) -> dict[str, Any]:
    return {nfc(name): feature for name, feature in example.features.feature.items()}


class ExampleReader(MessageReader):
    """The columns are the features, in alphabetical order. The first records must agree on them."""

    tfrecord = True

    def __init__(self, file: InputFile, options: ReadOptions) -> None:
        super().__init__(file, options)
        sample = [_features(m) for m, _ in itertools.islice(self.messages(), SAMPLE_ROWS)]
        if not any(sample):
            raise UserError(
                f"{file.path} holds no tf.Example features. "
                "For other messages, pass --proto-descriptors."
            )
        self._kinds, fields = {}, []
        names = options.names or shared_keys(file.path, [tuple(sorted(r)) for r in sample if r])
        for name in map(nfc, names):
            features = [row[name] for row in sample if name in row and row[name].ListFields()]
            kinds = {feature.WhichOneof("kind") for feature in features}
            if len(kinds) != 1:
                raise UserError(
                    f"The first records of {file.path} do not give the feature {name!r} one kind. "
                    "Mend them, or list the other features with --names A,B,..."
                )
            kind = self._kinds[name] = kinds.pop()
            nested = any(len(getattr(feature, kind).value) > 1 for feature in features)
            fields.append(Field(name, NESTED if nested else _STORED[kind]))
        self.header = Header(tuple(fields))

    def message_class(self) -> Any:
        return example_class()

    def batch(self, messages: list[Any], columns: list[str]) -> pa.RecordBatch:
        """A feature that is absent, empty, of another kind or a list is a missing value."""
        rows = [_features(message) for message in messages]
        if not self.options.names and any(name not in self._kinds for row in rows for name in row):
            raise UserError(
                f"{self.file.path} has a feature that its first {SAMPLE_ROWS} records lack. "
                "List the features to read with --names A,B,..."
            )
        arrays = []
        for name in columns:
            kind = self._kinds[name]
            lists: Any = (getattr(row[name], kind).value if name in row else [] for row in rows)
            cells = [values[0] if len(values) == 1 else None for values in lists]
            if kind == "bytes_list":
                cells = [None if cell is None else self.text_of(cell, name) for cell in cells]
            arrays.append(pa.array(cells, _STORED[kind]))
        return pa.record_batch(arrays, columns)


def _feature_values(column: pa.Array) -> tuple[str, list[Any]]:
    kind = storage.kind_of(column.type)
    column = column.cast(storage.value_type(column.type))
    if kind in ("integer", "boolean") and column.type != pa.uint64():
        return "int64_list", column.cast(pa.int64()).to_pylist()
    if kind == "float":
        return "float_list", column.cast(pa.float64()).to_pylist()
    return "bytes_list", (column if kind == "category" else cell_texts(column)).cast(
        pa.binary()
    ).to_pylist()


class ExampleWriter(StreamWriter):
    def records(self, batch: pa.RecordBatch) -> bytes:
        examples = [example_class()() for _ in range(len(batch))]
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            kind, cells = _feature_values(column)
            for example, cell in zip(examples, cells, strict=True):
                values = getattr(example.features.feature[name], kind)
                values.SetInParent()
                if cell is not None:
                    values.value.append(cell)
        return frame_records(
            (e.SerializeToString(deterministic=True) for e in examples), tfrecord=True
        )
