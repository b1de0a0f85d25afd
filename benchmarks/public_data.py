"""Errors with and without public data: for tables, a series of releases, histories and a database.

No person is on both sides of a split. Adult, the ACS and Bank Marketing were tuned on.
"""

import argparse
import functools
import logging
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

import dpbeam
from benchmarks import related
from benchmarks.histories import runs_of
from benchmarks.scoring import Yardstick
from benchmarks.timing import data_folder
from dpbeam.privacy.randomness import Key

Split = tuple[pd.DataFrame, pd.DataFrame]
_FILES = {
    "adult": "adult/adult.csv.gz",
    "coded-adult": "adult/adult_coded.csv.gz",
    "acs": "nist_acs/national2019.csv.gz",
    "nhts": "nhts2022/households.csv.gz",
    "rand": "rand_hie/person_years.csv.gz",
    "oulad": "oulad/students.csv.gz",
}
_ADULT = 32_384, 3_238
"""The sizes of JAM-PGM's private and public tables."""
_NHTS_COLUMNS = 30


@functools.cache
def _read(folder: Path, name: str) -> pd.DataFrame:
    """In random order, as text."""
    rows = pd.read_csv(folder / _FILES[name], dtype=object, keep_default_na=False)
    return rows.sample(frac=1, random_state=0)


