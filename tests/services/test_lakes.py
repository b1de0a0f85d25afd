"""Folders as Spark, DuckDB and deltalake write them."""

import datetime
import json
import shutil
import sys
from pathlib import Path
from urllib.parse import unquote

import deltalake
import duckdb
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

from dpbeam import UserError
from tests.made_up import open_source, people, read

PLACES = ["x/y", None, "NULL", "é=% :", "_a", ".", "north", "..", "=1+1"]
JOB = ["--epsilon", 20, "--seed", 1, "--mechanism", "independent", "--no-find-rules"]


@pytest.fixture
def table():
    rows = people(2_700)
    rows = rows.append_column("_home town", pa.array(PLACES * 300))
    return rows.append_column("year", pa.array([2023, 2024] * 1_350))


def as_rows(columns):
    """In any order of rows and columns."""
    texts = ([cell if cell is None else str(cell) for cell in columns[n]] for n in sorted(columns))
    return sorted(columns), sorted(zip(*texts, strict=True), key=repr)


@pytest.mark.parametrize("options", ["", ", write_partition_columns"])
@pytest.mark.parametrize("place", ["", "/", "/*/*/*.parquet"])
def test_a_folder_from_duckdb_gives_duckdbs_table(table, tmp_path, options, place):
    how = f'format parquet, partition_by (year, "_home town"){options}'
    duckdb.sql(f"copy (from \"table\") to '{tmp_path}/lake' ({how})")
    theirs = pa.table(duckdb.sql(f"from '{tmp_path}/lake/**/*.parquet'")).to_pydict()
    theirs = {
        unquote(name): cells for name, cells in theirs.items()
    }  # it escapes, but only one way
    assert as_rows(read(f"{tmp_path}/lake{place}")) == as_rows(theirs) == as_rows(table.to_pydict())


def test_partitions_of_text_files_are_columns_too(table, tmp_path):
    duckdb.sql(f"copy (select age, year from \"table\") to '{tmp_path}/lake' (partition_by year)")
    assert as_rows(read(tmp_path / "lake")) == as_rows(table.select(["age", "year"]).to_pydict())


def test_a_partitions_value_is_private_and_its_type_is_learnt(table, dpbeam_command):
    pq.write_to_dataset(table, "lake", ["year"])
    pq.write_to_dataset(table[:1].set_column(6, "year", [["secret"]]), "lake", ["year"])
    ended = dpbeam_command("synthesize", "lake", "-o", "o.parquet", "--save-model", "m", *JOB)
    assert set(pq.read_table("o.parquet")["year"].to_pylist()) == {2023, 2024}
    published = Path("m").read_text() + Path("o.parquet.privacy.json").read_text()
    assert "secret" not in published + ended.out + ended.err


def write_all(folder, *tables):
    for number, own in enumerate(tables):
        pq.write_table(
            pa.table({"n": [number] * len(own["x"]), **own}), folder / f"{number}.parquet"
        )


LATE = datetime.datetime(9999, 12, 31)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (pa.array([1], "i1"), pa.array([2**40])),
        (pa.array([1], "i4"), pa.array([1.5])),
        (pa.array([-1]), pa.array([2**64 - 1], "u8")),
        (pa.nulls(1), pa.array(["a"])),
        (pa.array(["a"]).dictionary_encode(), pa.array(["b"], pa.large_string())),
        (pa.array([datetime.datetime(2020, 1, 1)], pa.timestamp("ns")), pa.array([LATE])),
        (pa.array([1]).cast(pa.decimal128(19, 0)), pa.array([2.25]).cast(pa.decimal128(5, 2))),
    ],
)
def test_a_type_that_drifts_is_widened(tmp_path, first, second):
    write_all(tmp_path, {"x": first}, {"x": second})
    assert read(tmp_path)["x"] == [*first.to_pylist(), *second.to_pylist()]


def test_a_column_that_comes_or_goes_is_blank_elsewhere(tmp_path):
    write_all(tmp_path, {"x": [1], "old": ["a"]}, {"new": [True], "x": [2]})
    assert read(tmp_path) == {"n": [0, 1], "x": [1, 2], "old": ["a", None], "new": [None, True]}
    assert [own["new"].to_pylist() for own in open_source(tmp_path).batches(["new"])] == [
        [None],
        [True],
    ]


@pytest.mark.parametrize(
    ("second", "words"),
    [
        ({"x": ["a"], "y": [1]}, r"'x' is int64 in \S+0.parquet, and string in \S+1.parquet"),
        ({"x": [1], "Y": [1]}, "one name in all files"),
    ],
)
def test_files_that_cannot_be_unified_are_refused_before_any_budget(dpbeam_command, second, words):
    write_all(Path.cwd(), {"x": [1], "y": [1]}, second)
    with pytest.raises(UserError, match=words):
        open_source(Path.cwd())
    ended = dpbeam_command("synthesize", "*.parquet", "-o", "o.csv", "--budget-file", "b", *JOB)
    assert (ended.code, Path("b").exists()) == (2, False)


def test_another_table_among_the_files_is_refused(tmp_path):
    pq.write_table(people(9), tmp_path / "a.parquet")
    pq.write_table(pa.table({"age": [1], "u": [1], "v": [1]}), tmp_path / "b.parquet")
    with pytest.raises(UserError, match="few columns in common"):
        open_source(tmp_path)


