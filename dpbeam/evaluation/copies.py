"""Rows that equal a real row, found by 64-bit prints of whole rows."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from dpbeam.evaluation.distances import REAL
from dpbeam.privacy.hashing import runs, scramble

VALUES, BINS = "values", "bins"
"""What two rows must share, in every column."""


def row_prints(columns: Iterable[np.ndarray]) -> np.ndarray:
    prints = np.ones(1, np.uint64)
    for column in columns:
        prints = scramble(prints + column)
    return prints


def by_bucket(prints: np.ndarray, buckets: int) -> Iterator[tuple[int, np.ndarray]]:
    labels = (prints >> np.uint64(32)) * np.uint64(buckets) >> np.uint64(32)
    return ((bucket, prints[rows]) for bucket, rows in runs(labels.view(np.int64)))


def count_matches(prints: Mapping[str, np.ndarray]) -> Counter[tuple[str, str]]:
    """For each table, its rows that equal "any" real row, and those that equal just "one".

    A real row is matched against the other real rows, as if it alone had been held out.
    """
    found: Counter[tuple[str, str]] = Counter()
    if REAL not in prints:
        return found
    known, counts = np.unique(prints[REAL], return_counts=True)
    for role, own in prints.items():
        if role == REAL:
            rows, twins = counts, counts - 1
        else:
            distinct, rows = np.unique(own, return_counts=True)
            places = np.searchsorted(known, distinct).clip(max=len(known) - 1)
            twins = np.where(known[places] == distinct, counts[places], 0)
        found[role, "any"] = int(rows[twins > 0].sum())
        found[role, "one"] = int(rows[twins == 1].sum())
    return found
