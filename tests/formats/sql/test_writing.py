import datetime
import decimal
import os

import pyarrow as pa
import pytest
import sqlalchemy as sa

from dpbeam.descriptors.header import Header
from dpbeam.descriptors.relational.declarations import load_relations
from dpbeam.descriptors.relational.schema import RelationalSchema
from dpbeam.errors import UserError
from dpbeam.formats.sql.server import Server
from dpbeam.formats.sql.types import type_to_write
from dpbeam.formats.sql.writing import Rows, SqlSink
from tests.shops import query

ODD = 'a"; DROP TABLE b; --'
PARENTS, CHILDREN = pa.table({"id": [1, 2]}), pa.table({"%s ?": [1, 1]})


def sink_and_rows(path, parents=PARENTS, children=CHILDREN, child=ODD, **options):
    tables = {"parents": parents, child: children}
    reference = {"columns": ["%s ?"], "table": "parents"}
    declared = {"tables": {"parents": {"key": ["id"]}, child: {"references": [reference]}}}
    headers = {name: Header.of(own.schema) for name, own in tables.items()}
    schema = RelationalSchema.of(load_relations(declared), headers)
    rows = {name: Rows(own.schema, own.to_batches) for name, own in tables.items()}
    return SqlSink(Server(f"sqlite:///{path}"), schema.tables, **options), rows


def write(path, ledger="first", **options):
    sink, rows = sink_and_rows(path, **options)
    sink.commit(rows, ledger)


def tables_in(path):
    return [name for (name,) in query(path, "SELECT name FROM sqlite_master WHERE type = 'table'")]


def test_tables_are_written_with_their_keys_and_ledger(tmp_path):
    more = {
        "day": [datetime.date(2020, 1, 31), None],
        "at": [datetime.datetime(2020, 1, 31, 8, 30), None],
        "pay": [decimal.Decimal("1.50"), None],
        "ok": [True, False],
        "kind": pa.array(["a", "a"]).dictionary_encode(),
    }
    write(path := tmp_path / "new" / "a.db", parents=pa.table({"id": [1, 2], **more}))
    assert tables_in(path) == ["parents", ODD, "_privacy"]
    first = (1, "2020-01-31", "2020-01-31 08:30:00", 1.5, 1, "a")
    assert query(path, "SELECT * FROM parents")[0] == first
    assert query(path, "SELECT name FROM pragma_table_info('parents') WHERE pk") == [("id",)]
    keys = query(path, f"""SELECT "table", "from", "to" FROM pragma_foreign_key_list('{ODD}')""")
    assert keys == [("parents", "%s ?", "id")]
    assert query(path, "SELECT ledger FROM _privacy") == [("first",)]


def test_an_earlier_release_goes_whole_and_only_with_overwrite(tmp_path):
    query(path := tmp_path / "a.db", "CREATE TABLE other (n)")
    write(path)
    with pytest.raises(UserError, match="--overwrite"):
        write(path, "second", child="renamed")
    write(path, "second", child="renamed", overwrite=True)
    assert tables_in(path) == ["other", "_privacy", "parents", "renamed"]
    assert query(path, "SELECT ledger FROM _privacy") == [("second",)]


@pytest.mark.parametrize(
    ("broken", "words"),
    [
        ({"children": pa.table({"%s ?": [9]})}, "refer to no row of 'parents'"),
        ({"parents": pa.table({"id": [1, 1]})}, "UNIQUE"),
    ],
)
def test_a_failure_leaves_what_was_there(tmp_path, broken, words):
    with pytest.raises(UserError, match=words):
        write(path := tmp_path / "a.db", **broken)
    assert not list(tmp_path.iterdir())
    write(path)
    with pytest.raises(UserError, match=words):
        write(path, "second", overwrite=True, **broken)
    assert query(path, "SELECT ledger FROM _privacy") == [("first",)]
    assert query(path, "SELECT * FROM parents") == [(1,), (2,)]


def test_the_check_changes_nothing_and_knows_the_input_by_any_name(tmp_path):
    sink, _ = sink_and_rows(path := tmp_path / "a.db", overwrite=True)
    sink.check({}, [], None)
    assert not list(tmp_path.iterdir())
    write(path)
    sink.check({}, [], None)
    assert query(path, "SELECT * FROM parents") == [(1,), (2,)]
    os.link(path, tmp_path / "b.db")
    with pytest.raises(UserError, match="is the input"):
        sink.check({}, [], Server(f"sqlite:///{tmp_path}/b.db"))


def test_what_cannot_be_written_whole_is_refused(tmp_path):
    with pytest.raises(UserError, match="the ledger's table"):
        sink_and_rows(tmp_path / "a.db", child="_Privacy")
    with pytest.raises(UserError, match="whole or not at all"):
        SqlSink(Server("mysql://host/x"), sink_and_rows(tmp_path / "a.db")[0].tables)


@pytest.mark.parametrize(
    ("declared", "longest", "written"),
    [(sa.String(7), 7, "VARCHAR(7)"), (sa.String(2), 7, "TEXT"), (sa.Enum("a"), 1, "TEXT")],
)
def test_a_type_that_might_refuse_new_text_is_widened(declared, longest, written):
    assert str(type_to_write(pa.string(), declared, longest, "postgresql")) == written
