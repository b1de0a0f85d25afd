"""Which rows break a rule. Each row is judged by itself.

A rule about amounts says nothing of a row in which one of them is missing.
"""

from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa

from dpbeam.descriptors.columns.base import Column
from dpbeam.descriptors.draft import Draft
from dpbeam.descriptors.expressions import COMPARISONS, Expression, compute
from dpbeam.descriptors.rules import (
    BlankWhen,
    Derived,
    FixedSum,
    Never,
    Order,
    RealDate,
    Rule,
    Test,
)


def unit_of(rule: Rule, columns: Mapping[str, Column], name: str) -> int:
    """Dates and times count in days if the rule has only dates, and otherwise in seconds."""
    units = [columns[own].seconds for own in rule.columns]
    return min(filter(None, units)) if columns[name].seconds else 1


def value_of(expression: Expression, rule: Rule, draft: Draft) -> np.ndarray:
    values = compute(expression, lambda n: draft.amount(n) / unit_of(rule, draft.columns, n))
    return np.broadcast_to(values, draft.rows)


def is_blank(draft: Draft, name: str) -> np.ndarray:
    column = draft.columns[name]
    codes = column.encode(pa.array([None, *column.missing], pa.string()))[0]
    return np.isin(draft.codes[name], codes[column.nullable is False :])


def _passes(test: Test, draft: Draft) -> np.ndarray:
    column = draft.columns[test.column]
    if test.sign:
        return COMPARISONS[test.sign](draft.amount(test.column), float(test.values[0]))
    texts, name = [value for value in test.values if value], test.column
    passes = is_blank(draft, name) & ("" in test.values)
    return passes | column.is_among(texts, draft.codes[name], draft.amount(name))


def meets(tests: Iterable[Test], draft: Draft) -> np.ndarray:
    return np.logical_and.reduce([_passes(test, draft) for test in tests])


def _differ(first: np.ndarray, second: np.ndarray | float, within: float = 0.0) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.abs(first - second) > within + 1e-13 + 2e-15 * np.abs(first)


def _no_such_day(year: np.ndarray, month: np.ndarray, day: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        leap = (year % 4 == 0) & ((year % 100 != 0) | (year % 400 == 0)) | np.isnan(year)
        last = np.where(month == 2, 28 + leap, 31 - np.isin(month, (4, 6, 9, 11)))
    return (month < 1) | (month > 12) | (day < 1) | (day > last)


def _slack(columns: Iterable[Column], size: np.ndarray | float) -> np.ndarray | float:
    """What floats lose, in single precision if a column is stored so."""
    narrow = any(column.stored in (pa.float16(), pa.float32()) for column in columns)
    return np.abs(size) * (1e-6 if narrow else 1e-14)


def breaks(rule: Rule, draft: Draft) -> np.ndarray:
    """Whether each row does. No single row can break a FixedBy."""
    columns = [draft.columns[name] for name in rule.columns]
    match rule:
        case Order():
            sides = [
                (value_of(a, rule, draft), s, value_of(b, rule, draft)) for a, s, b in rule.steps
            ]
            return np.logical_or.reduce([a > b if s == "<=" else a >= b for a, s, b in sides])
        case Derived():
            wanted = value_of(rule.formula, rule, draft) * unit_of(rule, draft.columns, rule.target)
            given = np.logical_and.reduce([~np.isnan(draft.amount(n)) for n in rule.columns])
            half_step = columns[0].binned.step / 2 if columns[0].binned else 0
            within = half_step * (1 + 1e-6) + _slack(columns, wanted)
            return given & (
                _differ(draft.amount(rule.target), wanted, within) | ~np.isfinite(wanted)
            )
        case FixedSum():
            with np.errstate(all="ignore"):
                total = np.sum([draft.amount(name) for name in rule.columns], axis=0)
            return _differ(total, rule.total, float(_slack(columns, rule.total)))
        case Never():
            return meets(rule.tests, draft)
        case BlankWhen():
            return meets(rule.tests, draft) & ~is_blank(draft, rule.target)
        case RealDate():
            return _no_such_day(*map(draft.amount, rule.columns))
    return np.zeros(draft.rows, bool)
