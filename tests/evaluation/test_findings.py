"""What the Beam graph finds, against the same figures worked out in pandas."""

import itertools
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from dpbeam import UserError
from dpbeam.descriptors.column_spec import ColumnSpec
from dpbeam.descriptors.header import Field
from dpbeam.descriptors.profile import ColumnProfile
from dpbeam.evaluation import counting, distances, prediction
from dpbeam.evaluation.bins import ColumnBins
from dpbeam.evaluation.blocks import Block
from dpbeam.evaluation.files import Comparison, EvaluationConfig
from dpbeam.evaluation.samples import sample_values
from dpbeam.pipelines.engine import Engine
from dpbeam.reports.evaluation import evaluation_page
from dpbeam.reports.markup import percent
from tests.made_up import people, write, write_people


def frame(rows, seed, mixed=0.0):
    """Each value has its own bin. `y` follows `a`, but for a share `mixed` of the rows."""
    rng = np.random.default_rng(seed)
    a = rng.choice(6, rows, p=[0.4, 0.3, 0.2, 0.06, 0.03, 0.01])
    y = np.where(rng.random(rows) < mixed, rng.integers(2, size=rows), a % 2)
    columns = {"n": rng.integers(40, size=rows), "a": np.array(list("uvwxyz"))[a], "y": y}
    return pd.DataFrame(columns | {"m": rng.integers(12, size=rows)})


def tvd(real, other, columns):
    first, second = (t.value_counts(list(columns), normalize=True) for t in (real, other))
    return first.sub(second, fill_value=0).abs().sum() / 2


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    real, synthetic, holdout = frame(3_000, 0), frame(2_000, 1, mixed=0.3), frame(1_000, 2)
    synthetic = synthetic[synthetic.a != "z"]
    (folder / "real").mkdir()
    for part in range(3):
        real[part::3].to_csv(folder / "real" / f"{part}.csv", index=False)
    synthetic[["y", "m", "a", "n"]].to_parquet(folder / "s.parquet", index=False)
    holdout.to_csv(folder / "h.csv", index=False)
    return folder, real, synthetic, holdout


def compare(real, synthetic, workers=1, **settings):
    config = EvaluationConfig(real=str(real), synthetic=str(synthetic), **settings)
    return Comparison(config).run(Engine(workers=workers))


def find(folder, workers, **settings):
    paths = str(folder / "real"), str(folder / "s.parquet")
    return compare(*paths, workers, by=["A"], target="y", **settings)


@pytest.fixture(scope="module")
def findings(tables):
    return find(tables[0], 1, holdout=str(tables[0] / "h.csv"))


def test_distances_and_the_worst_marginal(tables, findings):
    _, real, synthetic, holdout = tables
    scores = findings["scores"]
    for other, found in ((synthetic, scores["tvd"]), (holdout, scores["baselines"]["holdout"])):
        for k in (1, 2, 3):
            each = [tvd(real, other, columns) for columns in itertools.combinations(real, k)]
            assert found[f"{k}-way"] == pytest.approx(np.mean(each))
    worst = next(w for w in findings["worst"] if len(w["columns"]) == 2)
    assert worst["columns"] == ["a", "y"]
    a, y = (text for text, _ in worst["cell"])
    assert a == "u"
    shares = [((t.a == a) & (t.y == int(y))).mean() for t in (real, synthetic)]
    assert worst["shares"] == pytest.approx(shares)


def test_groups(tables, findings):
    _, real, synthetic, _ = tables
    lost, *groups = findings["scores"]["groups"]["a"]
    assert (lost["group"], lost["rows"]["synthetic"], lost["tvd"]) == ("z", 0, None)
    assert [group["group"] for group in groups] == list("yxwvu")
    for group in groups:
        own = [table[table.a == group["group"]] for table in (real, synthetic)]
        assert list(group["rows"].values()) == list(map(len, own))
        assert group["tvd"] == pytest.approx(np.mean([tvd(*own, c) for c in "nym"]))
    assert groups[-1]["furthest_column"] == "y"
    assert groups[0]["sampling_floor"] > 2 * groups[-1]["sampling_floor"]


