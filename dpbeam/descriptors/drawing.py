"""Draws each row an option from its group's distribution, by rounding rather than by chance."""

from collections.abc import Sequence

import numpy as np

_STRATUM_BITS = 8


def _row_bits(rows: int) -> int:
    return max(rows - 1, 1).bit_length()


def _sorted_rows(keys: np.ndarray, row_bits: int) -> np.ndarray:
    """Sorts `keys`, whose lowest bits must be free, and says which row each was. Beats argsort."""
    keys |= np.arange(len(keys), dtype=np.uint32)
    keys.sort()
    return (keys & np.uint64((1 << row_bits) - 1)).view(np.int64)


def order_of(scores: np.ndarray) -> np.ndarray:
    """As `np.argsort`, for scores within 64 of zero, to seven decimals."""
    keys = ((scores.clip(-64, 64) + 64) * 2.0**24).astype(np.uint64)
    keys <<= np.uint64(bits := _row_bits(len(scores)))
    return _sorted_rows(keys, bits)


def balanced_tickets(columns: Sequence[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """64 random bits a row, spread evenly among the rows that agree on the first `columns`.

    Rows are sorted by the columns. Each aligned run of 2^k then has one ticket in each 2^-k of the
    range. Which row gets which is decided by fresh coins, so two calls are independent.
    """
    rows = len(columns[0])
    keys, free = np.zeros(rows, np.uint64), 64
    for column in columns:
        bits = int(column.max(initial=1)).bit_length()
        if free - bits < _row_bits(rows):
            break
        free -= bits
        keys |= column.astype(np.uint64) << np.uint64(free)
    places, strata = np.arange(rows, dtype=np.int32), np.zeros(rows, np.int32)
    for level in range(_STRATUM_BITS):
        coins = rng.integers(0, 2, rows // 2 + (1 << level), dtype=bool)
        flips = coins.take((places >> (level + 1) << level) | strata)
        strata = strata << 1 | (places >> level & 1) ^ flips
    tickets = rng.bit_generator.random_raw(rows) >> np.uint64(_STRATUM_BITS)
    tickets[_sorted_rows(keys, _row_bits(rows))] |= strata.astype(np.uint64) << np.uint64(
        64 - _STRATUM_BITS
    )
    return tickets


class Chooser:
    """Options with weights, laid out group after group. Every group has at least one."""

    def __init__(self, weights: np.ndarray, group_sizes: np.ndarray) -> None:
        self._last = np.cumsum(group_sizes) - 1
        self._first = self._last + 1 - group_sizes
        self._open = group_sizes > 1
        totals = np.repeat(np.add.reduceat(weights, self._first), group_sizes)
        even = 1 / np.repeat(group_sizes, group_sizes)
        shares = np.divide(weights, totals, out=even, where=totals > 0)
        running = np.cumsum(shares)
        self._groups = np.repeat(np.arange(len(group_sizes)), group_sizes)
        within = running - np.append(0, running)[self._first][self._groups]
        # Each group runs from 0 to 1 exactly, so no rounding lets a weightless option be drawn.
        self._ends = within / within[self._last][self._groups]

    def choose(
        self, groups: np.ndarray, rng: np.random.Generator, tickets: np.ndarray | None = None
    ) -> np.ndarray:
        """An option for each row, as its place in the whole list.

        A group's rows are put in the order of random `tickets`, and spaced evenly over its
        distribution. So each option gets its expected count within one, and ties to nothing else
        in the row.
        """
        if not self._open.any():
            return groups
        if self._open.all():
            return self._rounded(groups, rng, tickets)
        chosen, rows = self._first.take(groups), np.flatnonzero(self._open.take(groups))
        chosen[rows] = self._rounded(groups[rows], rng, None if tickets is None else tickets[rows])
        return chosen

    def _rounded(
        self, groups: np.ndarray, rng: np.random.Generator, tickets: np.ndarray | None
    ) -> np.ndarray:
        rows = len(groups)
        row_bits, group_bits = _row_bits(rows), np.uint64(len(self._last).bit_length())
        tickets = rng.bit_generator.random_raw(rows) if tickets is None else tickets
        keys, high = tickets >> (group_bits + np.uint64(row_bits)), groups.astype(np.uint64)
        keys <<= np.uint64(row_bits)
        high <<= np.uint64(64) - group_bits
        keys |= high
        order = _sorted_rows(keys, row_bits)
        floors = np.arange(len(self._last), dtype=np.uint64) << (np.uint64(64) - group_bits)
        starts = np.searchsorted(keys, floors)
        sizes = np.diff(starts, append=rows)
        shifts = np.full(len(sizes), 0.5)
        shifts[sizes > 0] = rng.uniform(1e-6, 1 - 1e-6, np.count_nonzero(sizes))

        # Row i of a group's n stands at (i + shift) / n. Count those up to each option's end.
        own = self._groups
        ends = starts[own] + np.floor(self._ends * sizes[own] + 1 - shifts[own]).astype(np.int64)
        options = np.arange(len(ends), dtype=np.min_scalar_type(len(ends)))
        chosen = np.empty(rows, options.dtype)  # narrow, to stay in the cache
        chosen[order] = np.repeat(options, np.diff(ends, prepend=0))
        return chosen.astype(np.int64)
