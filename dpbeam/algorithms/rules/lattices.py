"""Rules on the values that one column can take, and on the parts of a date."""

import re
from collections.abc import Iterable, Iterator

from dpbeam.algorithms.rules.quantities import Quantity, may_be_clock, quantities_of
from dpbeam.algorithms.rules.search import Search
from dpbeam.descriptors.expressions import spelled
from dpbeam.descriptors.functions import DAY
from dpbeam.descriptors.rules import Rule, rule_of
from dpbeam.privacy.statistics.predicates import Holds

_ROUND_STEPS = sorted(lead * 10.0**power for lead in (1, 2, 2.5, 5) for power in range(-4, 7))
_OTHER_STEPS = (3.0, 4.0, 6.0, 7.0, 12.0, 15.0, 30.0, 60.0, 3_600.0)
_TIME_STEPS = (60.0, 300.0, 600.0, 900.0, 1_200.0, 1_800.0, 3_600.0)
_ENDINGS = ((1, 0.99), (1, 0.95), (1, 0.5), (10, 9), (10, 5), (100, 99))
_LEAST_POINTS = 4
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


def _divides(step: float, longer: float) -> bool:
    return longer > step and (not step or abs(longer / step - round(longer / step)) < 1e-6)


def _lattices(quantity: Quantity) -> Iterator[tuple[str, float]]:
    """Each with its prior. A longer step tells more, so it should come first."""
    name, column = spelled(quantity.name), quantity.column
    span = quantity.values.max() - quantity.values.min()
    if quantity.kind == "date":
        yield from ((text.format(name, DAY // (column.seconds or 1)), 0) for text in _CALENDARS)
    steps = (*_ROUND_STEPS, *_OTHER_STEPS) if column.is_number else _TIME_STEPS
    steps = sorted(s for s in {*steps} if _divides(quantity.step, s) and _LEAST_POINTS * s <= span)
    for rank, step in enumerate(steps if column.seconds != DAY else ()):
        yield f"{name} % {spelled(step)} = 0", min(rank / 3, 4)
    if column.is_number:
        endings = (
            pair for pair in _ENDINGS if pair[0] in steps and _divides(quantity.step, pair[1])
        )
        yield from ((f"{name} % {step} = {ending}", 0) for step, ending in endings)
        if (
            quantity.step == 1
            and 180_000 < quantity.values.min() <= quantity.values.max() < 220_000
        ):
            yield f"1 <= {name} % 100 <= 12", 0


def parts_of_dates(search: Search) -> dict[str, list[str]]:
    """The columns whose range fits a year, a month, a day and an hour."""
    binned = (column.binned for column in search.columns.values() if column.binned)
    whole = {c.name: c.binning for c in binned if c.is_number and c.step == 1}
    return {
        part: [
            name
            for name, own in whole.items()
            if least <= own.minimum and reached <= own.maximum <= most
        ]
        for part, (least, reached, most) in _PARTS.items()
    }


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


def find_lattices(search: Search) -> None:
    quantities = [
        q for q in quantities_of(search) if q.term == q.name and not search.is_set(q.name)
    ]
    candidates = [
        (rule_of({"clock": q.name}), _CLOCK_PRIOR) for q in quantities if may_be_clock(q.column)
    ]
    candidates += [(rule_of(text), prior) for q in quantities for text, prior in _lattices(q)]
    for rule, is_named in _dates(search):
        # So few days do not exist that a pick would miss them. The later count still judges it.
        if not is_named:
            candidates.append((rule, 0.0))
        elif search.chance_of(Holds(rule)):
            search.adopt(rule)
    search.find("lattice", [rule for rule, _ in candidates], [prior for _, prior in candidates])
