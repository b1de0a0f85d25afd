"""A regression's formula, such as `log(wage) ~ age + C(region)`. It is parsed, and never run.

formulaic expands the terms. It would hand each factor to Python, so those are read here instead.
"""

import ast
import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from dpbeam.descriptors.expressions import Call, Expression, Operation, names_in, substituted
from dpbeam.descriptors.header import Header
from dpbeam.errors import UserError, check_installed

FormulasLike: TypeAlias = str | Iterable[str] | None
_MOST_CHARACTERS, _MOST_TERMS, _MOST_CROSSINGS = 2_000, 200, 6
_SIGNS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "^"}
_TESTS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}
_FUNCTIONS: dict[str, Callable[[Expression], Expression]] = {
    "I": lambda x: x,
    "abs": lambda x: Call("abs", (x,)),
    "exp": lambda x: Operation("^", math.e, x),
    "sqrt": lambda x: Operation("^", x, 0.5),
    "log": lambda x: Call("log", (x,)),
    "log1p": lambda x: Call("log", (Operation("+", x, 1.0),)),
    "log2": lambda x: Operation("/", Call("log", (x,)), math.log(2)),
    "log10": lambda x: Operation("/", Call("log", (x,)), math.log(10)),
}


@dataclass(frozen=True)
class Factor:
    label: str
    """As it was written."""
    expression: Expression
    is_category: bool = False
    """Whether it stands in C()."""
    test: tuple[str, float | str] | None = None
    """If it is a comparison: the sign, and the value on its right."""


@dataclass(frozen=True)
class Formula:
    text: str
    response: Factor
    terms: tuple[tuple[Factor, ...], ...]
    """The intercept is a term with no factor."""

    @property
    def factors(self) -> list[Factor]:
        return list(dict.fromkeys([self.response, *(own for term in self.terms for own in term)]))

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(n for own in self.factors for n in names_in(own.expression)))


def _call(node: ast.AST) -> tuple[str, ast.AST]:
    """The function's name and its argument, if it is a call with one."""
    match node:
        case ast.Call(
            ast.Name(name) | ast.Attribute(ast.Name("np" | "numpy"), name), [argument], []
        ):
            return name, argument
    return "", node


def _expression(node: ast.AST) -> Expression:
    match _call(node):
        case "Q", ast.Constant(str() as name):
            return name
        case function, argument if function in _FUNCTIONS:
            return _FUNCTIONS[function](_expression(argument))
        case "", ast.Name(name):
            return name
        case "", ast.Constant(int() | float() as number):
            return float(number)
        case "", ast.UnaryOp(ast.USub(), inner):
            own = _expression(inner)
            return -own if isinstance(own, float) else Operation("-", 0.0, own)
        case "", ast.BinOp(left, sign, right) if type(sign) in _SIGNS:
            return Operation(_SIGNS[type(sign)], _expression(left), _expression(right))
    raise ValueError


def _computed(label: str) -> Factor:
    code = re.sub("`([^`]*)`", lambda quoted: f"Q({quoted[1]!r})", label)
    node: ast.AST = ast.parse(code, mode="eval").body
    function, inner = _call(node)
    match inner if function in ("C", "I") else node:
        case ast.Compare(left, [sign], [right]) if type(sign) in _TESTS:
            value = right.value if isinstance(right, ast.Constant) else _expression(right)
            if isinstance(value, str) != isinstance(right, ast.Constant) and isinstance(value, str):
                raise ValueError
            limit = value if isinstance(value, str) else float(value)  # type: ignore[arg-type]
            return Factor(label, _expression(left), function == "C", (_TESTS[type(sign)], limit))
        case other:
            return Factor(label, _expression(other), function == "C")


def _factor(parsed: Any, text: str, header: Header) -> Factor:
    label = parsed.expr
    try:
        own = Factor(label, label) if parsed.eval_method.name == "LOOKUP" else _computed(label)
        if not (names := set(names_in(own.expression))):
            raise ValueError
    except (ValueError, TypeError, SyntaxError, OverflowError, RecursionError):
        raise UserError(
            f"The formula {text!r} has {label!r}, which cannot be read. A term may use columns, "
            f"numbers, + - * / **, one comparison with a value, C() and {', '.join(_FUNCTIONS)}."
        ) from None
    columns = {name: header.resolve(name, f"The formula {text!r}") for name in sorted(names)}
    return replace(own, expression=substituted(own.expression, columns))


def parse_formula(text: str, names: Iterable[str]) -> Formula:
    """`names` are the columns that it may use."""
    check_installed("A formula", "analyze", "formulaic", "statsmodels")
    import formulaic

    example = "Write it as 'y ~ a + b', with a name that has spaces or signs in backticks."
    bare = re.sub(r"`[^`]*`|\b\w+\([^()]*\)", "", text)
    crossings = max(own.count("*") for own in re.split(r"\+(?![^(]*\))", bare))
    if (
        len(text) > _MOST_CHARACTERS
        or crossings > _MOST_CROSSINGS
        or re.search(r"(\*\*|\^)\s*0*([4-9]|[1-9]\d)", bare)
    ):
        raise UserError(f"The formula {text[:60]!r} is too large. Cross fewer columns.")
    try:
        parsed: Any = formulaic.Formula(text)
        ((response,),), terms = (
            (term.factors for term in parsed.lhs),
            [t.factors for t in parsed.rhs],
        )
    except (
        formulaic.errors.FormulaicError,
        AttributeError,
        SyntaxError,
        ValueError,
        RecursionError,
    ):
        raise UserError(f"The formula {text!r} cannot be read. {example}") from None
    if not 0 < len(terms) <= _MOST_TERMS:
        raise UserError(f"The formula {text[:60]!r} must have from 1 to {_MOST_TERMS} terms.")
    header = Header.of(list(names))
    return Formula(
        text,
        _factor(response, text, header),
        tuple(tuple(_factor(f, text, header) for f in term if f.expr != "1") for term in terms),
    )


def parse_formulas(formulas: FormulasLike, names: Iterable[str]) -> tuple[Formula, ...]:
    texts = [formulas] if isinstance(formulas, str) else list(dict.fromkeys(formulas or ()))
    return tuple(parse_formula(text, list(names)) for text in texts)
