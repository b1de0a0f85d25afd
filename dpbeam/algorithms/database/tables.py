"""The model of one private table of a database: of its own columns, and of its ties."""

from dataclasses import dataclass, field

import numpy as np

from dpbeam.algorithms.database.donors import Step
from dpbeam.algorithms.database.references import Popularities
from dpbeam.algorithms.discovery.contributions import cap_of
from dpbeam.algorithms.relational.tree import Child
from dpbeam.algorithms.stage import State
from dpbeam.algorithms.synthesis.sampling import Sampler
from dpbeam.algorithms.table.fitting import TableModels
from dpbeam.algorithms.table.model import TableModel


@dataclass(frozen=True)
class Match:
    """A row refers to a public row that has its own context's value, as a student's course."""

    given: str
    offered: np.ndarray = field(repr=False)
    """Each public row's value, as a code of that attribute."""
    share: float
    """Of the rows, that are held to it."""


@dataclass(frozen=True)
class ReferenceModel:
    """How a public row is chosen."""

    alias: str
    weights: np.ndarray = field(repr=False)
    """Of each public row, and then of a blank."""
    is_distinct: bool
    matches: tuple[Match, ...] = ()
    steps: tuple[Step, ...] = ()


@dataclass(frozen=True)
class Ties:
    references: tuple[ReferenceModel, ...]
    steps: tuple[Step, ...] = ()
    """Of the table's own attributes."""


@dataclass(frozen=True, repr=False)
class RelatedTable:
    sampler: Sampler | None
    """None if it has nothing but keys."""
    ties: Ties
    cap: int
    """On the rows of a group that were counted."""

    @classmethod
    def of(cls, state: State) -> "RelatedTable":
        """From the table's own state, once its model is fitted."""
        counted = (state.get(Popularities) or {}).items()
        ties = state.get(Ties) or Ties(tuple(ReferenceModel(alias, *own) for alias, own in counted))
        return cls(Sampler.of(state) if state.get(TableModels) else None, ties, cap_of(state))

    @property
    def model(self) -> TableModel:
        assert self.sampler
        return self.sampler.root.nodes[-1].model

    @property
    def child(self) -> Child | None:
        return next(iter(self.sampler.root.children), None) if self.sampler else None
