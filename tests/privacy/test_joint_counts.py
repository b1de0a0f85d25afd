import itertools
import math

import numpy as np
import pyarrow as pa
import pytest

from dpbeam.privacy.bounding import BoundedTable
from dpbeam.privacy.statistics import contingency
from dpbeam.privacy.statistics.contingency import MarginalTable
from dpbeam.privacy.statistics.joint_counts import cover
from dpbeam.privacy.statistics.marginals import Marginals
from dpbeam.privacy.statistics.sums import matrix_of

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
    monkeypatch.setattr(contingency, "_CHUNK_ROWS", 700)
    rng = np.random.default_rng(0)
    columns = [rng.integers(size, size=5_000) for size in SIZES]
    statistic = Marginals(MarginalTable(SIZES, CLIQUES), lambda table: matrix_of(table.rows))
    batch, counts = pa.record_batch(columns, list("abcdefgh")), statistic.zero()
    for start, stop in itertools.pairwise([0, 0, 3, 699, 701, 4_000, 5_000]):
        statistic.count(counts, BoundedTable(batch[start:stop]))
    exact = statistic.result(statistic.parts(counts, 1)).together()
    assert (exact._values == one_by_one(columns, 1)).all()


def test_a_few_tables_that_fit_the_room_give_many_triples():
    sizes, triples = [8] * 12, list(itertools.combinations(range(12), 3))
    joints = cover(sizes, triples, 1 << 16)
    assert sorted(place for joint in joints for place in joint.members) == list(range(220))
    assert max(math.prod(sizes[axis] for axis in joint.axes) for joint in joints) <= 1 << 16
    assert len(joints) < 44
