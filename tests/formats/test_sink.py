import itertools
import os
from pathlib import Path

import pyarrow as pa
import pytest

from dpbeam import UserError
from dpbeam.formats.files import LocalFiles
from dpbeam.formats.options import WriteOptions
from dpbeam.formats.outlets import GrowingFolder
from dpbeam.formats.sink import Destination, Sink, check_apart, ledger_path_of
from tests.made_up import read, read_csv, write

BOTH = pytest.mark.parametrize("name", ["t.csv", "t/"])


class Killed(BaseException):
    pass


class FailingFiles(LocalFiles):
    """Once armed, one change to the disk fails. After a kill, so does every later one."""

    left, error = None, None

    def _step(self):
        if self.left is not None:
            self.left -= 1
            if self.left == -1 or (self.left < 0 and isinstance(self.error, Killed)):
                raise self.error

    def create(self, path):
        self._step()
        return super().create(path)

    def rename(self, source, target):
        self._step()
        super().rename(source, target)
        self._step()  # an object store copies, and may then fail to delete

    def remove(self, path):
        self._step()
        super().remove(path)


def staged(path, cell="new", shards=3, files=None, **options):
    sink = Sink.open(files or LocalFiles(), path, WriteOptions(format="csv", **options))
    return sink, [sink.write_part(pa.record_batch({"of": [cell], "n": [n]})) for n in range(shards)]


def release(path, cell, shards=3, **options):
    """Its ledger, and a cell in each of its rows, is `cell`."""
    sink, parts = staged(path, cell, shards, **options)
    sink.commit(parts, cell)
    sink.destination.discard()


def found_at(path):
    """The ledger, whose each row is, and whether the output passes for complete."""
    ledger, place = Path(ledger_path_of(path)), Path(path)
    tables = sorted(place.glob("part-*")) if path.endswith("/") else [place] * place.exists()
    rows = [cell for table in tables for cell in read_csv(table)["of"]]
    complete = (place / "_SUCCESS" if path.endswith("/") else place).exists()
    return ledger.read_text() if ledger.exists() else None, rows, complete


def each_failure(tmp_path, name, error, earlier_shards):
    """Commits that fail at the first change to the disk, at the second, and so on to the last."""
    for step in itertools.count():
        files, path = FailingFiles(), f"{tmp_path}/{step}/{name}"
        if earlier_shards:
            release(path, "old", earlier_shards)
        sink, parts = staged(path, files=files, overwrite=bool(earlier_shards))
        files.left, files.error = step, error
        try:
            sink.commit(parts, "new")
        except (Killed, UserError) as raised:
            assert raised is error or "No space left on device. Free some" in str(raised)
            files.left = None
            yield path, sink, parts
        else:
            assert step > 8
            return


@BOTH
@pytest.mark.parametrize("earlier_shards", [0, 2, 3])
@pytest.mark.parametrize("error", [Killed(), OSError(28, "No space left on device")])
def test_wherever_a_commit_stops_rows_stand_only_beside_their_own_ledger_and_it_can_be_retried(
    tmp_path, name, earlier_shards, error
):
    for path, sink, parts in each_failure(tmp_path, name, error, earlier_shards):
        ledger, rows, complete = found_at(path)
        assert set(rows) <= {ledger}
        assert not complete or len(rows) == {"old": earlier_shards, "new": 3}[ledger]
        assert ledger or not earlier_shards
        for _ in range(2):
            sink.commit(parts, "new")
            assert found_at(path) == ("new", ["new"] * 3, True)
        assert read(path, header_rows=1)["n"] == ["0", "1", "2"]


@pytest.mark.parametrize(("shards", "left"), [(0, (None, [], False)), (1, ("old", ["old"], True))])
def test_a_file_that_cannot_be_written_leaves_what_was_there(tmp_path, shards, left):
    for path, _, _ in each_failure(
        tmp_path, "t.csv", OSError(28, "No space left on device"), shards
    ):
        assert found_at(path) == left


@BOTH
def test_an_earlier_release_is_refused_before_the_work_and_again_at_the_commit(tmp_path, name):
    sink, parts = staged(path := f"{tmp_path}/{name}")
    release(path, "old")
    for attempt in (lambda: sink.destination.check([]), lambda: sink.commit(parts, "new")):
        with pytest.raises(UserError, match="--overwrite"):
            attempt()
        assert found_at(path) == ("old", ["old"] * 3, True)


