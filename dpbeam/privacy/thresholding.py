"""Partition selection: release the values whose noisy count passes a threshold."""

import math
from fractions import Fraction
from statistics import NormalDist

import numpy as np
import pyarrow as pa

from dpbeam.errors import UserError
from dpbeam.privacy.accountant import Grant
from dpbeam.privacy.ledger import Step
from dpbeam.privacy.randomness import Key
from dpbeam.privacy.samplers import DiscreteGaussian


class Threshold:
    """Gaussian thresholding over `groups` lists of values, with a person in one value of each.

    Values with fewer than `floor` rows draw no noise and are never released, which spares the
    work on unique ones. In each group, an added person either moves a noised count by 1, which
    costs 1/2σ² in zCDP, or lifts a value to `floor`. That value is released with probability at
    most delta/groups, by the tail bound P[X ≥ m] ≤ P[N(0, σ²) ≥ m - 1] (Canonne, Kamath and
    Steinke 2020, Proposition 25). So the whole is delta-approximate rho-zCDP.

    Or a person may share out `weight` among at most `values` values of each group, with that L2
    norm. Counts, noise and threshold are then in the same units, and δ is shared by the values.

    Values that are `listed` in public go to `count_listed` in place of `apply`. A person is still
    in one count of each group, so that costs nothing more.

    Workers may apply one Threshold to disjoint sets of values. It is charged once.
    """

    def __init__(
        self,
        grant: Grant,
        name: str,
        groups: int,
        weight: int = 1,
        values: int = 1,
        *,
        listed: tuple[str, ...] = (),
    ) -> None:
        stage, rho, delta = grant.name, grant.rho, grant.delta
        if not (rho > 0 and delta > 0):
            raise UserError(
                f"The allotment {stage!r} must discover values, which takes a share of the budget "
                "and of δ. Pass share and delta_share above 0, or declare the columns in a schema."
            )
        self._noise = DiscreteGaussian(Fraction(groups * weight**2) / (2 * Fraction(rho)))
        self.sigma, self.listed = self._noise.sigma, listed
        self.groups, self.weight, self.new_values = groups, weight, groups * values
        self.floor = 1 + weight + int(self.sigma / 8)
        margin = -NormalDist().inv_cdf(min(delta / self.new_values, 0.25)) * self.sigma
        self.threshold = self.floor + weight + math.ceil(margin * (1 + 1e-9))
        self.step = Step(
            stage=stage,
            name=name,
            mechanism="gaussian_thresholding",
            sensitivity=weight * math.sqrt(groups),
            scale=self.sigma,
            rho=float(groups * weight**2 / (2 * self._noise.variance)),
            delta=delta,
            threshold=self.threshold,
        )

    def apply(
        self, key: Key, group: str, values: pa.Array, counts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The positions of the released values, and their noisy counts. Values are distinct."""
        eligible = np.flatnonzero(counts >= self.floor)
        labels = values.take(eligible).cast(pa.large_binary()).to_pylist()
        lanes = key.lanes_by_value(labels, self.step.stage, self.step.name, group)
        noisy = counts[eligible] + self._noise.sample(lanes)
        released = noisy >= self.threshold
        return eligible[released], noisy[released]

    def count_listed(self, key: Key, group: str, exact: np.ndarray) -> np.ndarray:
        """A noisy count of each of `listed`, whether or not anyone has it."""
        lanes = key.lanes(len(self.listed), self.step.stage, self.step.name, group)
        return exact + self._noise.sample(lanes)
