import datetime
import warnings

import numpy as np
import pandas as pd
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import dpbeam
from dpbeam.descriptors.expressions import compute, parse, parse_relation, spelled
from dpbeam.descriptors.header import Header
from dpbeam.descriptors.rules import read_rules
from dpbeam.errors import RulesNotKept
from dpbeam.privacy.randomness import Key
from tests.made_up import synthesize_text, visits

RULES = [
    "start <= end",
    "total = fare + `the tip`",
    "arrived = left + seconds",
    "rent + food + other = 100",
    {"column": "state", "fixed_by": "city"},
    {"never": {"sex": "M", "pregnant": "yes"}},
    {"never": {"age": "< 18", "married": "yes"}},
    {"blank": "spouse_age", "when": {"married": "no"}},
    {"date": ["year", "month", "day"]},
]


def ruled(rows=6_000):
    rng = np.random.default_rng(0)
    start = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(300, size=rows), "D")
    left = start + pd.to_timedelta(rng.integers(86_400, size=rows), "s")
    seconds, age = rng.integers(60, 3_000, rows), rng.integers(10, 70, rows)
    fare, tip = rng.uniform(3, 60, rows).round(2), rng.uniform(0, 9, rows).round(2)
    shares, city = rng.multinomial(100, [0.5, 0.3, 0.2], rows), rng.integers(6, size=rows)
    married, woman = (age >= 18) & (rng.random(rows) < 0.5), rng.random(rows) < 0.5
    return pd.DataFrame(
        {
            "start": start.date,
            "end": (start + pd.to_timedelta(rng.integers(4, size=rows), "D")).date,
            "left": left,
            "seconds": seconds,
            "arrived": left + pd.to_timedelta(seconds, "s"),
            "fare": fare,
            "the tip": tip,
            "total": (fare + tip).round(2),
            **dict(zip(["rent", "food", "other"], shares.T, strict=True)),
            "city": np.array(list("abcdef"))[city],
            "state": np.array(list("XXYYZZ"))[city],
            "sex": np.where(woman, "F", "M"),
            "pregnant": np.where(woman & (rng.random(rows) < 0.3), "yes", "no"),
            "age": age,
            "married": np.where(married, "yes", "no"),
            "spouse_age": np.where(married, rng.integers(18, 70, rows), np.nan),
            "year": rng.choice([2023, 2024], rows),
            "month": start.month,
            "day": start.day.to_numpy().clip(max=np.where(start.month == 2, 28, 31)),
        }
    )


def broken(frame):
    """By rule, worked out apart from dpbeam."""
    cents = (frame[["total", "fare", "the tip"]] * 100).round()
    return [
        (frame["start"] > frame["end"]).sum(),
        (cents["total"] != cents["fare"] + cents["the tip"]).sum(),
        ((frame["arrived"] - frame["left"]).dt.total_seconds() != frame["seconds"]).sum(),
        (frame["rent"] + frame["food"] + frame["other"] != 100).sum(),
        (frame.groupby("city")["state"].nunique() - 1).sum(),
        ((frame["sex"] == "M") & (frame["pregnant"] == "yes")).sum(),
        ((frame["age"] < 18) & (frame["married"] == "yes")).sum(),
        ((frame["married"] == "no") & frame["spouse_age"].notna()).sum(),
        pd.to_datetime(frame[["year", "month", "day"]], errors="coerce").isna().sum(),
    ]


def synthesize(frame, rules, mechanism="mst", columns=None, **settings):
    schema = {"rules": rules, "columns": columns}
    return dpbeam.synthesize(
        frame, epsilon=20, mechanism=mechanism, schema=schema, seed=0, **settings
    )


@pytest.fixture(scope="module")
def result():
    frame = ruled()
    assert not any(broken(frame))
    frame.loc[:599, "total"] += 1
    frame.loc[:299, "state"] = "W"
    return synthesize(frame, RULES)


def test_every_rule_holds_in_every_row_and_would_not_unaided(result, tmp_path):
    assert not any(broken(result.data))
    result.model.save(tmp_path / "model.json")
    more = dpbeam.Model.load(tmp_path / "model.json").sample(3_000).to_pandas()
    assert not any(broken(pd.concat([more, result.data])))
    assert all(broken(synthesize(ruled(), [], "independent", find_rules=False).data))


