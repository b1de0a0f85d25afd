"""Finds the rules across a key: between a column of a table, and one that it inherits."""

import itertools

import numpy as np

from dpbeam.algorithms.rules import equations, forms, orders
from dpbeam.algorithms.rules.quantities import Quantity, are_alike, quantities_of
from dpbeam.algorithms.rules.search import Search
from dpbeam.descriptors.columns.base import Column
from dpbeam.descriptors.rules import Derived, Rule, rule_of
from dpbeam.privacy.statistics.predicates import Determines, Holds, Predicate

_MOST_ORDERS, _SAME_NAME, _SHARED_VALUES = 4, 3.0, 0.5
_QUANTILES = ([0.02, 0.3, 0.7], [0.3, 0.7, 0.98])


def _may_be_equal(own: Quantity, above: Quantity) -> bool:
    """Each one's quantiles lie among the other's."""
    mine, theirs = (np.quantile(q.values, _QUANTILES) for q in (own, above))
    is_plain = own.term == own.name and above.term == above.name
    is_alike = is_plain and are_alike(own, above) and own.column.seconds == above.column.seconds
    return bool(is_alike and (mine[0] <= theirs[1]).all() and (theirs[0] <= mine[1]).all())


def _share_values(own: Column, above: Column) -> bool:
    mine, theirs = {*(own.values or ())}, {*(above.values or ())}
    return len(mine & theirs) > max(_SHARED_VALUES * len(mine), 1)


def _find_copies(search: Search, pairs: list[orders.Pair], own: list[Column]) -> None:
    """Columns that repeat an inherited one, or a count of children, and so leave the model."""
    rules: list[Rule] = [Derived.of(a.name, b.name) for b, a in pairs if _may_be_equal(a, b)]
    predicates: list[Predicate] = [Holds(rule, as_recorded=False) for rule in rules]
    for mine, theirs in itertools.product(own, search.inherited.values()):
        if _share_values(mine, theirs):
            rules.append(rule_of({"column": mine.name, "fixed_by": theirs.name}))
            source, target = (search.partition(column.name, None) for column in (theirs, mine))
            predicates.append(Determines((source,), target))
    chances = [*map(search.chance_of, predicates)]
    priors = [_SAME_NAME * rule.columns[1].endswith(f".{rule.columns[0]}") for rule in rules]

    def is_able(index: int) -> bool:
        has_room = isinstance(rules[index], Derived) or search.can_afford_table
        return has_room and search.can_set(rules[index].columns[0], rules[index].columns[1:])

    for pick in search.picks("copy", predicates, priors=priors, chances=chances, allowed=is_able):
        search.adopt(rule_of(rules[pick].entry), chances[pick])


def _pairs(search: Search) -> list[orders.Pair]:
    """Each has the inherited column first."""
    quantities = [q for q in quantities_of(search) if not search.is_set(q.name)]
    above = [q for q in quantities if q.name in search.inherited]
    return [*itertools.product(above, (q for q in quantities if q.name not in search.inherited))]


def find_equations(search: Search) -> None:
    if not (search.inherited or search.counts):
        return
    columns = [*search.columns.values()]
    with search.across_keys():
        quantities = quantities_of(search)
        counts = [q for q in quantities if q.name in search.counts]
        others = [q for q in quantities if q.name not in (*search.counts, *search.inherited)]
        _find_copies(search, [*_pairs(search), *itertools.product(counts, others)], columns)
        amounts = (p for p in _pairs(search) if all(q.is_rich and q.kind == "number" for q in p))
        ratios = [forms.ratio_of(own, above) for above, own in amounts]
        equations.pick_equations(search, "ratio across a key", ratios)


def find_orders(search: Search) -> None:
    """After the table's own. A column has one gap, and its nearest bound is usually beside it."""
    if not search.inherited:
        return
    with search.across_keys():
        # Among codes and small counts, many orders hold and mean nothing.
        rich = [pair for pair in _pairs(search) if all(q.is_rich or q.kind == "date" for q in pair)]
        both_ways = [own for pair in rich for own in (pair, pair[::-1])]
        orders.order_pairs(search, "order across a key", both_ways, _MOST_ORDERS)
        orders.narrow_pairs(search, "narrow difference across a key", rich)
