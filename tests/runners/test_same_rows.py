"""One seeded job gives the same bytes on every engine. Add each new job to JOBS."""

import sys
from pathlib import Path

import pytest

from tests.runners import fetch, services
from tests.shops import shop, write_files

_SYNTHESIZE = ["synthesize", "-o", "out.csv", "--rows", 250_000, "--max-model-cells", 10_000]
_SETTINGS = Path(__file__).with_name("settings")
_STORED_MODEL = fetch.CHECKOUT / "tests" / "stored" / "model_v1.json"
JOBS = {
    "aim": [*_SYNTHESIZE, "--mechanism", "aim"],
    "people": [
        *_SYNTHESIZE,
        "--mechanism",
        "swift",
        "--person-id",
        "pay",
        "--schema",
        _SETTINGS / "rules.yaml",
    ],
    "histories": [*_SYNTHESIZE, "--mechanism", "mst", "--person-id", "pay", "--order-by", "since"],
    "public data": [*_SYNTHESIZE, "--mechanism", "mst", "--public-data", _STORED_MODEL],
    "schema": ["schema", "-o", "out.yaml"],
    "histograms": ["histograms", "-o", "out.csv", "--config", _SETTINGS / "histograms.yaml"],
    "cluster": ["cluster", "-o", "out.csv", "--k", 4],
    "perturb": ["perturb", "-o", "out.csv", "--label", "member"],
    "anonymize": [
        *["anonymize", "-o", "out.csv", "--quasi-identifiers", "age", "--sensitive", "job"],
        *["--mode", "safe", "--schema", Path(__file__).with_name("people_grid.yaml")],
        *["--window", "365d", "--time-column", "since"],
    ],
    "sample": ["sample", "-o", "out.csv", "--rows", 250_000, "--where", "job=clerk"],
}
_MST = [*_SYNTHESIZE, "--mechanism", "mst"]


@pytest.fixture
def release(installed_command, table, tmp_path):
    def run(job, *engine, **options):
        command, *settings = JOBS.get(job, _MST)
        source = [table, "--epsilon", 1]
        if command == "sample":
            source = [_STORED_MODEL]
        installed_command(command, *source, *settings, "--seed", 5, *engine, **options)
        files = {path.name: path.read_bytes() for path in tmp_path.glob("out*")}
        assert len(files) == 2
        for name in files:
            (tmp_path / name).unlink()
        assert not list(tmp_path.glob(".dpbeam*"))
        return files

    return run


@pytest.mark.parametrize("job", JOBS)
def test_local_prism_and_flink_agree(release, job, prism, flink, tmp_path):
    expected = release(job)
    with services.worker_pool(tmp_path) as workers:
        assert release(job, *prism, *workers) == expected
        assert release(job, *flink, *workers) == expected


def test_they_agree_on_a_database(installed_command, prism, flink, tmp_path):
    tables = write_files(tmp_path / "in", shop(20_000))

    def release(name, *engine):
        settings = "--epsilon", 1, "--mechanism", "mst", "--seed", 5
        installed_command("synthesize-tables", tables, "-o", f"{name}/", *settings, *engine)
        return {path.name: path.read_bytes() for path in (tmp_path / name).iterdir()}

    expected = release("local")
    assert len(expected) == 7
    with services.worker_pool(tmp_path) as workers:
        assert release("prism", *prism, *workers) == expected
        assert release("flink", *flink, *workers) == expected


def test_changing_only_the_runner_option(release, offline, tmp_path):
    """Beam starts and stops each engine itself, with workers in the launcher's process."""
    expected = release("mst", "--runner", "DirectRunner", python=sys.executable)
    prism = ["--runner", "PrismRunner", "--prism_location", fetch.PRISM]
    assert release("mst", *prism, python=sys.executable) == expected
    flink = ["--runner", "FlinkRunner", "--flink_job_server_jar", fetch.FLINK_JAR, "--workers", 2]
    assert release("mst", *flink, env=services.flink_settings(tmp_path / "flink")) == expected


@pytest.mark.parametrize("engine", ["prism", "flink"])
def test_a_workers_refusal_reaches_the_user_whole(
    engine, request, installed_command, table, tmp_path
):
    (tmp_path / "bad.csv").write_bytes(table.read_bytes() + b"secret,1\n")
    runner = [*request.getfixturevalue(engine), "--environment_type", "LOOPBACK"]
    errors = installed_command(
        "synthesize", "bad.csv", "-o", "out.csv", "--epsilon", 1, *runner, expect=2
    )
    assert errors.startswith("Error: ")
    assert "bad.csv, line 300002: this row has 2 cells" in errors
    assert errors.endswith("--on-bad-row skip.\n")
    assert [path.name for path in tmp_path.iterdir()] == ["bad.csv"]


@pytest.mark.parametrize("prism_location", [fetch.PRISM, None], ids=["prism", "offline fallback"])
def test_the_example_in_a_plain_pipeline(offline, table, tmp_path, prism_location):
    options = ["--prism_location", prism_location] if prism_location else []
    example = fetch.CHECKOUT / "examples" / "own_pipeline.py"
    command = [sys.executable, "-c", _WITH_LOGS, example, table, "out.parquet", *options]
    log = tmp_path / "log"
    with log.open("w") as stream, services.process(command, tmp_path, stderr=stream) as child:
        assert child.wait(timeout=300) == 0, log.read_text()[-4_000:]
    assert ("Falling back to DirectRunner" in log.read_text()) == (prism_location is None)
    assert (tmp_path / "out.parquet.privacy.json").exists()


def test_an_option_that_the_job_server_does_not_know_either(flink, installed_command, table):
    job = ["synthesize", table, "-o", "out.csv", "--epsilon", 1, *flink]
    mistyped = ["--environment_type", "LOOPBACK", "--number_of_execution_retrys", 2]
    assert "mean '--number_of_execution_retries'" in installed_command(*job, *mistyped, expect=2)


_WITH_LOGS = (
    "import logging, runpy, sys; logging.basicConfig(level=logging.INFO); del sys.argv[0];"
    "runpy.run_path(sys.argv[0], run_name='__main__')"
)
