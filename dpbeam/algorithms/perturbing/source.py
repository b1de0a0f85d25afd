"""The original's calibration, for comparison. It gives no guarantee.

Its noise has the scale (range / rows) / ε, which would protect a mean, and single rows are
released. Ranges, clusters and mutual information are read without noise, and labels are untouched.
"""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.cluster.vq import vq

from dpbeam.algorithms.perturbing import splitting
from dpbeam.algorithms.perturbing.settings import PerturbationConfig
from dpbeam.descriptors import storage
from dpbeam.descriptors.column_spec import NUMBERS
from dpbeam.descriptors.columns.base import AsText
from dpbeam.descriptors.header import Field, Header
from dpbeam.descriptors.parsing.cells import Cells
from dpbeam.privacy.ledger import Ledger
from dpbeam.privacy.randomizers import RowStreams, unproved_noise
from dpbeam.privacy.randomness import Key

WARNING = (
    "The source calibration protects nobody. Its noise is about 1/rows of what its ε needs, and "
    "the label gets none. Use it for comparison only, and do not share the output."
)
_SAMPLE_ROWS, _SAMPLE_CELLS = 50_000, 4_000_000
_NUMERIC_SHARE = 0.9
_INFORMATION_BINS = 16
_GAUSSIAN_SCALE = math.sqrt(2 * math.log(1.25))  # the usual calibration, with δ = 1
_LARGEST = 1e150


def _plain_type(field: Field) -> pa.DataType:
    stored = field.stored
    if stored is None or storage.is_text(stored) or pa.types.is_null(stored):
        return pa.string()
    return pa.binary() if stored == pa.binary_view() else storage.value_type(stored)


def _prepare(fields: Sequence[Field], batch: pa.RecordBatch) -> pa.RecordBatch:
    columns = [storage.column_of(batch, field.name) for field in fields]
    plain = [
        getattr(c, "storage", c).cast(_plain_type(f)) for c, f in zip(columns, fields, strict=True)
    ]
    return pa.record_batch(plain, [field.name for field in fields])


def _numbers(cells: pa.Array, mark: str) -> np.ndarray:
    if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
        values = cells.to_numpy(zero_copy_only=False).astype(float)
    else:
        texts, places = storage.distinct_cells(cells, trim=True)
        values = Cells(texts).quantity(mark).take(places)
    return np.where(np.abs(values) < _LARGEST, values, np.nan)


class _Feature(NamedTuple):
    """A column as numbers. As in the original, a category is its place among the sorted values."""

    name: str
    mark: str
    values: pa.Array | None

    @classmethod
    def of(cls, name: str, cells: pa.Array, declared: str | None) -> "_Feature":
        texts, places = storage.distinct_cells(cells, trim=True)
        filled = texts.is_valid().to_numpy(zero_copy_only=False).take(places).sum()
        read = {mark: np.isfinite(_numbers(cells, mark)).sum() for mark in ".,"}
        mark = max(read, key=read.__getitem__)
        if declared in NUMBERS or (not declared and read[mark] > _NUMERIC_SHARE * filled):
            return cls(name, mark, None)
        return cls(name, mark, pc.unique(cells).drop_null().sort())

    def read(self, cells: pa.Array) -> np.ndarray:
        if self.values is None:
            return _numbers(cells, self.mark)
        return pc.index_in(cells, self.values).to_numpy(zero_copy_only=False).astype(float)

    def write(self, noisy: np.ndarray, cells: pa.Array) -> pa.Array:
        if self.values is None:
            return pa.array(noisy, from_pandas=True)
        places = pa.array(np.rint(noisy).clip(0, len(self.values) - 1), from_pandas=True)
        return pc.coalesce(self.values.take(places.cast(pa.int64())), cells)


def _read(features: Sequence[_Feature], batch: pa.RecordBatch) -> np.ndarray:
    return np.transpose([feature.read(batch[feature.name]) for feature in features])


