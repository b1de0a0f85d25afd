"""Chooses the features whose second moments are measured. It rests on noisy counts alone."""

import itertools
import math
from collections.abc import Collection, Iterable, Sequence

import numpy as np
from scipy.cluster import hierarchy

from dpbeam.algorithms.discovery.binning import skewness
from dpbeam.algorithms.formulas import Factor, Formula
from dpbeam.algorithms.table.compression import Compression
from dpbeam.descriptors.columns.base import Column
from dpbeam.descriptors.draft import Draft
from dpbeam.descriptors.expressions import Call, Expression, Operation, names_in, spelled
from dpbeam.descriptors.features import UNIT, Feature, FeatureMap
from dpbeam.descriptors.profile import DEFAULT_BINS
from dpbeam.descriptors.rules import Near

_SKEWED, _LEAST_LOGGED_VALUES = 1.3, 12
_COMMON, _MOST_LEVELS, _NAMED, _MOST_NAMED_LEVELS = 0.015, 6, 0.005, 15
"""A value gets an indicator if it has this share of the rows, or that one in a formula."""
RADIUS = 1.5
"""A row's squared norm is clipped to this many times its mean."""
_RIDGE = 0.002


def code_counts(compression: Compression, name: str) -> np.ndarray:
    merge = compression.merges[name]
    return merge.spread(merge.counts.clip(0), 0)


def is_quantity(column: Column) -> bool:
    """A long list of numbers is taken for codes, and a time of day has no straight line."""
    if not (binned := column.binned) or binned.period:
        return False
    return 1 < len(binned.binning.pieces) <= (DEFAULT_BINS if binned.listed else math.inf)


def movable_codes(column: Column, counts: np.ndarray) -> np.ndarray | None:
    """Which codes lie in order: a number's bins, or a category's two answers."""
    codes = np.arange(len(counts))
    if is_quantity(column):
        return (
            codes < len(column.binnings[0]) if column.binned and column.binned.is_number else None
        )
    answers = (
        column.has_value(codes) & (counts > _NAMED * counts.sum()) if column.values else codes < 0
    )
    return answers if answers.sum() == 2 else None


def _indicators(name: str, counts: np.ndarray, least: float, most: int) -> list[Feature]:
    """The commonest value has none."""
    codes = np.argsort(-counts, kind="stable")[1 : most + 1].tolist()
    return [Feature(codes=((name, c),)) for c in codes if counts[c] > least * counts.sum()]


def usual_features(compression: Compression, name: str) -> list[Feature]:
    """A quantity, with its logarithm if it is skewed; or a category's common values."""
    column, counts = compression.descriptor.by_name[name], code_counts(compression, name)
    if not ((binned := column.binned) and is_quantity(column)):
        return _indicators(name, counts, _COMMON, _MOST_LEVELS) if len(counts) < 200 else []
    lows, highs, weights = binned.pieces
    if max(-lows[0], highs[-1]) > 1e100:
        return []
    can_log = binned.is_number and lows[0] >= 0 and len(lows) >= _LEAST_LOGGED_VALUES
    if not (can_log and skewness(lows, highs, weights) > _SKEWED):
        return [Feature(spelled(name))]
    usual = float(f"{np.average(lows, weights=weights + 1e-9) / 10:.1g}")
    shifted = name if lows[0] > 0 else Operation("+", name, max(binned.step, min(usual, 1.0)))
    return [Feature(spelled(Call("log", (shifted,)))), Feature(spelled(name))]


def usable_columns(compression: Compression) -> list[str]:
    """Those that the model draws, and that no rule then works out."""
    descriptor = compression.descriptor
    gaps = {gap.column.name for gap in descriptor.gaps}
    return [
        column.name
        for column in descriptor.columns
        if column.attributes and not column.attributes[0].alone
        if column.name not in descriptor.setters and "`" not in column.name
        if "\x1f" not in column.name or column.name in gaps
    ]


