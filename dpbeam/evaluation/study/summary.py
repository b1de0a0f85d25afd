"""The findings of a study, as lines for a terminal."""

from collections.abc import Iterator

import pandas as pd

from dpbeam.evaluation.study.curve import TITLES
from dpbeam.evaluation.study.results import OK
from dpbeam.evaluation.study.running import Findings
from dpbeam.evaluation.study.study import Study


def _row(title: str, cells: list[str]) -> str:
    return f"  {title:<34}" + "".join(f"{cell:>9}" for cell in cells)


def _shown(accuracies: pd.Series) -> list[str]:
    return ["failed" if pd.isna(accuracy) else f"{accuracy:.3f}" for accuracy in accuracies]


def failures(findings: Findings) -> int:
    return sum(int((table["status"] != OK).sum()) for table in (findings.scenarios, findings.curve))


def lines(findings: Findings, study: Study) -> Iterator[str]:
    noise = study.noise
    yield f"Accuracy by which rows are perturbed ({noise.calibration}, ε = {noise.epsilon:g}):"
    yield _row("", ["neither", "train", "test", "both"])
    for (selection, model), own in findings.scenarios.groupby(["feature_method", "model"]):
        accuracy = own.sort_values(["anonymized_test", "anonymized_train"])["accuracy"]
        yield _row(f"{model}, {selection}", _shown(accuracy))
    for model, own in findings.curve.groupby("model", sort=False):
        yield f"\nAccuracy on real rows, of {model} trained on each release:"
        yield _row("ε", [f"{epsilon:g}" for epsilon in study.curve])
        for method, title in TITLES.items():
            yield _row(title, _shown(own.loc[own["method"] == method, "accuracy"]))
    yield ""
    for path in findings.paths:
        yield f"Wrote {path}"
