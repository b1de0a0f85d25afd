"""The column that orders a person's rows, and the times that it can hold."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpbeam.descriptors.caching import cached_apart
from dpbeam.descriptors.columns.base import MISSING_MARKERS, Column
from dpbeam.descriptors.draft import Draft
from dpbeam.descriptors.sequences.histories import NONE, Histories

_FURTHEST, _DIGITS = 2.0**44, 24
GAPS = np.unique(np.concatenate([np.arange(8), np.rint(2 ** np.arange(3, 44, 0.5))])).astype(int)
"""Where each cell of gaps starts, in ticks."""
ROOMS, LENGTHS = 12, (2, 4, 8, 24)


def sort_keys(texts: pa.Array) -> pa.Array:
    """Runs of digits get one width, so that `wave 9` sorts before `wave 10`."""
    texts = pc.replace_substring_regex(texts, "([0-9]+)", "0" * _DIGITS + r"\1")
    return pc.replace_substring_regex(texts, f"0*([0-9]{{{_DIGITS},}})", r"\1")


def codes_in_order(column: Column) -> list[int]:
    """Of a category: as declared, by the numbers that they spell, or else by their texts."""
    values, places = column.values or (), column.positions()[0]
    absent = MISSING_MARKERS | {text.lower() for text in column.missing}
    codes = [code for code, text in enumerate(values) if text.lower() not in absent]
    if not np.isnan(places[codes]).any():
        return sorted(codes, key=places.__getitem__)
    return sorted(codes, key=sort_keys(pa.array(values, pa.string())).to_pylist().__getitem__)


def times_of(column: Column, draft: Draft) -> np.ndarray:
    """Each row's amount, or its category's rank. It is NaN where the row has none."""
    if column.binned:
        return np.where(np.abs(own := draft.amounts[column.name]) < 1e100, own, np.nan)
    ranks, codes = np.full(column.attributes[0].size, np.nan), codes_in_order(column)
    ranks[codes] = np.arange(len(codes))
    return ranks[draft.codes[column.name]]


@dataclass(frozen=True)
class Timeline:
    """Counts time in whole ticks: from one of `points` to the next, and past the last in steps."""

    column: str
    points: np.ndarray = field(repr=False)
    step: float
    length: int
    """How many ticks the learnt range has."""
    firsts: np.ndarray = field(repr=False)
    """Where each cell of first times starts, in ticks."""
    cuts: tuple[float, ...] = ()
    """Between short and longer gaps, in amounts."""

    @cached_apart
    def gaps(self) -> np.ndarray:
        return GAPS[max(self.length, 2) > GAPS]

    def ticks(self, times: np.ndarray) -> np.ndarray:
        past = ((times - self.points[-1]) / self.step).clip(0, _FURTHEST)
        among = np.interp(times, self.points, np.arange(len(self.points)))
        return np.rint(among + past).astype(np.int64)

    def times(self, ticks: np.ndarray) -> np.ndarray:
        listed = ticks.clip(max=len(self.points) - 1)
        return self.points[listed] + (ticks - listed) * self.step

    def rooms(self, before: np.ndarray, left: np.ndarray) -> np.ndarray:
        """The class of the ticks that remain for each row. A short timeline has finer classes."""
        room = (self.length - 1 - before).clip(0) / (left + 1)
        rooms = ROOMS * np.log(room.clip(1)) / np.log(max(self.length, 2))
        return np.ceil(rooms).astype(int).clip(max=ROOMS - 1)

    def last_gaps(self, histories: Histories, rows: np.ndarray, ticks: np.ndarray) -> np.ndarray:
        """The cell of the gap before each row's previous one."""
        gaps = self.cells_of_gaps(ticks[rows - 1] - ticks[rows - 2])
        return np.where(histories.places[rows] > 1, gaps, NONE)

    def contexts(
        self, histories: Histories, rows: np.ndarray, ticks: np.ndarray
    ) -> dict[str, np.ndarray]:
        """What the gaps before these rows depend on. It reads only earlier ticks."""
        rooms = self.rooms(ticks[rows - 1], histories.left[rows])
        return {
            "any": np.zeros(len(rows), int),
            "room": np.where(histories.is_whole[rows], rooms, NONE),
            "previous": self.last_gaps(histories, rows, ticks),
        }

    def first_contexts(self, histories: Histories) -> dict[str, np.ndarray]:
        is_whole = histories.is_whole[histories.starts]
        lengths = np.searchsorted(LENGTHS, histories.sizes, side="right")
        return {"any": np.where(is_whole, 0, NONE), "length": np.where(is_whole, lengths, NONE)}

    def cells_of_gaps(self, gaps: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.gaps[1:], gaps, side="right")

    def cells_of_firsts(self, ticks: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.firsts[1:], ticks, side="right")
