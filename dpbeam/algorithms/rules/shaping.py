"""Lets the rules shape each table's model: columns that they set leave it, and gaps join it."""

from dataclasses import dataclass, replace

import numpy as np

from dpbeam.algorithms.rules.finding import chance_rows, varied_share
from dpbeam.algorithms.stage import Planning, State
from dpbeam.algorithms.table import mending
from dpbeam.algorithms.table.compression import Compression, TablePlan, TablePlans, group_name
from dpbeam.algorithms.table.fitting import MechanismSettings
from dpbeam.algorithms.table.merging import Merge, merge_codes
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.derivations import Gap
from dpbeam.descriptors.draft import Draft
from dpbeam.descriptors.lookups import NOWHERE, Lookup
from dpbeam.descriptors.rule_checking import has_result
from dpbeam.descriptors.rules import Derived, Exclusion, FixedBy
from dpbeam.privacy.curator import Noisy
from dpbeam.privacy.hashing import firsts

_CHANCE_ROWS = 20_000
_FEW = 0.03
"""A column stays in the model if its rule leaves it more of the rows than this, or of twice those
that do not have its commonest value."""
_NEARLY_ALL, _ONE_TO_ONE, _IN_STEP, _MANY_VALUES = 0.97, 0.7, 0.9, 32
_MOST_FAMILIES = 12
_ROUGH = 5
"""A gap's first counts are read off its quantiles, and taken to have this much more noise."""


def _gap_merge(gap: Gap, like: Noisy, bands: int, chance: Draft) -> Merge:
    column, total = gap.column, max(float(like.values.sum()), 1)
    (attribute,), (lows, _, weights) = column.attributes, column.pieces
    missing = max(float(np.isnan(chance.amount(name)).mean()) for name in gap.formula.columns[1:])
    counts = np.bincount(column.binning.bin_of(lows), weights, attribute.size)
    counts *= total * (1 - missing) / counts.sum()
    counts[column.blank] = total * missing
    merge = merge_codes(
        attribute, column.positions()[0], counts, min(like.sigma, total / 500), bands
    )
    return replace(merge, sigmas=_ROUGH * np.hypot(like.sigma, merge.counts / 50))


def _by_target(lookup: Lookup, descriptor: DatasetDescriptor) -> tuple[str, np.ndarray] | None:
    """The largest source, if it is a category, and where each of its codes lies by its target."""
    columns = [descriptor.by_name[source.column] for source in lookup.sources]
    shape = [source.size(column) for source, column in zip(lookup.sources, columns, strict=True)]
    axis = int(np.argmax(shape))
    is_line = None not in lookup.lows
    if columns[axis].binned or not (is_line or len(set(lookup.codes)) <= _MOST_FAMILIES):
        return None
    codes = np.unravel_index(np.array(lookup.keys, int), shape)[axis]
    places = np.full(shape[axis], np.nan)
    places[codes] = lookup.lows if is_line else lookup.codes
    return columns[axis].name, places


def _needs_modelling(setter: Derived | FixedBy, rows: Draft, compression: Compression) -> bool:
    """Whether the source's compressed codes say too little of its target, in `rows`."""
    (target, source), merges = setter.columns, compression.merges
    codes = merges[target].mapping[rows.codes[target]]
    groups = np.unique(
        [rows.codes[group_name(source)], *rows.codes_of(source)[1:]], axis=1, return_inverse=True
    )[1]
    cells, counts = np.unique([groups.ravel(), codes], axis=1, return_counts=True)
    guessed = np.maximum.reduceat(counts, np.flatnonzero(firsts(cells[0]))).sum() / rows.rows
    if guessed > _NEARLY_ALL or not codes.any():
        return False
    if source not in rows.amounts or rows.columns[source].is_list:
        values = [len(np.unique(rows.codes[name])) for name in setter.columns]
        return values[0] < _ONE_TO_ONE * values[1]
    own = rows.amounts.get(target, codes)
    ranks = [np.argsort(np.argsort(values)) for values in (rows.amounts[source], own)]
    is_in_step = abs(np.corrcoef(np.array(ranks)).min()) > _IN_STEP
    return not (is_in_step and len(np.unique(own)) > _MANY_VALUES)


