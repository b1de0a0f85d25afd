"""Counts a table's marginals in public rows, and pools the noisy 1-way counts with those."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dpbeam.algorithms.discovery.public_data import PublicRows
from dpbeam.algorithms.pgm.priors import Expected, posteriors
from dpbeam.algorithms.table.merging import PRESENT_SIGMAS
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.privacy.curator import Noisy
from dpbeam.privacy.statistics.encoders import RowCodes
from dpbeam.privacy.statistics.marginals import Marginals

RARE_ROWS = 1.5
"""A code is kept apart if it has three times so many public rows, and those are trusted."""


@dataclass(frozen=True)
class Pooled(Noisy):
    """Counts that lean on public ones. `sigma` is the error of a rare code's."""

    errors: np.ndarray

    @property
    def sigmas(self) -> np.ndarray:
        return self.errors


def known_attributes(
    public: PublicRows, encoder: RowCodes, descriptor: DatasetDescriptor | None = None
) -> set[str]:
    """Those that the public rows tell of. A table's `descriptor` names its classes of size."""
    columns = [
        column for column in encoder.columns if column.attributes and public.tells_of(column)
    ]
    names = {column.name for column in columns}
    columns += [gap.column for gap in encoder.gaps if names >= {*gap.formula.columns[1:]}]
    if descriptor and encoder.classes and public.has_groups:
        columns.append(descriptor.columns[len(encoder.columns)])
    return {attribute.name for column in columns for attribute in column.attributes}


def pooled_with_public(
    public: PublicRows, descriptor: DatasetDescriptor, statistic: Marginals, counts: Sequence[Noisy]
) -> list[Noisy]:
    """`counts` are the noisy results of `statistic`, which has each attribute alone."""
    assert isinstance(statistic.encoder, RowCodes)
    known, found = known_attributes(public, statistic.encoder, descriptor), list(counts)
    places = [i for i, attribute in enumerate(descriptor.attributes) if attribute.name in known]
    weights = [1 / (len(own.values) * own.sigma**2) for own in counts]
    rows = max(float(np.average([own.values.sum() for own in counts], weights=weights)), 1.0)
    theirs, units = public.result(statistic), public.worth(statistic.max_rows)
    shares = [(own := public.table.opened(theirs[i])) / max(own.sum(), 1) for i in places]
    inputs = [
        (counts[i].values, counts[i].sigma, Expected(rows * own, units))
        for i, own in zip(places, shares, strict=True)
    ]
    for place, own, posterior in zip(places, shares, posteriors(inputs), strict=True):
        noisy, values = counts[place], posterior.values.copy()
        # A blank that neither table is known to have must not come from the prior's doubt.
        doubtful = np.array(sorted(descriptor.attributes[place].doubtful), int)
        unseen = (own[doubtful] == 0) & (noisy.values[doubtful] < PRESENT_SIGMAS * noisy.sigma)
        sigma = min(noisy.sigma, RARE_ROWS * rows / posterior.units)
        values[doubtful[unseen]] *= sigma / noisy.sigma
        found[place] = Pooled(values, sigma, posterior.sigmas)
    return found
