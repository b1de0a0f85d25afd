"""Runs a study's pieces in parallel, skipping those already done, and writes the results."""

import itertools
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import pandas as pd
import pyarrow as pa

from dpbeam.evaluation.study import picture, results
from dpbeam.evaluation.study.curve import BASELINES, METHODS, Point
from dpbeam.evaluation.study.dataset import FOLDS, Dataset
from dpbeam.evaluation.study.design import SELECTIONS
from dpbeam.evaluation.study.journal import Journal, write_whole
from dpbeam.evaluation.study.models import SPACES
from dpbeam.evaluation.study.scenarios import Fold, Tuning
from dpbeam.evaluation.study.study import Study
from dpbeam.formats.csv_writing import CsvWriter
from dpbeam.formats.files import explained
from dpbeam.formats.options import WriteOptions


class Findings(NamedTuple):
    scenarios: pd.DataFrame
    curve: pd.DataFrame
    paths: list[Path]


def _work(task: Tuning | Point, journal: Journal) -> None:
    # A model that stops short of converging is still scored, and the source's warning is known.
    with warnings.catch_warnings(action="ignore"):
        journal.once(task.key, lambda: task.run(journal))


def _finish(
    tasks: Sequence[Any], journal: Journal, workers: int, advance: Callable[[float], None]
) -> list[tuple[Any, Any]]:
    waiting = [task for task in tasks if journal.find(task.key) is None]
    advance(1 - len(waiting) / len(tasks))
    # By default joblib would copy large arrays of rows to temporary files.
    pool = joblib.Parallel(workers, return_as="generator_unordered", max_nbytes=None, batch_size=1)
    for _ in pool(joblib.delayed(_work)(task, journal) for task in waiting):
        advance(1 / len(tasks))
    return [(task, journal.find(task.key)) for task in tasks]


def _write(path: Path, table: pd.DataFrame) -> Path:
    texts = table.map(lambda c: f"{c:.6g}" if isinstance(c, float) else c, na_action="ignore")
    batch = pa.RecordBatch.from_pandas(texts.astype("string"), preserve_index=False)
    writer = CsvWriter(WriteOptions())
    write_whole(path, writer.head(batch.schema) + writer.records(batch))
    return path


def run_study(
    data: Dataset,
    study: Study,
    folder: Path,
    workers: int = 1,
    progress: Callable[[str, float], None] = lambda stage, done: None,
) -> Findings:
    journal, noise = Journal(folder / ".progress"), study.noise
    with explained("write", str(folder)):
        journal.folder.mkdir(parents=True, exist_ok=True)
    ending = f"miw_{noise.mi_weight}_{noise.noise_type}"

    # Tunings that share a selection and its protected rows are neighbours, for the workers' caches.
    tunings = [
        Tuning(Fold(data, study, fold), selection, protected, model)
        for fold, selection, model, protected in itertools.product(
            range(FOLDS), SELECTIONS, SPACES, (False, True)
        )
    ]
    done = _finish(tunings, journal, workers, lambda done: progress("Tuning the models", done))
    scenarios = results.scenario_table(done, noise.calibration)
    stem = f"{data.name}_eps_{noise.epsilon}_{ending}"
    paths = [
        _write(folder / f"mi_adaptive_{selection}_{stem}_optuna.csv", own)
        for selection, own in scenarios.groupby("feature_method")
    ]

    places = [*((method, None) for method in BASELINES), *itertools.product(METHODS, study.curve)]
    points = [Point(data, study, fold, *place) for place in places for fold in range(FOLDS)]
    done = _finish(points, journal, workers, lambda done: progress("Comparing the methods", done))
    curve, stem = results.curve_table(done), f"mi_adaptive_curve_{data.name}_{ending}"
    paths += [_write(folder / f"{stem}.csv", curve), folder / f"{stem}.png"]
    write_whole(paths[-1], picture.draw(curve, data.name))
    return Findings(scenarios, curve, paths)
