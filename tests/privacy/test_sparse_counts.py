import math

import numpy as np
import pytest
from scipy import stats

from dpbeam.privacy.accountant import Grant
from dpbeam.privacy.curator import Curator
from dpbeam.privacy.randomness import Key
from dpbeam.privacy.sparse_counts import noise_domain, noise_occupied
from dpbeam.privacy.statistics.sparse_marginals import Axes, ExactCells

NONE = np.zeros(0, np.int64)


def histogram(cells, counts, size, rows=1):
    return ExactCells(Axes({"cell": size}), (np.array(cells), np.array(counts)), rows)


def curator(seed=0):
    return Curator(Grant("stage", 0.0, 1e-3, 1.0), Key.draw(seed))


def fit(counts, cells, true, scale, start):
    """Of the released counts and the number withheld, to noise on every cell."""
    levels = start + np.arange(0, 12, 2)
    shares = np.diff([0, *stats.dlaplace(1 / scale).cdf(levels - 1 - true), 1])
    seen = np.bincount(np.searchsorted(levels, counts, "right"), minlength=len(shares))
    seen[0] += cells - len(counts)
    return stats.chisquare(seen, shares * cells).pvalue


@pytest.fixture(scope="module")
def releases():
    """Cells hold 0, 2 or 12 in turn, and the first 900 are listed."""
    cells = np.flatnonzero(np.arange(9_000) % 3)
    exact = histogram(cells, np.where(cells % 3 == 1, 2, 12), 9_000, rows=2)
    return [
        noise_domain(curator(seed), "h", exact, 0.5, listed=np.arange(900)) for seed in range(30)
    ]


@pytest.mark.parametrize(("kind", "true"), [(0, 0), (1, 2), (2, 12)])
@pytest.mark.parametrize("listed", [True, False])
def test_the_law_is_that_of_noise_on_every_cell(releases, kind, true, listed):
    counts = np.concatenate(
        [r.counts[(r.cells % 3 == kind) & ((r.cells < 900) == listed)] for r in releases]
    )
    cells, start = (9_000, true - 5) if listed else (81_000, releases[0].threshold)
    assert len(counts) == cells if listed else counts.min() == start
    assert fit(counts, cells, true, 4, start) > 1e-4
    assert fit(counts, cells, true, 4.8, start) < 1e-6


def test_phantoms_are_spread_evenly_over_a_vast_domain():
    spender, exact = curator(), histogram([5, 2**61], [1, 500], 2**62)
    noisy = noise_domain(spender, "h", exact, 1.0, listed=NONE)
    expected = 2**62 * math.exp(-noisy.threshold) / (1 + math.exp(-1))
    assert abs(len(noisy.cells) - 1 - expected) < 4 * math.sqrt(expected)
    assert 2**61 in noisy.cells
    assert 5 not in noisy.cells
    assert stats.kstest(noisy.cells / 2**62, "uniform").pvalue > 1e-4
    assert len(set(noisy.cells % 16)) == 16  # floats would leave the low bits empty
    (step,) = spender.receipt().steps
    assert (step.epsilon, step.delta) == (pytest.approx(1, rel=1e-4), 0)


def test_a_retry_draws_the_same_and_other_cells_do_not_matter():
    def release(cells):
        exact = histogram(cells, [100] * len(cells), 10**6)
        noisy = noise_domain(curator(), "h", exact, 1.0, listed=np.arange(5))
        return dict(zip(noisy.cells.tolist(), noisy.counts.tolist(), strict=True))

    more = release([7, 50, 900])
    del more[7]
    assert more == release([50, 900])


@pytest.mark.parametrize("rows", [1, 5])
def test_one_persons_cells_pass_the_threshold_with_a_chance_under_delta(rows):
    exact = histogram(range(20_000), [6 * rows] * 20_000, 20_000, rows)
    spender = curator()
    noisy = noise_occupied(spender, "h", exact, 1.0, 1e-3)
    law = stats.dlaplace(1 / rows)
    assert 1e-4 < rows * law.sf(noisy.threshold - rows - 1) <= 1e-3
    assert fit(noisy.counts, 20_000, 6 * rows, rows, noisy.threshold) > 1e-4
    assert fit(noisy.counts, 20_000, 6 * rows, 1.3 * rows, noisy.threshold) < 1e-6
    assert spender.receipt().steps[0].delta == 1e-3
