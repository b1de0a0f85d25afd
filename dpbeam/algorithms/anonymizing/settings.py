"""The settings of the two modes, and the one config that every layer carries."""

import dataclasses
import datetime
import math
import numbers
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dpbeam.algorithms.anonymizing.roles import Roles
from dpbeam.errors import UserError, check_choice
from dpbeam.privacy.accountant import DEFAULT_DELTA, check_budget

_DEFAULT_WAIT_SECONDS = 60.0
_MAX_COUNT, _MAX_SHARDS = 10**9, 10_000
_SECONDS = {"ms": 1e-3, "": 1, "s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 604_800}
_MAX_SECONDS = 100 * 366 * 86_400
Duration = float | str | datetime.timedelta


def check_count(name: str, value: Any, most: int = _MAX_COUNT) -> None:
    whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not (whole and 1 <= value <= most):
        raise UserError(f"{name} must be a whole number from 1 to {most:,}, not {value!r}.")


def seconds_of(name: str, duration: Duration, least: float = 0.001) -> float:
    seconds: Any = duration
    if isinstance(duration, datetime.timedelta):
        seconds = duration.total_seconds()
    elif found := re.fullmatch(r"(\d+\.?\d*|\.\d+) ?(ms|[smhdw]?)", str(duration).strip()):
        seconds = float(found[1]) * _SECONDS[found[2]]
    if not (isinstance(seconds, numbers.Real) and least <= float(seconds) <= _MAX_SECONDS):
        raise UserError(
            f"{name} must be a length of time such as 30s, 15m, 1h or 7d, from {least:g}s to a "
            f"century, not {duration!r}."
        )
    return float(seconds)


def _whole_seconds(name: str, duration: Duration, least: int) -> int:
    seconds = seconds_of(name, duration, least)
    if abs(seconds - round(seconds)) > 1e-6:
        raise UserError(f"{name} must be a whole number of seconds, not {duration!r}.")
    return round(seconds)


def _instant(start: Any) -> int:
    try:
        at = datetime.datetime.fromisoformat(str(start))
    except ValueError:
        raise UserError(
            f"start must be a date or a time such as 2024-01-31T08:00Z, not {start!r}."
        ) from None
    return math.floor(at.replace(tzinfo=at.tzinfo or datetime.UTC).timestamp())


@dataclass(frozen=True, kw_only=True)
class Classic:
    """CASTLEGUARD's parameters. Its `delta` is `max_delay` here, and its `dp` is `noise`."""

    k: int = 5
    max_delay: int = 10
    beta: int = 5
    mu: int = 5
    l: int = 1  # noqa: E741
    phi: float = 100 * math.log(2)
    big_beta: float = 1.0
    noise: bool = True
    """Whether to add noise, and to sample."""
    many_groups: bool = False
    """Whether a person's rows may go to several groups, as in the original."""

    def __post_init__(self) -> None:
        delay = "The delay (delta, or --max-delay)"
        for name in ("k", "max_delay", "beta", "mu", "l"):
            check_count(delay if name == "max_delay" else name, getattr(self, name))
            object.__setattr__(self, name, int(getattr(self, name)))
        if not (isinstance(self.phi, numbers.Real) and 1e-9 <= float(self.phi) < math.inf):
            raise UserError(
                f"phi must be a number above 0, not {self.phi!r}. Larger is less noise."
            )
        if not (isinstance(self.big_beta, numbers.Real) and 0 <= float(self.big_beta) <= 1):
            raise UserError(
                f"big_beta is the chance of keeping a row, from 0 to 1, not {self.big_beta!r}."
            )
        for name in ("k", "l"):
            if (size := getattr(self, name)) > self.max_delay:
                raise UserError(
                    f"{delay} is {self.max_delay} rows, too few to gather {name} = {size}. "
                    f"Raise it to {size} or more; {10 * size} loses much less."
                )


@dataclass(frozen=True, kw_only=True)
class Safe:
    """Times are in whole seconds. Without a `window`, the whole input is one."""

    epsilon: float
    delta: float = DEFAULT_DELTA
    big_beta: float | None = None
    window: int | None = None
    time_column: str | None = None
    start: int | None = None
    max_windows: int | None = None
    lateness: int | None = None

    def __post_init__(self) -> None:
        check_budget(self.epsilon, self.delta)
        rate = self.big_beta
        if rate is not None and not (isinstance(rate, numbers.Real) and 0 < rate < 1):
            raise UserError(
                f"In safe mode, big_beta must lie between 0 and 1, not {rate!r}. "
                "Leave it out to have it chosen."
            )
        for name in ("time_column", "start", "max_windows", "lateness"):
            if getattr(self, name) is not None and self.window is None:
                raise UserError(f"{_flag(name)} needs a window. Add one, such as --window 1h.")
        if self.max_windows is not None:
            check_count("max_windows", self.max_windows)
            if self.start is None:
                raise UserError(
                    "--max-windows counts from a start, which is published and so cannot be taken "
                    "from the rows. Add one, such as --start 2024-01-31T08:00Z."
                )


def _flag(name: str) -> str:
    return "--no-noise" if name == "noise" else "--" + name.replace("_", "-")


def _fields(kind: type) -> list[str]:
    return [field.name for field in dataclasses.fields(kind)]


def _method_of(arguments: Mapping[str, Any]) -> Classic | Safe:
    """An option that is None takes its default. One of the other mode's is refused."""
    mode = arguments["mode"]
    if mode is None:
        raise UserError(
            "Choose a mode.\n"
            "--mode safe: differential privacy. Needs --epsilon, a schema's grid and many people.\n"
            "--mode classic: groups of k people, with exact sensitive values. Not differential "
            "privacy."
        )
    check_choice("mode", mode, ("classic", "safe"))
    classic, safe = [*_fields(Classic), "max_wait"], _fields(Safe)
    given = {name: arguments[name] for name in classic + safe if arguments.get(name) is not None}
    for name in given:
        if mode == "safe" and name not in safe:
            raise UserError(
                f"{_flag(name)} belongs to classic mode. Safe mode works out k and the sampling "
                "rate from epsilon and delta, so leave it out."
            )
        if mode == "classic" and name not in classic:
            other = " CASTLE's delta is --max-delay." * (name == "delta")
            raise UserError(
                f"{_flag(name)} belongs to --mode safe: classic mode is not differentially "
                f"private.{other} Change the mode, or leave the option out."
            )
    if mode == "classic":
        given.pop("max_wait", None)  # it is the caller's to keep, as it needs a clock
        return Classic(**given)
    if "epsilon" not in given:
        raise UserError("Safe mode needs a budget. Add one, such as --epsilon 1.")
    for name, least in (("window", 1), ("lateness", 0)):
        if name in given:
            given[name] = _whole_seconds(name, given[name], least)
    if "start" in given:
        given["start"] = _instant(given["start"])
    return Safe(**given)


@dataclass(frozen=True, kw_only=True)
class AnonymizationConfig:
    """The arguments of `dpbeam.anonymize`, of its transform or of its command, checked."""

    roles: Roles
    method: Classic | Safe
    shards: int = 1
    max_wait: float | None = None
    """In seconds, if it was given."""
    seed: int | None = None

    @property
    def wait_seconds(self) -> float:
        return self.max_wait or _DEFAULT_WAIT_SECONDS


def config_from(arguments: Mapping[str, Any]) -> AnonymizationConfig:
    """The config of a public call, from the `locals()` that it starts with."""
    method, wait = _method_of(arguments), arguments.get("max_wait")
    check_count("shards", shards := arguments.get("shards", 1), _MAX_SHARDS)
    roles = {name: arguments[name] for name in _fields(Roles) if name in arguments}
    return AnonymizationConfig(
        roles=Roles.of(**roles),
        method=method,
        shards=int(shards),
        max_wait=None if wait is None else seconds_of("max_wait (--max-wait)", wait),
        seed=arguments.get("seed"),
    )
