"""Questions about a whole history, on each of which a person has one vote or none."""

import abc
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from dpbeam.descriptors.sequences.histories import NONE
from dpbeam.descriptors.sequences.steps import OrderedRows
from dpbeam.descriptors.sequences.terms import Entries, laid_out
from dpbeam.descriptors.sequences.timeline import GAPS

_DRIFT, _MANY_STEPS = 0.02, 3


def _one_step(rows: OrderedRows) -> np.ndarray:
    """Of each person, the row that ends it. One with a single row has that."""
    assert rows.chosen is not None
    is_first = (rows.histories.places[rows.chosen] == 0) & (rows.histories.sizes > 1)
    return rows.chosen + is_first


class Question(abc.ABC):
    size = 2
    """How many answers it has. With two, the second is yes."""

    @abc.abstractmethod
    def answers(self, rows: OrderedRows) -> np.ndarray:
        """Each person's, or NONE. Those of people with one row are passed over."""


class Repeats(Question):
    """Do two rows have one time?"""

    def answers(self, rows: OrderedRows) -> np.ndarray:
        is_tie = (rows.times == np.roll(rows.times, 1)) & (rows.histories.places > 0)
        return rows.histories.any_of(is_tie).astype(int)


@dataclass(frozen=True)
class GapLength(Question):
    step: float
    size = len(GAPS)

    def answers(self, rows: OrderedRows) -> np.ndarray:
        gaps = (rows.times - np.roll(rows.times, 1))[_one_step(rows)]
        return np.searchsorted(GAPS[1:], np.rint(gaps / self.step), side="right")


@dataclass(frozen=True)
class Direction(Question):
    """Does a column that changes only rise, only fall, or do both?"""

    column: str
    size = 3

    def answers(self, rows: OrderedRows) -> np.ndarray:
        amounts, owners = rows.draft.amount(self.column), rows.histories.owners
        given = np.flatnonzero(np.isfinite(amounts))
        changes = np.zeros(len(amounts))
        changes[given[1:]] = np.sign(np.diff(amounts[given])) * (np.diff(owners[given]) == 0)
        return rows.histories.any_of(changes > 0) + 2 * rows.histories.any_of(changes < 0) - 1


@dataclass(frozen=True)
class Advance(Question):
    """From first row to last, does a column grow at one of some rates, or else at none?"""

    column: str
    step: float
    rates: tuple[float, ...]
    """For one amount of time. After these comes 1 for each row."""

    @property
    def size(self) -> int:  # type: ignore[override]
        return len(self.rates) + 2

    def answers(self, rows: OrderedRows) -> np.ndarray:
        firsts, lasts = rows.histories.starts, rows.histories.starts + rows.histories.sizes - 1
        grown, span = (
            own[lasts] - own[firsts] for own in (rows.draft.amount(self.column), rows.times)
        )
        expected = np.array([*(rate * span for rate in self.rates), lasts - firsts])
        # An age in whole years may be one off, as birthdays fall.
        slack = self.step * np.where(expected < _MANY_STEPS * self.step, 0.999, 1.001)
        agrees = np.abs(grown - expected) <= slack + _DRIFT * (expected - self.step).clip(0) * (
            slack > self.step
        )
        shows = agrees & (expected >= self.step)
        untold = np.where(agrees.any(axis=0) | np.isnan(grown), NONE, len(expected))
        return np.where(shows.any(axis=0), shows.argmax(axis=0), untold)


@dataclass(frozen=True)
class Ends(Question):
    """Does a column lie outside one row's time and the next one's, between them, or at the next?"""

    column: str
    size = 3

    def answers(self, rows: OrderedRows) -> np.ndarray:
        later = _one_step(rows)
        start, end = rows.times[later - 1], rows.draft.amount(self.column)[later - 1]
        is_between = (start < end) & (end <= rows.times[later])
        return np.where(
            np.isnan(end) | (end == start), NONE, is_between * (1 + (end == rows.times[later]))
        )


@dataclass(frozen=True)
class Carries(Question):
    """Where `source` changes, does `column` have the value that it had before?"""

    column: str
    source: str
    codes: np.ndarray = field(repr=False, compare=False)
    """The column's, for each code of the source."""

    def answers(self, rows: OrderedRows) -> np.ndarray:
        later, (own, source) = (
            _one_step(rows),
            map(rows.draft.codes.__getitem__, (self.column, self.source)),
        )
        carried = self.codes[source[later - 1]]
        is_told = (source[later] != source[later - 1]) & (carried != NONE)
        return np.where(is_told, own[later] == carried, NONE)


@dataclass(frozen=True)
class Votes:
    """A count of each answer to each question."""

    questions: Sequence[Question]

    @property
    def size(self) -> int:
        return sum(question.size for question in self.questions)

    def entries(self, rows: OrderedRows) -> Iterator[Entries]:
        def of(question: Question) -> tuple[int, Entries]:
            answers = question.answers(rows)
            voters = np.flatnonzero((answers != NONE) & (rows.histories.sizes > 1))
            return question.size, Entries.of_counts(voters, answers[voters])

        return laid_out(map(of, self.questions))
