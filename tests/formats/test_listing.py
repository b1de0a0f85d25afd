"""Each person is read once, from a disk and from an object store alike."""

import gzip
import io
import os
from unittest.mock import Mock

import boto3
import moto
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions

from dpbeam import UserError
from dpbeam.formats.options import ReadOptions, WriteOptions
from dpbeam.formats.sink import Sink
from dpbeam.formats.source import Source
from dpbeam.transforms.filesystems import locate


def parquet(rows, columns=1):
    table = pa.table({f"c{n}": pa.array(range(rows), pa.int64()) for n in range(columns)})
    pq.write_table(table, out := io.BytesIO())
    return out.getvalue()


class Store:
    def __init__(self, root):
        self.root = root

    def put(self, *names, content=None):
        for name in names:
            files, path = locate(self.root + name)
            with files.create(path) as out:
                out.write(content or (parquet(3) if name.endswith("parquet") else b"a,b\n1,2\n"))

    def open(self, pattern):
        return Source.open(*locate(self.root + pattern), ReadOptions(header_rows=1))

    def names(self, pattern):
        return [info.path.removeprefix(self.root) for info in self.open(pattern).infos]


@pytest.fixture
def disk(tmp_path):
    return Store(f"{tmp_path}/")


@pytest.fixture(params=["disk", "s3"])
def store(request, disk, monkeypatch):
    if request.param == "disk":
        yield disk
        return
    monkeypatch.delenv("AWS_ENDPOINT_URL", raising=False)
    monkeypatch.setattr(FileSystems, "_pipeline_options", PipelineOptions([]))
    with moto.mock_aws():
        client = boto3.client("s3", "us-east-1")
        client.create_bucket(Bucket="bucket")
        # Beam would spend most of a second on a new client for each request.
        monkeypatch.setattr(boto3.session, "Session", lambda: Mock(client=lambda **_: client))
        yield Store("s3://bucket/")


def test_folders_and_globs_pass_over_what_is_hidden(store):
    shown = ["in/a.csv", "in/x/b.csv", "in/x/y/c.csv"]
    store.put(*shown, "in/_temporary/0/a.csv", "in/.trash/a.csv", "in/x/.b.csv", "in/~$a.csv")
    store.put("inner/d.csv", "odd[1]/e.csv", "odd1/f.csv", "odd[1]/_temporary/e.csv")
    for pattern, names in {
        "in": shown,
        "in/": shown,
        "in/**": shown,
        "in/**/*.csv": shown,
        "in/**/**/*.csv": shown,
        "in/*.csv": shown[:1],
        "in/*/*.csv": shown[1:2],
        "in/*/": shown[1:2],
        "i?/[a-b].csv": shown[:1],
        "in/_temporary/": ["in/_temporary/0/a.csv"],
        "i?/_temp*/*/*.csv": ["in/_temporary/0/a.csv"],
        "odd[1]": ["odd[1]/e.csv"],
    }.items():
        assert store.names(pattern) == names, pattern
    with pytest.raises(UserError, match="must stand alone"):
        store.open("in/**.csv")


