"""What the formats need of a filesystem, and the local one."""

import contextlib
import glob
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


class Files(Protocol):
    """Failures are raised as OSError."""

    def info(self, path: str) -> FileInfo | None:
        """None unless `path` is a file."""

    def under(self, folder: str) -> list[FileInfo]:
        """Every file in a folder, at any depth."""

    def matching(self, pattern: str) -> list[FileInfo]: ...

    def open(self, path: str) -> BinaryIO: ...

    def create(self, path: str) -> contextlib.AbstractContextManager[BinaryIO]: ...

    def rename(self, source: str, target: str) -> None: ...

    def remove(self, path: str) -> None:
        """A file, or a folder with all it holds. It need not exist."""

    def identity(self, path: str) -> str:
        """The same for two spellings of one path."""


class LocalFiles:
    def info(self, path: str) -> FileInfo | None:
        try:
            found = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        if not stat.S_ISREG(found.st_mode):
            return None
        return FileInfo(path, found.st_size, f"{found.st_mtime_ns} {found.st_ctime_ns}")

    def under(self, folder: str) -> list[FileInfo]:
        paths = (os.path.join(root, name) for root, _, names in os.walk(folder) for name in names)
        return sorted(filter(None, map(self.info, paths)))

    def matching(self, pattern: str) -> list[FileInfo]:
        return sorted(filter(None, map(self.info, glob.glob(pattern, recursive=True))))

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
        return os.path.normcase(os.path.realpath(path))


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
