"""Rows as they are shuffled: a byte for each cell's bin and, in a survey, a weight."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dpbeam.descriptors import storage
from dpbeam.descriptors.axes import numbers_of
from dpbeam.descriptors.parsing.cells import Cells

_HEAVIEST = 1e100
"""Products of totals must not overflow."""


def read_weights(column: pa.Array, decimal_mark: str) -> np.ndarray:
    """Survey weights. One that is negative, or no number, is 0."""
    texts, places = storage.distinct_cells(column, trim=True)
    weights = np.nan_to_num(numbers_of(Cells(texts), decimal_mark), posinf=0)
    return weights.clip(0, _HEAVIEST).take(places)


class Block(NamedTuple):
    codes: np.ndarray
    """A line for each column."""
    weights: np.ndarray | None = None

    @property
    def rows(self) -> int:
        return self.codes.shape[1]

    def take(self, rows: np.ndarray | slice) -> "Block":
        return Block(self.codes[:, rows], None if self.weights is None else self.weights[rows])

    @classmethod
    def join(cls, blocks: Sequence["Block"]) -> "Block":
        weights = [block.weights for block in blocks if block.weights is not None]
        codes = np.concatenate([block.codes for block in blocks], axis=1)
        return cls(codes, np.concatenate(weights) if weights else None)

    def to_bytes(self) -> bytes:
        return (b"" if self.weights is None else self.weights.tobytes()) + self.codes.tobytes()

    @classmethod
    def from_bytes(cls, data: bytes, width: int, weighted: bool) -> "Block":
        rows = len(data) // (width + 8 * weighted)
        codes = np.frombuffer(data, np.uint8, offset=8 * rows * weighted).reshape(width, rows)
        return cls(codes, np.frombuffer(data, np.float64, rows) if weighted else None)
