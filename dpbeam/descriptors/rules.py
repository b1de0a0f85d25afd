"""The kinds of rule that a row may have to keep, and how a schema states each."""

import graphlib
import itertools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from dpbeam.descriptors.expressions import (
    Expression,
    Operation,
    Terms,
    names_in,
    parse_relation,
    solved,
    spelled,
    terms_of,
)
from dpbeam.descriptors.functions import CALENDAR
from dpbeam.errors import UserError

_FORMS = (
    "start <= end; total = fare + tips; a + b + c = 100; price % 5 = 0; "
    "{column: state, fixed_by: city}; {column: latitude, near: city}; "
    "{never: {sex: M, pregnant: yes}}; {blank: spouse, when: {married: no}}; "
    "{missing_together: [a, b], as: -9}; {date: [year, month, day]}; {clock: departure}"
)
_BARE = re.compile(r"(-?\w|<)[\w .=</+-]*(?<! )")


@dataclass(frozen=True, kw_only=True)
class Rule:
    entry: Any = field(repr=False, hash=False)
    """As the schema has it, with every scalar a text."""
    columns: tuple[str, ...]

    @property
    def text(self) -> str:
        """As a schema would have it."""
        return self.entry if isinstance(self.entry, str) else _flow(self.entry)

    @property
    def target(self) -> str | None:
        """The column that the rule sets."""
        return None

    @property
    def amounts(self) -> tuple[str, ...]:
        """The columns that must hold numbers, dates or ranks."""
        return (
            ()
            if isinstance(self, Exclusion | FixedBy)
            else self.columns[: 1 if isinstance(self, Near) else None]
        )


def _flow(entry: Any) -> str:
    if isinstance(entry, dict):
        return "{" + ", ".join(f"{_flow(k)}: {_flow(v)}" for k, v in entry.items()) + "}"
    if isinstance(entry, list):
        return "[" + ", ".join(map(_flow, entry)) + "]"
    is_bare = _BARE.fullmatch(entry) and entry.lower() != "null"
    return entry if is_bare else json.dumps(entry, ensure_ascii=False)


class Step(NamedTuple):
    low: Expression
    sign: str
    """< or <=."""
    high: Expression

    @property
    def terms(self) -> Terms:
        """Of the high side less the low one."""
        return terms_of(Operation("-", self.high, self.low))


@dataclass(frozen=True, kw_only=True)
class Order(Rule):
    sides: tuple[Expression, ...]
    signs: tuple[str, ...]

    def steps(self, *, neighbours: bool = False) -> list[Step]:
        """Each pair of sides that a run of like signs joins. So a blank breaks no chain."""
        steps = []
        for first, last in itertools.combinations(range(len(self.sides)), 2):
            signs, ends = self.signs[first:last], (self.sides[first], self.sides[last])
            if len({sign[0] for sign in signs}) == 1 and not (neighbours and len(signs) > 1):
                low, high = ends if "<" in signs[0] else ends[::-1]
                steps.append(Step(low, "<=" if all("=" in s for s in signs) else "<", high))
        return steps


@dataclass(frozen=True, kw_only=True)
class Equation(Rule):
    left: Expression
    right: Expression

    @property
    def terms(self) -> Terms:
        return terms_of(Operation("-", self.left, self.right))


@dataclass(frozen=True, kw_only=True)
class Derived(Equation):
    """The left side is one column, and the right side its formula."""

    @property
    def target(self) -> str:
        return self.columns[0]

    @property
    def is_copy(self) -> bool:
        """Whether it only repeats another column."""
        return isinstance(self.right, str)

    @property
    def is_sum(self) -> bool:
        """Whether it only adds columns and constants, each times a factor."""
        return all(isinstance(term, str | float) for _, term in terms_of(self.right))

    @classmethod
    def of(cls, target: str, formula: Expression) -> "Derived":
        columns = tuple(dict.fromkeys([target, *names_in(formula)]))
        entry = f"{spelled(target)} = {spelled(formula)}"
        return cls(entry=entry, columns=columns, left=target, right=formula)


@dataclass(frozen=True, kw_only=True)
class FixedSum(Equation):
    total: float


@dataclass(frozen=True, kw_only=True)
class Multiple(Equation):
    """One column is `offset` more than a multiple of `step`."""

    step: float
    offset: float


@dataclass(frozen=True, kw_only=True)
class Dependency(Rule):
    """Its first column follows the others, by a table that is learnt."""

    part: str | None = None
    """If it follows only this part of a date."""

    @property
    def sources(self) -> tuple[str, ...]:
        return self.columns[1:]


@dataclass(frozen=True, kw_only=True)
class FixedBy(Dependency):
    @property
    def target(self) -> str:
        return self.columns[0]


@dataclass(frozen=True, kw_only=True)
class Near(Dependency):
    """The first column stays within a range that the others fix."""


class Test(NamedTuple):
    """A cell meets one of `values`: a value, "" for a blank, or a comparison such as `< 16`."""

    column: str
    values: tuple[str, ...]
    negated: bool = False

    @property
    def entry(self) -> dict[str, Any]:
        wanted = self.values[0] if len(self.values) == 1 else list(self.values)
        return {self.column: {"not": wanted} if self.negated else wanted}


@dataclass(frozen=True, kw_only=True)
class Exclusion(Rule):
    cases: tuple[tuple[Test, ...], ...]
    """No row meets all the tests of any one of these."""


