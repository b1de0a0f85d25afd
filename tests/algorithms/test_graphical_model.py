import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dpbeam.algorithms import estimation
from dpbeam.algorithms.graphical_model import GraphicalModel
from dpbeam.algorithms.junction_tree import JunctionTree
from dpbeam.algorithms.marginals import MarginalTable, Measurement, candidate_cliques, shape_of

SIZES = (2, 3, 3, 4, 4, 5)
CLIQUES = st.lists(
    st.sets(st.integers(0, 5), min_size=1, max_size=3).map(lambda s: tuple(sorted(s))),
    min_size=1,
    max_size=8,
)
LOOP = [(0, 1), (1, 2), (2, 3), (0, 3), (3, 4)]


def random_model(cliques, total=1.0):
    rng = np.random.default_rng(0)
    potentials = {clique: rng.normal(0, 1, shape_of(clique, SIZES)) for clique in cliques}
    return GraphicalModel(JunctionTree(SIZES, cliques), potentials, total)


def brute_force(model, clique):
    logits = np.zeros(SIZES)
    for held, potential in model.potentials.items():
        logits += potential.reshape(
            [size if axis in held else 1 for axis, size in enumerate(SIZES)]
        )
    joint = np.exp(logits) / np.exp(logits).sum()
    return model.total * joint.sum(tuple(set(range(6)) - set(clique)))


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


def test_rows_match_the_model_on_every_triple_at_least_as_well_as_chance_would():
    rows = 50_000
    model = random_model(LOOP, rows)
    table = MarginalTable(SIZES, list(itertools.combinations(range(6), 3)))
    counts = table.count(model.sample(rows, np.random.default_rng(0)))
    for index, clique in enumerate(table.cliques):
        expected = brute_force(model, clique)
        by_chance = np.sqrt(2 / np.pi * expected).sum()
        assert np.abs(table.view(counts, index) - expected).sum() < 1.3 * by_chance


def test_both_estimators_reach_the_same_model_and_it_converts_to_mbi():
    from dpbeam.algorithms import mbi_bridge

    truth, rng = random_model(LOOP, 10_000), np.random.default_rng(1)

    def measure(clique, sigma):
        exact = brute_force(truth, clique)
        return Measurement(clique, exact + rng.normal(0, sigma, exact.shape), sigma)

    one_ways = [measure((axis,), np.linspace(20, 40, size)) for axis, size in enumerate(SIZES)]
    measurements = [*one_ways, *(measure(clique, 20.0) for clique in LOOP), measure(LOOP[0], 40.0)]
    start = estimation.independent_model(SIZES, one_ways)
    start = GraphicalModel(truth.tree, start.potentials, start.total)
    ours, theirs = (estimation.final_fit(start, measurements, name) for name in ("numpy", "mbi"))
    for clique in LOOP:
        assert np.abs(ours.marginal(clique) - theirs.marginal(clique)).sum() < 30
        assert np.abs(ours.marginal(clique) - truth.marginal(clique)).sum() < 400
        assert np.abs(start.marginal(clique) - truth.marginal(clique)).sum() > 800
    field = mbi_bridge.to_markov_random_field(ours, list("abcdef"))
    np.testing.assert_allclose(
        field.project(("a", "e")).values, brute_force(ours, (0, 4)), rtol=1e-6
    )


def test_a_wide_tree_stays_near_its_cap():
    rng, tree = np.random.default_rng(0), JunctionTree([10] * 60)
    for _ in range(400):
        pair = tuple(sorted(rng.choice(60, 2, replace=False).tolist()))
        if tree.has_room(pair, 30_000):
            tree = tree.extended(pair)
    assert 10_000 < tree.cells < 45_000
    assert len(tree.cliques) > 60


@pytest.mark.parametrize("sizes", [[32] * 1_000, [2_000] * 3, [1, 1, 5]])
def test_candidates_are_capped_but_always_hold_every_attribute(sizes):
    cliques = candidate_cliques(sizes, 3)
    assert cliques[: len(sizes)] == [(axis,) for axis in range(len(sizes))]
    assert MarginalTable(sizes, cliques).length < 25_000_000
