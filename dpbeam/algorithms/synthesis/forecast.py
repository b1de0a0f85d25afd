"""What a synthesis would keep, worked out from the header, the schema and a rough row count."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from dpbeam.algorithms.discovery import public_partitions
from dpbeam.algorithms.discovery.columns import LearnColumns
from dpbeam.algorithms.discovery.public_fit import LearnOtherColumns
from dpbeam.algorithms.discovery.rare_values import NEGLIGIBLE_SHARE, FindRareValues
from dpbeam.algorithms.mechanisms.state import MEAN_ABSOLUTE_NORMAL, mechanism_named
from dpbeam.algorithms.stage import Stage
from dpbeam.algorithms.synthesis.config import SynthesisConfig
from dpbeam.algorithms.synthesis.plan import SynthesisPlan
from dpbeam.algorithms.table.compression import CompressDomains
from dpbeam.algorithms.table.merging import RARE_SIGMAS
from dpbeam.algorithms.table.public_counts import RARE_ROWS
from dpbeam.descriptors.column_spec import QUANTITIES, ColumnSpec
from dpbeam.descriptors.header import Header
from dpbeam.descriptors.profile import ColumnProfile
from dpbeam.privacy.statistics.value_counts import WEIGHT
from dpbeam.privacy.thresholding import Threshold

_USUAL_ONE_WAY_SHARE, _USUAL_SHARE = 0.25, 0.05
_DILUTION = 1.1
"""In the second search, some rows share their weight among several values."""


class ColumnForecast(NamedTuple):
    name: str
    known: str
    """declared, range, public, unknown or replaced."""
    smallest: int | None
    """The fewest rows that a value needs, for an even chance to be kept apart."""
    smallest_guessable: int | None


@dataclass(frozen=True)
class PublicForecast:
    """For the columns that public data has, if its people are like the private ones."""

    units: int
    """It is worth a sample of so many."""
    error: float
    """As `Forecast.error`."""
    new_value: int
    """The fewest rows that a value needs to be found, if the public data lacks it."""


@dataclass(frozen=True, kw_only=True)
class Forecast:
    rows: int
    least_rows: int
    error: float
    """The mean gap, in rows, between a kept value's real and synthetic count."""
    columns: tuple[ColumnForecast, ...]
    public: PublicForecast | None = None

    @property
    def worst(self) -> int:
        return max((column.smallest or 0 for column in self.columns), default=0)


def _known(profile: ColumnProfile) -> str:
    if profile.spec.type in ("id", "text"):
        return "replaced"
    if profile.spec.type in QUANTITIES and profile.bounded and not profile.listable:
        return "range"
    return "unknown" if profile.needs_values or profile.readings else "declared"


def forecast(plan: SynthesisPlan, rows: int) -> Forecast:
    if plan.public and plan.public_rows:  # a column that it cannot tell of is as good as absent
        told = {plan.public.namesake(name) for name in plan.public_rows.columns}
        fields = tuple(own for own in plan.public.header.fields if own in told)
        plan = replace(
            plan, public=replace(plan.public, header=Header(fields, plan.public.header.separator))
        )
    job = plan.job()
    least = plan.least_rows(job.accountant.terms)
    return forecast_of(plan, (stage for own in job.stages for stage in own), rows, least)


def forecast_of(plan: SynthesisPlan, planned: Iterable[Stage], rows: int, least: int) -> Forecast:
    """From the plan's stages, as they were given their budget."""
    stages, profiles = {type(stage): stage for stage in planned}, plan.discovery.profiles
    learn, search = (
        stages.get(LearnOtherColumns) or stages[LearnColumns],
        stages.get(FindRareValues),
    )
    assert isinstance(learn, LearnColumns)
    attributes = sum(1 + (p.spec.type == "datetime") for p in profiles if p.spec.type != "id")
    pot = stages[CompressDomains].grant.rho
    sigma = math.sqrt(max(attributes, 1) / (2 * _USUAL_ONE_WAY_SHARE * pot))
    found = guessed = apart = max(round(RARE_SIGMAS * sigma), 1)
    if values := learn.value_counts().get("values"):
        first, asking, half = values.threshold, len(values.labels), -(-len(values.labels) // 2)
        noise = public_partitions.best_sigma(first.sigma, rows, half, learn.rho["public"])
        found = first.threshold
        guessed = round(public_partitions.alarm_levels(asking)[1] * noise + 1)
        if isinstance(search, FindRareValues) and found > NEGLIGIBLE_SHARE * rows:
            second = Threshold(search.grant_for(half / len(profiles)), "", 1, WEIGHT, half)
            found = min(found, round(_DILUTION * second.threshold / WEIGHT))
            guessed = min(guessed, found)
    sizes = {"unknown": (found, guessed), "replaced": (None, None)}
    kinds, public = {own.field.name: _known(own) for own in profiles}, None
    error = mechanism_named(plan.config.mechanism).count_error * sigma
    if plan.public:
        has = plan.public.namesake
        kinds |= {name: "public" for name, own in kinds.items() if own != "replaced" and has(name)}
        units = min(len(plan.public.rows), plan.public.units)
        sizes["public"] = max(min(round(RARE_SIGMAS * RARE_ROWS * rows / units), apart), 1), None
        chance = MEAN_ABSOLUTE_NORMAL * rows * math.sqrt(_USUAL_SHARE / units)
        public = PublicForecast(round(units), (error**-2 + chance**-2) ** -0.5, found)
    columns = (ColumnForecast(n, own, *sizes.get(own, (apart, None))) for n, own in kinds.items())
    return Forecast(
        rows=rows,
        least_rows=least,
        error=error,
        public=public,
        columns=tuple(columns),
    )


class Remedy(NamedTuple):
    action: str
    columns: tuple[str, ...]
    forecast: Forecast


def remedies(plan: SynthesisPlan, rows: int) -> list[Remedy]:
    """The most helpful first."""
    now, config = forecast(plan, rows), plan.config
    unknown = tuple(column.name for column in now.columns if column.known == "unknown")

    def changes() -> Iterator[tuple[str, tuple[str, ...], SynthesisConfig]]:
        if unknown:
            declared = dict.fromkeys(unknown, ColumnSpec(type="category", values=("",)))
            schema = replace(config.schema, columns={**config.schema.columns, **declared})
            yield "declare", unknown, replace(config, schema=schema)
        # The undeclared columns cost the most, so they are the first to go.
        names = [*unknown[::-1], *(n for n in plan.header.names[::-1] if n not in unknown)]
        dropped, kept = names[: len(names) // 2][::-1], names[len(names) // 2 :]
        is_told = not plan.public or any(
            own.known == "public" and own.name in kept for own in now.columns
        )
        if dropped and is_told and any(config.schema.spec(name).type != "id" for name in kept):
            yield "drop", tuple(dropped), replace(config, columns=kept)
        if config.epsilon <= 5:
            yield "double epsilon", (), replace(config, epsilon=2 * config.epsilon)

    found = [
        Remedy(action, names, forecast(replace(plan, config=changed), rows))
        for action, names, changed in changes()
    ]
    helpful = (remedy for remedy in found if remedy.forecast.worst < now.worst)
    return sorted(helpful, key=lambda remedy: remedy.forecast.worst)
