"""How often the release report's error bars hold the real count, by simulation."""

import argparse
from typing import NamedTuple

import numpy as np

from dpbeam.algorithms.pgm.estimation import independent_model
from dpbeam.algorithms.table.compression import compress
from dpbeam.algorithms.table.model import TableModel
from dpbeam.descriptors.columns.binning import Binning
from dpbeam.descriptors.columns.category import CategoryColumn
from dpbeam.descriptors.columns.number import NumberColumn
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.parsing.numbers import NumberSpelling
from dpbeam.privacy.accountant import Grant
from dpbeam.privacy.curator import Curator
from dpbeam.privacy.exact import Exact
from dpbeam.privacy.randomness import Key
from dpbeam.reports.bars import MAX_LISTED
from dpbeam.reports.error_bars import distribution_of

TABLES = {
    "32 bins of a number": ([1_000] * 32, 50),
    "5 common values": ([9_000, 5_000, 2_000, 900, 400], 50),
    "100 equal values": ([500] * 100, 50),
    "a long tail of 300 values": ([3_000 // n for n in range(1, 301)], 50),
    "40 bins near the noise": ([40 + 5 * n for n in range(40)], 50),
    "10 values, noise under one row": ([20] * 10, 0.5),
}
"""Each column's real counts, and the standard deviation of the noise."""


class Outcome(NamedTuple):
    bars: int
    coverage: float
    errors: list[float]
    """Of each bar's middle, in standard deviations."""


def _descriptor(size: int, binned: bool) -> DatasetDescriptor:
    if not binned:
        values = tuple(map(str, range(size)))
        return DatasetDescriptor((CategoryColumn(name="x", values=values, nullable=False),))
    edges = tuple(map(float, range(size)))
    binning = Binning(edges=edges, pieces=tuple((e, e, 1.0) for e in edges), maximum=size - 1)
    column = NumberColumn(name="x", binning=binning, spelling=NumberSpelling(), nullable=False)
    return DatasetDescriptor((column,))


def simulate(table: str, runs: int) -> Outcome:
    (counts, sigma), binned = TABLES[table], "bins" in table
    descriptor = _descriptor(len(counts), binned)
    (attribute,) = descriptor.attributes
    exact = np.pad(counts, (0, attribute.size - len(counts)))
    held, errors = [], []
    for seed in range(runs):
        curator = Curator(Grant("compression", 1 / (2 * sigma**2)), Key.draw(seed))
        compression = compress(descriptor, [curator.counts("x", Exact.histogram(exact, 1), 1)], "")
        measured = compression.measurements
        graph = independent_model(compression.axes, measured)
        fit = TableModel(compression, graph, tuple(measured))
        found = distribution_of(fit, attribute, len(counts) * binned, MAX_LISTED)
        for code, _, interval in found.ordered + found.listed:
            if interval:
                held.append(interval[0] <= exact[code] <= interval[1])
                errors.append((np.mean(interval) - exact[code]) / sigma)
    return Outcome(len(held), float(np.mean(held)), errors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1_000)
    runs = parser.parse_args().runs
    for table in TABLES:
        found = simulate(table, runs)
        print(f"{table}: {found.coverage:.1%} of {found.bars:,} bars")


if __name__ == "__main__":
    main()
