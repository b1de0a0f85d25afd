"""Moves drawn values among the rows, so that their second moments are the measured ones.

Each row has a normal score in each column. The score is shifted by a linear function of the row's
other features, and the column's values are dealt out again in the new order, as Iman and Conover
(1982) do. Only a shift's tilts change a column's own distribution. All of it is post-processing.
"""

import functools
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from dpbeam.algorithms.pgm.model import GraphicalModel
from dpbeam.algorithms.table.compression import Compression
from dpbeam.descriptors.columns.base import Column
from dpbeam.descriptors.draft import Draft
from dpbeam.descriptors.drawing import order_of
from dpbeam.descriptors.features import UNIT, FeatureMap

_LEVELS = 4_096
_MIDDLES = (np.arange(_LEVELS) + 0.5) / _LEVELS
_SCORES = ndtri(_MIDDLES)
_KNOTS = ndtr(np.linspace(-3.8, 3.8, 77))
_REACH, _STEEPEST = 0.35, 0.99
"""A slope is taken so far to each side of a score, and is cut at this quantile of them."""
_DEALS, _FEW_REFUSED = 4, 0.002

_UNLIKELY = 2.0
"""No row moves to a cell that suits its other columns e to this power times less well."""


@dataclass(frozen=True)
class Shift:
    """How one column's normal scores move."""

    column: str
    shares: np.ndarray = field(repr=False)
    """Of its codes, among the rows that may move. The other codes have none."""
    tilts: np.ndarray = field(repr=False)
    """What each piece's share is multiplied by, to give the column its mean and variance."""
    slopes: np.ndarray = field(repr=False)
    """On each standardised feature: a line for each of the column's own features."""
    knots: np.ndarray = field(repr=False)
    """Quantiles of the shifted scores, which place the rows of a draw that is small or selected."""


class Quantiles:
    """A column's quantile function, from the shares of its codes and the pieces of its bins."""

    def __init__(self, column: Column, shares: np.ndarray, tilts: np.ndarray | None = None) -> None:
        self.column, self.shares = column, shares / shares.sum()
        self._codes, weights = np.arange(len(shares)), self.shares
        if binned := column.binned:
            lows, _, weights = binned.pieces
            self._codes, weights = binned.binning.bin_of(lows), weights + 1e-9
            weights = (
                weights * self.shares[self._codes] / np.bincount(self._codes, weights)[self._codes]
            )
        if tilts is not None:
            weights = weights * tilts / (weights * tilts).sum()
        self._starts, self.weights = weights.cumsum() - weights, weights

    @property
    def middles(self) -> Draft:
        """A cell for each piece, or for each code of a category."""
        name, binned = self.column.name, self.column.binned
        amounts = {name: binned.pieces[0] / 2 + binned.pieces[1] / 2} if binned else {}
        return Draft({name: self.column}, {name: self._codes}, amounts, len(self._codes))

    def at(self, positions: np.ndarray, *, rising: bool = False) -> Draft:
        """The cells at these shares of the way through the rows."""
        used, name = np.flatnonzero(self.weights), self.column.name
        if rising:
            firsts = np.searchsorted(positions, self._starts[used[1:]])
            pieces = np.repeat(used, np.diff(firsts, prepend=0, append=len(positions)))
        else:
            pieces = used[np.searchsorted(self._starts[used[1:]], positions, side="right")]
        cells = Draft({name: self.column}, {name: self._codes[pieces]}, {}, len(positions))
        if binned := self.column.binned:
            lows, highs, _ = binned.pieces
            amounts, wide = lows[pieces], np.flatnonzero((highs > lows)[pieces])
            own = pieces[wide]
            within = ((positions[wide] - self._starts[own]) / self.weights[own]).clip(0, 1)
            amounts[wide] = binned.binning.lattice.between(lows[own], highs[own], within)
            cells.amounts[name] = amounts
        return cells

    def positions(
        self, codes: np.ndarray, amounts: np.ndarray | None, rng: np.random.Generator
    ) -> np.ndarray:
        """For each cell, any of those at which it lies."""
        chances = rng.random(len(codes))
        if amounts is None or not (binned := self.column.binned):
            return (self.shares.cumsum() - self.shares)[codes] + self.shares[codes] * chances
        lows, highs, _ = binned.pieces
        pieces, step = np.searchsorted(lows[1:], amounts, side="right"), binned.step or 1e-300
        within = (amounts - lows[pieces] + chances * step) / (highs - lows + step)[pieces]
        return self._starts[pieces] + self.weights[pieces] * within.clip(0, 1)


