"""The stage that gives number columns their tails, where the quantiles saw too few rows."""

import functools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dpbeam.algorithms.discovery.binning import skewness, with_values
from dpbeam.algorithms.discovery.pareto import Prior, TailFit, fit_among, fit_pareto
from dpbeam.algorithms.discovery.public_data import Adopted
from dpbeam.algorithms.discovery.quantiles import Pieces
from dpbeam.algorithms.discovery.size_check import NoisyRows
from dpbeam.algorithms.stage import Results, Stage, State, Statistics
from dpbeam.descriptors.columns.binned import BinnedColumn
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.profile import DEFAULT_BINS, ColumnProfile
from dpbeam.privacy.curator import SHAVE, Curator
from dpbeam.privacy.statistics.tails import UNIT, TailCells, TailSums

_TAIL_SIGMAS, _MOST_OF_ROWS = 30, 0.25
"""A tail is fitted to the outermost rows: so many times the noise, and at most this share."""
_LEAST_SIGMAS, _MOST_SIGMAS = 30, 30_000
"""A smaller table shows no tail. In a larger one, the quantiles have seen all but a trace."""
_ENOUGH_SIGMAS, _LARGEST = 5_000, 1e100
_OCTAVES, _CELLS_AN_OCTAVE = 30, 2
_INNER_LENGTH, _BEYOND_LENGTH = 0.5, 0.5
_USUAL_LIMITS = {1: (1, 100, 2_400), -1: (-1,)}
"""At the high end, of a share, a percentage and a clock. At the low end, of a count."""
_LEAST_SCALE = 8
"""A shorter list of numbers is taken for codes."""
_OPEN, _OPEN_HEAVY, _OPEN_LIST, _AS_LEARNT = 0.3, 0.95, 0.02, 0.002
"""The prior chances that a tail goes on, or a skewed one, or a list; and that it is no Pareto."""
_SURE_LOG_ODDS, _NEAR_LOG_ODDS, _FAR_LOG_ODDS, _FAR = 4.0, 5.5, 10.0, 1_000
"""For a tail of which nothing was seen. Noise taken for rows far out would wreck the mean."""
_MOSTLY = 0.7
_USUAL_SHAPE, _SHAPE_DOUBT, _LIGHT_SHAPE = 0.1, 0.2, (-0.1, 0.12)
_SKEWED, _LIGHT_SHARE = 0.9, 0.4
"""If no column is so skewed, the stage spends only this part of its grant."""
_HEAVY, _SPIKE, _LAST_ROWS, _EMPTIED = 0.03, 1.5, 0.8, 0.25


class TailError(NamedTuple):
    """How well a tail is known: its rows' distances from `start` may be off by this share."""

    column: str
    sign: int
    start: float
    error: float


class TailErrors(tuple[TailError, ...]):
    pass


def _mirrored(pieces: Pieces, sign: int) -> Pieces:
    lows, highs, weights = pieces
    return pieces if sign > 0 else Pieces(0.0 - highs[::-1], 0.0 - lows[::-1], weights[::-1])


def _only(pieces: Pieces, kept: np.ndarray) -> Pieces:
    return Pieces(*(own[kept] for own in pieces))


