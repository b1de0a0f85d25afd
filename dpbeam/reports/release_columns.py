"""The release report's pictures: each column's distribution, and the measured dependencies."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator

import numpy as np

from dpbeam.algorithms.table.model import TableModel
from dpbeam.descriptors.columns.base import Attribute, Column
from dpbeam.descriptors.columns.binning import Binning
from dpbeam.reports import pairs
from dpbeam.reports.bars import MAX_LISTED, Bar, card
from dpbeam.reports.error_bars import Count, distribution_of
from dpbeam.reports.markup import Content, joined, name, table, tag

_LISTED_FOR_BARS = 8
"""A quantity with no more bins than this is drawn as a list."""
_NARROWEST, _WIDEST_END = 1 / 70, 1 / 4
"""Of the range between the end bins. A spike would be too thin to see, and a tail too long."""
_MOST_MARGINALS = 15
_PARTS = {"time": "{}, time of day", "rows": "rows for each {}", "gap": "gap of {}"}


def title_of(attribute: str) -> str:
    column, mark, part = attribute.rpartition("\x1f")
    return _PARTS[part].format(column) if mark and part in _PARTS else attribute


def _short(count: float) -> str:
    for size, letter in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if count >= size * 0.9995:
            return f"{count / size:.3g}{letter}"
    return f"{count:.3g}" if count < 10 else f"{count:.0f}"


def _ranges(column: Column, attribute: Attribute) -> list[tuple[str, str]]:
    """The least and the greatest value of each bin."""
    if not (column.binned and (binning := _binning_of(column, attribute))):
        return []
    spell = functools.partial(column.binned.spell, attribute=column.attributes.index(attribute))
    ends = [*binning.lattice.below(np.array(binning.edges[1:])).tolist(), binning.maximum]
    return [(spell(low), spell(high)) for low, high in zip(binning.edges, ends, strict=True)]


def _binning_of(column: Column, attribute: Attribute) -> Binning:
    return column.binnings[column.attributes.index(attribute)] if column.binned else Binning()


def _widths(binning: Binning) -> list[float]:
    """In proportion to each bin's range, the narrowest 1. Bins hold like numbers of rows, so bars
    of one width would make any column look flat."""
    pieces = binning.pieces
    single = len(pieces) == len(binning) and all(low == high for low, high, _ in pieces)
    halves = np.array([*binning.edges, binning.maximum + float(binning.lattice.step or 0)]) / 2
    if single or halves[-1] <= halves[0]:
        return [1] * len(binning)
    shares = np.diff(halves) / (halves[-2] - halves[1] or halves[-1] - halves[0])
    shares[[0, -1]] = shares[[0, -1]].clip(max=_WIDEST_END)
    shares = shares.clip(_NARROWEST)
    return (shares / shares.min()).round(2).tolist()


def _labels(column: Column, attribute: Attribute) -> tuple[list[tuple[str, bool]], list[str]]:
    """Each code's label and whether it is in our words; then where each bin starts."""
    ranges: list[tuple[str, str]] = []
    if not column.binned:
        texts = list(column.values or ())
        if attribute.name.endswith("\x1frows"):
            starts = [*map(int, texts), None]
            texts = [
                f"{a} or more" if b is None else f"{a} to {b - 1}" if b - 1 > a else f"{a}"
                for a, b in itertools.pairwise(starts)
                if a is not None
            ]
    else:
        is_clock = attribute.name != column.name
        ranges = _ranges(column, attribute)
        texts = [low if low == high else f"{low} to {high}" for low, high in ranges]
        texts += [] if is_clock else column.binned.markers
    ours = ["blank"] * (column.nullable is not False) + ["any other value"] * 3
    labels = [(text, False) for text in texts] + [(text, True) for text in ours]
    return labels, [low for low, _ in ranges]


def _card(model: TableModel, column: Column, attribute: Attribute, unit: str) -> Content:
    labels, ticks = _labels(column, attribute)
    in_order = len(ticks) if ticks else attribute.name.endswith("\x1frows") * (attribute.size - 1)
    found = distribution_of(model, attribute, in_order, MAX_LISTED)

    def bar(count: Count) -> Bar:
        told = f"{count.expected:,.0f} {unit} in the model"
        if count.interval:
            told += "; {:,.0f} to {:,.0f} in the real table".format(*count.interval)
        return Bar(*labels[count.code], count.expected, told, interval=count.interval)

    ordered = [*map(bar, found.ordered)]
    listed = sorted(map(bar, found.listed), key=lambda each: -each.height)
    if len(ticks) <= _LISTED_FOR_BARS:
        ordered, listed = [], ordered + listed
    else:
        widths = _widths(_binning_of(column, attribute))
        ordered = [each._replace(width=w) for each, w in zip(ordered, widths, strict=True)]
    remark = unit
    if found.rest:
        rest = sum(count.expected for count in found.rest)
        remark = f"{unit}; {len(found.rest):,} more values hold {_short(rest)}"
    return card(title_of(attribute.name), remark, ordered, ticks, listed, "model", _short)


def cards(model: TableModel, unit: str, skipped: Collection[str] = ()) -> Iterator[Content]:
    for column in model.compression.descriptor.columns:
        for attribute in column.attributes:
            if attribute.name not in skipped:
                yield _card(model, column, attribute, unit)


def _strength(model: TableModel, pair: tuple[int, int]) -> float:
    """The model's total variation distance from independence, in this pair."""
    shares = model.graph.marginal(pair)
    shares = shares / shares.sum()
    return float(np.abs(shares - np.outer(shares.sum(1), shares.sum(0))).sum() / 2)


def dependencies(model: TableModel) -> Content:
    names = [title_of(attribute) for attribute in model.compression.merges]
    precisions: dict[tuple[int, ...], float] = defaultdict(float)
    for measured in model.measurements:
        if len(measured.clique) > 1:
            precisions[measured.clique] += measured.precision.min()
    if not precisions:
        return tag("p", "No columns were measured together, so the model holds them independent.")
    domain = model.graph.domain
    strengths: dict[tuple[int, int], float] = {}
    linked = {pair for clique in precisions for pair in itertools.combinations(clique, 2)}
    for a, b in sorted(linked):
        ends = domain.sources[a], domain.sources[b]
        strengths[ends] = max(strengths.get(ends, 0), _strength(model, (a, b)))
    titles = [*names, *(f"{names[a]} (in bands)" for a in domain.sources[domain.width :])]
    ranked = sorted(precisions, key=lambda clique: -precisions[clique])
    lines = [
        [
            joined((name(titles[axis]) for axis in clique), " × "),
            f"{model.graph.marginal(clique).size:,}",
            f"±{precisions[clique] ** -0.5:,.1f}",
        ]
        for clique in ranked[:_MOST_MARGINALS]
    ]
    notes = []
    if len(names) > pairs.MAX_NAMES:
        notes.append(f"Of {len(names):,} columns, the graph has those with the strongest links.")
    if len(ranked) > _MOST_MARGINALS:
        notes.append(
            f"These are the {_MOST_MARGINALS} most precise of {len(ranked):,} marginals. The "
            "ledger lists every one."
        )
    return [
        pairs.graph(names, strengths),
        table(["Measured together", "#Cells", "#Noise in a cell (standard deviation)"], lines),
        tag("p.note", " ".join(notes)) if notes else None,
    ]