@pytest.mark.parametrize(
    ("log", "kind"),
    [
        ("_delta_log/00000000000000000000.json", "Delta"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/v2.metadata.json", "Iceberg"),
        ("metadata/00001-0b1c2d3e-0000-4000-8000-123456789abc.metadata.json", "Iceberg"),
    ],
)
def test_a_lakes_files_are_refused_however_they_are_reached(store, log, kind):
    store.put(f"all/t/{log}", "all/t/p.parquet", "all/t/data/y=1/p.parquet", "all/u/p.parquet")
    for pattern in ("all", "all/t", "all/t/p*.parquet", "all/*/*.parquet", "all/t/data/y=1/"):
        words = f"all/t/ is an? {kind} table.*{'Name that folder' if kind == 'Delta' else 'Export'}"
        is_read = (kind, pattern) == ("Delta", "all/t")
        with pytest.raises(UserError, match="log of the Delta table" if is_read else words):
            store.open(pattern)
    assert store.names("all/[u]/*") == ["all/u/p.parquet"]


def test_a_release_is_read_alone_and_never_among_other_tables(store):
    shards = ["b/out/part-00000-of-00002.csv", "b/out/part-00001-of-00002.csv"]
    store.put("a/real.csv", "a/out.csv", "a/out.csv.privacy.json", "b/real.csv")
    store.put(*shards, content=b"a,b\n" + b"1,2\n" * 1_000)
    store.put("b/out/_privacy.json", "b/out/_SUCCESS")
    for pattern in ("a", "a/*.csv", "b", "b/**/*.csv", "?/**/*o*.csv"):
        with pytest.raises(UserError, match=r"out(\.csv|/) is a dpbeam release"):
            store.open(pattern)
    assert store.names("a/out.csv") == store.names("a/out*") == ["a/out.csv"]
    assert store.names("b/out") == store.names("b/*/*.csv") == shards
    assert store.names("?/real*") == ["a/real.csv", "b/real.csv"]


def test_an_output_that_the_next_run_would_read_is_refused(store):
    store.put("in/a.csv")

    def write(pattern, output):
        return Sink.open(*locate(store.root + output), WriteOptions(), like=store.open(pattern))

    for paths in [
        ("in", "in/o.csv"),
        ("in/", "in/o/"),
        ("in/*.csv", "in/o.csv"),
        ("*/*.csv", "o/"),
    ]:
        with pytest.raises(UserError, match="next run would read it"):
            write(*paths)
    for paths in [("in", "in2/o.csv"), ("in", "in/_o/"), ("in/a*", "in/o.csv"), ("in/*", "in/o/")]:
        write(*paths).destination.check([])


def test_copies_are_refused_but_not_files_that_are_alike_by_chance(store):
    long = b"a,b\n" + b"1,2\n" * 20_000
    store.put("copy/a.csv", "copy/a (1).csv", "near/a.csv", "packed/a.csv", content=long)
    store.put("near/b.csv", content=long[:-2] + b"3\n")
    store.put("packed/a.csv.gz", content=gzip.compress(long))
    store.put("tiny/a.csv", "tiny/b.csv")
    store.put("empty/a.parquet", "empty/b.parquet", content=parquet(0, columns=30))
    for pattern in ("copy", "packed"):
        with pytest.raises(UserError, match="is a copy of"):
            store.open(pattern)
    assert [len(store.names(pattern)) for pattern in ("near", "tiny", "empty")] == [2, 2, 2]


def test_a_file_with_several_names_is_read_once(disk, tmp_path):
    disk.put("in/2024/a.csv", "elsewhere/b.csv", "outside.csv")
    os.link(tmp_path / "in/2024/a.csv", tmp_path / "in/hard.csv")
    links = {
        "soft.csv": "2024/a.csv",
        "latest": "2024",
        "more": "../elsewhere",
        "up": "..",
        "me": ".",
    }
    for name, target in links.items():
        (tmp_path / "in" / name).symlink_to(target)
    (tmp_path / "elsewhere/back").symlink_to("../in")
    assert disk.names("in") == disk.names("in/**/*.csv") == ["in/2024/a.csv", "in/more/b.csv"]
    (tmp_path / "alias").symlink_to("in")
    with pytest.raises(UserError, match="next run would read it"):
        Sink.open(*locate(tmp_path / "alias/o.csv"), WriteOptions(), like=disk.open("in"))


def test_no_spelling_of_an_input_is_written_to(store):
    store.put("in/a.csv")
    for output in ("in//a.csv", "in/./a.csv", "in/../in/a.csv"):
        sink = Sink.open(*locate(store.root + output), WriteOptions(overwrite=True))
        with pytest.raises(UserError, match="would overwrite the input"):
            sink.destination.check([store.root + "in/a.csv"])


def test_a_folder_of_shards_is_replaced_only_when_told(store):
    def release(shards, **options):
        sink = Sink.open(*locate(store.root + "x[1]/o/"), WriteOptions(format="csv", **options))
        sink.destination.pledge("")
        sink.commit([sink.write_part(pa.record_batch({"n": [n]})) for n in range(shards)], "{}")
        sink.destination.discard()
        return len(sink.destination.files.under(store.root))

    assert (release(3), release(1, overwrite=True)) == (5, 3)
    with pytest.raises(UserError, match="--overwrite"):
        release(2)
