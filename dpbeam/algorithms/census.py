"""How many people have how many rows, and the cap. Each person counts once."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from dpbeam.algorithms.people import MAX_CAP, MAX_CHOSEN_CAP, People
from dpbeam.algorithms.screening import Screening
from dpbeam.errors import UserError
from dpbeam.privacy.accountant import Grant, Terms
from dpbeam.privacy.curator import Curator, Noisy
from dpbeam.privacy.ledger import Receipt
from dpbeam.privacy.randomness import Key

_STARTS = np.unique(np.rint(2 ** (np.arange(48) / 3)).astype(int)) - 1
"""Where each band of sizes starts, in a list that begins with people of one row."""
_COARSE_SHARE = 0.75
_SURE_SIGMAS = {"gaussian": 4.5, "laplace": 9.0}
"""Noise passes these about once in 500,000 times. A band of phantom giants would swamp the rest."""
_NEIGHBOUR_SIGMAS = 1.5
_LIKELY_BANDS = 16
_COST_OF_NOISE, _COST_OF_DROPPING, _COST_OF_SAMPLING = 180, 0.02, 3
_UNDONE_BY_NOISE = 1.5


def rows_of(weights: np.ndarray) -> int:
    """`weights` hold how many people have 1 row, 2 rows, and so on."""
    return round((weights * np.arange(1, len(weights) + 1)).sum())


def kept_by_cap(weights: np.ndarray) -> np.ndarray:
    """The rows that a cap of 1 leaves, a cap of 2, and so on."""
    return np.cumsum(np.cumsum(weights[::-1])[::-1])


@dataclass(frozen=True)
class Census:
    """It is safe to publish."""

    cap: int
    weights: np.ndarray = field(repr=False)
    """About how many people have 1 row, 2 rows, and so on."""

    @property
    def sizes(self) -> np.ndarray:
        return np.arange(1, len(self.weights) + 1)

    @property
    def people(self) -> int:
        return round(self.weights.sum())

    @property
    def rows(self) -> int:
        return rows_of(self.weights)

    @property
    def kept(self) -> int:
        """The rows that the cap leaves."""
        return round((self.weights * self.sizes.clip(max=self.cap)).sum())

    @property
    def figures(self) -> dict[str, int]:
        """For the ledger. The rows dropped have two digits, so as not to look exact."""
        dropped = self.rows - self.kept
        return {
            "max_rows_per_person": self.cap,
            "noisy_people": self.people,
            "noisy_rows_over_cap": round(dropped, 2 - len(str(dropped))),
        }


def count_sizes(people: People) -> np.ndarray:
    """Exact. Its length varies; `add_sizes` adds several."""
    return np.bincount(people.sizes.clip(max=MAX_CAP) - 1)


def add_sizes(counts: list[np.ndarray]) -> np.ndarray:
    total = np.zeros(max(map(len, counts), default=0), np.int64)
    for part in counts:
        total[: len(part)] += part
    return total


def _occupied(bands: Noisy, sure: float) -> np.ndarray:
    """The bands that surely hold people, and their neighbours as far as those seem to."""
    counts = bands.values / bands.sigma
    threes = np.convolve(counts, np.ones(3) / math.sqrt(3), "same")
    likely = counts > _NEIGHBOUR_SIGMAS
    found = likely & ((counts > sure) | (threes > sure))
    if not found.any():
        found[np.argmax((counts + threes)[:_LIKELY_BANDS])] = True
    for _ in counts:
        found |= likely & (np.convolve(found, np.ones(3), "same") > 0)
    return found


def _weights(bands: Noisy, singles: Noisy, occupied: np.ndarray, sure: float) -> np.ndarray:
    """A size that stands out keeps its own count. The rest of its band is spread evenly."""
    weights = np.zeros(MAX_CAP)
    weights[: len(singles.values)] = singles.values * (singles.values > sure * singles.sigma)
    for start, stop, count, used in zip(
        _STARTS, [*_STARTS[1:], MAX_CAP], bands.values, occupied, strict=True
    ):
        band = weights[start:stop]
        plain = band == 0
        rest = max(count, 1) - band.sum()
        doubt = 3 * math.sqrt(bands.sigma**2 + (~plain).sum() * singles.sigma**2)
        if used and plain.any() and (plain.all() or rest > doubt):
            band[plain] = rest / plain.sum()
        else:
            band *= used * max(count, 1) / max(band.sum(), 1)
    return np.trim_zeros(weights, "b")


def _choose_cap(weights: np.ndarray, terms: Terms) -> int:
    """Noise grows with the cap. A low one leaves few rows, and a bias that is hard to undo."""
    noise = 1 / (math.sqrt(2 * terms.rho) + terms.pure_epsilon)
    kept = kept_by_cap(weights)
    caps = np.arange(1, len(kept) + 1)
    errors = np.sqrt(_COST_OF_NOISE * noise * caps / kept)
    # Learning how rows depend on size undoes the bias, and a noisy model learns less of that.
    dropping = _COST_OF_DROPPING + _UNDONE_BY_NOISE * min(errors[0], 0.5) ** 2
    errors += dropping * (1 - kept / kept[-1]) + _COST_OF_SAMPLING / np.sqrt(kept)
    return int(np.argmin(errors[:MAX_CHOSEN_CAP])) + 1


def check_grant(grant: Grant, *, needs_rho: bool = False) -> Grant:
    if not (grant.rho or (grant.epsilon and not needs_rho)):
        raise UserError(f"The allotment {grant.name!r} is empty. Give it a share above 0.")
    return grant


def take_census(
    exact: np.ndarray,
    cap: int | None,
    grant: Grant,
    terms: Terms,
    key: Key,
    screening: Screening | None = None,
) -> tuple[Census, Receipt]:
    """`exact` is from `count_sizes`. A person is in one cell of each histogram."""
    curator, exact = Curator(grant, key), add_sizes([exact, np.zeros(MAX_CAP, np.int64)])
    sure = _SURE_SIGMAS["gaussian" if grant.rho else "laplace"]
    bands = curator.counts("people by band of rows", np.add.reduceat(exact, _STARTS), _COARSE_SHARE)
    singles = curator.counts("people by rows", exact[:MAX_CHOSEN_CAP], 1 - _COARSE_SHARE)
    occupied = _occupied(bands, sure)
    weights = _weights(bands, singles, occupied, sure)
    census = Census(cap or _choose_cap(weights, terms), weights)

    if screening:
        screening.check(census.people, grant.rho)
    if bands.values[occupied].sum() < 2 * sure * bands.sigma:
        curator.warn(
            "There are too few people to count at this budget, so the number of rows a person is a "
            "guess. Check that --person-id names the right column, or raise epsilon."
        )
    return census, replace(curator.receipt(order=0), parameters=tuple(census.figures.items()))
