"""Finishes drawn rows, so that they keep the rules.

The model has already ruled out what it can. Here the columns that left it are worked out, values
are drawn again inside their bins, and a row that still breaks a rule is drawn again whole.
"""

import math
from collections.abc import Callable, Collection, Iterable, Sequence

import numpy as np

from dpbeam.algorithms.table import mending
from dpbeam.algorithms.table.compression import group_name
from dpbeam.algorithms.table.model import TRIAL_ROWS, TableModel
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.draft import Draft
from dpbeam.descriptors.rule_checking import breaks, has_result, passes
from dpbeam.descriptors.rules import (
    BlankWhen,
    Derived,
    FixedBy,
    FixedSum,
    Multiple,
    Near,
    Order,
    Rule,
    Test,
)
from dpbeam.errors import UserError

_NEARBY_TRIES, _INSIDE_TRIES, _FRUITLESS = 150, 40, 4
_LEAST_TRIES, _MOST_TRIES, _PATIENCE, _HOPELESS = 2_000, 200_000, 3, 2e-5
_NOT_WORTH_IT = 0.005
"""A share of good draws under which a rule that was found gives way."""
FEW_REDRAWN = 0.02
"""A share of rows that is too small to move a marginal."""
_POOL, _POOL_A_ROW = 200_000, 100
_COUNTS = "the counts of the columns that are worked out"

Faults = dict[str, np.ndarray]
"""For each demand, in words, the rows that fail it."""


def _rule(rule: Rule) -> str:
    return f"the rule {rule.text!r}"


def _any_of(masks: Iterable[np.ndarray], rows: int) -> np.ndarray:
    return np.logical_or.reduce([np.zeros(rows, bool), *masks])


