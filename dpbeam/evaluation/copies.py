"""Rows that equal a real row, found by 64-bit hashes of whole rows."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from dpbeam.evaluation.distances import REAL
from dpbeam.privacy.hashing import runs, scramble

VALUES, BINS = "values", "bins"
"""What two rows must share, in every column."""


def row_hashes(columns: Iterable[np.ndarray]) -> np.ndarray:
    hashes = np.ones(1, np.uint64)
    for column in columns:
        hashes = scramble(hashes + column)
    return hashes


def by_bucket(hashes: np.ndarray, buckets: int) -> Iterator[tuple[int, np.ndarray]]:
    labels = (hashes >> np.uint64(32)) * np.uint64(buckets) >> np.uint64(32)
    return ((bucket, hashes[rows]) for bucket, rows in runs(labels.view(np.int64)))


def count_matches(kind: str, hashes: Mapping[str, np.ndarray]) -> Counter[tuple[str, str, str]]:
    """For each table, its rows that equal "any" real row, and those that equal just "one".

    A real row is matched against the other real rows, as if it alone had been held out.
    """
    found: Counter[tuple[str, str, str]] = Counter()
    if REAL not in hashes:
        return found
    known, counts = np.unique(hashes[REAL], return_counts=True)
    for role, own in hashes.items():
        if role == REAL:
            rows, twins = counts, counts - 1
        else:
            distinct, rows = np.unique(own, return_counts=True)
            places = np.searchsorted(known, distinct).clip(max=len(known) - 1)
            twins = np.where(known[places] == distinct, counts[places], 0)
        found[kind, role, "any"] = int(rows[twins > 0].sum())
        found[kind, role, "one"] = int(rows[twins == 1].sum())
    return found
