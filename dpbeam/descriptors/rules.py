"""The rules that a schema can state about a row. They are public, like the rest of it."""

import graphlib
import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dpbeam.descriptors.expressions import Expression, is_sum, names_in, parse_relation
from dpbeam.errors import UserError

_FORMS = (
    "start <= end; total = fare + tips; a + b + c = 100; {column: state, fixed_by: city}; "
    "{never: {sex: M, pregnant: yes}}; {blank: spouse, when: {married: no}}; "
    "{date: [year, month, day]}"
)


@dataclass(frozen=True, kw_only=True)
class Rule:
    entry: Any = field(repr=False)
    """As the schema has it, with every scalar a text."""
    columns: tuple[str, ...]

    @property
    def text(self) -> str:
        if isinstance(self.entry, str):
            return self.entry
        return _flow(self.entry)

    @property
    def target(self) -> str | None:
        """The column that the rule sets."""
        return None


def _flow(entry: Any) -> str:
    if isinstance(entry, dict):
        return "{" + ", ".join(f"{key}: {_flow(value)}" for key, value in entry.items()) + "}"
    return "[" + ", ".join(map(_flow, entry)) + "]" if isinstance(entry, list) else str(entry)


@dataclass(frozen=True, kw_only=True)
class Order(Rule):
    steps: tuple[tuple[Expression, str, Expression], ...]
    """Each is (low, < or <=, high)."""


@dataclass(frozen=True, kw_only=True)
class Derived(Rule):
    formula: Expression

    @property
    def target(self) -> str:
        return self.columns[0]


@dataclass(frozen=True, kw_only=True)
class FixedSum(Rule):
    total: float


@dataclass(frozen=True, kw_only=True)
class FixedBy(Rule):
    @property
    def target(self) -> str:
        return self.columns[0]


class Test(NamedTuple):
    """A cell is one of `values` ("" is a blank) or, if there is a sign, compares so with one."""

    column: str
    values: tuple[str, ...]
    sign: str | None = None


@dataclass(frozen=True, kw_only=True)
class Never(Rule):
    tests: tuple[Test, ...]


@dataclass(frozen=True, kw_only=True)
class BlankWhen(Rule):
    tests: tuple[Test, ...]

    @property
    def target(self) -> str:
        return self.columns[0]


@dataclass(frozen=True, kw_only=True)
class RealDate(Rule):
    """Its columns are the year, the month and the day."""


def _as_texts(entry: Any) -> Any:
    if isinstance(entry, Mapping):
        return {str(key): _as_texts(value) for key, value in entry.items()}
    if isinstance(entry, list | tuple):
        return [_as_texts(item) for item in entry]
    return "" if entry is None else str(entry).lower() if isinstance(entry, bool) else str(entry)


def _list(entry: Any) -> tuple[str, ...]:
    items = entry if isinstance(entry, list) else [entry]
    if not items or not all(isinstance(item, str) for item in items):
        raise ValueError("needs a name or a value, or a list of them, in each place")
    return tuple(items)


def _tests(entry: Any) -> Iterator[Test]:
    if not isinstance(entry, dict) or not entry:
        raise ValueError("needs columns with values, such as {sex: M, age: '< 16'}")
    for column, wanted in entry.items():
        found = isinstance(wanted, str) and re.fullmatch(r"(<=?|>=?) *(-?\d+\.?\d*)", wanted)
        yield Test(column, (found[2],), found[1]) if found else Test(column, _list(wanted))


def _relation(text: str) -> Rule:
    sides, signs = parse_relation(text)
    names = [name for side in sides for name in names_in(side)]
    common: dict[str, Any] = {"entry": text, "columns": tuple(dict.fromkeys(names))}
    if signs and names and "=" not in signs:
        steps = (
            (a, sign, b) if "<" in sign else (b, sign.replace(">", "<"), a)
            for (a, b), sign in zip(itertools.pairwise(sides), signs, strict=True)
        )
        return Order(**common, steps=tuple(steps))
    for one, other in (sides, sides[::-1]) if signs == ["="] else ():
        if isinstance(other, float) and is_sum(one) and len(set(names)) == len(names) > 1:
            return FixedSum(**common, total=other)
        if isinstance(one, str) and names.count(one) == 1:
            columns = tuple(dict.fromkeys([one, *names]))
            return Derived(entry=text, columns=columns, formula=other)
    raise ValueError("is neither an order, nor one column's formula, nor a fixed sum")


def _rule(entry: Any) -> Rule:
    if isinstance(entry, str):
        return _relation(entry)
    keys = set(entry) if isinstance(entry, dict) else None
    if keys == {"column", "fixed_by"}:
        rule: Rule = FixedBy(
            entry=entry, columns=(*_list([entry["column"]]), *_list(entry["fixed_by"]))
        )
    elif keys == {"never"}:
        rule = Never(
            entry=entry, tests=tuple(_tests(entry["never"])), columns=tuple(entry["never"])
        )
    elif keys == {"blank", "when"}:
        tests = tuple(_tests(entry["when"]))
        rule = BlankWhen(
            entry=entry, columns=(*_list([entry["blank"]]), *entry["when"]), tests=tests
        )
    elif keys == {"date"} and len(_list(entry["date"])) == 3:
        rule = RealDate(entry=entry, columns=_list(entry["date"]))
    else:
        raise ValueError("is not a kind of rule")
    if len(set(rule.columns)) < len(rule.columns):
        raise ValueError("names a column twice")
    return rule


def in_working_order(rules: tuple[Rule, ...]) -> list[Rule]:
    """A rule that sets a column comes before the rules that read it."""
    listed = sorted(rules, key=lambda rule: isinstance(rule, BlankWhen))
    sorter: graphlib.TopologicalSorter[int] = graphlib.TopologicalSorter()
    for place, rule in enumerate(listed):
        reads = set(rule.columns) - {rule.target}
        sorter.add(place, *(i for i, other in enumerate(listed) if other.target in reads))
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        text = listed[min(error.args[1])].text
        raise UserError(
            f"The schema's rules go round in a circle, by way of {text!r}. Remove one."
        ) from None
    ordered, ready = [], set[int]()
    while ready := ready.union(sorter.get_ready()):
        ready.remove(first := min(ready))
        sorter.done(first)
        ordered.append(listed[first])
    return ordered


def read_rules(entries: Any) -> tuple[Rule, ...]:
    if not isinstance(entries, list | tuple):
        raise UserError(f"The schema's rules must be a list, of these forms: {_FORMS}.")
    rules = []
    for number, entry in enumerate(entries, 1):
        try:
            rules.append(_rule(_as_texts(entry)))
        except ValueError as problem:
            raise UserError(
                f"In the schema, rule {number} {problem}. Put a name with spaces or signs in "
                f"`backticks`. The forms are: {_FORMS}."
            ) from None
    targets = [rule.target for rule in rules if isinstance(rule, Derived | FixedBy)]
    if twice := [name for name in targets if targets.count(name) > 1]:
        raise UserError(f"Two of the schema's rules set {twice[0]!r}. Remove one.")
    in_working_order(tuple(rules))
    return tuple(rules)