def _ranges(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's least value and its range, or zeros if it has no value."""
    low, high = (f.reduce(matrix, initial=np.nan) for f in (np.fmin, np.fmax))
    return np.nan_to_num(low), np.nan_to_num(high - low)


def _scaled(matrix: np.ndarray, low: np.ndarray, span: np.ndarray) -> np.ndarray:
    return np.nan_to_num((matrix - low) / np.maximum(span, 1 / _LARGEST), nan=0.5).clip(0, 1)


def _coarse(values: np.ndarray) -> np.ndarray:
    distinct, places = np.unique(values, return_inverse=True)
    if len(distinct) <= _INFORMATION_BINS:
        return places
    return np.searchsorted(np.sort(places), places) * _INFORMATION_BINS // len(values)


@dataclass(frozen=True, repr=False)
class SourcePlan:
    fields: tuple[Field, ...]
    label: str
    features: tuple[_Feature, ...]
    box: tuple[np.ndarray, np.ndarray]
    centres: np.ndarray
    budgets: np.ndarray
    """By cluster and feature, as is `scales`."""
    scales: np.ndarray
    gaussian: bool
    rows: int

    @property
    def epsilons(self) -> dict[str, tuple[float, ...]]:
        return {
            f.name: tuple(own)
            for f, own in zip(self.features, self.budgets.T.tolist(), strict=True)
        }

    @property
    def schema(self) -> pa.Schema:
        numbers = {feature.name for feature in self.features if feature.values is None}
        return pa.schema(
            {f.name: pa.float64() if f.name in numbers else _plain_type(f) for f in self.fields}
        )

    def prepare(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return _prepare(self.fields, batch)

    def randomize(self, prepared: pa.RecordBatch, streams: RowStreams) -> pa.RecordBatch:
        matrix = _read(self.features, prepared)
        scales = self.scales[vq(_scaled(matrix, *self.box), self.centres)[0]]
        columns = dict(zip(prepared.schema.names, prepared.columns, strict=True))
        for feature, values, scale in zip(self.features, matrix.T, scales.T, strict=True):
            noise = unproved_noise(streams.words("cell", feature.name), self.gaussian)
            columns[feature.name] = feature.write(values + scale * noise, columns[feature.name])
        return pa.record_batch(columns)

    def decode(
        self, randomized: pa.RecordBatch, key: Key, first_row: int, as_text: AsText
    ) -> pa.RecordBatch:
        return randomized

    def without_label(self) -> "SourcePlan":
        fields = tuple(field for field in self.fields if field.name != self.label)
        return dataclasses.replace(self, fields=fields)


class ExactSample(NamedTuple):
    """The rows that drew the smallest lots: an even sample, or all of a small table."""

    rows: int
    lots: np.ndarray
    cells: pa.RecordBatch


@dataclass(frozen=True)
class SourceCalibration:
    header: Header
    label: str
    settings: PerturbationConfig

    def prepare(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return _prepare(self.header.fields, batch)

    @staticmethod
    def merge(parts: Sequence[ExactSample]) -> ExactSample:
        lots = np.concatenate([part.lots for part in parts])
        cells = pa.concat_batches([part.cells for part in parts])
        kept = np.argsort(lots)[: min(_SAMPLE_ROWS, _SAMPLE_CELLS // cells.num_columns)]
        return ExactSample(sum(part.rows for part in parts), lots[kept], cells.take(kept))

    def summarize(self, prepared: pa.RecordBatch, streams: RowStreams) -> ExactSample:
        return self.merge([ExactSample(len(prepared), streams.words("sample"), prepared)])

    def _split(self, points: np.ndarray, labels: np.ndarray) -> splitting.Split:
        information = [splitting.sample_information(_coarse(own), labels) for own in points.T]
        centred = points - points.sum(0) / max(len(points), 1)
        correlations = splitting.pearson(centred.T @ centred) * np.outer(
            *[_ranges(points)[1] > 0] * 2
        )
        return splitting.split_epsilon(np.array(information), correlations, self.settings)

    def plan(self, exact: ExactSample | None, key: Key) -> tuple[SourcePlan, Ledger]:
        fields, settings = self.header.fields, self.settings
        empty = pa.RecordBatch.from_pylist([], pa.schema({f.name: _plain_type(f) for f in fields}))
        rows, sample = (exact.rows, exact.cells) if exact else (0, empty)
        label, *features = (
            _Feature.of(name, sample[name], settings.schema.spec(name).type)
            for name in dict.fromkeys([self.label, *self.header.names])
        )
        matrix, labels = _read(features, sample), _coarse(label.read(sample[self.label]))
        box = _ranges(matrix)
        points = _scaled(matrix, *box)
        centres = splitting.find_centres(points, key.generator("clusters"))
        clusters, gaussian = vq(points, centres)[0], settings.noise_type == "gaussian"
        budgets, scales = [], []
        for inside in (clusters == cluster for cluster in range(len(centres))):
            split = self._split(points[inside], labels[inside])
            size = max(inside.sum() * rows / max(len(sample), 1), 1)
            budgets.append(settings.epsilon * split.shares)
            scales.append(_ranges(matrix[inside])[1] / size / budgets[-1] * split.factors)
        plan = SourcePlan(
            fields,
            self.label,
            tuple(features),
            box,
            centres,
            np.array(budgets),
            np.array(scales) * (_GAUSSIAN_SCALE if gaussian else 1),
            gaussian,
            rows,
        )
        names = ("calibration", "mi_weight", "correlation_threshold", "noise_type", "favor")
        used = {name: getattr(settings, name) for name in names}
        return plan, Ledger(
            guarantee="none",
            epsilon=None,
            delta=None,
            unit="nobody",
            statement="The noise is the original's, which does not give the ε that it names.",
            parameters={"label": self.label, "nominal_epsilon": settings.epsilon, **used},
            seeded=settings.seed is not None,
            assumed_public=("the whole table",),
            warnings=(WARNING,),
            steps=(),
            key_tag=key.tag,
        )
