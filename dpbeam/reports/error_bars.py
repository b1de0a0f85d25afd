"""Each column's distribution in a model, and intervals for the real table's counts.

An interval rests on the column's own noisy counts alone, whose noise is known. The fitted
model is closer to the truth on average, but its error has no such law.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from dpbeam.algorithms.table.model import TableModel
from dpbeam.descriptors.columns.base import Attribute

MISS = 0.05
_LEAST_ROWS = 0.5


class Count(NamedTuple):
    code: int
    expected: float
    """Rows, as the model has it."""
    interval: tuple[float, float] | None
    """None for a value so rare that it was pooled with others."""


class Distribution(NamedTuple):
    ordered: list[Count]
    listed: list[Count]
    rest: list[Count]
    """Values for which the list has no room."""


def distribution_of(
    model: TableModel, attribute: Attribute, ordered: int, room: int
) -> Distribution:
    """The first `ordered` codes are all drawn. Of the others, the `room` largest are.

    Which counts get a bar depends on their noise, and a count that is picked for being large tends
    to be too large. So when r of k get one, each may miss with a chance of only MISS × r / k. Then
    at most MISS of those drawn miss, on average (Benjamini and Yekutieli 2005).
    """
    merge, expected = model.compression.merges[attribute.name], model.marginal([attribute.name])
    if merge.apart:  # the model does not have its values
        merge = merge.apart
        expected = merge.spread(merge.counts.clip(0), 0)
    others = [code for code in range(ordered, attribute.size) if expected[code] >= _LEAST_ROWS]
    others.sort(key=lambda code: -merge.weights[code])
    cut = room if len(others) <= room else room - 1
    drawn = [*range(ordered), *others[:cut]]
    alone = {code for code in drawn if merge.members[merge.mapping[code]].tolist() == [code]}
    measured = attribute.size - len(attribute.replaced)
    sigmas = -NormalDist().inv_cdf(MISS / 2 * min(max(len(alone), 1) / max(measured, 1), 1))

    def count(code: int) -> Count:
        if code not in alone:
            return Count(code, float(expected[code]), None)
        noisy, sigma = merge.counts[merge.mapping[code]], merge.sigmas[merge.mapping[code]]
        # Rounded up to whole rows, a normal's tail bounds that of the discrete Gaussian. A mean of
        # two counts may fall between rows, so the ends are rounded outward too.
        half = math.ceil(sigmas * sigma)
        ends = np.clip([np.floor(noisy) - half, np.ceil(noisy) + half], 0, None).tolist()
        return Count(code, float(expected[code]), (ends[0], ends[1]))

    groups = drawn[:ordered], drawn[ordered:], others[cut:]
    return Distribution(*([count(code) for code in codes] for codes in groups))
