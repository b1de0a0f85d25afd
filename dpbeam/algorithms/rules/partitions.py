"""Cuts columns into the cells that a rule's table is kept by. All of it is post-processing."""

import math

import numpy as np

from dpbeam.algorithms.discovery.binning import even_runs
from dpbeam.descriptors.columns.base import Column
from dpbeam.descriptors.columns.binned import BinnedColumn
from dpbeam.descriptors.functions import CALENDAR
from dpbeam.descriptors.lookups import Partition, count_keys
from dpbeam.descriptors.rules import Dependency, Near

_CELLS, _EVERY_POINT, _RANGES, _SLIVERS = 256, 400, 48, 12
_MOST_KEYS, _MOST_VALUES, _FEW_UNKNOWN = 50_000, 20_000, 0.005
_CLEAR_GAP, _TRACE = 1 / 50, 0.0005
_PARTS = {"month": (1, 12), "day": (1, 31), "weekday": (1, 7), "hour": (0, 23), "minute": (0, 59)}


def _round_cuts(low: float, high: float, count: float, step: float) -> np.ndarray:
    """About `count` or more round numbers, above `low` and up to `high`. Bands start at such."""
    width = (high / 2 - low / 2 + step / 2) / count * 2
    if not 1e-12 * max(abs(low), abs(high)) < width < math.inf:
        return np.zeros(0)
    unit = 10.0 ** math.floor(math.log10(width))
    unit = max(unit * (5 if width >= 5 * unit else 1), step)
    unit = round(unit / step) * step if step else unit
    cuts = np.arange(math.floor(low / unit) + 1, math.floor(high / unit + 1e-9) + 1) * unit
    return cuts[cuts > low + step / 2]


def _ends(
    column: BinnedColumn, starts: np.ndarray, lows: np.ndarray, highs: np.ndarray
) -> np.ndarray:
    """Of cells that begin at `starts`, and that cut up the ranges from `lows` to `highs`."""
    before = starts[1:] - column.step if column.step else np.nextafter(starts[1:], -np.inf)
    ends = np.minimum(np.append(before, np.inf), highs[np.searchsorted(lows[1:], starts, "right")])
    return np.maximum(column.nearest_amounts(ends), starts)


def _fine(column: BinnedColumn) -> tuple[np.ndarray, np.ndarray]:
    (lows, highs, weights), step = column.pieces, column.step
    is_short = step and ((highs - lows) / step + 1)[highs > lows].sum() <= _EVERY_POINT
    counts = (highs - lows) / step + 1 if is_short else np.ceil(weights / weights.sum() * _CELLS)
    cuts = [_round_cuts(*own, step) for own in zip(lows, highs, counts.clip(1), strict=True)]
    starts = np.unique(column.nearest_amounts(np.concatenate([lows, *cuts])))
    return starts, _ends(column, starts, lows, highs)


def _coarse(column: BinnedColumn, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Runs of like weight, which also end where the values leave a gap."""
    lows, highs, weights = column.pieces
    gaps = lows[1:] - highs[:-1] - column.step > _CLEAR_GAP * (highs[-1] - lows[0])
    starts = np.union1d(
        even_runs(weights.clip(1e-9), lows == highs, count), np.flatnonzero(gaps) + 1
    )
    return lows[starts], highs[np.append(starts[1:], len(lows)) - 1]


def partition(column: Column, part: str | None = None, ranges: int | None = None) -> Partition:
    """As fine as its values are, or in about so many `ranges`."""
    if not (column.binned and column.binned.binning):
        return Partition(column.name)
    if part:
        ends = CALENDAR[part](np.array([column.binned.pieces[0][0], column.binned.pieces[1][-1]]))
        least, most = _PARTS.get(part, ends)
        lows = highs = np.arange(least, most + 1.0)
    else:
        lows, highs = _coarse(column.binned, ranges) if ranges else _fine(column.binned)
    return Partition(column.name, tuple(lows.tolist()), tuple(highs.tolist()), part)


def is_line(own: Partition, column: Column) -> bool:
    """Whether neighbouring cells are alike, as those of a list of codes are not."""
    return bool(own.lows) and not (own.part or column.is_list)


def _every_value(column: Column) -> Partition:
    """If some values were too rare to find, a table may still show them, one for each key."""
    if (binned := column.binned) and binned.binning and binned.step:
        lows, highs, weights = binned.pieces
        shares = weights / weights.sum()
        # A fitted tail can be many times as long as the range of nearly all rows.
        used = (shares.cumsum() > _TRACE) & (shares[::-1].cumsum()[::-1] > _TRACE) | (lows == highs)
        for low, high in (lows[0], highs[-1]), (lows[used][0], highs[used][-1]):
            count = round((high - low) / binned.step) + 1
            if count <= _MOST_VALUES and shares[highs > lows].sum() > _FEW_UNKNOWN:
                amounts = binned.nearest_amounts(low + binned.step * np.arange(count))
                return Partition(column.name, tuple(amounts.tolist()), tuple(amounts.tolist()))
    return partition(column)


def evenly(column: Column, count: int, within: Partition | None = None) -> Partition:
    """In so many cells of one width: over the range of most rows, or over each of `within`."""
    binned = column.binned
    assert binned
    lows, highs, weights = binned.pieces
    first, last = np.searchsorted(weights.cumsum(), weights.sum() * np.array([0.03, 0.97]))
    lows, highs = map(
        np.array, (within.lows, within.highs) if within else ([lows[first]], [highs[last]])
    )
    cuts = lows + np.arange(count)[:, None] * ((highs - lows) / count)
    starts = np.unique(binned.nearest_amounts(cuts.ravel()))
    return Partition(
        column.name, tuple(starts.tolist()), tuple(_ends(binned, starts, lows, highs).tolist())
    )


def target_ranges(column: Column) -> Partition:
    return partition(column, ranges=_RANGES)


def with_gaps(column: Column) -> Partition:
    """A range or so for each bin, and one for each gap between two. A thin tail may lie there."""
    own = partition(column, ranges=3 * max(map(len, column.binnings), default=0) // 2)
    if not (column.binned and own.lows):
        return own
    lows, highs = np.array(own.lows), np.array(own.highs)
    starts = np.union1d(lows, np.minimum(highs[:-1] + column.binned.step, lows[1:]))
    ends = _ends(column.binned, starts, lows[:1], highs[-1:])
    return Partition(column.name, tuple(starts.tolist()), tuple(ends.tolist()))


def partitions_of(
    rule: Dependency, columns: dict[str, Column]
) -> tuple[tuple[Partition, ...], Partition]:
    """Of the sources, and of the target. Sources are cut more coarsely if they must be."""
    target, first = columns[rule.columns[0]], columns[rule.sources[0]]
    for ranges in None, _RANGES, _RANGES // 4:
        sources = tuple(partition(columns[name], rule.part, ranges) for name in rule.sources)
        if count_keys(sources, columns) <= _MOST_KEYS:
            break
    if isinstance(rule, Near):
        coarse = with_gaps(target)
        return sources, evenly(target, _SLIVERS, coarse) if coarse.lows else coarse
    is_banded = len(sources) == 1 and is_line(sources[0], first)
    return sources, partition(target) if is_banded else _every_value(target)
