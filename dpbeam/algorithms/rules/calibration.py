"""The stage that fits the finished rows to the 1-way marginals. This is post-processing.

Drawing a broken row again would favour the values that seldom break a rule. And a column that is
worked out has its own noisy counts, which its inputs may not add up to.
"""

from collections.abc import Set
from dataclasses import dataclass, replace

import numpy as np

from dpbeam.algorithms.pgm.model import GraphicalModel
from dpbeam.algorithms.stage import Planning, State
from dpbeam.algorithms.table.enforcement import FEW_REDRAWN, RuleEnforcer
from dpbeam.algorithms.table.fitting import TableModels
from dpbeam.algorithms.table.merging import Merge
from dpbeam.algorithms.table.model import TableModel
from dpbeam.descriptors.draft import Draft
from dpbeam.descriptors.rules import Derived

_ROUNDS, _FIRST_ROWS, _ROWS = 25, 10_000, 40_000
_PRIOR_ROWS, _STEP = 10, 0.8
_MOST_LOG = 1.5
"""Of one column's weight on a row."""
_FULL_WEIGHT = 0.8
"""Rows above this quantile of the weights are all accepted."""
_WORTH_FITTING, _LEAST_KEPT = 0.025, 0.2


class Moved(frozenset[str]):
    """The columns whose second moments will be measured."""


def _wanted(own: Merge, codes: np.ndarray, is_amount: np.ndarray) -> np.ndarray | None:
    """The shares of a worked-out column's codes, moved to its noisy counts as far as the noise
    cannot explain the gap. None if that is not far."""
    drawn, total = np.bincount(codes, minlength=len(own.counts)) / len(codes), own.counts.sum()
    gaps = own.counts / max(total, 1) - drawn
    noise = np.square(own.sigmas / max(total, 1)).sum() + 1 / len(codes)
    gaps *= max(1 - noise / max(np.square(gaps).sum(), 1e-12), 0)
    # What no inputs can give stays out of reach, and the other codes must not pay for that.
    wanted = (drawn + gaps).clip(0, drawn * np.exp(_MOST_LOG))
    wanted[~is_amount] = drawn[~is_amount]
    wanted[is_amount] *= drawn[is_amount].sum() / max(wanted[is_amount].sum(), 1e-12)
    return wanted if np.abs(wanted - drawn).sum() / 2 > _WORTH_FITTING else None


def _trial(model: TableModel, rows: int) -> tuple[list[np.ndarray], Draft, np.ndarray]:
    """Compressed rows, the same once finished, and which of them keep the rules."""
    descriptor, rng = model.compression.descriptor, np.random.default_rng(0)
    columns = model.graph.sample(rows, rng)
    draft = model.compression.uncompress(columns, rng)
    return columns, draft, RuleEnforcer(descriptor, descriptor.rules, model).kept(draft, rng)


def _worked_out(
    model: TableModel, draft: Draft, kept: np.ndarray, moved: Set[str]
) -> dict[str, tuple]:
    """For each such column that is worth fitting: the kept rows' codes, and the shares wanted.

    A sum of columns that will be `moved` gets its spread from their moments. Fitted here too, it
    would get it twice.
    """
    found, descriptor = {}, model.compression.descriptor
    for name, (_, setter) in descriptor.setters.items():
        inputs = {*descriptor.inputs_of([name])} - {*descriptor.setters}
        if isinstance(setter, Derived) and inputs <= moved and setter.is_sum:
            continue
        if isinstance(setter, Derived) and setter.is_copy and draft.columns[name].is_list:
            continue  # a copy's own counts lack the values that were too rare to find
        if not inputs.isdisjoint(descriptor.inherited):  # no second draw can change those
            continue
        if (own := model.compression.merges[name].apart) and name in draft.amounts and kept.any():
            codes = own.mapping[draft.codes[name][kept]]
            is_amount = np.array([m[0] < len(draft.columns[name].binnings[0]) for m in own.members])
            if (wanted := _wanted(own, codes, is_amount)) is not None:
                found[name] = codes, wanted
    return found


