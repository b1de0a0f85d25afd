"""Splits one (ε, δ) budget into single-use allotments, before any data is read."""

import math
import numbers
from dataclasses import dataclass, replace

from dpbeam.descriptors.schema import Origin
from dpbeam.errors import UserError
from dpbeam.privacy.conversion import epsilon_of, rho_of

DEFAULT_DELTA = 1e-9
_EPSILON_RANGE = (1e-3, 1e6)
_MIN_DELTA = 1e-100
ONE_ROW = "one row, added or removed"
# Shares that add up to 1 in decimal may pass it in floats. Grants are shaved to make up for that.
_SHARE_SLACK = 1e-12
_STOPPING_SHARE, _STOPS = 1e-6, 4
"""Of the δ that converts zCDP to ε. The δ of a run's endings add up, and it can stop at its count
of rows, at either count of repeated identifiers, or at that of rows that public data has too."""


@dataclass(frozen=True, kw_only=True)
class Terms:
    """What a release promises, and the two budgets that keep the promise.

    Steps in zCDP share `rho`. Steps in pure ε share `pure_epsilon`. The two parts add up to
    (`epsilon`, `delta`) by basic composition.
    """

    epsilon: float
    delta: float
    unit: str
    person_id: str | None
    rho: float
    pure_epsilon: float
    threshold_delta: float
    seeded: bool

    @property
    def origin(self) -> Origin:
        """What a schema or descriptor that was learnt on these terms has cost."""
        return Origin(
            epsilon=self.epsilon, delta=self.delta, seeded=self.seeded, person_id=self.person_id
        )

    def cost_of_stopping(self, rho: float, epsilon: float = 0.0) -> tuple[float, float]:
        """The (ε, δ) of a run that ends after spending so much. It stays liable for all its δ."""
        converting = (self.delta - self.threshold_delta) * _STOPPING_SHARE / _STOPS
        return epsilon + (rho and epsilon_of(rho, converting)), self.delta

    def check_inherited(self, origin: Origin | None) -> None:
        """A cost for one row says nothing of a person, nor the other way round."""
        mine = self.person_id
        if origin and origin.epsilon and origin.person_id != mine:
            how = f"with --person-id {mine!r}" if mine else "without --person-id"
            raise UserError(
                f"The schema or descriptor was learnt protecting {one_person(origin.person_id)}, "
                f"so its cost does not hold for this release. Learn it again {how}."
            )


@dataclass(frozen=True)
class Grant:
    """The right to spend `rho` or pure `epsilon`, and `delta` on thresholding.

    This is what travels to a worker.
    """

    name: str
    rho: float
    delta: float = 0.0
    epsilon: float = 0.0

    def part(self, share: float) -> "Grant":
        """`share` of the rho and ε, and none of the δ."""
        return Grant(self.name, self.rho * share, epsilon=self.epsilon * share)

    def plus(self, spare: "Grant") -> "Grant":
        return replace(self, rho=self.rho + spare.rho, epsilon=self.epsilon + spare.epsilon)

    def check(self, *, needs_rho: bool = False) -> "Grant":
        if not (self.rho or (self.epsilon and not needs_rho)):
            raise UserError(f"The allotment {self.name!r} is empty. Give it a share above 0.")
        return self


class Allotment:
    """A part of an accountant's budget, good for one stage."""

    def __init__(self, accountant: "Accountant", grant: Grant) -> None:
        self.accountant = accountant
        self._grant = grant

    @property
    def rho(self) -> float:
        return self._grant.rho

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


def one_person(person_id: str | None) -> str:
    """The unit of a guarantee, as the ledger spells it."""
    if person_id is None:
        return ONE_ROW
    return f"one person (all rows with one {person_id!r}), added or removed"


def check_budget(epsilon: float, delta: float = DEFAULT_DELTA) -> None:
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
        pure_share: The part of ε kept for steps in pure ε, which `allot(pure=True)` hands out.
            At 1, and without thresholding, the guarantee has δ = 0.
        person_id: Protect all rows with one value in this column together. Each stage must then
            take its table from BoundContributions.
        unit: Whom the guarantee protects, for the ledger, if that is neither a row nor a person.
    """

    def __init__(
        self,
        epsilon: float,
        delta: float = DEFAULT_DELTA,
        *,
        seed: int | None = None,
        thresholding: bool = True,
        pure_share: float = 0.0,
        person_id: str | None = None,
        unit: str | None = None,
    ) -> None:
        if not 0 <= pure_share <= 1:
            raise UserError(f"pure_share must lie between 0 and 1, not {pure_share!r}.")
        all_pure = pure_share == 1
        check_budget(epsilon, DEFAULT_DELTA if all_pure and not (thresholding or delta) else delta)
        threshold_delta = thresholding * (delta if all_pure else delta / 2)
        pure_epsilon = float(epsilon * pure_share)
        converting = (delta - threshold_delta) * (1 - _STOPPING_SHARE)
        self.seed = seed
        self.terms = Terms(
            epsilon=float(epsilon),
            delta=float(threshold_delta if all_pure else delta),
            unit=unit or one_person(person_id),
            person_id=person_id,
            rho=0.0 if all_pure else rho_of(epsilon - pure_epsilon, converting),
            pure_epsilon=pure_epsilon,
            threshold_delta=float(threshold_delta),
            seeded=seed is not None,
        )
        self._shares: dict[str, tuple[float, float, float]] = {}
        self._claimed: set[str] = set()
        self._closed = False

    def allot(
        self, name: str, share: float, *, delta_share: float = 0.0, pure: bool = False
    ) -> Allotment:
        """Set aside `share` of the budget, and `delta_share` of the δ kept for thresholding.

        The share is of the zCDP budget or, with `pure`, of the pure one.
        """
        if name in self._shares:
            raise UserError(f"There is already an allotment named {name!r}. Choose another name.")
        if not (0 <= share <= 1 and 0 <= delta_share <= 1):
            raise UserError(f"The shares of allotment {name!r} must lie between 0 and 1.")
        wanted = (0.0, delta_share, share) if pure else (share, delta_share, 0.0)
        for part, (what, asked) in enumerate(zip(("budget", "δ", "pure ε"), wanted, strict=True)):
            left = 1 - math.fsum(shares[part] for shares in self._shares.values())
            if asked > left + _SHARE_SLACK:
                raise UserError(
                    f"Allotment {name!r} asks for {asked:.1%} of the {what}, but only "
                    f"{max(left, 0):.1%} is left. Make the shares add up to at most 1."
                )
        self._shares[name] = wanted
        return Allotment(self, self._grant(name))

    def close(self) -> frozenset[str]:
        """Stop further spending, and name the allotments that the ledger must account for."""
        self._closed = True
        return frozenset(self._claimed)

    def _grant(self, name: str) -> Grant:
        share, of_delta, of_pure = (part * (1 - 10 * _SHARE_SLACK) for part in self._shares[name])
        terms = self.terms
        return Grant(
            name, share * terms.rho, of_delta * terms.threshold_delta, of_pure * terms.pure_epsilon
        )
