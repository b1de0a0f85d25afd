"""Rows from noisy histograms, shard by shard. This is post-processing, and costs nothing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpbeam.algorithms.discovery.contributions import Contributions
from dpbeam.algorithms.histograms.shapes import SIZE
from dpbeam.algorithms.limits import MAX_ROWS_IN_MEMORY, check_rows
from dpbeam.algorithms.synthesis.sampling import Shard, shard_rows
from dpbeam.descriptors.columns.base import AsText, Column
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.drawing import Chooser
from dpbeam.privacy.hashing import grouped
from dpbeam.privacy.randomness import Key
from dpbeam.privacy.statistics.sparse_marginals import Axes, Codes

EPSILON = "epsilon"
"""The column that tells the releases apart, if there are several."""
ELSEWHERE = -1


def _choose(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    return Chooser(weights, np.array([len(weights)])).choose(np.zeros(count, np.int64), rng)


@dataclass(frozen=True, repr=False)
class Ranking:
    """A Gaussian copula between some columns' cell and the rank of `by`."""

    follows: Axes
    by: str
    scores: np.ndarray
    """For each cell, the normal quantile of its rows' mean rank."""

    def reorder(
        self, drawn: Codes, codes: Codes, groups: np.ndarray, rng: np.random.Generator
    ) -> Codes:
        """The same draws, dealt out afresh within each group."""
        scores = self.scores[self.follows.pack(codes, len(groups))]
        # With this much scatter, a cell's rows get the mean rank that was measured.
        scatter = np.sqrt(max(1 - scores.var(), 0.01) / 2)
        by_score = np.argsort(scores + scatter * rng.standard_normal(len(groups)))
        by_rank = grouped(drawn[self.by], rng.permutation(len(groups)))
        source = np.empty(len(groups), np.int64)
        source[grouped(groups, by_score)] = grouped(groups, by_rank)
        return {name: column[source] for name, column in drawn.items()}


@dataclass(frozen=True, repr=False, kw_only=True)
class Histogram:
    """The cells that stood out from the noise, grouped by the values of the `given` columns.

    Each group ends in an option ELSEWHERE, for the rows that they leave. Those draw each column
    by itself, from `floor`. A last group, with that option alone, serves any other values.
    """

    per_person: bool
    given: Axes
    groups: np.ndarray
    chooser: Chooser
    options: Codes
    floor: dict[str, np.ndarray]
    ranking: Ranking | None = None
    sizing: Ranking | None = None
    """Deals out the numbers of rows to the people that this has drawn."""

    def draw(self, codes: Codes, count: int, rng: np.random.Generator) -> Codes:
        cells = self.given.pack(codes, count)
        groups = pc.index_in(cells, pa.array(self.groups)).fill_null(len(self.groups)).to_numpy()
        chosen = self.chooser.choose(groups, rng)
        drawn = {name: options.take(chosen) for name, options in self.options.items()}
        if len(rest := np.flatnonzero(next(iter(drawn.values())) == ELSEWHERE)):
            for name, weights in self.floor.items():
                drawn[name][rest] = _choose(weights, len(rest), rng)
        return self.ranking.reorder(drawn, codes, groups, rng) if self.ranking else drawn


@dataclass(frozen=True, repr=False, kw_only=True)
class Release:
    """The noisy histograms of one ε."""

    epsilon: float
    descriptor: DatasetDescriptor
    person: str | None
    sizes: Contributions
    histograms: tuple[Histogram, ...]


class Order(NamedTuple):
    """One shard to draw. `sizes` are its people's rows, or None if each row is a person."""

    shard: Shard
    release: int
    first_person: int
    sizes: np.ndarray | None


def _sizes(people: Contributions, rows: int, rng: np.random.Generator) -> np.ndarray:
    """People, until they have `rows` between them. The last may be cut short."""
    sizes, mean = np.zeros(0, np.int32), np.average(people.sizes, weights=people.weights)
    while (lacking := rows - sizes.sum()) > 0:
        more = _choose(people.weights, int(np.ceil(lacking / mean)), rng) + 1
        sizes = np.append(sizes, more.astype(np.int32))
    ends = np.cumsum(sizes).clip(max=rows)
    return np.trim_zeros(np.diff(ends, prepend=0)).astype(np.int32)


