"""How many people have how many rows, and the cap. Each person counts once."""

import math
from dataclasses import dataclass, field

import numpy as np

from dpbeam.algorithms.discovery.public_data import PublicRows
from dpbeam.algorithms.discovery.size_check import NoisyRows, check_size
from dpbeam.algorithms.stage import Results, Stage, State, Statistics
from dpbeam.privacy.accountant import Terms
from dpbeam.privacy.bounding import MAX_CHOSEN_CAP
from dpbeam.privacy.curator import Curator, Noisy
from dpbeam.privacy.exact import Exact
from dpbeam.privacy.statistics.contingency import MarginalTable
from dpbeam.privacy.statistics.encoders import UnitSizes
from dpbeam.privacy.statistics.marginals import Marginals
from dpbeam.privacy.unit import MAX_CAP

_STARTS = np.unique(np.rint(2 ** (np.arange(48) / 3)).astype(int)) - 1
"""Where each band of sizes starts, in a list that begins with people of one row."""
_COARSE_SHARE = 0.75
_SURE_SIGMAS = {"gaussian": 4.5, "laplace": 9.0}
"""Noise passes these about once in 500,000 times. A band of phantom giants would swamp the rest."""
_NEIGHBOUR_SIGMAS = 1.5
_LIKELY_BANDS, _LEAST_TOLD = 16, 0.5
_COST_OF_NOISE, _COST_OF_DROPPING, _COST_OF_SAMPLING = 180, 0.02, 3
_UNDONE_BY_NOISE = 1.5


def rows_of(weights: np.ndarray) -> int:
    """`weights` hold how many people have 1 row, 2 rows, and so on."""
    return round((weights * np.arange(1, len(weights) + 1)).sum())


def kept_by_cap(weights: np.ndarray) -> np.ndarray:
    """The rows that a cap of 1 leaves, a cap of 2, and so on."""
    return np.cumsum(np.cumsum(weights[::-1])[::-1])


@dataclass(frozen=True)
class Contributions:
    """The noisy histogram of how many rows people have, and the cap on the rows that are used."""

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


def _with_public(
    weights: np.ndarray, bands: Noisy, occupied: np.ndarray, theirs: np.ndarray, public: PublicRows
) -> np.ndarray:
    """Each band that public units are in is pooled with those, and shared out as both have it."""
    weights, of_band = (
        np.pad(weights, (0, MAX_CAP - len(weights))),
        np.add.reduceat(theirs, _STARTS),
    )
    shares = of_band / of_band.sum()
    # Of a thin band, a noisy count tells less than its public share does.
    telling = occupied | (shares * bands.values[occupied].sum() > bands.sigma)
    telling |= (shares > 0) & (shares[telling].sum() < _LEAST_TOLD)
    total = max(bands.values[telling].sum(), 1) / shares[telling].sum()
    pooled, _ = public.pooled(bands.values, bands.sigmas, total * shares, [len(shares)])
    for band in np.flatnonzero(of_band):
        run = slice(*np.append(_STARTS, MAX_CAP)[band : band + 2])
        sureness = min(weights[run].sum() / bands.sigma**2 * public.units / total, 1) ** 0.5
        own = weights[run] / max(weights[run].sum(), 1e-9)
        shape = sureness * own + (1 - sureness) * theirs[run] / of_band[band]
        weights[run] = max(pooled[band], 0) * shape
    return np.trim_zeros(weights, "b") if weights.any() else np.ones(1)


def count_sizes(
    sizes: Exact,
    curator: Curator,
    things: str,
    share: float = 1.0,
    public: tuple[PublicRows, Exact] | None = None,
) -> tuple[np.ndarray, bool, float]:
    """From a histogram of MAX_CAP sizes: about how many have each, whether that is more than a
    guess, and the noise on a band. `public` rows come with the same histogram of theirs."""
    band_of = np.searchsorted(_STARTS, np.arange(MAX_CAP), "right")
    by_band, fine = sizes.regroup(band_of - 1, len(_STARTS)), share * (1 - _COARSE_SHARE)
    bands = curator.counts(f"{things} by band of rows", by_band, share * _COARSE_SHARE)
    singles = curator.counts(f"{things} by rows", sizes[:MAX_CHOSEN_CAP], fine)
    sure = _SURE_SIGMAS["gaussian" if curator.grant.rho else "laplace"]
    occupied = _occupied(bands, sure)
    is_sure = bands.values[occupied].sum() >= 2 * sure * bands.sigma
    weights = _weights(bands, singles, occupied, sure)
    if public:
        weights = _with_public(
            weights, bands, occupied, public[0].table.opened(public[1]), public[0]
        )
    return weights, bool(is_sure or public), bands.sigma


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


def units_of(state: State) -> int:
    """About how many the table has."""
    people = state.get(Contributions)
    return max(people.people if people else state[NoisyRows], 1)


def cap_of(state: State) -> int:
    """How many rows of each unit a stage may count."""
    return contributions.cap if (contributions := state.get(Contributions)) else 1


@dataclass(frozen=True)
class CountContributions(Stage):
    """A person is in one cell of each of two histograms: by band of sizes, and by size."""

    title = "Counting people's rows"

    terms: Terms
    cap: int | None
    """Without one, it is chosen from the noisy counts."""
    least_people: int = 0
    reports: bool = True
    """Whether its figures go in the ledger."""

    def statistics(self, state: State) -> Statistics:
        return {"sizes": Marginals(MarginalTable.one_ways([MAX_CAP]), UnitSizes(MAX_CAP))}

    def learn(self, state: State, exact: Results, curator: Curator) -> State:
        public, theirs = state.get(PublicRows), None
        if public and public.has_groups:
            theirs = public, public.result(self.statistics(state)["sizes"])[0]
        weights, is_sure, _ = count_sizes(exact["sizes"][0], curator, "people", public=theirs)
        found = Contributions(self.cap or _choose_cap(weights, self.terms), weights)

        check_size(found.people, self.least_people, "people")
        if not is_sure and self.reports:
            curator.warn(
                "There are too few people to count at this budget, so the number of rows a person "
                "is a guess. Check that --person-id names the right column, or raise epsilon."
            )
        if self.reports:
            curator.report(parameters=tuple(found.figures.items()))
        return state.plus(found)
