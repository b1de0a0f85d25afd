"""Rules that nobody declared."""

import re
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

import dpbeam
from benchmarks import ruled_tables
from dpbeam.algorithms.rules.partitions import partitions_of
from dpbeam.descriptors.columns.binning import Binning
from dpbeam.descriptors.columns.category import CategoryColumn
from dpbeam.descriptors.columns.number import NumberColumn
from dpbeam.descriptors.parsing.numbers import NumberSpelling
from dpbeam.descriptors.rules import rule_of

ROWS = 12_000


def synthesize(frame, epsilon=3, **settings):
    return dpbeam.synthesize(frame, epsilon=epsilon, mechanism="mst", seed=0, **settings)


def texts(ledger):
    return [own["rule"] for own in ledger.rules]


@pytest.mark.parametrize("kind", ruled_tables.TABLES)
def test_each_kind_is_found_and_kept(kind):
    real, is_possible = ruled_tables.make(kind, ROWS)
    data, ledger, model = synthesize(real)
    assert is_possible(data).mean() > 0.95
    assert all(own["found"] for own in ledger.rules)
    ruled = {name for rule in model.descriptor.rules for name in rule.columns}
    assert ruled and ruled.isdisjoint({"score", "group", "colour"})
    for name in real.columns[real.nunique() < 8]:
        assert set(data[name].dropna()) == set(real[name].dropna())


@pytest.mark.parametrize("seed", [101, 147])
def test_a_sum_is_found_though_noise_gives_one_part_a_far_tail(seed):
    frame, check = ruled_tables.make("sums", 10_000, seed)
    assert check(dpbeam.synthesize(frame, epsilon=1, mechanism="mst", seed=seed).data).mean() > 0.95


def test_the_search_can_be_turned_off():
    real, is_possible = ruled_tables.make("sums", ROWS)
    data, ledger, _ = synthesize(real, find_rules=False)
    assert is_possible(data).mean() < 0.05
    assert not ledger.rules and "rules" not in ledger.shares()


def test_a_table_with_no_rule_gets_none_and_pays_little():
    rng = np.random.default_rng(0)
    level = rng.normal(size=ROWS)
    columns = {f"x{i}": (50 + 10 * (level + rng.normal(size=ROWS))).round(i % 2) for i in range(5)}
    columns |= {f"c{i}": np.digitize(level + rng.normal(size=ROWS), [-1, 0, 1]) for i in range(3)}
    ledger = synthesize(pd.DataFrame(columns), epsilon=1).ledger
    assert not ledger.rules
    assert 0 < ledger.shares()["rules"] < 0.025


