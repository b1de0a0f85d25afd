"""The functions that a rule may call. Each works on one row's values, and gives NaN for NaN."""

from collections.abc import Callable

import numpy as np

from dpbeam.descriptors.parsing.dates import FIRST_DAY, LAST_DAY, hhmm_of, minutes_of

DAY, HOUR, MINUTES_A_DAY = 86_400, 3_600, 1_440
_THURSDAY = 3


def _whole_days(seconds: np.ndarray) -> np.ndarray:
    return np.nan_to_num(np.floor(seconds / DAY)).clip(FIRST_DAY, LAST_DAY).astype("M8[D]")


def _months(seconds: np.ndarray) -> np.ndarray:
    """Since January 1970."""
    return _whole_days(seconds).astype("M8[M]").astype(float) + 0 * seconds


def _day(seconds: np.ndarray) -> np.ndarray:
    days = _whole_days(seconds)
    return (days - days.astype("M8[M]")).astype(float) + 1 + 0 * seconds


def start_of_day(year: np.ndarray, month: np.ndarray, day: np.ndarray) -> np.ndarray:
    """In seconds since 1970. A day past the end of its month runs on into the next."""
    months = (year.clip(1, 9_999) - 1_970) * 12 + month.clip(1, 12) - 1
    firsts = np.nan_to_num(months).astype(np.int64).astype("M8[M]").astype("M8[D]").astype(float)
    return (firsts + day - 1 + 0 * months) * DAY


CALENDAR: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "year": lambda seconds: _months(seconds) // 12 + 1_970,
    "month": lambda seconds: _months(seconds) % 12 + 1,
    "day": _day,
    "weekday": lambda seconds: (np.floor(seconds / DAY) + _THURSDAY) % 7 + 1,
    "hour": lambda seconds: np.floor(seconds / HOUR) % 24,
    "minute": lambda seconds: np.floor(seconds / 60) % 60,
}
"""Of seconds since 1970. Monday is weekday 1."""
NUMERIC: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "abs": np.abs,
    "log": np.log,
    "minutes": minutes_of,
    "hhmm": lambda minutes: hhmm_of(np.rint(minutes) % MINUTES_A_DAY),
}
ARGUMENTS = {**dict.fromkeys([*CALENDAR, *NUMERIC], 1), "date": 3}


def call(function: str, arguments: list[np.ndarray], unit: int) -> np.ndarray:
    """Dates and times count in `unit` seconds."""
    if function == "date":
        return start_of_day(*arguments) / unit
    if function in CALENDAR:
        return CALENDAR[function](arguments[0] * unit)
    return NUMERIC[function](arguments[0])
