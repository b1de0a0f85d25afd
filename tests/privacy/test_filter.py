import math

import numpy as np
import pytest
from scipy.stats import norm

from dpbeam import Accountant
from dpbeam.descriptors.schema import Origin
from dpbeam.errors import UserError
from dpbeam.pipelines.history import History, rounded_down
from dpbeam.privacy.filter import RenyiFilter, added


def released(history, epsilon, **terms):
    booking = history.book(Accountant(epsilon, **terms).terms, "out.csv")
    return history.settle(booking, released=True)


def gaussian_delta(rho, epsilon):
    """Exact, for Gaussian mechanisms whose rho adds up to this (Balle and Wang 2018)."""
    mu = math.sqrt(2 * rho)
    above, below = (norm.cdf(sign * mu / 2 - epsilon / mu) for sign in (1, -1))
    return above - math.exp(epsilon) * below


@pytest.mark.parametrize("seed", range(4))
def test_no_series_that_passes_has_a_gaussian_loss_above_the_cap(tmp_path, seed):
    history, rng = (
        History(path=str(tmp_path / "b.json"), max_epsilon=2),
        np.random.default_rng(seed),
    )
    totals = released(history, rng.uniform(0.05, 1))
    while (left := totals.left()) > 0.01:
        totals = released(history, float(rounded_down(left * rng.choice([0.3, 0.6, 1]))))
    rho, total = sum(entry.rho for entry in totals.releases), totals.total()
    assert added(totals.releases).epsilon > 2 >= total.epsilon > 1.99
    assert gaussian_delta(rho, 2) < totals.filter.delta < gaussian_delta(rho, 2 * 0.85)
    assert total.delta == pytest.approx(added(totals.releases).delta + totals.filter.delta)


def test_what_is_left_passes_and_a_little_more_does_not(tmp_path):
    history = History(path=str(tmp_path / "b.json"), max_epsilon=3)
    for _ in range(4):
        totals = released(history, 1)
    left = totals.left()
    assert 2 < left < 2.3
    with pytest.raises(UserError, match=f"{rounded_down(left)} is left"):
        released(history, left * 1.03)
    assert released(history, left * 0.9999).total().epsilon == pytest.approx(3, abs=0.05)


def test_the_order_is_fixed_by_the_first_release_whatever_comes_later(tmp_path):
    path = str(tmp_path / "b.json")
    first = released(History(path=path), 0.1).filter
    assert released(History(path=path, max_epsilon=9), 5).filter == first
    assert first != RenyiFilter.tight_at(9, first.delta)


def test_a_release_that_is_not_in_zcdp_counts_in_full(tmp_path):
    history = History(path=str(tmp_path / "b.json"), max_epsilon=4)
    for _ in range(9):
        before = released(history, 0.5).total().epsilon
    assert released(history, 1, pure_share=1).total().epsilon == pytest.approx(before + 1)
    with_schema = History(path=history.path, schema=("digest", Origin(epsilon=0.5, delta=0)))
    assert released(with_schema, 0.001).total().epsilon == pytest.approx(before + 1.5, abs=1e-3)


def test_a_tight_cap_on_delta_is_left_to_the_releases(tmp_path):
    history = History(path=str(tmp_path / "b.json"), max_epsilon=2, max_delta=2e-9)
    released(history, 1)
    totals = released(history, 1)
    assert (totals.filter, totals.total()) == (None, (2, 2e-9))


def test_cohorts_do_not_add_up_but_a_release_of_everybody_adds_to_each(tmp_path):
    def release(cohort, epsilon):
        history = History(path=str(tmp_path / "b.json"), max_epsilon=2, cohort=cohort)
        return released(history, epsilon, pure_share=1)

    for cohort in "2025", "2026", "2027":
        totals = release(cohort, 1.5)
    assert (totals.total().epsilon, totals.left("2027"), totals.left("2028")) == (1.5, 0.5, 2)
    for cohort in "2026", None:
        with pytest.raises(UserError, match=r"0\.5 is left"):
            release(cohort, 1)
    assert release(None, 0.5).left("2028") == 1.5
    with pytest.raises(UserError, match="needs a name"):
        release(" ", 1)
