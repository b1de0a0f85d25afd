"""A sample of whole people: those whose ids have the lowest hashes.

It is an Arrow table, sorted by person and time. Each scored cell is 64 bits, which are the same for
the same value. Read as a float they are its amount, or NaN if it has none.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpbeam.descriptors import storage
from dpbeam.descriptors.header import Header
from dpbeam.evaluation.bins import ColumnBins
from dpbeam.evaluation.plan import Plan, Request
from dpbeam.evaluation.timeline import times_of
from dpbeam.formats.limits import MAX_RECORD_BYTES
from dpbeam.privacy.bounding import partition
from dpbeam.privacy.hashing import firsts, hash_texts, ranks_in_runs, scramble

PERSON, TIME, LENGTH = "\x1fperson", "\x1ftime", "\x1flength"
"""A person's `LENGTH`s sum to their rows in the whole table, though not all may be held."""
_NAN = np.uint64(0x7FF8 << 48)


def lowest(samples: Iterable[pa.Table], request: Request) -> pa.Table:
    """The people who start within the limit of rows, each cut to their earliest rows.

    More rows only push a person further back, so one who is dropped from a part is dropped from the
    whole. The result is then the same however the parts were grouped, but for the order of rows at
    one time, and which of them a person keeps at the time where they are cut.
    """
    table = pa.concat_tables(samples)
    keys = [(name, "ascending") for name in (PERSON, TIME) if name in table.column_names]
    order = pc.sort_indices(table, keys).to_numpy()
    is_first = firsts(table[PERSON].to_numpy()[order])
    lengths = np.zeros(len(order), np.int64)
    lengths[is_first] = np.add.reduceat(table[LENGTH].to_numpy()[order], np.flatnonzero(is_first))
    ranks = ranks_in_runs(is_first)
    held = np.flatnonzero(ranks < request.rows_a_person)
    held = held[np.arange(len(held)) - ranks[held] < request.history_rows]
    kept = table.drop_columns(LENGTH).take(order[held])
    return kept.append_column(LENGTH, pa.array(lengths[held]))


def _bits(bins: ColumnBins, cells: pa.Array, typed: bool) -> np.ndarray:
    hashes = bins.read(cells, typed, hashed=True).hashes
    assert hashes is not None
    return np.where(np.isfinite(bins.amounts(cells, typed)), hashes, scramble(hashes) | _NAN)


class PersonSampler:
    """Samples the batches of one bundle."""

    def __init__(self, plan: Plan, header: Header) -> None:
        self._plan, request = plan, plan.request
        self._typed = {field.name: not storage.is_text(field.stored) for field in header.fields}
        self._names = [*request.history_keys, *request.followed]
        self._parts: list[pa.Table] = []
        self._highest = np.uint64(np.iinfo(np.uint64).max)

    def _read(self, batch: pa.RecordBatch) -> pa.Table:
        plan, request = self._plan, self._plan.request
        ids, places = storage.distinct_cells(batch[request.unit.person_id], trim=True)
        people = scramble(hash_texts(ids.fill_null(""), MAX_RECORD_BYTES)).take(places)
        batch, people = batch.filter(wanted := people <= self._highest), people[wanted]
        columns = {PERSON: people}
        if not len(batch):
            return pa.table(columns)
        if order := plan.order:
            columns[TIME] = times_of(order, batch[order.name], self._typed[order.name])
        followed = set(request.followed)
        for bins in (bins for bins in plan.bins if bins.name in followed):
            columns[bins.name] = _bits(bins, batch[bins.name], self._typed[bins.name])
        return pa.table(columns | {LENGTH: np.ones(len(batch), np.int64)}).drop_null()

    def add(self, batch: pa.RecordBatch) -> None:
        request = self._plan.request
        with_ids = partition(request.unit, batch, self._names, buckets=1)
        self._parts += filter(len, (self._read(rows) for _, rows in with_ids))
        if sum(map(len, self._parts)) > 2 * request.history_rows:
            self._parts = [sample := lowest(self._parts, request)]
            if len(sample) >= request.history_rows:
                self._highest = np.uint64(sample[PERSON][-1].as_py())

    def sample(self) -> pa.Table | None:
        return lowest(self._parts, self._plan.request) if self._parts else None
