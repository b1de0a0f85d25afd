"""`--table` and `--query`, in and out, on SQLite and on a real PostgreSQL."""

import datetime
import decimal
import json
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest
import sqlalchemy as sa

from dpbeam import UserError
from dpbeam.formats.sql import adbc, reading, writing
from dpbeam.pipelines.engine import Engine
from dpbeam.pipelines.sql_inputs import copied
from tests.made_up import people, write_people
from tests.postgres import PASSWORD
from tests.shops import shop, write_files

NAME = 'Peo"ple; DROP %s :x'
FAST = ["--epsilon", 5, "--seed", 1, "--mechanism", "independent", "--no-find-rules"]


def run(url, *statements):
    """The rows of the last."""
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        results = [connection.execute(sa.text(own.replace(":", r"\:"))) for own in statements]
        return results[-1].all() if results[-1].returns_rows else None


def tables(url):
    return set(sa.inspect(sa.create_engine(url, poolclass=sa.NullPool)).get_table_names())


@pytest.fixture
def filled(url):
    frame = people().to_pandas().rename(columns={"job": "job, %(or)s"})
    frame.to_sql("people", sa.create_engine(url, poolclass=sa.NullPool), index=False)
    run(url, 'CREATE VIEW "{}" AS SELECT * FROM people'.format(NAME.replace('"', '""')))
    return url


JOBS = {
    "synthesize": FAST,
    "histograms": ["--epsilon", 5, "--config", "config.yaml"],
    "cluster": ["--epsilon", 5, "--k", 2, "--columns", "age,pay"],
    "perturb": ["--epsilon", 20, "--label", "member", "--columns", "age,member"],
    "anonymize": ["--mode", "classic", "--quasi-identifiers", "age", "--sensitive", "member"],
}


@pytest.mark.parametrize("job", JOBS)
def test_every_job_reads_a_table_and_writes_one_beside_it(filled, dpbeam_command, job):
    Path("config.yaml").write_text("combo_dict: {a: [age, member]}")
    places = filled, "--table", NAME, "-o", filled, "--output-table", f"{NAME}2"
    ended = dpbeam_command(job, *places, *JOBS[job])
    assert ended.code == 0, ended.err
    assert PASSWORD not in ended.out + ended.err and "in the table _privacy" in ended.out
    ((ledger, listed),) = run(filled, "SELECT * FROM _privacy")
    assert (json.loads(listed), json.loads(ledger)["format"]) == ([f"{NAME}2"], "dpbeam.ledger")
    ((rows,),) = run(filled, 'SELECT count(*) FROM "{}2"'.format(NAME.replace('"', '""')))
    assert rows == pytest.approx(2 if job == "cluster" else 4_000, rel=0.05)
    assert run(filled, "SELECT count(*) FROM people") == [(4_000,)]


def test_the_other_commands_take_a_table_too(filled, dpbeam_command):
    table = filled, "--table", "PEOPLE"
    for command in (
        ["plan", *table, "--rows", 4_000, "--epsilon", 1],
        ["schema", *table, "-o", "template.yaml"],
        ["schema", *table, "-o", "learnt.yaml", "--epsilon", 5],
        ["synthesize", *table, "-o", "out.csv", "--save-model", "m.json", *FAST],
        ["sample", "m.json", "-o", filled, "--table", "drawn"],
        ["evaluate", filled, "out.csv", "--table", "people"],
        ["evaluate", filled, filled, "--table", "people", "--output-table", "drawn", "--json"],
    ):
        ended = dpbeam_command(*command)
        assert ended.code == 0, (command, ended.err)
    assert json.loads(ended.out)["tvd"]["1-way"] < 0.1
    assert "type: date" in Path("learnt.yaml").read_text()


