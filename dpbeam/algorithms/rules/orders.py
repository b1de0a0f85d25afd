"""Finds orders and narrow differences, and the gaps that the model has in place of a column."""

import collections
import itertools
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from dpbeam.algorithms.discovery.binning import make_binning
from dpbeam.algorithms.discovery.quantiles import Range, locate_rows
from dpbeam.algorithms.rules import forms
from dpbeam.algorithms.rules.equations import by_preference
from dpbeam.algorithms.rules.forms import Weighted
from dpbeam.algorithms.rules.lattices import parts_of_dates
from dpbeam.algorithms.rules.quantities import Quantity, are_alike, quantities_of, wrapped
from dpbeam.algorithms.rules.search import STRICTLY, Search, shortlist
from dpbeam.algorithms.table.zeros import MOST_COLUMNS
from dpbeam.descriptors.columns.binning import Lattice
from dpbeam.descriptors.columns.number import NumberColumn
from dpbeam.descriptors.derivations import Derivation, Gap, gap_name
from dpbeam.descriptors.expressions import (
    Call,
    Expression,
    Terms,
    names_in,
    solved,
    spelled,
    sum_of,
)
from dpbeam.descriptors.functions import DAY, HOUR
from dpbeam.descriptors.parsing.numbers import NumberSpelling
from dpbeam.descriptors.rule_checking import scale_of, unit_of, value_of
from dpbeam.descriptors.rules import Derived, Order, rule_of
from dpbeam.privacy.statistics.predicates import Between, Holds, Narrow, Predicate

Pair = tuple[Quantity, Quantity]
_GAP_PICKS = 10
"""Learning a gap's bins costs as much as so many picks."""
_SUMS_A_COLUMN = 40
_TIGHT_SHARE, _TIES_SHARE = 0.6, 0.04
_SPIKY = 0.03
_CENTRAL, _NARROW_LEEWAY = (0.15, 0.85), (0.15, 9.0)
_STILL_NEWS, _SUM_NEWS, _RATIO = 0.04, 0.12, 30
_LEAST_PART, _MOST_BOUNDS, _FEWEST_ORDERS = 0.005, 2, 8
_A_PART = 3.0
"""In noise scales, what a sum earns by one more part."""
_ZONES = (*range(-14, -1), *range(1, 13))


class _Difference(NamedTuple):
    """A sum of terms, some of which are quantities."""

    terms: Terms
    quantities: Weighted

    @classmethod
    def of(cls, quantities: Weighted) -> "_Difference":
        return cls([(factor, quantity.term) for factor, quantity in quantities], quantities)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for _, term in self.terms for name in names_in(term)))

    def around_the_clock(self) -> Expression:
        period, total = self.quantities[0][1].period, sum_of(self.terms)
        return wrapped(total, period, -period / 4) if period else total


def _target(search: Search, difference: _Difference) -> Quantity | None:
    for factor, own in by_preference(search, difference.quantities):
        is_able = search.can_set(own.name, set(difference.names) - {own.name})
        if is_able and abs(factor) == 1 and solved(difference.terms, own.term) is not None:
            return own
    return None


def _in_unit(search: Search, quantity: Quantity, names: Sequence[str], length: float) -> float:
    """A length of the quantity, as a rule about `names` counts it."""
    unit = unit_of(names, search.chance.columns)
    return length * (quantity.column.seconds or 1) / scale_of(quantity.column, unit)


