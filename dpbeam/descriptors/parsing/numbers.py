"""Numbers as people spell them: decimal commas, thousands marks, currencies, leading zeros."""

import functools
import re
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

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


NEGATIVES = {
    "minus": ("-", "", "", ""),
    "true_minus": ("\u2212", "", "", ""),
    "after_prefix": ("", "-", "", ""),
    "trailing": ("", "", "-", ""),
    "parentheses": ("(", "", "", ")"),
}
"""What a negative number has before its prefix, around its digits, and after its suffix."""
_GOLDEN_RATIO = (5**0.5 - 1) / 2


class Unit(NamedTuple):
    """One of several that a column's numbers have."""

    prefix: str = ""
    suffix: str = ""
    digits: int = 0
    """Before the decimal mark of those that have it, or 0 for any."""
    share: float = 1.0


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
    """The whole part is padded with zeros to this many digits. A minus takes one's place."""
    negative: Literal["minus", "true_minus", "after_prefix", "trailing", "parentheses"] = "minus"
    plus_sign: bool = False
    bare_point: bool = False
    """Whether a half is `.5`."""
    bare_whole: bool = False
    """Whether a whole number has no decimals, whatever `min_decimals` says."""
    units: tuple[Unit, ...] = ()
    """These take the place of `prefix` and `suffix`."""
    literals: tuple[str, ...] = ()
    """Numbers that are spelled just so."""

    @property  # a cached value would tell whether any private cell needed it
    def has_words(self) -> bool:
        """Whether a number alone would not tell what a cell means."""
        return bool(self.units) or not _read_mask(f"{self.prefix}0{self.suffix}")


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
    styles: tuple[str, ...]
    """What is unusual in it, in the words of a NumberSpelling."""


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
    styles = {
        "parentheses": found["open"],
        "after_prefix": found["late"],
        "trailing": found["after"],
        "true_minus": found["sign"] == "\u2212",
        "plus_sign": found["sign"] == "+",
        "bare_point": found["body"][0] in ".,",
    }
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
        styles=tuple(name for name, is_so in styles.items() if is_so),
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
    if spelling.bare_whole:
        tails = pc.if_else(fractions == 0, "", tails)
    return pc.ascii_rtrim(_join(texts, spelling.decimal_mark, tails), spelling.decimal_mark)


def texts_of_floats(floats: pa.Array) -> pa.Array:
    """Each at its shortest, but with no exponent if it is long and fits 64 bits, as a code does."""
    texts, sizes = floats.cast(pa.string()), pc.abs(floats)
    if not pc.any(
        is_long := pc.and_(pc.greater_equal(sizes, 1e10), pc.less(sizes, 2.0**63))
    ).as_py():
        return texts
    long, is_long = floats.filter(is_long), is_long.fill_null(False)
    own = long.cast(pa.int64(), safe=False).cast(pa.string())
    if (has_fraction := pc.not_equal(pc.floor(long), long)).true_count:
        fractions = [repr(number) for number in long.filter(has_fraction).to_pylist()]
        own = pc.replace_with_mask(own, has_fraction, pa.array(fractions))
    return pc.replace_with_mask(texts, is_long, own)


def _spell_shortest(sizes: np.ndarray, spelling: NumberSpelling) -> pa.Array:
    texts = texts_of_floats(pa.array(sizes))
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
    if spelling.width:
        texts = pc.if_else(
            values < 0,
            pc.replace_substring_regex(texts, r"^0(\d)", r"\1", max_replacements=1),
            texts,
        )
    if spelling.bare_point:
        texts = pc.replace_substring_regex(texts, "^0([.,])", r"\1")
    first, *signs = (
        own and pc.if_else(values < 0, own, "") for own in NEGATIVES[spelling.negative]
    )
    first = pc.if_else(values > 0, "+", first) if spelling.plus_sign else first
    return _join(first, spelling.prefix, signs[0], texts, signs[1], spelling.suffix, signs[2])


def _spell_in_units(values: np.ndarray, spelling: NumberSpelling) -> pa.Array:
    """Each gets a unit that is usual for its size. They take turns, as rows are in no order."""
    _, _, lengths, shares = map(np.array, zip(*spelling.units, strict=True))
    digits = np.floor(np.log10(np.abs(values).clip(1))).astype(int) + 1
    turns, chosen = np.arange(len(values)) * _GOLDEN_RATIO % 1, np.zeros(len(values), int)
    for own in np.unique(digits):
        gaps = np.where(lengths > 0, np.abs(lengths - own), np.inf)
        is_nearest = (gaps == gaps.min()) & (lengths > 0)
        sized = shares[lengths > 0].sum() * shares / (shares[is_nearest].sum() or 1)
        bounds = np.cumsum(np.where(lengths > 0, sized * is_nearest, shares))
        chosen[digits == own] = np.searchsorted(bounds, turns[digits == own] * bounds[-1], "right")
    parts = [
        spell_numbers(values[chosen == n], replace(spelling, prefix=u[0], suffix=u[1], units=()))
        for n, u in enumerate(spelling.units)
    ]
    return pa.concat_arrays(parts).take(np.argsort(np.argsort(chosen, kind="stable")))


def spell_numbers(values: np.ndarray, spelling: NumberSpelling) -> pa.Array:
    """Finite values as text. It knows nothing of the `literals`."""
    if spelling.units:
        return _spell_in_units(values, spelling)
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
