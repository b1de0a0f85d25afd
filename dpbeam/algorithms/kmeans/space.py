"""The space that rows are clustered in.

A number is scaled from its bounds to [-1, 1]. A category is 1 in its value's direction, and 0 in
the others. Rows are held as `points`: an int16 matrix with a line for each column of the table,
numbers first. Centres are floats, with a line for each centre and a place for each direction.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from dpbeam.algorithms.kmeans.axes import BLANK, UNIT, CategoryAxis, RangeAxis
from dpbeam.algorithms.pgm.simplex import onto_simplex
from dpbeam.descriptors import storage
from dpbeam.descriptors.header import Field

_CHUNK_CELLS = 1 << 18


def fixed(centres: np.ndarray) -> np.ndarray:
    """Whole numbers, held as floats so that BLAS multiplies them.

    Their products stay under 2**53, so they are exact in any order. That is why a row's cluster
    cannot depend on the rows beside it, or on the machine.
    """
    return np.rint(centres * UNIT)


@dataclass(frozen=True)
class Space:
    ranges: tuple[RangeAxis, ...]
    categories: tuple[CategoryAxis, ...]
    names: tuple[str, ...]
    """Of all the axes, in the table's order."""

    @property
    def axes(self) -> tuple[RangeAxis | CategoryAxis, ...]:
        return (*self.ranges, *self.categories)

    @property
    def fields(self) -> list[Field]:
        return [Field(axis.name, axis.column.stored) for axis in self.axes]

    @property
    def numbers(self) -> int:
        return len(self.ranges)

    @functools.cached_property
    def blocks(self) -> list[slice]:
        """Where each category lies in a centre."""
        ends = np.cumsum([self.numbers, *(axis.size for axis in self.categories)]).tolist()
        return list(map(slice, ends[:-1], ends[1:]))

    @property
    def width(self) -> int:
        return self.blocks[-1].stop if self.categories else self.numbers

    @property
    def middle(self) -> np.ndarray:
        return self.confine(np.zeros((1, self.width)))

    def confine(self, centres: np.ndarray) -> np.ndarray:
        """The nearest centres that some rows could have."""
        centres = centres.astype(float)
        centres[:, : self.numbers] = centres[:, : self.numbers].clip(-1, 1)
        for block in self.blocks:
            centres[:, block] = onto_simplex(centres[:, block])
        return centres

    def encode(self, batch: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray]:
        """The points, and the flaw of each cell."""
        pairs = [axis.encode(storage.column_of(batch, axis.name)) for axis in self.axes]
        points, flaws = map(np.stack, zip(*pairs, strict=True))
        return points, flaws

    def dense(self, points: np.ndarray) -> np.ndarray:
        """Points in the form of centres. A blank number is NaN."""
        numbers, rows = points[: self.numbers].T, points.shape[1]
        dense = np.zeros((rows, self.width))
        dense[:, : self.numbers] = np.where(numbers == BLANK, np.nan, numbers / UNIT)
        for block, codes in zip(self.blocks, points[self.numbers :], strict=True):
            dense[np.arange(rows), block.start + codes.astype(np.intp)] = 1
        return dense

    def chunks(self, points: np.ndarray, centres: int, least: int = 256) -> Iterator["Chunk"]:
        """Pieces whose products with so many centres fit the processor's cache."""
        rows = max(_CHUNK_CELLS // (len(points) + centres), least)
        for start in range(0, points.shape[1], rows):
            yield Chunk(self, points[:, start : start + rows])


class Chunk:
    """Some points, ready for arithmetic. A blank number counts as 0, and `blanks` marks it."""

    def __init__(self, space: Space, points: np.ndarray) -> None:
        self.space, self.codes = space, points[space.numbers :].astype(np.intp)
        self.numbers = points[: space.numbers].astype(float)
        blanks = points[: space.numbers] == BLANK
        self.blanks = blanks if blanks.any() else None
        if self.blanks is not None:
            self.numbers[blanks] = 0

    def _scores(self, weights: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """For each row and line: the row's product with `weights`, plus all its `levels` but
        those of the row's blanks."""
        numbers = self.space.numbers
        scores = self.numbers.T @ weights[:, :numbers].T
        scores += levels.sum(axis=1)
        if self.blanks is not None:
            scores -= self.blanks.T @ levels[:, :numbers].T
        for block, codes in zip(self.space.blocks, self.codes, strict=True):
            scores += (UNIT * weights[:, block].T).take(codes, axis=0)
        return scores

    def nearest(self, centres: np.ndarray) -> np.ndarray:
        """Each row's nearest centre, in the columns that the row has. `centres` are `fixed`."""
        return self._scores(-2 * centres, centres**2).argmin(axis=1)

    def squared_distances(self, centres: np.ndarray) -> np.ndarray:
        own = (self.numbers**2).sum(axis=0) + len(self.codes) * UNIT**2
        return (self._scores(-2 * centres, centres**2) + own[:, None]) / UNIT**2

    def sides(self, normals: np.ndarray, through: np.ndarray) -> np.ndarray:
        """Whether each row is above each plane. A blank lies on them all. Both are `fixed`."""
        return self._scores(normals, -normals * through) > 0
