"""CASTLEGUARD: its loss on the original's example, and its speed and memory on one core."""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.csv

import dpbeam
from benchmarks.timing import DPBEAM, data_folder, floor, measure, taxi, verdict

EXAMPLE = {
    "mode": "classic",
    "quasi_identifiers": ["TripDistance", "PickupLocationID"],
    "sensitive": "FareAmount",
    "person_id": "pid",
}
ORIGINAL = [({}, 0.37), ({"k": 10, "max_delay": 200, "beta": 50}, 0.134)]
TAXI = ["--quasi-identifiers", "trip_miles,pickup_community_area", "--sensitive", "fare"]
GRID = """columns:
  trip_miles: {type: integer, min: 0, max: 40, bins: 4}
  pickup_community_area: {type: integer, min: -1, max: 77, bins: 8}
  fare: {type: integer, min: 0, max: 100, bins: 5}
"""


def show_loss(folder: Path, runs: int) -> None:
    trips = pd.read_csv(folder / "castleguard" / "example.csv")
    for settings, original in ORIGINAL:
        each = [dpbeam.anonymize(trips, **EXAMPLE, **settings, noise=False) for _ in range(runs)]
        losses = [run.measures.information_loss for run in each]
        print(
            f"{settings or 'defaults'}: loss {np.mean(losses):.3f}, at worst {max(losses):.3f}; "
            f"{verdict(max(losses), original)}; at least {min(len(run.data) for run in each)} of "
            f"{len(trips)} rows out; mean delay {each[0].measures.mean_delay:.0f} rows"
        )


def interleaved(path: Path) -> Path:
    """The stand-in lists one taxi's trips after another's. In a stream they would be mixed."""
    table = pyarrow.csv.read_csv(path)
    pyarrow.csv.write_csv(table.take(np.random.default_rng(0).permutation(len(table))), path)
    return path


def show_speed(sizes: list[int]) -> None:
    """Times are of the whole command, with its start. In safe mode each trip is a person."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "grid.yaml").write_text(GRID)
        sources = [interleaved(taxi(folder, rows)) for rows in sizes]
        if hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        safe = ["--epsilon", 1, "--schema", folder / "grid.yaml"]
        for rows, source in zip(sizes, sources, strict=True):
            least = floor(source, folder)
            job = ["anonymize", source, "-o", folder / "out.csv", *TAXI]
            for mode, options in (("classic", ["--person-id", "taxi_id"]), ("safe", safe)):
                cost = measure([*DPBEAM, *job, "--mode", mode, *options, "--quiet"])
                published = (folder / "out.csv").read_bytes().count(b"\n") - 1
                print(
                    f"{mode}, {rows:,} rows in, {published:,} out: {rows / cost.seconds:,.0f} "
                    "rows a second, "
                    f"{cost.seconds / least.seconds:.1f} times the floor, {cost.peak_gb:.3f} GB"
                )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    data_folder(parser)
    parser.add_argument("--runs", type=int, default=30)
    parser.add_argument("--rows", type=int, nargs="*", default=[100_000, 1_000_000])
    arguments = parser.parse_args()
    if arguments.runs:
        show_loss(arguments.data, arguments.runs)
    show_speed(arguments.rows)


if __name__ == "__main__":
    main()
