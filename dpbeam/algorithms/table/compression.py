"""The stage that measures each attribute alone, and merges its rare codes into one, `Other`."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from dpbeam.algorithms.discovery.columns import FirstCounts
from dpbeam.algorithms.discovery.contributions import cap_of
from dpbeam.algorithms.discovery.diagnostics import about, on_lost
from dpbeam.algorithms.discovery.public_data import PublicRows
from dpbeam.algorithms.discovery.rare_values import Searched
from dpbeam.algorithms.discovery.size_check import NoisyRows
from dpbeam.algorithms.mechanisms.banding import affordable_bands
from dpbeam.algorithms.pgm.domain import Domain
from dpbeam.algorithms.pgm.measurements import Measurement
from dpbeam.algorithms.stage import Planning, Results, Stage, State, Statistics
from dpbeam.algorithms.table.merging import PRESENT_SIGMAS, Merge, merge_codes
from dpbeam.algorithms.table.one_ways import count_one_ways
from dpbeam.algorithms.table.pooling import with_first_counts
from dpbeam.algorithms.table.public_counts import pooled_with_public
from dpbeam.algorithms.table.retention import REPLACED, Retentions, retention_of
from dpbeam.descriptors.columns.base import Attribute
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.draft import Draft
from dpbeam.descriptors.drawing import Chooser
from dpbeam.descriptors.weighting import STEPS, Weighting
from dpbeam.errors import UserError
from dpbeam.privacy.curator import SHAVE, Curator, Noisy
from dpbeam.privacy.statistics.contingency import MarginalTable
from dpbeam.privacy.statistics.encoders import RowCodes
from dpbeam.privacy.statistics.marginals import Marginals

_SMALL_SIGMAS = 15
_NOTABLE_SHARE = 0.001


def group_name(attribute: str) -> str:
    """Where a draft holds the compressed codes that it was drawn with."""
    return f"{attribute}\x1fcompressed"


@dataclass(frozen=True)
class Compression:
    """The compressed domain, with its noisy 1-way marginals. It is safe to publish.

    Attributes are held smallest first, so that NumPy's inner loops run along the long axes.
    """

    descriptor: DatasetDescriptor
    merges: dict[str, Merge] = field(repr=False)
    key_tag: str = field(repr=False)

    @classmethod
    def of(
        cls, descriptor: DatasetDescriptor, merges: dict[str, Merge], key_tag: str
    ) -> "Compression":
        by_size = dict(sorted(merges.items(), key=lambda item: len(item[1].members)))
        return cls(descriptor, by_size, key_tag)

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

    def lookups(self, axes: Iterable[int]) -> list[tuple[int, np.ndarray]]:
        """For each axis: its attribute's place in the descriptor, and each old code's new one."""
        places, names = list(self.descriptor.domain), self.names_of_axes
        codes = self.axes.with_bands([merge.mapping for merge in self.merges.values()])
        return [(places.index(names[axis]), codes[axis]) for axis in axes]

    @property
    def finer_sources(self) -> list[str]:
        """The columns that are drawn again inside their compressed codes, to agree with others."""
        setters = self.descriptor.setters
        return sorted({setters[n][1].columns[1] for n in self.descriptor.finer if n in setters})

    def uncompress(self, columns: list[np.ndarray], rng: np.random.Generator) -> Draft:
        """Each `Other` becomes one of the codes that it merged, by their noisy counts."""
        compressed, descriptor = dict(zip(self.merges, columns, strict=True)), self.descriptor
        codes = {
            name: self.merges[name].expand(compressed[name], rng) for name in descriptor.domain
        }
        codes |= {group_name(name): compressed[name].copy() for name in self.finer_sources}
        return Draft(descriptor.by_name, codes, {}, len(columns[0]))

    def independent_draft(self, rows: int, rng: np.random.Generator) -> Draft:
        """Each attribute is drawn by its own noisy counts alone."""
        choosers = (
            Chooser(m.counts.clip(0), np.array([len(m.counts)])) for m in self.merges.values()
        )
        columns = [own.choose(np.zeros(rows, np.int64), rng) for own in choosers]
        draft = self.uncompress(columns, rng)
        draft.codes.update(zip(map(group_name, self.merges), columns, strict=True))
        return draft


@dataclass(frozen=True, kw_only=True)
class TablePlan:
    """One table to model: its columns, how its rows are counted, and its share of the budget."""

    name: str = ""
    """For the ledger, if there are several."""
    descriptor: DatasetDescriptor
    encoder: RowCodes
    max_rows: int = 1
    weighting: Weighting | None = None
    share: float = 1.0
    compression: Compression | None = None
    counts: Sequence[Noisy] = ()
    """Of each attribute, before compression."""

    @property
    def bands(self) -> int:
        return affordable_bands(*_rows_and_noise(self.counts))

    def capped_weights(self, rows: int, sizes: np.ndarray | None) -> np.ndarray:
        """Whole numbers, in proportion to each drawn row's chance of being within the cap."""
        sizes = np.ones(rows, int) if sizes is None else sizes
        return np.repeat(np.ceil(STEPS * (self.max_rows / sizes).clip(max=1)), sizes)

    def curator_from(self, curator: Curator, rho: float) -> Curator:
        name = curator.grant.name + f" of {self.name}" * bool(self.name)
        return curator.allot(name, rho * self.share)

    def marginals(self, table: MarginalTable, encoder: RowCodes) -> Marginals:
        return Marginals(table, encoder, self.weighting, max_rows=self.max_rows)

    @property
    def one_ways(self) -> Marginals:
        sizes = list(self.descriptor.domain.values())
        return self.marginals(MarginalTable.one_ways(sizes), self.encoder)


