"""An evaluation's means, correlations and coefficients, as tables for a terminal or a page."""

from collections.abc import Iterator
from typing import Any, NamedTuple

_ROLES = ("real", "synthetic")
_FIGURES = {"mean": "mean", "sd": "deviation", "p1": "1st centile", "p99": "99th centile"}


class Figures(NamedTuple):
    title: str
    heads: list[str]
    lines: list[list[str]]
    """Each starts with a name from the table."""


def fixed(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.3f}"


def short(value: float | None) -> str:
    if value is None:
        return "n/a"
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"


def _coefficient(term: str, own: dict[str, Any]) -> list[str]:
    real, drawn, error = (own[key] for key in (*_ROLES, "standard_error"))
    gap = f"{(drawn - real) / error:+.1f}" if error and None not in (real, drawn) else "n/a"
    return [term, short(real), short(drawn), short(error), gap]


def side_by_side(scores: dict[str, Any]) -> Iterator[Figures]:
    if quantities := scores.get("quantities"):
        lines = [
            [name, *(" / ".join(short(own[key][role]) for role in _ROLES) for key in _FIGURES)]
            for name, own in quantities.items()
        ]
        yield Figures("Means and tails, real / synthetic", ["column", *_FIGURES.values()], lines)
    if found := scores.get("correlations"):
        lines = [
            [" × ".join(own["columns"]), *(f"{own[role]:.3f}" for role in _ROLES)]
            for own in found["furthest"][:5]
        ]
        title = f"Correlations are off by {found['mean_error']:.3f} on average. The furthest"
        yield Figures(title, ["columns", *_ROLES], lines)
    for found in scores.get("formulas", ()):
        lines = [_coefficient(*own) for own in found["coefficients"].items()]
        heads = ["term", *_ROLES, "standard error", "errors off"]
        yield Figures(f"Least squares, {found['formula']}", heads, lines)
