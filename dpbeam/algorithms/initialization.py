"""Stage 1: learn a descriptor from the survey's counts, under one grant."""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from dpbeam.algorithms import guesses, verdicts
from dpbeam.algorithms.rare_values import NEGLIGIBLE_SHARE, worth_searching
from dpbeam.algorithms.scales import Planner, with_scales
from dpbeam.algorithms.screening import Screening
from dpbeam.algorithms.survey import ExactProfile, Question, questions_for
from dpbeam.algorithms.tally import IDS, SHAPES, VALUES, ExactSelection
from dpbeam.algorithms.type_inference import Evidence
from dpbeam.descriptors.column import Column
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.header import Header
from dpbeam.descriptors.schema import Origin, Schema
from dpbeam.errors import UserError
from dpbeam.privacy.accountant import Allotment, Grant, Terms
from dpbeam.privacy.curator import SHAVE, Curator, Noisy
from dpbeam.privacy.ledger import Receipt
from dpbeam.privacy.randomness import Key
from dpbeam.privacy.thresholding import Threshold

# The share of a whole synthesis that each step gets when every column needs it.
_SHARES = {"rows": 0.004, "shapes": 0.04, "values": 0.22, "distinct": 0.008, "quantiles": 0.08}
_SHARES |= {"guesses": 0.08, "ids": 0.004}
_MOST_FOR_QUANTILES = 0.13
"""A small table's number columns may take this much, however many other columns are declared."""
_MARGINALS_SHARE = 0.6
"""About what the model gets. It measures some two marginals a column."""

Selections = Mapping[tuple[int, int], ExactSelection]


def _weights(questions: tuple[Question, ...], screened: bool, weighted: bool) -> dict[str, float]:
    def part(needs: Iterable[object]) -> float:
        return sum(map(bool, needs)) / len(questions)

    values = part(q.needs_values for q in questions)
    needed = {
        "shapes": part(q.needs_shapes for q in questions),
        "values": values,
        "distinct": values,
        "quantiles": part(q.readings for q in questions),
        "guesses": values * screened,
        "ids": float(screened and any(q.spec.type == "id" for q in questions)),
    }
    needed["rows"] = float(weighted or any(needed.values()))
    weights = {step: _SHARES[step] * amount for step, amount in needed.items()}
    if screened and weights["quantiles"]:
        weights["reserve"] = _MOST_FOR_QUANTILES - weights["quantiles"]
    return weights


def budget_needs(
    header: Header, schema: Schema, screened: bool = False, weighted: bool = False
) -> tuple[float, bool]:
    """The share of a synthesis that this stage should get, and whether it thresholds."""
    weights = _weights(questions_for(header, schema), screened, weighted)
    return sum(weights.values()), bool(weights["shapes"] or weights["values"])


@dataclass(frozen=True)
class Initialization:
    """The stage's public plan."""

    header: Header
    schema: Schema
    questions: tuple[Question, ...]
    grant: Grant
    terms: Terms
    screening: Screening | None = None

    @classmethod
    def plan(
        cls,
        header: Header,
        schema: Schema,
        allotment: Allotment,
        screening: Screening | None = None,
    ) -> "Initialization":
        grant, schema = allotment.claim(), schema.only(header)
        questions = questions_for(header, schema, count_ids=screening is not None)
        plan = cls(header, schema, questions, grant, allotment.accountant.terms, screening)
        if plan.reads_data and not grant.rho:
            raise UserError(
                f"The allotment {grant.name!r} is empty, but the schema leaves something to learn. "
                "Give it a share above 0."
            )
        plan.terms.check_inherited(schema.origin)
        plan.thresholds()
        return plan

    @property
    def _weights(self) -> dict[str, float]:
        screening = self.screening
        return _weights(self.questions, bool(screening), bool(screening and screening.weighting))

    @property
    def reads_data(self) -> bool:
        return any(self._weights.values())

    @property
    def feeds_model(self) -> bool:
        """Whether a model of rows follows, in the same job."""
        return bool(self.screening and self.screening.model_rho)

    def rho(self, step: str) -> float:
        weights = self._weights
        return self.grant.rho * SHAVE * weights[step] / sum(weights.values())

    def thresholds(self) -> dict[int, Threshold]:
        steps = {
            SHAPES: ("shapes", "types and spellings", sum(q.needs_shapes for q in self.questions)),
            VALUES: ("values", "common values", sum(q.needs_values for q in self.questions)),
        }
        return {
            what: Threshold(
                self.grant.name,
                name,
                rho=self.rho(step),
                delta=self.grant.delta / 2,
                groups=groups,
                listed=guesses.TEXTS if what == VALUES else (),
            )
            for what, (step, name, groups) in steps.items()
            if groups
        }


def _with_guesses(
    plan: Initialization, selections: Selections, rows: int, curator: Curator
) -> dict[int, ExactSelection]:
    """Each column's released values, with those of the public list."""
    asking = [index for index, question in enumerate(plan.questions) if question.needs_values]
    if not asking:
        return {}
    parts = [selections.get((index, VALUES), ExactSelection()) for index in asking]
    exact = np.zeros((len(asking), len(guesses.TEXTS)), np.int64)
    for counts, part in zip(exact, parts, strict=True):
        for place, count in part.listed:
            counts[place] = count
    threshold = plan.thresholds()[VALUES]
    noisy = [
        threshold.count_listed(curator.key, str(i), c) for i, c in zip(asking, exact, strict=True)
    ]
    guessed = guesses.Guesses(Noisy(np.array(noisy), threshold.sigma))
    guessed.count_again(exact, rows, plan.rho("guesses"), curator)
    values = {}
    for row, found in enumerate(map(np.flatnonzero, guessed.found())):
        texts, counts = (guesses.TEXTS[place] for place in found), guessed.counts[row, found]
        more = tuple(texts), tuple(map(round, counts.tolist())), tuple(exact[row, found].tolist())
        values[asking[row]] = ExactSelection.merge([parts[row], ExactSelection(*more)])
    return values


