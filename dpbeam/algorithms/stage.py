"""A job is a list of stages. Each asks for statistics, and makes a public state from their noise.

`local/stages.py` runs a job in memory, and `transforms/stages.py` on Beam. Both call `advance`.
"""

import abc
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, TypeVar

from dpbeam.descriptors.header import Field, Header
from dpbeam.descriptors.schema import Schema
from dpbeam.errors import UserError
from dpbeam.privacy.accountant import Accountant, Grant, Terms
from dpbeam.privacy.bounding import BoundedTable
from dpbeam.privacy.curator import SHAVE, Curator
from dpbeam.privacy.ledger import Receipt
from dpbeam.privacy.randomness import Key
from dpbeam.privacy.statistics.base import Part, Statistic
from dpbeam.privacy.unit import PrivacyUnit

T = TypeVar("T")
Name = tuple[int, str]
"""Of a statistic in a pass: the place of its stage, and that stage's name for it."""
Statistics = Mapping[str, Statistic]
Results = Mapping[str, Any]
"""Each statistic's sealed result, by the same name."""


def _silent(done: float) -> None:
    pass


@dataclass(frozen=True, repr=False)
class State:
    """All that a job knows so far: one value of each class, and the receipts. It is public."""

    values: Mapping[type, Any] = field(default_factory=dict)
    receipts: tuple[Receipt, ...] = ()
    spare: Grant = field(default_factory=lambda: Grant("spare", 0.0))
    """What earlier stages did not spend."""
    key_tag: str = ""
    token: str = ""
    """Drawn when the state is made. A runner that makes one twice must not mix their counts."""
    progress: Callable[[float], None] = _silent
    """Hears how much more of a long stage is done."""

    def __getitem__(self, kind: type[T]) -> T:
        return self.values[kind]

    def get(self, kind: type[T]) -> T | None:
        return self.values.get(kind)

    def plus(self, *values: object) -> "State":
        return replace(self, values={**self.values, **{type(value): value for value in values}})

    def sealed(self, key: Key) -> "State":
        """Ready to be sent to workers."""
        return replace(self, key_tag=key.tag, token=uuid.uuid4().hex, progress=_silent)


class Stop(Exception):
    """A noisy count shows that the job must not go on. The message may tell of that count."""


@dataclass(frozen=True)
class Stage(abc.ABC):
    """One step of a job. It sees exact values only through its curator."""

    title: ClassVar[str]
    """What the steward is told while it runs."""
    takes_spare: ClassVar[bool] = False
    """Whether it also gets what the stages before it did not spend."""

    grant: Grant

    @property
    def reads_table(self) -> bool:
        """False if it asks for no statistic, whatever the state."""
        return True

    @abc.abstractmethod
    def statistics(self, state: State) -> Statistics: ...

    @abc.abstractmethod
    def learn(self, state: State, exact: Results, curator: Curator) -> State: ...


@dataclass(frozen=True)
class PostProcessing(Stage):
    """A stage that counts and spends nothing."""

    title = "Planning"

    grant: Grant = field(default=Grant("planning", 0.0), init=False)

    @property
    def reads_table(self) -> bool:
        return False

    def statistics(self, state: State) -> Statistics:
        return {}


@dataclass(frozen=True)
class Planning(PostProcessing):
    """One that only works something out from the state."""

    def learn(self, state: State, exact: Results, curator: Curator) -> State:
        return self.plan(state)

    @abc.abstractmethod
    def plan(self, state: State) -> State: ...


class RecodingStage(Stage):
    """A stage that also replaces the table, for later passes, by one that is quicker to read."""

    @abc.abstractmethod
    def recode(self, state: State, table: BoundedTable) -> BoundedTable:
        """Each new row must follow from its old one alone."""