@dataclass(frozen=True, kw_only=True)
class BlankWhen(Exclusion):
    @property
    def target(self) -> str:
        return self.columns[0]


@dataclass(frozen=True, kw_only=True)
class RealDate(Rule):
    """Its columns are the year, if there is one, the month and the day."""


@dataclass(frozen=True, kw_only=True)
class Clock(Rule):
    """Its column holds times of day as one number, such as 517 for 05:17."""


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
        negated = isinstance(wanted, dict) and set(wanted) == {"not"}
        yield Test(column, _list(wanted["not"] if negated else wanted), negated)


def _equation(text: str, left: Expression, right: Expression, names: list[str]) -> Equation:
    columns = tuple(dict.fromkeys(names))
    common: dict[str, Any] = {"entry": text, "columns": columns}
    for one, other in (left, right), (right, left):
        sides: dict[str, Any] = {"left": one, "right": other}
        match one, other:
            case Operation("%", str(), float() as step), float() as offset if step > 0:
                return Multiple(**common, **sides, step=step, offset=offset)
            case Operation(), float() as total if terms_of(one) == [(1, n) for n in columns]:
                return FixedSum(**common, **sides, total=total)
            case str() as target, _ if names.count(target) == 1:
                return Derived(entry=text, columns=Derived.of(target, other).columns, **sides)
    rule = Equation(**common, left=left, right=right)
    if len(rule.columns) > 1 and not any(solved(rule.terms, name) for name in rule.columns):
        raise ValueError("cannot be solved for any of its columns")
    return rule


def _relation(text: str) -> Rule:
    sides, signs = parse_relation(text)
    names = [name for side in sides for name in names_in(side)]
    if names and signs == ["="]:
        return _equation(text, sides[0], sides[1], names)
    if names and signs and "=" not in signs:
        columns = tuple(dict.fromkeys(names))
        return Order(entry=text, columns=columns, sides=tuple(sides), signs=tuple(signs))
    raise ValueError("is neither an order nor an equation")


def _dependency(entry: dict[str, Any], key: str) -> Rule:
    columns = (*_list([entry["column"]]), *_list(entry[key]))
    if "part" in entry and (entry["part"] not in [*CALENDAR] or len(columns) > 2):
        raise ValueError(f"may take one date's part, of {', '.join(CALENDAR)}")
    kind = FixedBy if key == "fixed_by" else Near
    return kind(entry=entry, columns=columns, part=entry.get("part"))


def _missing_together(entry: dict[str, Any]) -> Rule:
    columns, values = _list(entry["missing_together"]), _list(entry.get("as", ""))
    pairs = [pair for ends in itertools.pairwise(columns) for pair in (ends, ends[::-1])]
    if not pairs:
        raise ValueError("needs two or more columns")
    cases = tuple((Test(a, values), Test(b, values, negated=True)) for a, b in pairs)
    return Exclusion(entry=entry, columns=columns, cases=cases)


def rule_of(entry: Any) -> Rule:
    """From a schema's entry, in which every scalar is a text. It raises ValueError."""
    if isinstance(entry, str):
        return _relation(entry)
    keys = set(entry) if isinstance(entry, dict) else set()
    if keys - {"part"} in ({"column", "fixed_by"}, {"column", "near"}):
        rule = _dependency(entry, "near" if "near" in keys else "fixed_by")
    elif keys == {"never"}:
        cases = (tuple(_tests(entry["never"])),)
        rule = Exclusion(entry=entry, columns=tuple(entry["never"]), cases=cases)
    elif keys == {"blank", "when"}:
        (target,), tests = _list([entry["blank"]]), tuple(_tests(entry["when"]))
        cases = ((Test(target, ("",), negated=True), *tests),)
        rule = BlankWhen(entry=entry, columns=(target, *entry["when"]), cases=cases)
    elif keys - {"as"} == {"missing_together"}:
        rule = _missing_together(entry)
    elif keys == {"date"} and len(_list(entry["date"])) in (2, 3):
        rule = RealDate(entry=entry, columns=_list(entry["date"]))
    elif keys == {"clock"}:
        rule = Clock(entry=entry, columns=_list([entry["clock"]]))
    else:
        raise ValueError("is not a kind of rule")
    if len(set(rule.columns)) < len(rule.columns):
        raise ValueError("names a column twice")
    return rule


R = TypeVar("R", bound=Rule)


def in_working_order(rules: Sequence[R]) -> list[R]:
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


def rule_from(entry: Any) -> Rule:
    """From any entry. It raises ValueError."""
    return rule_of(_as_texts(entry))


def read_rules(entries: Any) -> tuple[Rule, ...]:
    if not isinstance(entries, list | tuple):
        raise UserError(f"The schema's rules must be a list, of these forms: {_FORMS}.")
    rules = []
    for number, entry in enumerate(entries, 1):
        try:
            rules.append(rule_from(entry))
        except ValueError as problem:
            raise UserError(
                f"In the schema, rule {number} {problem}. Put a name with spaces or signs in "
                f"`backticks`. The forms are: {_FORMS}."
            ) from None
    rules = list({rule.text: rule for rule in rules}.values())
    setting = [rule for rule in rules if isinstance(rule, Derived | FixedBy)]
    for one, other in itertools.combinations(setting, 2):
        if one.target == other.target:
            raise UserError(
                f"Two of the schema's rules set {one.target!r}: {one.text!r} and {other.text!r}. "
                "Remove one."
            )
    in_working_order(setting)
    return tuple(rules)
