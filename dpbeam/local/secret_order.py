"""Shuffles a stored table for classic mode, whose rows leave in about the order that they enter."""

import tempfile
from collections.abc import Iterable, Iterator

import numpy as np

from dpbeam.algorithms.anonymizing.classic_noise import TAPE, Tape
from dpbeam.algorithms.anonymizing.classic_plan import ClassicPlan
from dpbeam.algorithms.perturbing import shuffling
from dpbeam.formats.feeds import Arrival
from dpbeam.formats.files import explained
from dpbeam.privacy.randomness import Key, Lanes

_BUCKETS = 64
_MEMORY_BYTES = 64 << 20


def _sort_keys(lanes: Lanes) -> np.ndarray:
    return lanes.below(2**63, np.arange(len(lanes))).astype(np.uint64) << np.uint64(1)


def in_secret_order(
    arrivals: Iterable[Arrival],
    plan: ClassicPlan,
    key: Key,
    shard: int = 0,
    memory_bytes: int = _MEMORY_BYTES,
) -> Iterator[Arrival]:
    """The same rows, with each person's together if they are to share a group.

    Beyond `memory_bytes`, unless that is 0, they wait in a temporary file that has no name.
    """
    by_row, rows = Tape(lambda n: _sort_keys(key.lanes(TAPE, "castle", "order", shard, n))), 0
    buckets: list[list[tuple[int, int]]] = [[] for _ in range(_BUCKETS)]
    with tempfile.SpooledTemporaryFile(memory_bytes) as spool:
        for batch, malformed, _ in arrivals:
            yield Arrival(None, malformed)
            if not batch:
                continue
            batch = plan.conformed(batch)
            if plan.one_group and (people := plan.roles.people(batch)) is not None:
                coded = people.fill_null("").cast("binary").dictionary_encode()
                lanes = key.lanes_by_value(coded.dictionary.to_pylist(), "castle", "order")
                sort_keys = _sort_keys(lanes)[coded.indices.to_numpy()]
            else:
                sort_keys = by_row.read(rows, len(batch))
            rows += len(batch)
            with explained("write a temporary file in", tempfile.gettempdir()):
                for bucket, part in shuffling.deal([shuffling.Lots(sort_keys, batch)], _BUCKETS):
                    buckets[bucket].append((spool.tell(), spool.write(part.to_bytes())))
        for places in buckets:
            parts = []
            for offset, size in places:
                spool.seek(offset)
                parts.append(shuffling.Lots.from_bytes(spool.read(size), plan.input_schema))
            yield Arrival(shuffling.in_order(parts, plan.input_schema), share=1 / _BUCKETS)