def test_int96_times_reach_the_year_9999(tmp_path):
    path = tmp_path / "old.parquet"
    pq.write_table(
        pa.table({"x": [LATE]}), path, use_deprecated_int96_timestamps=True, store_schema=False
    )
    assert read(path) == {"x": [LATE]}


@pytest.mark.parametrize("extension", ["parquet", "csv"])
def test_partition_by_writes_what_others_read(table, dpbeam_command, extension):
    pq.write_table(table.rename_columns({"_home town": "où né"}), "in.parquet")
    job = "synthesize", "in.parquet", *JOB, "--columns", "age,year,où né"
    assert dpbeam_command(*job, "-o", "whole.parquet").code == 0
    job += "-o", "out/", "--output-format", extension, "--overwrite"
    assert dpbeam_command(*job, "--partition-by", "age").code == 0
    assert dpbeam_command(*job, "--partition-by", "YEAR,où né").code == 0
    assert {own.name for own in Path("out").iterdir()} == {
        "year=2023",
        "year=2024",
        "_SUCCESS",
        "_privacy.json",
    }
    readers = (
        read("out"),
        pa.table(duckdb.sql(f"from 'out/**/*.{extension}'")).to_pydict(),
        ds.dataset("out", format=extension, partitioning="hive").to_table().to_pydict(),
    )
    assert [*map(as_rows, readers)] == [as_rows(read("whole.parquet"))] * 3


@pytest.mark.parametrize(
    ("output", "columns", "words"),
    [
        ("o.csv", "job", "End the output in /"),
        ("o/", "jb", "Did you mean 'job'"),
        ("o/", "*", "no column"),
    ],
)
def test_partitions_that_cannot_be_written(table, dpbeam_command, output, columns, words):
    pq.write_table(table, "in.parquet")
    ended = dpbeam_command(
        "synthesize", "in.parquet", "-o", output, "--partition-by", columns, *JOB
    )
    assert (ended.code, words in ended.err) == (2, True), ended.err


@pytest.fixture
def delta(table, tmp_path):
    path = str(tmp_path / "delta")
    deltalake.write_deltalake(path, table, partition_by=["_home town", "year"])
    deltalake.DeltaTable(path).delete("age < 30")
    deltalake.DeltaTable(path).update({"pay": "0"}, predicate="job = 'clerk'")
    deltalake.DeltaTable(path).create_checkpoint()
    more = table[:90].append_column("new", pa.array(range(90)))
    deltalake.write_deltalake(path, more, mode="append", schema_mode="merge")
    return path


@pytest.mark.parametrize("version", [None, 0, 2])
def test_a_delta_table_gives_its_own_readers_rows(delta, version):
    theirs = deltalake.QueryBuilder().register("t", deltalake.DeltaTable(delta, version))
    theirs = pa.table(theirs.execute("select * from t")).to_pydict()
    assert as_rows(read(delta, table_version=version)) == as_rows(theirs)


def test_a_job_reads_the_version_that_it_opened(delta, dpbeam_command):
    source = open_source(delta)
    before = sum(map(len, source.batches(["age"])))
    deltalake.DeltaTable(delta).delete("age > 60")
    assert sum(map(len, source.batches(["age"]))) == before > len(read(delta)["age"])
    assert dpbeam_command("synthesize", delta, "-o", "o.parquet", *JOB).code == 0
    out = pq.read_table("o.parquet")
    assert (out["year"].type, len(out)) == (
        pa.int64(),
        pytest.approx(len(read(delta)["age"]), abs=30),
    )


@pytest.mark.parametrize(
    ("features", "settings", "name"),
    [
        (["deletionVectors"], {}, "deletionVectors"),
        (["columnMapping"], {"delta.columnMapping.mode": "name"}, "columnMapping"),
        (["someNewThing"], {}, "someNewThing"),
    ],
)
def test_a_feature_that_cannot_be_read_is_refused_by_name(tmp_path, features, settings, name):
    deltalake.write_deltalake(tmp_path, pa.table({"x": [1]}))
    (log,) = tmp_path.glob("_delta_log/*.json")
    actions = [json.loads(line) for line in log.read_text().splitlines()]
    for action in actions:
        if "protocol" in action:
            action["protocol"] = {
                "minReaderVersion": 3,
                "minWriterVersion": 7,
                "readerFeatures": features,
                "writerFeatures": features,
            }
        if "metaData" in action:
            schema = json.loads(action["metaData"]["schemaString"])
            mapping = {"delta.columnMapping.id": 1, "delta.columnMapping.physicalName": "c1"}
            schema["fields"][0]["metadata"] = mapping if settings else {}
            action["metaData"] |= {"configuration": settings, "schemaString": json.dumps(schema)}
    log.write_text("\n".join(map(json.dumps, actions)))
    with pytest.raises(UserError, match=name):
        open_source(tmp_path)


def test_a_delta_table_that_cannot_be_read_whole(delta, monkeypatch):
    for path, options, words in (
        (f"{delta}/**/*.parquet", {}, "Name that folder itself"),
        (delta, {"table_version": 9}, "no version 9. Its latest is 3"),
    ):
        with pytest.raises(UserError, match=words):
            open_source(path, **options)
    shutil.rmtree(next(Path(delta).glob("*north")))
    with pytest.raises(UserError, match="is missing, as after a vacuum"):
        open_source(delta)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(UserError, match=r"dpbeam\[delta\]"):
        open_source(delta)
