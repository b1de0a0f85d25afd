import numpy as np
import pytest

from dpbeam.algorithms.table.one_ways import count_one_ways
from dpbeam.descriptors.columns.base import Attribute
from dpbeam.privacy.accountant import Grant
from dpbeam.privacy.curator import Curator
from dpbeam.privacy.randomness import Key
from tests.counting import one_ways

COMMON, RARE = np.full(4, 500_000), np.full(20_000, 100)


def counted(*exact, feeds_model=True):
    attributes = [Attribute(name=str(i), size=len(counts)) for i, counts in enumerate(exact)]
    curator = Curator(Grant("g", 0.002), Key.draw(0))
    return count_one_ways(attributes, one_ways(*exact), curator, feeds_model=feeds_model), curator


def test_the_second_round_goes_to_rare_codes_and_the_stated_noise_is_the_real_one():
    (common, rare), _ = counted(COMMON, RARE)
    assert rare.sigma < common.sigma / 2
    assert (rare.values - RARE).std() == pytest.approx(rare.sigma, rel=0.04)


def test_with_no_rare_codes_the_model_is_left_the_rest():
    _, curator = counted(COMMON, COMMON)
    assert curator.remaining == pytest.approx(0.002 - 0.12 * 0.002, rel=1e-3)


def test_a_stage_on_its_own_spends_all_that_it_has():
    _, curator = counted(COMMON, COMMON, feeds_model=False)
    assert curator.remaining < 1e-7
