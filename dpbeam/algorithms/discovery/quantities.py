"""The bins of each number or date column, and whether its numbers are codes or quantities."""

import dataclasses
import functools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from dpbeam.algorithms.discovery import binning
from dpbeam.algorithms.discovery.quantiles import Pieces, Range, locate_rows
from dpbeam.algorithms.discovery.smoothing import smoothed
from dpbeam.algorithms.stage import Results
from dpbeam.descriptors.columns.base import Column
from dpbeam.descriptors.columns.binned import BinnedColumn
from dpbeam.descriptors.columns.binning import Binning
from dpbeam.descriptors.parsing.cells import Cells
from dpbeam.descriptors.profile import DEFAULT_BINS, ColumnProfile
from dpbeam.privacy.curator import Curator
from dpbeam.privacy.exact import Exact
from dpbeam.privacy.statistics.magnitudes import ExactHistogram

_ROWS_A_SIGMA = 500
"""Quantiles take what they may, until one count of all rows would be this precise."""
_UNLISTED_SHARE = 0.15
_UNLISTED_SIGMAS = 3.5
_NEARLY_ALL = 0.9
_CODE_SPACING, _CODES_SHARE = 20, 0.1
_MEASURES = re.compile(
    "amount|balance|cost|distance|duration|fare|fee|gain|height|income|length|loss|mile|minute|pay"
    "|price|rent|salary|second|size|time|total|wage|weight",
    re.IGNORECASE,
)
"""The distances of a few routes look just like codes. Only the name tells them apart."""


@dataclass(frozen=True, kw_only=True)
class Planner:
    """What the budget and a noisy count of the rows allow."""

    rows: int
    sigma_of_values: float
    sigma_of_marginals: float
    least_rho: float
    most_rho: float

    def rho(self, quantities: int) -> float:
        wanted = quantities * (_ROWS_A_SIGMA / max(self.rows, 1)) ** 2 / 2
        return min(max(wanted, self.least_rho), self.most_rho)

    def bins(self, listed_values: int | None) -> int:
        return binning.affordable_bins(self.rows, self.sigma_of_marginals, listed_values)


@dataclass
class _Quantity:
    """One binning to learn: the values already released, and a histogram of all other rows."""

    name: str
    within: Range
    values: np.ndarray
    counts: np.ndarray
    unlisted: ExactHistogram = dataclasses.field(repr=False)
    ranges: Pieces = dataclasses.field(default_factory=Pieces.empty)
    may_be_code: bool = False
    is_list: bool = False
    """Whether only `values` come out."""


def _quantity(
    profile: ColumnProfile,
    column: BinnedColumn,
    part: int,
    found: Mapping[str, int],
    rest: Callable[[str, Sequence[str]], ExactHistogram],
) -> _Quantity:
    spec, name = profile.spec, column.name
    reading, low, high = column.extents[part]
    if part == 0:
        low, high = low if spec.min is None else spec.min, high if spec.max is None else spec.max
    lattice = column.binnings[part].lattice

    listed = profile.quantity(Cells(pa.array(list(found), pa.string())), reading)
    unlisted = rest(reading, list(found))
    readable = ~np.isnan(listed)
    ends = lattice.at_least(np.array(float(low))), lattice.at_most(np.array(float(high)))
    values, places = np.unique(lattice.nearest(listed[readable]).clip(*ends), return_inverse=True)
    counts = np.bincount(places, np.array([*found.values()])[readable], len(values)).astype(float)
    may_be_code = column.is_integer and not (profile.typed_by_user or _MEASURES.search(name))
    label = repr(name) + " (time of day)" * part
    return _Quantity(
        label, Range(lattice, low, high), values, counts, unlisted, may_be_code=may_be_code
    )


def _looks_coded(quantity: _Quantity, unlisted: float) -> bool:
    """Common values that are far apart and not round, as with industries or postcodes.

    A quantity's spikes are at zero, at round numbers, or evenly spaced.
    """
    values, counts = quantity.values, quantity.counts
    if not quantity.may_be_code or len(values) < 3 or np.abs(values).max() >= 2**53:
        return False
    whole = values.astype(np.int64)
    odd = sum(len(str(abs(value)).rstrip("0")) >= 3 for value in whole.tolist())
    apart = np.median(np.diff(whole)) >= _CODE_SPACING * np.gcd.reduce(whole)
    common = counts.sum() >= _CODES_SHARE * (counts.sum() + unlisted)
    return bool(odd >= 2 and apart and common and values[counts.argmax()] != 0)


