"""Each column's own noisy counts, and the cells of a combination that they make likely."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from dpbeam.algorithms.histograms.denoising import shares_of
from dpbeam.descriptors.columns.base import Attribute
from dpbeam.privacy.curator import Noisy

SURE_SCALES = 9


class Margin(NamedTuple):
    """One attribute's distribution. Undeclared codes that show no sign of rows are closed."""

    codes: np.ndarray
    shares: np.ndarray
    place_of: np.ndarray
    """Where each code of the attribute counts among `codes`, or -1."""


def scale_of(noisy: Noisy) -> float:
    return noisy.sigma / math.sqrt(2)


def margin_of(attribute: Attribute, noisy: Noisy, total: float) -> Margin:
    counts, target = noisy.values.copy(), np.arange(attribute.size)
    threshold = SURE_SCALES * scale_of(noisy)
    for code, taker in attribute.replaced.items():
        target[code] = -1 if taker is None else taker
        if taker is not None and noisy.values[code] > threshold:
            counts[taker] += counts[code]
    doubtful = np.isin(np.arange(attribute.size), list(attribute.doubtful))
    is_open = (target == np.arange(attribute.size)) & (~doubtful | (counts > threshold))
    codes = np.flatnonzero(is_open) if is_open.any() else np.argmax(counts, keepdims=True)
    place_of = np.full(attribute.size + 1, -1)
    place_of[codes] = np.arange(len(codes))
    return Margin(codes, shares_of(counts[codes], scale_of(noisy), total), place_of[target])


def likeliest(shares: Iterable[np.ndarray], most: int) -> tuple[np.ndarray, np.ndarray]:
    """The cells with the highest shares if the columns were independent, and log2 of each."""
    cells, logs = np.zeros(1, np.int64), np.zeros(1)
    for column in shares:
        ranked = np.argsort(-column, kind="stable")[:most]
        # The cell that pairs the i-th best with the j-th has i·j cells that are as good.
        widths = np.minimum(most // np.arange(1, len(cells) + 1), len(ranked))
        left = np.repeat(np.arange(len(cells)), widths)
        right = ranked[np.arange(len(left)) - np.repeat(np.cumsum(widths) - widths, widths)]
        logs = logs[left] + np.log2(column[right] + 1e-12)
        best = np.argsort(-logs, kind="stable")[:most]
        cells, logs = (cells[left] * len(column) + right)[best], logs[best]
    order = np.argsort(cells)
    return cells[order], logs[order]
