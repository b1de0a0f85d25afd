import datetime
import decimal
import math
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import dpbeam
from dpbeam import MIAdaptiveDPAnonymizer, UserError
from tests.made_up import people

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def signal(rows=20_000, noise_columns=1):
    rng = np.random.default_rng(0)
    label, twin = rng.integers(0, 2, rows), rng.integers(0, 20, rows)
    columns = {"telling": rng.integers(0, 12, rows) + 8 * label, "twin": twin}
    columns["other twin"] = 30 - twin - rng.integers(0, 3, rows)
    columns |= {f"noise {n}": rng.integers(0, 20, rows) for n in range(noise_columns)}
    return pd.DataFrame(columns | {"label": label})


def typed(rows=1_500):
    rng = np.random.default_rng(0)
    small = rng.integers(0, 9, rows)
    return pa.table(
        {
            "tiny": pa.array(small, pa.int8(), mask=small == 3),
            "single": pa.array(rng.normal(size=rows), pa.float32()),
            "money": pa.array([decimal.Decimal(int(n)) / 4 for n in small], pa.decimal128(6, 2)),
            "at": pa.array(rng.integers(10**9, 2 * 10**9, rows), pa.timestamp("s", "Europe/Paris")),
            "clock": [datetime.time(int(n), 30) for n in small],
            "kind": pa.array(["x", "y", "z"]).take(small % 3).dictionary_encode(),
            "raw": pa.array([b"\xff", b"a"]).take(small % 2),
            "nothing": pa.nulls(rows),
            "label": small > 4,
        }
    )


def test_types_stay_and_a_huge_budget_keeps_the_rows():
    table = typed()
    output = dpbeam.perturb(table, label="label", epsilon=5_000, seed=1).data
    assert output.schema.types == table.schema.types
    listed = ["money", "kind", "raw", "label", "tiny"]
    assert sorted(map(str, output.select(listed).to_pylist())) == sorted(
        map(str, table.select(listed).to_pylist())
    )
    assert not output["money"].equals(table["money"])


def test_a_frame_keeps_its_dtypes_and_loses_its_index():
    frame = people().to_pandas().astype({"job": "category", "age": "Int16"}).rename(index=str)
    output = dpbeam.perturb(frame, label="member", epsilon=20, seed=1).data
    assert list(map(str, output.dtypes)) == list(map(str, frame.dtypes))
    assert output.index.equals(pd.RangeIndex(len(frame)))


def test_a_blank_is_randomised_like_any_value():
    frame = pd.DataFrame({"x": [None] * 20_000, "label": 1}).astype({"x": "Int64"})
    x = {"type": "integer", "min": 0, "max": 9}

    def blanks(**more):
        schema = {"columns": {"x": x | more, "label": {"type": "category", "values": [0, 1]}}}
        settings = {"epsilon": 4, "schema": schema, "learning_share": 0, "seed": 1}
        return lambda rows: dpbeam.perturb(rows, label="label", **settings).data["x"].isna().mean()

    of_blanks, of_values = map(blanks(nullable=True), (frame, frame.fillna(4)))
    assert math.log(of_blanks / of_values) == pytest.approx(2, abs=0.1)
    assert blanks()(frame) == 0


@pytest.mark.parametrize(("favor", "sign"), [("unimportant", -1), ("important", 1)])
def test_the_split_follows_the_noisy_information_and_correlations(favor, sign):
    result = dpbeam.perturb(signal(), label="label", epsilon=10, favor=favor, seed=1)
    assert np.sum(list(result.epsilons.values()), axis=0) == pytest.approx(8)
    mean = {name: np.mean(own) for name, own in result.epsilons.items()}
    assert sign * (mean["telling"] - mean["noise 0"]) > 0.5
    assert mean["twin"] == pytest.approx(mean["other twin"])
    assert mean["noise 0"] / mean["twin"] == pytest.approx(1.1, abs=0.02)


def test_noise_alone_makes_no_feature_important():
    frame = signal(300).assign(telling=lambda rows: rows["noise 0"] % 7)
    schema = {"columns": {name: {"type": "integer", "min": 0, "max": 30} for name in frame}}
    found = dpbeam.perturb(
        frame, label="label", epsilon=0.5, schema=schema, favor="important", seed=1
    )
    assert np.ptp([found.epsilons[name] for name in frame.columns[:-1]]) < 1e-9


@pytest.mark.parametrize("calibration", ["record", "source"])
def test_every_one_of_eighty_features_gets_noise(calibration):
    frame = signal(400, noise_columns=77)
    schema = {"columns": {name: {"type": "integer", "min": 0, "max": 30} for name in frame}}
    found = dpbeam.perturb(frame, label="label", epsilon=1, schema=schema, calibration=calibration)
    assert min(min(own) for own in found.epsilons.values()) > 0.002
    assert all(sorted(found.data[name]) != sorted(frame[name]) for name in frame.columns[:-1])


@pytest.mark.parametrize(("noise", "spread"), [("laplace", 2**0.5), ("gaussian", 0.668)])
def test_the_source_has_the_originals_scale(noise, spread):
    """Three far clusters of 4,000 rows, each of range 10, and one feature that gets all of ε."""
    values = np.tile([0, 10, 1_000, 1_010, 2_000, 2_010], 2_000)
    frame = pd.DataFrame({"x": values, "label": values % 20})
    with pytest.warns(UserWarning, match="protects nobody"):
        output = dpbeam.perturb(
            frame, label="label", epsilon=0.5, calibration="source", noise_type=noise, seed=1
        ).data
    assert (output["x"] - output["x"].round()).std() == pytest.approx(
        10 / 4_000 / 0.5 * spread, rel=0.04
    )
    assert (output["x"].round() % 20 == output["label"]).all()


