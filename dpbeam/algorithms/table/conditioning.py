"""A model given some columns' values. Nothing is rejected: the model itself is changed, exactly."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from dpbeam.algorithms.pgm.model import IMPOSSIBLE, GraphicalModel
from dpbeam.algorithms.table.model import TableModel
from dpbeam.descriptors.columns.base import Column
from dpbeam.errors import UserError

Where: TypeAlias = Mapping[str, Any]
"""A value for each of some columns, or a list of values of which any will do. None is a blank."""
_LEAST_CHANCE = 1e-12


def _texts(wanted: Any) -> list[str | None]:
    items = wanted if isinstance(wanted, list | tuple | set | range) else [wanted]
    texts = (str(item).lower() if isinstance(item, bool) else item for item in items)
    return list(dict.fromkeys(None if text in (None, "") else str(text) for text in texts))


def conditioned(model: TableModel, column: Column, wanted: Any) -> tuple[TableModel, Column, float]:
    """The model given `wanted`, the column to decode it with, and the chance of the condition."""
    texts = _texts(wanted)
    if not texts:
        raise UserError(f"No value is given for {column.name!r}. Give at least one.")
    chances, column = column.given(texts)

    merges, graph = dict(model.compression.merges), model.graph
    merge, axis = merges[column.name], list(merges).index(column.name)
    given = merge.spread(np.eye(len(merge.members)), 1) * chances
    likelihood = given.sum(axis=1)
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
    return TableModel(compression, graph, model.measurements), column, chance
