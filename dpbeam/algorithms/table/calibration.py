"""Finds the shifts that give drawn rows some second moments, and applies them. Post-processing."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from dpbeam.algorithms.table.transport import Guard, Movable, Shift, knots_of
from dpbeam.descriptors.draft import Draft
from dpbeam.descriptors.features import UNIT, FeatureMap

_ROUNDS, _FEW_ROUNDS = 10, 4
_CLOSE, _CLOSE_TO_NOISE, _STALLED = 0.12, 0.15, 0.95
"""A fit stops within so much of a standard error, or of the target's own, or when it stalls."""
_RIDGE, _LEAST_SHIFT, _MOST_STEP = 0.003, 0.002, 0.6
_LEAST_WHOLE_ROWS, _MOST_FITTED_ROWS = 2_000, 150_000
_BINARY_MOBILITY = 0.03


def moments_of(space: FeatureMap, draft: Draft, weights: np.ndarray | None = None) -> np.ndarray:
    """The mean of the rows' clipped vectors times themselves. `weights` are whole numbers."""
    points = space.clipped(space.standardised(draft))
    if weights is None:
        return points @ points.T / (draft.rows * UNIT**2)
    return (points * weights) @ points.T / (weights.sum() * UNIT**2)


def covariance_of_entries(among: np.ndarray, one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Of these entries of R N R, where `among` is R R and N is symmetric noise of variance 1."""
    alike = among[np.ix_(one, one)] * among[np.ix_(other, other)]
    return alike + among[np.ix_(one, other)] * among[np.ix_(other, one)]


class Reach:
    """The changes in whitened moments that moving some columns' values among the rows can make."""

    def __init__(self, space: FeatureMap, movable: Sequence[str]) -> None:
        columns = [feature.columns for feature in space.features]
        self.moves = np.array(
            [[len(a) == 1 and a[0] in movable and a[0] not in b for b in columns] for a in columns]
        )
        """Whether the first feature can move against the second."""
        self.root = np.linalg.inv(space.whitening)
        self.is_free = self.moves | self.moves.T
        self._fixed = np.nonzero(np.triu(~self.is_free))
        covariance = covariance_of_entries(self.root @ self.root, *self._fixed)
        self._inverse = np.linalg.pinv(covariance, 1e-9, hermitian=True)

    def nearest(self, change: np.ndarray) -> np.ndarray:
        """To this one, in the Frobenius norm."""
        held = np.zeros_like(change)
        held[self._fixed] = self._inverse @ (self.root @ change @ self.root)[self._fixed]
        return (change - self.root @ (held + held.T) @ self.root).round(9)


@dataclass(frozen=True)
class Calibration:
    """The second moments that rows should have, and the shifts that give them those on average."""

    space: FeatureMap
    target: np.ndarray = field(repr=False)
    errors: np.ndarray = field(repr=False)
    """The standard deviation of each entry of `target`."""
    shifts: tuple[Shift, ...]
    every: int = 1
    """Only one row in so many moves, and so many times as far. The target is that of those rows."""

    @functools.cached_property
    def reach(self) -> Reach:
        return Reach(self.space, [shift.column for shift in self.shifts])

    def kept(self, among: np.ndarray) -> float:
        """About the share of a moment that clipping leaves. `among` has the unclipped ones."""
        whitening = self.space.whitening
        return float(self.target[:-1, :-1].trace() / (whitening @ among @ whitening).trace())

    @property
    def moving(self) -> list[Shift]:
        return [shift for shift in self.shifts if shift.slopes.any() or np.ptp(shift.tilts)]

    def apply(
        self,
        draft: Draft,
        guard: Guard,
        rng: np.random.Generator,
        *,
        held: Sequence[str] = (),
        is_whole: bool = False,
        fits: bool = False,
    ) -> None:
        """Move the draft's values, but for the columns `held`.

        `is_whole` says that its rows are a plain draw from the model. With `fits`, the shifts are
        then fitted to these very rows, which takes the error of sampling out of their moments.
        """
        if self.every > 1:
            draft.settle(self.space.columns, rng)
            part = draft.take(rows := np.arange(rng.integers(self.every), draft.rows, self.every))
            replace(self, every=1).apply(part, guard, rng, held=held, is_whole=is_whole, fits=fits)
            return draft.only(shift.column for shift in self.shifts).put(rows, part)
        is_whole &= draft.rows >= _LEAST_WHOLE_ROWS
        if is_whole and fits and draft.rows <= _MOST_FITTED_ROWS:
            moved = _Fit(self, draft, guard, rng).run(_FEW_ROUNDS)[1]
        else:
            shifts = [shift for shift in self.moving if shift.column not in held]
            read = np.flatnonzero(np.any([own.slopes.any(axis=0) for own in self.shifts], axis=0))
            transport = _Transport(self.space, shifts, draft, guard, rng, is_whole, read)
            moved = transport.moved({shift.column: shift.slopes for shift in shifts})
        return draft.update(moved)

    def corrected(
        self, left: np.ndarray, draft: Draft, guard: Guard, rng: np.random.Generator
    ) -> "Calibration":
        """Fitted again, to close what is `left` of the gap, if that is more than a draw's error."""
        gap = self.reach.nearest(left[:-1, :-1])
        signal = 1 - 2 * np.count_nonzero(self.reach.is_free) / draft.rows / (gap**2 + 1e-30).sum()
        if signal <= 0:
            return self
        return replace(self, target=self.target + signal * np.pad(gap, (0, 1))).fitted(
            draft, guard, rng
        )

    def fitted(
        self, draft: Draft, guard: Guard, rng: np.random.Generator, *, roughly: bool = False
    ) -> "Calibration":
        """With shifts that give a plain draw from the model the target."""
        fit = _Fit(self, draft, guard, rng)
        slopes, shifts = fit.run(_FEW_ROUNDS if roughly else _ROUNDS)[0], []
        for shift, movable in zip(self.shifts, fit.transport.movables, strict=True):
            own, lines = slopes[shift.column], fit.transport.standardised
            own = own * (np.abs(own) > _LEAST_SHIFT)
            scores = movable.shifted(own, lines)
            is_slight = np.std(scores - movable.shifted(0 * own, lines)) < _LEAST_SHIFT
            is_slight &= np.abs(shift.tilts - 1) @ movable.quantiles.weights < _LEAST_SHIFT
            own, tilts = (0 * own, np.ones(len(shift.tilts))) if is_slight else (own, shift.tilts)
            shifts.append(replace(shift, tilts=tilts, slopes=own, knots=knots_of(scores)))
        return replace(self, shifts=tuple(shifts))


class _Transport:
    """A draft, made ready to be moved by any slopes."""

    def __init__(
        self,
        space: FeatureMap,
        shifts: Sequence[Shift],
        draft: Draft,
        guard: Guard,
        rng: np.random.Generator,
        is_whole: bool,
        read: np.ndarray,
    ) -> None:
        """`read` has the places of the features that the slopes are on."""
        self._read = read
        self._draft, self._guard = draft, guard
        self.movables = [Movable(space, shift, draft, rng, is_whole) for shift in shifts]
        if shifts:
            draft.settle((name for i in read for name in space.features[i].columns), rng)
            self.standardised = space.standardised(draft, read)

    def moved(self, slopes: Mapping[str, np.ndarray]) -> Draft:
        draft = self._draft
        draft = Draft(draft.columns, {**draft.codes}, {**draft.amounts}, draft.rows)
        for movable in self.movables:
            scores = movable.shifted(slopes[movable.name][:, self._read], self.standardised)
            movable.move(scores, draft, self._guard)
        return draft


class _Fit:
    """Newton's method, with the derivatives that normal scores would have, and a line search."""

    def __init__(
        self,
        calibration: Calibration,
        draft: Draft,
        guard: Guard,
        rng: np.random.Generator,
    ) -> None:
        self._calibration, self._rows = calibration, draft.rows
        space = calibration.space
        self.transport = _Transport(
            space, calibration.shifts, draft, guard, rng, True, np.arange(len(space.features))
        )
        lines = self.transport.standardised
        self._among = space.products(lines) + _RIDGE * np.eye(len(lines))
        mobility = np.zeros(len(lines))
        for movable in self.transport.movables:
            # Of two columns, the one with the finer values makes most of the move.
            variety = 1 - np.square(movable.quantiles.shares).sum()
            mobility[movable.features] = max(variety**4, _BINARY_MOBILITY * variety, 1e-9)
        able = calibration.reach.moves * mobility[:, None]
        self._parts = able / (able + able.T).clip(1e-300)

    def _step(self, gap: np.ndarray) -> dict[str, np.ndarray]:
        reach, among, steps = self._calibration.reach, self._among, {}
        wanted = self._parts * (reach.root @ gap @ reach.root) / self._calibration.kept(among)
        for movable in self.transport.movables:
            own, others = (
                np.array(movable.features),
                np.flatnonzero(reach.moves[movable.features[0]]),
            )
            given = np.linalg.solve(among[np.ix_(own, own)], among[np.ix_(own, others)])
            partial = among[np.ix_(others, others)] - among[np.ix_(others, own)] @ given
            response = np.einsum("fl,gl->fg", movable.gradients, movable.speeds)
            response *= len(movable.levels) / self._rows / movable.speeds.shape[1]
            step = np.zeros((len(own), len(among)))
            step[:, others] = (
                np.linalg.pinv(response, 0.02)
                @ np.linalg.solve(partial, wanted[np.ix_(own, others)].T).T
            )
            step[:, own] = -step[:, others] @ given.T
            size = np.sqrt(np.abs(np.einsum("gf,fk,gk->", step, among, step)))
            steps[movable.name] = (step / max(size / _MOST_STEP, 1)).round(6)
        return steps

    def _tried(self, slopes: Mapping[str, np.ndarray]) -> tuple[float, np.ndarray, Draft]:
        moved, own = self.transport.moved(slopes), self._calibration
        gap = own.reach.nearest((own.target - moments_of(own.space, moved))[:-1, :-1])
        return float(np.sqrt(np.square(gap).mean())), gap, moved

    def run(self, rounds: int) -> tuple[dict[str, np.ndarray], Draft]:
        slopes = {shift.column: shift.slopes for shift in self._calibration.shifts}
        (loss, gap, moved), size = self._tried(slopes), 1.0
        errors = self._calibration.errors[:-1, :-1] * self._calibration.reach.is_free
        close = max(_CLOSE / self._rows**0.5, _CLOSE_TO_NOISE * np.sqrt(np.square(errors).mean()))
        for _ in range(rounds):
            if loss < close:
                break
            trial = {name: slopes[name] + size * step for name, step in self._step(gap).items()}
            if (tried := self._tried(trial))[0] >= loss:
                size /= 3
                continue
            before, slopes, (loss, gap, moved) = loss, trial, tried
            if loss > _STALLED * before:
                break
        return slopes, moved
