"""A lower bound on ε, from telling two neighbouring tables apart by what a job publishes.

It uses no tape. Half of the runs choose one test, and the other half measure it, so that the
confidence holds however many tests were tried.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dpbeam.audit import laws
from dpbeam.audit.jobs import Runner
from dpbeam.audit.neighbours import MARK
from dpbeam.audit.outcomes import Outcome
from dpbeam.descriptors import storage
from dpbeam.descriptors.parsing.cells import Cells

CONFIDENCE = 0.999
_CHOOSING_DOUBT = 0.05
_FIGURE = re.compile(rb"\d{1,15}")


class Bound(NamedTuple):
    epsilon: float
    ceiling: float
    """What so many runs would show of a job that protects nobody."""
    sign: str
    """What told the tables apart best."""


def _of_column(name: str, cells: pa.ChunkedArray) -> Iterator[tuple[str, float]]:
    texts, places = storage.distinct_cells(cells.combine_chunks(), trim=True)
    numbers = Cells(texts).quantity(".")[places]
    yield f"the blanks in {name!r}", cells.null_count
    yield f"the number of values in {name!r}", len(texts)
    if len(numbers := numbers[~np.isnan(numbers)]):
        yield f"the least of {name!r}", numbers.min()
        yield f"the greatest of {name!r}", numbers.max()
        yield f"the mean of {name!r}", (numbers / len(numbers)).sum()


def _signs(outcome: Outcome) -> Iterator[tuple[str, float]]:
    yield "a refusal", outcome.refusal is not None
    marked = any(MARK.encode() in content for content in outcome.published.values())
    for name, content in outcome.published.items():
        yield f"the length of {name}", len(content)
        if name.endswith(("refusal", ".yaml")):
            yield (
                f"the greatest figure in {name}",
                max(map(int, _FIGURE.findall(content)), default=0),
            )
    if outcome.rows is not None:
        yield "the number of rows", len(outcome.rows)
        for name, cells in zip(outcome.rows.column_names, outcome.rows.columns, strict=True):
            yield from _of_column(name, cells)
            marked |= storage.is_text(cells.type) and MARK in cells.unique().to_pylist()
    yield "the odd row's own text", marked
    if ledger := outcome.ledger:
        yield "the number of steps", len(ledger.steps)
        yield "the number of warnings", len(ledger.warnings)
        for name, value in ledger.parameters.items():
            if isinstance(value, int | float):
                yield f"the ledger's {name}", value


def _hits(values: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """How many values are at least each cut, and then how many are under it."""
    under = np.searchsorted(np.sort(values), cuts)
    return np.concatenate([len(values) - under, under])


def lower_bound(
    runner: Runner, tables: tuple[pa.Table, pa.Table], trials: int, delta: float, **changes: Any
) -> Bound:
    """`trials` runs on each table, each under a seed of its own that follows from `seed`."""
    seeds = np.random.default_rng(changes.pop("seed")).integers(2**62, size=(2, trials)).tolist()
    runs = [
        [dict(_signs(runner(table, seed=seed, **changes))) for seed in own]
        for table, own in zip(tables, seeds, strict=True)
    ]
    half, tests = trials // 2, []
    for sign in dict.fromkeys(sign for own in runs for run in own[:half] for sign in run):
        values = np.array([[run.get(sign, -np.inf) for run in own] for own in runs], float)
        for likelier in (values, values[::-1]):
            cuts = np.unique(likelier[:, :half])
            often, seldom = (_hits(own[:half], cuts) for own in likelier)
            promise = laws.least_ratio(often, seldom, half, _CHOOSING_DOUBT, delta)
            best = int(promise.argmax())
            often, seldom = (_hits(own[half:], cuts)[best] for own in likelier)
            tests.append((promise[best], often, seldom, sign))
    _, often, seldom, sign = max(tests, key=lambda test: test[0])
    rest = trials - half
    shown, ceiling = laws.least_ratio(
        np.array([often, rest]), np.array([seldom, 0]), rest, 1 - CONFIDENCE, delta
    )
    return Bound(float(shown), float(ceiling), sign)