def test_rules_leave_the_columns_much_as_they_were(result):
    real, numbers = ruled(), ["fare", "total", "rent", "other", "age", "spouse_age", "day"]
    assert result.data[numbers].mean().to_list() == pytest.approx(real[numbers].mean(), rel=0.06)
    assert dict(result.data.groupby("city")["state"].first()) == dict(
        zip("abcdef", "XXYYZZ", strict=True)
    )


def test_rules_hold_in_the_spelled_text(result):
    text = result.model._sampler.table(2_000, Key.draw(0), as_text=True)
    assert all(
        a <= b for a, b in zip(*text.select(["start", "end"]).to_pydict().values(), strict=True)
    )
    cents = np.random.default_rng(0).integers(100, 9_000, (2, 3_000))
    cells = {
        n: [f"{c / 100:.2f} €".replace(".", ",") for c in cs]
        for n, cs in zip("abc", [*cents, cents.sum(0)], strict=True)
    }
    drawn, _ = synthesize_text(cells, schema={"rules": ["c = a + b"]})
    a, b, c = (np.array([int(t[:-2].replace(",", "")) for t in drawn[name]]) for name in "abc")
    assert (a + b == c).all()


def test_a_noisy_figure_tells_how_many_input_rows_break_each(result):
    figures = [count for name, count in result.ledger.parameters.items() if "breaking" in name]
    assert figures == pytest.approx([0, 600, 0, 0, 300, 0, 0, 0, 0], abs=60)
    declared = [own for own in result.ledger.rules if not own["found"]]
    assert [own["breaking"] * 6_000 for own in declared] == pytest.approx(figures, abs=3)
    assert [yaml.load(own["rule"], yaml.BaseLoader) for own in declared] == RULES
    assert result.ledger.rules[1]["error"] > 0
    assert sum("input rows break" in warning for warning in result.ledger.warnings) == 2


def test_conditions_and_rules_together(result):
    wanted = {"end": datetime.date(2024, 6, 1), "sex": "M", "rent": 55, "married": "no"}
    frame = result.model.sample(500, where=wanted, seed=0).to_pandas()
    assert not any(broken(frame))
    assert all((frame[name] == value).all() for name, value in wanted.items())
    frame = result.model.sample(50, where={"total": 20, "state": "X"}, seed=0).to_pandas()
    assert not any(broken(frame))
    assert (set(frame["total"]), set(frame["city"])) == ({20}, {"a", "b"})


@pytest.mark.parametrize(
    ("where", "words"),
    [
        ({"sex": "M", "pregnant": "yes"}, "'sex' and 'pregnant'.*never: {sex: M, pregnant: yes}"),
        ({"total": 9, "fare": 5, "the tip": 1}, "break the rule 'total = fare"),
        ({"total": 4, "fare": 50}, "condition on 'total'"),
    ],
)
def test_conditions_that_no_row_can_meet_are_named(result, where, words):
    with pytest.raises(dpbeam.UserError, match=words):
        result.model.sample(5, where=where)


@pytest.mark.parametrize("names", [["state"], ["total"], ["sex", "pregnant"], ["end"], ["rent"]])
def test_a_marginal_agrees_with_the_rows(result, names):
    expected, rows = result.model.marginal(names), result.model.sample(20_000, seed=0)
    columns = [result.model.descriptor.by_name[name] for name in names]
    labels = [np.array(c.labels())[c.encode(rows[c.name].combine_chunks())[0]] for c in columns]
    counted = pd.Series(list(zip(*labels, strict=True))).value_counts(normalize=True)
    *cells, counts = expected.to_pydict().values()
    shares = dict(zip(zip(*cells, strict=True), np.divide(counts, sum(counts)), strict=True))
    assert sum(abs(shares.get(cell, 0) - share) for cell, share in counted.items()) < 0.08


def test_a_blank_breaks_no_chain():
    rng = np.random.default_rng(0)
    cells = rng.integers(900, size=(4_000, 1)) + rng.integers(1, 9, (4_000, 3)).cumsum(axis=1)
    real = pd.DataFrame(cells, columns=list("abc")).mask(rng.random((4_000, 3)) < 0.2)
    data = synthesize(real, ["a < b < c"], find_rules=False).data
    assert not ((data.a >= data.b) | (data.b >= data.c) | (data.a >= data.c)).any()
    assert (data.c - data.a).median() == pytest.approx(9, abs=1)
    assert data.isna().mean().to_list() == pytest.approx([0.2] * 3, abs=0.03)


