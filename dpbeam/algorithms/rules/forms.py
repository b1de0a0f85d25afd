"""The equations that a table might keep, from public facts alone.

There are too many to try. So those go first whose sides have like means and spreads by the noisy
marginals, and whose columns lie near each other.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from dpbeam.algorithms.rules.quantities import Quantity, are_alike, seconds_of, wrapped
from dpbeam.algorithms.rules.search import Search, shortlist
from dpbeam.descriptors.expressions import (
    Call,
    Expression,
    compute,
    names_in,
    parse,
    substituted,
    sum_of,
)
from dpbeam.descriptors.functions import CALENDAR, DAY, HOUR
from dpbeam.descriptors.rule_checking import value_of
from dpbeam.descriptors.rules import Derived
from dpbeam.privacy.statistics.predicates import Between, Close, Holds, Narrow, Predicate

Weighted = tuple[tuple[float, Quantity], ...]

_SUBSETS, _LONGEST_RUN = 5_000, 24
_A_COLUMN = {"sum": 150, "constant": 35, "product": 50, "template": 60}
"""So many candidates of each kind are tried."""
_NARROW_TABLE = 20
_LOG_DOUBT, _TAILS = 0.3, (0.02, 0.98)
_TRIANGLE = 1.6
"""One term's spread cannot pass the others' together. This leaves room for the noise."""
_DURATIONS = (1, 60, HOUR, DAY, 7 * DAY, 30.4375 * DAY, 365 * DAY, 365.25 * DAY)
_OF_ONE = [
    *map(parse, ["a", "abs(a)", "log(a)", "log(a + 1)", "log(a) / log(10)", "1.8 * a + 32"]),
    *(parse(f"a {how} {k}") for how in ("//", "%") for k in (10, 12, 24, 60, 100, 1000, 10000)),
    *(parse(f"a // {k} * {k}") for k in (1, 5, 10, 100, 1000)),
    parse("a // 100 % 100"),
]
_TEMPLATES = [
    *(f"a * (1 {sign} b{per})" for sign in "+-" for per in ("", " / 100")),
    *(f"{times}{share}" for times in ("", "100 * ") for share in ("a / (a + b)", "(a - b) / b")),
    *("(a + b) / 2", "a + b / 60", "a + b / 12"),
    *("a * b + c", "a * b - c", "a * b * c", "a * b / c", "a * b * c / 100", "(a + b + c) / 3"),
    *(f"a * b * (1 {sign} c{per})" for sign in "+-" for per in ("", " / 100")),
    *(f"(a {sign} b) {how} c" for sign in "+-" for how in "*/"),
]
_POWERS = (
    (1, -1),
    (1, 1),
    (1, -2),
    (1, -3),
    (1, 2),
    (1, -1, -1),
    (1, -1, -2),
    (1, -1, 2),
    (1, 1, 1),
)


class Form(NamedTuple):
    """A candidate equation. Its target, and any constant, are chosen once it is picked."""

    kind: Literal["sum", "product", "formula"]
    predicate: Predicate
    prior: float
    terms: Weighted
    """Each column with its factor in a sum that is constant, or its power in such a product."""
    formula: Expression = 0.0
    """Or else, what the first column is."""

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(quantity.name for _, quantity in self.terms)


def names_of(terms: Weighted) -> tuple[str, ...]:
    return tuple(quantity.name for _, quantity in terms)


def total_of(terms: Weighted) -> Expression:
    return sum_of((factor, quantity.term) for factor, quantity in terms)


def log_of(terms: Weighted) -> Expression:
    return sum_of((power, Call("log", (Call("abs", (q.name,)),))) for power, q in terms)


def _tolerance(terms: Weighted) -> float:
    sizes = (abs(factor) * float(np.abs(q.values).max()) for factor, q in terms if not q.step)
    return sum(abs(factor) * q.error for factor, q in terms) * 1.001 + 1e-9 + 1e-6 * sum(sizes)


def subsets(count: int) -> np.ndarray:
    """Rows of 0 and 1: the sets of a few columns, and then runs of neighbours, less one or not."""
    chosen: set[tuple[int, ...]] = set()
    for size in range(1, count):
        if size > 2 and len(chosen) + math.comb(count, size) > _SUBSETS:
            break
        chosen |= set(itertools.combinations(range(count), size))
    for first in range(count):
        for last in range(first + 2, min(first + _LONGEST_RUN, count)):
            run = tuple(range(first, last + 1))
            chosen |= {run, *(run[:i] + run[i + 1 :] for i in range(1, len(run) * (len(run) < 8)))}
    members = np.zeros((len(chosen), count), np.int8)
    for row, own in enumerate(sorted(chosen)):
        members[row, list(own)] = 1
    return members


def awkwardness(factors: np.ndarray) -> np.ndarray:
    """Of each row of factors. It grows with the runs of columns that it has, and their distance."""
    used = factors != 0
    runs = (used & ~np.pad(used, ((0, 0), (1, 0)))[:, :-1]).sum(axis=1)
    span = used.shape[1] - used.argmax(axis=1) - used[:, ::-1].argmax(axis=1)
    return 0.7 * runs + 0.15 * used.sum(axis=1) + np.log(span - used.sum(axis=1) + 1)


def _too_uneven(factors: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    parts = np.abs(factors) * spreads.astype(np.float32)
    return parts.max(axis=1) > _TRIANGLE * (parts.sum(axis=1) - parts.max(axis=1))


def weighted(factors: np.ndarray, numbers: Sequence[Quantity]) -> Weighted:
    return tuple((float(factors[i]), numbers[i]) for i in np.flatnonzero(factors).tolist())


def _moments(numbers: Sequence[Quantity]) -> tuple[np.ndarray, np.ndarray]:
    return np.array([q.values.mean() for q in numbers]), np.array([q.values.std() for q in numbers])


def _sums(numbers: Sequence[Quantity]) -> Iterator[Form]:
    (means, spreads), count = _moments(numbers), len(numbers)
    sides, doubt = subsets(count), 0.1 * spreads + 0.02 * np.abs(means)
    sizes = sides.sum(axis=1)
    rights, short = sides[sizes > 1], sides[(sizes > 1) & (sizes < 4)]
    lefts = [(left, rights) for left in sides[sizes == 1]]
    lefts += [(left, short) for left in sides[sizes == 2]] * (count <= _NARROW_TABLE)
    # A few noisy rows far out can give a column any spread, so it is also taken without its tails.
    inner = np.array([q.values.clip(*np.quantile(q.values, _TAILS)).std() for q in numbers])
    kept, most = [], _A_COLUMN["sum"] * count * (1 + (count > _NARROW_TABLE))
    for left, others in lefts:
        others = others[~others[:, left > 0].any(axis=1)]
        misfits = np.abs(left @ means - others @ means) / (left @ doubt + others @ doubt)
        near = shortlist(np.where(misfits < 5, misfits, np.inf), most)
        factors = left - others[near]
        costs = misfits[near] + awkwardness(factors) + 2 * (left.sum() - 1)
        uneven = _too_uneven(factors, spreads) & _too_uneven(factors, inner)
        kept.append((factors, np.where(uneven, np.inf, costs)))
    factors, costs = map(np.concatenate, zip(*kept, strict=True))
    for place in shortlist(costs, most):
        terms = weighted(factors[place], numbers)
        within = _tolerance(terms)
        predicate = Between(total_of(terms), names_of(terms), -within, within)
        yield Form("sum", predicate, -0.2 * len(terms), terms)


def _constant_sums(numbers: Sequence[Quantity]) -> Iterator[Form]:
    sides = subsets(len(numbers))
    sizes = sides.sum(axis=1)
    signed = [sides[sizes > 1]]
    for size in 2, 3:
        for negative in range(1 if size == 2 else size):
            own = sides[sizes == size].copy()
            own[np.arange(len(own)), np.nonzero(own)[1][negative::size]] = -1
            signed.append(own)
    factors = np.concatenate(signed)
    costs = np.where(_too_uneven(factors, _moments(numbers)[1]), np.inf, awkwardness(factors))
    for place in shortlist(costs, _A_COLUMN["constant"] * len(numbers)):
        terms = weighted(factors[place], numbers)
        predicate = Narrow(total_of(terms), names_of(terms), 2 * _tolerance(terms))
        yield Form("sum", predicate, -2 - 0.1 * len(terms), terms)


def _arrangements(count: int, size: int, most: int) -> np.ndarray:
    """Rows of different places, in every order: those that lie closest, about `most` of them."""
    width = count
    while width > size and count * size * math.perm(width - 1, size - 1) > most:
        width -= 1
    own = np.array([p for p in itertools.permutations(range(width), size) if 0 in p], int)
    every = (own.reshape(-1, size) + np.arange(count)[:, None, None]).reshape(-1, size)
    return every[every.max(axis=1) < count]


def _relative_error(quantity: Quantity) -> float:
    """That of rounding, in a small amount."""
    small = np.quantile(np.abs(quantity.values[quantity.values != 0]), 0.03)
    return min(quantity.step / 2 / small, 0.05 if quantity.error else 0.01)


def ratio_of(one: Quantity, other: Quantity) -> Form:
    terms, width = ((1.0, one), (-1.0, other)), 2 * (_relative_error(one) + _relative_error(other))
    return Form("product", Narrow(log_of(terms), names_of(terms), 1e-4 + width), 2.0, terms)


def _products(numbers: Sequence[Quantity]) -> Iterator[Form]:
    numbers = [q for q in numbers if len(np.unique(np.abs(q.values[q.values != 0]))) > 1]
    is_varied = {quantity.name: len(np.unique(quantity.values)) > 3 for quantity in numbers}
    sizes = [np.abs(q.values[q.values != 0]) for q in numbers]
    logs, spreads = (np.array([how(np.log(own)) for own in sizes]) for how in (np.mean, np.std))
    errors, found = [*map(_relative_error, numbers)], []
    for powers in _POWERS:
        places = _arrangements(len(numbers), len(powers), 20_000)
        own = np.zeros((len(places), len(numbers)), np.int8)
        np.put_along_axis(own, places, np.array(powers), axis=1)
        found.append(own)
    if not len(factors := np.concatenate(found)):
        return
    leading = factors[np.arange(len(factors)), (factors != 0).argmax(axis=1)]
    factors = np.unique(factors * np.sign(leading)[:, None], axis=0)
    odd = (np.abs(factors).max(axis=1) > 1) + (np.abs(factors.sum(axis=1)) > 2)
    costs = np.where(_too_uneven(factors, spreads), np.inf, awkwardness(factors) + 1.5 * odd)
    for place in shortlist(costs, _A_COLUMN["product"] * len(numbers)):
        terms, width = weighted(factors[place], numbers), 2 * np.abs(factors[place]) @ errors
        facts, width = (log_of(terms), names_of(terms)), 1e-4 + float(width)
        # Where one equation follows from two others, those are the plainer ones.
        if any(quantity.is_rich for _, quantity in terms) or (
            len(terms) == 2 and all(is_varied[name] for name in facts[1])
        ):
            yield Form("product", Narrow(*facts, width), 2.0 - 4 * (len(terms) > 2), terms)
            if abs(factors[place] @ logs) < _LOG_DOUBT * np.abs(factors[place]) @ spreads:
                yield Form("product", Between(*facts, -width / 2, width / 2), 3.0, terms)


def _templates(numbers: Sequence[Quantity]) -> Iterator[Form]:
    (means, spreads), found = _moments(numbers), []
    arranged = {size: _arrangements(len(numbers), size, 30_000) for size in (3, 4)}
    most, is_rich = _A_COLUMN["template"] * len(numbers), np.array([q.is_rich for q in numbers])
    for template in map(parse, _TEMPLATES):
        letters = sorted(set(names_in(template)))
        places = arranged[1 + len(letters)]
        given = {letter: places[:, 1 + i] for i, letter in enumerate(letters)}
        middle = compute(template, lambda letter, given=given: means[given[letter]])  # type: ignore[misc]
        with np.errstate(invalid="ignore"):
            misfits = np.abs(middle - means[places[:, 0]]) / (0.2 * spreads[places[:, 0]])
        costs = (
            np.where(misfits < 5, misfits, np.inf) + np.log(np.ptp(places, axis=1)) + len(letters)
        )
        costs[~is_rich[places[:, 0]]] = np.inf
        found += [(costs[i], template, places[i]) for i in shortlist(costs, most)]
    for _, template, places in sorted(found, key=lambda own: own[0])[:most]:
        target, *inputs = (numbers[place] for place in places)
        formula = substituted(template, {c: q.name for c, q in zip("abc", inputs, strict=False)})
        terms = tuple((1.0, quantity) for quantity in (target, *inputs))
        predicate = Close(
            formula, names_of(terms), target.step * (0.51 + bool(target.error)), 0.002
        )
        yield Form("formula", predicate, -2, terms, formula)


def _functions(search: Search, quantities: Sequence[Quantity]) -> Iterator[Form]:
    """Of one column."""
    plain = [quantity for quantity in quantities if quantity.term == quantity.name]
    numbers = [quantity for quantity in plain if quantity.kind == "number"]
    means, spreads = _moments(numbers)
    for source in quantities:
        formulas = [substituted(own, {"a": source.name}) for own in _OF_ONE]
        if not source.column.is_number:
            formulas = [Call(part, (source.name,)) for part in CALENDAR]
        elif source.term != source.name and source.name in [q.name for q in plain]:
            continue
        distinct = {
            value_of(own, [source.name], search.few).tobytes(): own for own in formulas[::-1]
        }
        for formula in distinct.values():
            values = value_of(formula, [source.name], search.few)
            if not len(values := values[np.isfinite(values)]):
                continue
            alike = np.abs(means - values.mean()) < 0.4 * spreads
            for place in np.flatnonzero(alike & (np.abs(spreads - values.std()) < 0.4 * spreads)):
                target = numbers[place]
                rule, terms = Derived.of(target.name, formula), ((1.0, target), (1.0, source))
                # A logarithm, once rounded, gives a few small codes by luck.
                if target.name != source.name and (target.is_rich or "log(" not in rule.text):
                    yield Form("formula", Holds(rule), 0, terms, formula)
    for day, time in itertools.permutations([q for q in plain if q.kind == "date"], 2):
        formula = substituted(parse(f"a // {DAY} * {DAY}"), {"a": time.name})
        formula = time.name if day.column.seconds == time.column.seconds else formula
        if day.step * (day.column.seconds or 1) >= time.step * (time.column.seconds or 1):
            terms = (1.0, day), (1.0, time)
            yield Form("formula", Holds(Derived.of(day.name, formula)), 0, terms, formula)


def _durations(quantities: Sequence[Quantity]) -> Iterator[Form]:
    """One time is another and a number of some unit."""
    times = [quantity for quantity in quantities if quantity.kind != "number"]
    numbers = [quantity for quantity in quantities if quantity.kind == "number"]
    for start, end in itertools.permutations(times, 2):
        if not are_alike(start, end):
            continue
        unit, ends = seconds_of(start, end), (start, end)
        start_at, end_at = (q.values * ((q.column.seconds or unit) / unit) for q in ends)
        reach = start.period or end_at.max() - start_at.min()
        for number, seconds in itertools.product(numbers, _DURATIONS):
            factor, terms = seconds / unit, ((1.0, end), (-1.0, start))
            length = factor * number.values.mean()
            misfit = abs(end_at.mean() - start_at.mean() - length)
            fits = start.period or misfit < 0.4 * (start_at.std() + end_at.std() + abs(length))
            in_range = end.step / 2 < factor * number.values.std() < reach / 2
            if fits and in_range and number.name not in names_of(terms):
                own = (*terms, (-factor, number))
                within = (factor * number.step if factor > 1 else 1) + _tolerance(own)
                total = wrapped(total_of(own), end.period, -end.period / 2) if end.period else None
                yield Form(
                    "sum", Between(total or total_of(own), names_of(own), -within, within), 0, own
                )


def forms_of(search: Search, quantities: Sequence[Quantity]) -> list[Form]:
    numbers = [quantity for quantity in quantities if quantity.kind == "number"]
    forms = [*_functions(search, quantities), *_durations(quantities)]
    if len(numbers) > 1:
        forms += [*_constant_sums(numbers), *_products(numbers)]
    if len(numbers) > 2:
        forms += [*_sums(numbers), *_templates(numbers)]
    return forms
