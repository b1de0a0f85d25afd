"""Rules on the values that one column can take, and on the parts of a date."""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from dpbeam.algorithms.rules.quantities import Quantity, may_be_clock, quantities_of, spans
from dpbeam.algorithms.rules.search import Search
from dpbeam.descriptors.expressions import spelled
from dpbeam.descriptors.functions import DAY
from dpbeam.descriptors.rules import Multiple, Rule, rule_of
from dpbeam.privacy.statistics.predicates import Holds

_ROUND_STEPS = sorted(lead * 10.0**power for lead in (1, 2, 2.5, 5) for power in range(-4, 7))
_OTHER_STEPS = (3.0, 4.0, 6.0, 7.0, 12.0, 15.0, 30.0, 60.0, 3_600.0)
_TIME_STEPS = (60.0, 300.0, 600.0, 900.0, 1_200.0, 1_800.0, 3_600.0)
_ENDINGS = ((1, 0.99), (1, 0.95), (1, 0.5), (10, 9), (10, 5), (100, 99))
_LEAST_POINTS, _MOST_POINTS = 4, 100_000
_CALENDARS = (
    *("weekday({0}) <= 5", "weekday({0}) <= 6", "weekday({0}) >= 6", "weekday({0} + {1}) <= 5"),
    *(f"weekday({{0}}) = {day}" for day in range(1, 8)),
    *("day({0}) = 1", "day({0}) = 15", "day({0} + {1}) = 1", "day({0}) <= 28"),
    *("month({0}) = 1", "month({0}) = 12", "month({0}) % 3 = 1", "month({0}) % 3 = 0"),
)
_PARTS = {
    "year": (1_800, 1_800, 2_200),
    "month": (1, 3, 12),
    "day": (1, 28, 32),
    "hour": (0, 13, 24),
}
"""Each one's least value, one that it must reach, and its greatest."""
_NAMES = {"year": "year|yr", "month": "month|^mo?n?$|_mo", "day": "day|^dy?$|dom"}
_CLOCK_PRIOR = 2.0
_STRICT_GAIN, _NEAR_GAIN = 2.5, 0.03
"""What a step that is e times longer earns: in noise scales, or as a share of the rows."""


def _divides(step: float, longer: float) -> bool:
    return longer > step and (not step or abs(longer / step - round(longer / step)) < 1e-6)


def _steps(quantity: Quantity) -> list[float]:
    if quantity.column.seconds == DAY:
        return []
    steps = {*_ROUND_STEPS, *_OTHER_STEPS} if quantity.column.is_number else _TIME_STEPS
    longest = np.ptp(quantity.values) / _LEAST_POINTS
    return sorted(
        step
        for step in steps
        if _divides(quantity.step, step) and longest / _MOST_POINTS <= step <= longest
    )


def _lattices(quantity: Quantity) -> Iterator[str]:
    name, column, steps = spelled(quantity.name), quantity.column, _steps(quantity)
    yield from (f"{name} % {spelled(step)} = 0" for step in steps)
    if quantity.kind == "date":
        yield from (text.format(name, DAY // (column.seconds or 1)) for text in _CALENDARS)
    for step, ending in _ENDINGS if column.is_number else ():
        if step in steps and (ending == quantity.step or _divides(quantity.step, ending)):
            yield f"{name} % {step} = {ending}"
    if quantity.step == 1 and 180_000 < quantity.values.min() <= quantity.values.max() < 220_000:
        yield f"1 <= {name} % 100 <= 12"


def parts_of_dates(search: Search) -> dict[str, list[str]]:
    """The columns whose range fits a year, a month, a day and an hour."""
    binned = (column.binned for column in search.columns.values() if column.binned)
    whole = [column for column in binned if column.is_number and column.step == 1]
    return {part: [c.name for c in whole if spans(c, *ends)] for part, ends in _PARTS.items()}


def _dates(search: Search) -> Iterator[tuple[Rule, bool]]:
    """Each with whether the columns' names vouch for it."""
    parts, names = parts_of_dates(search), list(search.columns)

    def is_named(part: str, name: str) -> bool:
        return bool(re.search(_NAMES[part], name, re.IGNORECASE))

    def nearest(among: Iterable[str], name: str) -> list[str]:
        return sorted(among, key=lambda own: abs(names.index(own) - names.index(name)))[:1]

    for month in parts["month"]:
        year = nearest((name for name in parts["year"] if is_named("year", name)), month)
        named = nearest((name for name in parts["day"] if is_named("day", name)), month)
        for day in named or nearest(parts["day"], month):
            yield rule_of({"date": [*year, month, day]}), bool(named) and is_named("month", month)


def _coarsest(search: Search, quantity: Quantity) -> list[Rule]:
    """The longest step that all rows keep, and a longer one if nearly all do."""
    steps, found = _steps(quantity), []
    for gain in (
        _STRICT_GAIN * search.scale,
        max(_NEAR_GAIN * search.rows, _STRICT_GAIN * search.scale),
    ):
        rules = [rule_of(f"{spelled(quantity.name)} % {spelled(step)} = 0") for step in steps]
        earned = gain * np.log(np.array(steps) / steps[0])
        best = search.best("step", [*map(Holds, rules)], earned)
        found.append(rules[best])
        steps = [step for step in steps if step == steps[best] or _divides(steps[best], step)]
    return list(dict.fromkeys(found))


def find_lattices(search: Search) -> None:
    plain = {
        q.name: q for q in quantities_of(search) if q.term == q.name and not search.is_set(q.name)
    }
    clocks = [rule_of({"clock": name}) for name, own in plain.items() if may_be_clock(own.column)]
    rules = clocks + [rule_of(text) for own in plain.values() for text in _lattices(own)]
    for rule, is_named in _dates(search):
        # So few days do not exist that a pick would miss them. The later count still judges it.
        if not is_named:
            rules.append(rule)
        elif search.share_breaking(rule):
            search.adopt(rule)
    predicates, stepped = [*map(Holds, rules)], set[tuple[str, ...]]()
    chances = [*map(search.chance_of, predicates)]

    def is_news(index: int) -> bool:
        is_done = isinstance(rules[index], Multiple) and rules[index].columns in stepped
        return not is_done and search.chance_of(predicates[index]) > chances[index] / 4

    priors = [
        _CLOCK_PRIOR * (rule in clocks) + 4 * own for rule, own in zip(rules, chances, strict=True)
    ]
    for pick in search.picks(
        "lattice", predicates, priors=priors, chances=chances, allowed=is_news
    ):
        found = [rule := rules[pick]]
        if isinstance(rule, Multiple):
            stepped.add(rule.columns)
            found = found if rule.offset else _coarsest(search, plain[rule.columns[0]])
        for own in found:
            search.adopt(own, chances[pick])