def test_the_column_with_a_spike_stays_in_the_model():
    rng = np.random.default_rng(0)
    amount, repaid = rng.integers(1_000, 40_000, 6_000), rng.random(6_000) < 0.1
    paid = np.where(repaid, amount, (amount * rng.uniform(0.02, 0.3, 6_000)).astype(int))
    real = pd.DataFrame({"amount": amount, "paid": paid, "balance": amount - paid, "done": repaid})
    rules = ["balance = amount - paid", {"never": {"done": True, "balance": "> 0"}}]
    data = synthesize(real, rules, find_rules=False).data
    assert data["done"].mean() == pytest.approx(0.1, abs=0.015)
    assert ((data.balance == data.amount - data.paid) & ~(data.done & (data.balance > 0))).all()


def test_tests_take_dates_lists_of_comparisons_and_negations():
    rules = [
        {"never": {"start": "> 2024-06-30"}},
        {"never": {"left": "<= 2024-01-31"}},
        {"never": {"age": ["< 20", "> 65"]}},
        {"never": {"city": {"not": ["a", "b"]}, "sex": "F"}},
        {"missing_together": ["spouse_age", "other"]},
        "seconds % 60 = 30",
        "weekday(start) <= 5",
    ]
    frame = ruled()[["start", "left", "age", "city", "sex", "spouse_age", "other", "seconds"]]
    frame["other"] = frame["other"].where(frame["spouse_age"].notna())
    data = synthesize(frame, rules, find_rules=False).data
    assert data["start"].max() <= datetime.date(2024, 6, 30)
    assert data["left"].min() >= pd.Timestamp("2024-02-01")
    assert (data["age"].min(), data["age"].max()) == (20, 65)
    assert set(data["city"][data["sex"] == "F"]) == {"a", "b"}
    assert (data["spouse_age"].isna() == data["other"].isna()).all()
    assert set(data["seconds"] % 60) == {30}
    assert pd.to_datetime(data["start"]).dt.day_of_week.max() == 4


def test_a_value_that_looks_like_a_comparison_is_a_value():
    frame = pd.DataFrame({"pay": ["<50", ">50"] * 1_000, "job": list("aabb") * 500})
    data = synthesize(frame, [{"never": {"pay": ">50", "job": "a"}}], find_rules=False).data
    assert set(zip(data.pay, data.job, strict=True)) == {("<50", "a"), ("<50", "b"), (">50", "b")}


@pytest.mark.parametrize(
    ("rules", "columns", "named"),
    [
        (["fare < total", "age > 0", "total <= fare"], None, (0, 2)),
        (["total = fare + 5", "total < fare"], None, (0, 1)),
        (["fare >= 10", {"never": {"fare": "> 5"}}], None, (0, 1)),
        (
            ["fare + total = 100"],
            {n: {"type": "float", "max": 9} for n in ("fare", "total")},
            (0,),
        ),
        ([{"never": {"sex": "M"}}, {"never": {"sex": {"not": "M"}}}], None, (0, 1)),
        (
            [{"never": {"sex": ["F", "M"]}}],
            {"sex": {"type": "category", "values": list("FM")}},
            (0,),
        ),
    ],
)
def test_rules_that_contradict_are_named_before_any_count(rules, columns, named, monkeypatch):
    monkeypatch.delattr("dpbeam.local.synthesis.run_job")
    with pytest.raises(dpbeam.UserError, match="No row can keep") as refusal:
        synthesize(ruled(50)[["fare", "total", "age", "sex"]], rules, columns=columns)
    texts = [repr(rule.text) for rule in read_rules(rules)]
    assert tuple(i for i, text in enumerate(texts) if text in str(refusal.value)) == named


def test_days_beside_seconds_are_no_contradiction():
    rules = ["end = start + 5", "left >= start + 3600", "left <= end"]
    schema = dpbeam.load_schema({"rules": rules})
    assert len(schema.select(Header.of(["start", "end", "left"])).fields) == 3


