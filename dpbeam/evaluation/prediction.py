"""Train on synthetic rows, test on real ones. The learner sees each cell as its bin."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dpbeam.errors import UserError
from dpbeam.evaluation.blocks import Block
from dpbeam.evaluation.distances import HOLDOUT, REAL, SYNTHETIC

MAX_CLASSES, _QUARTERS = 10, 4
_TEST_SHARE = 1 / 3
_LEAST_ROWS = 30


def _classes(codes: np.ndarray, ordered: int) -> tuple[np.ndarray, str]:
    """A class for each code, and what the classes are."""
    counts, classes = np.bincount(codes, minlength=256), np.arange(256)
    if np.count_nonzero(counts) <= MAX_CLASSES:
        return classes, "values"
    if counts[:ordered].sum() > counts[ordered:].sum():
        own = counts[:ordered]
        classes[:ordered] = (np.cumsum(own) - own / 2) * _QUARTERS // own.sum()
        return np.where(np.arange(256) < ordered, classes.clip(max=3), _QUARTERS), "quarters"
    return np.argsort(np.argsort(-counts, kind="stable")).clip(max=MAX_CLASSES - 1), "commonest"


def _weights(block: Block) -> np.ndarray:
    return np.ones(block.rows) if block.weights is None else block.weights / block.weights.mean()


def boosted_trees(
    train: np.ndarray,
    labels: np.ndarray,
    test: np.ndarray,
    weights: np.ndarray | None = None,
    **settings: Any,
) -> np.ndarray:
    """For each test row, the probability of each label that occurs."""
    from sklearn.ensemble import HistGradientBoostingClassifier
    from threadpoolctl import threadpool_limits

    learner = HistGradientBoostingClassifier(early_stopping=False, random_state=0, **settings)
    # OpenMP's threads spin while they wait: beside another busy process, that is 20 times slower.
    with threadpool_limits(1, "openmp"):
        return learner.fit(train, labels, weights).predict_proba(test)


def _probabilities(
    train: Block, labels: np.ndarray, test: Block, features: dict[int, bool]
) -> np.ndarray:
    """For each test row, each class's probability. `features` says which have no order."""
    probabilities, seen = np.zeros((test.rows, 256), np.float32), np.unique(labels)
    if len(seen) == 1:
        probabilities[:, seen] = 1
        return probabilities
    probabilities[:, seen] = boosted_trees(
        train.codes[[*features]].T,
        labels,
        test.codes[[*features]].T,
        None if train.weights is None else _weights(train),
        max_iter=50,
        learning_rate=0.15,
        l2_regularization=1.0,
        categorical_features=list(features.values()),
    )
    return probabilities


def _metrics(
    truth: np.ndarray, probabilities: np.ndarray, weights: np.ndarray
) -> dict[str, float | None]:
    from sklearn.metrics import roc_auc_score

    right, classes = probabilities.argmax(1) == truth, np.unique(truth)
    recalls = [np.average(right[truth == c], weights=weights[truth == c]) for c in classes]
    auc = None
    if len(classes) == 2:
        auc = float(roc_auc_score(truth, probabilities[:, classes[1]], sample_weight=weights))
    return {
        "accuracy": float(np.average(right, weights=weights)),
        "balanced_accuracy": float(np.mean(recalls)),
        "auc": auc,
    }


def predict(samples: Mapping[str, Block], target: int, ordered: Sequence[int]) -> dict[str, Any]:
    """The scores of a learner trained on each table. `samples` are in random order."""
    tables = {
        role: b if b.weights is None else b.take(b.weights > 0) for role, b in samples.items()
    }
    if tables[REAL].rows < _LEAST_ROWS or not all(block.rows for block in tables.values()):
        raise UserError(
            f"--target needs at least {_LEAST_ROWS} real rows, and in each table some that have "
            "weight. Leave it out."
        )
    classes, kind = _classes(tables[REAL].codes[target], ordered[target])
    test = tables.pop(HOLDOUT, None)
    if test is None:
        cut = int(tables[REAL].rows * _TEST_SHARE)
        test, tables[REAL] = tables[REAL].take(slice(cut)), tables[REAL].take(slice(cut, None))
    features = {axis: not bins for axis, bins in enumerate(ordered) if axis != target}
    truth = classes[test.codes[target]]
    labels = {role: classes[block.codes[target]] for role, block in tables.items()}
    trained = {}
    for role in (SYNTHETIC, REAL):
        probabilities = _probabilities(tables[role], labels[role], test, features)
        trained[role] = {
            "rows": tables[role].rows,
            **_metrics(truth, probabilities, _weights(test)),
        }
    always = np.zeros_like(probabilities)
    always[:, np.bincount(labels[REAL], _weights(tables[REAL])).argmax()] = 1
    return {
        "classes": kind,
        "tested_on": HOLDOUT if HOLDOUT in samples else REAL,
        "test_rows": test.rows,
        "trained_on": trained,
        "commonest_class": _metrics(truth, always, _weights(test)),
    }
