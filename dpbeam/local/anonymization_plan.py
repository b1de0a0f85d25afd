"""Checks a table and plans its anonymisation: the same in memory, on Beam and in the command."""

import pyarrow as pa

from dpbeam.algorithms.anonymizing.classic_plan import ClassicPlan
from dpbeam.algorithms.anonymizing.input_checks import Reading, check_day_first, check_one_row_each
from dpbeam.algorithms.anonymizing.safe_plan import SafePlan
from dpbeam.algorithms.anonymizing.settings import AnonymizationConfig, Classic
from dpbeam.algorithms.config import from_arguments
from dpbeam.descriptors.columns.base import AsText
from dpbeam.descriptors.header import Header
from dpbeam.errors import UserError
from dpbeam.formats.source import Source
from dpbeam.local.public_source import check_not_its_source


def plan_for(
    config: AnonymizationConfig,
    header: Header,
    table: Source | pa.Table | None,
    read: Reading | None,
    *,
    stored: bool = True,
    as_text: AsText = False,
) -> ClassicPlan | SafePlan:
    """The plan for a config whose roles are bound, unless the table is one that it cannot protect.

    `header` has all the columns. `table` and `read` are None for rows that cannot be seen
    beforehand. Unless the input is `stored`, they hold only its start.
    """
    roles, method = config.roles, config.method
    if isinstance(method, Classic):
        check_one_row_each(roles, header, read if stored else None)
        plan = from_arguments(ClassicPlan, vars(config) | {"as_text": as_text, "stored": stored})
        return plan.settled(read(roles.names)) if read else plan
    if read and stored and method.window and not method.time_column:
        raise UserError(
            "Windows over a stored table need each row's time. Name its column with --time-column, "
            "or leave out --window to treat the table as one window."
        )
    check_one_row_each(roles, header, None)
    check_not_its_source(roles.schema, table)
    check_day_first(roles, read(roles.names) if read else ())
    return SafePlan(config, as_text)
