"""What a mechanism is, and the state that it selects and measures marginals in."""

import importlib
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

import numpy as np

from dpbeam.algorithms.mechanisms import NAMES
from dpbeam.algorithms.mechanisms.candidates import Candidates
from dpbeam.algorithms.pgm.estimation import (
    Constraint,
    MirrorDescent,
    constrained,
    independent_model,
    warm_start,
)
from dpbeam.algorithms.pgm.junction_tree import JunctionTree
from dpbeam.algorithms.pgm.measurements import Measurement
from dpbeam.algorithms.pgm.model import GraphicalModel
from dpbeam.errors import check_choice
from dpbeam.privacy.curator import Curator
from dpbeam.privacy.exact import Exact
from dpbeam.privacy.statistics.contingency import Clique
from dpbeam.privacy.statistics.marginals import ExactMarginals

MEAN_ABSOLUTE_NORMAL = math.sqrt(2 / math.pi)
_CONSTRAINTS_ROOM, _REFIT_ITERATIONS = 0.25, 60


class MechanismState:
    """One run of a mechanism: the candidates, what was measured of them, and the model so far.

    The model starts as `prior`, or else from the 1-way marginals, and keeps `constraints`.
    """

    def __init__(
        self,
        names: Sequence[str],
        candidates: Candidates,
        weights: np.ndarray,
        exact: ExactMarginals,
        one_ways: Sequence[Measurement],
        curator: Curator,
        max_cells: int,
        *,
        prior: GraphicalModel | None = None,
        constraints: Sequence[Constraint] = (),
        progress: Callable[[float], None] = lambda done: None,
    ) -> None:
        self._names, self._progress, self._numbers = names, progress, itertools.count(1)
        self.candidates, self.curator, self.max_cells = candidates, curator, max_cells
        self.domain, self.table = candidates.domain, candidates.offered
        self.exact = exact.extended(self.table, candidates.groupings())
        self.weights = weights
        """How much each marginal of `table` matters: a whole number from 1."""
        self.measurements = list(one_ways)
        start = prior or independent_model(self.domain, one_ways)
        self.model = constrained(start, constraints, _CONSTRAINTS_ROOM * max_cells)
        if constraints:  # zeros move the 1-way marginals, which a selection would take for news
            self.model = MirrorDescent(_REFIT_ITERATIONS).estimate(self.model, one_ways)
        self.orders = np.array([len(clique) for clique in self.table.cliques])

    def sigma_for(self, rho: float) -> float:
        return self.exact.mass * math.sqrt(1 / (2 * rho))

    def tree_for(self, chosen: Iterable[int], order: Sequence[int] = ()) -> JunctionTree:
        """A tree that holds these candidates, and all that the model has."""
        held: list[Clique] = [clique for clique in self.model.potentials if len(clique) > 1]
        return JunctionTree(self.domain, [*held, *(self.table.cliques[i] for i in chosen)], order)

    def independent_counts(self) -> np.ndarray:
        """Of every candidate, from the product of the model's 1-way marginals."""
        total = self.model.total
        shares = [self.model.marginal((axis,)) / total for axis in range(len(self.domain.sizes))]
        expected = np.empty(self.table.length)
        for index, clique in enumerate(self.table.cliques):
            product = np.array(total)
            for axis in clique:
                product = np.multiply.outer(product, shares[axis])
            self.table.view(expected, index)[...] = product
        return expected

    def independence_errors(self) -> Exact:
        """Each candidate's L1 distance from those."""
        return self.exact.errors(self.independent_counts())

    def title(self, clique: Clique) -> str:
        names = (repr(self._names[self.domain.sources[a]].replace("\x1f", " ")) for a in clique)
        views = (" in bands" * (axis >= self.domain.width) for axis in clique)
        return " × ".join(map(str.__add__, names, views))

    def measure(self, index: int, rho: float) -> Measurement:
        clique = self.table.cliques[index]
        name = f"marginal {next(self._numbers)}: {self.title(clique)}"
        noisy = self.curator.gaussian(name, self.exact[index], rho)
        self.measurements.append(Measurement(clique, noisy.values.astype(float), noisy.sigma))
        self._progress(rho / self.curator.grant.rho)
        return self.measurements[-1]

    def measure_once(self, chosen: Sequence[int], tree: JunctionTree) -> None:
        """Spend all that is left on `chosen`, or on the 1-way marginals if there are none.

        Shares in proportion to (weight × cells)^(2/3) give the least weighted L1 noise.
        """
        chosen = chosen or np.flatnonzero(self.orders == 1).tolist()
        weights = (self.weights * self.table.cells)[list(chosen)] ** (2 / 3)
        shares = self.curator.remaining * weights / weights.sum()
        measured = [self.measure(index, rho) for index, rho in zip(chosen, shares, strict=True)]
        self.model = warm_start(self.model, tree, measured)


class Mechanism(Protocol):
    max_order: int
    """The most attributes in a marginal that it may choose."""
    count_error: float
    """For a forecast: the mean error of a count, against the noise on the first counts."""

    def run(self, state: MechanismState) -> None:
        """Spend the curator's grant, and leave a model whose tree holds every measurement."""


def mechanism_named(name: str) -> Mechanism:
    check_choice("mechanism", name, NAMES)
    return importlib.import_module(f"{__package__}.{name}").MECHANISM
