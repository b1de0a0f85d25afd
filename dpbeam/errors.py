"""The error that a user can put right, and its way home from a remote worker."""

import base64
import difflib
import importlib.util
import json
import re
from collections.abc import Collection, Iterable

_ENVELOPE = re.compile(r"dpbeam-error<([A-Za-z0-9_=-]+)>")


class UserError(ValueError):
    """Bad input or settings. The message gives the cause and the remedy, never a cell's content."""

    def __init__(self, message: str, spent: tuple[float, float] | None = None) -> None:
        super().__init__(message)
        self.spent = spent
        """The ε and δ that the message itself has cost, if it tells of a noisy count."""


class RulesNotKept(UserWarning):
    """A job is about to write rows that may break some of the schema's rules."""


class NeverMeasured(UserWarning):
    """A statistic rests on a relation between columns that the release did not measure."""


class JobFailed(RuntimeError):
    """The runner gave up, for a reason that was not the input's."""


def seal(error: UserError) -> UserError:
    """Copy `error` in a form that `unseal` finds in any runner's rendering of a traceback."""
    packed = base64.urlsafe_b64encode(json.dumps([str(error), error.spent]).encode()).decode()
    return UserError(f"{error} dpbeam-error<{packed}>")


def unseal(report: str) -> UserError | None:
    """The error that a worker sealed, if `report` holds one."""
    if not (found := _ENVELOPE.search(report)):
        return None
    message, spent = json.loads(base64.urlsafe_b64decode(found[1]))
    return UserError(message, spent and tuple(spent))


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, with a leading space; empty if none is near."""
    by_folded = {choice.casefold(): choice for choice in choices}
    near = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[near[0]]!r}?" if near else ""


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not (isinstance(value, str) and value in choices):
        hint = did_you_mean(str(value), choices)
        raise UserError(f"There is no {name} {value!r}.{hint} Choose from {', '.join(choices)}.")


def check_installed(what: str, extra: str, *modules: str) -> None:
    """Refuses before any work, or any budget, is spent."""
    if lacking := [name for name in modules if not importlib.util.find_spec(name)]:
        raise UserError(f"{what} needs {' and '.join(lacking)}. Run: pip install 'dpbeam[{extra}]'")
