"""Mutual information, correlation groups, clusters, and the split of ε that follows from them."""

from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from dpbeam.algorithms.kmeans.lloyd import kmeans
from dpbeam.algorithms.perturbing.settings import Perturbing

_CLUSTERS = 3
_FLOOR = 0.05
_GROWTH = 0.1


def mutual_information(table: np.ndarray) -> float:
    """In nats, from joint counts or shares."""
    if table.sum() <= 0:
        return 0.0
    joint = table / table.sum()
    apart, seen = np.outer(joint.sum(1), joint.sum(0)), joint > 0
    return max(0.0, float(joint[seen] @ np.log(joint[seen] / apart[seen])))


def sample_information(cells: np.ndarray, labels: np.ndarray) -> float:
    """From two columns of codes, less what chance alone would show (Miller and Madow)."""
    if not len(cells):
        return 0.0
    width = int(labels.max()) + 1
    flat = np.bincount(cells * width + labels, minlength=(int(cells.max()) + 1) * width)
    table = flat.reshape(-1, width)
    freedom = (table.any(1).sum() - 1) * (table.any(0).sum() - 1)
    return max(0.0, mutual_information(table) - freedom / (2 * len(cells)))


def pearson(covariance: np.ndarray) -> np.ndarray:
    """A feature that does not vary is correlated with nothing."""
    spread = np.sqrt(covariance.diagonal().clip(0))
    scale = np.outer(spread, spread)
    return np.divide(covariance, scale, out=np.zeros_like(scale), where=scale > 0).clip(-1, 1)


def groups_of(correlations: np.ndarray, threshold: float) -> np.ndarray:
    """Each feature's group. Features are linked where |r| is above the threshold."""
    return connected_components(np.abs(correlations) > threshold, directed=False)[1]


class Split(NamedTuple):
    shares: np.ndarray
    """Each feature's part of ε. They are positive, add up to 1, and are equal within a group."""
    factors: np.ndarray
    """How much each feature's noise grows for being in a group."""


def split_epsilon(information: np.ndarray, correlations: np.ndarray, settings: Perturbing) -> Split:
    count, weight = len(information), settings.mi_weight
    even = np.full(count, 1 / count)
    if settings.favor == "none":
        return Split(even, np.ones(count))
    importance = information / information.sum() if information.sum() > 0 else even
    if settings.favor == "important":
        raw = _FLOOR * even + (1 - _FLOOR) * ((1 - weight) * even + weight * importance)
    else:
        # The original's remainder is 0 at 20 features, and negative after. It stops at one floor.
        raw = _FLOOR + max(1 - count * _FLOOR, _FLOOR) * (1 - weight * importance)
    groups = groups_of(correlations, settings.correlation_threshold)
    shared = (np.bincount(groups, raw) / np.bincount(groups))[groups]
    mates = (groups[:, None] == groups) & ~np.eye(count, dtype=bool)
    return Split(shared / shared.sum(), 1 + _GROWTH * (np.abs(correlations) * mates).sum(1))


def find_centres(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """By k-means. There are fewer than three if there are fewer distinct points."""
    count = min(_CLUSTERS, len(np.unique(points @ rng.random(points.shape[1]))))
    if count < 2:
        return points.sum(0, keepdims=True) / max(len(points), 1)
    return kmeans(points, np.ones(len(points)), count, rng, restarts=1)[0]
