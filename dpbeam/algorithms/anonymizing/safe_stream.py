"""Safe mode in one process."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from dpbeam.algorithms.anonymizing.safe_counts import ExactWindowCounts
from dpbeam.algorithms.anonymizing.safe_plan import SafePlan
from dpbeam.privacy.randomness import Key

_HORIZON_SECONDS = 86_400
"""Rows from further ahead are dropped, so that wild times do not pile up for ever."""


class SafeStream:
    """Safe mode's anonymiser. Windows close by the caller's clock, never by a row's time.

    One row with a time far ahead could otherwise shut everyone else out of a window.
    """

    def __init__(self, plan: SafePlan, key: Key) -> None:
        self.plan, self._key = plan, key
        self._counts = ExactWindowCounts()
        self._first_open: int | None = None

    def add(
        self, batch: pa.RecordBatch | None, now: float | None = None
    ) -> Iterator[pa.RecordBatch]:
        """Count the rows. With `now`, publish the windows that it closes, and drop their rows."""
        if now is not None:
            yield from self.expire(now)
        if batch is None:
            return
        entries = self.plan.entries(batch, now or 0.0)
        if now is not None:
            horizon = self.plan.window_at(now + _HORIZON_SECONDS)
            window = pc.field("window")
            entries = entries.filter((window >= self._first_open) & (window <= horizon))
        self._counts.add(entries)

    def _publish(self, before: int | None) -> Iterator[pa.RecordBatch]:
        released = self.plan.release(self._counts.take(before), self._key)
        return map(self.plan.rows, self.plan.pieces([released]))

    def expire(self, now: float) -> Iterator[pa.RecordBatch]:
        """Publish the windows that have closed by `now`. A clock that runs back reopens none."""
        first_open = self.plan.window_at(now - (self.plan.method.lateness or 0))
        if self._first_open is None or first_open > self._first_open:
            self._first_open = first_open
            yield from self._publish(first_open)

    @property
    def finished(self) -> bool:
        last = self.plan.method.max_windows
        return last is not None and self._first_open is not None and self._first_open >= last

    def flush(self) -> Iterator[pa.RecordBatch]:
        """Publish every open window. Nothing may be added afterwards."""
        yield from self._publish(None)
        del self._counts
