"""A million taxi rows on an embedded Flink cluster, with workers in a process of their own.

Run `python -m tests.runners.fetch` first. Run this where loopback is the only interface, as
`make test-runners` does.
"""

import argparse
import filecmp
import os
import tempfile
from pathlib import Path

from benchmarks.timing import BY_TRIP, measure, taxi
from tests.runners import fetch, services


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        job = [fetch.WORKER_PYTHON, "-m", "dpbeam", "synthesize", taxi(folder, rows), "--quiet"]
        job += ["--epsilon", 1, *BY_TRIP, "--seed", 0]
        os.chdir(folder)
        local = measure([*job, "-o", "local.csv"])
        with services.flink_server(folder) as address, services.worker_pool(folder) as workers:
            runner = ["--runner", "PortableRunner", "--job_endpoint", address, "--parallelism", 2]
            flink = measure([*job, "-o", "flink.csv", *runner, *workers])
        same = filecmp.cmp("local.csv", "flink.csv", shallow=False)
        print(f"{rows:,} rows: {local.seconds:.0f} s locally, {flink.seconds:.0f} s on Flink")
        print("the same bytes" if same else "DIFFERENT bytes")


if __name__ == "__main__":
    main()
