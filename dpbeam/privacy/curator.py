"""The only door from exact counts to anything else. Whatever passes it is written down."""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from dpbeam.privacy.accountant import Grant
from dpbeam.privacy.ledger import Receipt, Step
from dpbeam.privacy.randomness import Key
from dpbeam.privacy.samplers import DiscreteGaussian, DiscreteLaplace, Softmax

# Noise is set for a hair less than the rho asked for, so rounding cannot overdraw a grant.
SHAVE = 1 - 1e-9
"""Keeps a step within its share, whichever way floats round."""


@dataclass(frozen=True)
class Noisy:
    """Counts that have paid for their release, with the standard deviation of their noise."""

    values: np.ndarray
    sigma: float


def _integers(exact: np.ndarray) -> np.ndarray:
    if exact.dtype.kind not in "iu":
        raise TypeError("noise is added to integers only; turn real values to fixed point first")
    return exact.astype(np.int64, copy=False)


class Curator:
    """Spends one grant, in one worker.

    Each step may depend on the answers before it, its cost too: zCDP composes under such a filter
    (Feldman and Zrnic 2021). A step's name labels its noise, so it must be unique, and it is
    published, so it must hold nothing exact.
    """

    def __init__(self, grant: Grant, key: Key) -> None:
        self.grant = grant
        self.key = key
        self._steps: dict[str, Step] = {}
        self._rho = self._delta = self._epsilon = Fraction(0)
        self._warnings: list[str] = []

    @property
    def remaining(self) -> float:
        return float(Fraction(self.grant.rho) - self._rho)

    @property
    def remaining_epsilon(self) -> float:
        return float(Fraction(self.grant.epsilon) - self._epsilon)

    def charge(self, step: Step) -> None:
        rho, delta = self._rho + Fraction(step.rho), self._delta + Fraction(step.delta)
        epsilon = self._epsilon + Fraction(step.epsilon)
        if step.name in self._steps:
            raise RuntimeError(f"The step {step.name!r} would use its noise twice.")
        if rho > self.grant.rho or delta > self.grant.delta or epsilon > self.grant.epsilon:
            raise RuntimeError(f"The step {step.name!r} would overspend {self.grant.name!r}.")
        self._steps[step.name] = step
        self._rho, self._delta, self._epsilon = rho, delta, epsilon

    def hand_over(self, name: str, rho: float) -> Grant:
        """Give up `rho` to a later stage, whose share could not be known before this one ran."""
        if self._rho + Fraction(rho) > self.grant.rho:
            raise RuntimeError(f"The stage {name!r} would overspend {self.grant.name!r}.")
        self._rho += Fraction(rho)
        return Grant(name, rho)

    def _record(
        self,
        name: str,
        kind: str,
        sensitivity: float,
        scale: float,
        rho: float = 0.0,
        epsilon: float = 0.0,
    ) -> None:
        self.charge(
            Step(
                stage=self.grant.name,
                name=name,
                mechanism=kind,
                sensitivity=sensitivity,
                scale=scale,
                rho=rho,
                epsilon=epsilon,
            )
        )

    def gaussian(self, name: str, exact: np.ndarray, rho: float, *, cells: int = 1) -> Noisy:
        """Noise every count. One row moves them by at most √cells in L2: `cells` of them by 1, say.

        A person moves them `grant.rows` times as far. The cost is that sensitivity squared, over
        2σ² (Canonne, Kamath and Steinke 2020).
        """
        squared = cells * self.grant.rows**2
        noise = DiscreteGaussian(Fraction(squared) / Fraction(2 * rho * SHAVE))
        cost = float(squared / (2 * noise.variance))
        self._record(name, "discrete_gaussian", math.sqrt(squared), noise.sigma, cost)
        draws = noise.sample(self.key.lanes(exact.size, self.grant.name, name))
        return Noisy(_integers(exact) + draws.reshape(exact.shape), noise.sigma)

    def laplace(
        self, name: str, exact: np.ndarray, epsilon: float, *, sensitivity: int = 1
    ) -> Noisy:
        """Noise every count, in pure ε. One row moves them by at most `sensitivity` in L1."""
        sensitivity *= self.grant.rows
        noise = DiscreteLaplace(sensitivity / Fraction(epsilon * SHAVE))
        cost = float(sensitivity / noise.scale)
        self._record(name, "discrete_laplace", sensitivity, float(noise.scale), epsilon=cost)
        draws = noise.sample(self.key.lanes(exact.size, self.grant.name, name))
        return Noisy(_integers(exact) + draws.reshape(exact.shape), math.sqrt(2) * noise.scale)

    def counts(self, name: str, exact: np.ndarray, share: float, *, cells: int = 1) -> Noisy:
        """Spend `share` of the grant, of either kind. One row moves `cells` counts, each by 1."""
        if self.grant.rho:
            return self.gaussian(name, exact, share * self.grant.rho, cells=cells)
        return self.laplace(name, exact, share * self.grant.epsilon, sensitivity=cells)

    def select(
        self,
        name: str,
        scores: np.ndarray,
        rho: float,
        *,
        sensitivity: int = 1,
        allowed: Callable[[int], bool] = lambda index: True,
    ) -> int:
        """The exponential mechanism. One row moves each score by at most `sensitivity`.

        At ε it is ε²/8-zCDP (Cesar and Rogers 2021). `allowed` narrows the candidates, and must
        be a pure function of public facts.
        """
        sensitivity *= self.grant.rows
        softmax = Softmax(2 * sensitivity / Fraction(math.sqrt(8 * rho * SHAVE)))
        cost = float((2 * sensitivity / softmax.scale) ** 2 / 8)
        self._record(name, "exponential", sensitivity, float(softmax.scale), cost)
        attempts = itertools.count()
        return softmax.sample(
            lambda count: self.key.lanes(count, self.grant.name, name, next(attempts)),
            _integers(scores),
            functools.cache(allowed),
        )

    def warn(self, text: str) -> None:
        """Put a warning in the ledger. It must rest on noisy or public figures alone."""
        self._warnings.append(text)

    def receipt(self, order: int) -> Receipt:
        steps, warnings = tuple(self._steps.values()), tuple(self._warnings)
        return Receipt(
            stage=self.grant.name, key_tag=self.key.tag, steps=steps, warnings=warnings, order=order
        )
