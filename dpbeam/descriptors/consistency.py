"""What rules say of each other: whether some contradict, or one follows from the rest.

Sums and orders go to a linear programme, in which a product or a function is one more unknown.
So what is found here is so, and some contradictions are missed.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dpbeam.descriptors.column_spec import NUMBERS, ColumnSpec
from dpbeam.descriptors.expressions import COMPARISONS, Terms
from dpbeam.descriptors.rule_checking import comparison_in
from dpbeam.descriptors.rules import Equation, Exclusion, Order, Rule, Test

_MOST_COMBINATIONS, _MOST_COLUMNS = 200_000, 30
_ANOTHER = "\x1fanother"

Specs = Callable[[str], ColumnSpec]


class _Inequality(NamedTuple):
    """A sum is at least 0, or is above it."""

    terms: Terms
    strict: bool = False

    @property
    def opposite(self) -> "_Inequality":
        return _Inequality([(-factor, term) for factor, term in self.terms], not self.strict)


def _inequalities(rule: Rule) -> Iterator[_Inequality]:
    if isinstance(rule, Order):
        yield from (_Inequality(step.terms, step.sign == "<") for step in rule.steps())
    elif isinstance(rule, Equation):
        yield from (_Inequality(rule.terms), _Inequality(rule.terms, True).opposite)
    elif isinstance(rule, Exclusion) and len(rule.columns) == 1 and not rule.cases[0][0].negated:
        for comparison in filter(None, map(comparison_in, rule.cases[0][0].values)):
            sign, limit, _ = comparison
            side = 1.0 if "<" in sign else -1.0
            if sign != "=" and abs(limit) < 1e8:  # a date's limit is in another unit
                yield _Inequality([(side, rule.columns[0]), (-side * limit, 1.0)], "=" in sign)


def _can_hold(inequalities: Sequence[_Inequality]) -> bool:
    unknowns = list({term: 0 for own in inequalities for _, term in own.terms if term != 1.0})
    places = {term: place for place, term in enumerate([*unknowns, 1.0])}
    table = np.zeros((len(inequalities), len(places)))
    for row, own in zip(table, inequalities, strict=True):
        for factor, term in own.terms:
            row[places[term]] += factor
    # An unknown that only one side bounds can meet all its inequalities.
    kept = np.ones(len(table), bool)
    while (loose := kept & table[:, :-1][:, _one_sided(table[kept, :-1])].any(axis=1)).any():
        kept &= ~loose
    if not kept.any():
        return True
    from scipy.optimize import linprog

    margin = np.array([own.strict for own in inequalities], float)[kept, None]
    bounds = [(None, None)] * len(unknowns) + [(0, 1)]
    best = linprog(
        [0] * len(unknowns) + [-1],
        np.hstack([-table[kept, :-1], margin]),
        table[kept, -1],
        bounds=bounds,
    )
    return best.status != 2 and not (best.status == 0 and margin.any() and -best.fun < 1e-9)


def _one_sided(table: np.ndarray) -> np.ndarray:
    return np.asarray(~((table > 0).any(axis=0) & (table < 0).any(axis=0)))


def follows(rule: Order, others: Iterable[Rule], not_negative: Iterable[str]) -> bool:
    """Whether every row that keeps the `others`, and has no blank, keeps the rule."""
    known = [own for other in others for own in _inequalities(other)]
    known += [_Inequality([(1.0, name)]) for name in not_negative]
    return not any(_can_hold([*known, own.opposite]) for own in _inequalities(rule))


def _sums_can_hold(rules: Sequence[Rule], specs: Specs) -> bool:
    known = [own for rule in rules for own in _inequalities(rule)]
    for name in dict.fromkeys(name for rule in rules for name in rule.columns):
        spec = specs(name)
        for side, end in ((1.0, spec.min), (-1.0, spec.max)) if spec.type in NUMBERS else ():
            known += [] if end is None else [_Inequality([(side, name), (-side * end, 1.0)])]
    return _can_hold(known)


def _has_one_unit(rules: Sequence[Rule], specs: Specs) -> bool:
    """A constant counts days in one rule and seconds in another, if the columns are times."""
    having = {
        frozenset(rule.columns)
        for rule in rules
        if len(rule.columns) > 1
        and any(t == 1.0 for own in _inequalities(rule) for _, t in own.terms)
    }
    return len(having) < 2 or all(specs(name).type in NUMBERS for own in having for name in own)


def _examples(tests: Sequence[Test], spec: ColumnSpec) -> list[str | float]:
    """A cell for each way in which a column can meet and fail these tests."""
    texts = [text for test in tests for text in test.values]
    limits = [own[1] for text in texts if (own := comparison_in(text))]
    blank = [""] * (spec.nullable or ("" in texts and spec.nullable is None))
    if spec.values and spec.unknown is None and not limits and set(texts) <= {*spec.values, ""}:
        return [*spec.values, *blank]
    near = [
        math.nextafter(limit, side) for limit in limits for side in (-math.inf, limit, math.inf)
    ]
    named = [text for text in dict.fromkeys(texts) if text and not comparison_in(text)]
    return [*named, *blank, *near, *[_ANOTHER] * (not near)]


def _meets(test: Test, cell: str | float) -> bool:
    if isinstance(cell, str):
        return (cell in test.values) != test.negated
    comparisons = filter(None, map(comparison_in, test.values))
    return (
        any(sign != "=" and COMPARISONS[sign](cell, limit) for sign, limit, _ in comparisons)
        != test.negated
    )


def _exclusions_can_hold(rules: Sequence[Rule], specs: Specs) -> bool:
    cases = [case for rule in rules if isinstance(rule, Exclusion) for case in rule.cases]
    tests: dict[str, list[Test]] = {}
    for test in itertools.chain(*cases):
        tests.setdefault(test.column, []).append(test)
    examples = {name: _examples(own, specs(name)) for name, own in tests.items()}
    shape = [len(own) for own in examples.values()]
    if math.prod(shape) > _MOST_COMBINATIONS or len(shape) > _MOST_COLUMNS:
        return True
    places: Mapping[str, np.ndarray] = dict(
        zip(examples, np.indices(shape, sparse=True), strict=True)
    )
    possible = np.ones(shape, bool)
    for case in cases:
        met = np.ones((), bool)
        for test in case:
            met = (
                met
                & np.array([_meets(test, cell) for cell in examples[test.column]])[
                    places[test.column]
                ]
            )
        possible &= ~met
    return bool(possible.any())


def contradiction(rules: Sequence[Rule], specs: Specs) -> list[Rule]:
    """Some rules that no row within the declared ranges can keep together, and none too many."""
    for can_hold in _sums_can_hold, _exclusions_can_hold:
        if not can_hold(rules, specs):
            needed = list(rules)
            for rule in rules:
                if not can_hold(fewer := [own for own in needed if own != rule], specs):
                    needed = fewer
            if _has_one_unit(needed, specs):
                return needed
    return []
