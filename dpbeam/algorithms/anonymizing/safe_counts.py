"""Exact counts of people by window and cell. Each person counts once in a window."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

COUNTS = pa.schema({"window": pa.int64(), "cell": pa.int64(), "people": pa.int64()})
_COMPACT_FROM = 1 << 16


def summed(tables: Iterable[pa.Table]) -> pa.Table:
    """Counts, with each window and cell once, in their order."""
    counts = pa.concat_tables([COUNTS.empty_table(), *tables])
    sums = counts.group_by(["window", "cell"], use_threads=False).aggregate([("people", "sum")])
    sums = sums.select(["window", "cell", "people_sum"]).rename_columns(COUNTS.names)
    return sums.sort_by([("window", "ascending"), ("cell", "ascending")])


def first_of_each(tables: list[pa.Table]) -> pa.Table:
    """Each person's entry of least rank, in each window."""
    entries = pa.concat_tables(tables)
    if not len(entries):
        return entries
    people = entries["person"].combine_chunks().dictionary_encode().indices.to_numpy()
    windows = entries["window"].to_numpy()
    order = np.lexsort((entries["cell"].to_numpy(), entries["rank"].to_numpy(), people, windows))
    first = np.append(True, (np.diff(people[order]) != 0) | (np.diff(windows[order]) != 0))
    return entries.take(order[first])


class ExactWindowCounts:
    """Counts people by window and cell. It must get all of a person's entries for a window."""

    def __init__(self) -> None:
        self._tables: list[pa.Table] = []
        self._compacted = self._rows = 0

    def add(self, entries: pa.Table) -> None:
        self._tables.append(entries)
        self._rows += len(entries)
        if self._rows > 2 * self._compacted + _COMPACT_FROM or len(self._tables) > 1_000:
            self._compact()

    def _compact(self) -> None:
        by_person = self._tables and "person" in self._tables[0].column_names
        self._tables = [first_of_each(self._tables) if by_person else summed(self._tables)]
        self._compacted = self._rows = len(self._tables[0])

    def take(self, before: int | None = None) -> pa.Table:
        """The counts of all windows, or of those under `before`, which it then forgets."""
        self._compact()
        entries = self._tables.pop()
        if before is not None and len(rest := entries.filter(pc.field("window") >= before)):
            self._tables, entries = [rest], entries.filter(pc.field("window") < before)
        self._compacted = self._rows = sum(map(len, self._tables))
        if "person" not in entries.column_names:
            return entries
        ones = pa.array(np.ones(len(entries), np.int64))
        return summed([pa.table([entries["window"], entries["cell"], ones], COUNTS)])
