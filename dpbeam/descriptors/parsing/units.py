"""Numbers beside a word or a sign that is no usual currency, as in `70 kg` or `CAD 5`."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpbeam.descriptors.parsing.masks import Masked

PREFIX = r"[A-Z]{0,2}\p{Sc} ?|[A-Z]{3} |R[spM]\.? ?|[#~≈<>≤≥]=? ?"
UNIT = r"[\pL°][\pL°²³/·]{0,11}\.?"
_SUFFIX = rf"\p{{Zs}}?(?:{UNIT}|\p{{Sc}}|[‰'\"″\x{{2032}}×+])"
_BODY = r"[-\x{2212}]?[0-9.,'\x{2019}\p{Zs}]*[0-9]"
_NO_UNIT = re.compile(r"(?i:0(st|nd|rd|th|s?[ap]\.?m\.?))$|0{7}[^0 ]|0{4}[A-Z]$")
"""An ordinal, an hour, or a code that ends in a letter."""


def _pattern(prefix: str, suffix: str) -> str:
    before, after = (f"\\Q{own}\\E|" * bool(own) for own in (prefix, suffix))
    return (
        f"^(?P<sign>[-+\u2212]?)(?P<prefix>{before}{PREFIX})?"
        f"(?P<body>{_BODY})(?P<suffix>{after}{_SUFFIX})?$"
    )


class Unitless(NamedTuple):
    """The texts that may be such numbers."""

    rows: np.ndarray
    texts: pa.Array
    """Without their units."""
    units: dict[int, tuple[str, str]]
    """The prefix and the suffix of each of their masks."""


def without_units(masked: Masked, plain: set[int], prefix: str = "", suffix: str = "") -> Unitless:
    """The masks `plain` are numbers as they stand. `prefix` and `suffix` are declared ones."""
    pattern = _pattern(*(re.sub("[0-9]", "0", own) for own in (prefix, suffix)))
    masks = {
        index: mask
        for index, mask in masked.matching(pattern)
        if index not in plain and (prefix or suffix or not _NO_UNIT.search(mask))
    }
    if not masks:
        return Unitless(np.zeros(0, int), pa.array([], pa.string()), {})
    found = pc.extract_regex(pa.array(masks.values()), pattern).to_pylist()
    units = {index: (own["prefix"], own["suffix"]) for index, own in zip(masks, found, strict=True)}
    rows = np.flatnonzero(np.isin(masked.mask_of, list(masks)))
    texts = pc.replace_substring_regex(masked.texts.take(rows), _pattern(prefix, suffix), r"\1\3")
    return Unitless(rows, texts, units)
