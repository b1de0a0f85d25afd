"""What the commands that draw check before they start."""

from dpbeam.errors import UserError, check_installed

_FORMATS = ("png", "svg", "pdf")


def check_can_draw() -> None:
    check_installed("A picture", "report", "matplotlib")


def format_of(path: str) -> str:
    format = path.rpartition(".")[2].lower()
    if format not in _FORMATS:
        raise UserError(f"A picture cannot be named {path}. End the name in .png, .svg or .pdf.")
    return format
