"""People's histories, on made-up panels whose answers are known."""

import json

import numpy as np
import pandas as pd
import pytest

from dpbeam.descriptors.schema import Schema
from dpbeam.evaluation import plan
from dpbeam.evaluation.files import Comparison, EvaluationConfig
from dpbeam.evaluation.worst import worst_three
from dpbeam.pipelines.engine import Engine


def panel(people=400, waves=6, seed=0, memory=0.8):
    """`x` is an AR(1), and `state` flips at every step."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(waves, people))
    for t in range(1, waves):
        x[t] = memory * x[t - 1] + np.sqrt(1 - memory**2) * x[t]
    who, t = np.tile(np.arange(people), waves), np.repeat(np.arange(waves), people)
    states = np.where((who + t) % 2, "on", "off")
    return pd.DataFrame({"id": who, "t": t, "x": x.ravel().round(4), "state": states, "g": who % 3})


def save(table, path, files=1, seed=0):
    """In a random order, with each person's rows spread over the files."""
    table = table.sample(frac=1, random_state=seed)
    if path.suffix == ".parquet":
        table.to_parquet(path, index=False)
    else:
        path.mkdir()
        for part in range(files):
            table[part::files].to_csv(path / f"{part}.csv", index=False)
    return str(path)


def scores_of(real, synthetic, workers=1, **settings):
    settings = {"person_id": "id", "order_by": "t"} | settings
    config = EvaluationConfig(real=real, synthetic=synthetic, **settings)
    return Comparison(config).run(Engine(workers=workers))["scores"]


@pytest.fixture
def histories(tmp_path):
    def compare(real, synthetic, **settings):
        paths = save(real, tmp_path / "real", 3), save(synthetic, tmp_path / "s.parquet")
        return scores_of(*paths, **settings)["histories"]

    return compare


