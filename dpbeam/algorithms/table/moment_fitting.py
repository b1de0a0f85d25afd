"""From noisy second moments to a calibration: how far to believe them, and how to reach them."""

from collections.abc import Iterable, Mapping, Sequence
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
from dpbeam.algorithms.table.merging import Merge
from dpbeam.algorithms.table.transport import Guard, Quantiles, Shift
from dpbeam.descriptors.draft import Draft
from dpbeam.descriptors.features import UNIT, FeatureMap

_MOST_TILT = 1.5
_TAIL_SHARE, _WORST_TAIL = 0.1, 0.5


def _unmoved(space: FeatureMap, name: str, codes: np.ndarray, draft: Draft) -> Shift:
    shares = (np.bincount(draft.codes[name], minlength=len(codes)) + 1e-6) * codes
    tilts = np.ones(len(Quantiles(draft.columns[name], shares).weights))
    slopes = np.zeros((len(space.places_of(name)), len(space.features)))
    return Shift(name, shares / shares.sum(), tilts, slopes, np.zeros(0))


def _doubt(merge: Merge, quantiles: Quantiles) -> np.ndarray:
    """The variance of each piece's share, over that share. A tail's few rows are known least."""
    doubt = np.square(merge.sigmas).sum() / max(merge.counts.sum(), 1) ** 2
    below = quantiles.weights.cumsum() - quantiles.weights / 2
    beyond = np.minimum(below, 1 - below).clip(1e-9)
    in_tails = np.minimum(_TAIL_SHARE * doubt / beyond, _WORST_TAIL * beyond)
    return doubt + in_tails * bool(quantiles.column.binned)


def _tilted(
    shift: Shift, own: Calibration, gap: np.ndarray, kept: float, draft: Draft, guard: Guard
) -> Shift:
    """The column's own means and variances, moved to close `gap` by generalised least squares.

    Against its noise stands that of the column's counts. Clipping left the share `kept` of it.
    """
    space, name = own.space, shift.column
    quantiles, places = Quantiles(draft.columns[name], shift.shares), space.places_of(name)
    cells, shares = quantiles.middles, quantiles.weights
    lines = [space.standardise(i, space.features[i].of(cells)) / UNIT for i in places]
    values = np.array([*lines, np.ones(cells.rows)])
    one, other = (axis[:-1] for axis in np.triu_indices(len(values)))
    terms = values[one] * values[other]
    terms -= terms @ shares[:, None]

    given = (shift.shares > 0)[draft.codes[name]].mean()
    root = block_diag(own.reach.root, 1)[[*places, -1]] / np.sqrt(kept * max(given, 1e-6))
    wanted = (root @ gap @ root.T)[one, other]
    doubt = _doubt(guard.compression.merges[name], quantiles)
    noise = own.errors[-1, 0] ** 2 * covariance_of_entries(root @ root.T, one, other)
    logs = np.linalg.solve((terms * shares * doubt) @ terms.T + noise, wanted) @ terms * doubt
    tilts = np.exp(logs.clip(-_MOST_TILT, _MOST_TILT))
    return replace(shift, tilts=(tilts / (tilts @ shares)).round(6))


def most_needed(space: FeatureMap, gap: np.ndarray, names: Sequence[str], count: int) -> list[str]:
    """So many of these columns: each in turn the one that can close the most of what is left."""
    reach = Reach(space, names)
    left = np.square(reach.root @ gap[:-1, :-1] @ reach.root) * reach.is_free
    chosen: list[str] = []
    while len(chosen) < min(count, len(names)):
        gains = {name: left[space.places_of(name)].sum() for name in names if name not in chosen}
        chosen.append(max(gains, key=gains.__getitem__))
        left[space.places_of(chosen[-1])] = left[:, space.places_of(chosen[-1])] = 0
    return chosen


def _aimed(own: Calibration, wanted: np.ndarray, held: np.ndarray, shrinks: bool) -> Calibration:
    """With the moments `held`, moved as near to those `wanted` as shifts can, and noise allows."""
    gap, errors = own.reach.nearest((wanted - held)[:-1, :-1]), own.errors.copy()
    if shrinks:
        one, other = upper = np.nonzero(np.triu(own.reach.is_free))
        believed, errors[upper] = posterior(gap[upper], own.errors[-1, 0])
        errors[other, one] = errors[upper]
        # The other entries follow from these, so they shrink by as much on the whole.
        gap = gap * (believed @ gap[upper] / (gap[upper] @ gap[upper] + 1e-30))
        gap[one, other] = gap[other, one] = believed
    return replace(own, target=held + block_diag(own.reach.nearest(gap), 0), errors=errors)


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
    held, errors = moments_of(space, draft), sigma * np.sqrt(1 + np.eye(len(gap)))
    wanted = held + gap
    own = Calibration(
        space, held, errors, tuple(_unmoved(space, *m, draft) for m in movable.items())
    )

    def moments(shifts: Iterable[Shift]) -> np.ndarray:
        replace(own, shifts=tuple(shifts)).apply(moved := draft.copy(), guard, rng, is_whole=True)
        return moments_of(space, moved)

    # How much a row is clipped depends on how its columns go together. So the gap tells of one
    # column's own moments only once the rest of it is closed.
    rough = _aimed(own, wanted, held, shrinks).fitted(draft, guard, rng, roughly=True)
    left, kept = (
        wanted - moments(rough.shifts),
        rough.kept(space.products(space.standardised(draft))),
    )
    shifts = tuple(_tilted(shift, own, left, kept, draft, guard) for shift in rough.shifts)
    held = moments(replace(shift, slopes=0 * shift.slopes) for shift in shifts)
    return _aimed(replace(own, shifts=shifts), wanted, held, shrinks).fitted(draft, guard, rng)
