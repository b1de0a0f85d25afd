"""Refuses a table that the anonymiser would misread: its people, or its dates."""

from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa

from dpbeam.algorithms.anonymizing.roles import Roles
from dpbeam.descriptors import storage
from dpbeam.descriptors.axes import texts_of
from dpbeam.descriptors.header import Header
from dpbeam.descriptors.identifiers import FEW_VALUES, MANY_ROWS, Suspect, repeats_message, suspects
from dpbeam.descriptors.parsing.cells import Cells
from dpbeam.errors import UserError
from dpbeam.privacy.hashing import hash_texts

_SAMPLE_ROWS = 10_000
Reading = Callable[[list[str]], Iterable[pa.RecordBatch]]
"""Reads the named columns of a whole table."""


def _hashes(suspect: Suspect, batch: pa.RecordBatch) -> np.ndarray:
    texts, places = storage.distinct_cells(storage.column_of(batch, suspect.field.name), trim=True)
    return hash_texts(texts.fill_null(""))[places[suspect.identifying(Cells(texts))[places]]]


def check_one_row_each(roles: Roles, table: Header, read: Reading | None) -> None:
    """Refuses to take each row for a person where a column may show that people have several.

    `table` has all the columns. Without `read`, a column's name alone decides. The count is exact,
    so safe mode gives no `read`.
    """
    found = [] if roles.person_id is not None else suspects(table, roles.schema)
    if read is None:
        if name := next((suspect.field.name for suspect in found if suspect.named), None):
            raise UserError(
                f"Column {name!r} may identify people, and this job cannot check that each has one "
                f"row. If it tells whose row it is, pass --person-id {name!r}, which costs nothing "
                "where none repeats. If it does not, declare its type in a schema, as in "
                f"`columns: {{{name}: {{type: category}}}}`."
            )
        return
    hashes = {suspect: [np.zeros(0, np.uint64)] for suspect in found}
    for batch in read([suspect.field.name for suspect in found]) if found else ():
        for suspect, own in hashes.items():
            own.append(_hashes(suspect, batch))
    for suspect, own in hashes.items():
        repeats = np.unique(np.concatenate(own), return_counts=True)[1] - 1
        if repeats.clip(max=MANY_ROWS).sum() > (0 if suspect.named else FEW_VALUES * MANY_ROWS):
            raise UserError(repeats_message(suspect.field.name))


def check_day_first(roles: Roles, batches: Iterable[pa.RecordBatch]) -> None:
    """Safe mode reads a date day first unless told otherwise, and refuses a table that belies that.

    The first rows may only refuse the job. They never change how a cell is read.
    """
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
