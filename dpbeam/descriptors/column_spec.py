"""What a schema declares about one column, and how that is read."""

import datetime
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow as pa

from dpbeam.descriptors.columns import classes_by_type
from dpbeam.descriptors.columns.number import NumberColumn
from dpbeam.descriptors.columns.temporal import EPOCH, RESOLUTIONS, DatetimeColumn
from dpbeam.descriptors.id_forms import alphabets_of
from dpbeam.descriptors.parsing.cells import Cells
from dpbeam.descriptors.parsing.dates import format_pattern
from dpbeam.descriptors.parsing.durations import duration_pattern
from dpbeam.descriptors.parsing.numbers import NEGATIVES, Unit
from dpbeam.errors import UserError, did_you_mean

NUMBERS, DATETIMES = tuple(NumberColumn.types), tuple(DatetimeColumn.types)
QUANTITIES = (*NUMBERS, *DATETIMES, "duration")
_MAX_BINS = 1_000
_NUMBER = r"-?[0-9]{1,15}(\.[0-9]{1,12})?"

_ALWAYS = {"type", "nullable", "missing", "constant", "unknown"}


@dataclass(frozen=True, kw_only=True)
class ColumnSpec:
    """One column's declarations. None leaves that fact to be learnt."""

    type: str | None = None
    nullable: bool | None = None
    constant: bool | None = None
    """Whether it is the same in all of a person's rows."""
    missing: tuple[str, ...] = ()
    markers: tuple[str, ...] = ()
    values: tuple[str, ...] | None = None
    unknown: str | None = None
    ordered: bool = False
    parents: tuple[tuple[str, str], ...] = ()
    """Each is a value, and what it comes out as if it is rare."""
    special: tuple[str, ...] = ()
    step: Fraction | None = None
    hhmm: bool = False
    """A time written as an integer. `min`, `max` and `step` then count minutes."""
    min: float | None = None
    """A number; days since 1970 for a date or datetime; hours since midnight for a time; seconds
    for a duration."""
    max: float | None = None
    bins: int | None = None
    decimals: int | None = None
    min_decimals: int | None = None
    decimal_mark: str | None = None
    thousands_mark: str | None = None
    prefix: str | None = None
    suffix: str | None = None
    width: int | None = None
    negative: str | None = None
    plus_sign: bool | None = None
    bare_point: bool | None = None
    bare_whole: bool | None = None
    units: tuple[Unit, ...] | None = None
    literals: tuple[str, ...] | None = None
    pattern: str | None = None
    start: int | None = None
    format: str | None = None
    resolution: int | None = None
    """In microseconds."""


def read_text(value: Any) -> str:
    if isinstance(value, Mapping | list | tuple) or value is None:
        raise ValueError("a single value")
    return str(value).lower() if isinstance(value, bool) else str(value)


def _texts(value: Any) -> tuple[str, ...]:
    if not isinstance(value, list | tuple | range):
        raise ValueError("a list, such as [a, b]")
    return tuple(dict.fromkeys(read_text(item) for item in value))


def _choice(options: Mapping[str, Any]) -> Callable[[Any], Any]:
    def read(value: Any) -> Any:
        if read_text(value).lower() not in options:
            raise ValueError("one of " + " ".join(options))
        return options[read_text(value).lower()]

    return read


def _whole(low: int, high: int) -> Callable[[Any], int]:
    def read(value: Any) -> int:
        if not (read_text(value).isdecimal() and low <= int(value) <= high):
            raise ValueError(f"a whole number from {low} to {high}")
        return int(value)

    return read


def _seconds(value: Any) -> float:
    cells = Cells(pa.array([read_text(value)]))
    (seconds,) = np.fmin(cells.quantity("duration"), cells.quantity("."))
    if np.isnan(seconds):
        raise ValueError("a duration, such as 90 days or 1:30:00, or a number of seconds")
    return float(seconds)


def _units(value: Any) -> tuple[Unit, ...]:
    try:
        own = [Unit(**entry) for entry in value]
        units = [Unit(str(u.prefix), str(u.suffix), int(u.digits), float(u.share)) for u in own]
    except (TypeError, ValueError):
        units = []
    if not units or not all(0 < unit.share < math.inf for unit in units):
        raise ValueError("a list, such as [{suffix: ' kg', share: 3}, {suffix: ' lb', share: 1}]")
    return tuple(units)


def _pattern(value: Any) -> str:
    alphabets_of(text := read_text(value))
    return text


def _bound(value: Any, type: str) -> float:
    if type == "duration":
        return _seconds(value)
    text = read_text(value)
    try:
        if type == "time":
            at = datetime.time.fromisoformat(text)
            return (
                (at.hour * 60 + at.minute) * 60 * 10**6 + at.second * 10**6 + at.microsecond
            ) / 3.6e9
        if type in DATETIMES:
            return (datetime.date.fromisoformat(text) - EPOCH).days
        if math.isfinite(float(text)):
            return float(text)
    except ValueError:
        pass
    day = "a day, such as 2024-01-31"
    wanted = {"time": "a time, such as 08:30", "date": day, "datetime": day}
    raise ValueError(wanted.get(type, "a finite number"))


