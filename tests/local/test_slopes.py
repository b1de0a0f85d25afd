"""Regressions on the synthetic rows, which nobody declared unless a test says so."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import dpbeam
from dpbeam.algorithms.synthesis import moments, sampling
from dpbeam.algorithms.synthesis.feature_choice import feature_map
from dpbeam.descriptors.draft import Draft
from dpbeam.descriptors.features import Feature
from tests.made_up import wages

FORMULA = "np.log(wage) ~ age + school + union + region"


def synthesize(frame, epsilon=2, **settings):
    settings = {"mechanism": "mst", "find_rules": False, "seed": 0} | settings
    return dpbeam.synthesize(frame, epsilon=epsilon, **settings)


def errors(real, data, formula=FORMULA):
    """Of each slope, in the real table's standard errors."""
    truth, fitted = (smf.ols(formula, rows).fit() for rows in (real, data))
    return ((fitted.params - truth.params) / truth.bse).abs().drop("Intercept")


@pytest.fixture(scope="module")
def release():
    return synthesize(wages())


def test_slopes_on_logarithms_amounts_and_categories_are_kept(release):
    assert errors(wages(), release.data).mean() < 1.2
    assert errors(wages(), release.data, "wage ~ age + school + union").mean() < 2.5
    assert 0.05 < release.ledger.shares()["moments"] < 0.3


def test_the_marginals_alone_would_not_keep_them(release, monkeypatch):
    monkeypatch.setattr(
        "dpbeam.algorithms.table.model.TableModel.calibrate", lambda m, d, *a, **k: d
    )
    assert errors(wages(), release.model.sample(seed=0).to_pandas()).mean() > 5


@pytest.mark.parametrize("rows", [5_000, 500])
def test_shards_keep_them_too(release, monkeypatch, rows):
    monkeypatch.setattr(sampling, "_SHARD_ROWS", rows)
    assert errors(wages(), release.model.sample(80_000, seed=0).to_pandas()).mean() < 1.5


def test_a_very_long_table_moves_few_of_its_rows_and_columns(monkeypatch):
    monkeypatch.setattr(moments, "_LONG_ROWS", 9_000)
    monkeypatch.setattr(moments, "_MOST_MOVED_CELLS", 1)
    data, _, model = synthesize(wages())
    (calibration,) = model._sampler.root.model.calibrations
    assert (calibration.every, len(calibration.shifts)) == (2, 3)
    assert errors(wages(), data).mean() < 2
    assert [len(model.sample(1, seed=seed)) for seed in range(4)] == [1] * 4


def test_rows_that_meet_a_condition_agree_with_the_others(release):
    given = release.model.sample(30_000, where={"region": "north"}, seed=0).to_pandas()
    real, formula = wages().query("region == 'north'"), "np.log(wage) ~ age + school + union"
    assert errors(real, given, formula).mean() < 1.5
    assert np.log(given.wage).mean() == pytest.approx(np.log(real.wage).mean(), abs=0.03)


def test_a_marginal_agrees_with_the_moved_rows(release):
    told = release.model.marginal(["union", "school"]).to_pandas()
    told = told[told.union == "yes"]
    mean = np.average(told.school.str.split().str[0].astype(float), weights=told.rows)
    assert mean == pytest.approx(wages().query("union == 'yes'").school.mean(), abs=0.12)


def test_a_saved_model_draws_the_same_rows(release, tmp_path):
    release.model.save(tmp_path / "model.json")
    loaded = dpbeam.Model.load(tmp_path / "model.json")
    for rows in 100, 5_000:
        assert loaded.sample(rows, seed=1) == release.model.sample(rows, seed=1)


