"""Fast hashes of texts, and rows grouped by a label. No guarantee rests on a hash's quality."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from dpbeam.descriptors.parsing.masks import string_buffers


def scramble(words: np.ndarray) -> np.ndarray:
    """A bijection on 64-bit words that moves every bit."""
    for _ in range(2):
        words = (words ^ words >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15)
    return words ^ words >> np.uint64(29)


def hash_texts(texts: pa.Array, most_bytes: int = 128, salt: int = 0) -> np.ndarray:
    """From each text's length and its end, which tells more than its start."""
    offsets, data = string_buffers(texts)
    padded = np.concatenate([data, np.zeros(8, np.uint8)])
    words = np.ndarray(len(data) + 1, "<u8", padded, strides=(1,))
    lengths = np.diff(offsets)
    starts = np.maximum(offsets[:-1], offsets[1:] - most_bytes)
    hashes = scramble(lengths.astype(np.uint64) ^ np.uint64(salt))
    rows = np.flatnonzero(lengths)
    while len(rows):
        left = offsets[rows + 1] - starts[rows]
        word = words[starts[rows]] << (8 * (8 - left.clip(max=8))).astype(np.uint64)
        mixed = (hashes[rows] ^ word ^ word >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15)
        hashes[rows] = mixed ^ mixed >> np.uint64(32)
        starts[rows] += 8
        rows = rows[left > 8]
    return hashes


def runs(labels: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each label, below 65,536, with its rows."""
    sizes = np.bincount(labels)
    order = np.argsort(labels.astype(np.uint16), kind="stable")
    for label, stop in zip(np.flatnonzero(sizes), np.cumsum(sizes)[sizes > 0], strict=True):
        yield int(label), order[stop - sizes[label] : stop]


def grouped(labels: np.ndarray, order: np.ndarray) -> np.ndarray:
    """`order`, stably sorted by its rows' labels.

    Sorting packed words is far faster than argsort.
    """
    bits = np.uint64(max(len(order) - 1, 1).bit_length())
    packed = labels[order].astype(np.uint64) << bits | np.arange(len(order), dtype=np.uint64)
    packed.sort()
    return order[(packed & ((np.uint64(1) << bits) - np.uint64(1))).view(np.int64)]


def ranks_in_runs(is_first: np.ndarray) -> np.ndarray:
    """Each element's place in its run, given where the runs start."""
    places = np.arange(len(is_first))
    return places - np.maximum.accumulate(places * is_first)


def firsts(ordered: np.ndarray) -> np.ndarray:
    """Whether each element differs from the one before it."""
    is_first = np.ones(len(ordered), bool)
    is_first[1:] = ordered[1:] != ordered[:-1]
    return is_first
