"""Makes drawn rows keep the schema's rules: mend what can be mended, and draw the rest again."""

import math
from collections.abc import Callable, Collection, Iterable

import numpy as np

from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.draft import Draft
from dpbeam.descriptors.rule_checking import breaks, meets, unit_of, value_of
from dpbeam.descriptors.rules import (
    BlankWhen,
    Derived,
    FixedBy,
    FixedSum,
    Order,
    Rule,
    in_working_order,
)
from dpbeam.errors import UserError
from dpbeam.privacy.hashing import firsts

_SWEEPS = 3
_LEAST_TRIES, _MOST_TRIES_A_ROW, _PATIENCE = 20_000, 2_000, 12


def _key(draft: Draft, names: Iterable[str]) -> np.ndarray:
    """One number for each combination of codes."""
    key = np.zeros(draft.rows, np.uint64)
    for name in names:
        key = key * np.uint64(draft.columns[name].attributes[0].size) + draft.codes[name].astype(
            np.uint64
        )
    return key


class _Lookup:
    """For each combination of some columns' codes, the commonest cell of another in a sample."""

    def __init__(self, rule: FixedBy, sample: Draft) -> None:
        self._rule, codes = rule, sample.codes[rule.target]
        keys, groups = np.unique(_key(sample, rule.columns[1:]), return_inverse=True)
        pairs = groups * (int(codes.max()) + 1) + codes
        _, rows, counts = np.unique(pairs, return_index=True, return_counts=True)
        rows = rows[np.lexsort((-counts, groups[rows]))]
        usual = np.argmax(codes == np.bincount(codes).argmax())
        self._keys, self._cells = keys, sample.take(np.append(rows[firsts(groups[rows])], usual))

    def apply(self, draft: Draft) -> None:
        name, wanted = self._rule.target, _key(draft, self._rule.columns[1:])
        places = np.searchsorted(self._keys, wanted).clip(max=len(self._keys) - 1)
        places[self._keys[places] != wanted] = len(self._keys)
        for attribute in draft.columns[name].attributes:
            draft.codes[attribute.name] = self._cells.codes[attribute.name][places]
        if name in draft.amounts:
            draft.amounts[name] = self._cells.amounts[name][places]


def _set(draft: Draft, name: str, where: np.ndarray, amounts: np.ndarray) -> None:
    column = draft.columns[name].binned
    assert column
    rows = np.flatnonzero(where & np.isfinite(amounts))
    draft.amounts[name][rows] = column.nearest_amounts(amounts[rows])
    draft.codes[name][rows] = column.bin_of_amounts(draft.amounts[name][rows])


def _share_out(rule: FixedSum, draft: Draft, free: list[str]) -> None:
    """Scale the parts to the total, and round them so that the steps still add up."""
    step = max(column.step for name in free if (column := draft.columns[name].binned))
    held = sum((draft.amount(n) for n in rule.columns if n not in free), np.zeros(draft.rows))
    parts = np.array([draft.amounts[name] for name in free])
    with np.errstate(all="ignore"):
        running = np.cumsum(np.where(parts.sum(axis=0) == 0, 1, parts), axis=0)
        running *= (rule.total - held) / running[-1]
    running = np.rint(running / step) * step if step else running
    broken = breaks(rule, draft) & (running[-1] * parts.sum(axis=0) >= 0)
    for name, amounts in zip(free, np.diff(running, axis=0, prepend=0), strict=True):
        _set(draft, name, broken, amounts)


