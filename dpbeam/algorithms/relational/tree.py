"""A tree of table models. A parent's rows are drawn first, and then rows of a child that suit them.

One table is one node. People are two: the persons, and their rows. All of it is post-processing.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from dpbeam.algorithms.discovery.contributions import rows_of
from dpbeam.algorithms.relational.assignment import Assignment
from dpbeam.algorithms.relational.correlation import Correlation, usual_rows
from dpbeam.algorithms.sequences.model import SequenceModel
from dpbeam.algorithms.table.model import TableModel
from dpbeam.descriptors.columns.category import CategoryColumn
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.draft import Draft
from dpbeam.descriptors.drawing import Chooser


@dataclass(frozen=True)
class GroupSizes:
    """How many rows of a child the parents have. Both tables model the class of that number."""

    attribute: str
    weights: np.ndarray = field(repr=False)
    """About how many parents have 1 row, 2 rows, and so on."""
    classes: tuple[int, ...]
    """The least size in each class."""

    @property
    def rows(self) -> int:
        return rows_of(self.weights)

    @property
    def column(self) -> CategoryColumn:
        values = tuple(map(str, self.classes))
        return CategoryColumn(name=self.attribute, values=values, nullable=False)

    def _by_class(self, weights: np.ndarray) -> np.ndarray:
        return np.add.reduceat(weights, np.array(self.classes) - 1)

    def up_to(self, most: int) -> "GroupSizes":
        """With every larger size taken down to this one."""
        weights = self.weights[:most].copy()
        weights[-1] += self.weights[most:].sum()
        return replace(self, weights=weights, classes=tuple(c for c in self.classes if c <= most))

    def alone(self) -> TableModel:
        """The model of parents that have no column of their own."""
        return TableModel.of_counts(DatasetDescriptor((self.column,)), self._by_class(self.weights))

    def rows_by(self, parents: TableModel, attributes: list[str]) -> np.ndarray:
        """The child's expected rows, by these attributes of their parent and then by its class."""
        rows = self._by_class(self.weights * np.arange(1, len(self.weights) + 1))
        # Codes past the last class count in it, as when sizes are drawn.
        counts = parents.marginal([*attributes, self.attribute])
        counts = np.add.reduceat(counts, np.arange(len(self.classes)), axis=-1)
        return counts * (rows / self._by_class(self.weights))

    def mean(self, parents: TableModel) -> float:
        count = parents.marginal([self.attribute]).sum()
        return float(self.rows_by(parents, []).sum() / count)

    def of_parents(self, parents: Draft, rng: np.random.Generator) -> np.ndarray:
        """A size for each, from its class."""
        classes = parents.codes[self.attribute]
        classes.clip(max=len(self.classes) - 1, out=classes)
        chooser = Chooser(self.weights, np.diff([*self.classes, len(self.weights) + 1]))
        return chooser.choose(classes, rng) + 1

    def draw(self, parents: Draft, rows: int, rng: np.random.Generator) -> np.ndarray:
        """Sizes with a few rows more or fewer at random, to make up `rows`. None passes the
        largest that was seen, if that can be helped."""
        sizes = self.of_parents(parents, rng)
        if (gap := rows - int(sizes.sum())) >= 0:
            for room in np.minimum(len(self.weights) - sizes, sizes), len(self.weights) - sizes:
                if gap <= room.sum():
                    return sizes + rng.multivariate_hypergeometric(room, gap)
            return sizes + rng.multinomial(gap, sizes / sizes.sum())
        return sizes - rng.multivariate_hypergeometric(sizes - 1, -gap)


@dataclass(frozen=True)
class Node:
    """One table of the tree. Its model also has the attributes of its parent."""

    columns: tuple[str, ...]
    """Those of the output that are drawn here."""
    model: TableModel = field(repr=False)
    children: tuple["Child", ...] = ()

    def descendants(self) -> Iterator[tuple["Node", "Child"]]:
        """Each child with its parent, from the top down."""
        for child in self.children:
            yield self, child
            yield from child.node.descendants()

    @property
    def nodes(self) -> list["Node"]:
        return [self, *(child.node for _, child in self.descendants())]

    def with_model(self, level: int, model: TableModel) -> "Node":
        """With another model for one of `nodes`."""
        if not level:
            return replace(self, model=model)
        (child,) = self.children
        return replace(
            self, children=(replace(child, node=child.node.with_model(level - 1, model)),)
        )

    def marginal(self, names: list[str]) -> np.ndarray:
        """In proportion to the expected rows of the tables joined, by these columns' codes."""
        if not self.children:
            return self.model.marginal(names)
        (child,) = self.children
        if set(names) <= set(self.columns):
            return child.sizes.rows_by(self.model, names).sum(axis=-1)
        return replace(child.node, model=child.model_under(self.model)).marginal(names)


@dataclass(frozen=True)
class Child:
    """How a table's rows depend on their parent."""

    node: Node
    sizes: GroupSizes
    links: tuple[str, ...] = ()
    """The parent's attributes that the rows depend on, the strongest first."""
    correlations: tuple[Correlation, ...] = ()
    sequence: SequenceModel | None = None
    """If a parent's rows are a history, how that is drawn. Links and correlations are then idle."""

    @property
    def _tilted_by(self) -> list[str]:
        return list(dict.fromkeys([*self.links, self.sizes.attribute]))

    def _tilted(self, rows: Mapping[str, np.ndarray]) -> TableModel:
        """The model has seen only capped parents. Tilting it to the `rows` that each code of theirs
        has gives those with many their weight back."""
        model, merges = self.node.model, self.node.model.compression.merges
        counts = {
            list(merges).index(name): np.bincount(merges[name].mapping[: len(own)], own)
            for name, own in rows.items()
        }
        return replace(model, graph=model.graph.tilted(counts))

    def model_under(self, parents: TableModel) -> TableModel:
        size, rows_by = self.sizes.attribute, self.sizes.rows_by
        linked = {
            name: rows_by(parents, [name]).sum(axis=-1) for name in self.links if name != size
        }
        return self._tilted(linked | {size: rows_by(parents, [])})

    def draw_linked(
        self, parents: Draft, owners: np.ndarray, rng: np.random.Generator
    ) -> tuple[list[np.ndarray], Assignment]:
        """Compressed rows, and for each of `owners` one that suits the facts about them."""
        facts = {name: parents.codes[name][owners] for name in self._tilted_by}
        model = self._tilted({name: np.bincount(codes) for name, codes in facts.items()})
        columns, assignment = model.graph.sample(len(owners), rng), Assignment.of(len(owners))
        merges = model.compression.merges
        for name in self.links:
            targets, axis = merges[name].mapping[facts[name]], list(merges).index(name)
            assignment = assignment.matching(targets, columns[axis], rng)
        return columns, assignment

    def draft(
        self,
        parents: Draft,
        owners: np.ndarray,
        rng: np.random.Generator,
        sizes: np.ndarray | None = None,
    ) -> Draft:
        """A row for each of `owners`. Whole groups, whose `sizes` are given, are correlated too."""
        columns, assignment = self.draw_linked(parents, owners, rng)
        if sizes is not None:
            usual = usual_rows(assignment, sizes)
            for correlation in self.correlations:
                assignment = correlation.apply(assignment, columns[correlation.axis], usual, rng)
        rows = [column[assignment.rows] for column in columns]
        return self.node.model.compression.uncompress(rows, rng)