def _numbers(value: Any) -> tuple[str, ...]:
    if not all(re.fullmatch(_NUMBER, text) for text in _texts(value)):
        raise ValueError("a list of numbers, such as [-200, 999]")
    return _texts(value)


def _step(value: Any) -> Fraction:
    if not re.fullmatch(_NUMBER, read_text(value)) or Fraction(read_text(value)) <= 0:
        raise ValueError("a number above 0, such as 5 or 0.25")
    return Fraction(read_text(value))


def _parents(value: Any) -> tuple[tuple[str, str], ...]:
    groups = value.items() if isinstance(value, Mapping) else ()
    pairs = tuple((child, read_text(parent)) for parent, kids in groups for child in _texts(kids))
    if not pairs or len(dict(pairs)) < len(pairs) or dict(pairs).keys() & dict(pairs).values():
        raise ValueError("groups that share no value, such as {Asian: [Thai, Lao]}")
    return pairs


read_flag = _choice({"true": True, "false": False, "yes": True, "no": False})
_READERS: dict[str, Callable[[Any], Any]] = {
    "nullable": read_flag,
    "constant": read_flag,
    **dict.fromkeys(("ordered", "plus_sign", "bare_point", "bare_whole"), read_flag),
    "negative": _choice({name: name for name in NEGATIVES}),
    "units": _units,
    "literals": _texts,
    "pattern": _pattern,
    "start": _whole(0, 10**18),
    "parents": _parents,
    "special": _numbers,
    "step": _step,
    "missing": _texts,
    "markers": _texts,
    "values": _texts,
    "bins": _whole(1, _MAX_BINS),
    "decimals": _whole(0, 12),
    "min_decimals": _whole(0, 12),
    "width": _whole(0, 18),
    "decimal_mark": _choice({".": ".", ",": ","}),
    "resolution": _choice(RESOLUTIONS),
}


def read_spec(name: str, entry: Any) -> ColumnSpec:
    def refuse(problem: str) -> UserError:
        return UserError(f"In the schema, column {name!r} {problem}")

    def read(key: str, reader: Callable[[Any], Any]) -> Any:
        try:
            return reader(entry[key])
        except ValueError as wanted:
            raise refuse(f"has {key}: {entry[key]!r}. Give {wanted}.") from None

    if not isinstance(entry, Mapping):
        entry = {"type": entry} if entry else {}
    keys = {name: own.types[name] for name, own in classes_by_type().items()} | {
        "drop": frozenset[str]()
    }
    readers = _READERS | {"type": _choice({name: name for name in keys})}
    type = read("type", readers["type"]) if "type" in entry else None
    allowed = _ALWAYS | keys.get(type or "", set())
    if hhmm := type == "time" and entry.get("format") == "hhmm":
        allowed = allowed - {"resolution"} | {"special", "step", "width"}
    for key in entry:
        if key not in allowed:
            if type is None and any(key in own for own in keys.values()):
                raise refuse(f"has {key} but no type. Add one of: {', '.join(keys)}.")
            hint = did_you_mean(str(key), allowed) or f" It takes {', '.join(sorted(allowed))}."
            raise refuse(f"has the key {key!r}, which does not apply to it.{hint}")
    readers |= dict.fromkeys(("min", "max"), lambda value: _bound(value, type or ""))
    if type == "duration":
        readers["step"] = lambda value: _step(f"{_seconds(value):.9f}")
    spec = ColumnSpec(**{key: read(key, readers.get(key, read_text)) for key in entry})

    if hhmm:
        low, high = round((spec.min or 0) * 60), round((24 if spec.max is None else spec.max) * 60)
        spec = replace(spec, type="integer", hhmm=True, format=None, min=low, max=high)
        type = "integer"
    if spec.step is not None:
        decimals = next(n for n in range(13) if (spec.step * 10**n).denominator == 1)
        if decimals > (0 if type == "integer" else 12 if spec.decimals is None else spec.decimals):
            raise refuse("has a step with more decimals than it can hold. Make it a float.")
        spec = replace(spec, decimals=decimals if spec.decimals is None else spec.decimals)
    if type == "integer" and any("." in text for text in spec.special):
        raise refuse("has a special value that is not whole. Make it a float.")
    if spec.ordered and not spec.values:
        raise refuse("is ordered but has no values. List them, from low to high.")
    if spec.min is not None and spec.max is not None:
        if spec.step and math.ceil(Fraction(str(spec.min)) / spec.step) * spec.step > Fraction(
            str(spec.max)
        ):
            raise refuse("has no multiple of step between min and max. Widen them.")
        if spec.min > spec.max:
            raise refuse("has min above max. Swap them.")
        if type == "integer" and math.ceil(spec.min) > spec.max:
            raise refuse("has no whole number between min and max. Widen them.")
    if spec.values == ():
        raise refuse("has an empty list of values. List them, or remove the key to learn them.")
    if spec.format is not None and type == "duration":
        duration_pattern(spec.format)
    elif spec.format is not None:
        format_pattern(spec.format)
        if "%" not in spec.format:
            raise refuse(f"has format: {spec.format!r}. Give one such as '%d/%m/%Y'.")
    return spec
