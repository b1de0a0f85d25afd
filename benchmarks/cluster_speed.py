"""`dpbeam cluster` on the taxi stand-in, against the floor: pyarrow streaming it in and out."""

import argparse
import json
import tempfile
from pathlib import Path

from benchmarks.timing import DPBEAM, TRIPS, floor, measure, taxi, verdict

BOUNDS = {
    "shift": (0, 20),
    "company_id": (0, 58),
    "pickup_community_area": (-1, 77),
    "dropoff_community_area": (-1, 77),
    "payment_type": (-1, 7),
    "trip_day_of_week": (0, 6),
    "trip_hour_of_day": (0, 23),
    "fare": (0, 200),
    "tips": (0, 50),
    "trip_total": (0, 250),
    "trip_seconds": (0, 10_000),
    "trip_miles": (0, 50),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=16_000_000)
    parser.add_argument("--taxi", type=Path, help="a file from make_taxi.py, to use again")
    parser.add_argument("--cases", default="declared,learnt,kccm,people")
    arguments, options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        source, schema = arguments.taxi or taxi(folder, arguments.rows), folder / "schema.json"
        columns = {n: {"type": "integer", "min": a, "max": b} for n, (a, b) in BOUNDS.items()}
        schema.write_text(json.dumps({"columns": columns | {"taxi_id": "category"}}))
        cases = {
            "declared": ["--schema", schema],
            "learnt": ["--schema", TRIPS],
            "kccm": ["--schema", schema, "--method", "kccm"],
            "people": ["--schema", schema, "--person-id", "taxi_id"],
        }
        least = floor(source, folder)
        print(f"{source.stat().st_size / 1e6:.0f} MB in; the floor is {least.seconds:.1f} s")
        job = ["cluster", source, "-o", folder / "out.csv", "--k", 8, "--epsilon", 1, "--quiet"]
        job += ["--overwrite"]
        for case in arguments.cases.split(","):
            cost = measure([*DPBEAM, *job, "--exclude", "taxi_id", *cases[case], *options])
            ratio = cost.seconds / least.seconds
            print(
                f"{case}: {cost.seconds:.1f} s, {ratio:.1f} times the floor ({verdict(ratio, 4)}), "
                f"{cost.cpu_seconds / cost.seconds:.2f} cores, "
                f"{cost.peak_gb:.2f} GB ({verdict(cost.peak_gb, 2)})",
                flush=True,
            )


if __name__ == "__main__":
    main()
