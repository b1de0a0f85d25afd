"""Lengths of time as people spell them, and formats to write them back.

In a format, %W, %D, %H, %M and %S are weeks to seconds, and the largest takes all that is left
over. A part in brackets is left out where its fields are 0, and `(s)` is a plural's ending.
"""

import functools
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpbeam.descriptors.parsing.masks import Masked, bytewise
from dpbeam.errors import UserError

SECONDS = {"W": 604_800, "D": 86_400, "H": 3_600, "M": 60, "S": 1}
TICKS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
"""As a format, each says that a cell is a count of these."""
USUAL_FORMAT = "%H:%M:%S"
LONGEST = 9e12
"""In seconds. So many microseconds fit 64 bits."""
_WORDS = {
    "W": "w|wks?|weeks?",
    "D": "d|days?",
    "H": "h|hrs?|hours?",
    "M": "m|mins?|minutes?",
    "S": "s|secs?|seconds?",
}
_FIELDS = {unit: f"(?P<{unit}>0{{1,12}})" for unit in SECONDS} | {"f": "(?P<f>0{1,9})"}
_COUNTS = _FIELDS | {"S": f"{_FIELDS['S']}(?:[.,]{_FIELDS['f']})?"}
_USUAL = (
    f"(?:{_FIELDS['D']}(?: days?,? \\+?|d ?|[. ]))?{_FIELDS['H']}:(?P<M>00)"
    f"(?::(?P<S>00)(?:[.,]{_FIELDS['f']})?)?",
    "".join(f"(?:{_COUNTS[unit]} ?(?:{words}),? ?)?" for unit, words in _WORDS.items()),
    "P(?:{W}W)?(?:{D}D)?(?:T(?:{H}H)?(?:{M}M)?(?:{S}S)?)?".format(**_COUNTS),
)
_LIKELY = r"^-?(0+([:. ]0+)*:00|0+(\.0+)? ?[wdhms]|PT?0)"
_TOKEN = re.compile(r"(%[1-9]f|%-?.?|\(s\)|[\[\]])")
_PART = re.compile(r"%(-?)([WDHMS])(?:([.,])%(\d)f)?([^%]*)")


@functools.cache
def duration_pattern(format: str) -> re.Pattern[str]:
    """What the masks of a format's texts look like. Refuses a format that cannot be written."""
    signs, pattern = {"[": "(?:", "]": ")?", "(s)": "s?"}, ""
    try:
        for place, piece in enumerate(_TOKEN.split(format)):
            if place % 2:
                pattern += signs.get(piece) or _FIELDS[piece[-1]]
            else:
                word = re.sub("[0-9]", "0", piece.rstrip(", "))
                pattern += re.escape(bytewise(word)) + "[, ]*" * (len(word) < len(piece))
        if {*(compiled := re.compile(pattern)).groupindex} & SECONDS.keys():
            return compiled
    except (KeyError, re.error):
        pass
    raise UserError(
        f"The format {format!r} is not one of a duration. Use %W, %D, %H, %M, %S and %f once each "
        "at most, as in '%H:%M:%S' or '[%-D days, ]%-H:%M'."
    )


def finest_step(format: str) -> Fraction:
    """That its cells can show, in seconds."""
    if format in TICKS:
        return Fraction(1, TICKS[format])
    if fraction := re.search(r"%([1-9]?)f", format):
        return Fraction(1, 10 ** min(int(fraction[1] or 6), 6))
    return Fraction(min(map(SECONDS.__getitem__, duration_pattern(format).groupindex)))


def _borrows_a_day(format: str) -> bool:
    """As Python and pandas do: an hour under 0 is `-1 day, 23:00:00`."""
    return " day" in format and ":" in format


class _Layout(NamedTuple):
    fields: dict[str, tuple[int, int]]
    negative: bool
    format: str
    is_declared: bool


