"""The stages of the combined histograms, and their budget. Each ε is a release by itself."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from dpbeam.algorithms.discovery.columns import Discovery
from dpbeam.algorithms.discovery.contributions import CountContributions
from dpbeam.algorithms.discovery.identifiers import CheckIdentifiers, identifiers_share
from dpbeam.algorithms.discovery.size_check import CountRows
from dpbeam.algorithms.histograms.config import Config, ConfigLike, load_config, total_weight
from dpbeam.algorithms.histograms.layout import Layout
from dpbeam.algorithms.histograms.model import EPSILON
from dpbeam.algorithms.histograms.stages import MeasureHistograms
from dpbeam.algorithms.limits import check_rows
from dpbeam.algorithms.stage import Job, Stage
from dpbeam.descriptors.column_spec import ColumnSpec
from dpbeam.descriptors.header import Header
from dpbeam.descriptors.identifiers import suspects
from dpbeam.descriptors.schema import Schema
from dpbeam.errors import UserError
from dpbeam.privacy.accountant import DEFAULT_DELTA, Accountant, Grant, check_budget
from dpbeam.privacy.conversion import rho_of
from dpbeam.privacy.unit import PrivacyUnit

_LIGHTEST_QUERY = 0.1
_LEARNING = 0.9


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


def _population_share(config: Config, layout: Layout, epsilon: float) -> float:
    """As in the original, where a query weighs as much as one sampled row of one histogram."""
    rows = (config.sample_size(epsilon) or math.inf) if layout.person else 1
    weight = config.population_queries * max(1 / rows, _LIGHTEST_QUERY)
    return weight / (weight + total_weight(layout.combinations))


def _unit(config: Config, layout: Layout, schema: Schema, epsilons: list[float]) -> PrivacyUnit:
    if layout.person and len(epsilons) > 1 and not config.sample_sizes:
        raise UserError("Several epsilons need a sample_size. Add it to the config.")
    cap = max(config.sample_size(epsilon) or 0 for epsilon in epsilons)
    return PrivacyUnit.of(layout.header, schema, layout.person, cap or None)


@dataclass(frozen=True, kw_only=True)
class HistogramsConfig:
    """Each field is the argument of that name in `dpbeam.histograms`."""

    config: ConfigLike
    epsilon: float | Sequence[float]
    delta: float = DEFAULT_DELTA
    schema: Schema = field(default_factory=Schema)
    exclude: list[str] | None = None
    person_id: str | None = None
    max_rows_per_person: int | None = None
    rows: int | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        check_rows(self.rows)
        self.schema.warn_of_rules("histograms")
        object.__setattr__(self, "epsilon", read_epsilons(self.epsilon))
        object.__setattr__(self, "config", load_config(self.config))


def plan_histograms(settings: HistogramsConfig, table: Header) -> Job:
    """Only the learning of undeclared columns is in zCDP. Without it, δ is 0."""
    config = load_config(settings.config).overridden(
        settings.person_id, settings.max_rows_per_person
    )
    schema, epsilons, delta = settings.schema, read_epsilons(settings.epsilon), settings.delta
    layout = Layout.of(config, table, schema, settings.exclude)
    count, total = len(epsilons), math.fsum(epsilons)
    if count > 1 and EPSILON in layout.header.names:
        raise UserError(
            f"With several epsilons the output has a column {EPSILON!r}, and so has the table. "
            "Rename the table's, or run one epsilon at a time."
        )
    discovery = Discovery(layout.measured, layout.schema)
    if discovery.share and delta == 0:
        raise UserError(
            "With delta 0, nothing can be learnt about the columns. Put every column in num_dict "
            "or domain, or raise delta."
        )
    declared = dict.fromkeys([*config.edges, *config.domain], ColumnSpec(type="category"))
    found = (
        []
        if layout.person
        else suspects(table, replace(schema, columns={**schema.columns, **declared}))
    )
    # One check decides whether every release appears, so each of them pays for it in full.
    checking = min(epsilons) * identifiers_share(found)
    population = [epsilon * _population_share(config, layout, epsilon) for epsilon in epsilons]
    rests = [e - checking - p for e, p in zip(epsilons, population, strict=True)]
    # The share is of rho, which grows as the square of ε.
    learning = [rest * _LEARNING * math.sqrt(discovery.share) for rest in rests]
    accountant = Accountant(
        total,
        delta,
        seed=settings.seed,
        thresholding=discovery.thresholds,
        pure_share=1 - sum(learning) / total,
        person_id=layout.person,
    )
    terms, unit = accountant.terms, _unit(config, layout, schema, epsilons)

    def pure(name: str, epsilon: float) -> Grant:
        return accountant.allot(name, epsilon / terms.pure_epsilon, pure=True).claim()

    passes: list[list[Stage]] = []
    checks: list[Stage] = [CheckIdentifiers(pure("identifiers", checking), found)] if found else []
    for epsilon, counting, rest, learnt in zip(epsilons, population, rests, learning, strict=True):
        label, cap = f" at ε = {spell_epsilon(epsilon)}" * (count > 1), config.sample_size(epsilon)
        own_rho = learnt and rho_of(learnt, (terms.delta - terms.threshold_delta) / count)
        share = learnt and min(own_rho / terms.rho, learnt / sum(learning))
        columns = accountant.allot(f"initialization{label}", share, delta_share=1 / count).claim()
        people = pure(f"population{label}", counting)
        first = discovery.stages(columns, terms, checks if learnt else ())
        second = [] if learnt else checks
        if layout.person:
            first = [CountContributions(people, terms, cap, reports=not passes), *first]
        else:
            second = [*second, CountRows(people)]
        histograms = MeasureHistograms(
            pure(f"histograms{label}", rest - learnt), layout, cap, epsilon
        )
        passes += [first, [*second, histograms]]
        # The check is made once, and what a schema cost is added to the ledger once.
        checks, discovery = [], replace(discovery, schema=replace(layout.schema, origin=None))
    return Job(accountant, unit, layout.header, passes, schema)
