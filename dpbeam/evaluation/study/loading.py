"""Finds a named dataset or opens a table, and reads it into memory."""

import posixpath
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from dpbeam.algorithms.perturbing.plan import select_columns
from dpbeam.algorithms.perturbing.settings import PerturbationConfig
from dpbeam.descriptors import storage
from dpbeam.descriptors.column_spec import DATETIMES, NUMBERS, ColumnSpec
from dpbeam.descriptors.columns.base import MISSING_MARKERS
from dpbeam.descriptors.columns.binned import INFINITIES
from dpbeam.descriptors.header import assumed_mark
from dpbeam.descriptors.parsing.cells import Cells
from dpbeam.descriptors.schema import Schema
from dpbeam.errors import UserError, did_you_mean
from dpbeam.evaluation.study.dataset import Dataset
from dpbeam.formats.registry import format_by_name
from dpbeam.pipelines.inputs import Inputs, read_schema

LABELS = {
    "adults": "income",
    "bank": "y",
    "ddos": "Label",
    "heart": "HeartDisease",
    "cmc": "method",
    "mgm": "severity",
    "cahousing": "ocean_proximity",
}
_ROW_NUMBER = "ID"
_NOT_NUMBERS = MISSING_MARKERS | INFINITIES
_READINGS = (".", ",", "dmy", "mdy", "clock")
_MAX_VALUES = 1_000
_UNREAD_SHARE = 0.1


def _named_file(name: str, folder: str) -> str:
    """`adults.csv`, or failing that `adults_anything.csv.gz`, here or in `mi_adaptive`."""
    for pattern in (f"{name}.*", f"{name}_*", f"mi_adaptive/{name}.*", f"mi_adaptive/{name}_*"):
        if found := sorted(p for p in Path(folder).glob(pattern) if format_by_name(str(p))):
            return str(found[0])
    raise UserError(
        f"There is no {name}.csv in the folder {folder}. The datasets are not part of dpbeam: "
        "pass the folder that holds them as --data-dir."
    )


def _column(
    cells: pa.ChunkedArray, spec: ColumnSpec, separator: str | None
) -> tuple[pd.Series, int]:
    """Numbers, days or hours if nearly every filled cell is one, and how many are not. Or text."""
    texts, places = storage.distinct_cells(cells.combine_chunks(), trim=True)
    words = pd.Series(texts.to_pylist(), dtype="string")
    words = words.mask(words.isin(spec.missing))
    if spec.type in (None, *NUMBERS, *DATETIMES):
        filled = (words.notna() & ~words.str.lower().isin(_NOT_NUMBERS)).to_numpy(bool)
        rows = np.bincount(places, minlength=len(texts)) * filled
        first = spec.decimal_mark or assumed_mark(separator)
        read = Cells(texts)
        readings = [read.quantity(reading, spec.format) for reading in (first, *_READINGS)]
        best = min(readings, key=lambda values: rows[np.isnan(values)].sum())
        unread = int(rows[np.isnan(best)].sum())
        if spec.type or unread <= _UNREAD_SHARE * rows.sum():
            return pd.Series(np.where(filled, best, np.nan)[places]), unread
    return words.take(places).reset_index(drop=True), 0


def _as_read(schema: Schema, frame: pd.DataFrame) -> Schema:
    """The declarations, for columns that are now floats or text."""
    specs = {}
    for name in frame:
        spec = replace(schema.spec(name), missing=(), markers=())
        if spec.type in DATETIMES:
            spec = ColumnSpec(type="float", min=spec.min, max=spec.max, nullable=spec.nullable)
        if frame[name].dtype != float and spec.type not in ("category", "boolean"):
            spec = ColumnSpec(type="category", nullable=spec.nullable)
        specs[name] = spec
    return Schema(specs, schema.origin)


def load(
    inputs: Inputs,
    label: str | None,
    data_dir: str,
    max_rows: int | None,
    seed: int,
    warn: Callable[[str], None],
    chosen: list[str] | None = None,
    exclude: list[str] | None = None,
) -> Dataset:
    """`inputs.path` is the name of a dataset, or a table. `chosen` are its --columns."""
    given = inputs.path
    is_named = given.lower() in LABELS
    if is_named:
        name, label = given.lower(), label or LABELS[given.lower()]
        inputs = replace(inputs, path=_named_file(name, data_dir))
    elif not (re.search(r"[./*]", given) or Path(given).exists()):
        raise UserError(
            f"There is no dataset {given!r}.{did_you_mean(given, LABELS)} The known ones are "
            f"{', '.join(LABELS)}. For a table of your own, give its path and --label."
        )
    elif label is None:
        raise UserError(f"Name the column of {given} that a model is to predict, with --label.")
    else:
        stem = posixpath.basename(given.rstrip("/")).split(".")[0]
        name = re.sub(r"[^\w-]+", "_", stem).strip("_")[:60] or "table"

    source, schema = inputs.open()[1], read_schema(inputs.schema_path)
    exclude = [*(exclude or ())]
    if is_named and _ROW_NUMBER in source.header.names:
        exclude.append(_ROW_NUMBER)
    # As in the source calibration, ids and free text are left out.
    config = PerturbationConfig(
        label=label, schema=schema, columns=chosen, exclude=exclude, calibration="source"
    )
    header, label = select_columns(config, source.header)
    batches = list(source.batches(header.names))
    if not sum(map(len, batches)):
        raise UserError(f"{inputs.path} has no rows. A study needs some in each class.")
    table, columns = pa.Table.from_batches(batches), {}
    for own in header.names:
        spec = replace(schema.spec(own), type="category") if own == label else schema.spec(own)
        cells, unread = _column(table[own], spec, header.separator)
        columns[own] = cells
        if unread:
            warn(f"{unread:,} cells of {own!r} are not numbers or dates, and count as blank.")
        if own != label and cells.dtype != float and cells.nunique() > _MAX_VALUES:
            raise UserError(
                f"Column {own!r} has over {_MAX_VALUES:,} different texts, which no model here can "
                "use. Leave it out with --exclude."
            )
    frame = pd.DataFrame(columns)
    if blank := int(frame[label].isna().sum()):
        warn(f"{blank:,} rows have no {label!r}, and are left out.")
    declared = _as_read(schema, frame) if inputs.schema_path else None
    return Dataset.of(name, frame.dropna(subset=label), label, declared, max_rows, seed)
