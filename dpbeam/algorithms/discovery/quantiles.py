"""DP quantiles with no bounds given: a noisy histogram that zooms in on where the rows are.

The first round counts each doubling of magnitude. Later rounds cut the ranges that hold many
rows, and count the others again. A round's ranges are disjoint and depend on earlier noisy counts
alone, so each round has sensitivity 1. Ranges whose count could be noise are dropped, and that is
what sets the bounds.
"""

import itertools
import math
from collections.abc import Iterator
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from dpbeam.descriptors.columns.binning import Lattice
from dpbeam.privacy.curator import Curator, Noisy
from dpbeam.privacy.statistics import magnitudes

_ROUND_SHARES = (0.4, 0.25, 0.175, 0.175)
_OCTAVE = 1 << magnitudes.MANTISSA_BITS
_OCTAVES = 2_047
_USUAL_MAGNITUDES = (2.0**-20, 2.0**50)
_FALSE_ALARM = 5e-4
"""The chance, in one round, of taking some far-off empty range for a full one."""
_LIKELY_SIGMAS, _SURE_SIGMAS, _PLAIN_SIGMAS = 1.5, 3.5, 5.0
_RUN_WIDTHS = (1, 2, 4, 8)
_SLACK = 0.05
"""A likely range is counted again. If it is never sure, it may widen the bounds by this at most."""
_CHILD_SIGMAS = 3.0
"""A range is cut so that its parts average this many standard deviations."""
_MAX_CHILDREN, _ZOOM_CHILDREN, _FEW = 256, 64, 16
_NEARLY_ALL = 0.8


class Pieces(NamedTuple):
    """Sorted, disjoint ranges, ends included, with noisy row counts."""

    lows: np.ndarray
    highs: np.ndarray
    weights: np.ndarray

    @classmethod
    def empty(cls) -> "Pieces":
        return cls(np.zeros(0), np.zeros(0), np.zeros(0))


class Range(NamedTuple):
    """The values that a quantity may take."""

    lattice: Lattice
    low: float = -math.inf
    high: float = math.inf


class _Leaf(NamedTuple):
    """A range of float bits on one side of zero, with its noisy count."""

    start: int
    stop: int
    weight: float
    variance: float

    @property
    def sigmas(self) -> float:
        return self.weight / math.sqrt(self.variance)

    @property
    def is_sure(self) -> bool:
        return self.sigmas > _SURE_SIGMAS


