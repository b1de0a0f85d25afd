"""Statistics of a database: any other, on one table's view, and those of its keys."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dpbeam.descriptors.columns.base import Column
from dpbeam.descriptors.header import Field
from dpbeam.privacy.bounding import BoundedTable
from dpbeam.privacy.exact import Exact, Sensitivity
from dpbeam.privacy.joining import BoundedDatabase, Faults
from dpbeam.privacy.randomness import Key
from dpbeam.privacy.statistics.base import DenseStatistic, Part, Statistic
from dpbeam.privacy.statistics.encoders import RowCodes, fields_of


@dataclass(frozen=True)
class OfTable(Statistic):
    """In a view, a unit is one row or one person. So `inner` has the sensitivity that it states."""

    table: str
    inner: Statistic

    @property
    def fields(self) -> Sequence[Field]:
        return ()

    def zero(self) -> Any:
        return self.inner.zero()

    def _add(self, accumulator: Any, table: BoundedTable) -> None:
        assert isinstance(table, BoundedDatabase)
        if view := table.view(self.table, self.inner.fields, self.inner.max_rows):
            self.inner.count(accumulator, view)

    def is_full(self, accumulator: Any) -> bool:
        return self.inner.is_full(accumulator)

    def parts(self, accumulator: Any, buckets: int) -> Iterator[Part]:
        return self.inner.parts(accumulator, buckets)

    def merge(self, values: Iterable[Any]) -> Any:
        return self.inner.merge(values)

    def finish(self, value: Any, key: Key) -> Any:
        return self.inner.finish(value, key)

    def result(self, parts: Iterable[Part]) -> Any:
        return self.inner.result(parts)


@dataclass(frozen=True)
class KeyFaults(DenseStatistic):
    """A line of `Faults` for each table. A unit may have orphans and repeats in all of them."""

    tables: Sequence[str]

    @property
    def fields(self) -> Sequence[Field]:
        return ()

    @property
    def _length(self) -> int:
        return len(self.tables) * len(Faults._fields)

    def _add(self, accumulator: np.ndarray, table: BoundedTable) -> None:
        assert isinstance(table, BoundedDatabase)
        accumulator += np.ravel([table.faults.get(name, Faults()) for name in self.tables])

    def _sealed(self, counts: np.ndarray) -> Exact:
        most = 2 * len(self.tables)
        return Exact(counts.reshape(len(self.tables), -1), Sensitivity(most, most, 1))


@dataclass(frozen=True)
class WholeNumbers:
    """A record for each row: its number in each of these columns, less `least`, within a size."""

    fields: Sequence[Field]
    sizes: Sequence[int]
    least: int = 0

    def __call__(self, table: BoundedTable) -> list[np.ndarray]:
        columns = (table.rows[field.name].to_numpy() - self.least for field in self.fields)
        return [own.clip(0, size - 1) for own, size in zip(columns, self.sizes, strict=True)]


@dataclass(frozen=True)
class RepeatedNumbers(DenseStatistic):
    """Of the units with several rows: how many have no number twice in a column, and how many have.

    Numbers under 0 are like no other. A unit counts once, however many rows it is read from.
    """

    field: Field

    @property
    def fields(self) -> Sequence[Field]:
        return [self.field]

    @property
    def _length(self) -> int:
        return 2

    def _add(self, accumulator: np.ndarray, table: BoundedTable) -> None:
        numbers = table.rows[self.field.name].to_numpy()
        width = numbers.max(initial=0) + 1
        pairs = np.sort((table.owners * width + numbers)[numbers >= 0])
        repeating = len(np.unique(pairs[1:][pairs[1:] == pairs[:-1]] // width))
        accumulator += [np.count_nonzero(table.held > 1) - repeating, repeating]

    def _sealed(self, counts: np.ndarray) -> Exact:
        return Exact.histogram(counts, 1)


@dataclass(frozen=True)
class Agreements:
    """A record for each row. For each two columns that are coded alike: 0 if either has no value,
    1 if they differ, and 2 if they agree."""

    pairs: Sequence[tuple[Column, Column]]

    @property
    def fields(self) -> Sequence[Field]:
        return list(dict.fromkeys(fields_of([column for pair in self.pairs for column in pair])))

    def __call__(self, table: BoundedTable) -> list[np.ndarray]:
        found = []
        for one, other in self.pairs:
            left, right = (RowCodes([own])(table)[0] for own in (one, other))
            found.append((one.has_value(left) & one.has_value(right)) * (1 + (left == right)))
        return found