def _review_values(
    plan: Initialization,
    columns: list[Column],
    evidence: list[Evidence],
    selections: Selections,
    rows: int,
    curator: Curator,
) -> frozenset[str]:
    """Warn of ids and of lost values, and name the columns that are worth a second search."""

    def distinct(name: str, step: str, what: int, asking: list[int]) -> Noisy:
        exact = np.array([selections.get((i, what), ExactSelection()).distinct for i in asking])
        return curator.gaussian(name, exact, plan.rho(step), cells=len(exact))

    texts: list[str] = []
    searched = set()
    if asking := [i for i, question in enumerate(plan.questions) if question.needs_values]:
        noisy = distinct("distinct values", "distinct", VALUES, asking)
        threshold = plan.thresholds()[VALUES].threshold
        may_search = plan.feeds_model and threshold > NEGLIGIBLE_SHARE * rows
        for i, count in zip(asking, noisy.values.tolist(), strict=True):
            column, least = columns[i], count - 2 * noisy.sigma
            if may_search and worth_searching(plan.questions[i], column, least, rows):
                searched.add(column.name)
            by_row = not plan.terms.person_id
            is_last = by_row and column.name not in searched
            texts += verdicts.on_values(
                column,
                evidence[i],
                count,
                noisy.sigma,
                rows,
                threshold,
                by_row=by_row,
                is_last=is_last,
            )
    if asking := [i for i, question in enumerate(plan.questions) if question.counts_ids]:
        noisy = distinct("repeated ids", "ids", IDS, asking)
        for i, count in zip(asking, noisy.values.tolist(), strict=True):
            texts += verdicts.on_repeats(columns[i].name, count, noisy.sigma, rows)
    for text in texts:
        curator.warn(text)
    return frozenset(searched)


def _receipt(plan: Initialization, curator: Curator) -> Receipt:
    schema, public = plan.schema, plan.header.assumed_public
    if schema.columns and not schema.origin:
        public += (f"the schema's declarations for {list(schema.columns)}",)
    public += ("the schema's rules",) * bool(schema.rules)
    return dataclasses.replace(
        curator.receipt(order=1), assumed_public=public, inherited=schema.origin
    )


def learn_descriptor(
    plan: Initialization,
    rows: int,
    profiles: Mapping[int, ExactProfile],
    selections: Selections,
    key: Key,
) -> tuple[DatasetDescriptor, Receipt]:
    """`rows` and `profiles` are exact. `selections` have passed `plan.thresholds()` under `key`."""
    curator, screening, noisy_rows = Curator(plan.grant, key), plan.screening, 0
    if plan.reads_data:
        counted = curator.gaussian("row count", np.array([rows]), plan.rho("rows"))
        noisy_rows = max(0, int(counted.values[0]))
        if screening:
            screening.check(noisy_rows, plan.rho("rows"))
    thresholds = plan.thresholds()
    for threshold in thresholds.values():
        curator.charge(threshold.step)
    values = _with_guesses(plan, selections, noisy_rows, curator)

    evidence = []
    for index, question in enumerate(plan.questions):
        found = selections.get((index, SHAPES)), values.get(index)
        shapes, texts = (dict(zip(s.texts, s.noisy, strict=True)) if s else {} for s in found)
        evidence.append(Evidence(question, shapes, texts, plan.header.separator, curator.warn))
    month_first = sum(item.month_first_lead() for item in evidence) > 0
    columns: list[Column] = [item.column(month_first) for item in evidence]
    most = curator.remaining - plan.rho("distinct") - plan.rho("ids") if plan.reads_data else 0
    planner = Planner(
        rows=noisy_rows,
        sigma_of_values=thresholds[VALUES].sigma if VALUES in thresholds else 0.0,
        sigma_of_marginals=math.sqrt(len(columns) / (_MARGINALS_SHARE * plan.terms.rho))
        if plan.terms.rho
        else math.inf,
        least_rho=plan.rho("quantiles") if plan.feeds_model and plan.reads_data else most,
        most_rho=most,
    )
    columns = with_scales(plan.questions, columns, profiles, values, curator, planner)
    searched = _review_values(plan, columns, evidence, selections, noisy_rows, curator)
    unit = "people" if plan.terms.person_id else "rows"
    for text in verdicts.on_table(columns, noisy_rows, thresholds.get(VALUES), unit):
        curator.warn(text)

    rules = plan.schema.rules
    ruled = {name: plan.schema.spec(name) for rule in rules for name in rule.columns}
    descriptor = DatasetDescriptor(
        tuple(columns),
        noisy_rows if plan.reads_data else None,
        Origin.total([plan.terms.origin if plan.reads_data else None, plan.schema.origin]),
        key.tag,
        rules,
        {n: (s.min, s.max) for n, s in ruled.items() if (s.min, s.max) != (None, None)},
        screening and dataclasses.replace(screening.after(curator), searched=searched),
    )
    return descriptor, _receipt(plan, curator)
