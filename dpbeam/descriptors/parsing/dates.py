"""Dates and times as people spell them, and strftime-style formats to write them back."""

import functools
import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpbeam.descriptors.parsing.masks import Masked, bytewise
from dpbeam.errors import UserError

FIRST_DAY, LAST_DAY = -719_162, 2_932_896  # the years 1 and 9999, in days since 1970
_IN_DIGITS = {
    6: {"%Y%m": (1900, 2099)},
    7: {"{}%Y": (1900, 2099)},
    8: {"%Y%m%d": (1400, 2199), "{}%Y": (1900, 2099)},
    10: {"%Y%m%d%H": (1900, 2099)},
    12: {"%Y%m%d%H%M": (1900, 2099)},
    14: {"%Y%m%d%H%M%S": (1900, 2099)},
}
"""The dates that so many digits may be, with the years outside which they are just a number. No
cell fits two, as no month is 19 or 20. `{}` is the day and the month, in either order."""
_ALL_YEARS = (1, 9999)
_CENTURY_PIVOT = 69  # as strptime: 69 is 1969, and 68 is 2068
_MONTHS = "January February March April May June July August September October November December"
_WEEKDAYS = "Thursday Friday Saturday Sunday Monday Tuesday Wednesday"  # from 1970-01-01
_MONTH_NUMBERS = {
    spelling.lower(): number
    for number, name in enumerate(_MONTHS.split(), 1)
    for spelling in (name, name[:3], name[:4])
}
_TOKEN = re.compile(r"%(?:[1-9]f|[-^]?.?)")
_MONTH_NAME = "(?P<b>[A-Za-z]{3,9})"
_YEAR = "(?:(?P<Y>0000)|(?P<y>00))"
_FIELD_PATTERNS = {
    "Y": "(?P<Y>0000)",
    "y": "(?P<y>00)",
    "m": "(?P<m>00?)",
    "d": "(?P<d>00?)",
    "b": _MONTH_NAME,
    "B": _MONTH_NAME,
    "a": "(?P<a>[A-Za-z]{3,9})",
    "A": "(?P<a>[A-Za-z]{3,9})",
    "H": "(?P<H>00?)",
    "I": "(?P<H>00?)",
    "M": "(?P<M>00)",
    "S": "(?P<S>00)",
    "f": "(?P<f>0{1,9})",
    "p": "(?P<p>[AaPp][Mm])",
    "P": "(?P<p>[AaPp][Mm])",
}
_CLOCK = (
    "(?P<H>00?):(?P<M>00)(?::(?P<S>00)(?:[.,](?P<f>0{1,9}))?)?(?: ?(?P<p>[AaPp][Mm]))?"
    "(?:Z| ?(?:UTC|GMT)| ?[+-](?P<zh>00)(?::?(?P<zm>00))?| [A-Z]{2,3}T)?"
)
_WEEKDAY = "(?:(?P<a>(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*),? )?"
_EITHER_ORDER = (
    "(?P<Y>0000)[-/.](?P<m>00?)[-/.](?P<d>00?)",
    "(?P<Y>0000)-(?P<m>00)",
    f"{_WEEKDAY}(?P<d>00?)\\.?[-/ ]?{_MONTH_NAME}\\.?,?[-/ ]?{_YEAR}",
    f"{_WEEKDAY}{_MONTH_NAME}\\.?[-/ ](?P<d>00?),?[-/ ]{_YEAR}",
    f"(?P<Y>0000)[-/ ]{_MONTH_NAME}[-/ ](?P<d>00?)",
    f"{_MONTH_NAME}[- ](?P<Y>0000)",
    "(?P<Y>0000)(?P<m>00)(?P<d>00)(?=[T :,])",
)
_LIKELY = (
    r"^(0{6,14}(\.0)?|0{8}T0{6}Z?|0{1,4}[-/.:]0[0/.:,+ TZA-Zapm-]*"
    r"|(?i:.*(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-/., ]*0[ -~]*))$"
)


@functools.cache
def _usual_patterns(order: str) -> tuple[re.Pattern[str], ...]:
    first, second = ("d", "m") if order == "dmy" else ("m", "d")
    by_order = (
        f"(?P<{first}>00?)(?P<gap>[-/])(?P<{second}>00?)(?P=gap){_YEAR}",
        # Versions such as 1.2.10 are not dates.
        f"(?P<{first}>00?)\\.(?P<{second}>00?)\\.(?:(?P<Y>0000)|(?<=00\\.00\\.)(?P<y>00))",
    )
    dates = [f"(?:{date})(?:(?:T|,? |:){_CLOCK})?" for date in (*_EITHER_ORDER, *by_order)]
    compact = "(?P<Y>0000)(?P<m>00)(?P<d>00)T(?P<H>00)(?P<M>00)(?P<S>00)Z?"
    return tuple(re.compile(pattern) for pattern in (*dates, compact, _CLOCK))


