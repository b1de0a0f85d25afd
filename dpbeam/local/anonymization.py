"""`dpbeam.anonymize`: either mode of the anonymiser, on a table in memory."""

import datetime
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import pyarrow as pa

from dpbeam.algorithms.anonymizing.classic_stream import ClassicStream
from dpbeam.algorithms.anonymizing.measures import Measures
from dpbeam.algorithms.anonymizing.roles import Roles
from dpbeam.algorithms.anonymizing.safe_plan import SafePlan
from dpbeam.algorithms.anonymizing.safe_stream import SafeStream
from dpbeam.algorithms.anonymizing.settings import Duration, config_from
from dpbeam.descriptors import storage
from dpbeam.descriptors.hierarchy import HierarchyLike
from dpbeam.descriptors.schema_files import SchemaLike
from dpbeam.formats.feeds import Arrival
from dpbeam.local import frames
from dpbeam.local.anonymization_plan import plan_for
from dpbeam.local.secret_order import in_secret_order
from dpbeam.privacy.ledger import Ledger
from dpbeam.privacy.randomness import Key


class Anonymization(NamedTuple):
    data: Any
    """The published rows, in the same kind of table as the input."""
    ledger: Ledger
    measures: Measures | None
    """Exact, and not for publication. None in safe mode, which counts nothing that it drops."""


def _like(output: pa.Table, table: Any, roles: Roles) -> Any:
    """A column that keeps its stored type keeps its pandas dtype too."""
    if not frames.is_frame(table):
        return frames.as_kind_of(output, table)
    frame = output.to_pandas()
    labels = {str(label): label for label in table.columns}
    for title in output.column_names:
        name = title if title in roles.carried else title[len("min") :]
        stored = roles.field(name).stored if name in roles.released else None
        if stored is not None and storage.value_type(stored) == output[title].type:
            original = table[[labels[name]]].iloc[:0].set_axis([title], axis="columns")
            frame[title] = frames.like(output.select([title]), original)[title]
    return frame


def anonymize(
    table: Any,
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
    seed: int | None = None,
) -> Anonymization:
    """Generalise the rows of a pandas or Arrow table among at least k people each.

    Args:
        quasi_identifiers: The columns to generalise.
        sensitive: The column that l counts. Classic mode publishes it as it came.
        person_id: Rows with one value here are one person. By default, each row is.
        keep: More columns to publish, like the sensitive one. All others are dropped.
        schema: Types and ranges. Safe mode takes its grid from here.
        hierarchies: For a category: a file's path, or each value's ancestors, the nearest first.
        mode: Required. "safe" is differentially private. "classic" is only k-anonymous.
        k, l: Classic: the least people (5) and sensitive values (1) in a group.
        max_delay: Classic: how many later people a row may wait for (10). CASTLE's `delta`.
        beta, mu: Classic: the most open clusters (5), and how many groups set the usual loss (5).
        phi, noise: Classic: noise has the scale range/phi (100 ln 2). `noise=False` turns off
            noise and sampling.
        many_groups: Classic: let a person's rows go to several groups. A sensitive value that
            stays the same can then be found by intersecting them.
        big_beta: The chance of keeping a row. It is 1 in classic mode, and chosen in safe mode.
        epsilon, delta: Safe: the guarantee for one person in one window. `delta` is 1e-9.
        window, time_column: Safe: a length such as "1h", and each row's time. By default, the
            whole table is one window.
        start, max_windows: Safe: when the first window starts, and how many to publish.
        seed: For tests only. Whoever guesses it can undo the noise and the sampling.
    """
    config = config_from(locals())
    cells, header = frames.to_arrow(table)
    roles, key = config.roles.bound(header), Key.draw(seed)

    def read(names: list[str]) -> list[pa.RecordBatch]:
        return cells.select(names).to_batches(frames.BATCH_ROWS)

    plan = plan_for(replace(config, roles=roles), header, cells, read)
    arrivals: Iterable[Arrival] = map(Arrival, read(roles.names))
    stream: ClassicStream | SafeStream
    if isinstance(plan, SafePlan):
        stream = SafeStream(plan, key)
    else:
        stream = ClassicStream(plan, key)
        arrivals = in_secret_order(arrivals, plan, key, memory_bytes=0)
    published = [rows for arrival in arrivals for rows in stream.add(arrival.batch)]
    published += stream.flush()
    data = _like(pa.Table.from_batches(published or [plan.empty()]), table, roles)
    measures = stream.measures if isinstance(stream, ClassicStream) else None
    return Anonymization(data, plan.ledger(published=bool(published)), measures)