def _gap(
    search: Search, difference: _Difference, total: Expression, least: float = -np.inf
) -> tuple[Derived, Gap] | None:
    """A gap with bins, and the formula that gives a column back from it."""
    target, rho = _target(search, difference), _GAP_PICKS * search.pick_rho
    if not (target and search.can_afford(rho)):
        return None
    names, name = difference.names, gap_name(target.name)
    step = min(abs(f) * _in_unit(search, q, names, q.step) for f, q in difference.quantities)
    lattice = Lattice(Fraction(step).limit_denominator(10**12) if step else None)
    histogram, within = search.sample.histogram(total, names, step), Range(lattice, least)
    title = f"quantiles of {target.name!r} (gap)"
    pieces = locate_rows(histogram, within, np.zeros(0), search.curator, title, rho)
    if not len(pieces.lows):
        return None
    binning = make_binning(pieces, Range(lattice), len(target.column.binning))
    column = NumberColumn(name=name, nullable=False, binning=binning, spelling=NumberSpelling())
    formula = solved([*difference.terms, (-1.0, name)], target.term)
    assert formula is not None
    return target.set_to(formula), Gap(column, Derived.of(name, total))


def _is_tight(search: Search, difference: _Difference, target: Quantity) -> bool:
    """Whether bins of the columns would blur the gap, or its spike at 0."""
    total, names = sum_of(difference.terms), difference.names
    width = _in_unit(search, target, names, float(np.ptp(np.quantile(target.values, [0.3, 0.7]))))
    close, tied = Between(total, names, -np.inf, width), Between(total, names, -1e-9, 1e-9)
    given = np.isfinite(value_of(total, names, search.few)).mean() * search.rows
    earned = given * np.array([1 - _TIGHT_SHARE, 1 - _TIES_SHARE - target.repetition, 0])
    scores = search.sample.scores([close, tied], round(2 * search.rows))
    return search.select("tightness", scores, earned, np.arange(3)) is not None


def model_by_gaps(search: Search, rule: Order) -> None:
    """Where the sides are sums or lie close, the model gets their gap. Else it gets zeros.

    A gap would blur the spikes of the column that it replaces.
    """
    by_term = {quantity.term: quantity for quantity in quantities_of(search)}
    is_declared = rule.text not in search.descriptor.found
    for step in rule.steps(neighbours=True):
        own = tuple((f, by_term[t]._replace(period=0)) for f, t in step.terms if t in by_term)
        difference = _Difference(step.terms, own)
        if len(difference.names) < 2 or not (target := _target(search, difference)):
            continue
        if len(difference.names) > 2:
            is_wanted = target.is_rich or (len(difference.names) > MOST_COLUMNS and is_declared)
        elif is_wanted := target.repetition < _SPIKY:
            is_wanted = any(map(search.is_set, difference.names)) or _is_tight(
                search, difference, target
            )
        least = 1e-9 * (step.sign == "<")
        if is_wanted and (found := _gap(search, difference, sum_of(step.terms), least)):
            search.derive(Derivation(rule.text, *found))


def _order(terms: Weighted, sign: str) -> Order:
    low, high = (sum_of((1.0, q.term) for f, q in terms if f == side) for side in (-1, 1))
    rule = rule_of(f"{spelled(low)} {sign} {spelled(high)}")
    assert isinstance(rule, Order)
    return rule


def _sum_orders(quantities: Sequence[Quantity]) -> Iterator[Weighted]:
    """A column that is at least the sum of some others, which make up most of it."""
    numbers = [q for q in quantities if q.kind == "number" and q.values.min() >= 0]
    numbers = [quantity for quantity in numbers if len(np.unique(quantity.values)) > 3]
    if len(numbers) < 3:
        return
    sides, means = forms.subsets(len(numbers)), np.array([q.values.mean() for q in numbers])
    runs, sizes = (np.diff(sides, prepend=0) > 0).sum(axis=1), sides.sum(axis=1)
    found, is_plain = [], (sizes > 1) & ((sizes < 4) | (runs == 1))
    for place, whole in enumerate(numbers):
        step = whole.column.step  # a part may show fewer decimals, but is no count
        unlike = [
            q is whole or not (q.column.step == step or step < q.column.step < 1) for q in numbers
        ]
        unlike = np.logical_or(unlike, means < _LEAST_PART * means[place])
        parts = sides[is_plain & ~sides[:, unlike].any(axis=1)]
        shares = parts @ means / means[place]
        factors = -parts[(shares > 0.6) & (shares < 1.15)]
        factors[:, place] = 1
        found.append(factors)
    factors = np.concatenate(found)
    for place in shortlist(forms.awkwardness(factors), _SUMS_A_COLUMN * len(numbers)):
        yield forms.weighted(factors[place], numbers)


