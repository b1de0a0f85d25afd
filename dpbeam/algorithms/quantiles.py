"""DP quantiles with no bounds given: a noisy histogram that zooms in on where the rows are.

The first round counts each doubling of magnitude. Later rounds cut the ranges that hold many
rows. A round's ranges are disjoint and depend on earlier noisy counts alone, so each round has
sensitivity 1. Ranges whose count could be noise are dropped, and that is what sets the bounds.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from dpbeam.algorithms import grid
from dpbeam.descriptors.scale import Lattice
from dpbeam.privacy.curator import Curator, Noisy

_ROUND_SHARES = (0.45, 0.25, 0.15, 0.15)
_OCTAVE = 1 << grid.MANTISSA_BITS
_OCTAVES = 2_047
_USUAL_MAGNITUDES = (2.0**-20, 2.0**50)
_FALSE_ALARM = 5e-4
"""The chance, in one round, of taking some far-off empty range for a full one."""
_NEIGHBOUR_SIGMAS = 2.0
_CHILD_SIGMAS = 4.0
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


class _Leaves(NamedTuple):
    """Ranges of float bits on one side of zero."""

    starts: np.ndarray
    stops: np.ndarray
    weights: np.ndarray

    def take(self, rows: np.ndarray) -> "_Leaves":
        return _Leaves(*(column[rows] for column in self))


def _ends(leaves: _Leaves, negative: bool, within: Range) -> tuple[np.ndarray, np.ndarray]:
    near, far = grid.magnitude(leaves.starts.clip(1)), grid.magnitude(leaves.stops - 1)
    lows, highs = (-far, -near) if negative else (near, far)
    lattice = within.lattice
    return lattice.at_least(lows.clip(within.low)), lattice.at_most(highs.clip(max=within.high))


def _inhabitable(starts: np.ndarray, width: int, negative: bool, within: Range) -> _Leaves:
    leaves = _Leaves(starts, starts + width, np.zeros(len(starts)))
    lows, highs = _ends(leaves, negative, within)
    return leaves.take(lows <= highs)


def _alarm_level(cells: int) -> float:
    return -NormalDist().inv_cdf(_FALSE_ALARM / max(cells, 1))


def _grow(sigmas: np.ndarray, seeds: np.ndarray, anchors: np.ndarray | None = None) -> np.ndarray:
    """The seeds, and each run of likely cells that touches a seed or an anchor."""
    likely = seeds | (sigmas > _NEIGHBOUR_SIGMAS)
    sure = seeds if anchors is None else seeds | anchors
    run = np.cumsum(~(likely | sure))
    return likely & np.isin(run, run[sure])


def _first_round(
    octaves: list[_Leaves], noisy: Noisy, within: Range, anchors: np.ndarray
) -> tuple[list[_Leaves], float]:
    """Counts run from the most negative octave, through zero, to the most positive."""
    positive, negative = octaves
    sizes = np.concatenate(
        [-grid.magnitude(negative.starts[::-1]), [0], grid.magnitude(positive.starts)]
    )
    usual = (np.abs(sizes) >= _USUAL_MAGNITUDES[0]) & (np.abs(sizes) <= _USUAL_MAGNITUDES[1])
    usual[len(negative.starts)] = True
    sigmas = noisy.values / noisy.sigma
    if not within.low <= 0 <= within.high:
        sigmas[len(negative.starts)] = 0
    level = np.where(usual, _alarm_level(usual.sum()), _alarm_level(100 * len(sizes)))
    anchored = np.isin(sizes, np.sign(anchors) * np.ldexp(0.5, np.frexp(anchors)[1]))
    weights = noisy.values * _grow(sigmas, sigmas > level, anchored).astype(float)
    below, zero, above = np.split(weights, [len(negative.starts), len(negative.starts) + 1])
    sides = [positive._replace(weights=above), negative._replace(weights=below[::-1])]
    return [side.take(side.weights > 0) for side in sides], float(zero[0])


def _cut(leaves: _Leaves, negative: bool, within: Range, sigma: float, zoom: bool) -> list[_Leaves]:
    """Each leaf's children: none if it is too light, or too narrow, to cut."""
    if not len(leaves.starts):
        return []
    finest = grid.cell_width(grid.finest_level(int(leaves.stops[-1] - leaves.starts[0])))
    lows, highs = _ends(leaves, negative, within)
    families = []
    for start, stop, weight, single in zip(*leaves, lows == highs, strict=True):
        parts = min(max(weight / (_CHILD_SIGMAS * sigma), 1), _MAX_CHILDREN)
        if zoom and weight > 0.8 * leaves.weights.sum():
            # Nearly all rows in one range may sit in a sliver of it, where even few stand out.
            parts = max(parts, _ZOOM_CHILDREN)
        width = max(int(stop - start) >> int(math.log2(parts)), finest)
        cuttable = width < stop - start and not single
        starts = np.arange(start, stop, width) if cuttable else np.zeros(0, np.int64)
        families.append(_inhabitable(starts, width, negative, within))
    return families


