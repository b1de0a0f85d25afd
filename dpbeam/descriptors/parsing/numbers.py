"""Numbers as people spell them: decimal commas, thousands marks, currencies, leading zeros."""

import functools
import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpbeam.descriptors.parsing.masks import Masked

MAX_DECIMALS = 6
"""Numbers with more are modelled as plain floats."""
FREE = MAX_DECIMALS + 1
EXACT_DIGITS = 15
"""A float holds whole numbers of this many digits. Longer ones are codes."""

_SPACES = " \u00a0\u202f"
_MINUS = "-\u2212"
_UNIT = r"(?:R\$|US\$|[$€£¥₹₩₽₪₺]|EUR|USD|GBP|CHF|kr|zł|Kč)"
_SHAPE = re.compile(
    rf"(?P<open>\()?(?P<sign>[{_MINUS}+])?(?P<prefix>{_UNIT}[{_SPACES}]?)?(?P<late>[{_MINUS}])?"
    rf"(?P<body>[.,]?0(?:[0.,'\u2019{_SPACES}]*0)?|0+\.)(?P<exponent>[eE][-+]?0{{1,3}})?"
    rf"(?P<after>-)?(?P<suffix>[{_SPACES}]?(?:{_UNIT}|%))?(?(open)\))"
)
_PREFILTER = r"^[^0]{0,6}0[^a-df-zA-DF-Z/:]*[^0]{0,4}$"


@dataclass(frozen=True, kw_only=True)
class NumberSpelling:
    """How a column writes its numbers."""

    decimals: int | None = None
    """None for floats of any length."""
    min_decimals: int = 0
    decimal_mark: str = "."
    thousands_mark: str = ""
    prefix: str = ""
    suffix: str = ""
    width: int = 0
    """Whole numbers are padded with zeros to this many digits."""


class _Reading(NamedTuple):
    thousands_mark: str
    decimals: int
    digits: int


class NumberMask(NamedTuple):
    """What a mask means if the decimal mark is a point, and if it is a comma."""

    point: _Reading | None
    comma: _Reading | None
    prefix: str
    suffix: str
    negative: bool
    exponent: bool
    plain: bool


def _read_body(body: str, mark: str) -> _Reading | None:
    whole, _, fraction = body.partition(mark)
    grouped = re.fullmatch(r"0{1,3}([^0])(?:000\1|00\1)*000", whole)
    if fraction.strip("0") or (whole.strip("0") and not grouped):
        return None
    return _Reading(grouped[1] if grouped else "", len(fraction), whole.count("0"))


@functools.lru_cache(maxsize=4096)
def _read_mask(mask: str) -> NumberMask | None:
    found = _SHAPE.fullmatch(mask)
    if not found:
        return None
    point, comma = _read_body(found["body"], "."), _read_body(found["body"], ",")
    if not (point or comma):
        return None
    return NumberMask(
        point,
        comma,
        found["prefix"] or "",
        found["suffix"] or "",
        negative=bool(
            found["open"] or found["late"] or found["after"] or (found["sign"] or "+") != "+"
        ),
        exponent=bool(found["exponent"]),
        plain=bool(re.fullmatch(r"-?0*\.?0*([eE][-+]?0+)?", mask)),
    )


class Numbers:
    """Texts read as numbers, under either decimal mark. NaN where a text is not one."""

    def __init__(self, masked: Masked) -> None:
        self._masked = masked
        read = ((index, _read_mask(mask)) for index, mask in masked.matching(_PREFILTER))
        self.masks = {index: mask for index, mask in read if mask}
        self._values: dict[str, np.ndarray] = {}

    def _where(self, masks: list[int]) -> np.ndarray:
        chosen = np.zeros(len(self._masked.masks), bool)
        chosen[masks] = True
        return chosen[self._masked.mask_of]

    @functools.cached_property
    def leading_zero(self) -> np.ndarray:
        """Whether a text's first digit is 0."""
        found = np.zeros(len(self._masked), bool)
        rows = np.flatnonzero(self._where(list(self.masks)))
        texts = pc.utf8_ltrim(self._masked.texts.take(rows), f"(+{_MINUS}$€£¥")
        found[rows] = pc.starts_with(texts, "0").to_numpy(zero_copy_only=False)
        return found

    def values(self, mark: str) -> np.ndarray:
        if all(mask.point == mask.comma for mask in self.masks.values()):
            mark = "."
        if mark not in self._values:
            self._values[mark] = self._parse(mark)
        return self._values[mark]

    def _parse(self, mark: str) -> np.ndarray:
        readings = {i: m.point if mark == "." else m.comma for i, m in self.masks.items()}
        fitting = {i: reading for i, reading in readings.items() if reading}
        plain = {i for i, r in fitting.items() if self.masks[i].plain and not r.thousands_mark}
        values = np.full(len(self._masked), np.nan)
        rows = np.flatnonzero(self._where(list(plain)))
        values[rows] = self._masked.texts.take(rows).cast(pa.float64()).to_numpy()
        if dressed := [index for index in fitting if index not in plain]:
            rows = np.flatnonzero(self._where(dressed))
            bare = pc.replace_substring_regex(
                self._masked.texts.take(rows), rf"^[^0-9.,]+|[^0-9]+$|[^0-9eE+{mark}-]", ""
            )
            values[rows] = pc.replace_substring(bare, ",", ".").cast(pa.float64()).to_numpy()
            values[self._where([i for i in dressed if self.masks[i].negative])] *= -1
            # No grouped number starts with a zero: 0,125 is an eighth.
            grouped = self._where([i for i in dressed if fitting[i].thousands_mark])
            values[grouped & self.leading_zero] = np.nan
        values[np.isinf(values)] = np.nan
        return values + 0.0


