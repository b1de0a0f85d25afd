import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import dpbeam
from tests.made_up import people, visits

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture(scope="module")
def model():
    return dpbeam.synthesize(people(8_000), epsilon=5, mechanism="mst", seed=0).model


@pytest.fixture(scope="module")
def many(model):
    return model.sample(400_000, seed=0).to_pandas()


@pytest.fixture(scope="module")
def persons():
    table = visits(3_000)
    return dpbeam.synthesize(table, epsilon=5, mechanism="mst", person_id="patient", seed=0).model


@pytest.mark.parametrize("kind", ["model", "persons"])
def test_a_saved_model_draws_the_same_rows_and_holds_no_key(kind, request, tmp_path):
    model = request.getfixturevalue(kind)
    model.save(tmp_path / "model.json")
    loaded = dpbeam.Model.load(tmp_path / "model.json")
    assert loaded.sample(seed=1) == model.sample(seed=1)
    assert (loaded.ledger, loaded.descriptor) == (model.ledger, model.descriptor)
    assert model.ledger.key_tag not in (tmp_path / "model.json").read_text()
    loaded.save(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_text() == (tmp_path / "model.json").read_text()


@pytest.mark.parametrize("name", [path.name for path in sorted(STORED.glob("model_*"))])
def test_stored_models_still_open(name):
    model = dpbeam.Model.load(STORED / name)
    frame = model.sample(2_000, seed=0).to_pandas()
    assert model.ledger.epsilon == {"rules": 4, "forms": 3}.get(name.split("_")[1], 5)
    if "forms" in name:
        assert frame.ticket.is_unique and frame.ticket.str.fullmatch(r"P-\d{6}").all()
        assert pd.to_datetime(frame.day.astype(str), format="%Y%m%d").dt.year.min() >= 2019
        assert frame.stay.str.fullmatch(r"(-?\d days?, )?\d\d?:\d\d:\d\d").all()
        assert {*frame.price} == {"0", *(f"${n}.99" for n in range(5))}
        assert {*frame.load.str.split().str[1]} == {"g", "kg"}
    elif "rules" in name:
        assert (frame["ordered"] <= frame["sent"]).all()
        assert (frame["sent"] - frame["ordered"]).dt.days.median() == 2
        assert (frame["day"].dt.day_name() == frame["weekday"]).all()
    elif "slopes" in name:
        assert np.polyfit(frame["school"], np.log(frame["wage"]), 1)[0] == pytest.approx(
            0.06, abs=0.012
        )
        assert model._sampler.root.model.calibrations and model._sampler.tails
    elif "histories" in name:
        steps = frame.groupby("person")[["year", "age"]].diff().dropna()
        assert (steps["year"] > 0).all() and (steps["age"] == steps["year"]).all()
    elif "people" in name:
        assert frame.groupby("patient")["sex"].nunique().max() == 1
        assert (frame["sex"][frame["seen_by"] == "midwife"] == "F").all()
    else:
        assert frame["member"][frame["job"] == "nurse, night"].mean() == pytest.approx(
            0.9, abs=0.05
        )


def test_damaged_and_newer_files_are_refused(tmp_path):
    text = (STORED / "model_v1.json").read_text()
    cases = [
        (text[: len(text) // 2].encode(), "damaged"),
        (text.replace('"epsilon": 5.0', '"epsilon": 1.0').encode(), "checksum"),
        (json.dumps({**json.loads(text), "version": 3}).encode(), "Upgrade dpbeam"),
        ((STORED / "ledger_v1.json").read_bytes(), "not a dpbeam model"),
        (b"\x80\x04cos\nsystem\n.", "not a dpbeam model"),
        (b"", "damaged"),
    ]
    for content, words in cases:
        (tmp_path / "m").write_bytes(content)
        with pytest.raises(dpbeam.UserError, match=words):
            dpbeam.Model.load(tmp_path / "m")


@pytest.mark.parametrize(
    "where",
    [{"job": "clerk", "member": True}, {"age": [30, 31, 70]}, {"since": None}],
    ids=str,
)
def test_a_condition_is_what_filtering_a_huge_sample_gives(model, many, where):
    for name, wanted in where.items():
        wanted = wanted if isinstance(wanted, list) else [wanted]
        many = many[many[name].isna() if wanted == [None] else many[name].isin(wanted)]
    assert len(model.sample(where=where)) == pytest.approx(
        len(many) / 400_000 * model.rows, rel=0.05
    )
    drawn = model.sample(20_000, where=where, seed=0).to_pandas()
    assert stats.ks_2samp(drawn["pay"], many["pay"]).pvalue > 1e-4
    for name in ("job", "member", "age"):
        shares = [frame[name].value_counts(normalize=True) for frame in (drawn, many)]
        assert shares[0].sub(shares[1], fill_value=0).abs().max() < 0.015
    assert all(set(drawn[name].dropna()) == set(many[name].dropna()) for name in where)


def test_a_marginal_is_what_a_huge_sample_counts(model, many):
    table = model.marginal(["member", "job"]).to_pandas()
    assert table["rows"].sum() == pytest.approx(model.rows)
    counted = many.groupby([many["member"].astype(str).str.lower(), "job"]).size() / len(many)
    shares = table.set_index(["member", "job"])["rows"] / model.rows
    assert shares.sub(counted, fill_value=0).abs().max() < 0.002
    # No node of an MST model holds three columns.
    table = model.marginal(["age", "member", "since"], where={"job": "clerk"}).to_pandas()
    low, high = map(int, table["age"][0].split(" to "))
    expected = (many["age"].between(low, high) & (many["job"] == "clerk")).mean() * model.rows
    assert table["rows"][table["age"] == table["age"][0]].sum() == pytest.approx(expected, rel=0.05)


def test_people_are_conditioned_and_counted_by_facts_about_them(persons):
    whole = persons.sample(100_000, seed=0).to_pandas()
    for name in ("plan", "seen_by"):
        shares = persons.marginal(name).to_pandas().set_index(name)["rows"] / persons.rows
        assert shares.sub(whole[name].value_counts(normalize=True)).abs().max() < 0.01
    chronic = persons.sample(where={"plan": "chronic"}, seed=0).to_pandas()
    assert set(chronic["plan"]) == {"chronic"}
    assert len(chronic) / persons.rows == pytest.approx(
        (whole["plan"] == "chronic").mean(), abs=0.02
    )
    assert chronic["patient"].value_counts().mean() > 18
    with pytest.raises(dpbeam.UserError, match="not a fact about one"):
        persons.sample(where={"clinic": "A"})


@pytest.mark.parametrize(
    ("where", "words"),
    [
        ({"jobs": "clerk"}, "Did you mean 'job'"),
        ({"job": "clerc"}, "Did you mean 'clerk'"),
        ({"age": 300}, "no rows in which 'age' is '300'"),
        ({"age": 30.5}, "no rows"),
        ({"age": None}, "is blank"),
        ({"age": []}, "No value"),
    ],
)
def test_bad_conditions(model, where, words):
    with pytest.raises(dpbeam.UserError, match=words):
        model.sample(where=where)


@pytest.mark.parametrize("mechanism", ["aim", "mst", "swift"])
def test_a_focus_gets_its_marginals_measured(mechanism):
    """Every column follows `a`, more closely than it follows `weak`."""
    rng = np.random.default_rng(0)
    a = rng.integers(4, size=20_000)
    keeps = {"a": 1, "b": 0.9, "c": 0.9, "weak": 0.45}
    frame = pd.DataFrame(
        {
            n: np.where(rng.random(len(a)) < p, a, rng.integers(4, size=len(a)))
            for n, p in keeps.items()
        }
    )

    def spent(**focus):
        steps = dpbeam.synthesize(
            frame, epsilon=0.3, mechanism=mechanism, schema=dict.fromkeys(keeps, 4), seed=0, **focus
        ).ledger.steps
        return sum(step.rho for step in steps if "'weak'" in step.name and "×" in step.name)

    plain = spent()
    assert spent(target="weak") > 1.2 * plain
    assert spent(marginals={("b", "weak"): 2, ("c", "weak"): 2}) > 1.2 * plain
    with pytest.raises(dpbeam.UserError, match="weight above 0"):
        spent(marginals={("a", "b"): -1})
