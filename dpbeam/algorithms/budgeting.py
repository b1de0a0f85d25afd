"""The public plan of a whole synthesis, and its budget.

They follow the header and settings alone.
"""

import math
import numbers
from dataclasses import dataclass, replace

import numpy as np

from dpbeam.algorithms.focus import Focus, Marginals
from dpbeam.algorithms.initialization import budget_needs
from dpbeam.algorithms.one_ways import MOST_SHARE
from dpbeam.algorithms.people import Gathering, check_cap
from dpbeam.algorithms.rare_values import may_be_searched
from dpbeam.algorithms.screening import Screening, least_rows
from dpbeam.algorithms.survey import Question, questions_for
from dpbeam.descriptors import storage
from dpbeam.descriptors.header import Header
from dpbeam.descriptors.schema import Schema
from dpbeam.descriptors.weighting import Weighting
from dpbeam.errors import UserError
from dpbeam.privacy.accountant import Accountant, Allotment

_CENSUS_SHARE, _RULES_SHARE, _SEARCH_SHARE = 0.03, 0.005, 0.24
_FIRST_ROWS_PART = 0.8
"""With people, the search for values goes on in a later stage."""


def _weighting(
    header: Header, schema: Schema, name: str | None, cap: float | None
) -> Weighting | None:
    if name is None:
        if cap is not None:
            raise UserError("--max-weight caps a column of weights. Name it with --weight.")
        return None
    name = header.resolve(name, "--weight")
    (field,), spec = header.select([name]).fields, schema.spec(name)
    cap = spec.max if cap is None else cap
    if not (isinstance(cap, numbers.Real) and 0 < float(cap) < math.inf):
        raise UserError(
            "--weight needs a public cap above 0: give --max-weight, or a max in the schema. Noise "
            "grows with it, so choose a few times a typical weight."
        )
    if storage.kind_of(field.stored) not in (None, "integer", "float"):
        raise UserError(f"{name!r} is stored as {field.stored}, so holds no weights. Name another.")
    assumed = "," if header.separator == ";" else "."
    mark = (spec.decimal_mark or assumed) if storage.is_text(field.stored) else "."
    return Weighting(field, float(cap), mark)


@dataclass(frozen=True)
class Subject:
    """The columns that a job learns, what is declared of them, and who a person is."""

    header: Header
    schema: Schema
    gathering: Gathering | None
    weighting: Weighting | None = None

    @classmethod
    def of(
        cls,
        header: Header,
        schema: Schema,
        columns: list[str] | None = None,
        exclude: list[str] | None = None,
        person_id: str | None = None,
        max_rows_per_person: int | None = None,
        weight: str | None = None,
        max_weight: float | None = None,
    ) -> "Subject":
        check_cap(person_id, max_rows_per_person)
        if weighting := _weighting(header, schema, weight, max_weight):
            if person_id is not None:
                raise UserError("--weight is for one row a person. Leave out it, or --person-id.")
            exclude = [
                *([exclude] if isinstance(exclude, str) else exclude or ()),
                weighting.field.name,
            ]
        if person_id is None:
            return cls(schema.select(header, columns, exclude), schema, None, weighting)
        person_id = header.resolve(person_id, "--person-id")
        if (spec := schema.spec(person_id)).type != "drop":
            schema = replace(
                schema, columns={**schema.columns, person_id: replace(spec, type="id")}
            )
        columns = [columns] if isinstance(columns, str) else columns
        chosen = schema.select(header, columns and [*columns, person_id], exclude)
        if all(schema.spec(name).type == "id" for name in chosen.names):
            raise UserError("Every column is an id, so there is nothing to model. Keep another.")
        gathering = Gathering.plan(header, person_id, max_rows_per_person, chosen.names, schema)
        return cls(chosen, schema, gathering)

    def focus(self, target: str | None, marginals: Marginals) -> Focus:
        modelled = [f for f in self.header.fields if self.schema.spec(f.name).type != "id"]
        return Focus.of(target, marginals, Header(tuple(modelled)))

    @property
    def names_read(self) -> list[str]:
        weight = [self.weighting.field.name] if self.weighting else []
        return (self.gathering or self).header.names + weight

    @property
    def _questions(self) -> tuple[Question, ...]:
        return questions_for(self.header, self.schema)

    def screening(self, budget: dict[str, Allotment], *, force: bool) -> Screening:
        terms, model = budget["initialization"].accountant.terms, budget.get("model")
        questions = [q for q in self._questions if q.spec.type != "id"]
        undeclared = sum(q.needs_values and not q.bounded for q in questions)
        least = 0 if force or not questions else least_rows(terms, len(questions), undeclared)
        return Screening(
            terms=terms,
            least_rows=least,
            model_rho=model.rho if model else 0.0,
            weighting=self.weighting,
        )

    def budget(
        self, mechanism: str | None, epsilon: float, delta: float, seed: int | None
    ) -> tuple[Accountant, dict[str, Allotment]]:
        """An allotment for each stage. Without a `mechanism`, only the columns are learnt."""
        screened, weighted = not self.gathering, bool(self.weighting)
        share, thresholding = budget_needs(self.header, self.schema, screened, weighted)
        person_id = self.gathering.person.name if self.gathering else None
        accountant = Accountant(
            epsilon, delta, seed=seed, thresholding=thresholding, person_id=person_id
        )
        if person_id is not None:
            share = _FIRST_ROWS_PART * (share if mechanism else bool(share) * _FIRST_ROWS_PART)
            traits = 1 - share - _CENSUS_SHARE
            shares = {"people": (_CENSUS_SHARE, 0), "initialization": (share, 0.5)}
            shares["traits"] = (traits, 0.5)
        elif mechanism:
            # These are the most that each stage may take. It hands on what it does not need.
            search = _SEARCH_SHARE * math.sqrt(
                np.mean([may_be_searched(q) for q in self._questions])
            )
            shares = {"initialization": (share, 0.5 if search else 1)}
            shares |= {"search": (search, 0.5)} if search else {}
            shares["compression"] = ((1 - share - search) * MOST_SHARE, 0)
            shares["model"] = ((1 - share - search) * (1 - MOST_SHARE), 0)
        else:
            shares = {"initialization": (1, 1)}
        if mechanism and self.schema.only(self.header).rules:
            shares = {name: (s * (1 - _RULES_SHARE), d) for name, (s, d) in shares.items()}
            shares["rules"] = (_RULES_SHARE, 0)
        return accountant, {
            name: accountant.allot(name, share, delta_share=of_delta)
            for name, (share, of_delta) in shares.items()
        }
