import numpy as np

from dpbeam.algorithms.discovery.smoothing import smoothed

SIGMA = 30


def errors(truth, in_order):
    """Of the noisy counts, and of the smoothed."""
    noisy = truth + np.random.default_rng(0).normal(0, SIGMA, len(truth))
    guesses = noisy, smoothed(noisy, SIGMA, in_order=in_order)
    return [np.abs(guess.clip(0) - truth).sum() for guess in guesses]


def test_a_smooth_tail_comes_out_much_closer():
    before, after = errors(80 * np.exp(-np.arange(300) / 60), True)
    assert after < 0.6 * before


def test_spikes_are_not_smeared():
    truth = np.where(np.arange(300) % 5, 0, 150.0)
    noisy = truth + np.random.default_rng(0).normal(0, SIGMA, 300)
    assert smoothed(noisy, SIGMA, in_order=True)[::5].mean() > 110


def test_order_is_not_used_where_there_is_none():
    noisy = np.random.default_rng(0).normal(40, SIGMA, 50)
    turned = smoothed(np.roll(noisy, 7), SIGMA, in_order=False)
    np.testing.assert_allclose(turned, np.roll(smoothed(noisy, SIGMA, in_order=False), 7))
