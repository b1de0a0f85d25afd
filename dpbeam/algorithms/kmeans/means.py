"""Groups of rows round some centres, and the noisy means that one pass over them buys."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dpbeam.algorithms.kmeans.space import Chunk, Space, fixed
from dpbeam.privacy.curator import Curator, Noisy
from dpbeam.privacy.statistics.sums import UNIT, ExactSums, Sums

_MAX_SCALE = 1 << 26
_BLANK_SIGMAS = 3


@dataclass(frozen=True)
class Nearest:
    """Groups rows by their nearest centre. If `clipped`, they are measured from that centre."""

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

    def statistic(self, cap: int) -> Sums:
        return Sums(self.space, self, self.clipped, max_rows=cap)


class Means(NamedTuple):
    """Noisy, and not yet confined to the space."""

    centres: np.ndarray
    errors: np.ndarray
    """The standard deviation of each coordinate's noise."""
    sizes: Noisy
    blanks: np.ndarray
    """Rows without each number, or 0 where noise could explain them."""


def _offsets(
    exact: ExactSums, radius: int, curator: Curator, name: str, epsilon: float
) -> tuple[Noisy, np.ndarray]:
    """Noisy sums of offsets, in the space's units, and noisy counts of blanks."""
    # The sampler's scale has a limit, so a tiny budget takes a coarser fixed point.
    coarse = math.ceil(radius * exact.rows / epsilon / _MAX_SCALE)
    clipped, blank = exact.clipped(radius, coarse)
    noisy = curator.laplace(name, clipped, epsilon)
    blanks, sigma = noisy.values[1] / blank, noisy.sigma / blank
    real = blanks.sum(axis=0) > _BLANK_SIGMAS * sigma * math.sqrt(len(blanks))
    sums = Noisy(noisy.values[0] * coarse / UNIT, noisy.sigma * coarse / UNIT)
    return sums, blanks.clip(0) * real


class Shares(NamedTuple):
    """The ε of each part of one measurement."""

    sizes: float
    numbers: float
    categories: float


def noisy_means(
    query: Nearest, exact: ExactSums, radius: int, curator: Curator, name: str, epsilon: Shares
) -> Means:
    """Each group's mean. `radius` is in fixed point. One row is in one group."""
    space, numbers = query.space, query.space.numbers
    sizes = curator.laplace(f"{name}: sizes", exact.sizes(), epsilon.sizes)
    least = max(float(sizes.sigma), 1.0)
    rows = sizes.values.clip(least)[:, None]
    centres, errors = np.zeros((2, len(rows), space.width))
    blanks = np.zeros((len(rows), numbers))
    if numbers:
        sums, blanks = _offsets(exact, radius, curator, f"{name}: sums", epsilon.numbers)
        filled = (rows - blanks).clip(least)
        centres[:, :numbers] = query.anchors / UNIT + sums.values / filled
        errors[:, :numbers] = sums.sigma / filled
    if space.categories:
        values = curator.laplace(f"{name}: categories", exact.values(), epsilon.categories)
        centres[:, numbers:], errors[:, numbers:] = values.values / rows, values.sigma / rows
    return Means(centres, errors, sizes, blanks)
