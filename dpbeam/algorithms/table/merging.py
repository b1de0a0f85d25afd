"""One attribute's compressed codes, from its noisy counts: rare ones merge into `Other`."""

import functools
from dataclasses import dataclass

import numpy as np

from dpbeam.algorithms.discovery.smoothing import smoothed
from dpbeam.algorithms.mechanisms.banding import banded
from dpbeam.algorithms.pgm.simplex import onto_simplex
from dpbeam.descriptors.columns.base import Attribute
from dpbeam.descriptors.drawing import Chooser

RARE_SIGMAS = 3.0
PRESENT_SIGMAS = 4.0
"""A blank or `Unknown` that no row has must almost never reach the output."""
LIKELY_SIGMAS = 1.75
"""Rows that are too few for that, but likely there, are shared out among the values."""


@dataclass(frozen=True)
class Merge:
    """One attribute's compressed codes."""

    mapping: np.ndarray
    """The compressed code of each original code."""
    members: tuple[np.ndarray, ...]
    """The original codes that each compressed code comes back as."""
    weights: np.ndarray
    """A noisy count for each original code."""
    counts: np.ndarray
    sigmas: np.ndarray
    bands: tuple[int, ...] = ()
    """The first compressed code of each band, if there are any."""
    apart: "Merge | None" = None
    """What it was before `pooled`."""

    def pooled(self, codes: int) -> "Merge":
        """With the first so many original codes as one, which the model cannot tell apart."""
        is_pooled = np.array([members[0] < codes for members in self.members])
        if is_pooled.sum() < 2:
            return self
        groups = np.where(is_pooled, 0, np.cumsum(~is_pooled))
        members = [
            np.unique(np.concatenate([self.members[i] for i in np.flatnonzero(groups == group)]))
            for group in range(groups.max() + 1)
        ]
        counts, variances = (np.bincount(groups, own) for own in (self.counts, self.sigmas**2))
        mapping = groups[self.mapping].astype(np.int32)
        # Rows that were spread over all codes would bring in those that stay apart, as a blank.
        members[0] = members[0][mapping[members[0]] == 0]
        return Merge(mapping, tuple(members), self.weights, counts, np.sqrt(variances), apart=self)

    @functools.cached_property
    def _options(self) -> tuple[np.ndarray, Chooser]:
        codes = np.concatenate(self.members)
        return codes, Chooser(self.weights[codes], np.array([len(m) for m in self.members]))

    def expand(self, compressed: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        codes, chooser = self._options
        return codes[chooser.choose(compressed, rng)]

    def spread(self, counts: np.ndarray, axis: int) -> np.ndarray:
        """What `expand` does on average, to a table whose `axis` runs over compressed codes."""
        counts = np.moveaxis(counts, axis, -1)
        spread = np.zeros((*counts.shape[:-1], len(self.mapping)))
        for compressed, codes in enumerate(self.members):
            weights = self.weights[codes] if self.weights[codes].sum() > 0 else np.ones(len(codes))
            spread[..., codes] += counts[..., compressed, None] * (weights / weights.sum())
        return np.moveaxis(spread, -1, axis)


def _rare_weights(counts: np.ndarray, positions: np.ndarray, sigma: float) -> np.ndarray:
    estimates, order = counts.copy(), np.argsort(positions, kind="stable")
    lined = np.count_nonzero(~np.isnan(positions))
    for codes, in_order in ((order[:lined], True), (order[lined:], False)):
        estimates[codes] = smoothed(counts[codes], sigma, in_order=in_order)
    return onto_simplex(estimates, max(counts.sum(), 1e-3))


def merge_codes(
    attribute: Attribute,
    positions: np.ndarray,
    noisy: np.ndarray,
    sigma: float,
    bands: int,
    sigmas: np.ndarray | None = None,
) -> Merge:
    """`positions` are as in `Column.positions`. Many codes also get about `bands` bands.

    If each count has its own error, among `sigmas`, then `sigma` is that of a rare one.
    """
    counts = noisy.astype(float)
    terms = np.ones(attribute.size) if sigmas is None else np.square(sigmas / sigma)
    present = noisy > PRESENT_SIGMAS * sigma
    live = np.ones(attribute.size, bool)
    for code in attribute.doubtful:
        live[code] = present[code]
    for code, target in attribute.replaced.items():
        live[code] = False
        if present[code] and target is not None:
            counts[target] += counts[code]
            terms[target] += terms[code]
    moved = {c: p for c, p in attribute.parents.items() if counts[c] < RARE_SIGMAS * sigma}
    for code, parent in moved.items():
        live[code], live[parent] = False, True
        counts[parent] += counts[code]
        terms[parent] += terms[code]
    if not live.any():
        able = [code for code in range(attribute.size) if code not in attribute.replaced]
        live[max(able or [0], key=lambda code: noisy[code])] = True

    rare = live & (counts < RARE_SIGMAS * sigma)
    groups = [np.array([code]) for code in np.flatnonzero(live & ~rare)]
    weights = np.where(live, counts, 0)
    if rare.any():
        run = np.where(np.arange(attribute.size) < attribute.ordered, np.cumsum(~rare), -1)
        groups += [np.flatnonzero(rare & (run == number)) for number in np.unique(run[rare])]
        weights[rare] = _rare_weights(counts[rare], positions[rare], sigma)
    members = list(groups)
    likely = ~live & (noisy > LIKELY_SIGMAS * sigma)
    likely[[*moved, *(code for code, own in attribute.replaced.items() if own is not None)]] = False
    if likely.any():
        groups.append(np.flatnonzero(likely))
        able = [c for c in np.flatnonzero(live).tolist() if c not in attribute.absent]
        members.append(np.array(able) if able else np.flatnonzero(live))

    totals = np.array([counts[group].sum() for group in groups])
    in_line = [len(group) == 1 or group[-1] < attribute.ordered for group in groups]
    places = np.where(in_line, positions[[group[0] for group in groups]], np.nan)
    order, starts = banded(totals, places, bands)
    groups, members, totals = [groups[i] for i in order], [members[i] for i in order], totals[order]
    mapping = np.full(attribute.size, totals.argmax(), np.int32)  # the few rows of absent codes
    for compressed, group in enumerate(groups):
        mapping[group] = compressed
    for code, target in (attribute.replaced | moved).items():
        if target is not None:
            mapping[code] = mapping[target]
    errors = sigma * np.sqrt([terms[group].sum() for group in groups])
    return Merge(mapping, tuple(members), weights, totals, errors, starts)
