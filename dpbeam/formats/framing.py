"""Binary records in a file: TFRecord's checksummed frames, and Protobuf's length prefixes."""

import io
import itertools
import struct
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import google_crc32c

from dpbeam.formats import limits, streams
from dpbeam.formats.files import InputFile

_CHUNK_BYTES = 1 << 20


class _ChunkStream(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._rest = chunks, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _tfrecord_length(stream: BinaryIO) -> int | None:
    head = stream.read(12)
    return int.from_bytes(head[:8], "little") if _checksum(head[:8]) == head[8:] else None


def _varint(stream: BinaryIO) -> int | None:
    length = 0
    for shift in range(0, 64, 7):
        if not (byte := stream.read(1)):
            break
        length |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return length
    return None


def read_records(file: InputFile, tfrecord: bool) -> Iterator[bytes]:
    stream = io.BufferedReader(
        _ChunkStream(streams.chunks(file, streams.compression_of(file), _CHUNK_BYTES))
    )
    for number in itertools.count(1):
        if not stream.peek(1):
            return
        length = _tfrecord_length(stream) if tfrecord else _varint(stream)
        if length is not None and length > limits.MAX_RECORD_BYTES:
            raise limits.record_too_long(file.path, f"record {number}", "Check the file's format.")
        record = stream.read(length or 0)
        if len(record) != length or (tfrecord and stream.read(4) != _checksum(record)):
            raise file.broken(f"record {number} is cut short or fails its check")
        yield record


def frame_records(records: Iterable[bytes], tfrecord: bool) -> bytes:
    out = bytearray()
    for record in records:
        if tfrecord:
            length = struct.pack("<Q", len(record))
            out += length + _checksum(length) + record + _checksum(record)
            continue
        size = len(record)
        while size >= 0x80:
            out.append(size & 0x7F | 0x80)
            size >>= 7
        out += bytes([size]) + record
    return bytes(out)
