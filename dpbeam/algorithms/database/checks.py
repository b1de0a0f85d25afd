"""The stages of a whole database: one counts faulty keys, and one checks the rows drawn."""

from collections.abc import Sequence
from dataclasses import dataclass

from dpbeam.algorithms.database.passes import Database
from dpbeam.algorithms.database.sampling import DatabaseSampler
from dpbeam.algorithms.discovery.contributions import cap_of
from dpbeam.algorithms.discovery.diagnostics import about
from dpbeam.algorithms.stage import PostProcessing, Results, Stage, State, Statistics
from dpbeam.algorithms.synthesis.verification import checked_verdicts
from dpbeam.algorithms.table.merging import PRESENT_SIGMAS
from dpbeam.algorithms.table.retention import Retentions
from dpbeam.descriptors.header import Field
from dpbeam.descriptors.relational.context import qualified
from dpbeam.descriptors.relational.schema import RelationalSchema, Table
from dpbeam.errors import UserError
from dpbeam.privacy.curator import SHAVE, Curator
from dpbeam.privacy.joining import Faults
from dpbeam.privacy.keys import KEY
from dpbeam.privacy.statistics.databases import KeyFaults
from dpbeam.privacy.statistics.value_counts import Labels, Repeats


def _warnings(table: Table, unit: str) -> Sequence[str]:
    """For each of the `Faults`, with room for its count."""
    columns = list(table.parent.columns if table.parent else table.key)
    parent = table.parent.table if table.parent else unit
    return (
        f"rows have a blank in {columns}, so belong to nobody. They were left out.",
        f"keys lead from {columns} to no row of {parent!r}. Their rows were left out.",
        f"rows of {unit!r} have one of its keys twice. One row of each was kept.",
    )


@dataclass(frozen=True)
class CountKeyFaults(Stage):
    title = "Checking the keys"

    schema: RelationalSchema
    assumed_public: tuple[str, ...]

    def statistics(self, state: State) -> Statistics:
        return {"faults": KeyFaults([table.name for table in self.schema.private])}

    def learn(self, state: State, exact: Results, curator: Curator) -> State:
        noisy = curator.gaussian("faulty keys", exact["faults"], curator.remaining * SHAVE)
        figures = []
        for table, counts in zip(self.schema.private, noisy.values.tolist(), strict=True):
            texts = _warnings(table, self.schema.unit)
            for kind, count, text in zip(Faults._fields, counts, texts, strict=True):
                figures.append((qualified(table.name, f"noisy_{kind}"), max(count, 0)))
                if count > PRESENT_SIGMAS * noisy.sigma:
                    curator.warn(f"In {table.name!r}: about {about(count)} {text}")
        figures.append(("noise_on_faulty_keys", round(noisy.sigma)))
        curator.report(parameters=tuple(figures), assumed_public=self.assumed_public)
        return state


@dataclass(frozen=True)
class CountSharedKeys(Stage):
    """For a key that does not hold the unit's. Each row within the cap adds at most 1 repeat."""

    title = "Checking the keys"

    def statistics(self, state: State) -> Statistics:
        keys = Labels.where(Field(KEY), lambda cells: ~cells.blank)
        return {"repeats": Repeats({0: keys}, max_rows=cap_of(state))}

    def learn(self, state: State, exact: Results, curator: Curator) -> State:
        noisy = curator.gaussian("keys of several units", exact["repeats"], self.grant.rho * SHAVE)
        if (count := int(noisy.values[0])) > PRESENT_SIGMAS * noisy.sigma:
            curator.warn(
                f"about {about(count)} rows have the key of another unit's row. The rows that "
                "refer to such a key were left out. If it is unique only within its parent, add "
                "the parent's columns to it."
            )
        curator.report(parameters=(("noisy_shared_keys", max(count, 0)),))
        return state


@dataclass(frozen=True)
class CheckTables(PostProcessing):
    """As `CheckRows`: it draws the very rows of the output's first shard."""

    rows: int | None

    def learn(self, state: State, exact: Results, curator: Curator) -> State:
        database, verdicts, figures = state[Database], Retentions(), []
        sampler = DatabaseSampler.of(database)
        try:
            drawing = sampler.drawing(next(sampler.shards(self.rows or None)), curator.key)
        except UserError:  # drawing the output fails too, and says why once the model is saved
            return state
        for table in database.schema.private:
            own, first = sampler.tables[table.name], database.states[table.name].get(Retentions)
            if table.parent:
                figures.append((qualified(table.name, "max_rows_per_unit"), own.cap))
            if first and drawing.rows[table.name]:
                names = [field.name for field in table.modelled]
                rows = drawing.drafts[table.name], drawing.counted_weights(table, own.cap)
                found = checked_verdicts(first, names, own.model.compression, *rows)
                verdicts |= {qualified(table.name, name): found[name] for name in names}
        curator.report(columns=tuple(verdicts.items()), parameters=tuple(figures))
        return state
