"""The order column's cells, as keys that put a person's rows in order."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpbeam.descriptors import storage
from dpbeam.descriptors.functions import DAY, HOUR
from dpbeam.descriptors.parsing.dates import minutes_of
from dpbeam.descriptors.sequences.timeline import sort_keys
from dpbeam.evaluation.bins import ColumnBins


def times_of(bins: ColumnBins, cells: pa.Array, typed: bool) -> pa.Array:
    """Numbers, seconds, declared ranks or padded texts. Null where a cell has no place in time."""
    column = bins.column
    if binned := column.binned:
        times = bins.amounts(cells, typed)
        if not binned.is_number:  # dates are read in days, and times of day in hours
            times = times * (HOUR if binned.period else DAY)
        elif binned.period:
            times = minutes_of(times)
        return pa.array(times, mask=~np.isfinite(times))
    texts, places = storage.distinct_cells(cells, trim=True)
    blank = bins.read(texts, typed).codes == bins.size - 1
    if declared := column.attributes[0].ordered:
        (ranks,) = column.encode(texts)
        return pa.array(ranks.astype(float), mask=blank | (ranks >= declared)).take(places)
    return pc.if_else(blank, None, sort_keys(texts)).take(places)
