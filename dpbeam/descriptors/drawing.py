"""Draws each row an option from its group's distribution, by rounding rather than by chance."""

import numpy as np


class Chooser:
    """Options with weights, laid out group after group. Every group has at least one."""

    def __init__(self, weights: np.ndarray, group_sizes: np.ndarray) -> None:
        self._last = np.cumsum(group_sizes) - 1
        self._first = self._last + 1 - group_sizes
        self._forced = bool((group_sizes == 1).all())
        totals = np.repeat(np.add.reduceat(weights, self._first), group_sizes)
        even = 1 / np.repeat(group_sizes, group_sizes)
        shares = np.divide(weights, totals, out=even, where=totals > 0)
        running = np.cumsum(shares)
        groups = np.repeat(np.arange(len(group_sizes)), group_sizes)
        within = running - (running - shares)[self._first][groups]
        # Group g takes up (g, g + 1] exactly, so no rounding lets a weightless option be drawn.
        self._bounds = groups + within / within[self._last][groups]

    def choose(self, groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """An option for each row, as its place in the whole list.

        A group's rows are put in a fresh random order and spaced evenly over its distribution.
        So each option gets its expected count within one, and ties to nothing else in the row.
        """
        if self._forced:
            return groups
        rows = len(groups)
        row_bits = np.uint64(max(rows - 1, 1).bit_length())
        group_bits = np.uint64(len(self._last).bit_length())
        keys = rng.bit_generator.random_raw(rows) >> (group_bits + row_bits) << row_bits
        keys |= groups.astype(np.uint64) << (np.uint64(64) - group_bits)
        keys |= np.arange(rows, dtype=np.uint64)
        keys.sort()
        order = (keys & ((np.uint64(1) << row_bits) - np.uint64(1))).view(np.int64)
        ranked = (keys >> (np.uint64(64) - group_bits)).view(np.int64)

        starts = np.flatnonzero(np.diff(ranked, prepend=-1))
        sizes = np.diff(starts, append=rows)
        shifts = rng.uniform(1e-6, 1 - 1e-6, len(starts)) - starts
        points = ranked + (np.arange(rows) + np.repeat(shifts, sizes)) / np.repeat(sizes, sizes)
        chosen = np.empty(rows, np.int64)
        chosen[order] = self._locate(points).clip(self._first[ranked], self._last[ranked])
        return chosen

    def _locate(self, points: np.ndarray) -> np.ndarray:
        """Both lists are sorted, so search the longer for the shorter."""
        if len(points) < 4 * len(self._bounds):
            return np.searchsorted(self._bounds, points)
        ends = np.searchsorted(points, self._bounds, side="right")
        return np.repeat(np.arange(len(ends)), np.diff(ends, prepend=0))
