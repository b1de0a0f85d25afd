"""Structural zeros: the cells of a model in which every row would break a rule."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from dpbeam.algorithms.pgm.domain import Domain
from dpbeam.algorithms.pgm.estimation import Constraint
from dpbeam.algorithms.table import mending
from dpbeam.algorithms.table.compression import Compression
from dpbeam.descriptors.derivations import Gap
from dpbeam.descriptors.draft import Draft
from dpbeam.descriptors.expressions import terms_of
from dpbeam.descriptors.rule_checking import breaks, breaks_step, meets, value_of
from dpbeam.descriptors.rules import Dependency, Derived, Equation, Exclusion, FixedBy, Order, Rule

MOST_COLUMNS, _MOST_ROWS = 4, 1_000_000
_WORTH_ZEROS = 0.2
_INSIDE = 3
"""So many values are tried inside each piece of a quantity, beside its ends."""

Check = Callable[[Draft], np.ndarray]


def _examples(compression: Compression, name: str, finely: bool) -> tuple[Draft, np.ndarray]:
    """Cells that stand for all of a column's, in order of their compressed codes; and those."""
    column, merge = compression.descriptor.by_name[name], compression.merges[name]
    codes, amounts = np.concatenate(merge.members), {}
    groups = np.repeat(np.arange(len(merge.members)), [len(own) for own in merge.members])
    if (binned := column.binned) and binned.binning:
        lows, highs, _ = binned.pieces
        shares = np.random.default_rng(0).random((_INSIDE * (1 + 30 * finely), len(lows)))
        values = np.unique(
            binned.nearest_amounts(np.vstack([lows, highs, lows + shares * (highs - lows)]).ravel())
        )
        by_bin = np.split(values, np.flatnonzero(np.diff(binned.bin_of_amounts(values))) + 1)
        if not finely:
            by_bin = [own[np.unique(np.linspace(0, len(own) - 1, 4).astype(int))] for own in by_bin]
        each = [by_bin[code] if code < len(by_bin) else np.array([np.nan]) for code in codes]
        counts, amounts = [len(own) for own in each], {name: np.concatenate(each)}
        codes, groups = np.repeat(codes, counts), np.repeat(groups, counts)
    elif binned:
        amounts = {name: np.full(len(codes), np.nan)}
    return Draft(compression.descriptor.by_name, {name: codes}, amounts, len(codes)), groups


def _impossible(compression: Compression, names: Sequence[str], check: Check) -> np.ndarray | None:
    """With an axis for each of `names`. None if there are too many cells to try."""
    examples = [_examples(compression, name, len(names) == 1) for name in names]
    shape = [draft.rows for draft, _ in examples]
    if math.prod(shape) > _MOST_ROWS:
        return None
    rows = Draft(compression.descriptor.by_name, {}, {}, math.prod(shape))
    for (draft, _), places in zip(examples, np.indices(shape).reshape(len(shape), -1), strict=True):
        own = draft.take(places)
        rows.codes.update(own.codes)
        rows.amounts.update(own.amounts)
    broken = check(rows).reshape(shape)
    for axis, (_, groups) in enumerate(examples):
        broken = np.logical_and.reduceat(broken, np.flatnonzero(np.diff(groups, prepend=-1)), axis)
    return broken


def _checks(rule: Rule, compression: Compression) -> Iterator[tuple[list[str], Check]]:
    """The parts of a rule that are about columns of the model, with what breaks each."""
    descriptor = compression.descriptor
    lookup, setters = descriptor.lookups.get(rule.text), descriptor.setters
    if isinstance(rule, Exclusion):
        for tests in rule.cases:
            yield [test.column for test in tests], lambda rows, own=tests: meets(own, rows)  # type: ignore[misc]
    elif isinstance(rule, Dependency):
        is_direct = rule.target not in descriptor.finer
        if lookup and is_direct and not any(name in setters for name in rule.sources):
            if compression.merges[rule.columns[0]].apart is None:
                yield list(rule.columns), lambda rows: breaks(rule, rows, lookup)
            elif lookup.closed:
                yield list(rule.sources), lambda rows: lookup.rules_out(rows)
    elif any(name in setters for name in rule.columns):
        return
    elif isinstance(rule, Order) and len(rule.columns) > 1:
        for step in rule.steps():
            names = [term for _, term in step.terms if term != 1.0]
            if 0 < len(names) <= MOST_COLUMNS and all(isinstance(name, str) for name in names):
                yield names, lambda rows, own=step: breaks_step(own, rule, rows)  # type: ignore[misc]
    elif not isinstance(rule, Equation):
        yield list(rule.columns), lambda rows: breaks(rule, rows)


def _through_lookups(
    names: list[str], check: Check, compression: Compression
) -> tuple[list[str], Check]:
    """A test of a column that has left the model is one of the category that fixes it."""
    descriptor, fixed = compression.descriptor, []
    for name in names:
        text, setter = descriptor.setters.get(name, ("", None))
        if not (isinstance(setter, FixedBy) and compression.merges[name].apart):
            continue
        if len(setter.sources) == 1 and setter.sources[0] not in descriptor.setters:
            fixed.append((setter, descriptor.lookups[text]))

    def checked(rows: Draft) -> np.ndarray:
        listed = np.ones(rows.rows, bool)
        for rule, lookup in fixed:
            mending.apply(rule, lookup, rows)
            listed = listed & (rows.codes[rule.target] >= 0)
        return listed & check(rows)

    sources = {rule.target: rule.sources[0] for rule, _ in fixed}
    return list(dict.fromkeys(sources.get(name, name) for name in names)), checked


