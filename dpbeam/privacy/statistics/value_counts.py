"""Counts of texts from no known list, and partition selection among them.

They are held as an Arrow table of (group, text, count). A column of ids makes that as long as the
input, so it is cut into buckets by a hash of the text, and each bucket is finished on its own.
"""

import abc
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpbeam.descriptors.columns.base import MAX_VALUES
from dpbeam.descriptors.columns.category import place_in
from dpbeam.descriptors.header import Field
from dpbeam.descriptors.parsing.cells import Cells
from dpbeam.privacy.accountant import Grant
from dpbeam.privacy.bounding import BoundedTable
from dpbeam.privacy.curator import Curator, Noisy
from dpbeam.privacy.exact import Exact
from dpbeam.privacy.hashing import firsts, hash_texts, ranks_in_runs, runs
from dpbeam.privacy.randomness import Key
from dpbeam.privacy.statistics.base import DenseStatistic, Part, Statistic
from dpbeam.privacy.thresholding import Threshold

WEIGHT = 64
"""In a set union, the weight of a unit that backs one value."""
_VALUES_A_UNIT = 16
_SCHEMA = pa.schema({"group": pa.int32(), "text": pa.string(), "count": pa.int64()})
_COMPACT_ROWS, _FULL_ROWS = 2_000_000, 1_000_000

Groups = Iterable[tuple[int, pa.Array, np.ndarray]]
"""Each group's number, texts and counts. A text may repeat."""


class Labels(NamedTuple):
    """What a column's cells count as. Each cell's label must follow from that cell alone."""

    field: Field
    of: Callable[[Cells], tuple[pa.Array, np.ndarray]]
    """Some texts, and each cell's place among them, or -1 if it is not counted."""

    @classmethod
    def where(cls, field: Field, counted: Callable[[Cells], np.ndarray]) -> "Labels":
        """Each cell that is `counted` is its own label."""

        def labels(cells: Cells) -> tuple[pa.Array, np.ndarray]:
            return cells.texts, np.where(counted(cells), np.arange(len(cells.texts)), -1)

        return cls(field, labels)


class _Totals:
    """Adds up tables of counts. Memory follows the result, however many of them come."""

    def __init__(self) -> None:
        self._held, self._limit, self.rows = [_SCHEMA.empty_table()], _COMPACT_ROWS, 0

    def add(self, counts: pa.Table) -> None:
        self._held.append(counts)
        self.rows += len(counts)
        if self.rows > self._limit:
            self._held = [self.total()]
            self.rows = len(self._held[0])
            self._limit = max(self._limit, 2 * self.rows)

    def total(self) -> pa.Table:
        """One row for each (group, text)."""
        groups = pa.concat_tables(self._held).group_by(["group", "text"], use_threads=False)
        summed = groups.aggregate([("count", "sum")]).select(["group", "text", "count_sum"])
        return summed.rename_columns(_SCHEMA.names)


@dataclass(frozen=True)
class _TextCounts(Statistic):
    """What the kinds below share: counts of each group's labels."""

    labels: Mapping[int, Labels]
    """By the number of their group."""

    @property
    def fields(self) -> Sequence[Field]:
        return [labels.field for labels in self.labels.values()]

    def _groups(self, table: BoundedTable) -> Groups:
        """A row adds 1 to at most one text of each group."""
        for group, labels in self.labels.items():
            distinct = table.distinct(labels.field)
            cells, counts = distinct.cells, distinct.counts
            texts, places = labels.of(cells)
            yield group, texts, np.bincount(places + 1, counts, len(texts) + 1)[1:]

    def zero(self) -> _Totals:
        return _Totals()

    def _add(self, accumulator: _Totals, table: BoundedTable) -> None:
        batches = []
        for group, texts, counts in self._groups(table):
            used = np.flatnonzero(counts)
            own = [np.full(len(used), group, np.int32), texts.take(used), counts[used].astype(int)]
            batches.append(pa.record_batch(own, schema=_SCHEMA))
        accumulator.add(pa.Table.from_batches(batches, _SCHEMA))

    def is_full(self, accumulator: _Totals) -> bool:
        return accumulator.rows > _FULL_ROWS

    def parts(self, accumulator: _Totals, buckets: int) -> Iterator[Part]:
        for batch in accumulator.total().combine_chunks().to_batches():
            bucket_of = (hash_texts(batch["text"]) % np.uint64(buckets)).astype(np.int64)
            for bucket, rows in runs(bucket_of):
                yield bucket, pa.Table.from_batches([batch.take(rows)])

    def merge(self, values: Iterable[pa.Table]) -> pa.Table:
        totals = _Totals()
        for counts in values:
            totals.add(counts)
        return totals.total()


