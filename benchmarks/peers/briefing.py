"""What a peer is told of a table, and how its answer is read. Neither costs it budget or time.

No peer takes a raw table without its categories or bounds, so all get them from the data. Each
number that comes back is moved to the nearest value in the real column, and takes that spelling.
So no peer loses by writing 1.0 for 1, a fraction of a year, or a time such as 1275.
"""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from dpbeam.descriptors import storage
from dpbeam.evaluation.bins import MAX_LISTED, QUANTILES
from dpbeam.privacy.conversion import rho_of


def _quantities(texts: pd.Series) -> pd.Series:
    numbers = pd.to_numeric(texts, errors="coerce")
    if numbers.count() > MAX_LISTED:
        return numbers
    moments = pd.to_datetime(texts, errors="coerce", format="ISO8601", utc=True)
    return (moments - moments.min()).dt.total_seconds()


class _Column:
    """A quantity if it has more values than are scored one by one, and otherwise a category."""

    def __init__(self, column: pa.ChunkedArray, size: int | None) -> None:
        found, places = storage.distinct_cells(column.combine_chunks(), trim=True)
        texts = found.fill_null("").take(places).to_pandas()
        distinct = pd.Series(sorted(set(texts)) if size is None else map(str, range(size)))
        values = _quantities(distinct)
        self._blank = ""
        self.points: np.ndarray | None = None
        if values.nunique() > MAX_LISTED and values.isna().sum() <= 1:
            self._blank = next(iter(distinct[values.isna()]), "")
            self.given = values.to_numpy(float)[pd.Index(distinct).get_indexer(texts)]
            values = values.dropna().sort_values()
            distinct, self.points = distinct[values.index], values.to_numpy(float)
        else:
            self.given = pd.Index(distinct).get_indexer(texts)
        self.texts = distinct.tolist()

    def spell(self, drawn: np.ndarray) -> pa.Array:
        places = drawn
        if self.points is not None:
            places = np.searchsorted((self.points[1:] + self.points[:-1]) / 2, drawn)
        places = np.where(np.isnan(drawn), len(self.texts), places).astype(int)
        return pa.array([*self.texts, self._blank]).take(places)


class Briefing:
    def __init__(self, real: pa.Table, sizes: Mapping[str, int]) -> None:
        """`sizes` are those of a coded table's declared domain."""
        self._columns = {name: _Column(real[name], sizes.get(name)) for name in real.column_names}

    def job(self, folder: Path, output: Path, mechanism: str, epsilon: float, delta: float) -> Path:
        """Writes the table, with categories as codes from 0, and the job that names it."""
        columns, table, path = self._columns, folder / "table.csv", folder / "job.json"
        pd.DataFrame({name: c.given for name, c in columns.items()}).to_csv(table, index=False)
        job = {
            "input": str(table),
            "output": str(output),
            "mechanism": mechanism,
            "epsilon": epsilon,
            "delta": delta,
            "rho": rho_of(epsilon, delta),
            "bins": QUANTILES,
            "sizes": {name: len(c.texts) for name, c in columns.items() if c.points is None},
            "bounds": {
                name: [c.points[0], c.points[-1]]
                for name, c in columns.items()
                if c.points is not None
            },
        }
        path.write_text(json.dumps(job))
        return path

    def read(self, output: Path) -> pa.Table:
        drawn = pd.read_csv(output, dtype=float)
        return pa.table(
            {name: c.spell(drawn[name].to_numpy()) for name, c in self._columns.items()}
        )
