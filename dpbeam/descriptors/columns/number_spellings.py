"""How a column spells its numbers, and whether they are codes. This is post-processing."""

import re
from collections import Counter
from dataclasses import fields, replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from dpbeam.descriptors.columns.base import MAX_LISTED, vote
from dpbeam.descriptors.header import assumed_mark
from dpbeam.descriptors.parsing.cells import NUMERALS, Cells, Marks, Shape
from dpbeam.descriptors.parsing.numbers import FREE, NumberSpelling, Unit, spell_numbers

if TYPE_CHECKING:
    from dpbeam.descriptors.evidence import Evidence

MEASURES = re.compile(
    "amount|balance|cost|distance|duration|fare|fee|gain|height|income|length|loss|mile|minute|pay"
    "|price|rent|salary|second|size|time|total|wage|weight",
    re.IGNORECASE,
)
"""The distances of a few routes look just like codes. Only the name tells them apart."""
_SPELT_APART = re.compile(r"-?(0|1|9+)|1 ?[^0-9.,]+")
"""Values that often have a spelling of their own, as in `0` beside `$4.99`, or in `1 day`."""
_FLAGS = ("plus_sign", "bare_point")
_MOSTLY, _STRAY_SHARE, _FEW_WORDS = 0.75, 0.02, 3
_FEW_FOUND, _HALF_FOUND, _ALL_FOUND = 0.1, 0.5, 0.9

Shapes = list[tuple[Shape, Marks, int]]


def has_measures(evidence: "Evidence") -> bool:
    """Whether its cells with a unit are numbers. A few that are all alike, as `10+`, are a word."""
    rows, spec = evidence.rows("measure"), evidence.spec
    words = [n for text, n in evidence.values.items() if evidence.shape_of[text].kind == "measure"]
    are_words = len(words) <= _FEW_WORDS and sum(words) > _MOSTLY * rows
    return bool(spec.prefix or spec.suffix or spec.units or (rows and not are_words))


def _decimal_mark(evidence: "Evidence") -> str:
    shapes = evidence.of_kind(*NUMERALS)
    point = sum(count for shape, count in shapes if shape.point)
    comma = sum(count for shape, count in shapes if shape.comma)
    if point != comma:
        return "." if point > comma else ","
    mark = assumed_mark(evidence.separator)
    # Beside many numbers with no mark, one that always has three digits after it is of thousands.
    bare = sum(count for shape, count in shapes if shape.point == shape.comma)
    bare -= sum(n for text, n in evidence.values.items() if _SPELT_APART.fullmatch(text))
    if bare > _FEW_FOUND * point and any(s.point != s.comma for s, _ in shapes):
        mark = "." if any(s.point and s.point.thousands_mark for s, _ in shapes) else ","
    both = [s.point if mark == "." else s.comma for s, _ in shapes if s.point != s.comma]
    if grouped := next(
        (marks.thousands_mark for marks in both if marks and marks.thousands_mark), ""
    ):
        evidence.warn(
            f"Column {evidence.profile.field.name!r} has numbers like 1{grouped}234, which were "
            f"read as thousands. If they are decimals, declare decimal_mark: '{grouped}'."
        )
    return mark


def _is_padded(shapes: Shapes) -> bool:
    """Whether their decimals are filled up with zeros."""
    written = {marks.decimals_written for _, marks, _ in shapes}
    is_fixed = len(written) == 1 and 2 <= min(written) < FREE
    return is_fixed or any(m.decimals_needed < m.decimals_written for _, m, _ in shapes)


def _set_apart(evidence: "Evidence", shapes: Shapes) -> tuple[Shapes, tuple[str, ...]]:
    """The shapes of the column's own spelling, and the values that have another."""
    texts, rows = [*filter(_SPELT_APART.fullmatch, evidence.values)], Counter[Shape]()
    for text in texts:
        rows[evidence.shape_of[text]] += evidence.values[text]
    if not (rest := [own for own in shapes if rows[own[0]] < _MOSTLY * own[2]]):
        return shapes, ()
    units, fewest = {(s.prefix, s.suffix) for s, _, _ in rest}, min(m[1] for _, m, _ in rest)
    is_wide = any(shape.width for shape, _, _ in rest)
    apart = {
        shape
        for shape, marks, _ in shapes
        if (shape.prefix, shape.suffix) not in units
        or (marks.decimals_written == 0 < fewest and _is_padded(rest))
    }
    literals = (t for t in texts if evidence.shape_of[t] in apart or (is_wide and t == "0"))
    return [own for own in shapes if own[0] not in apart], tuple(literals)


def _units(shapes: Shapes) -> list[Unit]:
    """Without those that few cells have."""
    sizes, totals = Counter[tuple[str, str, int]](), Counter[tuple[str, str]]()
    for shape, _, count in shapes:
        sizes[shape.prefix, shape.suffix, shape.digits] += count
        totals[shape.prefix, shape.suffix] += count
    usual = [own for own, n in totals.most_common() if n >= _STRAY_SHARE * totals.total()]
    if len(usual) < 2:
        return [Unit(*own) for own in usual]
    shares = ((own, round(count / totals.total(), 4)) for own, count in sizes.most_common())
    return [Unit(*own, share) for own, share in shares if own[:2] in usual and share]


