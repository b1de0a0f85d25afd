"""The stages that measure second moments, and calibrate the model's rows to them.

Bins and bands flatten a slope, and a pair that no marginal holds has almost none.
"""

import contextlib
import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from dpbeam.algorithms.discovery.public_data import PublicRows
from dpbeam.algorithms.formulas import Formula
from dpbeam.algorithms.pgm.measurements import estimate_total
from dpbeam.algorithms.pgm.priors import pooled_gaps
from dpbeam.algorithms.relational.tree import Node
from dpbeam.algorithms.rules.calibration import Moved, ruled_columns, share_kept
from dpbeam.algorithms.stage import Planning, Results, Stage, State, Statistics
from dpbeam.algorithms.synthesis import feature_choice
from dpbeam.algorithms.synthesis.sampling import Sampler
from dpbeam.algorithms.table.calibration import Calibration, moments_of
from dpbeam.algorithms.table.compression import TablePlan, TablePlans
from dpbeam.algorithms.table.fitting import Reserved
from dpbeam.algorithms.table.moment_fitting import calibration_for, most_needed
from dpbeam.algorithms.table.public_counts import known_attributes
from dpbeam.descriptors.features import Feature, FeatureMap
from dpbeam.descriptors.weighting import STEPS
from dpbeam.errors import UserError
from dpbeam.privacy.curator import SHAVE, Curator, Noisy
from dpbeam.privacy.statistics.moments import OFF_DIAGONAL, SecondMoments, as_matrix

_SHARE, _FORMULAS_SHARE = 0.78, 0.3
"""Of what the marginals would have: for a table of quantities alone, and more for any formulas."""
_USEFUL_NOISE, _BLOCK_NOISE, _MOST_NOISE = 0.012, 0.04, 0.08
"""On a correlation. Past these in turn: no more indicators, more blocks, and no measurement."""
_ENOUGH_ERRORS, _LEAST_NOISE = 0.3, 0.002
"""No budget is spent on less noise: in standard errors, and as a trial of the model resolves."""
_LEAST_FEATURES, _MOST_FEATURES, _INDICATORS = 8, 80, (8, 24)
_MOST_STRETCH = 3
_OF_CHECKING = 0.2
"""Where public rows know the moments better, this much of their budget goes to checking those."""
_MANY_VALUES, _LEAST_KEPT = 32, 0.9
_MOST_MOVED_CELLS, _LEAST_MOVED, _LONG_ROWS, _MOST_SKIPPED = 40_000_000, 3, 3_000_000, 4
"""Moving a column takes longer than drawing it, so a very long table moves only a few,
and only some of their rows."""
_PLANNING_ROWS, _TRIAL_ROWS = 10_000, (20_000, 100_000)


class _Wanted(NamedTuple):
    table: int
    name: str
    features: Sequence[Feature]
    blocks: int
    rho: float


class _WantedMoments(tuple[_Wanted, ...]):
    pass


class _Block(NamedTuple):
    table: int
    name: str
    space: FeatureMap
    rho: float


class _Blocks(tuple[_Block, ...]):
    """In the order in which they calibrate rows, so the last has the last word."""


def _units(table: TablePlan) -> float:
    """The table's rows, as a multiple of the most that one unit adds."""
    assert table.compression
    mass = table.max_rows * (STEPS if table.weighting else 1)
    return max(estimate_total(table.compression.measurements) / mass, 1)


def _noise(features: float, rho: float, table: TablePlan) -> float:
    """About that on one correlation."""
    return feature_choice.RADIUS * features / (2 * math.sqrt(rho) * _units(table))


def _settled(state: State, place: int) -> set[str]:
    """The columns that a table takes from its parent, or from the past of its histories."""
    names = {name for table in state[TablePlans][:place] for name in table.descriptor.names}
    children = root.children if (root := state.get(Node)) else ()
    return names.union(*(child.sequence.steady for child in children if child.sequence))


def _are_public(state: State, table: TablePlan, features: Iterable[Feature]) -> bool:
    """Whether public rows tell of them all."""
    public, names = state.get(PublicRows), {name for own in features for name in own.columns}
    return public is not None and names <= known_attributes(public, table.encoder)


