"""A column's type, values and bins, read from public cells. Nothing here is noised."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from dpbeam.algorithms.discovery.quantities import with_exact_binnings
from dpbeam.descriptors import storage
from dpbeam.descriptors.column_spec import ColumnSpec
from dpbeam.descriptors.columns.base import MAX_VALUES, Column
from dpbeam.descriptors.columns.category import UNKNOWN, place_in
from dpbeam.descriptors.evidence import Evidence
from dpbeam.descriptors.header import Field, Header
from dpbeam.descriptors.identifiers import FEW_VALUES, suspects
from dpbeam.descriptors.parsing.cells import Cells
from dpbeam.descriptors.profile import ColumnProfile
from dpbeam.descriptors.schema import Schema
from dpbeam.privacy.bounding import DistinctCells

_RARE_SHARE = 0.001
"""A rarer spelling or word is taken for a slip, and settles no type."""
_MOST_DISTINCT, _MOST_UNREADABLE, _FEW_ROWS = 0.5, 0.2, 20


def noun_of(column: Column) -> str:
    return column.binned.noun if column.binned else "category"


@dataclass(frozen=True)
class PublicColumn:
    profile: ColumnProfile
    column: Column
    """The weights of its pieces are in public rows."""
    shapes: frozenset[str] | None
    """The spellings of its cells, if those must be learnt."""
    rows: int

    def misfits(self, cells: Cells) -> np.ndarray:
        """The cells that have a value or a spelling that the public ones lack."""
        column, spec = self.column, self.profile.spec
        misfits = np.isin(column.encode(cells.texts)[0], [*column.attributes[0].lost])
        if not (binned := column.binned):
            return misfits
        points = binned.points_of(binned.amounts_in(cells))
        points = np.clip(points, *(-np.inf if spec.min is None else spec.min, spec.max))
        lows, highs, _ = np.array(binned.binning.pieces).T
        pieces = np.searchsorted(lows[1:], points, side="right")
        misfits |= (points < lows[pieces]) | (points > highs[pieces])
        if self.shapes is not None:
            shapes, places = self.profile.shapes_in(cells)
            is_new = np.array([own.to_text() not in self.shapes for own in shapes])
            misfits |= is_new[places] & np.isfinite(points)
        return misfits

    def scaled(self, rows: int) -> Column:
        """For a table of so many."""
        if not (binned := self.column.binned):
            return self.column
        factor = max(rows, self.rows) / self.rows
        return binned.with_binnings(
            [
                replace(own, pieces=tuple((a, b, round(w * factor, 3)) for a, b, w in own.pieces))
                for own in binned.binnings
            ]
        )


def identifies(field: Field, texts: list[str]) -> bool:
    """Whether a column with these values looks as if it names people."""
    cells = Cells(pa.array(texts, pa.string()))
    found = suspects(Header((field,)), Schema())
    return any(own.named or own.identifying(cells).sum() > FEW_VALUES for own in found)


def _commonest(cells: Cells, counts: np.ndarray, among: np.ndarray) -> dict[str, int]:
    values: Counter[str] = Counter()
    for text, count in zip(cells.texts.filter(among).to_pylist(), counts[among], strict=True):
        values[text] += int(count)
    # In an earlier release, that label stands for the values that were not found.
    ranked = (pair for pair in values.items() if pair[0].rstrip("*") != UNKNOWN)
    return dict(sorted(ranked, key=lambda pair: (-pair[1], pair[0]))[:MAX_VALUES])


def public_column(
    profile: ColumnProfile,
    distinct: DistinctCells,
    theirs: Field,
    separator: str | None,
    warn: Callable[[str], None],
    *,
    orders_rows: bool = False,
) -> PublicColumn | None:
    """None if the cells are blank, are ids or free text, or are of another type than `profile`."""
    cells, counts, name = distinct.cells, distinct.counts, profile.field.name
    filled = int(counts[~cells.blank].sum())
    values = _commonest(cells, counts, profile.may_be_values(cells) & (counts > 0))
    if not filled or (not profile.typed_by_user and identifies(profile.field, list(values))):
        return None
    shapes, least = profile.count_shapes(cells, counts), _RARE_SHARE * filled
    common = [{text: n for text, n in own.items() if n >= least} for own in (shapes, values)]

    def typed(profile: ColumnProfile, found: dict[str, int] = common[1]) -> Column:
        evidence = Evidence(profile, separator, common[0], found)
        if orders_rows:
            evidence.as_order()
        return evidence.column()

    column, plain = typed(profile), typed(ColumnProfile.about(Field(name), ColumnSpec()))
    if binned := column.binned:
        markers = (*profile.spec.missing, *profile.spec.markers)
        is_plain = place_in(cells.texts, markers) < 0
        amounts = profile.quantity(cells, binned.extents[0].reading)
        unread = (
            counts[np.isnan(amounts) & ~cells.blank & is_plain].sum() > _MOST_UNREADABLE * filled
        )
        if noun_of(plain) != noun_of(column) and unread:
            stored = "" if storage.is_text(theirs.stored) else f" (stored as {theirs.stored})"
            warn(disagreement(name, noun_of(plain) + stored, noun_of(column)))
            return None
        column = with_exact_binnings(profile, binned, cells, counts)
        if not column.binnings[0]:
            return None
    elif profile.needs_values:
        if (filled >= _FEW_ROWS and len(values) > _MOST_DISTINCT * filled) or not values:
            return None
        column = typed(replace(profile, spec=replace(profile.spec, type="category")), values)
    is_spelt = profile.needs_shapes and storage.is_text(profile.field.stored)
    return PublicColumn(profile, column, frozenset(shapes) if is_spelt else None, int(counts.sum()))


def disagreement(name: str, public: str, private: str) -> str:
    return (
        f"The types of {name!r} disagree: it is a {public} in the public data, and a {private} "
        "here. So the public data was not used for it. If they are one thing, recode that."
    )
