"""Segments a mall's customers with and without privacy, and draws what privacy costs.

    python examples/mall.py Mall_Customers.csv pictures/

The table is Kaggle's teaching set of 200 customers. It is public, so its rows can be drawn. The
same pictures of a private table would not be private. Needs dpbeam[report].
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from matplotlib import colormaps
from matplotlib.figure import Figure

import dpbeam

INCOME, SCORE = "Annual Income (k$)", "Spending Score (1-100)"
BOUNDS = {"Age": (18, 70), INCOME: (10, 140), SCORE: (1, 100)}
SCHEMA = {"columns": {n: {"type": "integer", "min": a, "max": b} for n, (a, b) in BOUNDS.items()}}
METHODS = {"auto": "Coreset", "kccm": "DP-KCCM"}
EPSILONS = (0.3, 1, 3, 10, 25, 70)
MEASURES = {
    "nicv": "NICV",
    "size_error": "Cluster sizes: sum of squared errors",
    "centroid_error": "Centroids: sum of squared distances",
    "changed_rows": "Rows that change cluster",
}


def segment(customers, epsilon, method):
    return dpbeam.cluster(customers, k=5, epsilon=epsilon, schema=SCHEMA, method=method)


def side_by_side(customers, ordinary, epsilon):
    """Paired clusters share a colour. Age counts too, which is why clusters overlap here."""
    figure = Figure(figsize=(12, 4.2), layout="constrained")
    models = {"Ordinary k-means": ordinary} | {
        f"{title}, ε = {epsilon:g}": segment(customers, epsilon, method).model
        for method, title in METHODS.items()
    }
    batch = pa.record_batch(customers)
    for axes, (title, model) in zip(
        figure.subplots(1, 3, sharey=True), models.items(), strict=True
    ):
        pairs = dpbeam.cluster_errors(customers, model, ordinary).pairs
        colours, centroids = colormaps["tab10"](pairs), model.centroids()
        axes.scatter(customers[INCOME], customers[SCORE], c=colours[model.labels(batch)], s=16)
        axes.scatter(centroids[INCOME], centroids[SCORE], s=220, c=colours, marker="X", ec="black")
        axes.set(title=title, xlabel=INCOME.replace("$", r"\$"), ylabel=SCORE)
        axes.label_outer()
    return figure


def errors_by_epsilon(customers, ordinary, runs):
    figure = Figure(figsize=(12, 3.4), layout="constrained")
    panels = dict(zip(MEASURES, figure.subplots(1, len(MEASURES)), strict=True))
    for method, title in METHODS.items():
        errors = pd.DataFrame(
            dpbeam.cluster_errors(customers, segment(customers, epsilon, method).model, ordinary)
            for epsilon in np.repeat(EPSILONS, runs)
        )
        means = errors[list(MEASURES)].groupby(np.repeat(EPSILONS, runs)).mean()
        for measure, axes in panels.items():
            axes.plot(means[measure], "o-", label=title)
    panels["nicv"].axhline(errors["ordinary_nicv"][0], c="grey", ls="--", label="ordinary k-means")
    for measure, axes in panels.items():
        axes.set(xscale="log", xlabel="ε", ylim=(0, None))
        axes.set_xticks(EPSILONS, [f"{epsilon:g}" for epsilon in EPSILONS])
        axes.set_title(MEASURES[measure], fontsize=10)
    panels["nicv"].legend(loc="lower left", fontsize=8)
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", type=Path)
    parser.add_argument("folder", type=Path, help="where to write the two pictures")
    parser.add_argument("--epsilon", type=float, default=5, help="of the clusters that are drawn")
    parser.add_argument("--runs", type=int, default=20, help="to average at each ε")
    arguments = parser.parse_args()
    customers = pd.read_csv(arguments.table)[list(BOUNDS)]
    ordinary = dpbeam.cluster_errors(customers, segment(customers, 1, "auto").model).ordinary
    arguments.folder.mkdir(parents=True, exist_ok=True)
    pictures = {
        "mall_clusters.png": side_by_side(customers, ordinary, arguments.epsilon),
        "mall_errors.png": errors_by_epsilon(customers, ordinary, arguments.runs),
    }
    for name, figure in pictures.items():
        figure.savefig(arguments.folder / name, dpi=90)
        print(f"Wrote {arguments.folder / name}")


if __name__ == "__main__":
    main()
