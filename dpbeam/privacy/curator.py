"""The only door from exact counts to anything else. Whatever passes it is written down."""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from dpbeam.privacy.accountant import Grant
from dpbeam.privacy.exact import Exact
from dpbeam.privacy.ledger import Receipt, Step
from dpbeam.privacy.randomness import Key
from dpbeam.privacy.samplers import DiscreteGaussian, DiscreteLaplace, Softmax

SHAVE = 1 - 1e-9
"""Keeps a step within its share, whichever way floats round."""


@dataclass(frozen=True)
class Noisy:
    """Counts that have paid for their release, with the standard deviation of their noise."""

    values: np.ndarray
    sigma: float

    @property
    def sigmas(self) -> np.ndarray:
        """Of each count."""
        return np.full(self.values.shape, self.sigma)


class Curator:
    """Spends one grant, in one worker. Noise follows the sensitivity that the values carry.

    Each step may depend on the answers before it, its cost too: zCDP composes under such a filter
    (Feldman and Zrnic 2021). A step's name labels its noise, so it must be unique, and it is
    published, so it must hold nothing exact.
    """

    def __init__(self, grant: Grant, key: Key, parent: "Curator | None" = None) -> None:
        self.grant, self.key, self._parent = grant, key, parent
        self._steps: dict[tuple[str, str], Step] = {}
        self._rho = self._delta = self._epsilon = Fraction(0)
        self._warnings: list[str] = parent._warnings if parent else []
        self._receipt = Receipt(stage=grant.name, key_tag=key.tag)

    @property
    def remaining(self) -> float:
        return float(Fraction(self.grant.rho) - self._rho)

    @property
    def remaining_epsilon(self) -> float:
        return float(Fraction(self.grant.epsilon) - self._epsilon)

    def allot(self, name: str, rho: float) -> "Curator":
        """A curator for a part of this grant, with its own name in the ledger."""
        return Curator(Grant(name, rho), self.key, self)

    def charge(self, step: Step) -> None:
        rho, delta = self._rho + Fraction(step.rho), self._delta + Fraction(step.delta)
        epsilon = self._epsilon + Fraction(step.epsilon)
        if (step.stage, step.name) in self._steps:
            raise RuntimeError(f"The step {step.name!r} would use its noise twice.")
        if rho > self.grant.rho or delta > self.grant.delta or epsilon > self.grant.epsilon:
            raise RuntimeError(f"The step {step.name!r} would overspend {self.grant.name!r}.")
        if self._parent:
            self._parent.charge(step)
        self._steps[step.stage, step.name] = step
        self._rho, self._delta, self._epsilon = rho, delta, epsilon

    def record(
        self, name: str, mechanism: str, sensitivity: float, scale: float, **cost: Any
    ) -> None:
        facts = {"mechanism": mechanism, "sensitivity": sensitivity, "scale": scale, **cost}
        self.charge(Step(stage=self.grant.name, name=name, **facts))

    def _noised(
        self, name: str, exact: Exact, noise: DiscreteGaussian | DiscreteLaplace
    ) -> np.ndarray:
        draws = noise.sample(self.key.lanes(exact._values.size, self.grant.name, name))
        return exact._values + draws.reshape(exact.shape)

    def gaussian(self, name: str, exact: Exact, rho: float) -> Noisy:
        """Noise every count. The cost is the L2 sensitivity squared, over 2σ² (Canonne, Kamath and
        Steinke 2020)."""
        squared = exact.sensitivity.l2_squared
        noise = DiscreteGaussian(Fraction(squared) / Fraction(2 * rho * SHAVE))
        cost = float(squared / (2 * noise.variance))
        self.record(name, "discrete_gaussian", math.sqrt(squared), noise.sigma, rho=cost)
        return Noisy(self._noised(name, exact, noise), noise.sigma)

    def laplace(self, name: str, exact: Exact, epsilon: float) -> Noisy:
        """Noise every count, in pure ε, by the L1 sensitivity."""
        sensitivity = exact.sensitivity.l1
        noise = DiscreteLaplace(sensitivity / Fraction(epsilon * SHAVE))
        cost = float(sensitivity / noise.scale)
        self.record(name, "discrete_laplace", sensitivity, float(noise.scale), epsilon=cost)
        return Noisy(self._noised(name, exact, noise), math.sqrt(2) * noise.scale)

    def counts(self, name: str, exact: Exact, share: float) -> Noisy:
        """Spend `share` of the grant, of either kind."""
        if self.grant.rho:
            return self.gaussian(name, exact, share * self.grant.rho)
        return self.laplace(name, exact, share * self.grant.epsilon)

    def select(
        self,
        name: str,
        scores: Exact,
        rho: float,
        *,
        allowed: Callable[[int], bool] = lambda index: True,
    ) -> int:
        """The exponential mechanism, by the most that any one score can move.

        At ε it is ε²/8-zCDP (Cesar and Rogers 2021). `allowed` narrows the candidates, and must
        be a pure function of public facts.
        """
        sensitivity = scores.sensitivity.linf
        softmax = Softmax(2 * sensitivity / Fraction(math.sqrt(8 * rho * SHAVE)))
        cost = float((2 * sensitivity / softmax.scale) ** 2 / 8)
        self.record(name, "exponential", sensitivity, float(softmax.scale), rho=cost)
        attempts = itertools.count()
        return softmax.sample(
            lambda count: self.key.lanes(count, self.grant.name, name, next(attempts)),
            scores._values,
            functools.cache(allowed),
        )

    def warn(self, *texts: str) -> None:
        """Put warnings in the ledger. They must rest on noisy or public figures alone."""
        self._warnings.extend(texts)

    def report(self, **fields: Any) -> None:
        """Set other fields of the receipt, on the same terms."""
        self._receipt = replace(self._receipt, **fields)

    def receipt(self) -> Receipt:
        steps, warnings = tuple(self._steps.values()), tuple(self._warnings)
        return replace(self._receipt, steps=steps, warnings=warnings)
