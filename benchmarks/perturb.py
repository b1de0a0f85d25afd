"""`dpbeam perturb` on the taxi stand-in, CSV to CSV, against the floor."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.timing import BY_TRIP, DPBEAM, floor, measure, taxi, verdict


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=16_000_000)
    parser.add_argument("--table", type=Path, help="a stand-in that is already made")
    arguments, options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        source, output = arguments.table or taxi(folder, arguments.rows), folder / "out.csv"
        least = floor(source, folder)
        job = ["perturb", source, "-o", output, "--label", "payment_type", *BY_TRIP]
        cost = measure([*DPBEAM, *job, "--epsilon", 1, "--quiet", *options])
        with output.open("rb") as lines:
            rows = sum(1 for _ in lines) - 1
    ratio = cost.seconds / least.seconds
    print(f"{rows:,} rows out; the floor is {least.seconds:.1f} s")
    print(f"time: {cost.seconds:.1f} s, {ratio:.1f} times the floor; {verdict(ratio, 4)}")
    print(f"cores in use: {cost.cpu_seconds / cost.seconds:.2f}")
    print(f"memory: {cost.peak_gb:.2f} GB; {verdict(cost.peak_gb, 2)}")


if __name__ == "__main__":
    main()
