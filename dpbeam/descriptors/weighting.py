"""Survey weights, as whole numbers under a public cap."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from dpbeam.descriptors import storage
from dpbeam.descriptors.header import Field
from dpbeam.descriptors.parsing.cells import Cells

STEPS = 1_024
"""A row at the cap counts this many times, so it multiplies every sensitivity by as much."""


@dataclass(frozen=True)
class Weighting:
    field: Field
    cap: float
    decimal_mark: str

    def encode(self, batch: pa.RecordBatch) -> np.ndarray:
        """From 0 to STEPS. A weight that is missing, unreadable or negative is 0."""
        texts, places = storage.distinct_cells(storage.column_of(batch, self.field.name), trim=True)
        weights = np.nan_to_num(Cells(texts).quantity(self.decimal_mark)).clip(0, self.cap)
        return np.rint(weights / self.cap * STEPS).astype(np.int32).take(places)
