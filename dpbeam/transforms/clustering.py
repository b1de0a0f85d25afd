"""Private k-means as one transform."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import apache_beam as beam
import pyarrow as pa

from dpbeam.algorithms.config import from_arguments
from dpbeam.algorithms.kmeans.clusters import Clusters
from dpbeam.algorithms.kmeans.plan import ClusterConfig, plan_clustering
from dpbeam.descriptors.schema_files import SchemaLike
from dpbeam.privacy.accountant import DEFAULT_DELTA
from dpbeam.transforms.stages import RunStages, ledger_of, value_of
from dpbeam.transforms.tables import TableSchema, facts_of
from dpbeam.transforms.wiring import Composite, apply


def _centroids(model: Clusters, as_text: bool) -> Iterator[pa.RecordBatch]:
    yield model.centroids(as_text)


class Clustered(NamedTuple):
    data: beam.PCollection
    ledger: beam.PCollection
    model: beam.PCollection


class Cluster(Composite):
    """A table in; one Arrow batch of centroids, one Ledger and one model out.

    The table is the splits from OpenTable, or a PCollection of Arrow batches, dicts or schema rows.
    Batches and dicts need `table_schema`: an Arrow schema, or a list of names. With `as_text`,
    centroids are spelled as the input's cells were. The other arguments are as in `dpbeam.cluster`.

    Without `person_id`, each row must be one person's, and depend on that person alone.
    """

    def __init__(
        self,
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
        table_schema: TableSchema = None,
        as_text: bool = False,
    ) -> None:
        super().__init__()
        self._config = from_arguments(ClusterConfig, locals())
        self._table_schema, self._as_text = table_schema, as_text

    def expand(self, table: beam.PCollection) -> Clustered:
        facts = facts_of(table, self._table_schema)
        job = plan_clustering(self._config, facts.header)
        state = table | RunStages(job, facts)
        model = value_of(state, Clusters)
        centroids = model | "Centroids" >> apply(_centroids, self._as_text)
        return Clustered(centroids, ledger_of(state, job), model)
