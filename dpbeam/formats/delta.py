"""A Delta table: the files that hold its live rows, in one version."""

import contextlib
import posixpath
import re
import shutil
import tempfile
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from dpbeam.descriptors.header import Header
from dpbeam.descriptors.unicode import nfc
from dpbeam.errors import UserError
from dpbeam.formats.files import Files, LocalFiles

LOG = "_delta_log/"
_READABLE = {"timestampNtz", "v2Checkpoint", "vacuumProtocolCheck", "typeWidening", "columnMapping"}
_EXPORT = "Export its current rows to Parquet in another folder, and read those."


class Version(NamedTuple):
    header: Header
    partitions: dict[str, dict[str, Any]]
    """Each live file's path, with its values of the partition columns."""


@contextlib.contextmanager
def _local_log(files: Files, folder: str) -> Iterator[str]:
    """A remote log is fetched as the rows will be, so that one set of credentials serves both."""
    if isinstance(files, LocalFiles):
        yield folder
        return
    with tempfile.TemporaryDirectory() as own:
        for info in files.under(folder + LOG):
            copy = posixpath.join(own, info.path[len(folder) :])
            with files.open(info.path) as stream, LocalFiles().create(copy) as out:
                shutil.copyfileobj(stream, out)
        yield own


def _check_features(table: Any, folder: str) -> None:
    unknown = {*(table.protocol().reader_features or ())} - _READABLE
    if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
        unknown.add("columnMapping")
    if unknown:
        raise UserError(
            f"The Delta table {folder} uses {' and '.join(sorted(unknown))}, which dpbeam cannot "
            f"read. {_EXPORT}"
        )


def read_version(files: Files, folder: str, number: int | None) -> Version:
    """The latest, if `number` is None. `folder` ends in a slash."""
    try:
        import deltalake
    except ImportError:
        raise UserError(f"{folder} is a Delta table. Run: pip install 'dpbeam[delta]'") from None
    with _local_log(files, folder) as local:
        try:
            table = deltalake.DeltaTable(local)
            if number is not None and not 0 <= number <= table.version():
                raise UserError(
                    f"The Delta table {folder} has no version {number}. Its latest is "
                    f"{table.version()}."
                )
            table = table if number is None else deltalake.DeltaTable(local, number)
            _check_features(table, folder)
            schema, added = pa.schema(table.schema().to_arrow()), pa.table(table.get_add_actions())
        except UserError:
            raise
        except Exception as error:  # it has no one class, and its text may quote a statistic
            features = re.findall(r"[Ff]eature\w*\W+(?:Unknown\W+)?(\w+)['\"]", str(error))
            cause = f"it uses {features[0]}" if features else type(error).__name__
        else:
            cause = ""
    if cause:
        raise UserError(f"The log of the Delta table {folder} cannot be read ({cause}). {_EXPORT}")
    if not len(added):
        raise UserError(f"The Delta table {folder} has no rows in that version. Choose another.")
    paths = [unquote(path) for path in added["path"].to_pylist()]
    if any(path.startswith("/") or ":/" in path or ".." in path.split("/") for path in paths):
        raise UserError(f"The Delta table {folder} has files elsewhere, as a clone does. {_EXPORT}")
    is_cut = "partition" in added.column_names
    values = added["partition"].to_pylist() if is_cut else [{}] * len(paths)
    return Version(
        Header.of(pa.schema(own.with_name(nfc(own.name)) for own in schema)),
        {
            folder + path: {nfc(name): value for name, value in (own or {}).items()}
            for path, own in zip(paths, values, strict=True)
        },
    )
