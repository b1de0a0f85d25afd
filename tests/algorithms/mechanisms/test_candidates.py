import numpy as np
import pytest

from dpbeam.algorithms.mechanisms.candidates import Candidates
from dpbeam.algorithms.pgm.domain import Domain
from dpbeam.privacy.statistics.marginals import ExactMarginals

DOMAIN = Domain((2, 9, 12, 30), [(), (0, 4), (), (0, 1, 10, 20)])


@pytest.mark.parametrize("sizes", [[32] * 1_000, [2_000] * 3, [1, 1, 5]])
def test_candidates_are_capped_but_always_hold_every_attribute(sizes):
    candidates = Candidates(Domain(sizes), 3)
    assert candidates.cliques[: len(sizes)] == [(axis,) for axis in range(len(sizes))]
    assert candidates.length < 25_000_000


def test_sums_over_counted_pairs_are_the_counts_of_the_bands():
    rng = np.random.default_rng(0)
    columns = [rng.integers(size, size=500) for size in DOMAIN.sizes[:4]]
    candidates = Candidates(DOMAIN, 3)
    assert {(4, 5), (1, 5), (4, 3), (0, 4, 5)} <= set(candidates.offered.cliques)
    direct = candidates.offered.count(DOMAIN.with_bands(columns))
    counts = candidates.count(DOMAIN.with_bands(columns))
    exact = ExactMarginals(candidates, counts, 1).extended(
        candidates.offered, candidates.groupings()
    )
    assert (candidates.completed(counts) == direct).all()
    assert (exact.together()._values == direct).all()


def test_a_triple_that_is_asked_for_is_counted_in_full():
    assert (1, 2, 3) not in Candidates(DOMAIN, 3).cliques
    assert (1, 2, 3) in Candidates(DOMAIN, 3, wanted=[(1, 2, 3)]).cliques


def test_mechanisms_of_pairs_are_offered_no_bands():
    assert max(map(max, Candidates(DOMAIN, 2).offered.cliques)) == 3
