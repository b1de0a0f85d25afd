"""A summary for many columns: rows are grouped by the sides of random planes that they lie on.

A noisy prefix tree over such hashes is how Google's LSH coreset works. Here the planes pass
through the noisy mean, since most tables fill only a corner of their bounds.
"""

import math
from dataclasses import dataclass

import numpy as np

from dpbeam.algorithms.kmeans.means import Nearest
from dpbeam.algorithms.kmeans.space import Chunk, Space, fixed
from dpbeam.privacy.curator import Curator
from dpbeam.privacy.statistics.sums import RINGS, ExactSums

_MAX_DEPTH = 10
_MAX_CELLS = 1 << 21
_SPARE_LEVELS = 3


@dataclass(frozen=True, kw_only=True)
class HashTree(Nearest):
    """A group for each leaf of the full tree. `centres` is the one point that all planes share."""

    normals: np.ndarray

    @classmethod
    def grow(
        cls, space: Space, mean: np.ndarray, leaves: float, rng: np.random.Generator
    ) -> "HashTree":
        """Deep enough to give about so many `leaves`, though planes cut unevenly."""
        fitting = int(math.log2(_MAX_CELLS / (RINGS * space.numbers + space.width)))
        depth = max(1, min(round(math.log2(max(leaves, 1))) + _SPARE_LEVELS, _MAX_DEPTH, fitting))
        normals = rng.normal(size=(depth, space.width))
        return cls(space, mean, normals=fixed(normals / np.abs(normals).max()))

    @property
    def groups(self) -> int:
        return 1 << len(self.normals)

    def group_of(self, chunk: Chunk) -> np.ndarray:
        bits = 1 << np.arange(len(self.normals))[::-1]
        return chunk.sides(self.normals, fixed(self.centres)) @ bits


def _cuts(counts: np.ndarray, least: float) -> list[int]:
    """Where each node starts. One is halved while it has the rows for two."""
    half = len(counts) // 2
    if not half or counts.sum() < 2 * least:
        return [0]
    return _cuts(counts[:half], least) + [half + cut for cut in _cuts(counts[half:], least)]


def prune(exact: ExactSums, least: float, curator: Curator, epsilon: float) -> ExactSums:
    """Sums for the nodes that noisy counts choose, of about `least` rows each."""
    noisy = curator.laplace("tree: shape", exact.sizes(), epsilon)
    return exact.merged(_cuts(noisy.values, least))
