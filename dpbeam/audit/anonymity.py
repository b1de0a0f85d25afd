"""Counts the people and sensitive values behind each generalisation that classic mode publishes."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpbeam.audit.findings import Fault, Finding
from dpbeam.audit.jobs import Job, Runner

FLOOD_ROWS = 2_000
"""Classic mode goes row by row, so its tables are cut down to so many."""


def _traced(job: Job, table: pa.Table) -> tuple[pa.Table, str]:
    """With a column that tells whose each row is, for the job to carry along."""
    name = "_" + max(table.column_names, key=len)
    people = table[job.person] if job.person else pa.array(np.arange(len(table)))
    return table.append_column(name, pc.utf8_trim_whitespace(people.cast(pa.string()))), name


def check_groups(job: Job, runner: Runner, table: pa.Table, seed: int) -> Iterator[Finding]:
    given, (traced, tracer) = job.settings, _traced(job, table)
    outcome = runner(traced, seed=seed, keep=[*(given.get("keep") or ()), tracer], plain=True)
    if outcome.refusal:
        raise outcome.refusal
    if not outcome.rows:
        yield Finding(Fault.BLIND, "nothing was published, so no group could be counted")
        return
    names = job.header.select(given["quasi_identifiers"]).names
    ranges = [end + name for name in names for end in ("min", "max")]
    sensitive = job.column("sensitive")
    counted = {tracer: ("people", given["k"]), sensitive: ("sensitive values", given["l"])}
    rows = pa.table({n: outcome.rows[n].cast(pa.string()) for n in (*ranges, *counted)})
    groups = rows.group_by(ranges).aggregate([(name, "count_distinct") for name in counted])
    for name, (what, least) in counted.items():
        fewest = pc.min(groups[f"{name}_count_distinct"]).as_py()
        if least > 1 and fewest < least:
            yield Finding(Fault.ANONYMITY, f"a group has {fewest} {what}, and needs {least}")
