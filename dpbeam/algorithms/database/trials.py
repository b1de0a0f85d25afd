"""Trial draws of the tables above one table, for its own model to be fitted under."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dpbeam.algorithms.database.drawing import Drawing
from dpbeam.algorithms.database.passes import Database
from dpbeam.algorithms.database.tables import RelatedTable, Ties
from dpbeam.algorithms.discovery.static_columns import StaticColumns
from dpbeam.algorithms.pgm.junction_tree import JunctionTree
from dpbeam.algorithms.pgm.model import GraphicalModel
from dpbeam.algorithms.relational.stages import PERSONS
from dpbeam.algorithms.relational.tree import GroupSizes
from dpbeam.algorithms.stage import PostProcessing, Results, State
from dpbeam.algorithms.table.compression import Compression, TablePlans
from dpbeam.algorithms.table.fitting import TableModels
from dpbeam.algorithms.table.model import TableModel
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.relational.schema import Table
from dpbeam.privacy.curator import Curator
from dpbeam.privacy.statistics.contingency import Clique, MarginalTable, shape_of

_ANCESTORS_ROWS, _UNITS, _MOST_CELLS, _PRIOR_ROWS = 4, 30_000, 50_000, 1e-4


def drawn_above(database: Database, table: Table, units: int, rng: np.random.Generator) -> Drawing:
    """So many units, in the tables that come before this one. Large groups are cut short."""
    drawing = Drawing(database.schema, database.public, units, rng)
    for other in database.schema.private[: database.schema.private.index(table)]:
        drawing.add(other, RelatedTable.of(database.states[other.name]), _ANCESTORS_ROWS)
    return drawing


def _counts(columns: Sequence[np.ndarray], sizes: Sequence[int], clique: Clique) -> np.ndarray:
    shape = shape_of(clique, sizes)
    table = MarginalTable(shape, [tuple(range(len(clique)))])  # it reads every column it is given
    return table.count([columns[axis] for axis in clique]).reshape(shape) + _PRIOR_ROWS


def _network(
    compression: Compression, columns: Sequence[np.ndarray], hub: int, total: float
) -> GraphicalModel:
    """A tree-augmented naive Bayes model (Friedman, Geiger and Goldszmidt 1997), grown greedily:
    each attribute depends on the `hub`, and on the earlier one that tells most about it."""
    sizes, placed = compression.axes.sizes, [hub]

    def conditional(axis: int, other: int) -> tuple[float, Clique, np.ndarray]:
        counts = _counts(columns, sizes, clique := tuple(sorted({hub, other, axis})))
        logs = np.log(counts / counts.sum(clique.index(axis), keepdims=True))
        return float((counts * logs).sum() - (counts > 0.5).sum()), clique, logs

    potentials: dict[Clique, np.ndarray] = {(hub,): np.log(_counts(columns, sizes, (hub,)))}
    for axis in (axis for axis in range(len(columns)) if axis != hub):
        able = (o for o in placed if o == hub or sizes[hub] * sizes[o] * sizes[axis] < _MOST_CELLS)
        _, clique, logs = max((conditional(axis, other) for other in able), key=lambda own: own[0])
        potentials[clique] = logs
        placed.append(axis)
    return GraphicalModel(JunctionTree(compression.axes, potentials), potentials, total)


@dataclass(frozen=True)
class StandInParents(PostProcessing):
    """A model of the facts that a history's parents have. Its steps and slopes are fitted under
    that, so the facts must go with each other, and with its length, as they will in the output."""

    table: Table

    def _parents(
        self, state: State, names: Sequence[str], curator: Curator
    ) -> dict[str, np.ndarray]:
        """The codes of those whose histories were counted."""
        rng, sizes = curator.key.generator("parents of", self.table.name), state[GroupSizes]
        drawing = drawn_above(state[Database], self.table, _UNITS, rng)
        drawing.open(self.table, RelatedTable(None, Ties(()), 1), 1, as_counted=True)
        slots = drawing.slots(self.table)
        classes = drawing.size_classes(self.table, sizes, np.arange(len(slots.parents)))
        return {name: classes if name == sizes.attribute else slots.codes(name) for name in names}

    def learn(self, state: State, exact: Results, curator: Curator) -> State:
        (table,), sizes = state[TablePlans], state[GroupSizes]
        assert table.compression
        facts, alone = (
            [c for c in table.descriptor.columns if c.name in state[StaticColumns]],
            sizes.alone(),
        )
        merges = {a.name: table.compression.merges[a.name] for own in facts for a in own.attributes}
        for name, merge in alone.compression.merges.items():
            merges[name] = replace(merge, sigmas=1 + merge.sigmas)
        compression = Compression.of(DatasetDescriptor((*facts, sizes.column)), merges, "")
        codes = self._parents(state, names := [*compression.merges], curator)
        columns = [compression.merges[name].mapping[codes[name]] for name in names]
        graph = _network(compression, columns, names.index(sizes.attribute), alone.graph.total)
        return state.plus(
            TableModels({**state[TableModels], PERSONS: TableModel(compression, graph, ())})
        )