class _Side(NamedTuple):
    negative: bool
    within: Range

    def ends(self, starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The least and greatest value that each range of bits may hold."""
        near, far = magnitudes.magnitude(starts.clip(1)), magnitudes.magnitude(stops - 1)
        lows, highs = (-far, -near) if self.negative else (near, far)
        lattice, low, high = self.within
        return lattice.at_least(lows.clip(low)), lattice.at_most(highs.clip(max=high))

    def width_of_a_value(self, stop: int) -> int:
        """The widest part below `stop` that is sure to hold one value at most."""
        gap = math.ulp(magnitudes.magnitude(np.array([stop - 1]))[0])
        floats = min(float(self.within.lattice.step or 0) / gap, _OCTAVE)
        return 1 << max(int(floats).bit_length() - 1, 0)

    def parts(self, start: int, stop: int, width: int) -> np.ndarray:
        """Rows of (start, stop), without those that can hold no value."""
        starts = start + width * np.arange(-((start - stop) // width))
        stops = np.minimum(starts, stop - width) + width
        lows, highs = self.ends(starts, stops)
        return np.stack([starts, stops], axis=1)[lows <= highs]


def _alarm_level(cells: int) -> float:
    return -NormalDist().inv_cdf(_FALSE_ALARM / max(cells, 1))


def _full_runs(sizes: np.ndarray, noisy: Noisy, anchors: np.ndarray) -> list[tuple[int, int]]:
    """Runs of octaves that stand out, and likely ones that touch those or a known value.

    Rows spread too thinly to show in one octave may still show in several together.
    """
    small, large = _USUAL_MAGNITUDES
    usual = (np.abs(sizes) >= small) & (np.abs(sizes) <= large)
    sigmas, alarm = noisy.values / noisy.sigma, _alarm_level(2 * usual.sum() + 1)
    taken = sigmas > np.where(usual | (sizes == 0), alarm, _alarm_level(100 * len(sizes)))
    known = np.isin(sizes, np.sign(anchors) * np.ldexp(0.5, np.frexp(anchors)[1]))
    runs = [(start, start + 1) for start in np.flatnonzero(taken).tolist()]
    offers = []
    for width in _RUN_WIDTHS:
        window = np.ones(width)
        heights = np.convolve(sigmas, window, "valid") / math.sqrt(width)
        if width > 1:
            heights[np.convolve(usual, window, "valid") < width] = 0
            for start in np.flatnonzero(heights > alarm):
                known[start + sigmas[start : start + width].argmax()] = True
        likely = np.flatnonzero(heights > _LIKELY_SIGMAS)
        offers += [
            (start, start + width) for start in likely[np.argsort(-heights[likely])].tolist()
        ]
    known |= taken
    # The narrowest come first, so that an empty octave does not pass on its neighbour's rows.
    while True:
        near = set(np.flatnonzero(np.convolve(known, np.ones(3), "same")).tolist())
        touching = (run for run in offers if run[0] in near or run[1] - 1 in near)
        if not (run := next((own for own in touching if not taken[slice(*own)].any()), None)):
            return runs
        runs.append(run)
        taken[slice(*run)] = known[slice(*run)] = True


def _stand_alone(leaves: list[_Leaf]) -> np.ndarray:
    """Which have nearly all the rows around them. A narrow one may share those with a neighbour,
    as a cut can fall anywhere."""
    starts, stops, weights, _ = map(np.array, zip(*leaves, strict=True))
    starts, stops, spans = starts - starts[0], stops - starts[0], stops - starts
    running = np.append(0, weights.cumsum()).repeat(2)[1:-1]
    # Five ranges as wide as the leaf, which is the middle one.
    edges = starts + np.arange(-2.0, 4)[:, None] * spans
    around = np.diff(np.interp(edges, np.ravel([starts, stops], "F"), running), axis=0)
    pairs = weights + np.minimum(around[[1, 3]].max(axis=0), weights / (1 - _NEARLY_ALL))
    is_alone = (spans < _OCTAVE) & (pairs > _NEARLY_ALL * around.sum(axis=0))
    return is_alone | (weights > _NEARLY_ALL * weights.sum())


def _widths(side: _Side, leaves: list[_Leaf], sigma: float, is_last: bool) -> Iterator[int]:
    """Of the parts that each leaf is worth cutting into."""
    for leaf, is_alone in zip(leaves, _stand_alone(leaves), strict=True):
        span, least = leaf.stop - leaf.start, side.width_of_a_value(leaf.stop)
        count = min(leaf.weight / (_CHILD_SIGMAS * sigma), _MAX_CHILDREN)
        if is_alone and leaf.is_sure and (not is_last or span <= _ZOOM_CHILDREN * least):
            # Its rows may sit in a sliver of it, where even few stand out.
            count = max(count, _ZOOM_CHILDREN)
        yield span if count < 2 else min(max(1 << math.ceil(math.log2(span / count)), least), span)


def _readable(leaves: list[_Leaf], level: int) -> np.ndarray:
    """Which leaves one count at this level can take. The surest get a ring's cells first."""
    width, is_taken = magnitudes.cell_width(level), np.zeros(magnitudes.RING, bool)
    able = np.array([not (leaf.start | leaf.stop) % width for leaf in leaves])
    for place in sorted(np.flatnonzero(able), key=lambda i: -leaves[i].sigmas) if level else ():
        first, stop = leaves[place].start // width, leaves[place].stop // width
        cells = np.arange(first, min(stop, first + len(is_taken))) % len(is_taken)
        able[place] = len(cells) == stop - first and not is_taken[cells].any()
        is_taken[cells] |= able[place]
    return able


def _cut(side: _Side, leaves: list[_Leaf], sigma: float, is_last: bool) -> list[np.ndarray]:
    """The parts to count in each leaf, at the finest level that serves.

    A few rows, or a stray count, far from the rest would hold every leaf to a coarse level. Such
    leaves get no parts, and keep the counts that they have.
    """
    if not leaves:
        return []
    widths = [*_widths(side, leaves, sigma, is_last)]
    ends = (leaf.start | leaf.stop | width for leaf, width in zip(leaves, widths, strict=True))
    rows = np.array([leaf.weight * leaf.is_sure for leaf in leaves])
    needs = np.array([*map(magnitudes.level_of, ends)])
    spans = np.array([leaf.stop - leaf.start for leaf in leaves])
    for level in range(needs.max(), -1, -1):
        able, coarser = _readable(leaves, level), magnitudes.cell_width(max(level - 1, 0))
        gains = able & (needs >= level) & (spans < _FEW * coarser)
        if able.all() or rows[gains].sum() > _NEARLY_ALL * rows[gains | ~able].sum():
            break
    least = magnitudes.cell_width(level)
    return [
        side.parts(leaf.start, leaf.stop if is_able else leaf.start, max(width, least))
        for leaf, width, is_able in zip(leaves, widths, able, strict=True)
    ]


def _resolve(parts: np.ndarray, counts: np.ndarray, variance: float, alarm: float) -> list[_Leaf]:
    """Halve a run of parts for as long as something in it stands out from the noise."""
    whole = _Leaf(int(parts[0, 0]), int(parts[-1, 1]), float(counts.sum()), len(counts) * variance)
    if half := len(counts) // 2:
        found = [
            *_resolve(parts[:half], counts[:half], variance, alarm),
            *_resolve(parts[half:], counts[half:], variance, alarm),
        ]
        if any(leaf.sigmas > alarm for leaf in found):
            return found
    return [whole] if whole.sigmas > _LIKELY_SIGMAS else []


def _refine(leaf: _Leaf, parts: np.ndarray, counts: np.ndarray, variance: float) -> list[_Leaf]:
    if not len(parts):
        return [leaf]
    found = _resolve(parts, counts, variance, _alarm_level(len(parts)))
    # A stray count may stand out too, but it does not account for the leaf's rows.
    if sum(child.weight for child in found) > leaf.weight / 2 and (
        len(found) > 1 or (found[0].start, found[0].stop) != (parts[0, 0], parts[-1, 1])
    ):
        return found
    precisions = 1 / leaf.variance, 1 / (len(counts) * variance)
    weight = float(np.average([leaf.weight, counts.sum()], weights=precisions))
    again = leaf._replace(weight=weight, variance=1 / sum(precisions))
    return [again] if again.sigmas > _LIKELY_SIGMAS else []


def _pieces(side: _Side, leaves: list[_Leaf]) -> Iterator[tuple[float, float, float, float]]:
    """A leaf of several octaves shares its rows evenly among them, if it is sure to have any."""
    owners, bits = [], []
    for leaf in leaves:
        starts = range(leaf.start, leaf.stop, _OCTAVE)
        if len(starts) > 1 and not leaf.is_sure:
            continue
        owners += [(leaf.weight / len(starts), leaf.sigmas)] * len(starts)
        bits += [(start, min(start + _OCTAVE, leaf.stop)) for start in starts]
    lows, highs = side.ends(*np.array(bits, np.int64).reshape(-1, 2).T)
    for low, high, owner in zip(lows, highs, owners, strict=True):
        if low <= high:
            yield low, high, *owner


def locate_rows(
    histogram: magnitudes.ExactHistogram,
    within: Range,
    anchors: np.ndarray,
    curator: Curator,
    name: str,
    rho: float,
) -> Pieces:
    """Where a quantity's rows lie. `anchors` are values already known to occur."""
    sides = _Side(False, within), _Side(True, within)
    above, below = (side.parts(0, _OCTAVES * _OCTAVE, _OCTAVE) for side in sides)
    # In order of value, so that neighbours in the vector are neighbours on the line.
    octaves = np.concatenate([below[::-1], [[0, 0]], above])
    signs = np.sign(np.arange(len(octaves)) - len(below))
    order = np.r_[np.arange(len(below))[::-1], -1, len(below) + np.arange(len(above))]
    exact = histogram.count(below, above)[order]
    noisy = curator.gaussian(f"{name}, round 1", exact, rho * _ROUND_SHARES[0])
    runs = _full_runs(signs * magnitudes.magnitude(octaves[:, 0]), noisy, anchors)
    below_zero, zero, above_zero = (
        sorted(
            _Leaf(
                int(octaves[start:stop].min()),
                int(octaves[start:stop].max()),
                float(noisy.values[start:stop].sum()),
                (stop - start) * noisy.sigma**2,
            )
            for start, stop in runs
            if signs[start] == sign
        )
        for sign in (-1, 0, 1)
    )

    leaves = [above_zero, below_zero]
    rows = sum(leaf.weight for leaf in (*below_zero, *zero, *above_zero) if leaf.is_sure)
    for number, share in enumerate(_ROUND_SHARES[1:], 2):
        if not any(leaves):
            break
        sigma, is_last = math.sqrt(1 / (2 * rho * share)), number == len(_ROUND_SHARES)
        cuts = [_cut(side, own, sigma, is_last) for side, own in zip(sides, leaves, strict=True)]
        above, below = (np.concatenate([np.zeros((0, 2), int), *own]) for own in cuts)
        order = np.r_[len(below) + np.arange(len(above)), np.arange(len(below))]
        exact = histogram.count(below, above)[order]
        noisy = curator.gaussian(f"{name}, round {number}", exact, rho * share)
        counts = iter(np.split(noisy.values, np.cumsum([len(p) for p in itertools.chain(*cuts)])))
        leaves = [
            [
                child
                for leaf, parts in zip(own, own_cuts, strict=True)
                for child in _refine(leaf, parts, next(counts), noisy.sigma**2)
            ]
            for own, own_cuts in zip(leaves, cuts, strict=True)
        ]

    found = [(0.0, 0.0, z.weight, z.sigmas) for z in zero if within.low <= 0 <= within.high]
    found += [
        piece for side, own in zip(sides, leaves, strict=True) for piece in _pieces(side, own)
    ]
    lows, highs, weights, sigmas = np.array(sorted(found)).reshape(-1, 4).T
    sure = sigmas > _SURE_SIGMAS
    known = np.concatenate([lows[sure], highs[sure], anchors])
    if not len(known):
        return Pieces.empty()
    least, greatest = float(known.min()), float(known.max())
    slack = greatest * _SLACK - least * _SLACK
    kept = (lows >= least - slack) & (highs <= greatest + slack)
    plain = sigmas > _PLAIN_SIGMAS
    if not len(anchors) and 0 < plain.sum() <= _FEW and (lows == highs)[plain].all():
        # Where a few values have all the rows, whatever else barely shows is noise.
        doubt = math.hypot(noisy.sigma, *(weights / sigmas)[plain])
        kept &= plain | (rows - weights[plain].sum() > _LIKELY_SIGMAS * doubt)
    return Pieces(lows[kept], highs[kept], weights[kept])