def spelling_of(evidence: "Evidence") -> NumberSpelling:
    """What the schema declares, and for the rest what the cells show."""
    spec = evidence.spec
    mark = spec.decimal_mark or _decimal_mark(evidence)
    numerals = evidence.of_kind(*(NUMERALS if has_measures(evidence) else ("number",)))
    read = ((s, s.point if mark == "." else s.comma, n) for s, n in numerals)
    shapes, literals = _set_apart(evidence, [(s, marks, n) for s, marks, n in read if marks])
    needed = max((m.decimals_needed for _, m, _ in shapes), default=0 if evidence.shapes else FREE)
    fractions = [own for own in shapes if own[1].decimals_written]
    bare_whole = len(fractions) < len(shapes) and _is_padded(fractions)
    bare_whole &= len({marks.decimals_written for _, marks, _ in fractions}) == 1
    bare_whole &= all(marks.decimals_needed for _, marks, _ in fractions)
    written = (
        min(m.decimals_written, FREE - 1) for _, m, _ in (fractions if bare_whole else shapes)
    )
    units = _units(shapes) or [Unit()]
    styles = {style for shape, _, _ in shapes for style in shape.styles}
    negatives = ((own, n) for s, _, n in shapes for own in s.styles if own not in _FLAGS)
    learnt = NumberSpelling(
        decimals=None if needed == FREE else needed,
        min_decimals=min(written, default=spec.decimals or 0),
        decimal_mark=mark,
        thousands_mark=vote(((m.thousands_mark, n) for _, m, n in shapes if m.thousands_mark), ""),
        prefix=units[0].prefix,
        suffix=units[0].suffix,
        width=vote(((s.width, n) for s, _, n in shapes if s.width), 0),
        negative=vote(negatives, "minus"),  # type: ignore[arg-type]
        plus_sign="plus_sign" in styles,
        bare_point="bare_point" in styles,
        bare_whole=bare_whole,
        units=tuple(units) if len(units) > 1 else (),
        literals=literals,
    )
    names = (field.name for field in fields(learnt))
    declared = {name: getattr(spec, name) for name in names if getattr(spec, name) is not None}
    if declared.keys() & {"prefix", "suffix", "width", "min_decimals"}:
        declared = {"units": (), "literals": (), "bare_whole": False} | declared
    if spec.type == "integer":
        declared["min_decimals"] = 0
    return replace(learnt, **declared)


def fits(shape: Shape, spelling: NumberSpelling) -> bool:
    """Whether a cell of this shape is a number with one of these units."""
    units = {own[:2] for own in spelling.units} or {(spelling.prefix, spelling.suffix)}
    return shape.kind in NUMERALS and (shape.prefix, shape.suffix) in units


def _found(evidence: "Evidence") -> tuple[dict[str, int], float]:
    """The numbers among its common values, and their share of all its numbers."""
    numerals = {t: n for t, n in evidence.values.items() if evidence.shape_of[t].kind in NUMERALS}
    return numerals, sum(numerals.values()) / max(evidence.rows(*NUMERALS), 1)


def are_labels(evidence: "Evidence", spelling: NumberSpelling) -> bool:
    """Whether a few texts with several units make up the column, as `<5K` and `10K` may."""
    is_lettered = any(own.suffix.isupper() for own in spelling.units)
    return bool(spelling.units) and _found(evidence)[1] > (
        _HALF_FOUND if is_lettered else _ALL_FOUND
    )


def why_codes(evidence: "Evidence", spelling: NumberSpelling) -> str | None:
    """An example of what numbers would lose, if the common values are better kept as texts."""
    if spelling.units:
        return None
    numerals, found = _found(evidence)
    texts = [t for t in numerals if re.fullmatch(r"[0-9]+([.,][0-9]+)?", t)]
    texts = [text for text in texts if text not in spelling.literals]
    amounts = Cells(pa.array(texts, pa.string())).quantity(spelling.decimal_mark)
    spelt = spell_numbers(np.nan_to_num(amounts), spelling).to_pylist()
    changed = {
        text: own
        for text, own in zip(texts, spelt, strict=True)
        if text != own and text.strip("0.,") == own.strip("0.,")
    }
    if not changed or found < _FEW_FOUND:
        return None
    twins = sum(own in numerals for own in changed.values())
    is_short = len(numerals) <= MAX_LISTED and found > _HALF_FOUND
    # Two exports of one quantity, run together, have most values in both spellings.
    is_quantity = MEASURES.search(evidence.profile.field.name) or 2 * twins > len(changed)
    if is_quantity and not is_short:
        return None
    return "{!r} would become {!r}".format(*next(iter(changed.items())))
