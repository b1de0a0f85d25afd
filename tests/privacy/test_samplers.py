"""Each test fails by chance less than once in 10^9 runs, and its twin shows that it has power."""

import itertools
from fractions import Fraction

import numpy as np
import opendp.prelude as dp
import pytest
from scipy import stats

from dpbeam.errors import UserError
from dpbeam.privacy.randomness import Key
from dpbeam.privacy.samplers import DiscreteGaussian, DiscreteLaplace, Softmax, bernoulli_exp

DRAWS = 200_000
UNLIKELY = 1e-9
KEY = Key.draw(0)
dp.enable_features("contrib")


def fit(draws, log_weight, reach):
    """The p-value of the draws under the exact distribution, in 40 or so bins of equal mass."""
    support = np.arange(-reach, reach + 1)
    mass = np.exp(log_weight(support.astype(float)))
    mass /= mass.sum()
    bins = np.unique((40 * (np.cumsum(mass) - mass / 2)).astype(int), return_inverse=True)[1]
    expected = np.bincount(bins, mass) * len(draws)
    seen = np.bincount(bins[draws.clip(-reach, reach) + reach], minlength=len(expected))
    return stats.chisquare(seen, expected).pvalue


def agree(ours, theirs):
    edges = np.unique(np.quantile(ours, np.linspace(0.05, 0.95, 19), method="lower"))
    table = [
        np.bincount(np.searchsorted(edges, d), minlength=len(edges) + 1) for d in (ours, theirs)
    ]
    return stats.chi2_contingency(table).pvalue


@pytest.mark.parametrize("sigma", [0.5, 1, 3.7, 250, 40_000])
def test_gaussian_follows_its_exact_distribution(sigma):
    draws = DiscreteGaussian(Fraction(sigma) ** 2).sample(KEY.lanes(DRAWS, "g"))
    reach = int(12 * sigma) + 2
    assert fit(draws, lambda x: -(x**2) / (2 * sigma**2), reach) > UNLIKELY
    assert fit(draws, lambda x: -(x**2) / (2 * (1.03 * sigma) ** 2), reach) < UNLIKELY


@pytest.mark.parametrize("scale", [0.6, 1, 7.3, 3_000])
def test_laplace_follows_its_exact_distribution(scale):
    draws = DiscreteLaplace(Fraction(scale)).sample(KEY.lanes(DRAWS, "l"))
    reach = int(40 * scale)
    assert fit(draws, lambda x: -abs(x) / scale, reach) > UNLIKELY
    assert fit(draws, lambda x: -abs(x) / (1.04 * scale), reach) < UNLIKELY


def test_gaussian_tails_are_all_there():
    draws = DiscreteGaussian(Fraction(100)).sample(KEY.lanes(2_000_000, "tail"))
    beyond = int((abs(draws) > 35).sum())
    assert stats.binomtest(beyond, len(draws), 2 * stats.norm.sf(3.55)).pvalue > UNLIKELY
    assert beyond > 500


@pytest.mark.parametrize(
    ("make", "sampler"),
    [
        (
            lambda *space: dp.m.make_gaussian(space[0], dp.l2_distance(T=int), 6.0),
            lambda s: DiscreteGaussian(s**2),
        ),
        (lambda *space: dp.m.make_laplace(space[0], dp.l1_distance(T=int), 6.0), DiscreteLaplace),
    ],
)
def test_noise_agrees_with_opendp(make, sampler):
    theirs = np.array(make(dp.vector_domain(dp.atom_domain(T=int)))([0] * 40_000))
    assert agree(sampler(Fraction(6)).sample(KEY.lanes(DRAWS, "o")), theirs) > UNLIKELY
    assert agree(sampler(Fraction(7)).sample(KEY.lanes(DRAWS, "o")), theirs) < UNLIKELY


@pytest.mark.parametrize("numerator", [0, 3, 7, 20])
@pytest.mark.parametrize("kind", [np.int64, object])
def test_bernoulli_exp(numerator, kind):
    lanes = np.arange(DRAWS)
    hits = bernoulli_exp(KEY.lanes(DRAWS, "b"), lanes, np.full(DRAWS, numerator).astype(kind), 7)
    assert stats.binomtest(int(hits.sum()), DRAWS, np.exp(-numerator / 7)).pvalue > UNLIKELY
    assert stats.binomtest(int(hits.sum()), DRAWS, np.exp(-numerator / 7 - 0.1)).pvalue < UNLIKELY


def softmax_counts(scores, scale, allowed=lambda i: True, draws=4_000):
    numbers = itertools.count()
    picks = [
        Softmax(Fraction(scale)).sample(
            lambda n: KEY.lanes(n, next(numbers)), np.array(scores), allowed
        )
        for _ in range(draws)
    ]
    return np.bincount(picks, minlength=len(scores))


def test_softmax_follows_its_exact_distribution_and_opendp():
    scores = [0, 10, 25, 25, -5]
    counts = softmax_counts(scores, 12)

    def p_value(scale):
        weights = np.exp(np.array(scores) / scale)
        return stats.chisquare(counts, weights / weights.sum() * counts.sum()).pvalue

    assert p_value(12) > UNLIKELY > p_value(18)
    space = dp.vector_domain(dp.atom_domain(T=int)), dp.linf_distance(T=int)
    oracle = dp.m.make_noisy_max(*space, dp.zero_concentrated_divergence(), scale=12.0)
    theirs = np.bincount([oracle(scores) for _ in range(4_000)], minlength=len(scores))
    assert stats.chi2_contingency([counts, theirs]).pvalue > UNLIKELY


def test_softmax_over_the_allowed_is_unmoved_by_the_rest():
    counts = softmax_counts([10**15, 5, 6, 0], 5, allowed=lambda i: i in (1, 3), draws=2_000)
    assert counts[[0, 2]].sum() == 0
    assert stats.binomtest(int(counts[1]), 2_000, 1 / (1 + np.exp(-1))).pvalue > UNLIKELY


@pytest.mark.parametrize("wanted", [Fraction(1, 10**9), Fraction(1, 3), Fraction(10**7, 7)])
def test_scales_are_only_ever_rounded_up(wanted):
    for rounded in (
        DiscreteGaussian(wanted).variance,
        DiscreteLaplace(wanted).scale,
        Softmax(wanted).scale,
    ):
        assert wanted <= rounded <= max(wanted * Fraction(10_001, 10_000), Fraction(1, 64))


def test_the_extreme_scales_draw_without_overflow():
    huge = DiscreteGaussian(Fraction(2**26) ** 2).sample(KEY.lanes(20_000, "h"))
    assert huge.std() == pytest.approx(2**26, rel=0.04)
    assert not DiscreteGaussian(Fraction(1, 10**6)).sample(KEY.lanes(20_000, "t")).any()
    with pytest.raises(UserError, match="Raise epsilon"):
        DiscreteGaussian(Fraction(2**60))
