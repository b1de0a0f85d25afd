"""Samples of a table that is read in pieces. None depends on which worker reads which piece."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dpbeam.descriptors import storage
from dpbeam.evaluation.blocks import Block


class Values(NamedTuple):
    """A column's distinct texts, and about how many rows have each."""

    texts: pa.Array
    counts: np.ndarray


def merge_values(parts: Sequence[Values]) -> Values:
    texts = pa.chunked_array([part.texts for part in parts], pa.string())
    table = pa.table({"text": texts, "rows": np.concatenate([part.counts for part in parts])})
    sums = table.group_by("text", use_threads=False).aggregate([("rows", "sum")]).sort_by("text")
    return Values(sums["text"].combine_chunks(), sums["rows_sum"].to_numpy())


def sample_values(
    batches: Iterable[pa.RecordBatch], most_rows: int, rng: np.random.Generator
) -> tuple[list[Values], int]:
    """Each column's values, in all rows or an even thinning of them; and the count of all rows."""
    kept: list[pa.RecordBatch] = []
    rows, weight = 0, 1
    for batch in batches:
        rows += len(batch)
        kept.append(batch if weight == 1 else batch.filter(rng.random(len(batch)) * weight < 1))
        while sum(map(len, kept)) > most_rows:
            kept, weight = [b.filter(rng.random(len(b)) < 0.5) for b in kept], weight * 2

    def values_of(column: pa.Array) -> Values:
        texts, places = storage.distinct_cells(column, trim=True)
        counts = np.bincount(places, minlength=len(texts))
        return Values(texts.filter(counts > 0), counts[counts > 0] * weight)

    by_batch = [[values_of(column) for column in batch.columns] for batch in kept if len(batch)]
    return [merge_values(parts) for parts in zip(*by_batch, strict=True)], rows


class BottomK(NamedTuple):
    """A bottom-k sample: the rows with the lowest random priorities."""

    priorities: np.ndarray
    block: Block


def bottom_k(samples: Sequence[BottomK], rows: int) -> BottomK:
    """A uniform sample, in random order. It is the same however the `samples` were grouped."""
    priorities = np.concatenate([sample.priorities for sample in samples])
    chosen = np.argsort(priorities)[:rows]
    return BottomK(priorities[chosen], Block.join([s.block for s in samples]).take(chosen))