def test_the_source_takes_every_type():
    output = dpbeam.perturb(typed(), label="label", epsilon=1, calibration="source", seed=1).data
    assert output["tiny"].type == pa.float64()
    assert output["tiny"].null_count == typed()["tiny"].null_count
    assert sorted(output["kind"].to_pylist()) == sorted(typed()["kind"].to_pylist())


@pytest.mark.parametrize("calibration", ["record", "source"])
@pytest.mark.parametrize("rows", [0, 1, 2])
def test_a_table_of_next_to_no_rows(rows, calibration):
    found = dpbeam.perturb(typed()[:rows], label="label", epsilon=1, calibration=calibration)
    assert (len(found.data), found.data.column_names) == (rows, typed().column_names)
    assert found.ledger.warnings


def test_ids_are_numbered_afresh_and_cells_out_of_range_are_told_of():
    frame = signal(3_000).assign(id=np.arange(3_000) * 7)
    schema = {"columns": {"id": {"type": "id"}, "twin": {"type": "integer", "min": 0, "max": 9}}}
    found = dpbeam.perturb(frame, label="label", epsilon=50, schema=schema, seed=1)
    assert found.data["id"].tolist() == list(range(1, 3_001))
    assert found.data["twin"].max() == 9
    assert any("'twin' lie above its range" in warning for warning in found.ledger.warnings)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"label": "membr"}, "Did you mean 'member'"),
        ({"exclude": ["member"]}, "label 'member' is left out"),
        ({"schema": {"columns": {"job": "text"}}, "label": "job"}, "as an id or as text"),
        ({"columns": ["member"]}, "no feature"),
        ({"mi_weight": 1.5}, "mi_weight must be a number from 0 to 1"),
        ({"mi_weight": math.nan}, "mi_weight must be"),
        ({"correlation_threshold": -0.1}, "correlation_threshold must be"),
        ({"noise_type": "gauss"}, "Did you mean 'gaussian'"),
        ({"noise_type": "piecewise", "calibration": "source"}, "no piecewise"),
        ({"learning_share": 1}, "learning_share must be"),
        ({"learning_share": 0}, "give column 'age' its min and max"),
        ({"epsilon": 0}, "epsilon must be"),
    ],
)
def test_bad_settings(settings, words):
    with pytest.raises(UserError, match=words):
        dpbeam.perturb(people(20), **{"label": "member", "epsilon": 1} | settings)


def test_the_estimator_in_a_pipeline():
    frame = signal(4_000)
    X, y = frame.drop(columns="label").to_numpy(), frame["label"].to_numpy()
    schema = {"columns": {f"x{n}": {"type": "integer", "min": 0, "max": 30} for n in range(4)}}
    scores = [
        make_pipeline(MIAdaptiveDPAnonymizer(epsilon, schema=schema, seed=1), LogisticRegression())
        .fit(X, y)
        .score(X, y)
        for epsilon in (1, 1_000)
    ]
    assert scores[0] < 0.6 and scores[1] > 0.8
    with pytest.warns(UserWarning) as told:
        MIAdaptiveDPAnonymizer(0.1, seed=1).fit(X, y)
    assert any("No range could be learnt" in str(warning.message) for warning in told)


def test_the_estimator_releases_what_perturb_does():
    frame = people().to_pandas()
    X, y = frame.drop(columns="member"), frame["member"]
    anonymizer = MIAdaptiveDPAnonymizer(20, seed=4)
    expected = dpbeam.perturb(frame, label="member", epsilon=20, seed=4)
    pd.testing.assert_frame_equal(pd.concat(anonymizer.fit_resample(X, y), axis=1), expected.data)
    assert (anonymizer.ledger_, anonymizer.epsilons_) == (expected.ledger, expected.epsilons)


def test_random_state_does_not_fix_the_estimators_noise():
    frame = signal(2_000)
    X, y = frame.drop(columns="label"), frame["label"]
    anonymizer = MIAdaptiveDPAnonymizer(60, random_state=42)
    with pytest.warns(UserWarning, match="random_state is ignored"):
        releases = [anonymizer.fit_resample(X, y)[0] for _ in range(2)]
        releases += [anonymizer.transform(X) for _ in range(2)]
    assert not (releases[0].equals(releases[1]) or releases[2].equals(releases[3]))
    assert not anonymizer.ledger_.seeded


def test_each_transform_draws_fresh_noise_and_keeps_the_index():
    frame = signal(2_000).rename(index=lambda row: -row)
    X, y = frame.drop(columns="label"), frame["label"]
    anonymizer = clone(MIAdaptiveDPAnonymizer(60, schema={"columns": {"twin": "drop"}})).fit(X, y)
    assert b"randomness" not in pickle.dumps(anonymizer), "the key was kept"
    first, second = anonymizer.transform(X), anonymizer.transform(X)
    assert first.index.equals(X.index) and not first.equals(second)
    assert list(first) == list(anonymizer.get_feature_names_out()) == list(X.drop(columns="twin"))
    assert first["telling"].corr(X["telling"]) > 0.5
    with pytest.raises(UserError, match="one label for each row"):
        anonymizer.fit(X, y[:5])


@parametrize_with_checks([MIAdaptiveDPAnonymizer(1_000, seed=0)])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)
