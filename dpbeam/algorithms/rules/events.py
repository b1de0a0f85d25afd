"""The tests of one column that a rule may combine, with how often the noisy marginals meet each."""

import enum
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dpbeam.algorithms.rules.partitions import partition
from dpbeam.algorithms.rules.search import Search
from dpbeam.descriptors.columns.base import MISSING_MARKERS, Column
from dpbeam.descriptors.columns.binned import BinnedColumn
from dpbeam.descriptors.rule_checking import comparison_in, passes
from dpbeam.descriptors.rules import Test

_NO_ANSWER = MISSING_MARKERS | {"n", "not applicable", "not in universe", "nonexistent"}
_RAREST, _COMMON, _SPIKE = 0.003, 0.015, 0.2
_MOST_VALUES, _MOST_CODES, _CUTS = 16, 4, 10


class Kind(enum.IntEnum):
    MISSING = enum.auto()
    """A blank, or a code for one."""
    SPIKE = enum.auto()
    """A value that stands out in a quantity, such as 0."""
    VALUE = enum.auto()
    CUT = enum.auto()
    """A comparison."""


class Event(NamedTuple):
    test: Test
    kind: Kind
    share: float


def _numbers(column: BinnedColumn) -> Iterator[tuple[str, Kind]]:
    lows, highs, weights = column.pieces
    points = np.flatnonzero((lows == highs) & (weights > _RAREST * weights.sum()))
    is_list = weights[points].sum() > 0.9 * weights.sum() and len(points) <= 2 * _MOST_VALUES
    has_codes = is_list and column.step == 1 and (lows < 0).sum() <= _MOST_CODES
    for place in points[np.argsort(-weights[points])][:_MOST_VALUES]:
        if has_codes and lows[place] < 0:
            yield column.written(lows[place]), Kind.MISSING
        elif is_list:
            yield column.written(lows[place]), Kind.VALUE
        elif lows[place] == 0 or weights[place] > _SPIKE * weights.sum():
            yield column.written(lows[place]), Kind.SPIKE


def _values(search: Search, column: Column) -> Iterator[tuple[str, Kind]]:
    yield "", Kind.MISSING
    if binned := column.binned:
        yield from ((text, Kind.MISSING) for text in binned.markers if text not in column.missing)
        yield from _numbers(binned) if binned.is_number else ()
    elif values := column.values:
        counts = np.bincount(search.chance.codes[column.name], minlength=len(values))
        for value in (values[code] for code in np.argsort(-counts[: len(values)])[:_MOST_VALUES]):
            is_missing = value.lower() in _NO_ANSWER or value[:1] + value[2:] == "-"
            is_spike = value.lower() == "unknown"  # it may stand beside any answer
            yield value, Kind.MISSING if is_missing else Kind.SPIKE if is_spike else Kind.VALUE


def cuts_of(column: Column, sign: str, ranges: int | None = None) -> Iterator[Test]:
    """A long list of codes has no order to cut."""
    binned = column.binned
    if binned and len(binned.pieces[0]) > 2 and not (column.is_list and len(binned.pieces[0]) > 32):
        for low in partition(column, ranges=ranges).lows[1:]:
            if comparison_in(text := f"{sign} {binned.as_limit(low)}"):
                yield Test(column.name, (text,))


def events_of(search: Search) -> Iterator[Event]:
    """Of a column that a formula sets, the model knows only whether it is missing."""
    for name, column in search.columns.items():
        tests = [(Test(name, (value,)), kind) for value, kind in _values(search, column)]
        tests += [(test, Kind.CUT) for sign in ("<", ">=") for test in cuts_of(column, sign, _CUTS)]
        # Values that were lost come out as others, of which a rule would then be false.
        tests = [pair for pair in tests if pair[1] == Kind.MISSING or name not in search.made_up]
        for test, kind in tests:
            is_known = not search.is_set(name) or (search.is_fixed(name) and kind != Kind.CUT)
            if kind == Kind.MISSING or is_known:
                share = float(passes(test, search.chance).mean())
                least = _RAREST if kind <= Kind.SPIKE else _COMMON
                yield from [Event(test, kind, share)] * (least < share < 1 - least)