def _may_be_ordered(low: Quantity, high: Quantity) -> bool:
    """Both are measured alike, and each quantile of one is under the other's, but for the noise."""
    if not are_alike(low, high):
        return False
    lows, highs = (
        np.quantile(q.values, shares) * (q.column.seconds or 1)
        for q, shares in ((low, [0.05, 0.4, 0.8]), (high, [0.2, 0.6, 0.95]))
    )
    sizes = [np.abs(quantity.values).mean() for quantity in (low, high)]
    is_alike = (low.column.step == 1) == (high.column.step == 1) and sizes[1] < _RATIO * sizes[0]
    has_values = min(len(np.unique(quantity.values)) for quantity in (low, high)) > 2
    return bool((lows <= highs).all() and (low.kind != "number" or (is_alike and has_values)))


def _fullest(search: Search, rule: Order, rules: Sequence[Order]) -> Order:
    """A sum takes in every other part that it can, so that its gap is only what no column holds."""
    *parts, whole = rule.columns
    fuller = (own for own in rules if own.columns[-1] == whole and {*parts} < {*own.columns[:-1]})
    offers = [rule, *fuller] if len(parts) > 1 else [rule]
    more = np.array([len(own.columns) - len(rule.columns) for own in offers])
    earned = _A_PART * search.scale * np.sqrt(more)
    return offers[search.best("more parts", [*map(Holds, offers)], earned)]


def _pick_orders(search: Search, kind: str, rules: list[Order], least: float) -> Iterator[Order]:
    """`least` is the share of rows that one must still rule out, beside the rules so far."""
    predicates, bounded = [Holds(rule) for rule in rules], collections.Counter[str]()
    chances = np.array([*map(search.chance_of, predicates)])
    least = max(least, 6 * search.scale / search.rows)
    for place, rule in enumerate(rules):  # ties that are rare by chance cannot be seen to be absent
        if rule.signs == ("<",) and chances[place] - chances[place - 1] < 3 * least:
            chances[place] = 0

    def is_news(index: int) -> bool:
        *lows, high = rules[index].columns
        is_free = not all(map(search.is_set, rules[index].columns))
        # In a table of counts that grow together, most orders hold. A few are enough.
        is_free &= bounded[lows[0]] < _MOST_BOUNDS if len(lows) == 1 else not bounded[high]
        return is_free and search.chance_of(predicates[index]) > least

    # An order that tells most may imply the others, so it should come first.
    priors = (6 * chances).tolist()
    for index in search.picks(
        kind, predicates, priors=priors, chances=chances.tolist(), leeway=STRICTLY, allowed=is_news
    ):
        rule = _fullest(search, rules[index], rules)
        search.adopt(rule)
        bounded[rule.columns[0 if len(rule.columns) == 2 else -1]] += 1
        yield rule


def _pick_pairs(search: Search, kind: str, pairs: Iterable[Pair], most: int) -> list[Order]:
    pairs = [pair for pair in pairs if _may_be_ordered(*pair)]
    plain = [_order(((-1, low), (1, high)), sign) for low, high in pairs for sign in ("<=", "<")]
    return [*itertools.islice(_pick_orders(search, kind, plain, _STILL_NEWS), most)]


def order_pairs(search: Search, kind: str, pairs: Iterable[Pair], most: int) -> None:
    """Finds up to `most` orders among these pairs, each with the lower first."""
    for rule in search.without_implied(_pick_pairs(search, kind, pairs, most))[::-1]:
        model_by_gaps(search, rule)


