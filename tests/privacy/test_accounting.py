import dataclasses
import json
import math

import numpy as np
import opendp.prelude as dp
import pytest
from scipy import stats

from dpbeam import Accountant, Ledger, UserError
from dpbeam.descriptors.schema import Origin
from dpbeam.privacy.accountant import Grant
from dpbeam.privacy.conversion import epsilon_of, rho_of
from dpbeam.privacy.curator import Curator
from dpbeam.privacy.exact import Exact
from dpbeam.privacy.ledger import close_ledger
from dpbeam.privacy.randomness import Key
from tests.counting import histogram

dp.enable_features("contrib")
INTEGERS = dp.vector_domain(dp.atom_domain(T=int))
ZEROS = histogram(np.zeros(100_000, np.int64))


def curator(rho=1.0, seed=0, name="stage"):
    return Curator(Grant(name, rho, epsilon=1.0), Key.draw(seed))


@pytest.mark.parametrize("epsilon", [0.01, 1, 100])
@pytest.mark.parametrize("delta", [1e-3, 1e-9, 1e-15])
def test_conversion_is_sound_and_as_tight_as_opendp(epsilon, delta):
    rho = rho_of(epsilon, delta)
    sigma = math.sqrt(1 / (2 * rho))
    gaussian = dp.m.make_gaussian(INTEGERS, dp.l2_distance(T=int), sigma)
    theirs = dp.c.make_zCDP_to_approxDP(gaussian).map(1).epsilon(delta)
    assert epsilon * 0.999 < theirs <= epsilon * (1 + 1e-9)
    assert epsilon_of(rho, delta) <= epsilon
    # The Gaussian's exact curve (Balle and Wang 2018) is a bound that no conversion can beat.
    high, low = 1 / (2 * sigma) - epsilon * sigma, -1 / (2 * sigma) - epsilon * sigma
    assert stats.norm.cdf(high) - math.exp(epsilon + stats.norm.logcdf(low)) <= delta


def test_each_step_draws_the_noise_that_it_records_at_the_cost_that_opendp_gives():
    spender = curator()
    gaussian = spender.gaussian("g", Exact.concatenate([ZEROS] * 4), 0.01)
    laplace = spender.laplace("l", ZEROS * 3, 0.2)
    spender.select("s", histogram(range(4), 2), 0.03)
    g, lap, s = spender.receipt().steps
    assert gaussian.values.std() == pytest.approx(g.scale, rel=0.02)
    assert np.abs(laplace.values).mean() == pytest.approx(lap.scale, rel=0.03)
    oracles = [
        dp.m.make_gaussian(INTEGERS, dp.l2_distance(T=int), g.scale).map(2),
        dp.m.make_laplace(INTEGERS, dp.l1_distance(T=int), lap.scale).map(3),
        dp.m.make_noisy_max(
            INTEGERS, dp.linf_distance(T=int), dp.zero_concentrated_divergence(), s.scale
        ).map(2),
    ]
    assert [g.rho, lap.epsilon, s.rho] == pytest.approx(oracles, rel=1e-9)
    assert oracles == pytest.approx([0.01, 0.2, 0.03], rel=1e-4)
    assert spender.remaining == pytest.approx(0.96, rel=1e-4)
    assert spender.remaining_epsilon == pytest.approx(0.8, rel=1e-4)


def test_a_person_with_several_rows_multiplies_every_sensitivity():
    def steps(rows):
        spender = Curator(Grant("g", 1.0, epsilon=1.0), Key.draw(0))
        spender.gaussian("g", Exact.concatenate([histogram([0], rows)] * 4), 0.01)
        spender.laplace("l", histogram([0], rows) * 3, 0.2)
        spender.select("s", histogram(range(4), rows) * 2, 0.03)
        return np.array([(step.sensitivity, step.scale) for step in spender.receipt().steps])

    assert steps(7) == pytest.approx(7 * steps(1), rel=1e-4)


def test_the_pure_and_concentrated_budgets_add_up_to_epsilon():
    mixed = Accountant(2, 1e-6, pure_share=0.75).terms
    assert mixed.pure_epsilon == 1.5
    assert mixed.rho == Accountant(0.5, 1e-6).terms.rho
    accountant = Accountant(2, thresholding=False, pure_share=1)
    assert (accountant.terms.delta, accountant.terms.rho) == (0, 0)
    spender = Curator(accountant.allot("half", 0.5, pure=True).claim(), Key.draw(0))
    spender.counts("all of it", ZEROS[:1], 1)
    with pytest.raises(RuntimeError, match="overspend"):
        spender.laplace("more", ZEROS[:1], 0.01)
    with pytest.raises(UserError, match=r"50\.0% is left"):
        accountant.allot("too much", 0.6, pure=True)
    ledger = close_ledger(accountant.terms, [spender.receipt()])
    assert ledger.shares() == pytest.approx({"half": 0.5}, rel=1e-4)
    with pytest.raises(RuntimeError, match="more than the budget"):
        close_ledger(Accountant(0.9, thresholding=False, pure_share=1).terms, [spender.receipt()])


