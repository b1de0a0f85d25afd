"""How large an input may be. Each limit is far above real use, and keeps memory bounded."""

from dpbeam.errors import UserError

MAX_FILE_COLUMNS = 20_000
MAX_RECORD_BYTES = 16 << 20
"""One line, record or row, and so also one cell."""
MAX_EXPANSION = 200
FREE_EXPANSION_BYTES = 256 << 20
"""A compressed file may expand to this size, or by MAX_EXPANSION if that is more."""


def check_columns(path: str, columns: int) -> None:
    if columns > MAX_FILE_COLUMNS:
        raise UserError(
            f"{path} has {columns:,} columns, and the limit is {MAX_FILE_COLUMNS:,}. "
            "Check its line ends, or export fewer columns."
        )


def check_expansion(path: str, stored: int, expanded: int) -> None:
    if expanded > max(FREE_EXPANSION_BYTES, MAX_EXPANSION * stored):
        raise UserError(
            f"{path} expands to over {MAX_EXPANSION} times its size, which is the limit. "
            "If it is genuine, save it uncompressed."
        )


def record_too_long(path: str, place: str, remedy: str) -> UserError:
    return UserError(
        f"{path}, {place}: the record is over {MAX_RECORD_BYTES >> 20} MB, which is the limit. "
        f"{remedy}"
    )
