import shutil

import pytest

from dpbeam import UserError
from dpbeam.formats import watching
from dpbeam.formats.files import LocalFiles
from dpbeam.formats.options import ReadOptions


class UnsteadyFiles(LocalFiles):
    listing = "whole"

    def under(self, folder, *start, **depth):
        if self.listing == "failing":
            raise OSError(5, "Input/output error")
        return super().under(folder, *start, **depth) if self.listing == "whole" else []


class Watch:
    def __init__(self, folder):
        self.files, self.warnings = UnsteadyFiles(), []
        options = ReadOptions(on_bad_row="skip", header_rows=1)
        watched = watching.WatchedFolder(self.files, str(folder), options, self.warnings.append)
        self._arrivals = watched.arrivals(["a"])

    def new_rows(self):
        batches = (next(self._arrivals).batch for _ in range(20))
        return sum(len(batch) for batch in batches if batch is not None)


@pytest.fixture
def watch(tmp_path, monkeypatch):
    monkeypatch.setattr(watching, "_POLL_SECONDS", 0)
    monkeypatch.setattr(watching, "TICK_SECONDS", 0)
    (tmp_path / "small.csv").write_text("a,b\n1,x\n")
    (tmp_path / "large.csv").write_text("a,b\n" + "1,x\n" * 999)
    watch = Watch(tmp_path)
    assert watch.new_rows() == 1_000
    return watch


@pytest.mark.parametrize(("listing", "warnings"), [("empty", 0), ("failing", 1)])
def test_files_that_were_out_of_sight_are_not_read_again(watch, tmp_path, listing, warnings):
    watch.files.listing = listing
    assert watch.new_rows() == 0
    (tmp_path / "next.csv").write_text("a,b\n1,x\n")
    watch.files.listing = "whole"
    assert (watch.new_rows(), len(watch.warnings)) == (1, warnings)


def test_a_file_that_is_moved_linked_or_copied_is_not_read_again(watch, tmp_path):
    (tmp_path / "done").mkdir()
    moved = (tmp_path / "small.csv").rename(tmp_path / "done/small.csv")
    (tmp_path / "hard.csv").hardlink_to(moved)
    (tmp_path / "soft.csv").symlink_to(moved)
    shutil.copy(tmp_path / "large.csv", tmp_path / "copy.csv")
    assert watch.new_rows() == 0
    assert ["was read before" in warning for warning in watch.warnings] == [True] * 4


def test_a_release_is_passed_over_and_a_lake_is_refused(watch, tmp_path):
    (tmp_path / "out.csv.privacy.json").write_text("{}")
    (tmp_path / "out.csv").write_text("a,b\n2,y\n")
    assert watch.new_rows() == 0
    assert "out.csv is a dpbeam release" in watch.warnings[0]
    (tmp_path / "t/_delta_log").mkdir(parents=True)
    for name in ("t/_delta_log/0.json", "t/part.parquet"):
        (tmp_path / name).write_text("x")
    with pytest.raises(UserError, match="Delta table"):
        watch.new_rows()