class RuleEnforcer:
    """Holds drafts to `rules` and to the tests `wanted`.

    It never changes the columns in `frozen`, and moves those in `given` only inside their bins.
    """

    def __init__(
        self,
        descriptor: DatasetDescriptor,
        rules: Iterable[Rule],
        model: TableModel,
        *,
        frozen: Collection[str] = (),
        given: Collection[str] = (),
        wanted: Sequence[Test] = (),
    ) -> None:
        self._rules, self._wanted = {rule.text: rule for rule in rules}, wanted
        self._model, self._frozen, self._held = model, frozen, {*frozen, *given}
        self._exceptions, self._lookups = descriptor.exceptions, dict(descriptor.lookups)
        self._setters = {
            target: (self._rules[text], setter)
            for target, (text, setter) in descriptor.setters.items()
            if text in self._rules and target not in frozen
        }
        self._gaps = {
            own.rule: own.gap
            for own in descriptor.derivations
            if own.formula.target in self._setters
        }
        self._found_formulas = {
            rule.text: setter
            for rule, setter in self._setters.values()
            if rule.text in descriptor.found and isinstance(setter, Derived)
        }
        self._own: dict[str, list[Rule]] = {}
        for rule in self._rules.values():
            if len(rule.columns) == 1 and rule.columns[0] not in self._held:
                self._own.setdefault(rule.columns[0], []).append(rule)
        self._finer: dict[str, list[str]] = {}
        for target in (name for name in descriptor.finer if name in self._setters):
            self._finer.setdefault(self._setters[target][1].columns[1], []).append(target)
        self._inputs = {_rule(r): descriptor.inputs_of(r.columns) for r in self._rules.values()}
        named = [name for rule in self._rules.values() for name in rule.columns]
        named += [name for _, setter in self._setters.values() for name in setter.columns]
        self.columns = list(dict.fromkeys([*named, *(test.column for test in wanted)]))
        self._limits = {n: ends for n, ends in descriptor.limits.items() if n in self.columns}
        self._optional = {_rule(r) for r in self._rules.values() if r.text in descriptor.found}
        self._optional.add(_COUNTS)
        self._usual = {}
        for target, (_, setter) in self._setters.items():
            column = descriptor.by_name[target].binned
            is_given = {*setter.columns[1:]} <= {*descriptor.inherited}
            is_worked_out = isinstance(setter, Derived) and not (is_given or setter.is_copy)
            if column and column.binning and is_worked_out:
                self._usual[target] = mending.usual_range(column)
                self._optional.add(f"the usual range of {target!r}")
                self._inputs[f"the usual range of {target!r}"] = descriptor.inputs_of([target])
        lacking = [r for r in self._rules.values() if isinstance(r, FixedBy)]
        if lacking := [rule for rule in lacking if rule.text not in self._lookups]:
            # The same for every shard and every later sample, so the rule holds across them all.
            draft = model.draft(TRIAL_ROWS, rng := np.random.default_rng(0))
            draft.settle(self.columns, rng)
            self._lookups |= {rule.text: mending.commonest(rule, draft) for rule in lacking}

    def _bound_by(self, rule: Rule, draft: Draft, rng: np.random.Generator) -> np.ndarray:
        """All rows but the rule's exceptions. Those are chosen once, among rows that break it."""
        if not (share := self._exceptions.get(rule.text)):
            return np.ones(draft.rows, bool)
        if (name := f"\x1f{rule.text}") in draft.codes:
            return draft.codes[name]
        if isinstance(rule, Order) and (gap := self._gaps.get(rule.text)):
            draft.codes[name] = ~mending.overstep(
                gap.column, len(rule.sides) > 2, share, draft, rng
            )
        else:
            broken = breaks(rule, draft, self._lookups.get(rule.text))
            draft.codes[name] = ~broken | (rng.random(draft.rows) * broken.mean() >= share)
        return draft.codes[name]

    def _broken(self, rule: Rule, draft: Draft, rng: np.random.Generator) -> np.ndarray:
        """A formula that was found says nothing where it has no value, as in the real rows."""
        lookup = self._lookups.get(rule.text)
        broken = self._bound_by(rule, draft, rng) & breaks(rule, draft, lookup)
        if (formula := self._found_formulas.get(rule.text)) and broken.any():
            broken &= has_result(formula, draft)
        return broken

    def _round(self, name: str, draft: Draft, rng: np.random.Generator) -> None:
        for rule in self._own.get(name, ()):
            if isinstance(rule, Multiple):
                mending.round_to_multiple(rule, draft, self._bound_by(rule, draft, rng))

    def _keep_own_rules(self, name: str, draft: Draft, rng: np.random.Generator) -> None:
        """Those about this column alone. A value stays in its piece, so the weights hold."""
        own, column = self._own.get(name), draft.columns[name]
        if not (own and column.binned):
            return
        self._round(name, draft, rng)
        bound = [self._bound_by(rule, draft, rng) for rule in own]
        rows, part = np.arange(draft.rows), draft.only([name])
        for _ in range(_NEARBY_TRIES):
            broken = [b[rows] & breaks(rule, part) for rule, b in zip(own, bound, strict=True)]
            places = np.flatnonzero(np.logical_or.reduce(broken) & ~np.isnan(part.amounts[name]))
            if not len(places):
                return
            rows, part = rows[places], part.take(places)
            part.amounts[name] = column.binned.redraw_nearby(part.amounts[name], rng)
            for rule in (rule for rule in own if isinstance(rule, Multiple)):
                mending.round_to_multiple(rule, part, np.ones(part.rows, bool))
            draft.amounts[name][rows] = part.amounts[name]

    def _agree_with_finer(self, name: str, draft: Draft, rng: np.random.Generator) -> None:
        """Draw a column's cells again inside their compressed codes, so that the columns that
        follow from it keep theirs."""
        merges, targets = self._model.compression.merges, self._finer[name]
        places = np.arange(min(_POOL_A_ROW * draft.rows, max(draft.rows, _POOL))) % draft.rows
        groups = [draft.codes[group_name(name)], *draft.codes_of(name)[1:]]
        pool = draft.only([name]).take(places)
        pool.codes[name], pool.amounts = merges[name].expand(groups[0][places], rng), {}
        pool.settle([name], rng)
        self._keep_own_rules(name, pool, rng)
        for rule, setter in map(self._setters.__getitem__, targets):
            mending.apply(setter, self._lookups.get(rule.text), pool)
        wanted, offered = (
            [merges[t].mapping[own.codes[t]] for t in targets] for own in (draft, pool)
        )
        offered = [*(own[places] for own in groups), *offered]
        rows, chosen = mending.matching([*groups, *wanted], offered, len(groups), rng)
        draft.only([name]).put(rows, pool.take(chosen))

    def _work_out(self, draft: Draft, rng: np.random.Generator) -> None:
        hidden: dict[str, np.ndarray] = {}
        for target, (rule, setter) in self._setters.items():
            bound = self._bound_by(rule, draft, rng)
            if isinstance(setter, FixedBy):
                mending.look_up(setter, self._lookups[rule.text], draft, bound)
            else:
                is_order = isinstance(rule, Order)
                bound = bound | bool(self._gaps.get(rule.text))  # its exceptions are in the gap
                amounts = mending.derive(setter, draft, bound, hidden if is_order else None)
                self._round(target, draft, rng)
                if is_order:
                    hidden[target] = np.where(np.isnan(own := draft.amounts[target]), amounts, own)

    def _free(self, names: Iterable[str], draft: Draft) -> list[str]:
        return [n for n in names if n in draft.amounts and n not in (*self._frozen, *self._setters)]

    def _mend(self, draft: Draft, rng: np.random.Generator) -> None:
        """What needs no second draw."""
        self._work_out(draft, rng)
        mended = [r for r in self._rules.values() if isinstance(r, FixedSum | Near)]
        for rule in mended:
            free = [name for name in self._free(rule.columns, draft) if name not in self._held]
            if isinstance(rule, FixedSum):
                mending.share_out(rule, draft, free, self._bound_by(rule, draft, rng))
            elif rule.columns[0] in free and (lookup := self._lookups.get(rule.text)):
                mending.draw_within(free[0], lookup, draft, self._bound_by(rule, draft, rng), rng)
        if mended:
            self._work_out(draft, rng)

    def _faults(self, draft: Draft, rng: np.random.Generator) -> Faults:
        faults = {_rule(rule): self._broken(rule, draft, rng) for rule in self._rules.values()}
        for name, (low, high) in self._usual.items():
            amounts = draft.amounts[name]
            faults[f"the usual range of {name!r}"] = (amounts < low) | (amounts > high)
        for name, (least, most) in self._limits.items():
            if column := draft.columns[name].binned:
                points = column.points_of(draft.amounts[name])
                ends = -math.inf if least is None else least, math.inf if most is None else most
                faults[f"the range of {name!r}"] = (points < ends[0]) | (points > ends[1])
        return faults

    def _draw_inside_bins(self, draft: Draft, faults: Faults, rng: np.random.Generator) -> None:
        """No code of the model changes, so none of its marginals does."""
        rows, part, fruitless = np.arange(draft.rows), draft, 0
        for _ in range(_INSIDE_TRIES):
            again: dict[str, np.ndarray] = {}
            for demand, inputs in self._inputs.items():
                for name in self._free(inputs, part) if faults[demand].any() else ():
                    again[name] = again.get(name, False) | faults[demand]
            places = np.flatnonzero(_any_of(again.values(), part.rows))
            fruitless = fruitless + 1 if len(places) > 0.97 * part.rows else 0
            if not len(places) or fruitless > _FRUITLESS:
                return
            rows, part = rows[places], part.take(places)
            for name, where in again.items():
                column = part.columns[name].binned
                assert column
                drawn = column.draw_amounts(part.codes_of(name), rng)
                part.amounts[name] = np.where(where[places], drawn, part.amounts[name])
                self._keep_own_rules(name, part, rng)
            self._mend(part, rng)
            draft.put(rows, part)
            faults = self._faults(part, rng)

    def _finish(self, draft: Draft, rng: np.random.Generator) -> Faults:
        """It tells which rows still fail each demand."""
        draft.settle(self.columns, rng)
        for name in self._own:
            self._keep_own_rules(name, draft, rng)
        for name in (name for name in self._finer if name not in self._held):
            self._agree_with_finer(name, draft, rng)
        self._mend(draft, rng)
        faults = self._faults(draft, rng)
        if len(rows := np.flatnonzero(_any_of(faults.values(), draft.rows))):
            part = draft.take(rows)
            self._draw_inside_bins(part, {name: own[rows] for name, own in faults.items()}, rng)
            for rule in self._rules.values():
                if isinstance(rule, BlankWhen) and rule.target not in self._held:
                    mending.blank(rule.target, part, self._broken(rule, part, rng))
            draft.put(rows, part)
            for name, own in self._faults(part, rng).items():
                faults[name] = np.zeros(draft.rows, bool)
                faults[name][rows] = own
        if terms := [
            own[apart.mapping[draft.codes[name]]]
            for name, own in self._model.acceptance.items()
            if name in self._setters and (apart := self._model.compression.merges[name].apart)
        ]:
            faults[_COUNTS] = rng.random(draft.rows) > np.exp(sum(terms))
        return faults | {f"the condition on {t.column!r}": ~passes(t, draft) for t in self._wanted}

    def kept(self, draft: Draft, rng: np.random.Generator) -> np.ndarray:
        """Which rows would need no second draw."""
        return ~_any_of(self._finish(draft, rng).values(), draft.rows)

    def keep(
        self, draft: Draft, redraw: Callable[[np.ndarray], Draft], rng: np.random.Generator
    ) -> Draft:
        """`redraw` gives new rows for some of the draft's places, which may repeat.

        A rule that was found never stops a job: where no draw can keep it, it gives way.
        """
        if not (self._rules or self._wanted):
            return draft
        faults = self._finish(draft, rng)
        demands = list(faults)
        pending = _any_of(faults.values(), draft.rows)
        size, stalled = _LEAST_TRIES, 0
        while len(places := np.flatnonzero(pending)):
            tries = rng.permutation(np.repeat(places, max(size // len(places), 2)))
            faults = self._finish(more := redraw(tries), rng)
            good = np.flatnonzero(~_any_of((faults[demand] for demand in demands), len(tries)))
            done, chosen = np.unique(tries[good], return_index=True)
            more.settle(draft.amounts, rng)
            draft.put(done, more.take(good[chosen]))
            pending[done] = False
            is_slow = len(done) < len(places) / 2
            # The last few rows are the hardest, but need not as many tries as all did.
            enough = 2 * (len(tries) // len(places)) * (len(places) - len(done))
            size = min(4 * size, _MOST_TRIES) if is_slow else min(size, max(enough, _LEAST_TRIES))
            failing = sorted(
                (d for d in demands if faults[d].any()), key=lambda d: -faults[d].sum()
            )
            optional = [demand for demand in failing if demand in self._optional]
            firm = [demand for demand in failing if demand not in self._optional]
            could = len(tries) - _any_of((faults[d] for d in firm), len(tries)).sum()
            least = max(_HOPELESS * len(tries), _NOT_WORTH_IT * could if optional else 0)
            stalled = stalled + 1 if is_slow and size == _MOST_TRIES and len(done) <= least else 0
            if stalled < _PATIENCE:
                continue
            if not (optional and could):
                raise _hopeless(firm[:3])
            demands.remove(optional[0])
            stalled = 0
            if not demands:
                break
        return draft


def _hopeless(demands: list[str]) -> UserError:
    if any(demand.startswith("the condition") for demand in demands):
        remedy = "Ask for commoner values, or for values of the columns that a rule works from."
    else:
        remedy = (
            "Check that the rule is true of the table, agrees with the others, and names columns "
            "of the right type."
        )
    return UserError(
        f"Almost no row that the model draws can meet {' and '.join(demands)}. {remedy}"
    )
