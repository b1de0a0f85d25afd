"""Runs a job, in memory or on files, and collects everything that leaves it."""

import contextlib
import io
import os
import re
import shutil
import tempfile
import time
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa

from dpbeam.audit import watching
from dpbeam.audit.inputs import Form, is_typed, saved, with_metadata
from dpbeam.audit.patching import wrapping
from dpbeam.descriptors.header import Header
from dpbeam.errors import UserError
from dpbeam.formats.files import LocalFiles
from dpbeam.formats.options import ReadOptions
from dpbeam.formats.registry import format_by_name
from dpbeam.formats.sink import ledger_path_of
from dpbeam.formats.source import Source
from dpbeam.privacy.ledger import Ledger
from dpbeam.transforms import LocalRunner

_PROGRESS = re.compile(r"^[^\n:]+: \d+%\n", re.MULTILINE)
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
_CHUNKS = 5
_CLOCK_SLACK = 60 * 10**9
"""In nanoseconds: a file system may keep a time of its own."""
_READ_BACK = ("csv", "tsv", "parquet", "jsonl", "xlsx")


@dataclass
class Outcome:
    published: dict[str, bytes] = field(default_factory=dict)
    """By a name for each thing that left the job."""
    ledger: Ledger | None = None
    rows: pa.Table | None = None
    refusal: UserError | None = None


def _contents(value: Any, holders: tuple[int, ...] = ()) -> Iterator[bytes]:
    """All that can be reached from an object, private attributes too, as a pickle would hold it."""
    parts: Any = ()
    if id(value) in holders:
        return
    if isinstance(value, pa.Table | pa.RecordBatch):
        parts = value.schema.to_string(truncate_metadata=False), value.to_pandas()
    elif isinstance(value, pd.DataFrame):
        kinds = [list(getattr(dtype, "categories", [str(dtype)])) for dtype in value.dtypes]
        parts = list(value), kinds, value.attrs, pd.util.hash_pandas_object(value).to_numpy()
    elif isinstance(value, np.ndarray):
        parts = value.shape, value.tolist() if value.dtype == object else value.tobytes()
    elif isinstance(value, pa.Array | pa.ChunkedArray):
        parts = value.to_pylist()
    elif isinstance(value, Mapping):
        parts = value.items()
    elif isinstance(value, set | frozenset):
        parts = sorted(value, key=repr)
    elif isinstance(value, list | tuple):
        parts = value
    elif hasattr(value, "__dict__") and not isinstance(value, type):
        parts = vars(value).items()
    else:
        yield value if isinstance(value, bytes) else _ADDRESS.sub("", ascii(value)).encode()
    for part in parts:
        yield from _contents(part, (*holders, id(value)))


@contextlib.contextmanager
def _overhearing(folder: Path | None = None) -> Iterator[Outcome]:
    """Adds what is printed, logged, warned of and refused, and files left outside `folder`."""
    outcome, printed, told = Outcome(), io.StringIO(), io.StringIO()
    with (
        warnings.catch_warnings(record=True) as warned,
        contextlib.redirect_stdout(printed),
        contextlib.redirect_stderr(told),
        mock.patch.dict(os.environ, DPBEAM_DEBUG="1"),  # or the command hides what workers tell
        watching.logs() as logged,
        watching.writes() as written,
    ):
        warnings.simplefilter("always")
        try:
            yield outcome
        except UserError as error:
            outcome.refusal = error
            cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
            outcome.published["the refusal"] = ascii((str(error), vars(error), cause)).encode()
    # A library's notices, such as those at its first import, tell nothing of the table.
    ours = [
        str(w.message)
        for w in warned
        if w.category is RuntimeWarning
        or (
            w.filename.startswith(watching.PACKAGE)
            and not issubclass(w.category, DeprecationWarning)
        )
    ]
    outcome.published |= {
        "the Python warnings": ascii(sorted(ours)).encode(),
        "the log": ascii(sorted(logged)).encode(),
        "what is printed": ascii(printed.getvalue()).encode(),
        "standard error": ascii(_PROGRESS.sub("", told.getvalue())).encode(),
    }
    for path in sorted(filter(Path.is_file, written)):
        if not (folder and path.is_relative_to(folder)):
            outcome.published[f"the file {path}"] = path.read_bytes()