@dataclass(frozen=True)
class Repeats(_TextCounts):
    """For each group, the rows whose text an earlier row has, up to `most` for any one text."""

    most: int | None = None

    def finish(self, value: pa.Table, key: Key) -> np.ndarray:
        repeats = (value["count"].to_numpy() - 1).clip(0, self.most)
        return np.bincount(value["group"].to_numpy(), repeats, max(self.labels) + 1).astype(int)

    def result(self, parts: Iterable[Part]) -> Exact:
        totals = sum((own for _, own in parts), np.zeros(max(self.labels) + 1, int))
        return Exact.concatenate([Exact.histogram(totals[[g]], self.max_rows) for g in self.labels])


class _Selected(NamedTuple):
    """What one bucket holds of one group."""

    released: Sequence[tuple[str, int, int]]
    """Texts that passed the threshold, each with its noisy and its exact count."""
    distinct: int
    listed: Sequence[tuple[int, int]]
    """The place and the count of each text of the public list that occurs."""


class ExactValues:
    """What a threshold let through, and the exact counts behind it."""

    def __init__(self, threshold: Threshold, groups: dict[int, list[_Selected]], mass: int) -> None:
        self.threshold, self._groups, self._mass = threshold, groups, mass

    def release(self, curator: Curator) -> dict[int, dict[str, int]]:
        """Pay for each group's texts and their noisy counts, the most frequent first."""
        curator.charge(self.threshold.step)
        return {
            group: most_frequent((text, n) for own in parts for text, n, _ in own.released)
            for group, parts in self._groups.items()
        }

    def release_listed(self, curator: Curator) -> Noisy:
        """A row for each group, of the public list's noisy counts. `release` has paid for them."""
        noisy = [
            self.threshold.count_listed(curator.key, str(group), self.listed(group)._values)
            for group in self._groups
        ]
        return Noisy(np.array(noisy), self.threshold.sigma)

    def listed(self, group: int) -> Exact:
        counts = np.zeros(len(self.threshold.listed), np.int64)
        for place, count in (pair for own in self._groups[group] for pair in own.listed):
            counts[place] = count
        return Exact.histogram(counts, self._mass)

    def distinct(self, group: int) -> Exact:
        count = sum(own.distinct for own in self._groups[group])
        return Exact.histogram(np.array([count]), self._mass)

    def _counts_of(self, group: int, texts: Iterable[str]) -> np.ndarray:
        """`texts` were released, or are on the public list."""
        counts = dict(zip(self.threshold.listed, self.listed(group)._values.tolist(), strict=True))
        counts |= {text: n for own in self._groups[group] for text, _, n in own.released}
        return np.array([counts[text] for text in texts], np.int64)


def most_frequent(counts: Iterable[tuple[str, int]]) -> dict[str, int]:
    """In an order that shows nothing of the buckets."""
    return dict(sorted(counts, key=lambda pair: (-pair[1], pair[0]))[:MAX_VALUES])


@dataclass(frozen=True)
class _Thresholded(_TextCounts):
    """Each bucket is thresholded where it is held. Nothing shows until the curator has paid."""

    grant: Grant
    name: str
    """Of its step in the ledger."""

    @property
    @abc.abstractmethod
    def threshold(self) -> Threshold: ...

    @property
    def _numbers(self) -> Iterable[int]:
        return self.labels

    def finish(self, value: pa.Table, key: Key) -> dict[int, _Selected]:
        threshold, distinct = self.threshold, np.bincount(value["group"].to_numpy()).tolist()
        is_listed = pc.is_in(value["text"], pa.array(threshold.listed, pa.string()))
        common = value.filter(pc.or_(pc.greater_equal(value["count"], threshold.floor), is_listed))
        selected = {group: _Selected((), count, ()) for group, count in enumerate(distinct)}
        for group, rows in runs(common["group"].to_numpy()):
            own = common.take(rows)
            texts, counts = own["text"].combine_chunks(), own["count"].to_numpy()
            places = place_in(texts, threshold.listed)
            listed = zip(places[places >= 0].tolist(), counts[places >= 0].tolist(), strict=True)
            texts, counts = texts.filter(places < 0), counts[places < 0]
            kept, noisy = threshold.apply(key, str(group), texts, counts)
            found = texts.take(kept).to_pylist(), noisy.tolist(), counts[kept].tolist()
            released = sorted(zip(*found, strict=True), key=lambda row: (-row[1], row[0]))
            selected[group] = _Selected(released[:MAX_VALUES], distinct[group], list(listed))
        return selected

    def _merged(self, parts: Iterable[Part]) -> dict[int, list[_Selected]]:
        buckets = [selected for _, selected in parts]
        return {group: [own[group] for own in buckets if group in own] for group in self._numbers}


