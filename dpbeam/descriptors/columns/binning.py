"""The bins of one quantity, and how values are spread inside them."""

import functools
import itertools
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from dpbeam.descriptors.caching import cached_apart
from dpbeam.descriptors.drawing import Chooser

_EXACT = 2.0**52  # past this many steps, every float counts as a point of the lattice
_MANY, _MOST_LOOKED_UP = 10_000, 30_000


@dataclass(frozen=True)
class Lattice:
    """The values that a quantity can take: the multiples of `step`, or any float."""

    step: Fraction | None = None

    def _snap(self, values: np.ndarray, shift: int) -> np.ndarray:
        """The nearest point, moved by `shift` points."""
        if self.step == 1 and not shift:
            return np.rint(values) + 0.0
        with np.errstate(over="ignore"):
            floats = np.nextafter(values, shift * np.inf) if shift else values
            if self.step is None:
                return floats
            steps = np.rint(values / float(self.step))
            points = (steps + shift) * self.step.numerator / self.step.denominator
        return np.where(np.abs(steps) < _EXACT, points + 0.0, floats)

    def nearest(self, values: np.ndarray) -> np.ndarray:
        return self._snap(values, 0)

    def at_least(self, values: np.ndarray) -> np.ndarray:
        nearest = self._snap(values, 0)
        return np.where(nearest >= values, nearest, self._snap(values, 1))

    def above(self, values: np.ndarray) -> np.ndarray:
        nearest = self._snap(values, 0)
        return np.where(nearest > values, nearest, self._snap(values, 1))

    def at_most(self, values: np.ndarray) -> np.ndarray:
        return 0.0 - self.at_least(-values)

    def below(self, values: np.ndarray) -> np.ndarray:
        return 0.0 - self.above(-values)

    def between(self, lows: np.ndarray, highs: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """The point that lies `shares` of the way through each range, both ends included."""
        margin = float(self.step or 0) / 2
        values = (lows - margin) * (1 - shares) + (highs + margin) * shares
        return self.nearest(values).clip(lows, highs)


@dataclass(frozen=True, kw_only=True)
class Binning:
    """Bin i holds the values from `edges[i]` up to the next edge.

    `pieces` are (low, high, weight): sorted, disjoint ranges that say where a bin's rows lie.
    A piece whose ends are equal is one value, such as a spike at 0.
    """

    step: Fraction | None = None
    """Of the lattice that the values lie on."""
    edges: tuple[float, ...] = ()
    pieces: tuple[tuple[float, float, float], ...] = ()
    minimum: float = 0.0
    maximum: float = 0.0

    def __len__(self) -> int:
        return len(self.edges)

    @property
    def lattice(self) -> Lattice:
        return Lattice(self.step)

    def bin_of(self, values: np.ndarray) -> np.ndarray:
        if np.size(values) < _MANY or (bins := self._bin_of_whole) is None:
            return np.searchsorted(self.edges[1:], values, side="right")
        places = np.fmin(np.floor(values) - (self.edges[1] - 1), len(bins) - 1)  # NaN sorts last
        return bins.take(places.clip(0, out=places).astype(np.intp))

    @cached_apart
    def _bin_of_whole(self) -> np.ndarray | None:
        """Of each number from the end of the first bin, if the edges are whole and lie close."""
        edges = np.array(self.edges[1:])
        if not len(edges) or np.abs(edges).max() > _MOST_LOOKED_UP or (edges % 1).any():
            return None
        return np.searchsorted(edges, np.arange(edges[0] - 1, edges[-1] + 1), side="right")

    @functools.cached_property
    def _table(self) -> tuple[np.ndarray, np.ndarray, Chooser]:
        lows, highs, weights = np.array(self.pieces).T.copy()
        return lows, highs, Chooser(weights, np.bincount(self.bin_of(lows), minlength=len(self)))

    def draw(self, bins: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A value from each of `bins`."""
        lows, highs, chooser = self._table
        pieces = chooser.choose(bins, rng)
        values = lows[pieces]
        wide = np.flatnonzero((highs > lows)[pieces])
        values[wide] = self.lattice.between(
            values[wide], highs[pieces[wide]], rng.random(len(wide))
        )
        return values

    def only(self, kept: np.ndarray) -> "Binning":
        """With a run of its pieces."""
        pieces = tuple(itertools.compress(self.pieces, kept))
        lows = np.array([low for low, _, _ in pieces])
        edges = tuple(lows[np.unique(self.bin_of(lows), return_index=True)[1]].tolist())
        return replace(
            self, edges=edges, pieces=pieces, minimum=pieces[0][0], maximum=pieces[-1][1]
        )

    def draw_beside(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """For each value, one from the piece that it is in."""
        lows, highs, _ = self._table
        pieces = np.searchsorted(lows[1:], values, side="right")
        return self.lattice.between(lows[pieces], highs[pieces], rng.random(len(values)))

    def checked(self) -> "Binning":
        bins = self.bin_of(np.array([low for low, _, _ in self.pieces]))
        if list(self.edges) != sorted(self.edges) or len(set(bins.tolist())) != len(self):
            raise ValueError("bins are out of order, or one has no piece")
        return self
