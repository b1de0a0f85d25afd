"""The stages of a synthesis, and every share of its budget. They follow the header and config."""

import functools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dpbeam.algorithms.discovery.columns import ROWS_SHARE, Discovery
from dpbeam.algorithms.discovery.contributions import CountContributions
from dpbeam.algorithms.discovery.identifiers import CheckIdentifiers, identifiers_share
from dpbeam.algorithms.discovery.levels import OrderLevels
from dpbeam.algorithms.discovery.overlap import CheckOverlap
from dpbeam.algorithms.discovery.public_data import PublicData, PublicRows
from dpbeam.algorithms.discovery.public_fit import beside_public
from dpbeam.algorithms.discovery.rare_values import FindRareValues, may_be_searched
from dpbeam.algorithms.discovery.size_check import CountRows, least_rows
from dpbeam.algorithms.discovery.static_columns import FindStaticColumns
from dpbeam.algorithms.discovery.tails import FindTails
from dpbeam.algorithms.formulas import Formula, parse_formulas
from dpbeam.algorithms.mechanisms.state import mechanism_named
from dpbeam.algorithms.relational.histories import LinkSteps, PlanSteps
from dpbeam.algorithms.relational.stages import LinkTables, PlanPeople
from dpbeam.algorithms.rules.calibration import CalibrateToRules
from dpbeam.algorithms.rules.checking import CheckRules
from dpbeam.algorithms.rules.finding import FindRules
from dpbeam.algorithms.rules.missing_codes import SetMissingCodesApart
from dpbeam.algorithms.rules.public import CheckPublicRules, FindPublicRules
from dpbeam.algorithms.rules.shaping import ShapeModels
from dpbeam.algorithms.sequences.trends import FindTrends
from dpbeam.algorithms.stage import Job, Stage
from dpbeam.algorithms.synthesis.config import SynthesisConfig
from dpbeam.algorithms.synthesis.moments import ChooseFeatures, MeasureMoments, PlanMoments
from dpbeam.algorithms.synthesis.remeasuring import MeasureClipped, ReserveForClipping
from dpbeam.algorithms.synthesis.verification import CheckRows
from dpbeam.algorithms.table.compression import CompressDomains, PlanTable
from dpbeam.algorithms.table.fitting import FitModels
from dpbeam.descriptors.column_spec import NUMBERS
from dpbeam.descriptors.header import Header
from dpbeam.descriptors.identifiers import Suspect, suspects
from dpbeam.descriptors.profile import ColumnProfile
from dpbeam.descriptors.schema import Schema
from dpbeam.errors import UserError
from dpbeam.privacy.accountant import Accountant, Grant, Terms
from dpbeam.privacy.bounding import TELLING_ROWS
from dpbeam.privacy.unit import PrivacyUnit

_SEARCH, _TAILS = 0.24, 0.06
_FINDING, _CHECKING = 0.25, 0.3
"""The most that rules take, of what is left for the model when they come."""
_TRENDS, _PUBLIC, _OVERLAP = 0.04, 0.04, 0.007
_SCHEMA_COUNTS, _SCHEMA_RULES = 0.04, 0.12
"""Where no model follows, the counts that rules are judged against, and the rules."""
_PEOPLE, _FIRST_ROWS, _PEOPLES_VALUES, _STATIC, _CORRELATION = 0.03, 0.8, 0.15, 0.022, 0.04
"""With people, discovery gets _FIRST_ROWS of its usual share, since a later stage goes on."""


def _names(columns: list[str] | str | None) -> list[str]:
    return [columns] if isinstance(columns, str) else list(columns or ())


def _check_order(name: str, modelled: list[str], schema: Schema) -> None:
    spec = schema.spec(name)
    if name not in modelled or spec.type == "text" or spec.constant:
        raise UserError(
            f"--order-by names {name!r}, which is left out, or declared as an id, free text or "
            "constant. Keep it, as a number, a date or a category."
        )
    for rule in (rule for rule in schema.rules if rule.target == name and len(rule.columns) > 1):
        raise UserError(
            f"The rule {rule.text!r} works out {name!r}, but a history's times are drawn first. "
            "Write the rule for another of its columns, or order by another."
        )


