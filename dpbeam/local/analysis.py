"""`dpbeam.analyze`: an estimate and an interval that includes the privacy noise, from a model."""

import contextlib
import itertools
import math
import os
import warnings
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from dpbeam.algorithms.formulas import Formula, parse_formula
from dpbeam.algorithms.limits import MAX_ROWS_IN_MEMORY
from dpbeam.algorithms.synthesis.model import Model
from dpbeam.algorithms.synthesis.replicates import never_measured, replicate
from dpbeam.algorithms.synthesis.sampling import Sampler
from dpbeam.descriptors.expressions import names_in
from dpbeam.errors import NeverMeasured, UserError, check_choice
from dpbeam.local.regression import FAMILIES, Regression
from dpbeam.privacy.randomness import Key

Statistic = Callable[[pd.DataFrame], "pd.Series"]
_REPLICATES, _DRAWS, _LEAST_GOOD = 30, 3, 0.5
_MISFIT = 1.25
"""Real tables differ from the model in ways that it cannot simulate, so intervals are widened."""
_FORMULA_ROWS, _PROBE_ROWS, _MOST_NAMED = 60_000, 20_000, 6


def _table(sampler: Sampler, rows: int, rng: np.random.Generator) -> pd.DataFrame:
    return sampler.table(rows, Key.draw(int(rng.integers(2**62)))).to_pandas()


def _stretched(table: pd.DataFrame, sampler: Sampler, rng: np.random.Generator) -> pd.DataFrame:
    """With each tail as long as it might as well have been."""
    for name, sign, start, error in sampler.tails:
        if (cells := table[name]).dtype.kind in "if" and name not in sampler.descriptor.setters:
            excess = (sign * (cells - start)).clip(0) * sign
            moved = cells + excess * (rng.lognormal(-(error**2) / 2, error) - 1)
            if (least := cells.min()) >= 0:  # it keeps its sign, and its logarithm
                moved = moved.clip(math.ceil(least / 2) if cells.dtype.kind == "i" else least / 2)
            table[name] = moved.round().astype(cells.dtype) if cells.dtype.kind == "i" else moved
    return table


def _resampled(table: pd.DataFrame, sampler: Sampler, rng: np.random.Generator) -> pd.DataFrame:
    """The bootstrap, of rows or of whole people."""
    root, columns = sampler.root, sampler.descriptor.by_name
    ids = [name for name in root.columns if not columns[name].attributes and root.children]
    starts = (
        np.flatnonzero(table[ids[0]].ne(table[ids[0]].shift())) if ids else np.arange(len(table))
    )
    chosen = rng.integers(len(starts), size=len(starts))
    sizes = np.diff(starts, append=len(table))[chosen]
    rows = np.repeat(starts[chosen] - (sizes.cumsum() - sizes), sizes) + np.arange(sizes.sum())
    renamed = {name: table[name].take(np.repeat(starts, sizes)).array for name in ids}
    return table.take(rows).reset_index(drop=True).assign(**renamed)


def _series(statistic: Statistic, table: pd.DataFrame) -> pd.Series:
    result = statistic(table.copy())
    try:
        result = pd.Series(
            {"value": result} if np.ndim(result) == 0 and not isinstance(result, dict) else result,
            dtype=float,
        )
        if result.index.is_unique:
            return result
    except (TypeError, ValueError):
        pass
    raise UserError(
        "The function must return a number, or a Series of numbers with distinct labels."
    )


def _relations_of_formula(formula: Formula) -> list[tuple[str, ...]]:
    terms = ([formula.response, *term] for term in formula.terms if term)
    return [
        tuple(dict.fromkeys(n for own in term for n in names_in(own.expression))) for term in terms
    ]


def _relations_of_function(
    statistic: Statistic, table: pd.DataFrame, names: Sequence[str], rng: np.random.Generator
) -> list[tuple[str, ...]]:
    """Pairs of the columns whose shuffling changes it."""
    table, related = table.head(_PROBE_ROWS), []
    before = _series(statistic, table)
    for name in names:
        shuffled = table.assign(**{name: table[name].take(rng.permutation(len(table))).array})
        after = _series(statistic, shuffled).reindex(before.index)
        related += [name] * (not np.allclose(before, after, rtol=1e-9, atol=1e-12, equal_nan=True))
    return list(itertools.combinations(related, 2))


