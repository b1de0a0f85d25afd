"""Safe mode reads a date day first unless told otherwise, and refuses a table that belies that."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from dpbeam.algorithms.anonymizing.roles import Roles
from dpbeam.descriptors import storage
from dpbeam.descriptors.axes import texts_of
from dpbeam.descriptors.parsing.cells import Cells
from dpbeam.errors import UserError

_SAMPLE_ROWS = 10_000


def check_day_first(roles: Roles, batches: Iterable[pa.RecordBatch]) -> None:
    """The first rows may only refuse the job. They never change how a cell is read."""
    names = [
        name
        for name in roles.names
        if (name == roles.time_column or roles.schema.spec(name).type in ("date", "datetime"))
        and not roles.schema.spec(name).format
        and storage.is_text(roles.field(name).stored)
    ]
    counts, rows = {name: np.zeros(4, np.int64) for name in names}, 0
    for batch in batches if names else ():
        batch = batch.slice(0, _SAMPLE_ROWS - rows)
        for name, own in counts.items():
            cells = Cells(texts_of(storage.column_of(batch, name)).drop_null())
            dmy, mdy = cells.quantity("dmy"), cells.quantity("mdy")
            day, month = ~np.isnan(dmy), ~np.isnan(mdy)
            own += np.sum([day | month, (day | month) & (dmy != mdy), day, month], axis=1)
        if (rows := rows + len(batch)) == _SAMPLE_ROWS:
            break
    for name, (dates, order_matters, day_first, month_first) in counts.items():
        if 2 * order_matters > dates and month_first >= day_first:
            raise UserError(
                f"The dates of {name!r} may be month first. Declare the column in a schema, with a "
                "format such as '%m/%d/%Y' or '%d/%m/%Y'."
            )
