"""What the commands that draw check before they start."""

from dpbeam.errors import UserError, check_installed

_FORMATS = ("png", "svg", "pdf")


def format_of(path: str) -> str:
    """The format of a picture to be written to `path`. One that cannot be drawn is refused."""
    check_installed("A picture", "report", "matplotlib")
    format = path.rpartition(".")[2].lower()
    if format not in _FORMATS:
        raise UserError(f"A picture cannot be named {path}. End the name in .png, .svg or .pdf.")
    return format
