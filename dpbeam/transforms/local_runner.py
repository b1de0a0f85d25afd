"""The local default: Beam's in-process runner, with a thread for each core.

Threads suffice because Arrow and NumPy work outside the interpreter's lock. Beam's other local
modes open gRPC ports on every interface, and rows and the key would cross them. This opens none.
"""

import contextlib
import graphlib
import os
import shutil
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.pipeline_utils import group_by_key_input_visitor
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from dpbeam.algorithms.limits import MAX_LOCAL_WORKERS, check_at_most
from dpbeam.errors import UserError
from dpbeam.formats.files import explained

Progress = Callable[[str, float], None]
"""Told a stage's name, and how much more of it is done, from 0 to 1."""

Parked = bytes | tuple[int, int]
"""Bytes, or their offset and length in the runner's file."""

_SPILL_FROM_BYTES = 16 << 10
_MOST_ROOM, _SHARE_OF_FREE_SPACE = 4 << 30, 0.25
_WRITE_SECONDS = 5
_PACKING = {"compression": "lz4", "use_threads": False}
_RUNNING: dict[str, "LocalRunner"] = {}


class Stopped(Exception):
    """The job has failed or was interrupted elsewhere, so this thread's work is not wanted."""


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class LocalRunner(FnApiRunner):
    """Use as `beam.Pipeline(runner=LocalRunner())`. `workers` defaults to the number of cores."""

    def __init__(self, workers: int | None = None, progress: Progress | None = None) -> None:
        super().__init__()
        if workers is not None and workers < 1:
            raise UserError(
                f"workers must be 1 or more, not {workers}. Leave it out to use every core."
            )
        check_at_most("workers", workers, MAX_LOCAL_WORKERS)
        self._num_workers = workers or usable_cores()
        self._progress = progress
        self._token = uuid.uuid4().hex
        self._lock = threading.Condition()
        self._writers = 0
        self._spill: IO[bytes] | None = None
        self._spilled = 0
        self._notes: dict[str, Any] = {}

    def create_stages(self, pipeline_proto: Any) -> tuple[Any, list[Any]]:
        """Lists each stage after those that it depends on, which Beam's own sort may fail to do.

        Beam fills a side input from the first stage listed that outputs it. If that stage only
        reads it back, the side input is empty when it is needed.
        """
        context, stages = super().create_stages(pipeline_proto)
        before = {stage: stage.must_follow.intersection(stages) - {stage} for stage in stages}
        return context, list(graphlib.TopologicalSorter(before).static_order())

    def run_pipeline(self, pipeline: beam.Pipeline, options: PipelineOptions) -> Any:
        # Beam's own method would reset the worker count from the options.
        pipeline.visit(group_by_key_input_visitor())
        graph = pipeline.to_runner_api(default_environment=self._default_environment)
        _RUNNING[self._token] = self
        try:
            return self.run_via_runner_api(graph, options)
        finally:
            with self._lock:
                del _RUNNING[self._token]
                # After a failure, let no thread write behind the back of whoever tidies up.
                self._lock.wait_for(lambda: not self._writers, _WRITE_SECONDS)
                if self._spill:
                    self._spill.close()
                self._spill, self._spilled, self._notes = None, 0, {}


@dataclass(frozen=True)
class Workspace:
    """A DoFn's line to the LocalRunner that runs it. Under any other runner it does nothing."""

    token: str | None

    @classmethod
    def of(cls, pipeline: beam.Pipeline) -> "Workspace":
        return cls(pipeline.runner._token if isinstance(pipeline.runner, LocalRunner) else None)

    def _runner(self) -> LocalRunner:
        runner = _RUNNING.get(self.token or "")
        if runner is None:
            raise Stopped
        return runner

    def advance(self, stage: str, done: float) -> None:
        """Report progress. This is also where a thread learns that the job has stopped."""
        if self.token and (progress := self._runner()._progress):
            progress(stage, done)

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Surrounds any write to the output's folder."""
        if not self.token:
            yield
            return
        runner = self._runner()
        with runner._lock:
            self._runner()._writers += 1
        try:
            yield
        finally:
            with runner._lock:
                runner._writers -= 1
                runner._lock.notify_all()

    @property
    def notes(self) -> dict[str, Any]:
        """Shared by the steps of one run."""
        return self._runner()._notes

    def has_room(self) -> bool:
        """Whether the runner's file may grow by something that the job could do without."""
        spilled = self._runner()._spilled
        space = spilled + shutil.disk_usage(tempfile.gettempdir()).free
        return spilled < min(_MOST_ROOM, space * _SHARE_OF_FREE_SPACE)

    def park(self, data: bytes, from_bytes: int = _SPILL_FROM_BYTES) -> Parked:
        """Bytes to shuffle. The local runner shuffles in memory, so large ones go to a file.

        The file has no name, so it vanishes with the process, however that ends.
        """
        if not self.token or len(data) < from_bytes:
            return data
        runner = self._runner()
        with runner._lock, explained("write a temporary file in", tempfile.gettempdir()):
            self._runner()
            runner._spill = runner._spill or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            offset, rest = runner._spill.seek(0, os.SEEK_END), memoryview(data)
            while rest:
                rest = rest[runner._spill.write(rest) :]
            runner._spilled = offset + len(data)
        return offset, len(data)

    def fetch(self, parked: Parked) -> bytes:
        if isinstance(parked, bytes):
            return parked
        runner = self._runner()
        with runner._lock:
            if runner._spill is None:
                raise Stopped
            runner._spill.seek(parked[0])
            return runner._spill.read(parked[1])

    def park_table(self, table: pa.Table, from_bytes: int = _SPILL_FROM_BYTES) -> Parked:
        sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(**_PACKING)
        with pa.ipc.new_stream(sink, table.schema, options=options) as stream:
            stream.write_table(table)
        return self.park(sink.getvalue().to_pybytes(), from_bytes)

    def fetch_table(self, parked: Parked) -> pa.Table:
        options = pa.ipc.IpcReadOptions(use_threads=False)
        return pa.ipc.open_stream(self.fetch(parked), options=options).read_all()
