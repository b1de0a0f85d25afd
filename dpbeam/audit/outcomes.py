"""Runs a job, in memory or on files, and collects everything that leaves it."""

import contextlib
import io
import re
import shutil
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from dpbeam.audit.patching import wrapping
from dpbeam.descriptors.header import Header
from dpbeam.errors import UserError
from dpbeam.formats.files import LocalFiles
from dpbeam.formats.options import ReadOptions
from dpbeam.formats.registry import format_by_name
from dpbeam.formats.sink import ledger_path_of
from dpbeam.formats.source import Source
from dpbeam.privacy.ledger import Ledger
from dpbeam.transforms.local_runner import LocalRunner

_PACKAGE = str(Path(__file__).parents[1])
_PROGRESS = re.compile(r"^[^\n:]+: \d+%\n", re.MULTILINE)
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
_READ_BACK = ("csv", "tsv", "parquet", "jsonl", "xlsx")


@dataclass
class Outcome:
    published: dict[str, bytes] = field(default_factory=dict)
    """By a name for each thing that left the job."""
    ledger: Ledger | None = None
    rows: pa.Table | None = None
    refusal: UserError | None = None


def is_typed(header: Header) -> bool:
    return any(own.stored is not None for own in header.fields)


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
def _overhearing() -> Iterator[Outcome]:
    """Adds what is printed, warned of and refused."""
    outcome, printed = Outcome(), io.StringIO()
    with (
        warnings.catch_warnings(record=True) as warned,
        contextlib.redirect_stdout(printed),
        contextlib.redirect_stderr(printed),
    ):
        warnings.simplefilter("always")
        try:
            yield outcome
        except UserError as error:
            outcome.refusal = error
            outcome.published["the refusal"] = ascii((str(error), error.spent)).encode()
    # A library's notices, such as those at its first import, tell nothing of the table.
    ours = [
        str(w.message)
        for w in warned
        if w.category is RuntimeWarning
        or (w.category is UserWarning and w.filename.startswith(_PACKAGE))
    ]
    outcome.published["the Python warnings"] = ascii(ours).encode()
    outcome.published["what is printed"] = ascii(_PROGRESS.sub("", printed.getvalue())).encode()


def in_memory(call: Callable[[Any], Any], header: Header, table: pa.Table) -> Outcome:
    """The cells of an untyped table go in as Python objects, which are read like those of a CSV."""
    given = table if is_typed(header) else table.to_pandas().astype(object)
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


def _write(table: pa.Table, header: Header, folder: Path) -> Path:
    if is_typed(header):
        pyarrow.parquet.write_table(table, path := folder / "table.parquet")
    else:
        options = pyarrow.csv.WriteOptions(delimiter=header.separator or ",")
        pyarrow.csv.write_csv(table, path := folder / "table.csv", options)
    return path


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


def on_files(
    command: Callable[[str, str], str], header: Header, table: pa.Table, folder: Path
) -> Outcome:
    """`command` is given the input and a folder for all its outputs, and returns the main one."""
    metrics: list[str] = []

    def run_pipeline(original: Callable[..., Any], *arguments: Any) -> Any:
        result = original(*arguments)
        for own in result.metrics().query().values():
            metrics.extend(f"{metric.key.metric} {metric.attempted}" for metric in own)
        return result

    outputs, output = folder / "out", None
    shutil.rmtree(outputs, ignore_errors=True)
    outputs.mkdir(parents=True)
    path = _write(table, header, folder)
    with _overhearing() as outcome, wrapping(LocalRunner, "run_pipeline", run_pipeline):
        output = command(str(path), str(outputs))
    outcome.published["the Beam metrics"] = ascii(sorted(metrics)).encode()
    for file in sorted(filter(Path.is_file, outputs.rglob("*"))):
        outcome.published[f"the file {file.relative_to(outputs)}"] = _bytes_of(file)
    if output and Path(ledger_path_of(output)).exists():
        outcome.ledger = Ledger.from_json(Path(ledger_path_of(output)).read_text("utf-8"))
        outcome.rows = _read_back(output)
    return outcome
