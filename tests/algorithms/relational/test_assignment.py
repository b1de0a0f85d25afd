from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dpbeam.algorithms.relational.assignment import ANY, Assignment
from dpbeam.privacy.statistics.encoders import partners

SLOTS = st.lists(st.tuples(*[st.integers(ANY, 3), st.integers(0, 3)] * 2), min_size=1, max_size=40)


@given(SLOTS)
def test_every_target_that_can_be_met_is_and_earlier_ones_stay_met(slots):
    rng, assignment, earlier = np.random.default_rng(0), Assignment.of(len(slots)), []
    for targets, values in np.array(slots).T.reshape(2, 2, -1):
        asked = Counter(zip(assignment.groups, targets, strict=True))
        offered = Counter(zip(assignment.groups, values[assignment.rows], strict=True))
        assignment = assignment.matching(targets, values, rng)
        assert sorted(assignment.rows) == list(range(len(slots)))
        assert (values[assignment.rows] == targets).sum() == (asked & offered).total()
        assert all((column[assignment.rows] == held).all() for column, held in earlier)
        earlier.append((values, values[assignment.rows]))


def test_partners_are_one_persons_rows_and_no_more_than_the_cap():
    left, right = partners(np.array([1, 2, 5]), 3)
    assert list(zip(left, right, strict=True)) == [(1, 2), (2, 1), (3, 4), (4, 5), (5, 3)]
