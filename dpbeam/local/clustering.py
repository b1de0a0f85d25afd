"""`dpbeam.cluster`: private k-means on a table in memory."""

from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from dpbeam.algorithms.config import from_arguments
from dpbeam.algorithms.kmeans.clusters import Clusters
from dpbeam.algorithms.kmeans.plan import ClusterConfig, plan_clustering
from dpbeam.descriptors.schema_files import SchemaLike
from dpbeam.local import frames
from dpbeam.local.stages import run_job
from dpbeam.privacy.accountant import DEFAULT_DELTA
from dpbeam.privacy.ledger import Ledger, close_ledger
from dpbeam.privacy.randomness import Key


def batches_for(clusters: Clusters, table: Any) -> list[pa.RecordBatch]:
    """The columns of a pandas or Arrow table that `clusters` were found on."""
    cells, header = frames.to_arrow(table)
    header.check_names(clusters.space.names, "The clustering")
    return cells.select(clusters.space.names).to_batches(frames.BATCH_ROWS)


def _like(batch: pa.RecordBatch, original: Any) -> Any:
    return frames.as_kind_of(pa.table(batch), original)


class Clustering(NamedTuple):
    data: Any
    """A row for each centroid, in a table of the same kind as the input."""
    ledger: Ledger
    model: Clusters

    def labels(self, table: Any) -> np.ndarray:
        """Each row's cluster. Labels of real rows are not private."""
        labels = map(self.model.labels, batches_for(self.model, table))
        return np.concatenate([np.zeros(0, np.int64), *labels])

    def elbow(self) -> Any:
        """The summary's centroids and NICV for each k. It costs no budget."""
        return _like(self.model.elbow(), self.data)

    def recluster(self, k: int) -> "Clustering":
        """Another k, from the summary alone. It costs no budget, and is rougher."""
        model = self.model.recluster(k)
        return Clustering(_like(model.centroids(), self.data), self.ledger, model)


def cluster(
    table: Any,
    *,
    k: int | Literal["auto"],
    epsilon: float,
    delta: float = DEFAULT_DELTA,
    schema: SchemaLike = None,
    columns: list[str] | None = None,
    exclude: list[str] | None = None,
    method: str = "auto",
    schedule: str = "rising",
    merge: bool = True,
    person_id: str | None = None,
    max_rows_per_person: int | None = None,
    seed: int | None = None,
) -> Clustering:
    """Find k differentially private centroids of a pandas or Arrow table.

    Args:
        table: Its column names and dtypes are taken as public.
        k: How many clusters, or "auto" for the bend of the elbow curve.
        epsilon, delta: The guarantee. δ is 0 if `schema` declares all bounds and values.
        schema: A path, or the same content as a dict. What it declares is public, and free.
        columns, exclude: The columns to keep, or to leave out.
        method: "auto", "coreset" or "kccm".
        schedule: DP-KCCM's budget for each step: "rising" or "even".
        merge: Whether DP-KCCM starts with 3k clusters and merges them.
        person_id: Protect all rows with one value in this column together.
        max_rows_per_person: Use at most so many. By default it is chosen privately.
        seed: For tests only. Whoever guesses it can remove the noise.
    """
    config = from_arguments(ClusterConfig, locals())
    cells, header = frames.to_arrow(table)
    job = plan_clustering(config, header)
    state = run_job(job, cells, Key.draw(seed))
    ledger, model = close_ledger(job.accountant.terms, state.receipts), state[Clusters]
    return Clustering(_like(model.centroids(), table), ledger, model)