def _on_bands(domain: Domain, axes: list[int], impossible: np.ndarray) -> Constraint:
    """Where whole bands are impossible, the constraint takes less room on those."""
    for place, axis in enumerate(axes):
        if (view := domain.coarsest[axis]) != axis:
            coarse = impossible.take(domain.starts[view], place)
            if len(axes) > 1 and (coarse.take(domain.band_of[view], place) == impossible).all():
                axes[place], impossible = view, coarse
    return Constraint(tuple(axes), impossible)


def _of_gap(gap: Gap, compression: Compression) -> Iterator[Constraint]:
    """A row has no gap just where it lacks one of the amounts."""
    order, name = list(compression.merges), gap.column.name
    merge, lacking = compression.merges[name], {}
    is_missing = np.arange(len(merge.members)) == merge.mapping[gap.column.blank]
    if is_missing[merge.mapping[: gap.column.blank]].any():  # too few rows to have a code
        return
    for own in gap.formula.columns[1:]:
        column, members = (
            compression.descriptor.by_name[own].binned,
            compression.merges[own].members,
        )
        if column and column.is_special(np.concatenate(members)).any():
            lacking[own] = np.array([column.is_special(codes).all() for codes in members])
    cases = [{name: ~is_missing, own: absent} for own, absent in lacking.items()]
    if 0 < len(lacking) < 3:
        cases.append({name: is_missing} | {own: ~absent for own, absent in lacking.items()})
    for case in cases:
        names = sorted(case, key=order.index)
        impossible = functools.reduce(np.logical_and.outer, map(case.__getitem__, names))
        if impossible.any() and not impossible.all():
            yield _on_bands(compression.axes, [*map(order.index, names)], impossible)


def _of_finer(target: str, compression: Compression) -> Iterator[Constraint]:
    """The codes of a column that no amount in a bin of its source gives."""
    descriptor, order = compression.descriptor, list(compression.merges)
    text, setter = descriptor.setters[target]
    rows, groups = _examples(compression, source := setter.columns[1], True)
    mending.apply(setter, descriptor.lookups.get(text), rows)
    merge, column = compression.merges[target], descriptor.by_name[target]
    impossible = np.ones((compression.domain[source], len(merge.members)), bool)
    impossible[groups, merge.mapping[rows.codes[target]]] = False
    impossible[groups[rows.codes[target] < 0]] = False
    impossible[:, [not column.has_value(own).all() for own in merge.members]] = False
    if lookup := descriptor.lookups.get(text):
        impossible[:, merge.mapping[list(lookup.spared)]] = False
    axes = [order.index(source), order.index(target)]
    if impossible.mean() > _WORTH_ZEROS:
        yield _on_bands(compression.axes, sorted(axes), impossible.transpose(np.argsort(axes)))


def _of_range(setter: Derived, compression: Compression) -> Iterator[Constraint]:
    """The inputs of a sum that would put it under its usual range, as a negative balance is."""
    descriptor, order = compression.descriptor, list(compression.merges)
    column, terms = descriptor.by_name[setter.target].binned, terms_of(setter.right)
    names = sorted(setter.columns[1:], key=order.index)
    is_sum = {term for _, term in terms} - {1.0} == set(names) and len(names) < MOST_COLUMNS
    if column and column.binning and is_sum and descriptor.setters.keys().isdisjoint(names):
        least = mending.usual_range(column)[0]

        def is_under(rows: Draft) -> np.ndarray:
            unit = mending.scale_in(setter, setter.target, rows)
            return value_of(setter.right, setter.columns, rows) * unit < least

        yield from _constraint(compression, names, is_under)


def _constraint(compression: Compression, names: list[str], check: Check) -> Iterator[Constraint]:
    order = list(compression.merges)
    names = sorted(names, key=order.index)
    impossible = _impossible(compression, names, check)
    if impossible is not None and impossible.any() and not impossible.all():
        varying = [order.index(name) for name in names if compression.domain[name] > 1]
        yield _on_bands(compression.axes, varying, impossible.squeeze())


def zeros_of(compression: Compression) -> Iterator[Constraint]:
    """The most important come first. None leaves a model with no cell."""
    descriptor = compression.descriptor
    for target in (name for name in descriptor.finer if name in descriptor.setters):
        yield from _of_finer(target, compression)
    for gap in descriptor.gaps:
        yield from _of_gap(gap, compression)
    for rule in (rule for rule in descriptor.rules if rule.text not in descriptor.exceptions):
        for names, check in _checks(rule, compression):
            yield from _constraint(compression, *_through_lookups(names, check, compression))
    for _, setter in descriptor.setters.values():
        yield from _of_range(setter, compression) if isinstance(setter, Derived) else ()
