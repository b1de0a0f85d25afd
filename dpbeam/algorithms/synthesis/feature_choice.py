"""Chooses the features whose second moments are measured. It rests on noisy counts alone."""

import itertools
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.cluster import hierarchy

from dpbeam.algorithms.discovery.binning import skewness
from dpbeam.algorithms.formulas import Factor, Formula
from dpbeam.algorithms.table.compression import Compression
from dpbeam.descriptors.columns.base import Column
from dpbeam.descriptors.draft import Draft
from dpbeam.descriptors.expressions import Call, Expression, Operation, names_in, spelled
from dpbeam.descriptors.features import Feature, FeatureMap
from dpbeam.descriptors.lookups import Lookup
from dpbeam.descriptors.profile import DEFAULT_BINS
from dpbeam.descriptors.rules import Derived, Near
from dpbeam.privacy.hashing import firsts

_SKEWED, _LEAST_LOGGED_VALUES = 1.3, 12
_COMMON, _MOST_LEVELS, _NAMED, _MOST_NAMED_LEVELS = 0.015, 6, 0.005, 15
"""A value gets an indicator if it has this share of the rows, or that one in a formula."""
RADIUS = 1.5
"""A row's squared norm is clipped to about this many times its mean, or to one of these."""
_RADII = (1.0, 1.4, 2.0, 3.0, 5.0)
_SHRINKING = (0.0, 0.2, 0.4)
"""A feature is shrunk by its `_heaviness` to one of these powers."""
_KNEE, _FURTHEST_KNEE = 3.5, 20.0
_MISFIT = 0.05
"""The error in a correlation, if the clip were to leave all of it to the model."""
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
        if column.name not in (*descriptor.setters, *descriptor.inherited)
        if "`" not in column.name
        if "\x1f" not in column.name or column.name in gaps
    ]


def _of_bands(lookup: Lookup, is_amount: bool) -> Iterator[Feature]:
    """The amount of a number's band, or indicators of its bands but the first."""
    (source,) = lookup.sources
    known = [place for place, key in enumerate(lookup.keys) if key < len(source.lows)]
    lows, codes = np.array(source.lows)[np.array(lookup.keys)[known]], np.array(lookup.codes)[known]
    amounts = np.nan_to_num(np.array(lookup.lows, float)[known])
    others = np.unique(codes)[1 : _MOST_LEVELS + 1]
    for levels in [amounts] if is_amount else (1.0 * (codes == code) for code in others):
        starts = firsts(levels)
        cuts, own = (tuple(values[starts].tolist()) for values in (lows, levels))
        yield Feature(spelled(source.column), (), cuts[1:], own)


def worked_out_features(compression: Compression, amounts: Collection[str]) -> Iterator[Feature]:
    """For the columns that rules work out of these, other than by sums: a band, or a ratio."""
    descriptor = compression.descriptor
    for target, (text, setter) in descriptor.setters.items():
        column, lookup = descriptor.by_name[target], descriptor.lookups.get(text)
        are_numbers = all(descriptor.by_name[name].seconds is None for name in setter.columns)
        if not (are_numbers and {*setter.columns[1:]} <= {*amounts}):
            continue
        if isinstance(setter, Derived):
            yield from [Feature(spelled(setter.right))] * (not setter.is_sum)
        elif (
            lookup and len(lookup.sources) == 1 and lookup.keys[:1] < (len(lookup.sources[0].lows),)
        ):
            yield from _of_bands(lookup, is_quantity(column)) if lookup.keys else ()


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


def _standardised(features: Sequence[Feature], rows: Draft) -> FeatureMap:
    """By rows of the model. A feature that is constant there is left out."""
    found = {}
    for feature in features:
        values = feature.of(rows)
        values = values[np.abs(values) < 1e100]
        if len(values) and values.std() > 1e-9 * abs(values.mean()):
            found[feature] = values.mean(), values.std()
    centres, scales = np.array([*found.values()]).reshape(-1, 2).T
    knees = np.full(len(found), _FURTHEST_KNEE)
    return FeatureMap(tuple(found), centres, scales, np.eye(len(found)), 0, knees)


def _power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    values, axes = np.linalg.eigh(matrix)
    return axes * values.clip(_RIDGE) ** exponent @ axes.T


def _heaviness(lines: np.ndarray) -> np.ndarray:
    """Each one's kurtosis, over that of a normal distribution, or 1."""
    squares = np.square(lines, dtype=float)
    return (np.square(squares).mean(axis=1) / (3 * squares.mean(axis=1) ** 2 + 1e-30)).clip(1)


def _clipping(
    space: FeatureMap, radius: float, power: float, noise: float, rows: Draft
) -> tuple[float, FeatureMap]:
    """About the error that it leaves in a correlation, and the map itself."""
    lines = space.standardised(rows)
    among = space.products(lines)
    root = _power(among + _RIDGE * np.eye(len(lines)), 0.5)
    shrinking = _heaviness(np.linalg.solve(root, lines)) ** power
    whitening = _power(root * shrinking**2 @ root, -0.5).round(4)
    length = np.trace(whitening @ among @ whitening) + 1
    space = replace(space, whitening=whitening, radius=math.sqrt(radius * length))
    kept = space.products(np.linalg.solve(whitening, space.clipped(lines)[:-1])).diagonal()
    of_noise = noise * radius * length / (RADIUS * (len(lines) + 1)) / kept.clip(1e-3)
    of_noise *= shrinking * np.sqrt(among.diagonal()) * shrinking.mean()
    has_tail = np.array([own.formula != "1" for own in space.features])
    return np.hypot(of_noise, _MISFIT * (1 - kept) * has_tail).mean(), space


def feature_map(features: Sequence[Feature], rows: Draft, noise: float) -> FeatureMap:
    """Standardised, whitened and clipped by rows of the model.

    `noise` is that on a correlation at the usual radius. A wider radius adds to it, and a narrower
    one leaves more of a heavy tail to the model, which has it partly wrong. A feature with such a
    tail may also be shrunk, which spares its far rows and adds only to its own noise.
    """
    plain = _standardised(features, rows)
    if not plain.features:
        return plain
    heaviness, choices = _heaviness(plain.standardised(rows)), []
    for radius, power in itertools.product(_RADII, _SHRINKING):
        knees = (_KNEE * radius * heaviness**power).clip(max=_FURTHEST_KNEE).round(2)
        choices.append(_clipping(replace(plain, knees=knees), radius, power, noise, rows))
    return min(choices, key=lambda own: own[0])[1]


def in_blocks(features: Sequence[Feature], rows: Draft, count: int) -> list[list[Feature]]:
    """About so many of like size. Columns that the model ties together share one."""
    if count == 1 or len((space := _standardised(features, rows)).features) < 2:
        return [list(features)]
    apart = 1 - np.abs(space.products(space.standardised(rows))).clip(max=1)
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
