"""Pools the counts that thresholding released with the later ones. This is post-processing."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
from scipy.special import log_ndtr

from dpbeam.algorithms.discovery.columns import FirstCount
from dpbeam.algorithms.pgm.measurements import pooled
from dpbeam.algorithms.table.merging import Merge
from dpbeam.descriptors.columns.base import Column
from dpbeam.descriptors.dataset import DatasetDescriptor

_AGREEING_SIGMAS = 3.5


def _hold_one_value(column: Column) -> np.ndarray:
    """Of each code. A bin also takes the rare values between its own and the next bin's."""
    (attribute, *rest), binned = column.attributes, column.binned
    single = np.full(attribute.size, not rest)
    single[[*attribute.coarse, *attribute.lost, *attribute.parents.values()]] = False
    if binned and binned.binning and not binned.listed:
        single[: len(binned.binning) - 1] &= np.diff(binned.binning.edges) < 1.5 * float(
            binned.binning.step or 0
        )
    return single


def _pooled(merge: Merge, column: Column, first: Mapping[str, FirstCount]) -> Merge:
    codes = column.encode(pa.array(list(first), pa.string()))[0]
    counts, sigmas, thresholds = np.array([*first.values()], float).T
    groups = merge.mapping[codes]
    is_alone = np.array([len(own) == 1 for own in merge.members])[groups]
    usable = _hold_one_value(column)[codes] & is_alone & (np.bincount(codes)[codes] == 1)
    later = merge.counts[groups], merge.sigmas[groups]
    # A value near the threshold was released only if its noise was high enough.
    heights = (pooled(later, (counts, sigmas))[0] - thresholds) / sigmas
    counts -= sigmas * np.exp(-(heights**2) / 2 - log_ndtr(heights)) / np.sqrt(2 * np.pi)
    # The code may also have rows in a spelling that was too rare to be released.
    usable &= np.abs(counts - later[0]) < _AGREEING_SIGMAS * np.hypot(sigmas, later[1])
    merge = replace(merge, counts=merge.counts.astype(float), sigmas=merge.sigmas.copy())
    means, errors = pooled(later, (counts, sigmas))
    merge.counts[groups[usable]], merge.sigmas[groups[usable]] = means[usable], errors[usable]
    return merge


def with_first_counts(
    merges: Mapping[str, Merge],
    descriptor: DatasetDescriptor,
    first: Mapping[str, Mapping[str, FirstCount]],
) -> dict[str, Merge]:
    return {
        name: _pooled(merge, descriptor.by_name[name], first[name]) if first.get(name) else merge
        for name, merge in merges.items()
    }
