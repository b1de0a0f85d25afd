"""What a database's synthesis would keep, from its headers and a rough count of its units."""

from dataclasses import replace
from typing import NamedTuple

from dpbeam.algorithms.database.plan import DatabasePlan
from dpbeam.algorithms.discovery.size_check import CountRows
from dpbeam.algorithms.synthesis.forecast import Forecast, forecast_of


class TableForecast(NamedTuple):
    share: float
    """Of the budget."""
    columns: Forecast | None
    """In units, as each has the weight of one row. None for a table of nothing but keys."""


def forecast_tables(plan: DatabasePlan, units: int) -> dict[str, TableForecast]:
    passes, found = plan.job().passes, {}
    placed = [pair for own in passes for pair in zip(own.stages, own.tables, strict=True)]
    for name, own in plan.tables.items():
        stages, columns = [stage for stage, table in placed if table is own.of], None
        if own.of.modelled and own.has_columns:
            least = max(
                (stage.least for stage in stages if isinstance(stage, CountRows)), default=0
            )
            columns, names = forecast_of(own, stages, units, least), own.of.header.names
            columns = replace(columns, columns=tuple(c for c in columns.columns if c.name in names))
        found[name] = TableForecast(plan.parts[name], columns)
    return found
