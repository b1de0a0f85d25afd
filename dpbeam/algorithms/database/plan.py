"""The stages of a database's synthesis, and every share of its budget.

Each private table has the stages of a single one: the unit's as a table of rows, and a child's as
a table of people. Stages for its keys and its context come between them.
"""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from dpbeam.algorithms.database.checks import CheckTables, CountKeyFaults, CountSharedKeys
from dpbeam.algorithms.database.config import DatabaseConfig
from dpbeam.algorithms.database.inheriting import (
    InheritForRules,
    KeepInherited,
    PoolInherited,
)
from dpbeam.algorithms.database.passes import DatabasePass
from dpbeam.algorithms.database.references import CountReferences
from dpbeam.algorithms.database.sizes import CountChildren, PoolSizes
from dpbeam.algorithms.database.ties import ChooseFacts, MeasureTies
from dpbeam.algorithms.database.trials import StandInParents
from dpbeam.algorithms.discovery.columns import LearnColumns
from dpbeam.algorithms.discovery.contributions import CountContributions
from dpbeam.algorithms.discovery.public_data import PublicData
from dpbeam.algorithms.discovery.size_check import CountRows
from dpbeam.algorithms.discovery.static_columns import FindStaticColumns
from dpbeam.algorithms.relational.stages import JoinTables
from dpbeam.algorithms.rules.shaping import ShapeModels
from dpbeam.algorithms.stage import Stage
from dpbeam.algorithms.synthesis.config import SynthesisConfig
from dpbeam.algorithms.synthesis.plan import Phases, SynthesisPlan
from dpbeam.descriptors.column_spec import ColumnSpec
from dpbeam.descriptors.header import Header
from dpbeam.descriptors.identifiers import Suspect
from dpbeam.descriptors.relational import context
from dpbeam.descriptors.relational.context import PARENT
from dpbeam.descriptors.relational.schema import RelationalSchema, Table
from dpbeam.errors import UserError
from dpbeam.privacy.accountant import Accountant, Grant, Terms
from dpbeam.privacy.ledger import AS_PUBLIC
from dpbeam.privacy.unit import PrivacyUnit

_FAULTS = 0.01
_OF_A_SIZE, _SIZE_A_COLUMN, _OF_A_REFERENCE, _OF_SHARED_KEYS, _OF_COUNTING = (
    0.3,
    0.04,
    0.5,
    0.08,
    0.15,
)
_OF_TIES, _TIES_A_COLUMN, _OF_FACTS, _WIDTH_POWER, _OF_A_CHILD = 1.0, 0.22, 0.25, 0.7, 1.5
"""Weights in the budget, beside the number of a table's columns to that power."""


