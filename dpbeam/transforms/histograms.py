"""Combined histograms: count the combinations that a config names, noise them, and draw rows."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import apache_beam as beam
from apache_beam.pvalue import AsSingleton

from dpbeam.algorithms.config import from_arguments
from dpbeam.algorithms.histograms.config import ConfigLike
from dpbeam.algorithms.histograms.model import HistogramModel, Order, draw_order, plan_orders
from dpbeam.algorithms.histograms.plan import HistogramsConfig, plan_histograms
from dpbeam.algorithms.stage import State
from dpbeam.descriptors.columns.base import AsText
from dpbeam.descriptors.schema_files import SchemaLike
from dpbeam.privacy.accountant import DEFAULT_DELTA
from dpbeam.privacy.ledger import check_one_key
from dpbeam.privacy.randomness import Key
from dpbeam.transforms.budget import key_of
from dpbeam.transforms.drawn import batches_of
from dpbeam.transforms.local_runner import Workspace
from dpbeam.transforms.sampling import Drawn
from dpbeam.transforms.stages import RunStages, ledger_of, value_of
from dpbeam.transforms.tables import TableSchema, facts_of
from dpbeam.transforms.wiring import Composite, Reshuffle, apply

_DRAWING = "Drawing rows"


def _plan(key: Key, rows: int | None, state: State) -> Iterator[Order]:
    return plan_orders(state[HistogramModel], rows, key)


def _draw(
    order: Order, as_text: AsText, workspace: Workspace, state: State, key: Key
) -> Iterator[Drawn]:
    check_one_key([key.tag, state.key_tag])
    workspace.advance(_DRAWING, 0)
    yield Drawn(order.shard, key.tag, draw_order(state[HistogramModel], order, key, as_text))
    workspace.advance(_DRAWING, 1 / order.shard.of)


class CombinedHistograms(NamedTuple):
    data: beam.PCollection
    ledger: beam.PCollection
    model: beam.PCollection


class CombineHistograms(Composite):
    """A table in; synthetic Arrow batches, one Ledger and one model out.

    The table, `table_schema` and `as_text` are as in Synthesize, and the other arguments as in
    `dpbeam.histograms`. Each element must depend on one person alone.
    """

    def __init__(
        self,
        config: ConfigLike,
        *,
        epsilon: float | Sequence[float],
        delta: float = DEFAULT_DELTA,
        schema: SchemaLike = None,
        exclude: list[str] | None = None,
        person_id: str | None = None,
        max_rows_per_person: int | None = None,
        rows: int | None = None,
        seed: int | None = None,
        table_schema: TableSchema = None,
        as_text: AsText = False,
    ) -> None:
        super().__init__()
        self._config = from_arguments(HistogramsConfig, locals())
        self._table_schema, self._as_text = table_schema, as_text

    def expand(self, table: beam.PCollection) -> CombinedHistograms:
        facts, workspace = facts_of(table, self._table_schema), Workspace.of(table.pipeline)
        job = plan_histograms(self._config, facts.header)
        state, key = table | RunStages(job, facts), key_of(table.pipeline, job.accountant)
        drawn = (
            key
            | "PlanShards" >> apply(_plan, self._config.rows, AsSingleton(state))
            | "SpreadShards" >> Reshuffle()
            | "Draw" >> apply(_draw, self._as_text, workspace, AsSingleton(state), AsSingleton(key))
        )
        model = value_of(state, HistogramModel)
        return CombinedHistograms(batches_of(drawn), ledger_of(state, job), model)
