"""The sound calibration: every cell of every row is randomised against its whole range."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dpbeam.algorithms.perturbing.allocation import Cell, allocate, nearest_cluster
from dpbeam.algorithms.perturbing.levels import Axis
from dpbeam.algorithms.perturbing.plan import IDENTIFIERS, Spending
from dpbeam.algorithms.perturbing.settings import Perturbing
from dpbeam.algorithms.perturbing.statistics import label_counts, measure
from dpbeam.algorithms.stage import State
from dpbeam.descriptors import storage
from dpbeam.descriptors.columns.base import AsText
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.privacy import randomizers
from dpbeam.privacy.bounding import BoundedTable
from dpbeam.privacy.curator import SHAVE, Curator
from dpbeam.privacy.ledger import Ledger, Receipt, close_ledger
from dpbeam.privacy.randomizers import RowStreams
from dpbeam.privacy.randomness import Key
from dpbeam.privacy.replacement import when_replacing

_STATEMENT = (
    "Replacing all the cells of one row, its label too, makes any outcome at most e^ε times as "
    "likely{slack}. A row's presence is not hidden: each row in gives one row out."
)
_LOCAL = " The noise rests on nothing learnt from the table, so each row's own protects it."
_CHECKED = " Only a noisy check for repeated identifiers looked at the rows together."


def _schema_of(descriptor: DatasetDescriptor) -> pa.Schema:
    narrow = {name: np.min_scalar_type(size) for name, size in descriptor.domain.items()}
    return pa.schema({name: pa.from_numpy_dtype(dtype) for name, dtype in narrow.items()})


def _encode(descriptor: DatasetDescriptor, batch: pa.RecordBatch) -> pa.RecordBatch:
    codes = [
        own.astype(np.min_scalar_type(attribute.size))
        for column in descriptor.columns
        for attribute, own in zip(
            column.attributes, column.encode(storage.column_of(batch, column.name)), strict=True
        )
    ]
    return pa.record_batch(codes, schema=_schema_of(descriptor))


@dataclass(frozen=True)
class RecordPlan:
    """It holds nothing exact but the number of rows."""

    descriptor: DatasetDescriptor
    label: str
    cells: tuple[Cell, ...]
    rows: int

    @property
    def epsilons(self) -> dict[str, tuple[float, ...]]:
        clusters = max(len(cell.epsilons) for cell in self.cells)
        totals = {cell.levels.axis.column.name: np.zeros(clusters) for cell in self.cells}
        for cell in self.cells:
            totals[cell.levels.axis.column.name] += cell.epsilons
        return {name: tuple(total.tolist()) for name, total in totals.items()}

    @property
    def schema(self) -> pa.Schema:
        return _schema_of(self.descriptor)

    def prepare(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return _encode(self.descriptor, batch)

    def randomize(self, prepared: pa.RecordBatch, streams: RowStreams) -> pa.RecordBatch:
        def release(place: int, clusters: np.ndarray | int) -> np.ndarray:
            cell = self.cells[place]
            exact = cell.levels.of_code.take(prepared.column(place).to_numpy())
            words = streams.words("cell", cell.levels.axis.name)
            return cell.randomizer.apply(exact, words, clusters if len(cell.epsilons) > 1 else 0)

        anchors = {p: release(p, 0) for p, c in enumerate(self.cells) if c.distances is not None}
        clusters = nearest_cluster([(self.cells[p], anchors[p]) for p in anchors]) if anchors else 0
        codes = [
            cell.levels.codes.astype(np.min_scalar_type(cell.levels.axis.attribute.size)).take(
                anchors[place] if place in anchors else release(place, clusters)
            )
            for place, cell in enumerate(self.cells)
        ]
        return pa.record_batch(codes, schema=prepared.schema)

    def decode(
        self, randomized: pa.RecordBatch, key: Key, first_row: int, as_text: AsText
    ) -> pa.RecordBatch:
        """A value is drawn afresh from its released bin, so no digit of the input's survives."""
        if not len(randomized):
            return pa.RecordBatch.from_pylist([], self.descriptor.output_schema(as_text))
        codes = pa.record_batch(
            [column.cast(pa.int32()) for column in randomized.columns], randomized.schema.names
        )
        rng = key.generator("perturbed rows", first_row)
        return self.descriptor.decode(codes, rng, as_text=as_text, first_row=first_row)

    def without_label(self) -> "RecordPlan":
        columns = tuple(column for column in self.descriptor.columns if column.name != self.label)
        return dataclasses.replace(
            self,
            descriptor=dataclasses.replace(self.descriptor, columns=columns),
            cells=tuple(cell for cell in self.cells if cell.levels.axis.column.name != self.label),
        )


