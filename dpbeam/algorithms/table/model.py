"""A graphical model, with the noisy measurements that it was fitted to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from dpbeam.algorithms.pgm.junction_tree import JunctionTree
from dpbeam.algorithms.pgm.measurements import Measurement
from dpbeam.algorithms.pgm.model import GraphicalModel
from dpbeam.algorithms.table.calibration import Calibration
from dpbeam.algorithms.table.compression import Compression
from dpbeam.algorithms.table.merging import Merge
from dpbeam.algorithms.table.transport import Guard
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.draft import Draft
from dpbeam.errors import UserError
from dpbeam.privacy.statistics.contingency import Clique

TRIAL_ROWS = 200_000
"""A sample that stands for the model has this many."""
_MAX_CELLS = 60_000_000


@dataclass(frozen=True, repr=False)
class TableModel:
    """The distribution of one table's rows, over its compressed codes. It is safe to publish."""

    compression: Compression
    graph: GraphicalModel
    measurements: tuple[Measurement, ...]
    acceptance: Mapping[str, np.ndarray] = field(default_factory=dict)
    """For some columns that rules work out, a term for each code that they had apart. A row is
    accepted with the exponential of its terms' sum as its chance."""
    calibrations: tuple[Calibration, ...] = ()
    given: tuple[str, ...] = ()
    """The columns that it is conditioned on."""

    @classmethod
    def of_counts(cls, descriptor: DatasetDescriptor, counts: np.ndarray) -> "TableModel":
        """For a table of one category, whose noisy counts are known already."""
        ((name, size),), codes = descriptor.domain.items(), np.arange(len(counts))
        mapping, weights = np.arange(size).clip(max=codes[-1]), np.resize(counts, size)
        merge = Merge(mapping, tuple(codes[:, None]), weights, counts, np.zeros(len(counts)))
        compression = Compression(descriptor, {name: merge}, "")
        potentials: dict[Clique, np.ndarray] = {(0,): np.log(counts.clip(1e-12))}
        graph = GraphicalModel(JunctionTree(compression.axes), potentials, counts.sum())
        return cls(compression, graph, ())

    @property
    def guard(self) -> Guard:
        return Guard(self.compression, self.graph)

    def calibrate(
        self, draft: Draft, rng: np.random.Generator, *, is_whole: bool = False, fits: bool = False
    ) -> Draft:
        """As `Calibration.apply`, with each in turn."""
        for own in self.calibrations:
            own.apply(draft, self.guard, rng, held=self.given, is_whole=is_whole, fits=fits)
        return draft

    def draft(self, rows: int, rng: np.random.Generator) -> Draft:
        return self.calibrate(self.compression.uncompress(self.graph.sample(rows, rng), rng), rng)

    def scaled(self, factor: float) -> "TableModel":
        """With every count multiplied by `factor`."""
        merges = {
            name: replace(
                m, weights=m.weights * factor, counts=m.counts * factor, sigmas=m.sigmas * factor
            )
            for name, m in self.compression.merges.items()
        }
        return TableModel(
            replace(self.compression, merges=merges),
            GraphicalModel(self.graph.tree, self.graph.potentials, self.graph.total * factor),
            tuple(
                Measurement(m.clique, m.values * factor, m.sigma * factor)
                for m in self.measurements
            ),
        )

    def marginal(self, attributes: Sequence[str]) -> np.ndarray:
        """Expected counts of the descriptor's codes, with an axis for each attribute."""
        merges = self.compression.merges
        axes = [list(merges).index(name) for name in attributes]
        graph, clique = self.graph, tuple(sorted(axes))
        if graph.tree.node_holding(clique) is None:
            graph = GraphicalModel(graph.tree.extended(clique), graph.potentials, graph.total)
        if graph.tree.cells > max(_MAX_CELLS, self.graph.tree.cells):
            raise UserError("That marginal is too costly to work out. Count it in a large sample.")
        counts = graph.marginal(clique).transpose(np.argsort(np.argsort(axes)))
        for place, name in enumerate(attributes):
            counts = merges[name].spread(counts, place)
        return counts