@dataclass(frozen=True, kw_only=True)
class TablePlan(SynthesisPlan):
    of: Table
    database: RelationalSchema
    whole_rho: float = 0.0

    @functools.cached_property
    def suspects(self) -> list[Suspect]:
        """The keys tell whose each row is."""
        return []

    @property
    def _learns_by_person(self) -> bool:
        """A table's share of the budget is small, and this way finds more values for it."""
        return False

    def _learning_rows(self, grants: dict[str, Grant], terms: Terms) -> list[list[Stage]]:
        first, *later = super()._learning_rows(grants, terms)
        if self.of.parent:
            none = FindStaticColumns(self._grant("static columns"), frozenset(), ())
            first = [self._counting_units(grants["people"], terms), none, *first]
        return [first, *later]

    def _stage_name(self, name: str) -> str:
        return f"{name} in {self.of.name!r}"

    @property
    def has_columns(self) -> bool:
        return any(self.config.schema.spec(name).type != "id" for name in self.table.names)

    @property
    def weights(self) -> dict[str, float]:
        """Of its own columns, and of each stage that only a database has."""
        table, children = self.of, self.database.children(self.of.name)
        width = (len(self.table.fields) - bool(table.parent)) ** _WIDTH_POWER * self.has_columns
        width *= _OF_A_CHILD if table.parent else 1
        has_ties = bool(table.to_public or (table.parent and width and not table.order_by))
        return {
            "": width,
            "people": _OF_COUNTING * (not width),
            "sizes": (_OF_A_SIZE + _SIZE_A_COLUMN * width) * len(children),
            "references": _OF_A_REFERENCE * len(table.to_public),
            "shared keys": _OF_SHARED_KEYS * any(not child.unit_columns for child in children),
            "ties": (_OF_TIES + _TIES_A_COLUMN * width * (not table.order_by)) * has_ties,
            "facts": _OF_FACTS * bool(table.order_by),
        }

    @property
    def own_share(self) -> float:
        """Of the table's budget, for the stages that a single table has too."""
        return (self.weights[""] or self.weights["people"]) / sum(self.weights.values())

    def shares(self) -> dict[str, float]:
        """Ties see to the correlation among siblings."""
        weights = {name: own / sum(self.weights.values()) for name, own in self.weights.items()}
        part, shares = weights.pop(""), {"search": 0.0}
        if part:
            shares = super().shares()
            shares["compression"] += shares.pop("correlation", 0)
        return {n: part * shares.get(n, 0) + weights.get(n, 0) for n in (*shares, *weights)}

    def _with_rules(
        self, counting: list[Stage], grants: dict[str, Grant], terms: Terms, *, is_counted: bool
    ) -> list[list[Stage]]:
        """A search comes after the context's own counts, and is priced by the whole budget."""
        table, whole = self.of, replace(terms, rho=self.whole_rho)
        counting = counting + [PoolSizes()] * ("sizes" in grants)
        counting += [InheritForRules(table)] * self._finds_rules
        first, *rest = super()._with_rules(counting, grants, whole, is_counted=False)
        finding, checking = rest or ([], [])
        finding += [ChooseFacts(grants["facts"], table)] if "facts" in grants else []
        shaping = [stage for stage in checking if isinstance(stage, ShapeModels)]
        checking = [stage for stage in checking if stage not in shaping]
        pooling = [] if table.order_by else [PoolInherited()]
        return [first, finding, [*checking, KeepInherited(table), *shaping, *pooling]]

    def _ties(self, grants: dict[str, Grant]) -> list[Stage]:
        return [MeasureTies(grants["ties"], self.of)] if "ties" in grants else []

    def _linking(self, grants: dict[str, Grant]) -> list[Stage]:
        if self.of.order_by:
            return [StandInParents(self.of), *super()._linking(grants), *self._ties(grants)]
        return [JoinTables(PARENT.name)] * bool(self.of.parent) + self._ties(grants)

    def _verifying(self) -> list[Stage]:
        return []

    def _counting_units(self, grant: Grant, terms: Terms) -> Stage:
        if not self.of.parent:
            return CountRows(grant)
        return CountContributions(grant, terms, None, reports=False)

    def phases(self, grants: dict[str, Grant], terms: Terms) -> Phases:
        if self.has_columns:
            phases = super().phases(grants, terms)
        else:
            first = self._counting_units(grants["people"], terms)
            phases = Phases([[first]], [], [], [self._ties(grants)])
        keyed: list[Stage] = []
        if "sizes" in grants:
            keyed.append(CountChildren(grants["sizes"], self.database.children(self.of.name)))
        if "references" in grants:
            keyed.append(CountReferences(grants["references"], self.of))
        if "shared keys" in grants:
            keyed.append(CountSharedKeys(grants["shared keys"]))
        # They join the pass after the one that learns the columns.
        learning = [*phases.learning, list[Stage]()]
        learns = (
            i for i, own in enumerate(learning) if any(isinstance(s, LearnColumns) for s in own)
        )
        learning[next(learns, 0) + 1] += keyed
        return phases._replace(learning=learning)


@dataclass(frozen=True)
class DatabaseJob:
    accountant: Accountant
    passes: Sequence[DatabasePass]
    orders: Mapping[str, PrivacyUnit]
    """How each table's times are read."""


