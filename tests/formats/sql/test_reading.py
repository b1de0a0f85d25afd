import contextlib
import pickle
import socket
import sqlite3

import pyarrow as pa
import pytest

from dpbeam.descriptors.relational.declarations import Reference
from dpbeam.errors import UserError
from dpbeam.formats.sql import is_url, reading
from dpbeam.formats.sql.server import Server
from dpbeam.pipelines.databases import open_database
from tests.shops import query, shop, write_sqlite


def database_of(tmp_path, script):
    with contextlib.closing(sqlite3.connect(tmp_path / "a.db")) as connection:
        connection.executescript(script)
    return open_database(f"sqlite:///{tmp_path}/a.db")


def rows_of(database):
    with database.read() as sources:
        return {
            name: [row for batch in own.batches(own.header.names) for row in batch.to_pylist()]
            for name, own in sources.items()
        }


def test_keys_and_types_are_reflected(tmp_path):
    url = write_sqlite(tmp_path / "shop.db", shop(5))
    assert not any(own.public for own in open_database(url).relations.tables.values())
    database = open_database(url, public_tables=["products"])
    orders = database.schema.tables["orders"]
    assert (database.schema.unit, orders.key) == ("customers", ("id",))
    assert orders.parent == Reference(("customer",), "customers", ("id",))
    assert [(own.stored, own.required) for own in orders.header.fields[1:]] == [
        (pa.int64(), True),
        (pa.string(), False),
    ]
    assert [own.name for own in database.schema.public] == ["products"]


def test_a_cell_that_does_not_fit_is_missing_or_text(tmp_path):
    database = database_of(
        tmp_path,
        """
        CREATE TABLE t (n INT NOT NULL, x REAL, s TEXT, d DATE, b BLOB);
        INSERT INTO t VALUES (1, 2, 'a', '2020-01-31', x'00'), ('one', '', x'ff', 17, 'a'),
            (1.5, x'01', 3, 0.1 + 0.2, NULL);
        """,
    )
    assert [tuple(row.values()) for row in rows_of(database)["t"]] == [
        (1, 2.0, "a", "2020-01-31", b"\0"),
        (None, None, "\\xff", "17", b"a"),
        (None, None, "3", "0.30000000000000004", None),
    ]


def test_any_name_is_read_and_only_tables_are(tmp_path):
    database = database_of(
        tmp_path,
        """
        CREATE TABLE "a""; DROP TABLE b; --" ("select" INT, ":x %s ?" TEXT);
        INSERT INTO "a""; DROP TABLE b; --" VALUES (1, 'y');
        CREATE TABLE b (n INT); CREATE VIEW v AS SELECT * FROM b; CREATE TABLE _privacy (ledger);
        """,
    )
    assert rows_of(database) == {'a"; DROP TABLE b; --': [{"select": 1, ":x %s ?": "y"}], "b": []}


def test_all_tables_come_from_one_moment(tmp_path, monkeypatch):
    script = "PRAGMA journal_mode = WAL; CREATE TABLE a (n INT); CREATE TABLE b (n INT);"
    database, batches = database_of(tmp_path, script), reading.batches

    def with_a_writer(*arguments):
        query(tmp_path / "a.db", "INSERT INTO b VALUES (1)")
        return batches(*arguments)

    monkeypatch.setattr(reading, "batches", with_a_writer)
    assert rows_of(database) == {"a": [], "b": []}
    assert len(query(tmp_path / "a.db", "SELECT * FROM b")) == 2


def test_batches_are_bounded_and_the_copy_is_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "_BATCH_CELLS", 100)
    database = open_database(write_sqlite(tmp_path / "shop.db", shop(400)))
    with database.read(["customers"], shared=str(tmp_path / "shared")) as sources:
        sizes = [len(batch) for batch in sources["customers"].batches(["id"])]
    assert (sum(sizes), max(sizes)) == (400, 50)
    assert not list((tmp_path / "shared").iterdir())


def test_a_table_that_is_altered_meanwhile_is_refused(tmp_path):
    database = database_of(tmp_path, "CREATE TABLE a (n INT);")
    query(tmp_path / "a.db", "ALTER TABLE a ADD m INT")
    with pytest.raises(UserError, match="'a' was altered"):
        rows_of(database)


def test_a_missing_file_is_not_made(tmp_path):
    with pytest.raises(UserError, match="There is no database at"):
        open_database(f"sqlite:///{tmp_path}/none.db")
    assert not list(tmp_path.iterdir())
    (tmp_path / "text.db").write_text("name,age\n" * 50)
    with pytest.raises(UserError, match="not a database"):
        open_database(f"sqlite:///{tmp_path}/text.db")


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("postgresql+pg8000://me:hunter2@{}/x", "pip install pg8000|Cannot connect"),
        ("postgresql+pg8000://me@{}/x?password=hunter2", "pip install pg8000|Cannot connect"),
        ("nothing://me:hunter2@{}/x", "knows no database nothing://"),
        ("postgresql://me:p@hunter2@{}/x", "%40"),
        ("postgresql://me:hunter2", "cannot be read"),
        ("sqlite://", "three slashes"),
    ],
)
def test_a_url_that_fails_gives_the_remedy_and_no_password(url, words):
    with socket.socket() as deaf, pytest.raises(UserError, match=words) as refusal:
        deaf.bind(("127.0.0.1", 0))
        open_database(url.format(f"127.0.0.1:{deaf.getsockname()[1]}"))
    assert "hunter2" not in str(refusal.value)


def test_a_password_cannot_be_shown_or_shipped():
    server = Server("postgresql://me:hunter2@host/x?sslpassword=other")
    assert repr(server) == "Server('postgresql://me:***@host/x')"
    assert server.reason(OSError("hunter2 or other\nmore")) == "*** or ***"
    with pytest.raises(TypeError, match="password"):
        pickle.dumps(server)
    assert [is_url(own) for own in ("mysql+pymysql://h/x", "s3://b/t.yaml", "t.yaml")] == [1, 0, 0]
