"""Reads many texts by their few masks: `12/05/2024` has the mask `00/00/0000`.

Python looks once at each mask, and NumPy then cuts the digits out of every text that has it.
"""

import functools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_ZERO = ord("0")
_MASK_OF_BYTE = np.arange(256, dtype=np.uint8)
_MASK_OF_BYTE[_ZERO : _ZERO + 10] = _ZERO
_LONGEST, _FEW = 64, 32


def string_buffers(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """A string array's offsets, from 0, and its bytes. Neither is copied without need."""
    _, offsets, data = texts.buffers()
    if not len(texts):
        return np.zeros(1, np.int32), np.zeros(0, np.uint8)
    width = np.int64 if texts.type in (pa.large_string(), pa.large_binary()) else np.int32
    offsets = np.frombuffer(offsets, width)[texts.offset : texts.offset + len(texts) + 1]
    data = np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]]
    return (offsets - offsets[0] if offsets[0] else offsets), data


def bytewise(text: str) -> str:
    """One character a byte, since digits are cut out by byte position."""
    return text.encode().decode("latin-1")


def _matching(masks: pa.Array, pattern: str) -> list[tuple[int, str]]:
    short = pc.less_equal(pc.binary_length(masks), _LONGEST)
    fits = pc.indices_nonzero(pc.and_(short, pc.match_substring_regex(masks, pattern)))
    return list(zip(fits.to_pylist(), masks.take(fits).to_pylist(), strict=True))


@functools.lru_cache(1_024)
def _matching_few(masks: tuple[str, ...], pattern: str) -> list[tuple[int, str]]:
    """Arrow compiles the pattern in every call, and batch after batch has the same masks."""
    return _matching(pa.array(masks, pa.string()), pattern)


class Masked:
    """Texts, each with the index of its mask."""

    def __init__(self, texts: pa.Array) -> None:
        self.texts = texts.fill_null("")
        self.offsets, self.data = string_buffers(self.texts)
        masked = pa.StringArray.from_buffers(
            len(texts), pa.py_buffer(self.offsets), pa.py_buffer(_MASK_OF_BYTE[self.data])
        ).dictionary_encode()
        self.masks, self.mask_of = masked.dictionary, masked.indices.to_numpy()

    def __len__(self) -> int:
        return len(self.texts)

    def matching(self, pattern: str) -> list[tuple[int, str]]:
        """The masks that fit `pattern`, so that free text never reaches a Python loop."""
        if len(self.masks) > _FEW or self.masks.nbytes > _FEW * _LONGEST:
            return _matching(self.masks, pattern)
        return list(_matching_few(tuple(self.masks.to_pylist()), pattern))

    def rows_by_mask(self) -> list[np.ndarray]:
        sizes = np.bincount(self.mask_of, minlength=len(self.masks))
        return np.split(np.argsort(self.mask_of, kind="stable"), np.cumsum(sizes)[:-1])

    def digits(self, rows: np.ndarray, start: int, stop: int) -> np.ndarray:
        """The number that bytes `start` to `stop` spell in each of `rows`."""
        starts = self.offsets[rows]
        number = np.zeros(len(rows), np.int64)
        for place in range(start, stop):
            number = number * 10 + (self.data[starts + place] - _ZERO)
        return number
