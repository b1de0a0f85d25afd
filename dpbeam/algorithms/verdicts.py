"""Warnings for the steward about what could not be learnt. They rest on noisy figures alone."""

import re
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from dpbeam.algorithms.type_inference import Evidence
from dpbeam.descriptors.binned_columns import BinnedColumn, NumberColumn
from dpbeam.descriptors.category_column import CategoryColumn
from dpbeam.descriptors.column import Column
from dpbeam.privacy.thresholding import Threshold

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid|ssn|mrn)($|[\W_]))|[a-z]I[dD]$")
_SMALL_TABLE = 10
"""A table is too small if a value must fill over a tenth of it to be found."""


def about(number: float) -> str:
    """Two significant digits: a noisy figure should not look exact."""
    return f"{int(float(f'{max(number, 0):.2g}')):,}"


def is_named_like_an_id(name: str) -> bool:
    return bool(_ID_NAME.search(name))


def _repeats(name: str) -> str:
    return (
        f"The id in {name!r} seems to repeat, and each row is protected on its own. If it names a "
        f"person, pass --person-id {name!r}."
    )


def on_repeats(name: str, repeats: int, sigma: float, rows: int) -> Iterator[str]:
    if repeats > max(4 * sigma, 0.01 * rows):
        yield _repeats(name)


def on_values(
    column: Column,
    evidence: Evidence,
    distinct: int,
    sigma: float,
    rows: int,
    threshold: int,
    *,
    by_row: bool,
    is_last: bool,
) -> Iterator[str]:
    """`is_last` says that no later stage will look for more values."""
    filled = evidence.rows("text", "code", "number", "moment") or rows - evidence.rows("blank")
    is_category = isinstance(column, CategoryColumn)
    could_be_id = is_category or (isinstance(column, NumberColumn) and column.is_integer)
    if could_be_id and distinct > max(4 * sigma, 0.9 * filled - 3 * sigma, 0.6 * filled):
        yield (
            f"Column {column.name!r} looks like an identifier: nearly every value is unique, so "
            "none of them was kept. Leave it out with --exclude, or declare it as type: id."
        )
    elif (
        could_be_id
        and by_row
        and is_named_like_an_id(column.name)
        and max(4 * sigma, 100) < distinct < 0.9 * filled - 4 * sigma
    ):
        yield _repeats(column.name)
    elif not is_last:
        return
    elif is_category and evidence.values and filled > 0:
        lost = filled - sum(evidence.values.values())
        if lost > max(0.1 * filled, 3 * threshold):
            yield (
                f"In column {column.name!r}, about {lost / filled:.0%} of cells hold values too "
                f"rare to keep (under about {about(threshold)} rows each). Declare its values in a "
                "schema to keep them."
            )
    elif is_category and filled > 3 * threshold:
        yield (
            f"No value of column {column.name!r} is common enough to keep (about "
            f"{about(threshold)} rows). Declare its values in a schema, or leave it out."
        )


def on_lost(columns: Iterable[Column], counts: Mapping[str, np.ndarray]) -> Iterator[str]:
    """After a second search, from each attribute's noisy counts of rows."""
    for column in columns:
        if isinstance(column, CategoryColumn) and not column.is_free_text:
            lost = counts[column.name][column.other] / max(counts[column.name].sum(), 1)
            if lost > 0.1:
                yield (
                    f"In column {column.name!r}, about {min(lost, 1):.0%} of cells hold values too "
                    "rare to keep. Declare its values in a schema, or leave it out."
                )


def on_table(
    columns: list[Column], rows: int, values: Threshold | None, unit: str
) -> Iterator[str]:
    if values and rows < _SMALL_TABLE * values.threshold:
        yield (
            f"The table is too small for this budget: it has roughly {about(rows)} {unit}, and a "
            "value "
            f"needs about {about(values.threshold)} to be found. Declare types, ranges and values "
            "in a schema (which is free), keep fewer columns, or raise epsilon."
        )
    if lost := [c.name for c in columns if isinstance(c, BinnedColumn) and not c.scale]:
        yield (
            f"No range could be learnt for {', '.join(map(repr, lost))}, so the output has no "
            "values there. Declare min and max in a schema."
        )
