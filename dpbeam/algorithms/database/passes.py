"""A pass over a database. Each table has a state of its own, in which its stages run."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from dpbeam.algorithms.database.public import PublicTable
from dpbeam.algorithms.stage import Name, Pass, State
from dpbeam.descriptors.relational.context import qualified
from dpbeam.descriptors.relational.schema import RelationalSchema, Table
from dpbeam.privacy.ledger import Receipt
from dpbeam.privacy.randomness import Key
from dpbeam.privacy.statistics.base import Part, Statistic
from dpbeam.privacy.statistics.databases import OfTable


@dataclass(frozen=True, repr=False)
class Database:
    """What is known of every table. A table's stages find it in their state too."""

    schema: RelationalSchema
    public: Mapping[str, PublicTable]
    states: Mapping[str, State] = field(default_factory=dict)


def _of_table(receipt: Receipt, table: Table) -> Receipt:
    """With the table's name on all that it tells."""
    name, columns = table.name, table.header.names
    return replace(
        receipt,
        warnings=tuple(f"In {name!r}: {text}" for text in receipt.warnings),
        assumed_public=(),
        parameters=tuple((qualified(name, key), value) for key, value in receipt.parameters),
        columns=tuple(
            (qualified(name, key), own) for key, own in receipt.columns if key in columns
        ),
        rules=tuple({**own, "table": name} for own in receipt.rules),
        copied=tuple(f"{title}, in {name!r}" for title in receipt.copied),
        across_rows=tuple(f"In {name!r}, {fact}" for fact in receipt.across_rows),
    )


@dataclass(frozen=True)
class DatabasePass(Pass):
    tables: Sequence[Table | None]
    """Of each stage. None for one of the whole database."""

    @staticmethod
    def _entered(state: State, table: Table | None) -> State:
        if table is None:
            return state
        own = state[Database].states.get(table.name, State())
        return replace(state, values=own.values, spare=own.spare).plus(state[Database])

    @staticmethod
    def _left(state: State, inner: State, table: Table | None) -> State:
        if table is None:
            return inner
        values = {kind: value for kind, value in inner.values.items() if kind is not Database}
        database, own = state[Database], State(values, spare=inner.spare)
        database = replace(database, states={**database.states, table.name: own})
        receipts = (*state.receipts, _of_table(inner.receipts[-1], table))
        return replace(state.plus(database), receipts=receipts)

    def statistics(self, state: State) -> dict[Name, Statistic]:
        return {
            (place, name): OfTable(table.name, statistic) if table else statistic
            for place, (stage, table) in enumerate(zip(self.stages, self.tables, strict=True))
            for name, statistic in stage.statistics(self._entered(state, table)).items()
        }

    def advance(
        self,
        state: State,
        statistics: Mapping[Name, Statistic],
        parts: Mapping[Name, Iterable[Part]],
        key: Key,
    ) -> State:
        for place, (stage, table) in enumerate(zip(self.stages, self.tables, strict=True)):
            names = [name for number, name in statistics if number == place]
            inner = Pass([stage], self.terms).advance(
                self._entered(state, table),
                {(0, name): statistics[place, name] for name in names},
                {(0, name): parts.get((place, name), ()) for name in names},
                key,
            )
            state = self._left(state, inner, table)
        return state
