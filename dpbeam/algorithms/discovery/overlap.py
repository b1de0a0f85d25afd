"""Stops a job whose public data holds its private rows, in whatever order or format."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dpbeam.algorithms.discovery.contributions import units_of
from dpbeam.algorithms.discovery.public_data import PublicRows
from dpbeam.algorithms.stage import Results, Stage, State, Statistics, Stop
from dpbeam.descriptors.header import Field
from dpbeam.privacy.bounding import BoundedTable
from dpbeam.privacy.curator import Curator
from dpbeam.privacy.hashing import hash_texts, scramble
from dpbeam.privacy.statistics.contingency import MarginalTable
from dpbeam.privacy.statistics.marginals import Marginals

_SURE_SIGMAS, _MOSTLY, _TIMES_CHANCE, _DOUBT = 4.5, 0.5, 3, 3


def _hashes(table: BoundedTable, fields: Sequence[Field]) -> np.ndarray:
    """Of each row. A number has one, however it is spelt."""
    hashes = np.zeros(len(table.rows), np.uint64)
    for column in map(table.distinct, fields):
        numbers, texts = column.cells.quantity(".") + 0.0, column.cells.texts.fill_null("")
        own = np.where(np.isnan(numbers), hash_texts(texts), numbers.view(np.uint64))
        hashes = scramble(hashes + scramble(own).take(column.places))
    return hashes


@dataclass(frozen=True)
class _IsAmong:
    """A record for each row: whether its hash is one of some public ones."""

    fields: Sequence[Field]
    hashes: np.ndarray

    def __call__(self, table: BoundedTable) -> list[np.ndarray]:
        return [np.isin(_hashes(table, self.fields), self.hashes).astype(np.int64)]


@dataclass(frozen=True)
class CheckOverlap(Stage):
    """It counts the units whose row is one that the public data has once only.

    The rows that it has twice tell how many would match by chance (Good and Turing).
    """

    title = "Comparing with the public data"

    def _rows(self, public: PublicRows) -> tuple[list[Field], np.ndarray, np.ndarray]:
        fields = [own.profile.field for own in public.columns.values()]
        return fields, *np.unique(_hashes(public.table.bounded(), fields), return_counts=True)

    def statistics(self, state: State) -> Statistics:
        fields, hashes, counts = self._rows(state[PublicRows])
        encoder = _IsAmong(fields, hashes[counts == 1])
        return {"shared": Marginals(MarginalTable.one_ways([2]), encoder)} if fields else {}

    def learn(self, state: State, exact: Results, curator: Curator) -> State:
        if not exact:
            return state
        public, units = state[PublicRows], units_of(state)
        noisy = curator.counts("rows that the public data has too", exact["shared"][0], 1)
        _, _, counts = self._rows(public)
        once, twice, rows = (counts == 1).sum(), (counts == 2).sum(), counts.sum()
        by_chance = units * 2 * (twice + _DOUBT * (twice**0.5 + 1)) / rows
        if_shared = once / rows * min(units, len(public.table.held))
        least = max(_MOSTLY * if_shared, _TIMES_CHANCE * by_chance, _SURE_SIGMAS * noisy.sigma)
        if noisy.values[1] > least:
            raise Stop(
                f"The public data, {public.title}, shares most of its rows with the private input, "
                "by a noisy count. It is used without noise, so that would void the guarantee. "
                "Give data that is public already, or take those rows out of the private input."
            )
        return state
