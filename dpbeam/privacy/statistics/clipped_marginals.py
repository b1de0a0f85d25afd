"""Marginals in which each person is clipped in the L2 norm, at a radius that is chosen later.

A person's M rows seldom fall in one cell, so their norm is often far under M. People are counted
apart by the ring that their norm lies in, and a radius then scales each outer ring down.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dpbeam.descriptors.clipping import FULL
from dpbeam.descriptors.header import Field
from dpbeam.privacy.bounding import BoundedTable
from dpbeam.privacy.exact import Exact, Sensitivity
from dpbeam.privacy.statistics.base import DenseStatistic
from dpbeam.privacy.statistics.contingency import MarginalTable, shape_of
from dpbeam.privacy.statistics.encoders import RowCodes

_RINGS_AN_OCTAVE = 3


def radii_of(max_rows: int) -> np.ndarray:
    """The outer edge of each ring. No norm passes the last, and a full person's none under √M."""
    steps = np.arange(np.log2(max_rows) * _RINGS_AN_OCTAVE / 2 + 1)
    return np.unique(np.ceil(max_rows * 2 ** (-steps / _RINGS_AN_OCTAVE)).astype(np.int64))


class ExactRings:
    def __init__(self, table: MarginalTable, counts: np.ndarray, max_rows: int) -> None:
        self.table, self.radii, self._max_rows = table, radii_of(max_rows), max_rows
        self._counts = counts.reshape(len(self.radii), -1)

    def people(self) -> Exact:
        """A line for each marginal, of the people in each ring."""
        counts = self._counts[:, self.table.length :].T
        return Exact(counts, Sensitivity(len(counts), len(counts), 1))

    def clipped(self, index: int, ring: int) -> Exact:
        """One marginal times FULL, in which nobody's norm is past this ring."""
        radius = int(self.radii[ring])
        weights = np.minimum(FULL * radius // self.radii, FULL)
        counts = sum(
            w * self.table.view(own, index) for w, own in zip(weights, self._counts, strict=True)
        )
        most = FULL * radius
        return Exact(np.asarray(counts), Sensitivity(FULL * self._max_rows, most**2, most))


@dataclass(frozen=True)
class ClippedMarginals(DenseStatistic):
    table: MarginalTable
    encoder: RowCodes

    @property
    def fields(self) -> Sequence[Field]:
        return self.encoder.fields

    @property
    def _length(self) -> int:
        return len(radii_of(self.max_rows)) * (self.table.length + len(self.table.cliques))

    def _add(self, accumulator: np.ndarray, table: BoundedTable) -> None:
        columns, radii, own = self.encoder(table), radii_of(self.max_rows), self.table
        counts = accumulator.reshape(len(radii), -1)
        for index, (clique, start, size) in enumerate(
            zip(own.cliques, own.starts, own.cells, strict=True)
        ):
            cells = np.ravel_multi_index([columns[a] for a in clique], shape_of(clique, own.sizes))
            pairs, rows = np.unique(table.owners * size + cells, return_counts=True)
            rings = np.searchsorted(radii**2, np.bincount(pairs // size, rows**2, len(table.held)))
            np.add.at(counts, (rings[pairs // size], start + pairs % size), rows)
            counts[:, own.length + index] += np.bincount(rings, minlength=len(radii))

    def _sealed(self, counts: np.ndarray) -> ExactRings:
        return ExactRings(self.table, counts, self.max_rows)
