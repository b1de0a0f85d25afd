import datetime
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import dpbeam
from benchmarks.cluster_tables import load
from dpbeam.algorithms.kmeans.clusters import Clusters
from dpbeam.errors import UserError
from dpbeam.evaluation.cluster_errors import cluster_errors, ordinary_clusters
from tests.made_up import people

MIDDLES = np.array([[20.0, 20], [80, 30], [50, 85]])
SIZES = [3_000, 2_000, 1_000]
RANGE = {"type": "float", "min": 0, "max": 100}


def blobs(columns=2):
    middles = np.tile(MIDDLES, columns // 2)
    cells = np.repeat(middles, SIZES, axis=0) + np.random.default_rng(0).normal(
        0, 4, (6_000, columns)
    )
    return pd.DataFrame(cells, columns=[f"x{i}" for i in range(columns)])


def cluster(frame, declared=None, **settings):
    """Every x column is declared."""
    ranges = {name: RANGE for name in frame.columns if name.startswith("x")}
    schema = {"columns": ranges | (declared or {})}
    return dpbeam.cluster(frame, **{"k": 3, "epsilon": 1, "seed": 1, "schema": schema, **settings})


@pytest.mark.parametrize(
    ("columns", "method", "name"),
    [(2, "auto", "grid"), (2, "coreset", "grid"), (24, "auto", "tree"), (2, "kccm", "kccm")],
)
def test_blobs_are_found_at_pure_epsilon(columns, method, name):
    data, ledger, _ = cluster(blobs(columns), method=method, epsilon=2)
    assert list(data.columns) == ["cluster", *blobs(columns).columns, "size"]
    assert data.iloc[:, 1:-1].to_numpy() == pytest.approx(np.tile(MIDDLES, columns // 2), abs=3)
    assert data["size"].tolist() == pytest.approx(SIZES, abs=150)
    assert (ledger.epsilon, ledger.delta, len(ledger.warnings)) == (2, 0, 1)
    assert ledger.shares() == {"clustering": pytest.approx(1, abs=1e-3)}
    assert name in ledger.parameters["method"]


@pytest.mark.parametrize(("schedule", "merge"), [("rising", True), ("even", False)])
def test_kccm_spends_as_the_paper_does(schedule, merge):
    parts = {"rising": [24] * 4 + [12] * 4 + [8] * 4, "even": [12] * 12}[schedule]
    data, ledger, _ = cluster(blobs(), method="kccm", schedule=schedule, merge=merge)
    sizes, sums = ledger.steps[::2], ledger.steps[1::2]
    scales = pytest.approx([3 * part for part in parts], rel=1e-4)
    assert [step.scale for step in sizes] == scales
    assert [2 * step.scale / step.sensitivity for step in sums] == scales
    assert len(data) == 3


def test_only_undeclared_columns_are_paid_for():
    frame = blobs().rename(columns={"x1": "y"})
    data, ledger, _ = cluster(frame, epsilon=4)
    assert data[["x0", "y"]].to_numpy() == pytest.approx(MIDDLES, abs=2)
    assert ledger.delta == 1e-9
    names = " ".join(step.name for step in ledger.steps)
    assert "'y'" in names and "'x0'" not in names


@pytest.mark.parametrize("declared", [{}, {"x1": {"type": "float"}}], ids=["all", "some"])
def test_a_learnt_schemas_cost_is_added_once(declared):
    schema = {
        "origin": {"epsilon": 0.5, "delta": 0},
        "columns": {"x0": RANGE, "x1": RANGE} | declared,
    }
    assert cluster(blobs(), schema=schema).ledger.epsilon == 1.5


def test_columns_of_every_kind_without_a_schema():
    result = dpbeam.cluster(people(20_000), k=1, epsilon=5, seed=1)
    [row] = result.data.to_pylist()
    assert (row["job"], row["member"]) == ("clerk", False)
    assert (row["age"], row["job_share"]) == pytest.approx((48.5, 0.4), rel=0.03)
    assert abs(row["since"] - datetime.date(2015, 3, 6)) < datetime.timedelta(30)


@pytest.mark.parametrize(("columns", "method"), [(2, "auto"), (24, "auto"), (2, "kccm")])
def test_blanks_do_not_pull_a_centroid(columns, method):
    frame = blobs(columns)
    frame.loc[::2, "x1"] = np.nan
    data = cluster(frame, method=method, epsilon=10).data
    assert data["x1"].tolist() == pytest.approx(MIDDLES[:, 1], abs=2)


def test_categories_alone():
    frame = pd.DataFrame({"size": np.repeat(["S", "L", None], [900, 600, 300])})
    data = cluster(frame, {"size": {"type": "category", "values": ["S", "M", "L"]}}, epsilon=3).data
    assert list(data.columns) == ["cluster", "size", "size_share", "size_"]
    assert data["size"].fillna("").tolist() == ["S", "L", ""]


def test_misfits_are_reported_from_noisy_counts():
    frame = blobs().astype(object).assign(kind="secret")
    frame.loc[::3, "x0"], frame.loc[1::3, "x1"] = 500, "secret"
    ledger = cluster(frame, {"kind": {"type": "category", "values": ["a"]}}).ledger
    _, outside, unread, unlisted = ledger.warnings
    assert "'x0'" in outside and "outside its bounds" in outside
    assert "'x1'" in unread and "could not be read" in unread
    assert "'kind'" in unlisted and "secret" not in ledger.to_json()


def test_a_column_that_cannot_be_learnt_is_left_out():
    data, ledger, _ = cluster(blobs().assign(name=[f"n{i}" for i in range(6_000)]))
    assert "name" not in data and "leave out 'name'" in " ".join(ledger.warnings)


@pytest.mark.parametrize(("columns", "method"), [(2, "auto"), (24, "auto"), (24, "kccm")])
@pytest.mark.parametrize(("rows", "epsilon"), [(0, 1), (1, 1), (30, 0.001)])
def test_too_few_rows_give_a_warning_and_centroids_in_bounds(rows, epsilon, columns, method):
    for seed in range(2 if method == "auto" else 1):
        data, ledger, _ = cluster(blobs(columns)[:rows], epsilon=epsilon, method=method, seed=seed)
        cells = data.iloc[:, 1:-1].to_numpy()
        assert cells.shape == (3, columns) and ((cells >= 0) & (cells <= 100)).all()
        assert (data["size"] >= 0).all()
        assert "too few rows" in " ".join(ledger.warnings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"k": 0}, "k must be a whole number from 1"),
        ({"k": 2.5}, "k must be"),
        ({"k": True}, "k must be"),
        ({"epsilon": 0}, "epsilon must be"),
        ({"method": "kcm"}, "Did you mean 'kccm'"),
        ({"schedule": "even"}, "Add --method kccm"),
        ({"method": "kccm", "k": "auto"}, "no summary"),
        ({"declared": {"x0": {"type": "float", "min": 9, "max": 1}}}, "min above max"),
        ({"declared": {"x0": "id", "x1": "id"}}, "No column can be clustered"),
        ({"schema": None, "epsilon": 0.002}, "No column can be clustered"),
        ({"schema": None, "delta": 0}, "With delta 0"),
        ({"person_id": "x2"}, "no such column"),
        ({"max_rows_per_person": 2}, "--person-id"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(UserError, match=message):
        cluster(blobs(), **settings)


def test_choosing_k_from_the_summary_is_free():
    result = cluster(blobs(), k="auto")
    assert len(result.data) == result.ledger.parameters["k"] == 3
    curve = result.elbow().groupby("k")["nicv"].first()
    assert list(curve.index) == list(range(1, 13)) and curve[3] < curve[2] / 5
    other = result.recluster(2)
    assert other.ledger is result.ledger
    assert other.data["size"].tolist() == result.elbow().query("k == 2")["size"].tolist()
    with pytest.raises(UserError, match="no summary"):
        cluster(blobs(), method="kccm").elbow()


def test_labels_are_the_nearest_centroids():
    result = cluster(blobs())
    assert result.labels(blobs()).tolist() == np.repeat([0, 1, 2], SIZES).tolist()
    with pytest.raises(UserError, match="'x1'"):
        result.labels(blobs()[["x0"]])


def test_runs_without_a_seed_differ():
    assert not cluster(blobs(), seed=None).data.equals(cluster(blobs(), seed=None).data)


def test_errors_pair_clusters_optimally():
    """Pairing the closest two first would give 0.04 + 1, for the pair at 0 and 0.2."""
    table = pa.table({"x": [30.0, 30, 50, 58, 90]})
    space = cluster(table.to_pandas(), k=1).model.space
    ordinary = Clusters(space, np.array([[-0.4], [0.2]]), np.zeros(2))
    private = Clusters(space, np.array([[0.6], [0.0]]), np.zeros(2))
    errors = cluster_errors(table, private, ordinary)
    assert errors.centroid_error == pytest.approx(0.32)
    assert (errors.size_error, errors.changed_rows, errors.rows) == (8, 2, 5)
    assert errors.nicv == pytest.approx((0.16 * 2 + 0.16**2 + 0.04) / 5, rel=1e-3)
    assert errors.ordinary_nicv == pytest.approx((0.04 + 0.04**2 + 0.36) / 5, rel=1e-3)


@pytest.mark.parametrize(
    ("name", "runs", "ordinary", "targets"),
    [
        ("adult", 3, 0.194, {("auto", 0.1): 0.215, ("auto", 1): 0.205, ("kccm", 1): 0.27}),
        ("blood", 10, 0.188, {("auto", 1): 0.22, ("kccm", 1): 0.60}),
    ],
)
def test_accuracy_on_public_tables(public_data, name, runs, ordinary, targets):
    table, schema, k = load(name, public_data(name).parent)
    plain = None
    for (method, epsilon), target in targets.items():
        settings = {"k": k, "epsilon": epsilon, "schema": schema, "method": method}
        models = [dpbeam.cluster(table, seed=seed, **settings).model for seed in range(runs)]
        plain = plain or ordinary_clusters(table, models[0])
        errors = [cluster_errors(table, model, plain) for model in models]
        assert errors[0].ordinary_nicv == pytest.approx(ordinary, abs=1e-3)
        assert np.mean([each.nicv for each in errors]) <= target, settings


def test_the_mall_example(public_data, tmp_path, monkeypatch):
    table = public_data("mall/Mall_Customers.csv")
    monkeypatch.setattr("sys.argv", ["mall.py", str(table), str(tmp_path), "--runs", "1"])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "mall.py"), run_name="__main__")
    assert [path.read_bytes()[:4] for path in tmp_path.iterdir()] == [b"\x89PNG"] * 2


def test_the_person_is_named_as_in_other_jobs():
    ledger = cluster(blobs().assign(who=range(6_000)), person_id="WHO").ledger
    assert "with one 'who'" in ledger.unit
