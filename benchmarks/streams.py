"""CASTLEGUARD: its loss on the original's example, and its speed and memory on one core."""

import argparse
import itertools
import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

import dpbeam
from benchmarks.timing import DPBEAM, data_folder, floor, measure, taxi, verdict
from dpbeam.algorithms.anonymizing.classic_plan import ClassicPlan
from dpbeam.algorithms.anonymizing.classic_stream import ClassicStream
from dpbeam.algorithms.anonymizing.measures import Measures
from dpbeam.algorithms.anonymizing.roles import Roles
from dpbeam.algorithms.anonymizing.settings import Classic
from dpbeam.descriptors.header import Header
from dpbeam.privacy.randomness import Key

EXAMPLE = {
    "quasi_identifiers": ["TripDistance", "PickupLocationID"],
    "sensitive": "FareAmount",
    "person_id": "pid",
}
ORIGINAL = [({}, 0.37), ({"k": 10, "max_delay": 200, "beta": 50}, 0.134)]
TAXI = ["--quasi-identifiers", "trip_miles,pickup_community_area", "--sensitive", "fare"]
GRID = """columns:
  taxi_id: category
  trip_miles: {type: integer, min: 0, max: 40, bins: 4}
  pickup_community_area: {type: integer, min: -1, max: 77, bins: 8}
  fare: {type: integer, min: 0, max: 100, bins: 5}
"""


def visits(people: int = 500, times: int = 4) -> pd.DataFrame:
    """Under the example's names, but each person's rows are alike."""
    rng = np.random.default_rng(0)
    columns = {
        "TripDistance": rng.lognormal(3, 0.5, people).round(),
        "PickupLocationID": rng.integers(18, 90, people),
        "FareAmount": rng.integers(0, 20, people),
        "pid": np.arange(people),
    }
    return pd.DataFrame(columns).loc[rng.permutation(np.arange(people).repeat(times))]


def measures_of(table: pd.DataFrame, how: str, settings: dict) -> Measures:
    if how != "live":
        many = how == "many groups"
        return dpbeam.anonymize(
            table, mode="classic", **EXAMPLE, **settings, noise=False, many_groups=many
        ).measures
    batch = pa.RecordBatch.from_pandas(table, preserve_index=False)
    roles = Roles.of(**EXAMPLE).bound(Header.of(batch.schema))
    plan = ClassicPlan(roles=roles, method=Classic(**settings, noise=False))
    stream = ClassicStream(plan, Key.draw())
    for _ in itertools.chain(stream.add(batch), stream.flush()):
        pass
    return stream.measures


def show_loss(folder: Path, runs: int) -> None:
    tables = {"trips": pd.read_csv(folder / "castleguard" / "example.csv"), "visits": visits()}
    for (name, table), (settings, original) in itertools.product(tables.items(), ORIGINAL):
        for how in ("stored", "live", "many groups"):
            each = [measures_of(table, how, settings) for _ in range(runs)]
            loss = np.mean([run.information_loss for run in each])
            like_the_original = (name, how) == ("trips", "many groups")
            print(
                f"{name}, {settings or 'defaults'}, {how}: loss {loss:.3f}; "
                f"{np.mean([run.published for run in each]):.0f} of {len(table)} rows out"
                + f"; {verdict(loss, original)}"
                * like_the_original
            )


def show_speed(sizes: list[int]) -> None:
    """Times are of the whole command, with its start. In safe mode each trip is a person."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "grid.yaml").write_text(GRID)
        sources = [taxi(folder, rows) for rows in sizes]
        if hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        safe = ["--epsilon", 1, "--schema", folder / "grid.yaml"]
        for rows, source in zip(sizes, sources, strict=True):
            least = floor(source, folder)
            job = ["anonymize", source, "-o", folder / "out.csv", *TAXI]
            for mode, options in (
                ("classic", ["--person-id", "taxi_id", "--many-groups"]),
                ("safe", safe),
            ):
                cost = measure([*DPBEAM, *job, "--mode", mode, *options, "--overwrite", "--quiet"])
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
