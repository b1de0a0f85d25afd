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
