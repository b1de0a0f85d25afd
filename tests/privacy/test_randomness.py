from fractions import Fraction

import numpy as np
from scipy import stats

from dpbeam.privacy.randomness import Key
from dpbeam.privacy.samplers import DiscreteGaussian

NOISE = DiscreteGaussian(Fraction(10**6))


def test_a_label_fixes_the_noise_and_any_other_label_or_key_changes_it():
    key = Key.draw(1)
    first = NOISE.sample(key.lanes(5_000, "a", "b"))
    assert (first == NOISE.sample(Key.draw(1).lanes(5_000, "a", "b"))).all()
    for other in (
        key.lanes(5_000, "ab"),
        key.lanes(5_000, "a", "b", 0),
        Key.draw(2).lanes(5_000, "a", "b"),
    ):
        assert abs(np.corrcoef(first, NOISE.sample(other))[0, 1]) < 0.1


def test_a_values_noise_does_not_depend_on_its_company_or_order():
    key, values = Key.draw(1), [b"%d" % n for n in range(300)]
    together = NOISE.sample(key.lanes_by_value(values, "step"))
    apart = NOISE.sample(key.lanes_by_value(values[::-3], "step"))
    assert (together[::-3] == apart).all()
    assert len(set(together)) > 250


def test_uniform_draws_have_no_modulo_bias():
    bound = 3 * 2**61  # 2**64 % bound is a quarter of all words
    draws = Key.draw(1).lanes(60_000, "u").below(bound, np.arange(60_000))
    assert stats.chisquare(np.bincount(draws >> 61)).pvalue > 1e-9


def test_unseeded_keys_differ_and_never_print():
    first, second = Key.draw(), Key.draw()
    assert first.tag != second.tag
    assert repr(first) == repr(second)
