"""Chooses the states and the terms whose counts are measured. It rests on noisy counts alone."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dpbeam.algorithms.discovery.binning import even_runs, skewness
from dpbeam.algorithms.sequences.persistence import FAR
from dpbeam.algorithms.table.compression import Compression
from dpbeam.algorithms.table.merging import Merge
from dpbeam.descriptors.columns.base import MAX_LISTED, Column
from dpbeam.descriptors.columns.binned import BinnedColumn
from dpbeam.descriptors.functions import DAY, HOUR
from dpbeam.descriptors.profile import DEFAULT_BINS
from dpbeam.descriptors.rule_checking import scale_of, unit_of
from dpbeam.descriptors.rules import Multiple, Rule
from dpbeam.descriptors.sequences.histories import NONE
from dpbeam.descriptors.sequences.products import LagProducts
from dpbeam.descriptors.sequences.states import LEVELS, STAYS, States
from dpbeam.descriptors.sequences.steps import StateSteps, TimeSteps
from dpbeam.descriptors.sequences.terms import ONE, Pull, Repeat, Table, Term
from dpbeam.descriptors.sequences.timeline import LENGTHS, ROOMS, Timeline, codes_in_order
from dpbeam.privacy.hashing import firsts

_NEARLY_ALL, _FIRST_CELLS, _FINEST = 0.97, 48, 2.0**-30
_SCORE_STEP, _SKEWED = 0.3, 1.5
_OF_CHANGES, _OF_FIRSTS, _OF_PULLS, _OF_REPEATED = 8, 5, 3, 2
_OF_AMOUNTS, _FAR_PULL = 0.4, 10
"""A far amount must not use up its person's norm."""
_RARE = 0.08
_PRODUCTS_NOISE, _LEAST_FAR = 0.033, 2.0
"""On a ratio of sums of squares, if nobody were clipped; and in standard deviations."""
_CHANGING, _SPREAD, _USUAL_TERMS = 0.3, 1.6, 6
_LEAST_POINTS, _WELL_MEASURED = 3, 3
_MOST_IN_FULL, _CELL_SIGMAS, _FEW = 100, 5.0, 6


def step_of(column: Column) -> float:
    """The least gap that the order column can show."""
    if not (binned := column.binned):
        return 1.0
    if [len({end for piece in own.pieces for end in piece[:2]}) for own in binned.binnings[1:]] == [
        1
    ]:
        return DAY  # dates that are stored as timestamps
    low, high = binned.pieces[0][0], binned.pieces[1][-1]
    step = max(binned.step, (high - low) * _FINEST) or 1.0
    return max(step, math.ulp(max(-low, high)))


