"""The tables of results. Each score is the mean over the folds, and is blank if a fold failed."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from dpbeam.evaluation.study.curve import Point
from dpbeam.evaluation.study.scenarios import SCORES, Tuning

_SCENARIO_COLUMNS = [
    *("model", "anonymized_train", "anonymized_test", *SCORES),
    *("anon_train_time", "anon_test_time", "model_train_time"),
    *("selected_features", "feature_method", "num_features", "best_params"),
    *("calibration", "status"),
]
_CURVE_COLUMNS = ["method", "epsilon", "model", *SCORES, "accuracy_min", "accuracy_max", "status"]
OK = "ok"


def _status(folds: Sequence[dict[str, Any]]) -> str:
    errors = sorted({fold["failed"] for fold in folds if "failed" in fold})
    return f"failed: {', '.join(errors)}" if errors else OK


def _means(folds: Sequence[dict[str, float]]) -> dict[str, float]:
    return {name: float(np.mean([fold[name] for fold in folds])) for name in folds[0]}


def scenario_table(done: Iterable[tuple[Tuning, dict[str, Any]]], calibration: str) -> pd.DataFrame:
    by_model = defaultdict(list)
    for task, found in done:
        by_model[task.selection, task.model, task.protected].append(found)
    rows = []
    for (selection, model, protected), folds in by_model.items():
        for test in ("plain", "protected"):
            row = {
                "model": model,
                "anonymized_train": protected,
                "anonymized_test": test == "protected",
                "feature_method": selection,
                "calibration": calibration,
                "status": _status(folds),
            }
            if row["status"] == OK:
                row |= _means([fold[test] for fold in folds])
                row["selected_features"] = json.dumps([fold["features"] for fold in folds])
                row["num_features"] = np.mean([len(fold["features"]) for fold in folds])
                row["best_params"] = json.dumps([fold["settings"] for fold in folds])
            rows.append(row)
    return pd.DataFrame(rows, columns=_SCENARIO_COLUMNS)


def curve_table(done: Iterable[tuple[Point, dict[str, Any]]]) -> pd.DataFrame:
    by_point = defaultdict(list)
    for task, found in done:
        for model, scores in found.items():
            by_point[task.method, task.epsilon, model].append(scores)
    rows = []
    for (method, epsilon, model), folds in by_point.items():
        row = {"method": method, "epsilon": epsilon, "model": model, "status": _status(folds)}
        if row["status"] == OK:
            each = [fold["accuracy"] for fold in folds]
            row |= _means(folds) | {"accuracy_min": min(each), "accuracy_max": max(each)}
        rows.append(row)
    return pd.DataFrame(rows, columns=_CURVE_COLUMNS)
