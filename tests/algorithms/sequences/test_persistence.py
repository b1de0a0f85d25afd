import numpy as np
import pytest

from dpbeam.algorithms.sequences.persistence import Persistence, correlation_to_hold
from dpbeam.descriptors.draft import Draft
from dpbeam.descriptors.sequences.histories import NONE, Histories
from dpbeam.descriptors.sequences.products import Correlation, LagProducts
from dpbeam.descriptors.sequences.steps import OrderedRows

RNG = np.random.default_rng(0)
HISTORIES = Histories(RNG.integers(1, 8, 5_000))
AMOUNTS = np.exp(
    0.7 * RNG.normal(size=5_000)[HISTORIES.owners] + 0.6 * RNG.normal(size=HISTORIES.rows)
)
AMOUNTS[::17] = np.nan
STATES = np.searchsorted([1, 2, np.inf], AMOUNTS)
BANDS = np.array([NONE, 1, 2, NONE])


def lag_one(amounts):
    pairs = amounts[[HISTORIES.later - 1, HISTORIES.later]]
    return np.corrcoef(pairs[:, ~np.isnan(pairs.sum(axis=0))])[0, 1]


@pytest.mark.parametrize("change", [-0.2, 0.1, 0.3])
def test_amounts_are_dealt_within_their_bands_to_meet_a_correlation(change):
    wanted = lag_one(AMOUNTS) + change
    sources = Persistence(wanted, BANDS).sources(AMOUNTS, STATES, HISTORIES)
    assert lag_one(AMOUNTS[sources]) == pytest.approx(wanted, abs=0.025)
    rows = np.arange(HISTORIES.rows)
    assert (np.sort(sources) == rows).all() and (STATES[sources] == STATES).all()
    assert (sources == rows)[BANDS[STATES] == NONE].all()


@pytest.mark.parametrize(
    ("amounts", "sizes"),
    [(AMOUNTS[:40], [20, 20]), (np.full(4_000, 3.0), [4_000]), (np.full(4_000, np.nan), [4_000])],
    ids=["few", "all alike", "all blank"],
)
def test_amounts_that_show_no_correlation_stay_put(amounts, sizes):
    states, histories = np.full(len(amounts), 2), Histories(np.array(sizes))
    assert (Persistence(0.9, BANDS).sources(amounts, states, histories) == range(sum(sizes))).all()


def test_a_measurement_counts_as_far_as_its_noise_allows():
    def held(value, error, slack):
        return correlation_to_hold(Correlation(value, error), AMOUNTS, HISTORIES, slack)

    assert held(0.9, 0.001, 0.05) == pytest.approx(0.9, abs=0.001)
    assert held(0.9, 5, 0) == pytest.approx(lag_one(AMOUNTS), abs=0.02)
    assert held(lag_one(AMOUNTS), 0.001, 0.15) is None


def test_the_two_sums_give_the_correlation():
    products = LagProducts("x", np.nanmean(AMOUNTS), 2.0, 100)
    rows = OrderedRows(Draft({}, {}, {"x": AMOUNTS}, len(AMOUNTS)), HISTORIES, np.zeros(0))
    sums = np.array([own.values.sum() for own in products.entries(rows)])
    assert products.correlation(sums, 1).value == pytest.approx(lag_one(AMOUNTS), abs=0.005)
