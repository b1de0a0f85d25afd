"""Each fault ends in a correct result or a clear error, and leaves nothing behind."""

import contextlib
import json
import signal
import subprocess
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.csv
import pytest

from tests.runners import fetch, services

ROWS = 250_000
WHILE_WRITING = "dpbeam.formats.sink:Sink.write_part"
WHILE_READING = "dpbeam.privacy.statistics.marginals:Marginals._add"
WITH_RETRIES = pytest.mark.parametrize("flink", [2], indirect=True)
AFTER_PUBLISHING = "dpbeam.formats.sink:Sink.commit"


@pytest.fixture
def job(table, tmp_path):
    (tmp_path / "out").mkdir()
    return [
        "synthesize",
        table,
        "-o",
        "out/t.csv",
        "--epsilon",
        1,
        "--mechanism",
        "mst",
        "--rows",
        ROWS,
    ]


@pytest.fixture
def fault(tmp_path):
    """The environment under which `target` goes wrong, once."""

    def plan(target, action):
        (tmp_path / "plan").write_text(f"{target} {action}")
        (tmp_path / "tmp").mkdir()
        return {
            "PYTHONPATH": str(Path(__file__).with_name("faults")),
            "FAULT_FOLDER": str(tmp_path),
            "TMPDIR": str(tmp_path / "tmp"),
        }

    yield plan
    assert (tmp_path / "struck").exists()


def wait_for_the_fault(child, tmp_path):
    services.wait_for(
        lambda: (tmp_path / "struck").exists() or child.poll() is not None, "the fault"
    )
    assert (tmp_path / "struck").exists(), child.stderr.read()


def written(tmp_path):
    return sorted(path.name for path in (tmp_path / "out").iterdir())


def assert_released_once(tmp_path):
    assert written(tmp_path) == ["t.csv", "t.csv.privacy.json"]
    assert len(pa.csv.read_csv(tmp_path / "out/t.csv")) == ROWS
    ledger = json.loads((tmp_path / "out/t.csv.privacy.json").read_bytes())
    assert sum(step["rho"] for step in ledger["steps"]) <= ledger["rho"]


@pytest.mark.parametrize("action", ["raise", "die"])
@WITH_RETRIES
def test_flink_retries_to_the_rows_of_an_untroubled_run(
    flink, job, fault, installed_command, tmp_path, action
):
    installed_command(*job, "--seed", 1)
    expected = (tmp_path / "out/t.csv").read_bytes()
    for name in written(tmp_path):
        (tmp_path / "out" / name).unlink()
    with services.worker_pool(tmp_path, fault(WHILE_WRITING, action)) as workers:
        installed_command(*job, "--seed", 1, *flink, *workers)
    assert_released_once(tmp_path)
    assert (tmp_path / "out/t.csv").read_bytes() == expected


@WITH_RETRIES
def test_a_retry_after_publishing_draws_no_second_release(flink, job, fault, launch, tmp_path):
    with (
        services.worker_pool(tmp_path, fault(AFTER_PUBLISHING, "raise")) as workers,
        launch(*job, *flink, *workers) as child,
    ):
        wait_for_the_fault(child, tmp_path)
        first = (tmp_path / "out/t.csv").read_bytes()
        _, errors = child.communicate(timeout=200)
    assert child.returncode == 0 or "second draw of noise was refused" in errors
    assert_released_once(tmp_path)
    assert (tmp_path / "out/t.csv").read_bytes() == first


@pytest.mark.parametrize("engine", ["flink", "prism"])
def test_a_worker_killed_with_no_retries(engine, request, job, fault, installed_command, tmp_path):
    with services.worker_pool(tmp_path, fault(WHILE_WRITING, "die")) as workers:
        errors = installed_command(*job, *request.getfixturevalue(engine), *workers, expect=1)
    assert errors.startswith("Error: the job failed")
    assert written(tmp_path) == []


def private_files(folder):
    return [
        path
        for path in folder.rglob("*")
        if path.is_file() and b"nurse, night" in path.read_bytes()
    ]


def still_running(children):
    def alive(child):
        with contextlib.suppress(psutil.NoSuchProcess):
            return child.is_running() and child.status() != psutil.STATUS_ZOMBIE

    return [child for child in children if alive(child)]


@pytest.mark.parametrize(
    ("engine", "target", "how"),
    [
        ([], WHILE_WRITING, signal.SIGINT),
        ([], WHILE_READING, signal.SIGTERM),
        (
            ["--runner", "PrismRunner", "--prism_location", fetch.PRISM],
            WHILE_WRITING,
            signal.SIGINT,
        ),
        (
            ["--runner", "FlinkRunner", "--flink_job_server_jar", fetch.FLINK_JAR],
            WHILE_WRITING,
            signal.SIGINT,
        ),
    ],
    ids=["local", "local, terminated", "prism", "flink"],
)
def test_an_interrupt(offline, job, fault, launch, tmp_path, engine, target, how):
    env = fault(target, "stall") | services.flink_settings(tmp_path / "tmp")
    with launch(*job, *engine, env=env) as child:
        wait_for_the_fault(child, tmp_path)
        children = psutil.Process(child.pid).children(recursive=True)
        child.send_signal(how)
        _, errors = child.communicate(timeout=60)
        assert (child.returncode, errors.splitlines()[-1]) == (130, "Interrupted.")
        assert "Traceback" not in errors
        assert bool(children) == bool(engine)
        services.wait_for(lambda: not still_running(children), "the engine to stop", 15)
    assert written(tmp_path) == private_files(tmp_path / "tmp") == []


def test_a_killed_local_job_leaves_no_rows_and_no_output(job, fault, installed_command, tmp_path):
    installed_command(*job, env=fault(WHILE_READING, "die"), expect=-signal.SIGKILL)
    assert written(tmp_path) == [p for p in (tmp_path / "tmp").rglob("*") if p.is_file()] == []


@pytest.mark.parametrize(
    ("folder", "size"),
    [("out", "1m"), ("out", "12m"), ("tmp", "16k")],
    ids=["parts", "commit", "spill"],
)
def test_a_full_disk(offline, job, installed_command, tmp_path, folder, size):
    (tmp_path / "tmp").mkdir()
    subprocess.run(
        ["mount", "-t", "tmpfs", "-o", f"size={size}", "none", tmp_path / folder], check=True
    )
    try:
        errors = installed_command(*job, env={"TMPDIR": str(tmp_path / "tmp")}, expect=2)
        assert "No space left on device. Free some space" in errors
        assert written(tmp_path) == list((tmp_path / "tmp").iterdir()) == []
    finally:
        subprocess.run(["umount", tmp_path / folder], check=True)