def find_orders(search: Search) -> None:
    quantities = [q for q in quantities_of(search) if not search.is_fixed(q.name)]
    most = max(_FEWEST_ORDERS, len(search.columns) // 2)
    picked = _pick_pairs(search, "order", itertools.permutations(quantities, 2), most)
    sums = [_order(terms, "<=") for terms in _sum_orders(quantities)]
    picked += _pick_orders(search, "order of a sum", sums, _SUM_NEWS)
    for rule in search.without_implied(picked)[::-1]:
        model_by_gaps(search, rule)


def _adopt_narrow(search: Search, difference: _Difference, chance: float) -> None:
    total = difference.around_the_clock()
    if found := _gap(search, difference, total):
        binning = found[1].column.binning
        rule = rule_of(" <= ".join(map(spelled, (binning.minimum, total, binning.maximum))))
        search.adopt(rule, chance)
        search.adopt_clocks(q.name for _, q in difference.quantities if q.term != q.name)
        search.derive(Derivation(rule.text, *found))


def _find_narrow(
    search: Search,
    kind: str,
    candidates: list[tuple[_Difference, Predicate]],
    leeway: tuple[float, float],
) -> None:
    def is_news(index: int) -> bool:
        difference = candidates[index][0]
        target, inputs = (
            _target(search, difference),
            [*map(search.descriptor.inputs_of, zip(difference.names))],
        )
        is_tied = any({*one} & {*other} for one, other in itertools.combinations(inputs, 2))
        return bool(target and target.repetition < _SPIKY and not is_tied)

    predicates = [predicate for _, predicate in candidates]
    # The fewer columns a gap rests on, the less of their errors it passes on.
    depths = [len(search.descriptor.inputs_of(own.names)) - len(own.names) for own, _ in candidates]
    priors = [-2.0 * depth for depth in depths]
    for index in search.picks(kind, predicates, priors=priors, leeway=leeway, allowed=is_news):
        _adopt_narrow(search, candidates[index][0], search.chance_of(predicates[index]))


def narrow_pairs(search: Search, kind: str, pairs: Iterable[Pair]) -> None:
    """Finds those whose difference varies much less than either."""
    candidates: list[tuple[_Difference, Predicate]] = []
    for pair in pairs:
        difference = _Difference.of(((1.0, pair[1]), (-1.0, pair[0])))
        widths = [
            _in_unit(search, q, difference.names, float(np.ptp(np.quantile(q.values, _CENTRAL))))
            for q in pair
        ]
        apart = abs(pair[0].values.mean() - pair[1].values.mean()) * (pair[0].kind == "number")
        if are_alike(*pair) and max(*widths, apart / 2) < 2 * min(widths):
            narrow = Narrow(difference.around_the_clock(), difference.names, max(widths))
            candidates.append((difference, narrow))
    _find_narrow(search, kind, candidates, _NARROW_LEEWAY)


def find_narrow_differences(search: Search) -> None:
    quantities = [q for q in quantities_of(search) if not search.is_fixed(q.name)]
    narrow_pairs(search, "narrow difference", itertools.combinations(quantities, 2))


def find_time_zones(search: Search) -> None:
    """A timestamp whose date and hour are in other columns, by the clock of another zone."""
    quantities = quantities_of(search)
    parts, candidates = parts_of_dates(search), list[tuple[_Difference, Predicate]]()
    stamps = [q for q in quantities if q.kind == "date" and q.column.seconds == 1]
    dates: list[Expression] = [q.name for q in quantities if q.column.seconds == DAY]
    dates += [
        Call("date", own)
        for own in itertools.product(*map(parts.__getitem__, ("year", "month", "day")))
    ]
    for stamp, date, hour in itertools.islice(itertools.product(stamps, dates, parts["hour"]), 40):
        difference = _Difference([(1.0, stamp.name), (-1.0, date), (-HOUR, hour)], ((1.0, stamp),))
        for zone in _ZONES:
            ends = zone * HOUR, (zone + 2) * HOUR - 1
            candidates.append(
                (difference, Between(sum_of(difference.terms), difference.names, *ends))
            )
    _find_narrow(search, "time zone", candidates, STRICTLY)
