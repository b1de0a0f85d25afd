import gzip
import json
import re
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dpbeam.cli import options
from dpbeam.privacy import accountant
from tests.made_up import people, read, read_csv, write, write_people

JOB = ("synthesize", "in.csv", "-o", "out.csv")
UNSEEDED = ("--epsilon", 5, "--mechanism", "mst")
QUICK = (*UNSEEDED, "--seed", 0)


@pytest.fixture(autouse=True)
def table(tmp_path):
    return write_people(tmp_path / "in.csv")


def ledger_of(path):
    return json.loads(Path(f"{path}.privacy.json").read_bytes())


def test_a_release(dpbeam_command, tmp_path):
    code, out, err = dpbeam_command(*JOB, *UNSEEDED)
    assert code == 0
    assert all(line.startswith("Warning") or line.endswith("%") for line in err.splitlines())
    assert "ε = 5, δ = 1e-09" in out
    fates, budget = out.split("Where the budget went")
    assert "coarsened (in bins" in fates
    assert sum(map(int, re.findall(r"(\d+)%", budget))) == pytest.approx(100, abs=10)
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "in.csv",
        "out.csv",
        "out.csv.privacy.json",
    ]
    ledger = ledger_of("out.csv")
    assert (ledger["guarantee"], ledger["epsilon"], ledger["seeded"]) == (
        "differential_privacy",
        5,
        False,
    )
    assert "column names" in ledger["assumed_public"]
    assert all(
        step.keys() >= {"mechanism", "sensitivity", "scale", "rho"} for step in ledger["steps"]
    )
    code, out, _ = dpbeam_command("evaluate", "in.csv", "out.csv", "--json")
    assert (code, json.loads(out)["private"]) == (0, False)
    assert 0 < json.loads(out)["tvd"]["1-way"] < 0.15

    first = Path("out.csv").read_bytes()
    assert dpbeam_command(*JOB, *UNSEEDED, "--quiet", "--overwrite")[:2] == (0, "")
    assert Path("out.csv").read_bytes() != first


def test_a_csv_becomes_typed_parquet_shards(dpbeam_command):
    assert (
        dpbeam_command(
            "synthesize",
            "in.csv",
            "-o",
            "out/",
            "--output-format",
            "parquet",
            *QUICK,
            "--rows",
            250_000,
        ).code
        == 0
    )
    assert sorted(path.name for path in Path("out").iterdir()) == [
        "_SUCCESS",
        "_privacy.json",
        "part-00000-of-00002.parquet",
        "part-00001-of-00002.parquet",
    ]
    table = pq.read_table("out")
    assert (len(table), table.schema) == (250_000, people().schema)


@pytest.mark.parametrize("extension", ["tsv.gz", "jsonl.zst", "xlsx", "tfrecord", "parquet"])
def test_each_format_in_and_out(dpbeam_command, extension):
    write(people(), f"in.{extension}")
    assert (
        dpbeam_command("synthesize", f"in.{extension}", "-o", f"out.{extension}", *QUICK).code == 0
    )
    assert list(read(f"out.{extension}")) == list(read(f"in.{extension}"))
    scores = json.loads(
        dpbeam_command("evaluate", f"in.{extension}", f"out.{extension}", "--json").out
    )
    assert max(scores["columns"].values()) < 0.12


def test_a_european_file_comes_back_european(dpbeam_command):
    rows = "".join(f"{n % 28 + 1:02}.03.2024;{n % 700},{n % 97:02};Köln\r\n" for n in range(4_000))
    Path("in.csv").write_bytes(("Bericht\r\nTag;Preis;Ort\r\n" + rows).encode("cp1252"))
    assert (
        dpbeam_command(
            *JOB, *QUICK, "--columns", "tag, PREIS,Ort", "--encoding", "windows-1252"
        ).code
        == 0
    )
    header, *lines = Path("out.csv").read_text(encoding="utf-8").splitlines()
    assert header == "Tag;Preis;Ort"
    assert all(re.fullmatch(r"\d\d\.0[234]\.2024;\d+,\d\d;Köln", line) for line in lines)


def test_json_keeps_its_numbers_and_its_spellings(dpbeam_command):
    record = {
        "n": 5,
        "x": 2.5,
        "ok": True,
        "day": "17/10/1999",
        "zip": "00501",
        "fee": "$5",
        "none": None,
    }
    Path("in.jsonl").write_text(f"{json.dumps(record)}\n" * 2_000)
    assert (
        dpbeam_command("synthesize", "in.jsonl", "-o", "out.jsonl", *QUICK, "--rows", 1).code == 0
    )
    assert json.dumps(json.loads(Path("out.jsonl").read_text())) == json.dumps(record)


def test_a_header_with_no_rows(dpbeam_command):
    Path("in.csv").write_text("shift,count\n")
    code, _, err = dpbeam_command(*JOB, *QUICK, "--rows", 0, "--force")
    assert (code, Path("out.csv").read_text()) == (0, "shift,count\n")
    assert "too small for this budget" in err