@dataclass(frozen=True)
class DatabasePlan:
    config: DatabaseConfig
    headers: Mapping[str, Header]
    """Of the whole inputs."""
    public_data: Mapping[str, PublicData] = field(default_factory=dict)
    """For some of the private tables."""

    @functools.cached_property
    def schema(self) -> RelationalSchema:
        return RelationalSchema.of(self.config.relations, self.headers)

    def _plan(self, table: Table) -> TablePlan:
        config, schema = self.config, self.config.relations.tables[table.name].schema
        fields = context.fields_of(self.schema, table) + [PARENT] * bool(table.parent)
        names = [own.name for own in (*fields, *context.context_of(self.schema, table))]
        for name in (name for name in names if names.count(name) > 1):
            raise UserError(f"In {table.name!r}, {name!r} would name two columns. Rename one.")
        if schema.origin and schema.origin.epsilon:
            raise UserError(
                f"The schema of {table.name!r} was learnt from that table alone, so its cost does "
                f"not hold for a unit of {self.schema.unit!r}. Give one that is public, or none."
            )
        header = replace(table.header, fields=tuple(fields))
        schema.warn_of_rules_beyond(header)
        specs = {name: schema.spec(name) for name in header.names}
        specs |= {name: replace(specs[name], nullable=False) for name in table.key if name in specs}
        for child in self.schema.children(table.name):  # a stage of its own learns its bins
            specs[context.count_field(child).name] = ColumnSpec(type="integer", min=0, max=1)
        specs |= {PARENT.name: ColumnSpec(type="id")} if table.parent else {}
        own = SynthesisConfig(
            epsilon=config.epsilon,
            # A lenient one is not asked whom its columns stand for. The keys tell that.
            schema=replace(schema.only(header), columns=specs, origin=None, lenient=True),
            person_id=PARENT.name if table.parent else None,
            order_by=table.order_by,
            mechanism=config.mechanism,
            estimator=config.estimator,
            max_model_cells=config.max_model_cells,
            find_rules=config.find_rules,
            force=config.force or bool(table.parent),
        )
        return TablePlan(
            own, header, public=self.public_data.get(table.name), of=table, database=self.schema
        )

    @functools.cached_property
    def tables(self) -> dict[str, TablePlan]:
        return {table.name: self._plan(table) for table in self.schema.private}

    @property
    def parts(self) -> dict[str, float]:
        """Of the budget, for each private table."""
        weights = {name: sum(plan.weights.values()) for name, plan in self.tables.items()}
        return {name: (1 - _FAULTS) * own / sum(weights.values()) for name, own in weights.items()}

    def _assumed_public(self) -> Iterator[str]:
        yield "the tables' names and keys"
        yield from (own.title + AS_PUBLIC for own in self.public_data.values())
        for name, table in self.schema.tables.items():
            declared = self.config.relations.tables[name].schema
            yield from table.header.assumed_public
            if table.public:
                yield f"the whole table {name!r}, which is copied as it is"
            elif declared.origin and declared.origin.public:
                yield f"the table {declared.origin.public!r}, from which a schema was read"
            elif declared.columns or declared.rules:
                yield f"the schema of {name!r}"

    def accountant(self) -> Accountant:
        config, plans = self.config, self.tables.values()
        return Accountant(
            config.epsilon,
            config.delta,
            seed=config.seed,
            thresholding=any(plan.has_columns and plan.discovery.thresholds for plan in plans),
            unit=f"one row of {self.schema.unit!r} with all that hangs from it, added or removed",
        )

    def job(self) -> DatabaseJob:
        accountant, phases, orders = self.accountant(), {}, {}
        terms = accountant.terms
        for (name, plan), part in zip(self.tables.items(), self.parts.values(), strict=True):
            plan = replace(plan, whole_rho=terms.rho)
            own = replace(terms, rho=part * terms.rho * plan.own_share)
            try:
                phases[name], orders[name] = (
                    plan.phases(plan.grants(accountant, part), own),
                    plan.unit,
                )
            except UserError as error:
                raise UserError(f"In {name!r}: {error}") from None

        def together(*of_tables: Sequence[Sequence[Stage]]) -> Iterator[DatabasePass]:
            for stages in itertools.zip_longest(*of_tables, fillvalue=()):
                tables = [
                    t for t, own in zip(self.schema.private, stages, strict=True) for _ in own
                ]
                yield DatabasePass([*itertools.chain(*stages)], terms, tables)

        learning, planning, counting, modelling = zip(*phases.values(), strict=True)
        first, *passes = (
            *together(*learning),
            *together(*([own] for own in planning)),
            *together(*counting),
            *together(*modelling),
            DatabasePass([CheckTables(self.config.rows)], terms, [None]),
        )
        grant = accountant.allot("keys", _FAULTS).claim()
        faults = CountKeyFaults(grant, self.schema, tuple(self._assumed_public()))
        first = DatabasePass([*first.stages, faults], terms, [*first.tables, None])
        return DatabaseJob(accountant, [own for own in (first, *passes) if own.stages], orders)
