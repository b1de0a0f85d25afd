"""`--json`: one object on standard output, however a command ends."""

import contextlib
import contextvars
import json
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from dpbeam.errors import JobFailed, UserError
from dpbeam.formats.sql import without_passwords

_MOST_WARNINGS = 1_000
"""A live stream may warn for months."""
_BAD_OPTIONS = "An option is missing or wrong. Standard error names it."
_has_begun = contextvars.ContextVar("has_begun", default=False)
_result: contextvars.ContextVar[dict[str, Any] | None] = contextvars.ContextVar(
    "result", default=None
)


def record(**fields: Any) -> None:
    """Adds to the result of the command that is running."""
    if (result := _result.get()) is not None:
        result |= fields


def record_warning(text: str) -> None:
    if (result := _result.get()) is not None:
        result["warnings"] = [*result["warnings"], text][-_MOST_WARNINGS:]


@contextlib.contextmanager
def from_the_start(arguments: Sequence[str]) -> Iterator[None]:
    """Prints a result for a mistake that is found before the command begins."""
    token = _has_begun.set(False)
    try:
        yield
    except (UserError, SystemExit) as error:
        if "--json" in arguments and not _has_begun.get() and getattr(error, "code", 2) == 2:
            text = str(error) if isinstance(error, UserError) else _BAD_OPTIONS
            result = {"command": arguments[0], "status": "refused", "warnings": []}
            print(json.dumps(result | {"error": without_passwords(text)}, indent=2))
        raise
    finally:
        _has_begun.reset(token)


def has_released() -> bool:
    return "ledger" in (_result.get() or ())


@contextlib.contextmanager
def gathered(command: str, *, as_json: bool) -> Iterator[None]:
    """With `as_json` it is printed, and what would have been said goes to standard error."""
    result: dict[str, Any] = {"command": command, "status": "done", "warnings": []}
    token, _ = _result.set(result), _has_begun.set(True)
    try:
        with contextlib.redirect_stdout(sys.stderr) if as_json else contextlib.nullcontext():
            yield
    except (UserError, JobFailed) as error:
        status = "refused" if isinstance(error, UserError) else "failed"
        text = (
            str(error) if status == "refused" else "The job failed. Standard error has the cause."
        )
        result |= {"status": status, "error": without_passwords(text)}
        raise
    except KeyboardInterrupt:
        result["status"] = "interrupted"
        raise
    except Exception:  # and so does an audit with a finding
        result["status"] = "failed"
        raise
    finally:
        _result.reset(token)
        if as_json:
            print(json.dumps(result, indent=2))
