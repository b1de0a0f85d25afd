"""The stage that selects and measures each table's marginals, and fits its model to them."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dpbeam.algorithms.discovery.public_data import PublicRows
from dpbeam.algorithms.discovery.size_check import NoisyRows
from dpbeam.algorithms.limits import MAX_MODEL_CELLS, check_at_most
from dpbeam.algorithms.mechanisms.candidates import Candidates
from dpbeam.algorithms.mechanisms.public import Prior, PriorState, SampleState, sampled, trusted
from dpbeam.algorithms.mechanisms.state import MechanismState, mechanism_named
from dpbeam.algorithms.mechanisms.workload import MarginalsLike, Workload
from dpbeam.algorithms.pgm.estimation import ESTIMATORS
from dpbeam.algorithms.pgm.measurements import estimate_total
from dpbeam.algorithms.pgm.model import GraphicalModel
from dpbeam.algorithms.stage import Results, Stage, State, Statistics
from dpbeam.algorithms.table.compression import Compression, TablePlan, TablePlans
from dpbeam.algorithms.table.model import TableModel
from dpbeam.algorithms.table.public_counts import known_attributes
from dpbeam.algorithms.table.zeros import zeros_of
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.header import Header
from dpbeam.descriptors.weighting import STEPS, Weighting
from dpbeam.errors import UserError, check_choice
from dpbeam.privacy.curator import SHAVE, Curator
from dpbeam.privacy.ledger import check_one_key
from dpbeam.privacy.public import PublicCurator
from dpbeam.privacy.statistics.marginals import ExactMarginals, Marginals

_BASE_CELLS, _CELLS_AN_ATTRIBUTE = 150_000, 2_500
_ENOUGH_SIGMAS, _MOST_GROWTH, _MOST_WORK = 6_000, 5, 5_000_000
_PUBLIC_RHO, _PUBLIC_ROOM, _BESIDE_PUBLIC = 1e3, 0.7, 450_000
"""Public rows are planned for as if their noise were slight, and leave room for measurements."""


@dataclass(frozen=True, kw_only=True)
class MechanismSettings:
    """How marginals are chosen, and a model is fitted to them. See `dpbeam.synthesize`."""

    mechanism: str = "aim"
    estimator: str = "auto"
    max_model_cells: int | None = None
    target: str | None = None
    marginals: MarginalsLike = None

    def __post_init__(self) -> None:
        mechanism_named(self.mechanism)
        check_choice("estimator", self.estimator, ESTIMATORS)
        if self.max_model_cells is not None and not self.max_model_cells > 0:
            raise UserError("max_model_cells must be above 0. Leave it out for the default.")
        check_at_most("max_model_cells", self.max_model_cells, MAX_MODEL_CELLS)

    def workload(self, names: list[str]) -> Workload:
        """`names` are the modelled columns."""
        return Workload.of(self.target, self.marginals, Header.of(names))


class TableModels(dict[str, TableModel]):
    """By the name of each table's plan."""


class Reserved(NamedTuple):
    """The parts of the budget that the marginals leave to later stages."""

    people: float = 0.0
    """For counts in which each person is clipped: of their steps, or of marginals again."""
    moments: float = 0.0


def _room(compression: Compression, mass: int, rho: float) -> int:
    """The most cells in a model. A table that stands far above the noise can fill more.

    Each shard pays for every cell as it is drawn, so a very long table gets no more.
    """
    records = estimate_total(compression.measurements) / mass
    growth = records * math.sqrt(2 * rho) / _ENOUGH_SIGMAS
    growth = max(min(growth, _MOST_GROWTH, _MOST_WORK / max(records, 1)), 1)
    return round(growth * _BASE_CELLS) + _CELLS_AN_ATTRIBUTE * len(compression.merges)


def _in_rows(model: TableModel, weighting: Weighting, rows: int, curator: Curator) -> TableModel:
    """From counts of weights to counts of rows."""
    per_row = model.graph.total / max(rows, 1)
    figures = {
        "weight": weighting.field.name,
        "max_weight": weighting.cap,
        "noisy_weight_of_a_row": float(f"{per_row * weighting.cap / STEPS:.4g}"),
    }
    curator.report(parameters=tuple(figures.items()))
    return model.scaled(1 / per_row)


def _statistic(table: TablePlan, candidates: Candidates) -> Marginals:
    assert table.compression
    axes = len(candidates.sizes) if candidates.counts_bands else candidates.domain.width
    return table.marginals(
        candidates, table.encoder.through(table.compression.lookups(range(axes)))
    )


def _choices(
    compression: Compression, workload: Workload, exact: ExactMarginals
) -> tuple[list[str], Candidates, np.ndarray, ExactMarginals]:
    """What a mechanism chooses among, as its state takes them."""
    names, candidates = list(compression.domain), exact.table
    assert isinstance(candidates, Candidates)
    offered = [candidates.domain.attributes(clique) for clique in candidates.offered.cliques]
    return names, candidates, workload.weights(names, compression.descriptor, offered), exact


