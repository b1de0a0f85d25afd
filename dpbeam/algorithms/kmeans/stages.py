"""The stages of a clustering: one that turns rows into points, and one for each pass over them."""

import copy
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from dpbeam.algorithms.kmeans.axes import AMBIGUOUS
from dpbeam.algorithms.kmeans.clusters import Clusters
from dpbeam.algorithms.kmeans.search import Search
from dpbeam.algorithms.stage import RecodingStage, Results, Stage, State, Statistics
from dpbeam.descriptors.schema import Origin
from dpbeam.privacy.bounding import BoundedTable
from dpbeam.privacy.curator import Curator
from dpbeam.privacy.statistics.marginals import RowCount
from dpbeam.privacy.statistics.sums import Votes


class Searching(NamedTuple):
    """The search so far. A stage advances a copy, so that a retry finds it as it was."""

    search: Search


@dataclass(frozen=True)
class ScalePoints(RecodingStage):
    """Counts the rows and their flaws, and leaves the table as points."""

    title = "Scaling the columns"

    names: list[str]
    """The columns that were asked for."""
    assumed_public: tuple[str, ...]
    inherited: Origin | None

    def statistics(self, state: State) -> Statistics:
        search = state[Searching].search
        flaws = Votes(search.space, AMBIGUOUS, max_rows=search.cap)
        return {"rows": RowCount(max_rows=search.cap), "flaws": flaws}

    def recode(self, state: State, table: BoundedTable) -> BoundedTable:
        space, table = state[Searching].search.space, table.capped(state[Searching].search.cap)
        points = table.once("points", lambda: space.encode(table.rows))[0]
        return table.with_rows(pa.record_batch(list(points), [f.name for f in space.fields]))

    def learn(self, state: State, exact: Results, curator: Curator) -> State:
        search = copy.copy(state[Searching].search)
        if lost := [name for name in self.names if name not in search.space.names]:
            curator.warn(
                f"The clusters leave out {', '.join(map(repr, lost))}: no bounds, and no short "
                "list of values, could be learnt. Declare them in a schema."
            )
        search.start(exact, curator)
        curator.report(assumed_public=self.assumed_public, inherited=self.inherited)
        return state.plus(Searching(search))


@dataclass(frozen=True)
class MeasureClusters(Stage):
    """One pass of the search. One that needs fewer than the job has goes through the rest idle."""

    title = "Clustering"
    takes_spare = True

    def statistics(self, state: State) -> Statistics:
        search = state[Searching].search
        return {"points": search.query.statistic(search.cap)} if search.query else {}

    def learn(self, state: State, exact: Results, curator: Curator) -> State:
        if not exact:
            return state
        search = copy.copy(state[Searching].search)
        search.advance(exact["points"], curator)
        if not search.query:
            curator.report(parameters=(("method", search.name), ("k", len(search.centres))))
            state = state.plus(Clusters.found_by(search))
        return state.plus(Searching(search))
