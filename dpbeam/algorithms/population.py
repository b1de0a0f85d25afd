"""Synthetic people: first each one's own facts, then rows that suit them. It is post-processing."""

import functools
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from dpbeam.algorithms.census import rows_of
from dpbeam.algorithms.fit import Fit
from dpbeam.algorithms.habits import Habit, usual_rows
from dpbeam.algorithms.rule_keeping import Keeper
from dpbeam.algorithms.seating import Seating
from dpbeam.descriptors.column import AsText
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.draft import Draft
from dpbeam.descriptors.drawing import Chooser


def size_attribute(person_id: str) -> str:
    return f"{person_id}\x1frows"


def _adding_up(sizes: np.ndarray, total: int, rng: np.random.Generator) -> np.ndarray:
    """`sizes`, with a few rows more or fewer at random. Everyone keeps one."""
    gap = total - int(sizes.sum())
    if gap >= 0:
        return sizes + rng.multinomial(gap, sizes / sizes.sum())
    return sizes - rng.multivariate_hypergeometric(sizes - 1, -gap)


@dataclass(frozen=True, kw_only=True)
class Population:
    """It is safe to publish."""

    descriptor: DatasetDescriptor
    person_id: str
    constant: tuple[str, ...]
    weights: np.ndarray = field(repr=False)
    """About how many people have 1 row, 2 rows, and so on."""
    classes: tuple[int, ...]
    """The least size in each class of sizes."""
    persons: Fit | None = field(repr=False)
    """Of the class and the constant columns, if there are any."""
    links: tuple[str, ...] = ()
    """The facts about a person that their rows depend on, the strongest first."""
    habits: tuple[Habit, ...] = ()

    @property
    def rows(self) -> int:
        return rows_of(self.weights)

    @functools.cached_property
    def _class_weights(self) -> np.ndarray:
        return np.add.reduceat(self.weights, np.array(self.classes) - 1)

    @functools.cached_property
    def _class_means(self) -> np.ndarray:
        rows = self.weights * np.arange(1, len(self.weights) + 1)
        return np.add.reduceat(rows, np.array(self.classes) - 1) / self._class_weights

    def _expected(self, attributes: list[str]) -> np.ndarray:
        """People by these facts and then by class."""
        if not self.persons:
            return self._class_weights
        counts = self.persons.marginal([*attributes, size_attribute(self.person_id)])
        return counts[..., : len(self.classes)]

    @functools.cached_property
    def mean_size(self) -> float:
        return float(np.average(self._class_means, weights=self._expected([])))

    def row_marginal(self, fit: Fit, names: list[str]) -> np.ndarray:
        """In proportion to the expected rows. Persons' own model answers for facts about them."""
        if set(names) <= set(self.constant):
            return self._expected(names) @ self._class_means
        merges, size, counts = fit.compression.merges, size_attribute(self.person_id), {}
        for name in self._tilted:
            by_class = self._expected([name] * (name != size)) * self._class_means
            rows = by_class if name == size else by_class.sum(axis=-1)
            counts[list(merges).index(name)] = np.bincount(merges[name].mapping[: len(rows)], rows)
        return replace(fit, graph=fit.graph.tilted(counts)).marginal(names)

    @property
    def _tilted(self) -> list[str]:
        return list(dict.fromkeys([*self.links, size_attribute(self.person_id)]))

    def draft_persons(self, count: int, rng: np.random.Generator) -> Draft:
        size = size_attribute(self.person_id)
        if self.persons:
            codes = self.persons.draft(count, rng).codes
        else:
            classes = Chooser(self._class_weights, np.array([len(self.classes)]))
            codes = {size: classes.choose(np.zeros(count, int), rng)}
        codes[size] = codes[size].clip(max=len(self.classes) - 1)
        return Draft({column.name: column for column in self.descriptor.columns}, codes, {}, count)

    def draw_sizes(self, persons: Draft, rows: int, rng: np.random.Generator) -> np.ndarray:
        chooser = Chooser(self.weights, np.diff([*self.classes, len(self.weights) + 1]))
        sizes = chooser.choose(persons.codes[size_attribute(self.person_id)], rng) + 1
        return _adding_up(sizes, rows, rng)

    def draw_linked(
        self, fit: Fit, persons: Draft, owners: np.ndarray, rng: np.random.Generator
    ) -> tuple[list[np.ndarray], Seating]:
        """Compressed rows, with a seat for each of `owners` that suits the facts about them.

        The model of rows has seen only capped people. Tilting it to these people's rows gives
        those with many their weight back.
        """
        merges, axes = fit.compression.merges, list(fit.compression.merges)
        wishes = {axes.index(n): merges[n].mapping[persons.codes[n]][owners] for n in self._tilted}
        graph = fit.graph.tilted({axis: np.bincount(wished) for axis, wished in wishes.items()})
        columns, seating = graph.sample(len(owners), rng), Seating.of(len(owners))
        for axis in map(axes.index, self.links):
            seating = seating.granting(wishes[axis], columns[axis], rng)
        return columns, seating

    def draw(
        self,
        fit: Fit,
        keepers: tuple[Keeper, Keeper],
        people: range,
        rows: range,
        rng: np.random.Generator,
        as_text: AsText,
    ) -> list[pa.Array]:
        """`keepers` hold the rules about a person alone, and the others."""
        persons = keepers[0].keep(
            self.draft_persons(len(people), rng), lambda at: self.draft_persons(len(at), rng), rng
        )
        shared = [name for name in keepers[1].columns if name in self.constant]
        persons.settle(shared, rng)
        sizes = self.draw_sizes(persons, len(rows), rng)
        owners = np.repeat(np.arange(len(people)), sizes)

        def draft_of(owners: np.ndarray, habits: tuple[Habit, ...] = ()) -> Draft:
            columns, seating = self.draw_linked(fit, persons, owners, rng)
            usual = usual_rows(seating, sizes) if habits else owners
            for habit in habits:
                seating = habit.seat(seating, columns[habit.axis], usual, rng)
            draft = fit.compression.uncompress([column[seating.rows] for column in columns], rng)
            if shared:
                own = persons.take(owners)
                draft.codes.update(own.codes)
                draft.amounts.update(own.amounts)
            return draft

        draft = keepers[1].keep(draft_of(owners, self.habits), lambda at: draft_of(owners[at]), rng)
        return [
            persons.cells(name, people, rng, as_text).take(owners)
            if name in (self.person_id, *self.constant)
            else draft.cells(name, rows, rng, as_text)
            for name in self.descriptor.names
        ]
