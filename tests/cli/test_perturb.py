"""The Beam transform, and the command."""

import json
from pathlib import Path

import apache_beam as beam
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from apache_beam.testing.util import assert_that, equal_to

from dpbeam import UserError
from dpbeam.algorithms.perturbing import shuffling
from dpbeam.algorithms.perturbing.settings import Perturbing
from dpbeam.cli.perturb import NOISE
from dpbeam.formats import text_reader
from dpbeam.transforms import WriteTable, perturbation
from dpbeam.transforms.local_runner import LocalRunner
from tests.made_up import read_csv, write_people

SCHEMA = {
    "columns": {
        "row": {"type": "category", "values": [f"r{n}" for n in range(3_000)]},
        "same": {"type": "integer", "min": 0, "max": 9},
        "label": {"type": "category", "values": ["no", "yes"]},
    }
}
LOCAL = ["--label", "label", "--schema", "schema.json", "--learning-share", 0, "--seed", 1]


@pytest.fixture
def numbered(dpbeam_command, monkeypatch):
    """Two files with the same rows, which are read in many splits and written in many shards."""
    monkeypatch.setattr(text_reader, "_BLOCK_BYTES", (12_000, 12_000))
    monkeypatch.setattr(shuffling, "_SHARD_ROWS", 1_000)
    monkeypatch.setattr(perturbation, "_DEALT_BYTES", 10_000)
    Path("schema.json").write_text(json.dumps(SCHEMA))
    Path("in").mkdir()
    for name, end in (("a", "\n"), ("b", "\r\n")):  # or one would be refused as a copy
        pd.DataFrame({"row": SCHEMA["columns"]["row"]["values"], "same": 4, "label": "no"}).to_csv(
            f"in/{name}.csv", index=False, lineterminator=end
        )


def test_the_command(dpbeam_command):
    write_people("people.csv")
    settings = ["--epsilon=30", "--mi_weight=0.5", "--noise_type", "Gaussian", "--seed", 1]
    ended = dpbeam_command("perturb", "people.csv", "-o", "out.csv", "--label", "Member", *settings)
    assert ended.code == 0, ended.err
    assert "for one row, replaced" in ended.out and "presence is not hidden" in ended.out
    real, output = read_csv("people.csv"), read_csv("out.csv")
    assert list(output) == list(real) and len(output["age"]) == len(real["age"])
    assert set(output["job"]) == set(real["job"]) and "" in output["since"]
    assert all(age.isdecimal() for age in output["age"])
    parameters = json.loads(Path("out.csv.privacy.json").read_text())["parameters"]
    assert (parameters["mi_weight"], parameters["noise_type"]) == (0.5, "gaussian")


def test_the_source_warns_even_when_quiet(dpbeam_command):
    write_people("people.csv", 500)
    settings = ["--label", "member", "--calibration", "source", "--epsilon", 1, "--quiet"]
    ended = dpbeam_command("perturb", "people.csv", "-o", "out.parquet", *settings)
    assert (ended.code, ended.out) == (0, "") and "protects nobody" in ended.err
    assert json.loads(Path("out.parquet.privacy.json").read_text())["guarantee"] == "none"
    ages = np.rint(pyarrow.parquet.read_table("out.parquet")["age"])
    assert np.abs(np.sort(ages) - np.sort(pd.read_csv("people.csv")["age"])).mean() < 1


def test_each_row_comes_out_once_in_an_order_that_no_worker_count_changes(numbered, dpbeam_command):
    for workers in (1, 3):
        job = ["in", "-o", f"{workers}/", "--epsilon", 1e5, "--workers", workers, *LOCAL]
        assert dpbeam_command("perturb", *job).code == 0
    one, three = ([p.read_bytes() for p in sorted(Path(f).glob("part*"))] for f in "13")
    assert one == three and len(one) == 6
    shards = [
        pd.read_csv(path)["row"].str[1:].astype(int) for path in sorted(Path("1").glob("part*"))
    ]
    rows = pd.concat(shards).to_numpy()
    assert sorted(rows) == sorted([*range(3_000)] * 2)
    assert abs(np.corrcoef(rows[1:], rows[:-1])[0, 1]) < 0.06
    assert all(abs(shard.mean() - 1_500) < 130 for shard in shards)


