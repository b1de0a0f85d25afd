"""Stage 4: select and measure marginals with one of the mechanisms, then fit the model."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from dpbeam.algorithms.aim import run_aim
from dpbeam.algorithms.candidates import Candidates
from dpbeam.algorithms.compression import Compression, grant_for
from dpbeam.algorithms.estimation import ESTIMATORS, final_fit
from dpbeam.algorithms.fit import Fit
from dpbeam.algorithms.focus import Focus
from dpbeam.algorithms.measuring import Workbench
from dpbeam.algorithms.mst import run_mst
from dpbeam.algorithms.swift import run_swift
from dpbeam.descriptors.weighting import STEPS
from dpbeam.errors import UserError, check_choice
from dpbeam.privacy.accountant import Grant
from dpbeam.privacy.curator import Curator
from dpbeam.privacy.ledger import Receipt, check_one_key
from dpbeam.privacy.randomness import Key

_BASE_CELLS, _CELLS_AN_ATTRIBUTE = 150_000, 2_500


class _Mechanism(NamedTuple):
    run: Callable[[Workbench], None]
    max_order: int


MECHANISMS = {
    "aim": _Mechanism(run_aim, 3),
    "mst": _Mechanism(run_mst, 2),
    "swift": _Mechanism(run_swift, 2),
    "independent": _Mechanism(lambda bench: bench.measure_once([], bench.model.tree), 1),
}


@dataclass(frozen=True, kw_only=True)
class Fitting:
    mechanism: str = "aim"
    estimator: str = "auto"
    max_model_cells: int | None = None
    focus: Focus = field(default_factory=Focus)

    def __post_init__(self) -> None:
        for name, choices in (("mechanism", tuple(MECHANISMS)), ("estimator", ESTIMATORS)):
            check_choice(name, getattr(self, name), choices)
        if self.max_model_cells is not None and not self.max_model_cells > 0:
            raise UserError("max_model_cells must be above 0. Leave it out for the default.")

    def candidates(self, compression: Compression) -> Candidates:
        order = MECHANISMS[self.mechanism].max_order
        wanted = self.focus.cliques(list(compression.domain), compression.descriptor.rules, order)
        names = list(compression.domain)
        alone = [names.index(a.name) for a in compression.descriptor.attributes if a.alone]
        return Candidates(compression.axes, order, wanted, alone)

    def fit(
        self,
        compression: Compression,
        exact: np.ndarray,
        grant: Grant,
        key: Key,
        progress: Callable[[float], None] = lambda done: None,
    ) -> tuple[Fit, Receipt]:
        """`exact` holds the counts of `candidates(compression)`.

        `progress` hears of budget spent.
        """
        check_one_key([compression.key_tag, key.tag])
        descriptor = compression.descriptor
        curator = Curator(grant_for(descriptor, grant), key)
        names = list(compression.domain)
        max_cells = self.max_model_cells or _BASE_CELLS + _CELLS_AN_ATTRIBUTE * len(names)
        candidates = self.candidates(compression)
        offered = [candidates.domain.attributes(clique) for clique in candidates.offered.cliques]
        bench = Workbench(
            names,
            candidates,
            self.focus.weights(names, descriptor.rules, offered),
            exact,
            compression.measurements,
            curator,
            max_cells,
            progress,
        )
        MECHANISMS[self.mechanism].run(bench)
        graph = final_fit(bench.model, bench.measurements, self.estimator)
        # The model outlives this run, so it must not offer the spare budget again.
        compression = replace(compression, descriptor=replace(descriptor, screening=None))
        fit, receipt = Fit(compression, graph, tuple(bench.measurements)), curator.receipt(order=3)
        if not (weighting := descriptor.weighting):
            return fit, receipt
        per_row = graph.total / max(descriptor.rows or 0, 1)
        figures = {
            "weight": weighting.field.name,
            "max_weight": weighting.cap,
            "noisy_weight_of_a_row": float(f"{per_row * weighting.cap / STEPS:.4g}"),
        }
        return fit.scaled(1 / per_row), replace(receipt, parameters=tuple(figures.items()))  # type: ignore[arg-type]
