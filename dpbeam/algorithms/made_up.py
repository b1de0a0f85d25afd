"""Made-up rows that fit a header and a schema, to rehearse a job on. No real row is read."""

import dataclasses
import datetime
import math
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from dpbeam.algorithms.binning import make_scale
from dpbeam.algorithms.quantiles import Pieces, Range
from dpbeam.algorithms.survey import Question, questions_for
from dpbeam.algorithms.type_inference import Evidence
from dpbeam.descriptors import storage
from dpbeam.descriptors.binned_columns import BinnedColumn, MomentColumn
from dpbeam.descriptors.category_column import CategoryColumn
from dpbeam.descriptors.column import Column
from dpbeam.descriptors.column_spec import EPOCH
from dpbeam.descriptors.dataset import DatasetDescriptor, batch_of_codes
from dpbeam.descriptors.header import Header
from dpbeam.descriptors.schema import Schema

_VALUES, _BINS, _KINDS_OF_PEOPLE, _BATCH_ROWS = 10, 16, 6, 100_000
_A_DAY = (datetime.date(2020, 1, 1) - EPOCH).days


def _column(question: Question, separator: str | None) -> Column:
    spec = question.spec
    if spec.type == "float" and spec.decimals is None:
        question = dataclasses.replace(question, spec=dataclasses.replace(spec, decimals=2))
    column = Evidence(question, {}, {}, separator, lambda warning: None).column()
    if isinstance(column, CategoryColumn) and not (spec.values or column.is_free_text):
        word = "answer " if storage.is_text(column.stored) else ""
        values = (f"{word}{number}" for number in range(1, _VALUES + 1))
        return dataclasses.replace(column, values=(*values, *column.values))
    if not isinstance(column, BinnedColumn):
        return column
    moment = isinstance(column, MomentColumn)
    start, width = (0, 100) if not moment else (0, 23) if spec.type == "time" else (_A_DAY, 365)
    low = (
        spec.min
        if spec.min is not None
        else min(start, (math.inf if spec.max is None else spec.max) - 1)
    )
    high = spec.max if spec.max is not None else max(start + width, low + 1)
    changes = {"scale": make_scale(Pieces.empty(), Range(column.scale.lattice, low, high), _BINS)}
    if isinstance(column, MomentColumn) and column.clock is not None:
        changes["clock"] = make_scale(Pieces.empty(), Range(column.clock.lattice, 0, 23), _BINS)
    return dataclasses.replace(column, **changes)  # type: ignore[arg-type]


def made_up_rows(
    header: Header, schema: Schema, rows: int, seed: int = 0
) -> Iterator[pa.RecordBatch]:
    """Values fall off as 1/rank, and a few kinds of people tie the columns together."""
    columns = tuple(_column(q, header.separator) for q in questions_for(header, schema))
    descriptor, rng, shares = DatasetDescriptor(columns), np.random.default_rng(seed), []
    for attribute in descriptor.attributes:
        unused = attribute.doubtful | attribute.replaced.keys()
        used = np.array([code not in unused for code in range(attribute.size)])
        weights = (used if used.any() else ~used) / np.arange(1, attribute.size + 1)
        weights = np.cumsum(weights * rng.lognormal(0, 1, (_KINDS_OF_PEOPLE, len(used))), axis=1)
        shares.append((weights / weights[:, -1:] + np.arange(len(weights))[:, None]).ravel())
    for first in range(0, max(rows, 1), _BATCH_ROWS):
        count = min(_BATCH_ROWS, rows - first)
        kinds = rng.integers(_KINDS_OF_PEOPLE, size=count)
        codes = [
            np.searchsorted(bounds, kinds + rng.random(count), side="right") % attribute.size
            for bounds, attribute in zip(shares, descriptor.attributes, strict=True)
        ]
        batch = batch_of_codes(list(descriptor.domain), codes, count)
        yield descriptor.decode(batch, rng, as_text=True, first_row=first)
