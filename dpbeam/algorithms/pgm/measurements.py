"""Noisy marginals, and how several of them are pooled."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dpbeam.privacy.statistics.contingency import Clique


@dataclass(frozen=True)
class Measurement:
    """A noisy marginal. `sigma` is the noise's standard deviation: one figure, or one a cell."""

    clique: Clique
    values: np.ndarray
    sigma: float | np.ndarray

    @property
    def precision(self) -> np.ndarray:
        return np.broadcast_to(1 / np.square(self.sigma), self.values.shape)


def pooled(*estimates: tuple[np.ndarray, float | np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """From several (counts, σ) for the same cells, the mean with the least noise, and its σ."""
    precision = np.asarray(sum(1 / np.square(sigma) for _, sigma in estimates))
    mean = sum(values / np.square(sigma) for values, sigma in estimates) / precision
    return np.asarray(mean), precision**-0.5


def estimate_total(measurements: Sequence[Measurement]) -> float:
    """The row count that the measurements imply, each weighted by its precision."""
    weights = [1 / (1 / m.precision).sum() for m in measurements]
    return float(np.average([m.values.sum() for m in measurements], weights=weights))


def combine_repeats(measurements: Sequence[Measurement]) -> list[Measurement]:
    """One measurement a clique. The loss changes only by a constant."""
    by_clique: dict[Clique, list[Measurement]] = {}
    for measurement in measurements:
        by_clique.setdefault(measurement.clique, []).append(measurement)
    return [
        Measurement(clique, *pooled(*((m.values, m.sigma) for m in repeats)))
        for clique, repeats in by_clique.items()
    ]