def test_equal_rows_in_other_splits_and_files_get_other_noise(
    numbered, dpbeam_command, monkeypatch
):
    drawn, words = [], perturbation.RowStreams.words

    def spy(self, *purpose):
        drawn.append(words(self, *purpose))
        return drawn[-1]

    monkeypatch.setattr(perturbation.RowStreams, "words", spy)
    assert dpbeam_command("perturb", "in", "-o", "out.csv", "--epsilon", 3, *LOCAL).code == 0
    assert len(drawn) >= 24 and len(np.unique(np.concatenate(drawn))) == 6_000 * (3 + 1)


def test_a_budget_file_counts_what_the_ledger_does(dpbeam_command):
    Path("in.csv").write_text("row,same,label\nr1,4,no\n")
    Path("schema.json").write_text(json.dumps(SCHEMA | {"origin": {"epsilon": 0.5, "delta": 0}}))
    job = [
        "perturb",
        "in.csv",
        "-o",
        "out.csv",
        *LOCAL,
        "--epsilon",
        1,
        "--budget-file",
        "budget.json",
    ]
    assert dpbeam_command(*job).code == 0
    assert "no ε to add" in dpbeam_command(*job, "--calibration", "source").err
    booked = sum(e["epsilon"] for e in json.loads(Path("budget.json").read_text())["releases"])
    assert booked == json.loads(Path("out.csv.privacy.json").read_text())["epsilon"] == 2


def test_a_runner_that_doubles_rows_releases_nothing(numbered, dpbeam_command, monkeypatch):
    deal = shuffling.deal
    monkeypatch.setattr(shuffling, "deal", lambda parts, shards: [*deal(parts, shards)] * 2)
    ended = dpbeam_command("perturb", "in", "-o", "out.csv", "--epsilon", 1, *LOCAL)
    assert ended.code == 2 and "lost or doubled" in ended.err
    assert not list(Path().glob("*out*"))


@pytest.mark.parametrize("calibration", ["record", "source"])
def test_a_header_alone(dpbeam_command, calibration):
    Path("in.csv").write_text("a,b\n")
    ended = dpbeam_command(
        "perturb",
        "in.csv",
        "-o",
        "o.csv",
        "--label",
        "b",
        "--epsilon",
        1,
        "--calibration",
        calibration,
    )
    assert ended.code == 0, ended.err
    assert Path("o.csv").read_text() == "a,b\n"


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (["--label", "wage"], "no such column"),
        (["--label", "job", "--mi-weight", 2], "from 0 to 1"),
    ],
)
def test_a_mistake_is_refused_before_any_work(dpbeam_command, settings, words):
    write_people("people.csv", 10)
    ended = dpbeam_command("perturb", "people.csv", "-o", "out.csv", "--epsilon", 1, *settings)
    assert ended.code == 2 and words in ended.err
    assert [path.name for path in Path().iterdir()] == ["people.csv"]


def test_the_commands_defaults_are_the_librarys():
    assert {name: getattr(Perturbing, name) for name in NOISE} == {
        n: d for n, (_, d) in NOISE.items()
    }


@pytest.mark.parametrize("form", ["dicts", "batches"])
def test_the_transform_on_rows_without_identity(form, tmp_path):
    row = {"row": "r5", "same": 4, "label": "no"}
    elements = [row] * 600 if form == "dicts" else [pa.RecordBatch.from_pylist([row] * 50)] * 12
    perturb = perturbation.Perturb(
        label="label", epsilon=1, schema=SCHEMA, learning_share=0, table_schema=list(row)
    )
    with beam.Pipeline(LocalRunner(2)) as pipeline:
        data, ledger, epsilons = pipeline | beam.Create(elements) | perturb
        total = epsilons | beam.Map(lambda split: round(sum(own[0] for own in split.values()), 6))
        assert_that(total, equal_to([1]))
        data | WriteTable(tmp_path / "out.csv", ledger=ledger)
    output = pd.read_csv(tmp_path / "out.csv")
    assert len(output) == 600 and output["row"].nunique() > 450


def test_the_transform_checks_its_label_while_the_graph_is_built():
    perturb = perturbation.Perturb(label="y", epsilon=1, table_schema=["a", "b"])
    with pytest.raises(UserError, match="The label names 'y'"):
        beam.Pipeline(LocalRunner()) | beam.Create([{"a": 1, "b": 2}]) | perturb
