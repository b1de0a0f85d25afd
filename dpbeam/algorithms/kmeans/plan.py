"""The settings of a clustering, and what follows from them, the header and the schema alone."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Literal

from dpbeam.algorithms.discovery.columns import Discovery
from dpbeam.algorithms.discovery.contributions import CountContributions, cap_of
from dpbeam.algorithms.discovery.identifiers import CheckIdentifiers, identifiers_share
from dpbeam.algorithms.kmeans.axes import CategoryAxis, RangeAxis
from dpbeam.algorithms.kmeans.clusters import check_k
from dpbeam.algorithms.kmeans.coreset import PASSES, Coreset
from dpbeam.algorithms.kmeans.kccm import SCHEDULES, STEPS, Kccm
from dpbeam.algorithms.kmeans.search import Search
from dpbeam.algorithms.kmeans.space import Space
from dpbeam.algorithms.kmeans.stages import MeasureClusters, ScalePoints, Searching
from dpbeam.algorithms.stage import Job, Planning, Stage, State
from dpbeam.descriptors.columns.base import Column
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.evidence import Evidence
from dpbeam.descriptors.header import Header
from dpbeam.descriptors.identifiers import suspects
from dpbeam.descriptors.profile import ColumnProfile, profiles_of
from dpbeam.descriptors.schema import Schema
from dpbeam.errors import UserError, check_choice
from dpbeam.privacy.accountant import (
    DEFAULT_DELTA,
    Accountant,
    Grant,
    check_budget,
)
from dpbeam.privacy.unit import PrivacyUnit, check_cap

MAX_VALUES = 1_000
_MAX_WIDTH = 4_000
_METHODS = ("auto", "coreset", "kccm")
_LEARNING = 0.5
"""The share of ε that learns the columns, if the schema declares none."""
_PEOPLE = (0.1, 0.02)
"""The share that counts people's rows: to choose the cap, and if it is given."""


@dataclass(frozen=True, kw_only=True)
class ClusterConfig:
    """Each field is the argument of that name in `dpbeam.cluster`."""

    k: int | Literal["auto"]
    epsilon: float
    delta: float = DEFAULT_DELTA
    schema: Schema = dataclasses.field(default_factory=Schema)
    columns: list[str] | None = None
    exclude: list[str] | None = None
    method: str = "auto"
    schedule: str = "rising"
    merge: bool = True
    person_id: str | None = None
    max_rows_per_person: int | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        check_k(self.k)
        self.schema.warn_of_rules("cluster")
        check_budget(self.epsilon, DEFAULT_DELTA if self.delta == 0 else self.delta)
        check_choice("method", self.method, _METHODS)
        check_choice("schedule", self.schedule, SCHEDULES)
        check_cap(self.person_id, self.max_rows_per_person)
        if self.method != "kccm" and (self.schedule != "rising" or not self.merge):
            raise UserError("Only DP-KCCM has a schedule and merging. Add --method kccm.")
        if self.method == "kccm" and self.k == "auto":
            raise UserError("DP-KCCM has no summary to choose k from. Give k, or drop --method.")

    @property
    def passes(self) -> int:
        """The most that the method makes over the points."""
        return STEPS if self.method == "kccm" else PASSES

    def search(self, space: Space, cap: int) -> Search:
        if self.method == "kccm":
            return Kccm(space, cap, int(self.k), self.schedule, self.merge)
        return Coreset(space, cap, None if self.k == "auto" else int(self.k))


def _is_declared(profile: ColumnProfile) -> bool:
    return profile.bounded or profile.spec.values is not None


def _axis(profile: ColumnProfile, column: Column) -> RangeAxis | CategoryAxis | None:
    """None if nothing could be learnt of the column."""
    spec, binned = profile.spec, column.binned
    if not binned:
        usable = 0 < len(column.values or ()) <= MAX_VALUES
        return CategoryAxis(column, spec.values is not None) if usable else None
    low, high = binned.binning.minimum, binned.binning.maximum
    readings: tuple[str, ...] = (binned.extents[0].reading,)
    if spec.min is not None and spec.max is not None:
        low, high = spec.min, spec.max
        readings = readings if spec.decimal_mark or spec.format else binned.rival_readings
    known = profile.bounded or binned.binning
    return RangeAxis(column=binned, low=low, high=high, readings=readings) if known else None


