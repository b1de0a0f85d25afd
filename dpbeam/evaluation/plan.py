"""What an evaluation is asked, and how the work is cut up once the bins are known."""

import functools
from dataclasses import dataclass, field

from dpbeam.descriptors.profile import ColumnProfile
from dpbeam.evaluation.bins import ColumnBins
from dpbeam.evaluation.blocks import Block
from dpbeam.evaluation.distances import ORDERS, cliques_of, share_out
from dpbeam.privacy.statistics.contingency import Clique
from dpbeam.privacy.unit import PrivacyUnit

_PRINTS_A_BUCKET, _BUCKETS = 2_000_000, (2, 4_096)
_SAMPLE_ROWS, _SAMPLE_CELLS = 50_000, 3_000_000
_HISTORY_ROWS, _HISTORY_CELLS, _LEAST_PEOPLE = 300_000, 6_000_000, 100


@dataclass(frozen=True, kw_only=True)
class Request:
    """An evaluation's settings, checked against the headers. Columns are given by place."""

    profiles: tuple[ColumnProfile, ...]
    separator: str | None
    paths: dict[str, str]
    """Of each table, by its role."""
    by: tuple[int, ...] = ()
    target: int | None = None
    copies: bool = False
    whole_rows: bool = False
    """Whether a sample of each table's own cells is wanted."""
    weight: str | None = None
    weighted: tuple[str, ...] = ()
    """The tables that have the column of weights."""
    unit: PrivacyUnit = field(default_factory=PrivacyUnit)
    """If it names a column of ids, people's histories are compared."""
    order: ColumnProfile | None = None
    """The column that puts a person's rows in order. It need not be scored."""

    @property
    def names(self) -> list[str]:
        return [profile.field.name for profile in self.profiles]

    def block_of(self, role: str, data: bytes) -> Block:
        return Block.from_bytes(data, len(self.profiles), role in self.weighted)

    @property
    def sample_rows(self) -> int:
        """How many rows of each table a sample has."""
        return min(_SAMPLE_ROWS, _SAMPLE_CELLS // len(self.profiles))

    @property
    def binned(self) -> tuple[ColumnProfile, ...]:
        """The columns whose types are learnt: the scored ones first."""
        if self.order is None or self.order.field.name in self.names:
            return self.profiles
        return *self.profiles, self.order

    @property
    def history_keys(self) -> list[str]:
        """The columns of ids and of times, as far as they were named."""
        return [own.name for own in (self.unit.person, self.order and self.order.field) if own]

    @property
    def followed(self) -> list[str]:
        """The columns that are followed from each row of a person to the next."""
        return [name for name in self.names if self.order and name != self.order.field.name]

    @property
    def history_rows(self) -> int:
        """About how many rows of each table a sample of people holds."""
        return min(_HISTORY_ROWS, _HISTORY_CELLS // (1 + len(self.followed)))

    @property
    def rows_a_person(self) -> int:
        """The most that it holds of one person. Without an order, their count is enough."""
        return self.history_rows // _LEAST_PEOPLE if self.order else 1


@dataclass(frozen=True)
class Plan:
    request: Request
    bins: tuple[ColumnBins, ...]
    real_rows: int
    order: ColumnBins | None = None

    @property
    def sizes(self) -> list[int]:
        return [column.size for column in self.bins]

    @property
    def buckets(self) -> int:
        return min(max(self.real_rows // _PRINTS_A_BUCKET, _BUCKETS[0]), _BUCKETS[1])

    @functools.cached_property
    def averaged(self) -> list[Clique]:
        return [clique for order in ORDERS for clique in cliques_of(len(self.bins), order)]

    @functools.cached_property
    def detailed(self) -> set[Clique]:
        """The marginals whose counts are kept: each column, and each beside a group's column."""
        axes = range(len(self.bins))
        return {tuple(sorted({axis, by})) for axis in axes for by in (axis, *self.request.by)}

    @functools.cached_property
    def tasks(self) -> list[list[Clique]]:
        cliques = sorted({*self.averaged, *self.detailed})
        return share_out(cliques, self.sizes, self.real_rows)
