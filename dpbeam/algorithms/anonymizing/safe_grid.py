"""Safe mode's public grid: each column's cells, from the schema alone."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from dpbeam.algorithms.anonymizing.roles import Roles
from dpbeam.descriptors.axes import Quantity, Words
from dpbeam.descriptors.columns.base import AsText
from dpbeam.descriptors.columns.category import CategoryColumn
from dpbeam.descriptors.hierarchy import ANYTHING
from dpbeam.errors import UserError

_DEFAULT_BINS = 10


@dataclass(frozen=True)
class Bins:
    """Equal steps across a declared range, then one cell for blanks."""

    axis: Quantity
    starts: np.ndarray
    ends: np.ndarray

    @classmethod
    def of(cls, axis: Quantity) -> "Bins":
        assert axis.low is not None and axis.high is not None
        low, high, bins = axis.low, axis.high, axis.bins or _DEFAULT_BINS
        if axis.kind == "float":
            steps = np.linspace(low, high, bins + 1)[1:-1]
            starts = np.unique([low, *(float(f"{edge:.12g}") for edge in steps)])
            starts = starts[(starts >= low) & ((starts < high) | (starts == low))]
            return cls(axis, starts, np.append(starts[1:], high))
        # From 0 to 100 in ten bins, people expect 0 to 9 first, and 90 to 100 last.
        points = high - low + 1
        step = (points - 1) / bins if points > bins + 1 and (points - 1) % bins == 0 else 0
        starts = np.unique(low + np.floor(np.arange(bins) * (step * bins or points) / bins))
        return cls(axis, starts, np.append(starts[1:] - 1, high))

    def __len__(self) -> int:
        return len(self.starts) + 1

    def encode(self, column: pa.Array) -> np.ndarray:
        values = self.axis.read(column)
        codes = np.searchsorted(self.starts[1:], values, side="right")
        return np.where(np.isnan(values), len(self.starts), codes)

    def labels(self, as_text: AsText) -> list[pa.Array]:
        return [self.axis.write(np.append(e, np.nan), as_text) for e in (self.starts, self.ends)]


class Categories:
    """Each declared value, or its parent in a hierarchy; then blanks; then all other values."""

    def __init__(self, axis: Words) -> None:
        self._axis = axis
        if axis.hierarchy:
            paths = axis.hierarchy.paths
            names = {value: path[max(len(path) - 2, 0)] for value, path in paths.items()}
        else:
            names = {value: value for value in axis.values or () if value not in axis.missing}
        self._labels = list(dict.fromkeys([*names.values(), None, ANYTHING]))
        place = {label: n for n, label in enumerate(self._labels)}
        self._cell_of = np.array([place[label] for label in (*names.values(), None, ANYTHING)])
        self._values = CategoryColumn(
            name=axis.name,
            values=tuple(names),
            declared=True,
            ignore_case={value.lower() for value in names} <= {"true", "false"},
        )

    def __len__(self) -> int:
        return len(self._labels)

    def encode(self, column: pa.Array) -> np.ndarray:
        return self._cell_of[self._values.encode(self._axis.read(column))[0]]

    def labels(self, as_text: AsText) -> list[pa.Array]:
        return [pa.array(self._labels, pa.string())] * 2


def dimension_of(roles: Roles, name: str) -> Bins | Categories:
    axis = roles.axis(name)
    if isinstance(axis, Words) and (axis.values or axis.hierarchy):
        return Categories(axis)
    if isinstance(axis, Quantity) and axis.low is not None and axis.high is not None:
        return Bins.of(axis)
    raise UserError(
        f"Safe mode publishes only the cells of a grid that is fixed beforehand, and {name!r} has "
        "none. Declare it in a schema: a number or date with min and max (and perhaps bins), or a "
        "category with its values."
    )
