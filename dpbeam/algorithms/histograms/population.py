"""How many people and rows a release has, and the cap that its histograms count under."""

from dataclasses import replace

import numpy as np

from dpbeam.algorithms.census import Census, kept_by_cap, take_census
from dpbeam.algorithms.people import MAX_CHOSEN_CAP
from dpbeam.privacy.accountant import Grant, Terms
from dpbeam.privacy.curator import Curator
from dpbeam.privacy.ledger import Receipt
from dpbeam.privacy.randomness import Key

_TYPICAL_CELLS = 200


def count_population(
    sizes: np.ndarray, cap: int | None, grant: Grant, terms: Terms, key: Key
) -> tuple[Census, Receipt]:
    """`sizes` holds how many people have 1 row, 2 rows, and so on, exactly."""
    if terms.person_id is not None:
        census, receipt = take_census(sizes, cap, grant, terms, key)
        return census, replace(receipt, parameters=())  # the first ε's census has told them
    curator = Curator(grant, key)
    rows = curator.laplace("row count", np.array([sizes.sum()]), grant.epsilon).values
    return Census(1, rows.clip(0).astype(float)), curator.receipt(order=0)


def settle_cap(census: Census, sample_size: int | None, epsilon: float) -> Census:
    """With the config's cap or, failing that, one that weighs noise against the rows dropped.

    The census's own choice is for methods that make up for those rows, which this one does not.
    """
    if sample_size or len(census.weights) == 1:
        return replace(census, cap=sample_size or 1)
    kept = kept_by_cap(census.weights)[:MAX_CHOSEN_CAP]
    noise = np.sqrt(_TYPICAL_CELLS * census.sizes[: len(kept)] / (epsilon * kept))
    return replace(census, cap=1 + int(np.argmin(noise - kept / census.rows / 2)))
