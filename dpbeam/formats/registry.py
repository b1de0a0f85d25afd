"""Which reader and writer serve which extension."""

from typing import NamedTuple

from dpbeam.errors import UserError
from dpbeam.formats import csv_reading, csv_writing, json_lines, parquet, protobuf, tf_example, xlsx
from dpbeam.formats.base import Reader, StreamWriter, Writer

_CLASSES: dict[str, tuple[type[Reader], type[Writer]]] = {
    "csv": (csv_reading.CsvReader, csv_writing.CsvWriter),
    "tsv": (csv_reading.TsvReader, csv_writing.TsvWriter),
    "parquet": (parquet.ParquetReader, parquet.ParquetWriter),
    "jsonl": (json_lines.JsonLinesReader, json_lines.JsonLinesWriter),
    "xlsx": (xlsx.XlsxReader, xlsx.XlsxWriter),
    "tfrecord": (tf_example.ExampleReader, tf_example.ExampleWriter),
    "pb": (protobuf.ProtobufReader, protobuf.ProtobufWriter),
}
_ALIASES = {
    "txt": "csv",
    "psv": "csv",
    "tab": "tsv",
    "pq": "parquet",
    "parq": "parquet",
    "ndjson": "jsonl",
    "tfrecords": "tfrecord",
    "binpb": "pb",
}
_COMPRESSIONS = {"gz": "gzip", "zst": "zstd", "zstd": "zstd"}


class Format(NamedTuple):
    name: str
    compression: str | None

    @property
    def extension(self) -> str:
        suffixes = {None: "", "gzip": ".gz", "zstd": ".zst"}
        return self.name + suffixes[self.compression]

    def classes(self, own_messages: bool) -> tuple[type[Reader], type[Writer]]:
        if self.name == "tfrecord" and own_messages:
            return protobuf.FramedProtobufReader, protobuf.FramedProtobufWriter
        return _CLASSES[self.name]


def format_by_name(path: str) -> Format | None:
    """The format that a path's extension stands for."""
    parts = path.lower().rsplit("/", 1)[-1].split(".")[1:]
    compression = _COMPRESSIONS[parts.pop()] if parts and parts[-1] in _COMPRESSIONS else None
    name = _ALIASES.get(parts[-1], parts[-1]) if parts else ""
    if name not in _CLASSES or (compression and not issubclass(_CLASSES[name][1], StreamWriter)):
        return None
    return Format(name, compression)


def format_of(path: str, chosen: str | None, option: str) -> Format:
    found = format_by_name(f".{chosen}" if chosen else path)
    if not found:
        what = (
            f"{option} {chosen} is not a format" if chosen else f"Cannot tell the format of {path}"
        )
        raise UserError(
            f"{what}. End the name in one of .{' .'.join(_CLASSES)} (text and record formats may "
            "add "
            f".gz or .zst), or pass one as {option}."
        )
    return found
