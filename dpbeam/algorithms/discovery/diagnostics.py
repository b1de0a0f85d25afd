"""Warnings for the steward about what could not be learnt. They rest on noisy figures alone."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from dpbeam.descriptors.columns.base import Column
from dpbeam.descriptors.evidence import Evidence
from dpbeam.descriptors.identifiers import may_identify
from dpbeam.descriptors.profile import ColumnProfile
from dpbeam.privacy.thresholding import Threshold

_SMALL_TABLE = 10
"""A table is too small if a value must fill over a tenth of it to be found."""


def about(number: float) -> str:
    """Two significant digits: a noisy figure should not look exact."""
    return f"{int(float(f'{max(number, 0):.2g}')):,}"


def on_values(column: Column, evidence: Evidence, rows: int, threshold: int) -> Iterator[str]:
    """If no later stage will look for more."""
    filled, is_category = rows - evidence.rows("blank"), column.values is not None
    if is_category and evidence.values and filled > 0:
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
        if column.values is not None and not column.makes_ids:
            lost = counts[column.name][-1] / max(counts[column.name].sum(), 1)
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
    if lost := [c.name for c in columns if c.binned and not c.binned.binning]:
        yield (
            f"No range could be learnt for {', '.join(map(repr, lost))}, so the output has no "
            "values there. Declare min and max in a schema."
        )


def on_unchecked_ids(profiles: Iterable[ColumnProfile]) -> Iterator[str]:
    """A declared type spares a column the check for repeats, which a range may not have meant."""
    for profile in profiles:
        is_declared = profile.typed_by_user and profile.spec.type == "integer"
        if is_declared and may_identify(name := profile.field.name):
            yield (
                f"{name!r} is named like an id, but is declared as a number, so nothing checked "
                f"whether it repeats. If it tells whose row it is, pass --person-id {name!r}."
            )
