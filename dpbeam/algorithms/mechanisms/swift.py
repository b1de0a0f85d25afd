"""SWIFT: scores every pair once with Gaussian noise, then measures the best set once."""

import numpy as np

from dpbeam.algorithms.mechanisms.state import MEAN_ABSOLUTE_NORMAL, MechanismState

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


class Swift:
    max_order = 2
    count_error = 0.65

    def run(self, state: MechanismState) -> None:
        table, curator = state.table, state.curator
        pairs = np.flatnonzero(state.orders == 2)
        tree = state.model.tree
        if not pairs.size:
            return state.measure_once([], tree)
        errors = np.zeros(len(table.cliques))
        errors[pairs] = curator.gaussian(
            "errors of independence",
            state.independence_errors()[pairs],
            _SELECTION_SHARE * curator.remaining,
        ).values

        noise = (
            MEAN_ABSOLUTE_NORMAL
            * state.sigma_for(curator.remaining / state.domain.width)
            * table.cells
        )
        gains = state.weights * (errors - noise)
        ranked = pairs[np.argsort(-gains[pairs], kind="stable")]
        covered: list[int] = []
        for index in ranked[gains[ranked] > 0].tolist():
            if len(covered) < _PAIRS_AN_ATTRIBUTE * state.domain.width and tree.has_room(
                table.cliques[index], state.max_cells
            ):
                tree = tree.extended(table.cliques[index])
                covered.append(index)
        chosen = [
            covered[i]
            for i in _worth_measuring(
                (state.weights * errors)[covered],
                (state.weights * table.cells)[covered],
                state.sigma_for(curator.remaining),
            )
        ]
        trees = state.tree_for(chosen), state.tree_for(chosen, tree.order)
        return state.measure_once(chosen, min(trees, key=lambda tree: tree.cells))


MECHANISM = Swift()
