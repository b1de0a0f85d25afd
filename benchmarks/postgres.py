"""A job on a PostgreSQL table, against COPY to CSV and the same job on that file."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.timing import BY_TRIP, DPBEAM, measure, taxi, verdict
from tests import postgres


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", type=int, default=[1_000_000, 4_000_000])
    with tempfile.TemporaryDirectory() as path, postgres.server() as server:
        folder, url = Path(path), server + "postgres"
        psql = postgres.programs() / "psql", url, "-q", "-v", "ON_ERROR_STOP=1", "-c"
        job = *BY_TRIP, "--epsilon", 1, "--workers", 2, "--overwrite", "--quiet"
        for rows in parser.parse_args().rows:
            with (source := taxi(folder, rows)).open() as file:
                names = file.readline().strip().replace('"', "").split(",")
            columns = ", ".join(f"{name} bigint" for name in names)
            measure([*psql, f"DROP TABLE IF EXISTS trips; CREATE TABLE trips ({columns})"])
            measure([*psql, f"\\copy trips FROM '{source}' CSV HEADER"])
            copy = measure([*psql, f"\\copy trips TO '{folder}/copy.csv' CSV HEADER"])
            to_file, table = ("-o", folder / "out.csv"), (url, "--table", "trips")
            of_file = measure([*DPBEAM, "synthesize", folder / "copy.csv", *to_file, *job])
            of_table = measure([*DPBEAM, "synthesize", *table, *to_file, *job])
            both = measure([*DPBEAM, "synthesize", *table, "-o", url, "--output-table", "s", *job])
            ratio = of_table.seconds / (copy.seconds + of_file.seconds)
            print(f"{rows:,} rows: COPY {copy.seconds:.1f} s, then the job {of_file.seconds:.1f} s")
            print(f"  from the table {of_table.seconds:.1f} s, in {of_table.peak_gb:.2f} GB")
            print(f"  {ratio:.2f} times as long; {verdict(ratio, 3)}")
            print(f"  into a table too {both.seconds:.1f} s, in {both.peak_gb:.2f} GB", flush=True)


if __name__ == "__main__":
    main()