def test_copies_against_a_holdout_and_without(tables, findings):
    folder, real, synthetic, holdout = tables
    counts = real.value_counts().rename("twins").reset_index()
    alone = find(folder, 1, copies=True)["scores"]
    for found, table, itself in (
        (findings["scores"]["copies"]["synthetic"], synthetic, 0),
        (findings["scores"]["copies"]["baseline"], holdout, 0),
        (alone["copies"]["baseline"], real, 1),
    ):
        twins = table.merge(counts, how="left").twins.fillna(0) - itself
        assert found["exact"] == found["same_bins"] == pytest.approx((twins > 0).mean())
        assert found["exact_of_unique_row"] == pytest.approx((twins == 1).mean())
    assert alone["copies"]["baseline_is"] == "leave_one_out"
    assert alone["copies"]["baseline"] == pytest.approx(
        findings["scores"]["copies"]["baseline"], abs=0.05
    )
    test = alone["prediction"]
    assert (test["tested_on"], test["test_rows"]) == ("real", 1_000)
    assert test["trained_on"]["real"]["rows"] == 2_000


def test_no_finding_depends_on_how_the_work_is_cut(tables, findings, monkeypatch):
    monkeypatch.setattr(distances, "_CELLS_A_TASK", 500)
    monkeypatch.setattr(counting, "_BLOCK_ROWS", 100)
    assert find(tables[0], 3, holdout=str(tables[0] / "h.csv")) == findings


def test_a_copy_is_found_in_another_format_and_a_near_copy_is_told_apart(tmp_path):
    real = people(1_000)
    near = real.set_column(2, "pay", pa.array(real["pay"].to_numpy() - 1e-6))
    synthetic = pa.concat_tables([real[:100], near[100:400], people(600, seed=1)])
    paths = write(real, tmp_path / "r.csv"), write(synthetic, tmp_path / "s.parquet")
    findings = compare(*paths, copies=True)
    found = findings["scores"]["copies"]["synthetic"]
    assert found["exact"] == found["exact_of_unique_row"] == 0.1
    assert 0.4 <= found["same_bins"] < 0.45

    pay = findings["pictures"][2]
    edges = list(map(float, pay["ticks"]))
    for place, table in ((2, real), (3, synthetic)):
        expected = np.bincount(np.digitize(table["pay"], edges), minlength=len(edges) + 1)
        assert [bar[place] for bar in pay["ordered"]] == expected[1:-1].tolist()
        assert sum(bar[place] for bar in pay["listed"]) == expected[0] + expected[-1]


@pytest.mark.parametrize("synthetic_too", [False, True])
def test_a_weight_counts_as_that_many_rows(tmp_path, synthetic_too):
    real, synthetic = frame(600, 0, mixed=0.5), frame(500, 1)
    real["w"], synthetic["w"] = np.where(real.y, 9, real.m % 2), 1 + 2 * synthetic.y * synthetic_too
    unreadable = np.resize(["", "-3", "n/a", "0"], len(real))
    written = np.where(real.w, [f"{w / 2}".replace(".", ",") for w in real.w], unreadable)
    real.assign(w=written).to_csv(tmp_path / "r.csv", sep=";", index=False)
    synthetic.iloc[:, : 4 + synthetic_too].to_csv(tmp_path / "s.csv", index=False)
    paths = str(tmp_path / "r.csv"), str(tmp_path / "s.csv")
    findings = compare(*paths, weight="W", by=["a"], target="y")

    scores, repeated = findings["scores"], [t.loc[t.index.repeat(t.w)] for t in (real, synthetic)]
    assert scores["rows"] == {"real": 600, "synthetic": 500}
    assert scores["weight"]["totals"]["real"] == real.w.sum() / 2
    assert scores["columns"] == pytest.approx({c: tvd(*repeated, c) for c in "naym"})
    largest = [table[table.a == "u"] for table in repeated]
    group = next(group for group in scores["groups"]["a"] if group["group"] == "u")
    assert group["tvd"] == pytest.approx(np.mean([tvd(*largest, c) for c in "nym"]))
    assert findings["draws"] == round(synthetic.w.sum() ** 2 / (synthetic.w**2).sum())
    commonest = scores["prediction"]["commonest_class"]["accuracy"]
    assert commonest == pytest.approx(repeated[0].y.mean(), abs=0.04)
    shares = [percent(table.y.mean()) for table in repeated]
    assert "1: real {}, synthetic {}".format(*shares) in evaluation_page(findings, {})


