"""What a synthesis would keep, worked out from the header, the schema and a rough row count."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from dpbeam.algorithms.discovery import public_partitions
from dpbeam.algorithms.discovery.columns import LearnColumns
from dpbeam.algorithms.discovery.rare_values import NEGLIGIBLE_SHARE, FindRareValues
from dpbeam.algorithms.mechanisms.state import mechanism_named
from dpbeam.algorithms.stage import Stage
from dpbeam.algorithms.synthesis.config import SynthesisConfig
from dpbeam.algorithms.synthesis.plan import SynthesisPlan
from dpbeam.algorithms.table.compression import CompressDomains
from dpbeam.algorithms.table.merging import RARE_SIGMAS
from dpbeam.descriptors.column_spec import DATETIMES, NUMBERS, ColumnSpec
from dpbeam.descriptors.profile import ColumnProfile
from dpbeam.privacy.statistics.value_counts import WEIGHT
from dpbeam.privacy.thresholding import Threshold

_USUAL_ONE_WAY_SHARE = 0.25
_DILUTION = 1.1
"""In the second search, some rows share their weight among several values."""


class ColumnForecast(NamedTuple):
    name: str
    known: str
    """declared, range, unknown or replaced."""
    smallest: int | None
    """The fewest rows that a value needs, for an even chance to be kept apart."""
    smallest_guessable: int | None


@dataclass(frozen=True, kw_only=True)
class Forecast:
    rows: int
    least_rows: int
    error: float
    """The mean gap, in rows, between a kept value's real and synthetic count."""
    columns: tuple[ColumnForecast, ...]

    @property
    def worst(self) -> int:
        return max((column.smallest or 0 for column in self.columns), default=0)


def _known(profile: ColumnProfile) -> str:
    if profile.spec.type in ("id", "text"):
        return "replaced"
    if profile.spec.type in (*NUMBERS, *DATETIMES) and profile.bounded and not profile.listable:
        return "range"
    return "unknown" if profile.needs_values or profile.readings else "declared"


def forecast(plan: SynthesisPlan, rows: int) -> Forecast:
    job = plan.job()
    least = plan.least_rows(job.accountant.terms)
    return forecast_of(plan, (stage for own in job.stages for stage in own), rows, least)


def forecast_of(plan: SynthesisPlan, planned: Iterable[Stage], rows: int, least: int) -> Forecast:
    """From the plan's stages, as they were given their budget."""
    stages, profiles = {type(stage): stage for stage in planned}, plan.discovery.profiles
    learn, search = stages[LearnColumns], stages.get(FindRareValues)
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
    columns = (
        ColumnForecast(q.field.name, _known(q), *sizes.get(_known(q), (apart, None)))
        for q in profiles
    )
    return Forecast(
        rows=rows,
        least_rows=least,
        error=mechanism_named(plan.config.mechanism).count_error * sigma,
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
        if dropped and any(config.schema.spec(name).type != "id" for name in kept):
            yield "drop", tuple(dropped), replace(config, columns=kept)
        if config.epsilon <= 5:
            yield "double epsilon", (), replace(config, epsilon=2 * config.epsilon)

    found = [
        Remedy(action, names, forecast(SynthesisPlan(changed, plan.table), rows))
        for action, names, changed in changes()
    ]
    helpful = (remedy for remedy in found if remedy.forecast.worst < now.worst)
    return sorted(helpful, key=lambda remedy: remedy.forecast.worst)