def test_a_query_gives_the_rows_of_the_same_table(filled, dpbeam_command):
    query = "SELECT * FROM people WHERE 'a:b' LIKE '%:%' -- all of them\n;"
    for name, source in ("a.csv", ["--table", "people"]), ("b.csv", ["--query", query]):
        assert dpbeam_command("synthesize", filled, *source, "-o", name, *FAST).code == 0
    assert pd.read_csv("a.csv").describe().equals(pd.read_csv("b.csv").describe())


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--table", "peple"], "no table 'peple'. Did you mean 'people'"),
        ([], "Name a table with --table"),
        (["--table", "people", "--query", "SELECT 1"], "not both"),
        (["--query", "SELECT nothing FROM people"], "refused the query"),
        (["--query", "DELETE FROM people"], "Give one SELECT"),
        (["--query", "SELECT 1) q; DELETE FROM people; SELECT * FROM (SELECT 1"], "one SELECT"),
        (["--table", "people", "-o", "URL"], "Name it with --output-table"),
        (["--table", NAME, "-o", "URL", "--output-table", "people", "--overwrite"], "no release"),
        (["--table", "people", "-o", "URL", "--output-table", "_privacy"], "ledger's table"),
        (["--table", "people", "--output-table", "x"], "is for a database"),
    ],
)
def test_mistakes_cost_nothing_and_change_nothing(filled, dpbeam_command, options, words):
    options = [filled if own == "URL" else own for own in options]
    ended = dpbeam_command(
        "synthesize", filled, "-o", "o.csv", *options, *FAST, "--budget-file", "b"
    )
    assert (ended.code, words in ended.err, PASSWORD in ended.err) == (2, True, False), ended.err
    assert (tables(filled), run(filled, "SELECT count(*) FROM people")) == ({"people"}, [(4_000,)])
    assert [own.name for own in Path().iterdir() if own.name != "data.db"] == []


def test_releases_share_a_database_and_only_their_own_is_replaced(url, dpbeam_command):
    job = "synthesize", write_people("in.csv"), "-o", url, *FAST
    shops = "synthesize-tables", write_files("shop", shop()), "-o", url, *FAST[2:], "--epsilon", 20
    assert [dpbeam_command(*own).code for own in (job, (*job, "--table", "b"), shops)] == [0] * 3
    assert "has a table 'b' already" in dpbeam_command(*job, "--table", "b").err
    assert dpbeam_command(*job, "--table", "b", "--rows", 7, "--overwrite").code == 0
    assert dpbeam_command(*shops, "--overwrite").code == 0
    assert tables(url) == {"synthetic", "b", "_privacy", *shop()}
    assert run(url, "SELECT count(*), (SELECT count(*) FROM b) FROM _privacy") == [(3, 7)]


def test_a_whole_database_is_read_and_written_with_its_keys(postgres_url, dpbeam_command):
    job = *FAST[2:], "--epsilon", 20
    assert (
        dpbeam_command("synthesize-tables", write_files("s", shop()), "-o", postgres_url, *job).code
        == 0
    )
    ended = dpbeam_command(
        "synthesize-tables", postgres_url, "--public-table", "products", "-o", "o/", *job
    )
    assert ended.code == 0, ended.err
    assert pd.read_csv("o/orders.csv").customer.isin(pd.read_csv("o/customers.csv").id).all()


def test_the_password_is_in_no_graph_and_no_file(postgres_url, dpbeam_command, monkeypatch):
    run(postgres_url, "CREATE TABLE t AS SELECT n % 3 AS x FROM generate_series(1, 3000) n")
    graphs, usual = [], Engine.run

    def noting(engine, build):
        return usual(
            engine, lambda p: (build(p), graphs.append(p.to_runner_api().SerializeToString()))
        )

    monkeypatch.setattr(Engine, "run", noting)
    job = "--output-table", "s", "--save-model", "m", "--budget-file", "b", "--run-id", 1, "--json"
    ended = dpbeam_command(
        "synthesize", postgres_url, "--table", "t", "-o", postgres_url, *job, *FAST
    )
    assert ended.code == 0, ended.err
    texts = ended.out, ended.err, Path("m").read_text(), Path("b").read_text()
    assert graphs and PASSWORD.encode() not in b"".join(graphs) + "".join(texts).encode()


CELLS = {
    "smallint": ("-32768", -32768),
    "bigint": (str(2**63 - 1), 2**63 - 1),
    "real": ("0.1", 0.1),
    "float8": ("1e300", 1e300),
    "numeric(12, 3)": ("-1.5", decimal.Decimal("-1.5")),
    "numeric(5, 0)": ("NaN", None),
    "numeric": ("2.25", 2.25),
    "boolean": ("yes", True),
    "date": ("infinity", None),
    "timestamp": ("9999-12-29 01:02:03", datetime.datetime(9999, 12, 29, 1, 2, 3)),
    "timestamptz": ("2020-01-01 02:00+02", datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC)),
    "time": ("23:59:58.5", datetime.time(23, 59, 58, 500_000)),
    "interval": ("36:15:00", "36:15:00"),
    "char(4)": ("é", "é"),
    "bytea": (r"\xff00", b"\xff\0"),
    "int[]": ("{1,2}", "{1,2}"),
    "jsonb": ('{"a": 1}', '{"a": 1}'),
    "mood": ("ok", "ok"),
}


