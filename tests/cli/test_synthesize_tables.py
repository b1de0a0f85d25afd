import json
import re
import shutil
import tempfile
from pathlib import Path

import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from dpbeam.cli.app import run
from dpbeam.errors import UserError
from dpbeam.formats.sql.writing import SqlSink
from tests.shops import TABLES, query, shop, write_files, write_sqlite

REAL = shop()
QUICK = "--epsilon", "50", "--seed", "1", "--mechanism", "mst", "--no-find-rules"


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """A folder with a release and its model, from tables in three formats."""
    folder = tmp_path_factory.mktemp("released")
    path = write_files(folder, REAL)
    pq.write_table(REAL["orders"], folder / "orders.parquet")
    pyarrow.csv.write_csv(
        REAL["items"], folder / "items.csv", pyarrow.csv.WriteOptions(delimiter=";")
    )
    Path(path).write_text(TABLES.replace("orders.csv", "orders.parquet"))
    saving = "--save-model", f"{folder}/model.json"
    assert run(["synthesize-tables", path, "-o", f"{folder}/out", *QUICK, *saving]) == 0
    return folder


def names_in(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def test_each_table_keeps_its_format(released):
    out = released / "out"
    tables = ["cards.csv", "customers.csv", "items.csv", "orders.parquet", "products.csv"]
    assert names_in(out) == ["_SUCCESS", "_privacy.json", *tables]
    assert (out / "items.csv").read_text().startswith("order;product;size\n")
    assert (out / "products.csv").read_text() == "code,price\nNA,1.5\nb,20\nc,3\n"
    customers = {*pyarrow.csv.read_csv(out / "customers.csv")["id"].to_pylist()}
    assert {*pq.read_table(out / "orders.parquet")["customer"].to_pylist()} <= customers
    assert json.loads((out / "_privacy.json").read_text())["epsilon"] == 50


def test_a_model_gives_folders_shards_and_databases(released, dpbeam_command):
    sample = "sample", released / "model.json", "--rows", 30
    assert dpbeam_command(*sample, "-o", "again/").code == 0
    assert names_in("again") == names_in(released / "out")
    assert dpbeam_command(*sample, "-o", "parts", "--shards", "--output-format", "jsonl").code == 0
    assert names_in("parts/orders") == ["part-00000-of-00001.jsonl"]
    assert dpbeam_command("evaluate", released / "TABLES.yaml", "parts").code == 0
    assert "in the table _privacy" in dpbeam_command(*sample, "-o", "sqlite:///a.db").out
    assert query("a.db", "SELECT count(*) FROM customers") == [(30,)]
    assert query("a.db", "SELECT * FROM products") == [("NA", 1.5), ("b", 20), ("c", 3)]
    assert query("a.db", "PRAGMA foreign_key_check") == []
    assert query("a.db", "SELECT ledger FROM _privacy") == [
        (Path("again/_privacy.json").read_text(),)
    ]
    ended = dpbeam_command(*sample, "-o", "b/", "--where", "town=Ayr")
    assert ended.code == 2 and "Draw the whole database" in ended.err


def test_a_release_that_cannot_be_loaded_is_kept(released, dpbeam_command, monkeypatch, tmp_path):
    def fail(*_):
        raise UserError("The connection was lost.")

    monkeypatch.setattr(SqlSink, "commit", fail)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    ended = dpbeam_command("sample", released / "model.json", "-o", "sqlite:///a.db")
    kept = re.search(r"kept as Parquet in (\S+) \(0/ is 'products'", ended.err)[1]
    assert ended.code == 2 and "_SUCCESS" in names_in(kept) and not Path("a.db").exists()


def test_sqlite_in_and_out_keeps_types_and_keys(dpbeam_command, monkeypatch, tmp_path):
    url = write_sqlite("real.db", REAL)
    query("real.db", "INSERT INTO orders VALUES (1, 'nobody', x'ff'), (2, 5, 'north')")
    query("real.db", "UPDATE items SET size = 'large' WHERE rowid < 4")
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    more = "--public-table", "products", "--budget-file", "budget.json"
    ended = dpbeam_command("synthesize-tables", url, "-o", "sqlite:///a.db", *QUICK, *more)
    assert ended.code == 0, ended.err
    assert query("a.db", "PRAGMA foreign_key_check") == []
    for name, table in REAL.items():
        types = f"SELECT name, type, pk FROM pragma_table_info('{name}')"
        keys = (
            f"""SELECT "from", lower("table") FROM pragma_foreign_key_list('{name}') ORDER BY 1"""
        )
        assert [query("a.db", own) for own in (types, keys)] == [
            query("real.db", own) for own in (types, keys)
        ]
        assert query("a.db", f"SELECT count(*) FROM {name}")[0][0] == pytest.approx(len(table), 0.2)
    assert query("a.db", "SELECT DISTINCT typeof(customer) FROM cards") == [("integer",)]
    (entry,) = json.loads(Path("budget.json").read_text())["releases"]
    assert (entry["output"], entry["epsilon"]) == ("sqlite:///a.db", 50)
    assert names_in("tmp") == []


def test_tables_columns_and_references_can_be_left_out(dpbeam_command):
    url = write_sqlite("real.db", REAL)
    query("real.db", "ALTER TABLE customers ADD friend INT REFERENCES customers")
    refused = dpbeam_command("synthesize-tables", url, "-o", "out/", *QUICK)
    assert "cycle" in refused.err and "--exclude" in refused.err

    less = "--exclude", "customers.friend,products,cards,orders.shop"
    ended = dpbeam_command("synthesize-tables", url, "-o", "sqlite:///a.db", *QUICK, *less)
    assert ended.code == 0, ended.err
    columns = "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c"
    assert {own for own in query("a.db", columns) if own[0] != "_privacy"} == {
        *[("customers", "id"), ("customers", "town"), ("orders", "id"), ("orders", "customer")],
        *[("items", "order"), ("items", "size")],
    }
    scored = dpbeam_command("evaluate", url, "sqlite:///a.db", "--json", *less)
    assert [*json.loads(scored.out)["tables"]] == ["customers", "orders", "items"]


def test_a_plan_shares_the_budget_among_the_tables(dpbeam_command):
    ended = dpbeam_command("plan", write_files("in", REAL), "--rows", 400, "--epsilon", 1, "--json")
    plan = json.loads(ended.out)
    assert (plan["unit"], plan["public"]) == ("customers", ["products"])
    assert plan["tables"].keys() == {"customers", "orders", "cards", "items"}
    assert sum(own["share"] for own in plan["tables"].values()) == pytest.approx(0.99)


def test_a_report_names_each_table_and_no_real_key(released, dpbeam_command):
    ended = dpbeam_command("report", f"{released}/model.json", "-o", "report.html")
    assert ended.code == 0, ended.err
    page = Path("report.html").read_text()
    assert [name for name in REAL if name not in page] == []
    assert not re.search(r">\s*[79]0\d{3}\s*<", page)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("in/TABLES.yaml -o in/ --overwrite", "would overwrite the input"),
        ("in/TABLES.yaml -o out.csv", "Name a folder"),
        ("in/TABLES.yaml -o out.db", "Write sqlite:///out.db"),
        ("in/TABLES.yaml -o out/ --save-model out/model.json", "Two outputs"),
        ("in/TABLES.yaml -o sqlite:///a.db --save-model a.db", "Two outputs"),
        ("in/TABLES.yaml -o sqlite:///a.db --shards", "A database has no files"),
        ("in/TABLES.yaml -o sqlite:///real.db", "--overwrite"),
        ("in/TABLES.yaml -o sqlite:///in/cards.csv --overwrite", "is the input"),
        ("twice/TABLES.yaml -o sqlite:///a.db", "UNIQUE constraint failed: products.code"),
        ("in/TABLES.yaml -o out/ --exclude card", "'cards'"),
        ("in/TABLES.yaml -o out/ --exclude orders.shops", "'shop'"),
        ("in/TABLES.yaml -o out/ --exclude orders.id", "part of a key"),
        ("in/TABLES.yaml -o out/ --exclude orders", "'items' does not hang"),
        ("in/cards.csv -o out/", "not a list of tables"),
        ("real.db -o out/", "Write sqlite:///real.db"),
        ("sqlite:///real.db -o out/", "--public-table"),
        (
            "sqlite:///real.db -o sqlite:///./real.db --public-table products --overwrite",
            "the input",
        ),
    ],
)
def test_mistakes_are_refused_before_any_budget_is_spent(dpbeam_command, arguments, words):
    write_files("in", REAL)
    write_sqlite("real.db", REAL)
    shutil.copytree("in", "twice")
    Path("twice/products.csv").write_text("code,price\nb,1\nb,2\n")
    booking = "--budget-file", "budget.json"
    ended = dpbeam_command("synthesize-tables", *arguments.split(), *QUICK, *booking)
    assert ended.code == 2 and words in ended.err, ended.err
    assert names_in(".") == ["in", "real.db", "twice"]


@pytest.mark.parametrize("url", ["nothing://me:hunter2@host/x", "nothing://h/x?password=hunter2"])
def test_a_misplaced_url_does_not_show_its_password(dpbeam_command, url):
    ended = dpbeam_command("synthesize-tables", "a.yaml", url, "-o", "out/", *QUICK)
    assert ended.code == 2 and url.replace("hunter2", "***") in ended.err
