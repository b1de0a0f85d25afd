"""What anonymising costs a classifier, for several k, φ and sampling rates.

    python examples/anonymized_classifier.py diabetes.csv accuracy.png

The table is Pima Indians Diabetes (NIDDK), as CASTLEGUARD's repository has it: numbers, and a last
column that is the label. The processor's model is trained on the anonymised rows, and scored on
real rows that never entered the stream. It needs dpbeam[study].
"""

import argparse
import math

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import RepeatedStratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dpbeam

USUAL = {"k": 5, "phi": 100 * math.log(2), "big_beta": 1.0}
TRIED = {"k": [2, 5, 10, 25, 50], "phi": [1, 3, 10, 30, 100], "big_beta": [0.1, 0.25, 0.5, 1]}
TITLES = {"k": "k", "phi": "φ (larger is less noise)", "big_beta": "sampling rate"}


def score(train: pd.DataFrame, test: pd.DataFrame) -> float:
    """The area under the ROC curve: 0.5 is guessing."""
    *features, label = test.columns
    if train[label].nunique() < 2:
        return 0.5
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(train[features], train[label])
    return roc_auc_score(test[label], model.decision_function(test[features]))


def anonymized(table: pd.DataFrame, seed: int, **settings: float) -> pd.DataFrame:
    """Each feature as the middle of its published range."""
    *features, label = table.columns
    data = dpbeam.anonymize(
        table,
        mode="classic",
        quasi_identifiers=features,
        sensitive=label,
        max_delay=200,
        beta=30,
        seed=seed,  # an experiment on public data; leave it out of a real release
        **settings,
    ).data
    middles = {name: (data[f"min{name}"] + data[f"max{name}"]) / 2 for name in features}
    return pd.DataFrame(middles | {label: data[label]})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table")
    parser.add_argument("picture")
    parser.add_argument("--folds", type=int, default=5)
    parser.add_argument("--repeats", type=int, default=2)
    arguments = parser.parse_args()

    table = pd.read_csv(arguments.table)
    cuts = RepeatedStratifiedKFold(
        n_splits=arguments.folds, n_repeats=arguments.repeats, random_state=0
    )
    folds = [(table.iloc[a], table.iloc[b]) for a, b in cuts.split(table, table.iloc[:, -1])]
    real = np.mean([score(train, test) for train, test in folds])
    print(f"real rows: {real:.3f}")

    figure = Figure(figsize=(11, 3.6), layout="constrained")
    plots = figure.subplots(1, len(TRIED), sharey=True)
    for plot, (name, values) in zip(plots, TRIED.items(), strict=True):
        means, spreads = [], []
        for value in values:
            scores = [
                score(anonymized(train, seed, **USUAL | {name: value}), test)
                for seed, (train, test) in enumerate(folds)
            ]
            means.append(np.mean(scores))
            spreads.append(np.std(scores))
            print(f"{name} = {value}: {means[-1]:.3f} ± {spreads[-1]:.3f}")
        plot.axhline(real, color="grey", linestyle="--", label="real rows")
        plot.errorbar(values, means, spreads, marker="o", capsize=3, label="anonymised, ± 1 s.d.")
        plot.set(xlabel=TITLES[name], xscale="log")
        plot.set_xticks(values, [f"{value:g}" for value in values])
        plot.minorticks_off()
    plots[0].set_ylabel("AUC on held-out real rows")
    plots[0].legend(loc="lower left")
    figure.savefig(arguments.picture)


if __name__ == "__main__":
    main()
