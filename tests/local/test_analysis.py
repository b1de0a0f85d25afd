import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import dpbeam
from dpbeam.algorithms.formulas import parse_formula
from dpbeam.local import analysis
from dpbeam.local.regression import Regression
from tests.made_up import wages

REAL = wages(8_000)
NUMBERS = ["wage", "age", "school"]


def model_of(frame=REAL, **settings):
    settings = {"epsilon": 1, "mechanism": "mst", "find_rules": False, "seed": 0} | settings
    return dpbeam.synthesize(frame, **settings).model


@pytest.fixture(scope="module")
def model():
    return model_of()


def fit(text, table=REAL, family="gaussian"):
    quantities = table.select_dtypes(["number", "datetime"]).columns
    return Regression(parse_formula(text, table.columns), family, quantities).fit(table)


@pytest.mark.parametrize(
    ("text", "family"),
    [
        ("np.log(wage) ~ age * union + I(age ** 2) + C(school)", sm.families.Gaussian),
        ("wage ~ np.sqrt(age) + region + I(school > 12) - 1", sm.families.Gaussian),
        ("high ~ age + np.log1p(wage) + region:school", sm.families.Binomial),
        ("school ~ age + region", sm.families.Poisson),
    ],
)
def test_a_fit_is_that_of_statsmodels(text, family):
    table = REAL.assign(high=(REAL.union == "yes") * 1, age=REAL.age.where(REAL.index % 9 > 0))
    ours, theirs = (
        fit(text, table, family.__name__.lower()),
        smf.glm(text, table, family=family()).fit(),
    )
    assert ours["estimate"].to_dict() == pytest.approx(theirs.params.to_dict(), rel=1e-5)
    assert ours["error"].to_dict() == pytest.approx(theirs.bse.to_dict(), rel=1e-4)


def test_odd_names_dates_and_answers_can_be_used():
    table = REAL.rename(columns={"age": "age (years)"})
    table["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(REAL.school, "D")
    found = fit("union ~ `age (years)` + day + I(region == 'north')", table, "binomial")["estimate"]
    plain = fit("I(union == 'yes') ~ age + school + I(region == 'north')", family="binomial")
    assert found[1:].to_list() == pytest.approx(plain["estimate"][1:].to_list(), rel=1e-4)
    assert fit("wage ~ log(`age (years)`)", table).shape == (2, 2)


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("wage ~ agee", "'agee'.*Did you mean 'age'"),
        ("wage ~ age + I(2 * age)", r"singular: 'I\(2 \* age\)'"),
        ("wage ~ log(region)", "takes 'region' for a number"),
        ("region ~ age", "'region' has 3 values"),
        ("age ~ C(wage)", "over 300 coefficients"),
        ("wage ~ I(age > school)", "cannot be read"),
        ("wage + age ~ school", "cannot be read"),
        ("wage ~ age | school", "cannot be read"),
        ("wage ~ (age", "cannot be read"),
        ("age", "cannot be read"),
        ("", "cannot be read"),
        ("wage ~ " + "*".join(["(age + school + union)"] * 30), "too large"),
        ("wage ~ (age + school + union) ** 99", "too large"),
    ],
)
def test_a_bad_formula_is_named(text, told):
    with pytest.raises(dpbeam.UserError, match=told):
        fit(text)


@pytest.mark.parametrize(
    "term",
    ["I(open('ran', 'w').write('x'))", "{open('ran', 'w').write('x')}", "C(age, open('ran', 'w'))"],
)
def test_a_formula_is_never_run(term, tmp_path, monkeypatch, model):
    monkeypatch.chdir(tmp_path)
    for call in (
        lambda text: dpbeam.analyze(model, text),
        lambda text: dpbeam.synthesize(REAL, epsilon=1, formula=text),
    ):
        with pytest.raises(dpbeam.UserError, match="cannot be read"):
            call(f"wage ~ age + {term}")
    assert not list(tmp_path.iterdir())


def test_intervals_hold_the_real_slopes_and_are_as_wide_as_the_noise_needs(monkeypatch):
    monkeypatch.setattr(analysis, "_REPLICATES", 12)
    text = "log(wage) ~ age + school + union + region"
    real = fit(text)
    found = pd.concat(
        dpbeam.analyze(model_of(seed=seed), text).join(real.add_prefix("real_"))
        for seed in range(5)
    )
    half, errors = (found.high - found.low) / 2, found.estimate - found.real_estimate
    assert (errors.abs() < half).mean() >= 0.9
    assert 0.16 < np.sqrt(((errors / half) ** 2).mean()) < 0.6
    assert (half / found.real_error).mean() > 1.3 * 1.96