def _columns(config: ClusterConfig, table: Header, unit: PrivacyUnit) -> Header:
    header, spec = config.schema.select(table, config.columns, config.exclude), config.schema.spec
    fields = (
        f for f in header.fields if f != unit.person and spec(f.name).type not in ("id", "text")
    )
    header = dataclasses.replace(header, fields=tuple(fields))
    if not header.fields:
        raise UserError(
            "No column can be clustered: ids and free text have no distances. "
            "Leave in a column of numbers, dates or categories."
        )
    for name in header.names:
        if len(spec(name).values or ()) > MAX_VALUES:
            raise UserError(
                f"Column {name!r} has over {MAX_VALUES:,} values, too many to cluster on. "
                f"Group them, or leave it out with --exclude {name!r}."
            )
    return header


@dataclass(frozen=True)
class PlanSpace(Planning):
    """Lays out the space, from the schema and what was learnt, and starts the search in it."""

    config: ClusterConfig
    header: Header

    @property
    def schema(self) -> Schema:
        return self.config.schema.only(self.header)

    def _space(self, learnt: DatasetDescriptor | None) -> Space:
        """A column of which nothing could be learnt is left out."""
        found = {column.name: column for column in learnt.columns} if learnt else {}
        axes = [
            _axis(
                profile,
                found.get(profile.field.name) or Evidence(profile, self.header.separator).column(),
            )
            for profile in profiles_of(self.header, self.schema)
        ]
        space = Space(
            tuple(axis for axis in axes if isinstance(axis, RangeAxis)),
            tuple(axis for axis in axes if isinstance(axis, CategoryAxis)),
            tuple(axis.name for axis in axes if axis),
        )
        if not space.axes:
            raise UserError(
                "No column can be clustered: at this budget, the table has too few rows to learn "
                "any bounds or values from. Declare min and max in a schema, which is free, or "
                "raise epsilon."
            )
        if space.width > _MAX_WIDTH:
            raise UserError(
                f"The categories have over {_MAX_WIDTH:,} values in all, too many to cluster on. "
                "Choose fewer with --columns."
            )
        return space

    def plan(self, state: State) -> State:
        space = self._space(state.get(DatasetDescriptor))
        return state.plus(Searching(self.config.search(space, cap_of(state))))


def plan_clustering(config: ClusterConfig, table: Header) -> Job:
    """Only learning columns takes a δ. Everything else is in pure ε."""
    unit = PrivacyUnit.of(table, config.schema, config.person_id, config.max_rows_per_person)
    header = _columns(config, table, unit)
    schema = config.schema.only(header)
    unknown = tuple(p.field for p in profiles_of(header, schema) if not _is_declared(p))
    if unknown and not config.delta:
        raise UserError(
            f"With delta 0, nothing can be learnt about {unknown[0].name!r}. Declare its min and "
            "max, or its values, in a schema; or give a delta above 0."
        )
    discovery = Discovery(dataclasses.replace(header, fields=unknown), schema)
    accountant = Accountant(
        config.epsilon,
        config.delta,
        seed=config.seed,
        thresholding=bool(unknown) and discovery.thresholds,
        pure_share=1 - _LEARNING * math.sqrt(len(unknown) / len(header.fields)),
        person_id=unit.person_id,
    )
    terms, found = accountant.terms, [] if unit.person else suspects(table, config.schema)
    terms.check_inherited(schema.origin)

    def pure(name: str, share: float) -> Grant:
        return accountant.allot(name, share, pure=True).claim()

    share = _PEOPLE[bool(unit.max_rows)] if unit.person else identifiers_share(found)
    first: list[Stage] = []
    checks: list[Stage] = [CheckIdentifiers(pure("identifiers", share), found)] if found else []
    if unit.person:
        first.append(CountContributions(pure("people", share), terms, unit.max_rows))
    if unknown:
        grant = accountant.allot("initialization", 1, delta_share=1).claim()
        first, checks = [*first, *discovery.stages(grant, terms, checks)], []

    rest = [name for name in schema.columns if name not in discovery.header.names]
    declared = (f"the schema's declarations for {rest}",) * bool(rest and not schema.origin)
    # The stage that learns columns reports the schema's cost, if it runs.
    public, origin = header.assumed_public + declared, None if unknown else schema.origin
    scaling = ScalePoints(pure("clustering", 1 - share), header.names, public, origin)
    steps = [[MeasureClusters(Grant("clustering", 0.0))] for _ in range(config.passes)]
    first, second = [*first, PlanSpace(config, header)], [*checks, scaling]
    return Job(accountant, unit, header, [first, second, *steps], config.schema)