@pytest.mark.parametrize("seed", range(3))
def test_a_clock_is_found_though_its_fitted_tail_passes_midnight(seed):
    rng = np.random.default_rng(seed)
    minutes = (rng.normal(168, 45, 6_000).astype(int) % 288) * 5
    real = pd.DataFrame({"at": minutes // 60 * 100 + minutes % 60})
    real = real.assign(**{name: rng.integers(5, size=len(real)) for name in "abcde"})
    times = dpbeam.synthesize(real, epsilon=1, seed=seed).data["at"]
    assert ((times % 100 < 60) & (times <= 2_400)).all()


def test_columns_that_are_never_given_together_get_no_equation_or_order():
    rng = np.random.default_rng(0)
    real = pd.DataFrame({name: rng.integers(10, 90, size=ROWS) * 1.0 for name in "xaby"})
    is_asked = rng.random(ROWS) < 0.5
    real = real.assign(a=real.a.where(is_asked), b=real.b.mask(is_asked))
    data, ledger, _ = synthesize(real, epsilon=1)
    assert [
        own["rule"] for own in ledger.rules if not re.match("{(never|blank)", own["rule"])
    ] == []
    assert (data.a.isna() != data.b.isna()).all()


@pytest.mark.parametrize(
    ("kind", "column"),
    [
        ("products", "vat"),
        ("code and name", "town"),
        ("order of a sum", "spent"),
        ("orders", "arrived"),
        ("blanks on a condition", "married"),
        ("lattices", "signed"),
    ],
)
def test_a_relation_that_some_rows_break_is_not_forced_on_all(kind, column):
    real, is_possible = ruled_tables.make(kind, ROWS)
    others = real[column].sample(frac=1, random_state=0).to_numpy()
    if column == "signed":
        others = real[column] + pd.to_timedelta(5 - real[column].dt.day_of_week, "D")
    share = 0.04 / (1 - is_possible(real.assign(**{column: others})).mean())
    real[column] = real[column].mask(np.random.default_rng(0).random(ROWS) < share, others)
    assert 1 - is_possible(real).mean() == pytest.approx(0.04, abs=0.006)
    assert 1 - is_possible(synthesize(real).data).mean() > 0.015


@pytest.mark.parametrize("skipped", [-1, 0])
def test_columns_that_most_rows_skip_do_not_pass_for_equal(skipped):
    rng = np.random.default_rng(0)
    asked, first = rng.random(ROWS) < 0.06, rng.integers(1, 3, ROWS)
    second = np.where(rng.random(ROWS) < 0.2, 3 - first, first)
    real = pd.DataFrame({"a": first, "b": second}).where(pd.Series(asked), skipped)
    data = synthesize(real.assign(age=rng.integers(18, 90, ROWS))).data
    assert (data.a != data.b)[data.a > 0].mean() == pytest.approx(0.2, abs=0.07)


def test_a_small_group_is_not_erased():
    rng = np.random.default_rng(0)
    trade = rng.choice(["building", "care", "office", "retail"], 30_000, p=[0.12, 0.28, 0.3, 0.3])
    woman = rng.random(30_000) < np.where(trade == "building", 0.04, 0.45)
    data = synthesize(pd.DataFrame({"trade": trade, "woman": woman}), epsilon=1).data
    assert data["woman"][data["trade"] == "building"].mean() == pytest.approx(0.04, abs=0.02)


def test_a_value_that_only_lost_codes_give_still_comes_out():
    rng = np.random.default_rng(0)
    rare = rng.random(ROWS) < 0.06
    job = np.where(rare, rng.integers(9_000, 9_900, ROWS), rng.choice([1_171, 2_342, 4_563], ROWS))
    data, ledger, _ = synthesize(
        pd.DataFrame({"job": job, "sector": list(map("s{}".format, job // 1_000))})
    )
    assert (data["sector"] == "s9").mean() == pytest.approx(0.06, abs=0.015)
    assert all(own["exceptions"] > 0.04 for own in ledger.rules if "column: sector" in own["rule"])


def test_rows_whose_formula_has_no_value_are_not_erased():
    rng = np.random.default_rng(0)
    hours = rng.integers(5, 60, ROWS) * (rng.random(ROWS) > 0.15)
    pay = rng.integers(100, 900, ROWS)
    rate = np.where(hours > 0, pay / hours.clip(1), 0).round(2)
    data, ledger, _ = synthesize(pd.DataFrame({"pay": pay, "hours": hours, "rate": rate}))
    assert any("rate" in text and " = " in text for text in texts(ledger))
    assert (data.hours == 0).mean() == pytest.approx(0.15, abs=0.02)
    assert (data.rate[data.hours == 0] == 0).mean() > 0.9


def test_thousands_of_codes_keep_their_names():
    codes = np.random.default_rng(0).integers(1_500, size=90_000)
    real = pd.DataFrame({"code": map("C{}".format, codes), "name": map("N{}".format, codes)})
    data = synthesize(real, epsilon=30).data
    assert (data["code"].str[1:] == data["name"].str[1:]).mean() > 0.99
    assert data["name"].nunique() > 1_450


def test_a_weekday_keeps_its_ties_though_the_date_is_in_wide_bins():
    real, is_possible = ruled_tables.make("parts of a date", ROWS)
    real["score"] += 30 * (real["weekday"] == "Sunday")
    data = synthesize(real).data
    assert is_possible(data).all()
    assert data.groupby(data["weekday"] == "Sunday")["score"].mean().diff().iloc[1] > 24


def test_a_column_that_is_worked_out_keeps_its_spread():
    real, _ = ruled_tables.make("sums", ROWS)
    data, shares = synthesize(real).data, [0.1, 0.5, 0.9]
    for name in ("gross", "net", "tax"):
        assert data[name].quantile(shares).to_list() == pytest.approx(
            real[name].quantile(shares), rel=0.08
        )


def test_rules_are_found_for_people_and_their_facts_stay_fixed():
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(8_000), rng.integers(1, 4, 8_000))
    town, born = rng.integers(6, size=8_000)[person], rng.integers(1_940, 2_000, 8_000)[person]
    year = rng.integers(2_015, 2_024, len(person))
    real = pd.DataFrame({"who": person, "town": np.array(list("abcdef"))[town], "born": born})
    real = real.assign(region=np.array(list("XXYYZZ"))[town], year=year, age=year - born)
    data, ledger, _ = synthesize(real, epsilon=5, person_id="who")
    assert len(ledger.rules) == 2
    assert data.groupby("who")[["town", "region", "born"]].nunique().max().max() == 1
    assert (data["age"] == data["year"] - data["born"]).all()
    assert set(data["town"] + data["region"]) == set(real["town"] + real["region"])


@pytest.mark.parametrize("kind", ["clocks", "bands", "orders", "narrow support"])
def test_a_saved_model_draws_the_same_rows(kind, tmp_path):
    model = synthesize(ruled_tables.make(kind, ROWS)[0]).model
    model.save(tmp_path / "model.json")
    loaded = dpbeam.Model.load(tmp_path / "model.json")
    assert loaded.sample(2_000, seed=1) == model.sample(2_000, seed=1)
    assert texts(loaded.ledger) == texts(model.ledger) != []


def test_a_table_too_small_to_search_says_so_and_pays_nothing():
    ledger = synthesize(ruled_tables.make("sums", 2_000)[0], epsilon=1).ledger
    assert "too small to find its rules" in str(ledger.warnings)
    assert "rules" not in ledger.shares()


def test_a_name_with_signs_is_spelled_so_that_it_reads_back():
    real = ruled_tables.make("products", ROWS)[0].rename(columns={"cost": "cost (£)", "vat": "1`"})
    (text,) = texts(synthesize(real).ledger)
    assert text == "`cost (£)` = price * count"


def test_a_total_with_a_hidden_fee_takes_in_all_its_parts():
    rng = np.random.default_rng(0)
    fare = (rng.lognormal(2.8, 0.6, ROWS) * 4).round() / 4 + 3
    tips = (fare * rng.uniform(0.1, 0.3, ROWS) * (rng.random(ROWS) < 0.5)).round(2)
    extras = rng.choice([0, 1.5, 4, 5.5], ROWS, p=[0.6, 0.2, 0.1, 0.1])
    fee = 0.5 * (rng.random(ROWS) < 0.25)
    real = pd.DataFrame({"fare": fare, "tips": tips, "extras": extras})
    data = synthesize(real.assign(total=(fare + tips + extras + fee).round(2))).data
    fees = (data.total - data.fare - data.tips - data.extras).round(2)
    assert fees.isin([0, 0.5]).mean() > 0.97
    assert fees.mean() == pytest.approx(0.125, abs=0.02)


def test_a_long_tail_does_not_cost_a_table_its_rare_values():
    pieces = (0.0, 900.0, 9_000.0), (901.0, 901.0, 500.0), (902.0, 90_000.0, 2.0)
    binning = Binning(step=Fraction(1), edges=(0.0,), pieces=pieces, maximum=90_000.0)
    columns = {
        "route": CategoryColumn(name="route", values=("a", "b")),
        "miles": NumberColumn(name="miles", binning=binning, spelling=NumberSpelling()),
    }
    _, target = partitions_of(rule_of({"column": "miles", "fixed_by": "route"}), columns)
    assert target.lows == target.highs == tuple(range(902))