@functools.lru_cache(maxsize=4096)
def _read_mask(mask: str, format: str | None) -> _Layout | None:
    mask, start = bytewise(mask), int(mask.startswith("-"))
    is_declared = bool(format and duration_pattern(format).fullmatch(mask, start))
    patterns = ([duration_pattern(format)] if format else []) + [*map(re.compile, _USUAL)]
    found = next(filter(None, (pattern.fullmatch(mask, start) for pattern in patterns)), None)
    if not (found and (spans := {n: found.span(n) for n, own in found.groupdict().items() if own})):
        return None
    for name, (first, last) in sorted(spans.items(), key=lambda pair: pair[1], reverse=True):
        is_bare = last - first == 1 or name in "WD" or ":" not in mask
        token = f"%{last - first}f" if name == "f" else f"%{'-' * is_bare}{name}"
        mask = mask[:first] + token + mask[last:]
    return _Layout(spans, bool(start), mask[start:].replace("+", ""), is_declared)


class Durations:
    """Texts read as seconds. NaN where a text is no duration."""

    def __init__(self, masked: Masked, format: str | None = None) -> None:
        self.seconds = np.full(len(masked), np.nan)
        self.layouts: list[_Layout] = []
        self.layout_of = np.full(len(masked), -1)
        likely = masked.matching(_LIKELY if format is None else "0")
        layouts = {index: own for index, mask in likely if (own := _read_mask(mask, format))}
        rows_by_mask = masked.rows_by_mask() if layouts else []
        for index, layout in layouts.items():
            self._read(masked, rows_by_mask[index], layout)

    def _read(self, masked: Masked, rows: np.ndarray, layout: _Layout) -> None:
        parts = {
            name: masked.digits(rows, first, last) * float(SECONDS.get(name, 1))
            for name, (first, last) in layout.fields.items()
        }
        if "f" in parts:
            parts["f"] /= 10 ** np.ptp(layout.fields["f"])
        seconds = np.sum([*parts.values()], axis=0)
        if layout.negative:
            seconds -= 2 * (
                parts["D"] if _borrows_a_day(layout.format) and "D" in parts else seconds
            )
        valid = np.abs(seconds) < LONGEST
        for name, larger in ("MH", "SM") if ":" in layout.format else ():
            if {name, larger} <= parts.keys():
                valid &= parts[name] < SECONDS[larger]
        # Beside a word, only a zero in front shows that a field is padded.
        padded = np.zeros(len(rows), int)
        for place, name in enumerate(names := [n for n in "HMS" if n in parts]):
            if np.ptp(layout.fields[name]) == 2 and ":" not in layout.format:
                padded[(padded == 0) & (parts[name] < 10 * SECONDS[name])] = len(names) - place
        self.seconds[rows[valid]] = seconds[valid]
        self.layout_of[rows[valid]] = len(self.layouts) + padded[valid]
        for count in range(len(names) + 1):
            own = re.sub(f"%-(?=[_{''.join(names[len(names) - count :])}])", "%", layout.format)
            self.layouts.append(layout._replace(format=own))


def unit_of(suffix: str) -> str | None:
    """Of a number with this suffix, if that makes it a duration."""
    return next((u for u, words in _WORDS.items() if re.fullmatch(f" ?(?:{words})", suffix)), None)


def _word(seen: Counter[str]) -> str:
    """What follows a field: its unit in the plural, if that varies, and the longest separator."""
    words = {re.sub("T$", "", own).rstrip(", ") for own in seen}
    word = max(words, key=lambda own: (len(own), own))
    gap = max((own[len(own.rstrip(", ")) :] for own in seen), key=len)
    is_plural = word.endswith("s") and word[:-1] in words and word[:-1].strip()
    return (f"{word[:-1]}(s)" if is_plural else word) + (gap or " " * word.startswith(" "))


def _family(format: str) -> str:
    return "iso" if format.startswith("P") else "clock" if ":" in format else "words"


