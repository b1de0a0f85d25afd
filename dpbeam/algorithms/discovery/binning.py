"""Bins of about equal weight from noisy pieces. All of this is post-processing."""

import math
from collections.abc import Sequence

import numpy as np

from dpbeam.algorithms.discovery.quantiles import Pieces, Range
from dpbeam.descriptors.columns.base import MAX_LISTED
from dpbeam.descriptors.columns.binned import BinnedColumn
from dpbeam.descriptors.columns.binning import Binning, Lattice
from dpbeam.descriptors.profile import DEFAULT_BINS

_MIN_BINS = 4
_SLICES_A_BIN = 4
_RANGE_ROWS, _MOST_RANGES = 30, 128
_LONGEST_HOLE, _NEARLY_ALL = 2, 0.85


def affordable_bins(rows: float, sigma: float, listed_values: int | None) -> int:
    """As many bins as leave a pair's average cell above the noise `sigma`, and at most 32.

    A column that is just a short list of values, such as area codes, may keep each apart.
    """
    affordable = int(math.sqrt(max(rows, 0) / sigma))
    if listed_values and listed_values <= min(max(affordable, DEFAULT_BINS), MAX_LISTED):
        return listed_values
    return min(max(affordable, _MIN_BINS), DEFAULT_BINS)


def skewness(lows: np.ndarray, highs: np.ndarray, weights: np.ndarray) -> float:
    middles, weights = lows / 2 + highs / 2, weights + 1e-9
    gaps = middles - np.average(middles, weights=weights)
    gaps /= max(np.abs(gaps).max(), 1e-300)
    second, third = (np.average(gaps**power, weights=weights) for power in (2, 3))
    return float(third / max(second, 1e-100) ** 1.5)


def _sorted(parts: list[Pieces]) -> Pieces:
    lows, highs, weights = map(np.concatenate, zip(Pieces.empty(), *parts, strict=True))
    order = np.argsort(lows, kind="stable")
    return Pieces(lows[order], highs[order], weights[order])


def _share_out(lows: np.ndarray, highs: np.ndarray, weight: float, lattice: Lattice) -> Pieces:
    lows, highs = lows[lows <= highs], highs[lows <= highs]
    widths = highs / 2 - lows / 2 + float(lattice.step or 0) / 2
    widths = widths if widths.sum() > 0 else np.ones(len(lows))
    return Pieces(lows, highs, weight * (widths / widths.sum()))


def ranges_of(values: np.ndarray, counts: np.ndarray, lattice: Lattice) -> Pieces:
    """Ranges that meet, for a sample's sorted values. Toward each end they hold fewer rows, so
    that a long tail keeps its shape."""
    if not len(values):
        return Pieces.empty()
    below, rows = counts.cumsum() - counts, counts.sum()
    each = max(_RANGE_ROWS, rows / _MOST_RANGES)
    outer = 2.0 ** np.arange(math.log2(each))
    cuts = np.sort(np.concatenate([outer, np.arange(each, rows - each / 2, each), rows - outer]))
    starts = np.unique(np.searchsorted(cuts, below, side="right"), return_index=True)[1]
    lows = lattice.at_least(values[starts[1:] - 1] / 2 + values[starts[1:]] / 2)
    lows = np.maximum(lows, lattice.above(values[starts[1:] - 1]))
    highs = np.append(lattice.below(lows), values[-1])
    return Pieces(np.append(values[0], lows), highs, np.add.reduceat(counts, starts))


def with_values(ranges: Pieces, values: np.ndarray, counts: np.ndarray, lattice: Lattice) -> Pieces:
    """Add known values, sorted and distinct.

    The ranges hold only other rows, so are cut round them.
    """
    parts = [Pieces(values, values, counts)]
    for low, high, weight in zip(*ranges, strict=True):
        inside = values[(values >= low) & (values <= high)]
        lows, highs = np.append(low, lattice.above(inside)), np.append(lattice.below(inside), high)
        parts.append(_share_out(lows, highs, weight, lattice))
    return _sorted(parts)