def _usual(table: TablePlan, rho: float) -> tuple[list[Feature], int, float]:
    """The features, the number of blocks, and what they are worth."""
    compression = table.compression
    assert compression
    names, columns = feature_choice.usable_columns(compression), compression.descriptor.by_name
    lists = {name: feature_choice.usual_features(compression, name) for name in names}
    amounts = [
        n
        for n in names
        if feature_choice.is_quantity(columns[n]) and len(columns[n].binnings[0].pieces) > 2
    ]
    if not amounts:
        return [], 1, 0.0
    # Marginals count a column of few values well, with no bins or bands to blur it.
    weights = (min(len(columns[name].binnings[0].pieces) / _MANY_VALUES, 1) for name in amounts)
    rho *= _SHARE * math.sqrt(sum(weights) / len(names))
    room = float(np.clip(_USEFUL_NOISE / _noise(1, rho, table), _LEAST_FEATURES, _MOST_FEATURES))
    # Indicators fill the room that quantities leave, each column's commonest first.
    features = [own for name in amounts for own in lists.pop(name)]
    features += itertools.islice(
        feature_choice.worked_out_features(compression, amounts), _INDICATORS[0]
    )
    ranked = filter(None, itertools.chain(*itertools.zip_longest(*lists.values())))
    features += itertools.islice(ranked, int(np.clip(room - len(features), *_INDICATORS)))
    blocks = math.ceil(len(features) / _MOST_FEATURES)
    while (
        _noise(len(features) / blocks, rho / blocks, table) > _BLOCK_NOISE
        and len(features) / (blocks + 1) >= _LEAST_FEATURES
    ):
        blocks += 1
    return features, blocks, rho