@dataclass(frozen=True)
class Pass:
    """Stages whose statistics are counted in one reading. All ask from the state at its start."""

    stages: Sequence[Stage]
    terms: Terms | None
    """None if other jobs spend from the same budget."""

    @property
    def title(self) -> str:
        return max(self.stages, key=lambda stage: (stage.takes_spare, stage.grant.rho)).title

    @property
    def reads_table(self) -> bool:
        return any(stage.reads_table for stage in self.stages)

    @property
    def recoding(self) -> RecodingStage | None:
        return next((stage for stage in self.stages if isinstance(stage, RecodingStage)), None)

    def statistics(self, state: State) -> dict[Name, Statistic]:
        return {
            (place, name): statistic
            for place, stage in enumerate(self.stages)
            for name, statistic in stage.statistics(state).items()
        }

    def advance(
        self,
        state: State,
        statistics: Mapping[Name, Statistic],
        parts: Mapping[Name, Iterable[Part]],
        key: Key,
    ) -> State:
        """The next state, from the finished `parts` of each of `statistics(state)`."""
        for place, stage in enumerate(self.stages):
            own = (name for name in statistics if name[0] == place)
            exact = {name[1]: statistics[name].result(parts.get(name, ())) for name in own}
            grant, spare = stage.grant, state.spare
            curator = Curator(grant.plus(spare) if stage.takes_spare else grant, key)
            try:
                state = stage.learn(state, exact, curator)
            except Stop as stop:
                raise self._stopped(str(stop), (*state.receipts, curator.receipt())) from None
            left = Grant("spare", curator.remaining, 0.0, curator.remaining_epsilon).part(SHAVE)
            spare = left if stage.takes_spare else left.plus(spare)
            state = replace(state, receipts=(*state.receipts, curator.receipt()), spare=spare)
        return state

    def _stopped(self, message: str, receipts: Iterable[Receipt]) -> UserError:
        """Nothing but the message leaves a job that stops, so it costs only the steps so far."""
        if self.terms is None:
            return UserError(message)
        steps = [step for receipt in receipts for step in receipt.steps]
        cost = sum(step.rho for step in steps), sum(step.epsilon for step in steps)
        epsilon, delta = self.terms.cost_of_stopping(*cost)
        told = f"Nothing was written, and only ε = {epsilon:.2g} (at δ = {delta:g}) was spent."
        return UserError(f"{message} {told}", spent=(epsilon, delta))


@dataclass(frozen=True)
class Job:
    """The stages of one release, in order. Those in one inner list share a pass over the table."""

    accountant: Accountant
    unit: PrivacyUnit
    header: Header
    """The columns that the stages may read."""
    stages: Sequence[Sequence[Stage]]
    schema: Schema = field(default_factory=Schema)
    """As the user gave it."""
    shares_budget: bool = False
    """Whether it is only a part of its accountant's release, in a user's own pipeline."""
    known: tuple[object, ...] = ()
    """Public values that the first state holds."""

    @property
    def passes(self) -> list[Pass]:
        terms = None if self.shares_budget else self.accountant.terms
        return [Pass(stages, terms) for stages in self.stages if stages]


class Counter:
    """Counts one worker's share of a pass."""

    def __init__(self, statistics: Mapping[Name, Statistic], buckets: int = 1) -> None:
        self._statistics, self._buckets = statistics, buckets
        self._accumulators = {name: own.zero() for name, own in statistics.items()}

    @property
    def fields(self) -> list[Field]:
        fields = {f.name: f for statistic in self._statistics.values() for f in statistic.fields}
        return list(fields.values())

    def count(self, table: BoundedTable) -> None:
        for name, statistic in self._statistics.items():
            statistic.count(self._accumulators[name], table)

    def flush(self, *, only_full: bool = False) -> Iterable[tuple[Name, int, Any]]:
        for name, statistic in self._statistics.items():
            accumulator = self._accumulators[name]
            if not only_full or statistic.is_full(accumulator):
                yield from ((name, *part) for part in statistic.parts(accumulator, self._buckets))
                self._accumulators[name] = only_full and statistic.zero()
