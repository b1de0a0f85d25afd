"""Runs a command, and measures it over all its processes."""

import argparse
import contextlib
import itertools
import math
import os
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, NamedTuple

import psutil

DPBEAM = (sys.executable, "-m", "dpbeam")
TRIPS = Path(__file__).with_name("trips.yaml")
BY_TRIP = ("--schema", TRIPS, "--exclude", "taxi_id")
_FLOOR = """
import sys, pyarrow as pa, pyarrow.csv as csv
pa.set_cpu_count(1)
reader = csv.open_csv(sys.argv[1], csv.ReadOptions(use_threads=False))
with csv.CSVWriter(sys.argv[2], reader.schema) as writer:
    for batch in reader:
        writer.write(batch)
"""


_SAMPLE_SECONDS, _SAMPLES_A_CENSUS = 0.05, 5
_MOST_OF_MEMORY = 0.7


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_gb: float


class Outcome(NamedTuple):
    cost: Cost
    exit_code: int
    stopped_for: str | None
    """What ran out, time or memory, if the command was not left to finish."""


def _cpu_of_children() -> float:
    times = os.times()
    return times.children_user + times.children_system


def _family_of(root: psutil.Process) -> list[psutil.Process]:
    try:
        return [root, *root.children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


def attempt(command: Sequence[object], cap: float = math.inf, log: IO | None = None) -> Outcome:
    """Memory is the resident size of all processes together, sampled 20 times a second."""
    room = psutil.virtual_memory().total * _MOST_OF_MEMORY
    before, start = _cpu_of_children(), time.perf_counter()
    child = subprocess.Popen(
        [str(part) for part in command], stdout=log or subprocess.DEVNULL, stderr=log
    )
    waiter = threading.Thread(target=child.wait, daemon=True)
    peak, stopped_for, family = 0, None, []
    cpu_by_process: dict[int, float] = {}
    root = psutil.Process(child.pid)
    try:
        waiter.start()
        for sample in itertools.count():
            waiter.join(_SAMPLE_SECONDS)
            seconds = time.perf_counter() - start
            if not waiter.is_alive():
                break
            # Finding the children reads every process's entry, which would slow what is timed.
            if sample % _SAMPLES_A_CENSUS == 0:
                family = _family_of(root)
            held = 0
            for process in family:
                with contextlib.suppress(psutil.NoSuchProcess):
                    held += process.memory_info().rss
                    cpu_by_process[process.pid] = sum(process.cpu_times()[:2])
            peak = max(peak, held)
            if seconds > cap or held > room:
                stopped_for = "time" if seconds > cap else "memory"
                break
    finally:
        for process in _family_of(root):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        child.wait()
    # The system's total lacks any process that its parent did not wait for.
    cpu = max(_cpu_of_children() - before, sum(cpu_by_process.values()))
    return Outcome(Cost(seconds, cpu, peak / 1e9), child.returncode, stopped_for)


def measure(command: Sequence[object], expect: int = 0) -> Cost:
    outcome = attempt(command)
    if outcome.exit_code != expect:
        raise SystemExit(f"exit {outcome.exit_code} from {command}")
    return outcome.cost


def floor(source: Path, scratch: Path, at_once: int = 1) -> Cost:
    """pyarrow streams the CSV in and out, on one thread, in each of `at_once` processes."""
    outputs = [scratch / f"floor-{number}.csv" for number in range(at_once)]
    with ThreadPoolExecutor() as pool:
        costs = list(
            pool.map(measure, ([sys.executable, "-c", _FLOOR, source, o] for o in outputs))
        )
    for output in outputs:
        output.unlink()
    return max(costs)


def taxi(folder: Path, rows: int) -> Path:
    path = folder / f"taxi-{rows}.csv"
    measure([sys.executable, Path(__file__).with_name("make_taxi.py"), path, "--rows", rows])
    return path


def data_folder(parser: argparse.ArgumentParser) -> None:
    default = os.environ.get("DPBEAM_DATA", Path(__file__).parents[2] / "shared" / "data")
    parser.add_argument("--data", type=Path, default=default, help="the folder of public tables")


def verdict(figure: float, target: float) -> str:
    return f"target {target:g}: {'met' if figure <= target else 'MISSED'}"
