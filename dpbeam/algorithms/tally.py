"""Exact counts of each column's values and shapes, and the private selection among them.

A tally is an Arrow table of (group, text, count). A column of ids makes it as long as the table,
so it is cut into buckets by a hash of the text, and each bucket is selected from on its own.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpbeam.algorithms.hashing import hash_texts, runs
from dpbeam.descriptors.category_column import place_in
from dpbeam.privacy.randomness import Key
from dpbeam.privacy.thresholding import Threshold

SHAPES, VALUES, IDS = range(_KINDS := 3)
MAX_VALUES = 10_000
"""A column keeps this many of its released values, the most frequent first."""
_SCHEMA = pa.schema({"group": pa.int32(), "text": pa.string(), "count": pa.int64()})
_COMPACT_ROWS = 2_000_000


def make_tally(groups: Iterable[tuple[int, int, pa.Array, np.ndarray]]) -> pa.Table:
    """From (column, SHAPES or VALUES, texts, counts). Texts without rows are left out."""
    batches = []
    for column, what, texts, counts in groups:
        used = np.flatnonzero(counts)
        group = np.full(len(used), _KINDS * column + what, np.int32)
        batches.append(pa.record_batch([group, texts.take(used), counts[used]], schema=_SCHEMA))
    return pa.Table.from_batches(batches, _SCHEMA)


class TallyMerger:
    """Adds up tallies. Memory follows the result, however many of them come."""

    def __init__(self) -> None:
        self._held = [_SCHEMA.empty_table()]
        self._limit = _COMPACT_ROWS
        self.rows = 0

    def add(self, tally: pa.Table) -> None:
        self._held.append(tally)
        self.rows += len(tally)
        if self.rows > self._limit:
            self._held = [self.total()]
            self.rows = len(self._held[0])
            self._limit = max(self._limit, 2 * self.rows)

    def total(self) -> pa.Table:
        """One row for each (group, text)."""
        groups = pa.concat_tables(self._held).group_by(["group", "text"], use_threads=False)
        summed = groups.aggregate([("count", "sum")]).select(["group", "text", "count_sum"])
        return summed.rename_columns(_SCHEMA.names)


def split_tally(tally: pa.Table, buckets: int) -> Iterator[tuple[int, pa.Table]]:
    tally = tally.combine_chunks()
    for batch in tally.to_batches():
        bucket_of = (hash_texts(batch["text"]) % np.uint64(buckets)).astype(np.int64)
        for bucket, rows in runs(bucket_of):
            yield bucket, pa.Table.from_batches([batch.take(rows)])


@dataclass(frozen=True, repr=False)
class ExactSelection:
    """The released texts of one group. `texts` and `noisy` are public; the rest is not."""

    texts: tuple[str, ...] = ()
    noisy: tuple[int, ...] = ()
    exact: tuple[int, ...] = ()
    distinct: int = 0
    """For IDS, the repeats instead: the rows less the distinct texts."""
    listed: tuple[tuple[int, int], ...] = ()
    """Each text of the threshold's public list that occurs: its place there, and its count."""

    @classmethod
    def merge(cls, parts: Iterable["ExactSelection"]) -> "ExactSelection":
        """Most frequent first, so that the order shows nothing of the buckets."""
        parts = list(parts)
        rows = [
            row for part in parts for row in zip(part.texts, part.noisy, part.exact, strict=True)
        ]
        rows = sorted(rows, key=lambda row: (-row[1], row[0]))[:MAX_VALUES]
        texts, noisy, exact = zip(*rows, strict=True) if rows else ((), (), ())
        return cls(
            texts,
            noisy,
            exact,
            sum(part.distinct for part in parts),
            tuple(pair for part in parts for pair in part.listed),
        )


def select_from(
    tally: pa.Table, thresholds: Mapping[int, Threshold], key: Key
) -> dict[tuple[int, int], ExactSelection]:
    """Threshold a merged tally, or one bucket of it. Keyed by (column, SHAPES or VALUES)."""
    selections, groups = {}, tally["group"].to_numpy()
    distinct, totals = np.bincount(groups), np.bincount(groups, tally["count"].to_numpy())
    floor = min((threshold.floor for threshold in thresholds.values()), default=0)
    public = pa.array([text for t in thresholds.values() for text in t.listed], pa.string())
    worth = pc.or_(pc.greater_equal(tally["count"], floor), pc.is_in(tally["text"], public))
    common = tally.filter(worth)
    rows_of = dict(runs(common["group"].to_numpy()))
    for group in np.flatnonzero(distinct).tolist():
        column, what = divmod(group, _KINDS)
        if what == IDS:
            selections[column, what] = ExactSelection(distinct=int(totals[group] - distinct[group]))
            continue
        if group not in rows_of:
            selections[column, what] = ExactSelection(distinct=int(distinct[group]))
            continue
        rows = common.take(rows_of[group])
        texts, counts = rows["text"].combine_chunks(), rows["count"].to_numpy()
        places = place_in(texts, thresholds[what].listed)
        listed = zip(places[places >= 0].tolist(), counts[places >= 0].tolist(), strict=True)
        texts, counts = texts.filter(places < 0), counts[places < 0]
        kept, noisy = thresholds[what].apply(key, str(column), texts, counts)
        selection = ExactSelection(
            tuple(texts.take(kept).to_pylist()),
            tuple(noisy.tolist()),
            tuple(counts[kept].tolist()),
            int(distinct[group]),
            tuple(listed),
        )
        selections[column, what] = ExactSelection.merge([selection])
    return selections
