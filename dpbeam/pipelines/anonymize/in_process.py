"""Runs a live stream, or one classic shard, in this process."""

import contextlib
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from dpbeam.algorithms.anonymizing.boxes import Point
from dpbeam.algorithms.anonymizing.castle import Release
from dpbeam.algorithms.anonymizing.classic_plan import ClassicPlan
from dpbeam.algorithms.anonymizing.classic_stream import ClassicStream
from dpbeam.algorithms.anonymizing.safe_plan import SafePlan
from dpbeam.algorithms.anonymizing.safe_stream import SafeStream
from dpbeam.errors import UserError
from dpbeam.formats import feeds
from dpbeam.formats.base import StreamWriter
from dpbeam.formats.feeds import Arrival
from dpbeam.formats.files import is_within
from dpbeam.formats.outlets import GrowingFolder, Outlet, Pipe, WholeTable
from dpbeam.formats.sink import Destination, Sink, check_apart
from dpbeam.formats.source import Source
from dpbeam.formats.watching import WatchedFolder
from dpbeam.local.secret_order import in_secret_order
from dpbeam.pipelines.anonymize.job import STAGE, STANDARD, Job, Outcome, Scene
from dpbeam.pipelines.anonymize.opening import inputs_of, open_stored, plan_and_sink
from dpbeam.pipelines.history import History
from dpbeam.privacy.ledger import Ledger
from dpbeam.privacy.randomness import Key
from dpbeam.transforms.filesystems import is_remote, locate
from dpbeam.transforms.local_runner import Progress

_RECENT_RELEASES, _HISTORY_RELEASES = 32, 400


def _outlet_for(job: Job, source: Source, sink: Sink) -> Outlet:
    ledger, plot = (
        Destination.at(*locate(path), overwrite=job.writing.overwrite) if path else None
        for path in (job.ledger_path, job.plot_path)
    )
    others = [place for place in (ledger, plot) if place]
    check_apart([*others, *[sink.destination] * (job.output != STANDARD)])
    for place in others:
        place.check(inputs_of(job, source))
    if job.output != STANDARD:
        return GrowingFolder(sink) if job.publishes_as_it_goes else WholeTable(sink)
    assert isinstance(sink.writer, StreamWriter)
    return Pipe(sys.stdout.buffer, sink.writer, ledger)


def _check_watched(job: Job) -> None:
    files, folder = locate(job.input)
    if not (is_remote(folder) or os.path.isdir(folder)):
        raise UserError(f"--watch takes a folder, and {job.input} is not one. Check the path.")
    if job.output != STANDARD and is_within(files, locate(job.output)[1], folder):
        raise UserError(f"The output would be read again from {job.input}. Put it elsewhere.")


def _until(stopped: Callable[[], bool], arrivals: Iterable[Arrival]) -> Iterator[Arrival]:
    for arrival in arrivals:
        yield arrival
        if stopped():
            return


def _shown(arrivals: Iterable[Arrival], progress: Progress) -> Iterator[Arrival]:
    for arrival in arrivals:
        yield arrival
        progress(STAGE, arrival.share)


def _sampled(arrivals: Iterable[Arrival], size: int, key: Key) -> Iterator[Arrival]:
    """So many rows, each as likely as any other, in the order that they came."""
    rng, kept, draws = key.generator("sample size"), None, np.zeros(0)
    for arrival in arrivals:
        if arrival.batch is not None:
            kept = pa.concat_batches([arrival.batch] if kept is None else [kept, arrival.batch])
            draws = np.append(draws, rng.random(len(arrival.batch)))
            if len(draws) > size:
                rows = np.sort(np.argpartition(draws, size)[:size])
                kept, draws = kept.take(rows), draws[rows]
        yield arrival._replace(batch=None)
    yield Arrival(kept)


def _entering(
    job: Job, plan: ClassicPlan, arrivals: Iterable[Arrival], key: Key
) -> Iterator[Arrival]:
    """The rows, in the order that they are to be clustered. A watched file is stored too."""
    if job.sample_size:
        arrivals = _sampled(arrivals, job.sample_size, key)
    if plan.stored:
        arrivals = in_secret_order(arrivals, plan, key)
    rng = key.generator("watched files")
    for arrival in arrivals:
        if job.watch and arrival.batch:
            arrival = arrival._replace(
                batch=arrival.batch.take(rng.permutation(len(arrival.batch)))
            )
        yield arrival


