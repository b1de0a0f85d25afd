"""SWIFT: scores every pair once with Gaussian noise, then measures the best set once."""

import numpy as np

from dpbeam.algorithms.junction_tree import JunctionTree
from dpbeam.algorithms.measuring import MEAN_ABSOLUTE_NORMAL, Workbench

_SELECTION_SHARE = 0.1
_PAIRS_AN_ATTRIBUTE = 6
"""No more pairs than this, for each attribute, are tried in the tree."""


def _worth_measuring(errors: np.ndarray, cells: np.ndarray, sigma: float) -> np.ndarray:
    """The subset that removes the most error, less the noise that it adds.

    With shares in proportion to cost = cells^(2/3), the total L1 noise grows as (Σ cost)^(3/2).
    So take candidates by error for their cost, and stop where the net gain peaks.
    """
    costs = cells ** (2 / 3)
    ranked = np.argsort(-errors / costs, kind="stable")
    noise = MEAN_ABSOLUTE_NORMAL * sigma * np.cumsum(costs[ranked]) ** 1.5
    return ranked[: np.argmax(np.append(0, np.cumsum(errors[ranked]) - noise))]


def run_swift(bench: Workbench) -> None:
    table, curator = bench.table, bench.curator
    pairs = np.flatnonzero(bench.orders == 2)
    tree = JunctionTree(bench.domain)
    if not pairs.size:
        return bench.measure_once([], tree)
    errors = np.zeros(len(table.cliques))
    errors[pairs] = curator.gaussian(
        "errors of independence",
        bench.exact_independence_errors()[pairs],
        _SELECTION_SHARE * curator.remaining,
        cells=len(pairs),
    ).values

    noise = (
        MEAN_ABSOLUTE_NORMAL * bench.sigma_for(curator.remaining / bench.domain.width) * table.cells
    )
    gains = bench.weights * (errors - noise)
    ranked = pairs[np.argsort(-gains[pairs], kind="stable")]
    covered: list[int] = []
    for index in ranked[gains[ranked] > 0].tolist():
        if len(covered) < _PAIRS_AN_ATTRIBUTE * bench.domain.width and tree.has_room(
            table.cliques[index], bench.max_cells
        ):
            tree = tree.extended(table.cliques[index])
            covered.append(index)
    chosen = [
        covered[i]
        for i in _worth_measuring(
            (bench.weights * errors)[covered],
            (bench.weights * table.cells)[covered],
            bench.sigma_for(curator.remaining),
        )
    ]
    cliques = [table.cliques[index] for index in chosen]
    trees = JunctionTree(bench.domain, cliques), JunctionTree(bench.domain, cliques, tree.order)
    return bench.measure_once(chosen, min(trees, key=lambda tree: tree.cells))
