"""Arithmetic on columns, for rules. It is parsed into a tree, and never run as code."""

import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from dpbeam.descriptors import functions

COMPARISONS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}
_NEARLY_WHOLE = 1e-9


def _quotient(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """0.3 // 0.1 is 3, as on paper."""
    return np.floor(left / right + _NEARLY_WHOLE)


_ARITHMETIC: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "//": _quotient,
    "%": lambda left, right: left - right * _quotient(left, right),
    "^": np.power,
}
_BINDING = {"+": 1, "-": 1, "*": 2, "/": 2, "//": 2, "%": 2, "^": 3}
_TOKEN = re.compile(
    r"\s*(?:(?P<number>[0-9]+\.?[0-9]*(?![\w.]))|(?P<name>\w[\w.]*)|`(?P<quoted>[^`]+)`"
    r"|(?P<sign><=|>=|==?|//|[-+*/%^(),<>]))"
)
_MAX_TOKENS = 200


class Operation(NamedTuple):
    sign: str
    left: "Expression"
    right: "Expression"


class Call(NamedTuple):
    function: str
    arguments: tuple["Expression", ...]


Expression: TypeAlias = float | str | Operation | Call
"""A number, a column's name, an operation on two of these, or a function of some."""


def _parts(expression: Expression) -> tuple[Expression, ...]:
    if isinstance(expression, Operation):
        return expression[1:]
    return expression.arguments if isinstance(expression, Call) else ()


def names_in(expression: Expression) -> Iterator[str]:
    if isinstance(expression, str):
        yield expression
    for part in _parts(expression):
        yield from names_in(part)


def substituted(expression: Expression, values: Mapping[str, Expression]) -> Expression:
    """With each of these names replaced."""
    if isinstance(expression, Operation):
        sign, left, right = expression
        return Operation(sign, substituted(left, values), substituted(right, values))
    if isinstance(expression, Call):
        return Call(expression.function, tuple(substituted(a, values) for a in _parts(expression)))
    return values.get(expression, expression) if isinstance(expression, str) else expression


Terms: TypeAlias = list[tuple[float, Expression]]
"""A sum: each term with its factor. A constant is a factor of the term 1."""


def terms_of(expression: Expression, factor: float = 1.0) -> Terms:
    match expression:
        case float():
            return [(factor * expression, 1.0)] if expression else []
        case Operation("+" | "-" as sign, left, right):
            return terms_of(left, factor) + terms_of(right, factor if sign == "+" else -factor)
        case Operation("*", float() as number, rest) | Operation("*", rest, float() as number):
            return terms_of(rest, factor * number)
        case Operation("/", rest, float() as number) if number:
            return terms_of(rest, factor / number)
    return [(factor, expression)]


def sum_of(terms: Iterable[tuple[float, Expression]]) -> Expression:
    """What is added comes first."""
    total: Expression | None = None
    for factor, term in sorted(terms, key=lambda pair: (pair[0] < 0, pair[1] == 1.0)):
        size = float(abs(factor) if total is not None else factor)
        part = size if term == 1.0 else term if size == 1 else Operation("*", size, term)
        total = part if total is None else Operation("-" if factor < 0 else "+", total, part)
    return 0.0 if total is None else total


def solved(terms: Terms, term: Expression) -> Expression | None:
    """What `term` is if the sum is 0. None unless its columns occur in it alone."""
    own, rest = [f for f, t in terms if t == term], [(f, t) for f, t in terms if t != term]
    names = set(names_in(term))
    if len(own) != 1 or not own[0] or any(names.intersection(names_in(t)) for _, t in rest):
        return None
    total = sum_of((-factor * np.sign(own[0]), other) for factor, other in rest)
    return total if abs(own[0]) == 1 else Operation("/", total, float(abs(own[0])))


Known: TypeAlias = dict[tuple[Call, int], np.ndarray]


def _value(
    own: Expression, column: Callable[[str], np.ndarray], unit: int, known: Known
) -> np.ndarray:
    if isinstance(own, str):
        return column(own)
    if isinstance(own, Operation):
        left, right = _value(own[1], column, unit, known), _value(own[2], column, unit, known)
        return _ARITHMETIC[own.sign](left, right)
    if not isinstance(own, Call):
        return np.array(own)
    if (own, unit) not in known:
        arguments = [_value(argument, column, unit, known) for argument in own.arguments]
        known[own, unit] = functions.call(own.function, arguments, unit)
    return known[own, unit]


