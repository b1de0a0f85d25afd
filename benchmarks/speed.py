"""The taxi stand-in, CSV to CSV, against the floor: pyarrow streaming it in and out."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.timing import DPBEAM, floor, measure, taxi, verdict


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=16_000_000)
    arguments, options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        source, output = taxi(folder, arguments.rows), folder / "out.csv"
        least = floor(source, folder)
        job = [
            "synthesize",
            source,
            "-o",
            output,
            "--epsilon",
            1,
            "--exclude",
            "taxi_id",
            "--quiet",
        ]
        cost = measure([*DPBEAM, *job, *options])
        with output.open("rb") as lines:
            rows = sum(1 for _ in lines) - 1
        ratio = cost.seconds / least.seconds
        print(
            f"{source.stat().st_size / 1e6:.0f} MB in, {rows:,} rows out; the floor is "
            f"{least.seconds:.1f} s"
        )
        print(f"time: {cost.seconds:.1f} s, {ratio:.1f} times the floor; {verdict(ratio, 8)}")
        print(f"cores in use: {cost.cpu_seconds / cost.seconds:.2f}")
        print(f"memory: {cost.peak_gb:.2f} GB; {verdict(cost.peak_gb, 3)}")


if __name__ == "__main__":
    main()
