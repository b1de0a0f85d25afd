import numpy as np
import opendp.prelude as dp
import pyarrow as pa
import pytest
from scipy import stats

from dpbeam.errors import UserError
from dpbeam.privacy.accountant import Grant
from dpbeam.privacy.randomness import Key
from dpbeam.privacy.thresholding import Threshold

dp.enable_features("contrib")
VALUES = pa.array(np.arange(60_000)).cast(pa.string())


def chance(threshold, count):
    """Exactly, from the discrete Gaussian's own weights."""
    noise = np.arange(-int(60 * threshold.sigma) - 60, int(60 * threshold.sigma) + 61)
    weights = np.exp(-(noise**2) / (2 * threshold.sigma**2))
    return weights[count + noise >= threshold.threshold].sum() / weights.sum()


@pytest.mark.parametrize("rho", [1e-4, 0.01, 1, 1_000])
@pytest.mark.parametrize("delta", [1e-3, 1e-10, 1e-30])
@pytest.mark.parametrize("groups", [1, 70])
def test_a_newly_eligible_value_in_every_group_stays_within_delta(rho, delta, groups):
    threshold = Threshold(Grant("s", rho, delta), "t", groups=groups)
    assert groups * chance(threshold, threshold.floor) <= delta
    assert groups * chance(threshold, threshold.floor + 3 + int(threshold.sigma / 2)) > delta
    assert threshold.step.rho <= rho


def test_the_cost_covers_what_opendp_charges_for_the_same_noise_and_margin():
    threshold = Threshold(Grant("s", 0.01, 1e-7), "t", groups=5)
    counts = dp.map_domain(dp.atom_domain(T=str), dp.atom_domain(T=int))
    metric = dp.l02inf_distance(dp.absolute_distance(T=int))
    # OpenDP's new value has a count of 1, and ours a count of `floor`.
    margin = threshold.threshold - threshold.floor + 1
    oracle = dp.m.make_gaussian_threshold(counts, metric, threshold.sigma, margin)
    rho, delta = oracle.map((5, 3, 1))
    assert rho == pytest.approx(threshold.step.rho, rel=1e-6)
    assert 1e-9 < delta <= 1e-7


@pytest.mark.parametrize("below", [15, 0, -8])
def test_values_are_released_at_the_exact_rate(below):
    threshold = Threshold(Grant("s", 0.005, 1e-6), "t", groups=1)
    count = threshold.threshold - below
    kept, noisy = threshold.apply(Key.draw(0), "g", VALUES, np.full(len(VALUES), count))
    assert noisy.min() >= threshold.threshold
    assert stats.binomtest(len(kept), len(VALUES), chance(threshold, count)).pvalue > 1e-9
    assert stats.binomtest(len(kept), len(VALUES), chance(threshold, count + 2)).pvalue < 1e-9


def test_unique_values_are_never_released_however_loose_the_budget():
    threshold = Threshold(Grant("s", 1e-3, 0.4), "t", groups=1)
    assert not len(threshold.apply(Key.draw(0), "g", VALUES, np.ones(len(VALUES), int))[0])


def test_the_same_value_in_two_columns_draws_different_noise():
    threshold, counts = Threshold(Grant("s", 1e-3, 1e-6), "t", groups=2), np.full(100, 10**6)
    first, second = (threshold.apply(Key.draw(0), g, VALUES[:100], counts)[1] for g in "ab")
    assert (first != second).sum() > 90


def test_discovery_without_delta_is_refused():
    with pytest.raises(UserError, match="delta_share"):
        Threshold(Grant("s", 1, 0), "t", groups=1)
