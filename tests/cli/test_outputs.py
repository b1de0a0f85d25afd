"""No command destroys an earlier release unasked, or an input at all."""

import shutil
from pathlib import Path

import pytest

from dpbeam.pipelines.engine import Engine
from tests.made_up import write_people

MODEL = Path(__file__).parents[1] / "stored" / "model_v1.json"
SPENDING = "in.csv --epsilon 5 --budget-file budget.json --schema schema.yaml"
JOBS = {
    "synthesize": f"{SPENDING} --mechanism independent",
    "histograms": f"{SPENDING} --config config.yaml",
    "cluster": f"{SPENDING} --k 2 --columns age",
    "perturb": f"{SPENDING} --label member",
    "schema": SPENDING,
    "anonymize": "in.csv --mode classic --quasi-identifiers age --sensitive job",
    "sample": "model.json",
}
EXTRAS = [
    ("synthesize", "--save-model"),
    ("cluster", "--elbow"),
    ("cluster", "--elbow-plot"),
    ("cluster", "--labels"),
]


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def job(dpbeam_command):
    write_people("in.csv", 1_000)
    Path("schema.yaml").write_text("columns: {age: {type: integer, min: 18, max: 90}}")
    Path("config.yaml").write_text("combo_dict: {one: [job]}")
    Path("types.desc").write_bytes(b"\n\x00")
    shutil.copy(MODEL, "model.json")
    return lambda name, *more: dpbeam_command(name, *JOBS[name].split(), *more)


def refusal(job, *arguments):
    """Which changes no file, and so books no budget."""
    before, ended = contents(), job(*arguments)
    assert (ended.code, contents()) == (2, before)
    return " ".join(ended.err.split())


@pytest.mark.parametrize(("name", "option"), [*((name, "-o") for name in JOBS), *EXTRAS])
def test_each_output_of_each_command_is_kept(job, name, option):
    path = "old.png" if option == "--elbow-plot" else "old.csv"
    outputs = [option, path] + ["-o", "new.csv"] * (option != "-o")
    Path(path).write_text("earlier")
    assert "--overwrite" in refusal(job, name, *outputs)
    Path(path).unlink()
    Path(path).hardlink_to("model.json" if name == "sample" else "in.csv")
    assert "would overwrite the input" in refusal(job, name, *outputs, "--overwrite")


def test_overwrite_replaces_the_rows_the_ledger_and_the_model(job):
    outputs = ["-o", "out/", "--save-model", "saved.json"]
    assert job("synthesize", *outputs).code == 0
    first = contents()
    assert (job("synthesize", *outputs).code, contents()) == (0, first)  # a retry
    assert "--overwrite" in refusal(job, "synthesize", *outputs, "--epsilon", 4)
    assert job("synthesize", *outputs, "--overwrite", "--epsilon", 4).code == 0
    assert sorted(str(path) for path, now in contents().items() if now != first[path]) == [
        *["budget.json", "out/_privacy.json", "out/part-00000-of-00001.csv", "saved.json"]
    ]


@pytest.mark.parametrize("path", ["schema.yaml", "config.yaml", "budget.json", "types.desc"])
def test_settings_are_inputs_too(job, path):
    more = ["--output-format", "csv", "--proto-descriptors", "types.desc", "--overwrite"]
    assert "would overwrite the input" in refusal(job, "histograms", "-o", path, *more)


def test_a_file_url_is_no_way_round(job):
    url = Path("in.csv").absolute().as_uri()
    assert "file://" in refusal(job, "synthesize", "-o", url, "--overwrite")


def test_an_old_ledger_is_not_taken_for_that_of_a_job_that_wrote_elsewhere(job, monkeypatch):
    assert job("sample", "-o", "out.csv").code == 0
    monkeypatch.setattr(Engine, "run", lambda *_: True)
    assert "a worker's own disk" in refusal(job, "sample", "-o", "out.csv", "--overwrite")