def _publish(
    stream: ClassicStream | SafeStream, batches: Iterable[pa.RecordBatch], outlet: Outlet
) -> Ledger:
    """Writes the ledger before any row, and again when it is known whether there was one."""
    outlet.open(stream.plan.ledger().to_json())
    published = False
    for batch in batches:
        outlet.write(batch)
        published = True
    ledger = stream.plan.ledger(published=published)
    outlet.close(stream.plan.empty(), ledger.to_json())
    return ledger


def _run_classic(
    job: Job, plan: ClassicPlan, key: Key, arrivals: Iterable[Arrival], outlet: Outlet
) -> Outcome:
    releases: deque[Release] = deque(maxlen=_HISTORY_RELEASES if job.history else _RECENT_RELEASES)
    stream = ClassicStream(plan, key, watch=releases.extend if job.display else None)
    waiting: list[list[Point]] = []

    def due() -> Iterator[pa.RecordBatch]:
        for batch, malformed, _ in arrivals:
            now = time.monotonic() if job.is_live else None
            yield from stream.add(batch, now, malformed)
            if now is not None:
                yield from stream.expire(now - plan.wait_seconds)
        if job.display:
            waiting.extend(list(cluster.points) for cluster in stream.started().open)
        yield from stream.flush()

    ledger = _publish(stream, due(), outlet)
    scene = Scene(stream.plan.axes, waiting, list(releases), job.history) if job.display else None
    return Outcome(ledger, stream.measures, scene)


def _safe_rows(
    job: Job, stream: SafeStream, arrivals: Iterable[Arrival], stopped: Callable[[], bool]
) -> Iterator[pa.RecordBatch]:
    for arrival in arrivals:
        yield from stream.add(arrival.batch, time.time() if job.closes_by_clock else None)
        if stream.finished:
            return
    # A job that is started again would publish the rest of an open window as a second one.
    if not stopped():
        yield from stream.flush()


def anonymize_here(
    job: Job,
    *,
    history: History | None,
    progress: Progress,
    warn: Callable[[str], None],
    stopping: Callable[[], contextlib.AbstractContextManager[Callable[[], bool]]],
) -> Outcome:
    """Inside `stopping`, a signal is only noted, so that the rows that wait can still leave."""
    feed: Any = None
    if job.watch:
        _check_watched(job)
        feed = WatchedFolder(*locate(job.input), job.reading, warn, job.json_keys)
    elif job.input == STANDARD:
        feed = feeds.standard_input(sys.stdin.buffer, job.reading, job.json_keys)
    source = feed.source if feed else open_stored(job)
    plan, sink = plan_and_sink(job, source)
    columns, key = plan.roles.columns.names, Key.draw(job.seed)
    cost = plan.in_all_windows() if history and isinstance(plan, SafePlan) else None
    if feed:
        arrivals = feed.arrivals(columns)
    elif isinstance(plan, SafePlan):
        arrivals = map(Arrival, source.batches(columns))  # refuses quotes that may swallow rows
    else:
        arrivals = feeds.read_files(source, columns)
    outlet = _outlet_for(job, source, sink)
    graceful = job.is_live and job.publishes_as_it_goes
    if graceful:  # the end may be months away
        for warning in plan.ledger().warnings:
            warn(warning)
    booking = history.book(cost, job.output) if history and cost else None
    released, totals = job.publishes_as_it_goes, None
    try:
        with stopping() if graceful else contextlib.nullcontext(lambda: False) as stopped:
            arrivals = _until(stopped, arrivals)
            if isinstance(plan, SafePlan):
                stream, arrivals = SafeStream(plan, key), _shown(arrivals, progress)
                rows = _safe_rows(job, stream, arrivals, stopped)
                outcome = Outcome(_publish(stream, rows, outlet))
            else:
                arrivals = _shown(_entering(job, plan, arrivals, key), progress)
                outcome = _run_classic(job, plan, key, arrivals, outlet)
        released = True
    except Exception as error:  # only a failure that states its cost owes nothing to the coins
        released |= getattr(error, "spent", None) is None
        raise
    finally:
        outlet.tidy()
        if history and booking:
            totals = history.settle(booking, released=released)
    return outcome._replace(totals=totals)
