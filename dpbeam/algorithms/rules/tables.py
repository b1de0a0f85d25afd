"""Learns the table of a dependency from noisy counts of its pairs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from dpbeam.algorithms.rules.partitions import is_line, partitions_of, with_gaps
from dpbeam.algorithms.table.compression import Compression
from dpbeam.descriptors.draft import Draft
from dpbeam.descriptors.lookups import NOWHERE, Lookup, Partition, count_keys
from dpbeam.descriptors.rules import Dependency, FixedBy
from dpbeam.privacy.curator import Curator
from dpbeam.privacy.exact import Exact
from dpbeam.privacy.statistics.encoders import PartitionCells
from dpbeam.privacy.statistics.sparse_marginals import Axes, ExactCells, SparseMarginal

_DENSE_CELLS, MOST_CELLS = 400_000, 8_000_000
_A_DIGIT = 1.2
_SWITCH = 6.0
"""The log-odds against a band's ending between two neighbouring cells."""
_MAJORITY, _MISFIT, _NOTABLE = 0.7, 0.03, 0.005
_NEARLY_ALL = 0.95
_CLOSE, _PADDING, _OF_PEAK, _WIDE = 12, 0.3, 0.25, 15
_FAINT = 0.6
"""In a range, cells hold more than this part of the noise's standard deviation, on average."""


def _bands(likelihoods: np.ndarray, starts: Sequence[float]) -> np.ndarray:
    """The likeliest target of each cell, where neighbours tend to agree (Viterbi).

    A band is likelier to start at a round number.
    """
    digits = np.array(
        [len(f"{abs(start):.8e}"[:10].replace(".", "").rstrip("0")) for start in starts]
    )
    best, costs = likelihoods.copy(), _SWITCH + _A_DIGIT * (digits - np.median(digits)).clip(-2, 1)
    for cell in range(1, len(best)):
        best[cell] += np.maximum(best[cell - 1], best[cell - 1].max() - costs[cell])
    path = np.full(len(best), best[-1].argmax())
    for cell in range(len(best) - 2, -1, -1):
        stays = best[cell, path[cell + 1]] >= best[cell].max() - costs[cell + 1]
        path[cell] = path[cell + 1] if stays else best[cell].argmax()
    return path


def _clear_run(
    counts: np.ndarray, sigma: float, shares: np.ndarray | float = 0.0
) -> tuple[int, int] | None:
    """The first and the last cell of the run that stands out most, if it does clearly.

    Noise should not stretch it, least of all over cells with large `shares` of the whole range.
    """
    least = np.clip(_OF_PEAK * counts.max(), _FAINT * sigma, 3 * _FAINT * sigma)
    running = np.append(0, (counts - least - _WIDE * sigma * shares).cumsum())
    last = int((running[1:] - np.minimum.accumulate(running[:-1])).argmax())
    first = int(running[: last + 1].argmin())
    is_clear = counts[first : last + 1].sum() > 4 * sigma * math.sqrt(last + 1 - first)
    return (first, last) if is_clear else None


