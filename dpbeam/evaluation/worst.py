"""The worst things that a researcher would meet in a synthetic table, each as a sentence.

Each kind of fault has a size at which it starts to matter. Faults are ranked in multiples of that.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from dpbeam.evaluation.distances import REAL, SYNTHETIC
from dpbeam.evaluation.findings import Json

_IMPOSSIBLE, _CORRELATION, _MEAN, _TAIL, _STANDARD_ERRORS = 0.02, 0.05, 0.04, 0.1, 2.0
_MARGINAL = {1: 0.04, 2: 0.08, 3: 0.15}
_TIMING, _SHARE_OF_STEPS, _AUTOCORRELATION = 0.08, 0.05, 0.1
_SHOWN = 3


class _Fault(NamedTuple):
    size: float
    kind: str
    text: str


def _both(figures: Json, style: str = ",.5g") -> str:
    return f"is {figures[SYNTHETIC]:{style}}, against a real {figures[REAL]:{style}}"


def _gap(figures: Json) -> float:
    return abs(figures[SYNTHETIC] - figures[REAL])


def _of_rules(scores: Json) -> Iterator[_Fault]:
    if (found := scores.get("possible_rows")) and found["breaking"]:
        rule = found["breaking"][0]["rule"]
        text = f"{1 - found[SYNTHETIC]:.1%} of rows are impossible, most often by the rule {rule}."
        yield _Fault((found[REAL] - found[SYNTHETIC]) / _IMPOSSIBLE, "rules", text)


def _of_quantities(scores: Json) -> Iterator[_Fault]:
    for name, own in scores.get("quantities", {}).items():
        spread = own["sd"][REAL] or own["sd"][SYNTHETIC] or 1
        # A mean far from 0, as of a year, is judged by the column's spread.
        size = _gap(own["mean"]) / min(max(abs(own["mean"][REAL]), spread / 2), spread) / _MEAN
        yield _Fault(size, "mean", f"The mean of {name!r} {_both(own['mean'])}.")
        for key, words in ("p1", "1st"), ("p99", "99th"):
            reach = max(abs(own[key][REAL] - own["median"][REAL]), spread)
            text = f"The {words} centile of {name!r} {_both(own[key])}."
            yield _Fault(_gap(own[key]) / reach / _TAIL, "tail", text)
    for own in (scores.get("correlations") or {}).get("furthest", ()):
        text = "The correlation of {!r} and {!r} ".format(*own["columns"]) + f"{_both(own, '.2f')}."
        yield _Fault(_gap(own) / _CORRELATION, "correlation", text)


def _of_formulas(scores: Json) -> Iterator[_Fault]:
    for found in scores.get("formulas", ()):
        for term, own in found["coefficients"].items():
            subject = f"In {found['formula']!r}, the coefficient of {term}"
            if own[SYNTHETIC] is None:
                yield _Fault(math.inf, "formula", f"{subject} cannot be fitted.")
            elif term != "Intercept" and own["standard_error"]:
                errors = _gap(own) / own["standard_error"]
                text = f"{subject} {_both(own)}: {errors:.1f} standard errors off."
                yield _Fault(errors / _STANDARD_ERRORS, "formula", text)


def _of_marginals(marginals: list[Json]) -> Iterator[_Fault]:
    for own in marginals:
        cell = " and ".join(
            f"{name!r} is {label[0]}"
            for name, label in zip(own["columns"], own["cell"], strict=True)
        )
        real, drawn = own["shares"]
        text = f"{cell} in {drawn:.1%} of rows, against a real {real:.1%}."
        yield _Fault((own["tvd"] - own["floor"]) / _MARGINAL[len(own["columns"])], "marginal", text)


def _of_history(own: Json, matters: float, kind: str, subject: str, style: str) -> Iterator[_Fault]:
    """Only the error beyond that of other real people counts."""
    if own["error"] is not None and own["baseline"] is not None:
        told = f"is {own['error']:{style}}, against {own['baseline']:{style}} for other real people"
        text = f"{subject} {_both(own, style) if REAL in own else told}."
        yield _Fault((own["error"] - own["baseline"]) / matters, kind, text)


def _of_histories(scores: Json) -> Iterator[_Fault]:
    if not (found := scores.get("histories")):
        return
    subject = "The TVD of the rows a person"
    yield from _of_history(found["lengths"]["tvd"], _TIMING, "timing", subject, ".2f")
    if gaps := found.get("gaps"):
        subject = f"The TVD of the gaps in {found['order_by']!r}"
        yield from _of_history(gaps["tvd"], _TIMING, "timing", subject, ".2f")
        subject = f"The share of a person's steps that repeat their {found['order_by']!r}"
        yield from _of_history(gaps["repeated"], _SHARE_OF_STEPS, "timing", subject, ".1%")
    for name, own in found.get("columns", {}).items():
        for key, size in ("pairs", 2), ("triples", 3):
            subject = f"The TVD of consecutive {key} of {name!r}"
            yield from _of_history(own[key], _MARGINAL[size], "steps", subject, ".2f")
        subject = f"The share of a person's steps that leave {name!r} unchanged"
        yield from _of_history(own["unchanged"], _SHARE_OF_STEPS, "steps", subject, ".1%")
        # If a column seldom changes, a few rows decide its autocorrelation.
        unchanged = min(1 if (u := own["unchanged"][r]) is None else u for r in (REAL, SYNTHETIC))
        for each in own.get("autocorrelation", ()) if unchanged < 1 - _SHARE_OF_STEPS else ():
            subject = f"The autocorrelation of {name!r} at lag {each['lag']}"
            yield from _of_history(each, _AUTOCORRELATION, "steps", subject, ".2f")


def worst_three(scores: Json, marginals: list[Json]) -> list[str]:
    """Each of another kind. `marginals` are those furthest above their sampling floor."""
    faults = [
        *_of_rules(scores),
        *_of_quantities(scores),
        *_of_formulas(scores),
        *_of_marginals(marginals),
        *_of_histories(scores),
    ]
    by_kind: dict[str, str] = {}
    for fault in sorted(faults, reverse=True):
        if fault.size > 0:
            by_kind.setdefault(fault.kind, fault.text)
    return list(by_kind.values())[:_SHOWN]
