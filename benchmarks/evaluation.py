"""The evaluation report of the taxi stand-in, against the floor: streaming it in and out."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.timing import BY_TRIP, DPBEAM, floor, measure, taxi


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=16_000_000)
    parser.add_argument("--real", type=Path, help="a stand-in that is already made")
    parser.add_argument("--synthetic", type=Path, help="and a synthetic copy of it")
    parser.add_argument("--page", type=Path, help="keep the report here")
    arguments, options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        real = arguments.real or taxi(folder, arguments.rows)
        synthetic, common = arguments.synthetic, ["--exclude", "taxi_id", "--quiet"]
        if synthetic is None:
            synthetic = folder / "synthetic.csv"
            measure(
                [*DPBEAM, "synthesize", real, "-o", synthetic, "--epsilon", 1, *BY_TRIP, "--quiet"]
            )
        least, page = floor(real, folder), arguments.page or folder / "report.html"
        asked = ["--by", "company_id", "--target", "payment_type", "-o", page]
        cost = measure([*DPBEAM, "evaluate", real, synthetic, *asked, *common, *options])
        print(f"{real.stat().st_size / 1e6:.0f} MB; the floor is {least.seconds:.1f} s")
        print(f"time: {cost.seconds:.1f} s, {cost.seconds / least.seconds:.1f} times the floor")
        print(f"cores in use: {cost.cpu_seconds / cost.seconds:.2f}")
        print(f"memory: {cost.peak_gb:.2f} GB; the page is {page.stat().st_size / 1e3:.0f} KB")


if __name__ == "__main__":
    main()