def _finer(whole: DatasetDescriptor, compression: Compression, chance: Draft) -> tuple[str, ...]:
    """As `DatasetDescriptor.finer`. Those with the fewest codes come first."""
    found = []
    for target, (text, setter) in whole.setters.items():
        source, lookup = setter.columns[-1], whole.lookups.get(text)
        is_simple = len(setter.columns) == 2 and source not in (*whole.setters, *whole.inherited)
        if is_simple and (lookup or isinstance(setter, Derived)):
            rows = chance.only([source])
            rows.codes[group_name(source)] = chance.codes[group_name(source)]
            mending.apply(setter, lookup, rows)
            found += [target] * _needs_modelling(setter, rows, compression)
    return tuple(sorted(found, key=compression.domain.__getitem__))


def _shaped(table: TablePlan, whole: DatasetDescriptor, kept: set[str], chance: Draft) -> TablePlan:
    assert table.compression
    names, merges = set(table.descriptor.names), dict(table.compression.merges)
    counts = dict(zip(table.descriptor.domain, table.counts, strict=True))
    for lookup in reversed(whole.lookups.values()):
        if (found := _by_target(lookup, whole)) and found[0] in names:
            (name, places), noisy = found, counts[found[0]]
            (attribute,) = whole.by_name[name].attributes
            merges[name] = merge_codes(
                attribute, places, noisy.values, noisy.sigma, table.bands, noisy.sigmas
            )
    for target, (text, setter) in whole.setters.items():
        column, left = whole.by_name[target], whole.exceptions.get(text, 0.0)
        if isinstance(setter, FixedBy):
            if text not in whole.lookups:
                continue
            lookup = whole.lookups[text]
            unlisted = lookup.entries(chance)[0] == NOWHERE
            left += float((unlisted & ~(lookup.rules_out(chance) & lookup.closed)).mean())
        elif not any(isinstance(r, Exclusion) and target in r.columns for r in whole.rules):
            amounts = {
                name: np.isnan(chance.amount(name))
                for name in setter.columns
                if name in whole.by_name
            }
            left += (
                float((~amounts.pop(target) & np.logical_or.reduce([*amounts.values()])).mean()) / 2
            )
        if isinstance(setter, Derived) and set(setter.columns) <= set(chance.amounts):
            given = np.isfinite(sum(chance.amounts[name] for name in setter.columns))
            left += (given & ~has_result(setter, chance)).mean()
        is_gap = any(own.gap and own.formula == setter for own in whole.derivations)
        is_set = left <= _FEW * min(2 * varied_share(chance, target), 1) and target not in kept
        if target in names and (is_gap or is_set):
            for part, attribute in enumerate(column.attributes):
                is_amount = column.binned and not isinstance(setter, FixedBy)
                codes = len(column.binnings[part]) if is_amount else attribute.size
                merges[attribute.name] = merges[attribute.name].pooled(codes)
    gaps = [own.gap for own in whole.derivations if own.gap and own.formula.target in names]
    merges |= {g.column.name: _gap_merge(g, table.counts[0], table.bands, chance) for g in gaps}

    outside = [rule.text for rule in whole.rules if not names.issuperset(rule.columns)]
    columns = (*table.descriptor.columns, *(gap.column for gap in gaps))
    descriptor = replace(whole.without_rules(outside), columns=columns, rows=table.descriptor.rows)
    compression = Compression.of(descriptor, merges, table.compression.key_tag)
    encoder = replace(table.encoder, gaps=gaps)
    return replace(table, descriptor=descriptor, encoder=encoder, compression=compression)


@dataclass(frozen=True)
class ShapeModels(Planning):
    settings: MechanismSettings

    def plan(self, state: State) -> State:
        whole = state[DatasetDescriptor]
        if not whole.rules:
            return state
        workload = self.settings.workload([c.name for c in whole.columns if c.attributes])
        fixed = {target for target, (_, own) in whole.setters.items() if isinstance(own, FixedBy)}
        chance = chance_rows(state, _CHANCE_ROWS)
        compression = state[TablePlans][-1].compression
        assert compression
        whole = replace(whole, finer=_finer(whole, compression, chance))
        facts = whole, fixed & workload.names | {*whole.finer}, chance
        return state.plus(whole, TablePlans(_shaped(table, *facts) for table in state[TablePlans]))
