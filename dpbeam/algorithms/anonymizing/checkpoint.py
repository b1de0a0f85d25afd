"""The stored form of a classic stream's state, and how version 1 of it is upgraded."""

import base64
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

FORMAT, VERSION = "dpbeam.stream_state", 2


@dataclass
class Counts:
    """The running totals behind `Measures`. With no defaults, a state that lacks one is refused."""

    rows: int
    malformed: int
    sampled_out: int
    unreadable_cells: int
    published: int
    groups: int
    delays: int
    max_delay: int


@dataclass
class Cursor:
    """How far a stream has come. It holds no cell, as pydantic's errors quote what they refuse."""

    counts: Counts = field(default_factory=lambda: Counts(*(0 for _ in Counts.__annotations__)))
    choices: int = 0
    """How many random choices were drawn."""
    entered: int = 0
    """How many rows went to the clusters."""
    arrivals: list[tuple[float, int]] = field(default_factory=list)
    """For each batch that may have rows waiting: when it came, and the position after it."""


def packed(batch: pa.RecordBatch) -> str:
    return base64.b64encode(batch.serialize()).decode()


def unpacked(text: str, schema: pa.Schema) -> pa.RecordBatch:
    return pa.ipc.read_record_batch(pa.py_buffer(base64.b64decode(text)), schema)


def upgrade(fields: dict[str, Any], sensitive: list[str | None], one_group: bool) -> None:
    """From version 1, which kept no record of whom it had published.

    Its groups and tuples counted any text towards l, so `sensitive` gives each carried row's value.
    """
    castle = fields["castle"]
    entered = castle["counts"][0] if castle else 0
    rows = range(entered - len(sensitive), entered)
    fields |= {"entered": entered, "carried_rows": rows, "people_published": 0, "homes": []}
    if not castle:
        return
    values = dict(zip(rows, sensitive, strict=True))
    points = sorted(point for _, own in castle["open"] for point in own)
    firsts = {point[1]: point for point in reversed(points)}
    for point in points:
        position, _, _, numbers, words = point
        point[2:] = values[position], numbers, words, numbers, position
    followers = [p for p in points if one_group and p is not firsts[p[1]]]
    clusters = [(box, [p for p in own if p not in followers]) for box, own in castle["open"]]
    castle["counts"].append(0)
    castle |= {"open": [c for c in clusters if c[1]], "followers": followers, "reusable": []}
