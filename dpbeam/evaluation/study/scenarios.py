"""Tunes and scores one model on one fold, with training and test rows each protected or not.

Features are selected on the training rows, and trials are judged on a part of those, protected if
the training rows are. The fold that is scored is first seen by the final model.
"""

import functools
import time
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np
import optuna
import pandas as pd
from sklearn.metrics import accuracy_score, precision_recall_fscore_support

from dpbeam.evaluation.study import design, models
from dpbeam.evaluation.study.dataset import Dataset
from dpbeam.evaluation.study.journal import Journal
from dpbeam.evaluation.study.study import Study
from dpbeam.local.perturbation_estimator import MIAdaptiveDPAnonymizer

FIT_ERRORS = (ValueError, ArithmeticError)
SCORES = ("accuracy", "precision", "recall", "f1_score")
_COUNT = "n_features"
_MOST_FEATURES = 20
_JUDGED_SHARE = 0.25
_RANDOM_TRIALS = 5


class Rows(NamedTuple):
    features: pd.DataFrame
    labels: np.ndarray
    seconds: float = 0.0
    """Spent on protecting them."""

    @classmethod
    def of(cls, features: pd.DataFrame, labels: pd.Series, seconds: float = 0.0) -> "Rows":
        return cls(features, labels.fillna("").to_numpy(str), seconds)

    def part(self, start: int | None, stop: int | None) -> "Rows":
        return Rows(self.features.iloc[start:stop], self.labels[start:stop], self.seconds)


class Classifier:
    def __init__(self, model: Any, train: Rows) -> None:
        start = time.perf_counter()
        self._design = design.Design(train.features)
        self._model = model.fit(self._design.matrix(train.features), train.labels)
        self.seconds = time.perf_counter() - start

    def scores(self, test: Rows) -> dict[str, float]:
        predictions = self._model.predict(self._design.matrix(test.features))
        others = precision_recall_fscore_support(
            test.labels, predictions, average="weighted", zero_division=0
        )
        found = accuracy_score(test.labels, predictions), *others[:3]
        return dict(zip(SCORES, found, strict=True))


def failure(error: Exception) -> dict[str, str]:
    """The result of a fit that failed. The message may quote a cell, so only its kind is kept."""
    return {"failed": type(error).__name__}


@dataclass(frozen=True)
class Fold:
    """One split of the cross-validation. Equal folds share what a worker has cached."""

    data: Dataset
    study: Study
    number: int

    @property
    def key(self) -> tuple[object, ...]:
        return self.data.fingerprint, self.study.seed, self.study.max_train_rows, self.number

    def rows(self, names: list[str]) -> tuple[Rows, Rows]:
        """These features of the real rows to train on, and of those to score on."""
        train, test = (Rows.of(f[names], f[self.data.label]) for f in self.data.fold(self.number))
        return train, test


@functools.lru_cache(maxsize=2)
def _feature_scores(fold: Fold, selection: str) -> np.ndarray:
    train = fold.rows(fold.data.features)[0]
    return design.score_features(selection, train.features, train.labels, fold.study.seed)


@functools.lru_cache(maxsize=_MOST_FEATURES)
def _protection(fold: Fold, names: tuple[str, ...]) -> tuple[MIAdaptiveDPAnonymizer, Rows]:
    data, study, start = fold.data, fold.study, time.perf_counter()
    train = data.fold(fold.number)[0]
    anonymizer = MIAdaptiveDPAnonymizer(
        **asdict(study.noise),
        schema=data.schema_of(list(names)),
        seed=study.seed_for(fold.number, names),
    )
    features, labels = anonymizer.fit_resample(train[list(names)], train[data.label])
    rows = Rows.of(features, labels, time.perf_counter() - start)
    return anonymizer, rows.part(0, study.max_train_rows)


@dataclass(frozen=True)
class Tuning:
    """A search for one model's hyperparameters, and the scores of the best."""

    fold: Fold
    selection: str
    protected: bool
    model: str

    @property
    def key(self) -> tuple[object, ...]:
        return self._key_of_trials, self.fold.study.noise, self.fold.study.n_trials

    @property
    def _key_of_trials(self) -> tuple[object, ...]:
        noise = self.fold.study.noise if self.protected else None
        return self.fold.key, self.selection, self.model, noise

    @property
    def _space(self) -> dict[str, Any]:
        most = min(len(self.fold.data.features), _MOST_FEATURES)
        count = {_COUNT: optuna.distributions.IntDistribution(min(2, most), most)}
        return (count if self.selection == "chi2" else {}) | models.SPACES[self.model]

    def _training(self, settings: dict[str, Any]) -> tuple[list[int], Rows]:
        data, study = self.fold.data, self.fold.study
        chosen = design.select(_feature_scores(self.fold, self.selection), settings.get(_COUNT))
        names = [data.features[place] for place in chosen]
        if self.protected:
            return chosen, _protection(self.fold, tuple(names))[1]
        return chosen, self.fold.rows(names)[0].part(0, study.max_train_rows)

    def _fit(self, settings: dict[str, Any], train: Rows) -> Classifier:
        return Classifier(models.build(self.model, settings, self.fold.study.seed), train)

    def _trial(self, earlier: list[dict[str, Any]]) -> dict[str, Any]:
        """The next trial follows from the earlier ones alone, so a search can resume anywhere."""
        seed = self.fold.study.seed_for("trial", self.fold.number, len(earlier))
        sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed)
        search, space = optuna.create_study(direction="maximize", sampler=sampler), self._space
        search.add_trials(
            optuna.trial.create_trial(
                params=t["settings"], distributions=space, value=t["accuracy"]
            )
            for t in earlier
            if "failed" not in t
        )
        settings = search.ask(space).params
        train = self._training(settings)[1]
        judged = max(1, round(_JUDGED_SHARE * len(train.labels)))
        try:
            scores = self._fit(settings, train.part(judged, None)).scores(train.part(0, judged))
        except FIT_ERRORS as error:
            return {"settings": settings} | failure(error)
        return {"settings": settings} | scores

    def run(self, journal: Journal) -> dict[str, Any]:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        study = self.fold.study
        trials: list[dict[str, Any]] = []
        for number in range(study.n_trials):
            trials.append(journal.once((self._key_of_trials, number), lambda: self._trial(trials)))
        best = max(trials, key=lambda trial: trial.get("accuracy", -1))
        if "failed" in best:
            return {"failed": best["failed"]}
        chosen, train = self._training(best["settings"])
        names = list(train.features)
        test = self.fold.rows(names)[1].part(0, study.max_train_rows)
        anonymizer, start = _protection(self.fold, tuple(names))[0], time.perf_counter()
        # Test rows keep their true labels: the question is how often the model is right.
        noisy = Rows(anonymizer.transform(test.features), test.labels)
        seconds = time.perf_counter() - start
        try:
            fitted = self._fit(best["settings"], train)
            plain, protected = fitted.scores(test), fitted.scores(noisy)
        except FIT_ERRORS as error:
            return failure(error)
        shared = {"anon_train_time": train.seconds, "model_train_time": fitted.seconds}
        return {
            "features": chosen,
            "settings": best["settings"],
            "plain": plain | shared | {"anon_test_time": 0.0},
            "protected": protected | shared | {"anon_test_time": seconds},
        }
