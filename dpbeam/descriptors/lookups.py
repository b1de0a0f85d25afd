"""The table behind a rule by which some columns fix another, or its range."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dpbeam.descriptors.caching import cached_apart
from dpbeam.descriptors.columns.base import Column
from dpbeam.descriptors.draft import Draft
from dpbeam.descriptors.functions import CALENDAR

NOWHERE = -1
"""The key of a row that a table says nothing of."""


@dataclass(frozen=True)
class Partition:
    """Cuts a column into cells. A category's are its codes.

    A quantity's are the ranges from `lows` to `highs`, in amounts, and then each code that is no
    amount. An amount between two ranges is in the lower.
    """

    column: str
    lows: tuple[float, ...] = ()
    highs: tuple[float, ...] = ()
    part: str | None = None
    """If the ranges are of this part of a date."""

    def __hash__(self) -> int:
        return hash((self.column, self.part, len(self.lows)))

    @cached_apart
    def _edges(self) -> np.ndarray:
        return np.array(self.lows[1:])

    def codes(self, column: Column) -> np.ndarray:
        """Of each cell. A range's is that of its lowest amount."""
        (lost,) = column.attributes[0].lost
        if not column.binned:
            return np.arange(lost + 1)
        bins = column.binned.bin_of_amounts(np.array(self.lows)) if self.lows else np.zeros(0, int)
        return np.append(bins, np.arange(len(column.binned.binning), lost + 1))

    def size(self, column: Column) -> int:
        (lost,) = column.attributes[0].lost
        return lost + 1 + len(self.lows) - (len(column.binned.binning) if column.binned else 0)

    def cells(self, draft: Draft) -> np.ndarray:
        """Each row's. The last cell is of the values that the column lacks."""
        column, codes = draft.columns[self.column].binned, draft.codes[self.column]
        if not column:
            return codes
        if not self.part and self.lows == self.highs == column.binning.edges and column.listed:
            return codes.clip(max=self.size(column) - 1)
        amounts = draft.amounts[self.column]
        amounts = CALENDAR[self.part](amounts) if self.part else amounts
        others = (codes + len(self.lows) - len(column.binning)).clip(max=self.size(column) - 1)
        ranges = np.searchsorted(self._edges, amounts, side="right")
        return np.where(column.is_special(codes), others, ranges)


def keys_of(
    cells: Sequence[np.ndarray], sources: Sequence[Partition], columns: Mapping[str, Column]
) -> np.ndarray:
    """One number for each combination of the sources' cells."""
    keys = cells[0].astype(np.int64)
    for own, source in zip(cells[1:], sources[1:], strict=True):
        keys = keys * source.size(columns[source.column]) + own
    return keys


def count_keys(sources: Sequence[Partition], columns: Mapping[str, Column]) -> int:
    return math.prod(source.size(columns[source.column]) for source in sources)


@dataclass(frozen=True)
class Lookup:
    """For some combinations of the sources' cells, the target's code and its range of amounts."""

    sources: tuple[Partition, ...]
    keys: tuple[int, ...]
    """In order."""
    codes: tuple[int, ...]
    lows: tuple[float | None, ...]
    """None where the target is no amount."""
    highs: tuple[float | None, ...]
    closed: bool = False
    """Whether no other combination of known values may occur."""
    spared: tuple[int, ...] = ()
    """Codes of the target that no entry has. Their rows are left alone, or they would vanish."""

    def __post_init__(self) -> None:
        if len({len(own) for own in (self.keys, self.codes, self.lows, self.highs)}) > 1:
            raise ValueError("a rule's table has lists of different lengths")

    @cached_apart
    def _arrays(self) -> tuple[np.ndarray, ...]:
        """Each ends in an entry for the rows that have none."""
        keys, codes = np.array([*self.keys, NOWHERE]), np.array([*self.codes, NOWHERE])
        return keys, codes, *(np.array([*own, None], float) for own in (self.lows, self.highs))

    def _places(self, draft: Draft) -> np.ndarray:
        keys, count = self._arrays[0], count_keys(self.sources, draft.columns)
        wanted = keys_of([own.cells(draft) for own in self.sources], self.sources, draft.columns)
        if count <= draft.rows:
            places = np.full(count, len(self.keys))
            places[keys[:-1]] = np.arange(len(self.keys))
            return places.take(wanted)
        places = np.searchsorted(keys[:-1], wanted)
        return np.where(keys[places] == wanted, places, len(self.keys))

    def rules_out(self, draft: Draft) -> np.ndarray:
        """The rows whose sources all have values, in a combination that has no entry."""
        given = [
            draft.columns[own.column].has_value(draft.codes[own.column]) for own in self.sources
        ]
        return np.logical_and.reduce(given) & (self.entries(draft)[0] == NOWHERE)

    def entries(self, draft: Draft) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's code, or NOWHERE if it has no entry; and its least and greatest amount."""
        places = self._places(draft)
        codes, lows, highs = (own.take(places) for own in self._arrays[1:])
        return codes, lows, highs
