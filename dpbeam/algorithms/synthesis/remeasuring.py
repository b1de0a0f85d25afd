"""The stages that measure people's chosen marginals again, with each person clipped in L2.

Selection needs every candidate and an L1 bound, so it goes by the cap alone.
"""

from dataclasses import dataclass, replace

import numpy as np

from dpbeam.algorithms.discovery.contributions import Contributions
from dpbeam.algorithms.pgm.estimation import ESTIMATORS
from dpbeam.algorithms.pgm.measurements import Measurement, combine_repeats
from dpbeam.algorithms.relational.tree import Node
from dpbeam.algorithms.rules.calibration import calibrated_to_rules
from dpbeam.algorithms.stage import Planning, Results, Stage, State, Statistics
from dpbeam.algorithms.table.compression import TablePlans
from dpbeam.algorithms.table.fitting import Reserved
from dpbeam.descriptors.clipping import FULL
from dpbeam.privacy.curator import SHAVE, Curator
from dpbeam.privacy.statistics.clipped_marginals import ClippedMarginals, ExactRings
from dpbeam.privacy.statistics.contingency import MarginalTable

_SHARE, _RINGS_SHARE = 0.45, 0.1
_LEAST_CAP, _MOST_ROWS = 6, 3_000_000
"""Under that cap a norm is near the cap itself. In a longer table, the noise is slight already."""
_MOST_LOST = 0.04


class ReserveForClipping(Planning):
    def plan(self, state: State) -> State:
        people = state[Contributions]
        is_worth = people.cap >= _LEAST_CAP and people.kept <= _MOST_ROWS
        rho = _SHARE * state.spare.rho * state[TablePlans][-1].share * is_worth
        return state.plus(Reserved(people=rho))


def _ring(people: np.ndarray, sigma: float, radii: np.ndarray) -> int:
    """The innermost that surely takes little weight away. Rows grow about as the norm does."""
    cut = (radii - radii[:, None]).clip(0)
    lost = cut @ people + sigma * np.linalg.norm(cut, axis=1)
    return int(np.argmax(lost <= _MOST_LOST * max(people @ radii, 0)))


@dataclass(frozen=True)
class MeasureClipped(Stage):
    title = "Counting marginals again"
    takes_spare = True

    estimator: str

    def statistics(self, state: State) -> Statistics:
        if not state[Reserved].people:
            return {}
        table, model = state[TablePlans][-1], state[Node].nodes[-1].model
        domain = model.compression.axes
        measured = [own.clique for own in combine_repeats(model.measurements)]
        cliques = [c for c in measured if not any(domain.covers(o, c) for o in measured if o != c)]
        encoder = table.encoder.through(model.compression.lookups(range(len(domain.sizes))))
        layout = MarginalTable(domain.sizes, [c for c in cliques if domain.cells(c) > 1] or cliques)
        return {"rings": ClippedMarginals(layout, encoder, max_rows=table.max_rows)}

    def learn(self, state: State, exact: Results, curator: Curator) -> State:
        if not exact:
            return state
        rings: ExactRings = exact["rings"]
        root, pot = state[Node], min(curator.remaining, state[Reserved].people) * SHAVE
        model, table = root.nodes[-1].model, rings.table
        people = curator.gaussian("people by their norms", rings.people(), _RINGS_SHARE * pot)
        chosen = [_ring(own, people.sigma, rings.radii) for own in people.values]
        # These shares leave the least L1 noise.
        costs = (table.cells * rings.radii[chosen]) ** (2 / 3)
        rhos, measurements = (1 - _RINGS_SHARE) * SHAVE * pot * costs / costs.sum(), []
        for index, clique in enumerate(table.cliques):
            names = (repr(model.compression.names_of_axes[a].replace("\x1f", " ")) for a in clique)
            name = f"clipped marginal {index + 1}: {' × '.join(names)}"
            noisy = curator.gaussian(name, rings.clipped(index, chosen[index]), rhos[index])
            measurements.append(Measurement(clique, noisy.values / FULL, noisy.sigma / FULL))
        every = (*model.measurements, *measurements)
        graph = ESTIMATORS[self.estimator].estimate(model.graph, every)
        model = replace(model, graph=graph, measurements=every, acceptance={})
        return state.plus(root.with_model(len(root.nodes) - 1, calibrated_to_rules(model, state)))
