"""Columns in which nearly every value is unique, by a noisy count. This is post-processing."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from dpbeam.descriptors import storage
from dpbeam.descriptors.columns.base import Column
from dpbeam.descriptors.columns.binned import BinnedColumn
from dpbeam.descriptors.columns.category import CategoryColumn
from dpbeam.descriptors.columns.number_spellings import MEASURES
from dpbeam.descriptors.evidence import Evidence
from dpbeam.descriptors.id_forms import IdForm, largest_whole
from dpbeam.descriptors.identifiers import is_named_as_key
from dpbeam.descriptors.profile import ColumnProfile

_SURE_SIGMAS, _NEARLY_ALL, _MOST = 3, 0.9, 0.6
_DENSE, _MARGIN = 20, 0.1
"""Numbers that fill a twentieth of their range are not drawn from it, but follow it."""
_RANKS = re.compile("rank|position|percentile", re.IGNORECASE)


class Distinct(NamedTuple):
    """A noisy count of a column's values."""

    values: float
    sigma: float
    rows: int


def _rows(evidence: Evidence, distinct: Distinct) -> float:
    """Those with neither a blank nor a common value, if that leaves many."""
    filled = distinct.rows - evidence.rows("blank")
    common = sorted(evidence.values.values())
    return max(filled - sum(common[-2:]), filled / 2)


def are_unique(column: Column, evidence: Evidence, distinct: Distinct) -> bool:
    (values, sigma, _), rows = distinct, _rows(evidence, distinct)
    is_able = column.values is not None or (column.is_integer and not evidence.orders_rows)
    return is_able and values > max(
        4 * sigma, _NEARLY_ALL * rows - _SURE_SIGMAS * sigma, _MOST * rows
    )


def _form_of_numbers(column: BinnedColumn, evidence: Evidence, distinct: Distinct) -> IdForm | None:
    """Amounts can be unique too. So it takes a name, a padding, or fewer repeats than by chance."""
    low, high, rows = column.binning.minimum, column.binning.maximum, _rows(evidence, distinct)
    span, own = (1 + _MARGIN) * (high - low) + 1, evidence.id_form()
    by_chance = span * -math.expm1(-(rows + distinct.sigma) / span)
    is_numbered = distinct.values - _SURE_SIGMAS * distinct.sigma > by_chance < _NEARLY_ALL * rows
    is_padded = any(shape.width for shape in evidence.shapes)
    is_amount = MEASURES.search(column.name) or _RANKS.search(column.name)
    is_id = is_named_as_key(column.name) or ((is_numbered or is_padded) and not is_amount)
    if not (is_id and column.binning and low >= 0):
        return None
    if span > _DENSE * rows:
        return replace(own, start=None) if own and is_padded else own or _like(high, column)
    unit = 10 ** max(len(str(int(span))) - 2, 0)
    start = math.ceil((low + span) / unit) * unit + 1
    has_room = start + 2 * rows < min(largest_whole(column.stored), 10 ** _width(evidence))
    return IdForm(own.pattern if own else None, start if has_room else 1)


def _like(high: float, column: BinnedColumn) -> IdForm:
    """With as many digits as most have."""
    lows, _, weights = column.pieces
    middle = lows[weights.cumsum() >= weights.sum() / 2][0]
    return IdForm.of_digits(len(str(int(middle or high))), column.stored)


def _width(evidence: Evidence) -> int:
    return max((shape.width for shape in evidence.shapes), default=0) or 18


def with_new_ids(column: Column, evidence: Evidence, distinct: Distinct) -> Column:
    """Its blanks and its common values are still modelled. It stays as it is if it has no form."""
    if evidence.profile.typed_by_user or evidence.spec.unknown is not None:
        return column
    if column.binned:
        form = _form_of_numbers(column.binned, evidence, distinct)
    else:
        is_bytes = storage.kind_of(column.stored) == "category"
        form = IdForm() if is_bytes else evidence.id_form()
    if not form:
        return column
    names = "name", "stored", "nullable", "missing", "python_type"
    category = CategoryColumn.infer(evidence, **{own: getattr(column, own) for own in names})
    return replace(category, ids=form, unknown=None)


def on_unique(column: Column, profile: ColumnProfile) -> Iterator[str]:
    start = f"Nearly every value of {column.name!r} is unique, "
    if column.makes_ids:
        yield start + (
            "so it was taken for an identifier. Its rows get new ids of the same form, each used "
            "once. They stand for nobody, though one may happen to equal a real id."
        )
    elif not column.binned:
        yield start + (
            "as in an identifier, so none of them was kept. Leave it out with --exclude, or "
            "declare it as type: id."
        )
    elif not profile.typed_by_user:
        yield start + (
            "and it was modelled as a quantity: its numbers come from the same range, and may "
            "repeat or equal real ones. If it is an identifier, declare it as type: id."
        )
