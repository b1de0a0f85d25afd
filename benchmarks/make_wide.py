"""A made-up table of 200 columns of numbers."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

COLUMNS = 200
_ROWS_AT_ONCE = 20_000


def wide(rows: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """A chain: each column follows the one before it. Every other one has a decimal."""
    steps = rng.normal(size=(COLUMNS, rows))
    walk = np.cumsum(steps, axis=0) / np.sqrt(np.arange(1, COLUMNS + 1))[:, None]
    return {
        f"c{n}": (4 * column).round(1) + 0.0 if n % 2 else np.rint(4 * column).astype(int)
        for n, column in enumerate(walk)
    }


def write_wide(path: Path, rows: int) -> Path:
    rng = np.random.default_rng(0)
    with pyarrow.csv.CSVWriter(path, pa.table(wide(1, rng)).schema) as writer:
        for start in range(0, rows, _ROWS_AT_ONCE):
            writer.write(pa.table(wide(min(_ROWS_AT_ONCE, rows - start), rng)))
    return path
