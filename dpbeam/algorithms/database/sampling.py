"""A database's rows, shard by shard. This is post-processing, and costs nothing."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from dpbeam.algorithms.database.drawing import Drawing
from dpbeam.algorithms.database.passes import Database
from dpbeam.algorithms.database.public import PublicTable
from dpbeam.algorithms.database.tables import RelatedTable
from dpbeam.algorithms.database.writing import batch_of
from dpbeam.algorithms.discovery.size_check import NoisyRows
from dpbeam.algorithms.synthesis.sampling import Sampler, Shard, shard_rows
from dpbeam.descriptors.columns.base import AsText
from dpbeam.descriptors.relational.context import count_field
from dpbeam.descriptors.relational.schema import RelationalSchema
from dpbeam.privacy.randomness import Key

AsTexts = AsText | Mapping[str, AsText]
"""For all tables, or for each."""


def as_text_of(as_text: AsTexts, name: str) -> AsText:
    return as_text.get(name, False) if isinstance(as_text, Mapping) else as_text


@dataclass(frozen=True, repr=False)
class DatabaseSampler:
    schema: RelationalSchema
    public: Mapping[str, PublicTable]
    tables: Mapping[str, RelatedTable]
    units: int
    """By a noisy count."""

    @classmethod
    def of(cls, database: Database) -> "DatabaseSampler":
        tables = {name: RelatedTable.of(state) for name, state in database.states.items()}
        root = tables[database.schema.unit].sampler
        units = root.rows if root else database.states[database.schema.unit][NoisyRows]
        own = {
            n: replace(t, header=t.header.published()) for n, t in database.schema.tables.items()
        }
        return cls(replace(database.schema, tables=own), database.public, tables, int(units))

    @property
    def mean_rows(self) -> dict[str, float]:
        """About how many a unit has in each table."""
        means = {self.schema.unit: 1.0}
        for table in (own for own in self.schema.private if own.parent):
            assert table.parent
            parent = self.tables[table.parent.table].model.compression.descriptor
            column = parent.by_name[count_field(table).name].binned
            assert column
            lows, highs, weights = column.pieces
            mean = np.average(lows + highs, weights=weights + 1e-9) / 2
            means[table.name] = means[table.parent.table] * float(mean)
        return means

    def shards(self, rows: int | None) -> Iterator[Shard]:
        """Of whole units, and at least one."""
        units = self.units if rows is None else rows
        loads = (
            mean / shard_rows(len(self.schema.tables[name].header.fields))
            for name, mean in self.mean_rows.items()
        )
        count = max(min(math.ceil(units * max(loads)), units), 1)
        for number in range(count):
            yield Shard(number, count, units * number // count, units * (number + 1) // count)

    def drawing(self, shard: Shard, key: Key) -> Drawing:
        rng, units = Sampler.generator(shard, key), shard.stop - shard.start
        drawing = Drawing(self.schema, self.public, units, rng, fits=shard.of == 1)
        for table in self.schema.private:
            drawing.add(table, self.tables[table.name])
        return drawing

    def draw(self, shard: Shard, key: Key, as_text: AsTexts) -> dict[str, pa.RecordBatch]:
        """Its rows of each private table."""
        drawing = self.drawing(shard, key)
        written = {name: own.rows for name, own in self.public.items()}
        for table in self.schema.private:
            sampler, spelling = self.tables[table.name].sampler, as_text_of(as_text, table.name)
            columns = sampler.descriptor.by_name if sampler else {}
            written[table.name] = batch_of(drawing, table, columns, written, shard, spelling)
        return {table.name: written[table.name] for table in self.schema.private}

    def whole(self, rows: int | None, key: Key, as_text: AsTexts = False) -> dict[str, pa.Table]:
        """Every table, the public ones too."""
        shards = [self.draw(shard, key, as_text) for shard in self.shards(rows)]
        public = {name: pa.table(own.rows) for name, own in self.public.items()}
        return public | {n: pa.Table.from_batches([own[n] for own in shards]) for n in shards[0]}
