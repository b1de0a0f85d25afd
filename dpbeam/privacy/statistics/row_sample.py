"""A sample of the rows, sealed, on which one worker can score many candidate rules in turn.

A hash of a row's own cells decides whether it is in, so one unit more adds one row at most. No
amplification is claimed, and so the hash need not be secret.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dpbeam.descriptors.columns.base import Column
from dpbeam.descriptors.draft import Draft
from dpbeam.descriptors.expressions import Expression
from dpbeam.descriptors.header import Field
from dpbeam.descriptors.rule_checking import value_of
from dpbeam.descriptors.rules import Test
from dpbeam.privacy.bounding import BoundedTable
from dpbeam.privacy.exact import Exact, Sensitivity
from dpbeam.privacy.hashing import hash_texts, scramble
from dpbeam.privacy.statistics.base import Part, Statistic
from dpbeam.privacy.statistics.encoders import fields_of
from dpbeam.privacy.statistics.magnitudes import ExactHistogram, on_grid
from dpbeam.privacy.statistics.predicates import Predicate, rows_meeting_both

_FIRST_LOOKS = (1.5, 6)
"""In rows, as multiples of the most breaking rows that are counted."""
_TEXT_BYTES, _MOST_BATCHES = 4 << 20, 64


class ExactSample:
    """At most one row of each unit.

    Scores are the rows that keep a rule, less those that break it. One more row moves each by 1.
    """

    def __init__(self, rows: Draft, tickets: np.ndarray) -> None:
        self._rows, self._tickets = rows.fixed(), tickets

    def thinned(self, rate: float) -> "ExactSample":
        """About this share of it. Each row's ticket, from 0 to 1, follows from its own hash."""
        kept = np.flatnonzero(self._tickets < rate)
        return self if rate >= 1 else ExactSample(self._rows.take(kept), self._tickets[kept])

    def _scores(self, breaking: np.ndarray) -> Exact:
        """With one more at the end, of a rule that no row breaks."""
        scores = self._rows.rows - 2 * np.append(breaking, 0).astype(np.int64)
        return Exact(scores, Sensitivity(len(scores), len(scores), 1))

    def size(self) -> Exact:
        return Exact.histogram(np.array([self._rows.rows]), 1)

    def scores(self, predicates: Sequence[Predicate], most: int) -> Exact:
        """Breaking rows are counted up to `most`.

        A count over some rows is no more than that over all. So where the first rows reach `most`,
        the rest are not read, and the score is the same in any order.
        """
        sizes = [round(look * most) for look in _FIRST_LOOKS if 2 * look * most < self._rows.rows]
        looks = [*(self._rows.take(np.arange(size)).fixed() for size in sizes), self._rows]

        def breaking(predicate: Predicate) -> int:
            for rows in looks:
                if (count := predicate.breaking_up_to(rows, most)) == most:
                    return most
            return count

        with np.errstate(all="ignore"):
            return self._scores(np.array([*map(breaking, predicates)]))

    def scores_of_pairs(self, tests: Sequence[Test], pairs: tuple[np.ndarray, ...]) -> Exact:
        """Of rules that no row meets both of two tests. They are numbered as in the function
        `rows_meeting_both`."""
        return self._scores(rows_meeting_both(tests, self._rows)[pairs])

    def _values(self, expression: Expression, names: Sequence[str]) -> np.ndarray:
        values = value_of(expression, names, self._rows)
        return values[np.isfinite(values)]

    def scores_of_median(
        self, expression: Expression, names: Sequence[str], edges: np.ndarray
    ) -> Exact:
        """Of each range between two edges. It is broken by the rows on its fuller side."""
        values = np.sort(self._values(expression, names))
        below = np.searchsorted(values, edges)
        return self._scores(np.maximum(below[:-1], len(values) - below[1:]))

    def histogram(
        self, expression: Expression, names: Sequence[str], step: float | None
    ) -> ExactHistogram:
        """Of an expression's values, each rounded to a multiple of `step`."""
        values = self._values(expression, names)
        values = np.rint(values / step) * step if step else values
        return ExactHistogram(on_grid(values, np.ones(len(values), np.int64)), 1)


class _Sampled(NamedTuple):
    """A batch gives few rows, so those of many are read together."""

    texts: list[tuple[np.ndarray, pa.RecordBatch]]
    """With each row's ticket."""
    read: list[pa.RecordBatch]


@dataclass(frozen=True)
class RowSample(Statistic):
    """About `rate` of the units, each by its first row."""

    columns: Sequence[Column]
    rate: float
    max_rows: int = field(default=1, init=False)

    @property
    def fields(self) -> Sequence[Field]:
        return fields_of(self.columns)

    def zero(self) -> _Sampled:
        return _Sampled([], [])

    def _add(self, accumulator: _Sampled, table: BoundedTable) -> None:
        columns, hashes = [*map(table.distinct, self.fields)], np.zeros(len(table.rows), np.uint32)
        for place, own in enumerate(columns, 1):
            of_text = hash_texts(own.cells.texts.fill_null(""), salt=place) >> np.uint64(32)
            hashes += of_text.astype(np.uint32).take(own.places)
        rows = np.flatnonzero(hashes < self.rate * 2**32)
        texts = [own.cells.texts.take(own.places[rows]) for own in columns]
        tickets = scramble(hashes[rows].astype(np.uint64)).astype(np.uint32)
        names = [own.name for own in self.fields]
        accumulator.texts.append((tickets, pa.record_batch(texts, names)))
        held = accumulator.texts
        if len(held) > _MOST_BATCHES or sum(batch.nbytes for _, batch in held) > _TEXT_BYTES:
            self._read(accumulator)

    def _read(self, accumulator: _Sampled) -> None:
        tickets, batches = zip(*accumulator.texts, strict=True)
        draft = Draft.read(self.columns, pa.concat_batches(batches))
        codes = [own.astype(np.int32) for own in draft.codes.values()]
        arrays = [np.concatenate(tickets), *codes, *draft.amounts.values()]
        accumulator.read.append(pa.record_batch(arrays, [*map(str, range(len(arrays)))]))
        accumulator.texts.clear()

    def parts(self, accumulator: _Sampled, buckets: int) -> Iterator[Part]:
        if accumulator.texts:
            self._read(accumulator)
        if accumulator.read:
            yield 0, pa.Table.from_batches(accumulator.read)

    def merge(self, values: Iterable[pa.Table]) -> pa.Table:
        return pa.concat_tables(values).combine_chunks()

    def result(self, parts: Iterable[Part]) -> ExactSample:
        draft, tickets = Draft.empty(self.columns), np.zeros(0)
        for _, table in parts:
            # Mixed by their hashes, the first rows of a sorted table show a false rule soon.
            arrays = (column.to_numpy() for column in table.sort_by("0").columns)
            tickets, draft.rows = next(arrays) / 2**32, len(table)
            for held in draft.codes, draft.amounts:
                held.update({name: next(arrays) for name in held})
        return ExactSample(draft, tickets)