class RuleEnforcer:
    """Holds drafts to `rules`. It never changes the columns in `frozen`."""

    def __init__(
        self,
        descriptor: DatasetDescriptor,
        rules: Iterable[Rule],
        frozen: Collection[str],
        sample: Callable[[np.random.Generator], Draft],
    ) -> None:
        self._rules, self._frozen = in_working_order(tuple(rules)), frozen
        self.columns = list(dict.fromkeys(name for rule in self._rules for name in rule.columns))
        self._limits = {n: ends for n, ends in descriptor.limits.items() if n in self.columns}
        self._set = {rule.target for rule in self._rules if isinstance(rule, Derived | FixedBy)}
        self._lookups: dict[str, _Lookup] = {}
        if any(isinstance(rule, FixedBy) for rule in self._rules):
            # The same for every shard and every later sample, so the rule holds across them all.
            draft = sample(rng := np.random.default_rng(0))
            draft.settle(self.columns, rng)
            self._lookups = {
                r.target: _Lookup(r, draft) for r in self._rules if isinstance(r, FixedBy)
            }

    def _is_free(self, draft: Draft, name: object) -> bool:
        return name in draft.amounts and name not in self._frozen

    def _swap(self, rule: Order, draft: Draft) -> None:
        for low, _, high in rule.steps * len(rule.steps):
            if all(self._is_free(draft, n) and n not in self._set for n in (low, high)):
                assert isinstance(low, str) and isinstance(high, str)
                lows, highs = draft.amounts[low].copy(), draft.amounts[high].copy()
                _set(draft, low, lows > highs, highs)
                _set(draft, high, lows > highs, lows)

    def _mend(self, rule: Rule, draft: Draft) -> None:
        match rule:
            case Order():
                self._swap(rule, draft)
            case Derived() if self._is_free(draft, rule.target):
                unit = unit_of(rule, draft.columns, rule.target)
                given = ~np.isnan(draft.amounts[rule.target])
                _set(draft, rule.target, given, value_of(rule.formula, rule, draft) * unit)
            case FixedSum():
                movable = (name for name in rule.columns if name not in self._set)
                if free := [name for name in movable if self._is_free(draft, name)]:
                    _share_out(rule, draft, free)
            case FixedBy() if rule.target not in self._frozen:
                self._lookups[rule.target].apply(draft)
            case BlankWhen() if rule.target not in self._frozen:
                rows = meets(rule.tests, draft) & breaks(rule, draft)
                draft.codes[rule.target][rows] = draft.columns[rule.target].blank
                if rule.target in draft.amounts:
                    draft.amounts[rule.target][rows] = np.nan

    def _faults(self, draft: Draft, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Mend the draft, and tell which rows still fail each demand."""
        draft.settle(self.columns, rng)
        for rule in self._rules * (_SWEEPS if len(self._rules) > 1 else 1):
            self._mend(rule, draft)
        faults = {f"the rule {rule.text!r}": breaks(rule, draft) for rule in self._rules}
        for name, lookup in self._lookups.items():
            lookup.apply(wanted := draft.take(np.arange(draft.rows)))
            blanked = [r for r in self._rules if isinstance(r, BlankWhen) and r.target == name]
            excused = np.logical_or.reduce([meets(r.tests, draft) for r in blanked], initial=False)
            faults[f"the rule that fixes {name!r}"] = (
                wanted.codes[name] != draft.codes[name]
            ) & ~excused
        for name, (low, high) in self._limits.items():
            if column := draft.columns[name].binned:
                points = column.points_of(draft.amounts[name])
                ends = -math.inf if low is None else low, math.inf if high is None else high
                faults[f"the range of {name!r}"] = (points < ends[0]) | (points > ends[1])
        return faults

    def keep(
        self, draft: Draft, redraw: Callable[[np.ndarray], Draft], rng: np.random.Generator
    ) -> Draft:
        """`redraw` gives new rows for some of the draft's places, which may repeat."""
        if not self._rules:
            return draft
        faults = self._faults(draft, rng)
        places = np.flatnonzero(np.logical_or.reduce(list(faults.values())))
        stalled = 0
        while len(places):
            tries = np.repeat(places, min(-(-_LEAST_TRIES // len(places)), _MOST_TRIES_A_ROW))
            tries = rng.permutation(tries)
            faults = self._faults(more := redraw(tries), rng)
            good = np.flatnonzero(~np.logical_or.reduce(list(faults.values())))
            done, chosen = np.unique(tries[good], return_index=True)
            draft.put(done, more.take(good[chosen]))
            stalled = stalled + 1 if len(done) < 0.002 * len(places) else 0
            places = np.setdiff1d(places, done)
            if stalled > _PATIENCE:
                worst = max(faults, key=lambda demand: faults[demand].sum())
                raise UserError(
                    f"Almost no row that the model draws can keep {worst}. Check that the rule is "
                    "true of the table, agrees with the others, and names columns of the right "
                    "type."
                )
        return draft