def _raked(targets: list[tuple[np.ndarray, np.ndarray]], weights: np.ndarray) -> list[np.ndarray]:
    """Iterative proportional fitting: for each column's codes and shares, a log-weight by code."""
    logs, weights = [np.zeros(len(shares)) for _, shares in targets], weights / weights.mean()
    for _ in range(_ROUNDS):
        for (codes, shares), own in zip(targets, logs, strict=True):
            held = np.bincount(codes, weights, len(shares))
            step = _STEP * np.log((shares * weights.sum() + _PRIOR_ROWS) / (held + _PRIOR_ROWS))
            step = (own + step).clip(-_MOST_LOG, _MOST_LOG) - own
            own += step
            weights *= np.exp(step)[codes]
    return logs


def _fitted(
    model: TableModel, targets: dict[int, tuple[np.ndarray, np.ndarray]], weights: np.ndarray
) -> TableModel:
    graph, logs = model.graph, _raked([*targets.values()], weights)
    raked = {(a,): graph.potentials[a,] + own for a, own in zip(targets, logs, strict=True)}
    return replace(model, graph=GraphicalModel(graph.tree, graph.potentials | raked, graph.total))


def ruled_columns(model: TableModel) -> set[str]:
    """Those that a rule of several columns reads, or that such a column is worked out from."""
    descriptor = model.compression.descriptor
    named = [name for rule in descriptor.rules if len(rule.columns) > 1 for name in rule.columns]
    return {*named, *descriptor.inputs_of(named)}


def share_kept(model: TableModel) -> float:
    """Of the rows as they are drawn and moved, those that need no second draw."""
    descriptor, rng = model.compression.descriptor, np.random.default_rng(0)
    enforcer = RuleEnforcer(descriptor, descriptor.rules, model)
    return float(enforcer.kept(model.draft(_FIRST_ROWS, rng), rng).mean())


def calibrated_to_rules(model: TableModel, state: State) -> TableModel:
    if not model.compression.descriptor.rules:
        return model
    moved = state.get(Moved) or Moved()
    _, draft, kept = _trial(model, _FIRST_ROWS)
    if kept.mean() > 1 - FEW_REDRAWN and not _worked_out(model, draft, kept, moved):
        return model
    (columns, draft, kept), graph = _trial(model, _ROWS), model.graph
    if kept.sum() < _ROWS / 100:
        return model
    worked_out = _worked_out(model, draft, kept, moved)
    own = [
        (codes[kept], graph.marginal((axis,)) / graph.total) for axis, codes in enumerate(columns)
    ]
    weights, acceptance = np.ones(kept.sum()), {}
    if worked_out:
        logs = _raked([*own, *worked_out.values()], weights)[len(own) :]
        totals = sum(own[codes] for own, (codes, _) in zip(logs, worked_out.values(), strict=True))
        shift = np.quantile(totals, _FULL_WEIGHT)
        acceptance = {n: own - shift / len(logs) for n, own in zip(worked_out, logs, strict=True)}
        weights = np.exp(totals - shift).clip(max=1)  # no row is accepted more than once
    fitted = replace(_fitted(model, dict(enumerate(own)), weights), acceptance=acceptance)
    if _trial(fitted, _FIRST_ROWS)[2].mean() > _LEAST_KEPT * kept.mean():
        return fitted
    # Weights that chase counts which no good row can give end up on the rows that break a rule.
    # The columns that no rule reads can still have theirs.
    ruled, names = ruled_columns(model), model.compression.names_of_axes
    free = {axis: target for axis, target in enumerate(own) if names[axis] not in ruled}
    return _fitted(model, free, np.ones(kept.sum()))


@dataclass(frozen=True)
class CalibrateToRules(Planning):
    def plan(self, state: State) -> State:
        models = state[TableModels].items()
        return state.plus(
            TableModels({name: calibrated_to_rules(own, state) for name, own in models})
        )