class TablePlans(tuple[TablePlan, ...]):
    """Parents come before their children. The last has every modelled column."""


def _warn_of_misfits(attribute: Attribute, noisy: Noisy, per_row: float, curator: Curator) -> None:
    least = max(PRESENT_SIGMAS * noisy.sigma, _NOTABLE_SHARE * noisy.values.sum())
    for code, note in attribute.notes.items():
        if noisy.values[code] > least:
            cells = about(noisy.values[code] / per_row)
            curator.warn(f"About {cells} cells of {attribute.name!r} {note}.")


def _rows_and_noise(counts: Sequence[Noisy]) -> tuple[float, float]:
    rows = float(np.median([noisy.values.sum() for noisy in counts]))
    return rows, float(np.mean([noisy.sigma**-2 for noisy in counts]) ** -0.5)


def compress(descriptor: DatasetDescriptor, counts: list[Noisy], key_tag: str) -> Compression:
    """From each attribute's noisy counts."""
    bands = affordable_bands(*_rows_and_noise(counts))
    positions = (own for column in descriptor.columns for own in column.positions())
    merges = {
        attribute.name: merge_codes(
            attribute, places, noisy.values, noisy.sigma, bands, noisy.sigmas
        )
        for attribute, places, noisy in zip(descriptor.attributes, positions, counts, strict=True)
    }
    return Compression.of(descriptor, merges, key_tag)


def _report(state: State, table: TablePlan, counts: list[Noisy], curator: Curator) -> Retentions:
    """What became of each column."""
    assert table.compression
    descriptor, (rows, sigma), retained = state[DatasetDescriptor], _rows_and_noise(counts), {}
    per_row = max(rows, 1) / max(state[NoisyRows], 1) if table.weighting else 1
    found = dict(zip(table.descriptor.domain, counts, strict=True))
    for attribute in descriptor.attributes:
        noisy, merge = found[attribute.name], table.compression.merges[attribute.name]
        retained[attribute.name] = retention_of(attribute, noisy.values, noisy.sigma, rows, merge)
        _warn_of_misfits(attribute, noisy, per_row, curator)
    if descriptor.rows is None and rows < _SMALL_SIGMAS * sigma:
        curator.warn(
            f"The table is too small for this budget: it has roughly {about(rows)} rows, and each "
            f"count is off by about {about(sigma)}. Keep fewer columns, or raise epsilon."
        )
    searched = (c for c in descriptor.columns if c.name in (state.get(Searched) or ()))
    curator.warn(*on_lost(searched, {name: noisy.values for name, noisy in found.items()}))
    verdicts = Retentions({name: retained.get(name, REPLACED) for name in descriptor.names})
    curator.report(columns=tuple(verdicts.items()))
    if descriptor.key_tag != curator.key.tag:
        public = () if descriptor.origin else ("the descriptor",)
        curator.report(inherited=descriptor.origin, assumed_public=public)
    return verdicts


@dataclass(frozen=True)
class CompressDomains(Stage):
    title = "Counting values"
    takes_spare = True

    feeds_model: bool = True
    """Whether the next stage takes what this one does not need."""
    reports: bool = True
    """Whether the ledger tells what became of each column."""

    def statistics(self, state: State) -> Statistics:
        if not state[DatasetDescriptor].attributes:
            raise UserError("Every column is an id, so there is nothing to model. Keep another.")
        return {table.name: table.one_ways for table in state[TablePlans]}

    def learn(self, state: State, exact: Results, curator: Curator) -> State:
        tables, pot = [], curator.remaining * SHAVE
        for table in state[TablePlans]:
            own, attributes = table.curator_from(curator, pot), table.descriptor.attributes
            counts = noisy = count_one_ways(
                attributes, exact[table.name], own, feeds_model=self.feeds_model
            )
            if public := state.get(PublicRows):
                counts = pooled_with_public(public, table.descriptor, table.one_ways, noisy)
            compression = compress(table.descriptor, counts, curator.key.tag)
            if table.max_rows == 1 and not table.weighting:  # discovery counted the same rows
                merges = with_first_counts(
                    compression.merges, table.descriptor, state.get(FirstCounts) or {}
                )
                compression = replace(compression, merges=merges)
            tables.append(
                replace(table, compression=compression, counts=counts, share=own.remaining)
            )
        if self.reports:
            state = state.plus(_report(state, tables[-1], noisy, curator))
        left = curator.remaining
        shares = (table.share / left if self.feeds_model else 1 for table in tables)
        return state.plus(
            TablePlans(replace(t, share=s) for t, s in zip(tables, shares, strict=True))
        )


@dataclass(frozen=True)
class PlanTable(Planning):
    """Plans a model of one table, whose rows are the input's. An earlier compression stays."""

    weighting: Weighting | None = None
    encoded: bool = False
    """Whether the table holds codes already."""

    def plan(self, state: State) -> State:
        descriptor, earlier = state[DatasetDescriptor], state.get(TablePlans)
        table = TablePlan(
            descriptor=descriptor,
            encoder=RowCodes(descriptor.columns, encoded=self.encoded),
            max_rows=cap_of(state),
            weighting=self.weighting,
            compression=earlier[0].compression if earlier else None,
        )
        return state.plus(TablePlans([table]))
