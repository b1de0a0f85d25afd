"""`--job`, `--json`, and retries."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
import typer

from dpbeam import Accountant
from dpbeam.cli.app import app
from dpbeam.formats.sink import Sink
from dpbeam.pipelines.history import History
from tests.made_up import read_csv, write_people
from tests.shops import shop, write_files

JOB = ["synthesize", "in.csv", "-o", "out.csv", "--epsilon", 1, "--mechanism", "independent"]
JOB += ["--no-find-rules", "--columns", "age,job"]
BUDGET = ["--budget-file", "b.json"]
YAML = """input: in.csv
output: ${OUT}.csv
epsilon: 1
mechanism: independent
no-find-rules: true
columns: [age, job]
"""


@pytest.fixture
def command(dpbeam_command, monkeypatch):
    """Gives the one object that is printed."""
    write_people("in.csv")
    Path("job.yaml").write_text(YAML)
    monkeypatch.setenv("OUT", "out")

    def run(*arguments):
        ended = dpbeam_command(*arguments, "--json")
        result = json.loads(ended.out)
        assert (ended.code == 0) == (result["status"] in ("done", "already_done")), ended.err
        return result

    return run


def booked():
    return [own["finished"] for own in json.loads(Path("b.json").read_text())["releases"]]


def test_every_command_takes_a_job_file_and_json():
    for name, own in typer.main.get_command(app).commands.items():
        assert {"--job", "--json"} <= {word for p in own.params for word in p.opts}, name


def test_a_job_file_is_the_command_line_and_that_wins(command):
    assert command(*JOB, "--seed", 1, "-o", "a.csv", "--rows", 9)["status"] == "done"
    Path("job.yaml").write_text(
        YAML + "seed: 1\nrows: 5\ncommand: synthesize\nbeam: {runner: DirectRunner}"
    )
    assert command("--job", "job.yaml", "--rows", 9)["output"] == "out.csv"
    assert read_csv("out.csv") == read_csv("a.csv")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (YAML + "epsilom: 2", "Did you mean 'epsilon'"),
        (YAML + "runner: x", "under `beam`"),
        (YAML + "beam: {runer: x}", "runer"),
        (YAML + "force: perhaps", "true or false"),
        (YAML + "find_rules: true", "twice"),
        (YAML + "rows: {a: 1}", "one value"),
        (YAML + "rows: many", "--rows"),
        (YAML + "command: cluster", "for the command 'cluster'"),
        (YAML + "target: ${NO_SUCH_THING}", "environment variable NO_SUCH_THING"),
        ("- a list", "options by name"),
        ("a: [", "job.yaml"),
    ],
)
def test_a_mistake_in_a_job_file_is_named(command, dpbeam_command, text, words):
    Path("job.yaml").write_text(text)
    ended = dpbeam_command("synthesize", "--job", "job.yaml", "--json")
    assert (ended.code, words in ended.err) == (2, True), ended.err
    assert json.loads(ended.out)["status"] == "refused"


def test_each_kind_of_result(command):
    made = command(*JOB, *BUDGET, "--max-epsilon", 3, "--save-model", "m.json", "--seed", 1)
    assert made["ledger"] == json.loads(Path("out.csv.privacy.json").read_text())
    assert (made["budget"]["epsilon"], made["budget"]["left"] > 2, made["model"]) == (
        1,
        True,
        "m.json",
    )
    assert "A seed was used" in made["warnings"][0]
    assert command("report", "m.json", "-o", "r.html")["safe_to_publish"] is False
    assert command("sample", "m.json", "-o", "s.csv")["ledger"]["epsilon"] == 1
    assert command("schema", "in.csv", "-o", "s.yaml")["output"] == "s.yaml"
    classic = "--mode", "classic", "--quasi-identifiers", "age", "--sensitive", "job"
    assert command("anonymize", "in.csv", "-o", "a.csv", *classic)["measures"]["published"] > 0
    assert "standard output" in command("anonymize", "in.csv", "-o", "-", *classic)["error"]
    assert "no file at" in command("synthesize", "no.csv", "-o", "x.csv", "--epsilon", 1)["error"]


@pytest.mark.parametrize(
    "job",
    [
        [*JOB, *BUDGET],
        ["synthesize", "--job", "job.yaml"],
        ["synthesize", "--job", "job.yaml", "--overwrite", *BUDGET, "--save-model", "m.json"],
        [*JOB, "-o", "out/", "--run-id", "2027-01", "--overwrite"],
        [*JOB, "-o", "sqlite:///out.db", "--run-id", "2027-01"],
        ["schema", "in.csv", "-o", "out.yaml", "--epsilon", 1, "--no-find-rules", *BUDGET],
        ["synthesize-tables", "s/TABLES.yaml", "-o", "out", "--epsilon", 20, *JOB[6:9], *BUDGET],
        [
            "synthesize-tables",
            "s/TABLES.yaml",
            "-o",
            "sqlite:///out.db",
            "--epsilon",
            20,
            *JOB[6:9],
            *BUDGET,
        ],
    ],
)
def test_the_retry_of_a_committed_job_does_nothing(command, job):
    def files():
        return {own: own.read_bytes() for own in Path().rglob("*") if own.is_file()}

    write_files("s", shop())
    first, before = command(*job), files()
    again = command(*job, "--quiet", "--workers", 1)
    assert (first["status"], again["status"], files()) == ("done", "already_done", before)
    assert again["ledger"]["steps"] == first["ledger"]["steps"]


def test_what_is_no_retry_is_refused_or_paid_for(command):
    command(*JOB, *BUDGET)
    for other in [*JOB, *BUDGET, "--rows", 9], JOB:
        assert "out.csv exists" in command(*other)["error"]
    write_people("in.csv", 4_001)
    assert "out.csv exists" in command(*JOB, *BUDGET)["error"]
    for more in [], [], ["--run-id", 1], ["--run-id", 2]:
        assert command(*JOB, *BUDGET, "--overwrite", *more)["status"] == "done"
    assert booked() == [True] * 5


def test_a_killed_job_is_charged_once_and_blocks_its_twin_while_it_lives(command):
    script = (
        "import sys, time, pathlib; from dpbeam.formats.sink import Sink;"
        "from dpbeam.cli.app import main;"
        "Sink.commit = lambda *_: (pathlib.Path('stuck').touch(), time.sleep(99)); main()"
    )
    job = [*JOB, *BUDGET, "--max-epsilon", 1]
    with subprocess.Popen([sys.executable, "-c", script, *map(str, job)]) as child:
        try:
            while not Path("stuck").exists() and child.poll() is None:
                time.sleep(0.1)
            assert "running already" in command(*job)["error"]
        finally:
            child.kill()
    assert (booked(), len([*Path().glob(".dpbeam-tmp-*")])) == ([False], 1)
    assert "past its cap" in command(*job, "--rows", 9)["error"]
    assert (command(*job)["status"], booked()) == ("done", [True])
    assert not [*Path().glob(".dpbeam-tmp-*")]


@pytest.mark.parametrize("has_published", [False, True])
def test_a_crash_is_charged_again_only_if_it_published(command, monkeypatch, has_published):
    def crash(*_):
        while has_published and not Path("m.json").exists():
            time.sleep(0.05)
        raise RuntimeError("the node was lost")

    job = [*JOB, *BUDGET, "--overwrite", *["--save-model", "m.json"] * has_published]
    with monkeypatch.context() as patch:
        patch.setattr(
            *("dpbeam.transforms.writing._tidy", crash)
            if has_published
            else (Sink, "commit", crash)
        )
        assert command(*job)["status"] == "failed"
    assert (command(*job)["status"], booked()) == ("done", [True] * (1 + has_published))


def test_a_job_that_died_just_after_its_commit_is_done(command, monkeypatch):
    with monkeypatch.context() as patch:
        for name in "settle", "note_ledger":
            patch.setattr(History, name, lambda *_, **__: None)
        command(*JOB, *BUDGET)
    assert (booked(), command(*JOB, *BUDGET)["status"], booked()) == (
        [False],
        "already_done",
        [True],
    )


def test_the_monthly_example(command):
    folder = Path(__file__).parents[2] / "examples" / "monthly"
    for seed, month in enumerate(["2027-01", "2027-02"]):
        Path(f"visits/month={month}").mkdir(parents=True)
        write_people(f"visits/month={month}/part-0.csv", 4_000 + seed)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    def run(month):
        options = {"capture_output": True, "check": True, "env": os.environ | {"PATH": path}}
        return json.loads(subprocess.run([folder / "release.sh", month], **options).stdout)

    results = [run(month) for month in ("2027-01", "2027-01", "2027-02")]
    assert [own["status"] for own in results] == ["done", "already_done", "done"]
    assert (results[-1]["budget"]["releases"], results[-1]["budget"]["left"] > 3) == (2, True)
    history = History(path="budget.json")
    for _ in range(10):  # the rest of the year
        history.settle(history.book(Accountant(1).terms, "later"), released=True)
    assert Path("releases/2027-02/_SUCCESS").exists()
