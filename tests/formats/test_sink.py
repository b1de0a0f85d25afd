import pyarrow as pa
import pytest

from dpbeam import UserError
from dpbeam.formats.files import LocalFiles
from dpbeam.formats.options import WriteOptions
from dpbeam.formats.sink import Destination, Sink
from tests.made_up import read, write


class FailingFiles(LocalFiles):
    """Fails at one rename, and notes the others."""

    def __init__(self, fail_at):
        self.fail_at, self.renamed = fail_at, []

    def rename(self, source, target):
        if len(self.renamed) == self.fail_at:
            self.fail_at = None
            raise OSError(28, "No space left on device")
        self.renamed.append(target.rsplit("/")[-1])
        super().rename(source, target)


def staged(files, path):
    sink = Sink.open(files, path, WriteOptions(format="csv"))
    return sink, [sink.write_part(pa.record_batch({"n": [n]})) for n in range(3)]


@pytest.mark.parametrize(("name", "steps"), [("t.csv", 2), ("t/", 5)])
def test_a_commit_that_fails_anywhere_shows_nothing_complete_and_can_be_retried(
    tmp_path, name, steps
):
    for fail_at in range(steps):
        files, path = FailingFiles(fail_at), f"{tmp_path}/{fail_at}/{name}"
        sink, parts = staged(files, path)
        with pytest.raises(UserError, match=r"No space left on device\. Free some space"):
            sink.commit(parts, "{}")
        assert not files.info(path + "_SUCCESS" * name.endswith("/"))
        sink.commit(parts, "{}")
        sink.commit(parts, "{}")
        assert read(path) == {"n": ["0", "1", "2"]}
        assert files.renamed[0].endswith("privacy.json")
        assert files.renamed[-1] in ("t.csv", "_SUCCESS")


def test_a_failed_commit_leaves_an_earlier_release_with_its_own_ledger(tmp_path):
    path = f"{tmp_path}/t.csv"
    sink, parts = staged(LocalFiles(), path)
    sink.commit(parts[:1], "first")
    sink, parts = staged(FailingFiles(1), path)
    with pytest.raises(UserError, match="No space"):
        sink.commit(parts, "second")
    assert (read(path), (tmp_path / "t.csv.privacy.json").read_text()) == ({"n": ["0"]}, "first")


def test_a_job_that_restarts_after_publishing_does_not_publish_again(tmp_path):
    sink, parts = staged(LocalFiles(), f"{tmp_path}/t.csv")
    sink.destination.pledge("first key")
    sink.commit(parts, "{}")
    sink.destination.pledge("first key")
    with pytest.raises(UserError, match="second draw"):
        sink.destination.pledge("second key")


def test_a_folder_written_again_keeps_no_old_shard_or_ledger(tmp_path):
    sink, parts = staged(LocalFiles(), f"{tmp_path}/out/")
    sink.commit(parts, "{}")
    write(pa.table({"n": [9]}), f"{tmp_path}/out/", format="csv")
    assert sorted(p.name for p in (tmp_path / "out").iterdir()) == [
        "_SUCCESS",
        "part-00000-of-00001.csv",
    ]


def test_places_that_would_lose_something_are_refused(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/in.csv").write_text("a\n")
    (tmp_path / "link.csv").symlink_to(tmp_path / "data/in.csv")
    for name, inputs, message in [
        ("link.csv", ["data/in.csv"], "would overwrite the input"),
        ("data/", ["data/in.csv"], "would overwrite the input"),
        ("data/", [], "holds other files"),
        ("data", [], "is a folder"),
        ("link.csv/", [], "is a file"),
        ("link.csv/under.csv", [], "Cannot write"),
    ]:
        with pytest.raises(UserError, match=message):
            Destination.at(LocalFiles(), f"{tmp_path}/{name}").check(
                f"{tmp_path}/{i}" for i in inputs
            )
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["data", "in.csv", "link.csv"]
