"""Chooses and sets up the runner, runs a graph on it, and cleans up whatever happens."""

import contextlib
import functools
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import apache_beam as beam
from apache_beam.io.filesystems import FileSystems
from apache_beam.options import pipeline_options as beam_options
from apache_beam.runners.runner import PipelineState, create_runner

from dpbeam.errors import JobFailed, UserError, unseal
from dpbeam.formats.files import NOTHING_SPENT, FileInfo, explained
from dpbeam.formats.sink import Destination
from dpbeam.pipelines.arguments import UnknownOptions
from dpbeam.pipelines.history import Attempt, History, Totals, digest_of
from dpbeam.pipelines.packaging import build_wheel
from dpbeam.privacy.ledger import Ledger
from dpbeam.transforms.budget import terms_of
from dpbeam.transforms.filesystems import is_remote, locate
from dpbeam.transforms.local_runner import LocalRunner, Progress

# Beam's DirectRunner would try to download Prism first.
_LOCAL_NAMES = {"", "local", "direct", "switchingdirect", "fnapi"}
_WITH_JOB_SERVER = {"flink", "portable", "spark"}
_MAX_WORKERS = 32_768
"""The most that Flink takes."""
_IDLE_MILLIS = 3_000
_DATAFLOW_THREADS = 2
"""For each core. The default of 12 would hold 12 sets of counts in memory."""


def _stamps(places: Sequence[Destination]) -> list[FileInfo | None]:
    with explained("write", places[0].path):
        return [d.files.info(path) for d in places for path in (d.path, d.ledger_path)]


