"""The terms of a log-linear model of one step: what each counts, and how it weights the states.

A term reads one context of a row, such as its previous state. Its counts are the sufficient
statistics of its log-weights.
"""

import abc
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np

from dpbeam.descriptors.caching import cached_apart
from dpbeam.descriptors.sequences.histories import NONE

Contexts = Mapping[str, np.ndarray]
ONE = 8
"""What a row adds to a count."""
NEVER = -60.0
"""The log-weight of a step that does not occur."""


class Entries(NamedTuple):
    """Whole numbers that some people add to some cells of a vector."""

    owners: np.ndarray
    cells: np.ndarray
    values: np.ndarray

    @classmethod
    def of_counts(cls, owners: np.ndarray, cells: np.ndarray) -> "Entries":
        return cls(owners, cells, np.full(len(cells), ONE))


def _with_ones(factors: np.ndarray) -> np.ndarray:
    """The last line is for rows that have no context."""
    return np.concatenate([factors, np.ones_like(factors[:1])]).astype(np.float32)


@dataclass(frozen=True)
class Term(abc.ABC):
    kind: ClassVar[str]

    context: str
    logs: np.ndarray = field(repr=False)

    @property
    def size(self) -> int:
        """Of its counts."""
        return self.logs.size

    @property
    def bars(self) -> bool:
        """Whether it rules out some step."""
        return bool(self.logs.min() < NEVER / 2)

    @abc.abstractmethod
    def weigh(self, chances: np.ndarray, contexts: Contexts) -> None:
        """Multiply each row's chance of each state."""

    @abc.abstractmethod
    def entries(self, owners: np.ndarray, contexts: Contexts, states: np.ndarray) -> Entries: ...


@dataclass(frozen=True)
class Table(Term):
    """A log-weight for each class of contexts and each class of states."""

    kind = "table"

    lines: np.ndarray = field(repr=False)
    """The class of each context."""
    outcomes: np.ndarray = field(repr=False)
    """And of each state."""

    @classmethod
    def flat(cls, context: str, lines: np.ndarray, outcomes: np.ndarray) -> "Table":
        return cls(context, np.zeros((lines.max() + 1, outcomes.max() + 1)), lines, outcomes)

    @cached_apart
    def factors(self) -> np.ndarray:
        logs = (self.logs - self.logs.max(axis=1, keepdims=True)).clip(NEVER)
        return _with_ones(np.exp(logs)[self.lines][:, self.outcomes])

    def weigh(self, chances: np.ndarray, contexts: Contexts) -> None:
        chances *= self.factors.take(contexts[self.context], axis=0)

    def entries(self, owners: np.ndarray, contexts: Contexts, states: np.ndarray) -> Entries:
        rows = np.flatnonzero((own := contexts[self.context]) != NONE)
        cells = self.lines[own[rows]] * self.logs.shape[1] + self.outcomes[states[rows]]
        return Entries.of_counts(owners[rows], cells)


@dataclass(frozen=True)
class Repeat(Term):
    """For each class of contexts, log-weights for missing one earlier state, and for meeting it."""

    kind = "repeat"

    lines: np.ndarray = field(repr=False)

    @classmethod
    def flat(cls, context: str, lines: np.ndarray) -> "Repeat":
        return cls(context, np.zeros((lines.max() + 1, 2)), lines)

    @cached_apart
    def _factors(self) -> np.ndarray:
        return _with_ones(np.exp((self.logs[:, 1] - self.logs[:, 0]).clip(-25, 25))[self.lines])

    def weigh(self, chances: np.ndarray, contexts: Contexts) -> None:
        cells = np.arange(0, chances.size, chances.shape[1]) + contexts[f"{self.context} of"]
        chances.put(cells, chances.take(cells) * self._factors.take(contexts[self.context]))

    def entries(self, owners: np.ndarray, contexts: Contexts, states: np.ndarray) -> Entries:
        rows = np.flatnonzero((own := contexts[self.context]) != NONE)
        is_met = states[rows] == contexts[f"{self.context} of"][rows]
        return Entries.of_counts(owners[rows], 2 * self.lines[own[rows]] + is_met)


@dataclass(frozen=True)
class Pull(Term):
    """Draws a state's score toward its context's: the log-weight is -logs (score - that)² / 2.

    It counts those squared differences, and the squares of the scores themselves.
    """

    kind = "pull"

    centres: np.ndarray = field(repr=False)
    """The score of each context, for as many as have one."""
    scores: np.ndarray = field(repr=False)
    """And of each state."""
    shares: np.ndarray = field(repr=False)
    """Of each state. One that has no score keeps its share."""

    @property
    def size(self) -> int:
        return 2

    def _padded(self, values: np.ndarray) -> np.ndarray:
        """For every context and state, with zeros where either has no score."""
        size = max(len(self.centres), len(self.shares)) + 1
        return np.pad(values, ((0, size - len(values)), (0, len(self.shares) - len(self.scores))))

    @cached_apart
    def differences(self) -> np.ndarray:
        return self._padded(np.square(np.subtract.outer(self.centres, self.scores)) / 2)

    @cached_apart
    def squares(self) -> np.ndarray:
        return self._padded(np.add.outer(self.centres**2, self.scores**2) / 2)

    @cached_apart
    def factors(self) -> np.ndarray:
        scored, logs = len(self.scores), -self.logs[0] * self.differences
        factors = np.exp((logs - logs[:, :scored].max(axis=1, keepdims=True)).clip(-30, 0))
        weights = self.shares[:scored] + 1e-9
        factors[:, scored:] = (factors[:, :scored] * weights).sum(axis=1)[:, None] / weights.sum()
        return factors.astype(np.float32)

    def weigh(self, chances: np.ndarray, contexts: Contexts) -> None:
        chances *= self.factors.take(contexts[self.context], axis=0)

    def entries(self, owners: np.ndarray, contexts: Contexts, states: np.ndarray) -> Entries:
        cells = contexts[self.context], states
        values = np.concatenate([self.differences[cells], self.squares[cells]])
        halves = np.repeat([0, 1], len(owners))
        return Entries(np.tile(owners, 2), halves, np.rint(ONE / 2 * values).astype(np.int64))


def laid_out(parts: Iterable[tuple[int, Entries]]) -> Iterator[Entries]:
    """End to end in one vector. Each part comes with its size."""
    start = 0
    for size, (owners, cells, values) in parts:
        yield Entries(owners, cells + start, values)
        start += size
