"""MST: McKenna, Miklau and Sheldon 2021. Grows a spanning tree of pairs, then measures them."""

import numpy as np

from dpbeam.algorithms.mechanisms.state import MEAN_ABSOLUTE_NORMAL, MechanismState

_SELECTION_SHARE = 0.1


class Mst:
    max_order = 2
    count_error = 0.7

    def run(self, state: MechanismState) -> None:
        table, curator = state.table, state.curator
        pairs = np.flatnonzero(state.orders == 2)
        ends = np.array([table.cliques[index] for index in pairs], int).reshape(-1, 2)
        edges = max(len(np.unique(ends)) - 1, 1)
        budget = curator.remaining
        # Taking off the noise that measuring will add keeps large, weak pairs out of the tree.
        noise = (
            MEAN_ABSOLUTE_NORMAL
            * state.sigma_for((1 - _SELECTION_SHARE) * budget / edges)
            * table.cells
        )
        scores = (state.independence_errors() - np.rint(noise).astype(np.int64))[pairs]
        scores *= state.weights[pairs]

        component = np.arange(state.domain.width)
        chosen: list[int] = []
        while (open_pairs := np.flatnonzero(component[ends[:, 0]] != component[ends[:, 1]])).size:
            name = f"selection {len(chosen) + 1}"
            rho = _SELECTION_SHARE * budget / edges
            pick = open_pairs[curator.select(name, scores[open_pairs], rho)]
            first, second = component[ends[pick]]
            component[component == second] = first
            chosen.append(int(pairs[pick]))
        state.measure_once(chosen, state.tree_for(chosen))


MECHANISM = Mst()
