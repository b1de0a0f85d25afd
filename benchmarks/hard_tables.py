"""Time and memory on tables of awkward shapes, and on files past the limits."""

import argparse
import gzip
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks.make_wide import wide
from benchmarks.timing import DPBEAM, measure

RNG = np.random.default_rng(0)


def words(count: int, rows: int) -> pa.Array:
    return pa.array([f"v{n}" for n in range(count)]).take(RNG.integers(count, size=rows))


TABLES: dict[str, tuple[Callable[[], dict], float]] = {
    "3 columns of 2,000 categories, 200,000 rows": (
        lambda: {n: words(2_000, 200_000) for n in "abc"},
        10,
    ),
    "10,000 distinct floats": (lambda: {"x": RNG.normal(size=10_000), "y": RNG.random(10_000)}, 10),
    "200 columns, 5,000 rows": (lambda: wide(5_000, RNG), 30),
    "a column of 8 million unique ids": (
        lambda: {
            "id": pa.array(np.arange(8_000_000) * 7_919).cast(pa.string()),
            "x": words(9, 8_000_000),
        },
        1,
    ),
}
REFUSED: dict[str, Callable[[], bytes]] = {
    "a line of 200 MB": lambda: b"a,b\n1," + b"x" * 200_000_000,
    "gzip that expands to 4 GB": lambda: (
        gzip.compress(b"a,b\n") + gzip.compress((b"1," + b"x" * 997 + b"\n") * 100_000) * 40
    ),
    "a million columns": lambda: b",".join(b"c%d" % n for n in range(1_000_000)) + b"\n",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="run the cases whose names hold this")
    only = parser.parse_args().only
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "in.csv")
        job = [*DPBEAM, "synthesize", source, "-o", Path(folder, "out.csv"), "--quiet", "--epsilon"]
        for name in (name for name in [*TABLES, *REFUSED] if only in name):
            if name in TABLES:
                make, epsilon = TABLES[name]
                pyarrow.csv.write_csv(pa.table(make()), source)
            else:
                epsilon = 1
                source.write_bytes(REFUSED[name]())
            cost = measure(
                [*job, epsilon, "--header-rows", 1, "--overwrite"],
                expect=0 if name in TABLES else 2,
            )
            print(
                f"{name} | ε = {epsilon} | {cost.seconds:.0f} s | {cost.peak_gb:.2f} GB", flush=True
            )


if __name__ == "__main__":
    main()
