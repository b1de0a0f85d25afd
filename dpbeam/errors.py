"""The error that a user can put right, and its way home from a remote worker."""

import base64
import difflib
import re
from collections.abc import Iterable

_ENVELOPE = re.compile(r"dpbeam-error<([A-Za-z0-9_=-]+)>")


class UserError(ValueError):
    """Bad input or settings. The message gives the cause and the remedy, never a cell's content."""


class JobFailed(RuntimeError):
    """The runner gave up, for a reason that was not the input's."""


def seal(error: UserError) -> UserError:
    """Copy `error` in a form that `unseal` finds in any runner's rendering of a traceback."""
    packed = base64.urlsafe_b64encode(str(error).encode()).decode()
    return UserError(f"{error} dpbeam-error<{packed}>")


def unseal(report: str) -> UserError | None:
    """The error that a worker sealed, if `report` holds one."""
    found = _ENVELOPE.search(report)
    return UserError(base64.urlsafe_b64decode(found[1]).decode()) if found else None


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, with a leading space; empty if none is near."""
    by_folded = {choice.casefold(): choice for choice in choices}
    near = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[near[0]]!r}?" if near else ""