def test_a_curator_refuses_to_overspend_reuse_noise_or_noise_floats():
    spender = curator()
    spender.gaussian("first", ZEROS[:1], 0.7)
    with pytest.raises(RuntimeError, match="overspend"):
        spender.gaussian("second", ZEROS[:1], 0.31)
    with pytest.raises(RuntimeError, match="twice"):
        spender.gaussian("first", ZEROS[:1], 0.1)
    with pytest.raises(TypeError, match="integers"):
        spender.gaussian("third", histogram([0.0]), 0.1)


def test_a_part_of_a_grant_is_charged_to_the_whole():
    whole = curator()
    first, second = whole.allot("first", 0.8), whole.allot("second", 0.8)
    first.gaussian("x", ZEROS[:1], 0.7)
    with pytest.raises(RuntimeError, match="overspend 'stage'"):
        second.gaussian("x", ZEROS[:1], 0.7)
    assert [step.stage for step in whole.receipt().steps] == ["first"]


def test_stages_with_the_same_step_name_draw_different_noise():
    first, second = (curator(name=name).gaussian("x", ZEROS[:50], 1e-4).values for name in "ab")
    assert (first != second).sum() > 40


def test_an_accountant_refuses_to_overspend_or_to_lend_twice():
    accountant = Accountant(1)
    allotment = accountant.allot("a", 0.7, delta_share=1)
    with pytest.raises(UserError, match=r"only 30\.0% is left"):
        accountant.allot("b", 0.31)
    with pytest.raises(UserError, match="of the δ"):
        accountant.allot("b", 0.1, delta_share=0.1)
    with pytest.raises(UserError, match="already an allotment"):
        accountant.allot("a", 0.1)
    with pytest.raises(UserError, match="between 0 and 1"):
        accountant.allot("b", -0.5)
    assert allotment.claim().delta <= 0.5e-9
    with pytest.raises(UserError, match="already used"):
        allotment.claim()
    late = accountant.allot("late", 0.1)
    assert accountant.close() == {"a"}
    with pytest.raises(UserError, match="already built"):
        late.claim()


@pytest.mark.parametrize("epsilon", [0, -1, math.nan, math.inf, "1", None])
def test_bad_epsilon(epsilon):
    with pytest.raises(UserError, match="epsilon must be"):
        Accountant(epsilon)


@pytest.mark.parametrize("delta", [0, 1, -0.1, math.nan])
def test_bad_delta(delta):
    with pytest.raises(UserError, match="delta must lie"):
        Accountant(1, delta)


def receipt(rho, **more):
    spender = curator(rho, **more)
    spender.gaussian("count", ZEROS[:1], rho)
    return spender.receipt()


def test_a_ledger_refuses_steps_that_it_cannot_vouch_for():
    terms = Accountant(1).terms
    part = 0.6 * terms.rho
    with pytest.raises(RuntimeError, match="more than the budget"):
        close_ledger(terms, [receipt(part, name="a"), receipt(part, name="b")])
    with pytest.raises(RuntimeError, match="twice"):
        close_ledger(terms, [receipt(part / 2), receipt(part / 2)])
    with pytest.raises(UserError, match="second key"):
        close_ledger(terms, [receipt(part / 2, name="a"), receipt(part / 2, name="b", seed=1)])


def test_a_ledger_adds_its_schemas_cost_and_survives_json_without_the_key():
    learnt = dataclasses.replace(
        receipt(0.01), inherited=Origin(epsilon=0.5, delta=1e-9, seeded=True)
    )
    ledger = close_ledger(Accountant(1).terms, [learnt])
    assert (ledger.epsilon, ledger.delta, ledger.seeded) == (1.5, 2e-9, True)
    assert "void" in ledger.warnings[0]
    assert Ledger.from_json(ledger.to_json()) == ledger
    assert learnt.key_tag not in ledger.to_json()
    with pytest.raises(UserError, match="Upgrade"):
        Ledger.from_json(json.dumps({**json.loads(ledger.to_json()), "version": 2}))
