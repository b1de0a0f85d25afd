"""The bins of each number or date column, and whether its numbers are codes or quantities."""

import dataclasses
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from dpbeam.algorithms import binning
from dpbeam.algorithms.grid import ExactHistogram
from dpbeam.algorithms.quantiles import Pieces, Range, locate_rows
from dpbeam.algorithms.smoothing import smoothed
from dpbeam.algorithms.survey import DEFAULT_BINS, ExactProfile, Question, histogram_of
from dpbeam.algorithms.tally import ExactSelection
from dpbeam.descriptors.binned_columns import BinnedColumn, MomentColumn, NumberColumn
from dpbeam.descriptors.cells import Cells
from dpbeam.descriptors.column import Column
from dpbeam.descriptors.date_text import order_of
from dpbeam.descriptors.scale import Scale
from dpbeam.privacy.curator import Curator

_ROWS_A_SIGMA = 800
"""Quantiles take what they may, until one count of all rows would be this precise."""
_UNLISTED_SHARE = 0.15
_UNLISTED_SIGMAS = 3.5
_LAST_HOUR = math.nextafter(24, 0)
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

    def rho(self, scales: int) -> float:
        wanted = scales * (_ROWS_A_SIGMA / max(self.rows, 1)) ** 2 / 2
        return min(max(wanted, self.least_rho), self.most_rho)

    def bins(self, listed_values: int | None) -> int:
        return binning.affordable_bins(self.rows, self.sigma_of_marginals, listed_values)


@dataclass
class _Quantity:
    """One scale to learn: the values already released, and a histogram of all other rows."""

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
    question: Question,
    column: BinnedColumn,
    part: str,
    profile: ExactProfile,
    selection: ExactSelection,
) -> _Quantity:
    spec, name = question.spec, column.name
    if isinstance(column, NumberColumn):
        reading, low, high = column.spelling.decimal_mark, -math.inf, math.inf
        if column.spelling.width:
            high = 10.0**column.spelling.width - 1
    elif isinstance(column, MomentColumn) and column.has_date and part == "scale":
        reading, low, high = order_of(column.format), -math.inf, math.inf
    else:
        reading, low, high = "clock", 0.0, _LAST_HOUR
    if part == "scale":
        low, high = low if spec.min is None else spec.min, high if spec.max is None else spec.max
    lattice = getattr(column, part).lattice

    # The same reading as in the survey, so these rows leave exactly the cells that they entered.
    listed = question.quantity(Cells(pa.array(selection.texts, pa.string())), reading)
    taken_out = ExactHistogram.of(listed, -np.array(selection.exact, np.int64))
    unlisted = ExactHistogram.merge([histogram_of(profile, reading), taken_out])
    if reading not in question.readings:
        raise RuntimeError("rows would be taken out of a histogram that they never entered")

    readable = ~np.isnan(listed)
    ends = lattice.at_least(np.array(float(low))), lattice.at_most(np.array(float(high)))
    values, places = np.unique(lattice.nearest(listed[readable]).clip(*ends), return_inverse=True)
    counts = np.bincount(places, np.array(selection.noisy)[readable], len(values)).astype(float)
    may_be_code = (
        isinstance(column, NumberColumn) and column.is_integer and not question.typed_by_user
    )
    may_be_code = may_be_code and not _MEASURES.search(name)
    label = repr(name) + " (time of day)" * (part == "clock")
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
    totals = np.array([quantity.unlisted.total for quantity in quantities])
    rho = budget * _UNLISTED_SHARE
    noisy = curator.gaussian("rows with uncommon values", totals, rho, cells=len(totals))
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


def _scale(quantity: _Quantity, bins: int | None, planner: Planner) -> Scale:
    within, counts = quantity.within, quantity.counts
    if not quantity.is_list:
        counts = smoothed(counts, planner.sigma_of_values, in_order=True).clip(counts / 2)
    pieces = binning.with_values(quantity.ranges, quantity.values, counts, within.lattice)
    is_list = quantity.ranges.weights.sum() <= 0.02 * quantity.counts.sum()
    bins = bins or planner.bins(len(pieces.lows) if is_list else None)
    return binning.make_scale(pieces, within, bins)


def _listed_scale(question: Question, column: BinnedColumn) -> Scale:
    low, high = question.spec.min, question.spec.max
    assert low is not None and high is not None
    lattice = column.scale.lattice
    step = float(lattice.step or 1)
    values = np.unique(lattice.nearest(np.arange(math.floor(low / step), high / step + 1) * step))
    values = values[(values >= low) & (values <= high)]
    pieces = Pieces(values, values, np.ones(len(values)))
    return binning.make_scale(pieces, Range(column.scale.lattice, low, high), len(values))


def with_scales(
    questions: Sequence[Question],
    columns: Sequence[Column],
    profiles: Mapping[int, ExactProfile],
    selections: Mapping[int, ExactSelection],
    curator: Curator,
    planner: Planner,
) -> list[Column]:
    columns, quantities = list(columns), {}
    for index, (question, column) in enumerate(zip(questions, columns, strict=True)):
        if not isinstance(column, BinnedColumn):
            continue
        if question.listable:
            columns[index] = dataclasses.replace(column, scale=_listed_scale(question, column))
            continue
        timed = isinstance(column, MomentColumn) and column.clock is not None
        exact = profiles.get(index, {}), selections.get(index, ExactSelection())
        for part in ("scale", "clock") if timed else ("scale",):
            quantities[index, part] = _quantity(question, column, part, *exact)
    if quantities:
        _locate_unlisted(list(quantities.values()), curator, planner.rho(len(quantities)))
    for (index, part), quantity in quantities.items():
        question = questions[index]
        changes: dict = {part: _scale(quantity, question.spec.bins, planner)}
        if quantity.is_list and isinstance(columns[index], NumberColumn) and not question.bounded:
            changes |= {"listed": True, "unknown": question.unknown_label}
        columns[index] = dataclasses.replace(columns[index], **changes)
    return columns
