"""How large an input may be. Each limit is far above real use, and keeps memory bounded."""

from dpbeam.errors import UserError

MAX_FILE_COLUMNS = 20_000
MAX_RECORD_BYTES = 16 << 20
"""One line, record or row, and so also one cell."""
MAX_EXPANSION = 200
FREE_EXPANSION_BYTES = 256 << 20
"""A compressed file may expand to this size, or by MAX_EXPANSION if that is more."""
MAX_SHEET_ROWS, MAX_SHEET_COLUMNS = 1_048_576, 16_384
"""Excel's own."""
MAX_HELD_ELEMENTS = 500_000
"""XML elements that are held at once: in one row or text, or in the rest of a workbook's part."""
MAX_ELEMENTS_A_BYTE, FREE_ELEMENTS = 5, 2_000_000
"""A workbook may hold this many XML elements for each of its bytes, or FREE_ELEMENTS if more."""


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
