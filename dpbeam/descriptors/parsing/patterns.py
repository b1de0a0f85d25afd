"""What an identifier looks like, without its value: `P-004711` has the pattern `P-[0-9]{6}`.

One cell cannot show which of its letters are fixed. So a third of the cells keep their letters, a
third keep only each one's case, and a third only their alphabet. The finest outline that many
cells share is then the column's.
"""

import itertools
import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpbeam.descriptors.parsing.masks import Masked

_LEVELS, _AGREEING = 3, 0.7
_CLASSES = {
    "0": "0-9",
    "\x01": "A-Z",
    "\x02": "a-z",
    "\x03": "0-9a-f",
    "\x04": "0-9A-F",
    "\x05": "0-9a-z",
    "\x06": "0-9A-Z",
    "\x07": "0-9A-Za-z",
}
"""By the character that stands for each in an outline."""
_UUID = "[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}"
_KNOWN = {
    r"^[0a-f]{8}(-[0a-f]{4}){3}-[0a-f]{12}$": _UUID,
    r"^[0A-F]{8}(-[0A-F]{4}){3}-[0A-F]{12}$": _UUID.upper(),
    r"^[^@\s]+@[^@\s]+\.[A-Za-z]+$": r"[a-z]{10}@example\.org",
    r"^0{1,3}(\.0{1,3}){3}$": r"10\.1[0-9]{2}\.1[0-9]{2}\.1[0-9]{2}",
}
"""Kinds whose characters are not free. No address that is made up is anybody's."""
_LIKELY = r"^([!-~]*[0@][!-~]*|[ -`]*0[ -`]*|[A-Za-z]+ 0{4,}|[A-Z]{5,})$"
_SHORTEST, _LONGEST = 4, 128
_MIXED = r"(0[A-Za-z]+0.*){2}|[a-z][A-Z]+[a-z]"


def _by_alphabet(masks: pa.Array) -> pa.Array:
    """A word that leads, as in `cus_`, is kept."""
    parts = pc.extract_regex(masks, r"^(?P<head>[A-Za-z]{2,8}[-_]|0x)?(?P<rest>.*)$")
    head, rest = parts.field("head"), parts.field("rest")
    found = widest = pc.replace_substring_regex(rest, "[0A-Za-z]", "\x07")
    for sign, others in zip("\x06\x05\x04\x03", ("a-z", "A-Z", "G-Za-z", "g-zA-Z"), strict=True):
        is_wider = pc.match_substring_regex(rest, f"[{others}]")
        found = pc.if_else(is_wider, found, pc.replace_substring(widest, "\x07", sign))
    return pc.binary_join_element_wise(head, found, "")


def outlines(masked: Masked, among: np.ndarray) -> tuple[np.ndarray, pa.Array, np.ndarray]:
    """Which of the rows `among` have an outline; some outlines; and each such row's place in them.

    An outline starts with its level, and follows from its own cell alone.
    """
    lengths = np.diff(masked.offsets)
    rows = np.flatnonzero(among & (lengths >= _SHORTEST) & (lengths <= _LONGEST))
    used, places = np.unique(masked.mask_of[rows], return_inverse=True)
    masks = masked.masks.take(used)
    likely = pc.match_substring_regex(masks, _LIKELY).to_numpy(zero_copy_only=False)
    if not likely.any():
        return rows[:0], masks[:0], rows[:0]
    rows, places = rows[likely[places]], (np.cumsum(likely) - 1)[places[likely[places]]]
    masks, known = masks.filter(likely), np.full(likely.sum(), -1)
    for number, kind in enumerate(_KNOWN):
        known[pc.match_substring_regex(masks, kind).to_numpy(zero_copy_only=False)] = number
    free = masks.filter(known < 0)
    cases = pc.replace_substring_regex(
        pc.replace_substring_regex(free, "[A-Z]", "\x01"), "[a-z]", "\x02"
    )
    levels = [free, cases, _by_alphabet(free), pa.array(_KNOWN.values())]
    texts = [pc.binary_join_element_wise(str(n), own, "") for n, own in enumerate(levels)]

    sums = np.append(0, np.cumsum(masked.data, dtype=np.int64))[masked.offsets]
    level, among_free = np.diff(sums)[rows] % _LEVELS, (np.cumsum(known < 0) - 1)[places]
    is_mixed = np.append(pc.match_substring_regex(free, _MIXED).to_numpy(zero_copy_only=False), 0)
    level[is_mixed[among_free] > 0] = _LEVELS - 1
    own = np.where(
        known[places] < 0, level * len(free) + among_free, _LEVELS * len(free) + known[places]
    )
    return rows, pa.concat_arrays(texts), own


def _position(signs: set[str]) -> str:
    if len(signs) > 1:
        return f"[{''.join(sorted(signs))}]"
    (sign,) = signs
    return f"[{_CLASSES[sign]}]" if sign in _CLASSES else literal(sign)


def literal(text: str) -> str:
    return re.sub(r"([\\.^$*+?{}\[\]|()])", r"\\\1", text)


def pattern_of(counts: Mapping[str, int]) -> str | None:
    """From the noisy counts of a column's outlines."""
    levels = [{t[1:]: n for t, n in counts.items() if t[0] == str(i)} for i in range(_LEVELS + 1)]
    *totals, known = (sum(own.values()) for own in levels)
    if not counts or known > sum(totals):
        return max(levels[-1], key=levels[-1].__getitem__, default=None)
    own = next(own for own, n in zip(levels, totals, strict=False) if n >= _AGREEING * max(totals))
    commonest = max(own, key=own.__getitem__)
    alike = [
        text for text in own if re.sub("[A-Za-z]", "a", text) == re.sub("[A-Za-z]", "a", commonest)
    ]
    positions = (_position({*signs}) for signs in zip(*alike, strict=True))
    runs = ((text, len([*run])) for text, run in itertools.groupby(positions))
    pattern = "".join(
        f"{text}{{{n}}}" if text[0] == "[" and n > 1 else text * n for text, n in runs
    )
    return pattern if re.search(r"(?<!\\)\[", pattern) else None