def decimals_needed(values: np.ndarray) -> np.ndarray:
    """How many decimals each value takes, or FREE."""
    needed = np.zeros(len(values), np.int64)
    open_rows = np.flatnonzero(np.abs(values) < 2.0**53)
    for decimals in range(FREE):
        rest = values[open_rows]
        open_rows = open_rows[np.round(rest, decimals) != rest]
        needed[open_rows] += 1
    return needed


def _join(*parts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")


def _spell_whole(wholes: np.ndarray, spelling: NumberSpelling) -> pa.Array:
    texts = pa.array(wholes).cast(pa.string())
    if spelling.width:
        texts = pc.ascii_lpad(texts, spelling.width, "0")
    if spelling.thousands_mark:
        backwards = pc.replace_substring_regex(pc.ascii_reverse(texts), r"(\d{3})", r"\1_")
        texts = pc.ascii_reverse(pc.ascii_rtrim(backwards, "_"))
        texts = pc.replace_substring(texts, "_", spelling.thousands_mark)
    return texts


def _spell_fixed(sizes: np.ndarray, decimals: int, spelling: NumberSpelling) -> pa.Array:
    wholes = np.floor(sizes)
    carries, fractions = np.divmod(np.rint((sizes - wholes) * 10**decimals), 10**decimals)
    texts = _spell_whole((wholes + carries).astype(np.int64), spelling)
    if not (decimals or spelling.min_decimals):
        return texts
    tails = pc.ascii_lpad(pa.array(fractions.astype(np.int64)).cast(pa.string()), decimals, "0")
    tails = pc.ascii_rpad(pc.ascii_rtrim(tails, "0"), spelling.min_decimals, "0")
    return pc.ascii_rtrim(_join(texts, spelling.decimal_mark, tails), spelling.decimal_mark)


def _spell_shortest(sizes: np.ndarray, spelling: NumberSpelling) -> pa.Array:
    texts = pa.array(sizes).cast(pa.string())
    if spelling.min_decimals:
        texts = pc.if_else(pc.ascii_is_decimal(texts), _join(texts, ".0"), texts)
    return pc.replace_substring(texts, ".", spelling.decimal_mark)


def _spell_each(values: np.ndarray, spelling: NumberSpelling) -> pa.Array:
    sizes = np.abs(values)
    huge = sizes >= 2.0**63
    if spelling == NumberSpelling(decimals=0) and not huge.any():
        return pa.array(values.astype(np.int64)).cast(pa.string())
    if spelling.decimals is None:
        texts = _spell_shortest(sizes, spelling)
    else:
        texts = _spell_fixed(np.where(huge, 0, sizes), spelling.decimals, spelling)
        if huge.any():
            texts = pc.if_else(huge, _spell_shortest(sizes, spelling), texts)
    return _join(pc.if_else(values < 0, "-", ""), spelling.prefix, texts, spelling.suffix)


def spell_numbers(values: np.ndarray, spelling: NumberSpelling) -> pa.Array:
    """Finite values as text."""
    if spelling.decimals is None:
        return _spell_each(values, spelling)
    if spelling.decimals == 0 and len(values):
        # Whole numbers in a short range are their own places in it, which needs no hashing.
        low, high = values.min(), values.max()
        if high / 2 - low / 2 < len(values) / 8 and max(-low, high) < 2**52:
            places = (offsets := values - low).astype(np.int32)
            if low.is_integer() and np.array_equal(places, offsets):
                return _spell_each(np.arange(low, high + 1), spelling).take(places)
    # Rounded values repeat, and finding the distinct ones costs a twentieth of spelling them.
    coded = pa.array(values).dictionary_encode()
    return _spell_each(coded.dictionary.to_numpy(), spelling).take(coded.indices)
