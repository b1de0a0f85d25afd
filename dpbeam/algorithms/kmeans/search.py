"""What the methods share: a search that asks for one pass at a time, and what it finds."""

import abc
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from dpbeam.algorithms.kmeans.means import Means
from dpbeam.algorithms.kmeans.space import Space
from dpbeam.algorithms.stage import Results
from dpbeam.privacy.curator import Curator
from dpbeam.privacy.statistics.base import Statistic

NUDGE = 0.02
"""How far apart two centres are put, to share one cluster's rows."""
_ROUGH = 0.2
"""Noise of a tenth of a column's range."""


class Summary(NamedTuple):
    """Weighted points that stand for the table. They are noisy, and already paid for."""

    points: np.ndarray
    weights: np.ndarray


class Query(Protocol):
    """What a pass counts. It is public, or made from noisy answers."""

    def statistic(self, cap: int) -> Statistic: ...


@dataclass
class Search(abc.ABC):
    """A method between two passes. It holds nothing exact.

    Call `start`, and then `advance` with the answer to each `query`, until that is None.
    """

    space: Space
    cap: int
    """The most rows of one unit that are counted."""
    query: Query | None = field(default=None, init=False)
    centres: np.ndarray = field(init=False)
    sizes: np.ndarray = field(init=False)
    summary: Summary | None = field(default=None, init=False)

    @property
    @abc.abstractmethod
    def name(self) -> str:
        """For the ledger."""

    @abc.abstractmethod
    def start(self, exact: Results, curator: Curator) -> None:
        """From the count of rows, and the votes on their flaws."""

    @abc.abstractmethod
    def advance(self, exact: Any, curator: Curator) -> None: ...

    def _judge(self, last: Means, curator: Curator) -> None:
        """Warn of centres that the last step could not place."""
        rows = float(last.sizes.values.sum())
        errors, sizes = np.median(last.errors, axis=1), self.sizes.clip(0)
        typical = np.average(errors, weights=last.sizes.values.clip(0) + 1e-9)
        faint = int((sizes < 2 * last.sizes.sigma).sum())
        if typical > _ROUGH or rows < 3 * last.sizes.sigma * math.sqrt(len(errors)):
            curator.warn(
                "The table has too few rows for this budget, so the centroids are largely noise. "
                "Raise epsilon, or lower k or the number of columns."
            )
        elif faint:
            curator.warn(
                f"{faint} of the {len(sizes)} clusters may have no rows: noise could explain their "
                "size. Lower k, or raise epsilon."
            )
        for axis, blanks in zip(self.space.ranges, last.blanks.sum(axis=0), strict=True):
            if blanks > 0.9 * rows > 0 and typical <= _ROUGH:
                curator.warn(
                    f"Column {axis.name!r} is nearly all blank or unreadable, so its centroids "
                    "mean little. Check its type, or leave it out."
                )
