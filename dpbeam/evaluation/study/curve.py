"""One point of accuracy against ε: train on a protected fold, and score on real rows."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import pandas as pd
from sklearn.dummy import DummyClassifier

from dpbeam.algorithms.perturbing.settings import Perturbing
from dpbeam.evaluation.study import models
from dpbeam.evaluation.study.dataset import Dataset
from dpbeam.evaluation.study.journal import Journal
from dpbeam.evaluation.study.scenarios import FIT_ERRORS, Classifier, Rows, failure
from dpbeam.evaluation.study.study import Study
from dpbeam.local.perturbation import perturb
from dpbeam.local.synthesis import synthesize

MAJORITY, NO_PRIVACY, SYNTHETIC = "majority class", "no privacy", "synthetic"
BASELINES = (MAJORITY, NO_PRIVACY)
_PERTURBING = {
    "source": ("source", "unimportant"),
    "record": ("record", "unimportant"),
    "record, important": ("record", "important"),
    "record, even": ("record", "none"),
}
METHODS = (*_PERTURBING, SYNTHETIC)
TITLES = {method: method for method in (*METHODS, *BASELINES)} | {"source": "source (no guarantee)"}


@dataclass(frozen=True)
class Point:
    data: Dataset
    study: Study
    fold: int
    method: str
    epsilon: float | None = None

    @property
    def _noise(self) -> Perturbing:
        assert self.epsilon is not None
        (calibration, favor), noise = _PERTURBING[self.method], self.study.noise
        unsupported = (calibration, noise.noise_type) == ("source", "piecewise")
        kind = "laplace" if unsupported else noise.noise_type
        return replace(
            noise, epsilon=self.epsilon, calibration=calibration, favor=favor, noise_type=kind
        )

    @property
    def key(self) -> tuple[object, ...]:
        study = self.study
        how: object = (self.epsilon, study.noise.delta, study.mechanism)
        if self.method != SYNTHETIC:
            how = self._noise if self.method in _PERTURBING else None
        return self.data.fingerprint, study.seed, self.fold, self.method, how

    def _protect(self, train: pd.DataFrame) -> pd.DataFrame:
        if self.epsilon is None:
            return train
        data, study = self.data, self.study
        schema = data.schema_of(data.features)
        seed = study.seed_for(self.fold, self.method, self.epsilon)
        if self.method != SYNTHETIC:
            return perturb(
                train, label=data.label, schema=schema, seed=seed, **asdict(self._noise)
            ).data
        return synthesize(
            train,
            epsilon=self.epsilon,
            delta=study.noise.delta,
            schema=schema,
            mechanism=study.mechanism,
            estimator="numpy",
            force=True,
            rows=len(train),
            seed=seed,
        ).data

    def run(self, journal: Journal) -> dict[str, Any]:
        real, scored = self.data.fold(self.fold)
        train, test = (
            Rows.of(rows[self.data.features], rows[self.data.label])
            for rows in (self._protect(real), scored)
        )
        found: dict[str, Any] = {}
        for name, model in models.fixed_models(len(real), self.study.seed).items():
            try:
                fitted = Classifier(DummyClassifier() if self.method == MAJORITY else model, train)
                found[name] = fitted.scores(test)
            except FIT_ERRORS as error:
                found[name] = failure(error)
        return found
