import json
import runpy
import shutil
import sys
from pathlib import Path

import apache_beam as beam
import pandas as pd
import pyarrow.parquet as pq
import pytest
import yaml
from apache_beam.testing.util import assert_that, equal_to

from benchmarks.make_taxi import chunks
from dpbeam.evaluation.nist.rules import METRICS
from dpbeam.local.histograms import histograms
from dpbeam.transforms import LocalRunner
from dpbeam.transforms.histograms import CombineHistograms
from tests.made_up import read_csv, visits

ROOT = Path(__file__).parents[2]
STORED, EXAMPLES = ROOT / "tests/stored/histograms_config_v1.yaml", ROOT / "examples/histograms"


def test_the_job_gives_the_rows_and_ledger_of_the_call_in_memory(dpbeam_command):
    pq.write_table(visits(), "in.parquet", row_group_size=5_000)
    settings = "--config", STORED, "--epsilon", "1,10", "--seed", 3, "--workers", 2
    settings += "--budget-file", "budget.json", "--max-epsilon", 12
    ended = dpbeam_command("histograms", "in.parquet", "-o", "out.parquet", *settings)
    assert "ε = 11, δ = 0, for one person" in ended.out
    assert "counting the combinations at ε = 10" in ended.out
    again = dpbeam_command("histograms", "in.parquet", "-o", "more.parquet", *settings)
    assert (again.code, Path("more.parquet").exists()) == (2, False)
    data, ledger, _ = histograms(visits(), STORED, epsilon=[1, 10], seed=3)
    assert pq.read_table("out.parquet").equals(data)
    assert json.loads(Path("out.parquet.privacy.json").read_text()) == json.loads(ledger.to_json())


def test_a_csv_keeps_its_spelling(dpbeam_command):
    lines = [f"{car // 3};{'007;2,5' if car % 2 else 'NO;7,25'}\n" for car in range(3_000)]
    Path("in.csv").write_text("car;code;fare\n" + "".join(lines))
    Path("c.yaml").write_text("combo_dict: {x: [code, fare]}\nnum_dict: {fare: [10, 0.25, 10]}")
    command = "histograms", "in.csv", "-o", "out.csv", "--config", "c.yaml", "--rows", 100
    assert dpbeam_command(*command, "--epsilon", 100, "--seed", 1, "--person-id", "car").code == 0
    data = read_csv("out.csv", delimiter=";")
    kinds = {(code, fare[:2]) for code, fare in zip(data["code"], data["fare"], strict=True)}
    assert kinds == {("007", "2,"), ("NO", "7,")}


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--epsilon", "0,5"], "such as 0.5"),
        (["--epsilon", 1, "--config", "none.yaml"], "none.yaml"),
        (["--epsilon", 1, "--person-id", "patent"], "Did you mean 'patient'"),
        (["--epsilon", 1, "-o", "c.yaml", "--output-format", "csv"], "c.yaml"),
    ],
)
def test_mistakes_write_nothing(dpbeam_command, more, message):
    pq.write_table(visits(5), "in.parquet")
    shutil.copy(STORED, "c.yaml")
    ended = dpbeam_command("histograms", "in.parquet", "-o", "out.csv", "--config", "c.yaml", *more)
    assert (ended.code, message in ended.err) == (2, True), ended.err
    assert sorted(path.name for path in Path().iterdir()) == ["c.yaml", "in.parquet"]
    assert Path("c.yaml").read_text() == STORED.read_text()


def test_the_transform_takes_dicts():
    config = {"combo_dict": {"x": ["a", "b"]}, "domain": {"a": ["p", "q"], "b": ["r", "s"]}}
    with beam.Pipeline(runner=LocalRunner(1)) as pipeline:
        rows = pipeline | beam.Create([{"a": "p", "b": "s"}] * 50)
        result = rows | CombineHistograms(config, epsilon=1_000, table_schema=["a", "b"], seed=1)
        rows = result.data | beam.FlatMap(lambda batch: batch.to_pylist())
        assert_that(rows, equal_to([{"a": "p", "b": "s"}] * 50))


@pytest.fixture
def example(monkeypatch, tmp_path, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.mark.filterwarnings("ignore:The weights")
def test_basic_example(example):
    assert "five synthetic trips" in example("basic")


def test_detroit_example(example):
    assert "stand-in" in example("detroit")
    medians = pd.read_csv("detroit_synthetic.csv").groupby("incident_type_c").clear_n.median()
    assert medians[111] > 2 * medians[700]


def test_a_raw_call_is_converted_by_itself(example):
    import detroit_convert
    import stand_ins

    raw = stand_ins.fire_calls(50)
    raw.loc[0, ["DATE OF CALL", "DATE UNIT CLEARED"]] = "12/31/2015", "1/1/2016"
    raw.loc[0, ["TIME OF CALL", "TIME UNIT CLEARED"]] = "11:59:00 PM", "12:01:30 AM"
    raw.loc[0, ["ENGINE AREA", "TIME OF ARRIVAL"]] = "E09", None
    raw.to_csv("raw.csv", index=False)
    example("detroit_convert", "raw.csv", "coded.csv")
    coded = pd.read_csv("coded.csv", index_col=0)
    wanted = {"clear_n": 150, "arrival_n": 0, "engine_area_c": 9, "call_hour_c": 23}
    assert coded.iloc[0][list(wanted)].to_dict() == wanted
    assert (detroit_convert.convert(raw[7:]).to_numpy()[:, 1:] == coded[7:].to_numpy()).all()


@pytest.mark.parametrize("name", ["sprint2", "sprint3"])
def test_sprint_examples(example, name):
    shown = example(name, "--stand-in-rows", 4_000, "--epsilon", 500, "--seed", 1)
    assert f"nist-{name}: " in shown
    assert "say nothing of the contest's" in shown
    assert len(pd.read_csv(f"{name}_submission.csv")) == pytest.approx(4_000, rel=0.25)


def test_the_tuned_config_fits_the_taxi_table():
    trips = next(chunks(3_000, 0))
    data = histograms(trips, EXAMPLES / "sprint3_tuned.yaml", epsilon=500, seed=1).data
    assert set(data.column_names) == set(METRICS["nist-sprint3"].columns)


def test_detroit_at_epsilon_1(public_data):
    real = pd.read_csv(public_data("privacyhistos/ground_truth_detroit.csv"))
    config = yaml.safe_load((EXAMPLES / "detroit.yaml").read_text())
    copies = [histograms(real, config, epsilon=1, seed=seed).data for seed in range(5)]
    assert sum(abs(len(copy) - len(real)) <= 15 for copy in copies) >= 4
    common = real.incident_type_c.value_counts().index[:5]
    a, b = (t.groupby("incident_type_c").clear_n.median()[common] for t in (real, copies[0]))
    assert b.tolist() == pytest.approx(a.tolist(), rel=0.25)