@dataclass(frozen=True)
class FitModels(Stage):
    """All candidate marginals are counted in one pass. The mechanism then runs in one worker."""

    title = "Counting marginals"
    takes_spare = True

    settings: MechanismSettings

    def _workload(self, state: State) -> Workload:
        columns = state[DatasetDescriptor].columns
        return self.settings.workload([column.name for column in columns if column.attributes])

    def _candidates(
        self, compression: Compression, workload: Workload, lacking: Collection[int] = ()
    ) -> Candidates:
        order, names = mechanism_named(self.settings.mechanism).max_order, list(compression.domain)
        wanted = workload.cliques(names, compression.descriptor, order)
        alone = [names.index(a.name) for a in compression.descriptor.attributes if a.alone]
        minor = [axis for axis, merge in enumerate(compression.merges.values()) if merge.apart]
        return Candidates(compression.axes, order, wanted, alone, minor, lacking)

    def statistics(self, state: State) -> Statistics:
        statistics = {}
        for table in state[TablePlans]:
            assert table.compression
            candidates = self._candidates(table.compression, self._workload(state))
            statistics[table.name] = _statistic(table, candidates)
        return statistics

    def _run(self, state: MechanismState) -> GraphicalModel:
        mechanism_named(self.settings.mechanism).run(state)
        return ESTIMATORS[self.settings.estimator].estimate(state.model, state.measurements)

    def _prior(self, table: TablePlan, workload: Workload, public: PublicRows, room: int) -> Prior:
        """The same mechanism, on the public rows."""
        compression = table.compression
        assert compression
        known = known_attributes(public, table.encoder, table.descriptor)
        axes = {axis for axis, name in enumerate(compression.domain) if name in known}
        others = {*range(compression.axes.width)} - axes
        candidates = self._candidates(compression, workload, others)
        exact = public.result(_statistic(table, candidates))
        counts = [public.table.opened(exact[axis]) for axis in range(compression.axes.width)]
        rows = public.table.held.clip(max=table.max_rows).sum()
        weight = public.weight(table.max_rows) * rows / max(counts[0].sum(), 1)
        one_ways = [sampled((axis,), 1.0 * own, weight) for axis, own in enumerate(counts)]
        curator = PublicCurator(_PUBLIC_RHO * exact.mass**2)
        facts = *_choices(compression, workload, exact), one_ways, curator, room
        state = SampleState(*facts, weight=weight)
        # It costs nothing to go on, and a second run picks what the first had no turn for.
        state.max_cells = room // 2
        mechanism_named(self.settings.mechanism).run(state)
        state.curator, state.max_cells = PublicCurator(curator.grant.rho), room
        return Prior(self._run(state), state.measurements, axes, public.worth(table.max_rows))

    def _fit(
        self,
        table: TablePlan,
        state: State,
        exact: ExactMarginals,
        curator: Curator,
        progress: Callable[[float], None],
    ) -> tuple[TableModel, list[str]]:
        """And the marginals that were copied from public data."""
        compression, workload = table.compression, self._workload(state)
        assert compression
        check_one_key([compression.key_tag, curator.key.tag])
        public, room = state.get(PublicRows), _room(compression, exact.mass, curator.remaining)
        room = self.settings.max_model_cells or (max(room, _BESIDE_PUBLIC) if public else room)
        facts = *_choices(compression, workload, exact), compression.measurements, curator, room
        options: dict[str, Any] = {"constraints": [*zeros_of(compression)], "progress": progress}
        if not public:
            own = MechanismState(*facts, **options)
            return TableModel(compression, self._run(own), tuple(own.measurements)), []
        fresh, prior = (
            MechanismState(*facts),
            self._prior(table, workload, public, round(_PUBLIC_ROOM * room)),
        )
        prior = trusted(prior, fresh)
        start = prior.raked(compression.measurements, fresh.model.total)
        own = PriorState(*facts, **options, prior=start, public=prior)
        graph = self._run(own)
        # With their errors, so that intervals and later fits allow for them.
        weight = prior.units / graph.total
        copied = [sampled(clique, graph.marginal(clique), weight) for clique in own.copied]
        titles = [
            own.title(clique) + f" of {table.name}" * bool(table.name) for clique in own.copied
        ]
        return TableModel(compression, graph, (*own.measurements, *copied)), titles

    def learn(self, state: State, exact: Results, curator: Curator) -> State:
        models, tables, copied = TableModels(), state[TablePlans], list[str]()
        pot = (curator.remaining - sum(state.get(Reserved) or ())) * SHAVE
        for table in tables:
            model, titles = self._fit(
                table,
                state,
                exact[table.name],
                table.curator_from(curator, pot),
                lambda done: state.progress(done / len(tables)),
            )
            if table.weighting:
                model = _in_rows(model, table.weighting, state[NoisyRows], curator)
            models[table.name], copied = model, copied + titles
        curator.report(copied=tuple(copied))
        return state.plus(models)
