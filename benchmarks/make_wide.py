"""A made-up table of 200 columns of numbers."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

COLUMNS = 200
_ROWS_AT_ONCE, _REACH = 20_000, 500
_TEXTS = [pa.array([f"{n / per:g}" for n in range(-_REACH, _REACH)]) for per in (1, 10)]


def wide(rows: int, rng: np.random.Generator) -> dict[str, pa.Array]:
    """A chain: each column follows the one before it. Every other one has a decimal."""
    steps = rng.normal(size=(COLUMNS, rows))
    walk = np.cumsum(steps, axis=0) / np.sqrt(np.arange(1, COLUMNS + 1))[:, None]
    steps_of = [np.rint((40 if n % 2 else 4) * column).astype(int) for n, column in enumerate(walk)]
    return {f"c{n}": _TEXTS[n % 2].take(steps + _REACH) for n, steps in enumerate(steps_of)}


def write_wide(path: Path, rows: int) -> Path:
    rng = np.random.default_rng(0)
    schema, bare = pa.table(wide(1, rng)).schema, pyarrow.csv.WriteOptions(quoting_style="none")
    with pyarrow.csv.CSVWriter(path, schema, write_options=bare) as writer:
        for start in range(0, rows, _ROWS_AT_ONCE):
            writer.write(pa.table(wide(min(_ROWS_AT_ONCE, rows - start), rng)))
    return path
