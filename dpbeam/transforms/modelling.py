"""The stages that model a table, for a pipeline of your own: encode, compress, and fit."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import AsSingleton

from dpbeam.algorithms.config import from_arguments
from dpbeam.algorithms.mechanisms.workload import MarginalsLike
from dpbeam.algorithms.stage import Job, Stage, State
from dpbeam.algorithms.synthesis.model import Model, model_of
from dpbeam.algorithms.synthesis.verification import CheckRows
from dpbeam.algorithms.table.compression import CompressDomains, PlanTable
from dpbeam.algorithms.table.fitting import FitModels, MechanismSettings
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.header import Field, Header
from dpbeam.privacy.accountant import Allotment
from dpbeam.privacy.unit import PrivacyUnit
from dpbeam.transforms.local_runner import Workspace
from dpbeam.transforms.stages import RunStages, receipts_of
from dpbeam.transforms.tables import Batcher, TableFacts, describe, known_facts, whole
from dpbeam.transforms.wiring import Composite, apply, fold, singleton


class _Encode:
    def __init__(self, descriptor: DatasetDescriptor, workspace: Workspace) -> None:
        fields = [Field(column.name, column.stored) for column in descriptor.columns]
        self._batcher, self._descriptor = Batcher(fields, workspace, "Encoding"), descriptor

    def add(self, element: Any) -> Iterator[pa.RecordBatch]:
        return map(self._descriptor.encode, self._batcher.add(element))

    def finish(self) -> Iterator[pa.RecordBatch]:
        return map(self._descriptor.encode, self._batcher.finish())


class EncodeColumns(Composite):
    """A table in; Arrow batches of integer codes out. They are as private as the table.

    `descriptor` is a DatasetDescriptor, or the PCollection from LearnDescriptor.
    """

    def __init__(self, descriptor: DatasetDescriptor | beam.PCollection) -> None:
        super().__init__()
        self._descriptor = descriptor

    def expand(self, table: beam.PCollection) -> beam.PCollection:
        descriptor = AsSingleton(singleton(table.pipeline, "Descriptor", self._descriptor))
        codes = whole(table) | "Encode" >> fold(_Encode, descriptor, Workspace.of(table.pipeline))
        facts = known_facts(table)
        return describe(codes, facts) if facts and facts.people else codes


def _run(
    codes: beam.PCollection, allotment: Allotment, known: beam.PCollection, *stages: Stage
) -> beam.PCollection:
    """Splits, and the people behind a bounded table, are encoded as they are counted."""
    facts = known_facts(codes) or TableFacts(Header.of([""]))
    plan = PlanTable(encoded=not (facts.is_splits or facts.people))
    job = Job(
        allotment.accountant, PrivacyUnit(), facts.header, [[plan], stages], shares_budget=True
    )
    return codes | RunStages(job, facts, [known])


class CompressedDomain(NamedTuple):
    compression: beam.PCollection
    receipt: beam.PCollection


class CompressDomain(Composite):
    """Encoded batches, or splits, in; one compression out, for FitModel.

    It measures each column's 1-way marginal with noise, and merges rare codes into `Other`.
    """

    def __init__(
        self, allotment: Allotment, descriptor: DatasetDescriptor | beam.PCollection
    ) -> None:
        super().__init__()
        self._allotment, self._descriptor = allotment, descriptor

    def expand(self, codes: beam.PCollection) -> CompressedDomain:
        stage = CompressDomains(self._allotment.claim().check(needs_rho=True), feeds_model=False)
        descriptor = singleton(codes.pipeline, "Descriptor", self._descriptor)
        state = _run(codes, self._allotment, descriptor, stage)
        return CompressedDomain(state, receipts_of(state))


def _model(state: State) -> Iterator[Model]:
    yield model_of(state)


class FittedModel(NamedTuple):
    model: beam.PCollection
    receipt: beam.PCollection


class FitModel(Composite):
    """Encoded batches, or splits, in; one Model out.

    All candidate marginals are counted in one pass. The mechanism then runs in one worker.
    """

    def __init__(
        self,
        allotment: Allotment,
        compression: beam.PCollection,
        *,
        mechanism: str = "aim",
        estimator: str = "auto",
        max_model_cells: int | None = None,
        target: str | None = None,
        marginals: MarginalsLike = None,
    ) -> None:
        super().__init__()
        self._allotment, self._compression = allotment, compression
        self._settings = from_arguments(MechanismSettings, locals())

    def expand(self, codes: beam.PCollection) -> FittedModel:
        stage = FitModels(self._allotment.claim().check(needs_rho=True), self._settings)
        state = _run(codes, self._allotment, self._compression, stage, CheckRows())
        return FittedModel(state | "Model" >> apply(_model), receipts_of(state))
