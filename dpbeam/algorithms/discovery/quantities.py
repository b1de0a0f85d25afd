"""The bins of each number or date column, and whether its numbers are codes or quantities."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from dpbeam.algorithms.discovery import binning
from dpbeam.algorithms.discovery.quantiles import Pieces, Range, locate_rows
from dpbeam.algorithms.discovery.smoothing import smoothed
from dpbeam.algorithms.stage import Results
from dpbeam.descriptors.columns.base import MAX_LISTED, Column
from dpbeam.descriptors.columns.binned import BinnedColumn
from dpbeam.descriptors.columns.binning import Binning
from dpbeam.descriptors.columns.number_spellings import MEASURES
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
_COMMON_SHARE, _SPIKE_ROWS, _MOST_SPIKES, _FEW_SINGLES = 0.012, 3, 256, 0.01
"""Of exact counts."""
_CODE_SPACING, _CODES_SHARE = 20, 0.1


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


def _range_of(profile: ColumnProfile, column: BinnedColumn, part: int) -> Range:
    (_, low, high), spec = column.extents[part], profile.spec
    if part == 0:
        low, high = low if spec.min is None else spec.min, high if spec.max is None else spec.max
    return Range(column.binnings[part].lattice, low, high)


def _points(
    amounts: np.ndarray, counts: np.ndarray, within: Range
) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values of the range that these stand for, and the rows of each."""
    (lattice, low, high), readable = within, ~np.isnan(amounts)
    ends = lattice.at_least(np.array(float(low))), lattice.at_most(np.array(float(high)))
    values, places = np.unique(lattice.nearest(amounts[readable]).clip(*ends), return_inverse=True)
    return values, np.bincount(places, counts[readable], len(values)).astype(float)


def _may_be_code(profile: ColumnProfile, column: BinnedColumn) -> bool:
    return column.is_integer and not (profile.typed_by_user or MEASURES.search(column.name))


def _quantity(
    profile: ColumnProfile,
    column: BinnedColumn,
    part: int,
    found: Mapping[str, int],
    rest: Callable[[str, Sequence[str]], ExactHistogram],
) -> _Quantity:
    reading, within = column.extents[part].reading, _range_of(profile, column, part)
    listed = profile.quantity(Cells(pa.array(list(found), pa.string())), reading)
    listed = np.where([text in column.markers for text in found], np.nan, listed)
    unlisted = rest(reading, list(found))
    values, counts = _points(listed, np.array([*found.values()]), within)
    label = repr(column.name) + " (time of day)" * part
    may_be_code = _may_be_code(profile, column)
    return _Quantity(label, within, values, counts, unlisted, may_be_code=may_be_code)


def _are_codes(values: np.ndarray, counts: np.ndarray, unlisted: float) -> bool:
    """Common values that are far apart and not round, as with industries or postcodes.

    A quantity's spikes are at zero, at round numbers, or evenly spaced.
    """
    if len(values) < 3 or np.abs(values).max() >= 2**53:
        return False
    whole = values.astype(np.int64)
    odd = sum(len(str(abs(value)).rstrip("0")) >= 3 for value in whole.tolist())
    apart = np.median(np.diff(whole)) >= _CODE_SPACING * np.gcd.reduce(whole)
    common = counts.sum() >= _CODES_SHARE * (counts.sum() + unlisted)
    return bool(odd >= 2 and apart and common and values[counts.argmax()] != 0)


def _looks_coded(quantity: _Quantity, unlisted: float) -> bool:
    return quantity.may_be_code and _are_codes(quantity.values, quantity.counts, unlisted)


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


def _finished(profile: ColumnProfile, column: BinnedColumn, *, is_list: bool) -> BinnedColumn:
    if is_list and column.is_number and not profile.bounded:
        return dataclasses.replace(column, listed=True, unknown=profile.unknown_label)
    return column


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
        columns[index] = _finished(profile, column, is_list=own[0].is_list)
    return columns


def _exact_binning(
    values: np.ndarray, counts: np.ndarray, within: Range, bins: int | None, *, is_list: bool
) -> Binning:
    if is_list:
        bins = bins or (len(values) if len(values) <= MAX_LISTED else DEFAULT_BINS)
        return binning.make_binning(Pieces(values, values, counts), within, bins)
    is_spike = counts >= max(_SPIKE_ROWS, np.sort(counts)[-_MOST_SPIKES:][:1].sum())
    ranges = binning.ranges_of(values[~is_spike], counts[~is_spike], within.lattice)
    own = counts[is_spike]
    own = smoothed(own, math.sqrt(np.median(own)), in_order=True).clip(own / 2) if len(own) else own
    pieces = binning.with_values(ranges, values[is_spike], own, within.lattice)
    pieces = binning.without_holes(pieces, within.lattice)
    return binning.make_binning(pieces, within, bins or DEFAULT_BINS)


def with_exact_binnings(
    profile: ColumnProfile, column: BinnedColumn, cells: Cells, rows: np.ndarray
) -> BinnedColumn:
    """From public cells, and the rows that have each."""
    if profile.listable:
        return column.with_binnings([_listed_binning(profile, column)])
    binnings, lists, cells = [], [], Cells(cells.texts.filter(rows > 0))
    for part, extent in enumerate(column.extents):
        within = _range_of(profile, column, part)
        values, counts = _points(profile.quantity(cells, extent.reading), rows[rows > 0], within)
        if not len(values):
            return column
        # Good and Turing: so many rows of another sample would have a new value.
        singles, others = counts[counts == 1].sum(), counts.sum() - counts.max()
        common = counts >= max(_COMMON_SHARE * counts.sum(), _SPIKE_ROWS)
        is_short = len(values) <= DEFAULT_BINS and singles <= max(_FEW_SINGLES * others, 1)
        is_coded = _may_be_code(profile, column) and singles < _CODES_SHARE * others
        is_coded = is_coded and _are_codes(values[common], counts[common], counts[~common].sum())
        lists.append(is_short or is_coded)
        binnings.append(
            _exact_binning(values, counts, within, profile.spec.bins, is_list=lists[-1])
        )
    return _finished(profile, column.with_binnings(binnings), is_list=lists[0])
