"""What a researcher would work out of each table: means, tails, correlations and coefficients."""

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from dpbeam.algorithms.formulas import Formula
from dpbeam.descriptors.draft import Draft
from dpbeam.descriptors.functions import DAY
from dpbeam.errors import UserError
from dpbeam.evaluation.distances import REAL, SYNTHETIC
from dpbeam.evaluation.findings import Json
from dpbeam.local.regression import Regression

Weights = Mapping[str, np.ndarray]
CENTILES = {"p1": 0.01, "median": 0.5, "p99": 0.99}
_MOST_PAIRS, _LARGEST = 10, 1e100


def _numbers(drafts: Mapping[str, Draft]) -> list[str]:
    """The columns of numbers that have amounts in both tables."""
    columns = (column.binned for column in drafts[REAL].columns.values())
    names = [own.name for own in columns if own and own.is_number and not own.period]
    return [
        n for n in names if all((np.abs(d.amounts[n]) < _LARGEST).any() for d in drafts.values())
    ]


def _summary(amounts: np.ndarray, weights: np.ndarray) -> dict[str, float]:
    kept = np.abs(amounts) < _LARGEST
    amounts, weights = amounts[kept], weights[kept] + 1e-12
    mean = np.average(amounts, weights=weights)
    centiles = np.quantile(amounts, [*CENTILES.values()], weights=weights, method="inverted_cdf")
    figures = [mean, np.sqrt(np.average((amounts - mean) ** 2, weights=weights)), *centiles]
    return dict(zip(["mean", "sd", *CENTILES], map(float, figures), strict=True))


def summaries(drafts: Mapping[str, Draft], weights: Weights) -> Json:
    """For each column of numbers, each figure in each table."""
    found = {}
    for name in _numbers(drafts):
        own = {role: _summary(draft.amounts[name], weights[role]) for role, draft in drafts.items()}
        found[name] = {key: {role: own[role][key] for role in own} for key in own[REAL]}
    return found


def _correlations(amounts: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each pair's, among the rows that have both. `amounts` has a line for each column."""
    given = np.abs(amounts) < _LARGEST
    values = np.where(given, amounts, np.nan)
    values = np.nan_to_num(values - np.nanmedian(values, axis=1, keepdims=True))
    counted = given * weights
    with np.errstate(all="ignore"):
        sizes = counted @ given.T
        means = values @ counted.T / sizes
        variances = values**2 @ counted.T / sizes - means**2
        found = ((values * weights) @ values.T / sizes - means * means.T) / np.sqrt(
            variances * variances.T
        )
    return np.nan_to_num(found, posinf=0, neginf=0).clip(-1, 1)


def correlations(drafts: Mapping[str, Draft], weights: Weights) -> Json | None:
    """Pearson's. A column that is constant counts as having none."""
    if len(names := _numbers(drafts)) < 2:
        return None
    matrices = {
        role: _correlations(np.array([draft.amounts[name] for name in names]), weights[role])
        for role, draft in drafts.items()
    }
    gaps = np.abs(matrices[REAL] - matrices[SYNTHETIC])
    pairs = sorted(itertools.combinations(range(len(names)), 2), key=lambda pair: -gaps[pair])
    return {
        "mean_error": float(np.mean([gaps[pair] for pair in pairs])),
        "pairs": len(pairs),
        "furthest": [
            {
                "columns": [names[i] for i in pair],
                **{r: float(own[pair]) for r, own in matrices.items()},
            }
            for pair in pairs[:_MOST_PAIRS]
        ],
    }


def _frame(draft: Draft, names: Sequence[str]) -> pd.DataFrame:
    columns = {}
    for column in map(draft.columns.__getitem__, names):
        if binned := column.binned:
            is_date = column.seconds and not binned.period
            columns[column.name] = draft.amounts[column.name] / (DAY if is_date else 1)
        else:
            columns[column.name] = np.array(column.labels(), object)[draft.codes[column.name]]
    return pd.DataFrame(columns)


def coefficients(formula: Formula, drafts: Mapping[str, Draft], weights: Weights) -> Json:
    """Of least squares, with the real table's standard errors. One that a table lacks is None."""
    quantities = [name for name in formula.columns if drafts[REAL].columns[name].binned]
    regression = Regression(formula, "gaussian", quantities)
    real = regression.fit(_frame(drafts[REAL], formula.columns), weights[REAL])
    try:
        drawn = regression.fit(_frame(drafts[SYNTHETIC], formula.columns), weights[SYNTHETIC])[
            "estimate"
        ]
    except UserError:
        drawn = pd.Series()
    table = pd.DataFrame(
        {
            REAL: real["estimate"],
            SYNTHETIC: drawn.reindex(real.index),
            "standard_error": real["error"],
        }
    )
    figures = {
        term: {key: value if math.isfinite(value) else None for key, value in own.items()}
        for term, own in table.astype(float).to_dict("index").items()
    }
    return {"formula": formula.text, "coefficients": figures}
