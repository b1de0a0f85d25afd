"""Makes up identifiers: one for each row number, and never the same for two."""

import functools
import math
import re
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpbeam.descriptors import storage
from dpbeam.descriptors.parsing.numbers import EXACT_DIGITS
from dpbeam.errors import UserError

_ITEM = re.compile(
    r"(?:\[((?:[0-9A-Za-z](?:-[0-9A-Za-z])?)+)\]|\\(\W)|([^\\\[\]{}()|*+?^$]))(?:\{(\d{1,3})\})?"
)
_MOST_BYTES, _VAST = 256, 10**12
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@functools.lru_cache(maxsize=256)
def alphabets_of(pattern: str) -> tuple[bytes, ...]:
    """The bytes that each position can hold."""
    items, alphabets = [*_ITEM.finditer(pattern := pattern.replace(r"\d", "[0-9]"))], []
    for members, escaped, plain, times in (item.groups() for item in items):
        ends = re.findall("(.)(?:-(.))?", members or "")
        own = bytes(sorted({c for a, b in ends for c in range(ord(a), ord(b or a) + 1)}))
        text = (escaped or plain or "").encode()
        alphabets += ([own] if members else [bytes([byte]) for byte in text]) * int(times or 1)
    is_whole = "".join(item[0] for item in items) == pattern and all(alphabets)
    if not (is_whole and len(alphabets) <= _MOST_BYTES and any(len(own) > 1 for own in alphabets)):
        raise ValueError("characters, and classes with fixed counts, such as 'P-[0-9]{6}'")
    return tuple(alphabets)


def largest_whole(type: pa.DataType | None) -> float:
    """Up to which a column of this type holds every whole number."""
    if type is None or storage.kind_of(type := storage.value_type(type)) in (None, "category"):
        return math.inf
    if pa.types.is_decimal(type):
        return 10 ** (type.precision - type.scale) - 1
    if pa.types.is_floating(type):
        return 2 ** (np.finfo(type.to_pandas_dtype()).nmant + 1)
    return 2 ** (type.bit_width - (not pa.types.is_unsigned_integer(type))) - 1


@dataclass(frozen=True)
class IdForm:
    """With no pattern, they are whole numbers."""

    pattern: str | None = None
    start: int | None = None
    """The first one's number. Without it, those of a pattern count down from its last, away from
    real serial numbers. In a vast pattern they are scrambled instead."""

    def __post_init__(self) -> None:
        if self.pattern is not None:
            alphabets_of(self.pattern)

    @classmethod
    def of_digits(cls, width: int, stored: pa.DataType | None) -> "IdForm":
        """Numbers of so many digits or, if the type cannot hold those, of as many as it can."""
        largest, lead = largest_whole(stored), 9
        if 10**width > largest + 1:
            width, lead = len(str(largest)), int(str(largest)[0]) - 1
            width, lead = (width, lead) if lead else (width - 1, 9)
        return cls(f"[1-{lead}][0-9]{{{width - 1}}}")

    @property
    def is_number(self) -> bool:
        """Whether they are digits alone, with no zero in front."""
        own = alphabets_of(self.pattern) if self.pattern else (b"1",)
        return b"".join(own).isdigit() and b"0" not in own[0]

    @property
    def natural_type(self) -> pa.DataType:
        is_short = not self.pattern or len(alphabets_of(self.pattern)) <= EXACT_DIGITS
        return pa.int64() if self.is_number and is_short else pa.string()

    def is_like(self, other: "IdForm") -> bool:
        """Whether one text could have both forms. Any two kinds of e-mail address are alike."""
        own, theirs = (alphabets_of(form.pattern or "[0-9]") for form in (self, other))
        if not (self.pattern and other.pattern):
            return all(set(each) & set(b"0123456789") for each in own + theirs)
        pairs = zip(own, theirs, strict=False)
        is_alike = len(own) == len(theirs) and all(set(a) & set(b) for a, b in pairs)
        return is_alike or (b"@" in own and b"@" in theirs)

    def entry(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if value is not None}

    def _texts(self, numbers: np.ndarray, name: str) -> pa.Array:
        """To scramble, each digit is turned by those below it, which keeps numbers apart."""
        if not self.pattern:
            return pa.array(numbers).cast(pa.string())
        alphabets, left = alphabets_of(self.pattern), numbers.astype(np.uint64)
        cells = np.tile(np.array([own[0] for own in alphabets], np.uint8), (len(numbers), 1))
        state = np.full(len(numbers), zlib.crc32(name.encode()) + 1, np.uint64)
        free = [place for place, own in enumerate(alphabets) if len(own) > 1]
        is_vast = math.prod(map(len, alphabets)) > _VAST
        for place in reversed(free):
            size = np.uint64(len(alphabets[place]))
            left, digits = np.divmod(left, size)
            if self.start is None and not is_vast:
                digits = size - 1 - digits
            elif self.start is None:
                state = (state ^ state >> np.uint64(29)) * _MULTIPLIER
                digits, state = (digits + (state >> np.uint64(33))) % size, state + digits
            cells[:, place] = np.frombuffer(alphabets[place], np.uint8)[digits]
        texts = pa.array(cells.view(f"S{len(alphabets)}").ravel(), pa.binary())
        if left.any():  # the pattern has too few, so the later ones are longer
            ends = pc.binary_slice(texts, 0, free[0]), pc.binary_slice(texts, free[0], _MOST_BYTES)
            more = pc.if_else(left > 0, pa.array(left).cast(pa.string()), "").cast(pa.binary())
            texts = pc.binary_join_element_wise(ends[0], more, ends[1], b"")
        return texts.cast(pa.string())

    def cells(self, rows: np.ndarray, name: str, type: pa.DataType) -> pa.Array:
        """For the rows with these numbers, from 0, in the column `name`."""
        numbers = rows + (int(not self.pattern) if self.start is None else self.start)
        if pa.types.is_fixed_size_binary(type) and not self.pattern:
            digits = numbers.astype(">u8").view(np.uint8).reshape(-1, 8)[:, -type.byte_width :]
            padded = np.pad(digits, ((0, 0), (type.byte_width - digits.shape[1], 0)))
            return pa.Array.from_buffers(type, len(numbers), [None, pa.py_buffer(padded.tobytes())])
        if storage.kind_of(type) in (None, "category"):
            return self._texts(numbers, name)
        try:
            wholes = self._texts(numbers, name) if self.pattern else pa.array(numbers)
            if pa.types.is_decimal(type):
                return wholes.cast(pa.string()).cast(type)
            wholes = wholes.cast(pa.uint64() if type == pa.uint64() else pa.int64())
            if (pc.max(wholes).as_py() or 0) <= largest_whole(type):
                return wholes.cast(type)
        except pa.ArrowInvalid:
            pass
        raise UserError(
            f"Ids of type {type} cannot number so many rows in {name!r}. Ask for fewer with "
            "--rows, or leave the column out."
        )
