import itertools
import math

import numpy as np
import pytest

from dpbeam.algorithms import marginals
from dpbeam.algorithms.joint_counts import cover
from dpbeam.algorithms.marginals import ExactCounter, MarginalTable

SIZES = (1, 2, 3, 5, 8, 16, 256, 257)
CLIQUES = [
    *itertools.combinations(range(8), 1),
    *itertools.combinations(range(8), 2),
    *itertools.combinations(range(6), 3),
    (5, 1, 3),
    (2, 1),
]


def one_by_one(columns, weights):
    counts = []
    for clique in CLIQUES:
        counts.append(np.zeros([SIZES[axis] for axis in clique], np.int64))
        np.add.at(counts[-1], tuple(columns[axis] for axis in clique), weights)
    return np.concatenate([table.ravel() for table in counts])


@pytest.mark.parametrize("rows", [0, 1, 600, 40_000])
@pytest.mark.parametrize("weighted", [False, True])
def test_joint_tables_give_the_counts_of_each_marginal(rows, weighted):
    rng = np.random.default_rng(rows)
    columns = [rng.integers(size, size=rows) for size in SIZES]
    weights = rng.integers(64, size=rows) if weighted else None
    counts = MarginalTable(SIZES, CLIQUES).count(columns, weights=weights)
    assert (counts == one_by_one(columns, weights if weighted else 1)).all()


def test_batches_of_any_length_add_up(monkeypatch):
    monkeypatch.setattr(marginals, "_CHUNK_ROWS", 700)
    rng = np.random.default_rng(0)
    columns = [rng.integers(size, size=5_000) for size in SIZES]
    counter = ExactCounter(MarginalTable(SIZES, CLIQUES))
    for start, stop in itertools.pairwise([0, 0, 3, 699, 701, 4_000, 5_000]):
        counter.add([column[start:stop] for column in columns])
    assert (counter.counts() == one_by_one(columns, 1)).all()


def test_a_few_tables_that_fit_the_room_give_many_triples():
    sizes, triples = [8] * 12, list(itertools.combinations(range(12), 3))
    joints = cover(sizes, triples, 1 << 16)
    assert sorted(place for joint in joints for place in joint.members) == list(range(220))
    assert max(math.prod(sizes[axis] for axis in joint.axes) for joint in joints) <= 1 << 16
    assert len(joints) < 44
