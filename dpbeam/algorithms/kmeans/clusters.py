"""What a clustering releases, and the tables that show it."""

import numbers
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pyarrow as pa

from dpbeam.algorithms.kmeans import elbow
from dpbeam.algorithms.kmeans.search import Search, Summary
from dpbeam.algorithms.kmeans.space import Space, fixed
from dpbeam.errors import UserError

MAX_K = 256


def check_k(k: int | Literal["auto"]) -> None:
    whole = isinstance(k, numbers.Integral) and not isinstance(k, bool)
    if k != "auto" and not (whole and 1 <= int(k) <= MAX_K):
        raise UserError(
            f"k must be a whole number from 1 to {MAX_K}, not {k!r}. "
            "Give the number of clusters, or auto to have it chosen."
        )


def free_name(name: str, taken: Collection[str]) -> str:
    """The user's columns keep their names, and ours gain underscores."""
    return free_name(f"{name}_", taken) if name in taken else name


@dataclass(frozen=True, eq=False)
class Clusters:
    """Centres in the scaled space, the largest cluster first. All of it is safe to publish."""

    space: Space = field(repr=False)
    centres: np.ndarray = field(repr=False)
    sizes: np.ndarray
    summary: Summary | None = field(default=None, repr=False)

    @classmethod
    def ranked(
        cls, space: Space, centres: np.ndarray, sizes: np.ndarray, summary: Summary | None
    ) -> "Clusters":
        order = np.argsort(-sizes, kind="stable")
        return cls(space, centres[order], np.rint(sizes[order]).clip(0).astype(np.int64), summary)

    @classmethod
    def found_by(cls, search: Search) -> "Clusters":
        return cls.ranked(search.space, search.centres, search.sizes, search.summary)

    def centroids(self, as_text: bool = False) -> pa.RecordBatch:
        """A row for each cluster. With `as_text`, cells are spelled as the input's were."""
        space, cells = self.space, {}
        for place, axis in enumerate(space.ranges):
            cells[axis.name] = {axis.name: axis.decode(self.centres[:, place], as_text)}
        for category, block in zip(space.categories, space.blocks, strict=True):
            shares = self.centres[:, block]
            cells[category.name] = {
                category.name: category.decode(shares, as_text),
                free_name(f"{category.name}_share", space.names): shares.max(axis=1).round(3),
            }
        return pa.record_batch(
            {
                free_name("cluster", space.names): np.arange(len(self.sizes)),
                **{title: column for name in space.names for title, column in cells[name].items()},
                free_name("size", space.names): self.sizes,
            }
        )

    def labels(self, batch: pa.RecordBatch) -> np.ndarray:
        """The number of each row's nearest centre. These are as private as the rows."""
        points, centres = self.space.encode(batch)[0], fixed(self.centres)
        chunks = self.space.chunks(points, len(centres))
        return np.concatenate([np.zeros(0, np.int64), *(c.nearest(centres) for c in chunks)])

    def _fit(self, k: int) -> tuple["Clusters", float]:
        if self.summary is None:
            raise UserError("DP-KCCM keeps no summary to cluster again. Use the default method.")
        centres, sizes, nicv = elbow.fit_summary(self.summary, k)
        return self.ranked(self.space, centres, sizes, self.summary), nicv

    def recluster(self, k: int) -> "Clusters":
        """From the summary alone: free, and rougher than the centres that were refined."""
        check_k(k)
        return self._fit(elbow.bend(self.summary) if k == "auto" and self.summary else k)[0]

    def elbow(self, as_text: bool = False) -> pa.RecordBatch:
        """The summary's centroids for each k, after two columns: `k`, and that k's `nicv`."""
        parts, names = [], self.space.names
        for k in range(1, max(elbow.MAX_K, len(self.sizes)) + 1):
            clusters, nicv = self._fit(k)
            part = clusters.centroids(as_text)
            part = part.add_column(
                0, free_name("nicv", names), pa.array([float(f"{nicv:.5g}")] * k)
            )
            parts.append(part.add_column(0, free_name("k", names), pa.array([k] * k)))
        return pa.concat_batches(parts)
