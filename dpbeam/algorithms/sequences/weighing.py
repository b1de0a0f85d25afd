"""Multiplies terms together beforehand, so that a row looks up few tables. Post-processing."""

import functools
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from dpbeam.descriptors.sequences.terms import Contexts, Pull, Table, Term

_MOST_CELLS, _ROWS_A_LINE = 1 << 16, 8
"""A larger table would fall out of the cache, or take longer to make than it saves."""


class _Joint(NamedTuple):
    """A line of factors for each combination of some contexts."""

    sizes: dict[str, int]
    factors: np.ndarray

    def times(self, name: str, factors: np.ndarray) -> "_Joint":
        product = (self.factors[:, None] * factors).reshape(-1, factors.shape[1])
        return _Joint(self.sizes | {name: len(factors)}, product)

    def lines(self, contexts: Contexts) -> np.ndarray:
        first, *others = self.sizes
        lines = contexts[first].astype(np.intp, copy=False)
        for name in others:
            lines = lines * self.sizes[name] + contexts[name]
        return lines


def _packed(tables: dict[str, np.ndarray], names: Collection[str], most: int) -> list[_Joint]:
    """The longest first, each into the first joint table that has room."""
    joints: list[_Joint] = []
    for name in sorted(names, key=lambda name: (-len(tables[name]), name)):
        factors = tables[name]
        for place, joint in enumerate(joints):
            if len(joint.factors) * len(factors) <= most:
                joints[place] = joint.times(name, factors)
                break
        else:
            joints.append(_Joint({name: len(factors)}, factors))
    return joints


class Weigher:
    """The chances that some terms give, for rows that all have each table's context.

    `given` has the contexts that are known beforehand, for every row. `shares` are the states'
    before any term.
    """

    def __init__(self, terms: Sequence[Term], given: Contexts, shares: np.ndarray) -> None:
        lists: dict[str, list[np.ndarray]] = {}
        for term in terms:
            if isinstance(term, Table | Pull):
                lists.setdefault(term.context, []).append(term.factors[:-1])
        tables = {
            name: functools.reduce(np.multiply, (f[: min(map(len, own))] for f in own))
            for name, own in lists.items()
        }
        self.states, rows = len(shares), len(next(iter(given.values())))
        most = min(_MOST_CELLS // len(shares), rows // _ROWS_A_LINE)
        known = _packed(tables, tables.keys() & given.keys(), most)
        self._known = [(joint.factors, joint.lines(given)) for joint in known]
        factors, lines = self._known.pop() if known else (1, np.zeros(rows, np.intp))
        self._first = factors * shares[None], lines
        self._others = _packed(tables, tables.keys() - given.keys(), most)
        self._repeats = [term for term in terms if not isinstance(term, Table | Pull)]

    def __call__(self, rows: slice, contexts: Contexts) -> np.ndarray:
        """`contexts` has the others, for these rows."""
        chances = self._first[0].take(self._first[1][rows], axis=0)
        for factors, lines in self._known:
            chances *= factors.take(lines[rows], axis=0)
        for joint in self._others:
            chances *= joint.factors.take(joint.lines(contexts), axis=0)
        for term in self._repeats:
            term.weigh(chances, contexts)
        return chances
