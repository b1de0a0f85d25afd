"""The sum of each row's features times themselves: the matrix that a regression is solved from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dpbeam.descriptors.columns.base import Column
from dpbeam.descriptors.derivations import Gap
from dpbeam.descriptors.draft import Draft
from dpbeam.descriptors.features import UNIT, FeatureMap
from dpbeam.descriptors.header import Field
from dpbeam.descriptors.weighting import STEPS, Weighting
from dpbeam.privacy.bounding import BoundedTable
from dpbeam.privacy.exact import Exact, Sensitivity
from dpbeam.privacy.statistics.base import DenseStatistic
from dpbeam.privacy.statistics.encoders import distinct_draft, draft_of, fields_of

_ON_DIAGONAL, OFF_DIAGONAL = 5, 7
"""An entry off the diagonal stands for two, so it may weigh up to √2 times as much."""
_STEPS_A_UNIT = 8_192
"""Sums are divided so that one unit moves them about this far, which keeps the noise drawable."""
_CHUNK_ROWS = 4_096


def _weights(size: int) -> np.ndarray:
    return np.where(np.eye(size), _ON_DIAGONAL, OFF_DIAGONAL)[np.triu_indices(size)]


def as_matrix(entries: np.ndarray) -> np.ndarray:
    """From the values that `SecondMoments` seals, in proportion."""
    size = math.isqrt(2 * len(entries))
    matrix = np.zeros((size, size))
    matrix[np.triu_indices(size)] = entries / _weights(size)
    return matrix + np.triu(matrix, 1).T


def _as_modelled(column: Column, draft: Draft) -> Draft:
    """An amount counts as the nearest that could come out."""
    if not (column.binned and column.binned.binning):
        return draft
    lows, highs, _ = column.binned.pieces
    amounts = draft.amounts[column.name].clip(lows[0], highs[-1])
    return Draft(draft.columns, draft.codes, {column.name: amounts}, draft.rows)


@dataclass(frozen=True)
class SecondMoments(DenseStatistic):
    """The upper triangle of Σ z zᵀ. A row's z zᵀ has a Frobenius norm of at most radius²."""

    space: FeatureMap
    columns: Sequence[Column]
    """Those that the features read, themselves or through `gaps`."""
    gaps: Sequence[Gap] = ()
    weighting: Weighting | None = None

    @property
    def fields(self) -> Sequence[Field]:
        return [*fields_of(self.columns), *([self.weighting.field] if self.weighting else [])]

    @property
    def _length(self) -> int:
        return len(_weights(len(self.space.features) + 1))

    def _source(self, name: str, table: BoundedTable) -> tuple[Draft, np.ndarray]:
        """Some cells of a column or a gap, and each row's place among them."""
        columns = {column.name: column for column in self.columns}
        if name in columns:
            distinct, places = distinct_draft(columns[name], table)
            return _as_modelled(columns[name], distinct), places.astype(np.intp)
        (gap,) = (gap for gap in self.gaps if gap.column.name == name)
        rows = draft_of(map(columns.__getitem__, gap.formula.columns[1:]), table)
        own = Draft(
            {name: gap.column}, {name: gap.encode(rows)}, {name: gap.amounts(rows)}, rows.rows
        )
        return _as_modelled(gap.column, own), np.arange(rows.rows)

    def _add(self, accumulator: np.ndarray, table: BoundedTable) -> None:
        space, count = self.space, len(table.rows)
        sources, lines = {name: self._source(name, table) for name in space.columns}, []
        for place, feature in enumerate(space.features):
            (cells, places), *others = map(sources.__getitem__, feature.columns)
            if others:
                cells, places = cells.take(places), np.arange(count)
                for own, own_places in others:
                    cells.columns = {**cells.columns, **own.columns}
                    cells.update(own.take(own_places))
            lines.append((space.standardise(place, feature.of(cells)), places))
        weights = self.weighting.encode(table.rows) if self.weighting else None
        upper = np.triu_indices(len(lines) + 1)
        for first in range(0, count, _CHUNK_ROWS):
            rows = slice(first, first + _CHUNK_ROWS)
            points = space.clipped(np.stack([own.take(places[rows]) for own, places in lines]))
            weighted = points if weights is None else points * weights[rows]
            accumulator += (weighted @ points.T)[upper].astype(np.int64)

    @property
    def _mass(self) -> int:
        return self.max_rows * (STEPS if self.weighting else 1)

    @property
    def _norm(self) -> float:
        return _ON_DIAGONAL * self._mass * (self.space.radius * UNIT) ** 2

    @property
    def step(self) -> float:
        """What 1 in `as_matrix` stands for: in variances, of a unit that adds the most it may."""
        return math.ceil(self._norm / _STEPS_A_UNIT) / (self._mass * UNIT**2)

    def _sealed(self, counts: np.ndarray) -> Exact:
        norm, divisor = self._norm, math.ceil(self._norm / _STEPS_A_UNIT)
        entries = counts.astype(object) * _weights(len(self.space.features) + 1).astype(object)
        # Rounding down moves the change in each entry by less than 1.
        most = math.ceil(norm / divisor + math.sqrt(len(counts)))
        return Exact((entries // divisor).astype(np.int64), Sensitivity.of_norm(most, len(counts)))
