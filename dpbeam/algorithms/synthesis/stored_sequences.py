"""A model of histories, as a part of a model file."""

import dataclasses
from typing import Any, Literal

import numpy as np
import pydantic

from dpbeam.algorithms.sequences.drawing import TimeModel
from dpbeam.algorithms.sequences.model import Advancing, SequenceModel, Variable
from dpbeam.algorithms.sequences.persistence import Persistence
from dpbeam.algorithms.synthesis.stored_arrays import Array, Integers, Stored
from dpbeam.algorithms.table.compression import Compression
from dpbeam.descriptors.sequences.states import States
from dpbeam.descriptors.sequences.terms import Pull, Repeat, Table, Term
from dpbeam.descriptors.sequences.timeline import Timeline

_TERMS = {own.kind: own for own in (Table, Repeat, Pull)}


class _Term(Stored):
    kind: Literal["table", "repeat", "pull"]
    context: str
    logs: Array
    lines: Integers | None = None
    outcomes: Integers | None = None
    centres: Array | None = None
    scores: Array | None = None
    shares: Array | None = None

    def term(self) -> Term:
        kind: Any = _TERMS[self.kind]
        return kind(**{own.name: getattr(self, own.name) for own in dataclasses.fields(kind)})


def _fields(stored: Stored, *terms: str, **others: Any) -> dict[str, Any]:
    built = {name: tuple(own.term() for own in getattr(stored, name)) for name in terms}
    return dict(stored) | built | others


class _Timeline(Stored):
    column: str
    points: Array
    step: pydantic.PositiveFloat
    length: pydantic.PositiveInt
    firsts: Integers
    cuts: tuple[float, ...]


class _TimeModel(Stored):
    timeline: _Timeline
    least_gap: Literal[0, 1]
    first: list[_Term]
    later: list[_Term]
    density: Array
    clock: Array

    def model(self) -> TimeModel:
        line, clock = Timeline(**dict(self.timeline)), self.clock.astype(np.float32)
        return TimeModel(**_fields(self, "first", "later", timeline=line, clock=clock))


class _States(Stored):
    name: str
    of_codes: Integers
    groups: Integers
    shares: Array
    edges: Array
    scores: Array
    carried_from: str | None
    of_carried: Integers


class _Persistence(Stored):
    correlation: float
    bands: Integers


class _Variable(Stored):
    states: _States
    axes: dict[str, tuple[int, ...]]
    alone: list[_Term]
    first: list[_Term]
    later: list[_Term]
    same: float
    stays: float
    direction: Literal[-1, 0, 1]
    is_sorted: bool
    advancing: Advancing | None
    persistence: _Persistence | None = None

    def variable(self) -> Variable:
        states = States(**dict(self.states))
        held = Persistence(**dict(self.persistence)) if self.persistence else None
        return Variable(**_fields(self, "alone", "first", "later", states=states, persistence=held))


class StoredSequence(Stored):
    time: _TimeModel
    variables: list[_Variable]
    ends: tuple[str, ...]
    spells: tuple[str, ...]

    def sequence(self, compression: Compression) -> SequenceModel:
        columns = {self.time.timeline.column, *self.ends, *self.spells}
        are_known = {own.states.name for own in self.variables} <= {*compression.merges}
        if not (are_known and columns <= {*compression.descriptor.names}):
            raise ValueError("its histories do not fit its columns")
        variables = tuple(own.variable() for own in self.variables)
        return SequenceModel(self.time.model(), variables, self.ends, self.spells)