@dataclass(frozen=True)
class ChooseFeatures(Planning):
    """It sets their budget aside, before the marginals take the rest."""

    formulas: Sequence[Formula]
    by_default: bool

    def plan(self, state: State) -> State:
        wanted, reserved = [], state.get(Reserved) or Reserved()
        for place, table in enumerate(state[TablePlans]):
            assert table.compression
            pot, own = (state.spare.rho - reserved.people) * table.share, table.descriptor.names
            formulas = [formula for formula in self.formulas if set(formula.columns) <= set(own)]
            rest = pot * (1 - _FORMULAS_SHARE * bool(formulas))
            offers = [("second moments", *_usual(table, rest))] if self.by_default else []
            for formula in formulas:
                features = feature_choice.formula_features(table.compression, formula)
                name, rho = (
                    f"second moments of {formula.text!r}",
                    pot * _FORMULAS_SHARE / len(formulas),
                )
                offers.append((name, features[: _MOST_FEATURES // 2], 1, rho))
            for name, features, blocks, rho in offers:
                if feature_choice.can_move(features, table.compression, _settled(state, place)):
                    noise = _noise(len(features) / blocks, rho / blocks, table)
                    enough = _ENOUGH_ERRORS / math.sqrt(_units(table) * table.max_rows)
                    enough = max(enough, _LEAST_NOISE)
                    rho *= min((noise / enough) ** 2, 1)
                    if is_public := _are_public(state, table, features):
                        error = state[PublicRows].worth(table.max_rows) ** -0.5
                        rho *= float(np.clip((error / noise) ** 2, _OF_CHECKING, 1))
                    if is_public or noise < _MOST_NOISE:
                        wanted.append(_Wanted(place, name, features, blocks, rho))
        moved = Moved(n for own in wanted for feature in own.features for n in feature.columns)
        reserved = reserved._replace(moments=sum(own.rho for own in wanted))
        return state.plus(_WantedMoments(wanted), reserved, moved)


def _level(state: State, sampler: Sampler, table: int) -> int:
    """Parents that have no column have no plan either."""
    return len(sampler.root.nodes) - len(state[TablePlans]) + table


class PlanMoments(Planning):
    """Whitens the features by the model, so that collinear ones get no more noise than others."""

    def plan(self, state: State) -> State:
        sampler, blocks, rng = Sampler.of(state), [], np.random.default_rng(0)
        for table, name, features, count, rho in state[_WantedMoments]:
            compression = state[TablePlans][table].compression
            assert compression
            names = [*dict.fromkeys(name for own in features for name in own.columns)]
            try:
                rows = sampler.trial(
                    _level(state, sampler, table), _PLANNING_ROWS, names, rng
                ).draft
            except UserError:  # no row keeps a rule: the output says so, once the model is saved
                break
            for number, own in enumerate(feature_choice.in_blocks(features, rows, count), 1):
                noise = _noise(len(own) + 1, rho / count, state[TablePlans][table])
                if _are_public(state, state[TablePlans][table], own):
                    noise = min(noise, state[PublicRows].units ** -0.5)
                space = feature_choice.feature_map(own, rows, noise)
                title = name + f", block {number}" * (count > 1)
                if feature_choice.can_move(space.features, compression, _settled(state, table)):
                    blocks.append(_Block(table, title, space, rho / count))
        return state.plus(_Blocks(blocks))


def _statistic(table: TablePlan, space: FeatureMap) -> SecondMoments:
    gaps = [gap for gap in table.encoder.gaps if gap.column.name in space.columns]
    names = {*space.columns, *(name for gap in gaps for name in gap.formula.columns[1:])}
    columns = [column for column in table.encoder.columns if column.name in names]
    return SecondMoments(space, columns, gaps, table.weighting, max_rows=table.max_rows)


def _with_public(
    public: PublicRows, statistic: SecondMoments, gap: np.ndarray, sigma: float, held: np.ndarray
) -> tuple[np.ndarray, float]:
    """A noisy `gap` from the moments `held`, pooled with the gap that public rows have.

    They tell only of the correlations. Means and variances have been pooled already, as counts.
    """

    def covariances(moments: np.ndarray) -> np.ndarray:
        return (moments - np.outer(moments[-1], moments[-1]) / max(moments[-1, -1], 1e-9))[:-1, :-1]

    theirs = as_matrix(public.table.opened(public.result(statistic)))
    theirs, own = covariances(theirs / max(theirs[-1, -1], 1) * held[-1, -1]), covariances(held)
    # The features are whitened by the model, and the spreads are those of the columns.
    back = np.linalg.pinv(statistic.space.whitening)
    theirs, own = (back @ each @ back.T for each in (theirs, own))
    ratios = np.sqrt(np.diag(own).clip(1e-9) / np.diag(theirs).clip(1e-9))
    varies = ratios < _MOST_STRETCH
    change = (theirs * np.outer(ratios, ratios) - own) * np.outer(varies, varies)
    forth, upper = statistic.space.whitening, np.triu_indices(len(gap))
    expected, pooled = block_diag(forth @ change @ forth.T, 0), np.zeros(gap.shape)
    units = public.worth(statistic.max_rows)
    pooled[upper], sigma = pooled_gaps(gap[upper], sigma, expected[upper], units)
    return pooled + np.triu(pooled, 1).T, sigma


@dataclass(frozen=True)
class MeasureMoments(Stage):
    title = "Measuring slopes"
    takes_spare = True

    def statistics(self, state: State) -> Statistics:
        tables = state[TablePlans]
        return {str(i): _statistic(tables[b.table], b.space) for i, b in enumerate(state[_Blocks])}

    def _calibrated(self, state: State, block: _Block, noisy: Noisy) -> Node:
        sampler, table, space = Sampler.of(state), state[TablePlans][block.table], block.space
        level, rng = _level(state, sampler, block.table), np.random.default_rng(0)
        count = int(np.clip(4 * _units(table) * table.max_rows, *_TRIAL_ROWS))
        model, trial = (
            sampler.root.nodes[level].model,
            sampler.trial(level, count, space.columns, rng),
        )
        drawn, weights = trial.draft.copy(), table.capped_weights(trial.draft.rows, trial.sizes)
        # The rows that were measured keep the rules, and a person's are capped.
        expected, measured = (
            moments_of(space, sampler.finish(trial, rng), weights),
            as_matrix(noisy.values),
        )
        scale = _statistic(table, space).step / _units(table)
        sigma = math.hypot(scale * noisy.sigma / OFF_DIAGONAL, 0.5 / math.sqrt(count))
        movable = feature_choice.can_move(
            space.features, model.compression, _settled(state, block.table)
        )
        gap, blocks = scale * measured - expected, len(state[_Blocks])
        if _are_public(state, table, space.features):
            gap, sigma = _with_public(
                state[PublicRows], _statistic(table, space), gap, sigma, expected
            )
        most = max(_MOST_MOVED_CELLS // (max(sampler.rows, 1) * blocks), _LEAST_MOVED)
        movable = {name: movable[name] for name in most_needed(space, gap, [*movable], most)}
        every = int(np.clip(sampler.rows // _LONG_ROWS, 1, _MOST_SKIPPED))

        def moving(names: Iterable[str]) -> Calibration:
            codes = {name: movable[name] for name in names}
            own = calibration_for(space, every * gap, every * sigma, codes, drawn, model.guard, rng)
            return replace(own, every=every)

        own = moving(movable)
        if (ruled := ruled_columns(model)) & {*movable}:
            # Where the moves break rules, the second draws would shift every other column too.
            moved = replace(model, calibrations=(*model.calibrations, own))
            if share_kept(moved) < _LEAST_KEPT * share_kept(replace(model, calibrations=())):
                if not (free := [name for name in movable if name not in ruled]):
                    return sampler.root
                own = moving(free)

        def drawing_with(own: Calibration) -> Sampler:
            calibrated = replace(model, calibrations=(*model.calibrations, own))
            return replace(sampler, root=sampler.root.with_model(level, calibrated))

        if model.compression.descriptor.rules and every == 1:
            # Rows that were moved break the rules more often, and those drawn again move less.
            wanted, second = expected + own.target - moments_of(space, drawn), drawing_with(own)
            trial = second.trial(level, count, space.columns, rng)
            weights = table.capped_weights(trial.draft.rows, trial.sizes)
            left = wanted - moments_of(space, second.finish(trial, rng), weights)
            own = own.corrected(left, drawn, model.guard, rng)
        return drawing_with(own).root

    def learn(self, state: State, exact: Results, curator: Curator) -> State:
        blocks, pot = state[_Blocks], min(curator.remaining * SHAVE, state[Reserved].moments)
        for place, block in enumerate(blocks):
            rho, table = (
                pot * block.rho / sum(own.rho for own in blocks),
                state[TablePlans][block.table],
            )
            name = block.name + f" of {table.name}" * bool(table.name)
            noisy = curator.gaussian(name, exact[str(place)], rho * SHAVE)
            with contextlib.suppress(UserError):
                state = state.plus(self._calibrated(state, block, noisy))
        return state