def merged_format(formats: Mapping[str, int]) -> str:
    """One that writes cells of all these formats, or of those of the commonest family."""
    families: Counter[str] = Counter()
    for format, count in formats.items():
        families[_family(format)] += count
    family = families.most_common(1)[0][0]
    found = [{p[2]: p for p in _PART.finditer(own)} for own in formats if _family(own) == family]
    units = [unit for unit in SECONDS if any(unit in own for own in found)]
    skips = any(units[units.index(next(iter(own))) :] != [*own] for own in found)
    pieces, nested = dict.fromkeys(units, ""), ""
    for unit in units:
        parts = [own[unit] for own in found if unit in own]
        text = f"%{(max if family == 'clock' else min)(part[1] for part in parts)}{unit}"
        if fractions := [f"{part[3]}%{part[4]}f" for part in parts if part[4]]:
            text += max(fractions) if len(fractions) == len(parts) else f"[{max(fractions)}]"
        text += _word(Counter(part[5] for part in parts))
        is_sparse = family == "iso" and any(len(own) < len(units) for own in found)
        if (len(parts) == len(found) and not is_sparse) or (family == "clock" and unit != "D"):
            pieces[unit] = text
        elif skips or family == "iso":
            pieces[unit] = f"[{text}]"
        else:  # only zeros that lead are left out
            pieces = dict.fromkeys(units, "") | {unit: (nested := f"[{nested}{text}]")}
    days, time = ("".join(pieces.get(unit, "") for unit in own) for own in ("WD", "HMS"))
    if family != "iso":
        return (days + time).rstrip(", ")
    is_optional = all(pieces.get(unit, "[").startswith("[") for unit in "HMS")
    return f"P{days}" + (time and (f"[T{time}]" if is_optional else f"T{time}"))


def _fields(micros: np.ndarray, format: str) -> dict[str, np.ndarray]:
    fields, named = {}, duration_pattern(format).groupindex
    for unit in (unit for unit in SECONDS if unit in named):
        fields[unit], micros = np.divmod(micros, SECONDS[unit] * 10**6)
    return fields | {"f": micros}


def spell_durations(seconds: np.ndarray, format: str) -> pa.Array:
    micros = np.rint(seconds.clip(-LONGEST, LONGEST) * 1e6).astype(np.int64)
    borrows = _borrows_a_day(format)
    fields = _fields(micros if borrows else np.abs(micros), format)
    smallest = [*fields][-2]

    def group(pieces: Iterator[str]) -> tuple[pa.Array, np.ndarray]:
        """Up to its closing bracket. With the rows in which it is shown."""
        parts: list[pa.Array | str] = [pa.repeat("", len(micros))]
        shown, last = np.zeros(len(micros), bool), fields[smallest]
        while (piece := next(pieces, "]")) != "]":
            if piece == "[":
                texts, own = group(pieces)
                parts.append(pc.if_else(own, texts, ""))
                shown |= own
            elif piece == "(s)":
                parts.append(pc.if_else(np.abs(last) == 1, "", "s"))
            elif piece.startswith("%"):
                last, width = fields[name := piece[-1]], 1 if "-" in piece else 2
                if name == "f":
                    width = int(piece[1]) if piece[1].isdigit() else 6
                    last = last * 1_000 // 10 ** (9 - width)
                if name == "H" and borrows and "," not in format:
                    parts.append(pc.if_else(micros < 0, "+", ""))
                parts.append(pc.ascii_lpad(pa.array(last).cast(pa.string()), width, "0"))
                shown |= (last != 0) | ((micros == 0) & (name == smallest))
            else:
                parts.append(piece)
        return pc.binary_join_element_wise(*parts, ""), shown

    texts = pc.utf8_rtrim(group(iter(_TOKEN.split(format)))[0], ", ")
    return pc.binary_join_element_wise(
        pc.if_else((micros < 0) & ~np.bool(borrows), "-", ""), texts, ""
    )
