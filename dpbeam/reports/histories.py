"""An evaluation's figures on people's histories, as words and tables for a terminal or a page."""

from collections.abc import Iterator
from typing import Any

from dpbeam.reports.figures import Figures, fixed, short

_ROLES = ("real", "synthetic")
_LENGTHS = {
    "mean": "mean",
    "p10": "10th centile",
    "median": "median",
    "p90": "90th centile",
    "p99": "99th centile",
}


def _error(own: dict[str, Any]) -> str:
    return f"{fixed(own['error'])} ({fixed(own['baseline'])})"


def _both(own: dict[str, Any]) -> str:
    return " / ".join(fixed(own[role]) for role in _ROLES) + f" ({fixed(own['baseline'])})"


def scope(histories: dict[str, Any]) -> list[str]:
    """Who was compared, and what the baseline is. No name from the table is in it."""
    people, rows = histories["people"], histories["rows"]
    counts = (f"{people[role]:,} {role} people with {rows[role]:,} rows" for role in _ROLES)
    if histories["baseline_is"] == "holdout":
        baseline = f"of {people['holdout']:,} people of the hold-out."
    else:
        baseline = (
            "of one half of the real people against the other. Halves are smaller samples, so it "
            "runs high."
        )
    return [f"Histories of {', and '.join(counts)}.", f"In brackets is the error {baseline}"]


def _timing(histories: dict[str, Any]) -> Figures:
    lengths = histories["lengths"]
    lines = [["rows a person, TVD", "", "", _error(lengths["tvd"])]]
    for key, words in _LENGTHS.items():
        real, drawn, error, baseline = (short(v) for v in lengths[key].values())
        lines.append([f"rows a person, {words}", real, drawn, f"{error} ({baseline})"])
    if gaps := histories.get("gaps"):
        repeated = gaps["repeated"]
        shares = (fixed(repeated[role]) for role in _ROLES)
        lines.append(["gaps, TVD", "", "", _error(gaps["tvd"])])
        lines.append(["steps that repeat a time", *shares, _error(repeated)])
    return Figures("Lengths and gaps" if gaps else "Lengths", ["figure", *_ROLES, "error"], lines)


def _excess(column: tuple[str, dict[str, Any]]) -> float:
    pairs = column[1]["pairs"]
    return (pairs["error"] or 0) - (pairs["baseline"] or 0)


def history_tables(histories: dict[str, Any]) -> Iterator[Figures]:
    yield _timing(histories)
    columns = sorted(histories.get("columns", {}).items(), key=_excess, reverse=True)
    if columns:
        lines = [
            [name, _error(own["pairs"]), _error(own["triples"]), _both(own["unchanged"])]
            for name, own in columns
        ]
        heads = ["column", "pairs, TVD", "triples, TVD", "unchanged, real / synthetic"]
        yield Figures("Consecutive values, the furthest first", heads, lines)
    by_lag = {
        name: {each["lag"]: _both(each) for each in own["autocorrelation"]}
        for name, own in columns
        if own.get("autocorrelation")
    }
    if lags := sorted({lag for own in by_lag.values() for lag in own}):
        lines = [[name, *(own.get(lag, "n/a") for lag in lags)] for name, own in by_lag.items()]
        heads = ["column", *(f"lag {lag}" for lag in lags)]
        yield Figures("Autocorrelation, real / synthetic", heads, lines)
