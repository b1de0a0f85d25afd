"""Bytes as text, and one spelling (NFC) for texts that Unicode holds to be the same."""

import codecs
import unicodedata

import pyarrow as pa

from dpbeam.descriptors.parsing.masks import string_buffers
from dpbeam.errors import UserError

_LONGEST = 2_048
"""No category is this long, and normalising takes time quadratic in a run of accents."""


def marked_encoding(start: bytes) -> str:
    """By the byte order mark, and otherwise UTF-8."""
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    return "utf-16" if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8"


def decode(content: bytes) -> str:
    """The text of a schema, codebook, hierarchy or config."""
    encoding = marked_encoding(content)
    try:
        return content.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = content[: error.start].decode(encoding).count("\n") + 1
    raise UserError(f"line {line} is not {encoding.upper()} text. Save the file as UTF-8.")


def nfc(text: str) -> str:
    return unicodedata.normalize("NFC", text) if len(text) <= _LONGEST else text


def nfc_texts(texts: pa.Array) -> pa.Array:
    """A string array in NFC. Arrow's own `utf8_normalize` decomposes, even when asked for NFC."""
    data = string_buffers(texts)[1]
    first_accent = 0xCC  # the first byte of U+0300, below which all text is normal
    if data.max(initial=0) < first_accent:
        return texts
    if unicodedata.is_normalized("NFC", data.tobytes().decode(errors="replace")):
        return texts
    return pa.array([text and nfc(text) for text in texts.to_pylist()], texts.type)
