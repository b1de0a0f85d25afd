"""Fits a formula to a pandas table. formulaic lays out the design, and statsmodels fits it."""

import operator
import warnings
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dpbeam.algorithms.formulas import Factor, Formula
from dpbeam.descriptors.expressions import COMPARISONS, compute
from dpbeam.errors import UserError

FAMILIES = {"gaussian": "Gaussian", "binomial": "Binomial", "poisson": "Poisson"}
_TESTS = {**COMPARISONS, "==": operator.eq, "!=": operator.ne}
_MOST_COEFFICIENTS, _DEPENDENT = 300, 1e-9


@dataclass(frozen=True)
class Regression:
    """Rows that lack one of its values are left out. A category's first value is its baseline."""

    formula: Formula
    family: str
    quantities: Collection[str]
    """The columns that hold numbers or dates, even where they are stored as text."""

    def _amounts(self, table: pd.DataFrame, name: str) -> np.ndarray:
        """A date counts in days since 1970."""
        cells = table[name]
        amounts = (
            pd.to_numeric(cells.astype(object), errors="coerce")
            if cells.dtype.kind != "M"
            else cells
        )
        if name in self.quantities and (cells.dtype.kind == "M" or amounts.isna().all()):
            dates = pd.to_datetime(cells, errors="coerce", utc=True)
            amounts = (dates - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)
        if amounts.isna().all():
            raise UserError(
                f"The formula {self.formula.text!r} takes {name!r} for a number, but it holds "
                "none. Write it by itself, or leave it out."
            )
        return amounts.to_numpy(float, na_value=np.nan)

    def _values(self, table: pd.DataFrame, factor: Factor) -> pd.Series:
        name, test = factor.expression, factor.test
        wants_text = isinstance(test[1], str) if test else name not in self.quantities
        if is_text := isinstance(name, str) and wants_text:
            values = table[name].astype(object).map(str, na_action="ignore")
        else:
            amounts = compute(name, lambda column: self._amounts(table, column))
            values = pd.Series(np.where(np.isfinite(amounts), amounts, np.nan), table.index)
        if test:
            values = _TESTS[test[0]](values.dropna(), test[1]).map(str).reindex(table.index)
        elif factor.is_category and not is_text:
            values = values.convert_dtypes()
        return values.astype("category") if is_text or test or factor.is_category else values

    def _response(self, values: pd.Series) -> np.ndarray:
        """Of two values, the later counts as 1."""
        label, is_category = self.formula.response.label, values.dtype == "category"
        if values.nunique() == 2 and (is_category or self.family == "binomial"):
            return (values == max(values.unique())).to_numpy(float)
        if is_category or (self.family == "binomial" and not values.between(0, 1).all()):
            raise UserError(
                f"{label!r} has {values.nunique():,} values, and a {self.family} regression cannot "
                "predict it. Compare it with one value, as in I(grade == 'A') or I(age > 64)."
            )
        if self.family == "poisson" and values.min() < 0:
            raise UserError(f"{label!r} has negative values, so it is no count. Use gaussian.")
        return values.to_numpy(float)

    def _design(self, factors: pd.DataFrame) -> pd.DataFrame:
        """Each factor is looked up by its label, so formulaic evaluates nothing."""
        import formulaic
        from formulaic.parser.types import Factor as Named
        from formulaic.parser.types import Term

        sizes = {
            label: own.nunique() if own.dtype == "category" else 1 for label, own in factors.items()
        }
        for term in self.formula.terms:
            if np.prod([float(sizes[own.label]) for own in term]) > _MOST_COEFFICIENTS:
                raise UserError(
                    f"{':'.join(own.label for own in term)!r} would take over {_MOST_COEFFICIENTS} "
                    "coefficients. Use a column with fewer values."
                )
        terms = [
            Term(
                [Named(own.label, eval_method="lookup") for own in term]
                or [Named("1", eval_method="literal")]
            )
            for term in self.formula.terms
        ]
        return pd.DataFrame(formulaic.Formula(terms).get_model_matrix(factors, context={})).astype(
            float
        )

    def _check_rank(self, design: pd.DataFrame) -> None:
        units = design.to_numpy() / np.linalg.norm(design, axis=0).clip(1e-300)
        new = np.abs(np.diagonal(np.linalg.qr(units, "r")))
        if len(new) < units.shape[1] or new.min() < _DEPENDENT:
            name = design.columns[np.append(new < _DEPENDENT, True).argmax()]
            raise UserError(
                f"The formula {self.formula.text!r} is singular: {name!r} is constant, or follows "
                "from the terms before it. Leave one of them out."
            )

    def coefficients(self, table: pd.DataFrame) -> pd.Series:
        return self.fit(table)["estimate"]

    def fit(self, table: pd.DataFrame, weights: np.ndarray | None = None) -> pd.DataFrame:
        """Each coefficient's `estimate`, and its usual standard `error`."""
        import statsmodels.api as sm

        table = table[list(self.formula.columns)].reset_index(drop=True)
        factors = pd.DataFrame(
            {own.label: self._values(table, own) for own in self.formula.factors}
        ).dropna()
        if len(factors) < 2:
            raise UserError(
                f"Next to no row has all that {self.formula.text!r} needs. Leave a term out."
            )
        for label in factors.select_dtypes("category"):
            factors[label] = factors[label].cat.remove_unused_categories()
        response, design = (
            self._response(factors[self.formula.response.label]),
            self._design(factors),
        )
        self._check_rank(design)
        own: Any = np.ones(len(design)) if weights is None else weights[factors.index]
        with warnings.catch_warnings(action="ignore"):
            if self.family == "gaussian":
                fitted = sm.WLS(response, design, own).fit(method="qr")
            else:
                family = getattr(sm.families, FAMILIES[self.family])()
                fitted = sm.GLM(response, design, family, var_weights=own / own.mean()).fit()
            return pd.DataFrame({"estimate": fitted.params, "error": fitted.bse})
