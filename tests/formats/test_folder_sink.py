import itertools

import pyarrow as pa
import pytest

from dpbeam.descriptors.header import Header
from dpbeam.errors import UserError
from dpbeam.formats.files import LocalFiles
from dpbeam.formats.folder_sink import FolderSink, table_paths
from dpbeam.formats.options import WriteOptions
from tests.made_up import open_source

BATCH = pa.record_batch({"n": [1, 2]})


class Failing(LocalFiles):
    """Its renames fail once, after so many."""

    def __init__(self, after):
        self.left = after

    def rename(self, source, target):
        self.left -= 1
        if self.left == -1:
            raise OSError("gone")
        super().rename(source, target)


def staged(folder, names=("a", "b"), files=None, shards=False, **options):
    like = dict.fromkeys(names, Header(()))
    files, options = files or LocalFiles(), WriteOptions(**options)
    sink = FolderSink.open(files, str(folder), options, like, shards=shards)
    sink.destination.check([])
    return sink, [[own.write_part(BATCH) for _ in range(2)] for own in sink.tables.values()]


def write(folder, ledger="first", **options):
    sink, parts = staged(folder, **options)
    sink.commit(parts, ledger)
    sink.destination.discard()


def held(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*"))


def test_each_form_replaces_the_other_only_with_overwrite(tmp_path):
    write(out := tmp_path / "out", shards=True, format="parquet")
    assert held(out)[2:5] == ["a", *(f"a/part-0000{n}-of-00002.parquet" for n in (0, 1))]
    assert table_paths(LocalFiles(), str(out), "ac") == {"a": f"{out}/a/"}
    with pytest.raises(UserError, match="--overwrite"):
        write(out)
    write(out, "second", overwrite=True)
    assert held(tmp_path) == [
        "out",
        *(f"out/{name}" for name in ("_SUCCESS", "_privacy.json", "a.csv", "b.csv")),
    ]
    assert (out / "a.csv").read_text() == "n\n1\n2\n1\n2\n"
    (out / "notes.csv").write_text("mine")
    with pytest.raises(UserError, match=r"other files, such as notes\.csv"):
        write(out, overwrite=True)


@pytest.mark.parametrize("shards", [False, True])
def test_a_commit_that_stops_anywhere_is_not_complete_and_can_be_retried(tmp_path, shards):
    for after in itertools.count():
        write(out := tmp_path / str(after), format="jsonl")
        sink, parts = staged(out, files=Failing(after), shards=shards, overwrite=True)
        try:
            sink.commit(parts, "second")
            break
        except UserError:
            assert not {"_SUCCESS", "a.jsonl", "b.jsonl"} & {*held(out)}
        sink.commit(parts, "second")
        assert (out / "_privacy.json").read_text() == "second"
        assert len(list(out.rglob("*.csv"))) == 2 + 2 * shards and (out / "_SUCCESS").exists()
    assert after >= 5


def test_a_table_that_cannot_be_finished_releases_none(tmp_path):
    sink, parts = staged(tmp_path / "out")
    with pytest.raises(UserError, match="no batch to write"):
        sink.commit([parts[0], []], "first")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "names",
    [["../a"], ["a\\b"], [".a"], ["a."], [""], ["NUL"], ["_success"], ["a" * 300], ["a", "A"]],
)
def test_names_that_are_unsafe_or_clash_are_refused(tmp_path, names):
    with pytest.raises(UserError, match="Rename"):
        staged(tmp_path / "out", names)


def test_a_folder_of_tables_is_not_read_as_more_people(tmp_path):
    write(tmp_path / "data" / "out")
    (tmp_path / "data" / "real.csv").write_text("n\n1\n")
    with pytest.raises(UserError, match="is a dpbeam release"):
        open_source(tmp_path / "data")