def test_a_learnt_schema_adds_its_cost_and_a_template_costs_nothing(dpbeam_command):
    assert (
        dpbeam_command(
            "schema", "in.csv", "-o", "learnt.yaml", "--epsilon", 2, "--exclude", "age"
        ).code
        == 0
    )
    assert ledger_of("learnt.yaml")["epsilon"] == 2
    assert "includes ε = 2" in dpbeam_command(*JOB, *QUICK, "--schema", "learnt.yaml").out
    assert (ledger_of("out.csv")["epsilon"], ledger_of("out.csv")["delta"]) == (7, 2e-9)
    assert list(read_csv("out.csv")) == ["job", "pay", "since", "member"]

    assert dpbeam_command("schema", "in.csv", "-o", "template.yaml").code == 0
    assert "nurse" not in Path("template.yaml").read_text()
    assert dpbeam_command(*JOB, *QUICK, "--schema", "template.yaml", "--overwrite").code == 0
    assert ledger_of("out.csv")["epsilon"] == 5
    assert "--overwrite" in dpbeam_command("schema", "in.csv", "-o", "template.yaml").err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.csv -o out.csv --epsilon 1", "no file at .*absent.csv. Check"),
        ("empty.csv -o out.csv --epsilon 1", "0 bytes"),
        ("cut.csv -o out.csv --epsilon 1", "line 4002.*truncated"),
        ("cut.csv.gz -o out.csv --epsilon 1", "truncated or damaged"),
        ("cut.parquet -o out.csv --epsilon 1", "truncated or damaged"),
        ("nested.parquet -o out.csv --epsilon 1", "'tags' is nested"),
        ("ftp://host/t.csv -o out.csv --epsilon 1", "no filesystem for ftp"),
        *((f"in.csv -o out.csv --epsilon={e}", "epsilon must be") for e in (0, -1, "nan", "inf")),
        *((f"in.csv -o out.csv --epsilon 1 --delta {d}", "delta must lie") for d in (0, 1)),
        ("in.csv -o out.csv --epsilon one", "Invalid value for .--epsilon"),
        ("in.csv -o out.csv", "--epsilon"),
        ("in.csv -o out.csv --epsilon 1 --schema bad.yaml", "bad.yaml, line 2"),
        ("in.csv -o out.csv --epsilon 1 --schema other.yaml", "names 'salary'"),
        ("in.csv -o out.csv --epsilon 1 --schema absent.yaml", "Cannot read absent.yaml"),
        ("in.csv -o ./in.csv --epsilon 1", "would overwrite the input"),
        ("in.csv -o out.doc --epsilon 1", "Cannot tell the format"),
        ("in.csv -o out.pb --epsilon 1", "--proto-descriptors"),
        ("in.csv -o out.xlsx --epsilon 1 --rows 2000000", "at most 1,048,575 rows"),
        ("in.csv -o out.csv --epsilon 1 --mechansim mst", "Did you mean '--mechanism'"),
        ("--mechansim mst in.csv -o out.csv --epsilon 1", "Did you mean '--mechanism'"),
        ("in.csv -o out.csv --epsilon 1 --flink_mastr x", "Did you mean '--flink_master'"),
        ("in.csv cut.csv -o out.csv --epsilon 1", "put it in quotes"),
        ("in.csv -o out.csv --epsilon 1 --runner Nope", "no runner 'Nope'"),
        ("in.csv -o out.csv --epsilon 1 --workers 0", "workers must be"),
        ("in.csv -o out.csv --epsilon 1 --columns agee", "Did you mean 'age'"),
        ("in.csv -o out.csv --epsilon 1 --encoding klingon", "no encoding"),
    ],
)
def test_bad_input_exits_2_and_leaves_nothing(dpbeam_command, tmp_path, table, arguments, message):
    Path("empty.csv").touch()
    Path("cut.csv").write_bytes(table.read_bytes() + b"77,secret")
    Path("cut.csv.gz").write_bytes(gzip.compress(table.read_bytes())[:-100])
    Path("cut.parquet").write_bytes(write(people(9), tmp_path / "cut.parquet").read_bytes()[:-100])
    write(pa.table({"tags": [[1]]}), "nested.parquet")
    Path("bad.yaml").write_text("columns:\n  age: [")
    Path("other.yaml").write_text("columns: {salary: integer}")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    code, out, err = dpbeam_command("synthesize", *arguments.split())
    assert (code, out) == (2, "")
    assert re.search(message, err), err
    assert not re.search("Traceback|secret|dpbeam-error", err)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_names_cannot_drive_the_terminal(dpbeam_command):
    Path("in.csv").write_text("\x1b[2J[bold]x,b\n1,2\n")
    assert dpbeam_command(*JOB, "--epsilon", 1, "--columns", "zzz").err.count("\x1b") == 0


def test_help_imports_nothing_heavy():
    program = (
        "import sys; from dpbeam.cli.app import run; run(['synthesize', '--help']);"
        "print([m for m in ('apache_beam', 'jax', 'pandas', 'pyarrow', 'numpy') if m in "
        "sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).endswith("[]\n")
    assert options.DEFAULT_DELTA == accountant.DEFAULT_DELTA


def test_the_demo(dpbeam_command):
    code, out, _ = dpbeam_command("demo", "-o", "here", "--seed", 0)
    real, synthetic = (read_csv(f"here/{name}flights.csv") for name in ("", "synthetic_"))
    assert (code, list(synthetic)) == (0, list(real))
    assert set(synthetic["origin"]) == {"EWR", "JFK", "LGA"}
    assert synthetic["dep_time"].count("NA") == pytest.approx(
        real["dep_time"].count("NA"), rel=0.15
    )
    assert float(re.search(r"2-way +(\S+)", out)[1]) < 0.12