@functools.cache
def format_pattern(format: str) -> re.Pattern[str]:
    """What the masks of a format's texts look like. Refuses a format that cannot be written."""
    pattern = ""
    for literal, token in zip(_TOKEN.split(format), [*_TOKEN.findall(format), ""], strict=True):
        pattern += re.escape(bytewise(re.sub(r"[0-9]", "0", literal)))
        if token and token[-1] not in _FIELD_PATTERNS:
            known = " ".join(f"%{letter}" for letter in _FIELD_PATTERNS)
            raise UserError(
                f"The format {format!r} uses {token}, which is not supported. Use {known}, "
                "and write a zone as itself, such as Z or +02:00."
            )
        pattern += _FIELD_PATTERNS[token[-1]] if token else ""
    try:
        return re.compile(pattern)
    except re.error:
        raise UserError(f"The format {format!r} has one field twice. Remove one.") from None


def _token(field: str, text: str, twelve_hour: bool) -> str:
    if field in ("b", "a"):
        return "%" + "^" * text.isupper() + (field if len(text) == 3 else field.upper())
    if field == "p":
        return "%p" if text.isupper() else "%P"
    if field == "f":
        return f"%{len(text)}f"
    if field in ("zh", "zm"):
        return f"<{field}>"
    return "%" + "-" * (len(text) == 1) + ("I" if field == "H" and twelve_hour else field)


class _Layout(NamedTuple):
    fields: dict[str, tuple[int, int]]
    month: int
    afternoon: bool | None
    format: str
    years: tuple[int, int] = _ALL_YEARS


def is_in_digits(format: str) -> bool:
    """Whether its cells are numbers too. One that was stored as a float may end in `.0`."""
    return bool(re.fullmatch(r"(%-?[YymdHMS])+(\.0)?", format))


def _in_digits(mask: str, format: str, years: tuple[int, int]) -> _Layout | None:
    """The fields are counted from the right, since a number has no zeros in front."""
    letters, stop, fields = re.findall("[A-Za-z]", format), len(mask.partition(".")[0]), {}
    for letter in reversed(letters):
        start = stop - (4 if letter == "Y" else 2)
        fields[letter], stop = (max(start, 0), max(stop, 0)), start
    if stop > 0:
        return None
    spelled = "%" + "-" * (stop < 0) + "%".join(letters) + ".0" * ("." in mask)
    zero = {"zero": (len(mask) - 1, len(mask))} if "." in mask else {}
    return _Layout(fields | zero, 1, None, spelled, years)


@functools.lru_cache(maxsize=4096)
def _layouts(mask: str, order: str, format: str | None) -> list[_Layout]:
    if not (digits := re.fullmatch(r"(0+)(\.0)?", mask)):
        return [own] if (own := _read_mask(mask, order, format)) else []
    if format and is_in_digits(format) and (own := _in_digits(mask, format, _ALL_YEARS)):
        return [own]
    usual = _IN_DIGITS.get(len(digits[1]), {}).items()
    found = (_in_digits(mask, own.format(f"%{order[0]}%{order[1]}"), years) for own, years in usual)
    return [*filter(None, [_read_mask(mask, order, format) if format else None, *found])]


def _read_mask(mask: str, order: str, format: str | None) -> _Layout | None:
    mask = bytewise(mask)
    patterns = ([format_pattern(format)] if format else []) + list(_usual_patterns(order))
    found = next(filter(None, (pattern.fullmatch(mask) for pattern in patterns)), None)
    if not found:
        return None
    texts = {name: text for name, text in found.groupdict().items() if text and name != "gap"}
    month = _MONTH_NUMBERS.get(texts.get("b", "jan").lower())
    if month is None:
        return None
    spelled = mask
    for name in sorted(texts, key=found.start, reverse=True):
        token = _token(name, texts[name], "p" in texts)
        spelled = spelled[: found.start(name)] + token + spelled[found.end(name) :]
    afternoon = texts["p"].lower() == "pm" if "p" in texts else None
    return _Layout({name: found.span(name) for name in texts}, month, afternoon, spelled)


def order_of(format: str) -> str:
    """How a column in this format reads 01/02/2024."""
    return "mdy" if re.match(r"%-?m", format) else "dmy"