def _common_field(fields: Sequence[pa.Field]) -> pa.Field:
    """A field that holds each of these. Each ε learns a column's type, so they may disagree."""
    types = {field.type for field in fields}
    if len(types) > 1:
        values = {getattr(type, "value_type", type) for type in types}
        numeric = values == {pa.int64(), pa.float64()}
        types = values if len(values) == 1 else {pa.float64() if numeric else pa.string()}
    return pa.field(fields[0].name, types.pop(), any(field.nullable for field in fields))


class HistogramModel:
    """The noisy histograms of each ε. It holds nothing exact, and is as safe as the rows."""

    def __init__(self, releases: Sequence[Release]) -> None:
        self._releases = tuple(releases)

    def sample(self, rows: int | None = None, *, seed: int | None = None) -> pa.Table:
        """Draw more rows for each ε, at no cost in budget."""
        check_rows(rows, MAX_ROWS_IN_MEMORY)
        return draw_table(self, rows, Key.draw(seed))


def plan_orders(model: HistogramModel, rows: int | None, key: Key) -> Iterator[Order]:
    """The shards to draw, at least one for each ε. A person is never split between two."""
    largest = shard_rows(len(model._releases[0].descriptor.columns))
    totals = [release.sizes.rows if rows is None else rows for release in model._releases]
    counts = [max(1, -(-total // largest)) for total in totals]
    for place, release in enumerate(model._releases):
        total, count, people = totals[place], counts[place], 0
        for part in range(count):
            number = sum(counts[:place]) + part
            shard = Shard(number, sum(counts), total * part // count, total * (part + 1) // count)
            rng, length = key.generator("people", number), shard.stop - shard.start
            sizes = _sizes(release.sizes, length, rng) if release.person else None
            yield Order(shard, place, people, sizes)
            people += length if sizes is None else len(sizes)


def _output_schema(model: HistogramModel, as_text: AsText) -> pa.Schema:
    schemas = [release.descriptor.output_schema(as_text) for release in model._releases]
    fields = [_common_field(same) for same in zip(*schemas, strict=True)]
    return pa.schema([pa.field(EPSILON, pa.float64(), False)] * (len(schemas) > 1) + fields)


def draw_order(model: HistogramModel, order: Order, key: Key, as_text: AsText) -> pa.RecordBatch:
    release, shard = model._releases[order.release], order.shard
    schema = _output_schema(model, as_text)
    rows, rng = range(shard.start, shard.stop), key.generator("rows", shard.number)
    if not rows:
        return pa.RecordBatch.from_pylist([], schema)
    count = len(rows) if order.sizes is None else len(order.sizes)
    people = range(order.first_person, order.first_person + count)

    personal: Codes = {}
    for histogram in release.histograms:
        if histogram.per_person:
            personal |= histogram.draw(personal, len(people), rng)
    sizes = np.ones(count, int) if order.sizes is None else order.sizes
    if sizing := release.histograms[0].sizing:
        sizes = sizing.reorder({SIZE: sizes}, personal, np.zeros(count, int), rng)[SIZE]
    owners = np.repeat(np.arange(count), sizes)
    codes = {name: column[owners] for name, column in personal.items()}
    for histogram in release.histograms:
        if not histogram.per_person:
            codes |= histogram.draw(codes, len(rows), rng)

    def decode(column: Column) -> pa.Array:
        """A person's number is drawn from its bin once."""
        once = column.name in personal or column.name == release.person
        own = [(personal if once else codes)[attribute.name] for attribute in column.attributes]
        cells = column.decode(own, people if once else rows, rng, as_text)
        cells = cells.take(owners) if once else cells
        return cells.cast(schema.field(column.name).type, safe=False)

    columns = [decode(column) for column in release.descriptor.columns]
    if len(model._releases) > 1:
        columns.insert(0, pa.repeat(release.epsilon, len(rows)))
    return pa.record_batch(columns, schema=schema)


def draw_table(model: HistogramModel, rows: int | None, key: Key) -> pa.Table:
    orders = plan_orders(model, rows, key)
    return pa.Table.from_batches([draw_order(model, order, key, False) for order in orders])
