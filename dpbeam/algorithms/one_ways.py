"""Noisy counts of each attribute alone, in two rounds.

The model measures common codes again, in its marginals. A rare code gets no count but these, so the
second round goes to the attributes that the first shows to have many.
"""

from collections.abc import Sequence

import numpy as np

from dpbeam.algorithms.marginals import MarginalTable
from dpbeam.descriptors.column import Attribute
from dpbeam.privacy.curator import Curator, Noisy

FIRST_SHARE, MOST_SHARE = 0.12, 0.55
"""Of all that these counts and the model have between them."""
_RARE_SIGMAS = 4
_MODEL_NEED = 16
"""Of each attribute, on the scale of `need`."""
_MOST_WEIGHT = 4


def need(rare_codes: np.ndarray) -> np.ndarray:
    """Budget in proportion to this leaves the least L1 noise."""
    return rare_codes ** (2 / 3)


def second_share(rare_codes: np.ndarray) -> float:
    mean = float(need(rare_codes).mean())
    return min(mean / (mean + _MODEL_NEED), MOST_SHARE - FIRST_SHARE)


def _rare_codes(attribute: Attribute, noisy: Noisy) -> float:
    rarity = 1 / (1 + (noisy.values.clip(0) / (_RARE_SIGMAS * noisy.sigma)) ** 4)
    rarity[[*attribute.doubtful, *attribute.replaced]] = 0
    return float(rarity.sum())


def count_one_ways(
    attributes: Sequence[Attribute],
    table: MarginalTable,
    exact: np.ndarray,
    curator: Curator,
    model_rho: float,
) -> list[Noisy]:
    """If the model has a `model_rho` of its own, it is left what these counts do not need."""
    pot = curator.remaining + model_rho
    rho = min(FIRST_SHARE * pot, curator.remaining / 2) if model_rho else pot / 2
    first = curator.gaussian("1-way marginals", exact, rho, cells=len(attributes))
    counts = [Noisy(table.view(first.values, i), first.sigma) for i in range(len(attributes))]

    rare = np.array([_rare_codes(*pair) for pair in zip(attributes, counts, strict=True)]) + 1e-6
    weights = np.rint(_MOST_WEIGHT * np.sqrt(need(rare / rare.max()))).astype(np.int64)
    rho = min(second_share(rare) * pot, curator.remaining) if model_rho else curator.remaining
    if rho < pot / 100:
        return counts
    # A row moves one count of each attribute by its weight, whose noise is so much the smaller.
    weights = weights if model_rho else weights.clip(1)
    chosen = np.flatnonzero(weights).tolist()
    scaled = np.concatenate([table.view(exact, i) * weights[i] for i in chosen])
    second = curator.gaussian("1-way marginals, again", scaled, rho, cells=int((weights**2).sum()))
    parts = np.split(second.values, np.cumsum(table.cells[chosen])[:-1])
    for index, again in zip(chosen, parts, strict=True):
        precisions = first.sigma**-2, (weights[index] / second.sigma) ** 2
        mean = np.average([counts[index].values, again / weights[index]], 0, precisions)
        counts[index] = Noisy(mean, sum(precisions) ** -0.5)
    return counts
