"""Exact integers, sealed with how far one unit can move them. Only the curator opens them.

Each operation derives its result's sensitivity, so no caller states one.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Sensitivity(NamedTuple):
    """The most that one unit moves some values: in all, in L2, and in any one of them."""

    l1: int
    l2_squared: int
    linf: int

    @classmethod
    def of_histogram(cls, mass: int) -> "Sensitivity":
        """A unit adds at most `mass`, perhaps all to one cell."""
        return cls(mass, mass**2, mass)

    @classmethod
    def of_norm(cls, norm: int, size: int) -> "Sensitivity":
        """A unit adds a vector of `size` values, whose L2 norm is at most `norm`."""
        return cls(math.ceil(norm * math.sqrt(size)), norm**2, norm)


class Exact:
    """An array of counts or scores that has not paid for its release. Its shape is public."""

    def __init__(self, values: np.ndarray, sensitivity: Sensitivity) -> None:
        if values.dtype.kind not in "iu":
            raise TypeError("noise is added to integers only; turn real values to fixed point")
        self._values, self.sensitivity = values.astype(np.int64, copy=False), sensitivity

    @classmethod
    def histogram(cls, counts: np.ndarray, mass: int) -> "Exact":
        return cls(counts, Sensitivity.of_histogram(mass))

    @classmethod
    def concatenate(cls, parts: Sequence["Exact"]) -> "Exact":
        """End to end, as one vector."""
        l1, l2_squared, linf = zip(*(part.sensitivity for part in parts), strict=True)
        values = np.concatenate([part._values.ravel() for part in parts])
        return cls(values, Sensitivity(sum(l1), sum(l2_squared), max(linf)))

    def __repr__(self) -> str:
        return f"Exact(shape={self.shape})"

    def __len__(self) -> int:
        return len(self._values)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._values.shape

    def __getitem__(self, places: slice | np.ndarray) -> "Exact":
        """Some of the values, each at most once."""
        if not isinstance(places, slice):
            places = np.arange(len(self))[places]
            if len(places) and np.bincount(places).max() > 1:
                raise ValueError("a value that is taken twice would move twice")
        values, (l1, l2_squared, linf) = self._values[places], self.sensitivity
        norms = min(l1, values.size * linf), min(l2_squared, values.size * linf**2)
        return Exact(values, Sensitivity(*norms, linf))

    def __sub__(self, public: np.ndarray) -> "Exact":
        return Exact(self._values - np.broadcast_to(public, self.shape), self.sensitivity)

    def __mul__(self, weights: np.ndarray | int) -> "Exact":
        most, (l1, l2_squared, linf) = int(np.abs(weights).max(initial=0)), self.sensitivity
        values = self._values * np.broadcast_to(weights, self.shape)
        return Exact(values, Sensitivity(l1 * most, l2_squared * most**2, linf * most))

    def with_zero(self) -> "Exact":
        """With a constant 0 at the end."""
        return Exact(np.append(self._values, 0), self.sensitivity)

    def regroup(self, groups: np.ndarray, size: int) -> "Exact":
        """The sum of each of `size` groups. `groups` has each value's own."""
        totals = np.zeros(size, np.int64)
        np.add.at(totals, np.broadcast_to(groups, self.shape).ravel(), self._values.ravel())
        return Exact.histogram(totals, self.sensitivity.l1)

    def total(self) -> "Exact":
        return Exact.histogram(np.array([self._values.sum()]), self.sensitivity.l1)
