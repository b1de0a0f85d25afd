"""Finds equations: picks a form, then its constant, and then which column is worked out."""

import collections
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from dpbeam.algorithms.rules.forms import Form, Weighted, forms_of, log_of, total_of
from dpbeam.algorithms.rules.quantities import Quantity, quantities_of
from dpbeam.algorithms.rules.search import Search
from dpbeam.descriptors.derivations import Derivation
from dpbeam.descriptors.expressions import Expression, Operation, solved, spelled, sum_of
from dpbeam.descriptors.rule_checking import value_of
from dpbeam.descriptors.rules import Derived, Equation, Exclusion, FixedSum, Multiple, Rule, rule_of
from dpbeam.privacy.statistics.predicates import Holds, Narrow

Variants = Iterable[tuple[Rule, float]]
"""Each with its prior."""

_CELLS, _MOST_ZOOMS, _ZOOM_PICKS = 4_096, 3, 0.25
_MOST_DIGITS = 8
_RANK_PRIOR = 7.0
_MOST_FAILURES = 2
_STILL_NEWS = 0.5


def by_preference(
    search: Search, terms: Weighted, is_sum: bool = True
) -> list[tuple[float, Quantity]]:
    """The columns that may be worked out from the others, the best first.

    That column loses its spikes and its round values, so it should be one that has none. Nor
    should it be a small difference of large ones, which their bins would blur. Among equals
    it is the one that stands alone on its side, and then the last in the table.
    """
    names, rules = [quantity.name for _, quantity in terms], search.descriptor.rules
    tested = {n for rule in rules if isinstance(rule, Exclusion | Multiple) for n in rule.columns}

    spreads = [abs(factor) * quantity.values.std() for factor, quantity in terms]
    is_sum &= all(quantity.kind == "number" for _, quantity in terms)
    widest = max(spreads, default=0)

    def cost(factor: float, quantity: Quantity) -> float:
        alone = sum(other * factor > 0 for other, _ in terms) == 1
        place = list(search.columns).index(quantity.name) / len(search.columns)
        narrowness = min(widest / (abs(factor) * quantity.values.std()) - 1, 5) * is_sum
        flaws = quantity.repetition + 0.05 * (quantity.name in tested) + 0.01 * narrowness
        return flaws - 0.003 * alone - 0.001 * place

    able = (t for t in terms if search.can_set(t[1].name, set(names) - {t[1].name}))
    return sorted(able, key=lambda term: cost(*term))


def _median(search: Search, expression: Expression, names: Sequence[str], within: float) -> float:
    values = value_of(expression, names, search.chance)
    values = values[np.isfinite(values)]
    low, high = values.min() - 1, values.max() + 1
    for _ in range(_MOST_ZOOMS):
        edges = np.linspace(low, high, _CELLS + 1)
        scores = search.sample.scores_of_median(expression, names, edges)
        cell = search.select("constant", scores, np.zeros(_CELLS), np.arange(_CELLS), _ZOOM_PICKS)
        low, high = (low, high) if cell is None else edges[cell : cell + 2]
        if high - low < within:
            break
    return float(low + high) / 2


def _roundings(number: float) -> dict[float, float]:
    """Each with its prior."""
    digits = range(_MOST_DIGITS, 0, -1)
    return {float(f"{number:.{count}g}"): -0.7 * count for count in digits}


def _floored(formula: Expression) -> Expression:
    if isinstance(formula, Operation) and formula.sign == "/":
        return formula._replace(sign="//")
    return Operation("//", formula, 1.0)


def _sums(search: Search, form: Form) -> Variants:
    terms, constants = form.terms, {0.0: 0.0}
    steps = [abs(factor) * quantity.step for factor, quantity in terms]
    if isinstance(form.predicate, Narrow):
        median = _median(search, total_of(terms), form.names, min(steps) / 4)
        median = round(median / min(steps)) * min(steps) if min(steps) else median
        constants = _roundings(median) | {0.0: 0.0}
    elif any(quantity.kind == "date" for _, quantity in terms) and max(steps) == 1:
        constants |= {1.0: -1.0, -1.0: -1.0}  # both ends may be counted
    is_shared_out = len(terms) > 2 and all(factor == 1 for factor, _ in terms)
    for constant, prior in constants.items():
        if is_shared_out and not any(map(search.is_set, form.names)):
            yield rule_of(f"{spelled(total_of(terms))} = {spelled(constant)}"), prior
            continue
        whole = [(factor, quantity.term) for factor, quantity in terms]
        whole += [(-constant, 1.0)] * bool(constant)
        for rank, (factor, target) in enumerate(by_preference(search, terms)):
            formula, own = solved(whole, target.term), prior - _RANK_PRIOR * rank
            assert formula is not None
            if period := target.kind == "number" and terms[0][1].period:
                rest = sum_of(
                    (-math.copysign(1, factor) * f, t) for f, t in whole if t != target.term
                )
                formula = Operation("%", rest, period)
                formula = formula if abs(factor) == 1 else Operation("/", formula, abs(factor))
            yield target.set_to(formula), own
            if target.kind == "number" and target.step == 1 and abs(factor) > min(steps):
                yield target.set_to(_floored(formula)), own - _RANK_PRIOR


