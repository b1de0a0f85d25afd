"""What each attribute of a descriptor can be released as."""

import functools
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from dpbeam.descriptors.columns.base import Attribute, Column
from dpbeam.descriptors.dataset import DatasetDescriptor

_CELLS_OF_BINS = 8


@dataclass(frozen=True)
class Axis:
    """One attribute, before it is known which of its doubtful codes have rows."""

    column: Column
    attribute: Attribute
    bins: int
    """The first so many codes have an order. A category has one only if it has two values."""

    @classmethod
    def all_of(cls, descriptor: DatasetDescriptor) -> list["Axis"]:
        axes = []
        for column in descriptor.columns:
            counts = [len(binning) for binning in column.binnings] or [0]
            if len(column.values or ()) == 2:
                counts = [2 * (not column.missing)]
            axes += [cls(column, *pair) for pair in zip(column.attributes, counts, strict=False)]
        return axes

    @property
    def name(self) -> str:
        return self.attribute.name

    @property
    def title(self) -> str:
        return repr(self.column.name) + " (time of day)" * (self.name != self.column.name)

    def positions(self) -> np.ndarray:
        """Each code's place in the order, from -1 to 1. One that has none is in the middle."""
        places = np.zeros(self.attribute.size)
        if self.bins > 1:
            places[: self.bins] = np.linspace(-1, 1, self.bins)
        for code, target in self.attribute.replaced.items():
            places[code] = 0 if target is None else places[target]
        return places

    def cells(self, most: int) -> np.ndarray:
        """Each code's cell in a coarse count, in which a doubtful or replaced code is alone."""
        codes = np.arange(self.attribute.size)
        cells = np.where(
            codes < self.bins,
            codes * _CELLS_OF_BINS // max(self.bins, 1),
            _CELLS_OF_BINS + codes % most,
        )
        alone = sorted({*self.attribute.doubtful, *self.attribute.replaced})
        cells[alone] = cells.max() + 1 + np.arange(len(alone))
        return np.unique(cells, return_inverse=True)[1]

    def declared_codes(self) -> set[int]:
        """The doubtful codes that the schema asks for: all but a blank that it does not mention."""
        blank = int(self.column.encode(pa.nulls(1, pa.string()))[0][0])
        return set(self.attribute.doubtful) - ({blank} if not self.column.nullable else set())

    def levels(self, present: Collection[int]) -> "Levels":
        """`present` are the doubtful codes to release."""
        attribute = self.attribute
        codes = [
            code
            for code in range(attribute.size)
            if code not in attribute.replaced
            and (code not in attribute.doubtful or code in present)
        ]
        return Levels(self, np.array(codes or [max(attribute.doubtful)]))


@dataclass(frozen=True)
class Levels:
    """The codes that may come out, numbered from 0. The bins come first."""

    axis: Axis
    codes: np.ndarray

    def __len__(self) -> int:
        return len(self.codes)

    @functools.cached_property
    def of_code(self) -> np.ndarray:
        """Each code's level, or `len(self)` if it has none."""
        levels = np.full(self.axis.attribute.size, len(self))
        levels[self.codes] = np.arange(len(self))
        for code, target in self.axis.attribute.replaced.items():
            if target is not None:
                levels[code] = levels[target]
        return levels
