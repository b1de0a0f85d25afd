"""What the formats need of a filesystem, and the local one."""

import contextlib
import math
import os
import shutil
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple, Protocol

from dpbeam.errors import UserError


class FileInfo(NamedTuple):
    path: str
    size: int
    stamp: str
    """Changes when the file does."""


def seconds_of(info: FileInfo) -> float:
    """When it was last written. A local file's stamp starts with nanoseconds."""
    first, *rest = map(int, info.stamp.split())
    return first / 1e9 if rest else first


class Files(Protocol):
    """Failures are raised as OSError."""

    def info(self, path: str) -> FileInfo | None:
        """None unless `path` is a file."""

    def under(self, folder: str, start: str = "", depth: int | None = None) -> list[FileInfo]:
        """A folder's files, in order, whose paths in it begin with `start`.

        Those more than `depth` folders down may be left out.
        """

    def open(self, path: str) -> BinaryIO: ...

    def create(self, path: str) -> contextlib.AbstractContextManager[BinaryIO]: ...

    def rename(self, source: str, target: str) -> None: ...

    def remove(self, path: str) -> None:
        """A file, or a folder with all it holds. It need not exist."""

    def identity(self, path: str) -> str:
        """The same for every name of one file. A folder's is its path, without links."""


def is_within(files: Files, path: str, folder: str) -> bool:
    return (files.identity(path) + "/").startswith(files.identity(folder).rstrip("/") + "/")


def _walk(folder: str, start: str, depth: float, above: tuple[str, ...] = ()) -> Iterator[str]:
    """Follows links, but not back to a folder that it came through, or to one that holds it."""
    real = os.path.join(os.path.realpath(folder), "")
    if depth < 0 or any(path.startswith(real) for path in above):
        return
    _, folders, names = next(os.walk(folder), ("", [], []))
    yield from (folder + name for name in names if name.startswith(start))
    for name in folders:
        if name.startswith(start):
            yield from _walk(f"{folder}{name}/", "", depth - 1, (*above, real))


class LocalFiles:
    def info(self, path: str) -> FileInfo | None:
        try:
            found = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        if not stat.S_ISREG(found.st_mode):
            return None
        return FileInfo(path, found.st_size, f"{found.st_mtime_ns} {found.st_ctime_ns}")

    def under(self, folder: str, start: str = "", depth: int | None = None) -> list[FileInfo]:
        paths = _walk(folder.rstrip("/") + "/", start, math.inf if depth is None else depth)
        return sorted(filter(None, map(self.info, paths)))

    def open(self, path: str) -> BinaryIO:
        return open(path, "rb")

    def create(self, path: str) -> BinaryIO:
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        return open(path, "wb")

    def rename(self, source: str, target: str) -> None:
        os.makedirs(os.path.dirname(target) or ".", exist_ok=True)
        os.replace(source, target)

    def remove(self, path: str) -> None:
        if os.path.isdir(path):
            shutil.rmtree(path, ignore_errors=True)
        else:
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                os.remove(path)

    def identity(self, path: str) -> str:
        # Hard links and letter case show only in the inode, which some filesystems give as 0.
        # The time tells a new file from a deleted one whose inode it was given.
        if os.path.isfile(path) and (found := os.stat(path)).st_ino:
            return f"{found.st_dev} {found.st_ino} {found.st_mtime_ns}"
        return os.path.normcase(os.path.realpath(path)).replace(os.sep, "/")


NOTHING_SPENT = (0.0, 0.0)


@contextlib.contextmanager
def explained(action: str, path: str) -> Iterator[None]:
    """Turn the system's refusal into an error with a remedy."""
    try:
        yield
    except OSError as error:
        full = error.strerror and ("space" in error.strerror or "quota" in error.strerror)
        remedy = (
            "Free some space, or write elsewhere."
            if full
            else "Check the path and its permissions."
        )
        message = f"Cannot {action} {path}: {error.strerror or error}. {remedy}"
        raise UserError(message, NOTHING_SPENT) from None


@contextlib.contextmanager
def costless() -> Iterator[None]:
    """Surrounds reading. Whether a file is broken owes nothing to noise, so it spends no budget."""
    try:
        yield
    except UserError as error:
        error.spent = NOTHING_SPENT
        raise


@dataclass(frozen=True)
class InputFile:
    """One file, as it was when the job first saw it."""

    files: Files
    info: FileInfo

    @property
    def path(self) -> str:
        return self.info.path

    def check_unchanged(self) -> None:
        if self.files.info(self.path) != self.info:
            raise UserError(
                f"{self.path} changed while the job was reading it, so nothing was released. "
                "Run again on a file that stays still."
            )

    @contextlib.contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """Every pass must see the same rows, so the file is checked again after each read."""
        with explained("read", self.path):
            self.check_unchanged()
            with self.files.open(self.path) as stream:
                try:
                    yield stream
                except UserError:
                    self.check_unchanged()
                    raise
            self.check_unchanged()

    def broken(self, what: str) -> UserError:
        """Raise this outside the `except` block: a library's own message may quote a cell."""
        return UserError(f"{self.path} is truncated or damaged: {what}. Export or copy it again.")