def test_a_thinned_sample_stands_for_all_rows():
    batches = [pa.record_batch({"x": [str(n // 30)] * 1_000}) for n in range(40)]
    (values,), rows = sample_values(batches, 6_000, np.random.default_rng(0))
    assert (rows, values.texts.to_pylist()) == (40_000, ["0", "1"])
    assert values.counts == pytest.approx([30_000, 10_000], rel=0.1)
    assert not (values.counts % 8).any()


@pytest.mark.parametrize(
    ("texts", "first"),
    [
        ([f"{n - 100}e306" for n in range(200)], "-1e+300"),
        ([f"{n}e-310" for n in range(200)], "0"),
        ([f"{10**14 + n}" for n in range(200)], "100000000000000"),
        ([f"{9_800 + n}-12-31" for n in range(200)], "9800"),
        ([f"{n // 9:02}:{n % 9:02}" for n in range(216)], "00:00"),
    ],
)
def test_a_picture_of_extreme_values_holds_every_row(texts, first):
    texts = pa.array(texts)
    bins = ColumnBins(
        ColumnProfile.about(Field("x"), ColumnSpec()), texts, np.ones(len(texts), int), ","
    )
    assert bins.read(texts, typed=False).histogram.sum() == len(texts)
    assert bins.spell(float(bins.edges[0])).startswith(first)
    assert len(bins.labels()) == bins.size


def test_a_learner_is_only_as_good_as_the_rows_it_is_trained_on():
    rng = np.random.default_rng(0)

    def rows(linked):
        x = rng.integers(32, size=900)
        return Block(np.array([x, x if linked else rng.permutation(x)], np.uint8))

    for linked, expected in ((True, 1), (False, 0.25)):
        found = prediction.predict({"real": rows(True), "synthetic": rows(linked)}, 1, [32, 32])
        assert found["classes"] == "quarters"
        assert found["trained_on"]["real"]["accuracy"] == 1
        assert found["trained_on"]["synthetic"]["accuracy"] == pytest.approx(expected, abs=0.2)
        assert found["commonest_class"]["balanced_accuracy"] == 0.25
    constant = {"real": rows(True), "synthetic": Block(np.zeros((2, 5), np.uint8))}
    found = prediction.predict(constant, 1, [0, 0])
    assert found["classes"] == "commonest"
    assert found["trained_on"]["synthetic"]["balanced_accuracy"] == pytest.approx(0.1)
    with pytest.raises(UserError, match="at least 30 real rows"):
        prediction.predict({"real": rows(True).take(slice(9))}, 1, [0, 0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--by", "jobb"], "Did you mean 'job'"),
        (["--target", "pay", "--exclude", "pay"], "which is not scored"),
        (["--by", "pay", "--columns", "pay"], "needs a second column"),
        (["--holdout", "./r.csv"], "is part of the real table"),
        (["--holdout", "short.csv"], "lacks the column 'job'"),
        (["--weight", "job"], "has a weight above 0 in 'job'"),
        (["--weight", "pay", "--by", "pay"], "which is not scored"),
        (["-o", "s.csv"], "Name it like report.html"),
        (["--schema", "schema.html", "-o", "schema.html"], "would overwrite the input"),
        (["-o", "shards/page.html"], "inside a folder of shards"),
        (["-o", "r.csv/page.html"], "Cannot write"),
        (["--metric", "nist-sprint3", "-o", "page.html"], "Leave out --output"),
        (["--wrokers", "2"], "--workers"),
        (["--holdout", "ragged.csv", "-o", "page.html"], "ragged.csv, line 52"),
    ],
)
def test_refusals_leave_every_file_as_it_was(dpbeam_command, options, message):
    text = write_people(Path("r.csv"), 50).read_text()
    Path("shards").mkdir()
    files = {"s.csv": text, "ragged.csv": text + "1,2\n", "short.csv": "age\n1\n"}
    files |= {"schema.html": "columns: {}", "shards/_SUCCESS": "\n", "page.html": "earlier"}
    for name, content in files.items():
        Path(name).write_text(content)
    code, _, errors = dpbeam_command("evaluate", "r.csv", "s.csv", *options)
    assert code == 2
    assert message in errors
    found = {str(p): p.read_text() for p in Path().rglob("*") if p.is_file()}
    assert found == files | {"r.csv": text}


def test_the_command_scores_alike_with_a_report_and_leaves_no_findings(dpbeam_command):
    write_people("r.csv", 300)
    write(people(200, seed=1).drop_columns("since"), "s.csv")
    job = "evaluate", "r.csv", "s.csv", "--json", "--quiet", "--exclude", "since"
    plain = json.loads(dpbeam_command(*job).out)
    code, out, errors = dpbeam_command(*job, "-o", "page.html", "--temp_location", "scratch")
    full = json.loads(out)
    assert (code, errors, full.pop("copies")["baseline_is"]) == (0, "", "leave_one_out")
    assert full == plain
    assert sorted(p.name for p in Path().rglob("*")) == ["page.html", "r.csv", "s.csv", "scratch"]
