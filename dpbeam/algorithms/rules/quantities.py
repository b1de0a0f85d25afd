"""The columns that arithmetic applies to, with what the noisy marginals say of each."""

from typing import Literal, NamedTuple

import numpy as np

from dpbeam.algorithms.rules.search import Search
from dpbeam.descriptors.columns.binned import BinnedColumn
from dpbeam.descriptors.expressions import Call, Expression, Operation
from dpbeam.descriptors.functions import DAY, MINUTES_A_DAY
from dpbeam.descriptors.rule_checking import breaks, value_of
from dpbeam.descriptors.rules import Clock, Derived, Multiple

_LEAST_VALUES, _RICH_VALUES = 50, 20
_LARGEST = 1e30
_CLOCK_ENDS, _TAIL = (600, 2_600), 0.02
_FEW_BAD_CLOCKS, _MANY_TIMES = 0.05, 12


class Quantity(NamedTuple):
    name: str
    column: BinnedColumn
    kind: Literal["number", "date", "clock"]
    term: Expression
    """It as a sum reads it. A clock that is written HHMM counts in minutes."""
    values: np.ndarray
    """Of `term`, in the rows drawn by chance. Dates alone count in days."""
    step: float
    """Between those values, or 0."""
    period: float = 0.0
    """Of a clock."""

    @property
    def repetition(self) -> float:
        """The chance that two rows have the same value. A column with spikes has a high one."""
        counts = np.unique(self.values, return_counts=True)[1]
        return float((counts * (counts - 1)).sum() / len(self.values) ** 2)

    @property
    def is_rich(self) -> bool:
        """Whether it has so many values that a formula could not give them by luck."""
        return len(np.unique(self.values)) >= _RICH_VALUES

    @property
    def error(self) -> float:
        """The most that rounding may have moved it."""
        return self.step / 2 * self.column.may_be_rounded

    def set_to(self, formula: Expression) -> Derived:
        """The rule that makes `term` equal to `formula`."""
        if self.term != self.name:
            return Derived.of(self.name, Call("hhmm", (formula,)))
        return Derived.of(
            self.name, Operation("%", formula, self.period) if self.period else formula
        )


def spans(column: BinnedColumn, least: float, reached: float, most: float) -> bool:
    """Whether nearly all its numbers lie from `least` to `most`, and many reach `reached`.

    Its tails were fitted with no regard to such ends, and may pass them.
    """
    if not column.binning.pieces:
        return False
    lows, highs, weights = column.pieces
    first, last = np.searchsorted(np.cumsum(weights), np.array([_TAIL, 1 - _TAIL]) * weights.sum())
    return bool(least <= lows[first] and reached <= highs[last] <= most)


def may_be_clock(column: BinnedColumn) -> bool:
    """Whether its numbers could be times of day, written HHMM."""
    is_whole = column.is_number and not column.period and column.step >= 1
    return is_whole and spans(column, 0, *_CLOCK_ENDS)


def quantities_of(search: Search) -> list[Quantity]:
    """In the table's order. One that may or may not be a clock is there as both."""
    found, rules = [], search.descriptor.rules
    for name, own in search.columns.items():
        if not (column := own.binned):
            continue
        values = value_of(name, [name], search.chance)
        if len(values := values[np.isfinite(values)]) < _LEAST_VALUES or not np.ptp(values):
            continue
        if np.abs(values).max() > _LARGEST:
            continue
        steps = [r.step for r in rules if isinstance(r, Multiple) and r.columns == (name,)]
        step = max([column.step / (column.seconds or 1), *steps])
        plain = Quantity(name, column, "number" if column.is_number else "date", name, values, step)
        clock = Clock(entry={"clock": name}, columns=(name,))
        if column.period:
            found.append(plain._replace(kind="clock", period=column.period))
        elif clock not in rules:
            found.append(plain)
        if may_be_clock(column) and breaks(clock, search.chance).mean() < _FEW_BAD_CLOCKS:
            minutes = value_of(term := Call("minutes", (name,)), [name], search.chance)
            if len(np.unique(minutes := minutes[np.isfinite(minutes)])) >= _MANY_TIMES:
                found.append(Quantity(name, column, "clock", term, minutes, 1, MINUTES_A_DAY))
    return found


def are_alike(one: Quantity, other: Quantity) -> bool:
    """Whether one may be taken from the other."""
    return one.name != other.name and (one.kind, one.period) == (other.kind, other.period)


def seconds_of(*times: Quantity) -> int:
    """How many a rule about these dates or clocks counts as 1."""
    if times[0].kind == "clock":
        return round(DAY / times[0].period)
    return min(time.column.seconds or 1 for time in times)


def wrapped(expression: Expression, period: float, least: float) -> Expression:
    """A difference of clocks, brought within one period from `least`."""
    return Operation("-", Operation("%", Operation("+", expression, -least), period), -least)
