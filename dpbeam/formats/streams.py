"""A file's bytes, decompressed and in UTF-8, and compression on the way out."""

import codecs
import gzip
import zlib
from collections.abc import Iterator
from typing import BinaryIO

import pyarrow as pa

from dpbeam.formats import limits
from dpbeam.formats.files import InputFile

_MAGIC = {b"\x1f\x8b\x08": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
_GZIP_LEVEL = 4  # within a tenth of the default's size, at three times its speed


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("dpbeam.cp1252", _as_windows_1252)


def to_utf8(data: bytes) -> bytes:
    """Bytes that are not UTF-8 are read as Windows-1252. No cell's reading rests on another's."""
    return data if data.isascii() else data.decode("utf-8", "dpbeam.cp1252").encode()


def wide_encoding(head: bytes) -> str | None:
    """UTF-16 or UTF-32, by the byte order mark or by where the zero bytes fall."""
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    even, odd = (head[start:200:2].count(0) for start in (0, 1))
    if max(even, odd) > len(head[:200]) / 4 and not min(even, odd):
        return "utf-16-le" if odd else "utf-16-be"
    return None


def compression_of(file: InputFile) -> str | None:
    """By content, since names lie."""
    with file.open() as stream:
        head = stream.read(4)
    return next((name for magic, name in _MAGIC.items() if head.startswith(magic)), None)


def _inflate(file: InputFile, stream: BinaryIO, compression: str, size: int) -> Iterator[bytes]:
    expanded = 0
    try:
        if compression == "gzip":
            inflated = gzip.GzipFile(fileobj=stream)
        else:
            inflated = pa.CompressedInputStream(stream, compression)
        while chunk := inflated.read(size):
            expanded += len(chunk)
            limits.check_expansion(file.path, file.info.size, expanded)
            yield chunk
        return
    except (OSError, EOFError, zlib.error, pa.ArrowInvalid) as error:
        if getattr(error, "errno", None):
            raise
    raise file.broken(f"its {compression} stream breaks off after {expanded:,} bytes")


def chunks(
    file: InputFile, compression: str | None, size: int, start: int = 0, stop: int | None = None
) -> Iterator[bytes]:
    """The bytes from `start` to `stop`, or all that a compressed file expands to."""
    with file.open() as stream:
        if compression:
            yield from _inflate(file, stream, compression, size)
            return
        stream.seek(start)
        left = (file.info.size if stop is None else stop) - start
        while left > 0 and (chunk := stream.read(min(size, left))):
            left -= len(chunk)
            yield chunk


def transcoded(source: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    for chunk in source:
        yield decoder.decode(chunk).encode(errors="replace")
    yield decoder.decode(b"", final=True).encode()


def compress(data: bytes, compression: str | None) -> bytes:
    """One whole member or frame. Several, end to end, are one valid file."""
    if compression == "gzip":
        return gzip.compress(data, _GZIP_LEVEL, mtime=0)
    return pa.compress(data, compression, asbytes=True) if compression else data
