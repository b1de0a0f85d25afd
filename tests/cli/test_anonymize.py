import io
import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dpbeam
from tests.made_up import people, read_csv, write_people

COLUMNS = ["--mode", "classic", "--quasi-identifiers", "age,pay", "--sensitive", "job"]
GRID = """columns:
  age: {type: integer, min: 0, max: 99, bins: 2}
  pay: {type: float, min: 0, max: 1000, bins: 1}
  job: {type: category, values: [clerk, none]}
"""
SAFE = ["--mode", "safe", "--epsilon", 1, "--schema", "grid.yaml"]


@pytest.fixture
def anonymize(dpbeam_command, monkeypatch):
    write_people("in.csv", 1_500)
    Path("grid.yaml").write_text(GRID)

    def command(*arguments, stdin=None, code=0):
        if stdin is not None:
            monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(stdin))
        ended = dpbeam_command("anonymize", *COLUMNS, *arguments)
        assert ended.code == code, ended.err
        return ended

    return command


def test_a_file_standard_output_and_a_beam_job_give_the_same_rows(anonymize):
    with open("in.csv", "a") as file:
        file.write('secret\n1,"open\n')
    ended = anonymize("in.csv", "-o", "out.csv", "--seed", 1)
    assert "Guarantee: k-anonymity" in ended.out and "Of 1,502 rows" in ended.out
    assert "2 malformed" in ended.err and "secret" not in ended.out + ended.err
    assert list(read_csv("out.csv")) == "minage spcage maxage minpay spcpay maxpay job".split()  # noqa: SIM905
    on_beam = anonymize("in.csv", "-o", "beam.csv", "--seed", 1, "--runner", "DirectRunner")
    assert on_beam.out.replace("beam.csv", "out.csv") == ended.out
    piped = anonymize("in.csv", "-o", "-", "--seed", 1, "--ledger", "l.json")
    assert piped.out == Path("out.csv").read_text() == Path("beam.csv").read_text()
    assert Path("l.json").read_text() == Path("out.csv.privacy.json").read_text()
    assert "Guarantee" in piped.err and not list(Path().glob(".dpbeam*"))


def test_without_a_mode_it_says_what_each_promises(anonymize, dpbeam_command):
    ended = dpbeam_command("anonymize", "in.csv", "-o", "out.csv", *COLUMNS[2:])
    safe, classic = (line for line in ended.err.splitlines() if line.startswith("--mode"))
    assert "safe: differential privacy" in safe and "Not differential privacy" in classic
    assert ended.code == 2 and not Path("out.csv").exists()


def test_json_numbers_and_texts_come_out_as_they_came(anonymize):
    lines = b'{"age": 30, "pay": 1.5, "job": 7, "code": "7"}\n' * 5
    ended = anonymize("-", "--keep", "code", "--no-noise", stdin=io.BytesIO(lines))
    assert ended.out.endswith('"maxpay":1.5,"job":7,"code":"7"}\n')


def test_shards_keep_each_persons_rows_together(anonymize):
    people(600).to_pandas().assign(who=lambda t: t.index % 60).to_parquet("in.parquet")
    ended = anonymize("in.parquet", "-o", "out/", "--shards", 3, "--person-id", "who", "--seed", 1)
    assert len(list(Path("out").glob("part-*"))) == 3 and "Of 600 rows" in ended.out
    data = pd.read_parquet("out")
    assert len(data) > 570 and data.groupby(list(data)[:6]).size().min() >= 5


@pytest.mark.parametrize("how", [[], ["--shards", 2]])
def test_a_file_does_not_come_out_in_its_own_order(anonymize, how):
    people(1_000).to_pandas().assign(job=range(1_000)).to_csv("in.csv", index=False)
    anonymize("in.csv", "-o", "out.csv", *how)
    places = pd.read_csv("out.csv")["job"]
    assert abs(np.corrcoef(places, places.index)[0, 1]) < 0.25


def test_a_pipe_says_how_to_keep_rows_that_leave_their_persons_group(anonymize):
    trips = people(500).to_pandas().assign(who=lambda t: t.index % 50).to_csv(index=False).encode()
    one = anonymize("-", "--person-id", "who", stdin=io.BytesIO(trips))
    many = anonymize("-", "--person-id", "who", "--many-groups", stdin=io.BytesIO(trips))
    assert "--many-groups" in one.err and "in several groups" in many.err
    assert one.out.count("\n") < 450 < many.out.count("\n")


