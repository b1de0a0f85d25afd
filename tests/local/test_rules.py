import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dpbeam
from dpbeam.descriptors.expressions import compute, parse_relation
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
    assert all(broken(synthesize(ruled(), [], "independent").data))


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
    assert figures[1] != 600
    assert sum("input rows break" in warning for warning in result.ledger.warnings) == 2


def test_conditions_and_rules_together(result):
    wanted = {"end": datetime.date(2024, 6, 1), "sex": "M", "rent": 55, "married": "no"}
    frame = result.model.sample(500, where=wanted, seed=0).to_pandas()
    assert not any(broken(frame))
    assert all((frame[name] == value).all() for name, value in wanted.items())
    with pytest.raises(dpbeam.UserError, match="is set by the rule"):
        result.model.sample(where={"total": 20})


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
        (["fare + total"], "neither an order"),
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


@given(st.text("ab12.+-*/()<=>` é", max_size=14))
def test_any_text_parses_or_is_refused(text):
    try:
        sides, signs = parse_relation(text)
    except ValueError as error:
        assert str(error).startswith(("cannot", "lacks", "has"))
    else:
        assert len(sides) == len(signs) + 1


def test_arithmetic_binds_as_usual():
    (side,), _ = parse_relation("2 - a - -3 * (a + 1) / 4")
    assert compute(side, lambda name: np.array(7.0)) == 1
