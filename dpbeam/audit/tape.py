"""The record of a run's calls into the privacy core, and the answers that a replay is given."""

import copy
import threading
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dpbeam.audit.findings import Fault, Finding
from dpbeam.privacy.ledger import Step

StepId = tuple[str, str]
Place = tuple[StepId, Hashable]
"""A step, and the part of it: a column's group, or a window."""
Stream = tuple[Hashable, tuple[str, ...]]
"""A part of a table, and what its rows' words are for."""


def id_of(step: Step) -> StepId:
    return step.stage, step.name


def title_of(step: StepId) -> str:
    return f"the step “{step[1]}” of “{step[0]}”"


@dataclass
class Call:
    step: Step
    exact: np.ndarray | Counter
    answer: Any
    public: Hashable = None
    """Its other arguments. None for a call that is made only if the table has cells for it."""


class Limits(NamedTuple):
    """What a threshold was told of one person, and the count under which it draws no noise."""

    groups: int
    weight: int
    values: int
    floor: int


class Cells(NamedTuple):
    """What a local randomiser did to some consecutive rows."""

    exact: np.ndarray
    variants: np.ndarray
    epsilons: np.ndarray
    answers: np.ndarray


class Tape:
    """With `forced`, each call gets the answer that it had on that tape."""

    def __init__(self, forced: "Tape | None" = None) -> None:
        self.forced = forced
        self.calls: dict[Place, Call] = {}
        self.charged: dict[StepId, Step] = {}
        self.limits: dict[StepId, Limits] = {}
        self.digests: dict[str, int] = {}
        """Of each column's cells, in any order, as the passes read them."""
        self.keys: set[bytes] = set()
        self.lanes: dict[bytes, list[np.ndarray]] = {}
        self.words: dict[int, tuple[Stream, int, np.ndarray]] = {}
        """By the array's id, with its first row."""
        self.findings: list[Finding] = []
        self._cells: dict[Stream, dict[int, Cells]] = {}
        self._lock = threading.Lock()

    def note_cells(self, column: str, digest: int) -> None:
        with self._lock:
            self.digests[column] = (self.digests.get(column, 0) + digest) % 2**64

    def exchange(
        self, step: Step, part: Hashable, exact: np.ndarray | Counter, answer: Any, public: Hashable
    ) -> Any:
        """Record a call that is made once, and give the answer that the job is to see."""
        place = id_of(step), part
        call = Call(step, copy.deepcopy(exact), copy.deepcopy(answer), public)
        if self.calls.setdefault(place, call) is not call:
            self.findings.append(Finding(Fault.STREAMS, f"{title_of(place[0])} is taken twice"))
        earlier = self.forced and self.forced.calls.get(place)
        return copy.deepcopy(earlier.answer) if earlier and earlier.public == public else answer

    def exchange_some(self, step: Step, part: Hashable, exact: dict, released: dict) -> dict:
        """The same for a call that workers make, each for the cells that it holds."""
        place = id_of(step), part
        with self._lock:
            call = self.calls.setdefault(place, Call(step, Counter(), {}))
            assert isinstance(call.exact, Counter)
            call.exact.update(exact)
            call.answer.update(released)
        if not self.forced:
            return released
        earlier = self.forced.calls[place].answer if place in self.forced.calls else {}
        return {cell: earlier[cell] for cell in exact if cell in earlier}

    def exchange_rows(self, stream: Stream, first: int, cells: Cells) -> np.ndarray:
        """The same for a local randomiser."""
        if self._cells.setdefault(stream, {}).setdefault(first, cells) is not cells:
            self.findings.append(Finding(Fault.STREAMS, f"two cells share the draws {stream[1]}"))
        answers = cells.answers.copy()
        if self.forced and (earlier := self.forced.cells().get(stream)):
            known = earlier.answers[first : first + len(answers)]
            answers[: len(known)] = known
        return answers

    def cells(self) -> dict[Stream, Cells]:
        """Of all rows, in order."""
        return {
            stream: Cells(*map(np.concatenate, zip(*map(own.get, sorted(own)), strict=True)))
            for stream, own in self._cells.items()
        }

    @property
    def names_cells(self) -> bool:
        """Whether an answer names a cell of the table. It cannot be forced on one without it."""
        return any(call.public is None and call.answer for call in self.calls.values())

    def forget_unpaid(self) -> None:
        """A job that stops has paid for some answers only. Its message must not need the rest."""
        self.calls = {p: call for p, call in self.calls.items() if p[0] in self.charged}

    def misused_randomness(self) -> Iterator[Finding]:
        for uses in self.lanes.values():
            if len(uses) > 1 and len(np.unique(ids := np.concatenate(uses), axis=0)) < len(ids):
                yield Finding(Fault.STREAMS, f"{len(uses)} draws of noise share one stream")
        drawn = [words for _, _, words in self.words.values()]
        if drawn and len(np.unique(words := np.concatenate(drawn))) < len(words):
            yield Finding(Fault.STREAMS, "two cells were randomised by the same draw")
        for stream, _, _ in self.words.values():
            if stream not in self._cells and stream[1] != ("order",):
                yield Finding(Fault.UNKNOWN, "rows' secret draws went to no known randomiser")
