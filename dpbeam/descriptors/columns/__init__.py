"""One class for each type of column."""

from dpbeam.descriptors.columns.base import Column
from dpbeam.descriptors.columns.category import CategoryColumn
from dpbeam.descriptors.columns.duration import DurationColumn
from dpbeam.descriptors.columns.identifier import IdColumn
from dpbeam.descriptors.columns.number import NumberColumn
from dpbeam.descriptors.columns.temporal import DatetimeColumn

CLASSES: list[type[Column]] = [
    NumberColumn,
    DatetimeColumn,
    DurationColumn,
    CategoryColumn,
    IdColumn,
]


def classes_by_type() -> dict[str, type[Column]]:
    """By each type that a schema can declare."""
    return {name: own for own in CLASSES for name in own.types}
