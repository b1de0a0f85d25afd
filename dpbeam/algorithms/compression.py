"""Stage 3: measure each attribute alone, and merge its rare codes into one, `Other`."""

import functools
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from dpbeam.algorithms.banding import affordable_bands, positions_of
from dpbeam.algorithms.domain import Domain
from dpbeam.algorithms.fates import REPLACED, fate_of
from dpbeam.algorithms.marginals import MarginalTable, Measurement
from dpbeam.algorithms.merging import PRESENT_SIGMAS, Merge, merge_codes
from dpbeam.algorithms.one_ways import count_one_ways
from dpbeam.algorithms.screening import Screening
from dpbeam.algorithms.verdicts import about, on_lost
from dpbeam.descriptors.column import Attribute
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.draft import Draft
from dpbeam.descriptors.weighting import CODE_NAME, STEPS
from dpbeam.errors import UserError
from dpbeam.privacy.accountant import Grant
from dpbeam.privacy.curator import Curator, Noisy
from dpbeam.privacy.ledger import Receipt
from dpbeam.privacy.randomness import Key

_SMALL_SIGMAS = 15
_NOTABLE_SHARE = 0.001
_SCREENING_SHARE = 0.004


def columns_of(codes: pa.RecordBatch, domain: dict[str, int]) -> list[np.ndarray]:
    """An encoded batch's columns. Refuses a batch that `encode` cannot have made."""
    if isinstance(codes, pa.RecordBatch) and codes.schema.names[-1:] == [CODE_NAME]:
        codes = codes.drop_columns([CODE_NAME])
    named = isinstance(codes, pa.RecordBatch) and codes.schema.names == list(domain)
    if named and all(c.type == pa.int32() and not c.null_count for c in codes.columns):
        columns = [column.to_numpy() for column in codes.columns]
        if all(
            c.view(np.uint32).max(initial=0) < size
            for c, size in zip(columns, domain.values(), strict=True)
        ):
            return columns
    raise UserError(
        "This stage takes encoded batches. Pass the table through EncodeColumns first, with the "
        "same descriptor."
    )


@dataclass(frozen=True)
class Compression:
    """The compressed domain, with its noisy 1-way marginals. It is safe to publish.

    Attributes are held smallest first, so that NumPy's inner loops run along the long axes.
    """

    descriptor: DatasetDescriptor
    merges: dict[str, Merge] = field(repr=False)
    key_tag: str = field(repr=False)

    @property
    def domain(self) -> dict[str, int]:
        return {name: len(merge.members) for name, merge in self.merges.items()}

    @functools.cached_property
    def axes(self) -> Domain:
        return Domain(list(self.domain.values()), [merge.bands for merge in self.merges.values()])

    @property
    def names_of_axes(self) -> list[str]:
        names = list(self.merges)
        return [names[attribute] for attribute in self.axes.sources]

    @property
    def measurements(self) -> list[Measurement]:
        return [Measurement((i,), m.counts, m.sigmas) for i, m in enumerate(self.merges.values())]

    def compress(self, codes: pa.RecordBatch) -> list[np.ndarray]:
        domain = self.descriptor.domain
        columns = dict(zip(domain, columns_of(codes, domain), strict=True))
        return [merge.mapping.take(columns[name]) for name, merge in self.merges.items()]

    def uncompress(self, columns: list[np.ndarray], rng: np.random.Generator) -> Draft:
        """Each `Other` becomes one of the codes that it merged, by their noisy counts."""
        compressed, descriptor = dict(zip(self.merges, columns, strict=True)), self.descriptor
        codes = {
            name: self.merges[name].expand(compressed[name], rng) for name in descriptor.domain
        }
        return Draft({c.name: c for c in descriptor.columns}, codes, {}, len(columns[0]))


def grant_for(descriptor: DatasetDescriptor, grant: Grant) -> Grant:
    """With what the stage before handed over, and for rows that count as much as their weight."""
    grant = grant.plus(descriptor.screening.spare if descriptor.screening else None)
    return grant.over(STEPS) if descriptor.weighting else grant


def one_way_table(descriptor: DatasetDescriptor) -> MarginalTable:
    sizes = list(descriptor.domain.values())
    if not sizes:
        raise UserError("Every column is an id, so there is nothing to model. Keep another column.")
    return MarginalTable(sizes, [(axis,) for axis in range(len(sizes))])


def _screen(screening: Screening, rows: np.ndarray, curator: Curator) -> None:
    rho = _SCREENING_SHARE * (curator.remaining + screening.model_rho)
    screening.check(int(curator.gaussian("row count", rows, rho).values[0]), rho)


def _warn_of_misfits(attribute: Attribute, noisy: Noisy, per_row: float, curator: Curator) -> None:
    least = max(PRESENT_SIGMAS * noisy.sigma, _NOTABLE_SHARE * noisy.values.sum())
    for code, note in attribute.notes.items():
        if noisy.values[code] > least:
            cells = about(noisy.values[code] / per_row)
            curator.warn(f"About {cells} cells of {attribute.name!r} {note}.")


def compress_domain(
    descriptor: DatasetDescriptor, exact: np.ndarray, grant: Grant, key: Key
) -> tuple[Compression, Receipt]:
    """`exact` holds the counts of `one_way_table(descriptor)`."""
    table, screening = one_way_table(descriptor), descriptor.screening
    curator = Curator(grant_for(descriptor, grant), key)
    if screening and descriptor.rows is None:
        _screen(screening, table.sum_each(exact)[:1], curator)
    model_rho = screening.model_rho if screening else 0.0
    counts = count_one_ways(descriptor.attributes, table, exact, curator, model_rho)

    rows = float(np.median([noisy.values.sum() for noisy in counts]))
    sigma = float(np.mean([noisy.sigma**-2 for noisy in counts]) ** -0.5)
    per_row = max(rows, 1) / max(descriptor.rows or 0, 1) if descriptor.weighting else 1
    bands, merges, fates = affordable_bands(rows, sigma), {}, {}
    owned = [
        (column, attribute) for column in descriptor.columns for attribute in column.attributes
    ]
    for (column, attribute), noisy in zip(owned, counts, strict=True):
        merge = merge_codes(
            attribute, positions_of(column, attribute), noisy.values, noisy.sigma, bands
        )
        merges[attribute.name] = merge
        fates[attribute.name] = fate_of(attribute, noisy.values, noisy.sigma, rows, merge.mapping)
        _warn_of_misfits(attribute, noisy, per_row, curator)
    if descriptor.rows is None and rows < _SMALL_SIGMAS * sigma:
        curator.warn(
            f"The table is too small for this budget: it has roughly {about(rows)} rows, and each "
            f"count is off by about {about(sigma)}. Keep fewer columns, or raise epsilon."
        )

    if screening:
        searched = (column for column in descriptor.columns if column.name in screening.searched)
        found = {a.name: own.values for a, own in zip(descriptor.attributes, counts, strict=True)}
        for text in on_lost(searched, found):
            curator.warn(text)
        descriptor = replace(descriptor, screening=screening.after(curator))
    by_size = dict(sorted(merges.items(), key=lambda item: len(item[1].members)))
    told = ((name, fates.get(name, REPLACED)) for name in descriptor.names if "\x1f" not in name)
    receipt = replace(curator.receipt(order=2), columns=tuple(told))
    if descriptor.key_tag != key.tag:
        public = () if descriptor.origin else ("the descriptor",)
        receipt = replace(receipt, inherited=descriptor.origin, assumed_public=public)
    return Compression(descriptor, by_size, key.tag), receipt