class ExactCounts(NamedTuple):
    rows: int
    counts: np.ndarray


class RecordCalibration:
    def __init__(self, state: State, label: str, settings: Perturbing, spending: Spending) -> None:
        """`state` is that after the stages of `plan_perturbation`."""
        self._descriptor, self._earlier = state[DatasetDescriptor], state.receipts
        self._label, self._settings, self._spending = label, settings, spending
        self._axes = Axis.all_of(self._descriptor)
        self._counted = label_counts(self._axes, [axis.name for axis in self._axes].index(label))

    @staticmethod
    def merge(parts: Sequence[ExactCounts]) -> ExactCounts:
        counts = np.sum([part.counts for part in parts], axis=0)
        return ExactCounts(sum(part.rows for part in parts), counts)

    def prepare(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return _encode(self._descriptor, batch)

    def summarize(self, prepared: pa.RecordBatch, streams: RowStreams) -> ExactCounts:
        counts = self._counted.zero()
        if self._spending.statistics:
            self._counted.count(counts, BoundedTable(prepared))
        return ExactCounts(len(prepared), counts)

    def _pay(self, cells: list[Cell], key: Key) -> Receipt:
        curator = Curator(self._spending.cells, key)
        for cell in cells:
            if len(cell.epsilons) == 1:
                name = f"each cell of {cell.levels.axis.title}"
                randomizers.charge(curator, name, [cell.randomizer])
        if rest := [cell.randomizer for cell in cells if len(cell.epsilons) > 1]:
            randomizers.charge(curator, "each other cell, by its row's cluster", rest)
        if len(cells[self._counted.label].levels) < 2:
            curator.warn(
                f"The label {self._label!r} comes out the same in every row, as no two values of "
                "it were found. Declare its values in a schema."
            )
        return curator.receipt()

    def plan(self, exact: ExactCounts | None, key: Key) -> tuple[RecordPlan, Ledger]:
        counted, spending, found = self._counted, self._spending, None
        rows, counts = exact or (0, counted.zero())
        # The check's cost holds for a replaced row as it stands.
        receipts = [r if r.stage == IDENTIFIERS else when_replacing(r) for r in self._earlier]
        if spending.statistics:
            curator = Curator(spending.statistics, key)
            found = measure(self._axes, counted, counted.result([(0, counts)]), rows, curator)
            receipts.append(curator.receipt())
        levels = found.levels if found else [a.levels(a.declared_codes()) for a in self._axes]
        budget, rng = spending.cells.epsilon * SHAVE, key.generator("clusters")
        cells = allocate(levels, counted.label, found, budget, self._settings, rng)
        plan = RecordPlan(self._descriptor, self._label, tuple(cells), rows)

        split = [
            (f"epsilon of {name!r}" + f" in cluster {number}" * (len(set(own)) > 1), epsilon)
            for name, own in plan.epsilons.items()
            for number, epsilon in enumerate(own, 1)
        ]
        settings = {f.name: getattr(self._settings, f.name) for f in dataclasses.fields(Perturbing)}
        del settings["epsilon"], settings["delta"]
        paid = dataclasses.replace(
            self._pay(cells, key),
            assumed_public=("the number of rows",),
            parameters=(("label", self._label), *settings.items(), *split),
        )
        ledger = close_ledger(spending.terms, [*receipts, paid])
        is_local = not (spending.statistics or ledger.inherited)
        checked = any(receipt.stage == IDENTIFIERS for receipt in receipts)
        statement = _STATEMENT.format(slack=", give or take a chance of δ" * bool(ledger.delta))
        return plan, dataclasses.replace(
            ledger,
            guarantee="local_differential_privacy" if is_local else ledger.guarantee,
            statement=statement + (_LOCAL + _CHECKED * checked) * is_local,
        )
