import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from dpbeam.algorithms.perturbing.kernels import kernel_of
from dpbeam.privacy import randomizers
from dpbeam.privacy.accountant import Grant
from dpbeam.privacy.curator import Curator
from dpbeam.privacy.randomizers import TOTAL, Channel, Response, RowStreams
from dpbeam.privacy.randomness import Key

KEY, DRAWS = Key.draw(1), 100_000
NOISES = ["laplace", "gaussian", "piecewise"]
EPSILONS = st.floats(-7, 6).map(lambda power: 10**power)


def words(*purpose, rows=DRAWS):
    return RowStreams(KEY, ("test",), 0, rows).words(*purpose)


def fits(draws, shares):
    seen = np.bincount(draws, minlength=len(shares))
    return stats.chisquare(seen, shares / shares.sum() * len(draws)).pvalue > 1e-9


def test_a_word_depends_on_the_position_and_not_on_the_batch():
    whole = RowStreams(KEY, ("a.csv", 0, 99), 0, 50).words("cell", "age")
    for first, rows in [(0, 7), (7, 2), (9, 0), (10, 40), (49, 1)]:
        cut = RowStreams(KEY, ("a.csv", 0, 99), first, rows).words("cell", "age")
        assert cut.tolist() == whole[first : first + rows].tolist()


def test_no_two_cells_share_a_word():
    streams = [
        RowStreams(key, part, 0, 1_000).words(*purpose)
        for key in (KEY, Key.draw(2))
        for part in [("a.csv",), ("b.csv",), ("a.csv", 0, 9), ("a.csv", 9, 20), ("a.csv", "cell")]
        for purpose in [("cell", "age"), ("cell", "order"), ("order",), ("age",)]
    ]
    assert len(np.unique(streams)) == 1_000 * len(streams)


@given(st.sampled_from(NOISES), st.integers(3, 40), st.integers(0, 3), EPSILONS)
def test_a_channels_integers_prove_its_epsilon(noise, bins, others, epsilon):
    channel = Channel(noise, [kernel_of(noise, bins, others, epsilon)], [epsilon])
    (weights,), (claimed,) = channel.weights, channel.epsilons
    assert (weights.sum(1) == TOTAL).all() and weights.min() > 0
    worst = max(Fraction(int(own.max()), int(own.min())) for own in weights.T)
    assert math.log1p(worst - 1) <= claimed <= epsilon
    assert claimed > 0.98 * min(epsilon, 25), "the noise is larger than it need be"


def test_a_kernel_that_breaks_its_epsilon_is_flattened_until_it_holds():
    channel = Channel("none", [np.eye(4)], [1.0])
    weights = channel.weights[0]
    assert (weights.max(0) / weights.min(0)).max() <= math.e
    with pytest.raises(ValueError, match="distribution"):
        Channel("none", [np.full((3, 3), np.nan)], [1.0])


@pytest.mark.parametrize("noise", NOISES)
def test_a_channel_draws_by_its_own_variant_and_level(noise):
    channel = Channel(noise, [kernel_of(noise, 6, 1, e) for e in (1.0, 1.3)], [1.0, 1.3])
    for level in (0, 2, 6, 7):
        draws = channel.apply(np.full(DRAWS, level), words(noise), np.ones(DRAWS, int))
        assert fits(draws, channel.weights[1, level])
        assert level == 7 or not fits(draws, channel.weights[0, level])


def test_a_channel_is_exact_at_every_boundary():
    channel = Channel("laplace", [kernel_of("laplace", 9, 2, 12.0)], [12.0])
    for level, weights in enumerate(channel.weights[0]):
        ends = np.cumsum(weights)
        for draws in (ends - 1, ends - weights):
            found = channel.apply(np.full(11, level), draws.astype(np.uint64) << np.uint64(16), 0)
            assert found.tolist() == list(range(11))


def test_laplace_noise_has_the_whole_range_as_its_sensitivity():
    rng = np.random.default_rng(0)
    noisy = (3 + stats.dlaplace(2.0 / 9).rvs(DRAWS, random_state=rng)).clip(0, 9)
    assert fits(noisy, kernel_of("laplace", 10, 0, 2.0)[3])
    assert not fits(noisy, kernel_of("laplace", 10, 0, 2.3)[3])


@pytest.mark.parametrize("levels", [2, 7, 300])
def test_randomised_response(levels):
    response = Response(levels, [0.5, 2.0])
    assert response.epsilons == pytest.approx((0.5, 2.0), rel=1e-6)
    draws = response.apply(np.ones(DRAWS, int), words("response"), np.ones(DRAWS, int))
    own = np.arange(levels) == 1
    assert fits(draws, np.exp(2.0 * own)) and not fits(draws, np.exp(2.5 * own))
    assert fits(response.apply(np.full(DRAWS, levels), words("none"), 1), np.ones(levels))


@given(st.integers(1, 10_000), st.floats(-12, 6).map(lambda power: 10**power))
def test_randomised_response_stays_within_any_epsilon(levels, epsilon):
    assert 0 <= Response(levels, [epsilon]).epsilons[0] <= epsilon


def test_a_row_pays_for_its_dearest_variant():
    cells = [Response(2, [0.5, 0.1]), Response(3, [0.2, 0.9])]
    curator = Curator(Grant("cells", 0, epsilon=1.0), KEY)
    randomizers.charge(curator, "both", cells)
    assert curator.receipt().steps[0].epsilon == pytest.approx(1.0)
    with pytest.raises(RuntimeError, match="overspend"):
        randomizers.charge(curator, "again", cells[:1])
