"""Beam's filesystems (s3://, gs://, hdfs:// and so on), as the formats want them."""

import contextlib
import os
import posixpath
import re
from collections.abc import Iterator
from typing import Any, BinaryIO

from apache_beam.io.filesystem import CompressionTypes
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions

from dpbeam.errors import UserError
from dpbeam.formats.files import FileInfo, Files, LocalFiles

_EXTRAS = {"s3": "aws", "gs": "gcp"}


def is_remote(path: str) -> bool:
    return FileSystems.get_scheme(path) is not None


def locate(path: str | os.PathLike[str]) -> tuple[Files, str]:
    """A path's filesystem, and the path as any worker must spell it."""
    path = os.fspath(path)
    if not path:
        raise UserError("The path is empty. Name a file.")
    if not is_remote(path):
        folder = path.endswith(("/", os.sep))
        absolute = os.path.abspath(os.path.expanduser(path)).replace(os.sep, "/")
        return LocalFiles(), absolute.rstrip("/") + "/" * folder or "/"
    scheme = FileSystems.get_scheme(path)
    try:
        FileSystems.get_filesystem(path)
        if scheme == "s3":
            import boto3  # noqa: F401  (Beam registers s3:// even without it)
    except (ValueError, ImportError):
        extra = _EXTRAS.get(scheme)
        remedy = f"Install apache-beam[{extra}]." if extra else "Check the scheme."
        raise UserError(f"Beam has no filesystem for {scheme}:// here. {remedy}") from None
    return BeamFiles(), path


@contextlib.contextmanager
def _as_os_errors() -> Iterator[None]:
    """Each of Beam's clients has exceptions of its own."""
    if FileSystems._pipeline_options is None:
        # A plain worker pool passes no options on, and Beam's S3 client will not start without.
        FileSystems.set_options(PipelineOptions([]))
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        details = getattr(error, "exception_details", None) or {None: error}
        cause = next(iter(details.values()))
        raise OSError(str(getattr(cause, "message", None) or cause)) from None


def _info(metadata: Any) -> FileInfo:
    # A listing may give a finer time than a look-up of the same file does.
    return FileInfo(
        metadata.path, metadata.size_in_bytes, str(int(metadata.last_updated_in_seconds))
    )


class BeamFiles:
    def info(self, path: str) -> FileInfo | None:
        with _as_os_errors():
            if path.endswith("/") or not FileSystems.exists(path):
                return None
            return _info(FileSystems.get_filesystem(path).metadata(path))

    def under(self, folder: str, start: str = "", depth: int | None = None) -> list[FileInfo]:
        prefix = f"{folder.rstrip('/')}/{start}"
        with _as_os_errors():  # Beam cannot quote a wildcard, but one matches itself
            found = FileSystems.match([re.sub(r"[*[]", "?", prefix) + "**"])[0].metadata_list
        return sorted(
            _info(m) for m in found if m.path.startswith(prefix) and not m.path.endswith("/")
        )

    def open(self, path: str) -> BinaryIO:
        with _as_os_errors():
            return FileSystems.open(path, compression_type=CompressionTypes.UNCOMPRESSED)

    @contextlib.contextmanager
    def create(self, path: str) -> Iterator[BinaryIO]:
        with (
            _as_os_errors(),
            FileSystems.create(path, compression_type=CompressionTypes.UNCOMPRESSED) as out,
        ):
            yield out

    def rename(self, source: str, target: str) -> None:
        with _as_os_errors():
            FileSystems.rename([source], [target])

    def remove(self, path: str) -> None:
        found = [info] if (info := self.info(path)) else self.under(path)
        with _as_os_errors():
            FileSystems.delete([info.path for info in found])

    def identity(self, path: str) -> str:
        return posixpath.normpath(path)
