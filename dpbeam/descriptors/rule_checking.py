"""Which rows break a rule. Each row is judged by itself.

A rule about amounts says nothing of a row in which one of them is missing.
"""

import re
from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa

from dpbeam.descriptors.columns.base import Column, is_in
from dpbeam.descriptors.draft import Draft
from dpbeam.descriptors.expressions import COMPARISONS, Expression, Operation, compute
from dpbeam.descriptors.functions import DAY
from dpbeam.descriptors.lookups import NOWHERE, Lookup
from dpbeam.descriptors.parsing.cells import Cells
from dpbeam.descriptors.parsing.dates import minutes_of
from dpbeam.descriptors.rules import (
    Clock,
    Dependency,
    Derived,
    Equation,
    Exclusion,
    FixedBy,
    Multiple,
    Order,
    RealDate,
    Rule,
    Step,
    Test,
)

_COMPARISON = re.compile(
    r"(<=?|>=?|=) *(?:(-?\d+\.?\d*)|(\d{4}-\d\d-\d\d(?:[ T]\d\d:[\d:.]+)?|\d\d?:\d\d(?::\d\d)?))"
)
_SINGLE_PRECISION, _DOUBLE_PRECISION = 1e-6, 4e-15


def unit_of(names: Iterable[str], columns: Mapping[str, Column]) -> int:
    """Dates and times count in days among dates alone, and otherwise in seconds."""
    return min(filter(None, (columns[name].seconds for name in names)), default=1)


def scale_of(column: Column, unit: int) -> int:
    """The amount that a rule counts as 1."""
    return unit if column.seconds else 1


def value_of(
    expression: Expression,
    names: Iterable[str],
    draft: Draft,
    amounts: Mapping[str, np.ndarray] | None = None,
) -> np.ndarray:
    """In a rule about the columns `names`. `amounts` stand in for some of the draft's."""
    unit = unit_of(names, draft.columns)

    def column(name: str) -> np.ndarray:
        own = amounts[name] if amounts and name in amounts else draft.amount(name)
        return own if unit == 1 or not draft.columns[name].seconds else own / unit

    values = compute(expression, column, unit, None if amounts else draft.known)
    return values if values.ndim else np.broadcast_to(values, draft.rows)


def is_blank(draft: Draft, name: str) -> np.ndarray:
    return is_in(draft.codes[name], draft.columns[name].blank_codes)


def comparison_in(text: str) -> tuple[str, float, bool] | None:
    """The sign and the amount of a text such as `< 16`, and whether that is a whole day."""
    if not (found := _COMPARISON.fullmatch(text)):
        return None
    if found[2]:
        return found[1], float(found[2]), False
    cells = Cells(pa.array([found[3]]))
    days, hours = (np.nan_to_num(cells.quantity(reading)[0]) for reading in ("dmy", "clock"))
    return found[1], float(days * DAY + round(hours * 3_600, 6)), ":" not in text


def passes(test: Test, draft: Draft) -> np.ndarray:
    if draft.known is None:
        return _passes(test, draft)
    if test not in draft.known:
        draft.known[test] = _passes(test, draft)
    return draft.known[test]


def _passes(test: Test, draft: Draft) -> np.ndarray:
    """A category's own value is never read as a comparison."""
    name, column = test.column, draft.columns[test.column]
    met, texts = is_blank(draft, name) if "" in test.values else np.zeros(draft.rows, bool), []
    for text in filter(None, test.values):
        if text in (column.values or ()) or not (comparison := comparison_in(text)):
            texts.append(text)
            continue
        sign, limit, whole_day = comparison
        amounts = draft.amount(name)
        met |= COMPARISONS.get(sign, np.equal)(
            np.floor(amounts / DAY) * DAY if whole_day else amounts, limit
        )
    if texts:
        met |= column.is_among(tuple(texts), draft.codes[name], draft.amounts.get(name))
    return ~met if test.negated else met


def meets(tests: Iterable[Test], draft: Draft) -> np.ndarray:
    return np.logical_and.reduce([passes(test, draft) for test in tests])


