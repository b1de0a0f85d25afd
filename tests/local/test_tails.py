"""The ends of number columns, rare blanks, and what the ledger says of them."""

import numpy as np
import pandas as pd
import pytest

import dpbeam
from tests.made_up import people

ROWS = 20_000


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def synthesize(columns, seed=0, epsilon=1, **settings):
    frame, settings = pd.DataFrame(columns), {"find_rules": False} | settings
    return dpbeam.synthesize(frame, epsilon=epsilon, mechanism="independent", seed=seed, **settings)


_RNG = np.random.default_rng(0)
SKEWED = pd.DataFrame(
    {
        "cost": _RNG.lognormal(5, 1.1, ROWS).round(2),
        "visits": _RNG.negative_binomial(0.8, 0.2, ROWS),
        "debt": -_RNG.gamma(0.7, 900, ROWS).round(),
        "claim": (_RNG.random(ROWS) < 0.15) * _RNG.gamma(1, 2_000, ROWS).round(),
    }
)


def test_skewed_columns_keep_their_means_and_far_centiles():
    runs = [synthesize(SKEWED, seed).data.abs() for seed in range(4)]
    real = SKEWED.abs()
    assert np.mean([(run.mean() / real.mean() - 1).abs() for run in runs]) < 0.025
    assert np.mean([(run.quantile(0.99) / real.quantile(0.99) - 1).abs() for run in runs]) < 0.07
    assert np.mean([run.max() > real.quantile(0.998) for run in runs]) > 0.8


def test_a_range_that_ends_sharply_gets_no_tail(rng):
    real = {
        "share": rng.random(ROWS),
        "mark": rng.integers(101, size=ROWS),
        "month": rng.integers(1, 13, ROWS),
    }
    real["capped"] = rng.lognormal(9, 0.6, ROWS).round().clip(max=20_000)
    for seed in range(3):
        data = synthesize(real, seed).data
        for name, cells in real.items():
            slack = 0.03 * np.ptp(cells)
            assert data[name].between(cells.min() - slack, cells.max() + slack).mean() > 0.998
        assert data.share.between(0, 1).all() and data.month.between(1, 12).all()


def test_rounding_to_a_lattice_gives_no_zero_that_the_table_lacks(rng):
    real = {"pay": 500 * np.ceil(rng.exponential(20, 6_000))}
    schema = {"columns": {"pay": {"type": "integer", "min": 1}}, "rules": ["pay % 500 = 0"]}
    assert synthesize(real, schema=schema).data.pay.min() == 500


def test_amounts_keep_their_sign():
    assert all(synthesize(SKEWED, seed).data.cost.min() > 0 for seed in range(3))


def test_a_tail_reaches_a_declared_bound_and_stops_there(rng):
    ages = {name: rng.normal(53, 15, 17_500).clip(18, 100).round() for name in "abcdef"}
    declared = {name: {"type": "integer", "min": 18, "max": 100} for name in ages}
    data = synthesize(ages, schema={"columns": declared}).data.to_numpy()
    assert (data > 85).mean() == pytest.approx((np.array([*ages.values()]) > 85).mean(), rel=0.25)
    assert (data.min(), data.max()) == pytest.approx((20, 98), abs=2)


def test_a_column_that_is_mostly_zero_keeps_its_other_rows(rng):
    columns = {f"x{i}": rng.normal(50, 10, 8_000).round() for i in range(12)}
    columns["weeks"] = (rng.random(8_000) < 0.06) * rng.geometric(0.05, 8_000)
    for seed in range(4):
        assert (synthesize(columns, seed).data.weeks > 0).mean() == pytest.approx(0.06, abs=0.03)


def test_a_scale_keeps_its_rare_end_and_gains_none_from_a_rare_code(rng):
    school = np.where(
        rng.random(ROWS) < 0.015, rng.integers(6, size=ROWS), 6 + rng.binomial(12, 0.5, ROWS)
    )
    answer = np.where(rng.random(ROWS) < 0.003, 99, rng.integers(1, 11, ROWS))
    real = {"school": school, "answer": answer, "cost": SKEWED.cost}
    data = pd.concat(synthesize(real, seed).data for seed in range(4))
    assert (data.school < 6).mean() == pytest.approx(0.015, abs=0.008)
    assert data.school.min() >= 0 and set(data.answer) <= {*answer}


def test_blanks_too_rare_to_keep_are_shared_out_and_reported(rng):
    answers = np.array(["Yes", "No", None])
    real = {f"q{i}": rng.choice(answers, 1_050, p=[0.59, 0.32, 0.09]) for i in range(60)}
    data, ledger, _ = synthesize(pd.DataFrame(real, dtype=object), epsilon=10)
    gone = [name for name in real if data[name].notna().all()]
    assert len(gone) > 5
    assert np.mean([(data[n] == "No").mean() - (real[n] == "No").mean() for n in gone]) > 0.015
    assert np.mean([ledger.columns[name]["lost"] for name in gone]) > 0.045


def test_a_column_is_not_called_kept_if_the_rows_stray_from_its_counts(rng):
    real = {"town": rng.choice(list("abcd"), ROWS), "kind": rng.choice(list("xy"), ROWS)}
    assert {own["verdict"] for own in synthesize(real).ledger.columns.values()} == {"kept"}

    data, ledger, _ = synthesize(real, schema={"rules": [{"never": {"town": "a"}}]})
    assert "a" not in set(data.town)
    assert [own["verdict"] for own in ledger.columns.values()] == ["distorted", "kept"]
    assert ledger.columns["town"]["share"] > 0.24


def test_the_search_for_rarer_values_is_paid_for_only_if_rows_lack_one(rng):
    jobs = rng.choice(["clerk", "nurse", "cook"], ROWS).astype(object)
    assert synthesize({"job": jobs}).ledger.shares()["search"] < 0.02
    jobs[:1_500] = [f"job {row % 10}" for row in range(1_500)]
    data, ledger, _ = synthesize({"job": jobs, "kind": jobs[::-1], **SKEWED})
    assert ledger.shares()["search"] > 0.1 and data.job.nunique() == 13


def test_noise_puts_no_row_far_past_a_top_code(rng):
    pay = {name: rng.gamma(3, 5_000, 12_000).clip(max=25_862.32) for name in "abcdef"}
    assert max(synthesize(pay, seed).data.max().max() for seed in range(12)) < 40_000


def test_no_age_is_missing_between_its_neighbours():
    for seed in range(6):
        data = dpbeam.synthesize(people(), epsilon=2, mechanism="mst", seed=seed).data
        assert {*range(20, 78)} <= {*data["age"].to_pylist()}
