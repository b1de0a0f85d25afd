"""The search for rules, on and off: the flights, other real tables, and a made-up one a kind."""

import argparse
import itertools
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

import dpbeam
from benchmarks import ruled_tables
from benchmarks.timing import data_folder

TABLES = {
    "Adult": ("adult/adult.csv.gz", ",", []),
    "Coded Adult": ("adult/adult_coded.csv.gz", ",", []),
    "Bank": ("mi_adaptive/bank.csv.gz", ";", []),
    "Housing": ("mi_adaptive/cahousing.csv.gz", ",", ["ID"]),
    "RAND HIE": ("rand_hie/person_years.csv.gz", ",", ["zper"]),
}
_CLOCKS = ["dep_time", "arr_time", "sched_dep_time", "sched_arr_time"]
_AUC_ROWS = 50_000


def flights(folder: Path) -> pd.DataFrame:
    table = pd.read_parquet(folder / "nycflights13/flights.parquet")
    return table.drop(columns=["tailnum", "flight", "time_hour"])


def could_have_flown(rows: pd.DataFrame, real: pd.DataFrame) -> pd.Series:
    """Seven relations, written here without dpbeam's own rules."""
    minutes, route = rows[_CLOCKS] // 100 * 60 + rows[_CLOCKS] % 100, ["origin", "dest", "distance"]
    kept = rows.hour * 100 + rows.minute == rows.sched_dep_time
    for end in "dep", "arr":
        late = minutes[f"{end}_time"] - minutes[f"sched_{end}_time"]
        kept &= ~((late - rows[f"{end}_delay"]) % 1_440 > 0)
    kept &= pd.MultiIndex.from_frame(rows[route]).isin(pd.MultiIndex.from_frame(real[route]))
    kept &= pd.to_datetime(rows[["year", "month", "day"]], errors="coerce").notna()
    return kept & ~(rows[_CLOCKS] % 100 > 59).any(axis=1)


def decile_tvd(real: pd.DataFrame, rows: pd.DataFrame) -> float:
    """The mean over pairs. A number with over ten values is cut at the real deciles."""
    both, distances = pd.concat([real, rows], ignore_index=True), []
    for name, cells in real.items():
        if cells.dtype.kind in "if" and cells.nunique() > 10:
            edges = cells.quantile(np.arange(1, 10) / 10).unique()
            both[name] = pd.cut(both[name], [-np.inf, *edges, np.inf])
    codes = [pd.factorize(cells, use_na_sentinel=False)[0] for _, cells in both.items()]
    weights = np.repeat([1 / len(real), -1 / len(rows)], [len(real), len(rows)])
    for one, other in itertools.combinations(codes, 2):
        distances.append(np.abs(np.bincount(one * (other.max() + 1) + other, weights)).sum() / 2)
    return float(np.mean(distances))


def auc(real: pd.DataFrame, rows: pd.DataFrame) -> float:
    size = min(_AUC_ROWS, len(real), len(rows))
    both = pd.concat([own.sample(size, random_state=0) for own in (real, rows)])
    for name in both.select_dtypes(exclude="number"):
        both[name] = pd.factorize(both[name], sort=True)[0]
    labels, tested = np.repeat([0, 1], size), np.random.default_rng(0).random(2 * size) < 0.3
    trees = HistGradientBoostingClassifier(random_state=0).fit(both[~tested], labels[~tested])
    return float(roc_auc_score(labels[tested], trees.predict_proba(both[tested])[:, 1]))


def on_flights(folder: Path, runs: int) -> None:
    real = flights(folder)
    for find in True, False:
        drawn = (dpbeam.synthesize(real, epsilon=1, find_rules=find).data for _ in range(runs))
        scores = [
            (could_have_flown(d, real).mean(), decile_tvd(real, d), auc(real, d)) for d in drawn
        ]
        summary = pd.DataFrame(scores, columns=["possible", "tvd", "auc"])
        print(f"find_rules={find}", summary.agg(["mean", "min", "max"]).round(4), sep="\n")


def on_tables(tables: dict[str, pd.DataFrame], runs: int) -> None:
    print("| Table | Rules | Their budget | TVD | With no search |")
    for name, real in tables.items():
        on, off = (
            [dpbeam.synthesize(real, epsilon=1, find_rules=find) for _ in range(runs)]
            for find in (True, False)
        )
        rules = np.mean([len(run.ledger.rules) for run in on])
        shares = pd.DataFrame([run.ledger.shares() for run in on]).filter(like="rule")
        errors = (
            f"{np.mean([decile_tvd(real, run.data) for run in own]):.4f}" for own in (on, off)
        )
        print(f"| {name} | {rules:.1f} | {shares.sum(axis=1).mean():.1%}", *errors, "", sep=" | ")


def without_rules(rows: int) -> pd.DataFrame:
    """Six numbers and four categories, all loosely tied to one hidden level."""
    rng = np.random.default_rng(0)
    loose = rng.normal(size=rows) + rng.normal(size=(10, rows))
    numbers = {f"x{i}": (100 + 10 * (i + 1) * own).round() for i, own in enumerate(loose[:6])}
    kinds = {f"c{i}": np.digitize(own, [-1, 0, 1]) for i, own in enumerate(loose[6:])}
    return pd.DataFrame(numbers | kinds)


def on_kinds(runs: int) -> None:
    print("| Kind | Possible rows | At worst |")
    for kind in ruled_tables.TABLES:
        tables = (ruled_tables.make(kind, 10_000, seed) for seed in range(100, 100 + runs))
        shares = [check(dpbeam.synthesize(real, epsilon=1).data).mean() for real, check in tables]
        print(f"| {kind} | {np.mean(shares):.1%} | {min(shares):.1%} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["flights", "tables", "none", "kinds"])
    parser.add_argument("--runs", type=int, default=5)
    data_folder(parser)
    options = parser.parse_args()
    if options.part == "kinds":
        on_kinds(options.runs)
    elif options.part == "flights":
        on_flights(options.data, options.runs)
    elif options.part == "none":
        on_tables({"No rules": without_rules(10_000)}, options.runs)
    else:
        tables = {
            name: pd.read_csv(options.data / path, sep=separator).drop(columns=ids)
            for name, (path, separator, ids) in TABLES.items()
        }
        on_tables(tables, options.runs)


if __name__ == "__main__":
    main()