def _warn(relations: Sequence[tuple[str, ...]]) -> None:
    told = ["×".join(f" {name!r} " for name in own).strip() for own in relations[:_MOST_NAMED]]
    more = f", and {len(relations) - _MOST_NAMED} more" * (len(relations) > _MOST_NAMED)
    warnings.warn(
        f"The release never measured {', '.join(told)}{more}. The model has those relations only "
        "by way of other columns, so the estimate may be off by more than the interval shows. The "
        "steward can have them measured with --formula or --marginal.",
        NeverMeasured,
        stacklevel=3,
    )


def analyze(
    model: Model | str | os.PathLike[str],
    statistic: str | Statistic,
    *,
    family: str = "gaussian",
    seed: int | None = 0,
) -> pd.DataFrame:
    """Estimate a statistic of the real table from its model alone. It costs no budget.

    Args:
        model: A Model, or the path of a saved one.
        statistic: A formula such as "y ~ a + b", or a function from a DataFrame to a Series.
        family: Of a formula: "gaussian", "binomial" or "poisson".
        seed: Of the simulation. It is safe to publish.

    Returns:
        The columns `estimate`, `low` and `high`: a 95% interval for the errors of sampling and of
        the privacy noise together. `attrs["never_measured"]` lists the relations that it rests on
        and that the release did not measure; a `NeverMeasured` warning tells of them too.
    """
    check_choice("family", family, FAMILIES)
    sampler = (model if isinstance(model, Model) else Model.load(model))._sampler
    descriptor, rng = sampler.descriptor, np.random.default_rng(seed)
    names, rows = [column.name for column in descriptor.columns if column.attributes], sampler.rows
    if isinstance(statistic, str):
        formula, rows = parse_formula(statistic, names), min(rows, _FORMULA_ROWS)
        regression = Regression(formula, family, [n for n in names if descriptor.by_name[n].binned])
        names, relations = descriptor.inputs_of(formula.columns), _relations_of_formula(formula)
        function: Statistic = regression.coefficients
    elif callable(statistic):
        function, relations = statistic, None
    else:
        raise UserError("Pass a formula such as 'y ~ a + b', or a function of a DataFrame.")
    if not 1 < rows <= MAX_ROWS_IN_MEMORY:
        raise UserError(
            f"The model stands for {rows:,} rows, and a function is given whole tables of up to "
            f"{MAX_ROWS_IN_MEMORY:,}. Use a formula, or a model of more than one row."
        )

    draws = []
    for _ in range(_DRAWS):
        draws.append(_series(function, table := _table(sampler, rows, rng)))
    estimate = pd.concat(draws, axis=1).mean(axis=1).reindex(draws[0].index)
    if relations is None:
        relations = _relations_of_function(function, table, names, rng)
    read, results = {*names, *(gap.column.name for gap in descriptor.gaps)}, []
    for _ in range(_REPLICATES):
        table = _stretched(_table(replicate(sampler, read, rng), rows, rng), sampler, rng)
        with contextlib.suppress(UserError):  # a rare value may leave one design singular
            result = _series(function, _resampled(table, sampler, rng))
            if rows < sampler.rows:  # the real table has less sampling error than this one
                plain = _series(function, table)
                result = plain + (result - plain) * math.sqrt(rows / sampler.rows)
            results.append(result.reindex(estimate.index))
    found = pd.DataFrame(results, columns=estimate.index).replace([np.inf, -np.inf], np.nan)
    count = found.count().where(found.count() >= _LEAST_GOOD * _REPLICATES)
    # The replicates are off from the model as the model is from the real table.
    bias = found.mean() - estimate
    half = _MISFIT * stdtrit(count - 1, 0.975) * np.sqrt(found.var() * (1 + 1 / count) + bias**2)
    table = pd.DataFrame({"estimate": estimate, "low": estimate - half, "high": estimate + half})
    table.attrs["never_measured"] = never_measured(sampler, [r for r in relations if len(r) > 1])
    if table.attrs["never_measured"]:
        _warn(table.attrs["never_measured"])
    return table
