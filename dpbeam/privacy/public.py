"""Rows that the user has called public. Any statistic can be counted on them, for nothing."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from dpbeam.privacy.accountant import Grant
from dpbeam.privacy.bounding import BoundedTable
from dpbeam.privacy.curator import Curator, Noisy
from dpbeam.privacy.exact import Exact
from dpbeam.privacy.ledger import Step
from dpbeam.privacy.randomness import Key
from dpbeam.privacy.statistics.base import Statistic

PUBLIC_SECRET = bytes(32)


def public_key() -> Key:
    """Work on public rows needs no secret, and so comes out the same in every run."""
    return Key(PUBLIC_SECRET)


class PublicCurator(Curator):
    """Opens statistics of public rows. It adds no noise, and writes nothing in the ledger.

    It still keeps account of `rho`, and states the noise that each step would have had, since
    the stages that it runs plan their work by those.
    """

    def __init__(self, rho: float, parent: Curator | None = None) -> None:
        super().__init__(Grant("public data", rho), public_key(), parent)
        self._spent = 0.0

    @property
    def remaining(self) -> float:
        return self.grant.rho - self._spent

    def allot(self, name: str, rho: float) -> "PublicCurator":
        return PublicCurator(rho, self)

    def charge(self, step: Step) -> None:
        self._spent += step.rho
        if self._parent:
            self._parent.charge(step)

    def gaussian(self, name: str, exact: Exact, rho: float) -> Noisy:
        self.record(name, "none", 0, 0, rho=rho)
        return Noisy(exact._values.copy(), math.sqrt(exact.sensitivity.l2_squared / (2 * rho)))

    def select(
        self,
        name: str,
        scores: Exact,
        rho: float,
        *,
        allowed: Callable[[int], bool] = lambda index: True,
    ) -> int:
        self.record(name, "none", 0, 0, rho=rho)
        return next(filter(allowed, np.argsort(-scores._values, kind="stable").tolist()))


@dataclass(frozen=True, repr=False)
class PublicUnits:
    """Whole units, as a `BoundedTable` holds them."""

    rows: pa.RecordBatch
    held: np.ndarray
    sizes: np.ndarray

    @classmethod
    def of(cls, table: BoundedTable) -> "PublicUnits":
        return cls(table.rows, np.array(table.held), np.array(table.sizes))

    def bounded(self) -> BoundedTable:
        return BoundedTable(self.rows, self.held, self.sizes)

    def results(self, statistics: Mapping[str, Statistic]) -> dict[str, Any]:
        """Each one's, sealed. A PublicCurator opens them."""
        table, key, results = self.bounded(), public_key(), {}
        for name, own in statistics.items():
            own.count(accumulator := own.zero(), table)
            parts = own.parts(accumulator, 1)
            results[name] = own.result((number, own.finish(part, key)) for number, part in parts)
        return results

    @staticmethod
    def opened(exact: Exact) -> np.ndarray:
        """A part of one of those results."""
        return exact._values
