"""One pass: exact counts and sums for groups of rows, and the noisy means that they buy."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from dpbeam.algorithms.kmeans.axes import UNIT
from dpbeam.algorithms.kmeans.space import Chunk, Space, fixed
from dpbeam.privacy.curator import Curator, Noisy

Exact = tuple[np.ndarray, ...]
"""Integer arrays that add up over any division of the rows."""

RINGS = 14
_RING_RATIO = 2**0.5
_WHOLE = 1 << 10
"""A weight of 1, in fixed point."""
_MAX_SCALE = 1 << 26
_BLANK_SIGMAS = 3


class Query(Protocol):
    """What a pass counts. It is public, or made from noisy answers."""

    def zeros(self) -> Exact: ...

    def add(self, exact: Exact, points: np.ndarray) -> None: ...


class ExactSums(NamedTuple):
    """Each has a line for each group."""

    counts: np.ndarray
    """Rows, by ring."""
    offsets: np.ndarray
    """Sums of the rows' offsets from their anchor, by ring and number column."""
    blanks: np.ndarray
    """Rows without a value, by number column."""
    values: np.ndarray
    """Rows with each value of each category."""

    def __repr__(self) -> str:
        return "ExactSums(private)"


def ring_edges(numbers: int) -> np.ndarray:
    """Rising L1 lengths. The last is the longest that any offset can have."""
    return np.ceil(2 * UNIT * numbers / _RING_RATIO ** np.arange(RINGS)[::-1]).astype(np.int64)


@dataclass(frozen=True)
class Sums:
    """Groups rows by their nearest centre.

    If `clipped`, numbers are summed as offsets from that centre, and apart for each ring of L1
    length. A radius to clip at can then be chosen after the pass. Otherwise the anchor is 0.
    """

    space: Space
    centres: np.ndarray
    clipped: bool = True

    @property
    def groups(self) -> int:
        return len(self.centres)

    @property
    def anchors(self) -> np.ndarray:
        """In fixed point: a line for each group, or one for all."""
        return fixed(self.centres[:, : self.space.numbers]).clip(-UNIT, UNIT) * self.clipped

    def group_of(self, chunk: Chunk) -> np.ndarray:
        return chunk.nearest(fixed(self.centres))

    def zeros(self) -> ExactSums:
        numbers, rings = self.space.numbers, RINGS if self.clipped else 1
        shapes = [(rings,), (rings, numbers), (numbers,), (self.space.width - numbers,)]
        return ExactSums(*(np.zeros((self.groups, *shape), np.int64) for shape in shapes))

    def _ring_of(self, offsets: np.ndarray, blanks: np.ndarray | None) -> np.ndarray:
        """A row with blanks is placed as if they were as far off as its other numbers."""
        numbers = self.space.numbers
        lengths = np.abs(offsets).sum(axis=0).astype(np.int64)
        if blanks is not None:
            lengths = -(-lengths * numbers // (numbers - blanks.sum(axis=0)).clip(1))
        return np.searchsorted(ring_edges(numbers), lengths)

    def add(self, exact: Exact, points: np.ndarray) -> None:
        counts, sums, blanks, values = exact
        space, anchors = self.space, self.anchors.T
        for chunk in space.chunks(points, len(self.centres), max(counts.size, 256)):
            cells = groups = self.group_of(chunk)
            offsets = chunk.numbers
            if self.clipped:
                offsets = offsets - (
                    anchors.take(groups, axis=1) if anchors.shape[1] > 1 else anchors
                )
                if chunk.blanks is not None:
                    offsets[chunk.blanks] = 0
                cells = groups * RINGS + self._ring_of(offsets, chunk.blanks)
            counts += np.bincount(cells, minlength=counts.size).reshape(counts.shape)
            for place, line in enumerate(offsets):
                total = np.bincount(cells, line, counts.size)
                sums[:, :, place] += total.astype(np.int64).reshape(counts.shape)
            for place, line in enumerate(() if chunk.blanks is None else chunk.blanks):
                blanks[:, place] += np.bincount(groups[line], minlength=self.groups)
            for block, codes in zip(space.blocks, chunk.codes, strict=True):
                np.add.at(values, (groups, block.start - space.numbers + codes), 1)


class Means(NamedTuple):
    """Noisy, and not yet confined to the space."""

    centres: np.ndarray
    errors: np.ndarray
    """The standard deviation of each coordinate's noise."""
    sizes: Noisy
    blanks: np.ndarray
    """Rows without each number, or 0 where noise could explain them."""


def _offsets(
    exact: ExactSums, edges: np.ndarray, radius: int, curator: Curator, name: str, epsilon: float
) -> tuple[Noisy, np.ndarray]:
    """Noisy sums of offsets, in the space's units, and noisy counts of blanks.

    A ring beyond the radius is scaled down to it. A row with b blanks in p numbers then has an
    offset of at most radius·(p - b)/p, and each blank counts for radius/p. So one row moves the
    whole by at most `radius` in L1, and by 1 more for each of its p cells if sums are rounded.
    """
    numbers = exact.blanks.shape[1]
    weights, blank = np.minimum(_WHOLE, _WHOLE * radius // edges), _WHOLE * radius // numbers
    total = np.stack([np.einsum("grp,r->gp", exact.offsets, weights), exact.blanks * blank])
    # The sampler's scale has a limit, so a tiny budget takes a coarser fixed point.
    coarse = math.ceil(radius * curator.grant.rows / epsilon / _MAX_SCALE)
    rounds = coarse > 1 or len(edges) > 1
    sensitivity = -(-radius // coarse) + numbers * rounds
    noisy = curator.laplace(name, total // (_WHOLE * coarse), epsilon, sensitivity=sensitivity)
    blanks, sigma = (x * _WHOLE * coarse / blank for x in (noisy.values[1], noisy.sigma))
    real = blanks.sum(axis=0) > _BLANK_SIGMAS * sigma * math.sqrt(len(blanks))
    sums = Noisy(noisy.values[0] * coarse / UNIT, noisy.sigma * coarse / UNIT)
    return sums, blanks.clip(0) * real


class Shares(NamedTuple):
    """The ε of each part of one measurement."""

    sizes: float
    numbers: float
    categories: float


def noisy_means(
    query: Sums, exact: ExactSums, radius: int, curator: Curator, name: str, epsilon: Shares
) -> Means:
    """Each group's mean. `radius` is in fixed point. One row is in one group."""
    space, numbers = query.space, query.space.numbers
    sizes = curator.laplace(f"{name}: sizes", exact.counts.sum(axis=1), epsilon.sizes)
    least = max(float(sizes.sigma), 1.0)
    rows = sizes.values.clip(least)[:, None]
    centres, errors = np.zeros((2, len(rows), space.width))
    blanks = np.zeros((len(rows), numbers))
    if numbers:
        edges = ring_edges(numbers) if query.clipped else np.array([UNIT * numbers])
        sums, blanks = _offsets(exact, edges, radius, curator, f"{name}: sums", epsilon.numbers)
        filled = (rows - blanks).clip(least)
        centres[:, :numbers] = query.anchors / UNIT + sums.values / filled
        errors[:, :numbers] = sums.sigma / filled
    if space.categories:
        values = curator.laplace(
            f"{name}: categories", exact.values, epsilon.categories, sensitivity=len(space.blocks)
        )
        centres[:, numbers:], errors[:, numbers:] = values.values / rows, values.sigma / rows
    return Means(centres, errors, sizes, blanks)