def _product(factors: list[Expression], divisors: list[Expression]) -> Expression:
    product = factors[0] if factors else 1.0
    for sign, other in [*(("*", f) for f in factors[1:]), *(("/", d) for d in divisors)]:
        product = Operation(sign, product, other)
    return product


def _products(search: Search, form: Form) -> Variants:
    is_open = isinstance(form.predicate, Narrow)
    median = _median(search, log_of(form.terms), form.names, 1e-8) if is_open else 0.0
    able = by_preference(search, form.terms, is_sum=False)
    # Rounding to one of a few values would hide any error.
    able = [term for term in able if term[1].is_rich or len(form.terms) == 2]
    for rank, (power, target) in enumerate(sorted(able, key=lambda term: abs(term[0]))):
        above: list[Expression] = []
        below: list[Expression] = []
        for own, quantity in form.terms:
            if quantity.name != target.name:
                raised = Operation("^", quantity.name, abs(own / power))
                (above if own * power < 0 else below).append(
                    quantity.name if raised[2] == 1 else raised
                )
        constant = math.exp(np.clip(median / power, -600, 600))
        formulas = {
            **{
                _product(above, below + [c] * (c != 1)): p
                for c, p in _roundings(1 / constant).items()
            },
            **{
                _product([*[c] * (c != 1), *above], below): p
                for c, p in _roundings(constant).items()
            },
        }
        for formula, prior in formulas.items():
            yield target.set_to(formula), prior - _RANK_PRIOR * rank
            if target.step == 1 and target.is_rich:
                yield target.set_to(_floored(formula)), prior - _RANK_PRIOR * (rank + 1)


def _variants(search: Search, form: Form) -> Variants:
    if form.kind == "formula":
        return [(Derived.of(form.names[0], form.formula), 0.0)]
    return _sums(search, form) if form.kind == "sum" else _products(search, form)


def _rule(search: Search, form: Form) -> Rule | None:
    """A form leaves room, so the rule that comes of it must pass by itself too."""
    if not (variants := sorted(_variants(search, form), key=lambda variant: -variant[1])):
        return None
    exactly = [Holds(rule, as_recorded=False) for rule, _ in variants]
    priors = np.array([prior for _, prior in variants])
    rule = variants[search.best("variant", exactly, priors * search.scale)][0]
    return next((rule for _ in search.picks("confirmation", [Holds(rule)])), None)


def find_equations(search: Search) -> None:
    pick_equations(search, "equation", forms_of(search, quantities_of(search)))


def pick_equations(search: Search, kind: str, forms: Sequence[Form]) -> None:
    predicates, failures = [form.predicate for form in forms], collections.Counter[str]()
    chances = [*map(search.chance_of, predicates)]

    def is_news(index: int) -> bool:
        names = forms[index].names
        if failures[forms[index].kind] >= _MOST_FAILURES:
            return False
        targets = names[:1] if forms[index].kind == "formula" else names
        if not any(search.can_set(target, set(names) - {target}) for target in targets):
            return False
        return search.chance_of(predicates[index]) > _STILL_NEWS * chances[index]

    priors = [form.prior for form in forms]
    for pick in search.picks(kind, predicates, priors=priors, chances=chances, allowed=is_news):
        if rule := _rule(search, forms[pick]):
            search.adopt(rule_of(rule.text))
            search.adopt_clocks(q.name for _, q in forms[pick].terms if q.term != q.name)
        else:
            failures[forms[pick].kind] += 1


def _solutions(search: Search, rule: Equation) -> Iterator[Derived]:
    """Those that lose nothing in rounding."""
    by_name = {q.name: q for q in quantities_of(search) if q.term == q.name}
    terms = tuple((factor, by_name[term]) for factor, term in rule.terms if term in by_name)
    is_linear = {quantity.name for _, quantity in terms} == set(rule.columns)
    for factor, target in by_preference(search, terms):
        is_fine = is_linear and all(abs(factor) * target.step <= abs(f) * q.step for f, q in terms)
        is_able = search.can_set(target.name, set(rule.columns) - {target.name})
        formula = solved(rule.terms, target.name)
        if is_able and (is_fine or rule.target in (None, target.name)) and formula is not None:
            yield Derived.of(target.name, formula)


def solve_declared(search: Search) -> None:
    """Choose which column of each declared equation is worked out."""
    for rule in (own for own in search.descriptor.rules if own.text not in search.descriptor.found):
        if isinstance(rule, Equation) and not isinstance(rule, FixedSum) and len(rule.columns) > 1:
            whole = search.descriptor
            search.descriptor = replace(whole, rules=tuple(r for r in whole.rules if r != rule))
            formula, search.descriptor = next(_solutions(search, rule), None), whole
            if formula and formula.target != rule.target:
                search.derive(Derivation(rule.text, formula))
