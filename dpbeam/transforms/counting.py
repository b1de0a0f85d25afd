"""Long vectors of counts, added up across workers slice by slice, and the grant to noise them."""

from collections.abc import Iterable, Iterator

import apache_beam as beam
import numpy as np
from apache_beam.pvalue import AsSingleton

from dpbeam.algorithms.census import Census, check_grant
from dpbeam.privacy.accountant import Allotment, Grant
from dpbeam.transforms.tables import bound_of
from dpbeam.transforms.wiring import apply

_SLICE_CELLS = 1 << 18


def _narrow(counts: np.ndarray) -> np.ndarray:
    return counts.astype(np.min_scalar_type(counts.max()))


def sliced(counts: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    for start in range(0, len(counts), _SLICE_CELLS):
        yield start, _narrow(counts[start : start + _SLICE_CELLS])


def add_slices(slices: list[np.ndarray]) -> np.ndarray:
    return _narrow(sum(part.astype(np.int64) for part in slices))  # type: ignore[arg-type]


def assemble(slices: Iterable[tuple[int, np.ndarray]], length: int) -> np.ndarray:
    counts = np.zeros(length, np.int64)
    for start, part in slices:
        counts[start : start + len(part)] = part
    return counts


def _over(census: Census, grant: Grant) -> Iterator[Grant]:
    yield grant.over(census.cap)


def claim(allotment: Allotment, table: beam.PCollection) -> Grant | AsSingleton:
    """The grant to measure `table` with. It knows how many rows a person has there."""
    grant = check_grant(allotment.claim(), needs_rho=True)
    census = bound_of(table, allotment.accountant).census
    return grant if census is None else AsSingleton(census | "Grant" >> apply(_over, grant))