def _adopt(parent: _Leaves, children: _Leaves, counts: np.ndarray, sigma: float) -> _Leaves:
    """The children that hold the parent's rows, or the parent if noise hides which they are."""
    sigmas, weight = counts / sigma, float(parent.weights[0])
    sparse = weight < _NEIGHBOUR_SIGMAS * sigma * len(counts)
    level = _alarm_level(len(counts)) if sparse else 3.0
    kept = _grow(sigmas, sigmas > level)
    found = counts[kept].sum()
    if found < (0.75 if sparse else 0.5) * weight:
        return parent
    return children._replace(weights=counts * (weight / found)).take(kept)


def _join(parts: list[_Leaves]) -> _Leaves:
    if not parts:
        return _Leaves(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))
    return _Leaves(*map(np.concatenate, zip(*parts, strict=True)))


def locate_rows(
    histogram: grid.ExactHistogram,
    within: Range,
    anchors: np.ndarray,
    curator: Curator,
    name: str,
    rho: float,
) -> Pieces:
    """Where a quantity's rows lie. `anchors` are values already known to occur."""

    def count(sides: list[_Leaves]) -> list[np.ndarray]:
        return [histogram.count(bool(s), side.starts, side.stops) for s, side in enumerate(sides)]

    starts = np.arange(_OCTAVES) * _OCTAVE
    octaves = [_inhabitable(starts, _OCTAVE, negative, within) for negative in (False, True)]
    above, below = count(octaves)
    exact = np.concatenate([below[::-1], [histogram.zeros], above])
    noisy = curator.gaussian(f"{name}, round 1", exact, rho * _ROUND_SHARES[0])
    sides, zeros = _first_round(octaves, noisy, within, anchors)

    for number, share in enumerate(_ROUND_SHARES[1:], 2):
        sigma = math.sqrt(1 / (2 * rho * share))
        zoom = number < len(_ROUND_SHARES)
        families = [_cut(side, bool(s), within, sigma, zoom) for s, side in enumerate(sides)]
        exact = np.concatenate(count([_join(side) for side in families]))
        if not len(exact):
            continue
        noisy = curator.gaussian(f"{name}, round {number}", exact, rho * share)
        sizes = [len(children.starts) for side in families for children in side]
        counts = iter(np.split(noisy.values, np.cumsum(sizes)))
        sides = [
            _join(
                [
                    _adopt(side.take(np.array([i])), children, next(counts), noisy.sigma)
                    for i, children in enumerate(side_families)
                ]
            )
            for side, side_families in zip(sides, families, strict=True)
        ]

    parts = [(*_ends(side, bool(s), within), side.weights) for s, side in enumerate(sides)]
    parts.append((np.zeros(1), np.zeros(1), np.array([zeros])))
    lows, highs, weights = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(lows)
    order = order[weights[order] > 0]
    return Pieces(lows[order], highs[order], weights[order])
