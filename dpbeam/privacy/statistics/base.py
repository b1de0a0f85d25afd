"""What every statistic is: a count that merges across workers, under a bound that it enforces."""

import abc
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from dpbeam.descriptors.header import Field
from dpbeam.privacy.bounding import BoundedTable
from dpbeam.privacy.randomness import Key

Part = tuple[int, Any]
"""A numbered part of a statistic's exact value. Parts with one number are merged."""
_SLICE_CELLS = 1 << 18


@dataclass(frozen=True, kw_only=True)
class Statistic(abc.ABC):
    """An exact count over a table. Its result is sealed, with a sensitivity for `max_rows`.

    A worker takes `zero`, calls `count` on each table that it holds, and emits the `parts`. Parts
    are merged and finished wherever their number sends them, and one worker makes the `result`.
    """

    max_rows: int = 1
    """It sees at most so many rows of each unit."""

    @property
    @abc.abstractmethod
    def fields(self) -> Sequence[Field]:
        """The columns that it reads."""

    @abc.abstractmethod
    def zero(self) -> Any:
        """An empty accumulator."""

    @abc.abstractmethod
    def _add(self, accumulator: Any, table: BoundedTable) -> None: ...

    def count(self, accumulator: Any, table: BoundedTable) -> None:
        self._add(accumulator, table.capped(self.max_rows))

    def is_full(self, accumulator: Any) -> bool:
        """Whether a worker should emit the parts now, and start afresh."""
        return False

    @abc.abstractmethod
    def parts(self, accumulator: Any, buckets: int) -> Iterator[Part]:
        """One that can grow with the table makes `buckets` parts."""

    @abc.abstractmethod
    def merge(self, values: Iterable[Any]) -> Any: ...

    def finish(self, value: Any, key: Key) -> Any:
        """What a fully merged part sends on. It must be small."""
        return value

    @abc.abstractmethod
    def result(self, parts: Iterable[Part]) -> Any: ...


def _narrow(counts: np.ndarray) -> np.ndarray:
    return counts.astype(np.min_scalar_type(-1 - np.abs(counts).max()))


@dataclass(frozen=True, kw_only=True)
class DenseStatistic(Statistic):
    """A vector of integers, added up slice by slice."""

    @property
    @abc.abstractmethod
    def _length(self) -> int: ...

    @abc.abstractmethod
    def _sealed(self, counts: np.ndarray) -> Any: ...

    def zero(self) -> Any:
        return np.zeros(self._length, np.int64)

    def parts(self, accumulator: Any, buckets: int) -> Iterator[Part]:
        for start in range(0, len(accumulator), _SLICE_CELLS):
            yield start, _narrow(accumulator[start : start + _SLICE_CELLS])

    def merge(self, values: Iterable[np.ndarray]) -> np.ndarray:
        return _narrow(np.asarray(sum(value.astype(np.int64) for value in values)))

    def result(self, parts: Iterable[Part]) -> Any:
        counts = np.zeros(self._length, np.int64)
        for start, part in parts:
            counts[start : start + len(part)] = part
        return self._sealed(counts)


class Encoder(Protocol):
    """Turns a table into columns of integer codes: the records that a marginal counts.

    A unit gives no more records than it has rows, and they follow from its own rows alone.
    """

    @property
    def fields(self) -> Sequence[Field]: ...

    def __call__(self, table: BoundedTable) -> Sequence[np.ndarray]: ...
