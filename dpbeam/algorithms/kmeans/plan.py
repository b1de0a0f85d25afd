"""The settings of a clustering, and what follows from them, the header and the schema alone."""

import dataclasses
import math
import numbers
from dataclasses import dataclass
from typing import Literal, NamedTuple

from dpbeam.algorithms.initialization import budget_needs
from dpbeam.algorithms.kmeans.axes import CategoryAxis, RangeAxis
from dpbeam.algorithms.kmeans.coreset import PASSES, Coreset
from dpbeam.algorithms.kmeans.kccm import SCHEDULES, STEPS, Kccm
from dpbeam.algorithms.kmeans.search import Search
from dpbeam.algorithms.kmeans.space import Space
from dpbeam.algorithms.people import Gathering, check_cap
from dpbeam.algorithms.survey import Question, questions_for
from dpbeam.algorithms.type_inference import Evidence
from dpbeam.descriptors.binned_columns import BinnedColumn, MomentColumn, NumberColumn
from dpbeam.descriptors.category_column import CategoryColumn
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.date_text import order_of
from dpbeam.descriptors.header import Header
from dpbeam.descriptors.schema import Schema
from dpbeam.errors import UserError, check_choice
from dpbeam.privacy.accountant import (
    DEFAULT_DELTA,
    Accountant,
    Allotment,
    Grant,
    check_budget,
)
from dpbeam.privacy.curator import Curator
from dpbeam.privacy.ledger import Receipt
from dpbeam.privacy.randomness import Key

MAX_K = 256
MAX_VALUES = 1_000
_MAX_WIDTH = 4_000
_METHODS = ("auto", "coreset", "kccm")
_LEARNING = 0.5
"""The share of ε that learns the columns, if the schema declares none."""
_PEOPLE = {"cap given": 0.02, "cap chosen": 0.1}


def check_k(k: int | Literal["auto"]) -> None:
    whole = isinstance(k, numbers.Integral) and not isinstance(k, bool)
    if k != "auto" and not (whole and 1 <= int(k) <= MAX_K):
        raise UserError(
            f"k must be a whole number from 1 to {MAX_K}, not {k!r}. "
            "Give the number of clusters, or auto to have it chosen."
        )


@dataclass(frozen=True, kw_only=True)
class Settings:
    """As `dpbeam.cluster` takes them."""

    k: int | Literal["auto"]
    epsilon: float
    delta: float = DEFAULT_DELTA
    method: str = "auto"
    schedule: str = "rising"
    merge: bool = True
    person_id: str | None = None
    max_rows_per_person: int | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        check_k(self.k)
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

    def search(self, space: Space, curator: Curator) -> Search:
        if self.method == "kccm":
            return Kccm(space, curator, int(self.k), self.schedule, self.merge)
        return Coreset(space, curator, None if self.k == "auto" else int(self.k))


def _is_declared(question: Question) -> bool:
    return question.bounded or question.spec.values is not None


def _readings(column: BinnedColumn, spelling_known: bool) -> tuple[str, ...]:
    if isinstance(column, NumberColumn):
        mark = column.spelling.decimal_mark
        return (mark,) if spelling_known else (mark, ".,".replace(mark, ""))
    assert isinstance(column, MomentColumn)
    if not column.has_date:
        return ("clock",)
    return (order_of(column.format),) if spelling_known else ("dmy", "mdy")


def _declared_axis(question: Question, separator: str | None) -> RangeAxis | CategoryAxis:
    column, spec = (
        Evidence(question, {}, {}, separator, lambda warning: None).column(),
        question.spec,
    )
    if isinstance(column, CategoryColumn):
        return CategoryAxis(column)
    assert isinstance(column, BinnedColumn) and spec.min is not None and spec.max is not None
    readings = _readings(column, bool(spec.decimal_mark or spec.format))
    return RangeAxis(column=column, low=spec.min, high=spec.max, readings=readings)


def _learnt_axis(column: object) -> RangeAxis | CategoryAxis | None:
    if isinstance(column, CategoryColumn) and 0 < len(column.values) <= MAX_VALUES:
        return CategoryAxis(column)
    if isinstance(column, BinnedColumn) and column.scale:
        low, high = column.scale.minimum, column.scale.maximum
        return RangeAxis(column=column, low=low, high=high, readings=_readings(column, True))
    return None