@dataclass(frozen=True)
class _Tail:
    """One end of a column, as if it were the high one."""

    column: BinnedColumn
    sign: int
    bound: float
    """As declared, or infinite."""
    rows: float
    """About how many to fit."""

    @functools.cached_property
    def pieces(self) -> Pieces:
        return _mirrored(Pieces(*self.column.pieces), self.sign)

    @functools.cached_property
    def _is_spike(self) -> np.ndarray:
        """Single values that stand out, as those of a falling run of counts do not."""
        lows, highs, weights = self.pieces
        in_run = np.append(False, (lows[1:] - lows[:-1] < 1.5 * self.column.step))
        falls = np.append(False, weights[1:] < _SPIKE * weights[:-1])
        falls &= weights < _MOST_OF_ROWS / 2 * weights.sum()
        return (lows == highs) & ~(in_run & falls)

    @functools.cached_property
    def first(self) -> int:
        """The innermost piece of the tail. There is none if a heavy value ends the column."""
        weights = self.pieces.weights
        rows = min(self.rows, _MOST_OF_ROWS * weights.sum())
        inside = (weights[::-1].cumsum()[::-1] - weights / 2 > rows) | (
            self._is_spike & (weights > rows / 2)
        )
        first = int(np.flatnonzero(np.append(True, inside[1:])).max()) + 1
        return len(weights) if self._is_spike[first:].all() else first

    @property
    def is_seen(self) -> bool:
        return self.first < len(self.pieces.lows)

    @functools.cached_property
    def _smooth(self) -> Pieces:
        return _only(self.pieces, (np.arange(len(self._is_spike)) >= self.first) & ~self._is_spike)

    @property
    def _is_mostly_zero(self) -> bool:
        lows, _, weights = self.pieces
        return self.sign > 0 and weights[lows == 0].sum() > _MOSTLY * weights.sum()

    @property
    def _is_stray(self) -> bool:
        """Whether its rows lie far from all others, where noise may have put them."""
        lows, highs, _ = self.pieces
        return (
            self.start - highs[self.first - 1] > highs[self.first - 1] - lows[0] + self.column.step
        )

    @property
    def _likely_shape(self) -> float:
        """A tail is likely to be heavy if it is wider than an exponential one would be, for its
        distance from the median. A spike, as at 0, is no part of that curve."""
        lows, _, weights = self.pieces
        weights = weights * ~(self._is_spike & (weights > _MOST_OF_ROWS * weights.sum()))
        distance = self.start - lows[np.searchsorted(weights.cumsum(), weights.sum() / 2)]
        share = self._smooth.weights.sum() / max(weights.sum(), 1)
        if not (0 < share < _MOST_OF_ROWS and distance > 0):
            return _USUAL_SHAPE
        ratio = self._width / distance * math.log2(0.5 / share)
        return float(np.clip(_USUAL_SHAPE + 0.45 * math.log(ratio), -0.1, 0.35))

    @property
    def is_open(self) -> bool:
        """Whether it may hold rows that were not seen. A list of codes has no tail."""
        lows, _, weights = self.pieces
        if self._width <= 0 or len(self._cuts) < 2:
            return False
        if self.column.listed:
            is_scale = _LEAST_SCALE <= len(lows) <= DEFAULT_BINS or self.is_seen
            return self._is_mostly_zero or (is_scale and weights[-1] < _HEAVY * weights.sum())
        return self.is_seen or self._is_mostly_zero or math.isfinite(self.bound)

    @functools.cached_property
    def start(self) -> float:
        lattice = self.column.binning.lattice
        return float(self._smooth.lows[0] if self.is_seen else lattice.above(self.pieces.highs[-1]))

    @functools.cached_property
    def _width(self) -> float:
        """About the median distance of its rows from the start."""
        (_, highs, weights), step = self._smooth, self.column.step
        if not self.is_seen:
            return step or 1e-4 * max(abs(self.start), 1)
        return highs[np.searchsorted(weights.cumsum(), weights.sum() / 2)] - self.start + step

    @property
    def may_be_heavy(self) -> bool:
        return not self.is_seen or skewness(*self.pieces) > _SKEWED

    @functools.cached_property
    def _ends(self) -> tuple[float, float, float]:
        """The last value that was seen, the next usual limit, and the furthest that it may go."""
        lows, highs, _ = self.pieces
        seen, furthest = self._smooth.highs[-1] if self.is_seen else highs[-1], self.bound
        if math.isinf(furthest) and (seen < 0 or (seen == 0 and self.sign < 0)):
            # A column that was all positive keeps its sign and, but for a count, its logarithm.
            furthest = 0 if self.column.step == 1 and seen > -DEFAULT_BINS else seen / 2
        if math.isinf(self.bound) and not (self.is_seen or self._is_mostly_zero):
            furthest = min(furthest, seen + 2 * (seen - lows[0]))  # further out lie codes, as 99
        furthest = min(furthest, self.start + self._width * 2.0**_OCTAVES)
        usual = [limit for limit in _USUAL_LIMITS[self.sign] if limit >= seen]
        return seen, min([furthest, *usual[:1]]), furthest

    @functools.cached_property
    def _cuts(self) -> np.ndarray:
        """The start of each cell, and the first value past the last."""
        binning, steps = self.column.binning, np.arange(_OCTAVES * _CELLS_AN_OCTAVE)
        lattice, edges = binning.lattice, np.array(binning.edges)
        cuts = self.start + self._width / 2 * (2 ** (steps / _CELLS_AN_OCTAVE) - 1)
        edges = edges if self.sign > 0 else lattice.above(-edges)
        ends = lattice.above(np.array(self._ends))
        cuts = np.unique(np.concatenate([lattice.at_least(cuts), edges, ends]))
        return cuts[(cuts >= self.start) & (cuts <= ends[-1])]

    @functools.cached_property
    def cells(self) -> TailCells:
        """Neighbouring cells have like vectors, so that rows spread thinly still add up.

        One more entry tells of the rows past those that were seen.
        """
        starts, middles = self._cuts[:-1], (self._cuts[1:] + self._cuts[:-1]) / 2
        places = np.log2(1 + (middles - self.start) / self._width)
        gaps = (places[:, None] - np.arange(math.ceil(places[-1]) + 1)).clip(-1, 1)
        beyond = _BEYOND_LENGTH * (starts > self._ends[0]) * self.is_seen
        lengths = np.sqrt(1 - beyond**2) * (_INNER_LENGTH + places / 4).clip(1 - self.is_seen, 1)
        vectors = np.column_stack([np.cos(gaps * np.pi / 2) * lengths[:, None], beyond])
        # Past a declared bound, a row counts as at it.
        vectors = np.vstack([vectors, vectors[-1] * (self._ends[2] == self.bound)])
        return TailCells(self.column, self.sign, self._cuts, (UNIT * vectors).astype(np.int64))

    def _in_cells(self, pieces: Pieces) -> np.ndarray:
        lows, highs, weights = pieces
        widths = self.column.binning.lattice.above(highs) - lows
        below = ((self._cuts[:, None] - lows).clip(0, widths) / widths * weights).sum(axis=1)
        return np.diff(below)

    def fit(self, sums: np.ndarray, sigma: float, spikes: Pieces) -> TailFit | None:
        """`sums` are in rows. None if the column had best stay as it is."""
        vectors, bounds = self.cells.vectors[:-1] / UNIT / sigma, self._cuts - self.start
        sums = sums / sigma - np.einsum("c,ck->k", self._in_cells(spikes), vectors)
        seen, usual, furthest = (int((self._cuts[:-1] <= end).sum()) for end in self._ends)
        shape = (self._likely_shape, _SHAPE_DOUBT) if self.may_be_heavy else _LIGHT_SHAPE
        prior = Prior(*shape, self._width if self.is_seen else None)
        if not self.is_seen:
            fit = fit_pareto(bounds, vectors, sums, {furthest: 1.0}, prior)
            least = _SURE_LOG_ODDS
            if self._is_mostly_zero and math.isinf(self.bound):
                is_far = fit.counts @ bounds[:-1] > _FAR * self._width * fit.counts.sum()
                least = _FAR_LOG_ODDS if is_far else _NEAR_LOG_ODDS
            return fit if fit.log_odds > least else None
        goes_on = _OPEN_LIST if self.column.listed else _OPEN_HEAVY if self.may_be_heavy else _OPEN
        ends = {furthest: goes_on / 2, usual: goes_on, seen: 1 - goes_on}
        fit = fit_pareto(bounds, vectors, sums, ends, prior)
        learnt, sizes = self._in_cells(self._smooth)[None], (bounds[1:] + bounds[:-1]) / 2
        rival = fit_among(learnt / learnt.sum(), np.log([_AS_LEARNT]), vectors, sums, sizes)
        if max(fit.log_odds, rival.log_odds) < _SURE_LOG_ODDS:
            is_noise = self._is_stray or rival.counts.sum() < _EMPTIED * learnt.sum()
            return TailFit(0 * sizes, 0.0, 0.0) if is_noise and not self.column.listed else None
        is_news = fit.counts[seen:].any() or not self.column.listed
        return fit if is_news and fit.log_odds > rival.log_odds else None

    def fitted(
        self, column: BinnedColumn, sums: np.ndarray, sigma: float
    ) -> tuple[BinnedColumn, float]:
        """`column` may have gained values since. It comes back with the tail, and its error."""
        now, binning = _mirrored(Pieces(*column.pieces), self.sign), column.binning
        inner, lattice = now.lows < self.start, binning.lattice
        is_point = ~inner & (now.lows == now.highs)
        in_run = np.isin(now.lows, self._smooth.lows)
        if not (fit := self.fit(sums, sigma, _only(now, is_point & ~in_run))):
            return column, 0.0
        lows, highs, counts = self._cuts[:-1], lattice.below(self._cuts[1:]), fit.counts
        taken = np.searchsorted(lows, now.lows[is_point & in_run], side="right") - 1
        if column.step:  # a value of the run keeps its own count
            counts = counts * (
                1 - np.bincount(taken, minlength=len(lows)) * column.step / np.diff(self._cuts)
            )
        ranges = _only(
            Pieces(lows, highs, counts),
            (counts[::-1].cumsum()[::-1] > _LAST_ROWS) & (counts > 1e-3),
        )
        if column.listed and not len(ranges.lows):
            return column, 0.0
        outer = with_values(ranges, now.lows[is_point], now.weights[is_point], lattice)
        pieces = Pieces(*map(np.concatenate, zip(_only(now, inner), outer, strict=True)))
        edges = list(binning.edges)
        if not self.is_seen and now.weights[-1] > _HEAVY * now.weights.sum():
            edges = sorted({*edges, self.start if self.sign > 0 else -now.lows[-1]})
            edges = edges if self.sign > 0 else [-math.inf, *edges]
        return _rebinned(
            column, _mirrored(pieces, self.sign), edges, self.sign, self.bound
        ), fit.error


