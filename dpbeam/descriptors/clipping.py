"""Clips what each person adds to a vector, in the L2 norm. It is all in whole numbers."""

from collections.abc import Iterable

import numpy as np

from dpbeam.descriptors.sequences.terms import Entries

FULL = 64
"""The weight of a person who is not clipped."""


def clipped_sum(
    parts: Iterable[Entries], people: int, size: int, radius: int
) -> tuple[np.ndarray, np.ndarray]:
    """The sum of the people's vectors times their weights, and those weights.

    A weight follows from that person's own vector, and leaves it a norm of at most FULL × radius.
    """
    from scipy.sparse import csr_array

    owners, cells, values = (
        np.concatenate(own).astype(np.int64) for own in zip(*parts, strict=True)
    )
    vectors = csr_array((values, (owners, cells)), (people, size))
    norms = np.sqrt(vectors.multiply(vectors).sum(axis=1)) * (1 + 1e-12)
    weights = np.minimum(FULL * radius / norms.clip(1), FULL).astype(np.int64)
    return weights @ vectors, weights
