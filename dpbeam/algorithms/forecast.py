"""What a synthesis would keep, worked out from the header, the schema and a rough row count."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from dpbeam.algorithms import guesses
from dpbeam.algorithms.budgeting import Subject
from dpbeam.algorithms.initialization import Initialization
from dpbeam.algorithms.merging import RARE_SIGMAS
from dpbeam.algorithms.rare_values import NEGLIGIBLE_SHARE, WEIGHT, threshold_for
from dpbeam.algorithms.survey import Question
from dpbeam.algorithms.tally import VALUES
from dpbeam.descriptors.column_spec import MOMENTS, NUMBERS, ColumnSpec

_USUAL_ONE_WAY_SHARE = 0.25
_DILUTION = 1.1
"""In the second search, some rows share their weight among several values."""
_ERROR_IN_SIGMAS = {"aim": 0.6, "mst": 0.7, "swift": 0.65, "independent": 0.67}
"""The mean error of a count, against the noise on the first counts. Later ones refine those."""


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


def _known(question: Question) -> str:
    if question.spec.type in ("id", "text"):
        return "replaced"
    if question.spec.type in (*NUMBERS, *MOMENTS) and question.bounded and not question.listable:
        return "range"
    return "unknown" if question.needs_values or question.readings else "declared"


def forecast(subject: Subject, mechanism: str, epsilon: float, delta: float, rows: int) -> Forecast:
    _, budget = subject.budget(mechanism, epsilon, delta, None)
    screening = subject.screening(budget, force=False)
    plan = Initialization.plan(subject.header, subject.schema, budget["initialization"], screening)
    attributes = sum(1 + (q.spec.type == "datetime") for q in plan.questions if q.spec.type != "id")
    pot = budget["compression"].rho + budget["model"].rho
    sigma = math.sqrt(max(attributes, 1) / (2 * _USUAL_ONE_WAY_SHARE * pot))
    apart = max(round(RARE_SIGMAS * sigma), 1)
    found = guessed = apart
    if threshold := plan.thresholds().get(VALUES):
        asking = sum(question.needs_values for question in plan.questions)
        noise = guesses.best_sigma(threshold.sigma, rows, -(-asking // 2), plan.rho("guesses"))
        found, guessed = threshold.threshold, round(guesses.alarm_levels(asking)[1] * noise + 1)
        if "search" in budget and found > NEGLIGIBLE_SHARE * rows:
            second = threshold_for(budget["search"].claim(), -(-asking // 2), len(plan.questions))
            found = min(found, round(_DILUTION * second.threshold / WEIGHT))
            guessed = min(guessed, found)
    sizes = {"unknown": (found, guessed), "replaced": (None, None)}
    columns = (
        ColumnForecast(q.field.name, _known(q), *sizes.get(_known(q), (apart, None)))
        for q in plan.questions
    )
    return Forecast(
        rows=rows,
        least_rows=screening.least_rows,
        error=_ERROR_IN_SIGMAS[mechanism] * sigma,
        columns=tuple(columns),
    )


class Remedy(NamedTuple):
    action: str
    columns: tuple[str, ...]
    forecast: Forecast


def remedies(
    subject: Subject, mechanism: str, epsilon: float, delta: float, rows: int
) -> list[Remedy]:
    """The most helpful first."""
    now = forecast(subject, mechanism, epsilon, delta, rows)
    unknown = tuple(column.name for column in now.columns if column.known == "unknown")

    def changes() -> Iterator[tuple[str, tuple[str, ...], Subject, float]]:
        if unknown:
            declared = dict.fromkeys(unknown, ColumnSpec(type="category", values=("",)))
            schema = replace(subject.schema, columns={**subject.schema.columns, **declared})
            yield "declare", unknown, replace(subject, schema=schema), epsilon
        # The undeclared columns cost the most, so they are the first to go.
        names = [*unknown[::-1], *(n for n in subject.header.names[::-1] if n not in unknown)]
        if dropped := tuple(names[: len(names) // 2][::-1]):
            yield (
                "drop",
                dropped,
                replace(subject, header=subject.header.select(None, dropped)),
                epsilon,
            )
        if epsilon <= 5:
            yield "double epsilon", (), subject, 2 * epsilon

    found = [
        Remedy(action, names, forecast(changed, mechanism, budget, delta, rows))
        for action, names, changed, budget in changes()
    ]
    helpful = (remedy for remedy in found if remedy.forecast.worst < now.worst)
    return sorted(helpful, key=lambda remedy: remedy.forecast.worst)
