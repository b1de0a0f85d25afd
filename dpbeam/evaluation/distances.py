"""Mean total variation distance (TVD) over the 1-, 2- and 3-way marginals."""

import itertools
import math
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dpbeam.algorithms.marginals import Clique, MarginalTable, cells_of
from dpbeam.algorithms.survey import questions_for
from dpbeam.descriptors import storage
from dpbeam.descriptors.header import Header
from dpbeam.descriptors.schema import Schema
from dpbeam.errors import UserError
from dpbeam.evaluation.bins import ColumnBins

MAX_MARGINALS = 20_000
"""Of one order. Past this, a fixed random choice of them is scored."""
_SAMPLE_CELLS = 4_000_000
_CELLS_AT_ONCE = 16_000_000


class Table(NamedTuple):
    name: str
    header: Header
    batches: Callable[[list[str]], Iterable[pa.RecordBatch]]


def _sample(table: Table, names: list[str]) -> pa.Table:
    """All rows, or an even thinning of a table too large for that."""
    rng = np.random.default_rng(0)
    kept: list[pa.RecordBatch] = []
    share = 1.0
    for batch in table.batches(names):
        kept.append(batch.filter(rng.random(len(batch)) < share))
        if sum(map(len, kept)) * len(names) > 2 * _SAMPLE_CELLS:
            kept, share = [b.filter(rng.random(len(b)) < 0.5) for b in kept], share / 2
    if not sum(map(len, kept)):
        raise UserError(f"{table.name} has no rows, so there is nothing to compare.")
    texts = [[storage.distinct_cells(c, trim=True) for c in batch.columns] for batch in kept]
    return pa.Table.from_batches(
        [pa.record_batch([t.take(p) for t, p in row], names) for row in texts]
    )


class _Codes:
    """A table's bins, a byte a cell, in a nameless temporary file."""

    def __init__(self, table: Table, bins: dict[str, ColumnBins]) -> None:
        self.file, self._lengths, self._width = tempfile.TemporaryFile(), [], len(bins)  # noqa: SIM115
        typed = {field.name: not storage.is_text(field.stored) for field in table.header.fields}
        for batch in table.batches(list(bins)):
            self._lengths.append(len(batch))
            self.file.writelines(bins[n].codes(batch.column(n), typed[n]).tobytes() for n in bins)
        self.rows = sum(self._lengths)
        if not self.rows:
            raise UserError(f"{table.name} has no rows, so there is nothing to compare.")

    def shares(self, marginals: MarginalTable) -> np.ndarray:
        self.file.seek(0)
        counts = np.zeros(marginals.length, np.int64)
        for rows in self._lengths:
            block = np.frombuffer(self.file.read(rows * self._width), np.uint8)
            marginals.count(list(block.reshape(self._width, rows)), counts)
        return counts / self.rows


def _cliques(width: int, order: int) -> list[Clique]:
    if math.comb(width, order) <= MAX_MARGINALS:
        return list(itertools.combinations(range(width), order))
    rng, chosen = np.random.default_rng(0), set[Clique]()
    while len(chosen) < MAX_MARGINALS:
        chosen.add(tuple(sorted(rng.choice(width, order, replace=False).tolist())))
    return sorted(chosen)


def _distances(
    real: _Codes, synthetic: _Codes, sizes: list[int], cliques: list[Clique]
) -> Iterator[float]:
    running = np.cumsum([cells_of(clique, sizes) for clique in cliques]) // _CELLS_AT_ONCE
    for _, group in itertools.groupby(zip(running, cliques, strict=True), lambda pair: pair[0]):
        table = MarginalTable(sizes, [clique for _, clique in group])
        yield from (
            table.sum_each(np.abs(real.shares(table) - synthetic.shares(table))) / 2
        ).tolist()


def compare(real: Table, synthetic: Table, schema: Schema) -> dict[str, Any]:
    """The scores, as `dpbeam evaluate --json` prints them. Only the synthetic columns count."""
    real.header.check_names(synthetic.header.names, synthetic.name)
    ids = [name for name, spec in schema.columns.items() if spec.type == "id"]
    header = schema.select(real.header, synthetic.header.select().names, ids)
    sample = _sample(real, header.names)
    bins = {
        q.field.name: ColumnBins(q, sample.column(q.field.name).combine_chunks(), header.separator)
        for q in questions_for(header, schema)
    }
    sizes = [column.size for column in bins.values()]
    codes = _Codes(real, bins), _Codes(synthetic, bins)
    with codes[0].file, codes[1].file:
        by_order = {k: list(_distances(*codes, sizes, _cliques(len(sizes), k))) for k in (1, 2, 3)}
    return {
        "private": False,
        "rows": {"real": codes[0].rows, "synthetic": codes[1].rows},
        "tvd": {f"{k}-way": float(np.mean(d)) if d else None for k, d in by_order.items()},
        "marginals": {f"{k}-way": len(d) for k, d in by_order.items()},
        "columns": dict(zip(bins, by_order[1], strict=True)),
    }
