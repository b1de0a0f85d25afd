"""One noisy histogram of a column of combined codes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from dpbeam.algorithms.histograms.denoising import standing_out
from dpbeam.algorithms.histograms.digits.codes import FIRST_BIN, Digits, join_digits, split_digits
from dpbeam.algorithms.histograms.digits.tables import read_codes
from dpbeam.algorithms.histograms.layout import MAX_CELLS
from dpbeam.descriptors.header import Field
from dpbeam.descriptors.storage import text_of
from dpbeam.errors import UserError
from dpbeam.privacy.bounding import bound
from dpbeam.privacy.curator import Curator
from dpbeam.privacy.randomness import Key
from dpbeam.privacy.sparse_counts import noise_domain
from dpbeam.privacy.statistics.sparse_marginals import Axes, ExactCells
from dpbeam.privacy.unit import PrivacyUnit

_MAX_LISTED = 1 << 20


def sample_codes(ids: pd.Series, codes: np.ndarray, size: int, key: Key) -> np.ndarray:
    """The codes of at most `size` rows of each person, chosen uniformly."""
    if not len(codes):
        return codes
    table = pa.table({"person": pa.array(list(map(text_of, ids)), pa.string()), "code": codes})
    people = bound(PrivacyUnit(person=Field("person"), max_rows=size), [lambda: table], key)
    return people.capped(size).rows["code"].to_numpy()


def histogram_of(cells: np.ndarray, size: int, cells_in_all: int = MAX_CELLS) -> ExactCells:
    """`cells` follow from the codes that `sample_codes` kept, at most `size` of each person."""
    return ExactCells(Axes({"": cells_in_all}), np.unique(cells, return_counts=True), size)


def _values(digits: Digits, declared: Mapping[str, np.ndarray]) -> np.ndarray:
    name = digits.column
    if digits.bins:
        return FIRST_BIN + np.arange(digits.bins)
    if name not in declared:
        raise UserError(f"domain lacks the column {name!r}. List its values, as in range(78).")
    # A width that was read from the table may show only if the domain would give the same.
    spare = digits.end - digits.start - len(str(declared[name][-1]))
    if spare < 0 or (spare and not digits.declared):
        raise UserError(
            f"preprocess gave {name!r} another number of digits than its domain needs. "
            "Pass the same domain to preprocess."
        )
    return declared[name]


class Domain(NamedTuple):
    """Every combination of some columns' values. A plain list of codes is one wide column."""

    layout: Sequence[Digits]
    values: Mapping[str, np.ndarray]

    @classmethod
    def of(cls, domain: Any, layout: Sequence[Digits] | None) -> "Domain":
        if isinstance(domain, Mapping):
            if layout is None:
                raise UserError(
                    "A domain by column needs a combined column of the frame from preprocess. "
                    "For any other, give domain as a list of its values."
                )
            declared = read_codes(domain)
            return cls(layout, {digits.column: _values(digits, declared) for digits in layout})
        codes = np.array(list(domain) if isinstance(domain, Iterable) else [])
        if (
            codes.ndim != 1
            or codes.dtype.kind not in "iu"
            or not (0 <= codes.min() <= codes.max() < 10**18)
        ):
            raise UserError(
                "domain must map each _c column to its values, or list the combined codes."
            )
        if layout and {len(str(code)) for code in (codes.min(), codes.max())} != {layout[-1].end}:
            raise UserError(
                "The codes in domain are not as long as those that preprocess made. Give domain "
                "by column, and pass it to preprocess too."
            )
        return cls([Digits("", 0, 18, 0)], {"": np.unique(codes).astype(np.int64)})

    @property
    def axes(self) -> Axes:
        return Axes({name: len(values) for name, values in self.values.items()})

    def codes_of(self, cells: np.ndarray) -> np.ndarray:
        places = self.axes.unpack(cells)
        return join_digits(self.layout, {n: v[places[n]] for n, v in self.values.items()})

    def cells_of(self, codes: np.ndarray) -> np.ndarray:
        """Of those codes that are in the domain."""
        parts = split_digits(self.layout, codes)
        places = {n: np.searchsorted(v[:-1], parts[n]) for n, v in self.values.items()}
        cells = self.axes.pack(places, len(codes))
        return cells[self.codes_of(cells) == codes]


class Weighted(NamedTuple):
    codes: np.ndarray
    weights: np.ndarray
    stands_out: bool = True
    """Whether anything could be told from the noise."""


def weigh_domain(codes: np.ndarray, rows: int, domain: Domain, curator: Curator) -> Weighted:
    """Noise on every cell. If some stand out from it, the rest get a weight of 0."""
    size = domain.axes.size
    noisy = noise_domain(
        curator,
        "histogram",
        histogram_of(domain.cells_of(codes), rows, size),
        curator.grant.epsilon,
        listed=np.arange(size if size <= _MAX_LISTED else 0),
    )
    keep = standing_out(noisy.counts, noisy.scale, size)
    weights = noisy.counts * keep if keep.any() else noisy.counts.clip(0)
    return Weighted(domain.codes_of(noisy.cells), weights, bool(keep.any()))