class Budget(NamedTuple):
    accountant: Accountant
    people: Allotment | None
    initialization: Allotment | None
    clustering: Allotment


@dataclass(frozen=True)
class Plan:
    settings: Settings
    header: Header
    """The columns to cluster on."""
    schema: Schema
    gathering: Gathering | None

    @classmethod
    def of(
        cls,
        settings: Settings,
        table: Header,
        schema: Schema,
        columns: list[str] | None = None,
        exclude: list[str] | None = None,
    ) -> "Plan":
        header, person, gathering = schema.select(table, columns, exclude), settings.person_id, None
        if person is not None:
            person = table.resolve(person, "--person-id")
            settings = dataclasses.replace(settings, person_id=person)
        fields = tuple(
            field
            for field in header.fields
            if field.name != person and schema.spec(field.name).type not in ("id", "text")
        )
        if not fields:
            raise UserError(
                "No column can be clustered: ids and free text have no distances. "
                "Leave in a column of numbers, dates or categories."
            )
        header = dataclasses.replace(header, fields=fields)
        for name in header.names:
            if len(schema.spec(name).values or ()) > MAX_VALUES:
                raise UserError(
                    f"Column {name!r} has over {MAX_VALUES:,} values, too many to cluster on. "
                    f"Group them, or leave it out with --exclude {name!r}."
                )
        if person is not None:
            cap = settings.max_rows_per_person
            gathering = Gathering.plan(table, person, cap, header.names, schema)
        plan = cls(settings, header, schema.only(header), gathering)
        if plan.unknown.fields and not settings.delta:
            raise UserError(
                f"With delta 0, nothing can be learnt about {plan.unknown.names[0]!r}. Declare its "
                "min and max, or its values, in a schema; or give a delta above 0."
            )
        return plan

    @property
    def unknown(self) -> Header:
        """The columns whose bounds or values must be bought."""
        questions = questions_for(self.header, self.schema)
        fields = tuple(q.field for q in questions if not _is_declared(q))
        return dataclasses.replace(self.header, fields=fields)

    def budget(self) -> Budget:
        """Only learning columns takes a δ. Everything else is in pure ε."""
        settings, unknown = self.settings, self.unknown
        learning = _LEARNING * math.sqrt(len(unknown.fields) / len(self.header.fields))
        accountant = Accountant(
            settings.epsilon,
            settings.delta,
            seed=settings.seed,
            thresholding=bool(learning) and budget_needs(unknown, self.schema)[1],
            pure_share=1 - learning,
            person_id=settings.person_id,
        )
        accountant.terms.check_inherited(self.schema.origin)
        people = _PEOPLE["cap given" if settings.max_rows_per_person else "cap chosen"]
        people *= self.gathering is not None
        return Budget(
            accountant,
            accountant.allot("people", people, pure=True) if people else None,
            accountant.allot("initialization", 1, delta_share=1) if learning else None,
            accountant.allot("clustering", 1 - people, pure=True),
        )

    def space(self, learnt: DatasetDescriptor | None) -> Space:
        """A column of which nothing could be learnt is left out."""
        found = {column.name: column for column in learnt.columns} if learnt else {}
        axes = [
            _declared_axis(question, self.header.separator)
            if _is_declared(question)
            else _learnt_axis(found[question.field.name])
            for question in questions_for(self.header, self.schema)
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

    def search(self, space: Space, grant: Grant, key: Key) -> Search:
        curator = Curator(grant, key)
        if lost := [name for name in self.header.names if name not in space.names]:
            curator.warn(
                f"The clusters leave out {', '.join(map(repr, lost))}: no bounds, and no list of "
                f"at most {MAX_VALUES:,} values, could be learnt. Declare them in a schema."
            )
        return self.settings.search(space, curator)

    def receipt(self, search: Search) -> Receipt:
        schema, unknown = self.schema, self.unknown.names
        rest = [name for name in schema.columns if name not in unknown]
        declared = (f"the schema's declarations for {rest}",) * bool(rest and not schema.origin)
        return dataclasses.replace(
            search.curator.receipt(order=2),
            assumed_public=self.header.assumed_public + declared,
            # The stage that learns columns reports the schema's cost, if it runs.
            inherited=None if unknown else schema.origin,
            parameters=(("method", search.name), ("k", len(search.centres))),
        )