@pytest.mark.parametrize("name", ["t.csv", "t.csv.privacy.json"])
def test_rows_alone_or_a_ledger_alone_are_kept_too(tmp_path, name):
    (tmp_path / name).write_text("kept")
    with pytest.raises(UserError, match=f"{name} exists"):
        release(f"{tmp_path}/t.csv", "new")
    assert [(p.name, p.read_text()) for p in tmp_path.glob("t*")] == [(name, "kept")]


@BOTH
def test_a_commit_with_a_part_missing_changes_nothing(tmp_path, name):
    release(path := f"{tmp_path}/{name}", "old")
    sink, parts = staged(path, overwrite=True)
    os.remove(parts[1].path)
    with pytest.raises(UserError, match=r"is missing|No such file"):
        sink.commit(parts, "new")
    assert found_at(path) == ("old", ["old"] * 3, True)


def test_a_stream_replaces_a_folder_only_when_told(tmp_path):
    release(path := f"{tmp_path}/t/", "old")
    with pytest.raises(UserError, match="--overwrite"):
        GrowingFolder(staged(path)[0]).open("new")
    for cell in ("new", "newer"):
        folder = GrowingFolder(staged(path, overwrite=True)[0])
        folder.open(cell)
        folder.write(pa.record_batch({"of": [cell]}))
        assert found_at(path) == (cell, [cell], False)


def test_a_job_that_restarts_after_publishing_does_not_publish_again(tmp_path):
    sink, parts = staged(f"{tmp_path}/t.csv")
    sink.destination.pledge("first key")
    sink.commit(parts, "{}")
    sink.destination.pledge("first key")
    with pytest.raises(UserError, match="second draw"):
        sink.destination.pledge("second key")


def test_a_folder_written_again_keeps_no_old_shard_or_ledger(tmp_path):
    sink, parts = staged(f"{tmp_path}/out/")
    sink.commit(parts, "{}")
    write(pa.table({"n": [9]}), f"{tmp_path}/out/", format="csv")
    assert sorted(p.name for p in (tmp_path / "out").iterdir()) == [
        "_SUCCESS",
        "part-00000-of-00001.csv",
    ]


@pytest.mark.parametrize(
    ("name", "input", "message"),
    [
        ("link.csv", "data/in.csv", "would overwrite the input"),
        ("data/in.csv", "link.csv", "would overwrite the input"),
        ("hard.csv", "data/in.csv", "would overwrite the input"),
        ("linked/in.csv", "data/in.csv", "would overwrite the input"),
        ("data/", "hard.csv", "would overwrite the input"),
        ("linked/new.json", "data/new.json", "would overwrite the input"),
        ("new.csv", "new.csv.privacy.json", "would overwrite the input"),
        ("shards/", "shards/part-00000-of-00003.csv", "would overwrite the input"),
        ("shards/part-00000-of-00003.csv", "other.csv", "inside a folder of shards"),
        ("data/", "other.csv", "holds other files"),
        ("data", "other.csv", "is a folder"),
        ("pipe", "other.csv", "a pipe or a device"),
        ("link.csv/", "other.csv", "is a file"),
        ("link.csv/under.csv", "other.csv", "Cannot write"),
    ],
)
def test_places_that_would_lose_something_are_refused_even_with_overwrite(
    tmp_path, name, input, message
):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/in.csv").write_text("a\n")
    (tmp_path / "link.csv").symlink_to(tmp_path / "data/in.csv")
    (tmp_path / "hard.csv").hardlink_to(tmp_path / "data/in.csv")
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "linked").symlink_to(tmp_path / "data")
    release(f"{tmp_path}/shards/", "old")
    before = sorted(tmp_path.rglob("*"))
    place = Destination.at(LocalFiles(), f"{tmp_path}/{name}", overwrite=True)
    with pytest.raises(UserError, match=message):
        place.check([f"{tmp_path}/{input}"])
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    "other", ["a.csv", "A.CSV", "a.csv.privacy.json", "out/m.json", "link/a.csv"]
)
def test_two_outputs_of_one_job_are_kept_apart(tmp_path, other):
    (tmp_path / "link").symlink_to(tmp_path)
    places = [
        Destination.at(LocalFiles(), f"{tmp_path}/{n}") for n in ("a.csv", "out/", "out.csv", other)
    ]
    check_apart(places[:-1])
    with pytest.raises(UserError, match="Two outputs"):
        check_apart(places)
