import numpy as np
import pytest
from scipy import stats

from dpbeam.algorithms.histograms.denoising import back_off, shares_of, standing_out


def noise(count, scale, seed=0):
    return stats.dlaplace(1 / scale).rvs(count, random_state=seed)


def test_little_of_what_is_kept_is_noise():
    true = np.zeros(100_000, int)
    true[:300] = np.arange(300)
    noisy = true + noise(len(true), 5)
    keep = standing_out(noisy, 5)
    assert keep[90:300].all()
    assert noisy[keep & (true == 0)].sum() < 0.03 * noisy[keep].sum()


@pytest.mark.parametrize("cells", [3, 3_000])
def test_noise_alone_seldom_stands_out(cells):
    assert sum(standing_out(noise(cells, 5, seed), 5).any() for seed in range(200)) < 12


def test_empty_values_get_only_what_the_total_leaves():
    noisy = np.array([900, 100, *noise(1_000, 3)])
    assert shares_of(noisy, 3, 1_020)[:2] == pytest.approx([900 / 1_020, 100 / 1_020], rel=0.02)
    assert shares_of(np.array([-4, -9]), 3, 1).tolist() == [0.5, 0.5]


def test_the_floor_restores_each_columns_counts():
    wanted = {"a": np.array([700.0, 200, 100])}
    kept, counts = {"a": np.array([0, 1])}, np.array([450, 150])
    above, heights, floor = back_off(kept, counts, np.array([0, 1]), np.array([500.0, 500]), wanted)
    assert above + heights == pytest.approx([500, 500])
    assert np.append(above, 0) + heights.sum() * floor["a"] == pytest.approx(wanted["a"], rel=0.05)
