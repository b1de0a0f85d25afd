"""The noisy central counts that the split of ε rests on. The number of rows is public."""

import math
from typing import NamedTuple

import numpy as np

from dpbeam.algorithms.discovery.diagnostics import about
from dpbeam.algorithms.perturbing.levels import Axis, Levels
from dpbeam.algorithms.perturbing.splitting import pearson
from dpbeam.privacy.curator import Curator
from dpbeam.privacy.exact import Exact
from dpbeam.privacy.statistics.label_counts import MAX_SCORE, LabelCounts

_FEATURE_CELLS, _LABEL_CELLS = 256, 32
_CORRELATION_SHARE = 0.25
_SIGMAS = 3.5
_NOTABLE_SHARE = 0.01


class Statistics(NamedTuple):
    """All that is released. Each list has one entry for each axis."""

    levels: list[Levels]
    cells: list[np.ndarray]
    """Each level's row in `tables`."""
    tables: list[np.ndarray]
    """Estimated shares of rows, by cell and label."""
    correlations: np.ndarray


def _simplest_shares(noisy: np.ndarray, sigma: float) -> np.ndarray:
    """Shrinks a table towards independence by as much as noise could explain (James and Stein)."""
    down, across = (noisy.sum(axis).clip(0) + sigma for axis in (1, 0))
    apart = np.outer(down, across) / down.sum()
    gap = noisy - noisy.mean(1, keepdims=True) - apart + apart.mean(1, keepdims=True)
    gap -= gap.mean(0)
    freedom = (len(down) - 1) * (len(across) - 1)
    by_chance = (freedom + 2 * math.sqrt(2 * freedom)) * sigma**2
    kept = 1 - by_chance / np.square(gap).sum() if np.square(gap).sum() > by_chance else 0
    table = (apart + kept * bool(freedom) * gap).clip(0)
    return table / table.sum()


def label_counts(axes: list[Axis], label: int) -> LabelCounts:
    """Each axis against the label, and the products of features' positions."""
    cells = [
        axis.cells(_FEATURE_CELLS if i != label else _LABEL_CELLS) for i, axis in enumerate(axes)
    ]
    ordered = {i: axis for i, axis in enumerate(axes) if axis.bins > 1 and i != label}
    return LabelCounts(
        cells, label, {i: axis.positions() * MAX_SCORE for i, axis in ordered.items()}
    )


def _correlations(counted: LabelCounts, exact: Exact, rows: int, curator: Curator) -> np.ndarray:
    """Those that stand clear of the noise. The others are 0."""
    found, size = np.zeros((len(counted.cells),) * 2), len(counted.scores) + 1
    if size < 3:
        return found
    noisy = curator.gaussian("products of features", exact, curator.remaining * _CORRELATION_SHARE)
    means = np.zeros((size, size))
    means[counted.upper] = means.T[counted.upper] = noisy.values / max(rows, 1)
    covariance = means[1:, 1:] - np.outer(means[0, 1:], means[0, 1:]) / MAX_SCORE**2
    clear = np.abs(covariance) > _SIGMAS * noisy.sigma / max(rows, 1)
    found[np.ix_(list(counted.scores), list(counted.scores))] = pearson(covariance * clear)
    return found


def measure(
    axes: list[Axis], counted: LabelCounts, exact: tuple[Exact, Exact], rows: int, curator: Curator
) -> Statistics:
    correlations = _correlations(counted, exact[1], rows, curator)
    noisy = curator.gaussian("each column against the label", exact[0], curator.remaining)
    flat = np.split(noisy.values, counted.ends[:-1])
    tables = [part.reshape(shape) for part, shape in zip(flat, counted.shapes, strict=True)]
    levels = []
    for axis, cells, table in zip(axes, counted.cells, tables, strict=True):
        counts = table.sum(1)[cells]
        present = counts > _SIGMAS * noisy.sigma * math.sqrt(table.shape[1])
        levels.append(axis.levels(set(np.flatnonzero(present).tolist())))
        for code, note in axis.attribute.notes.items():
            if present[code] and counts[code] > _NOTABLE_SHARE * rows:
                curator.warn(f"About {about(counts[code])} cells of {axis.title} {note}.")
    used = [
        np.unique(cells[own.codes], return_inverse=True)
        for cells, own in zip(counted.cells, levels, strict=True)
    ]
    classes = used[counted.label][0]
    shares = [
        _simplest_shares(table[np.ix_(kept, classes)].astype(float), noisy.sigma)
        for table, (kept, _) in zip(tables, used, strict=True)
    ]
    return Statistics(levels, [places for _, places in used], shares, correlations)
