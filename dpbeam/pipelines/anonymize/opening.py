"""Opens a job's input and output, for either way of running it."""

import functools
from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from dpbeam.algorithms.anonymizing.classic_plan import ClassicPlan
from dpbeam.algorithms.anonymizing.roles import Roles
from dpbeam.algorithms.anonymizing.safe_plan import SafePlan
from dpbeam.descriptors.column_spec import ColumnSpec
from dpbeam.errors import UserError
from dpbeam.formats import feeds
from dpbeam.formats.base import StreamWriter
from dpbeam.formats.files import LocalFiles
from dpbeam.formats.sink import Sink
from dpbeam.formats.source import Source
from dpbeam.local.anonymization_plan import plan_for
from dpbeam.pipelines.anonymize.job import STANDARD, Job
from dpbeam.transforms.filesystems import locate


def open_stored(job: Job) -> Source:
    source = feeds.open_source(*locate(job.input), job.reading)
    if job.json_keys and source.format.name == "jsonl":
        source.header.check_names(job.roles.names, "An option")
        return feeds.open_source(*locate(job.input), job.reading, job.json_keys)
    return source


def _batches(source: Source, columns: list[str]) -> Iterator[pa.RecordBatch]:
    return (a.batch for a in feeds.read_files(source, columns) if a.batch is not None)


def _bound_roles(job: Job, source: Source) -> Roles:
    """The job's roles in this table, unless its first line may not be a header."""
    header, reading = source.header, job.reading
    named = {name.casefold() for name in job.roles.names} & {n.casefold() for n in header.names}
    try:
        roles = job.roles.bound(header)
    except UserError as error:
        if job.input != STANDARD or named:
            raise
        hint = "On standard input, the first line is the header unless --skip-rows says otherwise."
        raise UserError(f"{error} {hint}") from None
    unchecked = job.is_live and header.separator and reading.header_rows is None
    if unchecked and not (named or reading.names):
        raise UserError(
            "Columns are chosen by position, and the first line would be published as their names. "
            "Pass --header-rows 1 if it is a header, or --header-rows 0."
        )
    return roles


def inputs_of(job: Job, source: Source) -> list[str]:
    """The files that no output may replace. The shell may have put one on standard input."""
    tables = ["/dev/stdin"] if job.input == STANDARD else [info.path for info in source.infos]
    return [*tables, *(locate(path)[1] for path in job.other_inputs)]


def _sink_for(job: Job, source: Source) -> Sink:
    if job.output != STANDARD:
        sink = Sink.open(*locate(job.output), job.writing, like=source)
        sink.destination.check(inputs_of(job, source))
        return sink
    own = source.format.name if source.format.name in ("tsv", "jsonl") else "csv"
    options = replace(job.writing, format=job.writing.format or own)
    sink = Sink.open(LocalFiles(), STANDARD, options, like=source)
    if not isinstance(sink.writer, StreamWriter):
        raise UserError(f"Standard output cannot take {sink.extension}. Use csv, tsv or jsonl.")
    return sink


def plan_and_sink(job: Job, source: Source) -> tuple[ClassicPlan | SafePlan, Sink]:
    """Standard input cannot be read ahead, so there the first rows to come settle the types."""
    job, sink = replace(job, roles=_bound_roles(job, source)), _sink_for(job, source)
    table, as_text = None if job.input == STANDARD else source, sink.writer.as_text
    read = functools.partial(_batches, source) if table else None
    plan = plan_for(job, source.header, table, read, stored=not job.is_live, as_text=as_text)
    sink.check_columns(plan.titles)
    if isinstance(plan, SafePlan):
        return plan, sink
    # JSON's cells are read as text, and a number must not come out in quotes.
    roles, schema = plan.roles, plan.roles.schema
    numbers = dict.fromkeys(feeds.json_numbers(source) & {*roles.carried}, ColumnSpec(type="float"))
    schema = replace(schema, columns={**numbers, **schema.columns})
    return replace(plan, roles=replace(roles, schema=schema)), sink
