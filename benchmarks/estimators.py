"""The final fit by each estimator, on models of growing size. This is why `auto` is `numpy`."""

import itertools
import time

import numpy as np

from dpbeam.algorithms.pgm import estimation
from dpbeam.algorithms.pgm.domain import Domain
from dpbeam.algorithms.pgm.junction_tree import JunctionTree
from dpbeam.algorithms.pgm.measurements import Measurement
from dpbeam.privacy.statistics.contingency import MarginalTable

WIDTH, ROWS, SIGMA = 8, 1_000_000, 30.0


def problem(size: int) -> tuple[list[Measurement], JunctionTree]:
    """Each attribute is measured with the three before it, so each node holds four."""
    rng, sizes = np.random.default_rng(0), [size] * WIDTH
    columns = np.cumsum(rng.geometric(4 / size, (WIDTH, ROWS)), axis=0) % size
    pairs = [pair for pair in itertools.combinations(range(WIDTH), 2) if pair[1] - pair[0] <= 3]
    table = MarginalTable(sizes, [*((axis,) for axis in range(WIDTH)), *pairs])
    noisy = table.count(list(columns)) + rng.normal(0, SIGMA, table.length)
    measurements = [
        Measurement(c, table.view(noisy, i), SIGMA) for i, c in enumerate(table.cliques)
    ]
    return measurements, JunctionTree(Domain(sizes), pairs)


def main() -> None:
    print("cells | estimator | seconds | loss for each measured cell")
    for size in (8, 14, 20, 30):
        measurements, tree = problem(size)
        start = estimation.independent_model(tree.domain, measurements[:WIDTH])
        start = estimation.warm_start(start, tree, measurements[WIDTH:])
        for estimator in ("numpy", "mbi"):
            began = time.perf_counter()
            model = estimation.ESTIMATORS[estimator].estimate(start, measurements)
            seconds = time.perf_counter() - began
            gaps = np.concatenate(
                [(model.marginal(m.clique) - m.values).ravel() for m in measurements]
            )
            print(
                f"{tree.cells:,} | {estimator} | {seconds:.1f} | "
                f"{np.mean((gaps / SIGMA) ** 2):.3f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
