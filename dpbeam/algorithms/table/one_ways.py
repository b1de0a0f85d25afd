"""Noisy counts of each attribute alone, in two rounds.

The model measures common codes again, in its marginals. A rare code gets no count but these, so the
second round goes to the attributes that the first shows to have many.
"""

from collections.abc import Sequence

import numpy as np

from dpbeam.algorithms.pgm.measurements import pooled
from dpbeam.descriptors.columns.base import Attribute
from dpbeam.privacy.curator import Curator, Noisy
from dpbeam.privacy.exact import Exact
from dpbeam.privacy.statistics.marginals import ExactMarginals

_FIRST_SHARE, _MOST_SHARE = 0.12, 0.55
"""Of all that these counts and the model have between them."""
_RARE_SIGMAS = 4
_MODEL_NEED = 16
"""Of each attribute, on the scale of `_need`."""
_MOST_WEIGHT = 4


def _need(rare_codes: np.ndarray) -> np.ndarray:
    """Budget in proportion to this leaves the least L1 noise."""
    return rare_codes ** (2 / 3)


def _second_share(rare_codes: np.ndarray) -> float:
    mean = float(_need(rare_codes).mean())
    return min(mean / (mean + _MODEL_NEED), _MOST_SHARE - _FIRST_SHARE)


def _rare_codes(attribute: Attribute, noisy: Noisy) -> float:
    rarity = 1 / (1 + (noisy.values.clip(0) / (_RARE_SIGMAS * noisy.sigma)) ** 4)
    rarity[[*attribute.doubtful, *attribute.replaced]] = 0
    return float(rarity.sum())


def count_one_ways(
    attributes: Sequence[Attribute], exact: ExactMarginals, curator: Curator, *, feeds_model: bool
) -> list[Noisy]:
    """If a model follows, it is left what these counts do not need."""
    table, pot = exact.table, curator.remaining
    rho = pot * (_FIRST_SHARE if feeds_model else 0.5)
    first = curator.gaussian("1-way marginals", exact.together(), rho)
    counts = [Noisy(table.view(first.values, i), first.sigma) for i in range(len(attributes))]

    rare = np.array([_rare_codes(*pair) for pair in zip(attributes, counts, strict=True)]) + 1e-6
    weights = np.rint(_MOST_WEIGHT * np.sqrt(_need(rare / rare.max()))).astype(np.int64)
    if feeds_model:
        rho = _second_share(rare) * pot
    else:  # nothing can be handed on, so every attribute has a part of the rest
        rho, weights = curator.remaining, weights.clip(1)
    if rho < pot / 100:
        return counts
    # A row moves one count of each attribute by its weight, whose noise is so much the smaller.
    chosen = np.flatnonzero(weights).tolist()
    scaled = Exact.concatenate([exact[index] * weights[index] for index in chosen])
    second = curator.gaussian("1-way marginals, again", scaled, rho)
    parts = np.split(second.values, np.cumsum(table.cells[chosen])[:-1])
    for index, again in zip(chosen, parts, strict=True):
        weight = weights[index]
        mean, sigma = pooled(
            (counts[index].values, first.sigma), (again / weight, second.sigma / weight)
        )
        counts[index] = Noisy(mean, float(sigma))
    return counts
