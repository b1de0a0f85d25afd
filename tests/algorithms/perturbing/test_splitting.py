import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import mutual_info_score

from dpbeam.algorithms.perturbing import splitting
from dpbeam.algorithms.perturbing.settings import Perturbing


def split(information, correlations=None, **settings):
    correlations = np.eye(len(information)) if correlations is None else np.array(correlations)
    return splitting.split_epsilon(
        np.array(information, float), correlations, Perturbing(**settings)
    )


def test_the_originals_formula():
    raw = 0.05 + 0.85 * (1 - 0.8 * np.array([0.6, 0.3, 0.1]))
    assert split([6, 3, 1]).shares == pytest.approx(raw / raw.sum())


def test_a_group_shares_alike_and_its_noise_grows():
    chain = [[1, -0.9, 0.5, 0], [-0.9, 1, 0.8, 0], [0.5, 0.8, 1, 0.7], [0, 0, 0.7, 1]]
    apart, found = split([5, 3, 1, 1]).shares, split([5, 3, 1, 1], chain)
    assert found.shares == pytest.approx([apart[:3].mean()] * 3 + [apart[3]])
    assert found.factors == pytest.approx([1.14, 1.17, 1.13, 1])
    assert split([5, 3, 1, 1], chain, favor="none").factors.tolist() == [1] * 4


@given(
    st.integers(1, 300),
    st.floats(0, 1),
    st.sampled_from(["unimportant", "important", "none"]),
    st.integers(0, 3),
)
def test_the_split_is_positive_and_whole_at_any_width(count, weight, favor, informative):
    information = np.where(np.arange(count) < informative, 2.0 ** -np.arange(count), 0)
    shares = split(information, mi_weight=weight, favor=favor).shares
    assert shares.min() > 0 and shares.sum() == pytest.approx(1)
    if count > 1 and informative and weight > 0.01:
        lead = round(shares[0] - shares[-1], 12)
        assert np.sign(lead) == {"unimportant": -1, "important": 1, "none": 0}[favor]


def test_mutual_information():
    rng = np.random.default_rng(0)
    cells = rng.integers(0, 5, 2_000)
    labels = (cells + rng.integers(0, 3, 2_000)) % 4
    table = np.histogram2d(cells, labels, (5, 4))[0]
    assert splitting.mutual_information(table) == pytest.approx(mutual_info_score(cells, labels))
    assert splitting.mutual_information(np.eye(2)) == pytest.approx(math.log(2))
    assert splitting.sample_information(cells, rng.permutation(labels)) < 0.002


def test_centres():
    rng = np.random.default_rng(0)
    points = np.repeat([[0.0], [5], [9]], 50, axis=0) + rng.normal(0, 0.1, (150, 1))
    assert sorted(splitting.find_centres(points, rng)[:, 0]) == pytest.approx([0, 5, 9], abs=0.1)
    assert splitting.find_centres(np.ones((9, 2)), rng).tolist() == [[1, 1]]
