"""Time and memory of `synthesize-tables` on 10 million child rows, CSV to CSV at ε = 1.

The floor is pyarrow streaming each CSV in and out on one thread, in the same run. `taxis` hangs the
made-up trips from their taxis. `oulad` repeats that database under new keys: three levels, with a
narrow child that must be shuffled twice.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import yaml

from benchmarks import related
from benchmarks.timing import DPBEAM, floor, measure, taxi, verdict

_TIMES_THE_FLOOR, _GIGABYTES = 5, 1.5
_PLAIN = pyarrow.csv.WriteOptions(quoting_style="none")


def _oulad(folder: Path, rows: int) -> dict[str, dict]:
    tables = {
        name: {**own, "path": f"{name}.csv"} for name, own in related.RELATIONS["oulad"].items()
    }
    real = {name: pa.table(own) for name, own in related.load("oulad").items()}
    for name, table in real.items():
        copies = 1 if tables[name].get("public") else -(-rows // len(real["submissions"]))
        with pyarrow.csv.CSVWriter(
            folder / f"{name}.csv", table.schema, write_options=_PLAIN
        ) as out:
            for copy in range(copies):
                for key in {"id_student", "id_enrolment"} & {*table.column_names}:
                    keys = real[name][key].cast(pa.int64()).to_numpy() * copies + copy
                    place = table.column_names.index(key)
                    table = table.set_column(place, key, pa.array(keys).cast(table.field(key).type))
                out.write(table)
        tables[name].pop("exclude", None)
    return tables


def _taxis(folder: Path, rows: int) -> dict[str, dict]:
    trips, rng = taxi(folder, rows), np.random.default_rng(0)
    only = pyarrow.csv.ConvertOptions(include_columns=["taxi_id"])
    ids = pyarrow.csv.read_csv(trips, convert_options=only)["taxi_id"].unique()
    columns = {
        "year": 2005 + rng.integers(15, size=len(ids)),
        "seats": rng.choice([4, 6], len(ids)),
    }
    pyarrow.csv.write_csv(pa.table({"taxi_id": ids, **columns}), folder / "taxis.csv", _PLAIN)
    reference = {"columns": ["taxi_id"], "table": "taxis"}
    return {
        "taxis": {"path": "taxis.csv", "key": ["taxi_id"]},
        "trips": {"path": trips.name, "references": [reference]},
    }


DATABASES = {"taxis": _taxis, "oulad": _oulad}


def write(name: str, folder: Path, rows: int) -> Path:
    """Returns the path of its TABLES.yaml."""
    (path := folder / "tables.yaml").write_text(
        yaml.dump({"tables": DATABASES[name](folder, rows)})
    )
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--databases", nargs="+", default=list(DATABASES), choices=DATABASES)
    parser.add_argument("--rows", type=int, default=10_000_000)
    given = parser.parse_args()
    for name in given.databases:
        with tempfile.TemporaryDirectory() as path:
            tables = write(name, folder := Path(path), given.rows)
            files = [*folder.glob("*.csv")]
            least = sum(floor(own, folder).seconds for own in files if own.stat().st_size > 1e7)
            options = ["-o", f"{folder}/out/", "--epsilon", 1, "--workers", 2, "--quiet"]
            cost = measure([*DPBEAM, "synthesize-tables", tables, *options])
            ratio, size = cost.seconds / least, sum(own.stat().st_size for own in files)
            times = f"{ratio:.1f} times the floor of {least:.1f} s"
            print(f"{name} ({size / 1e6:.0f} MB): {cost.seconds:.1f} s")
            print(f"  {times}; {verdict(ratio, _TIMES_THE_FLOOR)}")
            print(f"  {cost.peak_gb:.2f} GB; {verdict(cost.peak_gb, _GIGABYTES)}")


if __name__ == "__main__":
    main()
