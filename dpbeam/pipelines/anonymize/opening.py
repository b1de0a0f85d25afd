"""Opens a job's input and output, for either way of running it."""

from dataclasses import replace

from dpbeam.algorithms.anonymizing.classic_plan import ClassicPlan
from dpbeam.algorithms.anonymizing.roles import Roles
from dpbeam.algorithms.anonymizing.settings import Classic
from dpbeam.descriptors.column_spec import ColumnSpec
from dpbeam.errors import UserError
from dpbeam.formats import feeds
from dpbeam.formats.base import StreamWriter
from dpbeam.formats.files import LocalFiles
from dpbeam.formats.sink import Sink
from dpbeam.formats.source import Source
from dpbeam.pipelines.anonymize.job import STANDARD, Job
from dpbeam.transforms.filesystems import locate


def open_stored(job: Job) -> Source:
    source = feeds.open_source(*locate(job.input), job.reading)
    if job.json_keys and source.format.name == "jsonl":
        source.header.check_names(job.roles.names, "An option")
        return feeds.open_source(*locate(job.input), job.reading, job.json_keys)
    return source


def sink_for(job: Job, source: Source) -> Sink:
    if job.output != STANDARD:
        sink = Sink.open(*locate(job.output), job.writing, like=source)
        others = [locate(path)[1] for path in job.other_inputs]
        sink.destination.check([*(i.path for i in source.infos if not job.is_live), *others])
        return sink
    own = source.format.name if source.format.name in ("tsv", "jsonl") else "csv"
    options = replace(job.writing, format=job.writing.format or own)
    sink = Sink.open(LocalFiles(), STANDARD, options, like=source)
    if not isinstance(sink.writer, StreamWriter):
        raise UserError(f"Standard output cannot take {sink.extension}. Use csv, tsv or jsonl.")
    return sink


def classic_plan(job: Job, roles: Roles, source: Source, sink: Sink) -> ClassicPlan:
    assert isinstance(job.method, Classic)
    # JSON's cells are read as text, and a number must not come out in quotes.
    numbers = dict.fromkeys(feeds.json_numbers(source) & {*roles.carried}, ColumnSpec(type="float"))
    roles = replace(
        roles, schema=replace(roles.schema, columns={**numbers, **roles.schema.columns})
    )
    plan = ClassicPlan(
        roles=roles, method=job.method, as_text=sink.writer.as_text, stored=not job.is_live
    )
    sink.writer.check(plan.titles)
    if job.input == STANDARD:  # its first rows will settle the types
        return plan
    arrivals = feeds.read_files(source, roles.columns.names)
    return plan.settled(a.batch for a in arrivals if a.batch is not None)