class Movable:
    """One column of a draft: where its rows stand, and how its features change as they move."""

    def __init__(
        self,
        space: FeatureMap,
        shift: Shift,
        draft: Draft,
        rng: np.random.Generator,
        is_whole: bool,
    ) -> None:
        """Rows that are not a `whole` draw from the model are placed among those of one."""
        self.name, column = (name := shift.column), draft.columns[shift.column]
        shares = np.bincount(draft.codes[name], minlength=len(shift.shares)) * (shift.shares > 0)
        self._knots = None if is_whole and shares.any() else shift.knots
        shares = shares if self._knots is None else shift.shares
        self.quantiles = quantiles = Quantiles(column, shares)
        self._tilted = Quantiles(column, shares, shift.tilts)
        self.features = space.places_of(name)
        can_move = (quantiles.shares > 0)[draft.codes[name]]
        self.rows = slice(None) if can_move.all() else np.flatnonzero(can_move)
        self.codes = draft.codes[name][self.rows]
        amounts = draft.amounts[name][self.rows] if name in draft.amounts else None
        self.positions = quantiles.positions(self.codes, amounts, rng)
        self.levels = (self.positions * _LEVELS).astype(np.intp).clip(max=_LEVELS - 1)
        self._space, self._rng = space, rng
        if amounts is None and name in (table := quantiles.at(_MIDDLES, rising=True)).amounts:
            draft.amounts[name] = np.full(draft.rows, np.nan)
            draft.amounts[name][self.rows] = table.amounts[name][self.levels]

    @functools.cached_property
    def gradients(self) -> np.ndarray:
        """Of each own feature, by the normal score, at each level."""
        below, above = (
            self.quantiles.at(ndtr(_SCORES + d), rising=True) for d in (-_REACH, _REACH)
        )
        space = self._space
        rises = (
            np.subtract(
                *(space.standardise(i, space.features[i].of(own)) for own in (above, below))
            )
            for i in self.features
        )
        return np.array([*rises]) / (2 * _REACH * UNIT)

    @functools.cached_property
    def speeds(self) -> np.ndarray:
        """Each line of a shift's slopes moves the rows of each level in proportion to these."""
        most = np.quantile(np.abs(self.gradients), _STEEPEST, axis=1, keepdims=True).clip(1e-9)
        speeds = self.gradients.clip(-most, most)
        speeds /= np.sqrt(np.square(speeds).mean(axis=1, keepdims=True)).clip(1e-9)
        speeds[0] = 1
        return speeds

    @functools.cached_property
    def _dealt(self) -> Draft:
        count = len(self.levels)
        return self._tilted.at((np.arange(count) + self._rng.random(count)) / count, rising=True)

    def shifted(self, slopes: np.ndarray, standardised: np.ndarray) -> np.ndarray:
        """The new scores. BLAS would add in an order that depends on its threads."""
        lines = np.einsum("gf,fr->gr", (slopes / UNIT).astype(np.float32), standardised)[
            :, self.rows
        ]
        for line, speeds in zip(lines[1:], self.speeds[1:] if len(lines) > 1 else (), strict=True):
            lines[0] += line * speeds[self.levels]
        return lines[0] + _SCORES[self.levels]

    def _ranks(self, order: np.ndarray, staying: np.ndarray) -> np.ndarray:
        """Each row that is `staying` takes a place near its old one, and the others the rest."""
        count, steps = len(order), np.arange(len(staying))
        ranks, is_free, moves = np.zeros(count, np.intp), np.ones(count, bool), np.ones(count, bool)
        taken = np.sort(self.positions[staying] * count).astype(np.intp) - steps
        is_free[np.maximum.accumulate(taken).clip(max=count - len(staying)) + steps] = False
        moves[staying] = False
        ranks[order[moves[order]] if len(staying) else order] = np.flatnonzero(is_free)
        return ranks

    def _refused(
        self, codes: np.ndarray, asked: np.ndarray, draft: Draft, guard: "Guard"
    ) -> np.ndarray:
        changed = np.flatnonzero(asked & (codes != self.codes))
        rows = changed if isinstance(self.rows, slice) else self.rows[changed]
        return changed[guard.refuses(draft, self.name, rows, codes[changed])]

    def _dealt_by(
        self, scores: np.ndarray, draft: Draft, guard: "Guard"
    ) -> tuple[Draft, np.ndarray]:
        """The new cells, and the rows that may not have theirs. The next in order takes each."""
        order, staying, codes = order_of(scores), np.zeros(0, np.intp), self.codes
        for _ in range(_DEALS):
            ranks = self._ranks(order, staying)
            before, codes = codes, self._dealt.codes[self.name].take(ranks)
            codes[staying] = self.codes[staying]
            refused = self._refused(codes, codes != before, draft, guard)
            staying = np.concatenate([staying, refused])
            if len(refused) < _FEW_REFUSED * len(scores):
                break
        return self._dealt.take(ranks), staying

    def move(self, scores: np.ndarray, draft: Draft, guard: "Guard") -> None:
        """Give the draft new arrays for this column."""
        if self._knots is None:
            cells, staying = self._dealt_by(scores, draft, guard)
        else:
            blur = self.positions - _MIDDLES[self.levels]
            cells = self._tilted.at((np.interp(scores, self._knots, _KNOTS) + blur).clip(0, 1))
            staying = self._refused(cells.codes[self.name], np.array(True), draft, guard)
        cells.put(staying, self.quantiles.at(self.positions[staying]))
        for mine, theirs in (draft.codes, cells.codes), (draft.amounts, cells.amounts):
            if self.name in theirs:
                mine[self.name] = mine[self.name].copy()
                mine[self.name][self.rows] = theirs[self.name]


