"""MST: McKenna, Miklau and Sheldon 2021. Grows a spanning tree of pairs, then measures them."""

import numpy as np

from dpbeam.algorithms.junction_tree import JunctionTree
from dpbeam.algorithms.measuring import MEAN_ABSOLUTE_NORMAL, Workbench

_SELECTION_SHARE = 0.1


def run_mst(bench: Workbench) -> None:
    table, curator = bench.table, bench.curator
    pairs = np.flatnonzero(bench.orders == 2)
    ends = np.array([table.cliques[index] for index in pairs], int).reshape(-1, 2)
    edges = max(len(np.unique(ends)) - 1, 1)
    budget = curator.remaining
    # Taking off the noise that measuring will add keeps large, weak pairs out of the tree.
    noise = (
        MEAN_ABSOLUTE_NORMAL
        * bench.sigma_for((1 - _SELECTION_SHARE) * budget / edges)
        * table.cells
    )
    scores = (bench.exact_independence_errors() - np.rint(noise).astype(np.int64))[pairs]
    weights = bench.weights[pairs]
    scores *= weights

    component = np.arange(bench.domain.width)
    chosen: list[int] = []
    while (open_pairs := np.flatnonzero(component[ends[:, 0]] != component[ends[:, 1]])).size:
        name = f"selection {len(chosen) + 1}"
        pick = open_pairs[
            curator.select(
                name,
                scores[open_pairs],
                _SELECTION_SHARE * budget / edges,
                sensitivity=int(weights.max()),
            )
        ]
        first, second = component[ends[pick]]
        component[component == second] = first
        chosen.append(int(pairs[pick]))
    bench.measure_once(chosen, JunctionTree(bench.domain, [table.cliques[i] for i in chosen]))
