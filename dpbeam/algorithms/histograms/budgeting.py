"""How the combined histograms divide their budget. Each ε is a release that stands by itself."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from dpbeam.algorithms.histograms.config import Combination, Config
from dpbeam.algorithms.histograms.layout import Layout
from dpbeam.algorithms.initialization import budget_needs
from dpbeam.algorithms.people import Gathering
from dpbeam.descriptors.schema import Schema
from dpbeam.errors import UserError
from dpbeam.privacy.accountant import Accountant, Allotment, check_budget
from dpbeam.privacy.conversion import rho_of

EPSILON = "epsilon"
"""The column that tells the releases apart, if there are several."""
LINK_WEIGHT = 0.25
"""Of its combination's weight, and on top of it."""
_LIGHTEST_QUERY = 0.1
_LEARNING = 0.9


@dataclass(frozen=True, kw_only=True)
class Run:
    epsilon: float
    label: str
    """Empty if it is the only run."""
    sample_size: int | None
    schema: Schema
    population: Allotment
    initialization: Allotment
    histograms: Allotment


class HistogramBudget(NamedTuple):
    accountant: Accountant
    runs: tuple[Run, ...]
    gathering: Gathering | None
    """It takes the first run's census."""


def spell_epsilon(epsilon: float) -> str:
    return repr(epsilon).removesuffix(".0")


def read_epsilons(epsilon: float | Sequence[float]) -> list[float]:
    several = isinstance(epsilon, Iterable) and not isinstance(epsilon, str)
    epsilons: list = list(epsilon) if several else [epsilon]  # type: ignore[arg-type]
    for one in epsilons or [None]:
        check_budget(one)
    if len(set(epsilons)) < len(epsilons):
        raise UserError("One epsilon is given twice. Give each once.")
    return [float(one) for one in epsilons]


def total_weight(combinations: Sequence[Combination]) -> float:
    """The first per_person combination has a link too, to the number of rows a person."""
    linked = [c for c in combinations if c.link or (c.per_person and c is combinations[0])]
    return sum(c.weight for c in combinations) + LINK_WEIGHT * sum(c.weight for c in linked)


def _population_share(config: Config, layout: Layout, epsilon: float) -> float:
    """As in the original, where a query weighs as much as one sampled row of one histogram."""
    rows = (config.sample_size(epsilon) or math.inf) if layout.person else 1
    weight = config.population_queries * max(1 / rows, _LIGHTEST_QUERY)
    return weight / (weight + total_weight(layout.combinations))


def _gathering(
    config: Config, layout: Layout, schema: Schema, epsilons: list[float]
) -> Gathering | None:
    if layout.person is None:
        return None
    if len(epsilons) > 1 and not config.sample_sizes:
        raise UserError("Several epsilons need a sample_size. Add it to the config.")
    cap = max(config.sample_size(epsilon) or 0 for epsilon in epsilons)
    return Gathering.plan(layout.header, layout.person, cap or None, None, schema)


def split_budget(
    config: Config,
    layout: Layout,
    schema: Schema,
    epsilons: list[float],
    delta: float,
    seed: int | None,
) -> HistogramBudget:
    """Only the learning of undeclared columns is in zCDP. Without it, δ is 0."""
    count, total = len(epsilons), math.fsum(epsilons)
    if count > 1 and EPSILON in layout.header.names:
        raise UserError(
            f"With several epsilons the output has a column {EPSILON!r}, and so has the table. "
            "Rename the table's, or run one epsilon at a time."
        )
    needs, thresholding = budget_needs(layout.measured, layout.schema)
    if needs and delta == 0:
        raise UserError(
            "With delta 0, nothing can be learnt about the columns. Put every column in num_dict "
            "or domain, or raise delta."
        )
    population = [e * _population_share(config, layout, e) for e in epsilons]
    # `needs` is a share of rho, which grows as the square of ε.
    learning = [
        (e - p) * _LEARNING * math.sqrt(needs) for e, p in zip(epsilons, population, strict=True)
    ]
    accountant = Accountant(
        total,
        delta,
        seed=seed,
        thresholding=thresholding,
        pure_share=1 - sum(learning) / total,
        person_id=layout.person,
    )
    terms, runs = accountant.terms, list[Run]()
    for epsilon, counting, learnt in zip(epsilons, population, learning, strict=True):
        label = f" at ε = {spell_epsilon(epsilon)}" * (count > 1)
        own_rho = learnt and rho_of(learnt, (terms.delta - terms.threshold_delta) / count)
        share = learnt and min(own_rho / terms.rho, learnt / sum(learning))
        rest = (epsilon - counting - learnt) / terms.pure_epsilon
        runs.append(
            Run(
                epsilon=epsilon,
                label=label,
                sample_size=config.sample_size(epsilon),
                # What a schema cost is added to the ledger once.
                schema=replace(layout.schema, origin=None) if runs else layout.schema,
                population=accountant.allot(
                    f"population{label}", counting / terms.pure_epsilon, pure=True
                ),
                initialization=accountant.allot(
                    f"initialization{label}", share, delta_share=1 / count
                ),
                histograms=accountant.allot(f"histograms{label}", rest, pure=True),
            )
        )
    return HistogramBudget(accountant, tuple(runs), _gathering(config, layout, schema, epsilons))