@dataclass
class TableLearner:
    rule: Dependency
    compression: Compression
    chance: Draft
    """Independent draws from the noisy 1-way marginals."""
    rows: float

    def __post_init__(self) -> None:
        self.columns = self.compression.descriptor.by_name
        self.sources, self.target = partitions_of(self.rule, self.columns)
        self._column = self.columns[self.target.column]
        self.keys, self.size = (
            count_keys(self.sources, self.columns),
            self.target.size(self._column),
        )
        self._base = math.isqrt(self.size - 1) + 1
        self._in_digits = isinstance(self.rule, FixedBy) and self.keys * self.size > _DENSE_CELLS

    @property
    def cells(self) -> int:
        """That get noise."""
        return self.keys * (2 * self._base if self._in_digits else self.size)

    @property
    def _name(self) -> str:
        return f"table of {self.rule.text}"

    def statistic(self) -> SparseMarginal:
        columns = [self.columns[name] for name in self.rule.columns]
        encoder = PartitionCells(columns, self.sources, self.target)
        return SparseMarginal(Axes({"key": self.keys, "target": self.size}), encoder)

    def _expected(self, own: Partition) -> np.ndarray:
        size = own.size(self.columns[own.column])
        return np.bincount(own.cells(self.chance), minlength=size) / self.chance.rows * self.rows

    @property
    def _given(self) -> np.ndarray:
        """Which keys are of values, and not of a blank or an unknown one."""
        given = np.ones((), bool)
        for source in self.sources:
            column = self.columns[source.column]
            given = np.multiply.outer(given, column.has_value(source.codes(column)))
        return given.ravel()

    def wanted_sigma(self) -> float:
        """Noise that would leave all but a hundredth of the rows with the right entry."""
        sizes = np.sort(
            self._expected(max(self.sources, key=lambda own: own.size(self.columns[own.column])))
        )
        least = sizes[np.searchsorted(sizes.cumsum(), sizes.sum() / 100)]
        if not isinstance(self.rule, FixedBy) or len(self.sources) > 1:
            least /= 4
        elif is_line(self.sources[0], self.columns[self.sources[0].column]):
            least = max(least, self.rows / 200)  # its neighbours help a cell
        return max(least, 1) / (2 + math.sqrt(2 * math.log(self.size)))

    def _noisy(
        self, exact: ExactCells, curator: Curator, rho: float
    ) -> tuple[Callable[[int], np.ndarray], float]:
        """Each key's noisy counts, and their noise. A large table is counted digit by digit."""
        name = self._name
        if not self._in_digits:
            noisy = curator.gaussian(name, exact.marginal(["key", "target"]), rho)
            return noisy.values.reshape(self.keys, -1).__getitem__, noisy.sigma
        noisy = curator.gaussian(name, exact.in_two_digits(self._base), rho)
        high, low = noisy.values.reshape(2, self.keys, -1) / 2

        def counts(key: int) -> np.ndarray:
            return np.add.outer(high[key], low[key]).ravel()[: self.size]

        return counts, noisy.sigma / math.sqrt(2)

    def _lookup(self, entries: dict[int, tuple[int, int]], closed: bool = False) -> Lookup:
        own, column = self.target, self._column.binned
        codes, merge = own.codes(self._column), self.compression.merges[own.column]
        can_come_out = np.isin(codes, np.concatenate(merge.members))
        keys = [key for key in sorted(entries) if can_come_out[entries[key][0]]]
        firsts, lasts = np.array([entries[key] for key in keys], int).reshape(-1, 2).T
        lows, highs = np.full((2, self.size), np.nan)
        lows[: len(own.lows)], highs[: len(own.lows)] = own.lows, own.highs
        if column and isinstance(self.rule, FixedBy):
            lows[: len(own.lows)] = column.nearest_amounts((lows / 2 + highs / 2)[: len(own.lows)])
            highs = lows
        least, most = (
            tuple(None if math.isnan(end) else end for end in ends.tolist())
            for ends in (lows[firsts], highs[lasts])
        )
        return Lookup(self.sources, tuple(keys), tuple(codes[firsts].tolist()), least, most, closed)

    def unreachable(self, lookup: Lookup) -> dict[int, float]:
        """The target's codes that have rows but that none would get, with their shares."""
        if not isinstance(self.rule, FixedBy):
            return {}
        shares = np.bincount(self.chance.codes[self.rule.target]) / self.chance.rows
        given = lookup.entries(self.chance)[0]
        codes, unlisted = np.setdiff1d(np.flatnonzero(shares), given), given == NOWHERE
        left = (unlisted & ~(lookup.rules_out(self.chance) & lookup.closed)).mean()
        is_notable = shares[codes].sum() > left + _NOTABLE
        return dict(zip(codes.tolist(), shares[codes].tolist(), strict=True)) if is_notable else {}

    def _of_one_source(self, counts: Callable[[int], np.ndarray], sigma: float) -> dict[int, int]:
        """The likeliest entry of each key. The surest go first, and use up their target's rows."""
        (source,), room = self.sources, self._expected(self.target)
        sizes, given, entries = self._expected(source), self._given, {}
        possible = np.where(room > 0, 0, -_SWITCH * 2)
        if is_line(source, self.columns[source.column]):
            weights = sizes[: len(source.lows), None].clip(sigma / 10) / sigma**2
            likelihoods = weights * np.array([counts(key) for key in range(len(source.lows))])
            entries = dict(enumerate(_bands(likelihoods + possible / 10, source.lows).tolist()))
        tops = {key: float(counts(key).max()) for key in range(self.keys) if key not in entries}
        for key in sorted(tops, key=lambda key: -tops[key]):
            size = max(sizes[key], tops[key] - 2 * sigma, sigma)
            prior = np.log(room.clip(size / 20)) + possible
            entry = int((counts(key) * size / sigma**2 + prior).argmax())
            if given[key] or counts(key)[entry] > max(_MAJORITY * sizes[key], 3 * sigma):
                entries[key], room[entry] = entry, room[entry] - size
        return entries

    def _of_several(
        self, counts: Callable[[int], np.ndarray], sigma: float, is_declared: bool
    ) -> tuple[dict[int, int], bool]:
        """Combinations that show no rows are taken not to occur, if the others hold nearly all.

        Each value of a source still keeps its likeliest combination.
        """
        possible = np.where(self._expected(self.target) > 0, 0, -sigma)
        best = np.array([(counts(key) + possible).argmax() for key in range(self.keys)])
        tops = np.array([counts(key)[entry] for key, entry in enumerate(best)]) * self._given
        sure = tops > sigma * (1 + math.sqrt(2 * math.log(self.size)))
        given = min(
            self.columns[n].has_value(self.chance.codes[n]).mean() for n in self.rule.sources
        )
        if closed := bool(tops[sure].sum() > _NEARLY_ALL * given * self.rows):
            shape = [source.size(self.columns[source.column]) for source in self.sources]
            for cells in np.unravel_index(np.arange(self.keys), shape):
                for cell in np.setdiff1d(cells[self._given], cells[sure]):
                    sure[np.where(cells == cell, tops, -np.inf).argmax()] = True
        kept = self._given & (sure | (is_declared and not closed))
        return dict(zip(np.flatnonzero(kept).tolist(), best[kept].tolist(), strict=True)), closed

    def _ranges(
        self, exact: ExactCells, curator: Curator, rho: float
    ) -> dict[int, tuple[int, int]]:
        """Each key's first and last cell. A range of few coarse cells is looked at again, closer.

        A row is in one count of each round.
        """
        table, lows = exact.marginal(["key", "target"]), self.target.lows
        coarse = np.searchsorted(with_gaps(self._column).lows[1:], lows, side="right")
        width, keys = int(coarse.max(initial=0)) + 1, np.arange(self.keys)[:, None]
        starts = np.array([*with_gaps(self._column).lows, *self.target.highs[-1:]])
        shares = np.diff(starts) / (np.ptp(starts) if len(starts) else 1)
        groups = keys * (width + 1) + np.append(coarse, np.full(self.size - len(lows), width))
        first = curator.gaussian(
            self._name, table.regroup(groups.ravel(), groups.max() + 1), 0.7 * rho
        )
        counts, entries = np.resize(first.values, (self.keys, width + 1))[:, :width], {}
        for key in np.flatnonzero(self._given).tolist() if lows else ():
            if run := _clear_run(counts[key], first.sigma, shares):
                entries[key] = np.flatnonzero((run[0] <= coarse) & (coarse <= run[1]))
        close = {
            key: own
            for key, own in entries.items()
            if np.ptp(coarse[own]) < _CLOSE and len(own) > 2
        }
        if close:
            places = np.concatenate([key * self.size + own for key, own in close.items()])
            second = curator.gaussian(f"{self._name}, closer", table[places], 0.3 * rho)
            ends = np.cumsum([len(own) for own in close.values()])
            for key, own in zip(close, np.split(second.values, ends[:-1]), strict=True):
                run, whole = (
                    _clear_run(own, second.sigma),
                    counts[key, coarse[close[key]][0] : coarse[close[key]][-1] + 1],
                )
                doubt = 2 * first.sigma * math.sqrt(len(whole))
                if run and own[run[0] : run[1] + 1].sum() > whole.sum() - doubt:
                    entries[key] = close[key][max(run[0] - 1, 0) : run[1] + 2]
        return {key: self._padded(own[0], own[-1]) for key, own in entries.items()}

    def _padded(self, first: int, last: int) -> tuple[int, int]:
        """A range's tails are under the noise."""
        lows, highs = self.target.lows, self.target.highs
        pad = _PADDING * (highs[last] - lows[first])
        first = min(first, int(np.searchsorted(lows, lows[first] - pad)))
        return first, max(last, int(np.searchsorted(highs, highs[last] + pad, "right")) - 1)

    def fits_counts(self, lookup: Lookup) -> bool:
        """Whether the target's own noisy counts are about those that the table gives it.

        That can be told only of one source. Its values that were lost may account for any gap.
        """
        if len(self.sources) > 1 or not isinstance(self.rule, FixedBy):
            return bool(lookup.keys)
        merge, own = self.compression.merges[self.rule.target], self.chance.codes[self.rule.target]
        codes = lookup.entries(self.chance)[0]
        before, after = (
            np.bincount(merge.mapping[some], minlength=len(merge.counts)) / len(own)
            for some in (own, np.where(codes == NOWHERE, own, codes))
        )
        source = self.compression.merges[self.rule.sources[0]]
        (lost,) = self.columns[self.rule.sources[0]].attributes[0].lost
        is_alone = (source.mapping == source.mapping[lost]).sum() == 1
        spread = is_alone * source.counts[source.mapping[lost]] / max(source.counts.sum(), 1)
        gaps = (
            np.abs(after - before) - 3 * merge.sigmas / max(merge.counts.sum(), 1) - 0.05 * before
        )
        # How a quantity lies within its bins is known less well than a category's counts.
        is_rough = is_line(self.sources[0], self.columns[self.rule.sources[0]])
        return bool(gaps.clip(0).sum() / 2 < _MISFIT * (1 + 3 * is_rough) + spread)

    def learn(
        self, exact: ExactCells, curator: Curator, rho: float, is_declared: bool
    ) -> tuple[Lookup, Exact]:
        """The table, and how many rows break the rule."""
        if not isinstance(self.rule, FixedBy):
            entries, allowed = (
                self._ranges(exact, curator, rho),
                np.ones((self.keys, self.size), bool),
            )
            for key, (first, last) in entries.items():
                allowed[key, :first] = allowed[key, last + 1 : len(self.target.lows)] = False
            return self._lookup(entries), exact.outside(allowed)
        counts, sigma = self._noisy(exact, curator, rho)
        if len(self.sources) == 1:
            found, closed = self._of_one_source(counts, sigma), False
        else:
            found, closed = self._of_several(counts, sigma, is_declared)
        lookup = self._lookup({key: (entry, entry) for key, entry in found.items()}, closed)
        return lookup, exact.outside_majority(self._given)
