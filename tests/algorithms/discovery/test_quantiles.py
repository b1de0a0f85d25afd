from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dpbeam.algorithms.discovery.binning import affordable_bins, make_binning, with_values
from dpbeam.algorithms.discovery.quantiles import Pieces, Range, locate_rows
from dpbeam.descriptors.columns.binning import Lattice
from dpbeam.privacy.accountant import Grant
from dpbeam.privacy.curator import Curator
from dpbeam.privacy.randomness import Key
from dpbeam.privacy.statistics import magnitudes

RNG = np.random.default_rng(0)
WHOLE = Lattice(Fraction(1))


def histogram(values):
    return magnitudes.ExactHistogram(
        magnitudes.on_grid(np.asarray(values, float), np.ones(len(values), int)), 1
    )


def locate(values, within, seed=0, rho=0.002):
    curator = Curator(Grant("g", rho), Key.draw(seed))
    return locate_rows(histogram(values), within, np.zeros(0), curator, "q", rho)


@given(
    st.floats(allow_nan=False, allow_infinity=False),
    st.integers(0, 4),
    st.integers(0, 2**14),
    st.booleans(),
)
def test_a_row_counts_in_at_most_one_range_however_the_ring_wraps(value, level, shift, negative):
    width = magnitudes.cell_width(level)
    starts = np.float64(41.0).view(np.int64) + (shift + np.arange(0, magnitudes.RING, 16)) * width
    counts = histogram([value])._count(negative, starts, starts + 16 * width)
    assert counts.min() >= 0
    assert counts.sum() <= 1
    middle = magnitudes.magnitude(starts[100:101] + width)
    assert (
        histogram(-middle if negative else middle)._count(negative, starts, starts + 16 * width)[
            100
        ]
        == 1
    )


def test_ranges_that_would_count_a_row_twice_are_refused():
    with pytest.raises(RuntimeError, match="twice"):
        histogram([1])._count(False, np.array([0, 2**51]), np.array([2**52, 2**53]))


@pytest.mark.parametrize("level", [1, 2, 3, 4])
def test_ranges_far_apart_are_counted_unless_they_share_a_cell_of_the_ring(level):
    width, start = magnitudes.cell_width(level), np.float64(41.0).view(np.int64)
    starts = start + width * np.array([1, 3 * magnitudes.RING + 4])
    rows = histogram(magnitudes.magnitude(starts[[0, 1, 1]]))
    assert rows._count(False, starts, starts + 3 * width).tolist() == [1, 2]
    for lengths in (4, 1), (1, magnitudes.RING - 2):
        with pytest.raises(RuntimeError, match="twice"):
            rows._count(False, starts, starts + width * np.array(lengths))


@pytest.mark.parametrize("days", [[19_052], [16_383], [19_055, 19_056], [17_555, 19_253]])
def test_a_few_days_are_found_to_the_day(days):
    for seed in range(25):
        lows, highs, _ = locate(np.resize(days, 1_600), Range(WHOLE), seed)
        assert lows.tolist() == highs.tolist() == days


def test_a_busy_day_is_found_among_years_of_others():
    days = np.r_[np.full(9_000, 19_052), RNG.integers(17_000, 20_000, 1_000)]
    for seed in range(10):
        lows, highs, weights = locate(days, Range(WHOLE), seed)
        assert weights[(lows == 19_052) & (highs == 19_052)].sum() == pytest.approx(9_000, rel=0.03)


@pytest.mark.parametrize(
    "values",
    [
        RNG.normal(0, 1, 50_000),
        RNG.lognormal(10, 2, 50_000),
        RNG.normal(-87.63, 0.02, 50_000),
        RNG.uniform(1.7e9, 1.7e9 + 86_400, 50_000),
        np.r_[RNG.normal(50, 5, 49_990), [1e308] * 5, [-1e308] * 5],
    ],
    ids=["normal", "long tail", "longitude", "one day in seconds", "outliers"],
)
def test_bins_hold_about_equal_shares_with_no_bounds_given(values):
    binning = make_binning(locate(values, Range(Lattice())), Range(Lattice()), 32)
    ranks = np.searchsorted(np.sort(values), binning.edges) / len(values)
    assert len(binning) == 32
    assert np.abs(ranks - np.arange(32) / 32).max() < 0.04
    low, high = np.quantile(values, [0.001, 0.999])
    assert low - 2 * (high - low) < binning.minimum < binning.maximum < high + 2 * (high - low)


def test_no_rows_give_no_range():
    assert not any(len(locate([], Range(Lattice()), seed).lows) for seed in range(20))


def test_declared_bounds_are_kept_and_stand_in_when_nothing_is_learnt():
    within = Range(WHOLE, 17, 90)
    for values in ([], RNG.integers(17, 91, 20_000)):
        binning = make_binning(locate(values, within), within, 8)
        drawn = binning.draw(np.arange(8_000) % len(binning), RNG)
        assert (len(binning), drawn.min(), drawn.max()) == (8, 17, 90)


def test_a_spike_gets_a_bin_of_its_own():
    spread = Pieces(np.array([1.0]), np.array([99.0]), np.array([500.0]))
    binning = make_binning(
        with_values(spread, np.array([40.0]), np.array([500.0]), WHOLE), Range(WHOLE), 8
    )
    assert {40, 41} <= set(binning.edges)
    assert len(binning) <= 8


def test_the_number_of_bins_follows_the_budget():
    assert [affordable_bins(rows, 45, None) for rows in (100, 5_000, 50_000, 10**7)] == [
        4,
        10,
        32,
        32,
    ]
    assert [affordable_bins(rows, 45, 78) for rows in (50_000, 10**7)] == [32, 78]