def in_memory(call: Callable[[Any], Any], header: Header, table: pa.Table, form: Form) -> Outcome:
    """The cells of an untyped table go in as Python objects, which are read like those of a CSV."""
    if form.several:
        table = pa.Table.from_batches(table.to_batches(1 + len(table) // _CHUNKS), table.schema)
    given = with_metadata(table) if is_typed(header) else table.to_pandas().astype(object)
    if isinstance(given, pd.DataFrame):
        given.attrs["rows"] = len(table)
    with _overhearing() as outcome:
        result = call(given)
        parts = result._asdict() if hasattr(result, "_asdict") else {"data": result}
        parts.pop("measures", None)  # exact, and said to be for the steward alone
        outcome.published |= {f"the {n}": b"|".join(_contents(part)) for n, part in parts.items()}
        outcome.ledger, rows = parts.get("ledger"), parts.get("data")
        if isinstance(rows, pd.DataFrame):
            rows = pa.Table.from_pandas(rows.astype("string"), preserve_index=False)
        outcome.rows = rows if isinstance(rows, pa.Table) else None
    return outcome


def _bytes_of(path: Path) -> bytes:
    if path.suffix != ".xlsx":
        return path.read_bytes()
    with zipfile.ZipFile(path) as archive:  # without the time at which it was written
        return b"".join(archive.read(n) for n in archive.namelist() if n != "docProps/core.xml")


def _read_back(output: str) -> pa.Table | None:
    format = format_by_name(output)
    if not output.endswith("/") and not (format and format.name in _READ_BACK):
        return None
    try:
        source = Source.open(LocalFiles(), output, ReadOptions(header_rows=1))
        batches = list(source.batches(source.header.names))
    except UserError:  # such as JSON Lines without a line
        return None
    return pa.Table.from_batches(batches) if batches else pa.table({})


def _stamps(folder: Path) -> dict[Path, tuple[int, int]]:
    return {path: (path.stat().st_mode, path.stat().st_mtime_ns) for path in folder.rglob("*")}


def on_files(
    command: Callable[[str, str], str], header: Header, table: pa.Table, form: Form, folder: Path
) -> Outcome:
    """`command` is given the input and a folder for all its outputs, and returns the main one.

    Whatever it leaves there, beside its input or among the temporary files counts as published.
    """
    metrics: list[str] = []

    def run_pipeline(original: Callable[..., Any], *arguments: Any) -> Any:
        result = original(*arguments)
        for own in result.metrics().query().values():
            metrics.extend(f"{metric.key} {metric.attempted}" for metric in own)
        return result

    root, output = folder / "run", None
    shutil.rmtree(root, ignore_errors=True)
    for name in ("in", "out", "tmp"):
        (root / name).mkdir(parents=True)
    with saved(table, header, form, root / "in") as input:
        before, start = _stamps(root), time.time_ns() - _CLOCK_SLACK
        with (
            watching.descriptors() as unseen,
            _overhearing(root) as outcome,
            wrapping(LocalRunner, "run_pipeline", run_pipeline),
            mock.patch.object(tempfile, "tempdir", str(root / "tmp")),
        ):
            output = command(str(input), str(root / "out"))
    outcome.published["the Beam metrics"] = ascii(sorted(metrics)).encode()
    outcome.published["what native code prints"] = bytes(unseen)
    entries, now = [], range(start, time.time_ns() + _CLOCK_SLACK)
    for path, stamp in sorted(_stamps(root).items()):
        name = path.relative_to(root).as_posix().removeprefix("out/")
        if path.is_file() and stamp != before.get(path):
            outcome.published[f"the file {name}"] = _bytes_of(path)
        if path not in before:
            keys = os.listxattr(path) if hasattr(os, "listxattr") else []
            extended = [(key, os.getxattr(path, key)) for key in keys]
            entries.append((name, stamp[0], "now" if stamp[1] in now else stamp[1], extended))
    outcome.published["the names and attributes of files"] = ascii(entries).encode()
    if output and Path(ledger_path_of(output)).exists():
        outcome.ledger = Ledger.from_json(Path(ledger_path_of(output)).read_text("utf-8"))
        outcome.rows = _read_back(output)
    return outcome
