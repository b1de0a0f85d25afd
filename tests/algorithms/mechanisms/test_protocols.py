"""What every mechanism and estimator must do."""

import numpy as np
import pytest

from dpbeam.algorithms.mechanisms import NAMES
from dpbeam.algorithms.mechanisms.candidates import Candidates
from dpbeam.algorithms.mechanisms.state import MechanismState, mechanism_named
from dpbeam.algorithms.pgm.domain import Domain
from dpbeam.algorithms.pgm.estimation import ESTIMATORS, Constraint
from dpbeam.algorithms.pgm.junction_tree import JunctionTree
from dpbeam.algorithms.pgm.measurements import Measurement
from dpbeam.algorithms.pgm.model import GraphicalModel
from dpbeam.privacy.accountant import Grant
from dpbeam.privacy.curator import Curator
from dpbeam.privacy.statistics.marginals import ExactMarginals
from tests.counting import KEY

DOMAIN, ROWS = Domain((3, 3, 4)), 6_000
COLUMNS = [
    np.random.default_rng(seed).integers(n, size=ROWS) for seed, n in enumerate(DOMAIN.sizes)
]
COLUMNS[1] = (COLUMNS[0] + 1 + COLUMNS[1] % 2) % 3  # never the same as the first


def fitted(name, estimator, **more):
    mechanism = mechanism_named(name)
    candidates = Candidates(DOMAIN, mechanism.max_order)
    exact = ExactMarginals(candidates, candidates.count(COLUMNS), 1)
    one_ways = [Measurement((i,), 1.0 * np.bincount(c), 30.0) for i, c in enumerate(COLUMNS)]
    weights, curator = np.ones(len(candidates.cliques), int), Curator(Grant("g", 1e-3), KEY)
    state = MechanismState("abc", candidates, weights, exact, one_ways, curator, 1_000, **more)
    mechanism.run(state)
    assert curator.remaining < 1e-6
    return ESTIMATORS[estimator].estimate(state.model, state.measurements)


@pytest.mark.parametrize(("name", "estimator"), [*((n, "numpy") for n in NAMES), ("mst", "mbi")])
def test_no_row_is_drawn_in_a_structural_zero(name, estimator):
    model = fitted(name, estimator, constraints=[Constraint((0, 1), np.eye(3, dtype=bool))])
    first, second, _ = model.sample(20_000, np.random.default_rng(0))
    assert not (first == second).any()


@pytest.mark.parametrize("estimator", ["numpy", "mbi"])
def test_what_is_not_measured_stays_as_in_the_prior(estimator):
    prior = GraphicalModel(
        JunctionTree(DOMAIN, [(0, 1)]), {(0, 1): 3 * np.eye(3), (2,): np.zeros(4)}, ROWS
    )
    pairs = fitted("independent", estimator, prior=prior).marginal((0, 1))
    assert pairs.trace() / pairs.sum() == pytest.approx(np.e**3 / (np.e**3 + 2), abs=0.01)
