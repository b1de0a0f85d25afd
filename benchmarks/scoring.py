"""The TVD that `dpbeam evaluate` reports, in one process, for many tables against one real one."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from dpbeam.descriptors import storage
from dpbeam.descriptors.profile import profiles_of
from dpbeam.descriptors.schema import Schema
from dpbeam.evaluation.bins import ColumnBins
from dpbeam.evaluation.distances import ORDERS, cliques_of, distance
from dpbeam.evaluation.samples import sample_values
from dpbeam.formats.options import ReadOptions
from dpbeam.formats.source import Source
from dpbeam.privacy.statistics.contingency import Clique, cells_of
from dpbeam.transforms.filesystems import locate


def _open(path: Path) -> Source:
    return Source.open(*locate(str(path)), ReadOptions())


def read_table(path: Path) -> pa.Table:
    source = _open(path)
    return pa.Table.from_batches(source.batches(source.header.names))


class Yardstick:
    """Holds the real table's bins, and the occupied cells of each of its marginals."""

    def __init__(self, path: Path) -> None:
        header, self.real = _open(path).header, read_table(path)
        samples, _ = sample_values(self.real.to_batches(), len(self.real), np.random.default_rng(0))
        self._bins = [
            ColumnBins(profile, *values, header.separator)
            for profile, values in zip(profiles_of(header, Schema()), samples, strict=True)
        ]
        self._cliques = [c for order in ORDERS for c in cliques_of(len(self._bins), order)]
        self._occupied = []
        for counts in self._marginals(self.real):
            cells = np.flatnonzero(counts > 0)
            self._occupied.append((cells.astype(np.int32), counts[cells].astype(np.int32)))

    def _marginals(self, table: pa.Table) -> Iterator[np.ndarray]:
        sizes, codes = [bins.size for bins in self._bins], []
        for bins in self._bins:
            column = table[bins.name].combine_chunks()
            codes.append(bins.read(column, not storage.is_text(column.type)).codes.astype(np.intp))
        prefix: Clique | None = None
        for clique in self._cliques:
            if clique[:-1] != prefix:
                prefix, base = clique[:-1], np.zeros(len(table), np.intp)
                for axis in prefix:
                    base = base * sizes[axis] + codes[axis]
            index = base * sizes[clique[-1]]
            index += codes[clique[-1]]
            yield np.bincount(index, minlength=cells_of(clique, sizes))

    def errors(self, synthetic: pa.Table) -> list[float]:
        """The mean TVD of the 1-, 2- and 3-way marginals."""
        marginals = zip(self._occupied, self._marginals(synthetic), strict=True)
        each = np.array(
            [
                distance(real.astype(np.int64), counts.take(cells), len(synthetic))
                for (cells, real), counts in marginals
            ]
        )
        orders = np.array([len(clique) for clique in self._cliques])
        return [float(each[orders == order].mean()) for order in ORDERS if order in orders]
