"""A leak that is put into the code for a few runs, to show that the audit would notice it."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa

from dpbeam.audit.findings import Fault
from dpbeam.audit.jobs import Job
from dpbeam.audit.patching import wrapping
from dpbeam.audit.replay import Recording
from dpbeam.audit.tables import MadeUp
from dpbeam.privacy.ledger import Step


class Ground(NamedTuple):
    """What a job is like without any leak."""

    job: Job
    made: MadeUp
    first: Recording
    reach: dict[Step, float]
    """How far a neighbour has moved each step, as a share of its sensitivity."""
    stops: bool
    """Whether it stops on an empty table, at a cost that it states."""

    def takes(self, *mechanisms: str) -> int:
        """How many calls draw so much noise of these kinds that less would show."""
        steps = (call.step for call in self.first.tape.calls.values())
        return sum(step.mechanism in mechanisms and step.scale >= 1 for step in steps)

    def columns(self, *types: str) -> list[str]:
        return [name for name in self.job.released if self.made.types[name] in types]


class Site(NamedTuple):
    """What a planted wrapper is given, before the arguments of the call."""

    original: Callable[..., Any]
    table: pa.Table
    ground: Ground


@dataclass(frozen=True)
class Leak:
    name: str
    wrapper: Callable[..., Any]
    seams: tuple[tuple[Any, str], ...]
    shows_as: tuple[Fault, ...]
    applies: Callable[[Ground], object]
    in_core: bool = False
    scenario: str = "main"
    """Which of an audit's checks is to catch it."""


class Planted:
    def __init__(self, leak: Leak, ground: Ground) -> None:
        self._leak, self._ground = leak, ground
        self.in_core, self.reached = leak.in_core, False

    @contextlib.contextmanager
    def __call__(self, table: pa.Table) -> Iterator[None]:
        def wrapper(original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
            self.reached = True
            return self._leak.wrapper(Site(original, table, self._ground), *arguments, **options)

        with contextlib.ExitStack() as stack:
            for owner, name in self._leak.seams:
                stack.enter_context(wrapping(owner, name, wrapper))
            yield
