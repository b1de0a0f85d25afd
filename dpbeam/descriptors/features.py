"""Turns rows into short vectors of whole numbers, whose second moments settle a regression."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from dpbeam.descriptors.draft import Draft
from dpbeam.descriptors.expressions import Expression, compute, names_in, parse

UNIT = 256
"""A standard deviation, in fixed point."""
_FAR = 2.5
"""A feature is cut at this multiple of the knee."""
_MATRIX_UNIT = 1_024


@dataclass(frozen=True)
class Feature:
    """An expression in a row's amounts, times an indicator for each of some columns' codes."""

    formula: str = "1"
    codes: tuple[tuple[str, int], ...] = ()
    cuts: tuple[float, ...] = ()
    levels: tuple[float, ...] = ()
    """If given, the expression counts as one of these: the next one from each of `cuts` on."""

    @functools.cached_property
    def expression(self) -> Expression:
        return parse(self.formula)

    @functools.cached_property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*names_in(self.expression), *(n for n, _ in self.codes)]))

    def of(self, rows: Draft) -> np.ndarray:
        """It is not finite where the row has none."""
        values = compute(self.expression, rows.amount)
        if self.levels:
            values = np.array(self.levels)[np.searchsorted(self.cuts, values, "right")] + 0 * values
        for name, code in self.codes:
            values = values * (rows.codes[name] == code)
        return values


@dataclass(frozen=True)
class FeatureMap:
    """Standardises features, whitens them, and clips each row's norm. It is public.

    Sums are taken of whole numbers that floats hold exactly. So a row's vector never depends on
    the rows beside it, or on how a library orders its additions.
    """

    features: Sequence[Feature]
    centres: np.ndarray = field(repr=False)
    scales: np.ndarray = field(repr=False)
    whitening: np.ndarray = field(repr=False)
    radius: float
    """In standard deviations."""
    knees: np.ndarray = field(repr=False)
    """Past its own, a feature grows as a square root, so no far value uses up its row's norm."""

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for own in self.features for name in own.columns))

    def places_of(self, name: str) -> list[int]:
        """Of the features that read this column alone."""
        return [place for place, own in enumerate(self.features) if own.columns == (name,)]

    def standardise(self, place: int, values: np.ndarray) -> np.ndarray:
        """One feature's, in fixed point. A row that has none gets the mean."""
        with np.errstate(all="ignore"):
            values = values - self.centres[place]
            values *= 1 / self.scales[place]
            values = values.astype(np.float32)
            values[~np.isfinite(values)] = 0
            knee = np.float32(self.knees[place])
            values = values.clip(-_FAR * knee, _FAR * knee, out=values)
            values *= UNIT / np.sqrt(np.sqrt(1 + np.square(values / knee)))
        return np.rint(values, out=values)

    def standardised(self, rows: Draft, places: Iterable[int] | None = None) -> np.ndarray:
        """A line for each feature, or for those at these places."""
        places = list(range(len(self.features)) if places is None else places)
        lines = np.empty((len(places), rows.rows), np.float32)
        for line, place in zip(lines, places, strict=True):
            line[:] = self.standardise(place, self.features[place].of(rows))
        return lines

    def products(self, standardised: np.ndarray) -> np.ndarray:
        """The mean of each two lines' product, in standard deviations."""
        lines = standardised.astype(float)
        return lines @ lines.T / (lines.shape[1] * UNIT**2)

    def clipped(self, standardised: np.ndarray) -> np.ndarray:
        """Whitened and with a constant last, in fixed point. No row's norm is above `radius`."""
        points = np.full((len(standardised) + 1, standardised.shape[1]), float(UNIT * _MATRIX_UNIT))
        np.matmul(np.rint(self.whitening * _MATRIX_UNIT), standardised, out=points[:-1])
        points *= 1 / _MATRIX_UNIT
        np.trunc(points, out=points)
        norms = np.sqrt(np.einsum("fr,fr->r", points, points) + 1)
        points *= (self.radius * UNIT / norms).clip(max=1)
        return np.trunc(points, out=points)
