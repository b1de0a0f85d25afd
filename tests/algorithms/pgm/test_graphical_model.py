import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dpbeam.algorithms.pgm import estimation
from dpbeam.algorithms.pgm.domain import Domain
from dpbeam.algorithms.pgm.junction_tree import JunctionTree
from dpbeam.algorithms.pgm.measurements import Measurement
from dpbeam.algorithms.pgm.model import GraphicalModel
from dpbeam.privacy.statistics.contingency import MarginalTable, shape_of

WIDTH = 6
DOMAIN = Domain((2, 3, 3, 4, 4, 5), [(), (), (0, 2), (), (0, 1), (0, 2, 3)])
SIZES = DOMAIN.sizes  # axes 6, 7 and 8 are the bands of 2, 4 and 5
CLIQUES = st.lists(
    st.sets(st.integers(0, 8), min_size=1, max_size=3).map(DOMAIN.clique),
    min_size=1,
    max_size=8,
)
LOOP = [(0, 1), (1, 2), (2, 3), (0, 3), (3, 4)]
BANDED_LOOP = [(0, 1), (1, 6), (6, 8), (0, 5), (7, 8), (3, 4)]


def random_model(cliques, total=1.0):
    rng = np.random.default_rng(0)
    potentials = {clique: rng.normal(0, 1, shape_of(clique, SIZES)) for clique in cliques}
    return GraphicalModel(JunctionTree(DOMAIN, cliques), potentials, total)


def brute_force(model, clique):
    rows = DOMAIN.with_bands(np.indices(SIZES[:WIDTH]).reshape(WIDTH, -1))
    logits = sum(p[tuple(rows[axis] for axis in held)] for held, p in model.potentials.items())
    counts = np.zeros(shape_of(clique, SIZES))
    np.add.at(counts, tuple(rows[axis] for axis in clique), np.exp(logits))
    return model.total * counts / counts.sum()


@given(CLIQUES)
def test_marginals_match_brute_force(cliques):
    model = random_model(cliques)
    for clique in [*cliques, *model.tree.nodes]:
        np.testing.assert_allclose(model.marginal(clique), brute_force(model, clique), atol=1e-12)


@given(CLIQUES)
def test_counts_match_brute_force(cliques):
    columns = [
        np.random.default_rng(axis).integers(size, size=200) for axis, size in enumerate(SIZES)
    ]
    table = MarginalTable(SIZES, cliques)
    counts = table.count(columns)
    for index, clique in enumerate(cliques):
        expected = np.zeros(shape_of(clique, SIZES), int)
        np.add.at(expected, tuple(columns[axis] for axis in clique), 1)
        assert (table.view(counts, index) == expected).all()


@pytest.mark.parametrize("cliques", [LOOP, BANDED_LOOP, [(0, 1)]])
@pytest.mark.parametrize(("rows", "of_chance"), [(50_000, 0.8), (200_000, 1.4)])
def test_rows_match_the_model_on_every_triple_and_a_small_sample_is_balanced(
    cliques, rows, of_chance
):
    model = random_model(cliques, rows)
    table = MarginalTable(SIZES, list(itertools.combinations(range(6), 3)))
    counts = table.count(model.sample(rows, np.random.default_rng(0)))
    for index, clique in enumerate(table.cliques):
        expected = brute_force(model, clique)
        by_chance = np.sqrt(2 / np.pi * expected).sum()
        assert np.abs(table.view(counts, index) - expected).sum() < of_chance * by_chance


@given(CLIQUES)
def test_rows_follow_any_tree(cliques):
    model = random_model(cliques, 4_000)
    table = MarginalTable(SIZES, cliques)
    counts = table.count(DOMAIN.with_bands(model.sample(4_000, np.random.default_rng(0))))
    for index, clique in enumerate(cliques):
        assert np.abs(table.view(counts, index) - brute_force(model, clique)).sum() < 400


def test_bands_take_no_room_beside_their_attribute():
    domain = Domain([100] * 3, [range(0, 100, 20)] * 3)
    assert JunctionTree(domain, [(0, 1)]).cells == 100 * 100 + 100
    assert JunctionTree(domain, [(3, 4), (4, 5), (3, 5)]).cells == 5**3 + 3 * 100


def test_both_estimators_reach_the_same_model_and_it_converts_to_mbi():
    from dpbeam.algorithms.pgm import mbi_bridge

    truth, rng = random_model(BANDED_LOOP, 10_000), np.random.default_rng(1)

    def measure(clique, sigma):
        exact = brute_force(truth, clique)
        return Measurement(clique, exact + rng.normal(0, sigma, exact.shape), sigma)

    one_ways = [
        measure((axis,), np.linspace(20, 40, size)) for axis, size in enumerate(SIZES[:WIDTH])
    ]
    measurements = [*one_ways, *(measure(c, 20.0) for c in BANDED_LOOP), measure((0, 1), 40.0)]
    start = estimation.independent_model(DOMAIN, one_ways)
    start = GraphicalModel(truth.tree, start.potentials, start.total)
    ours, theirs = (
        estimation.ESTIMATORS[name].estimate(start, measurements) for name in ("numpy", "mbi")
    )
    for clique in BANDED_LOOP:
        assert np.abs(ours.marginal(clique) - theirs.marginal(clique)).sum() < 30
        assert np.abs(ours.marginal(clique) - truth.marginal(clique)).sum() < 350
        assert np.abs(start.marginal(clique) - truth.marginal(clique)).sum() > 500
    field = mbi_bridge.to_markov_random_field(ours, list("abcdef"))
    np.testing.assert_allclose(
        field.project(("a", "e")).values, brute_force(ours, (0, 4)), rtol=1e-6
    )


def test_a_wide_tree_stays_near_its_cap():
    rng, tree = np.random.default_rng(0), JunctionTree(Domain([10] * 60))
    for _ in range(400):
        pair = tuple(sorted(rng.choice(60, 2, replace=False).tolist()))
        if tree.has_room(pair, 30_000):
            tree = tree.extended(pair)
    assert 10_000 < tree.cells < 45_000
    assert len(tree.cliques) > 60
