"""A file's bytes, decompressed and in UTF-8, and compression on the way out."""

import codecs
import gzip
import zlib
from collections.abc import Iterator
from typing import BinaryIO

import pyarrow as pa

from dpbeam.errors import UserError
from dpbeam.formats import limits
from dpbeam.formats.files import InputFile

_MAGIC = {b"\x1f\x8b\x08": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
_GZIP_LEVEL = 4  # within a tenth of the default's size, at three times its speed


# Half a surrogate pair has no valid UTF-8, so `first_undecodable` finds where this stands.
codecs.register_error("dpbeam.mark", lambda error: ("\udcff", error.end))


def first_undecodable(data: bytes) -> int | None:
    """The offset of the first byte that is not UTF-8."""
    try:
        if not data.isascii():
            data.decode()
    except UnicodeDecodeError as error:
        return error.start
    return None


def not_in(encoding: str) -> str:
    other = "utf-8" if encoding == "cp1252" else "windows-1252"
    return (
        f"this is not {encoding.upper()} text. Name the file's encoding, most likely with "
        f"--encoding {other}"
    )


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
    """In UTF-8. What cannot be decoded stays undecodable, for the reader to name its line."""
    decoder = codecs.getincrementaldecoder(encoding)("dpbeam.mark")
    try:
        for chunk in source:
            yield decoder.decode(chunk).encode(errors="surrogatepass")
        yield decoder.decode(b"", final=True).encode(errors="surrogatepass")
    except UnicodeError:
        raise UserError(
            f"The input does not start as {encoding} must, with a byte order mark. Name the "
            "order too, as in --encoding utf-16-le"
        ) from None


def compress(data: bytes, compression: str | None) -> bytes:
    """One whole member or frame. Several, end to end, are one valid file."""
    if compression == "gzip":
        return gzip.compress(data, _GZIP_LEVEL, mtime=0)
    return pa.compress(data, compression, asbytes=True) if compression else data
