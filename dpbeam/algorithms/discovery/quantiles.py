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
_LIKELY_SIGMAS, _SURE_SIGMAS = 1.5, 3.5
_RUN_WIDTHS = (1, 2, 4, 8)
_SLACK = 0.05
"""A likely range is counted again. If it is never sure, it may widen the bounds by this at most."""
_CHILD_SIGMAS = 3.0
"""A range is cut so that its parts average this many standard deviations."""
_MAX_CHILDREN, _ZOOM_CHILDREN = 256, 64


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


class _Side(NamedTuple):
    negative: bool
    within: Range

    def ends(self, starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The least and greatest value that each range of bits may hold."""
        near, far = magnitudes.magnitude(starts.clip(1)), magnitudes.magnitude(stops - 1)
        lows, highs = (-far, -near) if self.negative else (near, far)
        lattice, low, high = self.within
        return lattice.at_least(lows.clip(low)), lattice.at_most(highs.clip(max=high))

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


def _cut(side: _Side, leaves: list[_Leaf], sigma: float, zoom: bool) -> Iterator[np.ndarray]:
    """The parts to count in each leaf."""
    total = sum(leaf.weight for leaf in leaves)
    for leaf in leaves:
        finest = magnitudes.cell_width(magnitudes.finest_level(leaves[-1].stop - leaves[0].start))
        count = min(leaf.weight / (_CHILD_SIGMAS * sigma), _MAX_CHILDREN)
        if zoom and leaf.weight > 0.8 * total and leaf.sigmas > _SURE_SIGMAS:
            # Nearly all rows in one range may sit in a sliver of it, where even few stand out.
            count = max(count, _ZOOM_CHILDREN)
        span = leaf.stop - leaf.start
        width = span if count < 2 else max(1 << math.ceil(math.log2(span / count)), finest)
        yield side.parts(leaf.start, leaf.stop, width)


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
        if len(starts) > 1 and leaf.sigmas <= _SURE_SIGMAS:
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
    for number, share in enumerate(_ROUND_SHARES[1:], 2):
        if not any(leaves):
            break
        sigma, zoom = math.sqrt(1 / (2 * rho * share)), number < len(_ROUND_SHARES)
        cuts = [list(_cut(side, own, sigma, zoom)) for side, own in zip(sides, leaves, strict=True)]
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
    return Pieces(lows[kept], highs[kept], weights[kept])
