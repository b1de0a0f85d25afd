"""The stage that selects and measures each table's marginals, and fits its model to them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from dpbeam.algorithms.discovery.size_check import NoisyRows
from dpbeam.algorithms.limits import MAX_MODEL_CELLS, check_at_most
from dpbeam.algorithms.mechanisms.candidates import Candidates
from dpbeam.algorithms.mechanisms.state import MechanismState, mechanism_named
from dpbeam.algorithms.mechanisms.workload import MarginalsLike, Workload
from dpbeam.algorithms.pgm.estimation import ESTIMATORS
from dpbeam.algorithms.pgm.measurements import estimate_total
from dpbeam.algorithms.stage import Results, Stage, State, Statistics
from dpbeam.algorithms.table.compression import Compression, TablePlans
from dpbeam.algorithms.table.model import TableModel
from dpbeam.algorithms.table.zeros import zeros_of
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.header import Header
from dpbeam.descriptors.weighting import STEPS, Weighting
from dpbeam.errors import UserError, check_choice
from dpbeam.privacy.curator import SHAVE, Curator
from dpbeam.privacy.ledger import check_one_key
from dpbeam.privacy.statistics.marginals import ExactMarginals

_BASE_CELLS, _CELLS_AN_ATTRIBUTE = 150_000, 2_500
_ENOUGH_SIGMAS, _MOST_GROWTH, _MOST_WORK = 6_000, 5, 5_000_000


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


@dataclass(frozen=True)
class FitModels(Stage):
    """All candidate marginals are counted in one pass. The mechanism then runs in one worker."""

    title = "Counting marginals"
    takes_spare = True

    settings: MechanismSettings

    def _workload(self, state: State) -> Workload:
        columns = state[DatasetDescriptor].columns
        return self.settings.workload([column.name for column in columns if column.attributes])

    def _candidates(self, compression: Compression, workload: Workload) -> Candidates:
        order, names = mechanism_named(self.settings.mechanism).max_order, list(compression.domain)
        wanted = workload.cliques(names, compression.descriptor, order)
        alone = [names.index(a.name) for a in compression.descriptor.attributes if a.alone]
        minor = [axis for axis, merge in enumerate(compression.merges.values()) if merge.apart]
        return Candidates(compression.axes, order, wanted, alone, minor)

    def statistics(self, state: State) -> Statistics:
        statistics = {}
        for table in state[TablePlans]:
            assert table.compression
            candidates = self._candidates(table.compression, self._workload(state))
            axes = len(candidates.sizes) if candidates.counts_bands else candidates.domain.width
            encoder = table.encoder.through(table.compression.lookups(range(axes)))
            statistics[table.name] = table.marginals(candidates, encoder)
        return statistics

    def _fit(
        self,
        compression: Compression,
        workload: Workload,
        exact: ExactMarginals,
        curator: Curator,
        progress: Callable[[float], None],
    ) -> TableModel:
        check_one_key([compression.key_tag, curator.key.tag])
        names, settings, candidates = list(compression.domain), self.settings, exact.table
        assert isinstance(candidates, Candidates)
        offered = [candidates.domain.attributes(clique) for clique in candidates.offered.cliques]
        state = MechanismState(
            names,
            candidates,
            workload.weights(names, compression.descriptor, offered),
            exact,
            compression.measurements,
            curator,
            settings.max_model_cells or _room(compression, exact.mass, curator.remaining),
            constraints=list(zeros_of(compression)),
            progress=progress,
        )
        mechanism_named(settings.mechanism).run(state)
        graph = ESTIMATORS[settings.estimator].estimate(state.model, state.measurements)
        return TableModel(compression, graph, tuple(state.measurements))

    def learn(self, state: State, exact: Results, curator: Curator) -> State:
        models, tables = TableModels(), state[TablePlans]
        pot = (curator.remaining - sum(state.get(Reserved) or ())) * SHAVE
        for table in tables:
            assert table.compression
            model = self._fit(
                table.compression,
                self._workload(state),
                exact[table.name],
                table.curator_from(curator, pot),
                lambda done: state.progress(done / len(tables)),
            )
            if table.weighting:
                model = _in_rows(model, table.weighting, state[NoisyRows], curator)
            models[table.name] = model
        return state.plus(models)