def compute(
    expression: Expression,
    column: Callable[[str], np.ndarray],
    unit: int = 1,
    known: Known | None = None,
) -> np.ndarray:
    """Dates and times count in `unit` seconds. `known` keeps what functions gave, for next time."""
    with np.errstate(all="ignore"):
        return _value(expression, column, unit, {} if known is None else known)


def spelled(expression: Expression, binding: int = 0) -> str:
    """As a rule would have it. It is in brackets if it binds less tightly than `binding`."""
    if isinstance(expression, Operation):
        sign, own = expression.sign, _BINDING[expression.sign]
        left, right = spelled(expression.left, own + (sign == "^")), spelled(expression[2], own + 1)
        return f"({left} {sign} {right})" if own < binding else f"{left} {sign} {right}"
    if isinstance(expression, Call):
        return f"{expression.function}({', '.join(map(spelled, expression.arguments))})"
    if isinstance(expression, str):
        return expression if re.fullmatch(r"[^\W\d][\w.]*", expression) else f"`{expression}`"
    text = np.format_float_positional(expression + 0.0, 15, fractional=False, trim="-")
    return f"({text})" if expression < 0 and binding > _BINDING["^"] else text


class _Parser:
    def __init__(self, text: str) -> None:
        self._tokens: list[tuple[str, str]] = []
        place, text = 0, text.rstrip()
        while place < len(text):
            if not (found := _TOKEN.match(text, place)) or len(self._tokens) > _MAX_TOKENS:
                raise ValueError(f"cannot be read from {text[place:].strip()[:20]!r} on")
            self._tokens.insert(0, (found.lastgroup or "", found[found.lastgroup or 0]))
            place = found.end()

    def take(self, *signs: str) -> str | None:
        if self._tokens and self._tokens[-1][0] == "sign" and self._tokens[-1][1] in signs:
            return self._tokens.pop()[1]
        return None

    def _bracketed(self, count: int) -> list[Expression]:
        inner = [self.terms()]
        while len(inner) < count and self.take(","):
            inner.append(self.terms())
        if len(inner) < count or not self.take(")"):
            raise ValueError("lacks a closing bracket" if len(inner) == count else "lacks a comma")
        return inner

    def _atom(self) -> Expression:
        if self.take("("):
            return self._bracketed(1)[0]
        if not self._tokens or self._tokens[-1][0] == "sign":
            raise ValueError("lacks a column or a number after a sign")
        kind, text = self._tokens.pop()
        if kind == "name" and text in functions.ARGUMENTS and self.take("("):
            return Call(text, tuple(self._bracketed(functions.ARGUMENTS[text])))
        return float(text) if kind == "number" else text

    def _factor(self) -> Expression:
        if self.take("-"):
            inner = self._factor()
            return -inner if isinstance(inner, float) else Operation("-", 0.0, inner)
        base = self._atom()
        return Operation("^", base, self._factor()) if self.take("^") else base

    def _chain(self, part: Callable[[], Expression], *signs: str) -> Expression:
        left = part()
        while sign := self.take(*signs):
            left = Operation(sign, left, part())
        return left

    def terms(self) -> Expression:
        return self._chain(lambda: self._chain(self._factor, "*", "/", "//", "%"), "+", "-")

    def finish(self) -> None:
        if self._tokens:
            raise ValueError(f"has {self._tokens[-1][1]!r} where a sign should be")


def parse_relation(text: str) -> tuple[list[Expression], list[str]]:
    """The sides of `a <= b < c` or `a = b + c`, and the signs between. It raises ValueError."""
    parser = _Parser(text)
    sides, signs = [parser.terms()], []
    while sign := parser.take("=", "==", *COMPARISONS):
        signs.append(sign.replace("==", "="))
        sides.append(parser.terms())
    parser.finish()
    return sides, signs


def parse(text: str) -> Expression:
    (expression,), _ = parse_relation(text)
    return expression