def _is_list(quantity: _Quantity, unlisted: float, sigma: float) -> bool:
    if not 0 < len(quantity.values) <= DEFAULT_BINS:
        return _looks_coded(quantity, unlisted)
    # Leave out the commonest value: a column that is nearly all zeros is still a quantity.
    others = quantity.counts.sum() - quantity.counts.max()
    covered = unlisted <= _UNLISTED_SIGMAS * sigma or others >= _NEARLY_ALL * (others + unlisted)
    return bool(covered) or _looks_coded(quantity, unlisted)


def _locate_unlisted(quantities: list[_Quantity], curator: Curator, budget: float) -> None:
    """Find the rows that no released value accounts for, in the columns that have any."""
    totals = Exact.concatenate([quantity.unlisted.total() for quantity in quantities])
    rho = budget * _UNLISTED_SHARE
    noisy = curator.gaussian("rows with uncommon values", totals, rho)
    wanting = []
    for quantity, total in zip(quantities, noisy.values.tolist(), strict=True):
        quantity.is_list = _is_list(quantity, total, noisy.sigma)
        seen = total > _UNLISTED_SIGMAS * noisy.sigma
        if seen and _looks_coded(quantity, total):
            curator.warn(
                f"The numbers in {quantity.name} look like codes, so only the common ones come "
                "out. If they are quantities, declare type: integer."
            )
        if (seen and not quantity.is_list) or not len(quantity.values):
            wanting.append(quantity)
    for quantity in wanting:
        rho = budget * (1 - _UNLISTED_SHARE) / len(wanting)
        name = f"quantiles of {quantity.name}"
        quantity.ranges = locate_rows(
            quantity.unlisted, quantity.within, quantity.values, curator, name, rho
        )


def _binning(quantity: _Quantity, bins: int | None, planner: Planner) -> Binning:
    within, counts = quantity.within, quantity.counts
    if not quantity.is_list:
        counts = smoothed(counts, planner.sigma_of_values, in_order=True).clip(counts / 2)
    pieces = binning.with_values(quantity.ranges, quantity.values, counts, within.lattice)
    pieces = pieces if quantity.is_list else binning.without_holes(pieces, within.lattice)
    is_list = quantity.ranges.weights.sum() <= 0.02 * quantity.counts.sum()
    bins = bins or planner.bins(len(pieces.lows) if is_list else None)
    return binning.make_binning(pieces, within, bins)


def _listed_binning(profile: ColumnProfile, column: BinnedColumn) -> Binning:
    low, high = profile.spec.min, profile.spec.max
    assert low is not None and high is not None
    lattice = column.binning.lattice
    step = float(lattice.step or 1)
    values = np.unique(lattice.nearest(np.arange(math.floor(low / step), high / step + 1) * step))
    values = values[(values >= low) & (values <= high)]
    pieces = Pieces(values, values, np.ones(len(values)))
    return binning.make_binning(pieces, Range(column.binning.lattice, low, high), len(values))


def with_binnings(
    profiles: Sequence[ColumnProfile],
    columns: Sequence[Column],
    values: Mapping[int, Mapping[str, int]],
    exact: Results,
    curator: Curator,
    planner: Planner,
) -> list[Column]:
    columns, quantities = list(columns), dict[int, list[_Quantity]]()
    binned = {index: column.binned for index, column in enumerate(columns) if column.binned}
    for index, column in binned.items():
        if (profile := profiles[index]).listable:
            columns[index] = column.with_binnings([_listed_binning(profile, column)])
        else:
            rest = functools.partial(exact["magnitudes"].histogram, index, exact.get("values"))
            parts, found = range(len(column.binnings)), values.get(index, {})
            quantities[index] = [_quantity(profile, column, part, found, rest) for part in parts]
    if every := [quantity for own in quantities.values() for quantity in own]:
        _locate_unlisted(every, curator, planner.rho(len(every)))
    for index, own in quantities.items():
        profile = profiles[index]
        column = binned[index].with_binnings([_binning(q, profile.spec.bins, planner) for q in own])
        if own[0].is_list and column.is_number and not profile.bounded:
            column = dataclasses.replace(column, listed=True, unknown=profile.unknown_label)
        columns[index] = column
    return columns
