"""CASTLEGUARD's noise. Its scale follows the range seen so far, so it proves no guarantee."""

import functools
from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from dpbeam.algorithms.anonymizing.settings import Classic
from dpbeam.descriptors.axes import Quantity
from dpbeam.descriptors.column_spec import NUMBERS
from dpbeam.descriptors.parsing.numbers import FREE, decimals_needed
from dpbeam.privacy.randomness import Key
from dpbeam.privacy.samplers import DiscreteLaplace

TAPE = 8_192
"""The values in one block of a Tape."""
_NOISE_STEPS = 1 << 16
_SIGNIFICANT_DIGITS = 4


class Tape:
    """An endless array of random values, drawn a block at a time. Only the place need be saved."""

    def __init__(self, draw: Callable[[int], np.ndarray]) -> None:
        self._block = functools.lru_cache(maxsize=1)(draw)

    def read(self, start: int, count: int) -> np.ndarray:
        blocks = range(start // TAPE, (start + max(count, 1) - 1) // TAPE + 1)
        return np.concatenate([self._block(block) for block in blocks])[start % TAPE :][:count]


class Noise:
    """One shard's noise. `low`, `high` and `decimals` are all that a checkpoint must keep."""

    def __init__(
        self, quantities: Sequence[Quantity], method: Classic, key: Key, shard: int
    ) -> None:
        self._quantities, self._method = quantities, method
        declared = [
            [np.nan if bound is None else bound for bound in (axis.low, axis.high)]
            for axis in quantities
        ]
        self.low, self.high = np.array(declared, float).reshape(-1, 2).T
        self.decimals = np.zeros(len(quantities), np.int64)
        laplace = DiscreteLaplace(Fraction(_NOISE_STEPS))
        self._steps = Tape(
            lambda n: laplace.sample(
                key.lanes(TAPE * len(quantities), "castle", "noise", shard, n)
            ).reshape(TAPE, -1)
        )

    def observe(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each row: the least value, the range, and the most decimals that were seen so far."""
        lows = np.fmin(np.fmin.accumulate(values), self.low)
        highs = np.fmax(np.fmax.accumulate(values), self.high)
        self.low, self.high = lows[-1], highs[-1]
        decimals = np.zeros(values.shape, np.int64)
        if self._method.noise:
            needed = decimals_needed(values.ravel()).reshape(values.shape)
            decimals = np.maximum(np.maximum.accumulate(needed), self.decimals)
            self.decimals = decimals[-1]
        return lows, np.nan_to_num(highs - lows), decimals

    def added_to(
        self, first: int, values: np.ndarray, lows: np.ndarray, spans: np.ndarray, seen: np.ndarray
    ) -> np.ndarray:
        """Adds Laplace(range/φ), and rounds the sum, so that no true fraction survives."""
        steps = self._steps.read(first, len(values))
        noisy = values + steps * spans / (self._method.phi * _NOISE_STEPS)
        fine = _SIGNIFICANT_DIGITS - np.floor(np.log10(np.where(spans > 1e-100, spans, 1)))
        decimals = np.where(seen < FREE, seen, np.maximum(fine, 0))
        for place, axis in enumerate(self._quantities):
            declared = axis.spelling.decimals
            unit = 10.0 ** (decimals[:, place] if declared is None else declared)
            column = np.rint(noisy[:, place] * unit) / unit
            if axis.kind in NUMBERS:
                column[(column < 0) & (lows[:, place] >= 0)] = 0
            noisy[:, place] = axis.clamp(column)
        return noisy + 0.0