def without_holes(pieces: Pieces, lattice: Lattice) -> Pieces:
    """Where nearly every point of a range was found, one or two between others were just missed."""
    lows, highs, weights = pieces
    if not (step := float(lattice.step or 0)) or len(lows) < _MIN_BINS**2:
        return pieces
    if max(-lows[0], highs[-1]) > step * 2**52:
        return pieces
    points, gaps = (highs - lows) / step + 1, np.rint((lows[1:] - highs[:-1]) / step) - 1
    holes = np.flatnonzero((gaps > 0) & (gaps <= _LONGEST_HOLE))
    if points.sum() < _NEARLY_ALL * (points.sum() + gaps.sum()):
        return pieces
    rows = np.minimum((weights / points)[holes], (weights / points)[holes + 1]) * gaps[holes] / 2
    return _sorted(
        [pieces, Pieces(lattice.above(highs[holes]), lattice.below(lows[holes + 1]), rows)]
    )


def _slice(pieces: Pieces, heaviest: float, lattice: Lattice) -> Pieces:
    parts = []
    for low, high, weight in zip(*pieces, strict=True):
        count = math.ceil(weight / heaviest)
        cuts = lattice.between(np.array(low), np.array(high), np.arange(1, count) / count)
        lows = np.unique(np.append(cuts, low))
        parts.append(_share_out(lows, np.append(lattice.below(lows[1:]), high), weight, lattice))
    return _sorted(parts)


def even_runs(weights: np.ndarray, single: np.ndarray, bins: int) -> list[int]:
    """The first piece of each bin. A `single` value as heavy as a whole bin gets one to itself."""
    if len(weights) <= bins:
        return list(range(len(weights)))
    # A column that is 95% zeros should not spend 31 bins on the rest.
    lightest = weights.sum() / (4 * bins)
    target = weights.sum() / bins
    while True:
        spike = single & (weights >= target)
        lower = max(weights[~spike].sum() / max(bins - spike.sum(), 1), lightest)
        if lower >= target:
            break
        target = lower
    while True:
        starts: list[int] = []
        runs = np.flatnonzero(spike | np.append(True, spike[:-1]))
        for start, stop in zip(runs, [*runs[1:], len(weights)], strict=True):
            run = weights[start:stop]
            parts = 1 if spike[start] else max(1, round(run.sum() / target))
            middles = (np.cumsum(run) - run / 2) / run.sum()
            starts += (
                start + np.flatnonzero(np.diff((middles * parts).astype(int), prepend=-1))
            ).tolist()
        if len(starts) <= bins:
            return starts
        target *= 1.05
        spike &= weights >= target


def make_binning(pieces: Pieces, within: Range, bins: int) -> Binning:
    """With no pieces: even bins over a closed range, and none over an open one."""
    lattice = within.lattice
    if not len(pieces.lows):
        if math.isinf(within.low) or math.isinf(within.high):
            return Binning(step=lattice.step)
        low = lattice.at_least(np.array([within.low]))
        high = lattice.at_most(np.array([within.high]))
        pieces = Pieces(np.minimum(low, high), high, np.array([1_000.0]))
    pieces = _slice(pieces, pieces.weights.sum() / (bins * _SLICES_A_BIN), lattice)
    starts = even_runs(pieces.weights, pieces.lows == pieces.highs, bins)
    return Binning(
        step=lattice.step,
        edges=tuple(pieces.lows[starts].tolist()),
        pieces=tuple(
            zip(
                pieces.lows.tolist(),
                pieces.highs.tolist(),
                pieces.weights.round(3).tolist(),
                strict=True,
            )
        ),
        minimum=float(pieces.lows[0] if math.isinf(within.low) else within.low),
        maximum=float(pieces.highs[-1] if math.isinf(within.high) else within.high),
    )


def evenly_binned(
    column: BinnedColumn, low: float, high: float, bins: Sequence[int]
) -> BinnedColumn:
    """With bins of equal width, so many for each attribute. The first runs from `low` to `high`."""
    ranges = [(low, high), *(extent[1:] for extent in column.extents[1:])]
    return column.with_binnings(
        [
            make_binning(Pieces.empty(), Range(own.lattice, *ends), count)
            for own, ends, count in zip(column.binnings, ranges, bins, strict=False)
        ]
    )