class Datetimes:
    """Texts read as dates and times on the wall clock. NaN where a text lacks that part."""

    def __init__(self, masked: Masked, order: str, format: str | None = None) -> None:
        self.days = np.full(len(masked), np.nan)
        self.micros = np.full(len(masked), np.nan)
        self.formats: list[str] = []
        self.format_of = np.full(len(masked), -1)
        likely = masked.matching(_LIKELY if format is None else "0")
        layouts = [(index, own) for index, mask in likely for own in _layouts(mask, order, format)]
        rows_by_mask = masked.rows_by_mask() if layouts else []
        for index, layout in layouts:
            rows, (first, last) = rows_by_mask[index], layout.years
            if layout.years != _ALL_YEARS:  # few numbers pass, so the rest is quick
                years = masked.digits(rows, *layout.fields["Y"])
                rows = rows[(years >= first) & (years <= last)]
            self._read(masked, rows, layout)

    def _read(self, masked: Masked, rows: np.ndarray, layout: _Layout) -> None:
        def field(name: str, default: int = 0) -> np.ndarray:
            if name not in layout.fields:
                return np.full(len(rows), default)
            return masked.digits(rows, *layout.fields[name])

        year, month, day = field("Y", 1970), field("m", layout.month), field("d", 1)
        if "y" in layout.fields:
            year = 1900 + _CENTURY_PIVOT + (field("y") - _CENTURY_PIVOT) % 100
        months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
        start, end = ((months + k).astype("datetime64[D]").astype(np.int64) for k in (0, 1))
        valid = (month >= 1) & (month <= 12) & (day >= 1) & (day <= end - start)
        valid &= (year > 0) & (field("zero") == 0)

        hour, minute, second = field("H"), field("M"), field("S")
        valid &= (hour < (24 if layout.afternoon is None else 13)) & (minute < 60) & (second < 60)
        if layout.afternoon is not None:
            hour = hour % 12 + 12 * layout.afternoon
        first, last = layout.fields.get("f", (0, 0))
        fraction = field("f") * 10 ** (9 - (last - first)) // 1000

        if layout.fields.keys() & {"Y", "y"}:
            self.days[rows[valid]] = (start + day - 1)[valid]
        if "H" in layout.fields:
            micros = ((hour * 60 + minute) * 60 + second) * 10**6 + fraction
            self.micros[rows[valid]] = micros[valid]
        zones, zone_of = np.unique((field("zh") * 100 + field("zm"))[valid], return_inverse=True)
        self.format_of[rows[valid]] = len(self.formats) + zone_of
        self.formats += [
            layout.format.replace("<zh>", f"{zone // 100:02}").replace("<zm>", f"{zone % 100:02}")
            for zone in zones.tolist()
        ]


def _spell_field(token: str, days: np.ndarray, micros: np.ndarray) -> pa.Array:
    letter = token[-1]
    months = days.astype("datetime64[D]").astype("datetime64[M]")
    if letter in "bBaA":
        names = (_MONTHS if letter in "bB" else _WEEKDAYS).split()
        names = [name[:3] if letter.islower() else name for name in names]
        index = months.astype(np.int64) % 12 if letter in "bB" else days % 7
        return pa.array([name.upper() if "^" in token else name for name in names]).take(index)
    hour = micros // 3_600_000_000
    if letter in "pP":
        return pa.array(["AM", "PM"] if letter == "p" else ["am", "pm"]).take(hour // 12)
    width = int(token[1]) if token[1].isdigit() else {"Y": 4, "f": 6}.get(letter, 2)
    number = {
        "Y": lambda: months.astype(np.int64) // 12 + 1970,
        "y": lambda: (months.astype(np.int64) // 12 + 1970) % 100,
        "m": lambda: months.astype(np.int64) % 12 + 1,
        "d": lambda: days - months.astype("datetime64[D]").astype(np.int64) + 1,
        "H": lambda: hour,
        "I": lambda: (hour + 11) % 12 + 1,
        "M": lambda: micros // 60_000_000 % 60,
        "S": lambda: micros // 1_000_000 % 60,
        "f": lambda: micros % 1_000_000 * 1000 // 10 ** (9 - width),
    }[letter]()
    coded = pa.array(number).dictionary_encode()
    texts = pc.ascii_lpad(coded.dictionary.cast(pa.string()), 1 if "-" in token else width, "0")
    return texts.take(coded.indices)


def spell_datetimes(days: np.ndarray, micros: np.ndarray, format: str) -> pa.Array:
    """Days since 1970 and microseconds since midnight, as text."""
    literals = _TOKEN.split(format)
    parts: list[pa.Array | str] = [literals[0]]
    for token, literal in zip(_TOKEN.findall(format), literals[1:], strict=True):
        parts += [_spell_field(token, days, micros), literal]
    return pc.binary_join_element_wise(*parts, "")


def minutes_of(hhmm: np.ndarray) -> np.ndarray:
    """Times of day that are written as one number, such as 517 for 05:17. Others become NaN."""
    with np.errstate(invalid="ignore"):
        hours, minutes = np.divmod(hhmm, 100)
    return np.where((hhmm >= 0) & (hhmm <= 2_400) & (minutes < 60), hours * 60 + minutes, np.nan)


def hhmm_of(minutes: np.ndarray) -> np.ndarray:
    return minutes // 60 * 100 + minutes % 60
