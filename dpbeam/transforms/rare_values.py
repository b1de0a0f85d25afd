"""The second search for values: one more pass, which a large table skips."""

from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import AsIter, AsSingleton

from dpbeam.algorithms.rare_values import Search
from dpbeam.algorithms.tally import split_tally
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.header import Field
from dpbeam.privacy.accountant import Allotment, Grant
from dpbeam.privacy.randomness import Key
from dpbeam.transforms.budget import key_of
from dpbeam.transforms.initialization import LearntDescriptor, SelectValues, selections_of
from dpbeam.transforms.local_runner import Workspace
from dpbeam.transforms.tables import Batcher, whole
from dpbeam.transforms.wiring import Composite, apply, fold, unzip


def _plan(descriptor: DatasetDescriptor, grant: Grant) -> Iterator[Search]:
    yield Search(descriptor, grant)


class _Count:
    def __init__(self, search: Search, buckets: int, workspace: Workspace) -> None:
        self._fields = tuple(Field(column.name, column.stored) for column in search.columns)
        self._batcher = Batcher(self._fields, workspace, "Looking for rarer values")
        self._search, self._buckets, self._workspace = search, buckets, workspace

    def _tallies(self, batches: Iterable[pa.RecordBatch]) -> Iterator[Any]:
        for batch in batches:
            for bucket, tally in split_tally(self._search.count(batch), self._buckets):
                yield bucket, self._workspace.park_table(tally)

    def add(self, element: Any) -> Iterator[Any]:
        return self._tallies(self._batcher.add(element) if self._fields else ())

    def finish(self) -> Iterator[Any]:
        return self._tallies(self._batcher.finish())


def _learn(key: Key, search: Search, selections: Iterable[Any]) -> Iterator[Any]:
    yield search.learn(selections_of(selections, key), key)


class SearchValues(Composite):
    """A table in; its descriptor out, with the rarer values that it lacked."""

    def __init__(self, allotment: Allotment, descriptor: beam.PCollection, buckets: int) -> None:
        super().__init__()
        self._allotment, self._descriptor, self._buckets = allotment, descriptor, buckets

    def expand(self, table: beam.PCollection) -> LearntDescriptor:
        key = key_of(table.pipeline, self._allotment.accountant)
        search = AsSingleton(self._descriptor | "Plan" >> apply(_plan, self._allotment.claim()))
        workspace = Workspace.of(table.pipeline)
        tallies = whole(table) | "Count" >> fold(_Count, search, self._buckets, workspace)
        result = key | "Learn" >> apply(_learn, search, AsIter(tallies | SelectValues(search, key)))
        return LearntDescriptor(*unzip(result, "Descriptor", "Receipt"))
