"""A Markov random field: exact marginals by message passing, and rows by rounding."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from dpbeam.algorithms.pgm.domain import Projection
from dpbeam.algorithms.pgm.junction_tree import JunctionTree
from dpbeam.descriptors.drawing import Chooser, balanced_tickets
from dpbeam.privacy.statistics.contingency import Clique, MarginalTable, shape_of

IMPOSSIBLE = -1e4
"""The log-potential of a cell that no row has."""
_TILTING_ROUNDS = 2
_LOG_FLOOR = -230.0  # keeps a product of messages clear of underflow
_MAX_BALANCED_ROWS = 150_000
"""More rows than this have little error from sampling, and are not worth a second sort."""


def _multiply(factors: list[np.ndarray], out: np.ndarray) -> None:
    """The smallest first, so that few of the products are as large as `out`."""
    *rest, last = sorted(factors, key=lambda factor: factor.size) or [np.ones(())]
    np.multiply(functools.reduce(np.multiply, rest) if rest else 1.0, last, out=out)


class Propagator:
    """Turns log-potentials on `table.cliques` into marginals on them, both as one vector."""

    def __init__(self, tree: JunctionTree, table: MarginalTable) -> None:
        self._tree, self._table = tree, table
        domain, cliques, nodes = tree.domain, table.cliques, tree.nodes
        self._shapes = [shape_of(node, domain.sizes) for node in nodes]
        # A clique is fed through the smallest one that covers it, which is cheaper than a node.
        holders = [*nodes, *cliques]
        ranked = sorted(range(len(cliques)), key=lambda i: (table.cells[i], len(cliques[i])))
        larger: dict[int, list[int]] = {}
        self._feeds = []
        for index in reversed(ranked):
            clique, attributes = cliques[index], domain.attributes(cliques[index])
            rivals = reversed(larger.get(attributes[0], ()))
            host = next((h for h in rivals if domain.covers(holders[h], clique)), None)
            host = tree.node_holding(clique) if host is None else host
            assert host is not None
            place = len(nodes) + index
            self._feeds.append((place, host, Projection(domain, holders[host], clique)))
            for attribute in attributes:
                larger.setdefault(attribute, []).append(place)
        self._edges = [
            (
                node,
                parent,
                Projection(domain, nodes[node], shared),
                Projection(domain, nodes[parent], shared),
            )
            for node, (parent, shared) in enumerate(zip(tree.parents, tree.separators, strict=True))
            if parent is not None
        ]
        self._work = np.zeros(table.length)
        self._views = [table.view(self._work, index) for index in range(len(cliques))]

    def _factors(self, potentials: np.ndarray) -> list[list[np.ndarray]]:
        """Each node's. They have far fewer cells than it does, so they take the exponential."""
        work, table, nodes = self._work, self._table, len(self._shapes)
        work[:] = potentials
        for source, host, projection in reversed(self._feeds):
            if host >= nodes:
                self._views[host - nodes] += projection.spread(self._views[source - nodes])
        work -= np.repeat(np.maximum.reduceat(work, table.starts), table.cells)
        np.exp(np.maximum(work, _LOG_FLOOR, out=work), out=work)
        factors: list[list[np.ndarray]] = [[] for _ in range(nodes)]
        for source, host, projection in self._feeds:
            if host < nodes:
                factors[host].append(projection.spread(self._views[source - nodes]))
        return factors

    def beliefs(self, potentials: np.ndarray) -> list[np.ndarray]:
        """Each node's distribution."""
        factors, upward = self._factors(potentials), {}
        beliefs = [np.empty(shape) for shape in self._shapes]
        for node, parent, of_node, of_parent in reversed(self._edges):
            _multiply(factors[node], beliefs[node])
            upward[node] = np.maximum(of_node.total(beliefs[node]), 1e-300)
            factors[parent].append(of_parent.spread(upward[node] / upward[node].max()))
        for own, belief, above in zip(factors, beliefs, self._tree.parents, strict=True):
            if above is None:
                _multiply(own, belief)
                belief /= belief.sum()
        for node, parent, of_node, of_parent in self._edges:
            beliefs[node] *= of_node.spread(of_parent.total(beliefs[parent]) / upward[node])
        return beliefs

    def marginals(self, potentials: np.ndarray) -> np.ndarray:
        """Each clique's distribution."""
        tables = self.beliefs(potentials) + self._views
        for target, host, projection in self._feeds:
            tables[target][...] = projection.total(tables[host])
        return self._work.copy()