@pytest.mark.parametrize("with_adbc", [True, False])
@pytest.mark.parametrize("source", [("other.t", None), (None, "SELECT * FROM other.t")])
def test_each_type_is_read_alike_by_either_driver(postgres_url, monkeypatch, with_adbc, source):
    columns = ", ".join(
        f"'{text}'::{kind} AS c{n}" for n, (kind, (text, _)) in enumerate(CELLS.items())
    )
    made = "CREATE SCHEMA other", "CREATE TYPE mood AS ENUM ('ok')"
    run(
        postgres_url,
        *made,
        f"CREATE TABLE other.t AS SELECT {columns}",
        "INSERT INTO other.t DEFAULT VALUES",
    )
    monkeypatch.setattr(*(reading, "_fetched", None) if with_adbc else (adbc, "_LIBPQ_DRIVERS", ()))
    with copied(postgres_url, *source, None) as path:
        rows = [list(own.values()) for own in pq.read_table(path).to_pylist()]
    assert rows == [[value for _, value in CELLS.values()], [None] * len(CELLS)]
    assert not Path(path).exists()


def test_both_connections_see_one_snapshot(postgres_url, monkeypatch):
    run(postgres_url, "CREATE TABLE t AS SELECT 1 AS x")
    usual = adbc.beside
    monkeypatch.setattr(
        adbc, "beside", lambda *own: run(postgres_url, "INSERT INTO t VALUES (2)") or usual(*own)
    )
    with copied(postgres_url, "t", None, None) as path:
        assert pq.read_table(path).to_pydict() == {"x": [1]}


CUT = """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE datname = current_database() AND pid <> pg_backend_pid()"""


def test_a_connection_lost_in_reading_is_told(postgres_url, monkeypatch):
    run(postgres_url, "CREATE TABLE t AS SELECT md5(n::text) FROM generate_series(1, 900000) n")
    usual, cuts = adbc._as_stored, [CUT]
    monkeypatch.setattr(
        adbc, "_as_stored", lambda *own: (cuts and run(postgres_url, cuts.pop()), usual(*own))[1]
    )
    with (
        pytest.raises(UserError, match="Check the connection"),
        copied(postgres_url, "t", None, None),
    ):
        pass


def test_a_connection_lost_in_writing_leaves_nothing_and_the_retry_is_free(
    postgres_url, dpbeam_command, monkeypatch
):
    def cut_midway(connection, table, rows, usual=writing._insert):
        usual(connection, table, rows)
        if any(map(len, rows.batches())):
            run(postgres_url, CUT)

    job = (
        "synthesize",
        write_people("in.csv"),
        "-o",
        postgres_url,
        "--epsilon",
        1,
        "--budget-file",
        "b",
    )
    job += "--save-model", "m", "--mechanism", "independent"
    with monkeypatch.context() as patch:
        patch.setattr(writing, "_insert", cut_midway)
        ended = dpbeam_command(*job)
    assert (ended.code, "Run the same job again" in ended.err, tables(postgres_url)) == (
        2,
        True,
        set(),
    )
    model = Path("m").read_text()
    assert (dpbeam_command(*job).code, tables(postgres_url)) == (0, {"synthetic", "_privacy"})
    assert "already released" in dpbeam_command(*job).out
    assert (len(json.loads(Path("b").read_text())["releases"]), Path("m").read_text()) == (1, model)


def test_a_wrong_password_is_told_without_itself(postgres_url, dpbeam_command):
    for places in [postgres_url, "-o", "o.csv"], [write_people("in.csv"), "-o", postgres_url]:
        places = [own.replace(PASSWORD, "wrong-word") for own in places]
        ended = dpbeam_command("synthesize", *places, *FAST, "--budget-file", "b")
        assert (ended.code, "Cannot connect" in ended.err, "wrong-word" in ended.err) == (
            2,
            True,
            False,
        )
    assert not Path("b").exists()
