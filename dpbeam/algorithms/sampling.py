"""Stage 5: rows from a fitted model, shard by shard. This is post-processing, and costs nothing."""

import numbers
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from dpbeam.algorithms.compression import Compression
from dpbeam.algorithms.graphical_model import GraphicalModel
from dpbeam.algorithms.marginals import Measurement, estimate_total
from dpbeam.descriptors.column import AsText
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.errors import UserError
from dpbeam.privacy.randomness import Key

_SHARD_ROWS, _SHARD_CELLS = 200_000, 4_000_000


class Shard(NamedTuple):
    """Rows `start` to `stop` of the output: part `number` of `of`."""

    number: int
    of: int
    start: int
    stop: int


def check_rows(rows: int | None) -> None:
    if rows is not None and not (isinstance(rows, numbers.Integral) and rows >= 0):
        raise UserError(
            f"rows must be a whole number, 0 or more, not {rows!r}. Leave it out for about as many "
            "as the input has."
        )


class Model:
    """What a synthesis learnt. It holds nothing exact, and is as safe to publish as the rows."""

    def __init__(
        self, compression: Compression, graph: GraphicalModel, measurements: tuple[Measurement, ...]
    ) -> None:
        self._compression, self._graph, self._measurements = compression, graph, measurements

    @property
    def descriptor(self) -> DatasetDescriptor:
        return self._compression.descriptor

    @property
    def rows(self) -> int:
        """The noisy count of the input's rows."""
        return max(0, round(estimate_total(self._measurements)))

    def sample(self, rows: int | None = None, *, seed: int | None = None) -> pa.Table:
        """Draw more rows, at no cost in budget."""
        check_rows(rows)
        return draw_table(self, rows, Key.draw(seed))

    def to_mbi(self) -> Any:
        """The model as an `mbi.MarkovRandomField`, over the compressed codes."""
        from dpbeam.algorithms import mbi_bridge

        return mbi_bridge.to_markov_random_field(self._graph, list(self._compression.domain))


def key_tag_of(model: Model) -> str:
    return model._compression.key_tag


def plan_shards(model: Model, rows: int | None) -> Iterator[Shard]:
    """At least one. Their sizes follow the row count and the width alone, never the workers."""
    rows = model.rows if rows is None else rows
    largest = min(_SHARD_ROWS, _SHARD_CELLS // len(model.descriptor.columns))
    count = max(1, -(-rows // largest))
    for number in range(count):
        yield Shard(number, count, rows * number // count, rows * (number + 1) // count)


def draw_shard(model: Model, shard: Shard, key: Key, as_text: AsText) -> pa.RecordBatch:
    if shard.start == shard.stop:
        return pa.RecordBatch.from_pylist([], model.descriptor.output_schema(as_text))
    rng = key.generator("rows", shard.number)
    codes = model._compression.uncompress(model._graph.sample(shard.stop - shard.start, rng), rng)
    return model.descriptor.decode(codes, rng, as_text=as_text, first_row=shard.start)


def draw_table(model: Model, rows: int | None, key: Key, as_text: AsText = False) -> pa.Table:
    return pa.Table.from_batches(
        [draw_shard(model, s, key, as_text) for s in plan_shards(model, rows)]
    )