def _of_factor(compression: Compression, factor: Factor) -> list[Feature]:
    names, columns = list(names_in(factor.expression)), compression.descriptor.by_name
    are_amounts = all(is_quantity(columns[name]) for name in names)
    if are_amounts and not (factor.is_category or factor.test):
        return [Feature(spelled(factor.expression))]
    if isinstance(name := factor.expression, str) and not (factor.test and are_amounts):
        return _indicators(name, code_counts(compression, name), _NAMED, _MOST_NAMED_LEVELS)
    return [Feature(spelled(name)) for name in names if is_quantity(columns[name])]


def _product(parts: Iterable[Feature]) -> Feature:
    product: Expression = 1.0
    codes: tuple[tuple[str, int], ...] = ()
    for part in parts:
        codes += part.codes
        if part.expression != 1.0:
            product = (
                part.expression if product == 1.0 else Operation("*", product, part.expression)
            )
    return Feature(spelled(product), codes)


def formula_features(compression: Compression, formula: Formula) -> list[Feature]:
    """Its own terms. A column that a rule works out is stood for by that rule's inputs."""
    usable, features = usable_columns(compression), list[Feature]()
    for term in filter(None, [(formula.response,), *formula.terms]):
        names = [name for factor in term for name in names_in(factor.expression)]
        if set(names) <= set(usable):
            lists = [_of_factor(compression, factor) for factor in term]
            features += map(
                _product, itertools.islice(itertools.product(*lists), 2 * _MOST_NAMED_LEVELS)
            )
        else:
            inputs = (n for n in compression.descriptor.inputs_of(names) if n in usable)
            features += (own for name in inputs for own in usual_features(compression, name))
    return list(dict.fromkeys(features))


def feature_map(features: Sequence[Feature], rows: Draft) -> FeatureMap:
    """Standardised and whitened by rows of the model. One that is constant there is left out."""
    found = {}
    for feature in features:
        values = feature.of(rows)
        if len(values := values[np.abs(values) < 1e100]) and values.std() > 1e-9 * abs(
            values.mean()
        ):
            found[feature] = values.mean(), values.std()
    centres, scales = np.array([*found.values()]).reshape(-1, 2).T
    plain = FeatureMap(tuple(found), centres, scales, np.eye(len(found)), 0)
    if not found:
        return plain
    lines = plain.standardised(rows).astype(float)
    variances, axes = np.linalg.eigh(lines @ lines.T / (rows.rows * UNIT**2))
    whitening = (axes / np.sqrt(variances.clip(0) + _RIDGE) @ axes.T).round(4)
    return FeatureMap(
        plain.features, centres, scales, whitening, math.sqrt(RADIUS * (len(found) + 1))
    )


def in_blocks(features: Sequence[Feature], rows: Draft, count: int) -> list[list[Feature]]:
    """About so many of like size. Columns that the model ties together share one."""
    if count == 1 or len((space := feature_map(features, rows)).features) < 2:
        return [list(features)]
    lines = space.standardised(rows).astype(float)
    apart = 1 - np.abs(lines @ lines.T / (rows.rows * UNIT**2)).clip(max=1)
    tree = hierarchy.linkage(apart[np.triu_indices(len(apart), 1)], "average")
    blocks: dict[str, int] = {}
    for rank, place in enumerate(hierarchy.leaves_list(tree)):
        blocks.setdefault(space.features[place].columns[0], rank * count // len(apart))
    return [[f for f in space.features if blocks[f.columns[0]] == block] for block in range(count)]


def can_move(
    features: Iterable[Feature], compression: Compression, settled: Collection[str]
) -> dict[str, np.ndarray]:
    """The columns that can move against some other of these features, and their codes that do."""
    columns, found = {feature.columns for feature in features}, dict[str, np.ndarray]()
    rules = compression.descriptor.rules
    settled = {*settled, *(rule.columns[0] for rule in rules if isinstance(rule, Near))}
    for name, *others in sorted(columns):
        if not others and name not in settled and any(name not in own for own in columns):
            codes = movable_codes(
                compression.descriptor.by_name[name], code_counts(compression, name)
            )
            found |= {} if codes is None else {name: codes}
    return found
