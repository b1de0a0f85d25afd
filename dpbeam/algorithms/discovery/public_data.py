"""A public table or an earlier model, and what a job takes from it before reading any row."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from dpbeam.algorithms.discovery.public_columns import PublicColumn, public_column
from dpbeam.algorithms.pgm.priors import Expected, posteriors
from dpbeam.descriptors.columns.base import Column
from dpbeam.descriptors.header import Field, Header
from dpbeam.descriptors.profile import ColumnProfile
from dpbeam.errors import UserError
from dpbeam.privacy.bounding import BoundedTable, bound, partition, plain
from dpbeam.privacy.public import PublicUnits, public_key
from dpbeam.privacy.statistics.base import Statistic
from dpbeam.privacy.unit import PrivacyUnit

_MOST_LOST = 0.5


def namesake_in(header: Header, name: str) -> Field | None:
    """The column of that name, or else the only one that differs in case or outer spaces."""
    alike = [own for own in header.fields if own.name.strip().casefold() == name.strip().casefold()]
    fields = [own for own in alike if own.name == name] or alike
    return fields[0] if len(fields) == 1 else None


@dataclass(frozen=True, kw_only=True)
class PublicData:
    """The rows of a public table, or a sample of them, or rows that an earlier model drew."""

    title: str
    """As the ledger names it, such as `the table 'census.csv'`."""
    header: Header
    rows: pa.Table = field(repr=False)
    units: float = np.inf
    """Drawn rows tell no more than a sample of so many units would."""
    is_drawn: bool = False
    warnings: tuple[str, ...] = ()

    def namesake(self, name: str) -> Field | None:
        return namesake_in(self.header, name)

    def aligned(self, fields: Iterable[Field]) -> pa.RecordBatch:
        """Its rows, under these names. A column that it lacks is blank."""

        def cells(own: Field) -> pa.Array:
            if found := self.namesake(own.name):
                return plain(self.rows[found.name].combine_chunks())
            return pa.nulls(len(self.rows), pa.string())

        return pa.record_batch({own.name: cells(own) for own in fields})

    def units_of(self, unit: PrivacyUnit, header: Header) -> BoundedTable:
        """Without the column of ids, each row stands for a person."""
        weights = [unit.weighting.field] if unit.weighting else []
        rows = self.aligned([*unit.columns(header), *weights])
        if not (unit.person and self.namesake(unit.person.name)):
            return BoundedTable(rows)
        parts = [part for _, part in partition(unit, rows, rows.schema.names, 1)]
        if not parts:
            raise UserError(f"No row of the public data has a {unit.person_id!r}. Leave it out.")
        return bound(unit, [lambda: pa.table(parts[0])], public_key())


class Adopted(frozenset[str]):
    """The columns that were taken from public data as they were."""


@dataclass(frozen=True, kw_only=True)
class PublicRows:
    """Public data in the form of one private table. Stages find it in their state."""

    title: str
    table: PublicUnits
    columns: Mapping[str, PublicColumn]
    """Those that it can tell of."""
    units: float
    """It is worth a sample of so many."""
    has_groups: bool
    """Whether it tells which rows are one unit's."""
    warnings: tuple[str, ...]
    others: frozenset[str] = frozenset()
    """In a database, the columns of the context and the counts of children that it has too."""

    @classmethod
    def of(
        cls,
        data: PublicData,
        table: BoundedTable,
        profiles: Iterable[ColumnProfile],
        *,
        has_groups: bool,
        order: str | None = None,
        others: frozenset[str] = frozenset(),
    ) -> "PublicRows":
        columns, warnings = {}, list(data.warnings)
        for profile in profiles:
            name = profile.field.name
            if not (theirs := data.namesake(name)) or profile.spec.type in ("id", "text"):
                continue
            cells = table.distinct(Field(name, theirs.stored))
            facts = cells, theirs, data.header.separator
            if own := public_column(profile, *facts, warnings.append, orders_rows=name == order):
                columns[name] = own
        return cls(
            title=data.title,
            table=PublicUnits.of(table),
            columns=columns,
            units=min(len(table.held), data.units),
            has_groups=has_groups,
            warnings=tuple(warnings),
            others=others,
        )

    def check_useful(self, header: Header) -> None:
        if not self.columns:
            raise UserError(
                f"The public data, {self.title}, has no values for any column of this table. "
                f"{' '.join(self.warnings)} Its columns must have these names, such as "
                f"{header.names[0]!r}.".replace("  ", " ")
            )

    def tells_of(self, column: Column) -> bool:
        """Whether most of its cells have a code in the column, as that has been learnt."""
        own = self.columns.get(column.name)
        if not (
            bool(own.column.binned) == bool(column.binned) if own else column.name in self.others
        ):
            return False
        attribute = column.attributes[0]
        codes = column.encode(self.table.rows[column.name])[0]
        lost = [*attribute.lost, *attribute.replaced]
        return bool(np.isin(codes, lost).mean() < _MOST_LOST)

    def result(self, statistic: Statistic) -> Any:
        """Sealed. Its rows are weighted only if they have weights."""
        weighting = getattr(statistic, "weighting", None)
        if weighting and not weighting.encode(self.table.rows).any():
            statistic = replace(statistic, weighting=None)  # type: ignore[call-arg]
        return self.table.results({"": statistic})[""]

    def pooled(
        self, noisy: np.ndarray, sigmas: np.ndarray, theirs: np.ndarray, stops: Iterable[int]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Noisy counts and their errors, pooled with public ones that are on the same scale.

        Each run, up to one of `stops`, is a table of its own. One with no public count stays.
        """
        values, sigmas = noisy.astype(float), np.broadcast_to(sigmas, noisy.shape).astype(float)
        runs = [slice(*ends) for ends in itertools.pairwise([0, *stops])]
        runs = [run for run in runs if theirs[run].any()]
        inputs = [(values[run], sigmas[run], Expected(theirs[run], self.units)) for run in runs]
        for run, own in zip(runs, posteriors(inputs), strict=True):
            values[run], sigmas[run] = own.values, own.sigmas
        return values, sigmas

    def weight(self, max_rows: int) -> float:
        """What one of its rows is worth, in rows that are independent. A unit's are alike."""
        held = self.table.held.clip(max=max_rows)
        return float(held.mean() ** -0.5)

    def worth(self, max_rows: int) -> float:
        """As `units`, for counts of so many rows of each."""
        return self.units / self.weight(max_rows)
