"""Anonymises a bounded or unbounded PCollection, in either mode."""

import datetime
from collections.abc import Mapping, Sequence

import apache_beam as beam
from apache_beam.transforms import trigger
from apache_beam.transforms.window import FixedWindows, GlobalWindows, Sessions

from dpbeam.algorithms.anonymizing.classic_plan import ClassicPlan
from dpbeam.algorithms.anonymizing.date_order import check_day_first
from dpbeam.algorithms.anonymizing.repeats import check_one_row_each
from dpbeam.algorithms.anonymizing.roles import Roles
from dpbeam.algorithms.anonymizing.safe_plan import SafePlan, accountant_for
from dpbeam.algorithms.anonymizing.settings import (
    DEFAULT_WAIT,
    Classic,
    Duration,
    Safe,
    check_shards,
    method_of,
    seconds_of,
)
from dpbeam.descriptors.columns.base import AsText
from dpbeam.descriptors.hierarchy import HierarchyLike
from dpbeam.descriptors.schema_files import SchemaLike
from dpbeam.errors import UserError
from dpbeam.local.anonymization import check_timed
from dpbeam.local.public_source import check_not_its_source
from dpbeam.transforms.castle_shards import cluster_shards
from dpbeam.transforms.routing import Anonymized
from dpbeam.transforms.safe_windows import publish_stream, publish_table
from dpbeam.transforms.tables import TableFacts, TableSchema, buckets_for, facts_of, whole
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


def _check_typed(roles: Roles) -> None:
    for name in roles.quasi_identifiers:
        known = roles.field(name).stored, roles.schema.spec(name).type
        if known == (None, None) and name not in roles.hierarchies:
            raise UserError(
                f"The type of {name!r} is not known, and all shards must agree on it. "
                "Declare it in the schema, or pass an Arrow schema as table_schema."
            )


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
        self._method = method_of(
            mode,
            k=k,
            max_delay=max_delay,
            beta=beta,
            mu=mu,
            l=l,
            phi=phi,
            big_beta=big_beta,
            noise=noise,
            many_groups=many_groups,
            epsilon=epsilon,
            delta=delta,
            window=window,
            time_column=time_column,
            start=start,
            max_windows=max_windows,
            max_wait=max_wait,
            lateness=lateness,
        )
        check_shards(shards)
        columns = quasi_identifiers, sensitive, person_id, keep
        self._roles = Roles.of(*columns, schema, hierarchies, time_column)
        self._wait = seconds_of("max_wait", DEFAULT_WAIT if max_wait is None else max_wait)
        self._shards, self._seed = int(shards), seed
        self._table_schema, self._as_text = table_schema, as_text

    def expand(self, table: beam.PCollection) -> Anonymized:
        facts, method = facts_of(table, self._table_schema), self._method
        roles, table = self._roles.bound(facts.header), _unwindowed(table)
        source = facts.source
        read = source.batches if source and isinstance(method, Classic) else None
        check_one_row_each(roles, source.header if source else facts.header, read)
        if isinstance(method, Classic):
            plan = ClassicPlan(
                roles=roles, method=method, as_text=self._as_text, stored=table.is_bounded
            )
            if facts.source:
                plan = plan.settled(facts.source.batches(roles.names))
            else:
                _check_typed(roles)
                plan = plan.settled()
            return cluster_shards(table, plan, self._seed, self._shards, self._wait)
        return self._safe(table, roles, method, facts)

    def _safe(
        self, table: beam.PCollection, roles: Roles, method: Safe, facts: TableFacts
    ) -> Anonymized:
        if facts.source:
            check_timed(method)
            check_day_first(roles, facts.source.batches(roles.names))
            check_not_its_source(roles.schema, facts.source)
        if not (table.is_bounded or method.window):
            raise UserError("Safe mode on a stream needs a window. Add one, such as window='1h'.")
        accountant = accountant_for(roles, method, self._seed)
        plan = SafePlan.of(roles, method, accountant, self._as_text)
        if table.is_bounded:
            return publish_table(table, plan, accountant, buckets_for(facts))
        return publish_stream(table, plan, self._seed, self._shards)
