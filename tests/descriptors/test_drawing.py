import numpy as np
import pytest

from dpbeam.descriptors.drawing import Chooser, balanced_tickets


@pytest.mark.parametrize("rows", [7, 5_000])
def test_each_option_gets_its_expected_count_within_one(rows):
    rng = np.random.default_rng(0)
    weights, sizes = np.array([1, 0, 3, 5, 0, 0, 0, 2, 1e-30]), np.array([3, 1, 2, 3])
    groups = rng.integers(4, size=rows)
    chosen = Chooser(weights, sizes).choose(groups, rng)
    shares = np.array([0.25, 0, 0.75, 1, 0.5, 0.5, 0, 1, 0])
    expected = shares * np.repeat(np.bincount(groups, minlength=4), sizes)
    assert (np.abs(np.bincount(chosen, minlength=9) - expected) < 1).all()
    assert (np.repeat(np.arange(4), sizes)[chosen] == groups).all()


def test_lone_rows_are_drawn_without_bias():
    chooser, rng = (
        Chooser(np.tile([1.0, 3.0], 20_000), np.full(20_000, 2)),
        np.random.default_rng(0),
    )
    assert (chooser.choose(np.arange(20_000), rng) % 2).mean() == pytest.approx(0.75, abs=0.02)


def test_two_draws_for_the_same_rows_are_independent():
    chooser, rng = Chooser(np.ones(10), np.array([10])), np.random.default_rng(0)
    first, second = (chooser.choose(np.zeros(20_000, int), rng) for _ in range(2))
    assert (first == second).mean() == pytest.approx(0.1, abs=0.015)
    assert abs(np.corrcoef(first, np.arange(20_000))[0, 1]) < 0.05


def test_balanced_tickets_spread_each_value_evenly_yet_two_draws_are_independent():
    rng = np.random.default_rng(0)
    chooser, groups, other = (
        Chooser(np.ones(8), np.array([8])),
        np.zeros(20_000, int),
        rng.integers(50, size=20_000),
    )
    first, second = (chooser.choose(groups, rng, balanced_tickets([other], rng)) for _ in range(2))
    counts = np.bincount(other * 8 + first).reshape(50, 8)
    assert np.abs(counts - counts.mean(axis=1, keepdims=True)).max() <= 3  # by chance, about 20
    assert np.abs(np.bincount(first * 8 + second) - 20_000 / 64).max() < 90
