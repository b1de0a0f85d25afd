"""Ways to change drawn rows so that they keep one rule. All of it is post-processing."""

from collections.abc import Mapping, Sequence

import numpy as np

from dpbeam.descriptors.columns.binned import BinnedColumn
from dpbeam.descriptors.draft import Draft
from dpbeam.descriptors.lookups import NOWHERE, Lookup, Partition, keys_of
from dpbeam.descriptors.rule_checking import breaks, scale_of, unit_of, value_of
from dpbeam.descriptors.rules import Derived, FixedBy, FixedSum, Multiple, Rule
from dpbeam.privacy.hashing import firsts

_OVERSHOOT = 0.1
_NEAR_AN_END, _OVERSTEP = 2, 0.02


def scale_in(rule: Rule, name: str, draft: Draft) -> int:
    """The amount of a column that the rule counts as 1."""
    return scale_of(draft.columns[name], unit_of(rule.columns, draft.columns))


def _set(draft: Draft, name: str, where: np.ndarray, amounts: np.ndarray) -> None:
    """A cell that holds no amount stays as it is."""
    where = where & np.isfinite(amounts) & ~np.isnan(draft.amounts[name])
    rows = slice(None) if where.all() else np.flatnonzero(where)
    draft.set_amounts(name, rows, amounts[rows])


def usual_range(column: BinnedColumn) -> tuple[float, float]:
    """What a worked-out column stays within: a little past its learnt range, but not past 0."""
    lows, highs, _ = column.pieces
    slack = _OVERSHOOT * (highs[-1] - lows[0])
    low, high = lows[0] - slack * (highs[0] > lows[0]), highs[-1] + slack * (highs[-1] > lows[-1])
    return max(low, 0) if lows[0] >= 0 else low, high


def derive(
    rule: Derived, draft: Draft, where: np.ndarray, hidden: Mapping[str, np.ndarray] | None = None
) -> np.ndarray:
    """Work out the target. It returns those amounts, also where its cell is blank.

    `hidden` has such amounts for some of the inputs, so that a blank breaks no chain.
    """
    amounts = value_of(rule.right, rule.columns, draft, hidden) * scale_in(rule, rule.target, draft)
    _set(draft, rule.target, where, amounts)
    return amounts


def round_to_multiple(rule: Multiple, draft: Draft, where: np.ndarray) -> None:
    (name,) = rule.columns
    if name in draft.amounts:
        steps = np.rint((value_of(name, rule.columns, draft) - rule.offset) / rule.step)
        if (column := draft.columns[name].binned) and column.is_number:  # a logarithm needs no 0
            is_positive = column.binning.pieces and column.pieces[0][0] > 0
            steps += bool(is_positive) & (steps * rule.step + rule.offset <= 0)
        _set(draft, name, where, (steps * rule.step + rule.offset) * scale_in(rule, name, draft))


def share_out(
    rule: FixedSum, draft: Draft, free: list[str], where: np.ndarray | bool = True
) -> None:
    """Scale the `free` parts to the total, and round them so that the steps still add up."""
    if not free:
        return
    step = max(column.step for name in free if (column := draft.columns[name].binned))
    held = sum((draft.amount(n) for n in rule.columns if n not in free), np.zeros(draft.rows))
    parts = np.array([draft.amounts[name] for name in free])
    with np.errstate(all="ignore"):
        running = np.cumsum(parts, axis=0)
        running *= (rule.total - held) / running[-1]
        broken = where & breaks(rule, draft) & (running[-1] * parts.sum(axis=0) >= 0)
    # Rounded at a threshold that differs by row, a small part keeps its mean.
    shifts = np.arange(draft.rows) * 0.618_034 % 1 * 0.998 + 0.001
    running = np.floor(running / step + shifts) * step if step else running
    for name, amounts in zip(free, np.diff(running, axis=0, prepend=0), strict=True):
        _set(draft, name, broken, amounts)


def overstep(
    gap: BinnedColumn, is_two_sided: bool, share: float, draft: Draft, rng: np.random.Generator
) -> np.ndarray:
    """Put this share of the gaps a little outside their range, and say which.

    Rows that break an order mostly break it narrowly, so those near an end are mirrored there.
    """
    (lows, highs, weights), amounts = gap.pieces, draft.amounts[gap.name]
    below, ends = (weights.cumsum() - weights) / weights.sum(), 1 + is_two_sided
    is_low = below < _NEAR_AN_END * share / ends
    is_near = is_low | is_two_sided & (
        1 - below - weights / weights.sum() < _NEAR_AN_END * share / ends
    )
    pieces = np.searchsorted(lows[1:], amounts, side="right")
    chances = is_near[pieces] * ~np.isnan(amounts) * share * weights.sum() / weights[is_near].sum()
    rows = np.flatnonzero(strays := rng.random(draft.rows) < chances)
    signs = np.where(is_low[pieces[rows]], -1, 1)
    edges, spread = np.where(signs < 0, lows[0], highs[-1]), _OVERSTEP * (highs[-1] - lows[0])
    beyond = np.abs(amounts[rows] - edges) + gap.step + rng.exponential(spread, len(rows))
    amounts[rows] = gap.nearest_amounts(edges + signs * beyond)
    return strays


