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

from dpbeam.algorithms.anonymizing.castle import Release
from dpbeam.algorithms.anonymizing.classic_plan import ClassicPlan
from dpbeam.algorithms.anonymizing.classic_stream import ClassicStream
from dpbeam.algorithms.anonymizing.safe_plan import SafePlan, accountant_for
from dpbeam.algorithms.anonymizing.safe_stream import SafeStream
from dpbeam.algorithms.anonymizing.settings import DEFAULT_WAIT, Safe, seconds_of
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
from dpbeam.pipelines.anonymize.opening import (
    bound_roles,
    classic_plan,
    inputs_of,
    open_stored,
    sink_for,
)
from dpbeam.pipelines.history import History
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


def _pump_classic(
    job: Job,
    plan: ClassicPlan,
    arrivals: Iterable[Arrival],
    outlet: Outlet,
    key: Key,
) -> Outcome:
    releases: deque[Release] = deque(maxlen=_HISTORY_RELEASES if job.history else _RECENT_RELEASES)
    stream = ClassicStream(plan, key, watch=releases.extend if job.display else None)
    wait, seeded = seconds_of("--max-wait", job.max_wait or DEFAULT_WAIT), job.seed is not None
    outlet.open(plan.ledger(seeded).to_json())
    for batch, malformed, _ in arrivals:
        now = time.monotonic() if job.is_live else None
        stream.skip(malformed)
        for rows in stream.add(batch, now) if batch is not None else ():
            outlet.write(rows)
        for rows in stream.expire(now - wait) if now is not None else ():
            outlet.write(rows)
    waiting = [list(cluster.points) for cluster in stream.started().open] if job.display else None
    for rows in stream.flush():
        outlet.write(rows)
    ledger = plan.ledger(seeded, published=bool(stream.measures.published))
    outlet.close(stream.empty(), ledger.to_json())
    if waiting is None:
        return Outcome(ledger, stream.measures)
    scene = Scene(stream.plan.axes, waiting, list(releases), job.history)
    return Outcome(ledger, stream.measures, scene)


def _pump_safe(
    job: Job,
    stream: SafeStream,
    arrivals: Iterable[Arrival],
    outlet: Outlet,
    stopped: Callable[[], bool],
) -> Outcome:
    def due() -> Iterator[pa.RecordBatch]:
        for arrival in arrivals:
            now = time.time() if job.closes_by_clock else None
            if arrival.batch is not None:
                yield from stream.add(arrival.batch, now)
            elif now is not None:
                yield from stream.expire(now)
            if stream.finished:
                return
        # A job that is started again would publish the rest of an open window as a second one.
        if not stopped():
            yield from stream.flush()

    outlet.open(stream.plan.ledger().to_json())
    published = False
    for rows in due():
        outlet.write(rows)
        published = True
    ledger = stream.plan.ledger(published=published)
    outlet.close(stream.empty(), ledger.to_json())
    return Outcome(ledger)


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
    roles, sink, key = bound_roles(job, source), sink_for(job, source), Key.draw(job.seed)
    columns, method = roles.columns.names, job.method
    plan: ClassicPlan | SafePlan
    cost = None
    if isinstance(method, Safe):
        accountant = accountant_for(roles, method, job.seed)
        plan = SafePlan.of(roles, method, accountant, sink.writer.as_text)
        cost = history and plan.in_all_windows(accountant.terms)
        sink.writer.check(plan.empty().schema.names)
    else:
        plan = classic_plan(job, roles, source, sink)
    if feed:
        arrivals = feed.arrivals(columns)
    elif isinstance(method, Safe):
        arrivals = map(Arrival, source.batches(columns))  # refuses quotes that may swallow rows
    else:
        arrivals = feeds.read_files(source, columns)
    outlet = _outlet_for(job, source, sink)
    graceful = job.is_live and job.publishes_as_it_goes
    if graceful:  # the end may be months away
        ledger = plan.ledger() if isinstance(plan, SafePlan) else plan.ledger(job.seed is not None)
        for warning in ledger.warnings:
            warn(warning)
    booking = history.book(cost, job.output) if history and cost else None
    released, totals = job.publishes_as_it_goes, None
    try:
        with stopping() if graceful else contextlib.nullcontext(lambda: False) as stopped:
            arrivals = _until(stopped, arrivals)
            if isinstance(plan, SafePlan):
                arrivals = _shown(arrivals, progress)
                outcome = _pump_safe(job, SafeStream(plan, key), arrivals, outlet, stopped)
            else:
                arrivals = _shown(_entering(job, plan, arrivals, key), progress)
                outcome = _pump_classic(job, plan, arrivals, outlet, key)
        released = True
    except Exception as error:  # only a failure that states its cost owes nothing to the coins
        released |= getattr(error, "spent", None) is None
        raise
    finally:
        outlet.tidy()
        if history and booking:
            totals = history.settle(booking, released=released)
    return outcome._replace(totals=totals)