class _Step(NamedTuple):
    """Draws a node's cell, for rows that have the codes of its separator."""

    given: Clique
    chooser: Chooser
    codes: dict[int, np.ndarray]
    """For each axis that this settles, the code of each of the chooser's options."""


class GraphicalModel:
    """P(row) ∝ exp(Σ potentials), standing for a table of `total` rows."""

    def __init__(
        self, tree: JunctionTree, potentials: Mapping[Clique, np.ndarray], total: float
    ) -> None:
        self.tree, self.potentials, self.total = tree, dict(potentials), total
        self.domain = tree.domain

    def __reduce__(self) -> tuple:
        return GraphicalModel, (self.tree, self.potentials, self.total)

    @functools.cached_property
    def _beliefs(self) -> list[np.ndarray]:
        table = MarginalTable(self.domain.sizes, list(self.potentials))
        vector = np.concatenate([potential.ravel() for potential in self.potentials.values()])
        return Propagator(self.tree, table).beliefs(vector)

    def marginal(self, clique: Clique) -> np.ndarray:
        """Expected counts on a clique that some node of the tree holds."""
        node = self.tree.node_holding(clique)
        if node is None:
            raise ValueError(f"no node of the junction tree holds {clique}")
        projection = Projection(self.domain, self.tree.nodes[node], clique)
        return projection.total(self._beliefs[node]) * self.total

    def tilted(self, counts: Mapping[int, np.ndarray]) -> "GraphicalModel":
        """The nearest model whose 1-way marginals are in proportion to `counts`, or nearly."""
        model = self
        for axis in [*counts] * (_TILTING_ROUNDS if len(counts) > 1 else 1):
            wanted = np.zeros(self.domain.sizes[axis])
            wanted[: len(counts[axis])] = counts[axis] / counts[axis].sum()
            ratios = np.log(wanted.clip(1e-12) / model.marginal((axis,)).clip(1e-30))
            potentials = {**model.potentials, (axis,): model.potentials[axis,] + ratios}
            model = GraphicalModel(self.tree, potentials, self.total)
        return model

    @functools.cached_property
    def _steps(self) -> list[_Step]:
        steps, domain, tree = [], self.domain, self.tree
        for node, given, belief in zip(tree.nodes, tree.separators, self._beliefs, strict=True):
            numbers = np.arange(domain.cells(given)).reshape(shape_of(given, domain.sizes))
            spread = Projection(domain, node, given).spread(numbers)
            groups = np.broadcast_to(spread, belief.shape).ravel()
            cells = np.argsort(groups, kind="stable")
            codes = dict(zip(node, np.unravel_index(cells, belief.shape), strict=True))
            new = {axis: codes[axis].astype(np.int32) for axis in node if axis not in given}
            for axis in [*new]:
                if (view := domain.coarsest[axis]) not in (axis, *given):
                    new[view] = domain.band_of[view].take(new[axis]).astype(np.int32)
            if new:
                steps.append(_Step(given, Chooser(belief.take(cells), np.bincount(groups)), new))
        return steps

    @functools.cached_property
    def _most_varied(self) -> list[int]:
        """Sampling error in a marginal grows as Σ√count, so these attributes need balance most."""
        return sorted(range(self.domain.width), key=lambda a: -np.sqrt(self.marginal((a,))).sum())

    def sample(self, rows: int, rng: np.random.Generator) -> list[np.ndarray]:
        """One array of codes for each attribute. The rows come in random order."""
        sizes = self.domain.sizes
        columns: dict[int, np.ndarray] = {}
        for given, chooser, codes in self._steps:
            groups, tickets = np.zeros(rows, np.int64), None
            for axis in given:
                groups *= sizes[axis]
                groups += columns[axis]
            if columns and rows <= _MAX_BALANCED_ROWS:
                drawn = (a for a in self._most_varied if a in columns and a not in given)
                tickets = balanced_tickets([groups, *(columns[axis] for axis in drawn)], rng)
            options = chooser.choose(groups, rng, tickets)
            columns |= {axis: own.take(options) for axis, own in codes.items()}
        return [columns[axis] for axis in range(self.domain.width)]