def test_more_budget_gives_narrower_intervals(model):
    def width(own):
        found = dpbeam.analyze(own, lambda table: table[NUMBERS].mean())
        assert list(found.columns) == ["estimate", "low", "high"] and list(found.index) == NUMBERS
        assert REAL[NUMBERS].mean().between(found.low, found.high).all()
        return found.high - found.low

    usual, narrow = 2 * 1.96 * REAL[NUMBERS].sem(), width(model_of(epsilon=50))
    assert (narrow / usual).to_list() == pytest.approx([1.25] * 3, abs=0.5)
    assert (width(model) / narrow).mean() > 1.25


def test_a_relation_that_was_never_measured_is_named(model, monkeypatch):
    monkeypatch.setattr(analysis, "_REPLICATES", 3)
    assert dpbeam.analyze(model, "wage ~ age").attrs["never_measured"] == []
    with pytest.warns(dpbeam.NeverMeasured, match="'wage' × 'age' × 'school'"):
        dpbeam.analyze(model, "wage ~ age * school")
    with pytest.warns(dpbeam.NeverMeasured):
        found = dpbeam.analyze(model_of(mechanism="independent"), lambda t: t.wage.corr(t.age))
    assert found.attrs["never_measured"] == [("wage", "age")]


def test_people_are_resampled_whole():
    real = REAL.loc[np.repeat(REAL.index[:3_000], 4)].reset_index(names="who")
    real["day"] = np.arange(len(real)) % 4
    found = dpbeam.analyze(
        model_of(real, epsilon=50, person_id="who"),
        lambda table: pd.Series({"age": table.age.mean(), "people": table.who.nunique()}),
    )
    assert (found.high - found.low)["age"] == pytest.approx(
        2.5 * 1.96 * REAL.age[:3_000].sem(), rel=0.35
    )
    assert found.loc["people", ["low", "high"]].to_list() == pytest.approx([3_000] * 2, rel=0.02)


@pytest.mark.parametrize(
    ("statistic", "told"), [(5, "Pass a formula"), (lambda t: t, "must return")]
)
def test_a_bad_statistic_is_refused(model, statistic, told):
    with pytest.raises(dpbeam.UserError, match=told):
        dpbeam.analyze(model, statistic)


def test_the_commands_steer_analyze_and_evaluate_a_formula(dpbeam_command):
    REAL.to_csv("real.csv", index=False)
    text, term = "log(wage) ~ age + union", "union[T.yes]"
    truth = fit(text)["estimate"]
    settings = ["--epsilon", 3, "--mechanism", "mst", "--seed", 0, "--formula", text]
    assert not dpbeam_command(
        "synthesize", "real.csv", "-o", "out.csv", "--save-model", "m.json", *settings
    ).code
    assert "second moments of" in Path("out.csv.privacy.json").read_text()

    found = json.loads(dpbeam_command("analyze", "m.json", text, "--json").out)["coefficients"]
    assert found[term]["low"] < truth[term] < found[term]["high"]
    assert "wage" in dpbeam_command("analyze", "m.json", "union ~ wage", "--family", "binomial").out
    assert dpbeam_command("analyze", "m.json", "wage ~ height").code == 2

    spoilt = REAL.assign(wage=REAL.wage.clip(upper=40), age=REAL.age.to_numpy()[::-1])
    spoilt.to_csv("spoilt.csv", index=False)
    compared = ["evaluate", "real.csv", "spoilt.csv", "--formula", text]
    scores = json.loads(dpbeam_command(*compared, "--json").out)
    assert scores["quantities"]["wage"]["mean"] == pytest.approx(
        {"real": REAL.wage.mean(), "synthetic": spoilt.wage.mean()}
    )
    assert scores["quantities"]["wage"]["p99"]["synthetic"] == 40
    assert scores["correlations"]["furthest"][0]["real"] == pytest.approx(
        REAL.age.corr(REAL.school)
    )
    ours = {name: own["synthetic"] for name, own in scores["formulas"][0]["coefficients"].items()}
    assert ours == pytest.approx(fit(text, spoilt)["estimate"].to_dict())
    shown = dpbeam_command(*compared, "-o", "page.html").out.splitlines()
    assert "coefficient of age" in shown[1] and [line[5:] for line in shown[1:4]] == scores["worst"]
    assert "99th centile of 'wage' is 40" in " ".join(scores["worst"])
    assert "The worst that a researcher would meet" in Path("page.html").read_text()
