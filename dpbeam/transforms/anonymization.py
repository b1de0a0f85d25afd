"""Anonymises a bounded or unbounded PCollection, in either mode."""

import datetime
from collections.abc import Mapping, Sequence
from dataclasses import replace

import apache_beam as beam
from apache_beam.transforms import trigger
from apache_beam.transforms.window import FixedWindows, GlobalWindows, Sessions

from dpbeam.algorithms.anonymizing.classic_plan import ClassicPlan
from dpbeam.algorithms.anonymizing.settings import Duration, config_from
from dpbeam.descriptors.columns.base import AsText
from dpbeam.descriptors.hierarchy import HierarchyLike
from dpbeam.descriptors.schema_files import SchemaLike
from dpbeam.errors import UserError
from dpbeam.local.anonymization_plan import plan_for
from dpbeam.transforms.castle_shards import cluster_shards
from dpbeam.transforms.routing import Anonymized
from dpbeam.transforms.safe_windows import publish_stream, publish_table
from dpbeam.transforms.tables import TableSchema, buckets_for, facts_of, whole
from dpbeam.transforms.wiring import Composite


def _unwindowed(table: beam.PCollection) -> beam.PCollection:
    if table.is_bounded or table.windowing.is_default():
        return whole(table) if table.is_bounded else table
    once = (GlobalWindows, FixedWindows, Sessions)
    windowing = table.windowing
    if type(windowing.windowfn) not in once or windowing.triggerfn != trigger.DefaultTrigger():
        raise UserError(
            "These windows or triggers may repeat a row, which would then pass for several people. "
            "Apply Anonymize before the windowing."
        )
    return table | "OneWindow" >> beam.WindowInto(GlobalWindows())


def _typed_without_rows(plan: ClassicPlan) -> ClassicPlan:
    roles = plan.roles
    for name in roles.quasi_identifiers:
        known = roles.field(name).stored, roles.schema.spec(name).type
        if known == (None, None) and name not in roles.hierarchies:
            raise UserError(
                f"The type of {name!r} is not known, and all shards must agree on it. "
                "Declare it in the schema, or pass an Arrow schema as table_schema."
            )
    return plan.settled()


class Anonymize(Composite):
    """A table or a stream in; Arrow batches of generalised rows, one Ledger and measures out.

    Elements are splits, Arrow batches, dicts, schema rows, or JSON objects as bytes or text. All
    but splits and schema rows need `table_schema`. `as_text` is as in SampleRows, and the other
    arguments as in `dpbeam.anonymize`, but for these:

    Args:
        shards: People are shared among so many anonymisers, which run in parallel. In classic mode
            each has its own clusters, and counts the delay in its own rows.
        max_wait: Classic: on a stream, a row waits no longer than this by the clock ("60s").
        lateness: Safe: a window stays open until the watermark is this far past its end (0).
            Without `time_column`, a row's time is its element's timestamp.
    """

    def __init__(
        self,
        *,
        quasi_identifiers: Sequence[str],
        sensitive: str,
        person_id: str | None = None,
        keep: Sequence[str] | None = None,
        schema: SchemaLike = None,
        hierarchies: Mapping[str, HierarchyLike] | None = None,
        mode: str | None = None,
        k: int | None = None,
        max_delay: int | None = None,
        beta: int | None = None,
        mu: int | None = None,
        l: int | None = None,  # noqa: E741
        phi: float | None = None,
        big_beta: float | None = None,
        noise: bool | None = None,
        many_groups: bool | None = None,
        epsilon: float | None = None,
        delta: float | None = None,
        window: Duration | None = None,
        time_column: str | None = None,
        start: str | datetime.date | None = None,
        max_windows: int | None = None,
        shards: int = 1,
        max_wait: Duration | None = None,
        lateness: Duration | None = None,
        seed: int | None = None,
        table_schema: TableSchema = None,
        as_text: AsText = False,
    ) -> None:
        super().__init__()
        self._config = config_from(locals())
        self._table_schema, self._as_text = table_schema, as_text

    def expand(self, table: beam.PCollection) -> Anonymized:
        facts = facts_of(table, self._table_schema)
        config = replace(self._config, roles=self._config.roles.bound(facts.header))
        table, source = _unwindowed(table), facts.source
        header, read = (source.header, source.batches) if source else (facts.header, None)
        plan = plan_for(
            config, header, source, read, stored=table.is_bounded, as_text=self._as_text
        )
        if isinstance(plan, ClassicPlan):
            return cluster_shards(table, plan if source else _typed_without_rows(plan))
        if table.is_bounded:
            return publish_table(table, plan, buckets_for(facts))
        if not plan.method.window:
            raise UserError("Safe mode on a stream needs a window. Add one, such as window='1h'.")
        return publish_stream(table, plan)
