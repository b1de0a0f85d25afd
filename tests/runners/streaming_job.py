"""A streaming job in both modes, that fails once when told to.

It reports by files in its folder.
"""

import json
import sys
import time
from pathlib import Path

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.transforms.periodicsequence import PeriodicImpulse

from dpbeam.transforms.anonymization import Anonymize

TICKS, ROWS_A_TICK, SECONDS_A_TICK = 24, 200, 0.5
SCHEMA = {
    "columns": {
        "age": {"type": "integer", "min": 0, "max": 79, "bins": 1},
        "job": {"type": "category", "values": ["clerk"]},
    }
}


def note(name, records):
    with open(name, "a") as file:
        file.write("".join(json.dumps(record, default=str) + "\n" for record in records))


def rows(at, start):
    tick = round((at - start) / SECONDS_A_TICK)
    if Path("fail").exists() and not Path("failed").exists():
        Path("failed").touch()
        raise ConnectionError("a planted fault")
    if tick < TICKS:
        note("ticks", [{"tick": tick, "restored": Path("failed").exists()}])
        yield b"{ not JSON"
        for row in range(tick * ROWS_A_TICK, (tick + 1) * ROWS_A_TICK):
            yield json.dumps({"row": row, "who": row % 997, "age": row * 7 % 80, "job": "clerk"})


def save(batch, name):
    note(name, [row | {"restored": Path("failed").exists()} for row in batch.to_pylist()])


def save_window(batch):
    note("safe", [{"windowStart": batch["windowStart"][0].as_py(), "rows": len(batch)}])


if __name__ == "__main__":
    start = int(time.time())
    columns = {
        "quasi_identifiers": ["age"],
        "sensitive": "job",
        "person_id": "who",
        "schema": SCHEMA,
        "table_schema": ["row", "who", "age", "job"],
        "shards": 2,
    }
    with beam.Pipeline(options=PipelineOptions(sys.argv[1:])) as pipeline:
        ticks = pipeline | PeriodicImpulse(start, start + 600, SECONDS_A_TICK)
        messages = ticks | beam.FlatMap(rows, start)
        # The delay is longer than the stream, so only the timer can let a row out.
        classic = Anonymize(
            **columns, keep=["row"], k=8, max_delay=10_000, max_wait=15, mode="classic", noise=False
        )
        (messages | "Classic" >> classic).data | "SaveClassic" >> beam.Map(save, "classic")
        safe = Anonymize(**columns, mode="safe", epsilon=1, window=4, lateness=1)
        (messages | "Safe" >> safe).data | "SaveSafe" >> beam.Map(save_window)