@pytest.mark.parametrize(
    ("run", "words"),
    [
        (lambda f, s: dpbeam.synthesize(f, epsilon=9, schema=s, exclude=["total"]), "left out"),
        (lambda f, s: dpbeam.perturb(f, epsilon=9, schema=s, label="sex"), "`perturb` keeps no"),
        (lambda f, s: dpbeam.cluster(f, k=2, epsilon=9, schema=s), "`cluster` keeps no"),
    ],
)
def test_a_job_says_first_that_it_cannot_keep_a_rule(run, words, monkeypatch):
    monkeypatch.delattr(Key, "lanes")
    with warnings.catch_warnings():
        warnings.simplefilter("error", RulesNotKept)
        with pytest.raises(RulesNotKept, match=f"may break 'fare <= total': .*{words}"):
            run(ruled(500)[["fare", "total", "sex"]], {"rules": ["fare <= total"]})


def test_arithmetic_on_words_is_not_claimed():
    result = synthesize(ruled(2_000)[["city", "age"]], ["city < age"], find_rules=False)
    assert not result.ledger.rules
    assert "'city' was not found to hold amounts" in str(result.ledger.warnings)


def test_mending_stays_within_declared_ranges_and_spares_blanks():
    frame = ruled()[["fare", "the tip", "total"]]
    frame.loc[::5, "fare"] = np.nan
    data = synthesize(frame, RULES[1:2], columns={"total": {"type": "float", "max": 40}}).data
    assert data["total"].max() <= 40
    assert 0.1 < data["fare"].isna().mean() < 0.4
    assert (data["total"] - data["fare"] - data["the tip"]).abs().max() < 1e-9


def test_rules_hold_for_people_whose_own_facts_stay_fixed():
    frame = visits(2_000).to_pandas()
    frame["first"] = frame["born"] + 5
    frame["seen"] = frame["first"] + np.random.default_rng(0).integers(10, size=len(frame))
    rules = ["first = born + 5", "seen >= first", {"never": {"sex": "M", "seen_by": "midwife"}}]
    data = synthesize(frame, rules, person_id="patient").data
    assert data.groupby("patient")[["sex", "born", "first"]].nunique().max().max() == 1
    assert ((data["first"] == data["born"] + 5) & (data["seen"] >= data["first"])).all()
    assert set(data["sex"][data["seen_by"] == "midwife"]) == {"F"}


@pytest.mark.parametrize(
    ("rules", "words"),
    [
        (["fare = __import__('os').getpid()"], "cannot be read"),
        (["fare + total"], "neither an order nor"),
        (["fare = (total"], "closing bracket"),
        (["fare = the tip"], "backticks"),
        (["fair <= total"], "Did you mean 'fare'"),
        (["fare = total", "total = fare"], "circle"),
        (["fare = total", "fare = 2 * total"], "Two of the schema's rules"),
        ([{"never": "M"}], "columns with values"),
        ([{"date": ["fare"]}], "not a kind of rule"),
        ("fare < total", "must be a list"),
        (["fare > total + 1000"], "Almost no row"),
    ],
)
def test_bad_rules(rules, words):
    with pytest.raises(dpbeam.UserError, match=words):
        synthesize(ruled(500)[["fare", "total"]], rules)


@given(st.text("ab12.+-*/%^,()<=>` é", max_size=14))
def test_any_text_parses_or_is_refused(text):
    try:
        sides, signs = parse_relation(text)
    except ValueError as error:
        assert str(error).startswith(("cannot", "lacks", "has"))
    else:
        assert len(sides) == len(signs) + 1
        assert [parse(spelled(side)) for side in sides] == sides


def test_arithmetic_binds_as_usual():
    (side,), _ = parse_relation("2 - a - -3 * (a + 1) / 4")
    assert compute(side, lambda name: np.array(7.0)) == 1


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("-a ^ 2 + 2 ^ 3 ^ 2", 463),
        ("0.3 // 0.1 + 100 % a", 5),
        ("hhmm(minutes(2355) + a)", 2),
        ("weekday(date(2024, 2, 29)) + month(date(2024, 2, 30))", 7),
        ("day(date(1969, 12, 31)) + year(-1) + abs(log(1) - a)", 2_007),
    ],
)
def test_functions_and_powers(text, value):
    assert compute(parse(text), lambda name: np.array(7.0), unit=86_400) == value
