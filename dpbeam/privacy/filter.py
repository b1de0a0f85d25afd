"""Adds up releases whose budgets were each chosen after seeing the ones before.

Two sums stay valid then. One is of ε and δ. The other is of Rényi divergences at one order that
was fixed beforehand (Feldman and Zrnic 2021), and grows far more slowly for releases in zCDP.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple, Protocol

import pydantic

from dpbeam.privacy.conversion import best_order, epsilon_at, epsilon_of


class Cost(Protocol):
    """Of one release. It is (`epsilon`, `delta`)-DP. If it has a `rho`, then but for a chance of
    at most `delta` it is also that in zCDP, composed with `pure_epsilon`."""

    @property
    def epsilon(self) -> float: ...
    @property
    def delta(self) -> float: ...
    @property
    def rho(self) -> float: ...
    @property
    def pure_epsilon(self) -> float: ...


class Total(NamedTuple):
    epsilon: float
    delta: float


def added(costs: Iterable[Cost]) -> Total:
    """By basic composition."""
    costs = list(costs)
    return Total(math.fsum(own.epsilon for own in costs), math.fsum(own.delta for own in costs))


@dataclass(frozen=True)
class RenyiFilter:
    """Its `delta` is spent once, on turning a divergence into an ε."""

    order: Annotated[float, pydantic.Field(gt=1, allow_inf_nan=False)]
    delta: Annotated[float, pydantic.Field(gt=0, lt=1)]

    @classmethod
    def tight_at(cls, epsilon: float, delta: float) -> "RenyiFilter":
        """The one that lets the most through, if releases in zCDP are to total `epsilon`."""
        return cls(best_order(epsilon, delta), delta)

    def total(self, costs: Sequence[Cost]) -> Total:
        """A release with no rho counts at its whole ε."""
        rho = math.fsum(own.rho for own in costs)
        others = math.fsum(own.pure_epsilon if own.rho else own.epsilon for own in costs)
        converted = epsilon_at(self.order, rho, self.delta)
        return Total(others + converted, added(costs).delta + self.delta)

    def largest(self, costs: Sequence[Cost], cap: float, delta: float) -> float:
        """The ε of the largest release in zCDP that stays under `cap`, if it has this δ."""
        rho = (cap - self.total(costs).epsilon) / self.order
        return epsilon_of(rho, delta) if rho > 0 else 0.0