def _no_such_day(year: np.ndarray, month: np.ndarray, day: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        leap = (year % 4 == 0) & ((year % 100 != 0) | (year % 400 == 0)) | np.isnan(year)
        last = np.where(month == 2, 28 + leap, 31 - np.isin(month, (4, 6, 9, 11)))
    return (month < 1) | (month > 12) | (day < 1) | (day > last)


def _precision(rule: Rule, draft: Draft) -> float:
    """What floats lose, in single precision if a column is stored so."""
    narrow = (pa.float16(), pa.float32())
    is_narrow = any(draft.columns[name].stored in narrow for name in rule.columns)
    return _SINGLE_PRECISION if is_narrow else _DOUBLE_PRECISION


def _step(name: str, rule: Rule, draft: Draft) -> float:
    column = draft.columns[name]
    scale = scale_of(column, unit_of(rule.columns, draft.columns))
    return column.binned.step / scale if column.binned else 0.0


def _rounding(rule: Equation, draft: Draft, gaps: np.ndarray) -> np.ndarray:
    """How far apart the sides may be if the cells were rounded after they had been worked out."""
    total, difference = np.zeros(draft.rows), Operation("-", rule.left, rule.right)
    for name in rule.columns:
        if (column := draft.columns[name].binned) and column.may_be_rounded:
            amounts = draft.amounts[name]
            error = column.step / 2 + _SINGLE_PRECISION * np.abs(amounts) * column.is_number
            moved = value_of(difference, rule.columns, draft, {name: amounts + error})
            total += np.nan_to_num(np.abs(moved - gaps))
    return total


def _breaks_equation(rule: Equation, draft: Draft, as_recorded: bool) -> np.ndarray:
    left, right = (value_of(side, rule.columns, draft) for side in (rule.left, rule.right))
    sizes = [np.abs(value_of(name, rule.columns, draft)) for name in rule.columns]
    given = ~np.isnan(sum(sizes))
    with np.errstate(all="ignore"):
        gaps = left - right
        within = 1e-13 + _precision(rule, draft) * (np.abs(left) + sum(sizes))
        if isinstance(rule, Derived):
            within += _step(rule.target, rule, draft) / 2 * (1 + 1e-6)
        broken = given & ~(np.abs(gaps) <= within)
        if as_recorded and len(rule.columns) > 1 and len(rows := np.flatnonzero(broken)):
            # The input's cell may say that the formula has no value, as with 0 for 0 / 0.
            slack = _rounding(rule, draft.only(rule.columns).take(rows), gaps[rows])
            broken[rows] = np.abs(gaps[rows]) > np.maximum(within[rows], slack * (1 + 1e-6))
            broken[rows] &= np.isfinite(gaps[rows])
    return broken


def has_result(rule: Derived, draft: Draft) -> np.ndarray:
    """The rows in which the formula has a value."""
    return np.isfinite(value_of(rule.right, rule.columns, draft))


def breaks_step(step: Step, rule: Rule, draft: Draft) -> np.ndarray:
    low, high = (value_of(side, rule.columns, draft) for side in (step.low, step.high))
    is_plain = not (isinstance(step.low, tuple) or isinstance(step.high, tuple))
    with np.errstate(invalid="ignore"):
        slack = 0 if is_plain else 1e-13 + _precision(rule, draft) * (np.abs(low) + np.abs(high))
        return low > high + slack if step.sign == "<=" else low >= high - slack


def _breaks_lookup(rule: Dependency, lookup: Lookup, draft: Draft) -> np.ndarray:
    codes, lows, highs = lookup.entries(draft)
    name, listed = rule.columns[0], codes != NOWHERE
    amounts = draft.amounts.get(name, np.full(draft.rows, np.nan))
    broken = (amounts < lows) | (amounts > highs)
    if isinstance(rule, FixedBy):
        broken |= listed & np.where(np.isnan(lows), draft.codes[name] != codes, np.isnan(amounts))
    broken = broken | lookup.rules_out(draft) if lookup.closed else broken
    return broken & ~np.isin(draft.codes[name], lookup.spared) if lookup.spared else broken


def breaks(
    rule: Rule, draft: Draft, lookup: Lookup | None = None, *, as_recorded: bool = False
) -> np.ndarray:
    """Whether each row does. No single row can break a dependency without its `lookup`.

    Rows `as_recorded` may be off by the rounding of each of their cells.
    """
    match rule:
        case Order():
            return np.logical_or.reduce([breaks_step(step, rule, draft) for step in rule.steps()])
        case Multiple():
            steps = (value_of(rule.columns[0], rule.columns, draft) - rule.offset) / rule.step
            with np.errstate(invalid="ignore"):
                within = 1e-9 + _precision(rule, draft) * np.abs(steps)
                return np.abs(steps - np.rint(steps)) > within
        case Equation():
            return _breaks_equation(rule, draft, as_recorded)
        case Exclusion():
            return np.logical_or.reduce([meets(tests, draft) for tests in rule.cases])
        case RealDate():
            *year, month, day = map(draft.amount, rule.columns)
            return _no_such_day(year[0] if year else np.array(np.nan), month, day)
        case Clock():
            amounts = draft.amount(rule.columns[0])
            return np.isnan(minutes_of(amounts)) & ~np.isnan(amounts)
        case Dependency() if lookup:
            return _breaks_lookup(rule, lookup, draft)
    return np.zeros(draft.rows, bool)
