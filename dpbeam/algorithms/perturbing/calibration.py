"""What the two calibrations have in common, for whatever drives them over a table."""

from collections.abc import Sequence
from typing import Any, Protocol

import pyarrow as pa

from dpbeam.descriptors.columns.base import AsText
from dpbeam.privacy.ledger import Ledger
from dpbeam.privacy.randomizers import RowStreams
from dpbeam.privacy.randomness import Key


class Plan(Protocol):
    """How to perturb each row."""

    @property
    def rows(self) -> int: ...

    @property
    def epsilons(self) -> dict[str, tuple[float, ...]]:
        """Each column's ε, in each cluster."""

    @property
    def schema(self) -> pa.Schema:
        """Of what `randomize` returns."""

    def prepare(self, batch: pa.RecordBatch) -> pa.RecordBatch: ...

    def randomize(self, prepared: pa.RecordBatch, streams: RowStreams) -> pa.RecordBatch: ...

    def decode(
        self, randomized: pa.RecordBatch, key: Key, first_row: int, as_text: AsText
    ) -> pa.RecordBatch: ...

    def without_label(self) -> "Plan": ...


class Calibration(Protocol):
    """Reads a table once, as summaries that merge, and then makes a Plan."""

    def prepare(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """As the Plan will."""

    def summarize(self, prepared: pa.RecordBatch, streams: RowStreams) -> Any: ...

    def merge(self, parts: Sequence[Any]) -> Any: ...

    def plan(self, exact: Any, key: Key) -> tuple[Plan, Ledger]:
        """`exact` is the merged summary, or None if there was no batch."""
