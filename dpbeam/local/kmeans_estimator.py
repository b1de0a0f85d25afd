"""`dpbeam.KMeans`: private k-means as a scikit-learn estimator."""

import warnings
from typing import Any

import numpy as np
import pyarrow as pa

from dpbeam.algorithms.kmeans.space import fixed
from dpbeam.descriptors.schema_files import SchemaLike
from dpbeam.errors import UserError
from dpbeam.local.clustering import batches_for, cluster
from dpbeam.local.estimator_seed import seed_of
from dpbeam.local.frames import is_frame
from dpbeam.privacy.accountant import DEFAULT_DELTA
from dpbeam.privacy.ledger import SEEDED

try:
    from sklearn import base
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError:
    raise ImportError(
        "dpbeam.KMeans needs scikit-learn. Run: pip install 'dpbeam[sklearn]'"
    ) from None


class KMeans(
    base.ClassNamePrefixFeaturesOutMixin,
    base.TransformerMixin,
    base.ClusterMixin,
    base.BaseEstimator,
):
    """Differentially private k-means. Each call of `fit` spends `epsilon` anew.

    X is an array of numbers, which may have NaN, or a DataFrame of any columns. Distances are
    taken after scaling each number from its bounds to [-1, 1].

    The guarantee covers a fitted estimator, so it keeps no `labels_` or `inertia_`. What `predict`,
    `transform` and `score` say of real rows is not private.

    Args:
        n_clusters: A number, or "auto" for the bend of the elbow curve.
        bounds: Public (lows, highs) of all columns, each a number or one for each column.
        schema: In place of `bounds`, for a DataFrame. With neither, bounds are bought with budget.
        random_state: Accepted, as scikit-learn's tools set it, and ignored: the noise is secret.
        seed: For tests only. Whoever guesses it can remove the noise.
        The rest: As in `dpbeam.cluster`.

    Attributes:
        cluster_centers_: In the units of X. Numbers come first, then each category's shares.
        cluster_sizes_: Noisy.
        centroids_: The table that `dpbeam.cluster` gives.
        ledger_: The guarantee.
    """

    def __init__(
        self,
        n_clusters: Any = 8,
        *,
        epsilon: float = 1.0,
        delta: float = DEFAULT_DELTA,
        bounds: tuple[Any, Any] | None = None,
        schema: SchemaLike = None,
        method: str = "auto",
        schedule: str = "rising",
        merge: bool = True,
        person_id: str | None = None,
        max_rows_per_person: int | None = None,
        random_state: Any = None,
        seed: int | None = None,
    ) -> None:
        self.n_clusters, self.epsilon, self.delta = n_clusters, epsilon, delta
        self.bounds, self.schema = bounds, schema
        self.method, self.schedule, self.merge = method, schedule, merge
        self.person_id, self.max_rows_per_person = person_id, max_rows_per_person
        self.random_state, self.seed = random_state, seed

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.non_deterministic = self.seed is None
        return tags

    def _table(self, X: Any, reset: bool) -> Any:
        if is_frame(X):
            validate_data(self, X, reset=reset, skip_check_array=True)
            return X if reset else X.set_axis(self._names, axis=1)
        X = validate_data(self, X, reset=reset, dtype=float, ensure_all_finite=False)
        names = [f"x{place}" for place in range(X.shape[1])] if reset else self._names
        return pa.table(list(X.T), names)

    def _declarations(self, table: Any) -> SchemaLike:
        if self.bounds is None:
            return self.schema
        if self.schema is not None:
            raise UserError("Both bounds and schema are given. Put the bounds in the schema.")
        kinds = [t.kind for t in table.dtypes] if is_frame(table) else "f" * len(self._names)
        columns = {
            n: kind for n, kind in zip(self._names, kinds, strict=True) if n != self.person_id
        }
        try:
            lows, highs = (np.broadcast_to(np.asarray(b, float), len(columns)) for b in self.bounds)
        except (TypeError, ValueError):
            raise UserError(
                f"bounds must be (lows, highs), each one number or {len(columns)} of them."
            ) from None
        if (lows > highs).any():
            name = list(columns)[int((lows > highs).argmax())]
            raise UserError(f"The bounds of {name!r} are upside down. Give (lows, highs).")
        return {
            "columns": {
                name: {"type": "integer" if kind in "iu" else "float", "min": low, "max": high}
                for (name, kind), low, high in zip(
                    columns.items(), lows.tolist(), highs.tolist(), strict=True
                )
            }
        }

    def fit(self, X: Any, y: Any = None) -> "KMeans":
        table = self._table(X, reset=True)
        self._names = list(map(str, table.columns)) if is_frame(table) else table.column_names
        self._result = cluster(
            table,
            k=self.n_clusters,
            epsilon=self.epsilon,
            delta=self.delta,
            schema=self._declarations(table),
            method=self.method,
            schedule=self.schedule,
            merge=self.merge,
            person_id=self.person_id,
            max_rows_per_person=self.max_rows_per_person,
            seed=seed_of(self),
        )
        self.centroids_, self.ledger_, model = self._result
        self.cluster_sizes_, self.cluster_centers_ = model.sizes, model.centres.copy()
        for place, axis in enumerate(model.space.ranges):
            self.cluster_centers_[:, place] = axis.unscale(model.centres[:, place])
        self._n_features_out = len(model.sizes)
        for text in self.ledger_.warnings:
            if text != SEEDED:
                warnings.warn(text, stacklevel=2)
        return self

    def predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "ledger_")
        return self._result.labels(self._table(X, reset=False))

    def fit_predict(self, X: Any, y: Any = None) -> np.ndarray:
        return self.fit(X).predict(X)

    def _squared_distances(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "ledger_")
        model = self._result.model
        space, centres = model.space, fixed(model.centres)
        parts = [
            chunk.squared_distances(centres)
            for batch in batches_for(model, self._table(X, reset=False))
            for chunk in space.chunks(space.encode(batch)[0], len(centres))
        ]
        return np.concatenate([np.zeros((0, len(centres))), *parts])

    def transform(self, X: Any) -> np.ndarray:
        """Each row's distance to each centre, in the scaled space."""
        return np.sqrt(self._squared_distances(X))

    def score(self, X: Any, y: Any = None) -> float:
        """Minus the sum of squared distances to the nearest centres, in the scaled space."""
        return -float(self._squared_distances(X).min(axis=1).sum())