def look_up(rule: FixedBy, lookup: Lookup, draft: Draft, where: np.ndarray) -> None:
    codes, amounts, _ = lookup.entries(draft)
    where = where & (codes != NOWHERE) & ~np.isin(draft.codes[rule.target], lookup.spared)
    rows = slice(None) if where.all() else np.flatnonzero(where)
    draft.codes[rule.target][rows] = codes[rows]
    if rule.target in draft.amounts:
        draft.amounts[rule.target][rows] = amounts[rows]


def apply(setter: Derived | FixedBy, lookup: Lookup | None, draft: Draft) -> None:
    """Give the draft the target's column afresh, with NOWHERE for a code where it has none."""
    draft.codes[setter.target] = np.full(draft.rows, NOWHERE)
    if draft.columns[setter.target].binned:
        draft.amounts[setter.target] = np.zeros(draft.rows)
    if isinstance(setter, Derived):
        derive(setter, draft, np.ones(draft.rows, bool))
    elif lookup:
        look_up(setter, lookup, draft, np.ones(draft.rows, bool))


def matching(
    wanted: Sequence[np.ndarray],
    offered: Sequence[np.ndarray],
    least: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Some rows of `wanted`, and for each a row of `offered` with the same codes, at random.

    Where there is none, the last columns give way, down to `least` + 1 of them.
    """
    rows, chosen = np.arange(len(wanted[0])), np.full(len(wanted[0]), NOWHERE)
    for count in range(len(wanted), least, -1):
        mine, theirs = np.zeros(len(rows), np.int64), np.zeros(len(offered[0]), np.int64)
        for one, other in zip(wanted[:count], offered, strict=False):
            size = int(max(one.max(), other.max())) + 2
            mine, theirs = mine * size + one[rows], theirs * size + other
        order = np.argsort(theirs, kind="stable")
        first, last = (np.searchsorted(theirs[order], mine, side) for side in ("left", "right"))
        met = last > first
        chosen[rows[met]], rows = order[rng.integers(first[met], last[met])], rows[~met]
    return np.flatnonzero(chosen != NOWHERE), chosen[chosen != NOWHERE]


def draw_within(
    name: str, lookup: Lookup, draft: Draft, bound: np.ndarray, rng: np.random.Generator
) -> None:
    """From the column's own distribution, for the rows outside their range.

    Those that are not `bound` are the range's tails, and may lie as far outside as it is wide.
    """
    column = draft.columns[name].binned
    assert column
    (lows, highs, weights), (_, least, most) = column.pieces, lookup.entries(draft)
    tails = ~bound * (most - least)
    least, most = (least - tails).clip(lows[0]), (most + tails).clip(max=highs[-1])
    rows = np.flatnonzero((draft.amounts[name] < least) | (draft.amounts[name] > most))
    line = np.column_stack([lows, highs + column.step]).ravel()
    shares = np.repeat(np.append(0, weights.clip(1e-9).cumsum()), 2)[1:-1]
    ends = (np.interp(end, line, shares) for end in (least[rows], most[rows] + column.step))
    amounts = np.interp(rng.uniform(*ends), shares, line) - column.step / 2
    draft.set_amounts(name, rows, amounts.clip(least[rows], most[rows]))


def blank(name: str, draft: Draft, where: np.ndarray) -> None:
    draft.codes[name][where] = draft.columns[name].blank
    if name in draft.amounts:
        draft.amounts[name][where] = np.nan


def commonest(rule: FixedBy, sample: Draft) -> Lookup:
    """For a rule whose table was not learnt: the commonest cell in a sample of the model."""
    sources = []
    for name in rule.sources:
        column = sample.columns[name].binned
        lows, highs = (tuple(own.tolist()) for own in column.pieces[:2]) if column else ((), ())
        sources.append(Partition(name, lows, highs))
    keys = keys_of([source.cells(sample) for source in sources], sources, sample.columns)
    pairs = np.column_stack([keys, sample.codes[rule.target]])
    _, rows, counts = np.unique(pairs, axis=0, return_index=True, return_counts=True)
    rows = rows[np.lexsort((-counts, keys[rows]))]
    rows = rows[firsts(keys[rows])]
    amounts = sample.amounts.get(rule.target, np.full(sample.rows, np.nan))[rows].tolist()
    own = tuple(None if np.isnan(amount) else amount for amount in amounts)
    seen, codes = pairs[rows].T.tolist()
    return Lookup(tuple(sources), tuple(seen), tuple(codes), own, own, closed=True)
