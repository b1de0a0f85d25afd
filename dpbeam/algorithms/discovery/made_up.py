"""Made-up rows that fit a header and a schema, to rehearse a job on. No real row is read."""

import dataclasses
import datetime
import math
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from dpbeam.algorithms.discovery.binning import evenly_binned
from dpbeam.descriptors import storage
from dpbeam.descriptors.columns.base import Column
from dpbeam.descriptors.columns.temporal import EPOCH
from dpbeam.descriptors.dataset import DatasetDescriptor, batch_of_codes
from dpbeam.descriptors.evidence import Evidence
from dpbeam.descriptors.header import Header
from dpbeam.descriptors.profile import ColumnProfile, profiles_of
from dpbeam.descriptors.schema import Schema

_VALUES, _BINS, _KINDS_OF_PEOPLE, _BATCH_ROWS = 10, 16, 6, 100_000
_A_DAY = (datetime.date(2020, 1, 1) - EPOCH).days
_RANGES = {
    "date": (_A_DAY, 365),
    "datetime": (_A_DAY, 365),
    "time": (0, 23),
    "duration": (0, 10**6),
}


def _column(profile: ColumnProfile, separator: str | None) -> Column:
    spec = profile.spec
    if spec.type == "float" and spec.decimals is None:
        profile = dataclasses.replace(profile, spec=dataclasses.replace(spec, decimals=2))
    column = Evidence(profile, separator).column()
    if column.values is not None and profile.needs_values:
        word = "answer " if storage.is_text(column.stored) else ""
        return column.with_values({f"{word}{number}": 1 for number in range(1, _VALUES + 1)})
    if not column.binned:
        return column
    start, width = _RANGES.get(spec.type or "", (0, 100))
    low = (
        min(start, (math.inf if spec.max is None else spec.max) - 1)
        if spec.min is None
        else spec.min
    )
    high = spec.max if spec.max is not None else max(start + width, low + 1)
    return evenly_binned(column.binned, low, high, (_BINS, _BINS))


def made_up_rows(
    header: Header, schema: Schema, rows: int, seed: int = 0
) -> Iterator[pa.RecordBatch]:
    """Values fall off as 1/rank, and a few kinds of people tie the columns together."""
    columns = tuple(_column(q, header.separator) for q in profiles_of(header, schema))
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
