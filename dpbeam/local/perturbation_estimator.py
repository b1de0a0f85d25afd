"""`dpbeam.MIAdaptiveDPAnonymizer`: the perturbation as a scikit-learn transformer."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dpbeam.algorithms.config import from_arguments
from dpbeam.algorithms.perturbing.plan import select_columns
from dpbeam.algorithms.perturbing.settings import PerturbationConfig, Perturbing
from dpbeam.descriptors.schema_files import SchemaLike
from dpbeam.errors import UserError
from dpbeam.local import frames, perturbation
from dpbeam.local.estimator_seed import seed_of
from dpbeam.privacy.ledger import SEEDED
from dpbeam.privacy.randomness import Key

try:
    from sklearn.base import BaseEstimator, TransformerMixin
    from sklearn.utils.validation import check_array, check_is_fitted, validate_data
except ImportError:
    raise ImportError(
        "dpbeam.MIAdaptiveDPAnonymizer needs scikit-learn. Run: pip install 'dpbeam[sklearn]'"
    ) from None


class MIAdaptiveDPAnonymizer(TransformerMixin, BaseEstimator):
    """Learns how to split ε among the features of X, and randomises rows by that split.

    The settings are those of `dpbeam.perturb`. In `schema`, the columns of an array are `x0`, `x1`
    and so on, and the label has the name of its Series, or `label`. `random_state` is accepted, as
    scikit-learn's tools set it, and ignored: the noise is secret. `seed` fixes it, for tests only.

    To share rows, use `fit_resample`. It randomises the labels too and shuffles, and `ledger_`
    covers it. `transform` keeps the order of X and never sees y, as a Pipeline needs. Each call
    draws fresh noise, so each is a further release of the rows that it is given.

    Attributes:
        ledger_: The guarantee of fitting, and of releasing each row once.
        epsilons_: Each column's ε, in each cluster.
    """

    def __init__(
        self,
        epsilon: float = Perturbing.epsilon,
        *,
        delta: float = Perturbing.delta,
        mi_weight: float = Perturbing.mi_weight,
        correlation_threshold: float = Perturbing.correlation_threshold,
        noise_type: str = Perturbing.noise_type,
        favor: str = Perturbing.favor,
        calibration: str = Perturbing.calibration,
        learning_share: float = Perturbing.learning_share,
        schema: SchemaLike = None,
        random_state: Any = None,
        seed: int | None = None,
    ) -> None:
        self.epsilon, self.delta, self.mi_weight = epsilon, delta, mi_weight
        self.correlation_threshold, self.noise_type = correlation_threshold, noise_type
        self.favor, self.calibration, self.learning_share = favor, calibration, learning_share
        self.schema, self.random_state, self.seed = schema, random_state, seed

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.non_deterministic = True
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    def _frame(self, X: Any, reset: bool) -> pd.DataFrame:
        if not isinstance(X, pd.DataFrame):
            X = check_array(X, dtype=None, ensure_all_finite=False)
        validate_data(self, X, reset=reset, skip_check_array=True)
        numbered = [f"x{place}" for place in range(self.n_features_in_)]
        names = list(getattr(self, "feature_names_in_", numbered))
        return pd.DataFrame(X).set_axis(names, axis=1).reset_index(drop=True)

    def _like(self, output: pd.DataFrame, X: Any) -> Any:
        if not isinstance(X, pd.DataFrame):
            return output.to_numpy()
        return output.set_axis(X.columns[self._kept], axis=1)

    def _fit(self, X: Any, y: Any, key: Key) -> tuple[pd.DataFrame, pa.Table]:
        given = self.get_params(deep=False)
        config = from_arguments(PerturbationConfig, given | {"label": ""})
        table = self._frame(X, reset=True)
        if y is None:
            raise UserError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        labels = y if isinstance(y, pd.Series) else np.asarray(y)
        if labels.shape not in ((len(table),), (len(table), 1)):
            raise UserError("y must hold one label for each row of X.")
        self._label = str(getattr(y, "name", None) or "label")
        while self._label in table:
            self._label += "_"
        labels = labels if isinstance(labels, pd.Series) else pd.Series(labels.ravel())
        table = table.assign(**{self._label: labels.reset_index(drop=True)})
        cells, header = frames.to_arrow(table)
        config = replace(config, label=self._label)
        names = select_columns(config, header)[0].names
        self._kept, self._names = np.isin(table.columns[:-1], names), names[:-1]
        self._plan, self.ledger_ = perturbation.make_plan(config, cells, header, key)
        self.epsilons_ = self._plan.epsilons
        for text in self.ledger_.warnings:
            if text != SEEDED:  # a Pipeline hides the ledger, and with it why a column is blank
                warnings.warn(text, stacklevel=3)
        return table, cells

    def _key(self) -> Key:
        """Never kept, so that a pickled estimator cannot remove any noise."""
        return Key.draw(seed_of(self))

    def fit(self, X: Any, y: Any = None) -> "MIAdaptiveDPAnonymizer":
        self._fit(X, y, self._key())
        return self

    def fit_resample(self, X: Any, y: Any) -> tuple[Any, Any]:
        """X and y, both randomised, in a new order."""
        key = self._key()
        table, cells = self._fit(X, y, key)
        output = perturbation.like(perturbation.release(self._plan, cells, key), table, self._plan)
        labels = output.pop(self._label)
        return (
            self._like(output, X),
            labels.rename(y.name) if isinstance(y, pd.Series) else labels.to_numpy(),
        )

    def transform(self, X: Any) -> Any:
        """X with its cells randomised. The order and the index stay, and are not protected."""
        check_is_fitted(self, "ledger_")
        table, plan = self._frame(X, reset=False), self._plan.without_label()
        cells = perturbation.randomize_in_place(plan, frames.to_arrow(table)[0], self._key())
        output = self._like(perturbation.like(cells, table, plan), X)
        return output.set_axis(X.index) if isinstance(X, pd.DataFrame) else output

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self, "ledger_")
        if input_features is None:
            return np.array(self._names, object)
        return np.asarray(input_features, object)[self._kept]
