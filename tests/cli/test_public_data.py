"""`--public-data`, on files."""

import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pyarrow.csv
import pyarrow.parquet
import pytest

from tests.made_up import people, write_people
from tests.shops import shop, write_files, write_sqlite

JOB = ["synthesize", "in.csv", "-o", "out.csv", "--epsilon", 0.3, "--seed", 1, "--overwrite"]


@pytest.fixture
def files(dpbeam_command):
    write_people("in.csv", 8_000)
    pyarrow.csv.write_csv(people(2_000, 1), "census.csv")


def test_the_summary_the_ledger_and_the_report_name_it(dpbeam_command, files):
    ended = dpbeam_command(*JOB, "--public-data", Path("census.csv").resolve(), "--save-model", "m")
    assert "the table 'census.csv'" in ended.out, ended.err
    ledger = json.loads(Path("out.csv.privacy.json").read_text())
    assert "the table 'census.csv', which was given as public data" in ledger["assumed_public"]
    assert dpbeam_command("report", "m", "-o", "r.html").code == 0
    page = Path("r.html").read_text().replace("&#x27;", "'")
    assert ledger["copied"] and all(title in page for title in ledger["copied"])
    assert str(Path.cwd()) not in page + json.dumps(ledger) + Path("m").read_text()


def test_the_public_table_gives_the_same_rows_in_any_format(dpbeam_command, files):
    pyarrow.parquet.write_table(people(2_000, 1), "census.parquet")
    Path("bom.csv").write_text("\ufeff" + Path("census.csv").read_text(), newline="\r\n")
    rows = set()
    for name in "census.csv", "bom.csv", "census.parquet":
        assert dpbeam_command(*JOB, "--mechanism", "mst", "--public-data", name).code == 0
        rows.add(Path("out.csv").read_text())
    assert len(rows) == 1


@pytest.mark.parametrize(
    ("public", "words"),
    [
        ("in.csv", "both read"),
        ("*.csv", "both read"),
        ("link.tsv.csv", "both read"),
        ("copies", "a copy of the other's"),
        ("in.parquet", "start with the same rows"),
        ("missing.csv", "missing.csv"),
    ],
)
def test_the_private_input_is_refused_under_any_name(dpbeam_command, files, public, words):
    Path("link.tsv.csv").symlink_to("in.csv")
    Path("copies").mkdir()
    for name in "census.csv", "in.csv":
        shutil.copy(name, "copies")
    pyarrow.parquet.write_table(people(8_000), "in.parquet")
    if "*" in public:
        Path("link.tsv.csv").unlink()
    ended = dpbeam_command(*JOB, "--public-data", public, "--budget-file", "b.json")
    assert (ended.code, words in ended.err) == (2, True), ended.err
    assert not [*Path().glob("out*"), *Path().glob("b.json")]


def test_no_output_may_replace_it(dpbeam_command, files):
    before = Path("census.csv").read_bytes()
    ended = dpbeam_command(*JOB, "--public-data", "census.csv", "--save-model", "census.csv")
    assert (ended.code, Path("census.csv").read_bytes()) == (2, before)


def test_plan_forecasts_the_error_from_it(dpbeam_command, files):
    plan = ["plan", "in.csv", "--rows", 8_000, "--epsilon", 0.3, "--public-data", "census.csv"]
    ended = dpbeam_command(*plan, "--rehearse")
    assert ended.code == 0, ended.err
    assert "In the public data: 'age', 'job', 'pay', 'since', 'member'" in ended.out
    helped, alone = map(float, re.findall(r"2-way ([\d.]+\d)", ended.out))
    assert helped < 0.8 * alone


@pytest.mark.parametrize("kind", ["files", "url", "model"])
def test_a_database_takes_files_a_url_or_a_model(dpbeam_command, kind):
    job = ["synthesize-tables", write_files("shop", shop(2_000)), "--mechanism", "mst", "--seed", 1]
    public = write_files("old", shop(1_500, 1))
    if kind == "url":
        public = write_sqlite("old.db", shop(1_500, 1))
    if kind == "model":
        earlier = "-o", "first/", "--epsilon", 20, "--save-model", "m.json"
        assert dpbeam_command(job[0], public, *job[2:], *earlier).code == 0
        public = "m.json"
    ended = dpbeam_command(*job, "-o", "out/", "--epsilon", 0.3, "--public-data", public)
    assert ended.code == 0, ended.err
    customers, orders = (pd.read_csv(f"out/{name}.csv") for name in ("customers", "orders"))
    joined = orders.merge(customers, left_on="customer", right_on="id")
    assert ((joined.town == "Ayr") == (joined.shop == "north")).mean() > 0.95