def test_no_row_moves_into_a_combination_that_never_occurs():
    real = wages()
    real["grade"] = (real.school // 3).where(real.union == "yes", 9)
    data = synthesize(real, epsilon=5).data
    assert ((data.grade == 9) != (data.union == "no")).mean() < 0.003


def test_a_formula_gets_its_own_terms_measured():
    real, formula = wages(), "bonus ~ age * school + I(age ** 2)"
    noise = np.random.default_rng(0).normal(0, 3, len(real))
    real["bonus"] = (
        (real.age - 40) * (real.school - 12) / 30 - (real.age - 40) ** 2 / 200 + noise
    ).round(2)
    plain, steered = (synthesize(real, formula=own) for own in (None, formula))
    assert (
        errors(real, steered.data, formula).mean()
        < 2.5
        < errors(real, plain.data, formula).mean() / 3
    )
    assert f"second moments of {formula!r}" in [step.name for step in steered.ledger.steps]


def test_people_keep_the_slopes_of_their_facts_and_of_their_rows():
    rng, persons = np.random.default_rng(0), wages(12_000)
    real = persons.loc[np.repeat(persons.index, rng.integers(1, 6, len(persons)))].reset_index(
        names="who"
    )
    real["hours"] = rng.normal(40, 6, len(real)).round()
    real["spent"] = (
        2 * real.age + 5 * real.school + 3 * real.hours + rng.normal(0, 40, len(real))
    ).round()
    data = synthesize(real, epsilon=4, person_id="who").data
    fitted = smf.ols("spent ~ age + school + hours", data).fit().params
    assert fitted[1:].to_list() == pytest.approx([2, 5, 3], rel=0.08)
    assert errors(persons, data.groupby("who").first()).mean() < 2
    assert data.groupby("who")[["wage", "age"]].nunique().max().max() == 1


def test_weights_count_in_the_slopes():
    rng = np.random.default_rng(0)
    x, heavy = rng.normal(size=30_000), rng.random(30_000) < 0.5
    y = np.where(heavy, x, -x) + rng.normal(size=30_000)
    real = pd.DataFrame({"x": x.round(2), "y": y.round(2), "w": np.where(heavy, 9, 1)})
    data = synthesize(real, weight="w", max_weight=9).data
    assert np.polyfit(data.x, data.y, 1)[0] == pytest.approx(0.8, abs=0.04)


@pytest.mark.parametrize(("epsilon", "blocks"), [(1, 1), (3, 2)])
def test_a_wide_table_keeps_the_ties_among_its_columns(epsilon, blocks, monkeypatch):
    monkeypatch.setattr(moments, "_MOST_FEATURES", 40 // blocks)
    rng = np.random.default_rng(0)
    levels = np.repeat(rng.normal(size=(6, 12_000)), 5, axis=0)
    real = pd.DataFrame((50 + 8 * (levels + rng.normal(size=levels.shape))).round().T).add_prefix(
        "x"
    )
    real = real[rng.permutation(real.columns)]
    data, ledger, _ = synthesize(real, epsilon, mechanism="aim")
    tied = (real.corr() > 0.3).to_numpy()
    assert np.abs(data.corr() - real.corr()).to_numpy()[tied].mean() < 0.06
    assert sum(step.stage == "moments" for step in ledger.steps) == blocks


def test_columns_that_are_modelled_alone_get_no_moments():
    assert "moments" not in synthesize(wages(), mechanism="independent").ledger.shares()


def test_the_clip_widens_for_a_heavy_tail_as_far_as_the_noise_allows():
    rng, names = np.random.default_rng(0), [Feature("x"), Feature("y")]

    def kept(x, noise):
        """Of the second moment of x."""
        rows = Draft({}, {}, {}, len(x))
        rows.amount = {"x": x, "y": rng.normal(size=len(x))}.__getitem__
        space = feature_map(names, rows, noise)
        points = np.linalg.solve(space.whitening, space.clipped(space.standardised(rows))[:-1])
        return space.radius, space.products(points)[0, 0]

    heavy, light = rng.lognormal(0, 1, 20_000), rng.normal(size=20_000)
    assert kept(heavy, 0.0003)[1] > 0.75 > 0.5 > kept(heavy, 0.05)[1]
    assert kept(light, 0.002)[0] < kept(heavy, 0.0003)[0]


def test_a_marginal_of_one_tilted_column_is_that_of_the_rows(release):
    sampler = release.model._sampler
    (calibration,) = sampler.root.model.calibrations
    leaning = [
        replace(own, tilts=np.linspace(0.3, 1.7, len(own.tilts))) if own.column == "school" else own
        for own in calibration.shifts
    ]
    model = replace(sampler.root.model, calibrations=(replace(calibration, shifts=tuple(leaning)),))
    model = dpbeam.Model(replace(sampler, root=sampler.root.with_model(0, model)))
    told = model.marginal("school").to_pandas()
    mean = np.average(told.school.str.split().str[0].astype(float), weights=told.rows)
    drawn = model.sample(20_000, seed=0).to_pandas().school.mean()
    assert mean == pytest.approx(drawn, abs=0.1) and drawn > wages().school.mean() + 0.3
