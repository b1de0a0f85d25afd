"""Which marginals matter most: a target column's, those listed, and those that rules read."""

import itertools
import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.header import Header
from dpbeam.descriptors.rules import Dependency, Exclusion, Order
from dpbeam.errors import UserError
from dpbeam.privacy.statistics.contingency import Clique

MarginalsLike: TypeAlias = Mapping[tuple[str, ...], float] | Iterable[Sequence[str]] | None
"""Lists of columns, perhaps each with a weight."""
_MOST_WEIGHT, _RULE_WEIGHT = 4, 2


@dataclass(frozen=True)
class Workload:
    """Weights on the marginals that a mechanism may choose."""

    target: str | None = None
    marginals: tuple[tuple[tuple[str, ...], float], ...] = ()

    @classmethod
    def of(cls, target: str | None, marginals: MarginalsLike, header: Header) -> "Workload":
        """`header` holds the columns that will be modelled."""
        weighted = (
            marginals.items()
            if isinstance(marginals, Mapping)
            else ((m, 1) for m in marginals or ())
        )
        listed = []
        for columns, weight in weighted:
            names = [columns] if isinstance(columns, str) else list(columns)
            if not (names and isinstance(weight, numbers.Real) and 0 < float(weight) < math.inf):
                raise UserError(
                    f"The marginal {names} needs some columns, and a weight above 0, as in a,b=2."
                )
            listed.append((tuple(header.resolve(n, "--marginal") for n in names), float(weight)))
        return cls(None if target is None else header.resolve(target, "--target"), tuple(listed))

    def _sets(
        self, attributes: Sequence[str], descriptor: DatasetDescriptor
    ) -> list[tuple[Clique, float]]:
        def axes(names: Iterable[str]) -> Clique:
            return tuple(sorted({attributes.index(name) for name in names if name in attributes}))

        top = max((weight for _, weight in self.marginals), default=1)
        sets = [
            (axes(descriptor.inputs_of(names)), 1 + (_MOST_WEIGHT - 1) * weight / top)
            for names, weight in self.marginals
        ]
        declared = (rule for rule in descriptor.rules if rule.text not in descriptor.found)
        ruled = (rule for rule in declared if isinstance(rule, Dependency | Exclusion | Order))
        sets += [(axes(rule.columns), _RULE_WEIGHT) for rule in ruled]
        # A column that is worked out is only as right as the joint counts of its inputs.
        for target in descriptor.setters:
            inputs = set(descriptor.inputs_of([target])) - set(descriptor.setters)
            sets += [(axes(inputs), _RULE_WEIGHT)] * (len(inputs) > 1)
        return sets

    @property
    def names(self) -> set[str]:
        return {*filter(None, [self.target]), *(n for names, _ in self.marginals for n in names)}

    def _targets(self, attributes: Sequence[str], descriptor: DatasetDescriptor) -> set[int]:
        """The target, and what a rule works it out from."""
        names = descriptor.inputs_of(filter(None, [self.target]))
        return {attributes.index(name) for name in names if name in attributes}

    def cliques(
        self, attributes: Sequence[str], descriptor: DatasetDescriptor, order: int
    ) -> list[Clique]:
        """The marginals that must be among the candidates."""
        sets = [axes for axes, _ in self._sets(attributes, descriptor)]
        for target in self._targets(attributes, descriptor):
            sets += [tuple(sorted({target, axis})) for axis in range(len(attributes))]
        sizes = range(2, order + 1)
        return sorted({c for s in sets for k in sizes for c in itertools.combinations(s[:12], k)})

    def weights(
        self, attributes: Sequence[str], descriptor: DatasetDescriptor, cliques: Sequence[Clique]
    ) -> np.ndarray:
        """A whole number from 1 for each clique."""
        targets = self._targets(attributes, descriptor)
        weights = np.array([1.0 if targets.isdisjoint(c) else _MOST_WEIGHT for c in cliques])
        for axes, weight in self._sets(attributes, descriptor):
            inside = [len(c) >= min(2, len(axes)) and set(c) <= set(axes) for c in cliques]
            weights[inside] = weights[inside].clip(weight)
        return np.ceil(weights).astype(np.int64)
