"""What the four mechanisms share: the exact candidates, and the ways to pay for a look at them."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from dpbeam.algorithms.candidates import Candidates
from dpbeam.algorithms.estimation import independent_model, nudged
from dpbeam.algorithms.junction_tree import JunctionTree
from dpbeam.algorithms.marginals import Measurement
from dpbeam.privacy.curator import Curator

MEAN_ABSOLUTE_NORMAL = math.sqrt(2 / math.pi)


class Workbench:
    """One run of a mechanism.

    `table`, `measurements` and `model` are public; the counts are not.
    """

    def __init__(
        self,
        names: Sequence[str],
        candidates: Candidates,
        weights: np.ndarray,
        exact: np.ndarray,
        one_ways: Sequence[Measurement],
        curator: Curator,
        max_cells: int,
        progress: Callable[[float], None],
    ) -> None:
        self._names, self._exact, self._progress = names, candidates.completed(exact), progress
        self.candidates, self.curator, self.max_cells = candidates, curator, max_cells
        self.domain, self.table = candidates.domain, candidates.offered
        self.weights = weights
        """How much each marginal of `table` matters: a whole number from 1."""
        self.measurements = list(one_ways)
        self.model = independent_model(self.domain, one_ways)
        self.orders = np.array([len(clique) for clique in self.table.cliques])

    def sigma_for(self, rho: float) -> float:
        return self.curator.grant.rows * math.sqrt(1 / (2 * rho))

    def exact_errors(self, expected: np.ndarray) -> np.ndarray:
        """Each candidate's L1 distance from public counts. One row moves each by at most 1.

        The public counts are rounded first, so the distances are integers.
        """
        gaps = np.rint(expected).astype(np.int64)
        gaps -= self._exact
        return self.table.sum_each(np.abs(gaps, out=gaps))

    def exact_independence_errors(self) -> np.ndarray:
        """`exact_errors` against the product of the model's 1-way marginals."""
        total = self.model.total
        shares = [self.model.marginal((axis,)) / total for axis in range(len(self.domain.sizes))]
        expected = np.empty(self.table.length)
        for index, clique in enumerate(self.table.cliques):
            product = np.array(total)
            for axis in clique:
                product = np.multiply.outer(product, shares[axis])
            self.table.view(expected, index)[...] = product
        return self.exact_errors(expected)

    def _title(self, axis: int) -> str:
        name = repr(self._names[self.domain.sources[axis]].replace("\x1f", " "))
        return name + " in bands" * (axis >= self.domain.width)

    def measure(self, index: int, rho: float) -> Measurement:
        clique = self.table.cliques[index]
        number = len(self.measurements) - self.domain.width + 1
        name = f"marginal {number}: {' × '.join(map(self._title, clique))}"
        noisy = self.curator.gaussian(name, self.table.view(self._exact, index), rho)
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
        self.model = nudged(self.model, tree, measured)