def timeline_of(
    column: Column, rules: Sequence[Rule], is_regular: bool, cuts: tuple[float, ...]
) -> Timeline:
    """A list of waves has a tick for each, unless every gap `is_regular`: one step."""
    if not (binned := column.binned):
        count = len(codes_in_order(column))
        return Timeline(column.name, np.zeros(1), 1.0, count, np.arange(count), cuts)
    (lows, highs, weights), step = binned.pieces, step_of(column)
    if len(binned.binnings) > 1 and (hours := binned.binnings[1].pieces):
        # A history that passed the last time of day with rows would spill into the next day.
        first_days, last_days, _ = np.array(binned.binning.pieces).T * DAY
        lows = first_days + hours[0][0] * HOUR if step == DAY else lows
        highs = last_days + hours[-1][1] * HOUR
    origin = lows[:1]
    for rule in rules:
        if isinstance(rule, Multiple) and rule.columns == (column.name,):
            unit = scale_of(column, unit_of(rule.columns, {column.name: column}))
            step = max(step, rule.step * unit)
            origin = np.ceil((lows[:1] - rule.offset * unit) / step) * step + rule.offset * unit
    is_listed = weights[lows == highs].sum() > _NEARLY_ALL * weights.sum() and not is_regular
    line = Timeline(
        column.name, lows[lows == highs] if is_listed else origin, step, 0, origin, cuts
    )
    length = len(line.points) if is_listed else int(max(highs[-1] - origin[0], 0) / step + 1e-6) + 1
    if length <= _FIRST_CELLS:
        return replace(line, length=length, firsts=np.arange(length))
    starts = line.ticks(lows[even_runs(weights + 1e-9, lows == highs, _FIRST_CELLS)])
    if len(starts) < _FIRST_CELLS / 2:  # a timestamp's pieces are whole days
        starts = np.append(starts, np.linspace(0, length, _FIRST_CELLS // 2, endpoint=False))
    return replace(line, length=length, firsts=np.unique(np.append(starts, [0, 1]).astype(int)))


def _in_runs(count: int, runs: int) -> np.ndarray:
    return np.arange(count) * min(runs, count) // count


def _scales(first: Sequence[Term], later: Sequence[Term], shares: np.ndarray) -> np.ndarray:
    """A person adds to some counts again and again, as to that of staying put. Those would take
    up their whole norm, and are large enough to bear more noise."""
    parts = [np.full(term.size, _OF_FIRSTS) for term in first]
    for term in later:
        scales = np.full(term.size, _OF_PULLS if isinstance(term, Pull) else _OF_REPEATED)
        if isinstance(term, Table) and term.context == "previous":
            changes = _OF_CHANGES if len(term.logs) > _FEW else _OF_FIRSTS
            stays = np.where(np.bincount(term.outcomes, shares) < _RARE, _OF_FIRSTS, _OF_REPEATED)
            scales = np.where(np.eye(len(term.logs)), stays, changes).ravel()
        elif term.context == "any":
            scales += _OF_FIRSTS - _OF_REPEATED
        parts.append(scales)
    return np.concatenate(parts)


def radius_of(terms: int, length: float) -> int:
    """About the norm of a history of this length, with so many terms for its later rows."""
    steps = max(length - 1, 1)
    changes = _CHANGING * steps * _OF_CHANGES**2 * bool(terms)
    return math.ceil(
        ONE * math.sqrt(_OF_FIRSTS**2 + changes + terms * _OF_REPEATED**2 * steps**_SPREAD / 2)
    )


def time_steps(line: Timeline, cells: float) -> TimeSteps:
    """`cells` is how many a table may have and stay above its noise."""
    one, starts, gaps = np.zeros(1, int), np.arange(len(line.firsts)), np.arange(len(line.gaps))
    coarse = _in_runs(len(gaps), int(np.clip(math.sqrt(cells), 4, 12)))
    first = (
        Table.flat("length", np.arange(len(LENGTHS) + 1), _in_runs(len(starts), _FEW)),
        Table.flat("any", one, starts),
    )
    later = (
        Table.flat("room", np.arange(ROOMS), coarse),
        Table.flat("previous", coarse, coarse),
        Table.flat("any", one, gaps),
    )
    return TimeSteps(line, first, later, _scales(first, later, np.ones(len(gaps))))


def _points(column: Column | None) -> float:
    """How many amounts a number column can have. A long list is of codes, and has none."""
    if not (column and (binned := column.binned) and binned.is_number and binned.binning):
        return 0
    lows, highs, _ = binned.pieces
    is_codes = binned.listed and len(lows) > DEFAULT_BINS
    if binned.period or is_codes or max(-lows[0], highs[-1]) > 1e100:
        return 0
    return float(((highs - lows) / (binned.step or 1e-200) + 1).sum())


def is_rich(column: Column) -> bool:
    """Whether it has so many values that a rise within a state must be told from a fall."""
    return _points(column) > DEFAULT_BINS


def _normal_scores(shares: np.ndarray) -> np.ndarray:
    from scipy.special import ndtri

    return ndtri(((shares.cumsum() - shares / 2) / shares.sum()).clip(1e-4, 1 - 1e-4))


def _ranges(column: BinnedColumn, merge: Merge) -> States:
    """Each bin is cut at even steps of the normal score, so a tail has ranges of its own."""
    (lows, _, weights), bins = column.pieces, len(column.binning)
    counts, of_pieces = merge.spread(merge.counts.clip(0), 0), column.binning.bin_of(lows)
    weights = weights + 1e-9
    weights = weights / np.bincount(of_pieces, weights)[of_pieces] * (counts[of_pieces] + 1e-3)
    is_start = firsts(of_pieces) | firsts(_normal_scores(weights) // _SCORE_STEP)
    starts = np.flatnonzero(is_start | (not is_rich(column)))
    others = np.intersect1d(np.concatenate(merge.members), np.arange(bins, len(counts)))
    shares = np.append(np.add.reduceat(weights, starts), counts[others] + 1e-3)
    of_codes = np.full(len(counts), shares.argmax())
    of_codes[others] = len(starts) + np.arange(len(others))
    scores = np.zeros(len(shares))
    normal = _normal_scores(own := shares[: len(starts)])
    scores[: len(starts)] = np.rint(16 * (normal - np.average(normal, weights=own))) / 16
    groups = merge.mapping[np.append(of_pieces[starts], others)]
    return States(column.name, of_codes, groups, shares / shares.sum(), lows[starts], scores)


def states_of(compression: Compression, name: str, *, finely: bool) -> States:
    merge, column = compression.merges[name], compression.descriptor.by_name.get(name)
    if finely and column and column.binned and _points(column) > _LEAST_POINTS:
        return _ranges(column.binned, merge)
    shares, groups = merge.counts.clip(0) + 1e-3, np.arange(len(merge.counts))
    return States(name, merge.mapping, groups, shares / shares.sum(), np.zeros(0), 0.0 * groups)


def bands_of(states: States, compression: Compression) -> np.ndarray:
    """Of each state, numbered from 0 with none left out."""
    domain, axis = compression.axes, list(compression.merges).index(states.name)
    bands = domain.band_of.get(domain.coarsest[axis], np.arange(domain.sizes[axis]))
    return np.unique(bands[states.groups], return_inverse=True)[1]


def _spread(states: States, column: BinnedColumn) -> tuple[np.ndarray, float, float]:
    """The mean amount of each state that has any; and the column's mean and standard deviation."""
    lows, highs, weights = column.pieces
    owners, weights = np.searchsorted(states.edges[1:], lows, "right"), weights + 1e-9
    middles, within = lows / 2 + highs / 2, weights / np.bincount(owners, weights)[owners]
    centre = float(np.average(middles, weights=(shares := within * states.shares[owners])))
    spread = math.sqrt(np.average((middles - centre) ** 2, weights=shares))
    return np.bincount(owners, within * middles), centre, max(spread, 1e-300)


def _pulls(states: States, column: BinnedColumn) -> list[Term]:
    """By normal scores, to the last row and to the person's level; by amounts too, if skewed."""
    scores = states.scores[: len(states.edges)]
    pulls = [("previous", scores, scores), ("level", LEVELS, scores)]
    if is_skewed(column):
        means, centre, spread = _spread(states, column)
        amounts = _OF_AMOUNTS * ((means - centre) / spread).clip(-_FAR_PULL, _FAR_PULL)
        pulls.append(("previous", amounts, amounts))
    return [Pull(name, np.zeros(1), centres, own, states.shares) for name, centres, own in pulls]


def is_skewed(column: Column | None) -> bool:
    if not (column and column.binned and _points(column) > _LEAST_POINTS):
        return False
    return abs(skewness(*column.binned.pieces)) > _SKEWED


def far_of(people: float, rho: float) -> float:
    """The most standard deviations that an amount may count as, in its `LagProducts`. It is 0 if so
    few people would tell little."""
    far = math.sqrt(_PRODUCTS_NOISE * max(people, 0) * math.sqrt(2 * rho))
    return min(far, FAR) * (far >= _LEAST_FAR)


def lag_products(states: States, column: Column, far: float) -> LagProducts:
    assert column.binned
    _, centre, spread = _spread(states, column.binned)
    return LagProducts(states.name, centre, spread, far)


def far_bands(states: States, products: LagProducts, compression: Compression) -> np.ndarray:
    """Each state's band, if that reaches past one standard deviation; or else NONE."""
    bands, count = bands_of(states, compression), len(states.edges)
    far = bands[:count][np.abs(states.edges - products.centre) > products.spread]
    return np.where(np.isin(bands, far) & (np.arange(len(states)) < count), bands, NONE)


def _is_wide(states: States, compression: Compression) -> np.ndarray:
    """Which states hold several values."""
    column, merge = compression.descriptor.by_name.get(states.name), compression.merges[states.name]
    is_wide = np.array([len(own) > 1 for own in merge.members])[states.groups]
    if column and (binned := column.binned) and binned.binning and len(column.attributes) == 1:
        lows, highs, _ = binned.pieces
        if len(states.edges):
            owners, is_wide = np.searchsorted(states.edges[1:], lows, "right"), is_wide & False
        else:
            owners = merge.mapping[binned.bin_of_amounts(lows)]
        is_wide |= np.bincount(owners, 1 + (highs > lows), len(states)) > 1
    return is_wide


def state_steps(
    states: States, compression: Compression, cuts: tuple[float, ...], cells: float, *, moves: bool
) -> StateSteps:
    """`cells` is how many a table may have and stay above its noise. An attribute that never
    `moves` by chance has only a first state."""
    each, bands, gaps = (
        np.arange(len(states)),
        bands_of(states, compression),
        np.arange(len(cuts) + 2),
    )
    column = compression.descriptor.by_name.get(states.name)
    has_few = not (len(states.edges) and column and is_rich(column))
    is_fine = has_few and len(states) <= _MOST_IN_FULL
    pairs = each if is_fine and len(states) ** 2 <= max(cells, _FEW**2) else bands
    singles = each if is_fine and 4 * len(states) <= cells else bands
    first: list[Term] = [Table.flat("any", np.zeros(1, int), singles)]
    later: list[Term] = [Table.flat("previous", pairs, pairs), Table.flat("after", gaps, singles)]
    later += [Table.flat("before", (gaps - 1).clip(0), bands)] * bool(cuts)
    stays = np.arange(STAYS)
    later.append(Repeat.flat("stay", stays if cells >= 4 * STAYS else stays // 4))
    is_known = is_fine and _WELL_MEASURED * len(states) ** 2 <= cells
    if len(states.edges) and column and column.binned and not is_known:
        later += _pulls(states, column.binned)
    if has_few or _points(column) <= MAX_LISTED:  # those may be codes
        later += [Repeat.flat("earlier", singles), Repeat.flat("far", np.arange(2))]
        later += [Repeat.flat("run", each)] * (singles is each and len(states) > 2)
    later += [Repeat.flat("carried", np.zeros(1, int))] * bool(states.carried_from)
    terms = tuple(first), tuple(later) * moves
    scales = np.append(_scales(*terms, states.shares), [_OF_REPEATED] * 2)
    return StateSteps(states, cuts, *terms, _is_wide(states, compression), scales)


def affordable_cells(steps: float, length: float, rho: float) -> float:
    """In a table of so many steps, from histories of this length."""
    sigma = radius_of(_USUAL_TERMS, length) / (ONE * _OF_CHANGES * math.sqrt(2 * rho))
    return steps / (_CELL_SIGMAS * sigma)
