"""Turns a graphical model into one conditional distribution for each attribute, in a given order.

A history can then be drawn given its person's facts and its times. This is post-processing.
"""

from collections.abc import Collection

import numpy as np

from dpbeam.algorithms.pgm.model import GraphicalModel
from dpbeam.algorithms.sequences.model import Variable, contexts_of
from dpbeam.algorithms.table.compression import Compression
from dpbeam.descriptors.sequences.states import States
from dpbeam.descriptors.sequences.terms import Table

_ROWS, _MOST_CELLS = 100_000, 40_000
_MOST_MEASURED, _MOST_IMPLIED = 4, 2
_LEAST_MEASURED, _LEAST_IMPLIED = 0.002, 0.015
"""Of mutual information, in nats."""


def _information(counts: np.ndarray) -> float:
    """Less what a sample shows by chance."""
    lines, outcomes, used = counts.sum(axis=1), counts.sum(axis=0), counts > 0
    ratios = (counts * counts.sum())[used] / np.outer(lines, outcomes)[used]
    freedom = used.sum() - np.count_nonzero(lines) - np.count_nonzero(outcomes) + 1
    return float((counts[used] * np.log(ratios)).sum() - freedom / 4) / counts.sum()


class Population:
    """A large sample of the model, whose counts the terms of a row by itself are fitted to."""

    def __init__(
        self, compression: Compression, graph: GraphicalModel, rng: np.random.Generator
    ) -> None:
        self._compression, self._graph = compression, graph
        self._groups = dict(zip(compression.merges, graph.sample(_ROWS, rng), strict=True))

    def shares(self, name: str) -> np.ndarray:
        return np.bincount(self._groups[name], minlength=self._compression.domain[name]) / _ROWS

    def _counts(self, given: tuple[int, ...], axis: int) -> np.ndarray:
        domain = self._compression.axes
        (cells,) = contexts_of({"": (*given, axis)}, self._compression, self._groups).values()
        return np.bincount(cells, minlength=domain.cells((*given, axis))).reshape(
            -1, domain.sizes[axis]
        )

    def _cliques(
        self, attribute: int, earlier: Collection[int]
    ) -> list[tuple[tuple[int, ...], int]]:
        """Earlier axes, each with the attribute's view. Pairs that the model ties only by way of a
        later attribute count too, since nothing else would tie them."""
        domain, measured = self._compression.axes, []
        for clique in self._graph.potentials:
            given = tuple(axis for axis in clique if domain.sources[axis] in earlier)
            measured += [(given, a) for a in clique if domain.sources[a] == attribute and given]
        implied = [((domain.coarsest[other],), domain.coarsest[attribute]) for other in earlier]
        chosen: list[tuple[tuple[int, ...], int]] = []
        kinds = (
            (measured, _LEAST_MEASURED, _MOST_MEASURED),
            (implied, _LEAST_IMPLIED, _MOST_IMPLIED),
        )
        for offers, least, most in kinds:
            able = (
                own
                for own in dict.fromkeys(offers)
                if domain.cells((*own[0], own[1])) <= _MOST_CELLS
            )
            gains, room = (
                {own: _information(self._counts(*own)) for own in able},
                len(chosen) + most,
            )
            for given, axis in sorted(gains, key=lambda own: -gains[own]):
                is_held = any(domain.covers((*g, a), (*given, axis)) for g, a in chosen)
                if gains[given, axis] > least and len(chosen) < room and not is_held:
                    chosen.append((given, axis))
        return chosen[::-1]

    def variable(
        self, states: States, earlier: Collection[str]
    ) -> tuple[Variable, list[np.ndarray]]:
        """With flat terms, and for each the shares that its contexts should have."""
        names, domain = list(self._compression.merges), self._compression.axes
        axes, terms, shares = {"": ()}, [], []
        for given, axis in self._cliques(names.index(states.name), [*map(names.index, earlier)]):
            outcomes = (
                domain.band_of[axis][states.groups] if axis >= domain.width else states.groups
            )
            axes[name := " ".join(map(str, given))] = given  # type: ignore[assignment]
            terms.append(Table.flat(name, np.arange(domain.cells(given)), outcomes))
            counts = self._counts(given, axis)[:, : outcomes.max() + 1]
            counts = counts * (np.bincount(outcomes) > 0)
            shares.append(counts / counts.sum(axis=1, keepdims=True).clip(1))
        within = states.shares / np.bincount(states.groups, states.shares)[states.groups]
        own = (self.shares(states.name)[states.groups] + 1e-9) * within
        terms.append(Table.flat("", np.zeros(1, int), np.arange(len(states))))
        return Variable(states, axes, tuple(terms)), [*shares, own[None] / own.sum()]  # type: ignore[arg-type]
