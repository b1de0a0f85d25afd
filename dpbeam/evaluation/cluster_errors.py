"""How far private clusters are from ordinary k-means. These figures are not private."""

from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from dpbeam.algorithms.kmeans.clusters import Clusters
from dpbeam.algorithms.kmeans.lloyd import kmeans
from dpbeam.algorithms.kmeans.space import Space, fixed
from dpbeam.errors import UserError
from dpbeam.local.clustering import batches_for

_MAX_CELLS = 4_000_000
_RESTARTS = 20


class ClusterErrors(NamedTuple):
    """Distances are in the scaled space. Clusters are paired to make `centroid_error` least."""

    nicv: float
    """The mean squared distance from a row to its nearest private centroid."""
    ordinary_nicv: float
    size_error: int
    """The sum of squared differences between the numbers of rows in paired clusters."""
    centroid_error: float
    """The sum of squared distances between paired centroids."""
    changed_rows: int
    """Rows whose private cluster is not the pair of their ordinary one."""
    rows: int
    ordinary: Clusters
    """The model that ordinary k-means finds."""
    pairs: np.ndarray
    """For each private cluster, the number of its ordinary one."""


def _points(clusters: Clusters, table: Any) -> np.ndarray:
    pieces = [clusters.space.encode(batch)[0] for batch in batches_for(clusters, table)]
    if not sum(piece.size for piece in pieces):
        raise UserError("The table has no rows to compare clusters on. Pass the real table.")
    return np.hstack(pieces)


def _assign(space: Space, points: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, float]:
    labels, total = [], 0.0
    for chunk in space.chunks(points, len(centres)):
        distances = chunk.squared_distances(fixed(centres))
        labels.append(distances.argmin(axis=1))
        total += distances.min(axis=1).sum()
    return np.concatenate(labels), float(total / points.shape[1])


def ordinary_clusters(table: Any, like: Clusters) -> Clusters:
    """k-means without noise, in the space and with the k of `like`. A large table is sampled."""
    space, points, rng = like.space, _points(like, table), np.random.default_rng(0)
    k, rows = len(like.sizes), points.shape[1]
    sample = space.dense(points[:, rng.permutation(rows)[: _MAX_CELLS // (space.width + k)]])
    centres = kmeans(sample, np.ones(len(sample)), k, rng, _RESTARTS)[0]
    sizes = np.bincount(_assign(space, points, centres)[0], minlength=k)
    return Clusters.ranked(space, centres, sizes, None)


def _pairing(private: Clusters, ordinary: Clusters) -> tuple[np.ndarray, float]:
    """For each private cluster its ordinary one, and the sum of their squared distances."""
    if private.space != ordinary.space or len(private.sizes) != len(ordinary.sizes):
        raise UserError(
            "These clusterings differ in k, columns or bounds, so they cannot be paired. "
            "Leave out the ordinary one, to have it found."
        )
    gaps = ((private.centres[:, None] - ordinary.centres) ** 2).sum(axis=2)
    own, pairs = linear_sum_assignment(gaps)
    return pairs, float(gaps[own, pairs].sum())


def cluster_errors(table: Any, model: Clusters, ordinary: Clusters | None = None) -> ClusterErrors:
    """Set a clustering's `model` against ordinary k-means on the real table. It is not private.

    Pass an earlier result's `ordinary` to find that once for many runs.
    """
    ordinary = ordinary or ordinary_clusters(table, model)
    pairs, centroid_error = _pairing(model, ordinary)
    points = _points(model, table)
    (own, nicv), (true, least) = (_assign(c.space, points, c.centres) for c in (model, ordinary))
    gaps = np.bincount(pairs[own], minlength=len(pairs)) - np.bincount(true, minlength=len(pairs))
    changed = int((pairs[own] != true).sum())
    return ClusterErrors(
        nicv, least, int((gaps**2).sum()), centroid_error, changed, len(own), ordinary, pairs
    )
