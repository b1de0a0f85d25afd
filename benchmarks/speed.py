"""The targets for time and memory. Each ratio is to a figure from the same run.

The floor is pyarrow streaming the same CSV in and out on one thread. Jobs are CSV to CSV at ε = 1.
Options that are not listed here go to `dpbeam synthesize`.
"""

import argparse
import functools
import itertools
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.make_wide import COLUMNS, write_wide
from benchmarks.timing import BY_TRIP, DPBEAM, Cost, floor, measure, taxi, verdict

_HEAVY = ("apache_beam", "jax", "pandas")
_SMALL_ROWS = 1_000
_SHARE_OF_PLAIN_GAIN = 0.8


def _lines_in(path: Path) -> int:
    with path.open("rb") as stream:
        return sum(chunk.count(b"\n") for chunk in iter(lambda: stream.read(1 << 20), b""))


def _describe(cost: Cost) -> str:
    cores = cost.cpu_seconds / cost.seconds
    return f"{cost.seconds:.1f} s, {cores:.2f} cores busy, {cost.peak_gb:.2f} GB"


def _against_floor(cost: Cost, least: Cost, times: float, gigabytes: float) -> Iterator[str]:
    ratio = cost.seconds / least.seconds
    yield f"{ratio:.2f} times the floor of {least.seconds:.1f} s; {verdict(ratio, times)}"
    yield f"{cost.peak_gb:.2f} GB; {verdict(cost.peak_gb, gigabytes)}"


class Parts:
    """Each public method is a part, and yields its lines. What two parts share is run once."""

    def __init__(self, folder: Path, options: argparse.Namespace, more: list[str]) -> None:
        self._folder, self._options, self._more = folder, options, more

    def _job(self, source: Path, *options: object) -> Cost:
        output = self._folder / "out.csv"
        command = [*DPBEAM, "synthesize", source, "-o", output, "--epsilon", 1, "--quiet"]
        cost = measure([*command, "--overwrite", *options, *self._more])
        given, drawn = _lines_in(source), _lines_in(output)
        if abs(given - drawn) > given / 100 + _SMALL_ROWS:
            raise SystemExit(f"{given:,} lines went in, and {drawn:,} came out")
        output.unlink()
        return cost

    def _taxi_job(self, source: Path, *options: object, workers: int = 2) -> Cost:
        return self._job(source, *BY_TRIP, "--workers", workers, *options)

    @functools.cached_property
    def _taxi(self) -> Path:
        return self._options.taxi or taxi(self._folder, self._options.rows)

    @functools.cached_property
    def _floor(self) -> Cost:
        return floor(self._taxi, self._folder)

    @functools.cached_property
    def _whole(self) -> Cost:
        return self._taxi_job(self._taxi)

    def help(self) -> Iterator[str]:
        command = [sys.executable, "-X", "importtime", "-m", "dpbeam", "--help"]
        log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        imported = set(re.findall(r"\| +(\w+)", log))
        heavy = [name for name in _HEAVY if name in imported]
        yield f"`dpbeam --help`: {measure([*DPBEAM, '--help']).seconds:.2f} s"
        yield f"imports {len(heavy)} of {', '.join(_HEAVY)}; {verdict(len(heavy), 0)}"

    def fixed(self) -> Iterator[str]:
        source = self._folder / "small.csv"
        source.write_text("a,b\n" + "x,1\ny,2\n" * (_SMALL_ROWS // 2))
        cost = sorted(self._job(source, "--mechanism", "independent") for _ in range(3))[1]
        yield f"Fixed cost ({_SMALL_ROWS:,} rows, 2 columns, median of 3): {_describe(cost)}"

    def taxi(self) -> Iterator[str]:
        size = f"{_lines_in(self._taxi) - 1:,} rows, {self._taxi.stat().st_size / 1e6:.0f} MB"
        yield f"Taxi ({size}): {_describe(self._whole)}"
        yield from _against_floor(self._whole, self._floor, 4, 2)

    def growth(self) -> Iterator[str]:
        source = self._folder / "tenth.csv"
        with self._taxi.open("rb") as lines, source.open("wb") as out:
            out.writelines(itertools.islice(lines, 1 + (_lines_in(self._taxi) - 1) // 10))
        tenth = self._taxi_job(source)
        time, memory = self._whole.seconds / tenth.seconds, self._whole.peak_gb / tenth.peak_gb
        yield f"A tenth of the taxi rows: {_describe(tenth)}"
        yield f"ten times the rows take {time:.2f} times the time; {verdict(time, 11)}"
        yield f"and {memory:.2f} times the memory; {verdict(memory, 1.3)}"

    def workers(self) -> Iterator[str]:
        """A ratio of four times is noisy, so each is a median, from runs made in turn."""
        runs = (
            functools.partial(self._taxi_job, self._taxi, workers=1),
            functools.partial(self._taxi_job, self._taxi, workers=2),
            functools.partial(floor, self._taxi, self._folder),
            functools.partial(floor, self._taxi, self._folder, at_once=2),
        )
        rounds = [[run() for run in runs] for _ in range(3)]
        alone, both, single, double = (sorted(costs)[1] for costs in zip(*rounds, strict=True))
        gain, plain = alone.seconds / both.seconds, 2 * single.seconds / double.seconds
        met = "met" if gain / plain >= _SHARE_OF_PLAIN_GAIN else "MISSED"
        yield f"Taxi, medians of 3. One worker: {_describe(alone)}. Two: {_describe(both)}"
        yield f"two workers are {gain:.2f} times as fast, and two pyarrow processes {plain:.2f}"
        yield f"{gain / plain:.2f} of their gain; target {_SHARE_OF_PLAIN_GAIN}: {met}"

    def wide(self) -> Iterator[str]:
        rows = self._options.wide_rows
        source = write_wide(self._folder / "wide.csv", rows)
        least, cost = floor(source, self._folder), self._job(source, "--workers", 2)
        size = f"{COLUMNS} columns, {rows:,} rows, {source.stat().st_size / 1e6:.0f} MB"
        yield f"Wide ({size}): {_describe(cost)}"
        yield from _against_floor(cost, least, 30, 4)


def main() -> None:
    names = [name for name in vars(Parts) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--parts", nargs="+", choices=names, default=names)
    parser.add_argument("--taxi", type=Path, help="a file from make_taxi.py, to save making one")
    parser.add_argument("--rows", type=int, default=16_000_000, help="of the taxi file to make")
    parser.add_argument("--wide-rows", type=int, default=1_000_000)
    options, more = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        parts = Parts(Path(folder), options, more)
        for name in options.parts:
            print(*getattr(parts, name)(), sep="\n  ", flush=True)


if __name__ == "__main__":
    main()