def knots_of(scores: np.ndarray) -> np.ndarray:
    return np.quantile(scores, _KNOTS)


class Guard(NamedTuple):
    """Keeps rows out of the cells that a model holds impossible, or nearly so."""

    compression: Compression
    graph: GraphicalModel

    def refuses(self, draft: Draft, name: str, rows: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Which of these rows may not have these codes."""
        merges, domain = self.compression.merges, self.graph.domain
        names, axis = list(merges), list(merges).index(name)

        @functools.cache
        def attribute(place: int, is_new: bool) -> np.ndarray:
            return merges[names[place]].mapping[
                codes if is_new else draft.codes[names[place]][rows]
            ]

        @functools.cache
        def column(view: int, is_new: bool) -> np.ndarray:
            own = attribute(domain.sources[view], is_new)
            return own if view < domain.width else domain.band_of[view][own]

        gain = np.zeros(len(rows))
        for clique, logs in self.graph.potentials.items():
            if axis in domain.attributes(clique):
                if clique == (axis,):
                    logs = logs - np.log(self.graph.marginal(clique).clip(1e-9))
                steps = dict(
                    zip(clique, np.cumprod([1, *logs.shape[:0:-1]])[::-1].tolist(), strict=True)
                )
                (own,) = (view for view in clique if domain.sources[view] == axis)
                step = steps.pop(own)
                rest = sum(column(view, False) * size for view, size in steps.items())
                gain += logs.take(rest + step * column(own, True))
                gain -= logs.take(rest + step * column(own, False))
        return gain < -_UNLIKELY
