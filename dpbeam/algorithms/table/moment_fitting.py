"""From noisy second moments to a calibration: how far to believe them, and how to reach them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from dpbeam.algorithms.discovery.shrinkage import posterior
from dpbeam.algorithms.table.calibration import (
    Calibration,
    Reach,
    covariance_of_entries,
    moments_of,
)
from dpbeam.algorithms.table.transport import Guard, Quantiles, Shift
from dpbeam.descriptors.draft import Draft
from dpbeam.descriptors.features import UNIT, FeatureMap

_TILTING_ROUNDS, _MOST_TILT = 2, 0.5


def _unmoved(space: FeatureMap, name: str, codes: np.ndarray, draft: Draft) -> Shift:
    shares = (np.bincount(draft.codes[name], minlength=len(codes)) + 1e-6) * codes
    tilts = np.ones(len(Quantiles(draft.columns[name], shares).weights))
    slopes = np.zeros((len(space.places_of(name)), len(space.features)))
    return Shift(name, shares / shares.sum(), tilts, slopes, np.zeros(0))


def _tilted(
    shift: Shift, own: Calibration, gap: np.ndarray, sigma: float, draft: Draft, guard: Guard
) -> Shift:
    """The column's own means and variances, moved to close `gap` by generalised least squares.

    Against its noise `sigma` stands that of the column's counts.
    """
    space, name, clipping = own.space, shift.column, own.target.diagonal().mean()
    quantiles, places = Quantiles(draft.columns[name], shift.shares), space.places_of(name)
    cells, shares = quantiles.middles, quantiles.weights
    lines = [space.standardise(i, space.features[i].of(cells)) / UNIT for i in places]
    values = np.array([*lines, np.ones(cells.rows)])
    one, other = (axis[:-1] for axis in np.triu_indices(len(values)))
    terms = values[one] * values[other]
    terms -= terms @ shares[:, None]

    given = (shift.shares > 0)[draft.codes[name]].mean()
    root = block_diag(own.reach.root, 1)[[*places, -1]] / np.sqrt(clipping * max(given, 1e-6))
    wanted = (root @ gap @ root.T)[one, other] + terms @ (shares * (shift.tilts - 1))
    merge = guard.compression.merges[name]
    doubt = np.square(merge.sigmas).sum() / max(merge.counts.sum(), 1) ** 2
    noise = sigma**2 * covariance_of_entries(root @ root.T, one, other)
    logs = doubt * np.linalg.solve(doubt * (terms * shares) @ terms.T + noise, wanted) @ terms
    tilts = np.exp(logs.clip(-_MOST_TILT, _MOST_TILT))
    return replace(shift, tilts=(tilts / (tilts @ shares)).round(6))


def most_needed(space: FeatureMap, gap: np.ndarray, names: Sequence[str], count: int) -> list[str]:
    """So many of these columns: each in turn the one that can close the most of what is left."""
    root = np.linalg.inv(space.whitening)
    left = np.square(root @ gap[:-1, :-1] @ root) * Reach(space, names).is_free
    chosen: list[str] = []
    while len(chosen) < min(count, len(names)):
        gains = {name: left[space.places_of(name)].sum() for name in names if name not in chosen}
        chosen.append(max(gains, key=gains.__getitem__))
        left[space.places_of(chosen[-1])] = left[:, space.places_of(chosen[-1])] = 0
    return chosen


def calibration_for(
    space: FeatureMap,
    gap: np.ndarray,
    sigma: float,
    movable: Mapping[str, np.ndarray],
    draft: Draft,
    guard: Guard,
    rng: np.random.Generator,
    *,
    shrinks: bool = True,
) -> Calibration:
    """`gap` is the noisy moments less those of `draft`, a plain draw from the model.

    `movable` has the codes that lie in order, of each column that may move. The gap is believed
    as far as it stands out from its noise `sigma` or, if it never `shrinks`, in full.
    """
    held = moments_of(space, draft)
    wanted, shifts = held + gap, (_unmoved(space, *own, draft) for own in movable.items())
    own = Calibration(space, held, sigma * np.sqrt(1 + np.eye(len(held))), tuple(shifts))
    for _ in range(_TILTING_ROUNDS):
        shifts = (_tilted(shift, own, wanted - held, sigma, draft, guard) for shift in own.shifts)
        own = replace(own, shifts=tuple(shifts))
        own.apply(moved := draft.copy(), guard, rng, is_whole=True)
        held = moments_of(space, moved)

    gap, errors = own.reach.nearest((wanted - held)[:-1, :-1]), own.errors.copy()
    if shrinks:
        one, other = upper = np.nonzero(np.triu(own.reach.is_free))
        believed, errors[upper] = posterior(gap[upper], sigma)
        errors[other, one] = errors[upper]
        # The other entries follow from these, so they shrink by as much on the whole.
        gap = gap * (believed @ gap[upper] / (gap[upper] @ gap[upper] + 1e-30))
        gap[one, other] = gap[other, one] = believed
    target = held + block_diag(own.reach.nearest(gap), 0)
    return replace(own, target=target, errors=errors).fitted(draft, guard, rng)
