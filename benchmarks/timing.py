"""Runs a command, and measures it over all its processes."""

import argparse
import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

DPBEAM = (sys.executable, "-m", "dpbeam")
_FLOOR = """
import sys, pyarrow as pa, pyarrow.csv as csv
pa.set_cpu_count(1)
reader = csv.open_csv(sys.argv[1], csv.ReadOptions(use_threads=False))
with csv.CSVWriter(sys.argv[2], reader.schema) as writer:
    for batch in reader:
        writer.write(batch)
"""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_gb: float


def measure(command: Sequence[object], expect: int = 0) -> Cost:
    """Memory is the resident size of all processes together, sampled 20 times a second."""
    before, start, peak = os.times(), time.perf_counter(), 0
    with subprocess.Popen([str(part) for part in command], stdout=subprocess.DEVNULL) as child:
        while child.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                root = psutil.Process(child.pid)
                family = [root, *root.children(recursive=True)]
                peak = max(peak, sum(process.memory_info().rss for process in family))
            time.sleep(0.05)
    if child.returncode != expect:
        raise SystemExit(f"exit {child.returncode} from {command}")
    after = os.times()
    cpu = (
        after.children_user + after.children_system - before.children_user - before.children_system
    )
    return Cost(time.perf_counter() - start, cpu, peak / 1e9)


def floor(source: Path, scratch: Path) -> Cost:
    """pyarrow streams the CSV in and out, on one thread."""
    cost = measure([sys.executable, "-c", _FLOOR, source, scratch / "floor.csv"])
    (scratch / "floor.csv").unlink()
    return cost


def taxi(folder: Path, rows: int) -> Path:
    path = folder / f"taxi-{rows}.csv"
    measure([sys.executable, Path(__file__).with_name("make_taxi.py"), path, "--rows", rows])
    return path


def data_folder(parser: argparse.ArgumentParser) -> None:
    default = os.environ.get("DPBEAM_DATA", Path(__file__).parents[2] / "shared" / "data")
    parser.add_argument("--data", type=Path, default=default, help="the folder of public tables")


def verdict(figure: float, target: float) -> str:
    return f"target {target:g}: {'met' if figure <= target else 'MISSED'}"
