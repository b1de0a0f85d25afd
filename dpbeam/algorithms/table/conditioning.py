"""A model given some columns' values. Nothing is rejected: the model itself is changed, exactly."""

import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from dpbeam.algorithms.pgm.model import IMPOSSIBLE, GraphicalModel
from dpbeam.algorithms.table.model import TableModel
from dpbeam.descriptors import storage
from dpbeam.descriptors.columns.base import MISSING_MARKERS, Column
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.draft import Draft
from dpbeam.descriptors.rule_checking import breaks
from dpbeam.descriptors.rules import Test
from dpbeam.errors import UserError

Where: TypeAlias = Mapping[str, Any]
"""A value for each of some columns, or a list of values of which any will do. None is missing."""
Texts: TypeAlias = list[str | None]
_LEAST_CHANCE, _MOST_ROWS = 1e-12, 100_000


def _text_of(value: Any, column: Column) -> str | None:
    """As a cell of the column would be read. None for any kind of missing value."""
    value = value.as_py() if isinstance(value, pa.Scalar) else value
    try:
        cells = pa.array([value], from_pandas=True)
    except (pa.ArrowException, OverflowError, ValueError):
        return None if str(value) == "NaT" else str(value)
    if cells.null_count or column.stored is None or isinstance(value, str):
        return (
            None
            if cells.null_count
            else str(value).lower()
            if isinstance(value, bool)
            else str(value)
        )
    if pa.types.is_duration(cells.type) and pa.types.is_duration(column.stored):
        cells = cells.cast(column.stored, safe=False)
    texts, places = storage.distinct_cells(cells, trim=False)
    return texts[places[0]].as_py()


def texts_of(column: Column, wanted: Any) -> Texts:
    """Any spelling of a missing value stands for them all, unless the column has that very text."""
    is_one = isinstance(wanted, str | bytes) or getattr(wanted, "ndim", 1) == 0
    items = list(wanted) if isinstance(wanted, Iterable) and not is_one else [wanted]
    if not items:
        raise UserError(f"No value is given for {column.name!r}. Give at least one.")
    own, texts = {*column.labels()}, Texts()
    for text in (_text_of(item, column) for item in items):
        is_missing = not text or (text.lower() in MISSING_MARKERS and text not in own)
        texts += (column.missing_texts or [text or None]) if is_missing else [text]
    return list(dict.fromkeys(texts))


def check_possible(descriptor: DatasetDescriptor, where: Mapping[str, Texts]) -> None:
    """Refuses values that a rule forbids, in every combination."""
    for rule in descriptor.rules:
        lists = [where[name] for name in rule.columns if name in where]
        is_strict = rule.text not in descriptor.exceptions
        if (
            is_strict
            and len(lists) == len(rule.columns)
            and math.prod(map(len, lists)) < _MOST_ROWS
        ):
            cells = [
                pa.array(own, pa.string()) for own in zip(*itertools.product(*lists), strict=True)
            ]
            columns = [descriptor.by_name[name] for name in rule.columns]
            rows = Draft.read(columns, pa.record_batch(cells, list(rule.columns)))
            is_exact = not any(column.seconds == 1 for column in columns)  # it is given by day
            if is_exact and breaks(rule, rows, descriptor.lookups.get(rule.text)).all():
                raise UserError(
                    f"No row can meet the conditions on {' and '.join(map(repr, rule.columns))}: "
                    f"they break the rule {rule.text!r}. Change one."
                )


def as_test(column: Column, texts: Texts) -> Test:
    """For a column that the model lacks."""
    if (binned := column.binned) and column.seconds == 1 and not binned.period:
        days = binned.read_amounts(pa.array(texts, pa.string()))
        texts = [
            t if np.isnan(d) else f"= {binned.as_limit(d)}"
            for t, d in zip(texts, days, strict=True)
        ]
    return Test(column.name, tuple(text or "" for text in texts))


def conditioned(
    model: TableModel, column: Column, texts: Texts
) -> tuple[TableModel, Column, float]:
    """The model given `texts`, the column to decode it with, and the chance of the condition."""
    chances, column = column.given(texts)

    merges, graph = dict(model.compression.merges), model.graph
    merge, axis = merges[column.name], list(merges).index(column.name)
    likelihood = (merge.spread(np.eye(len(merge.members)), 1) * chances).sum(axis=1)
    chance = float(graph.marginal((axis,)) @ likelihood / graph.total)
    if not chance > _LEAST_CHANCE * chances.max():
        raise column.lacks(texts[0])
    # `weights` serves every group, and a code may be in two. Its ratios within each still hold.
    weights = np.where(merge.weights > 0, merge.weights, 1e-30) * chances
    merges[column.name] = replace(merge, weights=weights)
    with np.errstate(divide="ignore"):
        shift = np.log(likelihood / likelihood.max()).clip(IMPOSSIBLE)
    potentials = {**graph.potentials, (axis,): graph.potentials[axis,] + shift}
    compression = replace(
        model.compression,
        descriptor=model.compression.descriptor.with_column(column),
        merges=merges,
    )
    graph = GraphicalModel(graph.tree, potentials, graph.total * chance)
    given = (*model.given, column.name)
    return replace(model, compression=compression, graph=graph, given=given), column, chance
