"""Which rows break a rule, and a noisy count of the input's rows that do.

A rule about amounts says nothing of a row in which one of them is missing.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from dpbeam.algorithms.verdicts import about
from dpbeam.descriptors.binned_columns import BinnedColumn, MomentColumn
from dpbeam.descriptors.category_column import CategoryColumn
from dpbeam.descriptors.column import Column
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.draft import Draft
from dpbeam.descriptors.expressions import COMPARISONS, Expression, compute
from dpbeam.descriptors.rules import (
    BlankWhen,
    Derived,
    FixedBy,
    FixedSum,
    Never,
    Order,
    RealDate,
    Rule,
    Test,
)
from dpbeam.privacy.accountant import Grant
from dpbeam.privacy.curator import Curator
from dpbeam.privacy.ledger import Receipt
from dpbeam.privacy.randomness import Key

BREAKING = "noisy_rows_breaking "
"""With a rule's text, the name of its figure in the ledger."""
_DAY = 86_400
_MAX_TABLE_CELLS = 4_000_000
_SURE_SIGMAS = 4


def unit_of(rule: Rule, columns: Mapping[str, Column], name: str) -> int:
    """Moments count in days if the rule has only dates, and otherwise in seconds."""
    moments = [c for c in map(columns.get, rule.columns) if isinstance(c, MomentColumn)]
    only_dates = all(column.has_date and column.clock is None for column in moments)
    return _DAY if only_dates and isinstance(columns[name], MomentColumn) else 1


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
    texts = pa.array([value for value in test.values if value], pa.string())
    passes = is_blank(draft, test.column) & ("" in test.values)
    if isinstance(column, BinnedColumn):
        markers = [len(column.scale) + i for i, m in enumerate(column.markers) if m in test.values]
        passes |= np.isin(draft.codes[test.column], markers)
        return passes | np.isin(draft.amount(test.column), column.read_amounts(texts))
    assert isinstance(column, CategoryColumn)
    codes = replace(column, declared=True).encode(texts)[0]
    return passes | np.isin(draft.codes[test.column], codes[codes != column.other])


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
            half_step = columns[0].step / 2 if isinstance(columns[0], BinnedColumn) else 0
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


class Breaches:
    """Counts the input's rows that break each rule."""

    def __init__(self, descriptor: DatasetDescriptor) -> None:
        self._rules, domain = descriptor.rules, descriptor.domain
        ruled = {name for rule in self._rules for name in rule.columns}
        self.columns = [column for column in descriptor.columns if column.name in ruled]
        self._shapes = {}
        for number, rule in enumerate(self._rules):
            shape = (
                tuple(domain[name] for name in rule.columns) if isinstance(rule, FixedBy) else ()
            )
            if math.prod(shape) <= _MAX_TABLE_CELLS:
                self._shapes[number] = shape
        self.length = sum(map(math.prod, self._shapes.values()))

    def count(self, batch: pa.RecordBatch, into: np.ndarray) -> None:
        draft = Draft.read(self.columns, batch)
        for number, shape in self._shapes.items():
            rule = self._rules[number]
            counts, into = np.split(into, [math.prod(shape)])
            if shape:
                np.add.at(counts.reshape(shape), tuple(draft.codes[n] for n in rule.columns), 1)
            else:
                counts += np.count_nonzero(breaks(rule, draft))

    def _by_rule(self, exact: np.ndarray) -> Iterable[int]:
        """For a FixedBy, the rows outside each group's majority: one more row adds 0 or 1."""
        for shape in self._shapes.values():
            counts, exact = np.split(exact, [math.prod(shape)])
            yield counts.sum() - (counts.reshape(shape).max(axis=0).sum() if shape else 0)

    def report(self, exact: np.ndarray, grant: Grant, key: Key) -> Receipt:
        curator, figures = Curator(grant, key), []
        if self._shapes:
            counts = np.array(list(self._by_rule(exact)), np.int64)
            noisy = curator.gaussian(
                "rows that break each rule", counts, grant.rho, cells=len(counts)
            )
            for number, count in zip(self._shapes, noisy.values.tolist(), strict=True):
                text = self._rules[number].text
                figures.append((BREAKING + text, max(count, 0)))
                if count > _SURE_SIGMAS * noisy.sigma:
                    curator.warn(
                        f"About {about(count)} input rows break the rule {text!r}. No output row "
                        "does. If that is many, check the rule."
                    )
        return replace(curator.receipt(order=2), parameters=tuple(figures))
