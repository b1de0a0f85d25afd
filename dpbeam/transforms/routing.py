"""What the two modes of Anonymize share: batches out of any elements, and a key kept in state."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.transforms import userstate, window
from apache_beam.utils.timestamp import Timestamp
from apache_beam.utils.windowed_value import WindowedValue

from dpbeam.algorithms.anonymizing.roles import Roles
from dpbeam.privacy.randomness import Key
from dpbeam.transforms.local_runner import Workspace
from dpbeam.transforms.tables import Batcher, Handle
from dpbeam.transforms.wiring import guarded

KEYED = beam.typehints.KV[int, beam.typehints.Any]
SECRET = beam.DoFn.StateParam(
    userstate.ReadModifyWriteStateSpec("secret", beam.coders.BytesCoder())
)
Keyed = tuple[int, Any]
Routed = Iterator[tuple[Keyed, float | None]]
"""Keyed elements, each with the time that it is to have, if not that of its rows."""


class Anonymized(NamedTuple):
    data: beam.PCollection
    ledger: beam.PCollection
    measures: beam.PCollection | None
    """(shard, Measures): final if the input is bounded, else as it runs. None in safe mode."""


class Route(beam.DoFn):
    """Turns elements of any form into batches, and has `cut` share them out."""

    def __init__(self, roles: Roles, cut: Callable[..., Routed], workspace: Workspace) -> None:
        self._fields, self._cut, self._workspace = roles.columns.fields, cut, workspace

    def start_bundle(self) -> None:
        self._batcher = Batcher(self._fields, self._workspace, "Reading the rows")
        self._times: list[float] = []
        self._malformed = 0
        self._earliest: Timestamp | None = None

    def _parsed(self, message: bytes | str | None) -> Mapping[str, Any] | None:
        try:
            row = json.loads(message or "", parse_float=self._as_spelt)
        except (ValueError, RecursionError):
            return None
        flat = isinstance(row, dict) and not any(
            isinstance(row.get(field.name), dict | list) for field in self._fields
        )
        return row if flat else None

    def _as_spelt(self, number: str) -> str | float:
        return float(number) if any(field.stored for field in self._fields) else number

    def _emit(self, batch: pa.RecordBatch | None, times: Any) -> Iterator[WindowedValue]:
        malformed, self._malformed = self._malformed, 0
        for keyed, at in self._cut(batch, times, malformed):
            stamp = self._earliest if at is None else Timestamp(at)
            yield window.GlobalWindows.windowed_value(keyed, stamp)

    def _emit_rows(self, batches: Iterable[pa.RecordBatch]) -> Iterator[WindowedValue]:
        for batch in batches:
            times, self._times = np.array(self._times), []
            yield from self._emit(batch, times)

    def process(self, element: Any, at: Any = beam.DoFn.TimestampParam) -> Iterator[Any]:
        self._earliest = at if self._earliest is None else min(at, self._earliest)
        if element is None or isinstance(element, bytes | str):
            element = self._parsed(element)
        with guarded():
            if element is None:
                self._malformed += 1
            elif isinstance(element, Handle | pa.RecordBatch | pa.Table):
                for batch in self._batcher.add(element):
                    yield from self._emit(batch, float(at))
            else:
                self._times.append(float(at))
                yield from self._emit_rows(self._batcher.add(element))

    def finish_bundle(self) -> Iterator[Any]:
        with guarded():
            yield from self._emit_rows(self._batcher.finish())
            if self._malformed:
                yield from self._emit(None, 0.0)


def key_in(secret: Any, seed: int | None) -> Key:
    """A worker draws it once, and each checkpoint carries it."""
    if not secret.read():
        secret.write(Key.draw(seed)._secret)
    return Key(secret.read())
