"""The largest counts that a job may be asked for. Past them, a slip of a key would run for ever."""

import numbers

from dpbeam.errors import UserError

MAX_ROWS = 100 * 10**9
"""About 4 TB of a narrow table."""
MAX_ROWS_IN_MEMORY = 10**9
MAX_MODEL_CELLS = 10**8
MAX_LOCAL_WORKERS = 1_024


def check_at_most(name: str, count: int | None, most: int) -> None:
    if count is not None and count > most:
        raise UserError(f"{name} is {count:,}, and the limit is {most:,}. Ask for fewer.")


def check_rows(rows: int | None, most: int = MAX_ROWS) -> None:
    if rows is not None and not (isinstance(rows, numbers.Integral) and rows >= 0):
        raise UserError(
            f"rows must be a whole number, 0 or more, not {rows!r}. Leave it out for about as many "
            "as the input has."
        )
    check_at_most("rows", rows, most)
