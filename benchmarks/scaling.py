"""What grows with the table: shuffled bytes, the largest element, and the serial part.

It runs on Beam's in-process runner with one worker and no spill file, and counts what passes
through that runner's shuffle and side-input buffers.
"""

import argparse
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest import mock

import apache_beam as beam
from apache_beam.coders import coders
from apache_beam.runners.portability.fn_api_runner import FnApiRunner, execution

from benchmarks.timing import TRIPS, taxi
from dpbeam import transforms as t
from dpbeam.algorithms.discovery.columns import LearnColumns
from dpbeam.algorithms.table.fitting import FitModels
from dpbeam.transforms import wiring, writing

SERIAL = {
    "learn": (LearnColumns, "learn"),
    "fit": (FitModels, "learn"),
    "commit": (writing.Sink, "commit"),
}


def observe(source: Path, output: str, exclude: list[str]) -> Counter[str]:
    seen: Counter[str] = Counter()
    coder = coders.FastPrimitivesCoder()

    def timed(name: str, function: Callable) -> Callable:
        def run(*arguments: Any) -> Any:
            began = time.perf_counter()
            result = function(*arguments)
            seen[name] += time.perf_counter() - began  # type: ignore[assignment]
            return result

        return run

    def counted(name: str, append: Callable) -> Callable:
        def run(buffer: Any, data: bytes) -> None:
            seen[name] += len(data)
            append(buffer, data)

        return run

    def sized(process: Callable) -> Callable:
        def run(self: Any, element: Any, *arguments: Any) -> Any:
            # A group's values arrive one at a time, and drawn rows never leave their worker.
            grouped = (
                isinstance(element, tuple) and len(element) == 2 and isinstance(element[1], list)
            )
            if not hasattr(element, "batch"):
                sizes = (len(coder.encode(item)) for item in (element[1] if grouped else [element]))
                seen["largest"] = max(seen["largest"], *sizes)
            return process(self, element, *arguments)

        return run

    with ExitStack() as patches:
        for name, (owner, function) in SERIAL.items():
            patches.enter_context(
                mock.patch.object(owner, function, timed(name, getattr(owner, function)))
            )
        for name, buffer in (
            ("shuffled", execution.GroupingBuffer),
            ("side", execution.WindowGroupingBuffer),
        ):
            patches.enter_context(mock.patch.object(buffer, "append", counted(name, buffer.append)))
        patches.enter_context(
            mock.patch.object(wiring._Apply, "process", sized(wiring._Apply.process))
        )
        began = time.perf_counter()
        with beam.Pipeline(FnApiRunner()) as pipeline:
            result = (
                pipeline
                | t.OpenTable(source)
                | t.Synthesize(epsilon=1, schema=TRIPS, exclude=exclude, as_text=True)
            )
            result.data | t.WriteTable(output, ledger=result.ledger)
        seen["total"] = time.perf_counter() - began  # type: ignore[assignment]
    return seen


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--base", type=int, default=250_000, help="rows")
    base = parser.parse_args().base
    print(
        "rows | MB in | MB shuffled | MB of side inputs | largest element, MB | learn, fit, "
        "commit, total: s"
    )
    for rows in (base, 4 * base, 16 * base):
        with tempfile.TemporaryDirectory() as folder:
            source = taxi(Path(folder), rows)
            seen = observe(source, f"{folder}/out.csv", ["taxi_id"])
            sizes = [source.stat().st_size, seen["shuffled"], seen["side"], seen["largest"]]
            times = ", ".join(f"{seen[name]:.1f}" for name in [*SERIAL, "total"])
            print(
                f"{rows:,} | {' | '.join(f'{size / 1e6:.1f}' for size in sizes)} | {times}",
                flush=True,
            )


if __name__ == "__main__":
    main()