class Phases(NamedTuple):
    """The passes of a synthesis, but for `planning`, whose stages read nothing."""

    learning: list[list[Stage]]
    planning: list[Stage]
    counting: list[list[Stage]]
    """Of each column alone, and of the rules."""
    modelling: list[list[Stage]]


@dataclass(frozen=True)
class SynthesisPlan:
    config: SynthesisConfig
    table: Header
    """Of the whole input."""
    models: bool = True
    """Whether a model is fitted. If not, the job only learns a schema."""
    public: PublicData | None = None

    @functools.cached_property
    def unit(self) -> PrivacyUnit:
        config = self.config
        people = (config.person_id, config.max_rows_per_person)
        weights = (config.weight, config.max_weight)
        return PrivacyUnit.of(self.table, config.schema, *people, *weights, config.order_by)

    @functools.cached_property
    def schema(self) -> Schema:
        """A person's id is an id, whatever else it was declared as. Declared waves are in order."""
        schema, name, order = self.config.schema, self.unit.person_id, self.unit.order
        if order and (spec := schema.spec(order.name)).values:
            columns = {**schema.columns, order.name: replace(spec, ordered=True)}
            schema = replace(schema, columns=columns)
        if name is None or schema.spec(name).type == "drop":
            return schema
        return replace(
            schema, columns={**schema.columns, name: replace(schema.spec(name), type="id")}
        )

    @functools.cached_property
    def header(self) -> Header:
        """The columns of the output."""
        config, unit = self.config, self.unit
        needed = _names(unit.person_id) + ([unit.order.name] if unit.order else [])
        columns = None if config.columns is None else _names(config.columns) + needed
        weight = [unit.weighting.field.name] if unit.weighting else []
        header = self.schema.select(self.table, columns, _names(config.exclude) + weight)
        modelled = [name for name in header.names if self.schema.spec(name).type != "id"]
        if not modelled and (self.models or unit.person):
            raise UserError("Every column is an id, so there is nothing to model. Keep another.")
        config.workload(modelled)
        if unit.order:
            _check_order(unit.order.name, modelled, self.schema)
        self.schema.warn_of_rules_beyond(header)
        return header

    @functools.cached_property
    def formulas(self) -> tuple[Formula, ...]:
        modelled = [name for name in self.header.names if self.schema.spec(name).type != "id"]
        return parse_formulas(self.config.formula, modelled)

    @functools.cached_property
    def suspects(self) -> list[Suspect]:
        return suspects(self.table, self.schema)

    @property
    def _learns_by_person(self) -> bool:
        """If not, the columns are learnt as if each unit had one row."""
        return bool(self.unit.person)

    @functools.cached_property
    def discovery(self) -> Discovery:
        order = self.unit.order.name if self.unit.order else None
        ruled = {name for rule in self.schema.rules for name in rule.columns}
        spared = {order, *ruled, *(name for own in self.formulas for name in own.columns)}
        ids = frozenset(self.header.names) - spared
        return Discovery(self.header, self.schema, not self._learns_by_person, order, ids)

    @functools.cached_property
    def public_rows(self) -> PublicRows | None:
        if not self.public:
            return None
        unit, discovery = self.unit, self.discovery
        has_groups = bool(unit.person and self.public.namesake(unit.person.name))
        facts = self.public, self.public.units_of(unit, self.header), discovery.profiles
        rows = PublicRows.of(*facts, has_groups=has_groups, order=discovery.order)
        rows.check_useful(self.header)
        return rows

    @property
    def _finds_rules(self) -> bool:
        return self.config.find_rules and any(p.spec.type != "id" for p in self.discovery.profiles)

    @property
    def _may_have_tails(self) -> tuple[ColumnProfile, ...]:
        profiles = (p for p in self.discovery.profiles if p.field != self.unit.order)
        return tuple(
            p for p in profiles if p.readings and p.spec.type in (None, *NUMBERS, "duration")
        )

    def _tails(self, grants: dict[str, Grant]) -> list[Stage]:
        return [FindTails(grants["tails"], self._may_have_tails)] if "tails" in grants else []

    @property
    def _telling_rows(self) -> int:
        return TELLING_ROWS if self.unit.person else 1

    def least_rows(self, terms: Terms) -> int:
        profiles = [profile for profile in self.discovery.profiles if profile.spec.type != "id"]
        stops = profiles and not self.config.force
        if self.public:
            profiles = [own for own in profiles if not self.public.namesake(own.field.name)]
        undeclared = sum(profile.needs_values and not profile.bounded for profile in profiles)
        return least_rows(terms, max(len(profiles), 1), undeclared) if stops else 0

    def shares(self) -> dict[str, float]:
        """The most that each stage may spend. The model also gets what the others leave."""
        discovery = self.discovery
        searched = np.mean([*map(may_be_searched, self.discovery.profiles)])
        if self._learns_by_person:
            shares = {
                "initialization": _FIRST_ROWS * discovery.share,
                "search": _PEOPLES_VALUES * discovery.thresholds,
                "static columns": _STATIC,
            }
        else:
            shares = {
                "initialization": discovery.share,
                "population": ROWS_SHARE * (not discovery.share),
                "search": _SEARCH * math.sqrt(searched) * self.models,
            }
        fixed = {"identifiers": identifiers_share(self.suspects)}
        if self.unit.person:
            links = {"trends": _TRENDS} if self.unit.order else {"correlation": _CORRELATION}
            fixed = {"people": _PEOPLE} | (links if self.models else {})
        if self.public:
            fixed["public data"] = _PUBLIC * bool(discovery.share)
            fixed["overlap"] = _OVERLAP * (not self.public.is_drawn)
        if self.models:
            fixed["tails"] = _TAILS * bool(self._may_have_tails)
            return shares | fixed | {"compression": 1 - sum(shares.values()) - sum(fixed.values())}
        if self._finds_rules:
            fixed |= {"compression": _SCHEMA_COUNTS, "rules": _SCHEMA_RULES}
        rest = (1 - sum(fixed.values())) / sum(shares.values())
        return {name: share * rest for name, share in shares.items()} | fixed

    def _stage_name(self, name: str) -> str:
        return name

    def _grant(self, name: str) -> Grant:
        """For a stage that spends only what others have left."""
        return Grant(self._stage_name(name), 0.0)

    def grants(self, accountant: Accountant, part: float = 1.0) -> dict[str, Grant]:
        """Of this part of the accountant's budget."""
        shares = self.shares()
        of_delta = (
            {"initialization": 0.5, "search": 0.5} if shares["search"] else {"initialization": 1}
        )
        return {
            name: accountant.allot(
                self._stage_name(name), part * share, delta_share=part * of_delta.get(name, 0)
            ).claim()
            for name, share in shares.items()
            if share
        }

    def phases(self, grants: dict[str, Grant], terms: Terms) -> Phases:
        unit, person = self.unit, self.unit.person_id
        learning = self._learning_people if self._learns_by_person else self._learning_rows
        *passes, last = learning(grants, terms)
        if self.public:
            grant = grants.get("public data", self._grant("public data"))
            passes[:1] = beside_public(passes[0], grant)
        if "overlap" in grants:
            is_counted = any(isinstance(own, CountRows | CountContributions) for own in passes[0])
            (passes[0] if is_counted else last).append(CheckOverlap(grants["overlap"]))
        planning: list[Stage] = [OrderLevels(self.header)] * any(
            f.levels for f in self.header.fields
        )
        if "compression" not in grants:
            return Phases([*passes, last], planning, [], [])
        compression = grants["compression"]
        planning += [SetMissingCodesApart(self.schema)] * self._finds_rules
        if person and self.models:
            planning.append(PlanPeople(person, compression.rho))
        else:
            planning.append(PlanTable(unit.weighting))
        counting = [*last, CompressDomains(compression, self.models, reports=self.models)]
        if unit.order and unit.person:
            counting.append(FindTrends(grants["trends"], unit.order.name, unit.person, self.schema))
        ruling = self._with_rules(counting, grants, terms, is_counted=not last)
        ruling[-1] += [PlanSteps(unit.person)] if unit.order and unit.person else []
        return Phases(passes, planning, ruling, self._modelling(grants) if self.models else [])

    def job(self) -> Job:
        config = self.config
        accountant = Accountant(
            config.epsilon,
            config.delta,
            seed=config.seed,
            thresholding=self.discovery.thresholds,
            person_id=self.unit.person_id,
        )
        (*first, last), planning, counting, modelling = self.phases(
            self.grants(accountant), accountant.terms
        )
        passes = [*first, last + planning, *counting, *modelling]
        known = (self.public_rows,) if self.public_rows else ()
        return Job(accountant, self.unit, self.header, passes, config.schema, known=known)

    def _linking(self, grants: dict[str, Grant]) -> list[Stage]:
        person, order = self.unit.person_id, self.unit.order
        if person and order:
            has_max = self.schema.spec(order.name).max is not None
            return [LinkSteps(self._grant("steps"), person, has_max)]
        return [LinkTables(grants["correlation"], person)] if person else []

    def _verifying(self) -> list[Stage]:
        return [CheckRows(self.config.rows)]

    def _modelling(self, grants: dict[str, Grant]) -> list[list[Stage]]:
        config, person = self.config, self.unit.person_id
        ties = mechanism_named(config.mechanism).max_order > 1 and len(self.header.names) > 1
        fitting = [
            FitModels(self._grant("model"), config),
            CalibrateToRules(),
            *self._linking(grants),
        ]
        if not (ties or self.formulas):
            return [[*fitting, *self._verifying()]]
        first: list[Stage] = [ChooseFeatures(self.formulas, ties), *fitting, PlanMoments()]
        second = [MeasureMoments(self._grant("moments")), *self._verifying()]
        if person and not self.unit.order:
            again = MeasureClipped(self._grant("clipped marginals"), config.estimator)
            first, second = [ReserveForClipping(), *first], [again, *second]
        return [first, second]

    def _with_rules(
        self, counting: list[Stage], grants: dict[str, Grant], terms: Terms, *, is_counted: bool
    ) -> list[list[Stage]]:
        """The sample shares the pass of `counting`, if the rows are counted before that."""
        if not (self._finds_rules or self.schema.only(self.header).rules):
            return [counting]
        shares = (_FINDING, _CHECKING) if self.models else (0.5, 1.0)
        grant = grants.get("rules", self._grant("rules"))
        find = FindRules(grant, terms.rho, shares[0], self._finds_rules)
        checking: list[Stage] = [CheckRules(self._grant("rule checks"), terms.rho, shares[1])]
        checking += [ShapeModels(self.config)] * self.models
        if self.public and self._finds_rules:
            check = CheckPublicRules(self._grant("public rules"), terms.rho, _CHECKING)
            return [[*counting, FindPublicRules()], [check, find], checking]
        return [[*counting, find], checking] if is_counted else [counting, [find], checking]

    def _learning_rows(self, grants: dict[str, Grant], terms: Terms) -> list[list[Stage]]:
        """The passes that learn the columns, and then the stages that join the next pass."""
        least, found = self.least_rows(terms), self.suspects
        checks: list[Stage] = [CheckIdentifiers(grants["identifiers"], found)] if found else []
        if not self.discovery.share:
            declared = self.discovery.stages(self._grant("initialization"), terms)
            return [declared, [CountRows(grants["population"], least), *checks]]
        grant, models = grants["initialization"], self.models
        first = self.discovery.stages(grant, terms, checks, least_rows=least, feeds_model=models)
        if "search" not in grants:
            return [first, self._tails(grants), []] if "tails" in grants else [first, []]
        check, search = FindRareValues(grants["search"], max_rows=self._telling_rows).with_check()
        return [first, [check], [search, *self._tails(grants)], []]

    def _learning_people(self, grants: dict[str, Grant], terms: Terms) -> list[list[Stage]]:
        others = [f for f in self.header.fields if f not in (self.unit.person, self.unit.order)]
        constant = {field: self.schema.spec(field.name).constant for field in others}
        declared = frozenset(field.name for field in others if constant[field])
        undeclared = tuple(field for field in others if constant[field] is None)
        second: list[Stage] = [FindStaticColumns(grants["static columns"], declared, undeclared)]
        third = self._tails(grants)
        if "search" in grants:
            search = FindRareValues(grants["search"], by_person=True, is_last=not self.models)
            if self.models:
                check, search = search.with_check()
                second, third = [*second, check], [search, *third]
            else:
                second.append(search)
        people = CountContributions(
            grants["people"], terms, self.unit.max_rows, self.least_rows(terms)
        )
        grant = grants.get("initialization", self._grant("initialization"))
        return [[people, *self.discovery.stages(grant, terms)], second, *[third] * bool(third), []]