class Engine:
    """Where a job runs. `arguments` are Beam's own options, as on a command line."""

    def __init__(
        self,
        arguments: Sequence[str] = (),
        *,
        workers: int | None = None,
        progress: Progress | None = None,
        own_options: Sequence[str] = (),
        history: History | None = None,
        other_inputs: Sequence[str] = (),
        tag: str | None = None,
    ) -> None:
        self.history, self.tag = history, tag
        """A release's ledger is marked with the `tag`, by which a retry knows it."""
        self.output_name: str | None = None
        """What the budget file calls the release, if it is written only on its way elsewhere."""
        self.other_inputs = [locate(path)[1] for path in other_inputs]
        """Files that no output may replace, beyond those that a job knows of."""
        if history:
            self.other_inputs.append(os.path.realpath(history.path))
        self.totals: Totals | None = None
        """The history's, after a release."""
        unknown = UnknownOptions(arguments, own_options)
        self.options = beam_options.PipelineOptions(list(arguments))
        # Workers need nothing from the launching program, and its globals may be private.
        self.options.view_as(beam_options.SetupOptions).save_main_session = False
        FileSystems.set_options(self.options)
        name = self.options.view_as(beam_options.StandardOptions).runner or ""
        self._name = name.lower().rsplit(".", 1)[-1].removesuffix("runner")
        if self._name not in _WITH_JOB_SERVER:
            unknown.refuse()
        if self._name in _LOCAL_NAMES:
            self._runner = LocalRunner(workers, progress)
            return
        if workers is not None and not 1 <= workers <= _MAX_WORKERS:
            raise UserError(f"--workers must be from 1 to {_MAX_WORKERS:,}, not {workers}.")
        try:
            self._runner = create_runner(name)
        except (ValueError, ImportError):
            raise UserError(
                f"There is no runner {name!r} here. "
                "Try FlinkRunner, PrismRunner, PortableRunner or "
                "DataflowRunner (which needs apache-beam[gcp]), or leave it out to run locally."
            ) from None
        if self._name in _WITH_JOB_SERVER:
            unknown.ask_job_server(self._runner)
        # By default, Flink starts a new Python process for each stage of the graph.
        portable = self.options.view_as(beam_options.PortableOptions)
        portable.environment_cache_millis = int(portable.environment_cache_millis) or _IDLE_MILLIS
        if self._name == "dataflow":
            self._default(beam_options.WorkerOptions, max_num_workers=workers)
            self._default(
                beam_options.DebugOptions, number_of_worker_harness_threads=_DATAFLOW_THREADS
            )
            # Dataflow would otherwise show the element that a step failed on: rows, or the key.
            self.options.view_as(beam_options.DebugOptions).add_experiment(
                "disable_always_on_exception_sampling"
            )
        elif workers and self._name == "flink":
            self.options.view_as(beam_options.FlinkRunnerOptions).parallelism = workers

    def _default(self, group: type, **values: Any) -> None:
        for name, value in values.items():
            if getattr(self.options.view_as(group), name) is None:
                setattr(self.options.view_as(group), name, value)

    @property
    def shared_folder(self) -> str | None:
        """Beam's --temp_location."""
        return self.options.view_as(beam_options.GoogleCloudOptions).temp_location

    def check_reachable(self, *paths: str) -> None:
        for path in paths:
            if self._name == "dataflow" and not is_remote(path):
                raise UserError(f"Dataflow's workers cannot reach {path}. Use a gs:// path.")

    def _ship_package(self, folder: Path) -> None:
        """For workers that start from Beam's stock image."""
        setup = self.options.view_as(beam_options.SetupOptions)
        portable = self.options.view_as(beam_options.PortableOptions)
        stock = self._name == "dataflow" or portable.environment_type == "DOCKER"
        image = self.options.view_as(beam_options.WorkerOptions).sdk_container_image
        if stock and not (
            image or portable.environment_config or setup.setup_file or setup.extra_packages
        ):
            setup.extra_packages = [str(build_wheel(folder))]

    def _run(self, build: Callable[[beam.Pipeline], object]) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            self._ship_package(Path(folder))
            try:
                pipeline = beam.Pipeline(self._runner, self.options)
            except ValueError as error:
                raise UserError(" ".join(str(error).split())) from None
            if isinstance(self._runner, LocalRunner):
                # Beam makes hundreds of views, each with a new parser. All share one set of values.
                vars(pipeline.options)["view_as"] = functools.cache(pipeline.options.view_as)
            build(pipeline)
            result = pipeline.run()
        cloud = self.options.view_as(beam_options.GoogleCloudOptions)
        dry_run = self.options.view_as(beam_options.TestOptions).dry_run
        if self._name == "dataflow" and (cloud.template_location or dry_run):
            return False
        try:
            state = result.wait_until_finish()
        except BaseException:  # its staging folder is about to go
            with contextlib.suppress(Exception):
                result.cancel()
            raise
        if state != PipelineState.DONE:
            raise JobFailed(f"The job ended as {state}.")
        return True

    def run(self, build: Callable[[beam.Pipeline], object]) -> bool:
        """Whether the job ran, rather than being written out as a template or a dry run."""
        try:
            return self._run(build)
        except Exception as error:
            if mistake := unseal(str(error)):
                raise mistake from None
            if isinstance(error, UserError):  # no worker raised it, so no row was read
                raise UserError(str(error), NOTHING_SPENT) from None
            raise JobFailed(str(error) or type(error).__name__) from error

    @contextlib.contextmanager
    def _booking(self, places: Sequence[Destination]) -> Iterator[Callable[[beam.Pipeline], None]]:
        """Yields the call that books a graph's budget.

        A failure may follow from noisy answers, and trying again until none comes would pick among
        them. So budget comes back only after an interrupt, or an error that states its own cost.
        """

        def book(pipeline: beam.Pipeline) -> None:
            if history is None:
                return
            if self.options.view_as(beam_options.GoogleCloudOptions).template_location:
                raise UserError("A template can run many times, unseen. Leave out --budget-file.")
            name, place = self.output_name or places[0].path, places[0]
            # A runner's job may outlive its launcher, and only then replace what a retry wrote.
            is_ours = isinstance(self._runner, LocalRunner) or not place.overwrite
            attempt = Attempt(
                before=digest_of(repr(before).encode()) if is_ours else None,
                staging=tuple(own.staging for own in places),
                folder=place.path if self.output_name else None,
            )
            if self.output_name:  # the folder is new in each try
                attempt = replace(attempt, before=digest_of(repr((before or [])[2:]).encode()))
            booked.extend(history.book(terms, name, attempt) for terms in terms_of(pipeline))
            if not booked:
                raise RuntimeError("A job that takes a budget file must spend from an accountant.")

        history, before, released = self.history, self.history and _stamps(places), True
        booked: list[str] = []
        spent, crashed = None, False
        try:
            yield book
        except BaseException as error:
            if isinstance(error, UserError):
                spent = error.spent
            elif isinstance(error, KeyboardInterrupt) and isinstance(self._runner, LocalRunner):
                spent = NOTHING_SPENT
            is_changed = bool(booked) and _stamps(places) != before
            released = bool(booked) and (spent is None or is_changed)
            crashed = released and not (is_changed or isinstance(error, UserError))
            raise
        finally:
            for id in () if crashed else booked:  # a retry takes over what stays open
                assert history is not None
                cost = None if spent == NOTHING_SPENT else spent
                self.totals = history.settle(id, released=released, spent=cost)

    def release(
        self,
        build: Callable[[beam.Pipeline], object],
        destination: Destination,
        *more: Destination,
    ) -> Ledger | None:
        """Run a graph that writes to `destination`, and return the ledger that it left there."""
        places = [destination, *more]
        for place in places if self.other_inputs else ():
            place.check(self.other_inputs)
        before = _stamps([destination])
        try:
            with self._booking(places) as book:
                if not self.run(lambda pipeline: (build(pipeline), book(pipeline))):
                    return None
                if not is_remote(destination.path) and _stamps([destination]) == before:
                    raise UserError(
                        f"The job ran, but wrote {destination.path} on a worker's own disk. Fetch "
                        "it and its ledger from there. Next time, give a path on a shared disk or "
                        "an object store."
                    )
        finally:
            for place in places:
                with contextlib.suppress(OSError):
                    place.discard()
        with (
            explained("read", destination.ledger_path),
            destination.files.open(destination.ledger_path) as stream,
        ):
            return Ledger.from_json(stream.read().decode())