@dataclass(frozen=True)
class ValueCounts(_Thresholded):
    """How many rows have each label of each column."""

    listed: tuple[str, ...] = ()
    """Public texts, which get a noisy count whether or not any row has them."""

    @functools.cached_property
    def threshold(self) -> Threshold:
        groups, rows = len(self.labels), self.max_rows
        return Threshold(self.grant, self.name, groups, rows, rows, listed=self.listed)

    def result(self, parts: Iterable[Part]) -> ExactValues:
        return ExactValues(self.threshold, self._merged(parts), self.max_rows)


@dataclass(frozen=True)
class LabelledUnits(DenseStatistic):
    """The units that have a label in some column of a list, for each of some lists. A unit counts
    only for the first such list."""

    labels: Sequence[Sequence[Labels]]

    @property
    def fields(self) -> Sequence[Field]:
        return [labels.field for own in self.labels for labels in own]

    @property
    def _length(self) -> int:
        return len(self.labels)

    def _add(self, accumulator: np.ndarray, table: BoundedTable) -> None:
        has_any, counts = np.zeros(len(table.rows), bool), []
        for own in self.labels:
            for labels in own:
                distinct = table.distinct(labels.field)
                has_any |= (labels.of(distinct.cells)[1] >= 0).take(distinct.places)
            counts.append(len(np.unique(table.owners[has_any])))
        accumulator += np.diff(counts, prepend=0)

    def _sealed(self, counts: np.ndarray) -> Exact:
        return Exact.histogram(counts, 1)


def _shared_weights(owners: np.ndarray) -> np.ndarray:
    """An owner's weights have an L2 norm of at most WEIGHT."""
    return (WEIGHT / np.sqrt(np.bincount(owners)[owners])).astype(np.int64)


@dataclass(frozen=True)
class SetUnion(_Thresholded):
    """Each unit backs up to 16 labels of a column, by weights of a fixed L2 norm (Gopi et al. 2020,
    the weighted Gaussian mechanism). Counts are in units of 1/WEIGHT."""

    across_columns: bool = False
    """Whether one norm covers all columns. They are then one group, and each text is led by its
    column's number and a colon."""

    @property
    def _numbers(self) -> Iterable[int]:
        return [0] if self.across_columns else self.labels

    @functools.cached_property
    def threshold(self) -> Threshold:
        columns, values = len(self.labels), min(self.max_rows, _VALUES_A_UNIT)
        groups, values = (1, values * columns) if self.across_columns else (columns, values)
        return Threshold(self.grant, self.name, groups, WEIGHT, values)

    def _backed(
        self, table: BoundedTable, labels: Labels
    ) -> tuple[pa.Array, np.ndarray, np.ndarray]:
        """Some texts and, for each that a unit backs, its place among them and that unit."""
        distinct = table.distinct(labels.field)
        cells, cell_of = distinct.cells, distinct.places
        texts, places = labels.of(cells)
        rows = np.flatnonzero((places >= 0).take(cell_of))
        if table.max_rows == 1:
            return texts, places[cell_of[rows]], rows
        distinct = texts.fill_null("").dictionary_encode()
        owners, values = table.owners[rows], distinct.indices.to_numpy()[places[cell_of[rows]]]
        chosen = np.sort(np.unique(owners * len(texts) + values, return_index=True)[1])
        chosen = chosen[ranks_in_runs(firsts(owners[chosen])) < _VALUES_A_UNIT]
        return distinct.dictionary, values[chosen], owners[chosen]

    def _groups(self, table: BoundedTable) -> Groups:
        backed = {group: self._backed(table, labels) for group, labels in self.labels.items()}
        owners = [own for _, _, own in backed.values()]
        if self.across_columns:
            ends = np.cumsum([len(own) for own in owners])[:-1]
            weights = np.split(_shared_weights(np.concatenate(owners)), ends)
        else:
            weights = [_shared_weights(own) for own in owners]
        for (group, (texts, places, _)), own in zip(backed.items(), weights, strict=True):
            totals = np.bincount(places, own, len(texts))
            if self.across_columns:
                yield 0, pc.binary_join_element_wise(str(group), texts, ":"), totals
            else:
                yield group, texts, totals

    def result(self, parts: Iterable[Part]) -> ExactValues:
        return ExactValues(self.threshold, self._merged(parts), WEIGHT * self.max_rows)