def test_known_answers(histories):
    real, synthetic = panel(), panel(seed=1, memory=0)
    synthetic["state"] = np.where((synthetic.id + synthetic.t // 2) % 2, "on", "off")
    synthetic["t"] = synthetic.t.map({0: 0, 1: 1, 2: 2, 3: 3, 4: 4, 5: 7})
    found = histories(real, synthetic)
    assert found["lengths"]["tvd"] == {"error": 0, "baseline": 0}
    assert found["gaps"]["tvd"] == {"error": pytest.approx(1 / 5), "baseline": 0}
    assert set(found["columns"]) == {"x", "state"}
    state, x = found["columns"]["state"], found["columns"]["x"]
    assert (state["unchanged"]["real"], state["unchanged"]["synthetic"]) == (0, 3 / 5)
    assert (state["pairs"]["error"], state["triples"]["error"]) == pytest.approx((3 / 5, 1))
    assert "autocorrelation" not in state
    assert [own["lag"] for own in x["autocorrelation"]] == [1, 2, 3, 4, 5]
    for role, table in ("real", real), ("synthetic", synthetic):
        for own in x["autocorrelation"]:
            expected = table.x.corr(table.groupby("id").x.shift(own["lag"]))
            assert own[role] == pytest.approx(expected)
    assert 0 < x["pairs"]["baseline"] < 0.15 < 0.3 < x["pairs"]["error"] < 0.5
    assert found["baseline_is"] == "halves"


def test_the_holdout_is_the_baseline_and_a_constant_that_changes_is_shown(histories, tmp_path):
    holdout = panel(100).query("t < 3 or id < 75")
    found = histories(panel(), panel().eval("g = t"), holdout=save(holdout, tmp_path / "h"))
    assert (found["baseline_is"], found["people"]["holdout"]) == ("holdout", 100)
    assert found["lengths"]["tvd"] == {"error": 0, "baseline": 0.25}
    assert found["lengths"]["mean"]["baseline"] == 0.75
    assert found["columns"]["g"]["unchanged"]["error"] == 1


def test_an_id_alone_adds_only_lengths(tmp_path):
    real, synthetic = panel(), panel().query("t < 2 or id >= 100")
    paths = save(real, tmp_path / "real", 2), save(synthetic, tmp_path / "s")
    scores = scores_of(*paths, order_by=None)
    assert list(scores["columns"]) == ["t", "x", "state", "g"]
    assert not {"gaps", "columns"} & set(scores["histories"])
    figures = {key: own.get("synthetic") for key, own in scores["histories"]["lengths"].items()}
    assert figures == {"tvd": None, "mean": 5, "p10": 2, "median": 6, "p90": 6, "p99": 6}
    assert scores["histories"]["lengths"]["tvd"]["error"] == 0.25


SEASONS = ["spring", "summer", "autumn", "winter", "next", "last"]
DAYS = pd.date_range("2020-12-20", periods=6, freq="5D")
MOMENTS = pd.date_range("2021-03-01 23:20", periods=6, freq="10min")


@pytest.mark.parametrize(
    ("written", "stored", "declared"),
    [
        ([f"wave {n}" for n in range(7, 13)], None, {}),
        (SEASONS, None, {"type": "category", "values": SEASONS, "ordered": True}),
        (DAYS.strftime("%d/%m/%Y"), DAYS.date, {}),
        (MOMENTS.strftime("%Y-%m-%d %H:%M"), MOMENTS + pd.Timedelta(days=900), {}),
        (
            MOMENTS.shift(-1, "h").strftime("%H:%M"),
            MOMENTS.shift(-9, "h").time,
            {},
        ),
        ([-0.2, -0.1, 0, 0.1, 0.2, 0.3], [1.1, 1.2, 1.3, 1.4, 1.5, 1.6], {}),
        ([840, 850, 900, 910, 920, 930], range(900, 960, 10), {"type": "time", "format": "hhmm"}),
    ],
    ids=["waves", "declared", "dates", "timestamps", "times", "floats", "hhmm"],
)
def test_each_type_of_order(histories, written, stored, declared):
    table = panel(60).eval("x = t")
    real, synthetic = (
        table.assign(t=table.t.map(dict(enumerate(own))))
        for own in (written, written if stored is None else stored)
    )
    schema = Schema.from_dict({"columns": {"t": declared}})
    found = histories(real, synthetic, schema=schema, exclude=["t"])
    assert found["gaps"]["tvd"]["error"] == 0
    lag = found["columns"]["x"]["autocorrelation"][0]
    assert (lag["real"], lag["synthetic"]) == pytest.approx((1, 1))


def test_rows_with_no_id_or_no_time_are_left_out(histories):
    table = panel(50).astype({"id": "Int64", "t": "Int64"})
    strays = pd.concat([table, table.assign(id=pd.NA), table.assign(t=pd.NA)]).astype(table.dtypes)
    found = histories(strays, strays)
    assert found["rows"] == {"real": 300, "synthetic": 300}
    assert found["gaps"]["repeated"]["real"] == 0


def test_ties_are_shuffled_whatever_the_order_of_the_files(histories):
    table = panel(1_000).assign(t=0)[["id", "t", "state"]]
    found = histories(table, table)
    assert found["gaps"]["repeated"]["real"] == 1
    # Of a person's five other rows, two have the same state. Sorted, four steps in five would.
    assert found["columns"]["state"]["unchanged"]["real"] == pytest.approx(2 / 5, abs=0.03)
    assert found["columns"]["state"]["triples"]["error"] == 0


def test_the_sample_is_of_whole_people_however_they_are_split(tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "_HISTORY_ROWS", 1_000)
    giants = panel(20, waves=500).eval("id = id + 1000").eval("t = t // 4")
    table = pd.concat([panel(600), giants])
    one, many = save(table, tmp_path / "one"), save(table, tmp_path / "many", files=7, seed=1)
    found = scores_of(one, many, workers=2)["histories"]
    assert found == scores_of(many, one)["histories"]
    assert found["columns"]["x"]["triples"]["error"] == 0
    people, rows = found["people"]["real"], found["rows"]["real"]
    long, rest = divmod(rows - 6 * people, 500 - 6)
    assert (rest, long > 0) == (0, True)
    assert 1_000 <= 6 * (people - long) + 10 * long < 1_010


def test_an_autocorrelation_that_rests_on_a_few_rows_is_not_among_the_worst(histories):
    real, synthetic = panel().assign(x=0.0), panel().assign(x=0.0)
    real.loc[(real.id == 0) & (real.t == 2), "x"] = synthetic.loc[synthetic.id == 0, "x"] = 1.5
    found = histories(real, synthetic)
    assert found["columns"]["x"]["autocorrelation"][0]["error"] > 0.9
    assert "autocorrelation" not in "".join(worst_three({"histories": found}, []))


def test_the_command_prints_ranks_and_reports_them(dpbeam_command, tmp_path):
    real = panel().rename(columns={"x": "<i>x"}).drop(columns="state")
    scrambled = real.assign(t=real.t.map({0: 0, 1: 3, 2: 1, 3: 5, 4: 2, 5: 4}))
    paths = save(real, tmp_path / "real"), save(scrambled, tmp_path / "s")
    asked = "evaluate", *paths, "--person-id", "ID", "--order-by", "t"
    printed = dpbeam_command(*asked, "-o", str(tmp_path / "page.html")).out
    assert "1. The" in printed and "Halves are smaller samples" in printed and "lag 5" in printed
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    section = page.partition("People's histories")[2].partition("</section>")[0]
    assert "&lt;i&gt;x" in section and "<i>x" not in page
    scores = json.loads(dpbeam_command(*asked, "--json").out)
    assert "consecutive" in scores["worst"][0] or "autocorrelation" in scores["worst"][0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--order-by t", "Name that column with --person-id"),
        ("--person-id id --order-by stat", "--order-by names 'stat', but the table has no such"),
        ("--person-id who", "--person-id names 'who', but the table has no such"),
        ("--person-id id --order-by id", "both name 'id'"),
        ("--person-id id --order-by g", "lacks. Give it that column, or leave --order-by out"),
        ("--person-id id --order-by x", "has a usable 'id' and 'x'"),
        ("--person-id id --metric nist-sprint2", "Leave out --person-id"),
        ("--order-by t --metric nist-sprint3", "Leave out --order-by"),
    ],
)
def test_refusals(dpbeam_command, tmp_path, options, message):
    synthetic = panel(9).drop(columns="g").assign(x=None)
    paths = save(panel(9), tmp_path / "real"), save(synthetic, tmp_path / "s")
    ended = dpbeam_command("evaluate", *paths, *options.split())
    assert ended.code == 2 and message in " ".join(ended.err.split())