def _rebinned(
    column: BinnedColumn, pieces: Pieces, edges: list[float], sign: int, bound: float
) -> BinnedColumn:
    """An outer bin whose rows turned out to be noise joins its neighbour."""
    lows, highs, weights = pieces
    for _ in range(len(edges) - 1):
        place = -1 if sign > 0 else 1
        before, after = (
            own[2][(own[0] >= edges[place]) == (sign > 0)].sum() for own in (column.pieces, pieces)
        )
        if after >= _EMPTIED * before:
            break
        del edges[place]
    starts = np.unique(np.searchsorted(edges[1:], lows, side="right"), return_index=True)[1]
    binning = replace(
        column.binning,
        edges=tuple(lows[starts].tolist()),
        pieces=tuple(zip(lows.tolist(), highs.tolist(), weights.round(3).tolist(), strict=True)),
    )
    if math.isinf(bound):
        binning = (
            replace(binning, maximum=float(highs[-1]))
            if sign > 0
            else replace(binning, minimum=float(lows[0]))
        )
    return replace(column.with_binnings([binning]), listed=False, unknown=None)


@dataclass(frozen=True)
class FindTails(Stage):
    title = "Measuring the tails"

    profiles: tuple[ColumnProfile, ...]

    def _sigma(self, state: State) -> float:
        return max(math.sqrt(1 / (2 * self.grant.rho * SHAVE)), state[NoisyRows] / _ENOUGH_SIGMAS)

    def _tail(self, state: State, column: BinnedColumn, sign: int) -> _Tail:
        spec = next(own.spec for own in self.profiles if own.field.name == column.name)
        declared, extent = (spec.max, column.extents[0].high) if sign > 0 else (spec.min, -math.inf)
        bound = sign * (extent if declared is None else declared)
        return _Tail(column, sign, bound, _TAIL_SIGMAS * self._sigma(state))

    def statistics(self, state: State) -> Statistics:
        rows, tails = state[NoisyRows], []
        is_needed = _LEAST_SIGMAS < rows * math.sqrt(2 * self.grant.rho) < _MOST_SIGMAS
        unknown = [own for own in self.profiles if own.field.name not in (state.get(Adopted) or ())]
        for profile in unknown if is_needed else ():
            column = state[DatasetDescriptor].by_name[profile.field.name].binned
            if column and column.is_number and column.binning and not column.period:
                is_tame = max(-column.binning.minimum, column.binning.maximum) < _LARGEST
                tails += [self._tail(state, column, sign) for sign in (1, -1) if is_tame]
        if not (tails := [tail for tail in tails if tail.is_open]):
            return {}
        # A row lies in few tails at once, and mostly in their inner cells.
        squared = 1.1 + sum(tail.is_seen * tail.rows for tail in tails) / rows
        return {"tails": TailSums([tail.cells for tail in tails], math.ceil(UNIT * squared**0.5))}

    def learn(self, state: State, exact: Results, curator: Curator) -> State:
        if not exact:
            return state
        (ends, sums), descriptor, errors = exact["tails"], state[DatasetDescriptor], []
        tails = [self._tail(state, end.column, end.sign) for end in ends]
        share = 1 if any(tail.may_be_heavy for tail in tails) else _LIGHT_SHARE
        noisy = curator.gaussian("rows in the tails", sums, share / (2 * self._sigma(state) ** 2))
        stops = np.cumsum([end.vectors.shape[1] for end in ends])
        for tail, own in zip(tails, np.split(noisy.values / UNIT**2, stops[:-1]), strict=True):
            column = descriptor.by_name[tail.column.name]
            assert column.binned
            column, error = tail.fitted(column.binned, own, noisy.sigma / UNIT**2)
            descriptor = descriptor.with_column(column)
            errors += [
                TailError(column.name, tail.sign, tail.sign * tail.start, min(error, 1.0))
            ] * (error > 0)
        return state.plus(descriptor, TailErrors(errors))
