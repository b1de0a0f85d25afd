"""The benchmarks' own tools: a wrong scorer or stopwatch would flatter someone."""

import json
import sys

import numpy as np
import pandas as pd
import psutil
import pytest

from benchmarks import standings
from benchmarks.journal import DONE, Cell, Journal, Run
from benchmarks.peers.briefing import Briefing
from benchmarks.scoring import Yardstick, read_table
from benchmarks.timing import Cost, attempt
from dpbeam.evaluation.files import compare_files


def table(path, seed):
    rng, rows = np.random.default_rng(seed), 2_000
    pay = rng.integers(0, 5_000, rows).astype(str)
    hours = pd.to_timedelta(rng.integers(0, 900, rows), "h")
    columns = {
        "pay": np.where(rng.random(rows) < 0.2, "N", pay),
        "job": rng.choice(["", "?", "cook", "NA"], rows),
        "grade": rng.choice(["01", "2", "3.0"], rows),
        "when": pd.Timestamp("2024-01-01") + hours,
    }
    pd.DataFrame(columns).to_csv(path, index=False)
    return path


def test_the_scorer_agrees_with_evaluate(tmp_path):
    real, other = table(tmp_path / "real.csv", 0), table(tmp_path / "other.csv", 1)
    expected = list(compare_files(str(real), str(other))["tvd"].values())
    assert min(expected) > 0.01
    assert Yardstick(real).errors(read_table(other)) == pytest.approx(expected, abs=1e-4)


def test_a_peer_loses_nothing_by_its_spelling(tmp_path):
    yardstick, output = Yardstick(table(tmp_path / "real.csv", 0)), tmp_path / "drawn.csv"
    briefing = Briefing(yardstick.real, {})
    job = json.loads(briefing.job(tmp_path, output, "mst", 1, 1e-9).read_text())
    assert (job["sizes"], list(job["bounds"])) == ({"job": 4, "grade": 3}, ["pay", "when"])
    copy = pd.read_csv(job["input"], dtype=float)
    copy[["pay", "when"]] += 0.3
    copy.to_csv(output, index=False)
    assert yardstick.errors(briefing.read(output)) == [0, 0, 0]


def test_the_cap_stops_a_whole_family_and_its_cost_is_counted(tmp_path):
    spin = "held = b'x' * 100_000_000\nwhile True: pass"
    parent = (
        f"import subprocess, sys; child = subprocess.Popen([sys.executable, '-c', {spin!r}]); "
        "print(child.pid, flush=True); child.wait()"
    )
    with (tmp_path / "log").open("wb") as log:
        outcome = attempt([sys.executable, "-c", parent], cap=2, log=log)
    assert outcome.stopped_for == "time"
    assert outcome.cost.peak_gb > 0.1
    assert outcome.cost.cpu_seconds > 0.1
    pid = int((tmp_path / "log").read_text())
    for child in (p for p in psutil.process_iter() if p.pid == pid):
        psutil.wait_procs([child], timeout=1)
        assert not child.is_running() or child.status() == psutil.STATUS_ZOMBIE


def run(status, seconds, errors=None):
    return Run(status=status, cost=Cost(seconds, seconds, 1), cap=330, errors=errors)


def test_runs_of_another_version_are_not_resumed(tmp_path, monkeypatch):
    journal, cell = Journal(tmp_path), Cell("adult", 1, "dpbeam", "aim")
    journal.put(cell, 0, run(DONE, 6, [0.1]))
    assert journal.runs(cell) == [run(DONE, 6, [0.1])]
    monkeypatch.setattr("benchmarks.journal.version_of", lambda tool: "later")
    assert journal.runs(cell) == []


@pytest.mark.parametrize(
    ("peer", "said"),
    [
        (run("time", 330), "over 33 times as fast as any peer that ran AIM; target 50: not shown"),
        (run(DONE, 300, [0.01, 0.05, 0.1]), "30 times as fast as dpmm AIM; target 50: MISSED"),
        (run(DONE, 600, [0.01, 0.05, 0.1]), "2.00, 0.60, 0.70; target 1: MISSED"),
    ],
)
def test_the_report_claims_no_more_than_was_seen(peer, said):
    results = {
        Cell(standings.CODED, 1, "dpbeam", "aim"): [run(DONE, 10, [0.02, 0.03, 0.07])],
        Cell(standings.CODED, 1, "dpmm", "aim"): [peer],
        Cell(standings.CODED, 1, "dpmm", "mst"): [],
    }
    report = standings.report(results)
    assert said in report
    assert "Not run, dpmm MST: coded-adult at 1." in report