def _tenth(rows: pd.DataFrame) -> Split:
    return rows[len(rows) // 11 :], rows[: len(rows) // 11]


def _adult(
    folder: Path, change: Callable[[pd.DataFrame], pd.DataFrame], name: str = "adult"
) -> Split:
    rows, (private, public) = _read(folder, name), _ADULT
    return rows[:private], change(rows[private:])[:public]


def _recoded(rows: pd.DataFrame) -> pd.DataFrame:
    """Every other column has its values swapped, as under another codebook."""
    rows, rng = rows.copy(), np.random.default_rng(0)
    for name in rows.columns[::2]:
        values = rows[name].unique()
        rows[name] = rows[name].map(dict(zip(values, rng.permutation(values), strict=True)))
    return rows.astype(object)


def _unrelated(rows: pd.DataFrame) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    return pd.DataFrame({n: rng.permutation(own) for n, own in rows.items()}, dtype=object)


def _by(rows: pd.DataFrame, column: str, every: int, keeps: bool = True) -> Split:
    """One in so many of that column's values are public."""
    is_public = rows[column].isin(sorted(rows[column].unique())[::every])
    rows = rows if keeps else rows.drop(columns=column)
    return rows[~is_public], rows[is_public]


def _nhts(folder: Path) -> pd.DataFrame:
    rows = _read(folder, "nhts")
    answers = [n for n in rows if 1 < rows[n].nunique() <= 100 and not n.endswith("id")]
    return rows[list(dict.fromkeys([*answers[:_NHTS_COLUMNS], "census_r"]))]


def _rand(folder: Path) -> pd.DataFrame:
    return _read(folder, "rand").drop_duplicates("zper").drop(columns="zper")


SPLITS: dict[str, Callable[[Path], Split]] = {
    "adult": lambda folder: _adult(folder, lambda rows: rows),
    "coded-adult": lambda folder: _adult(folder, lambda rows: rows, "coded-adult"),
    "adult, women only": lambda folder: _adult(folder, lambda rows: rows[rows.sex == "Female"]),
    "adult, unrelated columns": lambda folder: _adult(folder, _unrelated),
    "adult, recoded": lambda folder: _adult(folder, _recoded),
    "adult, half the columns": lambda folder: _adult(folder, lambda rows: rows[rows.columns[::2]]),
    "adult, a third": lambda folder: (
        _read(folder, "adult")[: _ADULT[0]],
        _read(folder, "adult")[_ADULT[0] :],
    ),
    "acs": lambda folder: _tenth(_read(folder, "acs")),
    "acs, other areas": lambda folder: _by(_read(folder, "acs"), "PUMA", 4),
    "nhts": lambda folder: _tenth(_nhts(folder)),
    "nhts, another region": lambda folder: _by(_nhts(folder), "census_r", 4, keeps=False),
    "rand, another site": lambda folder: _by(_rand(folder), "site", 6, keeps=False),
    "oulad, other regions": lambda folder: _by(
        _read(folder, "oulad").drop(columns="id_student"), "region", 5
    ),
}


def _yardstick(rows: pd.DataFrame) -> Callable[[pa.Table], float]:
    with tempfile.TemporaryDirectory() as folder:
        rows.to_csv(path := Path(folder, "real.csv"), index=False)
        own = Yardstick(path)
    return lambda table: own.errors(table)[1]


def _error(score: Callable[[pa.Table], float], rows: pd.DataFrame, **settings: Any) -> float:
    model = dpbeam.synthesize(rows, force=True, **settings).model
    return score(model._sampler.table(None, Key.draw(), as_text=True))


def tables(folder: Path, name: str, epsilon: float) -> dict[str, float]:
    private, public = SPLITS[name](folder)
    score = _yardstick(private)
    is_whole = len(public.columns) == len(private.columns)
    return {
        "with": _error(score, private, epsilon=epsilon, public_data=public),
        "without": _error(score, private, epsilon=epsilon),
        "the public table": score(pa.Table.from_pandas(public)) if is_whole else np.nan,
    }


def series(folder: Path, epsilon: float) -> dict[str, float]:
    """One half of the ACS is released at ε = 1, and then the other."""
    rows = _read(folder, "acs")
    earlier, private = rows[::2], rows[1::2]
    model, score = dpbeam.synthesize(earlier, epsilon=1).model, _yardstick(private)
    return {
        "with": _error(score, private, epsilon=epsilon, public_data=model),
        "without": _error(score, private, epsilon=epsilon),
        "the earlier rows": score(model._sampler.table(None, Key.draw(), as_text=True)),
    }


def histories(folder: Path, epsilon: float) -> dict[str, float]:
    """Pairs of consecutive pages, for 50,000 readers and 5,000 public ones."""
    events = pd.read_parquet(folder / "msnbc/events.parquet")
    readers = np.random.default_rng(0).permutation(events["user_id"].unique())
    private, public = (
        events[events["user_id"].isin(own)] for own in (readers[:50_000], readers[-5_000:])
    )

    def score(rows: pd.DataFrame) -> float:
        return runs_of(private, 2).sub(runs_of(rows, 2), fill_value=0).abs().sum() / 2

    settings = {"epsilon": epsilon, "person_id": "user_id", "order_by": "position"}
    return {
        "with": score(dpbeam.synthesize(private, public_data=public, **settings).data),
        "without": score(dpbeam.synthesize(private, **settings).data),
        "the public table": score(public),
    }


def people(folder: Path, epsilon: float) -> dict[str, float]:
    private, public = _by(_read(folder, "rand"), "zper", 6)
    score = _yardstick(private.drop(columns="zper"))
    return {
        "with": _error(score, private, epsilon=epsilon, person_id="zper", public_data=public),
        "without": _error(score, private, epsilon=epsilon, person_id="zper"),
        "the public table": score(pa.Table.from_pandas(public)),
    }


def database(folder: Path, epsilon: float) -> dict[str, float]:
    """OULAD, with a tenth of its students public. The figures are those of `benchmarks.related`."""
    whole, sides = related.load("oulad"), []
    is_public = np.random.default_rng(0).random(len(whole["students"])) < 0.1
    for students in whole["students"][~is_public], whole["students"][is_public]:
        enrolments = whole["enrolments"][whole["enrolments"].id_student.isin(students.id_student)]
        own = whole["submissions"].id_enrolment.isin(enrolments.id_enrolment)
        sides.append(
            {
                **whole,
                "students": students,
                "enrolments": enrolments,
                "submissions": whole["submissions"][own],
            }
        )
    (private, public), found = sides, {}
    for title, given in ("with", public), ("without", None):
        made = related.synthesize("oulad", private, epsilon=epsilon, public_data=given, force=True)
        figures = related.measure("oulad", private, made)
        found |= {
            f"{n}, {title}": own for n, own in figures.items() if n.endswith(("ties", "sizes"))
        }
    return dict(sorted(found.items()))


def main() -> None:
    parts = {name: functools.partial(tables, name=name) for name in SPLITS}
    parts |= {own.__name__: own for own in (series, people, histories, database)}
    parser = argparse.ArgumentParser(description=__doc__)
    data_folder(parser)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--epsilons", nargs="+", type=float, default=[0.1, 1.0])
    parser.add_argument("--runs", type=int, default=5)
    given = parser.parse_args()
    logging.disable()
    for name, epsilon in ((name, own) for name in given.parts for own in given.epsilons):
        runs = pd.DataFrame([parts[name](given.data, epsilon=epsilon) for _ in range(given.runs)])
        figures = (f"{title} {own.mean():.4f} ± {own.std():.4f}" for title, own in runs.items())
        print(f"{name}, ε = {epsilon:g}:", " | ".join(figures), flush=True)


if __name__ == "__main__":
    main()
