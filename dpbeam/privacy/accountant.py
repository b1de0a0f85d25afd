"""Splits one (ε, δ) budget into single-use allotments, before any data is read."""

import math
import numbers
from dataclasses import dataclass

from dpbeam.errors import UserError
from dpbeam.privacy.conversion import rho_of

DEFAULT_DELTA = 1e-9
_EPSILON_RANGE = (1e-3, 1e6)
_MIN_DELTA = 1e-100
# Shares that add up to 1 in decimal may pass it in floats. Grants are shaved to make up for that.
_SHARE_SLACK = 1e-12


@dataclass(frozen=True, kw_only=True)
class Terms:
    """What a release promises, and the zCDP budget that keeps the promise."""

    epsilon: float
    delta: float
    rho: float
    threshold_delta: float
    seeded: bool


@dataclass(frozen=True)
class Grant:
    """The right to spend `rho`, and `delta` on thresholding. This is what travels to a worker."""

    name: str
    rho: float
    delta: float = 0.0


class Allotment:
    """A part of an accountant's budget, good for one stage."""

    def __init__(self, accountant: "Accountant", grant: Grant) -> None:
        self.accountant = accountant
        self._grant = grant

    def claim(self) -> Grant:
        if self.accountant._closed:
            raise UserError(
                "This accountant's ledger is already built. Build it after every stage."
            )
        if self._grant.name in self.accountant._claimed:
            raise UserError(
                f"The allotment {self._grant.name!r} is already used. "
                "Give each stage its own, from Accountant.allot."
            )
        self.accountant._claimed.add(self._grant.name)
        return self._grant


def check_budget(epsilon: float, delta: float) -> None:
    low, high = _EPSILON_RANGE
    if not (isinstance(epsilon, numbers.Real) and low <= epsilon <= high):
        raise UserError(
            f"epsilon must be a number from {low:g} to {high:g}, not {epsilon!r}. "
            "Smaller is more private; 1 is a common choice."
        )
    if not (isinstance(delta, numbers.Real) and _MIN_DELTA <= delta < 1):
        raise UserError(
            f"delta must lie between 0 and 1 (at least {_MIN_DELTA:g}), not {delta!r}. "
            f"Keep it well under 1/rows; the default is {DEFAULT_DELTA:g}."
        )


class Accountant:
    """Holds the budget of one release.

    Args:
        epsilon, delta: The guarantee of everything that this budget pays for.
        seed: Replaces the secret key, for tests. Whoever guesses it can remove the noise.
        thresholding: Whether to set half of δ aside for discovering values. Turn it off when the
            schema declares every column in full.
    """

    def __init__(
        self,
        epsilon: float,
        delta: float = DEFAULT_DELTA,
        *,
        seed: int | None = None,
        thresholding: bool = True,
    ) -> None:
        check_budget(epsilon, delta)
        threshold_delta = delta / 2 if thresholding else 0.0
        self.seed = seed
        self.terms = Terms(
            epsilon=float(epsilon),
            delta=float(delta),
            rho=rho_of(epsilon, delta - threshold_delta),
            threshold_delta=threshold_delta,
            seeded=seed is not None,
        )
        self._shares: dict[str, tuple[float, float]] = {}
        self._claimed: set[str] = set()
        self._closed = False

    def allot(self, name: str, share: float, *, delta_share: float = 0.0) -> Allotment:
        """Set aside `share` of the budget, and `delta_share` of the δ kept for thresholding."""
        if name in self._shares:
            raise UserError(f"There is already an allotment named {name!r}. Choose another name.")
        if not (0 <= share <= 1 and 0 <= delta_share <= 1):
            raise UserError(f"The shares of allotment {name!r} must lie between 0 and 1.")
        for part, (what, asked) in enumerate([("budget", share), ("δ", delta_share)]):
            left = 1 - math.fsum(shares[part] for shares in self._shares.values())
            if asked > left + _SHARE_SLACK:
                raise UserError(
                    f"Allotment {name!r} asks for {asked:.1%} of the {what}, but only "
                    f"{max(left, 0):.1%} is left. Make the shares add up to at most 1."
                )
        self._shares[name] = (share, delta_share)
        return Allotment(self, self._grant(name))

    def close(self) -> frozenset[str]:
        """Stop further spending, and name the allotments that the ledger must account for."""
        self._closed = True
        return frozenset(self._claimed)

    def _grant(self, name: str) -> Grant:
        share, delta_share = (part * (1 - 10 * _SHARE_SLACK) for part in self._shares[name])
        return Grant(name, share * self.terms.rho, delta_share * self.terms.threshold_delta)
