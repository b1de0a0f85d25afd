"""A second search for values, by the rows that the first left without theirs.

The first search shares a row among all its columns. Here a row backs only the values that the
descriptor lacks. Most rows lack one at most, so each counts almost in full, in all columns at once.
Its weights have a fixed L2 norm (Gopi et al. 2020, the weighted Gaussian mechanism).
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpbeam.algorithms.binning import MAX_LISTED
from dpbeam.algorithms.survey import MAX_VALUE_BYTES, Question
from dpbeam.algorithms.tally import MAX_VALUES, VALUES, ExactSelection, make_tally
from dpbeam.algorithms.type_inference import UNKNOWN, label_beside
from dpbeam.descriptors import storage
from dpbeam.descriptors.binned_columns import NumberColumn
from dpbeam.descriptors.category_column import CategoryColumn
from dpbeam.descriptors.column import Column
from dpbeam.descriptors.column_spec import MOMENTS
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.privacy.accountant import Grant
from dpbeam.privacy.curator import SHAVE, Curator
from dpbeam.privacy.ledger import Receipt
from dpbeam.privacy.randomness import Key
from dpbeam.privacy.thresholding import Threshold

WEIGHT = 64
"""Of a person who backs one value."""
_LEAST_ROWS_A_VALUE = 10
NEGLIGIBLE_SHARE = 0.0005
"""There is no second search if the first finds every value with this share of the rows."""


def may_be_searched(question: Question) -> bool:
    """Whether the column may turn out to be a list of values that nobody declared."""
    spec = question.spec
    unbounded = spec.min is None and spec.max is None
    return question.needs_values and unbounded and spec.type not in MOMENTS


def worth_searching(question: Question, column: Column, distinct: float, rows: int) -> bool:
    """A column of near-unique values has nothing to find, and would dilute every row."""
    is_list = isinstance(column, CategoryColumn) or (
        isinstance(column, NumberColumn) and column.listed
    )
    return may_be_searched(question) and is_list and distinct < rows / _LEAST_ROWS_A_VALUE


def lacking(column: Column, texts: pa.Array) -> np.ndarray:
    """Which of these cells hold a value that `column` has no code for."""
    lengths = pc.binary_length(texts).fill_null(MAX_VALUE_BYTES + 1).to_numpy()
    lost = np.isin(column.encode(texts)[0], list(column.attributes[0].lost))
    return lost & (lengths <= MAX_VALUE_BYTES)


def with_values(column: CategoryColumn, found: tuple[str, ...]) -> CategoryColumn:
    if column.ignore_case:  # the commonest spelling of each stands for the rest
        found = tuple({value.lower(): value for value in reversed(found)}.values())
    values = (*column.values, *sorted(found[: MAX_VALUES - len(column.values)]))
    unknown = label_beside(values) if column.unknown == UNKNOWN else column.unknown
    return replace(column, values=values, unknown=unknown)


def _with_codes(column: NumberColumn, found: Mapping[str, float]) -> NumberColumn:
    """The commonest get a bin each, while there is room. The others join a neighbour's."""
    scale = column.scale
    points = scale.lattice.nearest(column.read_amounts(pa.array(list(found), pa.string())))
    rows = {low: weight for low, _, weight in scale.pieces}
    new = {p: n for p, n in zip(points.tolist(), found.values(), strict=True) if math.isfinite(p)}
    apart = [point for point in new if point not in rows][: max(MAX_LISTED - len(scale), 0)]
    pieces = tuple((point, point, weight) for point, weight in sorted((new | rows).items()))
    least, greatest = pieces[0][0], pieces[-1][0]
    edges = (least, *sorted({*scale.edges, *apart})[1:])
    ends = {"minimum": min(least, scale.minimum), "maximum": max(greatest, scale.maximum)}
    return replace(column, scale=replace(scale, edges=edges, pieces=pieces, **ends))  # type: ignore[arg-type]


def threshold_for(grant: Grant, searched: int, columns: int) -> Threshold:
    """Its counts are in units of 1/WEIGHT rows."""
    return Threshold(
        grant.name,
        "rarer values",
        rho=grant.rho * math.sqrt(searched / columns) * SHAVE,
        delta=grant.delta,
        groups=1,
        weight=WEIGHT,
        values=searched,
    )


@dataclass(frozen=True)
class Search:
    """The stage's public plan. It searches the columns that the descriptor's screening names."""

    descriptor: DatasetDescriptor
    grant: Grant

    @property
    def columns(self) -> list[Column]:
        assert self.descriptor.screening
        return [c for c in self.descriptor.columns if c.name in self.descriptor.screening.searched]

    def thresholds(self) -> dict[int, Threshold]:
        if not (searched := len(self.columns)):
            return {}
        return {VALUES: threshold_for(self.grant, searched, len(self.descriptor.columns))}

    def count(self, batch: pa.RecordBatch) -> pa.Table:
        """An exact tally. All columns are one group, so each text is led by its column's number."""
        cells, lacked = [], np.zeros(batch.num_rows, np.int64)
        for column in self.columns:
            own = storage.column_of(batch, column.name)
            texts, places = storage.distinct_cells(own, trim=column.stored is None)
            rows = np.flatnonzero(lacking(column, texts).take(places))
            cells.append((texts, places[rows], rows))
            lacked[rows] += 1
        weights, groups = (WEIGHT / np.sqrt(lacked.clip(1))).astype(np.int64), []
        for number, (texts, places, rows) in enumerate(cells):
            totals = np.bincount(places, weights[rows], len(texts)).astype(np.int64)
            groups.append((0, VALUES, pc.binary_join_element_wise(str(number), texts, ":"), totals))
        return make_tally(groups)

    def learn(
        self, selections: Mapping[tuple[int, int], ExactSelection], key: Key
    ) -> tuple[DatasetDescriptor, Receipt]:
        """`selections` have passed `thresholds()` under `key`."""
        descriptor, screening = self.descriptor, self.descriptor.screening
        assert screening
        curator = Curator(self.grant.plus(screening.spare), key)
        for threshold in self.thresholds().values():
            curator.charge(threshold.step)
        found: list[dict[str, float]] = [{} for _ in self.columns]
        selection = selections.get((0, VALUES), ExactSelection())
        for text, noisy in zip(selection.texts, selection.noisy, strict=True):
            number, _, value = text.partition(":")
            found[int(number)][value] = round(noisy / WEIGHT, 3)
        columns = {column.name: column for column in descriptor.columns}
        for column, values in zip(self.columns, found, strict=True):
            if isinstance(column, CategoryColumn):
                columns[column.name] = with_values(column, tuple(values))
            elif isinstance(column, NumberColumn):
                columns[column.name] = _with_codes(column, values)
        screening = screening.after(curator)
        descriptor = replace(descriptor, columns=tuple(columns.values()), screening=screening)
        return descriptor, curator.receipt(order=1)