def test_people_with_several_rows_are_not_taken_for_a_crowd(anonymize):
    people(100).to_pandas().assign(user_id=lambda t: t.index // 4).to_csv("in.csv", index=False)
    live = io.BytesIO(Path("in.csv").read_bytes())
    for job in (["in.csv"], ["in.csv", "--shards", 2], ["in.csv", *SAFE], ["-"]):
        ended = anonymize(*job, "-o", "out.csv", stdin=live if job == ["-"] else None, code=2)
        assert "--person-id 'user_id'" in " ".join(ended.err.split())
    assert not Path("out.csv").exists()


def test_a_pipes_first_row_is_not_published_as_its_header(anonymize):
    job, rows = ["-", "--quasi-identifiers", 1, "--sensitive", 2], b"thirty,flu\n" * 20
    assert "--header-rows" in anonymize(*job, stdin=io.BytesIO(rows), code=2).err
    assert anonymize(*job, "--header-rows", 0, stdin=io.BytesIO(rows)).out.count("flu") == 20


def test_the_originals_flags(anonymize):
    Path("jobs.csv").write_text("clerk,office\nnone,office\n")
    flags = ["--sample-size", 200, "--disable-dp", "--history", "--plot", "c.png"]
    columns = [
        "--quasi-identifiers",
        "since,job",
        "--sensitive",
        "pay",
        "--hierarchy",
        "job=jobs.csv",
    ]
    ended = anonymize("in.csv", "-o", "out.csv", *flags, *columns)
    assert "Of 200 rows" in ended.out and Path("c.png").read_bytes().startswith(b"\x89PNG")
    published, source = read_csv("out.csv"), read_csv("in.csv")
    assert set(published["maxsince"]) <= set(source["since"])
    assert set(published["minjob"]) <= {"clerk", "none", "office", "*"}
    assert set(published["pay"]) - set(source["pay"][:750])


def test_safe_mode_tells_nothing_but_its_rows(anonymize):
    """Rows that are dropped, for any reason, leave no trace in any file or message."""
    windows = [
        "--window",
        "3000d",
        "--time-column",
        "since",
        "--start",
        "2011-01-01",
        "--max-windows",
        1,
    ]

    def everything():
        ended = anonymize("in.csv", "-o", "out.csv", "--overwrite", *SAFE, *windows, "--seed", 2)
        ended = ended._replace(err=re.sub(r".*: \d+%\n", "", ended.err))  # a slow run's progress
        return ended, Path("out.csv").read_text(), Path("out.csv.privacy.json").read_text()

    ended, rows, ledger = before = everything()
    with open("in.csv", "a") as file:
        file.write(
            "ragged\n3,clerk,1,2031-01-01,true\nold,spy,1,2012-01-01,true\n3,clerk,1,never,true\n"
        )
    assert everything() == before
    assert "differential privacy at ε = 1, δ = 1e-09, for one row in one window" in ended.out
    assert json.loads(ledger)["parameters"]["total_epsilon"] == 1
    piped = anonymize(
        "-", *SAFE, *windows, "--seed", 2, stdin=io.BytesIO(Path("in.csv").read_bytes())
    )
    assert piped.out == rows
    settings = {"window": "3000d", "time_column": "since", "start": "2011-01-01", "max_windows": 1}
    in_memory = dpbeam.anonymize(
        people(1_500), quasi_identifiers=["age", "pay"], sensitive="job", schema="grid.yaml",
        mode="safe", epsilon=1, seed=2, **settings
    )  # fmt: skip
    assert in_memory.data["job"].to_pylist() == read_csv("out.csv")["job"] != []


def test_in_safe_mode_the_first_json_record_does_not_name_the_columns(anonymize):
    others = b'{"age": 30, "pay": 1, "job": "clerk"}\n' * 300
    outputs = {
        anonymize("-", *SAFE, "--seed", 1, stdin=io.BytesIO(first + others)).out
        for first in (b"", b'{"AGE": 70, "Pay": 1}\n')
    }
    assert len(outputs) == 1 and outputs.pop().startswith('{"minage":0,"maxage":49,')


def test_a_budget_file_is_charged_for_every_window(anonymize):
    windows = ["--window", "1d", "--time-column", "since", "--start", "2011-01-01"]
    job = [*SAFE, *windows, "--budget-file", "budget.json", "--max-epsilon", 7]
    assert "Add --max-windows" in anonymize("in.csv", "-o", "-", *job, code=2).err
    assert "ε = 3 of 7" in anonymize("in.csv", "-o", "out.csv", *job, "--max-windows", 3).out
    assert "ε = 6 of 7" in anonymize("in.csv", "-o", "-", *job, "--max-windows", 3).err
    refused = anonymize("in.csv", "-o", "-", *job, "--max-windows", 3, code=2)
    assert "past its cap" in refused.err and not refused.out


@pytest.mark.parametrize("mode", [[], SAFE], ids=["classic", "safe"])
def test_too_few_people(anonymize, mode):
    write_people("in.csv", 4)
    assert "Nothing was published" in anonymize("in.csv", "-o", "out.csv", "-q", *mode).err
    assert read_csv("out.csv")["job"] == []


def test_safe_windows_by_arrival_close_and_end_with_the_pipe_still_open(anonymize):
    reading, writing = os.pipe()
    header, body = Path("in.csv").read_bytes().split(b"\n", 1)
    done = threading.Event()

    def feed():
        with open(writing, "wb") as pipe:
            pipe.write(header + b"\n" + body)
            pipe.flush()
            done.wait(60)

    (feeder := threading.Thread(target=feed)).start()
    try:
        with open(reading, "rb") as stdin:
            ended = anonymize("-", *SAFE, "--window", 1, "--max-windows", 4, stdin=stdin)
            assert feeder.is_alive()
    finally:
        done.set()
    assert 300 < ended.out.count("\n") < 800 and "all 4 has ε = 4" in " ".join(ended.err.split())


def test_rows_leave_while_the_pipe_is_open_and_an_interrupt_drains_it(anonymize):
    lines = Path("in.csv").read_bytes().splitlines(keepends=True)
    command = [sys.executable, "-m", "dpbeam", "anonymize", "-", *COLUMNS, "--max-wait", "1s"]
    with subprocess.Popen(
        [*command, "--max-delay", "100"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        bufsize=0,
        env=os.environ | {"PYTHONPATH": str(Path(dpbeam.__file__).parents[1])},
    ) as child:
        (guard := threading.Timer(90, child.kill)).start()
        try:
            child.stdin.write(b"".join(lines[:9]))
            quiet = [child.stdout.readline() for _ in range(9)]
            child.stdin.write(b"".join(lines[9:159]))
            busy = [child.stdout.readline()]
            child.send_signal(signal.SIGTERM)
            busy += child.stdout.readlines()
            errors = child.stderr.read().decode()
        finally:
            guard.cancel()
    assert quiet[0].startswith(b"minage") and all(quiet)
    assert child.returncode == 130 and f"Of 158 rows: {8 + len(busy)} published" in errors
    assert len(busy) >= 148


def test_a_watched_folder(anonymize):
    Path("drop").mkdir()
    write_people("drop/1.csv", 40)
    ledger_came_first, usual = [], signal.getsignal(signal.SIGINT)

    def published():
        return sum(len(read_csv(path)["job"]) for path in Path("out").glob("part-*"))

    def user():
        deadline = time.monotonic() + 60
        for rows in (38, 76):
            while published() < rows and time.monotonic() < deadline:
                time.sleep(0.05)
            if rows == 38:
                ledger_came_first.append(Path("out/_privacy.json").exists())
                write_people("drop/2.csv", 41)
        if signal.getsignal(signal.SIGINT) != usual:  # the command is still running
            signal.raise_signal(signal.SIGINT)

    threading.Thread(target=user, daemon=True).start()
    ended = anonymize("drop", "--watch", "-o", "out/", "--max-wait", "0.2s", "--seed", 1, code=130)
    assert f"Of 81 rows: {published()} published" in ended.out and published() >= 76
    assert ledger_came_first == [True] and Path("out/_SUCCESS").exists()
    assert "Choose" in anonymize("drop", "--watch", "-o", "out/", code=2).err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["in.csv"], "Name the output"),
        (["in.csv", "-o", "in.csv"], "would overwrite"),
        (["in.csv", "-o", "-", "--ledger", "in.csv"], "would overwrite"),
        (["in.csv", "-o", "-", "--output-format", "parquet"], "cannot take parquet"),
        (["in.csv", "-o", "o.csv", "--k", 25], "too few to gather"),
        (["in.csv", "-o", "o.csv", "--delta", 20], "--max-delay"),
        (["in.csv", "-o", "o.csv", "--max-dealy", 20], "Did you mean '--max-delay'"),
        (["in.csv", "-o", "o.csv", "--person-id", "who"], "no such column"),
        (["in.csv", "-o", "o.csv", "--hierarchy", "age"], "COL=FILE"),
        (["in.csv", "-o", "o.csv", "--plot", "c.doc"], "A picture cannot be named"),
        (["in.csv", "-o", "o.csv", "--max-wait", "1s"], "for standard input"),
        (["in.csv", "-o", "o.csv", "--display", "--shards", 2], "run in this process"),
        (["in.csv", "-o", "o.csv", *SAFE, "--sample-size", 9], "does not cover"),
        (["-", *SAFE, "--quotes", "standard"], "take others with it"),
        (["-", *SAFE, "--on-bad-row", "error"], "take others with it"),
        (["-", "--budget-file", "b.json"], "no ε to add"),
        (["in.csv", "-o", "o/", "--watch"], "is not one"),
        ([".", "-o", "o.csv", "--watch"], "has no end"),
        ([".", "-o", "o/", "--watch"], "would be read again"),
        (
            [".", "-o", "-", "--watch", *SAFE, "--window", "1h", "--time-column", "since"],
            "--lateness",
        ),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(anonymize, arguments, message):
    ended = anonymize(*arguments, code=2)
    assert message in ended.err and not ended.out
    assert sorted(os.listdir()) == ["grid.yaml", "in.csv"]


def test_columns_are_named_by_position_and_glob_as_in_other_commands(anonymize):
    anonymize("in.csv", "-o", "out.csv", "--quasi-identifiers", "3,AGE", "--keep", "4-5")
    assert list(read_csv("out.csv"))[::3] == ["minpay", "minage", "job"]
    assert list(read_csv("out.csv"))[-2:] == ["since", "member"]
    assert "fits 3" in anonymize("in.csv", "-o", "out.csv", "--sensitive", "*e*", code=2).err


def test_a_picture_replaces_nothing_unasked_and_stays_out_of_the_release(anonymize):
    Path("c.png").write_text("mine")
    assert "--overwrite" in anonymize("in.csv", "-o", "out.csv", "--plot", "c.png", code=2).err
    Path("out").mkdir()
    assert "Two outputs" in anonymize("in.csv", "-o", "out/", "--plot", "out/c.png", code=2).err
    assert Path("c.png").read_text() == "mine" and not Path("out.csv").exists()


def test_a_file_on_standard_input_is_not_overwritten(anonymize):
    before = Path("in.csv").read_bytes()
    job = [
        sys.executable,
        "-m",
        "dpbeam",
        "anonymize",
        "-",
        *COLUMNS,
        "-o",
        "in.csv",
        "--overwrite",
    ]
    paths = {"PYTHONPATH": str(Path(dpbeam.__file__).parents[1])}
    with open("in.csv") as stdin:
        ended = subprocess.run(job, stdin=stdin, capture_output=True, env=os.environ | paths)
    assert b"would overwrite" in ended.stderr and Path("in.csv").read_bytes() == before


def test_a_ledger_never_replaces_the_budget_file(anonymize):
    budget = [*SAFE, "--budget-file", "b.json"]
    anonymize("in.csv", "-o", "-", *budget)
    before = Path("b.json").read_text()
    ended = anonymize("in.csv", "-o", "-", *budget, "--ledger", "b.json", code=2)
    assert "would overwrite" in ended.err
    assert Path("b.json").read_text() == before


def test_a_declared_decimal_point_holds_in_a_file_of_semicolons(anonymize):
    Path("in.csv").write_text("age;pay;job\n" + "30;1.250;clerk\n" * 400)
    Path("grid.yaml").write_text(GRID.replace("1000, bins: 1", '2000, bins: 2, decimal_mark: "."'))
    anonymize("in.csv", "-o", "out.csv", *SAFE)
    assert set(pd.read_csv("out.csv", sep=";")["minpay"]) == {0}


def test_a_codebook_may_describe_columns_that_the_stream_lacks(anonymize):
    Path("book.csv").write_text("variable,min,max\nage,30,40\nheight,0,250\n")
    anonymize("in.csv", "-o", "out.csv", "--schema", "book.csv")
    assert pd.read_csv("out.csv")["maxage"].max() == 40
