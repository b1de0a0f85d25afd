"""The side-by-side results as Markdown: every cell, and then the targets."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from benchmarks.journal import DONE, FAILED, OURS, Cell, Run
from benchmarks.timing import verdict

CODED, RAW, DECLARED = "coded-adult", "adult", "adult-schema"
TOLD = "told-aim"
"""Our default, with the categories and bounds that the peers are given."""
Results = Mapping[Cell, Sequence[Run]]
_CODED_ERRORS = {2: 0.034, 3: 0.078}
_TIMES_FASTER, _COST_OF_NO_SCHEMA = 50, 1.15
_NOTES = """\
Errors are mean TVD. Over several runs, each figure is a mean, and ± is the standard deviation.
Memory is the peak resident size of all processes together.
† The tool got each column's categories or bounds from the data, free of budget. A peer also got
the row count, and each number that it drew was moved to the nearest real value before scoring."""


def _finished(runs: Sequence[Run]) -> list[Run]:
    return [run for run in runs if run.status == DONE]


def _errors(runs: Sequence[Run]) -> np.ndarray:
    return np.mean([run.errors for run in _finished(runs)], axis=0)


def _name(cell: Cell) -> str:
    return f"{cell.tool} {cell.mechanism.upper()}"


def _ending(run: Run) -> str:
    return {FAILED: "failed", "time": f"not done at {run.cap:.0f} s"}.get(
        run.status, "out of memory"
    )


def _row(cell: Cell, runs: Sequence[Run]) -> str:
    done, figures = _finished(runs), ["", "", ""]
    if done:
        errors = np.array([run.errors for run in done])
        figures = [
            f"{order.mean():.4f}" + (f" ± {order.std(ddof=1):.4f}" if len(done) > 1 else "")
            for order in errors.T
        ]
    seconds, cpu, memory = np.mean([run.cost for run in done or runs], axis=0)
    endings = [str(len(done))] * bool(done) + [_ending(run) for run in runs if run.status != DONE]
    is_helped = cell.tool != OURS or cell.mechanism == TOLD
    helped = " †" if is_helped and cell.table != CODED else ""
    parts = [cell.table, f"{cell.epsilon:g}", _name(cell) + helped, ", ".join(endings), *figures]
    return f"| {' | '.join(parts)} | {seconds:.1f} | {cpu:.1f} | {memory:.2f} |"


def _not_run(results: Results) -> Iterator[str]:
    for name in dict.fromkeys(map(_name, results)):
        lacking: dict[str, list[str]] = {}
        for cell, runs in results.items():
            if _name(cell) == name and not runs:
                lacking.setdefault(cell.table, []).append(f"{cell.epsilon:g}")
        if lacking:
            places = "; ".join(f"{table} at {', '.join(at)}" for table, at in lacking.items())
            yield f"- Not run, {name}: {places}."


def _rivals(results: Results, ours: Cell) -> dict[Cell, Run]:
    return {
        cell: runs[0]
        for cell, runs in results.items()
        if runs and cell.tool != OURS and (cell.table, cell.epsilon) == (ours.table, ours.epsilon)
    }


def _against_best(results: Results, ours: Cell) -> str:
    place = f"{ours.table} at ε = {ours.epsilon:g}"
    peers = [run.errors for run in _finished(list(_rivals(results, ours).values()))]
    if not peers:
        return f"{place}: no peer finished"
    ratios = _errors(results[ours]) / np.min(peers, axis=0)
    shown = ", ".join(f"{ratio:.2f}" for ratio in ratios)
    return (
        f"{place}, 1-, 2- and 3-way error over the best peer's: {shown}; {verdict(max(ratios), 1)}"
    )


def _speed_up(results: Results, ours: Cell) -> Iterator[str]:
    """A run that was stopped at the cap would have taken longer, so it gives a lower bound."""
    aims = [
        (run.cost.seconds, run.status == DONE, _name(cell))
        for cell, run in _rivals(results, ours).items()
        if cell.mechanism == "aim" and run.status in (DONE, "time")
    ]
    if aims:
        seconds, is_exact, name = min(aims)
        ratio = seconds / np.mean([run.cost.seconds for run in _finished(results[ours])])
        short = "MISSED" if is_exact else "not shown; raise --cap"
        yield (
            f"{CODED} at ε = 1: {'' if is_exact else 'over '}{ratio:.0f} times as fast as "
            f"{name if is_exact else 'any peer that ran AIM'}; target {_TIMES_FASTER}: "
            f"{'met' if ratio >= _TIMES_FASTER else short}"
        )


def _targets(results: Results) -> Iterator[str]:
    ours = [c for c, runs in results.items() if c[2:] == (OURS, "aim") and _finished(runs)]
    coded, raw, declared = (Cell(table, 1, OURS, "aim") for table in (CODED, RAW, DECLARED))
    if coded in ours:
        yield from _speed_up(results, coded)
        for order, target in _CODED_ERRORS.items():
            error = _errors(results[coded])[order - 1]
            yield f"{CODED} at ε = 1, {order}-way error: {error:.4f}; {verdict(error, target)}"
    if raw in ours and declared in ours:
        ratios = _errors(results[raw]) / _errors(results[declared])
        yield (
            f"{RAW} at ε = 1, 1-, 2- and 3-way error with no schema over that with one: "
            f"{', '.join(f'{r:.2f}' for r in ratios)}; {verdict(max(ratios), _COST_OF_NO_SCHEMA)}"
        )
    yield from (_against_best(results, cell) for cell in ours if cell.table != DECLARED)


def report(results: Results) -> str:
    tables = list(dict.fromkeys(cell.table for cell in results))
    cells = sorted(results, key=lambda cell: (tables.index(cell.table), cell.epsilon))
    results = {cell: results[cell] for cell in cells}
    lines = [
        "| Table | ε | Tool | Runs | 1-way | 2-way | 3-way | Wall, s | CPU, s | Memory, GB |",
        "|---" * 10 + "|",
        *(_row(cell, runs) for cell, runs in results.items() if runs),
        "",
        _NOTES,
        "",
        *_not_run(results),
        *(f"- {line}" for line in _targets(results)),
    ]
    return "\n".join(lines)
